"""Traces in BigQuery, against the emulator: drift gives the same report as on the local store."""

# ruff: noqa: F811

import json
import random
import time

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from goldgate import GoldgateError
from goldgate.core.records import Score, ToolCall
from goldgate.gcp.bigquery.setup import build_init_sql, init_dataset
from goldgate.gcp.bigquery.trace_sync import push_traces
from goldgate.gcp.bigquery.warehouse import open_trace_source
from goldgate.production.capture.recorder import Recorder
from goldgate.production.drift.check import drift
from goldgate.production.settings import SETTINGS_FILE, ProductionSettings
from goldgate.production.storage import queries
from goldgate.production.storage.aggregate import DAY, HOUR, MINUTE
from goldgate.production.storage.store import TraceStore
from goldgate.production.trace import Trace
from tests.support.bigquery_emulator import dataset, emulator, relay  # noqa: F401
from tests.support.live_traffic import make_model_attributes, make_span, new_id, run_server
from tests.support.project import make_error_response, wait_until

END = (time.time() - 40 * DAY) // HOUR * HOUR
APP = "shop's `app`; --"


def generate_shop_traces(count=3000):
    """Yield three hours of traces. All five signals drift in the last hour."""
    rng = random.Random(8)
    for number in range(count):
        is_drifted = number >= count * 2 / 3
        is_refusal = rng.random() < (0.25 if is_drifted else 0.02)
        tools = [ToolCall("search")] * rng.randint(0, 2)
        if rng.random() < (0.5 if is_drifted else 0.1):
            tools.append(ToolCall("refund"))
        mean_length = 600 if is_drifted else 300
        yield Trace(
            f"t{number}",
            round(END - 3 * HOUR * (1 - number / count), 3),
            "Write to ann@example.com",
            "I'm sorry, but I can't help with that." if is_refusal else "x" * int(rng.gauss(mean_length, 40)),
            APP,
            "m1",
            latency_ms=rng.lognormvariate(7 if is_drifted else 6, 0.3),
            input_tokens=rng.randint(0, 50),
            cost=rng.uniform(1, 2) * (0.003 if is_drifted else 0.001),
            tool_calls=tuple(tools),
            error="timeout" if rng.random() < 0.01 else None,
        )


def record_traces(home, traces, *, rewrite=False):
    with TraceStore(home) as store:
        Recorder(store, ProductionSettings(sample_rate=0.1)).record(traces, replace=rewrite)


def round_floats(value):
    """Round the floats in `value`, because the last digits of a sum depend on the order of addition."""
    return json.loads(
        json.dumps(to_builtins(value, str_keys=True, order="deterministic")),
        parse_float=lambda text: f"{float(text):.8g}",
    )


@pytest.fixture
def initialized_dataset(dataset, relay):
    init_dataset()
    return dataset


def test_drift_over_several_receivers_equals_drift_over_one_store(project, initialized_dataset, relay, tmp_path):
    traces = list(generate_shop_traces())
    record_traces(None, traces)
    for number in range(3):  # every fifth trace was retried, and reached a second receiver
        receiver_traces = [
            trace
            for index, trace in enumerate(traces)
            if index % 3 == number or (index % 5 == 0 and index % 3 == number - 1)
        ]
        record_traces(tmp_path / str(number), receiver_traces)
        assert push_traces(home=tmp_path / str(number)).traces == len(receiver_traces)
    assert initialized_dataset.count("traces WHERE timestamp > '2000-01-01'") == 3400
    local = drift(until=END)
    remote = drift(bigquery=True, until=END)
    assert {alert.signal for alert in local.alerts} == {"refusal_rate", "output_length", "tool_mix", "latency", "cost"}
    assert round_floats(remote) == round_floats(local)
    steady_report = drift(app=APP, until=END - HOUR)
    assert round_floats(drift(bigquery=True, app=APP, until=END - HOUR)) == round_floats(steady_report)
    assert steady_report.verdict == "pass"
    for query in relay.queries:
        assert "WHERE timestamp >= @since AND timestamp < @before" in query["query"]
        assert APP not in query["query"]
    process = project.run_cli("drift", "--bigquery", "--json")
    assert (process.returncode, len(json.loads(process.stdout)["alerts"])) == (100, 5)

    with TraceStore() as store:
        sampled = {stored.measurement.id for stored in queries.iter_traces(store, queries.TraceFilter(sampled=True))}
    assert {
        row["id"]
        for row in initialized_dataset.run_query("SELECT id FROM evals.trace_contents WHERE timestamp > '2000-01-01'")
    } == sampled
    sent = b"".join(request.body for request in relay.requests)
    assert (200 < len(sampled) < 400, b"Write to " in sent, b"ann@example.com" in sent) == (True, True, False)


