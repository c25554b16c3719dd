"""The server's continuous check, its webhook and its metrics."""

import asyncio
import random
import signal
import time
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from goldgate import GoldgateError
from goldgate.core.records import ToolCall
from goldgate.production.capture.recorder import Recorder
from goldgate.production.drift.incidents import RECOVERY_CHECK_COUNT, IncidentState, update_incidents
from goldgate.production.drift.monitor import DriftMonitor
from goldgate.production.drift.report import Alert, DriftReport, Reading, TrafficGroup
from goldgate.production.ingestion import ingest
from goldgate.production.settings import ProductionSettings, RetentionSettings
from goldgate.production.storage.aggregate import DAY, Aggregate
from goldgate.production.storage.lookup import list_traces
from goldgate.production.storage.store import TraceStore
from goldgate.production.trace import Trace
from tests.support.live_traffic import make_model_attributes, make_span, new_id, run_server
from tests.support.project import UNREACHABLE_URL, MockResponse, make_error_response, wait_until


def record_traffic(directory, hours_ago, refusals=0.02, app="shop"):
    """Record 1,500 requests an hour, from `hours_ago[0]` to `hours_ago[1]`."""
    rng = random.Random(str(hours_ago))
    now = time.time()
    count = int((hours_ago[0] - hours_ago[1]) * 1500)
    traces = [
        Trace(
            f"{hours_ago[0]}-{number}",
            now - hours_ago[0] * 3600 + number * 2.4,
            output="x" * 100,
            app=app,
            model="m",
            latency_ms=500,
            cost=0.002,
            tool_calls=(ToolCall("search"),),
            refused=rng.random() < refusals,
        )
        for number in range(count)
    ]
    with TraceStore(directory / ".goldgate") as store:
        Recorder(store, ProductionSettings()).record(traces)


def scrape_metrics(server):
    families = text_string_to_metric_families(server.request("GET", "/metrics").body.decode())
    return {
        (sample.name, *(sample.labels[key] for key in sorted(sample.labels))): sample.value
        for family in families
        for sample in family.samples
    }


def simulate_checks(*readings, step=60):
    """Return the notifications for `readings`: each is a refusal rate, with `!` for an alert, or a status."""
    state = IncidentState()
    notifications = []
    for index, reading in enumerate(readings):
        model, _, text = reading.rpartition(":")
        value = float(text.rstrip("!")) / 100 if text[0].isdigit() else 0.02
        before = 0.02 if value > 0.01 else 0.06
        alert = Alert("refusal_rate", "shop", model or None, "refusals", "share", before, value, 0, 0, "shop", ())
        status = "steady" if text[0].isdigit() else text
        group = TrafficGroup(
            "shop", None, status, "", 0, 0, Aggregate(), 0, (Reading("refusal_rate", "refusals", "share", 0, value),)
        )
        alerts = (alert,) if text.endswith("!") else ()
        state, changes = update_incidents(state, DriftReport("pass", "", alerts, (group,)), index * step)
        notifications += [f"{change.state} {change.signal}" for change in changes]
    return notifications


ALERT = "alert refusal_rate"
RECOVERED = "recovered refusal_rate"
NORMAL_READINGS = ["2.1"] * RECOVERY_CHECK_COUNT


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        (["2", "6!", "6!", *NORMAL_READINGS, *NORMAL_READINGS, "6!"], [ALERT, RECOVERED, ALERT]),
        (["6!", *NORMAL_READINGS[1:], "6!", *NORMAL_READINGS[1:]], [ALERT]),
        (["4!", *["3.5"] * 30, "4!"], [ALERT]),
        (["6!", "a:6!", "6!"], [ALERT]),
        (["a:6!", "b:6!"], [ALERT, ALERT]),
        (["6!", "0.5!"], [ALERT, ALERT]),
        (["6!", *["too_little_data"] * 30], [ALERT]),
        (["failing", "failing", "too_little_data", "failing", "2"], ["alert error_rate", "recovered error_rate"]),
        (["6!", *["stopped"] * 30, "6!"], [ALERT, "alert traffic", "recovered traffic"]),
    ],
)
def test_each_alert_is_sent_once_and_does_not_flap(readings, expected):
    assert simulate_checks(*readings) == expected


def test_shift_that_becomes_the_baseline_is_not_a_recovery():
    assert simulate_checks("6!", "6", "6", "6", step=DAY) == [ALERT, "settled refusal_rate"]


@pytest.mark.slow
def test_alert_and_recovery_are_delivered_once_across_failures_and_restarts(tmp_path, server):
    app = "<!channel> & @here"
    secret = {"GOLDGATE_WEBHOOK_URL": f"{server.url}/hooks/s3cr3t"}
    record_traffic(tmp_path, (6, 1.5), app=app)
    record_traffic(tmp_path, (1.5, 0.8), 0.2, app)
    server.reply = make_error_response(500)
    with run_server(tmp_path, "serve", env=secret, checkSeconds=0.05) as first:
        wait_until(lambda: "Sending an alert failed" in first.stderr, 60)
        metrics = scrape_metrics(first)
        first.stop(signal.SIGKILL)
    assert metrics["goldgate_alert", app, "m", "refusal_rate"] == metrics["goldgate_unsent_alerts",] == 1
    assert "s3cr3t" not in first.stderr and b"s3cr3t" not in first.bytes_on_disk()

    server.requests = []
    server.script = [MockResponse("", 302, {"Location": "/moved"})]
    server.reply = "ok"
    with run_server(tmp_path, "serve", env=secret, checkSeconds=0.05) as second:
        wait_until(lambda: "works again" in second.stderr, 60)
    redirected, delivered = server.requests
    assert (redirected.body, delivered.path, delivered.json["mrkdwn"]) == (delivered.body, "/hooks/s3cr3t", False)
    assert delivered.json["text"].startswith("Drift in &lt;!channel&gt; &amp; @\u200bhere (m): refusal rate rose")
    assert "Example traces: 1.5-" in delivered.json["text"]

    with closing(DriftMonitor(tmp_path / ".goldgate", ProductionSettings(webhook=server.url))) as third:
        assert third.check_drift() == []
        record_traffic(tmp_path, (0.8, -0.1), app=app)
        for _ in range(2 * RECOVERY_CHECK_COUNT):
            third.check_drift()
            asyncio.run(third.deliver_notifications())
    assert [(request.json["state"], request.json["signal"]) for request in server.requests[2:]] == [
        ("recovered", "refusal_rate")
    ]


