"""Runs the gate's extra trials: of the candidate and, where replay is valid, of the baseline."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from goldgate.core.outcome import measure_trial
from goldgate.core.plan import SuitePlan, VariantPlan
from goldgate.core.records import Request, Result
from goldgate.core.secrets import MASK
from goldgate.evaluation.runner import Progress
from goldgate.evaluation.sampling import Sampler
from goldgate.regression.comparison import Sampling
from goldgate.regression.paired_results import PairedResults, RunSamples, TrialColumns
from goldgate.results.store.runs import TrialLookup
from goldgate.stats.samples import BoolArray, IntArray


class Resampler:
    """Takes extra samples. `renewable` and `settled` are the unit masks that `SequentialTest` takes."""

    def __init__(
        self,
        paired_results: PairedResults,
        plans: Sequence[SuitePlan],
        old: TrialLookup,
        new: TrialLookup,
        progress: Progress,
    ) -> None:
        self._paired_results = paired_results
        self._old = old
        self._new = new
        self._sampler = Sampler(paired_results.new.info.id, plans, progress)
        self._replays: dict[int, VariantPlan] = {}
        self._baseline_keys: dict[tuple[int, int], tuple[int, int]] = {}
        self._stored_models: set[str | None] = set()
        variant_plans = {variant_plan.variant.index: variant_plan for plan in plans for variant_plan in plan.variants}
        self.renewable: BoolArray = np.zeros(len(paired_results.weights), dtype=bool)
        self.settled: BoolArray = np.zeros(len(paired_results.weights), dtype=bool)
        for index, pair in enumerate(paired_results.pairs):
            if pair.old.call and pair.new.call:
                self._classify_units(index, variant_plans[pair.new.index])

    def _classify_units(self, index: int, variant_plan: VariantPlan) -> None:
        """Set `renewable` and `settled` for the units of the variant pair at `index`.

        The baseline is replayed only where its stored model request differs from the current one. An identical
        request may reach a model that its vendor has since changed, which would hide the regression.
        """
        paired_results = self._paired_results
        pair = paired_results.pairs[index]
        rows = np.flatnonzero(paired_results.row_pairs == index)
        build_replay_target = variant_plan.target.build_replay_target
        target = build_replay_target(pair.old.call or {}) if build_replay_target else None
        is_cache_replay = True
        for row in rows.tolist():
            case_index = int(paired_results.case_indexes[row])
            old_case_index = int(paired_results.old_case_indexes[row])
            before = self._old.find_trial(old_case_index, 0, pair.old.index)
            after = self._new.find_trial(case_index, 0, pair.new.index)
            if not (before and after and before[0].output and after[0].output):
                is_cache_replay = False
                continue
            old, new = before[0], after[0]
            same_request = old.prompt == new.prompt and pair.old.call == pair.new.call
            is_cache_replay &= (
                same_request
                and after[0].output.cached
                and before[0].output.value == after[0].output.value
                and before[1] == after[1]
            )
            is_replayable = (
                not (old.adjusted or old.changes or MASK in old.prompt)
                and paired_results.new.columns.conversations[case_index] is None
            )
            if target and is_replayable and not same_request:
                self.renewable[paired_results.row_units[row]] = True
                self._baseline_keys[pair.new.index, case_index] = pair.old.index, old_case_index
                self._stored_models.add(before[0].output.model)
        # If every output is the baseline's own cached output, there is no sampling noise.
        units = paired_results.row_units[rows]
        has_repeats = paired_results.old.info.suites[pair.old.suite].repeats > 1
        self.settled[units] = is_cache_replay and (
            has_repeats or np.allclose(paired_results.old.samples.mean[units], paired_results.new.samples.mean[units])
        )
        if target:
            self._replays[pair.new.index] = replace(
                variant_plan, build_request=self._build_replay_request, target=target
            )

    async def _build_replay_request(self, request: Request, stored: Mapping[str, Any]) -> Request:
        variant, case_index = self._baseline_keys[request.variant.index, request.case_index]
        stored_trial = self._old.find_trial(case_index, 0, variant)
        assert stored_trial
        return replace(request, prompt=stored_trial[0].prompt)

    def _get_case_counts(self, unit_counts: IntArray) -> dict[tuple[int, int], int]:
        """Return the non-zero sample counts by the candidate's (variant index, case index)."""
        paired_results = self._paired_results
        row_counts = unit_counts[paired_results.row_units]
        case_counts = {}
        for row in np.flatnonzero(row_counts):
            pair = paired_results.pairs[paired_results.row_pairs[row]]
            case_counts[pair.new.index, int(paired_results.case_indexes[row])] = int(row_counts[row])
        return case_counts

    async def run_round(self, baseline_counts: IntArray, candidate_counts: IntArray, weight: float) -> None:
        """Run one round of samples. An interrupted round adds nothing, since the first trials to finish are biased."""
        paired_results = self._paired_results
        rounds: list[tuple[RunSamples, list[Result]]] = []
        for side, unit_counts, variant_plans in (
            (paired_results.new, candidate_counts, None),
            (paired_results.old, baseline_counts, self._replays),
        ):
            results: list[Result] = []
            rounds.append((side, results))
            await self._sampler.take_samples(self._get_case_counts(unit_counts), results.append, variant_plans)
        for side, results in rounds:
            if side is paired_results.old:  # discard outputs from a model snapshot that the baseline did not use
                results = [result for result in results if result.output and result.output.model in self._stored_models]
            paired_results.add_extra_trials(
                side, _to_trial_columns(results, counts_errors=side.trials.counts_errors), weight
            )

    def summarize(self, spent: float) -> Sampling:
        """Return the totals of the extra trials. `spent` is what the cost limit counted, and bounds the cost below."""
        candidate_rounds = self._paired_results.new.extra_trials
        baseline_rounds = self._paired_results.old.extra_trials
        cost = sum(
            (metrics.cost or 0.0) + metrics.scoring_cost
            for trials in (*candidate_rounds, *baseline_rounds)
            for metrics in trials.measures
        )
        return Sampling(
            candidate_trials=sum(len(trials.case_indexes) for trials in candidate_rounds),
            baseline_trials=sum(len(trials.case_indexes) for trials in baseline_rounds),
            cost=max(cost, spent),
            baseline_renewable=bool(self.renewable.any()),
        )


def _to_trial_columns(results: Sequence[Result], *, counts_errors: bool) -> TrialColumns:
    requests = [result.trial.request for result in results]
    return TrialColumns.from_sequences(
        variants=[request.variant.index for request in requests],
        case_indexes=[request.case_index for request in requests],
        repeats=[request.repeat for request in requests],
        statuses=[result.status for result in results],
        scores=[result.verdict.score for result in results],
        measures=[measure_trial(result.trial, result.verdict) for result in results],
        counts_errors=counts_errors,
    )
