"""Slow computations for pages. A page renders the latest result immediately, and refreshes until it is current."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from goldgate.core.errors import GoldgateError, ValidationError, describe_exception
from goldgate.server.periodic import logger

_WAIT_TIMEOUT_SECONDS = 0.1
_COOLDOWN_FACTOR = 5
"""A slow computation is not repeated for this multiple of its duration, so that an open page cannot saturate a core."""
_MAX_JOBS = 32
_MAX_CONCURRENT_JOBS = 4


@dataclass(frozen=True)
class BackgroundResult[T]:
    """The latest `value` or `error` of a computation. `is_stale` means that its inputs have changed since."""

    value: T | None = None
    error: str | None = None
    started_at: float = 0.0
    is_stale: bool = False

    @property
    def is_pending(self) -> bool:
        return self.value is None and self.error is None

    @property
    def is_current(self) -> bool:
        return not self.is_pending and not self.is_stale


@dataclass
class _Job[T]:
    result: BackgroundResult[T] = field(default_factory=BackgroundResult)
    version: Hashable = None
    ended_at: float = 0.0
    cooldown_until: float = 0.0
    thread: threading.Thread | None = None


class BackgroundCache[T]:
    """A thread-safe stale-while-revalidate cache. A stale result is served until it is `max_stale_seconds` old."""

    def __init__(self, max_stale_seconds: float) -> None:
        self._max_stale_seconds = max_stale_seconds
        self._jobs: LRUCache[Hashable, _Job[T]] = LRUCache(_MAX_JOBS)
        self._lock = threading.Lock()
        self._semaphore = threading.Semaphore(_MAX_CONCURRENT_JOBS)

    def get_result(self, key: Hashable, version: Hashable, compute: Callable[[], T]) -> BackgroundResult[T]:
        """Return the latest result for `key`, and start `compute` in a thread unless that result is current.

        `version` must change whenever the result may have changed.
        """
        now = time.time()
        new_thread = None
        with self._lock:
            job = self._jobs.setdefault(key, _Job())
            if job.version == version and job.result.value is not None:
                return job.result
            if job.version != version and now - job.ended_at > self._max_stale_seconds:
                job.result = BackgroundResult()
                job.cooldown_until = 0.0
            if job.thread is None and now >= job.cooldown_until:
                # A daemon thread, because it only reads and must not delay shutdown.
                new_thread = threading.Thread(target=self._run_job, args=(job, version, compute), daemon=True)
                job.thread = new_thread
                new_thread.start()
        if new_thread:
            new_thread.join(_WAIT_TIMEOUT_SECONDS)
        with self._lock:
            return replace(job.result, is_stale=job.version != version)

    def _run_job(self, job: _Job[T], version: Hashable, compute: Callable[[], T]) -> None:
        with self._semaphore:
            result = _capture_result(compute)
        with self._lock:
            job.result = result
            job.version = version
            job.ended_at = time.time()
            job.thread = None
            duration = job.ended_at - result.started_at
            cooldown = _COOLDOWN_FACTOR * duration if duration > _WAIT_TIMEOUT_SECONDS else 0.0
            job.cooldown_until = job.ended_at + cooldown


def _capture_result[T](compute: Callable[[], T]) -> BackgroundResult[T]:
    started_at = time.time()
    try:
        return BackgroundResult(compute(), started_at=started_at)
    except (GoldgateError, ValidationError, OSError) as error:
        return BackgroundResult(error=str(error), started_at=started_at)
    except Exception as error:  # Otherwise the page would stay pending indefinitely.
        logger.exception("Preparing a page failed.")
        return BackgroundResult(error=describe_exception(error), started_at=started_at)
