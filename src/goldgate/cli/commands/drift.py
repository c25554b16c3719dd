"""`goldgate drift`."""

from typing import Any

import click

from goldgate.cli.console import EXIT_FAILED, EXIT_NO_VERDICT, EXIT_PASSED, json_option, print_blocks
from goldgate.cli.options import settings_option

_MINUTES_PER_DAY = 1440
_EXIT_CODES = {"pass": EXIT_PASSED, "alert": EXIT_FAILED, "inconclusive": EXIT_NO_VERDICT}


def _parse_minutes(_context: click.Context, _parameter: click.Parameter, text: str | None) -> int | None:
    from goldgate.formats.timestamps import parse_period

    if text is None:
        return None
    minutes = round((parse_period(text) or 0) / 60)
    if not 1 <= minutes <= 365 * _MINUTES_PER_DAY:
        raise click.BadParameter(f"expected a duration from a minute to a year, such as 30m, 6h or 7d; got `{text}`.")
    return minutes


@click.command(short_help="Compare the latest production traffic with the traffic before it.")
@click.option("--app", metavar="NAME", help="Check only this application.")
@click.option("--window", callback=_parse_minutes, metavar="TIME", help="Length of the latest window. [default: 1h]")
@click.option("--baseline", callback=_parse_minutes, metavar="TIME", help="Length of the baseline. [default: 7d]")
@click.option("--until", metavar="DATE", help="Check as of this time, ignoring later traces.")
@click.option(
    "--live/--no-live",
    default=None,
    help="Check as of the current time, or as of the newest trace. [default: live]",
)
@click.option("--bigquery", is_flag=True, help="Check the traces of every receiver, inside BigQuery.")
@settings_option
@json_option
def drift(*, window: int | None, baseline: int | None, as_json: bool, **options: Any) -> int:
    """Compare the latest production traffic with the traffic before it, for each application and model.

    Exits 100 on an alert, and 101 if an application has too little data, its traffic has stopped, or a signal is
    no longer measured. To check an old log, pass --until.
    """
    from goldgate.production.drift import check
    from goldgate.production.drift.rendering import build_drift_document, render_drift

    baseline_days = None if baseline is None else baseline / _MINUTES_PER_DAY
    report = check.drift(window_minutes=window, baseline_days=baseline_days, **options)
    print_blocks(build_drift_document(report), render_drift(report), as_json=as_json)
    return _EXIT_CODES[report.verdict]
