"""The metrics that Goldgate writes to Cloud Monitoring. Users' dashboards depend on their names and labels."""

from msgspec import Struct

METRIC_PREFIX = "custom.googleapis.com/goldgate/"
ALL_VALUES = "(all)"
"""The label value of the series that aggregates over that label."""
SIGNAL_SUBJECTS = {
    "refusal_rate": "The refusal rate",
    "output_length": "The length of answers",
    "tool_mix": "The mix of tool calls",
    "latency": "Latency",
    "cost": "Cost per request",
    "error_rate": "The error rate",
    "score": "An online score",
}


class Gauge(Struct, frozen=True):
    labels: tuple[str, ...]
    description: str
    unit: str = "1"


class Point(Struct, frozen=True):
    gauge: str
    labels: tuple[str, ...]
    """The label values, in the order of `Gauge.labels`."""
    value: float


_TRAFFIC_LABELS = ("app", "model")
_VARIANT_LABELS = ("suite", "tag", "variant")
GAUGES = {
    "drift/alert": Gauge(
        (*_TRAFFIC_LABELS, "signal"), "1 while the signal has drifted, and 0 while it is known not to have."
    ),
    "drift/no_verdict": Gauge(("app",), "1 while traffic is too thin or has stopped, or a signal is not measured."),
    "traffic/traces": Gauge(_TRAFFIC_LABELS, "Traces in the window."),
    "traffic/refusal_rate": Gauge(_TRAFFIC_LABELS, "The share of answers that refuse."),
    "traffic/error_rate": Gauge(_TRAFFIC_LABELS, "The share of traces that failed."),
    "traffic/output_length": Gauge(_TRAFFIC_LABELS, "The mean length of an answer, in characters."),
    "traffic/latency_p50": Gauge(_TRAFFIC_LABELS, "The median latency.", "ms"),
    "traffic/latency_p95": Gauge(_TRAFFIC_LABELS, "The 95th percentile of latency.", "ms"),
    "traffic/cost": Gauge(_TRAFFIC_LABELS, "The mean cost of a request, in US dollars."),
    "traffic/tool_share": Gauge((*_TRAFFIC_LABELS, "tool"), "The share of traces that call the tool."),
    "traffic/score": Gauge((*_TRAFFIC_LABELS, "check"), "The mean of an online score."),
    "eval/regression": Gauge(("suite", "tag"), "1 if the gate found a regression, and 0 if it passed."),
    "eval/no_verdict": Gauge(("suite", "tag"), "1 if the run is incomplete or its gate reached no verdict."),
    "eval/pass_rate": Gauge((*_VARIANT_LABELS, "category"), "The pass rate of a complete run."),
    "eval/mean_score": Gauge((*_VARIANT_LABELS, "category"), "The mean score of a complete run."),
    "eval/coverage": Gauge((*_VARIANT_LABELS, "category"), "The share of its trials that were answered and judged."),
    "eval/metric": Gauge((*_VARIANT_LABELS, "metric"), "The mean of a named metric."),
}
