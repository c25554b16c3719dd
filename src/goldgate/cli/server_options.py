"""The listening address and access token of `serve` and `proxy`."""

import os
import re
from collections.abc import Callable
from typing import Any

import click

from goldgate.cli.options import combine_options

TOKEN_HINT = "Generate one with `openssl rand -hex 24`."


def address_options[F: Callable[..., Any]](default_port: int) -> Callable[[F], F]:
    return combine_options(
        click.option(
            "-p",
            "--port",
            type=click.IntRange(0, 65535),
            default=default_port,
            show_default=True,
            help="The port to listen on. 0 selects a free port.",
        ),
        click.option(
            "--host",
            default="127.0.0.1",
            show_default=True,
            help="The address to listen on. A non-loopback address requires a token.",
        ),
    )


def read_token() -> str | None:
    """Return `GOLDGATE_TOKEN`, or None if it is unset or empty. Raise `UsageError` if it is malformed."""
    token = os.environ.get("GOLDGATE_TOKEN")
    if token and not re.fullmatch(r"[\w.~+/=-]{16,}", token, re.ASCII):
        raise click.UsageError(f"GOLDGATE_TOKEN must be 16 or more letters and digits. {TOKEN_HINT}")
    return token or None
