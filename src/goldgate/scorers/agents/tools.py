"""Checks on the set of tools that a target calls."""

from typing import Any

from goldgate.core.errors import MissingInputError, ScorerError, find_closest_match
from goldgate.core.records import UNREPORTED, Output, Request
from goldgate.core.values import Proportion, parse_json_or_text
from goldgate.formats.tool_calls import (
    UNPARSED_CALL,
    ToolCalls,
    find_output_tool_calls,
    find_tool_calls,
    parse_tool_calls,
)
from goldgate.providers.models.settings import ModelSettings
from goldgate.providers.models.vendors import is_model_request
from goldgate.scorers.deterministic.json_structure import find_embedded_json, find_schema_violation, read_schema
from goldgate.scorers.deterministic.overlap import compute_f1
from goldgate.scorers.deterministic.text import TextList
from goldgate.scorers.registry import ScorerInput, ScorerResult, scorer

_UNREPORTED_MESSAGE = (
    "the target did not report its tool calls, or reported one that could not be parsed. "
    'Return {"output": ..., "tool_calls": [{"name": ..., "arguments": ...}]}, with [] if no tool was called'
)


def get_tool_calls(scorer_input: ScorerInput) -> ToolCalls:
    """Return the trial's tool calls. Raises `MissingInputError` if they are unknown."""
    calls = find_trial_tool_calls(scorer_input.output, scorer_input.request)
    if calls is UNREPORTED:
        raise MissingInputError(_UNREPORTED_MESSAGE)
    return calls


def find_trial_tool_calls(output: Output, request: Request) -> ToolCalls:
    """Return the calls that the target reported, or else those embedded in its text, or else `UNREPORTED`."""
    calls = find_output_tool_calls(output, len(request.history))
    calls = calls or _find_embedded_calls(output.raw) or _find_embedded_calls(output.value) or calls
    if UNPARSED_CALL in calls:
        return UNREPORTED
    # Outputs stored or cached by earlier releases omit an empty `tool_calls`.
    return () if calls is UNREPORTED and is_model_request(request) else calls


def _find_embedded_calls(value: Any) -> ToolCalls:
    if not isinstance(value, str):
        return ()
    parts = [item for part in find_embedded_json(value) for item in (part if isinstance(part, list) else [part])]
    return find_tool_calls(parts)


def _get_promptfoo_calls(scorer_input: ScorerInput) -> ToolCalls:
    """Return the calls as `get_tool_calls` does, but also read the output as a model's response, as promptfoo does."""
    calls = find_trial_tool_calls(scorer_input.output, scorer_input.request)
    if calls:
        return calls
    if calls is UNREPORTED and UNPARSED_CALL in find_output_tool_calls(
        scorer_input.output, len(scorer_input.request.history)
    ):
        raise ScorerError(_UNREPORTED_MESSAGE)
    value = scorer_input.output.value
    for part in find_embedded_json(value) if isinstance(value, str) else [value]:
        if isinstance(part, list) and all(isinstance(item, dict) for item in part) and parse_tool_calls(part):
            return parse_tool_calls(part)
    if calls is UNREPORTED and scorer_input.request.case.recorded is None:
        raise ScorerError(_UNREPORTED_MESSAGE)  # Not `MissingInputError`: promptfoo's JSON lists this as a failure.
    return ()


@scorer("tool-call-f1")
def tool_call_f1(scorer_input: ScorerInput, value: TextList, threshold: Proportion = 1) -> ScorerResult:
    """Score the F1 of the set of tool names called against those in `value`, and pass at `threshold`."""
    called = {call.name for call in _get_promptfoo_calls(scorer_input)}
    expected = {name.strip() for name in value}
    score = compute_f1(len(called & expected), len(called), len(expected))
    reason = f"called {', '.join(sorted(called)) or 'nothing'}; expected {', '.join(sorted(expected))}"
    return ScorerResult(passed=score >= threshold, reason=reason, value=score)


@scorer("is-valid-function-call")
@scorer("is-valid-openai-function-call")
@scorer("is-valid-openai-tools-call")
def is_valid_tools_call(scorer_input: ScorerInput) -> ScorerResult:
    """Check that at least one tool is called, and that each call matches its schema in the provider's `tools`."""
    calls = _get_promptfoo_calls(scorer_input)
    if not calls:
        return ScorerResult(passed=False, reason="calls no tool")
    tools = (scorer_input.request.config or {}).get("tools") or scorer_input.context.tools.get(
        scorer_input.request.variant.index
    )
    schemas = {
        function["name"]: function["parameters"]
        for _, function in ModelSettings(tools=tools).list_functions()
        if function
    }
    if not schemas:
        raise ScorerError("the provider's config has no `tools` to check the calls against")
    for call in calls:
        if call.name not in schemas:
            closest_name = find_closest_match(call.name, schemas)
            suggestion = f" (`{closest_name}` is)" if closest_name else ""
            return ScorerResult(passed=False, reason=f"calls `{call.name}`, which is not a tool{suggestion}")
        arguments = parse_json_or_text(call.arguments) if isinstance(call.arguments, str) else call.arguments or {}
        if not isinstance(arguments, dict):
            return ScorerResult(passed=False, reason=f"calls `{call.name}` with arguments that are not a JSON object")
        if violation := find_schema_violation(read_schema(schemas[call.name], scorer_input.context), arguments):
            return ScorerResult(
                passed=False, reason=f"calls `{call.name}` with arguments that do not match its schema: {violation}"
            )
    return ScorerResult(passed=True, reason=f"calls {', '.join(call.name for call in calls)} validly")
