"""Decides whether a measure has shifted, which requires both statistical significance and a material size."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from goldgate.production.drift.report import Reading
from goldgate.production.drift.signals import Measure
from goldgate.production.settings import DriftSettings
from goldgate.stats.samples import FloatArray
from goldgate.stats.shifts import (
    MIN_VALUE_COUNT,
    BaselineWindow,
    compute_shift_z_score,
    find_earlier_level,
    find_onset,
    find_window_start,
    select_baseline,
)

_SIDE_WINDOW_STRICTNESS = 20
_FALL_STRICTNESS = 20
"""Random variation lowers a share as often as it raises one, and a decrease is less urgent."""


@dataclass(frozen=True)
class Shift:
    measure: Measure
    before: float
    after: float
    onset_index: int
    """The index of the slice in which the shift began."""
    z_score: float

    @property
    def p_value(self) -> float:
        return math.erfc(abs(self.z_score) / math.sqrt(2)) / 2


def widen_window(counts: FloatArray, start_index: int, value_count: float) -> int:
    """Return the first slice index of a window that includes `start_index` and holds `value_count` values.

    The window never holds more than half of all values.
    """
    return max(min(start_index, find_window_start(counts, value_count)), find_window_start(counts, counts.sum() / 2))


def evaluate_measure(
    measure: Measure, start_index: int, recent_index: int, settings: DriftSettings
) -> tuple[Reading, Shift | None]:
    """Return the reading of `measure`, and its shift if there is one.

    `start_index` is the first slice of the configured window, and `recent_index` that of the window widened for low
    traffic.
    """
    series = measure.series
    counts = series.sums[0]
    slice_indexes = np.arange(len(counts))
    window_index = widen_window(counts, start_index, measure.window_size)
    baseline_count = counts[:window_index].sum()
    window_count = counts[window_index:].sum()
    # A field that is no longer logged must not be judged by old values. Scores are sparse, and come late.
    is_stale = measure.signal != "score" and not counts[recent_index:].any()
    if is_stale or min(baseline_count, window_count) < MIN_VALUE_COUNT:
        before = measure.compute_value(slice_indexes < window_index) if baseline_count >= MIN_VALUE_COUNT else None
        return Reading(measure.signal, measure.name, measure.unit, before=before, after=None), None

    first_index, last_index = find_earlier_level(series)
    if counts[first_index : min(last_index, window_index)].sum() < MIN_VALUE_COUNT:
        first_index, last_index = 0, len(counts)
    baseline = select_baseline(
        series, (first_index <= slice_indexes) & (slice_indexes < min(last_index, window_index)), window_index
    )
    before = measure.compute_value(baseline.slices)
    after = measure.compute_value(slice_indexes >= window_index)

    windows = _list_test_windows(counts, start_index, window_index, measure.window_size)
    if last_index < window_index and measure.is_material(
        before, after
    ):  # a small shift that has lasted, and is still going on
        windows.setdefault(find_window_start(counts, counts[last_index:].sum() / 2), _SIDE_WINDOW_STRICTNESS)
    shifts = (
        _test_window(
            measure,
            baseline,
            before,
            start_index=candidate_index,
            p_value=settings.false_alarm / measure.strictness / strictness,
        )
        for candidate_index, strictness in windows.items()
        if counts[candidate_index:].sum() >= MIN_VALUE_COUNT
    )
    shift = max(filter(None, shifts), key=lambda shift: abs(shift.z_score), default=None)
    after = shift.after if shift else after
    return Reading(measure.signal, measure.name, measure.unit, before=before, after=after, moved=bool(shift)), shift


def _list_test_windows(counts: FloatArray, start_index: int, window_index: int, size: int) -> dict[int, float]:
    """Return each window's first slice index and strictness. In heavy traffic, a full hour would dilute a new shift."""
    sizes = [size / 4, *(size * 4**power for power in range(1, 6))]
    side_indexes = {
        max(candidate_index, window_index)
        for candidate_index in (
            start_index,
            window_index,
            *(find_window_start(counts, value_count) for value_count in sizes),
        )
    }
    return dict.fromkeys(sorted(side_indexes), _SIDE_WINDOW_STRICTNESS) | {
        max(find_window_start(counts, size), window_index): 1
    }


def _test_window(
    measure: Measure, baseline: BaselineWindow, before: float, *, start_index: int, p_value: float
) -> Shift | None:
    z_score = compute_shift_z_score(measure.series, baseline, start_index)
    if z_score < 0 and measure.signal in ("refusal_rate", "tool_mix"):
        p_value /= _FALL_STRICTNESS
    if abs(z_score) < -NormalDist().inv_cdf(p_value):
        return None
    slice_indexes = np.arange(len(baseline.slices))

    def is_material_change(value: float) -> bool:
        return (value - before) * z_score > 0 and measure.is_material(before, value)

    after = measure.compute_value(slice_indexes >= start_index)
    if not is_material_change(after):
        return None
    onset_index = find_onset(measure.series, baseline, start_index)
    if onset_index > start_index:
        value_since_onset = measure.compute_value(slice_indexes >= onset_index)
        if is_material_change(value_since_onset):
            after = value_since_onset
    return Shift(measure, before=before, after=after, onset_index=onset_index, z_score=z_score)
