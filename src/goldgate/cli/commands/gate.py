"""`goldgate gate`."""

from contextlib import closing
from typing import Any

import click

from goldgate.cli import options
from goldgate.cli.console import EXIT_FAILED, EXIT_NO_VERDICT, EXIT_PASSED
from goldgate.cli.verdict_output import (
    markdown_option,
    print_comparison,
    validate_verdict_paths,
    verdict_paths_option,
    write_verdicts,
)

_EXIT_CODES = {"pass": EXIT_PASSED, "regression": EXIT_FAILED, "inconclusive": EXIT_NO_VERDICT}


@click.command(cls=options.SuiteCommand, short_help="Fail if the suites have regressed from a baseline.")
@options.suite_options
@click.option("--baseline", metavar="RUN", help="[default: baseline.jsonl beside the suite, else the tag `baseline`]")
@click.option(
    "--budget",
    type=click.IntRange(0),
    metavar="TRIALS",
    help="The sample budget: maximum extra trials. [default: 10 times one run, at least 2000]",
)
@click.option("--accept", metavar="REASON", help="Accept the detected regressions, record this reason, and pass.")
@click.option("--save", "outputs", multiple=True, metavar="FILE", help="Write the run itself, as `run -o` does.")
@verdict_paths_option
@markdown_option
@options.execution_options
@options.version_options
@options.filter_options
@options.override_options
def gate(
    *, verdict_paths: tuple[str, ...], markdown: bool, as_json: bool, table: bool, progress_bar: bool, **flags: Any
) -> int:
    """Run each SUITE, resample the suspected regressions from the baseline, and give a verdict.

    Exits 0 for a pass, 100 for a regression, and 101 when there is no verdict.
    """
    from goldgate.cli.progress import ProgressDisplay
    from goldgate.regression import gate
    from goldgate.regression.verdict_files import UNFINISHED

    validate_verdict_paths(verdict_paths)
    write_verdicts(UNFINISHED, verdict_paths)  # An earlier pass must never be read as the verdict of this run.
    with closing(ProgressDisplay(show_progress=progress_bar)) as display:
        suites = options.pop_suites(flags)
        comparison = gate.gate(*suites, watcher=display, **options.build_run_options(flags))
    write_verdicts(comparison, verdict_paths)
    print_comparison(comparison, as_json=as_json, markdown=markdown, show_details=table)
    return _EXIT_CODES[comparison.verdict]
