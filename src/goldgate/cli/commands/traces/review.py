"""The `goldgate traces` commands that turn sampled traces into goldens."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click
from click import option

from goldgate.cli.commands.traces.filters import app_and_since_options, limit_option
from goldgate.cli.commands.traces.review_prompt import describe_placeholders, print_pending_count, review_interactively
from goldgate.cli.console import json_option, print_blocks, print_json, print_notes
from goldgate.cli.options import combine_options, parse_variables, settings_option

if TYPE_CHECKING:
    from goldgate.reports.blocks import Block


def _golden_set_options[F: Callable[..., Any]](function: F) -> F:
    set_option = option("--set", "goldens", metavar="SET", help="The golden set. [default: `review.goldens`]")
    return combine_options(set_option, settings_option)(function)


def _review_options[F: Callable[..., Any]](function: F) -> F:
    return combine_options(
        option("--expected", metavar="TEXT", help="The expected output, as text or JSON."),
        option("--accept", is_flag=True, help="Confirm that the production output is correct, and expect it."),
        option("--tool-call", "tool_calls", multiple=True, metavar="CALL", help="An expected call: a name, or JSON."),
        option("--var", "variables", multiple=True, metavar="NAME=VALUE", help="Set or replace an input variable."),
        option("--category", metavar="NAME", help="The golden's category."),
        option("--difficulty", metavar="LEVEL", help="easy, medium, hard or edge_case."),
        option("--reviewer", metavar="NAME", help="For the golden's provenance. [default: git's user.name]"),
    )(function)


def _resolve_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """Return `flags` with the `settings` path replaced by the loaded settings."""
    from goldgate.production.settings import load_settings

    return flags | {"settings": load_settings(flags["settings"])}


def _parse_tool_call(text: str) -> Any:
    from goldgate.core.values import parse_json_or_text

    if not text.lstrip().startswith("{"):
        return text
    tool_call = parse_json_or_text(text)
    if isinstance(tool_call, str):
        raise click.UsageError("""--tool-call takes a name, or JSON such as {"name": "refund", "arguments": {}}.""")
    return tool_call


def _build_review_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Convert `flags` to the keyword arguments of `promotion.answer`."""
    variables = parse_variables(flags["variables"])
    tool_calls = [_parse_tool_call(text) for text in flags["tool_calls"]]
    return _resolve_settings(flags) | {"variables": variables, "tool_calls": tool_calls or None}


def _has_expectation(options: dict[str, Any]) -> bool:
    return options["expected"] is not None or options["accept"] or bool(options["tool_calls"])


@click.command(short_help="Rank the sampled traces by review priority.")
@app_and_since_options
@_golden_set_options
@limit_option(20)
@json_option
def rank(*, as_json: bool, **flags: Any) -> None:
    """Rank unreviewed traces by review priority: low scores, refusals, errors, and inputs unlike every golden."""
    from goldgate.core.values import format_count
    from goldgate.production.review import ranking
    from goldgate.reports.blocks import Heading, Lines
    from goldgate.reports.text_layout import format_single_line

    result = ranking.rank(**_resolve_settings(flags))
    blocks: list[Block] = []
    for trace in result.traces:
        title = f"{trace.app}/{trace.id} · priority {trace.interest:.2f}"
        if trace.similar:
            title += f" · {trace.similar:,} more like it"
        reasons = [format_single_line(reason.text, 160) for reason in trace.reasons]
        blocks += [Heading(title), Lines([f"input: {format_single_line(trace.input, 110)}", *reasons])]
    sample = format_count(result.considered, "sampled trace")
    footer = f"Ranked from {sample}. Next: `goldgate traces review`." if blocks else f"Nothing to review in {sample}."
    print_notes(result.notes)
    print_blocks(result, [*blocks, Heading(footer, "dim")], as_json=as_json)


