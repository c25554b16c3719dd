"""`goldgate vertex`."""

import shlex

import click

from goldgate.cli.console import print_error, print_lines


@click.group()
def vertex() -> None:
    """Import and export datasets in Vertex AI's evaluation format. No Google API is called."""


@vertex.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@click.option("--name", metavar="SET", help="The golden set to add it to, which may be new.")
@click.option("--suite", metavar="DIRECTORY", help="Write a suite there that scores its responses.")
def import_dataset(file: str, name: str | None, suite: str | None) -> None:
    """Read a file with the columns prompt, reference, response, reference_trajectory and so on."""
    from goldgate.gcp.vertex import datasets

    if name and not suite:
        release, changes = datasets.import_goldens(file, name)
        print_lines([f"Released {name} {release.version}: {changes}. A suite runs it with `goldens: {name}`."])
    elif suite and not name:
        print_lines([f"Wrote {datasets.import_suite(file, suite)}. Run it with: goldgate run {shlex.quote(suite)}"])
    else:
        raise click.UsageError("pass one of --name and --suite.")


@vertex.command()
@click.option("--goldens", metavar="SET", help="Export the active goldens of this set.")
@click.option("--suite", metavar="SUITE", help="Export the cases of this suite, with rendered prompts.")
@click.option("--run", metavar="RUN", help="Export the cases and outputs of this run. RUN:LABEL selects one variant.")
@click.option("-o", "--output", required=True, metavar="FILE", help="A new .jsonl file.")
def export(goldens: str | None, suite: str | None, run: str | None, output: str) -> None:
    """Write a golden set, a suite or a run as a dataset that Vertex AI's SDK reads."""
    from goldgate.core.values import format_count
    from goldgate.gcp.vertex import datasets

    skipped_count = 0
    if goldens and not (suite or run):
        row_count = datasets.export_goldens(goldens, output)
    elif suite and not (goldens or run):
        row_count = datasets.export_suite(suite, output)
    elif run and not (goldens or suite):
        row_count, skipped_count = datasets.export_run(run, output)
    else:
        raise click.UsageError("pass one of --goldens, --suite and --run.")
    print_lines([f"Wrote {format_count(row_count, 'row')} to {output}."])
    if skipped_count:
        print_error(f"note: skipped {format_count(skipped_count, 'case')} without an output.")
