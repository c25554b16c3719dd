"""Renders a drift report and an ingest result as blocks."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from msgspec import structs

from goldgate.core.values import format_count
from goldgate.production.drift.report import DriftReport, Reading, TrafficGroup, format_amount, format_group_name
from goldgate.reports.blocks import Block, Heading, Lines, Table

if TYPE_CHECKING:
    from goldgate.production.capture.ingest import IngestResult

_VERDICT_COLOURS = {"pass": "green", "alert": "red", "inconclusive": "yellow"}
_MAX_TOOL_ROWS = 8
_INTERNAL_FIELDS = ("window", "backups", "measured_subjects")


def build_drift_document(report: DriftReport) -> dict[str, Any]:
    """Return the `--json` document, with ISO 8601 times and each window's size instead of its histograms."""
    alerts = [structs.asdict(alert) | {"since": datetime.fromtimestamp(alert.since, UTC)} for alert in report.alerts]
    groups = [
        {name: value for name, value in structs.asdict(group).items() if name not in _INTERNAL_FIELDS}
        | {"start": datetime.fromtimestamp(group.start, UTC), "end": datetime.fromtimestamp(group.end, UTC)}
        | {"window_traces": group.window.traces}
        for group in report.groups
    ]
    stopped_at = report.stopped_at and datetime.fromtimestamp(report.stopped_at, UTC)
    return structs.asdict(report) | {"alerts": alerts, "groups": groups, "stopped_at": stopped_at}


def render_drift(report: DriftReport) -> list[Block]:
    """Render `report` with the verdict last, where it stays visible in a terminal."""
    blocks = [block for group in report.groups for block in _render_group(group)]
    for alert in report.alerts:
        examples = [f"Example traces: {', '.join(alert.examples)}"] if alert.examples else []
        blocks += [Heading(f"ALERT {alert.signal}", "red"), Lines([alert.message, *examples])]
    if report.notes:
        blocks += [Heading("Notes"), Lines(report.notes)]
    is_partial = not report.alerts and any(group.unmeasured for group in report.groups)
    return [*blocks, Heading(report.message, "yellow" if is_partial else _VERDICT_COLOURS[report.verdict])]


def _format_reading_status(reading: Reading) -> str:
    if reading.moved:
        return "MOVED"
    return "not measured" if reading.after is None else ""


def _render_group(group: TrafficGroup) -> Iterator[Block]:
    yield Heading(f"{format_group_name(group.app, group.model)}: {group.status.replace('_', ' ')}")
    yield Lines([group.message])
    rare_tools = [reading for reading in group.readings if reading.signal == "tool_mix"][_MAX_TOOL_ROWS:]
    rows = [
        [
            reading.measure.replace("`", ""),
            format_amount(reading.before, reading.unit),
            format_amount(reading.after, reading.unit),
            _format_reading_status(reading),
        ]
        for reading in group.readings
        if reading.moved or reading not in rare_tools
    ]
    if (group.decides or group.status == "drifted") and any(reading.before is not None for reading in group.readings):
        yield Table([["", "before", "window", ""], *rows])


def render_ingest(result: IngestResult) -> Iterator[Block]:
    summary = f"Added {format_count(result.added, 'trace')}"
    if result.bad:
        problems = list(result.problems)
        if result.bad > len(problems):
            problems.append(f"... and {result.bad - len(problems):,} more.")
        yield Heading(f"{format_count(result.bad, 'bad line')} left out", "yellow")
        yield Lines(problems)
        summary += f", and left out {format_count(result.bad, 'bad line')}"  # the list may have scrolled out of view
    yield Heading(f"{summary}.")
    lines = []
    identical_count = result.duplicates - result.conflicts
    if identical_count > 0:
        lines.append(f"{identical_count:,} had been stored already.")
    if result.replaced:
        lines.append(f"Replaced {result.replaced:,}.")
    if result.added or result.sampled:
        lines.append(
            f"Kept the redacted content of {result.sampled:,}, at a sample rate of {result.sample_rate * 100:g}%."
        )
    lines += result.notes
    if lines:
        yield Lines(lines)
