"""`goldgate ingest`."""

import re
from typing import Any

import click

from goldgate.cli.console import EXIT_ERROR, EXIT_PASSED, json_option, print_blocks, print_error
from goldgate.cli.options import settings_option


def _parse_sample_rate(_context: click.Context, _parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if match := re.fullmatch(r"(\d*\.?\d+) ?(%?)", text.strip()):
        sample_rate = float(match[1]) / (100 if match[2] else 1)
        if sample_rate <= 1:
            return sample_rate
    raise click.BadParameter(
        f"expected a fraction from 0 to 1, such as 0.05, or a percentage, such as 5%; got `{text}`."
    )


@click.command(short_help="Store production traces from logs.")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "--map", "mappings", multiple=True, metavar="FIELD=NAME", help="The log's name for a field: output=reply.text"
)
@click.option("--app", metavar="NAME", help="The default application name of the traces.")
@click.option(
    "--sample-rate",
    callback=_parse_sample_rate,
    metavar="RATE",
    help="The fraction of traces whose content is stored. [default: 1%]",
)
@click.option("--day-first/--month-first", default=None, help="How to parse a date such as 03/04/2026.")
@click.option("--replace", is_flag=True, help="Overwrite traces that are already stored, such as after a wrong --map.")
@settings_option
@json_option
def ingest(*, files: tuple[str, ...], mappings: tuple[str, ...], as_json: bool, **options: Any) -> int:
    """Store the traces in JSON Lines or CSV logs, which may be gzipped. A FILE of - is standard input.

    Each trace has id, timestamp, input and output. All are measured, and the content of a sample is stored, redacted.
    Invalid lines are reported and skipped. Exits 1 if over 10% of a log's records, or its newest records, are invalid,
    or if the log could not be read to its end.
    """
    from goldgate.production import ingestion
    from goldgate.production.drift.rendering import render_ingest

    pairs = [mapping.partition("=") for mapping in mappings]
    if not all(field and name for field, _, name in pairs):
        raise click.UsageError("--map takes FIELD=NAME, such as --map output=reply.text")
    result = ingestion.ingest(*files, fields={field: name for field, _, name in pairs}, **options)
    print_blocks(result, list(render_ingest(result)), as_json=as_json)
    for failure in result.failures:
        print_error(f"error: {failure}")
    return EXIT_ERROR if result.failures else EXIT_PASSED
