"""`goldgate validate`."""

from typing import Any

import click

from goldgate.cli import options
from goldgate.cli.console import print_json, print_lines


@click.command(cls=options.SuiteCommand, short_help="Validate suites without calling any provider.")
@options.suite_options
@options.filter_options
def validate(*, as_json: bool, **flags: Any) -> None:
    """Validate each SUITE as a run would: keys, files, variables, scripts and credentials."""
    from goldgate.cli.progress import ProgressDisplay
    from goldgate.core.values import format_count
    from goldgate.evaluation import evaluate
    from goldgate.reports.text_layout import format_single_line

    suites = options.pop_suites(flags)
    info = evaluate.validate(*suites, watcher=ProgressDisplay(), **options.build_run_options(flags))
    if as_json:
        print_json({"valid": True, "suites": info.suites, "variants": info.variants, "notes": info.notes})
        return
    for suite_index, suite in enumerate(info.suites):
        variant_count = sum(variant.suite == suite_index for variant in info.variants)
        counts = (
            format_count(suite.cases, "case"),
            format_count(variant_count, "variant"),
            format_count(suite.trials, "trial"),
        )
        print_lines([f"{format_single_line(suite.name)} is valid: {', '.join(counts)}"])
