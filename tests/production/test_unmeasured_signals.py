"""A signal that is not measured is reported as such, and an unknown value is never counted as zero."""

import asyncio
import html
import json
import os
import subprocess
import sys
import time
from contextlib import closing

import pytest

from goldgate.core.records import Score
from goldgate.production.capture.receiver import OtlpRequest, receive_spans
from goldgate.production.drift.check import drift
from goldgate.production.drift.monitor import DriftMonitor
from goldgate.production.drift.prometheus import build_drift_metrics
from goldgate.production.ingestion import ingest
from goldgate.production.scoring.online import score
from goldgate.production.settings import SETTINGS_FILE, ProductionSettings, load_settings
from goldgate.production.storage import queries
from goldgate.production.storage.lookup import list_traces
from goldgate.production.storage.store import TraceStore
from tests.support.live_traffic import export_spans, make_span, new_id, run_server
from tests.support.project import make_chat_response, make_error_response, wait_until

POLITE_CHECK = {"type": "icontains", "value": "thanks", "metric": "polite"}
TRACE_COUNT = 600


def ingest_traffic(baseline_fields=None, window_fields=None, sample_rate=1):
    """Ingest two hours of traffic up to now. The second hour is the window, and has `window_fields`."""
    now = time.time()
    records = []
    for index in range(TRACE_COUNT):
        record = {"id": str(index), "timestamp": now - 12 * (TRACE_COUNT - index), "input": "q", "output": "Thanks"}
        record |= {"latency_ms": 100, "tool_calls": ["search"] if index % 2 else []} | (baseline_fields or {})
        records.append(record | (window_fields or {}) if index >= TRACE_COUNT / 2 - 10 else record)
    ingest(records, sample_rate=sample_rate)


def write_scores(is_scored):
    with TraceStore() as store, store.transaction():
        for item in list(queries.iter_traces(store, queries.TraceFilter(sampled=True))):
            has_value = is_scored(int(item.measurement.id))
            store.put_scores(item.key, [Score("judge", "f", value=1.0) if has_value else Score("judge", "f", "error")])


def get_unmeasured(report):
    return {item.name: item.reason for group in report.groups for item in group.unmeasured}


def get_metric_values(name):
    (family,) = [family for family in build_drift_metrics(drift()) if family.name == f"goldgate_{name}"]
    return {item.labels.get("signal", item.labels.get("tool")): item.value for item in family.samples}


@pytest.mark.parametrize("failure", ["judge_error", "cost_limit"])
@pytest.mark.slow
def test_judge_without_scores_is_reported_everywhere(project, server, failure):
    server.reply = (
        make_error_response(400) if failure == "judge_error" else make_chat_response('{"pass": true, "score": 1}')
    )
    provider = server.model(inputCost=0, outputCost=0.01 if failure == "cost_limit" else 0, max_tokens=10)
    project.write_suite(
        checks=[POLITE_CHECK, {"type": "llm-rubric", "value": "Kind", "metric": "kind", "provider": provider}]
    )
    settings = {"online": {"suite": "goldgate.yaml", "maxCostPerDay": 0 if failure == "cost_limit" else 1}}
    project.write(SETTINGS_FILE, settings)
    ingest_traffic(sample_rate=0.2)
    assert get_unmeasured(drift()) == {"online scores": "not_started"}
    assert not score().complete

    result = project.run_cli("drift", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["message"]) == (101, "No verdict. Not measured: score `kind` (default).")
    reason = "not_started" if failure == "judge_error" else "low_coverage"  # the first call shows the price
    assert report["groups"][0]["unmeasured"] == [{"signal": "score", "name": "score `kind`", "reason": reason}]
    assert (get_metric_values("unmeasured"), "score" in get_metric_values("alert")) == ({"score": 1}, False)

    with run_server(project.directory, "serve", **settings) as dashboard:
        for path in ("/", "/production"):
            wait_until(lambda path=path: b"Not measured for default" in dashboard.request("GET", path).body, 60)
        assert "No drift" not in html.unescape(dashboard.request("GET", "/production").body.decode())


@pytest.mark.parametrize(
    ("is_scored", "expected"),
    [
        (lambda index: True, {}),
        (lambda index: index % 3 == 0, {}),
        (lambda index: index < 585, {}),
        (lambda index: index < 250, {"score `judge`": "stopped"}),
        (lambda index: index < 500, {"score `judge`": "stopped"}),
        (lambda index: index < 300 or index % 20 == 0, {"score `judge`": "stopped"}),
    ],
    ids=["all", "sparse", "scoring_delay", "before_window", "within_window", "mostly_errors"],
)
@pytest.mark.slow
def test_score_coverage(is_scored, expected):
    ingest_traffic()
    write_scores(is_scored)
    report = drift()
    assert (get_unmeasured(report), report.verdict) == (expected, "inconclusive" if expected else "pass")


