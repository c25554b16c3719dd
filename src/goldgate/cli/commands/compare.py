"""`goldgate compare`."""

import click

from goldgate.cli.console import json_option
from goldgate.cli.verdict_output import (
    markdown_option,
    print_comparison,
    validate_verdict_paths,
    verdict_paths_option,
    write_verdicts,
)


@click.command(epilog="BASE and NEW are runs, as for `show`. RUN:LABEL selects one variant of a run.")
@click.argument("base", default="previous")
@click.argument("new", default="last")
@verdict_paths_option
@markdown_option
@json_option
def compare(*, base: str, new: str, verdict_paths: tuple[str, ...], markdown: bool, as_json: bool) -> None:
    """Show how one stored run differs from another. Makes no calls."""
    from goldgate.evaluation.report_guard import invalidate_reports
    from goldgate.regression import compare

    validate_verdict_paths(verdict_paths)
    invalidate_reports(verdict_paths, input_references=[base, new])
    comparison = compare.compare(base, new)
    write_verdicts(comparison, verdict_paths)
    print_comparison(comparison, as_json=as_json, markdown=markdown)
