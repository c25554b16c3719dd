"""A drift report as Prometheus metrics."""

from collections.abc import Callable, Iterator
from typing import get_args

from prometheus_client.metrics_core import GaugeMetricFamily

from goldgate.production.drift.report import DriftReport, Signal, Status, TrafficGroup
from goldgate.production.storage.aggregate import Aggregate, Histogram

ALL_MODELS = "(all)"

type _ValuesByLabel = dict[str, float | None]


def _compute_quantiles(histogram: Histogram, unit: float = 1.0) -> _ValuesByLabel:
    quantiles = {str(share): histogram.quantile(share) for share in (0.5, 0.95)}
    return {name: value and value * unit for name, value in quantiles.items()}


def _compute_share(part: float, total: float) -> _ValuesByLabel:
    return {"": part / total if total else None}


def _compute_mean_tool_calls(window: Aggregate) -> _ValuesByLabel:
    return {
        name: sum(calls * traces for calls, traces in counts.items()) / window.known_tool_traces
        for name, counts in window.tools.items()
        if window.known_tool_traces
    }


_GAUGES: list[tuple[str, str, str | None, Callable[[Aggregate], _ValuesByLabel]]] = [
    ("window_traces", "Traces in the window.", None, lambda window: {"": window.traces}),
    ("refusal_ratio", "Fraction of outputs that are refusals.", None, lambda window: {"": window.refusal_rate}),
    ("error_ratio", "Share of requests that fail.", None, lambda window: _compute_share(window.errors, window.traces)),
    ("output_characters", "Length of an output.", "quantile", lambda window: _compute_quantiles(window.length)),
    ("latency_seconds", "Time to answer.", "quantile", lambda window: _compute_quantiles(window.latency_ms, 0.001)),
    ("cost_dollars", "Mean cost of a request.", None, lambda window: {"": window.cost.mean}),
    (
        "tokens",
        "Mean tokens of a request.",
        "direction",
        lambda window: {"input": window.input_tokens.mean, "output": window.output_tokens.mean},
    ),
    ("tool_calls", "Mean calls of a tool in a request.", "tool", _compute_mean_tool_calls),
    (
        "score",
        "Mean of an online score.",
        "name",
        lambda window: {name: score.total / score.count for name, score in window.scores.items() if score.count},
    ),
]


def _get_labels(group: TrafficGroup) -> list[str]:
    return [group.app, ALL_MODELS if group.model is None else group.model]


def build_drift_metrics(report: DriftReport) -> Iterator[GaugeMetricFamily]:
    """Yield the gauges. Unknown values have no sample, nor do those of stopped traffic, which would look steady."""
    current_groups = [group for group in report.groups if group.is_current]
    for name, description, extra_label, get_values in _GAUGES:
        family = GaugeMetricFamily(
            f"goldgate_{name}", description, labels=["app", "model", *filter(None, [extra_label])]
        )
        for group in current_groups:
            for key, value in get_values(group.window).items():
                if value is not None:
                    family.add_metric([*_get_labels(group), key] if extra_label else _get_labels(group), value)
        yield family

    statuses = GaugeMetricFamily("goldgate_status", "1 for the traffic's status.", labels=["app", "model", "status"])
    for group in report.groups:
        for status in get_args(Status):
            statuses.add_metric([*_get_labels(group), status], int(group.status == status))
    yield statuses

    alerts = GaugeMetricFamily("goldgate_alert", "1 while a signal has drifted.", labels=["app", "model", "signal"])
    raised = {(alert.app, alert.model, alert.signal) for alert in report.alerts}
    for group in current_groups:
        for signal in get_args(Signal):
            is_raised = (group.app, group.model, signal) in raised
            if is_raised or signal in group.measured_signals:
                alerts.add_metric([*_get_labels(group), signal], int(is_raised))
    yield alerts

    description = "1 while a signal is not measured."
    unmeasured = GaugeMetricFamily("goldgate_unmeasured", description, labels=["app", "model", "signal"])
    for group in current_groups:
        for signal in sorted({item.signal for item in group.unmeasured}):
            unmeasured.add_metric([*_get_labels(group), signal], 1)
    yield unmeasured
