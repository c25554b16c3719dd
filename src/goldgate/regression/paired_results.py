"""The results of two runs as aligned arrays, to which the gate can add extra trials."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldgate.core.group_names import UNLABELLED
from goldgate.core.outcome import RunColumns, TrialMetrics
from goldgate.core.records import Status, Variant
from goldgate.regression.matching import VariantPair, match_cases, match_variants
from goldgate.results.summary import UsageAccumulator, UsageSummary, sum_usage
from goldgate.stats.samples import BoolArray, FloatArray, IntArray, Samples

PASS_RATE, SCORE = 0, 1
"""The first two columns. Each named metric then has the same two."""

_MAX_METRICS = 100
_STATUS_CODES: dict[Status, int] = {
    "passed": 0,
    "failed": 1,
    "target_error": 2,
    "scorer_error": 3,
    "skipped": 4,
    "not_run": 5,
}
PASSED, FAILED, TARGET_ERROR, SCORER_ERROR, SKIPPED, _ = _STATUS_CODES.values()


def encode_labels(labels: Iterable[Hashable]) -> tuple[IntArray, list[Hashable]]:
    """Return an integer code for each label, and the labels in code order."""
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(label, len(codes)) for label in labels], dtype=np.int64), list(codes)


@dataclass(frozen=True)
class TrialColumns:
    """Scored trials in columns. A target error is a failure if `counts_errors` is set, and otherwise not a sample."""

    variants: IntArray
    case_indexes: IntArray
    repeats: IntArray
    statuses: IntArray
    scores: FloatArray
    measures: Sequence[TrialMetrics]
    counts_errors: bool

    @classmethod
    def from_sequences(
        cls,
        *,
        variants: Sequence[int],
        case_indexes: Sequence[int],
        repeats: Sequence[int],
        statuses: Sequence[Status],
        scores: Sequence[float | None],
        measures: Sequence[TrialMetrics],
        counts_errors: bool,
    ) -> TrialColumns:
        return cls(
            variants=np.array(variants, dtype=np.int64),
            case_indexes=np.array(case_indexes, dtype=np.int64),
            repeats=np.array(repeats, dtype=np.int64),
            statuses=np.array([_STATUS_CODES[status] for status in statuses], dtype=np.int64),
            scores=np.array(scores, dtype=float),
            measures=measures,
            counts_errors=counts_errors,
        )

    @cached_property
    def usable(self) -> BoolArray:
        return self.statuses <= (TARGET_ERROR if self.counts_errors else FAILED)

    def build_value_matrix(self, trial_indexes: IntArray, metrics: dict[str, int]) -> FloatArray:
        """Return a row for each trial and a column for each measure, with NaN where it was not measured."""
        values = np.full((len(trial_indexes), 2 + 2 * len(metrics)), np.nan)
        values[:, PASS_RATE] = self.statuses[trial_indexes] == PASSED
        values[:, SCORE] = self.scores[trial_indexes]
        metric_cells = [
            (row, metrics[name], np.nan if status == "skipped" else float(status == "passed"), score)
            for row, index in enumerate(trial_indexes.tolist() if metrics else ())
            for name, (status, score, _) in (self.measures[index].metrics or {}).items()
            if name in metrics and score is not None
        ]
        if metric_cells:
            rows, columns, passes, scores = (np.array(column) for column in zip(*metric_cells, strict=True))
            values[rows, columns], values[rows, columns + 1] = passes, scores
        return values

    def summarize_usage(self, trial_indexes: IntArray) -> UsageSummary:
        accumulator = UsageAccumulator()
        for index in trial_indexes.tolist():
            accumulator.add(self.measures[index])
        return sum_usage([accumulator])


class RunSamples:
    """One run's data: `samples` by unit, and `trial_counts` and `pass_counts` by row."""

    def __init__(self, columns: RunColumns, *, counts_errors: bool) -> None:
        self.columns = columns
        self.info = columns.info
        self.trials = TrialColumns.from_sequences(
            variants=columns.variants,
            case_indexes=columns.case_indexes,
            repeats=columns.repeats,
            statuses=columns.statuses,
            scores=columns.scores,
            measures=columns.measures,
            counts_errors=counts_errors,
        )
        self.extra_trials: list[TrialColumns] = []
        self.samples = Samples(0, 0)
        self.trial_counts = self.pass_counts = np.zeros(0)

    def get_judged_cases(self, variant: Variant) -> BoolArray:
        case_indexes = self.trials.case_indexes[self.trials.usable & (self.trials.variants == variant.index)]
        return np.bincount(case_indexes, minlength=len(self.columns.ids)) > 0


