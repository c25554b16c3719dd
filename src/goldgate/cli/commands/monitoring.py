"""`goldgate monitoring`."""

from typing import TYPE_CHECKING

import click

from goldgate.cli.console import (
    EXIT_ERROR,
    EXIT_PASSED,
    json_option,
    print_blocks,
    print_error,
    print_json,
    print_lines,
)

if TYPE_CHECKING:
    from goldgate.gcp.monitoring.client import MetricWriteResult

_project_option = click.option(
    "--project",
    metavar="ID",
    help="[default: `monitoring.project` in the production settings, or GOOGLE_CLOUD_PROJECT]",
)


@click.group()
def monitoring() -> None:
    """Send drift signals and scores to Cloud Monitoring, and alert on them."""


@monitoring.command()
@click.option("--channel", "channels", multiple=True, metavar="ID", help="A notification channel for the alerts.")
@click.option("--dry-run", is_flag=True, help="Print the policies as JSON without creating them.")
@_project_option
@json_option
def init(*, channels: tuple[str, ...], dry_run: bool, project: str | None, as_json: bool) -> None:
    """Create the metrics and the alert policies. It is idempotent, and keeps your edits to a policy."""
    from goldgate.gcp.monitoring import export
    from goldgate.reports.blocks import Table

    if dry_run:
        print_json(export.build_alert_policies(channels, project=project))
        return
    policies = export.init_monitoring(channels, project=project)
    rows = [[policy.title, "created" if policy.created else "exists", str(len(policy.channels))] for policy in policies]
    print_blocks(policies, [Table([["Policy", "State", "Channels"], *rows], 2)], as_json=as_json)
    if not all(policy.channels for policy in policies):
        print_error("note: a policy with no channel notifies nobody. Run this again with --channel.")


def _print_write_result(result: MetricWriteResult, *, as_json: bool) -> int:
    if as_json:
        print_json(result)
    else:
        print_lines([f"Wrote {result.written:,} of {result.points:,} points to {result.project}."])
    for problem in result.problems:
        print_error(f"error: {problem}")
    return EXIT_ERROR if result.problems else EXIT_PASSED


@monitoring.command()
@click.option("--live", is_flag=True, default=None, help="Expect traffic until now. This is the default.")
@click.option("--bigquery", is_flag=True, help="Read the traces of every receiver from BigQuery.")
@_project_option
@json_option
def drift(*, live: bool | None, bigquery: bool, project: str | None, as_json: bool) -> int:
    """Check for drift, and write the signals. Exits 1 if a point was not written, whatever the verdict."""
    from goldgate.gcp.monitoring import export
    from goldgate.production.drift import check

    report = check.drift(live=live or None, bigquery=bigquery)
    print_error(report.message)
    return _print_write_result(export.write_drift(report, project=project), as_json=as_json)


@monitoring.command()
@click.argument("run", default="last")
@_project_option
@json_option
def scores(*, run: str, project: str | None, as_json: bool) -> int:
    """Write the scores of RUN, by default the last, and its gate's verdict. Exits 1 if a point was not written."""
    from goldgate.gcp.monitoring import export

    return _print_write_result(export.write_scores(run, project=project), as_json=as_json)
