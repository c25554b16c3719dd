"""Gate rule: conditions other than a drop that prevent a pass.

A blocking condition (errors, insufficient overlap) makes the comparison unreliable. A limit violation (a floor,
`mustPass`, cost, latency) is measured on the candidate run.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from goldgate.core.gate_policy import GatePolicy
from goldgate.core.group_names import UNLABELLED, GroupNames
from goldgate.core.records import Selection, Variant
from goldgate.core.values import format_count
from goldgate.regression.matching import VariantPair, list_planned_cases
from goldgate.regression.paired_results import (
    PASS_RATE,
    PASSED,
    SCORE,
    SCORER_ERROR,
    SKIPPED,
    TARGET_ERROR,
    PairedResults,
)
from goldgate.results.summary import UsageSummary
from goldgate.stats.samples import BoolArray, IntArray

_MIN_CATEGORY_OVERLAP = 0.5
_MIN_CANDIDATE_OVERLAP = 0.5


class VerdictReason(Struct, frozen=True):
    """Why the verdict is not a pass, and what to do about it."""

    verdict: Literal["regression", "inconclusive"]
    message: str
    remedy: str
    cases: list[str] = []


class UsagePair(NamedTuple):
    """A variant's usage in both runs. `baseline` is None for a variant that the baseline lacks."""

    baseline: UsageSummary | None
    candidate: UsageSummary


class _FloorRule(NamedTuple):
    subject: str
    floor: float | None
    trial_mask: BoolArray
    column: int = PASS_RATE


def find_blocking_conditions(paired_results: PairedResults) -> Iterator[VerdictReason]:
    """Yield an `inconclusive` reason for each condition that makes the comparison unreliable."""
    old, new = paired_results.old.info, paired_results.new.info
    if new.status != "complete":
        yield VerdictReason(
            "inconclusive",
            f"The candidate run did not finish. {new.stop_reason or ''}".strip(),
            "Fix the cause and rerun.",
        )
    for variant in paired_results.removed_variants:
        name = f"{old.suites[variant.suite].name}: {variant.label}"
        remedy = "Include it in the run, give it the same label, or record a new baseline."
        if paired_results.added_variants:
            remedy += " To compare two variants, name each as `RUN:LABEL`."
        yield VerdictReason("inconclusive", f"The baseline's `{name}` has no counterpart in this run.", remedy)
    for side, name in ((paired_results.old, "baseline"), (paired_results.new, "candidate")):
        trial_metrics = (metrics for trials in (side.trials, *side.extra_trials) for metrics in trials.measures)
        if check := next((metrics.off_scale for metrics in trial_metrics if metrics.off_scale), None):
            remedy = "Give it a `range`, such as [1, 5], and rescore the baseline."
            yield VerdictReason("inconclusive", f"In the {name}, the check `{check}` scores outside 0 to 1.", remedy)
            break
    if check := next((metrics.unusable for metrics in paired_results.new.trials.measures if metrics.unusable), None):
        remedy = "Improve its rubric or model and calibrate it again, or mark the check `informational`."
        yield VerdictReason("inconclusive", f"Calibration found the judge of `{check}` unusable.", remedy)
    yield from _check_error_rates(paired_results)
    if new.status == "complete":  # a stopped run lacks cases, which is already reported above
        for pair in paired_results.pairs:
            yield from _check_overlap(paired_results, pair)


def _check_error_rates(paired_results: PairedResults) -> Iterator[VerdictReason]:
    side = paired_results.new
    for variant in paired_results.candidate_variants:
        suite = side.info.suites[variant.suite]
        trial_count = 0
        error_case_indexes: list[int] = []
        for trials in (side.trials, *side.extra_trials):
            is_variant = trials.variants == variant.index
            trial_count += int(is_variant.sum())
            error_case_indexes += trials.case_indexes[
                is_variant & np.isin(trials.statuses, (TARGET_ERROR, SCORER_ERROR))
            ].tolist()
        if len(error_case_indexes) > suite.gate.max_error_rate * trial_count:
            error_share = f"{len(error_case_indexes):,} of {format_count(trial_count, 'trial')}"
            message = f"{error_share} of `{suite.name}` ended in an error, not a verdict."
            remedy = f"See why with `goldgate show {side.info.id}`. To tolerate some, set `gate.maxErrorRate`."
            yield VerdictReason(
                "inconclusive",
                message,
                remedy,
                [side.columns.ids[case_index] for case_index in dict.fromkeys(error_case_indexes)],
            )