class PairedResults:
    """A row is a case that can be compared, in one pair of variants. A unit is a row, or the rows of a conversation.

    The baseline's errors are excluded, since counting them as failures would favour the candidate.
    """

    def __init__(
        self, old: RunColumns, new: RunColumns, old_variants: list[Variant], new_variants: list[Variant]
    ) -> None:
        self.old = RunSamples(old, counts_errors=False)
        self.new = RunSamples(new, counts_errors=True)
        matched = match_variants(old.info, new.info, old_variants, new_variants)
        self.removed_variants = [variant for variant in old_variants if all(variant is not pair[0] for pair in matched)]
        self.added_variants = [variant for variant in new_variants if all(variant is not pair[1] for pair in matched)]
        self.pairs: list[VariantPair] = []
        for before, after in matched:
            label = new.info.suites[after.suite].name
            if sum(variant.suite == after.suite for variant in new_variants) > 1:
                label += f": {after.label}"
            judged = self.old.get_judged_cases(before), self.new.get_judged_cases(after)
            self.pairs.append(match_cases(label, old, new, variants=(before, after), judged=judged))
        empty_arrays = [np.zeros(0, dtype=np.int64)]
        self.row_pairs = np.repeat(np.arange(len(self.pairs)), [len(pair.new_case_indexes) for pair in self.pairs])
        self.old_case_indexes = np.concatenate([pair.old_case_indexes for pair in self.pairs] or empty_arrays)
        self.case_indexes = np.concatenate([pair.new_case_indexes for pair in self.pairs] or empty_arrays)
        self._group_rows()
        metric_counts = Counter(name for measures in new.measures if measures.metrics for name in measures.metrics)
        gated_metrics = [name for suite in new.info.suites for name in suite.gate.metrics]
        metric_names = sorted({*gated_metrics, *(name for name, _ in metric_counts.most_common(_MAX_METRICS))})
        self.metrics = {name: 2 + 2 * index for index, name in enumerate(metric_names)}
        for side, case_indexes, variants in (
            (self.old, self.old_case_indexes, [pair.old for pair in self.pairs]),
            (self.new, self.case_indexes, [pair.new for pair in self.pairs]),
        ):
            side.samples = Samples(len(self.weights), 2 + 2 * len(metric_names))
            side.trial_counts = np.zeros(len(case_indexes))
            side.pass_counts = np.zeros(len(case_indexes))
            rows = self._map_trials_to_rows(side.trials, variants, case_indexes, len(side.columns.ids))
            for repeat in np.unique(side.trials.repeats):
                self._add_samples(side, side.trials, np.where(side.trials.repeats == repeat, rows, -1), 1.0)

    @property
    def candidate_variants(self) -> list[Variant]:
        return [*(pair.new for pair in self.pairs), *self.added_variants]

    def _group_rows(self) -> None:
        columns = self.new.columns
        case_indexes = self.case_indexes
        categories, self.category_names = encode_labels(name or UNLABELLED for name in columns.categories)
        difficulties, self.difficulty_names = encode_labels(name or UNLABELLED for name in columns.difficulties)
        clusters = np.arange(len(columns.ids))
        if any(columns.conversations):
            names = zip(columns.suites, columns.conversations, range(len(columns.ids)), strict=True)
            clusters, _ = encode_labels(
                (suite, conversation or case_index) for suite, conversation, case_index in names
            )
        # Rows form one unit if they share their pair, cluster, category and difficulty.
        keys = self.row_pairs * len(columns.ids) + clusters[case_indexes]
        keys = keys * len(self.category_names) + categories[case_indexes]
        keys = keys * len(self.difficulty_names) + difficulties[case_indexes]
        _, first_rows, self.row_units = np.unique(keys, return_index=True, return_inverse=True)
        self.all_categories = categories
        self.row_weights = np.array(columns.weights, dtype=float)[case_indexes]
        self.weights = np.asarray(np.bincount(self.row_units, self.row_weights), dtype=float)
        self.unit_sizes = np.bincount(self.row_units)
        self.unit_pairs = self.row_pairs[first_rows]
        self.clusters = clusters[case_indexes][first_rows]
        self.categories = categories[case_indexes][first_rows]
        self.difficulties = difficulties[case_indexes][first_rows]

    def _map_trials_to_rows(
        self, trials: TrialColumns, variants: Sequence[Variant], case_indexes: IntArray, case_count: int
    ) -> IntArray:
        """Return each trial's row, or -1. `variants` has one entry for each pair."""
        rows = np.full(len(trials.case_indexes), -1)
        for index, variant in enumerate(variants):
            row_by_case_index = np.full(case_count, -1)
            pair_rows = np.flatnonzero(self.row_pairs == index)
            row_by_case_index[case_indexes[pair_rows]] = pair_rows
            is_variant = trials.variants == variant.index
            rows[is_variant] = row_by_case_index[trials.case_indexes[is_variant]]
        return rows

    def add_extra_trials(self, side: RunSamples, trials: TrialColumns, weight: float) -> None:
        """Add a round of `trials` to `side`. For both sides they carry the candidate's variant and case indexes."""
        side.extra_trials.append(trials)
        variants = [pair.new for pair in self.pairs]
        rows = self._map_trials_to_rows(trials, variants, self.case_indexes, len(self.new.columns.ids))
        self._add_samples(side, trials, rows, weight)

    def _add_samples(self, side: RunSamples, trials: TrialColumns, rows: IntArray, weight: float) -> None:
        trial_indexes = np.flatnonzero((rows >= 0) & trials.usable)
        rows = rows[trial_indexes]
        values = trials.build_value_matrix(trial_indexes, self.metrics)
        side.trial_counts += np.bincount(rows, minlength=len(side.trial_counts))
        side.pass_counts += np.bincount(rows, values[:, PASS_RATE], len(side.pass_counts))
        units = self.row_units[rows]
        if len(self.weights) < len(self.case_indexes) and len(rows):  # the turns of one repeat make one sample
            _, first, sample = np.unique(
                units * (trials.repeats.max() + 1) + trials.repeats[trial_indexes],
                return_index=True,
                return_inverse=True,
            )
            value_weights = np.where(np.isnan(values), 0.0, self.row_weights[rows, None])
            totals, weight_totals = (np.zeros((len(first), values.shape[1])) for _ in range(2))
            np.add.at(totals, sample, np.nan_to_num(values) * value_weights)
            np.add.at(weight_totals, sample, value_weights)
            units = units[first]
            values = totals / np.where(weight_totals > 0, weight_totals, np.nan)
        side.samples.add_round(units, values, weight)

    def get_measured_units(self, measure: int) -> BoolArray:
        """Return a mask of the units that have a sample of `measure` in both runs."""
        return (self.old.samples.count[:, measure] > 0) & (self.new.samples.count[:, measure] > 0)
