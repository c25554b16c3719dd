"""Forwards traces to BigQuery in the background, if the production settings name a dataset."""

from aiohttp import web

from goldgate.production.settings import load_settings
from goldgate.production.storage.store import has_traces
from goldgate.server.app_keys import HOME
from goldgate.server.periodic import logger, schedule_job

_MAX_PUSH_SECONDS = 15.0  # bounds one push, so that the server can shut down


def register_jobs(app: web.Application) -> None:
    settings = load_settings()
    if not settings.bigquery.dataset:
        return
    from goldgate.gcp.bigquery.trace_sync import push_traces

    def forward_traces() -> None:
        if not has_traces(app[HOME]):
            return
        result = push_traces(settings=settings, home=app[HOME], timeout=_MAX_PUSH_SECONDS)
        for problem in result.problems:
            logger.warning("Sending traces to BigQuery: %s", problem)

    interval_seconds = min(settings.check_seconds, _MAX_PUSH_SECONDS)
    schedule_job(app, forward_traces, name="Sending traces to BigQuery", interval_seconds=interval_seconds)
