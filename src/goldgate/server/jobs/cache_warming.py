"""Computes the overviews and comparisons of new runs before the dashboard requests them."""

import asyncio
import threading
from contextlib import suppress

from aiohttp import web

from goldgate.core.errors import GoldgateError
from goldgate.results.store.connection import get_write_state
from goldgate.results.store.runs import RunStore
from goldgate.server.app_keys import HOME
from goldgate.server.dashboard import history
from goldgate.server.periodic import logger, schedule_job

_INTERVAL_SECONDS = 3
_SLOW_STARTUP_SECONDS = 2


def register_jobs(app: web.Application) -> None:
    store = RunStore(app[HOME])
    last_write_state: tuple[int, ...] = ()
    lock = threading.Lock()  # The first periodic call overlaps with `warm_at_startup`.

    def warm_caches() -> None:
        nonlocal last_write_state
        with lock:
            write_state = get_write_state(store.path)
            if write_state == last_write_state:
                return
            with suppress(GoldgateError):  # The overview page reports the error.
                runs = list(store.iter_runs())
                history.build_timelines(runs)
                history.find_alerts(store, runs)
            last_write_state = write_state

    async def warm_at_startup(_app: web.Application) -> None:
        task = asyncio.create_task(asyncio.to_thread(warm_caches))
        await asyncio.wait([task], timeout=_SLOW_STARTUP_SECONDS)
        if not task.done():
            logger.warning("Indexing new runs for the dashboard. This is done once for each run.")
        await task

    app.on_startup.append(warm_at_startup)
    schedule_job(app, warm_caches, name="Reading new runs", interval_seconds=_INTERVAL_SECONDS)
