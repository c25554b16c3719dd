"""The measures of each drift signal, computed from buckets."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, TypedDict

import numpy as np

from goldgate.production.drift.report import Signal, Unit
from goldgate.production.settings import DriftSettings
from goldgate.production.storage.aggregate import (
    BINS_PER_E,
    HOUR,
    ZERO_BIN,
    Aggregate,
    Bucket,
    Histogram,
    Moments,
    Quantity,
)
from goldgate.stats.samples import BoolArray, FloatArray, IntArray
from goldgate.stats.shifts import MeasureSeries

_MAX_TOOLS = 100
_MAX_CALLS_PER_TRACE = 20  # so that one runaway loop does not count as drift
_TAIL_SHARE = 0.025
_QUANTITY_DESCRIPTIONS: dict[Quantity, tuple[Signal, str, Unit]] = {
    "length": ("output_length", "output length", "characters"),
    "latency_ms": ("latency", "latency", "ms"),
    "cost": ("cost", "cost", "dollars"),
    "input_tokens": ("cost", "input tokens", "tokens"),
    "output_tokens": ("cost", "output tokens", "tokens"),
}


class ExampleConditions(TypedDict, total=False):
    """The fields of `ExampleFilter` that select a measure's example traces."""

    refused: bool
    failed: bool
    unanswered: bool
    tool: str
    quantity: Quantity
    score: str
    low: float
    high: float


@dataclass(frozen=True)
class Measure:
    """`series` is tested for a shift. `compute_value` gives the reported value, whose change must be material."""

    signal: Signal
    name: str
    unit: Unit
    series: MeasureSeries
    compute_value: Callable[[BoolArray], float]
    """Takes a mask of the slices."""
    is_material: Callable[[float, float], bool]
    """Takes the values before and after the change."""
    example_conditions: ExampleConditions = field(default_factory=lambda: ExampleConditions())
    strictness: float = 1.0
    """Divides the p-value threshold. Most measures have surplus power, so more of the error rate goes to rare tools."""
    window_size: int = 1000
    """The number of values that a window is widened to hold."""
    is_secondary: bool = False
    """Whether it is reported only when no other measure of its signal moved."""
    subject: str | None = None
    """The field that it is computed from, if that differs from `name`."""


class Timeline:
    """Buckets as time slices in chronological order. Buckets of several models with the same start form one slice."""

    def __init__(self, buckets: Sequence[Bucket]) -> None:
        self.buckets = sorted(buckets, key=lambda bucket: (bucket.start, bucket.model))
        self.parts = [bucket.aggregate for bucket in self.buckets]
        self.starts, self.slice_indexes = np.unique([bucket.start for bucket in self.buckets], return_inverse=True)
        self.hours = self.starts // HOUR
        self.traces = self.sum_by_slice([part.traces for part in self.parts])
        # Only the counters, since merging the histograms is slow.
        self.totals = Aggregate(
            traces=int(self.traces.sum()),
            errors=sum(part.errors for part in self.parts),
            answers=sum(part.answers for part in self.parts),
            refusals=sum(part.refusals for part in self.parts),
            tool_only_traces=sum(part.tool_only_traces for part in self.parts),
        )

    def sum_by_slice(self, values: Sequence[float]) -> FloatArray:
        return np.bincount(self.slice_indexes, values, len(self.starts)).astype(float)

    def count_by_slice(self, counts: Sequence[dict[int, int]]) -> tuple[IntArray, FloatArray]:
        """Return the sorted keys of `counts`, and a matrix with a row per slice and a column per key."""
        keys = np.fromiter(chain.from_iterable(counts), np.int64)
        values = np.fromiter(chain.from_iterable(map(dict.values, counts)), np.int64)
        unique_keys = np.array(sorted(set().union(*counts)))
        cells = np.repeat(self.slice_indexes, list(map(len, counts))) * len(unique_keys) + np.searchsorted(
            unique_keys, keys
        )
        table = np.bincount(cells, values, len(self.starts) * len(unique_keys))
        return unique_keys, table.reshape(len(self.starts), -1).astype(float)

    def build_rate_series(self, counts: FloatArray, hits: FloatArray) -> MeasureSeries:
        return MeasureSeries(self.hours, np.array([counts, hits, hits]), binary=True)

    def build_mean_series(self, counts: FloatArray, table: FloatArray, values: FloatArray) -> MeasureSeries:
        return MeasureSeries(self.hours, np.array([counts, table @ values, table @ values**2]))