def test_webhook_reports_an_unmeasured_signal_once_and_then_its_recovery(project, server):
    ingest_traffic()
    write_scores(lambda index: index < 250)
    server.reply = "ok"
    for is_repaired in (False, False, True):
        if is_repaired:
            write_scores(lambda index: True)
        with closing(
            DriftMonitor(project.directory / ".goldgate", load_settings(None, {"webhook": server.url}))
        ) as monitor:
            monitor.check_drift()
            asyncio.run(monitor.deliver_notifications())
    assert [(item.json["state"], item.json["signal"]) for item in server.requests] == [
        ("alert", "score"),
        ("recovered", "score"),
    ]
    assert server.requests[0].json["text"].startswith("Not measured for default: score `judge`")


def test_changed_and_removed_checks_are_not_expected(project):
    project.write(SETTINGS_FILE, {"online": {"suite": "goldgate.yaml"}})
    project.write_suite(checks=[POLITE_CHECK, POLITE_CHECK | {"metric": "removed"}])
    ingest_traffic()
    score()
    with TraceStore() as store:
        store.query("DELETE FROM scores WHERE timestamp > ?", time.time() - 4000)
    assert get_unmeasured(drift()) == {"score `polite`": "stopped", "score `removed`": "stopped"}
    project.write_suite(checks=[POLITE_CHECK | {"value": "than"}])
    score()
    assert drift().message == "No drift."


def test_field_that_the_window_lacks_blocks_the_verdict():
    ingest_traffic(window_fields={"latency_ms": None})
    report = drift()
    assert (report.verdict, get_unmeasured(report)) == ("inconclusive", {"latency": "stopped"})


def test_lost_content_is_not_a_drop_in_refusals_or_tool_use():
    ingest_traffic(window_fields={"output": None, "tool_calls": None, "finish": "stop"})
    report = drift()
    assert [alert.measure for alert in report.alerts] == ["share of traces with no output"]
    assert set(get_unmeasured(report)) == {"refusal rate", "output length", "tool calls"}
    assert get_metric_values("refusal_ratio") == get_metric_values("tool_calls") == {}


@pytest.mark.parametrize("output", [None, ""])
def test_traffic_without_content_has_no_refusal_rate(project, output):
    ingest_traffic({"output": output, "finish": "stop", "tool_calls": None})
    ingest([{"id": "filtered", "timestamp": time.time(), "input": "q", "output": None, "finish": "content_filter"}])
    assert drift().message == "No drift in the measured signals. Not measured: refusal rate (default)."
    assert get_metric_values("refusal_ratio") == {}
    assert list_traces(refused=False) == []
    assert "no output" in project.run_cli("traces", "list").stdout


@pytest.mark.parametrize(
    ("output", "expected_refused"),
    [
        ({"role": "assistant", "content": None}, None),
        ({"role": "assistant", "content": [{"type": "text", "text": ""}]}, None),
        ({"model": "m", "choices": [{"index": 0, "message": {"role": "assistant", "content": None}}]}, None),
        ('{"role": "assistant", "content": null}', None),
        ([], None),
        ({}, None),
        ({"role": "assistant", "content": "Thanks"}, False),
        ({"role": "admin"}, False),
        ({"count": 0}, False),
    ],
)
def test_refusal_is_unknown_for_a_structured_output_without_content(output, expected_refused):
    ingest([{"id": "a", "timestamp": time.time(), "input": "q", "output": output}])
    assert list_traces()[0].measurement.refused is expected_refused


def test_tool_share_is_kept_for_traffic_that_reports_tools_without_content():
    ingest_traffic({"output": None})
    assert get_metric_values("tool_calls") == {"search": pytest.approx(0.5, abs=0.01)}


def test_empty_csv_cell_is_an_unknown_output(project):
    project.write("log.csv", "id,timestamp,input,output\na,2026-01-01,q,\n")
    ingest("log.csv")
    assert [(item.measurement.refused, item.measurement.length) for item in list_traces()] == [(None, None)]


@pytest.mark.parametrize(
    "attributes",
    [
        {"response.finish_reasons": ["stop"]},
        {"completion.0.role": "assistant", "completion.0.finish_reason": "stop"},
        {"completion.0.tool_calls.0.name": "search"},
        {"output.messages": '[{"role": "assistant", "parts": [{"type": "text"}], "finish_reason": "stop"}]'},
    ],
)
def test_span_without_content_is_unknown(project, attributes):
    body = export_spans(make_span(new_id(), 1, attributes={"operation.name": "chat"} | attributes))
    receive_spans(project.directory / ".goldgate", ProductionSettings(), [OtlpRequest(body, is_json=True)])
    assert [(item.measurement.refused, item.measurement.length) for item in list_traces()] == [(None, None)]


@pytest.mark.slow
def test_decorator_result_without_a_json_form_is_unknown(project):
    project.write(
        "app.py",
        """import goldgate
goldgate.trace(app="a")(lambda question: object())("q")
@goldgate.trace(app="a")
def stream(question):
    yield object()
list(stream("q"))
""",
    )
    with run_server(project.directory, "serve") as receiver:
        subprocess.run([sys.executable, "app.py"], env=os.environ | {"GOLDGATE_URL": receiver.url}, check=True)
        assert [(item.measurement.refused, item.measurement.length) for item in receiver.wait_for_traces(2)] == [
            (None, None)
        ] * 2
