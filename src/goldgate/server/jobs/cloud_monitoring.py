"""Writes the drift monitor's reports to Cloud Monitoring, if the production settings name a project."""

import asyncio

from aiohttp import web

from goldgate.core.errors import GoldgateError
from goldgate.production.settings import load_settings
from goldgate.server.jobs.drift_monitor import DRIFT_REPORTS
from goldgate.server.periodic import schedule_job

_MIN_INTERVAL_SECONDS = 10


def register_jobs(app: web.Application) -> None:
    """Schedule the export. `drift_monitor` must already be registered on `app`.

    Each report is written at most once, so no stale point is written while the drift check fails.
    """
    project = load_settings().monitoring.project
    if not project:
        return
    from goldgate.gcp.monitoring.export import write_drift

    async def write_next_report() -> None:
        report = await app[DRIFT_REPORTS].wait_for_report()
        result = await asyncio.to_thread(write_drift, report, project=project)
        if result.problems:
            raise GoldgateError(
                f"Cloud Monitoring accepted {result.written:,} of {result.points:,} points. {result.problems[0]}"
            )

    schedule_job(app, write_next_report, name="Writing to Cloud Monitoring", interval_seconds=_MIN_INTERVAL_SECONDS)
