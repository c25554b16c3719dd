"""A worker process that parses and stores traffic. In a thread, that work would contend for the GIL."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

_MAX_QUEUED_ITEMS = 4096


class QueueFullError(Exception):
    """The worker's queue has reached its limit of items or bytes."""


def _initialize_worker() -> None:
    """Ignore stop signals, because the server stops its worker, and exit if the server is killed."""

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


class BatchWorker[Item, Result]:
    """Passes all queued items to one call of `process_batch`, so that they share a commit.

    `process_batch` returns one result for each item. The process starts on `start` or the first item, and is
    restarted if it dies.
    """

    def __init__(
        self, process_batch: Callable[[list[Item]], Sequence[Result]], max_bytes: int, linger_seconds: float = 0.0
    ) -> None:
        self._process_batch = process_batch
        self._max_bytes = max_bytes
        self._linger_seconds = linger_seconds
        self._queue: list[tuple[Item, asyncio.Future[Result]]] = []
        self._queued_bytes = 0
        self._pool: ProcessPoolExecutor | None = None
        self._drain_task: asyncio.Task[None] | None = None

    @property
    def is_full(self) -> bool:
        return self._queued_bytes >= self._max_bytes or len(self._queue) >= _MAX_QUEUED_ITEMS

    def submit(self, item: Item, size: int) -> asyncio.Future[Result]:
        """Queue `item` of `size` bytes, or raise `QueueFullError`. The future gets any error of `process_batch`."""
        if self.is_full:
            raise QueueFullError
        self._queued_bytes += size
        future = asyncio.get_running_loop().create_future()
        self._queue.append((item, future))
        self.start()
        return future

    def start(self) -> None:
        if self._drain_task is None or self._drain_task.done():
            self._drain_task = asyncio.create_task(self._drain_queue())

    async def _drain_queue(self) -> None:
        while True:
            await asyncio.sleep(self._linger_seconds)
            batch = self._queue
            batch_bytes = self._queued_bytes
            self._queue = []
            try:
                results = await self._run_batch([item for item, _ in batch])
            except Exception as error:
                for _, future in batch:
                    if not future.done():
                        future.set_exception(error)
            else:
                for (_, future), result in zip(batch, results, strict=True):
                    if not future.done():
                        future.set_result(result)
            self._queued_bytes -= batch_bytes
            if not self._queue:
                return

    async def _run_batch(self, items: list[Item]) -> Sequence[Result]:
        self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _initialize_worker)
        try:
            return await asyncio.wrap_future(self._pool.submit(self._process_batch, items))
        except BrokenExecutor:
            self._pool = None
            raise

    async def close(self) -> None:
        """Process the queued items, and stop the worker process."""
        if self._drain_task:
            await self._drain_task
        if self._pool:
            self._pool.shutdown()
