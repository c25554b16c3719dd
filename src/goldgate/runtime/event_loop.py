"""Runs a coroutine from synchronous code, whether or not a loop is already running, as in a notebook."""

import asyncio
import concurrent.futures
import contextvars
import sys
from collections.abc import Coroutine
from typing import Any


def _run_in_new_loop[T](coroutine: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        return asyncio.run(coroutine)
    import uvloop

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        return runner.run(coroutine)


def run_sync[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` to completion, in another thread if this one already has a running loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _run_in_thread(coroutine)
    return _run_in_new_loop(coroutine)


def _run_in_thread[T](coroutine: Coroutine[Any, Any, T]) -> T:
    started_task: concurrent.futures.Future[asyncio.Task[T]] = concurrent.futures.Future()

    async def start_task() -> T:
        task = asyncio.create_task(coroutine)
        started_task.set_result(task)
        return await task

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        future = pool.submit(contextvars.copy_context().run, _run_in_new_loop, start_task())
        try:
            return future.result()
        except KeyboardInterrupt:  # Cancel the run and wait for its cleanup, then propagate.
            task = started_task.result()
            task.get_loop().call_soon_threadsafe(task.cancel)
            raise
