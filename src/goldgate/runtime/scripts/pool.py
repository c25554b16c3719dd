"""Worker pools. In both kinds, a call that hangs or kills its process fails only its own result."""

import asyncio
from collections import deque
from time import monotonic
from typing import Any

from goldgate.runtime.scripts.code import CodeReference
from goldgate.runtime.scripts.worker import ScriptError, ScriptTimeoutError, Worker, WorkerConfig, WorkerExitedError

_SCALE_INTERVAL_SECONDS = 0.03
_SLOW_CALL_SECONDS = 0.005
_PING_TIMEOUT = 1.0


class _WorkerSlot:
    """Holds one live worker, and replaces it when it exits."""

    def __init__(self, worker_config: WorkerConfig) -> None:
        self._worker_config = worker_config
        self._workers: list[Worker] = []

    def get_worker(self) -> Worker:
        if not self._workers or not self._workers[-1].is_alive:
            self._workers = [worker for worker in self._workers if not worker.stop().done()] + [
                Worker(self._worker_config)
            ]
        return self._workers[-1]

    async def close(self) -> None:
        await asyncio.gather(*(worker.stop(grace_seconds=1.0) for worker in self._workers))


class WorkerPool:
    """Each worker takes one call at a time.

    Workers are added only while calls wait behind slow ones, so quick functions need a single process.
    An `eager` pool, whose callers limit their own concurrency, never makes a call wait.
    """

    def __init__(self, worker_config: WorkerConfig, max_workers: int, *, eager: bool) -> None:
        self._worker_config = worker_config
        self._max_workers = max_workers
        self._eager = eager
        self._slots: list[_WorkerSlot] = []
        self._idle_slots: list[_WorkerSlot] = []
        self._waiters: deque[asyncio.Future[_WorkerSlot]] = deque()
        self._call_start_times: dict[_WorkerSlot, float] = {}
        self._last_call_seconds = 0.0
        self._timer: asyncio.TimerHandle | None = None

    async def call(self, code: CodeReference, arguments: list[Any] | None, timeout: float) -> tuple[Any, float]:
        """Return the function's result and duration in milliseconds. If `arguments` is None, only load it."""
        slot = self._idle_slots.pop() if self._idle_slots else await self._wait_for_slot()
        worker = None
        try:
            worker = slot.get_worker()
            await worker.load(code)
            if arguments is None:
                return None, 0.0
            self._call_start_times[slot] = monotonic()
            value, milliseconds = await worker.call(code, arguments, timeout)
            self._last_call_seconds = milliseconds / 1000
            return value, milliseconds
        except ScriptTimeoutError, asyncio.CancelledError:
            if worker:
                worker.stop()
            raise
        finally:
            self._call_start_times.pop(slot, None)
            self._release_slot(slot)

    async def _wait_for_slot(self) -> _WorkerSlot:
        if not self._slots or (self._eager and len(self._slots) < self._max_workers):
            return self._add_slot()
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[_WorkerSlot] = loop.create_future()
        self._waiters.append(waiter)
        if self._timer is None:
            self._timer = loop.call_later(_SCALE_INTERVAL_SECONDS, self._scale_up)
        return await waiter

    def _add_slot(self) -> _WorkerSlot:
        self._slots.append(_WorkerSlot(self._worker_config))
        return self._slots[-1]

    def _release_slot(self, slot: _WorkerSlot) -> None:
        while self._waiters:
            waiter = self._waiters.popleft()
            if not waiter.done():
                waiter.set_result(slot)
                return
        self._idle_slots.append(slot)

    def _scale_up(self) -> None:
        self._timer = None
        if not self._waiters or len(self._slots) >= self._max_workers:
            return
        if len(self._call_start_times) == len(self._slots):  # No worker is still starting.
            is_blocked = monotonic() - max(self._call_start_times.values()) > 3 * _SCALE_INTERVAL_SECONDS
            if is_blocked or self._last_call_seconds > _SLOW_CALL_SECONDS:
                for _ in range(min(len(self._slots), len(self._waiters), self._max_workers - len(self._slots))):
                    self._release_slot(self._add_slot())
        self._timer = asyncio.get_running_loop().call_later(_SCALE_INTERVAL_SECONDS, self._scale_up)

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        await asyncio.gather(*(slot.close() for slot in self._slots))


class SharedWorkerPool:
    """One worker takes all calls at once, so modules keep one state, as JavaScript expects.

    If it exits or blocks, the responsible call is unknown, so each pending call is retried in a separate worker.
    """

    def __init__(self, worker_config: WorkerConfig, max_workers: int) -> None:
        self._slot = _WorkerSlot(worker_config)
        self._isolated_pool = WorkerPool(worker_config, max_workers, eager=False)

    async def call(self, code: CodeReference, arguments: list[Any] | None, timeout: float) -> tuple[Any, float]:
        worker = self._slot.get_worker()
        try:
            await worker.load(code)
            return (None, 0.0) if arguments is None else await worker.call(code, arguments, timeout)
        except ScriptTimeoutError:
            is_shared = worker.is_busy or not worker.is_alive
            if await worker.ping(_PING_TIMEOUT):
                raise  # The call is awaiting something, and does not block the others.
            worker.stop("another call blocked its process", is_shared=True)
            if not is_shared:
                raise
        except WorkerExitedError as error:
            if not error.is_shared:
                raise ScriptError(str(error)) from None
        return await self._isolated_pool.call(code, arguments, timeout)

    async def close(self) -> None:
        await asyncio.gather(self._slot.close(), self._isolated_pool.close())
