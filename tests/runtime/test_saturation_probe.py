"""The concurrency probe against simulated servers, in simulated time."""

import heapq
import random
import statistics

import pytest

from goldgate.runtime.http.saturation_probe import SaturationProbe


def simulate_server(seed, slot_count, spread, in_order=True, slowdown=lambda request_index: 1, request_count=600):
    """Return the concurrency at which each request was sent, and the total duration."""
    generator = random.Random(seed)
    probe = SaturationProbe(64)
    now = 0.0
    loads = []
    queued = []
    in_service = []
    while len(loads) < request_count or queued or in_service:
        while len(loads) < request_count and len(queued) + len(in_service) < probe.level:
            loads.append(len(queued) + len(in_service) + 1)
            queued.append((now, loads[-1], slowdown(len(loads)) * generator.lognormvariate(0, spread)))
        while queued and len(in_service) < slot_count:
            sent_time, load, service_time = queued.pop(0 if in_order else generator.randrange(min(4, len(queued))))
            heapq.heappush(in_service, (now + service_time, sent_time, load))
        now, sent_time, load = heapq.heappop(in_service)
        probe.record_response(sent_time, load, now - sent_time)
    return loads, now


@pytest.mark.parametrize(
    ("slot_count", "spread", "in_order"), [(1, 0, True), (1, 0.35, False), (4, 0.35, True), (8, 0.3, True)]
)
def test_level_converges_near_the_capacity_of_a_queueing_server(slot_count, spread, in_order):
    median_levels = [
        statistics.median(simulate_server(seed, slot_count, spread, in_order)[0][150:]) for seed in range(40)
    ]
    assert sum(slot_count / 2 <= level <= 4 * slot_count for level in median_levels) >= 36


@pytest.mark.parametrize(
    ("spread", "slowdown"),
    [
        (0, lambda request_index: 1),
        (0.6, lambda request_index: 1),
        (0.3, lambda request_index: 5 if request_index > 40 else 1),
    ],
)
def test_latency_variance_is_not_detected_as_queueing(spread, slowdown):
    median_levels = [
        statistics.median(simulate_server(seed, 1000, spread, slowdown=slowdown)[0][300:]) for seed in range(40)
    ]
    assert sum(level >= 32 for level in median_levels) >= 38
