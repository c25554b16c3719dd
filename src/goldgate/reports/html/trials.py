"""Prepares trials for the HTML templates."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from goldgate.core.errors import ValidationError
from goldgate.core.failure_causes import get_failure_causes
from goldgate.core.group_names import UNLABELLED
from goldgate.core.records import UNREPORTED, Case, Result, ToolCall
from goldgate.core.values import to_text
from goldgate.formats.tool_calls import parse_tool_calls
from goldgate.providers.models.wire_format import get_content_parts, parse_messages
from goldgate.reports.diffs import diff_tool_calls
from goldgate.scorers.agents.tools import find_trial_tool_calls
from goldgate.scorers.agents.trajectory import matches_tool_call


class CaseRow(NamedTuple):
    """A case, and its repeats for each variant that has it."""

    case_index: int
    case: Case
    cells: dict[int, list[Result]]

    @property
    def results(self) -> list[Result]:
        return [result for cell in self.cells.values() for result in cell]


def group_case_rows(results: Iterable[Result]) -> Iterator[CaseRow]:
    """Group `results`, which must be ordered by case index, into rows."""
    for case_index, case_results in groupby(results, lambda result: result.trial.request.case_index):
        cells: dict[int, list[Result]] = {}
        for result in case_results:
            cells.setdefault(result.trial.request.variant.index, []).append(result)
        yield CaseRow(case_index, result.case, cells)


def build_row_index(row: CaseRow) -> dict[str, object]:
    """Return the values by which report.js filters and sorts `row`. The dashboard queries the store instead."""
    results = row.results
    statuses = [result.status for result in results]
    outputs = [result.output for result in results if result.output]
    passing = sum(status in ("passed", "skipped") for status in statuses) / len(results)
    status_filters: list[str] = list(set(statuses))
    if passing < 1:
        status_filters.append("problems")
    if 0 < statuses.count("passed") < len(results):
        status_filters.append("mixed")
    labels = {"category": row.case.category or UNLABELLED, "difficulty": row.case.difficulty or UNLABELLED}
    sort_keys = {
        "passing": passing,
        "score": sum(result.verdict.score or result.status == "skipped" for result in results) / len(results),
        "latency": max((output.latency_ms or 0 for output in outputs), default=0),
        "cost": sum(output.cost or 0 for output in outputs),
    }
    causes = list({cause for result in results for cause in get_failure_causes(result)})
    return {"id": row.case.id, "statuses": status_filters, "causes": causes, **labels, **sort_keys}


def select_representative(results: list[Result]) -> Result:
    """Return the first result that is neither passed nor skipped, else the first, so that no failure is hidden."""
    return next((result for result in results if result.status not in ("passed", "skipped")), results[0])


def parse_prompt_messages(prompt: str) -> list[tuple[str, str]]:
    """Return the (role, text) pairs of `prompt`. An image or a file is named, never loaded."""
    try:
        parsed_messages = parse_messages(prompt)
    except ValidationError:
        return [("user", prompt)]

    def format_message(message: dict[str, object]) -> str:
        parts = [to_text(part.get("text", f"[{part.get('type')}]")) for part in get_content_parts(message)]
        if "tool_calls" in message:
            parts.append(to_text(message["tool_calls"]))
        return "\n".join(parts)

    return [(to_text(message["role"]), format_message(message)) for message in parsed_messages]


def align_tool_calls(result: Result) -> list[tuple[ToolCall | None, ToolCall | None, str]]:
    """Return (expected call, actual call, match description) for each aligned pair of tool calls."""
    output = result.output
    expected_calls = result.case.expected_tool_calls
    if expected_calls is None:
        return [(None, call, "") for call in output.tool_calls] if output else []

    def describe_match(expected: ToolCall | None, actual: ToolCall | None) -> str:
        if expected and actual:
            return "as expected" if matches_tool_call(actual, expected) else "other arguments"
        return "missing" if expected else "extra"

    calls = find_trial_tool_calls(output, result.trial.request) if output else ()
    if calls is UNREPORTED:
        return [(call, None, "not reported") for call in parse_tool_calls(expected_calls)]
    return [(*pair, describe_match(*pair)) for pair in diff_tool_calls(parse_tool_calls(expected_calls), calls)]
