"""Totals over all suites of a run, for each model and prompt version."""

from goldgate.core.values import format_count
from goldgate.reports.blocks import Block, Heading, Table
from goldgate.reports.text_layout import format_percent, format_score
from goldgate.results.summary import StatusCounts, Summary

_MAX_METRICS = 200


def _format_pass_rate(counts: StatusCounts | None) -> str:
    if counts is None:
        return "-"
    if counts.pass_rate is None and counts.mean_score is not None:
        return f"score {format_score(counts.mean_score)}"
    error_count = counts.target_error + counts.scorer_error
    details = f"{counts.passed:,}/{counts.total - counts.skipped:,}"
    if error_count:
        details += f", {format_count(error_count, 'error')}"
    return f"{format_percent(counts.pass_rate)} ({details})"


def _format_number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def build_version_blocks(summary: Summary) -> list[Block]:
    """Return a table with a column for each of `summary.versions`, or no blocks if there are none."""
    versions = summary.versions
    if not versions:
        return []
    rows = [
        ["Model", *(version.target for version in versions)],
        ["Prompt version", *(version.prompt_version for version in versions)],
    ]
    rows.append(["Pass rate", *(_format_pass_rate(version.overall) for version in versions)])
    for name in dict.fromkeys(name for version in versions for name in version.derived):
        rows.append([name, *(_format_number(version.derived.get(name)) for version in versions)])
    for name in list(summary.metrics)[:_MAX_METRICS]:
        rows.append([name, *(_format_pass_rate(version.metrics.get(name)) for version in versions)])
    return [Heading("All suites, by model and prompt version"), Table(rows)]
