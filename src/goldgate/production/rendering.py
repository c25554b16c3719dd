"""Stored traces, their online scores and their coverage, for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from goldgate.core.records import Score
from goldgate.core.values import dump_json, to_text
from goldgate.production.review.coverage import CoverageRate
from goldgate.production.storage.queries import StoredTrace
from goldgate.production.storage.sample import ScoreTotals
from goldgate.production.trace_inputs import extract_user_input, format_user_input
from goldgate.reports import text_layout
from goldgate.reports.blocks import Block, Lines, Table
from goldgate.reports.text_layout import Styler, escape_terminal_text, format_percent, format_single_line


def format_timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S")


def _format_flags(stored: StoredTrace) -> str:
    measurement = stored.measurement
    flags = ["error"] if measurement.failed else []
    if measurement.refused:
        flags.append("refused")
    elif measurement.refused is None and not measurement.failed:
        flags.append("no output")
    flags += [f"failed {score.name}" for score in stored.scores if score.status == "scored" and not score.passed]
    if stored.review:
        flags.append(stored.review)
    return ", ".join(flags)


def render_trace_list(traces: Sequence[StoredTrace], styler: Styler) -> list[str]:
    """Render `traces` as a table. Ids are not truncated, so that they can be copied."""
    rows = [["Time (UTC)", "App", "Id", "Marks", "Input"]]
    for stored in traces:
        measurement = stored.measurement
        user_input = format_user_input(extract_user_input(stored.trace.input)) if stored.trace else "(not sampled)"
        rows.append(
            [
                format_timestamp(measurement.timestamp),
                format_single_line(measurement.app),
                format_single_line(measurement.id, 1000),
                format_single_line(_format_flags(stored), 40),
                format_single_line(user_input, 60),
            ]
        )
    header, *body = text_layout.format_table(rows, text_column_count=5)
    return [styler(header, "dim"), *body]


def render_section(title: str, value: Any, styler: Styler) -> Iterator[str]:
    """Render `value` in full and indented, so that no line of it can be mistaken for a line of the report."""
    yield styler(title, "bold")
    text = value if isinstance(value, str) else dump_json(value, indent=2)
    yield from (f"  {escape_terminal_text(line)}" for line in text.splitlines() or ["(empty)"])


def _format_score_line(score: Score) -> str:
    verdict = f"{'passed' if score.passed else 'failed'} at {text_layout.format_score(score.value)}"
    return f"{score.name}: {verdict if score.status == 'scored' else score.status}: {score.reason}"


def render_trace(stored: StoredTrace, styler: Styler) -> Iterator[str]:
    measurement = stored.measurement
    trace = stored.trace
    details = [
        measurement.app,
        measurement.model,
        f"{format_timestamp(measurement.timestamp)} UTC",
        _format_flags(stored),
    ]
    if measurement.latency_ms is not None:
        details.append(text_layout.format_duration(measurement.latency_ms))
    if measurement.cost is not None:
        details.append(text_layout.format_dollars(measurement.cost))
    yield styler(format_single_line(" · ".join(filter(None, [f"Trace {measurement.id}", *details])), 1000), "bold")
    if trace is None:
        yield "It is outside the sample, so only its measurements are kept."
        return
    sections = {
        "Input": trace.input,
        "Output": trace.output,
        "Error": trace.error,
        "Tool calls": "\n".join(f"{call.name} {to_text(call.arguments or {})}" for call in trace.tool_calls) or None,
        "Steps": "\n".join(f"{step.kind}: {step.name} {step.error or ''}" for step in trace.steps) or None,
        "Metadata": trace.metadata or None,
        "Scores": "\n".join(format_single_line(_format_score_line(score), 500) for score in stored.scores) or None,
    }
    for title, value in sections.items():
        if value is not None:
            yield from render_section(title, value, styler)


def render_score_totals(checks: Sequence[ScoreTotals]) -> list[Block]:
    rows = [["Check", "Mean", "Passed", "Failed", "Errors", "Skipped"]]
    for check in checks:
        counts = check.passed, check.failed, check.errors, check.skipped
        rows.append([check.name, text_layout.format_score(check.mean), *(f"{count:,}" for count in counts)])
    problems = [
        f"`{check.name}` {'has errors' if check.errors else 'was skipped'}: {check.problem}"
        for check in checks
        if check.problem
    ]
    return [Table(rows), *([Lines(problems)] if problems else [])]


def format_coverage_interval(rate: CoverageRate) -> str:
    return " to ".join(map(format_percent, rate.interval))


def build_coverage_table(apps: Mapping[str, CoverageRate]) -> Table:
    rows = [
        [app, f"{rate.traces:,}", format_percent(rate.share), format_coverage_interval(rate)]
        for app, rate in apps.items()
    ]
    return Table([["App", "Traces", "Covered", "95% interval"], *rows])
