"""`goldgate goldens`."""

import sys
from typing import TYPE_CHECKING, Any

import click

from goldgate.cli.console import EXIT_NO_VERDICT, EXIT_PASSED, json_option, print_blocks, print_error

if TYPE_CHECKING:
    from goldgate.goldens.changes import GoldenChanges
    from goldgate.goldens.golden_set import Release
    from goldgate.reports.blocks import Block

_version_option = click.option("--version", metavar="VERSION", help="The new version. [default: the next]")
_note_option = click.option("-m", "--note", metavar="TEXT", help="The release note.")


@click.group()
def goldens() -> None:
    """Keep versioned golden sets in goldens/. SET is a name, NAME@VERSION, or the path of a set's directory."""


def _print_release(name: str, release: Release, changes: GoldenChanges, *, as_json: bool) -> None:
    from goldgate.core.directories import format_path
    from goldgate.goldens.operations import open_set, read
    from goldgate.reports.blocks import Heading, Lines

    lines = [str(changes), f"Commit {format_path(open_set(name).directory)}. A suite runs it with `goldens: {name}`."]
    active_goldens = read(name)
    if all(golden.expected_output is None and not golden.expected_tool_calls for golden in active_goldens):
        lines.append("No golden has an expected output. If a column contains it, import with --column expected=COLUMN.")
        if active_goldens and isinstance(active_goldens[0].input, dict):
            input_columns = ", ".join(active_goldens[0].input)
            lines.append(f"The input consists of {input_columns}. To use one column, add --column input=COLUMN.")
    state = f"Released {name} {release.version}" if changes else f"{name} stays at {release.version}"
    heading = Heading(f"{state}, with {release.goldens:,} active")
    print_blocks({"name": name, "release": release, "changes": changes}, [heading, Lines(lines)], as_json=as_json)


