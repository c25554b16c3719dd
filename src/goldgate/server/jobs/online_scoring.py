"""Scores sampled traces in the background. The suite comes only from the settings, never from a request."""

import asyncio
import threading
from pathlib import Path

from aiohttp import web

from goldgate.core.errors import GoldgateError
from goldgate.production.settings import ProductionSettings, load_settings
from goldgate.production.storage.store import has_traces
from goldgate.reports.text_layout import escape_terminal_text
from goldgate.server.app_keys import HOME
from goldgate.server.periodic import logger, schedule_job

_MAX_SETTLE_SECONDS = 120.0  # how long to wait for the late spans of an agent's trace


def register_jobs(app: web.Application) -> None:
    logged_notes: set[str] = set()

    async def score_in_thread() -> None:
        settings = load_settings()
        if not (settings.online.suite or settings.online.apps) or not has_traces(app[HOME]):
            return
        stop_event = threading.Event()
        try:
            # A separate event loop, so that slow checks never block the proxy or the receiver.
            await asyncio.to_thread(asyncio.run, _score_sample(app[HOME], settings, stop_event, logged_notes))
        finally:
            stop_event.set()

    schedule_job(app, score_in_thread, name="Scoring the sample", interval_seconds=load_settings().online.every_seconds)


async def _score_sample(
    home: Path, settings: ProductionSettings, stop_event: threading.Event, logged_notes: set[str]
) -> None:
    """Score the unscored traces until `stop_event` is set, and log each note that is not in `logged_notes`."""
    from goldgate.production.scoring.online import ascore

    settle_seconds = min(_MAX_SETTLE_SECONDS, 2 * settings.online.every_seconds)
    task = asyncio.create_task(ascore(settle_seconds=settle_seconds, settings=settings, home=home))
    while not task.done():
        if stop_event.is_set():
            return  # Closing the loop cancels the task.
        await asyncio.wait([task], timeout=0.1)
    suites = task.result().suites
    for suite in suites:
        notes = [*suite.notes, *(f"excluded: {description}." for description in suite.left_out)]
        notes += [f"`{check.name}` has errors: {check.problem}" for check in suite.checks if check.errors]
        suite_name = escape_terminal_text(suite.suite)
        for note in notes:
            if note not in logged_notes:
                logger.warning("Scoring the sample with %s: %s", suite_name, escape_terminal_text(note))
        logged_notes.update(notes)
    if stop_reason := next((suite.stopped for suite in suites if suite.stopped), None):
        raise GoldgateError(stop_reason)