def build_measures(timeline: Timeline, settings: DriftSettings) -> Iterator[Measure]:
    """Yield the measures for which `timeline` has values. Within a signal, the most readable measure comes first."""
    has_moved = _make_odds_test(settings)

    def has_risen(before: float, after: float) -> bool:
        return after > before and has_moved(before, after)

    def build_rate_measure(
        signal: Signal,
        name: str,
        totals: FloatArray,
        hits: FloatArray,
        *,
        is_material: Callable[[float, float], bool],
        conditions: ExampleConditions,
        strictness: float = 4,
    ) -> Measure:
        series = timeline.build_rate_series(totals, hits)
        return _build_mean_measure(
            signal, name, "share", series, is_material=is_material, example_conditions=conditions, strictness=strictness
        )

    parts = timeline.parts
    refusals = timeline.sum_by_slice([part.refusals for part in parts])
    if timeline.totals.refusal_rate is not None:
        outputs = timeline.sum_by_slice([part.answers for part in parts])
        yield build_rate_measure(
            "refusal_rate", "refusal rate", outputs, refusals, is_material=has_moved, conditions={"refused": True}
        )
    elif timeline.totals.refusals:  # without output text, only a finish reason shows a refusal
        name = "share of traces flagged as refusals"
        yield build_rate_measure(
            "refusal_rate", name, timeline.traces, refusals, is_material=has_moved, conditions={"refused": True}
        )
    errors = timeline.sum_by_slice([part.errors for part in parts])
    yield build_rate_measure(
        "error_rate", "error rate", timeline.traces, errors, is_material=has_risen, conditions={"failed": True}
    )

    if length := _build_distribution(timeline, "length"):
        yield from length.build_central_measures(settings.length_change)
        yield length.build_tail_measure(0.95, 2.5 * settings.length_change, is_secondary=True)
        yield length.build_tail_measure(0.05, 2.5 * settings.length_change, is_secondary=True)
    # A request that ends with neither an output nor an error is in none of the measures above.
    no_output = timeline.sum_by_slice([part.no_output_traces for part in parts])
    if no_output.any():
        name = "share of traces with no output"
        yield build_rate_measure(
            "output_length",
            name,
            timeline.traces,
            no_output,
            is_material=has_risen,
            conditions={"unanswered": True},
            strictness=10,
        )
    yield from _build_tool_measures(timeline, settings)
    if latency := _build_distribution(timeline, "latency_ms"):
        yield latency.build_median_measure(settings.latency_change)
        yield latency.build_tail_measure(0.95, settings.latency_change)
    for quantity in ("cost", "input_tokens", "output_tokens"):
        if distribution := _build_distribution(timeline, quantity):
            yield from distribution.build_central_measures(settings.cost_change)
    yield from _build_score_measures(timeline, settings)


def _build_mean_measure(signal: Signal, name: str, unit: Unit, series: MeasureSeries, **options: Any) -> Measure:
    """Return a measure whose value is the mean of `series`. `options` are the other fields of `Measure`."""

    def compute_mean(slices: BoolArray) -> float:
        return float(series.sums[1] @ slices / (series.sums[0] @ slices))

    return Measure(signal, name, unit, series, compute_value=compute_mean, **options)


def _make_ratio_test(min_change: float, floor: float = 0.0) -> Callable[[float, float], bool]:
    return lambda before, after: abs(after - before) > max(min_change * min(before, after), floor)


def _make_odds_test(settings: DriftSettings) -> Callable[[float, float], bool]:
    """Return a test of the change in odds, so that 95% to 90% counts as much as 5% to 10%."""
    has_odds_changed = _make_ratio_test(settings.rate_change)
    return lambda before, after: (
        abs(after - before) >= settings.rate_points and has_odds_changed(before * (1 - after), after * (1 - before))
    )


def _build_tool_measures(timeline: Timeline, settings: DriftSettings) -> Iterator[Measure]:
    """Yield the measures of each tool. The unit is a trace, because the calls within one are not independent."""
    trace_counts: Counter[str] = Counter()
    for part in timeline.parts:
        for name, counts in part.tools.items():
            trace_counts[name] += sum(counts.values())
    names = sorted(trace_counts, key=lambda name: (-trace_counts[name], name))[:_MAX_TOOLS]
    strictness = max(1.0, len(names) / 6)
    if timeline.totals.tool_only_traces:  # a source that reports tool names without output also reports their absence
        known_counts = timeline.traces
    else:
        known_counts = timeline.sum_by_slice([part.known_tool_traces for part in timeline.parts])
    for name in names:
        build_measure = partial(
            _build_mean_measure, "tool_mix", subject="tool calls", example_conditions={"tool": name}
        )
        call_counts, table = timeline.count_by_slice([part.tools.get(name, {}) for part in timeline.parts])
        caller_counts = table.sum(axis=1)
        totals = np.maximum(known_counts, caller_counts)  # failed traces may have calls
        series = timeline.build_rate_series(totals, caller_counts)
        yield build_measure(
            f"use of `{name}`", "share", series, is_material=_make_odds_test(settings), strictness=strictness
        )
        if call_counts[-1] > 1:
            series = timeline.build_mean_series(
                totals, table, np.minimum(call_counts, _MAX_CALLS_PER_TRACE).astype(float)
            )
            is_material = _make_ratio_test(settings.rate_change, settings.rate_points)
            yield build_measure(
                f"calls of `{name}` a request",
                "calls",
                series,
                is_material=is_material,
                strictness=100 * strictness,
                is_secondary=True,
            )


def format_score_name(name: str) -> str:
    return f"score `{name}`"


