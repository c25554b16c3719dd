"""`goldgate doctor`."""

from typing import TYPE_CHECKING

import click

from goldgate.cli.console import EXIT_ERROR, EXIT_PASSED, create_styler, json_option, print_json, print_lines

if TYPE_CHECKING:
    from goldgate.cli.diagnostics import GoogleService


@click.command(short_help="Check credentials, permissions and endpoints before a run.")
@click.argument("suites", nargs=-1, metavar="[SUITE]...")
@click.option("--bigquery", is_flag=True, help="Check BigQuery, even if the project does not use it.")
@click.option("--vertex", is_flag=True, help="Check Vertex AI's evaluation service, even if it is unused.")
@click.option("--monitoring", is_flag=True, help="Check Cloud Monitoring, even if it is unused.")
@click.option("--google", is_flag=True, help="Check all three Google Cloud services.")
@json_option
def doctor(
    *, suites: tuple[str, ...], bigquery: bool, vertex: bool, monitoring: bool, google: bool, as_json: bool
) -> int:
    """Check each SUITE, its API keys, the servers that it calls, and the Google Cloud services that this project uses.

    It makes no paid call. Exits 1 if there is a problem.
    """
    from goldgate.cli.diagnostics import run_diagnostics
    from goldgate.reports.text_layout import format_single_line

    service_flags: dict[GoogleService, bool] = {"bigquery": bigquery, "vertex": vertex, "monitoring": monitoring}
    services = [service for service, is_requested in service_flags.items() if is_requested or google]
    diagnostics = run_diagnostics(*suites, services=services)
    is_healthy = all(diagnostic.ok for diagnostic in diagnostics)
    if as_json:
        print_json({"ok": is_healthy, "checks": diagnostics})
    else:
        styler = create_styler()
        for diagnostic in diagnostics:
            status = styler("ok     ", "green") if diagnostic.ok else styler("PROBLEM", "red")
            message = format_single_line(diagnostic.found, 1000)
            print_lines([f"{status}  {format_single_line(diagnostic.name)}: {message}"])
            if diagnostic.remedy:
                print_lines([f"         {format_single_line(diagnostic.remedy, 1000)}"])
    return EXIT_PASSED if is_healthy else EXIT_ERROR
