"""Options and output of the commands that produce a comparison."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from goldgate.cli.console import print_blocks

if TYPE_CHECKING:
    from goldgate.regression.comparison import Comparison

markdown_option = click.option("--markdown", is_flag=True, help="Print Markdown for a pull request comment.")
verdict_paths_option = click.option(
    "-o", "--output", "verdict_paths", multiple=True, metavar="FILE", help="Write the verdict as .html, .md or .json."
)


def print_comparison(
    comparison: Comparison, *, as_json: bool = False, markdown: bool = False, show_details: bool = True
) -> None:
    """Print `comparison`. `as_json` takes precedence over `markdown`."""
    from goldgate.regression import rendering
    from goldgate.reports.blocks import render_markdown

    if markdown and not as_json:
        sys.stdout.write(render_markdown(rendering.render_for_markdown(comparison)))
    else:
        render = rendering.render_for_terminal if show_details else rendering.render_verdict
        print_blocks(comparison, render(comparison), as_json=as_json)


def write_verdicts(comparison: Comparison, paths: Iterable[str]) -> None:
    from goldgate.regression.verdict_files import write_verdict

    for path in paths:
        write_verdict(comparison, path)


def validate_verdict_paths(paths: Iterable[str]) -> None:
    """Raise `UsageError` for an invalid path, which also invalidates the earlier verdicts at the other `paths`."""
    from goldgate.core.errors import GoldgateError
    from goldgate.regression.verdict_files import validate_verdict_path

    try:
        for path in paths:
            validate_verdict_path(Path(path))
    except GoldgateError as error:
        raise click.UsageError(str(error)) from None
