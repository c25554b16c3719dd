"""Drift signals, scores and alert policies in Cloud Monitoring, through Google's gRPC clients."""

# ruff: noqa: F811
import json
import random
import time

import pytest
from google.rpc import code_pb2

import goldgate
from goldgate.gcp.bigquery import setup, trace_sync
from goldgate.gcp.monitoring import export
from goldgate.production import ingestion
from goldgate.production.drift.check import drift
from tests.support.bigquery_emulator import dataset, emulator  # noqa: F401
from tests.support.monitoring_fake import cloud  # noqa: F401
from tests.support.project import make_error_response, wait_until

DRIFT_SIGNALS = {"refusal_rate", "output_length", "tool_mix", "latency", "cost"}


def generate_traces(app, count, end_time, *, drifted=False):
    """Yield six hours of traces that end at `end_time`. With `drifted`, every signal changes in the last hour."""
    rng = random.Random(app)
    for number in range(count):
        is_drifted = drifted and number >= count * 5 // 6
        scale = 2 if is_drifted else 1
        search_share = 8 if is_drifted else 2
        yield {
            "id": str(number),
            "timestamp": end_time - 6 * 3600 * (1 - number / count),
            "app": app,
            "model": "m",
            "input": "q",
            "output": "I'm sorry, but I can't help with that."
            if is_drifted and number % 4 == 0
            else "w " * (40 * scale + number % 9),
            "latency_ms": rng.uniform(90, 110) * scale,
            "cost": rng.uniform(0.009, 0.011) * scale,
            "tool_calls": ["search"] if number % 10 < search_share else [],
        }


@pytest.mark.slow
def test_policies_fire_on_drift_and_on_no_verdict(project, cloud):
    now = time.time()
    ingestion.ingest(
        generate_traces("bad", 6600, now, drifted=True),
        generate_traces("calm", 2400, now),
        generate_traces("thin", 30, now),
    )
    export.init_monitoring()
    process = project.run_cli("monitoring", "drift", "--json")
    assert (process.returncode, json.loads(process.stdout)["written"]) == (0, len(cloud.newest)), process.stderr
    report = drift()
    assert {alert.signal for alert in report.alerts} == DRIFT_SIGNALS
    assert cloud.list_firing_policies() == DRIFT_SIGNALS | {"no_verdict"}
    assert cloud.get_values("drift/no_verdict") == {("bad",): 0, ("calm",): 0, ("thin",): 1, ("(all)",): 0}
    assert cloud.get_values("drift/alert", signal="latency", model="m") == {("bad",): 1, ("calm",): 0}
    steady_window = next(group.window for group in report.groups if group.app == "calm")
    assert cloud.get_values("traffic/traces", app="calm") == {("m",): steady_window.traces}
    assert cloud.get_values("traffic/latency_p50", app="calm")["m",] == pytest.approx(100, rel=0.03)
    assert cloud.get_values("traffic/cost", app="calm")["m",] == pytest.approx(0.01, rel=0.01)
    assert cloud.get_values("traffic/tool_share", app="calm")["m", "search"] == pytest.approx(0.2, abs=0.01)
    assert cloud.get_values("traffic/refusal_rate", app="bad")["m",] == pytest.approx(0.25, abs=0.02)


@pytest.mark.slow
def test_server_writes_metrics_and_stopped_traffic_has_no_verdict(project, cloud):
    ingestion.ingest(generate_traces("gone", 600, time.time() - 12 * 3600))
    project.write("production.goldgate.yaml", "monitoring: {project: other}")
    server = project.start("serve", "--port", 0)
    try:
        wait_until(lambda: cloud.get_values("drift/no_verdict") or server.poll() is not None, 90)
    finally:
        server.terminate()
        server.communicate(timeout=60)
    assert cloud.get_values("drift/no_verdict") == {("gone",): 1, ("(all)",): 0}
    assert len(cloud.newest) == 2


def test_drift_signals_can_be_read_from_bigquery(project, cloud, dataset):
    ingestion.ingest(generate_traces("thin", 30, time.time()), home="receiver")
    setup.init_dataset()
    trace_sync.push_traces(home="receiver")
    process = project.run_cli("monitoring", "drift", "--bigquery", "--live")
    assert process.returncode == 0, process.stderr
    assert cloud.get_values("traffic/traces") == {("thin", "m"): drift(home="receiver").groups[0].window.traces}


@pytest.mark.slow
def test_empty_store_has_no_verdict_until_traffic_arrives(project, cloud):
    export.init_monitoring()
    export.write_drift(drift())
    assert cloud.get_values("drift/no_verdict") == {("(all)",): 1}
    assert cloud.list_firing_policies() == {"no_verdict"}
    ingestion.ingest(generate_traces("calm", 2400, time.time()))
    export.write_drift(drift())
    assert not cloud.list_firing_policies()


