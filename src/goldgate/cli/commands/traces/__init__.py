"""`goldgate traces`."""

import click

from goldgate.cli.commands.traces import review, sample


@click.group(
    short_help="Score and review stored traces, and promote them to goldens.",
    commands=[
        sample.list_traces,
        sample.show,
        sample.score,
        sample.run,
        review.rank,
        review.review,
        review.promote,
        review.coverage,
    ],
)
def traces() -> None:
    """Score and review stored production traces, and promote them to goldens. TRACE is an id, or APP/ID."""
