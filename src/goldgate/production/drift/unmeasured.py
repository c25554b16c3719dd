"""Finds the signals that a drift check could not measure."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from goldgate.production.drift.report import Reading, UnmeasuredSignal
from goldgate.production.drift.signals import Measure, Timeline, format_score_name
from goldgate.production.settings import OnlineSettings
from goldgate.production.storage.aggregate import MINUTE
from goldgate.stats.samples import FloatArray

ALL_SCORES = "online scores"

_SCORING_DELAY_SECONDS = 10 * MINUTE
_MIN_EXPECTED_VALUES = 20
_MIN_MISSED_SCORES = 5
_MIN_SCORE_COVERAGE = 0.25
_MIN_FIELD_COVERAGE = 0.1
_OLD_VERSION_SUFFIX = re.compile(r"@[0-9a-f]{8}$")


@dataclass(frozen=True)
class ExpectedScores:
    """`checks` maps an app to the name of each check that has scored it, and to whether it is still in the suite."""

    online: OnlineSettings = field(default_factory=OnlineSettings)
    checks: Mapping[str, Mapping[str, bool]] = field(default_factory=dict)

    def is_removed(self, app: str, name: str) -> bool:
        """Return whether the score belongs to a removed check, or to an earlier version of a check."""
        return not self.checks.get(app, {}).get(name, not _OLD_VERSION_SUFFIX.search(name))

    def is_configured(self, app: str) -> bool:
        return bool(self.online.suite or app in self.online.apps)

    def find_missing(self, app: str, scored_names: Collection[str]) -> Iterator[UnmeasuredSignal]:
        """Yield the configured scores of `app` that are not in `scored_names`."""
        if not self.is_configured(app):
            return
        active_names = [name for name, is_active in self.checks.get(app, {}).items() if is_active]
        if not active_names and not scored_names:
            yield UnmeasuredSignal("score", ALL_SCORES, "not_started")
        for name in sorted(set(active_names).difference(scored_names)):
            yield UnmeasuredSignal("score", format_score_name(name), "not_started")


def has_stopped(measure: Measure, timeline: Timeline, window_index: int, now: float) -> bool:
    """Return whether the latest traffic has far fewer values of `measure` than the earlier traffic predicts."""
    counts = measure.series.sums[0]
    if measure.signal == "score":
        return _has_scoring_stopped(counts, timeline, window_index, now)
    if not counts[window_index:].any():
        return bool(counts.any())
    # Errors have no output, and an outage has an alert of its own.
    successes = timeline.traces - timeline.sum_by_slice([part.errors for part in timeline.parts])
    values_per_success = min(counts[:window_index].sum() / max(successes[:window_index].sum(), 1), 1.0)
    expected_count = values_per_success * successes[window_index:].sum()
    observed_count = counts[window_index:].sum()
    return bool(expected_count >= _MIN_EXPECTED_VALUES and observed_count < _MIN_FIELD_COVERAGE * expected_count)


def _has_scoring_stopped(counts: FloatArray, timeline: Timeline, window_index: int, now: float) -> bool:
    scored_indexes = np.flatnonzero(counts)
    first_index = int(scored_indexes[0])
    last_index = int(scored_indexes[-1])
    sampled = np.maximum(timeline.sum_by_slice([part.sampled_traces for part in timeline.parts]), counts)
    # The slices from `end_index` on are too recent to have been scored.
    end_index = max(int(np.searchsorted(timeline.starts, now - _SCORING_DELAY_SECONDS)), last_index + 1)
    scores_per_sample = counts.sum() / sampled[first_index : last_index + 1].sum()
    if last_index < window_index:
        # The estimate by traces is the less precise, but also covers a sample that has become empty.
        scores_per_trace = counts.sum() / timeline.traces[first_index : last_index + 1].sum()
        if (
            scores_per_sample * sampled[last_index + 1 :].sum() >= _MIN_MISSED_SCORES
            or scores_per_trace * timeline.traces[last_index + 1 :].sum() >= _MIN_EXPECTED_VALUES
        ):
            return True
    # The window may still hold scores, so also test the newest traces for which `_MIN_EXPECTED_VALUES` were due.
    expected_from_end = np.cumsum(sampled[first_index:end_index][::-1]) * scores_per_sample
    slice_count = int(np.searchsorted(expected_from_end, _MIN_EXPECTED_VALUES)) + 1
    if slice_count > len(expected_from_end):
        return False
    observed_count = counts[end_index - slice_count : end_index].sum()
    return bool(observed_count < _MIN_SCORE_COVERAGE * expected_from_end[slice_count - 1])


def classify_reading(
    measure: Measure, reading: Reading, timeline: Timeline, *, is_stopped: bool, is_configured: bool
) -> UnmeasuredSignal | None:
    """Return the unmeasured signal that `reading` shows, if any. `is_configured` refers to online scoring."""
    is_required = is_configured and measure.signal == "score"
    if is_stopped and (reading.before is not None or is_required):
        return UnmeasuredSignal(measure.signal, measure.subject or measure.name, "stopped")
    if is_required and reading.after is None:
        sampled_count = sum(part.sampled_traces for part in timeline.parts)
        is_coverage_low = measure.series.sums[0].sum() < _MIN_SCORE_COVERAGE * sampled_count
        return UnmeasuredSignal(measure.signal, measure.name, "low_coverage" if is_coverage_low else "too_few_values")
    return None
