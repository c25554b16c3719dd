"""Logs into the trace store: formats, bad lines, sampling, retention and sharing the store."""

import gzip
import json
import time
from datetime import UTC, datetime

import pytest

from goldgate import GoldgateError
from goldgate.core.records import Score, ToolCall
from goldgate.production.capture.recorder import Recorder
from goldgate.production.ingestion import ingest
from goldgate.production.settings import ProductionSettings, RetentionSettings, load_settings
from goldgate.production.storage import queries
from goldgate.production.storage.aggregate import DAY, HOUR, MINUTE, build_aggregate, merge_aggregates
from goldgate.production.storage.queries import TraceFilter
from goldgate.production.storage.retention import apply_retention
from goldgate.production.storage.store import TraceStore
from goldgate.production.trace import Trace, to_trial
from tests.support.synthetic_traffic import START, generate_traffic, make_log_line


def load_stored_traces(**conditions):
    with TraceStore() as store:
        return list(queries.iter_traces(store, TraceFilter(**conditions)))[::-1]


def load_totals(step=HOUR):
    with TraceStore() as store:
        return merge_aggregates(bucket.aggregate for bucket in queries.query_time_series(store, TraceFilter(), step))


def test_every_field_is_read_and_reingest_adds_nothing(project):
    calls = ["a", {"name": "b", "arguments": {"x": 1}}, {"function": {"name": "c", "arguments": '{"y": 2}'}}]
    numbers = {"latency_ms": 12.5, "input_tokens": 3, "output_tokens": 4, "cost": 0.5}
    project.write(
        "log.jsonl", make_log_line(app="shop", model="m", tool_calls=calls, metadata={"k": 1}, user="u", **numbers)
    )
    first, second = (project.run_cli("ingest", "log.jsonl", "--sample-rate", "100%", "--json") for _ in range(2))
    assert [(json.loads(result.stdout)["added"], result.returncode) for result in (first, second)] == [(1, 0), (0, 0)]
    tools = ToolCall("a"), ToolCall("b", {"x": 1}), ToolCall("c", {"y": 2})
    expected = Trace(
        "a", START, "q", "a", "shop", "m", 12.5, 3, 4, 0.5, tools, None, {"user": "u", "k": 1}, None, False
    )
    assert [item.trace for item in load_stored_traces()] == [expected]
    assert load_totals().traces == 1
    trial = to_trial(expected)
    assert (trial.request.case.vars, trial.output.text, trial.output.usage.output) == ({"input": "q"}, "a", 4)


def test_invalid_lines_are_reported_and_valid_ones_stored(project):
    invalid_lines = [
        '{"id": "cut',
        "[1]",
        make_log_line(timestamp="soon").strip(),
        make_log_line(cost=-1).strip(),
        "[" * 5000,
        '{"id": 1}',
    ]
    text = make_log_line("a") + "\n" + "\n".join(invalid_lines) + "\n"
    project.write("log.jsonl", text.encode() + b'{"id": "\xff"}\n' + make_log_line("b").encode())
    result = project.run_cli("ingest", "log.jsonl")
    assert result.returncode == 1
    assert "7 bad lines left out" in result.stdout
    assert all(f"log.jsonl:{number}: " in result.stdout for number in range(3, 10))
    assert [item.measurement.id for item in load_stored_traces()] == ["a", "b"]


@pytest.mark.parametrize(
    "content", [b"", b"no\ntraces\n", make_log_line().encode("utf-16"), make_log_line(timestamp=None).encode()]
)
def test_log_without_a_valid_line_fails(project, content):
    project.write("log.txt", content)
    result = project.run_cli("ingest", "log.txt")
    assert (result.returncode, result.stderr[:15]) == (1, "error: log.txt:")