def test_stopped_traffic_is_reported_by_one_of_two_monitors(tmp_path, server):
    record_traffic(tmp_path, (5, 3))
    first, second = (DriftMonitor(tmp_path / ".goldgate", ProductionSettings(webhook=server.url)) for _ in range(2))
    with closing(first), closing(second):
        (notification,) = first.check_drift() + first.check_drift() + second.check_drift()
        assert notification.text.startswith("Traffic has stopped for shop. No traffic since")
        first.close()
        record_traffic(tmp_path, (0.1, 0))
        assert [notification.text for notification in second.check_drift()] == [
            "Recovered: traffic has resumed for shop."
        ]


def test_webhook_errors_do_not_show_the_url(tmp_path):
    with pytest.raises(GoldgateError, match="GOLDGATE_WEBHOOK_URL") as malformed:
        DriftMonitor(tmp_path, ProductionSettings(webhook="hooks/s3cr3t"))
    record_traffic(tmp_path, (3.1, 3))
    with closing(
        DriftMonitor(tmp_path / ".goldgate", ProductionSettings(webhook=f"{UNREACHABLE_URL}/s3cr3t"))
    ) as monitor:
        monitor.check_drift()
        with pytest.raises(GoldgateError, match="sent again") as unreachable:
            asyncio.run(monitor.deliver_notifications())
    assert "s3cr3t" not in f"{malformed.value} {unreachable.value}"


@pytest.mark.slow
def test_prometheus_metrics_describe_current_traffic(tmp_path):
    app = 'a "quoted"\\\nname'
    with run_server(tmp_path, "serve", checkSeconds=0.1) as server:
        assert scrape_metrics(server)["goldgate_spans_total", "accepted"] == 0 and not (tmp_path / ".goldgate").exists()
        record_traffic(tmp_path, (5, 3), app="gone")
        record_traffic(tmp_path, (3, 0), 0, app)
        wait_until(lambda: ("goldgate_status", app, "m", "steady") in scrape_metrics(server))
        metrics = scrape_metrics(server)
    assert metrics["goldgate_window_traces", app, "m"] == pytest.approx(1500, abs=30)
    assert metrics["goldgate_latency_seconds", app, "m", "0.95"] == pytest.approx(0.5, rel=0.05)
    assert metrics["goldgate_output_characters", app, "m", "0.5"] == pytest.approx(100, rel=0.05)
    assert metrics["goldgate_cost_dollars", app, "m"] == pytest.approx(0.002)
    assert (metrics["goldgate_refusal_ratio", app, "m"], metrics["goldgate_tool_calls", app, "m", "search"]) == (0, 1)
    assert (metrics["goldgate_alert", app, "m", "latency"], metrics["goldgate_status", "gone", "m", "stopped"]) == (
        0,
        1,
    )
    assert not [key for key in metrics if key[0] == "goldgate_tokens" or key[:2] == ("goldgate_error_ratio", "gone")]


@pytest.mark.slow
def test_retention_applies_to_traces_and_spans(tmp_path):
    with run_server(tmp_path, "serve", checkSeconds=0.1, sampleRate=1, retention={"contentDays": 1e-6}) as server:
        trace_id = new_id()
        server.send(make_span(trace_id, 1, attributes=make_model_attributes("fleeting words")))
        wait_until(lambda: b"fleeting words" not in server.bytes_on_disk())
        assert (server.get_trace(trace_id).trace, server.get_trace(trace_id).measurement.input_tokens) == (None, 100)


@pytest.mark.slow
def test_spans_expire_even_after_the_traces_were_deleted(tmp_path):
    with run_server(tmp_path, "serve", sampleRate=1) as server:
        server.send(make_span(new_id(), 1, attributes=make_model_attributes("words to forget")))
    home = tmp_path / ".goldgate"
    for path in home.glob("traces.db*"):
        path.unlink()
    assert b"words to forget" in server.bytes_on_disk()
    DriftMonitor(home, ProductionSettings(retention=RetentionSettings(content_days=1e-9))).apply_retention()
    assert b"words to forget" not in server.bytes_on_disk()


def test_reingest_of_a_growing_log_does_not_restore_expired_content():
    log = [{"id": name, "timestamp": "2026-03-01", "input": f"{name} words", "output": "ok"} for name in ("old", "new")]
    settings = ProductionSettings(sample_rate=1, retention=RetentionSettings(content_days=1e-9))
    assert ingest(log[:1], settings=settings).sampled == 1
    assert ingest(log, settings=settings).sampled == 1
    assert [stored.trace.input for stored in list_traces(sampled=True)] == ["new words"]
