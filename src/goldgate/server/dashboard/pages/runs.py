"""The run list, the run page and the case page."""

from collections.abc import Iterator
from typing import NamedTuple

from goldgate.core.records import Result, RunInfo, SuiteInfo
from goldgate.regression.compare import find_gate_verdict
from goldgate.reports.html import trials
from goldgate.results.store import case_queries, verdicts
from goldgate.results.store.runs import StoredRun
from goldgate.server.dashboard import history
from goldgate.server.dashboard.golden_sets import find_set_key
from goldgate.server.dashboard.page import NotFoundError, Page, PageRequest, Router, build_url

router = Router()
_PAGE_SIZE = 50
_MAX_HISTORY_RUNS = 200


def _build_search_text(info: RunInfo) -> str:
    variants = (
        f"{variant.label} {variant.system_version} {variant.prompt_version} {variant.model_version}"
        for variant in info.variants
    )
    return " ".join([info.id, *info.tags, info.commit or "", *(suite.name for suite in info.suites), *variants])


@router.get("/runs")
def list_runs(request: PageRequest) -> Page:
    search_term = request["q"].casefold()
    matches = [run for run in request.store.iter_runs() if search_term in _build_search_text(run.info).casefold()]
    page_slice = request.get_page_slice(_PAGE_SIZE)
    runs = matches[page_slice]
    ended_runs = [run for run in runs if run.info.status != "running"]
    overviews = history.load_overviews(ended_runs)
    variables = {
        "runs": runs,
        "overviews": {run.key: overview for run, overview in zip(ended_runs, overviews, strict=True)},
        "gated_run_ids": verdicts.list_gated_run_ids(request.store),
        "page_slice": page_slice,
        "total": len(matches),
    }
    return Page("runs.html", variables)


@router.get("/runs/{run}")
def show_run(request: PageRequest) -> Page | str:
    run = request.store.find(request.path_params["run"])
    case_filter = request.parse_query(case_queries.CaseFilter)
    if run.info.id != request.path_params["run"]:  # `last` and tags are mutable, so redirect to a permanent URL.
        return build_url("runs", run.info.id, **request.url.query)
    if not 0 <= case_filter.suite < len(run.info.suites):
        raise NotFoundError(f"run {run.info.id} has no suite at index {case_filter.suite}.")
    page_slice = request.get_page_slice(_PAGE_SIZE)
    case_indexes, total = case_queries.find_cases(run, case_filter, page_slice.start, _PAGE_SIZE)
    rows = {row.case_index: row for row in trials.group_case_rows(run.iter_results(case_indexes=case_indexes))}
    variables = {
        "info": run.info,
        "overview": history.load_overviews([run])[0],
        "case_filter": case_filter,
        "rows": [rows[case_index] for case_index in case_indexes],
        "page_slice": page_slice,
        "total": total,
        "gate": find_gate_verdict(request.store, run.info.id),
        "previous": history.find_previous_run(run, request.store.iter_runs()),
    }
    return Page("run.html", variables)


class CaseHistoryRow(NamedTuple):
    """A case in one run. `difference` says how it differs there from the case on the page, or is empty."""

    info: RunInfo
    entry: case_queries.CaseHistoryEntry
    difference: str


def _iter_case_history(run: StoredRun, suite: SuiteInfo, result: Result) -> Iterator[CaseHistoryRow]:
    occurrences = [
        (other_run, suite_index)
        for other_run in run.store.iter_runs()
        for suite_index, other_suite in enumerate(other_run.info.suites)
        if other_suite.name == suite.name
    ][:_MAX_HISTORY_RUNS]
    info_by_key = {other_run.key: other_run.info for other_run, _ in occurrences}
    suite_keys = [(other_run.key, suite_index) for other_run, suite_index in occurrences]
    for entry in case_queries.query_case_history(run.store, suite_keys, result.case.id):
        difference = ""
        if entry.hash != result.case.hash:
            difference = "other golden"
        elif entry.checks_hash != result.case.checks_hash:
            difference = "other checks"
        yield CaseHistoryRow(info_by_key[entry.run], entry, difference)


@router.get(r"/runs/{run}/cases/{case_index:\d{1,9}}")
def show_case(request: PageRequest) -> Page:
    run = request.store.find(request.path_params["run"])
    case_index = int(request.path_params["case_index"])
    results = list(run.iter_results(case_indexes=[case_index]))
    matches = [
        result
        for result in results
        if request["variant"] in ("", str(result.trial.request.variant.index))
        and request["repeat"] in ("", str(result.trial.request.repeat + 1))
    ]
    if not matches:
        raise NotFoundError(f"run {run.info.id} has no matching trial of the case at index {case_index}.")
    result = trials.select_representative(matches)
    variant = result.trial.request.variant
    suite = run.info.suites[variant.suite]
    turns = []
    if result.case.conversation is not None:
        turn_indexes = case_queries.find_adjacent_turns(run, variant.suite, result.case, case_index)
        turn_results = run.iter_results(variant=variant.index, case_indexes=turn_indexes)
        turns = [turn for turn in turn_results if turn.trial.request.repeat == result.trial.request.repeat]
    variables = {
        "info": run.info,
        "result": result,
        "results": results,
        "turns": turns,
        "set_key": find_set_key(request.store, suite),
        "history": list(_iter_case_history(run, suite, result)),
    }
    return Page("case.html", variables)
