"""`goldgate show`."""

import click

from goldgate.cli.console import (
    MAX_PRINTED_FAILURES,
    create_styler,
    json_option,
    print_json,
    print_lines,
    print_notes,
    print_run,
)
from goldgate.cli.options import RUN_REFERENCE_HELP


@click.command(epilog=RUN_REFERENCE_HELP)
@click.argument("run_reference", metavar="[RUN]", default="last")
@click.option("--case", "case_id", metavar="ID", help="Show this case in full: prompt, output and every check.")
@click.option("--all", "show_all", is_flag=True, help=f"Show every failure, not the first {MAX_PRINTED_FAILURES}.")
@json_option
def show(*, run_reference: str, case_id: str | None, show_all: bool, as_json: bool) -> None:
    """Show a run's summary and failures, or one case."""
    from goldgate.core.errors import StoreError
    from goldgate.evaluation.run import load
    from goldgate.reports.terminal import render_result

    run = load(run_reference)
    if case_id is None:
        print_notes(run.info.notes)
        print_run(run, as_json=as_json, max_failures=None if show_all else MAX_PRINTED_FAILURES)
        return
    matches = list(run.results(case=case_id))
    exact_matches = [result for result in matches if result.case.id == case_id]
    results = exact_matches or matches
    if not results:
        raise StoreError(
            f"run {run.id} has no case `{case_id}`.",
            hint=f"List its cases with `goldgate export {run.id} --format csv`.",
        )
    if as_json:
        print_json(results)
        return
    for result in results:
        print_lines([*render_result(run.info, result, create_styler(), verbose=True), ""])
