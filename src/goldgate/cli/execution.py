"""Runs an evaluation under a progress display and prints its result."""

import os
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from goldgate.cli.console import (
    EXIT_FAILED,
    EXIT_INTERRUPTED,
    EXIT_NO_VERDICT,
    EXIT_PASSED,
    MAX_PRINTED_FAILURES,
    print_run,
)

if TYPE_CHECKING:
    from goldgate.evaluation.run import Run
    from goldgate.evaluation.watcher import Watcher

_MAX_EXIT_CODE = 255


def execute_and_print(
    execute: Callable[[Watcher], Run], *, as_json: bool = False, show_table: bool = True, show_progress: bool = True
) -> int:
    """Call `execute` with a progress display, print the run that it returns, and return the exit code."""
    from goldgate.cli.progress import ProgressDisplay

    is_interrupted = False
    with closing(ProgressDisplay(show_progress=show_progress)) as display:
        try:
            run = execute(display)
        except KeyboardInterrupt:
            if display.run is None:
                raise
            run = display.run
            is_interrupted = True
    show_details = show_table and not is_interrupted
    print_run(run, as_json=as_json, max_failures=MAX_PRINTED_FAILURES if show_details else 0, show_groups=show_details)
    return EXIT_INTERRUPTED if is_interrupted else _get_exit_code(run)


def _get_exit_code(run: Run) -> int:
    if run.summary.verdict == "passed":
        return EXIT_PASSED
    if run.summary.verdict == "incomplete":
        return EXIT_NO_VERDICT
    override = os.environ.get("PROMPTFOO_FAILED_TEST_EXIT_CODE", "")
    return int(override) if override.isdecimal() and int(override) <= _MAX_EXIT_CODE else EXIT_FAILED
