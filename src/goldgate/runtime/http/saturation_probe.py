"""Finds the concurrency past which more requests only wait in a server's queue."""

import math

from msgspec import Struct

_INITIAL_LEVEL = 8
_MIN_QUEUE_LATENCY_SECONDS = 0.1
_COOLDOWN_RESPONSES = 200


class _Round(Struct):
    """The requests that were sent at one level, as sums of logarithms."""

    level: int
    start_time: float
    response_count: int = 0
    log_concurrency_sum: float = 0.0
    log_latency_sum: float = 0.0

    def compute_slope(self, other: _Round) -> float:
        """Return the log-log slope of latency on concurrency: 1 if the server queues, 0 if it has capacity."""
        latencies = self.log_latency_sum / self.response_count, other.log_latency_sum / other.response_count
        change = self.log_concurrency_sum / self.response_count - other.log_concurrency_sum / other.response_count
        if abs(change) < 0.15 or max(latencies) < math.log(_MIN_QUEUE_LATENCY_SECONDS):
            return 0.0
        return (latencies[0] - latencies[1]) / change


class SaturationProbe:
    """A server that queues takes twice as long when it is sent twice as much.

    So the level doubles until latency grows in step with it, and then halves until latency stops falling.
    Only neighbouring rounds are compared, so later cases that are simply slower cost one round at half concurrency.
    """

    def __init__(self, max_concurrency: int) -> None:
        self._max_concurrency = max_concurrency
        self._current_round = _Round(min(_INITIAL_LEVEL, max_concurrency), -math.inf)
        self._previous_round: _Round | None = None
        self._is_queueing = False
        self._cooldown = 0

    @property
    def level(self) -> int:
        return self._current_round.level

    def record_response(self, sent_time: float, concurrency: int, latency: float) -> None:
        """Record the `latency`, in seconds, of a request that was sent with `concurrency` requests in flight."""
        current = self._current_round
        previous = self._previous_round
        if previous is None and current.level == self._max_concurrency and not self._is_queueing:
            return
        if sent_time >= current.start_time:
            request_round = current
        elif previous and sent_time >= previous.start_time:
            request_round = previous
        else:
            return
        request_round.response_count += 1
        request_round.log_concurrency_sum += math.log(concurrency)
        request_round.log_latency_sum += math.log(max(latency, 1e-6))
        if request_round is current and current.response_count >= max(6, current.level // 2, self._cooldown):
            self._choose_next_level(current, previous, sent_time + latency)

    def _choose_next_level(self, current: _Round, previous: _Round | None, end_time: float) -> None:
        slope = current.compute_slope(previous) if previous else 0.0
        was_decreased = previous is not None and previous.level > current.level
        # The first responses of a round are its fastest. After a decrease, they would look like a shorter queue.
        if (was_decreased or 0.2 < slope < 0.8) and current.response_count < max(10, 2 * current.level):
            return
        self._previous_round = current
        self._cooldown = 0
        if slope > 0.55 and current.level > 1:
            self._is_queueing |= was_decreased
            level = previous.level if previous and not was_decreased else current.level // 2
        elif previous and was_decreased:
            level = current.level if slope > 0.55 else previous.level
            self._previous_round = None
            self._cooldown = _COOLDOWN_RESPONSES if self._is_queueing else 0
        elif current.level < self._max_concurrency:
            level = min(2 * current.level, self._max_concurrency)
        else:
            level = current.level
            self._previous_round = None
            self._is_queueing = False
        self._current_round = _Round(level, end_time)
