"""`goldgate pairwise`."""

from contextlib import closing
from typing import Any

import click

from goldgate.cli.console import EXIT_NO_VERDICT, EXIT_PASSED, json_option, print_json, print_lines


@click.command(epilog="A and B are runs, as for `show`. RUN:LABEL selects one variant of a run.")
@click.argument("baseline", metavar="A")
@click.argument("candidate", metavar="B")
@click.option("--judge", "--grader", metavar="PROVIDER", help="[default: chosen by the first API key found]")
@click.option("--criteria", metavar="TEXT", help="What makes one output better.")
@click.option("--max-cost", type=click.FloatRange(0), metavar="DOLLARS", help="Stop at this cost limit.")
@json_option
def pairwise(*, baseline: str, candidate: str, as_json: bool, **options: Any) -> int:
    """Ask a judge which of two runs has the better output for each case, in both orders.

    Exits 101 if any case has no verdict.
    """
    from goldgate.calibration import pairwise
    from goldgate.calibration.rendering import format_interval
    from goldgate.cli.progress import ProgressDisplay
    from goldgate.reports.text_layout import format_percent, format_single_line

    with closing(ProgressDisplay()) as display:
        result = pairwise.pairwise(baseline, candidate, watcher=display, **options)
    interval = format_interval(result.interval, format_percent) or "unknown"
    lines = [
        f"B won {result.wins:,}, tied {result.ties:,} and lost {result.losses:,}; {result.left_out:,} were excluded.",
        f"Win rate {format_percent(result.win_rate)} (95% interval {interval}).",
        f"The judge was consistent in both orders for {format_percent(result.consistency)}.",
    ]
    if result.no_verdict:
        lines.append(f"NO VERDICT on {result.no_verdict:,}: {format_single_line(result.problem or '', 500)}")
    if as_json:
        print_json(result)
    else:
        print_lines(lines)
    return EXIT_NO_VERDICT if result.no_verdict else EXIT_PASSED
