"""The `goldgate traces` commands that list, score and replay the stored sample."""

from typing import TYPE_CHECKING, Any

import click

from goldgate.cli import options
from goldgate.cli.commands.traces.filters import app_and_since_options, limit_option, model_option, until_option
from goldgate.cli.console import (
    EXIT_NO_VERDICT,
    EXIT_PASSED,
    create_styler,
    json_option,
    print_blocks,
    print_json,
    print_lines,
    print_notes,
)
from goldgate.cli.execution import execute_and_print

if TYPE_CHECKING:
    from goldgate.reports.blocks import Block


@click.command("list")
@app_and_since_options
@until_option
@model_option
@click.option("--refused", is_flag=True, default=None, help="Only refusals.")
@click.option("--errors", "failed", is_flag=True, default=None, help="Only errors.")
@click.option("--tool", metavar="NAME", help="Only traces that called this tool.")
@click.option("--search", "text", metavar="TEXT", help="Only traces whose content contains this text.")
@click.option(
    "--all", "include_unsampled", is_flag=True, help="Include traces outside the sample, which have no content."
)
@limit_option(50)
@json_option
def list_traces(*, include_unsampled: bool, as_json: bool, **filters: Any) -> None:
    """List the sampled traces, newest first."""
    from goldgate.production.rendering import render_trace_list
    from goldgate.production.storage import lookup

    traces = lookup.list_traces(sampled=None if include_unsampled else True, **filters)
    if as_json:
        print_json(traces)
    elif traces:
        print_lines(render_trace_list(traces, create_styler()))
    elif include_unsampled:
        print_lines(["No trace matches."])
    else:
        print_lines(["No trace matches. Pass --all to include the traces outside the sample."])


@click.command()
@click.argument("trace")
@json_option
def show(*, trace: str, as_json: bool) -> None:
    """Show one trace in full, with its scores."""
    from goldgate.production.rendering import render_trace
    from goldgate.production.storage.lookup import get_trace

    if as_json:
        print_json(get_trace(trace))
    else:
        print_lines(render_trace(get_trace(trace), create_styler()))


@click.command(short_help="Score the sample with a suite's reference-free checks.")
@click.argument("suite", required=False)
@app_and_since_options
@click.option("--max-cost", type=click.FloatRange(0), metavar="DOLLARS", help="Cost limit per UTC day. [default: 1]")
@click.option("--retry-errors", is_flag=True, help="Retry the scores that errored.")
@options.settings_option
@json_option
def score(*, max_cost: float | None, settings: str | None, as_json: bool, **flags: Any) -> int:
    """Score the sample with those default checks of SUITE that need no expected output. Each trace is scored once.

    SUITE defaults to `online.suite` in the production settings, and then to the suite in this directory. Exits 101 if
    the scoring stopped early, or a check has no more verdicts than errors.
    """
    from goldgate.core.values import format_count
    from goldgate.production.rendering import render_score_totals
    from goldgate.production.scoring import online
    from goldgate.production.settings import load_settings
    from goldgate.reports.blocks import Heading, Lines
    from goldgate.reports.text_layout import format_dollars

    result = online.score(settings=load_settings(settings, {"online.maxCostPerDay": max_cost}), **flags)
    blocks: list[Block] = []
    for suite in result.suites:
        print_notes(suite.notes)
        title = f"{suite.suite}: scored {format_count(suite.scored, 'trace')}"
        if suite.waiting:
            title += f", {suite.waiting:,} pending"
        blocks += [Heading(title), *render_score_totals(suite.checks)]
        if suite.left_out:
            blocks.append(Lines([f"Excluded: {description}." for description in suite.left_out]))
        if suite.stopped:
            blocks.append(Heading(f"Stopped: {suite.stopped}", "yellow"))
    spent = f"{format_dollars(result.spent_today)} of today's {format_dollars(result.max_cost_per_day)}"
    blocks.append(Heading(f"This cost {format_dollars(result.cost)}, and {spent} is spent.", "dim"))
    print_blocks(result, blocks, as_json=as_json)
    return EXIT_PASSED if result.complete else EXIT_NO_VERDICT


@click.command(cls=options.SuiteCommand, short_help="Run the sample through a suite, instead of its cases.")
@app_and_since_options
@until_option
@model_option
@click.option("--limit", type=click.IntRange(1, 10**7), metavar="N", help="Run a uniform sample of N. [default: 500]")
@options.suite_options
@options.output_option
@options.execution_options
@options.version_options
@options.override_options
def run(*, as_json: bool, table: bool, progress_bar: bool, **flags: Any) -> int:
    """Run the sampled inputs through SUITE, and score the outputs with its checks that need no expected output.

    With `-r production` nothing is called: the recorded production outputs are scored, as a baseline for `compare`.
    The exit codes are those of `goldgate run`.
    """
    from msgspec.structs import replace

    from goldgate.core.records import TraceSelection
    from goldgate.evaluation import evaluate

    if flags["tests"]:
        raise click.UsageError("--tests cannot be used here, because the traces are the test cases. Remove --tests.")
    trace_flags = {name: flags.pop(name) for name in TraceSelection.__struct_fields__}
    selection = TraceSelection(**{name: value for name, value in trace_flags.items() if value is not None})
    suites = options.pop_suites(flags)
    run_options = options.build_run_options(flags)
    run_options["overrides"] = replace(run_options["overrides"], traces=selection)
    return execute_and_print(
        lambda watcher: evaluate.run(*suites, watcher=watcher, **run_options),
        as_json=as_json,
        show_table=table,
        show_progress=progress_bar,
    )