@click.command(short_help="Write expected outputs for traces, or dismiss them.")
@click.argument("trace", required=False)
@_review_options
@option("--dismiss", is_flag=True, help="Remove TRACE from the review queue.")
@option("--reopen", is_flag=True, help="Undo a dismissal, or a review that is not yet promoted.")
@app_and_since_options
@_golden_set_options
@limit_option(20)
@json_option
def review(*, trace: str | None, dismiss: bool, reopen: bool, as_json: bool, **flags: Any) -> None:
    """Review the highest-priority traces, or only TRACE. With an expected output or --dismiss, there is no prompt.

    Each review is saved immediately, and `goldgate traces promote` releases them together.
    """
    from goldgate.production.review import promotion
    from goldgate.reports.blocks import Heading

    filters = {name: flags.pop(name) for name in ("app", "since", "limit")}
    options = _build_review_options(flags)
    action_count = sum([_has_expectation(options), dismiss, reopen])
    is_trace_missing = trace is None and (action_count or options["variables"])
    if action_count > 1 or is_trace_missing or (as_json and not action_count):
        raise click.UsageError("pass one TRACE, and one of: --expected or --accept, --dismiss, --reopen.")
    if trace is None or not action_count:
        review_interactively(trace, filters, options)
    elif dismiss or reopen:
        update_review = promotion.dismiss if dismiss else promotion.reopen
        update_review(trace)
        status = "dismissed" if dismiss else "reopened"
        print_blocks({"trace": trace, "review": status}, [Heading(f"Trace {trace} is {status}.")], as_json=as_json)
    else:
        pending_golden = promotion.answer(trace, **options)
        print_notes(describe_placeholders("this golden", pending_golden.placeholders))
        if as_json:
            print_json(pending_golden)
        else:
            print_pending_count()


@click.command(short_help="Release the reviewed traces as a new golden version.")
@click.argument("trace", required=False)
@_review_options
@_golden_set_options
@option("-m", "--note", metavar="TEXT", help="The release note.")
@json_option
def promote(*, trace: str | None, note: str | None, as_json: bool, **flags: Any) -> None:
    """Release every saved review as the next version of its set. With TRACE and an expected output, review it first."""
    from goldgate.core.values import format_count
    from goldgate.production.review import promotion
    from goldgate.reports.blocks import Heading, Lines

    options = _build_review_options(flags)
    if (trace is not None) != _has_expectation(options):
        raise click.UsageError("pass both TRACE and --expected or --accept, or neither to release the saved reviews.")
    try:
        set_name = options["goldens"] if trace is None else promotion.answer(trace, **options).goldens
    except promotion.AlreadyPromotedError as error:
        print_blocks([], [Heading(f"Nothing was added: {error}")], as_json=as_json)
        return
    results = promotion.promote(set_name, note=note)
    blocks: list[Block] = []
    for result in results:
        lines = [f"Skipped {golden_id}: {reason}." for golden_id, reason in result.skipped.items()]
        for golden_id, placeholders in result.placeholders.items():
            lines += describe_placeholders(golden_id, placeholders)
        if result.version:
            title = f"Released {result.goldens} {result.version}, with {format_count(len(result.added), 'new golden')}"
            lines.append(f"Commit the set. `goldgate goldens show {result.goldens}` lists it.")
        else:
            title = f"Nothing was added to {result.goldens}"
        blocks += [Heading(title), Lines(lines)]
    if not results:
        blocks.append(Heading("No saved reviews to promote. Add some with `goldgate traces review`."))
    print_blocks(results, blocks, as_json=as_json)


@click.command(short_help="Report how much of recent traffic the goldens cover.")
@app_and_since_options
@_golden_set_options
@limit_option(10)
@json_option
def coverage(*, as_json: bool, **flags: Any) -> None:
    """Report the fraction of the sample that is similar to a golden, by app, and the largest uncovered groups.

    The default period is the last seven days of data.
    """
    from goldgate.core.values import format_count
    from goldgate.production.rendering import build_coverage_table, format_coverage_interval, format_timestamp
    from goldgate.production.review import ranking
    from goldgate.reports.blocks import Heading, Lines
    from goldgate.reports.text_layout import format_percent, format_single_line

    report = ranking.coverage(**_resolve_settings(flags))
    overall = report.overall
    interval = format_coverage_interval(overall)
    summary_lines = [
        f"{overall.covered:,} of {format_count(overall.traces, 'sampled trace')} since"
        f" {format_timestamp(report.since)} UTC are similar to a golden of {', '.join(report.goldens)}.",
        f"The similarity threshold is {report.threshold:g}, by {report.measure}.",
    ]
    blocks: list[Block] = [
        Heading(f"{format_percent(overall.share)} of the traffic is covered (95% interval {interval})"),
        Lines(summary_lines),
        build_coverage_table(report.apps),
    ]
    if report.groups:
        group_lines = [
            f"{format_percent(group.share)} ({group.traces:,}) like {group.app}/{group.id}:"
            f" {format_single_line(group.input, 80)}"
            for group in report.groups
        ]
        blocks += [Heading("Largest uncovered groups"), Lines(group_lines)]
    print_notes(report.notes)
    print_blocks(report, blocks, as_json=as_json)
