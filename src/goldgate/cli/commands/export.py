"""`goldgate export`."""

import sys

import click

from goldgate.cli.options import RUN_REFERENCE_HELP, output_option


@click.command(epilog=RUN_REFERENCE_HELP)
@click.argument("run_reference", metavar="[RUN]", default="last")
@output_option
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["json", "jsonl", "csv", "xml"]),
    default="json",
    help="The format on stdout, without -o.",
)
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def export(*, run_reference: str, outputs: tuple[str, ...], output_format: str) -> None:
    """Write a run to a file. JSON and JSON Lines can be read back as RUN, on any machine."""
    from goldgate.evaluation.report_guard import invalidate_reports
    from goldgate.evaluation.run import load
    from goldgate.reports.exporters.run_files import WRITERS

    invalidate_reports(outputs, input_references=[run_reference])
    run = load(run_reference)
    for path in outputs:
        run.write(path)
    if not outputs:
        WRITERS[output_format](run.stored, run.summary, sys.stdout.buffer)
