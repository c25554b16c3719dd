"""Checks on the sequence of tool calls that an agent made. docs/guides/agents.md defines the edge cases."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import zip_longest
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from goldgate.core.errors import MissingInputError, ValidationError
from goldgate.core.records import ToolCall
from goldgate.core.values import Proportion, format_count, is_json_equal, quote_value, truncate_text
from goldgate.formats.tool_calls import parse_tool_calls
from goldgate.scorers.agents.tools import get_tool_calls
from goldgate.scorers.deterministic.text import NonEmptyText, TextList
from goldgate.scorers.registry import ParameterReader, ScorerInput, ScorerResult, scorer

ToolCallSequence = Sequence[ToolCall]


def _read_calls(value: Any, context: object = None) -> ToolCallSequence:
    calls = parse_tool_calls(value)
    if not isinstance(value, list) or len(calls) != len(value):
        raise ValidationError(
            f"expected calls are a list of names or of {{name, arguments}}, not {quote_value(value)}."
        )
    return calls


ExpectedToolCalls = Annotated[
    ToolCallSequence | None,
    ParameterReader(_read_calls, "a list of calls, instead of the case's `expected_tool_calls`"),
]


def _matches_any_pattern(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern.strip()) for pattern in patterns)


def _get_actual_and_expected(
    scorer_input: ScorerInput, value: ToolCallSequence | None, *, arguments: bool = True, tools: Sequence[str] = ()
) -> tuple[ToolCallSequence, ToolCallSequence]:
    """Return the actual and the expected calls, limited to `tools`. An expected call without arguments matches any."""
    if value is None:
        expected_calls = scorer_input.request.case.expected_tool_calls
        if expected_calls is None:
            raise MissingInputError("the case has no `expected_tool_calls`. Write [] if no tool should be called")
        value = _read_calls(expected_calls)
    actual, expected = (
        [call for call in calls if not tools or _matches_any_pattern(call.name, tools)]
        for calls in (get_tool_calls(scorer_input), value)
    )
    return actual, expected if arguments else [replace(call, arguments=None) for call in expected]


def matches_tool_call(actual: ToolCall, expected: ToolCall) -> bool:
    return actual.name == expected.name and (
        expected.arguments is None or is_json_equal(actual.arguments or {}, expected.arguments)
    )


def _find_unmatched_calls(actual: ToolCallSequence, expected: ToolCallSequence) -> list[ToolCall]:
    """Return the expected calls without a match. An actual call matches at most one, those with arguments first."""
    available = list(actual)
    unmatched = []
    for expected_call in sorted(expected, key=lambda call: call.arguments is None):
        index = next((index for index, call in enumerate(available) if matches_tool_call(call, expected_call)), None)
        if index is None:
            unmatched.append(expected_call)
        else:
            del available[index]
    return unmatched


def _format_call(call: ToolCall | None) -> str:
    if call is None:
        return "nothing"
    return call.name if call.arguments is None else call.name + quote_value(call.arguments, 160)


@scorer("trajectory-exact-match")
def match_exact(
    scorer_input: ScorerInput, value: ExpectedToolCalls = None, *, arguments: bool = True, tools: tuple[str, ...] = ()
) -> ScorerResult:
    """Check that the calls are the expected ones, in order, and no others."""
    actual, expected = _get_actual_and_expected(scorer_input, value, arguments=arguments, tools=tools)
    for number, (actual_call, expected_call) in enumerate(zip_longest(actual, expected), 1):
        if not (actual_call and expected_call and matches_tool_call(actual_call, expected_call)):
            return ScorerResult(
                passed=False,
                reason=f"call {number} is {_format_call(actual_call)}, expected {_format_call(expected_call)}",
            )
    return ScorerResult(passed=True, reason=f"made exactly the {format_count(len(actual), 'expected call')}")


@scorer("trajectory-in-order-match")
def match_in_order(
    scorer_input: ScorerInput, value: ExpectedToolCalls = None, *, arguments: bool = True, tools: tuple[str, ...] = ()
) -> ScorerResult:
    """Check that the expected calls are made in order. Others may come between them."""
    actual, expected = _get_actual_and_expected(scorer_input, value, arguments=arguments, tools=tools)
    remaining = iter(actual)
    for index, expected_call in enumerate(expected):
        if not any(matches_tool_call(call, expected_call) for call in remaining):
            names = truncate_text(", ".join(call.name for call in actual), 160)
            summary = f"the calls were {names}" if actual else "no tools were called"
            return ScorerResult(
                passed=False, reason=f"expected tool call {_format_call(expected_call)} at index {index}; {summary}"
            )
    return ScorerResult(passed=True, reason=f"made the {format_count(len(expected), 'expected call')} in order")


@scorer("trajectory-any-order-match")
def match_any_order(
    scorer_input: ScorerInput, value: ExpectedToolCalls = None, *, arguments: bool = True, tools: tuple[str, ...] = ()
) -> ScorerResult:
    """Check that every expected call is made, in any order. Others are allowed."""
    unmatched = _find_unmatched_calls(*_get_actual_and_expected(scorer_input, value, arguments=arguments, tools=tools))
    return ScorerResult(
        passed=not unmatched,
        reason=f"is missing the tool call {_format_call(unmatched[0])}" if unmatched else "made every expected call",
    )


@scorer("trajectory-precision")
def score_precision(
    scorer_input: ScorerInput,
    value: ExpectedToolCalls = None,
    threshold: Proportion = 1,
    *,
    arguments: bool = True,
    tools: tuple[str, ...] = (),
) -> ScorerResult:
    """Score the fraction of the actual calls that were expected. No calls score 1 only if none was expected."""
    actual, expected = _get_actual_and_expected(scorer_input, value, arguments=arguments, tools=tools)
    match_count = len(expected) - len(_find_unmatched_calls(actual, expected))
    score = match_count / len(actual) if actual else float(not expected)
    return ScorerResult(
        passed=score >= threshold,
        reason=f"{match_count} of its {format_count(len(actual), 'call')} were expected",
        value=score,
    )


@scorer("trajectory-recall")
def score_recall(
    scorer_input: ScorerInput,
    value: ExpectedToolCalls = None,
    threshold: Proportion = 1,
    *,
    arguments: bool = True,
    tools: tuple[str, ...] = (),
) -> ScorerResult:
    """Score the fraction of the expected calls that were made, which is 1 if none was expected."""
    actual, expected = _get_actual_and_expected(scorer_input, value, arguments=arguments, tools=tools)
    match_count = len(expected) - len(_find_unmatched_calls(actual, expected))
    score = match_count / len(expected) if expected else 1.0
    return ScorerResult(
        passed=score >= threshold,
        reason=f"made {match_count} of {format_count(len(expected), 'expected call')}",
        value=score,
    )


@scorer("trajectory-single-tool-use")
def check_tool_use(scorer_input: ScorerInput, value: NonEmptyText) -> ScorerResult:
    """Check that the tool named in `value` is called at least once."""
    call_count = sum(call.name == value for call in get_tool_calls(scorer_input))
    return ScorerResult(passed=call_count > 0, reason=f"calls {value} {format_count(call_count, 'time')}")


@scorer("forbidden-tools")
def check_forbidden_tools(scorer_input: ScorerInput, value: TextList) -> ScorerResult:
    """Check that no tool in `value` is called. A name may contain the wildcard `*`."""
    called = dict.fromkeys(call.name for call in get_tool_calls(scorer_input) if _matches_any_pattern(call.name, value))
    return ScorerResult(passed=not called, reason=f"calls {', '.join(called) or 'no forbidden tool'}")


@scorer("max-steps")
def check_max_steps(scorer_input: ScorerInput, value: Annotated[int, Meta(ge=0)]) -> ScorerResult:
    """Check that at most `value` tool calls are made."""
    call_count = len(get_tool_calls(scorer_input))
    return ScorerResult(passed=call_count <= value, reason=f"makes {format_count(call_count, 'call')} (limit {value})")


@scorer("tool-call-valid")
def is_valid_call(scorer_input: ScorerInput) -> ScorerResult:
    """Check that a tool is called, and that the first call's arguments are a JSON object."""
    calls = get_tool_calls(scorer_input)
    if not calls:
        return ScorerResult(passed=False, reason="calls no tool")
    return ScorerResult(
        passed=isinstance(calls[0].arguments or {}, dict), reason=f"first calls {_format_call(calls[0])}"
    )


