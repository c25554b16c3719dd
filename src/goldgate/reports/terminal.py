"""A run's summary and results as lines of text."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import islice

from goldgate.core.failure_causes import PROBLEM_STATUSES
from goldgate.core.outcome import flatten_scores, get_trial_flag
from goldgate.core.records import Result, RunInfo, Selection, Status
from goldgate.core.values import format_count, to_text
from goldgate.reports.blocks import render_terminal
from goldgate.reports.text_layout import (
    Styler,
    escape_terminal_text,
    format_dollars,
    format_duration,
    format_percent,
    format_score,
    format_single_line,
    format_table,
)
from goldgate.reports.version_totals import build_version_blocks
from goldgate.results.pass_at_k import Reliability
from goldgate.results.store.runs import StoredRun
from goldgate.results.summary import StatusCounts, Summary, UsageSummary, build_status_counts, compute_run_verdict

_MAX_GROUPS = 200
_STATUS_STYLES: dict[Status, tuple[str, str]] = {
    "passed": ("passed", "green"),
    "failed": ("failed", "red"),
    "target_error": ("target error", "red"),
    "scorer_error": ("scorer error", "yellow"),
    "skipped": ("skipped", "dim"),
    "not_run": ("not run", "yellow"),
}


def iter_problems(run: StoredRun, summary: Summary) -> Iterator[Result]:
    for status in PROBLEM_STATUSES:
        if getattr(summary.overall, status):
            yield from run.iter_results([status])


def render_report(
    run: StoredRun, summary: Summary, styler: Styler, failures: int | None, *, groups: bool = True
) -> Iterator[str]:
    """Yield up to `failures` results that did not pass (all if None), then the summary, so the verdict ends the log."""
    info = run.info
    for result in islice(iter_problems(run, summary), failures):
        yield from render_result(info, result, styler)
        yield ""
    problem_count = sum(getattr(summary.overall, status) for status in PROBLEM_STATUSES)
    if failures and problem_count > failures:
        yield f"{problem_count - failures:,} more: goldgate show {info.id} --all"
        yield ""
    yield from _render_heading(info, styler)
    yield from (styler(line, "dim") for line in _format_versions(info))
    yield ""
    yield from _render_summary_table(info, summary, styler, groups=groups)
    yield ""
    yield from iter_derived_lines(info, summary)
    yield from _format_usage_lines(info, summary)
    if summary.versions:
        yield from ("", *render_terminal(build_version_blocks(summary), styler), "")
    yield from _render_conclusion(info, summary, styler)


def list_run_attributes(info: RunInfo) -> list[str]:
    """Return short phrases for the run's size, tags, filter, source run and commit."""
    sizes = [format_count(sum(suite.cases for suite in info.suites), "case")]
    if len(info.variants) > 1:
        sizes.append(format_count(len(info.variants), "variant"))
    sizes += [format_count(repeats, "repeat") for repeats in {suite.repeats for suite in info.suites} if repeats > 1]
    phrases = [", ".join(sizes), *(f"tag {tag}" for tag in info.tags)]
    if info.selection != Selection():
        phrases.append("filtered")
    if info.rescored_from:
        phrases.append(f"rescored from {info.rescored_from}")
    if info.commit:
        phrases.append(f"commit {info.commit[:8]}{' (dirty)' if info.dirty else ''}")
    return phrases


def _render_heading(info: RunInfo, styler: Styler) -> list[str]:
    suite_names = format_single_line(", ".join(suite.name for suite in info.suites), 80)
    details = format_single_line("; ".join(list_run_attributes(info)))
    return [f"{styler(f'Run {info.id}', 'bold')}  {suite_names}  ({details})"]


def _format_versions(info: RunInfo) -> list[str]:
    lines = []
    for variant in info.variants:
        parts = {"system": variant.system_version, "prompt": variant.prompt_version, "model": variant.model_version}
        parts["goldens"] = info.suites[variant.suite].golden_version
        description = ", ".join(f"{name} {value}" for name, value in parts.items() if value)
        lines.append(f"  {_format_variant_label(info, variant.index)}: {format_single_line(description)}")
    return lines


def _format_variant_label(info: RunInfo, index: int) -> str:
    variant = info.variants[index]
    if len(info.suites) == 1:
        return format_single_line(variant.label, 60)
    return format_single_line(f"{info.suites[variant.suite].name}: {variant.label}", 70)


