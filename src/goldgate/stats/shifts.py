"""Detects shifts in a measure over time, in traffic whose values are not independent.

A series is divided into consecutive time slices. Every function works on each slice's count, sum and sum of squares.
"""

import math
from dataclasses import dataclass

import numpy as np

from goldgate.stats.samples import BoolArray, FloatArray, IntArray

MIN_VALUE_COUNT = 30
_SIGNIFICANT_Z = 5.0  # a z that chance does not reach, even in a search over every slice
_MIN_LEVEL_SHARE = 0.2  # a level with a smaller share of the history is discarded
_EPSILON = 1e-12


@dataclass(frozen=True)
class MeasureSeries:
    """`sums` has three rows (count, total, squares) and a column for each slice. `hours` count from 1970."""

    hours: IntArray
    sums: FloatArray
    binary: bool = False


@dataclass(frozen=True)
class BaselineWindow:
    """The reference slices. `excess_variance` is the variance of an hour's true mean, beyond sampling error."""

    slices: BoolArray
    sums: FloatArray
    excess_variance: float = 0.0
    hourly_count: float = 0.0

    @property
    def mean(self) -> float:
        return float(self.sums[1] / self.sums[0])


def _compute_variance(sums: FloatArray) -> FloatArray:
    count = np.maximum(sums[0], 1)
    return np.asarray(np.maximum(sums[2] - sums[1] ** 2 / count, 0) / np.maximum(count - 1, 1))


def _compute_sampling_variance(before: FloatArray, after: FloatArray) -> FloatArray:
    """Return the variance of the difference of means: the larger of Welch's and the pooled estimate.

    Skewed values can make either one too small.
    """
    first, second = np.maximum(before[0], 1), np.maximum(after[0], 1)
    welch = _compute_variance(before) / first + _compute_variance(after) / second
    larger = np.maximum(welch, _compute_variance(before + after) * (1 / first + 1 / second))
    return np.asarray(
        larger + _EPSILON * (before[2] + after[2]) / (first + second) + _EPSILON**2
    )  # rounding is no evidence


def _compute_log_likelihood(sums: FloatArray) -> FloatArray:
    counts = np.array([sums[1], sums[0] - sums[1]])
    return np.asarray((counts * np.log(np.maximum(counts, _EPSILON) / np.maximum(sums[0], 1))).sum(axis=0))


def compute_z_score(before: FloatArray, after: FloatArray, *, binary: bool) -> FloatArray:
    """Return z, positive for an increase. If `binary`, it is the signed root of G, which is valid for rare events."""
    difference = after[1] / np.maximum(after[0], 1) - before[1] / np.maximum(before[0], 1)
    if binary:
        gain = (
            _compute_log_likelihood(before) + _compute_log_likelihood(after) - _compute_log_likelihood(before + after)
        )
        return np.asarray(np.sign(difference) * np.sqrt(2 * np.maximum(gain, 0)))
    return np.asarray(difference / np.sqrt(_compute_sampling_variance(before, after)))


def compute_shift_z_score(series: MeasureSeries, baseline: BaselineWindow, start: int) -> float:
    """Return the z-score of the slices from `start` on, deflated by the baseline's excess variance."""
    window = series.sums[:, start:].sum(axis=1)
    z = float(compute_z_score(baseline.sums, window, binary=series.binary))
    if not baseline.excess_variance:
        return z
    # A burst has more weight in a short window.
    excess_variance = baseline.excess_variance * max(1.0, baseline.hourly_count / window[0])
    if series.binary:  # a rate varies multiplicatively, so it deviates more towards 0.5 than away from it
        excess_variance *= float(
            np.clip(_compute_variance(window) / (_compute_variance(baseline.sums) + _EPSILON), 1, 4)
        )
    return z / math.sqrt(1 + excess_variance / float(_compute_sampling_variance(baseline.sums, window)))


def _aggregate_by_hour(series: MeasureSeries, slices: BoolArray) -> tuple[IntArray, FloatArray]:
    mask = slices & (series.sums[0] > 0)
    hours, first_indexes = np.unique(series.hours[mask], return_index=True)
    return hours, np.add.reduceat(series.sums[:, mask], first_indexes, axis=1)


def _estimate_excess_variance(sums: FloatArray, groups: IntArray | None = None) -> float:
    """Return the DerSimonian-Laird between-hour variance around each group's mean, minus a 3-sigma chance bound."""
    groups = np.zeros(sums.shape[1], np.int64) if groups is None else groups
    counts, totals, squares = sums
    sizes = np.bincount(groups, counts)
    degrees_of_freedom = len(counts) - np.count_nonzero(sizes)
    if degrees_of_freedom < 2:
        return 0.0
    fitted = np.bincount(groups, totals)[groups] / sizes[groups]
    between = counts @ (totals / counts - fitted) ** 2
    within_degrees = counts.sum() - len(counts)
    within = (squares - totals**2 / counts).sum() / within_degrees if within_degrees else between
    chance = max(within, 0) * (degrees_of_freedom + 3 * math.sqrt(2 * degrees_of_freedom))
    return float(max(between - chance, 0) / (counts.sum() - counts @ (counts / sizes[groups])))


