"""Writes a comparison or a gate's verdict to a file, in the format that its extension names."""

import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from goldgate.core.directories import format_path
from goldgate.core.errors import GoldgateError
from goldgate.core.values import encode
from goldgate.formats.writing import open_atomic_writer
from goldgate.regression.comparison import Comparison
from goldgate.regression.rendering import render_for_markdown
from goldgate.reports.blocks import render_markdown
from goldgate.reports.exporters.placeholders import UNFINISHED_VERDICT

UNFINISHED = msgspec.convert(UNFINISHED_VERDICT, Comparison)
_REPLACEABLE_PREFIX = rb'$|### (PASS|REGRESSION|INCONCLUSIVE)|\{"verdict":|<!doctype html><html lang="en" data-report='


def validate_verdict_path(path: Path) -> None:
    """Raise `GoldgateError` if `path` has an unsupported extension or holds anything but a verdict or HTML report."""
    if path.suffix.lower() not in (".html", ".md", ".json"):
        raise GoldgateError(f"{format_path(path)}: a verdict's name must end in .html, .md or .json.")
    with suppress(OSError), path.open("rb") as file:
        if not re.match(_REPLACEABLE_PREFIX, file.read(60)):
            raise GoldgateError(
                f"{format_path(path)} is not an earlier verdict and would be overwritten.",
                hint="Choose another file name.",
            )


def write_verdict(comparison: Comparison, path: str | os.PathLike[str]) -> None:
    """Write `comparison` to `path` as .html, .md or .json. Overwrites only an earlier verdict or report."""
    path = Path(path)
    validate_verdict_path(path)
    with open_atomic_writer(path) as file:
        match path.suffix.lower():
            case ".html":
                from goldgate.regression.html_report import write_comparison

                write_comparison(comparison, file)
            case ".md":
                file.write(render_markdown(render_for_markdown(comparison)).encode())
            case _:
                file.write(encode(comparison))