def test_csv_exported_by_a_spreadsheet_is_read(project):
    rows = [
        "\ufeffSupport log;;;;;;;",
        "",
        "ID;Timestamp;Input;Output;Latency ms;Cost;Tool Calls;Error",
        '1;01.02.2026 10:00;q;"two\nlines";1.234,5;0,002;a, b;',
        '2;01.02.2026 10:01;q;"never closed;1;1;;',
        "3;01.02.2026 10:02;q;short",
        "ID;Timestamp;Input;Output;Latency ms;Cost;Tool Calls;Error",
        '4;01.02.2026 10:03;q;;N/A;;"[""c""]";timeout',
    ]
    project.write("log.csv", "\r\n".join(rows).encode())
    result = ingest("log.csv")
    assert [problem.split(": ")[0] for problem in result.problems] == ["log.csv:6", "log.csv:7"]
    assert [
        (
            measurement.id,
            measurement.length,
            measurement.latency_ms,
            measurement.cost,
            measurement.tools,
            measurement.failed,
        )
        for measurement in (item.measurement for item in load_stored_traces())
    ] == [
        ("1", 9, 1234.5, 0.002, ("a", "b"), False),
        ("4", None, None, None, ("c",), True),
    ]


def test_gzip_stdin_globs_and_json_arrays_are_read(project):
    project.write("a.jsonl.gz", gzip.compress(make_log_line("a").encode()))
    project.write("b.json", f"[\n{make_log_line('b')},{make_log_line('c')}]")
    assert ingest("*.gz", "b.json").added == 3
    assert project.run_cli("ingest", "-", input=make_log_line("d")).returncode == 0
    assert project.run_cli("ingest", "-", input="id,time,input,output\ne,1767225600,q,a\n").returncode == 0
    assert [item.measurement.id for item in load_stored_traces()] == list("abcde")
    with pytest.raises(GoldgateError, match=r"Did you mean `b\.json`"):
        ingest("b.jsno")


def test_truncated_gzip_file_is_partly_stored_and_fails(project):
    complete = gzip.compress("".join(json.dumps(trace) + "\n" for trace in generate_traffic(2000, 0, 1)).encode())
    project.write("log.gz", complete[: len(complete) // 2])
    result = ingest("log.gz")
    assert 500 < result.added < 1500
    assert "gzip file is truncated" in result.failures[0]


def test_custom_field_names_are_mapped(project):
    record = {"key": 7, "at": START, "req": {"messages": [{"text": "q"}]}, "Reply": "abc", "took": 5}
    project.write("log.jsonl", json.dumps(record))
    assert "Name it with --map timestamp=NAME" in ingest("log.jsonl").problems[0]
    project.write("production.goldgate.yaml", "sampleRate: 1\nfields: {id: key, timestamp: at}")
    result = project.run_cli("ingest", "log.jsonl", "--map", "input=req.messages.-1.text", "--map", "output=reply")
    assert "If one of took does, add --map" in result.stdout
    mapped = {"input": "req.messages.0.text", "output": "Reply", "latency_ms": "took"}
    assert ingest("log.jsonl", fields=mapped, replace=True).replaced == load_totals().latency_ms.count == 1
    assert [(item.trace.id, item.trace.input, item.trace.output) for item in load_stored_traces()] == [
        ("7", "q", "abc")
    ]
    with pytest.raises(GoldgateError, match="Did you mean `latency_ms`"):
        ingest("log.jsonl", fields={"latency": "took"})


def test_ids_are_unique_per_app_and_generated_if_missing():
    record = json.loads(make_log_line())
    assert [ingest([record], app=app).added for app in "xyx"] == [1, 1, 0]
    assert "different values" in ingest([record | {"timestamp": START + 1}], app="x").notes[0]
    assert ingest([record | {"app": app} for app in "xyz"], replace=True).replaced == 2
    record_without_id = {key: value for key, value in record.items() if key != "id"}
    assert [ingest([record_without_id]).added for _ in range(2)] == [1, 0]
    assert "records:2: `id` is missing" in ingest([record, record_without_id]).problems[0]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("2.500;0,5", (2500, 0.5)),
        ("812,345;0,25", (812.345, 0.25)),
        ("1 234,5;$1", (1234.5, 1)),
        ("2,500;0.5", (2500, 0.5)),
    ],
)
def test_decimal_mark_is_detected_per_table(project, cells, expected):
    project.write("log.csv", f"id;time;input;output;latency_ms;cost\n1;{START};q;a;{cells}\n")
    ingest("log.csv")
    assert [(item.measurement.latency_ms, item.measurement.cost) for item in load_stored_traces()] == [expected]