def _exclude_incidents(series: MeasureSeries, slices: BoolArray) -> BaselineWindow:
    """Return a baseline without outlier hours, so that a past outage neither masks a shift nor causes a false one."""
    hours, sums = _aggregate_by_hour(series, slices)
    excess_variance = _estimate_excess_variance(sums)
    if excess_variance and len(hours) >= 5:
        means = sums[1] / sums[0]
        deviations = means - np.median(means)
        z = compute_z_score(sums.sum(axis=1, keepdims=True) - sums, sums, binary=series.binary)
        is_outlier = (z * np.sign(deviations) > _SIGNIFICANT_Z) & (
            abs(deviations) > _SIGNIFICANT_Z * 1.4826 * np.median(abs(deviations))
        )
        slices = slices & ~np.isin(series.hours, hours[is_outlier])
        sums = sums[:, ~is_outlier]
        excess_variance = _estimate_excess_variance(sums)
    return BaselineWindow(slices, sums.sum(axis=1), excess_variance, float(sums[0].mean()))


def select_baseline(series: MeasureSeries, slices: BoolArray, window: int) -> BaselineWindow:
    """Return the baseline for the slices from `window` on. With a daily cycle, use the same hours of earlier days."""
    hours, sums = _aggregate_by_hour(series, slices)
    excess_variance = _estimate_excess_variance(sums)
    if excess_variance and len(hours) - len(np.unique(hours % 24)) >= 12:
        same_hours = slices & np.isin(series.hours % 24, series.hours[window:] % 24)
        residual_variance = _estimate_excess_variance(sums, hours % 24)
        if (
            residual_variance < excess_variance / 2
            and series.sums[0, same_hours].sum() >= series.sums[0, window:].sum()
        ):
            sums = _aggregate_by_hour(series, same_hours)[1]
            return BaselineWindow(
                same_hours,
                sums.sum(axis=1),
                max(residual_variance, _estimate_excess_variance(sums)),
                float(sums[0].mean()),
            )
    return _exclude_incidents(series, slices)


def find_earlier_level(series: MeasureSeries) -> tuple[int, int]:
    """Return the half-open slice range of the level before the most significant lasting change.

    Without such a change the range extends to the end. This keeps a shift that began hours ago out of its own
    baseline.
    """
    first = 0
    slice_indexes = np.arange(len(series.hours))
    for _ in range(3):
        before = np.cumsum(series.sums[:, first:], axis=1)
        after = before[:, -1:] - before
        has_enough_values = np.minimum(before[0], after[0]) >= MIN_VALUE_COUNT
        z = np.where(has_enough_values, abs(compute_z_score(before, after, binary=series.binary)), 0.0)
        best = int(z.argmax())
        if z[best] < _SIGNIFICANT_Z:
            break
        split = first + best + 1
        old = _exclude_incidents(series, (first <= slice_indexes) & (slice_indexes < split))
        new = _exclude_incidents(series, slice_indexes >= split)
        if abs(compute_z_score(old.sums, new.sums, binary=series.binary)) < _SIGNIFICANT_Z:
            break
        if (new.mean - old.mean) ** 2 < 6 * max(old.excess_variance, new.excess_variance):
            break
        if before[0, best] >= _MIN_LEVEL_SHARE * before[0, -1]:
            return first, split
        first = split
    return first, len(slice_indexes)


def find_onset(series: MeasureSeries, baseline: BaselineWindow, start: int) -> int:
    """Return the index of the slice in which the shift seen from `start` on most likely began."""
    window = series.sums[:, start:].sum(axis=1)
    step = window[1] / window[0] - baseline.mean
    gains = np.cumsum(((series.sums[1] - series.sums[0] * (baseline.mean + step / 2)) * step)[::-1])
    # Going back in time, stop once the old level is significant, or an earlier incident would be taken for the start.
    past_onset = np.maximum.accumulate(gains) - gains > 15 * _compute_variance(baseline.sums + window)
    past_onset[: len(gains) - start] = False
    return len(gains) - 1 - int(gains[: int(past_onset.argmax()) if past_onset.any() else None].argmax())


def find_window_start(counts: FloatArray, target_count: float) -> int:
    """Return the index of the slice from which the count to the end is closest to `target_count`."""
    return int(abs(np.cumsum(counts[::-1])[::-1] - target_count).argmin())
