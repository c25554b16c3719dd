"""Entry point: compares two stored runs without making calls."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from cachetools import LRUCache, cached
from msgspec.structs import replace
from rapidfuzz.distance import Prefix

from goldgate.core.directories import StrPath
from goldgate.core.errors import StoreError, format_suggestion
from goldgate.core.records import Case, Result, Variant
from goldgate.core.values import encode, to_text, truncate_text
from goldgate.evaluation.run import Run, load
from goldgate.regression.accepted_regressions import read_acceptances
from goldgate.regression.comparison import CaseChange, Comparison, Movement
from goldgate.regression.comparison_builder import MAX_LISTED_CASES, build_comparison
from goldgate.regression.groups import build_groups
from goldgate.regression.hypotheses import build_hypotheses
from goldgate.regression.matching import align_recorded_cases
from goldgate.regression.paired_results import PairedResults
from goldgate.regression.sequential_test import Decision, RegressionHypothesis, SequentialTest
from goldgate.reports.text_layout import format_case_input
from goldgate.results.store import verdicts
from goldgate.results.store.runs import RunStore, StoredRun
from goldgate.stats.samples import BoolArray

type SelectedVariants = tuple[StoredRun, list[Variant]]
_MAX_OUTPUT_LENGTH = 4000


def select_run(run: Run | StrPath, home: StrPath | None) -> SelectedVariants:
    """Return a run and its variants. `RUN:LABEL` selects the variants with that label."""
    if isinstance(run, Run):
        return run.stored, list(run.info.variants)
    name, _, label = str(run).partition(":")
    try:
        return select_run(load(run, home=home), home)
    except StoreError:
        if not label or Path(run).is_file():
            raise
    return select_variants(load(name, home=home).stored, label)


def select_variants(stored: StoredRun, label: str) -> SelectedVariants:
    """Return `stored` and its variants with `label`, or all its variants if `label` is empty."""
    label_sets = [{variant.label, variant.target_label, variant.prompt_label} for variant in stored.info.variants]
    variants = [
        variant
        for variant, labels in zip(stored.info.variants, label_sets, strict=True)
        if not label or label in labels
    ]
    if not variants:
        hint = format_suggestion(label, set().union(*label_sets))
        raise StoreError(f"run {stored.info.id} has no variant `{label}`.", hint=hint)
    return stored, variants


def get_cache_key(selection: SelectedVariants) -> tuple[object, ...]:
    """Return a key that is equal only for the same variants of a run whose results have not changed."""
    run, variants = selection
    return run.state, *(variant.index for variant in variants)


def pair_results(baseline: SelectedVariants, candidate: SelectedVariants) -> PairedResults:
    def iter_cases(run: StoredRun) -> Iterator[Case]:
        return (case for suite_index in range(len(run.info.suites)) for _, case in run.iter_cases(suite_index))

    old, old_variants = baseline
    new, new_variants = candidate
    new_columns = new.load_columns()
    old_columns = align_recorded_cases(old.load_columns(), new_columns, iter_cases(old), iter_cases(new))
    return PairedResults(old_columns, new_columns, old_variants, new_variants)


def build_sequential_test(
    paired_results: PairedResults, hypotheses: Sequence[RegressionHypothesis], renewable: BoolArray, settled: BoolArray
) -> SequentialTest:
    return SequentialTest(
        paired_results.old.samples,
        paired_results.new.samples,
        weights=paired_results.weights,
        hypotheses=hypotheses,
        renewable=renewable,
        settled=settled,
    )


def get_decisions(sequential_test: SequentialTest | None) -> list[Decision]:
    return [decision for decision in sequential_test.decisions if decision] if sequential_test else []


def compare(baseline: Run | StrPath, candidate: Run | StrPath, *, home: StrPath | None = None) -> Comparison:
    """Return how `candidate` differs from `baseline`, case by case. Makes no calls."""
    old = select_run(baseline, home)
    new = select_run(candidate, home)
    return attach_all_outputs(_compare_selections(old, new, MAX_LISTED_CASES), old[0], new[0])


def _compare_selections(old: SelectedVariants, new: SelectedVariants, max_listed_cases: int | None) -> Comparison:
    paired_results = pair_results(old, new)
    groups = build_groups(paired_results)
    sequential_test = None
    if hypotheses := build_hypotheses(groups, paired_results, read_acceptances(new[0].info)):
        no_units = np.zeros(len(paired_results.weights), dtype=bool)
        sequential_test = build_sequential_test(paired_results, hypotheses, renewable=no_units, settled=no_units)
        sequential_test.decide_without_sampling()
    return build_comparison(paired_results, groups, get_decisions(sequential_test), max_listed_cases=max_listed_cases)


def _get_comparison_key(old: SelectedVariants, new: SelectedVariants) -> tuple[object, ...]:
    return get_cache_key(old), get_cache_key(new), encode(read_acceptances(new[0].info))


# With `condition`, concurrent server threads that request one key compute it once.
@cached(LRUCache(maxsize=64), key=_get_comparison_key, condition=threading.Condition())
def get_cached_comparison(old: SelectedVariants, new: SelectedVariants) -> Comparison:
    """Return a comparison that lists every changed case, without outputs."""
    return _compare_selections(old, new, max_listed_cases=None)


def attach_all_outputs(comparison: Comparison, old: StoredRun, new: StoredRun) -> Comparison:
    cases = {movement: attach_outputs(changes, movement, old, new) for movement, changes in comparison.cases.items()}
    return replace(comparison, cases=cases)


def _load_results(run: StoredRun, keys: list[tuple[int, int]], *, prefer_passed: bool) -> list[Result]:
    """Return a result for each (variant index, case index): a repeat that matches `prefer_passed`, if one exists."""

    def is_preferred(result: Result) -> bool:
        return (result.status == "passed") == prefer_passed

    results: dict[tuple[int, int], Result] = {}
    for result in run.iter_results(case_indexes=[case_index for _, case_index in keys]):
        key = result.trial.request.variant.index, result.trial.request.case_index
        if key not in results or (is_preferred(result) and not is_preferred(results[key])):
            results[key] = result
    return [results[key] for key in keys]


def _truncate_outputs(before: Result, after: Result, max_length: int) -> list[str | None]:
    """Return both output texts, truncated around their first difference."""
    texts = [result.output.text if result.output else None for result in (before, after)]
    start = 0
    if any(len(text or "") > max_length for text in texts):
        start = max(0, Prefix.similarity(texts[0] or "", texts[1] or "") - max_length // 2)
    ellipsis = "…" if start else ""
    return [text and truncate_text(ellipsis + text[start:], max_length) for text in texts]


def attach_outputs(
    changes: Sequence[CaseChange],
    movement: Movement,
    old: StoredRun,
    new: StoredRun,
    max_length: int = _MAX_OUTPUT_LENGTH,
) -> list[CaseChange]:
    """Return `changes` with their inputs and, from each run, an output that shows the `movement`.

    Each text is truncated to `max_length` characters.
    """

    def attach_texts(change: CaseChange, before: Result, after: Result) -> CaseChange:
        baseline_output, candidate_output = _truncate_outputs(before, after, max_length)
        suite = new.info.suites[after.trial.request.variant.suite]
        suite = replace(suite, answers=suite.answers + old.info.suites[before.trial.request.variant.suite].answers)
        return replace(
            change,
            baseline_output=baseline_output,
            candidate_output=candidate_output,
            reason=after.verdict.reason or None,
            input=truncate_text(format_case_input(after.case, suite) or after.trial.request.prompt, max_length),
            expected=None if after.case.expected is None else truncate_text(to_text(after.case.expected), max_length),
        )

    old_results = _load_results(old, [change.at[:2] for change in changes], prefer_passed=movement != "fixed")
    new_results = _load_results(new, [change.at[2:] for change in changes], prefer_passed=movement == "fixed")
    return list(map(attach_texts, changes, old_results, new_results, strict=True))


def find_gate_verdict(store: RunStore, run_id: str) -> Comparison | None:
    return next(iter(verdicts.find_verdicts(store, "gate", run_id, Comparison)), None)