def _render_summary_table(info: RunInfo, summary: Summary, styler: Styler, *, groups: bool) -> list[str]:
    statuses = [
        status for status in _STATUS_STYLES if status in ("passed", "failed") or getattr(summary.overall, status)
    ]
    has_variant_column = len(summary.variants) > 1
    text_column_count = 2 if has_variant_column else 1

    def build_row(name: str, variant_label: str, counts: StatusCounts) -> list[str]:
        return [
            *([name, variant_label] if has_variant_column else [name]),
            format_percent(counts.pass_rate),
            format_score(counts.mean_score),
            *(f"{getattr(counts, status):,}" for status in statuses),
            f"{counts.covered:,}/{counts.total:,}",
        ]

    titles = [_STATUS_STYLES[status][0].capitalize() for status in statuses]
    rows = [[*[""] * text_column_count, "Pass rate", "Score", *titles, "Coverage"]]
    for title, attribute in (("Category", "categories"), ("Difficulty", "difficulties"), ("Metric", "metrics")):
        names = list(getattr(summary, attribute)) if groups else []
        if names:
            rows.append([title])
        for name in names[:_MAX_GROUPS]:
            name_cell = f"  {format_single_line(name, 48)}"
            for part in summary.variants:
                if counts := getattr(part, attribute).get(name):
                    rows.append(build_row(name_cell, _format_variant_label(info, part.variant.index), counts))
                    name_cell = ""
        if len(names) > _MAX_GROUPS:
            rows.append([f"  and {len(names) - _MAX_GROUPS:,} more in --json"])
    first_total_index = len(rows)
    for index, part in enumerate(summary.variants):
        rows.append(
            build_row("" if index else "Overall", _format_variant_label(info, part.variant.index), part.overall)
        )
    if has_variant_column:
        rows.append(build_row("", "all", summary.overall))
    header, *lines = format_table(rows, text_column_count)
    return [
        styler(header, "dim"),
        *(
            styler(line, "bold" if index >= first_total_index or len(rows[index]) == 1 else None)
            for index, line in enumerate(lines, 1)
        ),
    ]


def iter_derived_lines(info: RunInfo, summary: Summary) -> Iterator[str]:
    for part in summary.variants:
        values = (
            f"{name} {'has no value' if value is None else f'{value:.4g}'}" for name, value in part.derived.items()
        )
        suffix = f" for {_format_variant_label(info, part.variant.index)}" if len(summary.variants) > 1 else ""
        if part.reliability:
            yield f"Repeats{suffix}: {format_reliability(part.reliability)}"
        if part.derived:
            yield f"Derived{suffix}: {format_single_line(', '.join(values), 500)}"


def format_reliability(rates: Sequence[Reliability]) -> str:
    pass_at_k = ", ".join(format_percent(rate.pass_at_k) for rate in rates)
    pass_hat_k = ", ".join(format_percent(rate.pass_hat_k) for rate in rates)
    return f"pass@k {pass_at_k}; pass^k {pass_hat_k} (k = 1 to {len(rates)})"


def _format_usage_lines(info: RunInfo, summary: Summary) -> list[str]:
    if len(summary.variants) == 1:
        return [_format_usage(summary.spend, info), *list_usage_notes(summary.spend)]
    lines = [
        f"{_format_variant_label(info, part.variant.index)}: {_format_usage(part.spend, info)}"
        for part in summary.variants
    ]
    if summary.spend.cost:
        lines.append(f"Total: {_format_usage(summary.spend, info)}")
    return [*lines, *list_usage_notes(summary.spend)]


def _format_usage(usage: UsageSummary, info: RunInfo) -> str:
    tokens = usage.tokens
    parts = [format_count(usage.calls, "output") + (f" after {usage.retries:,} retries" if usage.retries else "")]
    if info.rescored_from:
        parts = [f"{format_count(usage.cached, 'stored output')} rescored"]
    elif usage.cached:
        parts = parts if usage.calls else []
        parts.append(
            f"{usage.cached:,} from the cache" + (f", saving {format_dollars(usage.saved)}" if usage.saved else "")
        )
    if usage.judged:
        parts.append(format_count(usage.judged, "judge call"))
    if tokens.input or tokens.output:
        reasoning = f" ({tokens.reasoning:,} reasoning)" if tokens.reasoning else ""
        parts.append(f"tokens {tokens.input:,} in, {tokens.output:,} out{reasoning}")
    if usage.cost is None:
        parts.append("cost unknown")
    else:
        parts.append(
            f"cost {format_dollars(usage.cost)}" + (f" and {usage.unpriced:,} unpriced" if usage.unpriced else "")
        )
    if usage.latency_p50_ms is not None and usage.latency_p95_ms is not None:
        parts.append(
            f"latency p50 {format_duration(usage.latency_p50_ms)}, p95 {format_duration(usage.latency_p95_ms)}"
        )
    return "; ".join(parts)


def list_usage_notes(usage: UsageSummary) -> list[str]:
    """Return notes on incomplete outputs and on each judge's calibration status."""
    notes = []
    if flag_counts := ", ".join(f"{count:,} {flag}" for flag, count in sorted(usage.flags.items())):
        hint = " Raise `max_tokens` to get complete outputs." if "truncated" in usage.flags else ""
        notes.append(f"Incomplete outputs: {flag_counts}.{hint}")
    if judges := format_single_line(", ".join(f"{check} is {status}" for check, status in usage.judges), 500):
        notes.append(f"Judges: {judges}.")
    return notes


def format_status_counts(counts: StatusCounts) -> str:
    numbers = ((getattr(counts, status), status_text) for status, (status_text, _) in _STATUS_STYLES.items())
    return ", ".join(
        format_count(count, status_text) if "error" in status_text else f"{count:,} {status_text}"
        for count, status_text in numbers
        if count or status_text == "passed"
    )


