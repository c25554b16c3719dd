"""Adaptive limit on the requests in flight to one server."""

import asyncio
import math
from collections import deque
from time import monotonic

from goldgate.runtime.http.saturation_probe import SaturationProbe


class ConcurrencyLimiter:
    """Admits requests in order, up to a window that rate limits and timeouts shrink and successes grow."""

    def __init__(self, ceiling: int, *, adaptive: bool) -> None:
        self._max_concurrency = ceiling
        self._probe = SaturationProbe(ceiling) if adaptive else None
        self._window = float(ceiling)
        self._overload_level = math.inf  # The concurrency at the last rate limit or timeout.
        self._last_decrease_time = 0.0
        self._decrease_count = 0  # Window decreases since the last success.
        self._paused_until = 0.0
        self._in_flight = 0
        self._waiters: deque[asyncio.Future[int]] = deque()

    def _has_capacity(self) -> bool:
        window = min(self._window, self._probe.level) if self._probe else self._window
        return self._in_flight + 1 <= window and (not self._paused_until or monotonic() >= self._paused_until)

    async def acquire(self, *, is_retry: bool) -> int:
        """Wait for capacity and return the number of requests in flight. A retry goes to the front of the queue."""
        if not self._waiters and self._has_capacity():
            self._in_flight += 1
            return self._in_flight
        waiter: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        if is_retry:
            self._waiters.appendleft(waiter)
        else:
            self._waiters.append(waiter)
        try:
            return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():
                self.release()
            raise

    def release(self) -> None:
        self._in_flight -= 1
        self._admit_waiters()

    def _admit_waiters(self) -> None:
        while self._waiters and self._has_capacity():
            waiter = self._waiters.popleft()
            if not waiter.done():
                self._in_flight += 1
                waiter.set_result(self._in_flight)

    def record_success(self, sent_time: float, concurrency: int, latency: float) -> None:
        """Grow the window after a request that was sent at `concurrency` succeeded in `latency` seconds."""
        self._decrease_count = 0
        if self._window < self._max_concurrency:
            # Additive increase: 1 for each window of responses, or 0.25 near the last overload level.
            is_near_overload = 0.8 * self._overload_level < self._window < self._overload_level + 2
            self._window = min(self._max_concurrency, self._window + (0.25 if is_near_overload else 1) / self._window)
        if self._probe:
            self._probe.record_response(sent_time, concurrency, latency)

    def record_overload(self, sent_time: float, concurrency: int, pause: float | None) -> None:
        """Shrink the window, once for all requests in flight together, and admit none for `pause` seconds."""
        now = monotonic()
        if sent_time >= self._last_decrease_time:
            self._last_decrease_time = now
            self._decrease_count += 1
            self._overload_level = min(self._window, max(concurrency, self._in_flight))
            self._window = max(1.0, 0.7 * self._overload_level)
        if pause is None:
            pause = min(8.0, 0.05 * 2 ** min(self._decrease_count, 8))
        if now + pause > self._paused_until:
            self._paused_until = now + pause
            self._resume_after_pause()

    def _resume_after_pause(self) -> None:
        remaining = self._paused_until - monotonic()
        if remaining > 0:
            asyncio.get_running_loop().call_later(max(remaining, 0.001), self._resume_after_pause)
        else:
            self._admit_waiters()
