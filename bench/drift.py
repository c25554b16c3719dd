"""Measure the error rates of drift detection on simulated traffic, and the speed of `ingest` and `drift`.

Steady traffic has 200 to 5,000 requests per hour in a daily cycle, log-normal latency (sigma 0.6), length, tokens and
cost (sigma 0.4), 2% refusals, 1% errors, and one of six tools in each request, the rarest at 5%.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from goldgate.production.drift.detection import detect_drift
from goldgate.production.settings import DriftSettings
from goldgate.production.storage.aggregate import (
    BINS_PER_E,
    DAY,
    HOUR,
    MINUTE,
    Aggregate,
    Bucket,
    Histogram,
    TrafficSeries,
)
from goldgate.production.storage.store import TraceEntry, TraceStore, hash_trace_id
from goldgate.production.trace import Measurement

START_TIMESTAMP = 1_767_225_600
TOOLS = ("search", "lookup", "calculate", "summarise", "email", "refund")
TOOL_WEIGHTS = (0.35, 0.25, 0.15, 0.12, 0.08, 0.05)
BATCH_SIZE = 50_000
TRIALS_PER_TASK = 10
Z_90 = 1.2816
Z_95 = 1.645


@dataclass(frozen=True)
class World:
    """The parameters of simulated traffic."""

    refusal_rate: float = 0.02
    error_rate: float = 0.01
    length_factor: float = 1.0
    cost_factor: float = 1.0
    latency_factor: float = 1.0
    latency_sigma: float = 0.6
    tail_latency_factor: float = 1.0
    """An additional factor on the latency of the slowest 10% of requests."""
    tool_weights: tuple[float, ...] = TOOL_WEIGHTS
    sigma: float = 0.4
    """The log-normal sigma of length, cost and token counts."""
    cycle: float = 0.0
    """The relative amplitude of the daily cycle in refusals, length, latency and cost."""
    hourly_sigma: float = 0.0
    """The sigma of a log-normal factor on the same four metrics, drawn for each hour."""


STEADY_PROFILES = {
    "steady": World(),
    "heavy tails (sigma 1.2)": World(sigma=1.2, latency_sigma=1.2),
    "daily cycle of 20%": World(cycle=0.2),
    "hours that wander by 10%": World(hourly_sigma=0.1),
}
SHIFTS = {
    "refusals 2% to 6%": ("refusal_rate", World(refusal_rate=0.06)),
    "length +20%": ("output_length", World(length_factor=1.2)),
    "rarest tool 5% to 10%": (
        "tool_mix",
        World(tool_weights=(*(weight * 0.9 / 0.95 for weight in TOOL_WEIGHTS[:5]), 0.1)),
    ),
    "rarest tool's weight doubled": ("tool_mix", World(tool_weights=(*TOOL_WEIGHTS[:5], 0.1))),
    "commonest tool's weight doubled": ("tool_mix", World(tool_weights=(0.7, *TOOL_WEIGHTS[1:]))),
    "p95 +50%, all slower": ("latency", World(latency_factor=1.5)),
    "p95 +50%, same median": ("latency", World(latency_sigma=0.6 + np.log(1.5) / Z_95)),
    "p95 +50%, slowest tenth": ("latency", World(tail_latency_factor=1.5)),
    "cost +20%": ("cost", World(cost_factor=1.2)),
}
"""For each shift, the signal that is expected to alert and the traffic profile after the shift."""


class SimulatedRequest(NamedTuple):
    """One row of the columns that `generate_requests` returns, in the same order."""

    timestamp: float
    refused: bool
    failed: bool
    tool_index: int
    length: float
    latency_ms: float
    cost: float
    input_tokens: float
    output_tokens: float


def generate_arrival_times(rng, hour_count):
    """Return the sorted timestamps of a Poisson process with a daily cycle."""
    minutes = np.arange(hour_count * 60)
    hourly_rates = 2600 - 2400 * np.cos(2 * np.pi * (minutes + 0.5) / 1440)
    arrival_minutes = np.repeat(minutes, rng.poisson(hourly_rates / 60))
    return np.sort(START_TIMESTAMP + (arrival_minutes + rng.random(len(arrival_minutes))) * MINUTE)


def generate_requests(rng, timestamps, profile):
    """Return one request for each of `timestamps`, as an array per field of `SimulatedRequest`."""
    count = len(timestamps)
    hour_indices = ((timestamps - START_TIMESTAMP) // HOUR).astype(int)

    def draw_time_factors():
        hourly_factors = rng.lognormal(0, profile.hourly_sigma, hour_indices.max() + 1)
        return hourly_factors[hour_indices] * (1 + profile.cycle * np.sin(2 * np.pi * timestamps / DAY))

    z_scores = rng.standard_normal(count)
    tail_factors = np.where(z_scores > Z_90, profile.tail_latency_factor, 1)
    latencies = 800 * np.exp(z_scores * profile.latency_sigma) * profile.latency_factor * tail_factors
    return {
        "timestamp": timestamps,
        "refused": rng.random(count) < profile.refusal_rate * draw_time_factors(),
        "failed": rng.random(count) < profile.error_rate,
        "tool_index": rng.choice(len(TOOLS), count, p=np.array(profile.tool_weights) / sum(profile.tool_weights)),
        "length": np.ceil(rng.lognormal(6, profile.sigma, count) * profile.length_factor * draw_time_factors()),
        "latency_ms": latencies * draw_time_factors(),
        "cost": rng.lognormal(-6, profile.sigma, count) * profile.cost_factor * draw_time_factors(),
        "input_tokens": np.ceil(rng.lognormal(6.5, profile.sigma, count)),
        "output_tokens": np.ceil(rng.lognormal(4.6, profile.sigma, count)),
    }


def iter_requests(columns):
    return map(SimulatedRequest, *(columns[name].tolist() for name in SimulatedRequest._fields), strict=True)


def aggregate_rows(columns, start_index, end_index):
    """Return the `Aggregate` of the rows of `columns` from `start_index` up to, but excluding, `end_index`."""
    rows = {name: column[start_index:end_index] for name, column in columns.items()}
    row_count = end_index - start_index
    aggregate = Aggregate(row_count, int(rows["failed"].sum()), row_count, int(rows["refused"].sum()))
    for name in ("length", "latency_ms", "cost", "input_tokens", "output_tokens"):
        bins, counts = np.unique(np.floor(np.log(rows[name]) * BINS_PER_E + 0.5).astype(int), return_counts=True)
        bin_counts = dict(zip(bins.tolist(), counts.tolist(), strict=True))
        setattr(aggregate, name, Histogram(bin_counts, float(rows[name].sum())))
    tool_counts = np.bincount(rows["tool_index"]).tolist()
    aggregate.tools = {TOOLS[tool_index]: {1: count} for tool_index, count in enumerate(tool_counts) if count}
    return aggregate


class SimulatedTraceSource:
    """A `TraceSource` over in-memory columns.

    Sources whose first `shared_row_count` rows are equal can share one `cache` of aggregates.
    """

    def __init__(self, columns, cache=None, shared_row_count=np.inf):
        self.columns = columns
        self.timestamps = columns["timestamp"]
        self.cache = {} if cache is None else cache
        self.shared_row_count = shared_row_count

    def series(self, until):
        trace_count = int(np.searchsorted(self.timestamps, until))
        if trace_count == 0:
            return []
        return [TrafficSeries("app", "model", trace_count, self.timestamps[0], self.timestamps[trace_count - 1])]

    def buckets(self, start, end, step, app=None):
        bucket_starts = range(max(start, START_TIMESTAMP), end + step, step)
        boundaries = np.searchsorted(self.timestamps, bucket_starts).tolist()
        for bucket_start, start_index, end_index in zip(bucket_starts, boundaries, boundaries[1:], strict=False):
            if start_index == end_index:
                continue
            cache = self.cache if end_index <= self.shared_row_count else {}
            if (start_index, end_index) not in cache:
                cache[start_index, end_index] = aggregate_rows(self.columns, start_index, end_index)
            yield Bucket("app", "model", bucket_start, cache[start_index, end_index])

    def examples(self, example_filter, limit):
        return []


def false_alerts(profile, seed, days=30, history=7):
    """Check `days` days of steady traffic every hour, after `history` days, and return the measure of each new alert.

    An alert is new if its signal did not alert at the previous check.
    """
    rng = np.random.default_rng(seed)
    hour_count = (history + days) * 24
    source = SimulatedTraceSource(generate_requests(rng, generate_arrival_times(rng, hour_count), profile))
    measures = []
    active_signals = set()
    for hour in range(history * 24, hour_count):
        alerts = detect_drift(source, DriftSettings(), until=START_TIMESTAMP + (hour + 1) * HOUR).alerts
        measures += [alert.measure for alert in alerts if alert.signal not in active_signals]
        active_signals = {alert.signal for alert in alerts}
    return measures


def count_detections(seed, trials, shifts=SHIFTS, history=7):
    """Count, for each of `shifts`, the trials in which one check detects it.

    The shift starts at a random time of day after `history` days, and the check runs 1,000 requests later.
    """
    rng = np.random.default_rng(seed)
    steady_columns = generate_requests(rng, generate_arrival_times(rng, (history + 2) * 24), World())
    timestamps = steady_columns["timestamp"]
    shift_times = START_TIMESTAMP + (history + rng.random(trials)) * DAY
    cache = {}
    detection_counts = Counter()
    for shift_index in np.searchsorted(timestamps, shift_times):
        for shift_name, (expected_signal, profile) in shifts.items():
            shifted_columns = generate_requests(rng, timestamps[shift_index : shift_index + 1000], profile)
            columns = {
                name: np.concatenate([column[:shift_index], shifted_columns[name]])
                for name, column in steady_columns.items()
            }
            source = SimulatedTraceSource(columns, cache, shared_row_count=shift_index)
            report = detect_drift(source, DriftSettings(), until=columns["timestamp"][-1] + 1)
            if any(alert.signal == expected_signal for alert in report.alerts):
                detection_counts[shift_name] += 1
    return detection_counts


def benchmark_false_alerts(options, pool):
    for name, profile in STEADY_PROFILES.items():
        month_count = options.months if name == "steady" else options.other_months
        monthly_alerts = pool.starmap(false_alerts, [(profile, options.seed + month) for month in range(month_count)])
        if not monthly_alerts:
            continue
        measure_counts = Counter(measure for alerts in monthly_alerts for measure in alerts)
        noisy_month_count = sum(len(alerts) > 1 for alerts in monthly_alerts)
        print(
            f"{name}: {measure_counts.total()} false alerts in {month_count} months; {noisy_month_count} had over one"
        )
        print(f"  {dict(measure_counts)}", flush=True)


def benchmark_detection(options, pool):
    tasks = [(options.seed + 1000 + index, TRIALS_PER_TASK) for index in range(options.trials // TRIALS_PER_TASK)]
    if not tasks:
        return
    detection_counts = sum(pool.starmap(count_detections, tasks), Counter())
    trial_count = len(tasks) * TRIALS_PER_TASK
    for name in SHIFTS:
        print(f"{name}: detected in {detection_counts[name] / trial_count:.1%} of {trial_count} trials")


def generate_log_lines(trace_count, day_count):
    """Yield JSON lines of about 800 bytes with random ids and ISO timestamps, from two apps with two models each."""
    rng = np.random.default_rng(0)
    text = "Your order left our warehouse on Monday, and the carrier expects to deliver it within 3 days. " * 60
    refusal = "I'm sorry, but I can't help with that."
    for batch_start in range(0, trace_count, BATCH_SIZE):
        indices = np.arange(batch_start, min(batch_start + BATCH_SIZE, trace_count))
        timestamps = START_TIMESTAMP + indices * (day_count * DAY / trace_count)
        iso_timestamps = np.datetime_as_string((timestamps * 1000).astype("datetime64[ms]"), timezone="UTC").tolist()
        for index, request in enumerate(iter_requests(generate_requests(rng, timestamps, World()))):
            trace = {
                "id": str(uuid.UUID(bytes=rng.bytes(16))),
                "timestamp": iso_timestamps[index],
                "app": f"app{index % 2}",
                "model": f"model{index // 2 % 2}",
                "input": f"Where is order {index}? Write to ann@example.com.",
                "output": refusal if request.refused else f"{index}. {text}"[: int(request.length)],
                "latency_ms": request.latency_ms,
                "cost": request.cost,
                "input_tokens": int(request.input_tokens),
                "output_tokens": int(request.output_tokens),
                "tool_calls": [{"name": TOOLS[request.tool_index], "arguments": {"order": index}}],
            }
            if request.failed:
                trace["error"] = "timeout"
            yield json.dumps(trace) + "\n"


def measure_command(home, *arguments):
    """Run a Goldgate command on the store `home`, and return its wall seconds, CPU seconds and peak megabytes."""
    env = os.environ | {"GOLDGATE_HOME": str(home)}
    start_time = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "goldgate", *arguments], env=env, stdout=subprocess.DEVNULL)
    _, wait_status, usage = os.wait4(process.pid, 0)
    exit_code = os.waitstatus_to_exitcode(wait_status)
    assert exit_code in (0, 100), f"`goldgate {arguments[0]}` exited with code {exit_code}."
    return time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def write_log(path, trace_count, day_count):
    with path.open("w") as file:
        file.writelines(generate_log_lines(trace_count, day_count))


def build_trace_entry(index, request):
    measurement = Measurement(
        id=f"trace-{index}",
        timestamp=request.timestamp,
        app=f"app{index % 2}",
        model=f"model{index // 2 % 2}",
        failed=request.failed,
        refused=request.refused,
        length=int(request.length),
        latency_ms=request.latency_ms,
        input_tokens=int(request.input_tokens),
        output_tokens=int(request.output_tokens),
        cost=request.cost,
        tools=(TOOLS[request.tool_index],),
    )
    return TraceEntry(measurement, hash_trace_id(measurement.id), content=None)


def populate_store(home, trace_count, day_count):
    """Write traces directly to the store, as `ingest` would but without a log file of several gigabytes.

    The last 1,000 requests of each app and model cost 20% more.
    """
    rng = np.random.default_rng(0)
    start_time = time.process_time()
    with TraceStore(home) as store:
        for batch_start in range(0, trace_count, BATCH_SIZE):
            batch_end = batch_start + BATCH_SIZE
            indices = np.arange(batch_start, min(batch_end, trace_count))
            columns = generate_requests(rng, START_TIMESTAMP + indices * (day_count * DAY / trace_count), World())
            columns["cost"] *= np.where(indices >= trace_count - 4000, 1.2, 1)
            requests = enumerate(iter_requests(columns), batch_start)
            store.write([build_trace_entry(index, request) for index, request in requests])
            if batch_end % 2_000_000 == 0:
                print(f"stored {batch_end:,} after {time.process_time() - start_time:.0f} s of CPU", flush=True)


def call_in_subprocess(function, *arguments):
    """Call `function` in a separate process, because a timed child inherits the peak memory of this one."""
    process = multiprocessing.Process(target=function, args=arguments)
    process.start()
    process.join()


def benchmark_ingest(trace_count, day_count):
    with tempfile.TemporaryDirectory() as directory:
        log_path = Path(directory, "log.jsonl")
        home = Path(directory, "home")
        call_in_subprocess(write_log, log_path, trace_count, day_count)
        seconds, cpu_seconds, megabytes = measure_command(home, "ingest", str(log_path))
        bytes_per_trace = (home / "traces.db").stat().st_size / trace_count
        print(
            f"ingest {trace_count:,}: {trace_count / seconds:,.0f} per second"
            f" ({trace_count / cpu_seconds:,.0f} per CPU second), {megabytes:.0f} MB,"
            f" {bytes_per_trace:.0f} bytes per trace on disk",
            flush=True,
        )


def benchmark_drift_command(trace_count, day_count):
    with tempfile.TemporaryDirectory() as home:
        call_in_subprocess(populate_store, home, trace_count, day_count)
        seconds, cpu_seconds, megabytes = min(measure_command(home, "drift") for _ in range(3))
        print(f"drift {trace_count:,}: {seconds:.2f} s ({cpu_seconds:.2f} s of CPU), {megabytes:.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--months", type=int, default=20, help="months of the default steady traffic to simulate")
    parser.add_argument("--other-months", type=int, default=3, help="months of each other steady profile to simulate")
    parser.add_argument("--trials", type=int, default=300, help="trials per shift")
    parser.add_argument("--seed", type=int, default=0, help="first random seed of the simulations")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="worker processes for the simulations")
    parser.add_argument("--traces", type=int, nargs="*", default=[100_000, 1_000_000], help="log sizes for `ingest`")
    parser.add_argument("--stored", type=int, default=10_000_000, help="traces in the store on which `drift` is timed")
    parser.add_argument("--days", type=float, default=7, help="days that each log and the store span")
    options = parser.parse_args()
    for trace_count in options.traces:
        benchmark_ingest(trace_count, options.days)
    if options.stored:
        benchmark_drift_command(options.stored, options.days)
    with multiprocessing.Pool(options.jobs) as pool:
        benchmark_false_alerts(options, pool)
        benchmark_detection(options, pool)


if __name__ == "__main__":
    main()
