"""Conversion between Goldgate's cases and rows in the column convention of Vertex AI's evaluation datasets."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from goldgate.core.errors import ValidationError, find_closest_match
from goldgate.core.records import Case, ToolCall
from goldgate.core.values import parse_json_or_text, quote_value, to_json, to_text
from goldgate.formats.record_files import KeyNormalizer, read_displayed_records
from goldgate.formats.source_location import SourceLocation
from goldgate.formats.tool_calls import parse_tool_calls
from goldgate.gcp.json_types import JsonObject
from goldgate.goldens.golden import Golden

OUTPUT_COLUMNS = ("response", "predicted_trajectory")
_TRAJECTORY_COLUMNS = ("predicted_trajectory", "reference_trajectory")
_LABEL_COLUMNS = ("id", "category", "difficulty")
_RESERVED_COLUMNS = ("prompt", "reference", *OUTPUT_COLUMNS, *_TRAJECTORY_COLUMNS, *_LABEL_COLUMNS)
_KNOWN_COLUMNS = (*_RESERVED_COLUMNS, "baseline_model_response", "history", "context")


def _parse_trajectory(cell: Any, column: str) -> list[JsonObject]:
    steps = parse_json_or_text(cell) if isinstance(cell, str) else cell
    if isinstance(steps, str):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            steps = to_json(ast.literal_eval(steps.strip()))  # pandas writes a list to CSV as a Python literal
    calls = [call for call in parse_tool_calls(steps) if call.name] if isinstance(steps, list) else []
    if not isinstance(steps, list) or len(calls) != len(steps):
        raise ValidationError(f"`{column}` is {quote_value(cell)}.", hint="Use a JSON list of {tool_name, tool_input}.")
    return [{"name": call.name} | ({} if call.arguments is None else {"arguments": call.arguments}) for call in calls]


def _parse_row(record: JsonObject) -> JsonObject:
    row = {name: cell for name, cell in record.items() if cell is not None and (cell != "" or name == "response")}
    if "prompt" not in row:
        has_prompt_column = "prompt" in record or find_closest_match("prompt", row)
        if has_prompt_column or row.keys().isdisjoint(OUTPUT_COLUMNS):
            raise ValidationError(
                "this row has no `prompt`.", hint="Fill it in, or rename the column that holds it to `prompt`."
            )
        row["prompt"] = ""  # the computed metrics need only the outputs
    return row | {name: _parse_trajectory(row[name], name) for name in _TRAJECTORY_COLUMNS if name in row}


def read_rows(path: Path) -> Iterator[JsonObject]:
    """Yield each row without its empty cells, and with its trajectories as lists of `{name, arguments}`."""
    normalize_keys = KeyNormalizer(_KNOWN_COLUMNS)
    location = None
    for location, record in read_displayed_records(path):
        with location:
            if not isinstance(record, dict):
                raise ValidationError("each row must be a mapping from column names to values.")
            yield _parse_row(normalize_keys(record))
    if location is None:
        raise SourceLocation(path).build_error("holds no rows.", hint="Add at least one row.")


def _select_result_columns(row: Mapping[str, Any]) -> JsonObject:
    """Return the outputs, and the scores in columns such as `bleu/score`."""
    return {name: cell for name, cell in row.items() if name in OUTPUT_COLUMNS or "/" in name}


def convert_to_golden(row: JsonObject) -> JsonObject:
    """Return `row` as a golden record. Outputs and scores become `metadata`, and the other columns become `input`."""
    metadata = _select_result_columns(row)
    non_input_columns = {*metadata, *_LABEL_COLUMNS, "reference", "reference_trajectory"}
    return {name: row[name] for name in _LABEL_COLUMNS if name in row} | {
        "input": {name: cell for name, cell in row.items() if name not in non_input_columns},
        "expected_output": row.get("reference"),
        "expected_tool_calls": row.get("reference_trajectory"),
        "metadata": metadata,
    }


def convert_to_case(row: JsonObject) -> JsonObject:
    """Return `row` as a record of a suite's `dataset`. With a trajectory, its `response` is a list of agent events."""
    record = convert_to_golden(row)
    response = row.get("response")
    calls = row.get("predicted_trajectory")
    if calls or (calls is not None and response):
        call_parts = [{"function_call": {"name": call["name"], "args": call.get("arguments", {})}} for call in calls]
        text_parts = [{"text": to_text(response or "")}]
        response = [
            {"author": "agent", "invocation_id": "", "content": {"parts": parts}} for parts in (call_parts, text_parts)
        ]
    elif calls is not None:
        response = {"tool_calls": []}
    record["metadata"] = {name: cell for name, cell in record["metadata"].items() if name not in OUTPUT_COLUMNS}
    if response is not None:
        record["response"] = response
    return record


def build_trajectory(calls: tuple[ToolCall, ...]) -> list[JsonObject]:
    return [
        {"tool_name": call.name} | ({} if call.arguments is None else {"tool_input": call.arguments}) for call in calls
    ]


def build_case_row(case: Case, prompt: Any, outputs: Mapping[str, Any]) -> JsonObject:
    """Return the dataset row for `case`. `outputs` holds `response` and `predicted_trajectory`, if they are known."""
    expected_calls = case.expected_tool_calls
    row = {
        "id": case.id,
        "category": case.category,
        "difficulty": case.difficulty,
        "prompt": to_text(prompt),
        "reference": None if case.expected is None else to_text(case.expected),
        "reference_trajectory": None if expected_calls is None else build_trajectory(parse_tool_calls(expected_calls)),
        **{name: value for name, value in case.vars.items() if name not in _RESERVED_COLUMNS},
        **outputs,
    }
    return {name: cell for name, cell in row.items() if cell is not None}


def build_golden_row(golden: Golden) -> JsonObject:
    """Return the dataset row for `golden`. As in a suite, the prompt is `prompt`, `input` or else the whole input."""
    variables = dict(golden.input) if isinstance(golden.input, dict) else {"prompt": golden.input}
    prompt = variables["prompt"] if "prompt" in variables else variables.pop("input", golden.input)
    case = Case(
        vars=variables,
        expected=golden.expected_output,
        id=golden.golden_id,
        category=golden.category,
        difficulty=golden.difficulty,
        expected_tool_calls=golden.expected_tool_calls,
    )
    results = _select_result_columns(golden.metadata)
    if "predicted_trajectory" in results:
        results["predicted_trajectory"] = build_trajectory(parse_tool_calls(results["predicted_trajectory"]))
    return build_case_row(case, prompt, results)
