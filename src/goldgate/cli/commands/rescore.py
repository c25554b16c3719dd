"""`goldgate rescore`."""

from typing import Any

import click

from goldgate.cli import options
from goldgate.cli.execution import execute_and_print


@click.command(cls=options.SuiteCommand, short_help="Score a run's stored outputs again, calling no target.")
@click.argument("run_reference", metavar="RUN")
@click.option("--var", multiple=True, metavar="NAME=VALUE", help="A secret that was passed to RUN with --var.")
@options.suite_options
@options.output_option
@options.execution_options
def rescore(*, run_reference: str, as_json: bool, table: bool, progress_bar: bool, **flags: Any) -> int:
    """Score the outputs of RUN with the current checks and expected outputs, as a new run. No target is called.

    SUITE defaults to the suite files of RUN.
    """
    from goldgate.evaluation import evaluate

    suites = options.pop_suites(flags)
    run_options = options.build_run_options(flags)
    return execute_and_print(
        lambda watcher: evaluate.rescore(run_reference, *suites, watcher=watcher, **run_options),
        as_json=as_json,
        show_table=table,
        show_progress=progress_bar,
    )
