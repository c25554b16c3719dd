"""The comparison of two runs, and stored gate verdicts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from goldgate.calibration import labelling, pairwise
from goldgate.core.errors import RunNotFoundError
from goldgate.core.group_names import UNLABELLED
from goldgate.regression.compare import (
    SelectedVariants,
    attach_outputs,
    find_gate_verdict,
    get_cached_comparison,
    select_variants,
)
from goldgate.regression.comparison import CaseChange, Comparison, Movement
from goldgate.regression.matching import match_variants
from goldgate.results.store.case_queries import find_case_index
from goldgate.results.store.runs import RunStore, StoredRun
from goldgate.server.dashboard import history
from goldgate.server.dashboard.page import NotFoundError, Page, PageRequest, Router, build_url

router = Router()
_PAGE_SIZE = 20
_MAX_SINGLE_CASE_OUTPUT_LENGTH = 100_000


def select_stored_run(store: RunStore, reference: str) -> SelectedVariants:
    """Resolve RUN or RUN:LABEL in `store`. Unlike `regression.compare.select_run`, never read it as a file path."""
    with suppress(RunNotFoundError):
        return select_variants(store.find(reference), "")
    run_reference, _, label = reference.partition(":")
    return select_variants(store.find(run_reference), label)


def _iter_run_options(runs: Sequence[StoredRun]) -> Iterator[tuple[str, str]]:
    """Yield the value and text of each option in the run selectors."""
    for run in runs:
        info = run.info
        suite_names = ", ".join(suite.name for suite in info.suites)
        yield info.id, f"{info.id} · {suite_names[:40]} · {info.variants[0].system_version[:20]}"
        labels = dict.fromkeys(variant.label for variant in info.variants)
        if len(labels) > 1:
            yield from ((f"{info.id}:{label}", f"{info.id} · only {label[:60]}") for label in labels)


def _count_passes(run: StoredRun, variant_index: int, case_index: int) -> tuple[int, int]:
    """Return the number of passed trials and the number of trials."""
    passes = [
        result.status == "passed" for result in run.iter_results(variant=variant_index, case_indexes=[case_index])
    ]
    return sum(passes), len(passes)


def _find_unlisted_case(case_id: str, baseline: SelectedVariants, candidate: SelectedVariants) -> Iterator[CaseChange]:
    """Yield the changes of a case that the comparison omits, because it is unchanged or the list was truncated."""
    old_run, old_variants = baseline
    new_run, new_variants = candidate
    for old_variant, new_variant in match_variants(old_run.info, new_run.info, old_variants, new_variants):
        old_index = find_case_index(old_run, old_variant.suite, case_id)
        new_index = find_case_index(new_run, new_variant.suite, case_id)
        if old_index is None or new_index is None:
            continue
        old_passes, old_trials = _count_passes(old_run, old_variant.index, old_index)
        new_passes, new_trials = _count_passes(new_run, new_variant.index, new_index)
        if old_trials and new_trials:
            yield CaseChange(
                id=case_id,
                suite=None,
                category=None,
                baseline=(old_passes, old_trials),
                candidate=(new_passes, new_trials),
                at=(old_variant.index, old_index, new_variant.index, new_index),
            )


def _build_case_variables(
    request: PageRequest, comparison: Comparison, baseline: SelectedVariants | None, candidate: SelectedVariants
) -> dict[str, object]:
    """Return the template variables for one page of changed cases, broken cases first.

    If `baseline` is None, the outputs are those stored in the gate's verdict.
    """
    matches: list[tuple[Movement | None, CaseChange]] = [
        (movement, change)
        for movement, changes in comparison.cases.items()
        for change in changes
        if request["kind"] in ("", movement)
        and request["category"] in ("", change.category or UNLABELLED)
        and request["case"] in ("", change.id)
    ]
    if request["case"] and not matches and baseline:
        matches = [(None, change) for change in _find_unlisted_case(request["case"], baseline, candidate)]
    page_slice = request.get_page_slice(_PAGE_SIZE)
    rows = matches[page_slice]
    if baseline:
        limits = {"max_length": _MAX_SINGLE_CASE_OUTPUT_LENGTH} if request["case"] else {}
        changes_by_movement: dict[Movement | None, list[CaseChange]] = {}
        for movement, change in rows:
            changes_by_movement.setdefault(movement, []).append(change)
        rows = [
            (movement, change)
            for movement, changes in changes_by_movement.items()
            for change in attach_outputs(changes, movement or "broke", baseline[0], candidate[0], **limits)
        ]
    return {
        "comparison": comparison,
        "changes": rows,
        "page_slice": page_slice,
        "total": len(matches),
        "candidate": candidate[0].info,
    }


def _build_preference_variables(baseline: SelectedVariants, candidate: SelectedVariants) -> dict[str, object]:
    return {
        "baseline": baseline[0].info,
        "label_counts": Counter(labelling.read_pair_labels(baseline, candidate)),
        "judgement": pairwise.find_judgement(baseline, candidate),
    }


def _build_default_comparison_url(request: PageRequest, runs: Sequence[StoredRun]) -> str:
    """Return the comparison URL with defaults for the missing `base` and `new` query parameters."""
    run, variants = select_stored_run(request.store, request["new"]) if request["new"] else select_variants(runs[0], "")
    previous_run = history.find_previous_run(run, runs)
    run_id = run.info.id
    if not previous_run and len(variants) > 1:
        return build_url("compare", base=f"{run_id}:{variants[0].label}", new=f"{run_id}:{variants[1].label}")
    return build_url(
        "compare", base=request["base"] or (previous_run or runs[-1]).info.id, new=request["new"] or run_id
    )


@router.get("/compare")
def show_comparison(request: PageRequest) -> Page | str:
    runs = list(request.store.iter_runs())
    if not runs or (len(runs) == 1 and len(runs[0].info.variants) == 1):
        return Page("compare.html", {"comparison": None})
    if not (request["base"] and request["new"]):
        return _build_default_comparison_url(request, runs)
    baseline = select_stored_run(request.store, request["base"])
    candidate = select_stored_run(request.store, request["new"])
    variables = {
        "options": list(_iter_run_options(runs)),
        "gate": find_gate_verdict(request.store, candidate[0].info.id),
        **_build_preference_variables(baseline, candidate),
        **_build_case_variables(request, get_cached_comparison(baseline, candidate), baseline, candidate),
    }
    return Page("compare.html", variables)


@router.get("/gates/{run}")
def show_gate_verdict(request: PageRequest) -> Page:
    run = request.store.find(request.path_params["run"])
    candidate = select_variants(run, "")
    verdict = find_gate_verdict(request.store, run.info.id)
    if verdict is None:
        raise NotFoundError(f"run {run.info.id} has no gate verdict.", hint="Only `goldgate gate` records one.")
    baseline = None
    with suppress(RunNotFoundError):  # The baseline may have been a file.
        baseline = select_variants(request.store.find(verdict.baseline or ""), "")
    variables: dict[str, object] = {"options": None, "gate": verdict, "baseline": None}
    if baseline:
        variables |= _build_preference_variables(baseline, candidate)
    return Page("compare.html", variables | _build_case_variables(request, verdict, baseline, candidate))