@goldens.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@click.option("--name", required=True, metavar="SET", help="The set to add it to, which may be new.")
@click.option(
    "--column", "columns", multiple=True, metavar="ROLE=COLUMN", help="Map a column to a role: expected=answer."
)
@click.option("--no-expected", is_flag=True, help="Confirm that no column holds the expected output.")
@click.option("--replace", is_flag=True, help="Replace all of the set's files with FILE.")
@click.option("--prefer", multiple=True, metavar="[ID=]SIDE", help="The side that wins a conflict: file or set.")
@_version_option
@_note_option
@json_option
def import_goldens(
    *, file: str, name: str, columns: tuple[str, ...], prefer: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Merge a YAML, JSON, JSON Lines, CSV or xlsx file into a set, and release it."""
    from contextlib import closing

    from goldgate.cli.progress import ProgressDisplay
    from goldgate.goldens import operations
    from goldgate.goldens.importing import ALL_GOLDENS

    pairs = [item.partition("=") for item in columns]
    if not all(role and column for role, _, column in pairs):
        raise click.UsageError("--column takes ROLE=COLUMN, such as expected=answer.")
    options["columns"] = {role: column for role, _, column in pairs}
    choices = [item.rpartition("=") for item in prefer]
    options["prefer"] = {golden_id or ALL_GOLDENS: side for golden_id, _, side in choices}
    with closing(ProgressDisplay(show_progress=False)) as display:
        try:
            release, changes = operations.import_file(file, name, watcher=display, **options)
        except operations.ExpectedColumnError as error:
            if as_json or not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
                raise
            column = _prompt_for_expected_column(error.candidates)
            if column is None:
                options["no_expected"] = True
            else:
                options["columns"]["expected"] = column
            release, changes = operations.import_file(file, name, watcher=display, **options)
    _print_release(name, release, changes, as_json=as_json)


def _prompt_for_expected_column(candidates: list[str]) -> str | None:
    print_error("Which column holds the expected output?")
    for number, column in enumerate(candidates, 1):
        print_error(f"  {number}  {column}")
    print_error("  0  There is no expected column")
    choice: int = click.prompt("Number", type=click.IntRange(0, len(candidates)), err=True)
    return candidates[choice - 1] if choice else None


@goldens.command()
@click.argument("name", metavar="SET")
@click.option("--major", is_flag=True, help="Bump the major version: v1.4 to v2.0.")
@_version_option
@_note_option
@json_option
def bump(*, name: str, as_json: bool, **options: Any) -> None:
    """Release a set's edited files as a new version."""
    from goldgate.goldens import operations

    _print_release(name, *operations.bump(name, **options), as_json=as_json)


@goldens.command("list")
@json_option
def list_sets(*, as_json: bool) -> None:
    """List the sets and their versions."""
    from goldgate.goldens import operations
    from goldgate.reports.blocks import Heading, Table

    documents = []
    rows = [["Set", "Version", "Released", "Note", "Goldens"]]
    for golden_set in operations.list_sets():
        releases = golden_set.manifest.versions
        changes = golden_set.compute_unreleased_changes()
        documents.append({"name": golden_set.name, "versions": releases, "unreleased": changes})
        rows += [
            [golden_set.name, release.version, release.released_at[:10], release.note or "", f"{release.goldens:,}"]
            for release in releases
        ]
        if changes:
            rows.append([golden_set.name, "not released", "", str(changes), ""])
    block = Table(rows, 4) if documents else Heading("No golden sets yet. Create one with `goldgate goldens import`.")
    print_blocks(documents, [block], as_json=as_json)


@goldens.command()
@click.argument("name", metavar="SET")
@click.argument("golden_id", metavar="[ID]", required=False)
@json_option
def show(*, name: str, golden_id: str | None, as_json: bool) -> None:
    """Show a version's goldens, or one golden in each version where it changed."""
    from msgspec.structs import asdict

    from goldgate.core.values import to_text
    from goldgate.goldens import operations
    from goldgate.goldens.rendering import build_golden_table
    from goldgate.reports.blocks import Heading, Lines

    if golden_id is None:
        all_goldens = operations.read(name)
        print_blocks(all_goldens, [build_golden_table(all_goldens)], as_json=as_json)
        return
    blocks: list[Block] = []
    revisions = operations.history(name, golden_id)
    for golden in revisions:
        fields = [f"{key}: {to_text(value)}" for key, value in asdict(golden).items() if value not in (None, {})]
        blocks += [Heading(f"{golden_id} since {golden.version}"), Lines(fields[2:])]
    print_blocks(revisions, blocks, as_json=as_json)


@goldens.command()
@click.argument("name", metavar="SET")
@click.argument("old", required=False)
@click.argument("new", required=False)
@json_option
def diff(*, name: str, old: str | None, new: str | None, as_json: bool) -> None:
    """Show what changed from version OLD (the newest) to version NEW (the working files)."""
    from goldgate.goldens import operations
    from goldgate.goldens.rendering import render_changes

    changes = operations.diff(name, old, new)
    print_blocks(changes, render_changes(changes), as_json=as_json)


@goldens.command()
@click.argument("name", metavar="SET")
@click.option(
    "-o", "--output", metavar="FILE", help="A .jsonl, .json, .yaml, .csv or .xlsx file. [default: JSON Lines on stdout]"
)
def export(name: str, output: str | None) -> None:
    """Export a version, retired goldens included."""
    from goldgate.goldens import operations
    from goldgate.goldens.export import write_goldens

    if output:
        operations.export(name, output)
    else:
        write_goldens(operations.read(name), "jsonl", sys.stdout.buffer)


@goldens.command()
@click.argument("name", metavar="[SET]", required=False)
@json_option
def check(*, name: str | None, as_json: bool) -> None:
    """Report on a set's health, or every set's. Exits 1 if a released version has been edited."""
    from goldgate.goldens import operations
    from goldgate.goldens.rendering import render_health

    set_names = [name] if name else [golden_set.name for golden_set in operations.list_sets()]
    if not set_names:
        raise click.UsageError("there are no golden sets here. Create one with `goldgate goldens import`.")
    health_by_set = {set_name: operations.check(set_name) for set_name in set_names}
    blocks = [block for set_name, health in health_by_set.items() for block in render_health(set_name, health)]
    print_blocks(health_by_set[name] if name else health_by_set, blocks, as_json=as_json)


@goldens.command()
@click.argument("documents", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False))
@click.option("--name", required=True, metavar="SET", help="The set to add to. Its first goldens set the style.")
@click.option("--provider", required=True, metavar="PROVIDER", help="The model that writes them.")
@click.option("--per-passage", type=click.IntRange(1, 20), default=3, show_default=True)
@click.option("--max-cost", type=click.FloatRange(0), metavar="DOLLARS", help="Stop at this cost limit.")
@json_option
def synthesize(*, documents: tuple[str, ...], name: str, as_json: bool, **options: Any) -> int:
    """Draft questions and answers from text DOCUMENTS, as inactive goldens. Exits 101 if a passage has no draft."""
    from contextlib import closing

    from goldgate.cli.progress import ProgressDisplay
    from goldgate.evaluation import synthesis
    from goldgate.reports.blocks import Heading, Lines

    with closing(ProgressDisplay()) as display:
        result = synthesis.synthesize(documents, name, watcher=display, **options)
    lines = [f"Dropped: {result.unsupported} with a false quote, {result.duplicates} duplicates."]
    if result.failed_passages:
        lines.append(f"Passages without a draft: {result.failed_passages}.")
    lines.append(f"Set `is_active: true` on those you accept, and run `goldgate goldens bump {name}`.")
    print_blocks(result, [Heading(f"Drafted {result.kept} in {result.path}"), Lines(lines)], as_json=as_json)
    return EXIT_NO_VERDICT if result.failed_passages else EXIT_PASSED