def _check_overlap(paired_results: PairedResults, pair: VariantPair) -> Iterator[VerdictReason]:
    old = paired_results.old.columns
    trials = paired_results.old.trials
    policy = paired_results.new.info.suites[pair.new.suite].gate
    skipped_cases = trials.case_indexes[(trials.variants == pair.old.index) & (trials.statuses == SKIPPED)]
    baseline_cases = np.setdiff1d(pair.old_planned, skipped_cases)
    compared_count = len(pair.old_case_indexes)
    remedy = "Record a new baseline with `goldgate baseline`, on the old system and the current cases."
    if pair.exclusions["checks_changed"]:
        remedy = "Score the baseline with the current checks: `goldgate rescore BASELINE -o FILE.jsonl`."
    if paired_results.new.info.selection not in (Selection(), paired_results.old.info.selection):
        remedy = "This run is filtered. Run all the cases."
    candidate_count = len(pair.new_planned) - len(skipped_cases)
    if (
        not compared_count
        or compared_count < policy.min_overlap * len(baseline_cases)
        or compared_count < min(policy.min_overlap, _MIN_CANDIDATE_OVERLAP) * candidate_count
    ):
        subject = f"Only {format_count(compared_count, 'case')}" if compared_count else "No case"
        sizes = f"the baseline has {len(baseline_cases):,}, and this run {len(pair.new_planned):,}"
        yield VerdictReason("inconclusive", f"{subject} of `{pair.label}` can be compared: {sizes}.", remedy)
        return
    baseline_sizes, compared_sizes = (
        Counter(old.categories[case_index] or UNLABELLED for case_index in case_indexes.tolist())
        for case_indexes in (baseline_cases, pair.old_case_indexes)
    )
    to_baseline_name = GroupNames(list(baseline_sizes))  # a run spells a category as its first case does
    candidate_categories = {
        to_baseline_name(paired_results.new.columns.categories[case_index]) for case_index in pair.new_planned.tolist()
    }
    for name, size in baseline_sizes.items():
        if name not in candidate_categories and name != UNLABELLED:
            yield VerdictReason(
                "inconclusive", f"The category `{name}` of `{pair.label}` is missing from this run.", remedy
            )
        elif not compared_sizes[name] or compared_sizes[name] < min(policy.min_overlap, _MIN_CATEGORY_OVERLAP) * size:
            yield VerdictReason(
                "inconclusive",
                f"Only {compared_sizes[name]:,} of the {format_count(size, 'case')} in `{name}` can be compared.",
                remedy,
            )


def find_limit_violations(
    paired_results: PairedResults, usage_by_variant: dict[int, UsagePair]
) -> Iterator[VerdictReason]:
    """Yield violations of `mustPass`, floors, and cost and latency limits. Cases new in the candidate count too."""
    trials = paired_results.new.trials
    for variant in paired_results.candidate_variants:
        suite = paired_results.new.info.suites[variant.suite]
        trial_indexes = np.flatnonzero((trials.variants == variant.index) & trials.usable)
        yield from _check_must_pass(paired_results, variant, trial_indexes, suite.gate)
        yield from _check_floors(paired_results, trial_indexes, suite.gate)
        yield from _check_usage_limits(suite.name, suite.gate, usage_by_variant[variant.index])


def _check_must_pass(
    paired_results: PairedResults, variant: Variant, trial_indexes: IntArray, policy: GatePolicy
) -> Iterator[VerdictReason]:
    required_ids = set(map(str, policy.must_pass))
    if not required_ids:
        return
    columns = paired_results.new.columns
    trials = paired_results.new.trials

    def get_ids(case_indexes: IntArray) -> set[str]:
        return {columns.ids[case_index] for case_index in case_indexes.tolist()}

    case_indexes = trials.case_indexes[trial_indexes]
    if failed_ids := sorted(required_ids & get_ids(case_indexes[trials.statuses[trial_indexes] != PASSED])):
        message = f"{format_count(len(failed_ids), 'case')} in `gate.mustPass` did not pass."
        yield VerdictReason("regression", message, "Fix the listed cases.", failed_ids)
    expected_ids = get_ids(list_planned_cases(columns, variant)) | (required_ids - set(columns.ids))
    if unscored_ids := sorted((required_ids & expected_ids) - get_ids(case_indexes)):
        message = "Cases in `gate.mustPass` have no verdict."
        yield VerdictReason("inconclusive", message, "Run them with at least one check.", unscored_ids)


