"""Gate rule: the sequential test that separates a real drop from noise, sampling only while undecided.

The cases are fixed, so the only noise is that a case may score differently on each repeat. docs/concepts/gate.md
describes the method, and bench/gate.py measures its error rates.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from goldgate.stats.samples import BoolArray, FloatArray, IntArray, Samples

Decision = Literal["pass", "regression", "inconclusive"]

LARGE_DROP = 0.17
"""How far beyond its threshold a drop must be ruled out before a group passes."""

_LARGE_DROP_AT_END = 0.13  # the same, for a group that still looks worse when sampling ends
_FALSE_POSITIVE_RATE = 0.0015  # per interim analysis, shared among the groups
_Z_TO_PASS = 2.2
_Z_TO_PASS_AT_END = 1.3
_MAX_STREAK_PROBABILITY = 0.003
_ROUND_SIZES = (1, 1, 1, 2, 2, 3, 4, 4, 4)
_EXTRA_SAMPLES_IF_VARYING = 2
_EXTRA_ROUND_WEIGHT = 3  # against 1 for a stored repeat. The first sample is biased: it triggered the resampling.
_EPSILON = 1e-9

_log_gamma = np.vectorize(math.lgamma, otypes=[float])


def compute_default_sample_budget(trial_count: int) -> int:
    """Return the maximum number of extra trials for a run of `trial_count` trials."""
    return max(2000, 10 * trial_count)


@dataclass(frozen=True, slots=True)
class RegressionHypothesis:
    """The weighted mean of `measure` over `units` has dropped by more than `threshold`.

    `accepted_drop` is subtracted from the drop first.
    """

    units: IntArray
    measure: int
    threshold: float
    accepted_drop: float = 0.0


@dataclass(frozen=True, slots=True)
class _InterimStatistics:
    """The statistics of each hypothesis after a round.

    `drop` is net of the accepted drop, and `error` is its standard error. `error_at_large_drop` is the standard error
    if the true drop were large, and `irreducible_error` the part from a baseline that cannot be resampled. `repeated`
    means that every unit that can be resampled has two rounds. `deterministic` means that no unit varies and that a
    streak is too improbable to explain the change.
    """

    drop: FloatArray
    error: FloatArray
    error_at_large_drop: FloatArray
    irreducible_error: FloatArray
    repeated: BoolArray
    deterministic: BoolArray
    varies: BoolArray


class SequentialTest:
    """Call `plan_next_round`, add the planned samples to `baseline` and `candidate`, and repeat until it returns None.

    `renewable` marks the units whose baseline can be resampled. `settled` marks those that need no samples, because
    the candidate's outputs are the baseline's own.
    """

    def __init__(
        self,
        baseline: Samples,
        candidate: Samples,
        weights: FloatArray,
        hypotheses: Sequence[RegressionHypothesis],
        renewable: BoolArray,
        settled: BoolArray,
    ) -> None:
        self.baseline, self.candidate = baseline, candidate
        self._renewable = renewable
        self._unsettled = ~settled
        # A cell is one (unit, measure) of one hypothesis. The next four attributes have an entry for each cell.
        cell_counts = [len(hypothesis.units) for hypothesis in hypotheses]
        self._hypothesis_indexes = np.repeat(np.arange(len(hypotheses)), cell_counts)
        self._units = np.concatenate([hypothesis.units for hypothesis in hypotheses])
        self._cells = self._units, np.repeat([hypothesis.measure for hypothesis in hypotheses], cell_counts)
        total_weights = np.bincount(self._hypothesis_indexes, weights[self._units])
        self._weight_shares = weights[self._units] / total_weights[self._hypothesis_indexes]
        self._threshold = np.array([hypothesis.threshold for hypothesis in hypotheses], dtype=float)
        self._accepted_drop = np.array([hypothesis.accepted_drop for hypothesis in hypotheses], dtype=float)
        # The pass rate and the score of one group mostly move together, so they count as one comparison.
        self._critical_z = NormalDist().inv_cdf(1 - _FALSE_POSITIVE_RATE / max(1, len(hypotheses) / 2))
        self._round_index = 0
        self.decisions: list[Decision | None] = [None] * len(hypotheses)
        self._undecided = np.ones(len(hypotheses), dtype=bool)

    def _sum_by_hypothesis(self, values: FloatArray | BoolArray) -> FloatArray:
        return np.asarray(np.bincount(self._hypothesis_indexes, values, len(self._undecided)), dtype=float)

    def _compute_standard_error(self, cell_variances: FloatArray) -> FloatArray:
        return np.sqrt(self._sum_by_hypothesis(self._weight_shares**2 * cell_variances))

    def _compute_variance_and_drop(self) -> tuple[FloatArray, FloatArray]:
        """Return each cell's pooled variance under the null hypothesis, and its drop."""
        old, new = self.baseline, self.candidate
        count = np.maximum(old.count + new.count, 2)
        variance = (old.squares + new.squares - (old.total + new.total) ** 2 / count) / (count - 1)
        unsettled = self._unsettled[:, None]
        return np.where(unsettled, np.maximum(variance, 0), 0.0), np.where(unsettled, old.mean - new.mean, 0.0)

    def _compute_statistics(self) -> _InterimStatistics:
        old, new = self.baseline, self.candidate
        cells = self._cells
        share = self._weight_shares
        variance, drops = (values[cells] for values in self._compute_variance_and_drop())
        unsettled = self._unsettled[self._units]
        old_count, new_count = old.count[cells], new.count[cells]
        old_mean = old.mean[cells]
        old_noise, new_noise = variance * old.uncertainty[cells], variance * new.uncertainty[cells]
        varies = (old.varies | new.varies)[cells] & unsettled

        # A case that differs between the sides but never within one has changed, or is flaky and has had a streak.
        # Its noise follows from the odds of such a streak, for a flaky case whose pass rate could be anything.
        flipped = ~varies & (np.abs(drops) > _EPSILON)
        n, m = old_count[flipped], new_count[flipped]
        log_odds = np.zeros(len(share))
        log_odds[flipped] = _log_gamma(n + 1) + _log_gamma(m + 1) - _log_gamma(n + m + 2)
        noise = np.where(flipped, drops**2 / np.maximum(-1.1 * log_odds, 1), old_noise + new_noise)
        streak_log_probability = self._sum_by_hypothesis(np.where(flipped, log_odds + math.log(6), 0.0))
        deterministic = streak_log_probability < math.log(_MAX_STREAK_PROBABILITY)

        # The large drop that is hardest to detect fails a share of all samples at random.
        baseline = self._sum_by_hypothesis(share * old_mean)
        failure_shares = np.minimum(1, (self._threshold + LARGE_DROP) / np.maximum(baseline, _EPSILON))
        failure_share = failure_shares[self._hypothesis_indexes]
        failure_noise = failure_share * (1 - failure_share) * old_mean**2 * new.uncertainty[cells]
        observed_noise = np.where(flipped, noise / 2, old_noise + new_noise)
        noise_at_large_drop = np.where(unsettled, failure_noise, 0.0) + observed_noise
        renewable = self._renewable[self._units]
        unrepeated = ((new.rounds[cells] < 2) | (renewable & (old.rounds[cells] < 2))) & unsettled
        drop = self._sum_by_hypothesis(share * drops)
        return _InterimStatistics(
            drop=drop - self._accepted_drop,
            error=self._compute_standard_error(noise),
            error_at_large_drop=self._compute_standard_error(noise_at_large_drop),
            irreducible_error=self._compute_standard_error(np.where(varies & ~renewable, old_noise, 0.0)),
            repeated=self._sum_by_hypothesis(unrepeated) == 0,
            deterministic=deterministic & (self._sum_by_hypothesis(varies) == 0),
            varies=self._sum_by_hypothesis(varies) > 0,
        )

    def _set_decisions(self, mask: BoolArray, decision: Decision) -> None:
        for index in np.flatnonzero(mask & self._undecided):
            self.decisions[index] = decision
        self._undecided &= ~mask

    def _update_decisions(self, statistics: _InterimStatistics, *, is_last_round: bool) -> None:
        """Apply the stopping rule to the undecided hypotheses."""
        worse = statistics.drop > self._threshold + _EPSILON
        margin = self._threshold - statistics.drop
        is_significant = statistics.deterministic | (statistics.drop > self._critical_z * statistics.error)
        self._set_decisions(worse & is_significant & (statistics.repeated | is_last_round), "regression")
        self._set_decisions(~worse & (margin + LARGE_DROP >= _Z_TO_PASS * statistics.error_at_large_drop), "pass")
        # If the baseline cannot be resampled, its noise may put significance out of reach: stop early.
        reducible_error = np.sqrt(np.maximum(statistics.error**2 - statistics.irreducible_error**2, 0))
        is_futile = statistics.drop + 1.5 * reducible_error < self._critical_z * statistics.irreducible_error
        is_final = is_last_round | ((self._round_index >= 2) & is_futile)
        large_drop_excluded = (
            margin + np.where(worse, _LARGE_DROP_AT_END, LARGE_DROP)
            >= _Z_TO_PASS_AT_END * statistics.error_at_large_drop
        )
        self._set_decisions(
            is_final & large_drop_excluded & (statistics.repeated | ~worse) & (statistics.varies | ~worse), "pass"
        )
        self._set_decisions(np.full(len(worse), is_last_round), "inconclusive")

    def plan_next_round(self, sample_budget: float, unit_costs: FloatArray) -> tuple[IntArray, IntArray] | None:
        """Return each unit's sample counts for the baseline and the candidate, or None when the test has ended.

        `sample_budget` is the number of trials left, and `unit_costs` the trials that one sample of each unit takes.
        """
        statistics = self._compute_statistics()
        self._update_decisions(statistics, is_last_round=self._round_index == len(_ROUND_SIZES))
        if not self._undecided.any():
            return None
        variance, drops = self._compute_variance_and_drop()
        is_undecided = self._undecided[self._hypothesis_indexes]
        is_suspect = (self._undecided & (statistics.drop > self._threshold))[self._hypothesis_indexes]
        priority, undecided_units, suspect_units = (np.zeros(len(self._unsettled)) for _ in range(3))
        np.maximum.at(
            priority, self._units[is_undecided], np.maximum(4 * variance, drops**2)[self._cells][is_undecided]
        )
        undecided_units[self._units[is_undecided]] = 1
        suspect_units[self._units[is_suspect]] = 1
        extra = np.rint(_EXTRA_SAMPLES_IF_VARYING * np.minimum(priority, 1)) * suspect_units
        size = _ROUND_SIZES[self._round_index]
        new = np.where(self._unsettled, (undecided_units + extra) * size, 0.0)
        # The first round resamples the baseline only for cases that differ, which decides most groups.
        old = extra if self._round_index == 0 else (suspect_units + extra) * size
        old = np.where(self._renewable & self._unsettled, old, 0.0)
        if not 0 < (old + new) @ unit_costs <= sample_budget:
            self._update_decisions(statistics, is_last_round=True)
            return None
        self._round_index += 1
        return old.astype(np.int64), new.astype(np.int64)

    @property
    def weight(self) -> float:
        """The weight of the most recently planned round."""
        return _EXTRA_ROUND_WEIGHT * _ROUND_SIZES[self._round_index - 1]

    def stop(self) -> None:
        """Decide the remaining hypotheses from the samples taken so far."""
        self._update_decisions(self._compute_statistics(), is_last_round=True)

    def decide_without_sampling(self) -> None:
        """Decide from stored runs. If there are no repeats or they show no noise, the threshold alone decides."""
        statistics = self._compute_statistics()
        worse = statistics.drop > self._threshold + _EPSILON
        self._set_decisions(~statistics.varies & worse, "regression")
        self._set_decisions(~worse, "pass")
        self._update_decisions(statistics, is_last_round=True)