@pytest.mark.parametrize(
    "timestamp",
    [
        "2026-03-14T15:09:00Z",
        "2026-03-14 15:09",
        "2026-03-14T16:09:00.000000000+01:00",
        "2026-03-14 15:09:00 UTC",
        "2026-03-14 15:09:00,000",
        "2026/03/14 15:09:00",
        "3/14/2026 3:09 PM",
        "14/03/26 15:09",
        "14.03.2026 15:09",
        "March 14, 2026 at 10:09 am EST",
        "Sat, 14 Mar 2026 15:09:00 GMT",
        "Sat Mar 14 2026 16:09:00 GMT+0100 (Central European Time)",
        "14/Mar/2026:15:09:00 +0000",
        "20260314150900",
        "1773500940",
        1773500940000,
        1773500940000000000,
        46095.63125,
        datetime(2026, 3, 14, 15, 9, tzinfo=UTC),
    ],
    ids=str,
)
def test_timestamp_formats_are_parsed(timestamp):
    ingest([json.loads(make_log_line()) | {"timestamp": timestamp}])
    assert load_stored_traces()[0].measurement.timestamp == 1773500940


@pytest.mark.parametrize(
    "timestamp", ["03/04/2026 10:00", "15:09", "March 14", "2026-03-14 15:09 IST", 12, True, "x" * 999]
)
def test_ambiguous_timestamps_are_rejected(timestamp):
    assert ingest([json.loads(make_log_line(timestamp=timestamp))]).bad == 1


def test_day_first_resolves_ambiguous_dates():
    for trace_id, day_first in (("a", False), ("b", True)):
        ingest([json.loads(make_log_line(trace_id, timestamp="03/04/2026"))], day_first=day_first)
    assert [datetime.fromtimestamp(item.measurement.timestamp, UTC).month for item in load_stored_traces()] == [3, 4]


def test_all_traces_are_measured_and_a_higher_rate_extends_the_sample():
    result = ingest(generate_traffic(5000, 0, 3))
    small_sample = {item.trace.id for item in load_stored_traces(sampled=True)}
    assert 30 < result.sampled == len(small_sample) < 70
    assert ingest(generate_traffic(5000, 0, 3), sample_rate=0.1).added == 0
    large_sample = {item.trace.id for item in load_stored_traces(sampled=True)}
    assert small_sample < large_sample and 430 < len(large_sample) < 570
    expected = build_aggregate([item.measurement for item in load_stored_traces()])
    for actual in (load_totals(MINUTE), load_totals(HOUR)):
        assert (actual.traces, actual.refusals, actual.tools) == (5000, expected.refusals, expected.tools)
        assert actual.cost.bins == expected.cost.bins


def test_ids_are_found_after_moving_to_the_large_index(monkeypatch):
    monkeypatch.setattr("goldgate.production.storage.store._MAX_NEW_IDS", 100)
    assert [ingest(generate_traffic(70, hour, 1)).added for hour in (0, 1, 2, 0, 1, 2)] == [70, 70, 70, 0, 0, 0]
    with TraceStore() as store:
        assert [len(queries.find_traces(store, trace_id)) for trace_id in ("0-5", "2-5", "3-5")] == [1, 1, 0]


def test_replacing_a_trace_updates_the_aggregates():
    with TraceStore() as store:
        recorder = Recorder(store, ProductionSettings(sample_rate=1))
        recorder.record([Trace("a", START + HOUR, "q", "part", latency_ms=5, tool_calls=(ToolCall("x"),))])
        complete = Trace("a", START, "q", "", app="shop", latency_ms=900, finish="content_filter")
        assert recorder.record([complete], replace=True).replaced == 1
        (bucket,) = queries.query_time_series(store, TraceFilter(), MINUTE)
    assert (bucket.app, bucket.start, bucket.aggregate.refusals, bucket.aggregate.tools) == ("shop", START, 1, {})
    assert [item.trace.latency_ms for item in load_stored_traces()] == [900]


