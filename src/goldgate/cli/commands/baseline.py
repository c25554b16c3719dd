"""`goldgate baseline`."""

from contextlib import closing
from typing import Any

import click

from goldgate.cli import options
from goldgate.cli.console import EXIT_NO_VERDICT, EXIT_PASSED, MAX_PRINTED_FAILURES, print_error, print_run


@click.command(cls=options.SuiteCommand, short_help="Record the run that `gate` compares with.")
@options.suite_options
@click.option("-o", "--output", "path", metavar="FILE", help="[default: baseline.jsonl beside the suite]")
@options.execution_options
@options.version_options
@options.override_options
def baseline(*, as_json: bool, table: bool, progress_bar: bool, **flags: Any) -> int:
    """Run each SUITE five times without the cache, and write the result to a file to commit.

    Cases may fail. If the run stops or has errors, the file is unchanged and the exit code is 101.
    """
    from goldgate.cli.progress import ProgressDisplay
    from goldgate.core.directories import format_path
    from goldgate.regression.gate import record_baseline

    with closing(ProgressDisplay(show_progress=progress_bar)) as display:
        suites = options.pop_suites(flags)
        run_options = options.build_run_options(flags | {"cache": False})
        run, path = record_baseline(*suites, watcher=display, **run_options)
    print_run(run, as_json=as_json, max_failures=0 if path else MAX_PRINTED_FAILURES, show_groups=table)
    if not path:
        print_error("No baseline was written, because not every trial has a verdict.")
        return EXIT_NO_VERDICT
    print_error(f"Wrote {format_path(path)}. Commit it.")
    return EXIT_PASSED
