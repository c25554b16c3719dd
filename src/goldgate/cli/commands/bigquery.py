"""`goldgate bigquery`."""

from typing import TYPE_CHECKING, Any

import click

from goldgate.cli.console import json_option, print_blocks, print_json, print_lines

if TYPE_CHECKING:
    from goldgate.gcp.bigquery.setup import GoldenSyncResult

_dataset_option = click.option(
    "--dataset", metavar="[PROJECT.]DATASET", help="[default: $GOLDGATE_BIGQUERY_DATASET, else evals]"
)
_table_option = click.option("--table", metavar="DATASET.TABLE", help="[default: goldens_SET in the dataset]")


@click.group(short_help="Keep goldens, results and traces in BigQuery.")
def bigquery() -> None:
    """Keep goldens, results and traces in BigQuery. It requires the `gcp` extra and a Google login.

    The project is $GOOGLE_CLOUD_PROJECT, or that of the login. Wherever a RUN is named, `bigquery` is the last
    accepted run, and `bigquery@ID` is any pushed run.
    """


@bigquery.command()
@click.option("--location", metavar="LOCATION", help="The location of a new dataset, such as EU. [default: US]")
@click.option("--dry-run", is_flag=True, help="Print the SQL without running it.")
@_dataset_option
@json_option
def init(*, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Create the dataset, tables and views. It is idempotent."""
    from goldgate.gcp.bigquery import setup
    from goldgate.reports.blocks import Heading, Lines, Table

    if dry_run:
        statements = setup.build_init_sql(**options)
        if as_json:
            print_json(statements)
        else:
            print_lines(f"{statement};\n" for statement in statements)
        return
    resources = setup.init_dataset(**options)
    rows = [[resource.name, resource.kind, resource.state] for resource in resources]
    table = Table([["Name", "Kind", "State"], *rows], 3)
    lines = [
        f"`{resource.name}` was not created by Goldgate, and is unchanged. Rename it to get the view."
        for resource in resources
        if resource.state == "name taken"
    ]
    lines.append("Next: `goldgate bigquery goldens push`, and after a run `goldgate bigquery push`.")
    print_blocks(resources, [Heading("BigQuery is ready"), table, Lines(lines)], as_json=as_json)


@bigquery.command()
@click.argument("run_references", metavar="[RUN]...", nargs=-1)
@click.option("--accept", is_flag=True, help="Make it the run that `gate --baseline bigquery` compares with.")
@click.option("--all", "push_all", is_flag=True, help="Push every stored run that has ended.")
@click.option(
    "--verdict", type=click.Path(exists=True, dir_okay=False), help="The gate's JSON, for a run that is a file."
)
@_dataset_option
@json_option
def push(*, run_references: tuple[str, ...], push_all: bool, as_json: bool, **options: Any) -> None:
    """Push runs, by default the last, and any whose push failed before. It is idempotent."""
    from goldgate.cli.progress import ProgressDisplay
    from goldgate.core.values import format_count
    from goldgate.evaluation.run import runs
    from goldgate.gcp.bigquery import run_sync
    from goldgate.reports.blocks import Heading

    if (options["accept"] or options["verdict"]) and (push_all or len(run_references) > 1):
        raise click.UsageError("--accept and --verdict apply to one run. Pass a single RUN.")
    selected_runs: list[Any] = list(run_references)
    if push_all:
        selected_runs += [run for run in runs() if run.info.status != "running"]
    results = run_sync.push_runs(*(selected_runs or ["last"]), watcher=ProgressDisplay(show_progress=False), **options)
    blocks = []
    for result in results:
        details = [format_count(result.results, "result"), result.effect]
        if result.gate:
            details.append(f"gate: {result.gate}")
        if result.accepted:
            details.append("accepted as the baseline")
        blocks.append(Heading(f"{result.run}: {', '.join(details)}"))
    print_blocks(results, blocks, as_json=as_json)


@bigquery.command("runs")
@click.option("-n", "--limit", type=click.IntRange(1), default=20, show_default=True)
@_dataset_option
@json_option
def list_runs(*, as_json: bool, **options: Any) -> None:
    """List the pushed runs, newest first."""
    from goldgate.gcp.bigquery import run_sync
    from goldgate.reports.blocks import Heading, Table

    pushed_runs = run_sync.list_pushed_runs(**options)
    rows = [["Run", "Created (UTC)", "Suites", "Tags", "Gate", "Accepted", "Results", "Pass rate"]]
    for run in pushed_runs:
        created, accepted = (f"{time:%Y-%m-%d %H:%M}" if time else "" for time in (run.created_at, run.accepted_at))
        pass_rate = "incomplete" if run.run_verdict == "incomplete" else f"{run.pass_rate:.1%}"
        names = ", ".join(run.suites), ", ".join(run.tags)
        rows.append([run.run_id, created, *names, run.gate_verdict or "", accepted, f"{run.trials:,}", pass_rate])
    block = Table(rows, 6) if pushed_runs else Heading("No runs yet. `goldgate bigquery push` sends the last one.")
    print_blocks(pushed_runs, [block], as_json=as_json)


@bigquery.command()
@_dataset_option
@json_option
def links(*, dataset: str | None, as_json: bool) -> None:
    """Print the Looker Studio link for each view."""
    from goldgate.gcp.bigquery import setup

    links_by_view = setup.build_report_links(dataset=dataset)
    if as_json:
        print_json(links_by_view)
    else:
        print_lines(f"{view}\n  {link}" for view, link in links_by_view.items())


@bigquery.group()
def goldens() -> None:
    """Copy golden sets to and from their tables. A suite can also name one: `goldens: bigquery:SET`."""


def _describe_push(result: GoldenSyncResult) -> str:
    if result.versions:
        return f"Pushed {result.name} {', '.join(result.versions)} to {result.table}"
    return f"{result.table} has every version already"


def _describe_pull(result: GoldenSyncResult) -> str:
    if result.versions:
        return f"Pulled {result.name} {', '.join(result.versions)} from {result.table}"
    return f"{result.name} has every version already"


@goldens.command("push")
@click.argument("name", metavar="[SET]", required=False)
@_table_option
@_dataset_option
@json_option
def push_goldens(*, name: str | None, as_json: bool, **options: Any) -> None:
    """Add the released versions of a set, or of every set, to its table."""
    from goldgate.gcp.bigquery import setup
    from goldgate.gcp.bigquery.client import require_client
    from goldgate.goldens.operations import list_sets
    from goldgate.reports.blocks import Heading

    require_client()
    if options["table"] and not name:
        raise click.UsageError("--table applies to one set. Pass SET.")
    set_names = [name] if name else [golden_set.name for golden_set in list_sets()]
    if not set_names:
        raise click.UsageError("there are no golden sets here. Create one with `goldgate goldens import`.")
    results = [setup.push_goldens(set_name, **options) for set_name in set_names]
    print_blocks(results, [Heading(_describe_push(result)) for result in results], as_json=as_json)


@goldens.command("pull")
@click.argument("name", metavar="SET")
@_table_option
@_dataset_option
@json_option
def pull_goldens(*, name: str, as_json: bool, **options: Any) -> None:
    """Add a table's versions to a set in goldens/, which may be new."""
    from goldgate.cli.progress import ProgressDisplay
    from goldgate.gcp.bigquery import setup
    from goldgate.reports.blocks import Heading

    result = setup.pull_goldens(name, watcher=ProgressDisplay(show_progress=False), **options)
    print_blocks([result], [Heading(_describe_pull(result))], as_json=as_json)


@bigquery.group(short_help="Send production traces to BigQuery.")
def traces() -> None:
    """Send production traces to BigQuery, where `goldgate drift --bigquery` reads those of every receiver."""


@traces.command("push")
@_dataset_option
@json_option
def push_traces(*, dataset: str | None, as_json: bool) -> None:
    """Send the stored traces that are new or have changed. `serve` does so too, if its settings name a dataset."""
    from goldgate.core.values import format_count
    from goldgate.gcp.bigquery import trace_sync
    from goldgate.reports.blocks import Heading, Lines

    result = trace_sync.push_traces(dataset=dataset)
    heading = Heading(
        f"Sent {format_count(result.traces, 'trace')} to {result.dataset}, {result.contents:,} with content"
    )
    print_blocks(result, [heading, Lines(result.problems)], as_json=as_json)
