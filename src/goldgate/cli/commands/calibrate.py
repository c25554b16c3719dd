"""`goldgate calibrate`."""

from pathlib import Path
from typing import Any

import click

from goldgate.cli.console import EXIT_FAILED, EXIT_NO_VERDICT, EXIT_PASSED, json_option, print_blocks, print_error


@click.command(short_help="Measure a judge against human labels.")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--human", multiple=True, default=["human"], metavar="COLUMN", help="Human labels. Repeatable. [default: human]"
)
@click.option("--judge", multiple=True, metavar="COLUMN", help="The judge's scores. Twice for a pair in both orders.")
@click.option("--pass-at", type=float, metavar="N", help="The minimum score that passes.")
@click.option(
    "--text", multiple=True, metavar="COLUMN", help="The output or its length, to measure bias. Twice for a pair."
)
@click.option("--pairs", is_flag=True, help="Each label names the better of two outputs: 1, 2 or tie.")
@click.option("--scale", type=(float, float), metavar="LOW HIGH", help="The rubric's scale, if the sheet uses it.")
@click.option("--where", multiple=True, metavar="COLUMN=VALUE", help="Use only the matching rows.")
@click.option(
    "--draw", type=click.IntRange(1), is_flag=False, flag_value=40, metavar="[N]", help="Write N (40) outputs to FILE."
)
@click.option("--rate", is_flag=True, help="First label the sheet's outputs interactively.")
@click.option("--run", default="last", metavar="RUN", help="The run that the sheet belongs to. [default: last]")
@click.option("--check", metavar="METRIC", help="The judged check, if the run has several.")
@json_option
def calibrate(
    *, file: Path, draw: int | None, rate: bool, where: tuple[str, ...], as_json: bool, **options: Any
) -> int:
    """Measure a judge against the human labels in FILE. Exits 100 if it is not usable, and 101 with too few labels.

    With --judge, FILE contains both the labels and the judge's scores. Otherwise FILE is a sheet: --draw writes it,
    people label it, and the judge's scores come from the run.
    """
    from goldgate.calibration import calibrate
    from goldgate.calibration.rendering import render_calibration

    if not all("=" in condition for condition in where):
        raise click.UsageError("--where takes COLUMN=VALUE.")
    if draw:
        row_count = calibrate.draw_for_rating(file, draw, run=options["run"], check=options["check"])
        print_error(
            f"Wrote {row_count} outputs to {file}. Enter pass or fail under `human`, then rerun without --draw."
        )
    if rate:
        _prompt_for_labels(file, options["human"][0])
    elif draw:
        return EXIT_PASSED
    calibration = calibrate.calibrate(file, where=dict(condition.split("=", 1) for condition in where), **options)
    print_blocks(calibration, list(render_calibration(calibration)), as_json=as_json)
    if calibration.decided and not options["judge"]:
        print_error("Recorded in calibrations/, beside the suite. Commit it with the sheet.")
    if calibration.usable:
        return EXIT_PASSED
    return EXIT_FAILED if calibration.decided else EXIT_NO_VERDICT


def _prompt_for_labels(path: Path, column: str) -> None:
    """Prompt for each empty cell of `column`. Each label is saved immediately, so that labelling can be resumed."""
    from goldgate.calibration.label_files import read_sheet

    if path.suffix.lower() != ".csv":
        raise click.UsageError("--rate takes the .csv sheet that --draw wrote.")
    rows = [{column: ""} | row for row in read_sheet(path, "key", "output")]
    unlabelled_rows = [row for row in rows if not row[column].strip()]
    for number, row in enumerate(unlabelled_rows, 1):
        print_error(f"\n{number} of {len(unlabelled_rows)}")
        for name in ("input", "expected", "output"):
            if row.get(name):
                print_error(f"{name}:\n  " + row[name].replace("\n", "\n  "))
        choice = click.prompt("Pass, fail, skip or quit", type=click.Choice("pfsq", case_sensitive=False), err=True)
        if choice == "q":
            return
        if choice != "s":
            _save_label(path, key=row["key"], column=column, label="pass" if choice == "p" else "fail")


def _save_label(path: Path, *, key: str, column: str, label: str) -> None:
    """Reread the sheet and set one cell, because the file may have been edited while the prompt was open."""
    from goldgate.calibration.label_files import edit_sheet

    with edit_sheet(path, "key", "output") as rows:
        matching_rows = [row for row in rows if row["key"] == key]
        unlabelled_row = next((row for row in matching_rows if not row.get(column, "").strip()), None)
        if unlabelled_row is None:
            print_error(f"{path}: row `{key}` was labelled or removed meanwhile, so your `{label}` was not saved.")
        else:
            unlabelled_row[column] = label
