"""`goldgate run`."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from goldgate.cli import options
from goldgate.cli.console import EXIT_INTERRUPTED, print_error, print_note
from goldgate.cli.execution import execute_and_print

_MAX_PRINTED_PATHS = 5


@click.command(cls=options.SuiteCommand, short_help="Run suites, score the outputs and store the results.")
@options.suite_options
@options.output_option
@options.execution_options
@options.resume_options
@options.version_options
@options.filter_options
@options.override_options
@click.option("-w", "--watch", is_flag=True, help="Rerun whenever a file that a suite uses changes.")
def run(*, as_json: bool, table: bool, progress_bar: bool, watch: bool, **flags: Any) -> int:
    """Run each SUITE, a file or a directory, as one run. The default is goldgate.yaml or promptfooconfig.yaml.

    Exits 0 if all passed, 100 if a case failed or errored, 101 if the run stopped early, and 1 for an invalid suite.
    """
    from goldgate.evaluation import evaluate

    suites = options.pop_suites(flags)
    run_options = options.build_run_options(flags)

    def run_once() -> int:
        return execute_and_print(
            lambda watcher: evaluate.run(*suites, watcher=watcher, **run_options),
            as_json=as_json,
            show_table=table,
            show_progress=progress_bar,
        )

    if watch and (as_json or run_options["resume"] or run_options["retry_errors"]):
        raise click.UsageError("--watch cannot be used with --json, --resume or --retry-errors.")
    return _rerun_on_change(run_once, suites) if watch else run_once()


def _rerun_on_change(run_once: Callable[[], int], suites: Sequence[str]) -> int:
    from goldgate.cli.file_watching import FileWatcher
    from goldgate.core.errors import GoldgateError

    file_watcher = FileWatcher(suites, print_note)
    while True:
        with file_watcher.track_run():
            try:
                if run_once() == EXIT_INTERRUPTED:
                    return EXIT_INTERRUPTED
            except (GoldgateError, OSError) as error:
                print_error(f"error: {error}")
        sys.stdout.flush()
        changed_paths = file_watcher.wait_for_changes(
            on_ready=lambda: print_error("Watching for changes. Press Ctrl-C to stop.")
        )
        print_error(f"\nChanged: {', '.join(changed_paths[:_MAX_PRINTED_PATHS])}")
