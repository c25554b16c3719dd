"""Finds cases in stored runs: by filter and order, by id across runs, and by conversation."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from msgspec import Struct

from goldgate.core.failure_causes import PROBLEM_STATUSES, get_failure_causes
from goldgate.core.group_names import UNLABELLED
from goldgate.core.records import Case, Result, Status
from goldgate.core.values import encode, to_text
from goldgate.results.store import rows
from goldgate.results.store.runs import FROM_PLANNED_TRIALS, TRIAL_STATUS, RunStore, StoredRun

Order = Literal["worst", "best", "suite", "id", "slowest", "costliest"]
_METRIC_TEMPLATE = "json_extract(CAST(t.measures AS TEXT), '$.{}')"
_ORDER_CLAUSES: dict[Order, str] = {
    "worst": f"avg({TRIAL_STATUS} IN ('passed', 'skipped')), avg(coalesce(t.score, {TRIAL_STATUS} = 'skipped'))",
    "best": f"avg({TRIAL_STATUS} = 'passed') DESC, avg(t.score) DESC",
    "suite": "c.position",
    "id": "c.id",
    "slowest": f"max({_METRIC_TEMPLATE.format('latency_ms')}) DESC",
    "costliest": f"total({_METRIC_TEMPLATE.format('cost')}) DESC",
}


class CaseFilter(Struct, frozen=True):
    """A case matches if one of its trials meets every condition."""

    suite: int = 0
    q: str = ""
    """Text in the case, the output or a reason, in any letter case."""
    status: Status | Literal["", "problems", "mixed"] = ""
    """`mixed` is a case that some of its variants or repeats pass, and some do not."""
    category: str = ""
    difficulty: str = ""
    cause: str = ""
    order: Order = "worst"


def _build_search_text(result: Result) -> str:
    case = result.case
    parts = [case.id, case.description, case.category, *case.vars.values(), case.expected, result.trial.request.prompt]
    parts += [result.output and result.output.value, result.verdict.reason]
    return "\n".join(to_text(part) for part in parts if part is not None)


def _build_trial_predicate(
    run: StoredRun, case_filter: CaseFilter
) -> Callable[[int, bytes, bytes | None, bytes | None], bool]:
    """Return an SQL function for the conditions of `case_filter` that require a decoded trial."""
    search_text = case_filter.q.casefold()
    # Most rows are ruled out undecoded. A quote or backslash is stored escaped, so then all are decoded.
    encoded_text = search_text if encode(search_text)[1:-1].decode() == search_text else ""

    def matches_trial(variant_index: int, case: bytes, trial: bytes | None, verdict: bytes | None) -> bool:
        if encoded_text not in b"".join((case, trial or b"", verdict or b"")).decode().casefold():
            return False
        result = rows.decode_result(0, 0, run.info.variants[variant_index], case=case, trial=trial, verdict=verdict)
        if case_filter.cause and case_filter.cause not in get_failure_causes(result):
            return False
        return search_text in _build_search_text(result).casefold()

    return matches_trial


def find_cases(run: StoredRun, case_filter: CaseFilter, start: int, size: int) -> tuple[list[int], int]:
    """Return the indexes of `size` matching cases from offset `start`, and the total number of matches."""
    statuses = {"": (), "mixed": (), "problems": (*PROBLEM_STATUSES, "not_run")}.get(
        case_filter.status, (case_filter.status,)
    )
    statuses = statuses or (PROBLEM_STATUSES if case_filter.cause else ())
    conditions: dict[str, Any] = {
        f"coalesce(c.category, '{UNLABELLED}') = ?": case_filter.category,
        f"coalesce(c.difficulty, '{UNLABELLED}') = ?": case_filter.difficulty,
    }
    values = [value for value in conditions.values() if value]
    where = "".join(f" AND {sql}" for sql, value in conditions.items() if value)
    trial_condition = f"{TRIAL_STATUS} IN ({', '.join('?' * len(statuses))})" if statuses else "1"
    if case_filter.q or case_filter.cause:
        trial_condition = f"CASE WHEN {trial_condition} THEN matches_trial(s.variant, c.body, t.body, t.verdict) END"
    having = f"max({trial_condition})"
    if case_filter.status == "mixed":
        having += f" AND count(DISTINCT {TRIAL_STATUS} = 'passed') > 1"
    query = f"""SELECT c.position {FROM_PLANNED_TRIALS} AND c.suite = ?{where}
        GROUP BY c.position HAVING {having} ORDER BY {_ORDER_CLAUSES[case_filter.order]}, c.position"""
    with run.store.open() as db:
        db.create_function("matches_trial", 4, _build_trial_predicate(run, case_filter))
        matches = db.execute(query, (run.key, case_filter.suite, *values, *statuses)).fetchall()
    return [case_index for (case_index,) in matches[start : start + size]], len(matches)


class CaseHistoryEntry(Struct, frozen=True):
    """One variant's trials of a case in one run."""

    run: int
    case_index: int
    variant: int
    hash: str
    checks_hash: str
    statuses: list[Status]
    output: str | None
    """The output of a trial that did not pass, if there is one."""