def _list_floor_rules(paired_results: PairedResults, case_indexes: IntArray, policy: GatePolicy) -> list[_FloorRule]:
    all_trials = np.ones(len(case_indexes), dtype=bool)
    category_names = paired_results.category_names
    rules = [_FloorRule("the suite", policy.floor, all_trials)]
    for name, rule in policy.categories.items():
        code = category_names.index(name) if name in category_names else -1
        rules.append(_FloorRule(f"`{name}`", rule.floor, paired_results.all_categories[case_indexes] == code))
    for name, rule in policy.metrics.items():
        rules.append(_FloorRule(f"`{name}`", rule.floor, all_trials, paired_results.metrics[name]))
    return rules


def _check_floors(
    paired_results: PairedResults, trial_indexes: IntArray, policy: GatePolicy
) -> Iterator[VerdictReason]:
    trials = paired_results.new.trials
    case_indexes = trials.case_indexes[trial_indexes]
    rules = _list_floor_rules(paired_results, case_indexes, policy)
    if not policy.metrics and all(rule.floor is None for rule in rules):
        return
    values = trials.build_value_matrix(trial_indexes, paired_results.metrics)
    weights = np.array(paired_results.new.columns.weights)[case_indexes]
    for subject, floor, trial_mask, column in rules:
        is_metric = column != PASS_RATE
        is_measured = trial_mask & ~np.isnan(values[:, column])
        if is_metric and not is_measured.any() and not np.isnan(values[:, column + SCORE]).all():
            if floor is not None:
                message = f"The gate has a `floor` for {subject}, which comes from `namedScores` and has no pass rate."
                yield VerdictReason(
                    "inconclusive", message, "Remove the `floor`, or feed the metric from its own check."
                )
        elif not is_measured.any():
            if floor is not None or is_metric:
                message = f"The gate has a rule for {subject}, which no trial measured."
                yield VerdictReason("inconclusive", message, "Check its name.")
        elif floor:
            pass_rate = np.average(values[is_measured, column], weights=weights[is_measured])
            if pass_rate < floor - 1e-9:
                message = f"The pass rate of {subject} is {pass_rate:.1%}, below its floor of {floor:.1%}."
                yield VerdictReason("regression", message, "Fix the failing cases.")


def compute_cost_per_trial(usage: UsageSummary | None) -> float | None:
    """Return the mean cost of an output, counting cached outputs at their original cost."""
    if usage is None or usage.answer_cost is None:
        return None
    return usage.answer_cost / max(1, usage.calls + usage.cached)


def _check_usage_limits(suite_name: str, policy: GatePolicy, usage: UsagePair) -> Iterator[VerdictReason]:
    costs = compute_cost_per_trial(usage.baseline), compute_cost_per_trial(usage.candidate)
    latencies = usage.baseline.latency_p95_ms if usage.baseline else None, usage.candidate.latency_p95_ms
    for quantity, template, (old, new), maximum, max_increase in (
        ("cost per case", "${:.4g}", costs, policy.max_cost_per_case, policy.max_cost_increase),
        ("p95 latency", "{:,.0f} ms", latencies, policy.max_latency_p95_ms, policy.max_latency_increase),
    ):
        limits = [] if maximum is None else [maximum]
        if max_increase is not None:
            limits.append((old or 0) * (1 + max_increase))
        if not limits:
            continue
        if new is None or (old is None and max_increase is not None):
            message = f"`{suite_name}` has a limit on its {quantity}, which is not known for both runs."
            remedy = "Give the provider a price." if "cost" in quantity else "Record the baseline without the cache."
            yield VerdictReason("inconclusive", message, remedy)
        elif new > min(limits) * (1 + 1e-9):
            limit = template.format(min(limits))
            message = f"The {quantity} of `{suite_name}` is {template.format(new)}, over its limit of {limit}."
            yield VerdictReason("regression", message, "Reduce it, or raise the limit under `gate`.")