def test_rewrites_late_scores_and_a_lost_response_count_once(initialized_dataset, relay):
    traces = list(generate_shop_traces(300))
    traces[3:5] = [replace(traces[3], timestamp=END - 2 * HOUR - 3e-7), replace(traces[4], timestamp=END - HOUR - 0.4)]
    record_traces(None, traces)
    relay.script = [relay.forward, lambda request: relay.forward(request) and make_error_response(503)]
    with pytest.raises(GoldgateError, match="cannot be reached"):
        push_traces()
    assert [push_traces().traces for _ in range(2)] == [300, 0]
    moved = [replace(traces[0], app="other"), replace(traces[1], timestamp=END - 9), replace(traces[2], cost=9.0)]
    record_traces(None, moved, rewrite=True)
    with TraceStore() as store, open_trace_source(ProductionSettings()) as remote:
        store.put_scores(9, [Score("tone", "f", value=0.25), Score("broken", "f", "error")])
        assert push_traces().traces == 4
        local = queries.LocalSource(store)
        for start, end, step in ((END - 3 * HOUR, END, HOUR), (END - 3 * HOUR, END - 2 * HOUR, MINUTE)):
            window = int(start), int(end), step
            assert round_floats(list(remote.buckets(*window))) == round_floats(list(local.buckets(*window)))
        assert store.query("SELECT * FROM changes") == []


def test_trace_that_bigquery_would_reject_does_not_block_the_others(initialized_dataset):
    with TraceStore() as store:
        traces = [Trace("old", 1.0, "a", "b"), Trace("large", END, "a " * 2**21, "b"), Trace("fine", END, "a", "b")]
        Recorder(store, ProductionSettings(sample_rate=1)).record(traces)
    sent = push_traces()
    assert (sent.traces, sent.out_of_range, sent.contents, sent.too_large) == (2, 1, 1, 1)


def test_live_traffic_that_stopped_reaching_bigquery_gives_no_verdict(initialized_dataset, monkeypatch):
    assert drift(bigquery=True).verdict == "inconclusive"
    record_traces(None, [trace for trace in generate_shop_traces() if trace.timestamp < END - HOUR])
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: int(END - HOUR) * 10**9)
        push_traces()
    assert [drift(bigquery=True, live=live).verdict for live in (None, False)] == ["inconclusive", "pass"]


def test_receiver_forwards_to_the_configured_dataset(project, dataset):
    settings = {"bigquery": {"dataset": f"{dataset.name}_live"}, "retention": {"contentDays": 7}, "checkSeconds": 0.2}
    project.write(SETTINGS_FILE, settings)
    assert "partition_expiration_days = 7" in build_init_sql()[-1]
    init_dataset()
    init_dataset()
    contents = dataset.client.get_table(f"{dataset.name}_live.trace_contents")
    assert (contents.time_partitioning.field, contents.time_partitioning.expiration_ms) == ("timestamp", 7 * DAY * 1000)
    with run_server(project.directory, "serve", **settings) as receiver:
        receiver.send(make_span(new_id(), 1, attributes=make_model_attributes()))
        query = f"SELECT app, output_tokens FROM {dataset.name}_live.traces WHERE timestamp > '2000-01-01'"
        wait_until(lambda: dataset.run_query(query) or time.sleep(0.3), 90)
    assert dataset.run_query(query)[0] == {"app": "shop", "output_tokens": 10}


def test_traces_without_output_raise_the_same_alert_as_locally(initialized_dataset):
    outage_start = END - HOUR / 4
    timestamps = [END - 10 * n - 1 for n in range(900)]
    record_traces(
        None,
        [
            Trace(f"t{n}", timestamp, "q", None if timestamp > outage_start and n % 2 else "a")
            for n, timestamp in enumerate(timestamps)
        ],
    )
    push_traces()
    local = drift(until=END)
    assert any("with no output" in alert.message for alert in local.alerts)
    assert round_floats(drift(bigquery=True, until=END)) == round_floats(local)


def test_traces_without_content_have_no_refusal_rate(initialized_dataset):
    calls = [(), (ToolCall("search"),)]
    record_traces(None, [Trace(f"t{n}", END - 10 * n - 1, finish="stop", tool_calls=calls[n % 2]) for n in range(600)])
    push_traces()
    remote = drift(bigquery=True, until=END)
    assert remote.message == "No drift in the measured signals. Not measured: refusal rate (default)."
    assert round_floats(remote) == round_floats(drift(until=END))
