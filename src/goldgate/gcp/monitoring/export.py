"""Exports drift signals and evaluation scores to Cloud Monitoring, and creates the alert policies on them.

A `project` argument defaults to `monitoring.project` in the production settings, then to GOOGLE_CLOUD_PROJECT, and
then to the project of the credentials.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from goldgate.core.directories import StrPath
from goldgate.core.errors import GoldgateError
from goldgate.evaluation.run import Run, load
from goldgate.gcp.environment import read_environment
from goldgate.gcp.json_types import JsonObject
from goldgate.gcp.monitoring.client import MetricWriteResult, MonitoringClient, PolicyState
from goldgate.gcp.monitoring.metrics import ALL_VALUES, SIGNAL_SUBJECTS, Point
from goldgate.gcp.monitoring.policies import build_policies
from goldgate.production.drift.report import DriftReport, TrafficGroup
from goldgate.production.settings import load_settings
from goldgate.regression.compare import find_gate_verdict

type _Sample = tuple[str, tuple[str, ...], float | None]
"""A gauge name, its label values, and its value, which is None if it was not measured."""

_MAX_TOOL_SERIES = 30


def connect_monitoring(project: str | None = None) -> MonitoringClient:
    return MonitoringClient(read_environment(), project or load_settings().monitoring.project)


def _write_samples(samples: Iterable[_Sample], project: str | None) -> MetricWriteResult:
    """Write the samples that have a finite value. An unmeasured value is omitted, never written as 0."""
    points = [
        Point(gauge, labels, value) for gauge, labels, value in samples if value is not None and math.isfinite(value)
    ]
    with connect_monitoring(project) as client:
        return client.write_points(points)


def _format_model_label(model: str | None) -> str:
    return ALL_VALUES if model is None else model


def _iter_verdict_samples(report: DriftReport) -> Iterator[_Sample]:
    alert_labels = {(alert.app, _format_model_label(alert.model), alert.signal) for alert in report.alerts}
    yield from (("drift/alert", labels, 1) for labels in sorted(alert_labels))
    apps_without_verdict = {
        group.app
        for group in report.groups
        if (group.decides and group.status not in ("steady", "drifted"))
        or any(signal.blocks_verdict for signal in group.unmeasured)
    }
    for group in report.groups:
        if group.decides:
            yield "drift/no_verdict", (group.app,), float(group.app in apps_without_verdict)
        if group.status == "failing":
            continue
        for signal_name in SIGNAL_SUBJECTS:
            labels = (group.app, _format_model_label(group.model), signal_name)
            if signal_name in group.measured_signals and labels not in alert_labels:
                yield "drift/alert", labels, 0
    # A 0 closes the incident that a server opens when it starts before its first trace.
    yield "drift/no_verdict", (ALL_VALUES,), float(not any(group.decides for group in report.groups))


def _iter_traffic_samples(group: TrafficGroup) -> Iterator[_Sample]:
    window = group.window
    if not group.is_current or not window.traces:
        return
    labels = (group.app, _format_model_label(group.model))
    yield "traffic/traces", labels, window.traces
    yield "traffic/refusal_rate", labels, window.refusal_rate
    yield "traffic/error_rate", labels, window.errors / window.traces
    yield "traffic/output_length", labels, window.length.mean
    yield "traffic/latency_p50", labels, window.latency_ms.quantile(0.5)
    yield "traffic/latency_p95", labels, window.latency_ms.quantile(0.95)
    yield "traffic/cost", labels, window.cost.mean
    if window.known_tool_traces:
        tool_usage = sorted(((sum(counts.values()), tool) for tool, counts in window.tools.items()), reverse=True)
        for trace_count, tool in tool_usage[:_MAX_TOOL_SERIES]:
            yield "traffic/tool_share", (*labels, tool), trace_count / window.known_tool_traces
    for name, score in window.scores.items():
        yield "traffic/score", (*labels, name), score.total / score.count if score.count else None


def write_drift(report: DriftReport, *, project: str | None = None) -> MetricWriteResult:
    """Write the verdicts and measurements of `report`, with the current time as their timestamp."""
    samples = list(_iter_verdict_samples(report))
    for group in report.groups:
        samples.extend(_iter_traffic_samples(group))
    return _write_samples(samples, project)


def _iter_score_samples(run: Run) -> Iterator[_Sample]:
    info = run.info
    is_complete = run.summary.verdict != "incomplete"
    gate = find_gate_verdict(run.stored.store, run.id)
    has_verdict = is_complete and (gate is None or gate.verdict != "inconclusive")
    tag = next(iter(info.tags), "")
    for suite in info.suites:
        yield "eval/no_verdict", (suite.name, tag), float(not has_verdict)
        if gate is not None and has_verdict:
            yield "eval/regression", (suite.name, tag), float(gate.verdict == "regression")
    if not is_complete:
        return
    for variant_summary in run.summary.variants:
        variant = variant_summary.variant
        labels = (info.suites[variant.suite].name, tag, variant.label)
        for category, counts in (variant_summary.categories | {ALL_VALUES: variant_summary.overall}).items():
            yield "eval/pass_rate", (*labels, category), counts.pass_rate
            yield "eval/mean_score", (*labels, category), counts.mean_score
            yield "eval/coverage", (*labels, category), counts.coverage
        for name, counts in variant_summary.metrics.items():
            yield "eval/metric", (*labels, name), counts.mean_score


def write_scores(
    run: Run | StrPath = "last", *, project: str | None = None, home: StrPath | None = None
) -> MetricWriteResult:
    """Write the scores and gate verdict of `run` at the current time. An incomplete run writes only `no_verdict`."""
    return _write_samples(_iter_score_samples(run if isinstance(run, Run) else load(run, home=home)), project)


def build_alert_policies(channels: Sequence[str] = (), *, project: str | None = None) -> list[JsonObject]:
    """Return the policies as JSON without an API call. A channel is a resource name, or an id in `project`."""
    project = project or load_settings().monitoring.project or read_environment().get("GOOGLE_CLOUD_PROJECT")
    channel_names = [
        f"projects/{project}/notificationChannels/{channel}" if channel.isdecimal() and project else channel
        for channel in channels
    ]
    for name in channel_names:
        if not re.fullmatch(r"projects/[\w.:-]+/notificationChannels/[\w-]+", name):
            raise GoldgateError(
                f"`{name}` is not a notification channel.",
                hint="Use the form projects/PROJECT/notificationChannels/ID.",
            )
    return build_policies(list(dict.fromkeys(channel_names)))


def init_monitoring(channels: Sequence[str] = (), *, project: str | None = None) -> list[PolicyState]:
    """Create the metric descriptors and any missing policies. This is idempotent."""
    with connect_monitoring(project) as client:
        policies = build_alert_policies(channels, project=client.project)
        client.create_metric_descriptors()
        return client.ensure_policies(policies)
