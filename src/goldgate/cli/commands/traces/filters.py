"""Options that select traces."""

from collections.abc import Callable
from typing import Any

import click

from goldgate.cli.options import combine_options

model_option = click.option("--model", metavar="NAME", help="Only the traces of this model.")
until_option = click.option("--until", metavar="WHEN", help="Only before this date, time or age.")


def app_and_since_options[F: Callable[..., Any]](function: F) -> F:
    return combine_options(
        click.option("--app", metavar="NAME", help="Only the traces of this app."),
        click.option("--since", metavar="WHEN", help="Only from this date or time, or up to this age: 12h, 7d."),
    )(function)


def limit_option[F: Callable[..., Any]](default: int) -> Callable[[F], F]:
    return click.option(
        "--limit", type=click.IntRange(1, 10**6), default=default, show_default=True, help="Maximum number of rows."
    )
