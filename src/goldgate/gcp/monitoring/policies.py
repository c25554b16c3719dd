"""The alert policies that Goldgate creates in Cloud Monitoring."""

from collections.abc import Sequence

from goldgate.gcp.json_types import JsonObject
from goldgate.gcp.monitoring.metrics import METRIC_PREFIX, SIGNAL_SUBJECTS

POLICY_LABEL = "goldgate"
"""The user label whose value identifies each of Goldgate's policies."""


def _build_filter(gauge: str, **labels: str) -> str:
    label_clauses = "".join(f' AND metric.labels.{key} = "{value}"' for key, value in labels.items())
    return f'metric.type = "{METRIC_PREFIX}{gauge}" AND resource.type = "global"{label_clauses}'


def _build_threshold_condition(title: str, metric_filter: str, duration_seconds: int = 0) -> JsonObject:
    threshold = {
        "filter": metric_filter,
        "comparison": "COMPARISON_GT",
        "thresholdValue": 0.5,
        "duration": f"{duration_seconds}s",
    }
    aggregation = {"alignmentPeriod": "300s", "perSeriesAligner": "ALIGN_MAX"}
    return {"displayName": title, "conditionThreshold": threshold | {"aggregations": [aggregation]}}


def _build_absence_condition(title: str, metric_filter: str) -> JsonObject:
    aggregation = {"alignmentPeriod": "300s", "perSeriesAligner": "ALIGN_MAX", "crossSeriesReducer": "REDUCE_MAX"}
    return {
        "displayName": title,
        "conditionAbsent": {"filter": metric_filter, "duration": "7200s", "aggregations": [aggregation]},
    }


def build_policies(channels: Sequence[str]) -> list[JsonObject]:
    """Return every policy, notifying `channels`.

    They alert on Goldgate's verdicts instead of raw measurements, so they need no thresholds and agree with `drift`.
    """

    def build_policy(key: str, title: str, documentation: str, *conditions: JsonObject) -> JsonObject:
        return {
            "displayName": f"Goldgate: {title}",
            "userLabels": {POLICY_LABEL: key},
            "documentation": {"content": documentation, "mimeType": "text/markdown"},
            "combiner": "OR",
            "conditions": list(conditions),
            "notificationChannels": list(channels),
        }

    signal_policies = [
        build_policy(
            signal,
            f"drift in {signal}",
            f"{subject} has moved in ${{metric.label.app}}. `goldgate drift` says how far, and shows example traces.",
            _build_threshold_condition(f"{subject} has moved", _build_filter("drift/alert", signal=signal)),
        )
        for signal, subject in SIGNAL_SUBJECTS.items()
    ]
    no_verdict_policy = build_policy(
        "no_verdict",
        "no verdict on production traffic",
        "Drift would go unnoticed. Run `goldgate drift` for the cause, and check that Goldgate is writing its metrics.",
        _build_threshold_condition(
            "Too little traffic for an hour", _build_filter("drift/no_verdict"), duration_seconds=3600
        ),
        _build_absence_condition("No metrics for two hours", _build_filter("drift/no_verdict")),
    )
    gate_policy = build_policy(
        "gate",
        "production failed its gate",
        "A run with the suite ${metric.label.suite} did not pass its gate. Its build has the report.",
        _build_threshold_condition("A regression", _build_filter("eval/regression", tag="production")),
        _build_threshold_condition("No verdict", _build_filter("eval/no_verdict", tag="production")),
    )
    return [*signal_policies, no_verdict_policy, gate_policy]
