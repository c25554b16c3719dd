"""The result of a drift check, and its text formatting. Times are Unix seconds."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from goldgate.core.values import format_count
from goldgate.production.storage.aggregate import DAY, HOUR, MINUTE, Aggregate

Signal = Literal["refusal_rate", "error_rate", "output_length", "tool_mix", "latency", "cost", "score"]
Unit = Literal["share", "characters", "ms", "dollars", "tokens", "calls", "score"]
Status = Literal[
    "steady", "drifted", "failing", "too_little_data", "stopped", "retired", "not_measured", "future_dated"
]
UnmeasuredReason = Literal["stopped", "not_started", "low_coverage", "too_few_values", "no_content"]

_SCORING_HINT = "`goldgate traces score` reports judge errors and the daily cost limit"
_UNMEASURED_EXPLANATIONS: dict[UnmeasuredReason, str] = {
    "stopped": "the baseline has values, and the latest traces lack them",
    "not_started": "configured under `online`, but without values",
    "low_coverage": "most sampled traces have no score",
    "too_few_values": "too few values to compare; raise `sampleRate`, or wait for more traffic",
    "no_content": "the traces have no output text",
}


class Reading(Struct, frozen=True):
    """One measure before and in the window. `after` is None where the window has too few values of it."""

    signal: Signal
    measure: str
    unit: Unit
    before: float | None
    after: float | None
    moved: bool = False


class UnmeasuredSignal(Struct, frozen=True):
    """`name` is the quantity or the online score of `signal` that could not be compared."""

    signal: Signal
    name: str
    reason: UnmeasuredReason

    @property
    def blocks_verdict(self) -> bool:
        """False for content that was never captured, which is a choice of the application."""
        return self.reason != "no_content"


class Alert(Struct, frozen=True):
    """One for each app, model and signal. A `model` of None stands for all of the app's models together.

    The numbers are those of the signal's first measure that moved. `message` names the others too.
    """

    signal: Signal
    app: str
    model: str | None
    measure: str
    unit: Unit
    before: float
    after: float
    since: float
    p_value: float
    message: str
    examples: tuple[str, ...]


class TrafficGroup(Struct, frozen=True):
    """The traffic of one model in an app, or with a `model` of None that of an app with several."""

    app: str
    model: str | None
    status: Status
    message: str
    start: float
    end: float
    """With `start`, the window."""
    window: Aggregate
    baseline_traces: int = 0
    readings: tuple[Reading, ...] = ()
    decides: bool = True
    """False for one model among several, which can raise an alert but not withhold the verdict."""
    backups: tuple[Reading, ...] = ()
    """The secondary measures that have not moved. One that moves is listed in `readings`."""
    unmeasured: tuple[UnmeasuredSignal, ...] = ()
    measured_subjects: frozenset[str] = frozenset()
    """The possible names of `unmeasured` that have current values."""

    @property
    def is_current(self) -> bool:
        """Whether the window describes the traffic at the time of the check."""
        return self.status not in ("stopped", "retired", "future_dated")

    @property
    def measured_signals(self) -> set[Signal]:
        """The signals that were compared, with none of their measures missing."""
        if self.status not in ("steady", "drifted", "not_measured", "failing"):
            return set()
        compared = {reading.signal for reading in self.readings if reading.after is not None}
        return compared - {item.signal for item in self.unmeasured if item.blocks_verdict}


class DriftReport(Struct, frozen=True):
    verdict: Literal["pass", "alert", "inconclusive"]
    message: str
    alerts: tuple[Alert, ...] = ()
    groups: tuple[TrafficGroup, ...] = ()
    notes: tuple[str, ...] = ()
    stopped_at: float | None = None
    """The timestamp of the newest trace, if all traffic has stopped."""


def describe_unmeasured(unmeasured: Sequence[UnmeasuredSignal]) -> str:
    """Return the names with their reasons, as one sentence without its subject."""
    names_by_reason: dict[UnmeasuredReason, list[str]] = {}
    for item in unmeasured:
        names_by_reason.setdefault(item.reason, []).append(item.name)
    parts = [f"{', '.join(names)} ({_UNMEASURED_EXPLANATIONS[reason]})" for reason, names in names_by_reason.items()]
    hint = f" {_SCORING_HINT}." if any(item.signal == "score" for item in unmeasured) else ""
    return f"{'; '.join(parts)}.{hint}"


def format_utc_time(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M} UTC"


def format_period(seconds: float) -> str:
    for unit_seconds, unit in ((DAY, "day"), (HOUR, "hour")):
        if seconds >= 2 * unit_seconds:
            return format_count(round(seconds / unit_seconds), unit)
    return format_count(round(seconds / MINUTE), "minute")


def format_group_name(app: str, model: str | None) -> str:
    """Return the display name of a traffic group."""
    if model is None:
        return f"{app} (all models)"
    return f"{app} ({model})" if model else app


def format_amount(value: float | None, unit: Unit) -> str:
    if value is None:
        return "-"
    match unit:
        case "share":
            return f"{value:.2%}" if 0 < value < 0.01 else f"{value:.1%}"
        case "dollars":
            return f"${value:,.2f}" if value >= 1 or not value else f"${float(f'{value:.3g}'):.9f}".rstrip("0")
        case "calls" | "score":
            return f"{value:.2f}"
    return f"{value:,.{0 if value >= 10 else 1}f} {unit}"


def describe_change(measure: str, unit: Unit, before: float, after: float) -> str:
    direction = "rose" if after > before else "fell"
    percentage = f" ({after / before - 1:+.0%})" if before and unit not in ("share", "score") else ""
    return f"{measure} {direction} from {format_amount(before, unit)} to {format_amount(after, unit)}{percentage}"
