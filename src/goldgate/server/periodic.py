"""Scheduling and failure logging for the server's background jobs."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Callable

from aiohttp import web

from goldgate.core.errors import GoldgateError, describe_exception
from goldgate.reports.text_layout import escape_terminal_text

logger = logging.getLogger("goldgate")


class JobFailureLogger:
    """Logs a job's failure once for each change of reason, and its recovery once."""

    def __init__(self, job_name: str) -> None:
        self._job_name = job_name
        self._last_reason: str | None = None

    def record_failure(self, error: BaseException | str) -> None:
        reason = str(error) if isinstance(error, GoldgateError | str) else describe_exception(error)
        if reason != self._last_reason:
            logger.warning("%s failed: %s", self._job_name, escape_terminal_text(reason))
        self._last_reason = reason

    def record_success(self) -> None:
        if self._last_reason is not None:
            logger.warning("%s works again.", self._job_name)
        self._last_reason = None


def schedule_job(app: web.Application, job: Callable[[], object], *, name: str, interval_seconds: float) -> None:
    """Call `job` when `app` starts, and again `interval_seconds` after each call ends, even if that call failed.

    A coroutine function runs on the server's event loop, and is cancelled at shutdown. Any other `job` runs in a
    thread. `name` is the subject of the log messages, such as "Checking for drift".
    """
    failure_logger = JobFailureLogger(name)

    async def repeat_job() -> None:
        while True:
            try:
                await (job() if inspect.iscoroutinefunction(job) else asyncio.to_thread(job))
            except Exception as error:
                failure_logger.record_failure(error)
            else:
                failure_logger.record_success()
            await asyncio.sleep(interval_seconds)

    async def manage_task(_app: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(repeat_job())
        yield
        task.cancel()
        await asyncio.wait([task])

    app.cleanup_ctx.append(manage_task)