def test_old_traffic_and_unmeasured_signals_have_no_verdict(project, cloud):
    now = time.time()
    without_content = (
        trace | {"output": None, "finish": "stop"} for trace in generate_traces("contentless", 2400, now)
    )
    without_latency = (
        trace | {"latency_ms": None} if trace["timestamp"] > now - 3 * 3600 else trace
        for trace in generate_traces("partial", 2400, now)
    )
    ingestion.ingest(generate_traces("old", 2400, now - 86400), without_content, without_latency)
    export.write_drift(drift())
    assert cloud.get_values("drift/no_verdict") == {("old",): 1, ("contentless",): 0, ("partial",): 1, ("(all)",): 0}
    assert cloud.get_values("traffic/refusal_rate", model="m") == {("partial",): 0}
    assert cloud.get_values("drift/alert", signal="latency", model="m") == {("contentless",): 0}


def write_category_suite(project, categories, failing_categories=()):
    tests = [{"id": f"c{n}", "vars": {"text": name}, "category": name} for n, name in enumerate(categories)]
    project.write(
        "app.py",
        f"def call_api(prompt, options, context):\n    return 'no' if prompt in {failing_categories} else 'yes'",
    )
    project.write_suite(
        providers=[{"id": "file://app.py", "label": "app"}],
        tests=tests,
        checks=[{"type": "equals", "value": "yes", "metric": "right"}],
    )


@pytest.mark.slow
def test_scores_and_gate_verdict_are_written_and_a_rate_limited_write_is_retried(project, cloud):
    export.init_monitoring()
    write_category_suite(project, "aaab")
    project.run(tags=["baseline"])
    write_category_suite(project, "aaab", failing_categories=["b"])
    assert goldgate.gate(tags=["production"]).verdict == "regression"
    assert export.write_scores().problems == []
    labels = {"suite": project.directory.name, "tag": "production", "variant": "app"}
    assert cloud.get_values("eval/pass_rate", **labels) == {("a",): 1, ("b",): 0, ("(all)",): 0.75}
    assert cloud.get_values("eval/metric", **labels) == {("right",): 0.75}
    assert cloud.list_firing_policies() == {"gate"}
    second_result = export.write_scores()
    assert (second_result.written, second_result.problems) == (second_result.points, [])


def test_stopped_run_writes_no_score(project, cloud, server):
    server.reply = make_error_response(401)
    project.write_suite(providers=[server.model()])
    export.write_scores(project.run(tags=["production"]))
    assert list(cloud.get_values("eval/no_verdict").values()) == [1]
    assert len(cloud.newest) == 1


@pytest.mark.slow
def test_large_writes_are_batched_labels_truncated_and_partial_failures_counted(project, cloud):
    write_category_suite(project, ["REFUSED", "é" * 600 + "a", "é" * 600 + "b", *map(str, range(150))])
    project.run()
    process = project.run_cli("monitoring", "scores")
    assert (process.returncode, process.stdout) == (1, "Wrote 461 of 464 points to acme-evals.\n")
    assert "Bad label value" in process.stderr
    assert (len(cloud.newest), cloud.calls) == (461, ["CreateTimeSeries"] * 3)


def test_permission_error_names_the_missing_role(project, cloud):
    project.run_result()
    cloud.script = [code_pb2.PERMISSION_DENIED]
    with pytest.raises(goldgate.GoldgateError, match=r"grant roles/monitoring\.metricWriter"):
        export.write_scores()


def test_init_is_idempotent_and_keeps_edits(project, cloud):
    from google.cloud.monitoring_v3 import AlertPolicy

    policy_definitions = json.loads(project.run_cli("monitoring", "init", "--dry-run", "--channel", "12").stdout)
    parsed = [AlertPolicy.from_json(json.dumps(policy)) for policy in policy_definitions]
    assert {policy.user_labels["goldgate"] for policy in parsed} > DRIFT_SIGNALS
    assert (parsed[0].notification_channels, cloud.calls) == (["projects/acme-evals/notificationChannels/12"], [])
    assert all(state.created for state in export.init_monitoring(["12"]))
    cloud.policies[-1].display_name = "Ours"
    states = export.init_monitoring(["projects/42/notificationChannels/12", "13"])
    assert (len(cloud.policies), any(state.created for state in states), states[-1].title) == (
        len(policy_definitions),
        False,
        "Ours",
    )
    assert all([name[-2:] for name in policy.notification_channels] == ["12", "13"] for policy in cloud.policies)
    with pytest.raises(goldgate.GoldgateError, match="is not a notification channel"):
        export.init_monitoring(["ops@example.com"])