def _get_first_calls(
    scorer_input: ScorerInput, value: ToolCallSequence | None
) -> tuple[ToolCall | None, ToolCall | None]:
    actual, expected = _get_actual_and_expected(scorer_input, value)
    return actual[0] if actual else None, expected[0] if expected else None


@scorer("tool-name-match")
def match_tool_name(scorer_input: ScorerInput, value: ExpectedToolCalls = None) -> ScorerResult:
    """Check that the first call is to the tool of the first expected call, or that there is neither."""
    actual, expected = (call.name if call else None for call in _get_first_calls(scorer_input, value))
    return ScorerResult(
        passed=actual == expected, reason=f"first calls {actual or 'nothing'}, expected {expected or 'nothing'}"
    )


def _compare_parameters(
    scorer_input: ScorerInput, value: ToolCallSequence | None, threshold: float, *, with_values: bool
) -> ScorerResult:
    name_result = match_tool_name(scorer_input, value)
    if not name_result.passed:
        return name_result
    actual, expected = ((call and call.arguments) or {} for call in _get_first_calls(scorer_input, value))
    if not (isinstance(actual, dict) and isinstance(expected, dict)):
        return ScorerResult(passed=False, reason="has arguments that are not a JSON object")
    names = actual.keys() | expected.keys()
    matching_names = {
        name
        for name in actual.keys() & expected.keys()
        if not with_values or is_json_equal(actual[name], expected[name])
    }
    score = len(matching_names) / len(names) if names else 1.0
    return ScorerResult(
        passed=score >= threshold,
        reason=f"differs in {', '.join(sorted(names - matching_names)) or 'no parameter'}",
        value=score,
    )


@scorer("tool-parameter-key-match")
def match_parameter_keys(
    scorer_input: ScorerInput, value: ExpectedToolCalls = None, threshold: Proportion = 1
) -> ScorerResult:
    """Score the parameter names that the first call shares with the first expected one, out of those in either."""
    return _compare_parameters(scorer_input, value, threshold, with_values=False)


@scorer("tool-parameter-kv-match")
def match_parameter_values(
    scorer_input: ScorerInput, value: ExpectedToolCalls = None, threshold: Proportion = 1
) -> ScorerResult:
    """Score as `tool-parameter-key-match` does, but the values must be equal too."""
    return _compare_parameters(scorer_input, value, threshold, with_values=True)