def test_queries_paginate_and_filter():
    ingest(generate_traffic(700, 0, 0, app="a"), generate_traffic(700, 0, 1, app="b", error="down"), sample_rate=0.2)
    all_traces = load_stored_traces()
    assert len({item.key for item in all_traces}) == 1400
    assert len(load_stored_traces(app="a")) == len(load_stored_traces(failed=True)) == 700
    assert load_stored_traces(tool="refund") == [item for item in all_traces if item.measurement.tools == ("refund",)]
    assert load_stored_traces(text="latency") == []
    assert load_stored_traces(text="CAN'T help") == [
        item for item in all_traces if item.trace and "can't" in item.trace.output
    ]


def test_retention_counts_from_storage_time_and_is_off_by_default(project):
    ingest(generate_traffic(100, 0, 2, input="a private question"), sample_rate=1)
    with TraceStore() as store:
        store.put_scores(1, [Score("s", "f", value=0.5, reason="it quotes a private question")])
        later = time.time() + 40 * DAY
        policy = RetentionSettings(content_days=30, measurement_days=90)
        assert (
            apply_retention(store, RetentionSettings(), later).contents == apply_retention(store, policy).contents == 0
        )
        assert apply_retention(store, policy, later).contents == 100
        assert not any(b"private question" in path.read_bytes() for path in store.home.iterdir())
        assert (load_totals().traces, load_stored_traces()[0].scores[0].value) == (100, 0.5)
        assert apply_retention(store, policy, later + 60 * DAY).traces == 100
    assert (load_stored_traces(), load_totals().traces, load_totals(MINUTE).traces) == ([], 0, 0)
    assert (ingest(generate_traffic(100, 0, 2)).expired, load_totals().traces) == (100, 0)


def test_concurrent_ingests_store_each_trace_once(project):
    project.write("log.jsonl", "".join(json.dumps(trace) + "\n" for trace in generate_traffic(3000, 0, 2)))
    processes = [project.start("ingest", "log.jsonl", "--json") for _ in range(3)]
    assert sum(json.loads(item.communicate()[0])["added"] for item in processes) == load_totals().traces == 3000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "sampleRate: 1\ndrift:\n  windowMinute: 5",
            r"yaml:3: unknown key `windowMinute`. Did you mean `windowMinutes`",
        ),
        ("sampleRate: 5", r"yaml:1: `sampleRate`: expected a number <= 1"),
        ("redact: ['(']", r"yaml:1: `\(` is not a regular expression"),
    ],
)
def test_invalid_settings_report_the_line(project, text, message):
    project.write("production.goldgate.yaml", text)
    with pytest.raises(GoldgateError, match=message):
        load_settings()


def test_unresolved_nested_mapping_fails_and_can_be_corrected(project):
    project.write("log.jsonl", make_log_line("a", reply={"text": "yes"}) + make_log_line("b", reply={}))
    result = project.run_cli("ingest", "log.jsonl", "--map", "output=reply.txt")
    assert (result.returncode, "no record has a value at `reply.txt`" in result.stderr) == (1, True)
    assert project.run_cli("ingest", "log.jsonl", "--map", "output=reply.text", "--replace").returncode == 0
    assert {item.measurement.id: item.measurement.length for item in load_stored_traces()} == {"a": 3, "b": None}
    project.write("outage.jsonl", make_log_line("c", reply={}, error="500"))
    assert not ingest("outage.jsonl", fields={"output": "reply.text"}).failures


@pytest.mark.parametrize("replace", [False, True])
def test_traces_dropped_for_a_reused_id_are_counted(replace):
    result = ingest(generate_traffic(30, 0, 1, id="same"), replace=replace)
    assert (result.added, result.duplicates) == (1, 29)
    assert "Left out: 29 traces with the id of a stored one" in result.notes[-1]


def test_summary_counts_invalid_lines_and_suggests_unmapped_keys(project):
    project.write("log.jsonl", make_log_line(exception="timeout") + "broken\n")
    stdout = project.run_cli("ingest", "log.jsonl").stdout
    assert "Added 1 trace, and left out 1 bad line." in stdout
    assert "error. If one of exception does" in stdout
