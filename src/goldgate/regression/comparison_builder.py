"""Builds a `Comparison` from paired results. `compare` and `gate` differ only in how they reach the decisions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from goldgate.core.records import Variant
from goldgate.core.values import format_count
from goldgate.regression.comparison import CaseChange, Comparison, Difference, Movement, Sampling, VariantChange
from goldgate.regression.config_changes import list_config_changes
from goldgate.regression.gate_conditions import (
    UsagePair,
    VerdictReason,
    compute_cost_per_trial,
    find_blocking_conditions,
    find_limit_violations,
)
from goldgate.regression.groups import Group, GroupScope
from goldgate.regression.matching import ExclusionReason
from goldgate.regression.paired_results import PASS_RATE, PASSED, SCORE, SKIPPED, PairedResults, RunSamples
from goldgate.regression.sequential_test import Decision
from goldgate.regression.verdict_rule import combine_decisions, decide_verdict
from goldgate.results.pass_at_k import PassAtKAccumulator, Reliability
from goldgate.stats.intervals import compute_clustered_interval
from goldgate.stats.samples import FloatArray, IntArray

MAX_LISTED_CASES = 200
_FLIP_THRESHOLD = 0.7  # the change in a case's pass rate above which it broke or was fixed


class _UnitMeans(NamedTuple):
    old: FloatArray
    new: FloatArray


class _MeasureChange(NamedTuple):
    baseline: float
    candidate: float
    interval: tuple[float, float] | None


def _build_difference(
    group: Group, paired_results: PairedResults, means: _UnitMeans, decisions: Sequence[Decision]
) -> Difference:
    weights = paired_results.weights[group.units]

    def compare_measure(offset: int) -> _MeasureChange:
        old, new = (unit_means[group.units, group.column + offset] for unit_means in means)
        return _MeasureChange(
            baseline=float(np.average(old, weights=weights)),
            candidate=float(np.average(new, weights=weights)),
            interval=compute_clustered_interval(new - old, weights, paired_results.clusters[group.units]),
        )

    pass_rate = compare_measure(PASS_RATE) if PASS_RATE in group.offsets else None
    score = compare_measure(SCORE)
    group_decisions = [decisions[index] for index in group.hypothesis_indexes]
    verdict = combine_decisions(group_decisions) if group_decisions else None
    return Difference(
        scope=group.scope,
        name=group.name,
        suite=group.suite,
        cases=int(paired_results.unit_sizes[group.units].sum()),
        baseline=pass_rate.baseline if pass_rate else None,
        candidate=pass_rate.candidate if pass_rate else None,
        interval=pass_rate.interval if pass_rate else None,
        baseline_score=score.baseline,
        candidate_score=score.candidate,
        score_interval=score.interval,
        verdict=verdict,
        regressed=verdict == "regression",
        accepted=group.acceptance.reason if group.acceptance else None,
    )


def _list_dropped_cases(paired_results: PairedResults, means: _UnitMeans, units: IntArray, column: int) -> list[str]:
    """Return the ids of the cases in `units` whose mean in `column` dropped, largest drop first."""
    unit_drops = np.zeros(len(paired_results.weights))
    unit_drops[units] = (means.old - means.new)[units, column]
    row_drops = unit_drops[paired_results.row_units]
    rows = np.flatnonzero(row_drops > 1e-9)
    rows = rows[np.argsort(-row_drops[rows], kind="stable")][:MAX_LISTED_CASES]
    case_ids = paired_results.new.columns.ids
    return list(dict.fromkeys(case_ids[case_index] for case_index in paired_results.case_indexes[rows].tolist()))


def _build_drop_reason(
    group: Group,
    difference: Difference,
    *,
    paired_results: PairedResults,
    means: _UnitMeans,
    decisions: Sequence[Decision],
) -> VerdictReason:
    offset = next(
        offset
        for offset, index in zip(group.offsets, group.hypothesis_indexes, strict=True)
        if decisions[index] == difference.verdict
    )
    cases = _list_dropped_cases(paired_results, means, group.units, group.column + offset)
    suite_suffix = f" in `{group.suite}`" if group.suite and group.scope != "suite" else ""
    subject = "Overall" if group.scope == "overall" else f"{group.scope.capitalize()} `{group.name}`{suite_suffix}"
    if offset == SCORE:
        change = f"the mean score went from {difference.baseline_score:.3f} to {difference.candidate_score:.3f}"
    else:
        change = f"the pass rate went from {difference.baseline:.1%} to {difference.candidate:.1%}"
    if difference.regressed:
        remedy = 'Fix the regression in the listed cases. If it is intended, rerun the gate with `--accept "REASON"`.'
        return VerdictReason("regression", f"{subject} got worse: {change}.", remedy, cases)
    case_count = format_count(difference.cases, "case")
    message = f"{subject} is too noisy to rule out a large drop: {change}, over {case_count}."
    remedy = "Record the baseline with more repeats, raise --budget, or add cases."
    return VerdictReason("inconclusive", message, remedy, cases)


def _classify_rows(paired_results: PairedResults) -> dict[Movement, IntArray]:
    """Return the rows of each movement.

    A case broke if it mostly passed and now mostly fails. It is flaky if it varies without such a change.
    """
    before, after = (
        side.pass_counts / np.maximum(side.trial_counts, 1) for side in (paired_results.old, paired_results.new)
    )
    broke = before - after > _FLIP_THRESHOLD
    fixed = after - before > _FLIP_THRESHOLD
    flaky = ~broke & ~fixed & ((before % 1 > 0) | (after % 1 > 0))
    return {"broke": np.flatnonzero(broke), "fixed": np.flatnonzero(fixed), "flaky": np.flatnonzero(flaky)}


def _iter_case_changes(
    paired_results: PairedResults, rows: IntArray, priority_ids: set[str], limit: int | None
) -> Iterator[CaseChange]:
    """Yield at most `limit` of `rows`, starting with the cases in `priority_ids`."""
    old, new = paired_results.old, paired_results.new
    sorted_rows: list[int] = rows.tolist()
    sorted_rows.sort(key=lambda row: new.columns.ids[int(paired_results.case_indexes[row])] not in priority_ids)
    for row in sorted_rows[:limit]:
        pair = paired_results.pairs[paired_results.row_pairs[row]]
        case_index = int(paired_results.case_indexes[row])
        yield CaseChange(
            id=new.columns.ids[case_index],
            suite=pair.label if len(paired_results.pairs) > 1 else None,
            category=new.columns.categories[case_index],
            baseline=(int(old.pass_counts[row]), int(old.trial_counts[row])),
            candidate=(int(new.pass_counts[row]), int(new.trial_counts[row])),
            at=(pair.old.index, int(paired_results.old_case_indexes[row]), pair.new.index, case_index),
        )


def _select_trials(side: RunSamples, variant: Variant, case_indexes: IntArray | None = None) -> IntArray:
    mask = side.trials.variants == variant.index
    if case_indexes is not None:
        mask &= np.isin(side.trials.case_indexes, case_indexes)
    return np.flatnonzero(mask)


def _compute_reliability(side: RunSamples, variant: Variant, trial_indexes: IntArray) -> list[Reliability]:
    accumulator = PassAtKAccumulator()
    if side.info.suites[variant.suite].repeats > 1:
        trials = side.trials
        trial_indexes = trial_indexes[trials.statuses[trial_indexes] != SKIPPED]
        outcomes = zip(
            trials.case_indexes[trial_indexes].tolist(), trials.statuses[trial_indexes].tolist(), strict=True
        )
        for case_index, status in sorted(outcomes):
            accumulator.add(case_index, side.columns.weights[case_index], passed=status == PASSED)
    return accumulator.compute_rates()


def _compare_variants(
    paired_results: PairedResults, means: _UnitMeans
) -> tuple[list[VariantChange], dict[int, UsagePair]]:
    """Return the change of each variant pair, and the usage by candidate variant index.

    Cost and latency cover only the compared cases, so that a change of cases is not read as a change of system.
    """
    old, new = paired_results.old, paired_results.new
    changes = []
    usage_by_variant = {
        variant.index: UsagePair(None, new.trials.summarize_usage(_select_trials(new, variant)))
        for variant in paired_results.added_variants
    }
    for pair_index, pair in enumerate(paired_results.pairs):
        old_trials = _select_trials(old, pair.old, pair.old_case_indexes)
        new_trials = _select_trials(new, pair.new, pair.new_case_indexes)
        old_usage = old.trials.summarize_usage(old_trials)
        new_usage = new.trials.summarize_usage(new_trials)
        usage_by_variant[pair.new.index] = UsagePair(old_usage, new_usage)
        units = np.flatnonzero(paired_results.unit_pairs == pair_index)
        old_rate, new_rate = (
            float(np.average(unit_means[units, PASS_RATE], weights=paired_results.weights[units]))
            if len(units)
            else None
            for unit_means in means
        )
        changes.append(
            VariantChange(
                suite=new.info.suites[pair.new.suite].name,
                variant=pair.new.label,
                cost_per_case=(compute_cost_per_trial(old_usage), compute_cost_per_trial(new_usage)),
                latency_p50_ms=(old_usage.latency_p50_ms, new_usage.latency_p50_ms),
                latency_p95_ms=(old_usage.latency_p95_ms, new_usage.latency_p95_ms),
                pass_rate=(old_rate, new_rate),
                reliability=(
                    _compute_reliability(old, pair.old, old_trials),
                    _compute_reliability(new, pair.new, new_trials),
                ),
            )
        )
    return changes, usage_by_variant


def build_comparison(
    paired_results: PairedResults,
    groups: Sequence[Group],
    decisions: Sequence[Decision],
    *,
    sampling: Sampling | None = None,
    stop_reasons: Sequence[VerdictReason] = (),
    max_listed_cases: int | None = MAX_LISTED_CASES,
) -> Comparison:
    """Return the comparison, without outputs. `decisions` has one entry for each hypothesis of `groups`."""
    old, new = paired_results.old, paired_results.new
    means = _UnitMeans(old.samples.mean, new.samples.mean)
    differences = [_build_difference(group, paired_results, means, decisions) for group in groups]
    variant_changes, usage_by_variant = _compare_variants(paired_results, means)
    outcome = decide_verdict(
        paired_results,
        drops=[
            _build_drop_reason(group, difference, paired_results=paired_results, means=means, decisions=decisions)
            for group, difference in zip(groups, differences, strict=True)
            if difference.verdict not in (None, "pass")
        ],
        limit_violations=list(find_limit_violations(paired_results, usage_by_variant)),
        blocking_conditions=[*stop_reasons, *find_blocking_conditions(paired_results)],
    )
    regressed_ids = {case for reason in outcome.confirmed_regressions for case in reason.cases}
    rows_by_movement = _classify_rows(paired_results)

    def filter_by_scope(scope: GroupScope) -> list[Difference]:
        return [difference for difference in differences if difference.scope == scope]

    return Comparison(
        verdict=outcome.verdict,
        reasons=outcome.reasons,
        baseline=old.info.id,
        candidate=new.info.id,
        overall=differences[0] if differences else None,
        suites=filter_by_scope("suite"),
        categories=filter_by_scope("category"),
        difficulties=filter_by_scope("difficulty"),
        metrics=filter_by_scope("metric"),
        counts={movement: len(rows) for movement, rows in rows_by_movement.items()},
        cases={
            movement: list(_iter_case_changes(paired_results, rows, regressed_ids, max_listed_cases))
            for movement, rows in rows_by_movement.items()
        },
        left_out=dict(sum((pair.exclusions for pair in paired_results.pairs), Counter[ExclusionReason]())),
        differed=list_config_changes(paired_results),
        variants=variant_changes,
        sampling=sampling,
        single_samples=bool(differences and max(old.trial_counts.max(), new.trial_counts.max()) == 1),
    )