def _build_score_measures(timeline: Timeline, settings: DriftSettings) -> Iterator[Measure]:
    def has_fallen(before: float, after: float) -> bool:
        return before - after >= settings.score_drop

    for name in sorted({name for part in timeline.parts for name in part.scores}):
        part_moments = (part.scores.get(name) or Moments() for part in timeline.parts)
        rows = zip(*((moments.count, moments.total, moments.squares) for moments in part_moments), strict=True)
        series = MeasureSeries(timeline.hours, np.array([timeline.sum_by_slice(row) for row in rows]))
        yield _build_mean_measure(
            "score",
            format_score_name(name),
            "score",
            series,
            is_material=has_fallen,
            example_conditions={"score": name},
            strictness=5,
            window_size=100,
        )


def _build_distribution(timeline: Timeline, quantity: Quantity) -> _Distribution | None:
    """Return the distribution of `quantity`, or None if no trace has it."""
    histograms: list[Histogram] = [getattr(part, quantity) for part in timeline.parts]
    if not any(histogram.bins for histogram in histograms):
        return None
    bins, table = timeline.count_by_slice([histogram.bins for histogram in histograms])
    totals = timeline.sum_by_slice([histogram.total for histogram in histograms])
    return _Distribution(timeline, quantity, bins=bins, table=table, totals=totals)


@dataclass(frozen=True)
class _Distribution:
    """The histograms of one quantity. `table` has a row per slice, and a column for each of `bins`."""

    timeline: Timeline
    quantity: Quantity
    bins: IntArray
    table: FloatArray
    totals: FloatArray

    def build_central_measures(self, min_change: float) -> Iterator[Measure]:
        """Yield the mean, which determines the bill, and the median, which is robust to a heavy tail."""
        counts = self.table.sum(axis=1)
        values = np.exp(self.bins / BINS_PER_E)
        capped_values = np.minimum(values, 4 * values[self._find_quantile_column(0.99)])
        series = self.timeline.build_mean_series(counts, self.table, capped_values)
        yield self._build_measure(
            "mean", series, lambda slices: float(self.totals @ slices / (counts @ slices)), min_change
        )
        yield self.build_median_measure(min_change, is_secondary=True)

    def build_median_measure(self, min_change: float, *, is_secondary: bool = False) -> Measure:
        """Return the median, tested as the mean logarithm, which has more power than counting values above it."""
        floor = min(self.bins[self.bins > ZERO_BIN], default=0) - BINS_PER_E
        low = self.bins[self._find_quantile_column(0.005)] - BINS_PER_E
        high = self.bins[self._find_quantile_column(0.995)] + BINS_PER_E
        logarithms = np.maximum(np.clip(self.bins, low, high), floor) / BINS_PER_E
        series = self.timeline.build_mean_series(self.table.sum(axis=1), self.table, logarithms)
        return self._build_measure(
            "p50", series, partial(self._compute_quantile, 0.5), min_change, is_secondary=is_secondary
        )

    def build_tail_measure(self, share: float, min_change: float, *, is_secondary: bool = False) -> Measure:
        """Return the quantile at `share`, tested as the share of values above a tail edge of the older traffic."""
        counts = self.table.sum(axis=1)
        cumulative_counts = np.cumsum(counts)
        older_slice_count = int(np.searchsorted(cumulative_counts, cumulative_counts[-1] / 2)) + 1
        if share > 0.5:
            first_column = self._find_quantile_column(1 - _TAIL_SHARE, older_slice_count) + 1
        else:
            first_column = self._find_quantile_column(_TAIL_SHARE, older_slice_count)
        series = self.timeline.build_rate_series(counts, self.table[:, first_column:].sum(axis=1))
        compute_value = partial(self._compute_quantile, share)
        return self._build_measure(f"p{share * 100:.0f}", series, compute_value, min_change, is_secondary=is_secondary)

    def _find_quantile_column(self, share: float, slice_count: int | None = None) -> int:
        cumulative_counts = np.cumsum(self.table[:slice_count].sum(axis=0))
        return int(np.searchsorted(cumulative_counts, share * cumulative_counts[-1]))

    def _compute_quantile(self, share: float, slices: BoolArray) -> float:
        counts = zip(self.bins.tolist(), (slices @ self.table).tolist(), strict=True)
        return Histogram({bin_index: count for bin_index, count in counts if count}).quantile(share) or 0.0

    def _build_measure(
        self,
        statistic: str,
        series: MeasureSeries,
        compute_value: Callable[[BoolArray], float],
        min_change: float,
        *,
        is_secondary: bool = False,
    ) -> Measure:
        signal, label, unit = _QUANTITY_DESCRIPTIONS[self.quantity]
        return Measure(
            signal=signal,
            name=f"{statistic} {label}",
            unit=unit,
            series=series,
            compute_value=compute_value,
            is_material=_make_ratio_test(min_change),
            example_conditions={"quantity": self.quantity},
            strictness=10 if series.binary else 100,
            is_secondary=is_secondary,
            subject=label,
        )