def _render_conclusion(info: RunInfo, summary: Summary, styler: Styler) -> list[str]:
    totals = f"{format_status_counts(summary.overall)} of {summary.overall.total:,}"
    if summary.verdict != "incomplete":
        status_text = styler(summary.verdict.upper(), "green" if summary.verdict == "passed" else "red")
        required = f" ({info.required_pass_rate * 100:g}% must pass)" if info.required_pass_rate < 1 else ""
        return [f"{status_text}  {totals}{required}, in {info.seconds:,.1f} s"]
    return [f"{styler('NO VERDICT', 'yellow')}  {totals}", *explain_unfinished_run(info)]


def explain_unfinished_run(info: RunInfo) -> list[str]:
    if info.status == "running":
        return ["The run is in progress."]
    lines = [f"The run stopped: {format_single_line(info.stop_reason, 1000)}"] if info.stop_reason else []
    if info.status == "stopped" and not info.rescored_from:
        cost_flag = " --max-cost DOLLARS" if info.stop_kind == "budget" else ""
        lines.append(f"Completed trials are saved. To finish: goldgate run --resume {info.id}{cost_flag}")
    return lines


def render_result(info: RunInfo, result: Result, styler: Styler, *, verbose: bool = False) -> Iterator[str]:
    """Yield the lines of one trial. Unless `verbose`, each field is one line and passed checks are omitted."""
    request = result.trial.request
    verdict = result.verdict
    output = result.output
    case = request.case
    status_text, colour = _STATUS_STYLES[verdict.status]
    attributes = [
        case.category,
        case.difficulty,
        _format_variant_label(info, request.variant.index) if len(info.variants) > 1 else None,
    ]
    attributes += [f"repeat {request.repeat + 1}" if info.suites[request.variant.suite].repeats > 1 else None]
    labels = ", ".join(filter(None, [*attributes, get_trial_flag(result.trial)]))
    title = format_single_line(f"{case.id}  {case.description or ''}", 120)
    label_suffix = styler(f"  [{format_single_line(labels)}]", "dim") if labels else ""
    yield f"{styler(status_text.upper(), colour)}  {title}{label_suffix}"

    def format_field(name: str, text: str, limit: int = 160) -> str:
        body = escape_terminal_text(text).replace("\n", "\n" + " " * 12) if verbose else format_single_line(text, limit)
        return f"  {styler(f'{name:<8}', 'dim')}  {body if text.strip() else styler('(empty)', 'dim')}"

    yield format_field(
        "input", "; ".join(f"{name}: {to_text(value)}" for name, value in case.vars.items()) or request.prompt
    )
    if verbose:
        if request.prompt:
            yield format_field("prompt", request.prompt)
        if case.expected is not None:
            yield format_field("expected", to_text(case.expected))
        if output and output.reasoning:
            yield format_field("thinking", output.reasoning)
    if output and not result.trial.error:
        yield format_field("output", output.text)
    if result.trial.error or not verdict.scores:
        yield format_field("error" if result.trial.error else "note", verdict.reason, 600)
        return
    for score in flatten_scores(verdict.scores):
        if verbose or (score.applies and not score.passed):
            outcome = {None: score.status, True: "passed", False: "failed"}[score.passed]
            value = f" ({score.value:.3g})" if verbose and score.value is not None else ""
            notes = ", ".join(filter(None, [score.standing, "informational" if score.informational else ""]))
            suffix = f" [{notes}]" if notes else ""
            yield format_field(outcome, f"{score.name}{value}{suffix}: {score.reason}", 400)
        for call in score.judged if verbose else ():
            yield format_field("judge", f"{call.judge}: {call.reply.text}")
    if case.threshold is not None and verdict.score is not None:
        yield format_field("score", f"{verdict.score:.4g} (threshold {case.threshold:g})")


def render_run_list(runs: Iterable[tuple[RunInfo, dict[Status, int]]], styler: Styler) -> list[str]:
    rows: list[Sequence[str]] = [["Run", "Started", "Suites", "System", "Tags", "Result", "Pass rate", "Coverage"]]
    for info, counts_by_status in runs:
        counts = build_status_counts(counts_by_status)
        started = datetime.fromisoformat(info.created).astimezone().strftime("%Y-%m-%d %H:%M")
        names = [
            ", ".join(suite.name for suite in info.suites),
            ", ".join(dict.fromkeys(variant.system_version for variant in info.variants)),
        ]
        state: str = compute_run_verdict(info, counts) if info.status == "complete" else info.stop_kind or info.status
        state = f"stopped: {state}" if info.status == "stopped" and state != "interrupted" else state
        texts = [format_single_line(text, 28) for text in (*names, ", ".join(info.tags))]
        rows.append(
            [
                info.id,
                started,
                *texts,
                state,
                format_percent(counts.pass_rate),
                f"{counts.passed + counts.failed:,}/{counts.total:,}",
            ]
        )
    first, *rest = format_table(rows, text_column_count=6)
    return [styler(first, "dim"), *rest]
