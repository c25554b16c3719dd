"""Renders a comparison or a gate verdict as report blocks."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from goldgate.core.values import format_count
from goldgate.regression.comparison import Comparison, Difference, VariantChange
from goldgate.reports.blocks import Block, Diff, Heading, Lines, Table
from goldgate.reports.terminal import format_reliability
from goldgate.reports.text_layout import format_dollars, format_duration, format_percent, format_score

_MAX_CASES = {"broke": 10, "fixed": 3, "flaky": 3}
_MAX_GROUP_ROWS = 100
_MAX_REASONS = 20
_MAX_CASES_PER_REASON = 8
_STYLES = {"pass": "green", "regression": "red", "inconclusive": "yellow"}
_EXCLUSION_DESCRIPTIONS = {
    "added": "only in the candidate",
    "removed": "only in the baseline",
    "golden_changed": "with a changed input or expected output",
    "checks_changed": "with changed checks",
    "not_judged": "without a verdict in one of the runs",
}


def render_verdict(comparison: Comparison) -> list[Block]:
    title = comparison.verdict.upper()
    if run_ids := " against ".join(filter(None, [comparison.candidate, comparison.baseline])):
        title += f": run {run_ids}"
    lines = []
    for reason in comparison.reasons[:_MAX_REASONS]:
        case_ids = ", ".join(f"`{case}`" for case in reason.cases[:_MAX_CASES_PER_REASON])
        if len(reason.cases) > _MAX_CASES_PER_REASON:
            case_ids += " and more"
        lines.append(f"{reason.message} Cases: {case_ids}." if case_ids else reason.message)
    return [Heading(title, _STYLES[comparison.verdict]), Lines([*lines, *list_advice(comparison)])]


def list_advice(comparison: Comparison) -> list[str]:
    """Return the lines that follow the reasons: remedies, accepted drops and caveats."""
    lines = [
        f"Next: {remedy}" for remedy in dict.fromkeys(reason.remedy for reason in comparison.reasons[:_MAX_REASONS])
    ]
    groups = [comparison.overall, *comparison.suites, *comparison.categories, *comparison.metrics]
    lines += [
        f"The drop in `{difference.name}` is accepted: {difference.accepted}"
        for difference in groups
        if difference and difference.accepted
    ]
    if comparison.sampling is None and comparison.single_samples and comparison.verdict == "regression":
        lines.append("Each case has one sample, so noise cannot be told from a real drop. `goldgate gate` can.")
    return lines or ["No group dropped by more than its threshold, beyond what noise explains."]


def iter_detail_blocks(comparison: Comparison) -> Iterator[Block]:
    if comparison.overall:
        yield _build_group_table(comparison)
    yield from iter_context_blocks(comparison)


def iter_context_blocks(comparison: Comparison) -> Iterator[Block]:
    if len({variant.variant for variant in comparison.variants}) > 1:
        yield _build_model_table(comparison.variants)
    if facts := list(_iter_summary_lines(comparison)):
        yield Lines(facts)


def iter_case_blocks(comparison: Comparison) -> Iterator[Block]:
    for movement, changes in comparison.cases.items():
        listed_changes = changes[: _MAX_CASES[movement]]
        total = comparison.counts[movement]
        if listed_changes:
            suffix = f", of which {len(listed_changes)} are shown" if total > len(listed_changes) else ""
            yield Heading(f"{movement.capitalize()}: {format_count(total, 'case')}{suffix}")
        for change in listed_changes:
            labels = ", ".join(filter(None, [change.suite, change.category]))
            pass_counts = "passed {}/{}, now {}/{}".format(*change.baseline, *change.candidate)
            title = f"`{change.id}`{f' ({labels})' if labels else ''}: {pass_counts}"
            yield Diff(title, change.baseline_output, change.candidate_output, change.reason)


def format_points(change: float) -> str:
    return f"{change * 100:+.1f}" if abs(change) >= 0.0005 else "0.0"


def format_points_interval(difference: Difference) -> str:
    return (
        "-"
        if difference.interval is None
        else " to ".join(format_points(max(-1, min(1, end))) for end in difference.interval)
    )


def compute_axis_limit(groups: Sequence[Difference]) -> float:
    """Return the largest absolute change or interval bound, so that all `groups` can share one axis."""
    ends = (end for difference in groups for end in (difference.change, *(difference.interval or ())))
    return min(1.0, max(0.05, *map(abs, ends)))


def select_visible_groups(comparison: Comparison) -> list[Difference]:
    """Return the groups to list, overall last. Beyond `_MAX_GROUP_ROWS`, non-passing and worst groups are kept."""
    groups = [*comparison.suites, *comparison.categories, *comparison.difficulties, *comparison.metrics]
    if len(groups) > _MAX_GROUP_ROWS:
        groups.sort(key=lambda difference: (difference.verdict in (None, "pass"), difference.change))
    return [
        *sorted(groups[:_MAX_GROUP_ROWS], key=lambda difference: difference.suite or ""),
        *filter(None, [comparison.overall]),
    ]


def sort_worst_first(groups: Iterable[Difference]) -> list[Difference]:
    """Return the overall group, then non-passing groups, then the rest, each by ascending change."""
    return sorted(groups, key=lambda group: (group.scope != "overall", group.verdict == "pass", group.change))


def _build_group_table(comparison: Comparison) -> Table:
    def build_row(difference: Difference) -> list[str]:
        default_status = "accepted" if difference.accepted else ""
        return [
            difference.suite or "",
            {"overall": "Overall", "suite": "all"}.get(difference.scope, f"{difference.scope}: {difference.name}"),
            {"regression": "REGRESSED", "inconclusive": "unclear"}.get(difference.verdict or "", default_status),
            f"{difference.cases:,}",
            format_percent(difference.baseline),
            format_percent(difference.candidate),
            "-" if difference.baseline is None else format_points(difference.change),
            format_points_interval(difference),
            f"{format_score(difference.baseline_score)} → {format_score(difference.candidate_score)}",
        ]

    header = ["Suite", "Group", "", "Cases", "Baseline", "Candidate", "Points", "95% interval", "Mean score"]
    rows = [header, *map(build_row, select_visible_groups(comparison))]
    return (
        Table(rows, text_column_count=3) if comparison.suites else Table([row[1:] for row in rows], text_column_count=2)
    )


def _format_change(pair: tuple[float | None, float | None], format_value: Callable[[float], str]) -> str:
    return " → ".join("unknown" if value is None else format_value(value) for value in pair)


def _build_model_table(variants: Sequence[VariantChange]) -> Table:
    suites, models = (
        list(dict.fromkeys(getattr(variant, name) for variant in variants)) for name in ("suite", "variant")
    )
    cells = {
        (variant.variant, variant.suite): _format_change(variant.pass_rate, format_percent) for variant in variants
    }
    return Table(
        [["Pass rate", *suites], *([model, *(cells.get((model, suite), "-") for suite in suites)] for model in models)]
    )


def _iter_variant_lines(variant: VariantChange, prefix: str) -> Iterator[str]:
    parts = []
    if variant.cost_per_case != (None, None):
        parts.append(f"cost per case {_format_change(variant.cost_per_case, format_dollars)}")
    if variant.latency_p50_ms != (None, None):
        p50 = _format_change(variant.latency_p50_ms, format_duration)
        p95 = _format_change(variant.latency_p95_ms, format_duration)
        parts.append(f"latency p50 {p50}, p95 {p95}")
    if parts:
        yield f"{prefix or 'Calls: '}{'; '.join(parts)}."
    for name, rates in zip(("Baseline", "Candidate"), variant.reliability, strict=True):
        if rates and variant.reliability[1]:
            yield f"{prefix}{name} {format_reliability(rates)}."


def _iter_summary_lines(comparison: Comparison) -> Iterator[str]:
    if comparison.baseline:
        changes = "; ".join(comparison.differed)
        yield f"Changed: {changes}." if changes else "No configuration change detected."
    if comparison.left_out:
        exclusions = "; ".join(
            f"{format_count(count, 'case')} {_EXCLUSION_DESCRIPTIONS[reason]}"
            for reason, count in comparison.left_out.items()
        )
        yield f"Excluded: {exclusions}."
    for variant in comparison.variants:
        prefix = f"{variant.suite}, {variant.variant}: " if len(comparison.variants) > 1 else ""
        yield from _iter_variant_lines(variant, prefix)
    sampling = comparison.sampling
    if sampling and (sampling.candidate_trials or sampling.baseline_trials):
        candidate_samples = format_count(sampling.candidate_trials, "fresh sample")
        baseline_samples = "the baseline's stored samples"
        if sampling.baseline_renewable:
            baseline_samples = f"{sampling.baseline_trials:,} of the baseline"
        cost = f", for {format_dollars(sampling.cost)}" if sampling.cost else ""
        yield f"Confirmed with {candidate_samples} of the candidate and {baseline_samples}{cost}."


def render_for_terminal(comparison: Comparison) -> list[Block]:
    """Return all blocks with the verdict last, so that it ends the log."""
    return [*iter_case_blocks(comparison), *iter_detail_blocks(comparison), *render_verdict(comparison)]


def render_for_markdown(comparison: Comparison) -> list[Block]:
    return [*render_verdict(comparison), *iter_detail_blocks(comparison), *iter_case_blocks(comparison)]
