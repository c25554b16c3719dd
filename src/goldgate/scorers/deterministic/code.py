"""Checks that run the user's Python or JavaScript."""

import math
from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Struct, field
from msgspec.structs import replace

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import ScorerError, ValidationError, format_suggestion
from goldgate.core.records import UNREPORTED, Check
from goldgate.core.values import copy_json, is_number, parse_json_or_text, quote_value, to_json, to_text, truncate_text
from goldgate.formats.tool_calls import UNPARSED_CALL
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.functions import UserFunction, get_function_name
from goldgate.runtime.scripts.code import CodeReference, Language, reference_inline_code
from goldgate.runtime.scripts.context import build_check_context
from goldgate.runtime.scripts.host import Script
from goldgate.scorers.registry import ParameterReader, ScorerInput, ScorerResult, scorer

# Each is a copy, because a function that changed its arguments would change what later checks see.
_ARGUMENT_GETTERS: dict[str, Callable[[ScorerInput, dict[str, Any]], Any]] = {
    "output": lambda scorer_input, config: to_json(scorer_input.output.value),
    "expected": lambda scorer_input, config: to_json(scorer_input.request.case.expected),
    "vars": lambda scorer_input, config: to_json(scorer_input.request.case.vars),
    "prompt": lambda scorer_input, config: scorer_input.request.prompt,
    "case": lambda scorer_input, config: copy_json(scorer_input.request.case),
    "response": lambda scorer_input, config: copy_json(scorer_input.output),
    "conversation": lambda scorer_input, config: to_json(scorer_input.request.history),
    "config": lambda scorer_input, config: to_json(config),
    "context": lambda scorer_input, config: to_json(
        build_check_context(scorer_input.request, scorer_input.output, config)
    ),
}
_KEY_ALIASES = {"pass_": "pass", "passed": "pass", "named_scores": "namedScores", "value": "score"}


class _Grade(Struct):
    passed: bool | None = field(default=None, name="pass")
    score: float | bool | None = None
    reason: Any = None
    parts: dict[str, float | bool] | None = field(default=None, name="namedScores")
    cost: float | None = None


def has_verdict(result: Any) -> bool:
    """Return whether `result` is a mapping that sets `pass`."""
    return isinstance(result, dict) and any(
        _KEY_ALIASES.get(key, key) == "pass" and value is not None for key, value in result.items()
    )


def parse_grade(
    result: Any, threshold: float | None, *, is_script: bool = False, score_range: tuple[float, float] | None = None
) -> ScorerResult:
    """Parse a boolean, a number or `{pass, score, reason}`.

    With no `pass` and no `threshold`, a score passes at the midpoint of `score_range`, by default 0.5.
    A bare number from a script (`is_script`) with no `score_range` passes above 0, as in promptfoo.
    """
    if isinstance(result, bool):
        return ScorerResult(passed=result, reason=f"returned {to_text(result)}")
    passes_above_zero = is_script and score_range is None and is_number(result)
    if is_number(result):
        result = {"score": result}
    if not isinstance(result, dict):
        returned = "nothing, or NaN" if result is None else quote_value(result)
        raise ScorerError(f"returned {returned}. Return true or false, a number, or {{pass, score, reason}}")
    try:
        grade = convert_strict({_KEY_ALIASES.get(key, key): value for key, value in result.items()}, _Grade)
    except ValidationError as error:
        raise ScorerError(f"its result is malformed: {error}") from None
    if grade.score is None and (grade.passed is None or "score" in result):
        raise ScorerError(f"its result has no `pass`, or no number as its `score`: {quote_value(result)}")
    if result.keys() == {"pass"}:
        raise ScorerError("returned only `pass`, which promptfoo fails. Add `score` and `reason`, or return a boolean")
    score = float(bool(grade.passed) if grade.score is None else grade.score)
    parts: dict[str, float | None] = {name: float(value) for name, value in (grade.parts or {}).items()}
    if not all(math.isfinite(number or 0) for number in (score, grade.cost, *parts.values())):
        raise ScorerError("returned a score that is not a finite number")
    if threshold is None and grade.passed is None and not passes_above_zero:
        threshold = sum(score_range or (0, 1)) / 2
    passed = (score > 0 or threshold is not None) if grade.passed is None else grade.passed
    reason = truncate_text(to_text(grade.reason), 4000) if grade.reason else f"scored {score:.4g}"
    if threshold is not None and score < threshold:
        passed = False
        reason = f"{reason} (threshold {threshold:g})"
    return ScorerResult(
        passed=passed, reason=reason, value=score, parts=parts or None, cost=grade.cost, score_only_parts=bool(parts)
    )