def query_case_history(store: RunStore, suites: Sequence[tuple[int, int]], case: str) -> list[CaseHistoryEntry]:
    """Return the trials of the case with id `case` in each (run key, suite index) of `suites`, in that order."""
    query = f"""SELECT c.position, s.variant, c.hash, c.checks_hash, group_concat({TRIAL_STATUS}), t.body,
        min({TRIAL_STATUS} = 'passed') {FROM_PLANNED_TRIALS} AND c.suite = ? AND c.position = ? GROUP BY s.variant"""
    entries = []
    with store.open() as db:
        for run_key, suite_index in suites:
            matches = db.execute("SELECT position FROM cases WHERE run = ? AND id = ?", (run_key, case)).fetchall()
            variant_rows = (row for (index,) in matches for row in db.execute(query, (run_key, suite_index, index)))
            for case_index, variant_index, case_hash, checks_hash, statuses, body, _ in variant_rows:
                output = body and rows.decode_trial_record(body).output
                entry = CaseHistoryEntry(
                    run=run_key,
                    case_index=case_index,
                    variant=variant_index,
                    hash=case_hash,
                    checks_hash=checks_hash,
                    statuses=statuses.split(","),
                    output=output.text if output else None,
                )
                entries.append(entry)
    return entries


def find_case_index(run: StoredRun, suite: int, case: str) -> int | None:
    query = "SELECT position FROM cases INDEXED BY cases_by_id WHERE run = ? AND id = ? AND suite = ?"
    return next((case_index for (case_index,) in run.query(query, case, suite)), None)


def find_adjacent_turns(run: StoredRun, suite: int, case: Case, case_index: int, max_count: int = 20) -> list[int]:
    """Return the sorted case indexes of the `max_count` turns of the conversation nearest to `case_index`."""
    query = "SELECT position FROM cases WHERE run = ? AND suite = ? AND conversation = ? ORDER BY abs(position - ?)"
    return sorted(index for (index,) in run.query(f"{query} LIMIT ?", suite, case.conversation, case_index, max_count))


def query_cluster_totals(run: StoredRun) -> list[tuple[int, float, float, float]]:
    """Return (variant index, weight, scored weight, weighted score) for each variant and case or conversation."""
    scored_weight = "CASE WHEN t.status IN ('passed', 'failed', 'target_error') THEN c.weight END"
    query = f"""SELECT s.variant, total(c.weight), total({scored_weight}), total({scored_weight} * t.score)
        {FROM_PLANNED_TRIALS} AND {TRIAL_STATUS} != 'skipped'
        GROUP BY s.variant, coalesce(nullif(c.conversation, ''), c.position)"""
    return list(run.query(query))