def _build_code_reader(language: Language, description: str) -> ParameterReader:
    def read(value: Any, context: SuiteContext) -> Script | UserFunction:
        if callable(value):
            function = UserFunction(value, _ARGUMENT_GETTERS, context.run.threads)
            if unknown_name := next(
                (name for name in function.parameter_names[1:] if name not in _ARGUMENT_GETTERS), None
            ):
                raise ValidationError(
                    f"`{get_function_name(value)}` takes `{unknown_name}`, which a scorer is not given.",
                    hint=format_suggestion(unknown_name, _ARGUMENT_GETTERS),
                )
            return function
        code = (
            value
            if isinstance(value, CodeReference)
            else reference_inline_code(language, to_text(value), ("output", "context"))
        )
        return context.scripts.get_script(code)

    return ParameterReader(read, description, is_code=True)


async def _call_with_cost_limit(scorer_input: ScorerInput, code: Script | UserFunction, check: Check) -> ScorerResult:
    """Call `code`. A `cost` that it reports for its own model calls counts towards the cost limit."""
    cost_limit = scorer_input.context.run.cost_limit
    if cost_limit.max_cost is None:
        return await _call_code(scorer_input, code, check)
    return await cost_limit.get_meter(to_text(check.value)).charge(lambda: _call_code(scorer_input, code, check))


async def _call_code(scorer_input: ScorerInput, code: Script | UserFunction, check: Check) -> ScorerResult:
    timeout = check.timeout_ms / 1000 if check.timeout_ms else scorer_input.context.scorer_timeout
    config = check.config or {}
    if UNPARSED_CALL in scorer_input.output.tool_calls:
        scorer_input = replace(scorer_input, output=replace(scorer_input.output, tool_calls=UNREPORTED))
    if isinstance(code, Script):
        result = await code(
            [scorer_input.output.value, build_check_context(scorer_input.request, scorer_input.output, config)], timeout
        )
        if isinstance(result, str) and code.code.language == "python":  # promptfoo parses such text as JSON.
            result = parse_json_or_text(result.lower() if len(result) < 6 else result)
        return parse_grade(result, check.threshold, is_script=True, score_range=check.range)
    try:
        values = [
            _ARGUMENT_GETTERS.get(name, _ARGUMENT_GETTERS["output"])(scorer_input, config)
            for name in code.parameter_names
        ]
        return parse_grade(to_json(await code(values, timeout)), check.threshold, score_range=check.range)
    except TimeoutError:
        raise ScorerError(f"no result within {timeout:g} s") from None


@scorer("python")
async def python(
    scorer_input: ScorerInput,
    value: Annotated[Any, _build_code_reader("python", "code, or `file://check.py[:function]`")],
    check: Check,
) -> ScorerResult:
    """Run your Python, which takes `output` and `context` and returns a boolean, a number or `{pass, score, reason}`.

    Without a `threshold`, a bare number passes above 0, and a `score` with no `pass` at 0.5. The default function in
    a file is `get_assert`.
    """
    return await _call_with_cost_limit(scorer_input, value, check)


@scorer("javascript")
async def javascript(
    scorer_input: ScorerInput,
    value: Annotated[
        Any, _build_code_reader("javascript", "code, or `file://check.js[:export]` (also .mjs, .cjs, .ts)")
    ],
    check: Check,
) -> ScorerResult:
    """Run your JavaScript or TypeScript, as `python` does. The default function in a file is its default export."""
    return await _call_with_cost_limit(scorer_input, value, check)
