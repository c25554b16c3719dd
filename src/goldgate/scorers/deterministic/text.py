"""Checks on the text of an output."""

import csv
from collections.abc import Awaitable
from typing import Annotated, Any

from msgspec import Meta, Struct

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import ValidationError
from goldgate.core.values import format_count, is_json_equal, parse_json_or_text, quote_value, to_text
from goldgate.runtime.context import SuiteContext
from goldgate.scorers.patterns import Pattern
from goldgate.scorers.registry import ParameterReader, ScorerInput, ScorerResult, scorer


def _read_text(value: Any, context: SuiteContext) -> str:
    if isinstance(value, list | dict):
        raise ValidationError(
            "this check takes one piece of text.", hint="For several, use `contains-all` or `contains-any`."
        )
    return to_text(value)


def read_non_empty_text(value: Any, context: SuiteContext) -> str:
    text = value if type(value) is str else _read_text(value, context)
    if text:
        return text
    raise ValidationError("the value is empty, so it would match every output.", hint="Set a non-empty `value`.")


def read_text_list(value: Any, context: SuiteContext) -> list[str]:
    if isinstance(value, str):
        cells = (cell.strip() for row in csv.reader(value.splitlines(), skipinitialspace=True) for cell in row)
        value = [cell for cell in cells if cell]
    return [read_non_empty_text(item, context) for item in (value if isinstance(value, list) else [value]) or [""]]


class _Range(Struct, forbid_unknown_fields=True):
    min: Annotated[int, Meta(ge=0)] | None = None
    max: Annotated[int, Meta(ge=0)] | None = None


def _read_range(value: Any, context: SuiteContext) -> tuple[int, float]:
    bounds = convert_strict(value if isinstance(value, dict) else {"min": value, "max": value}, _Range)
    low = bounds.min or 0
    high = float("inf") if bounds.max is None else bounds.max
    if low > high or bounds == _Range():
        raise ValidationError("expected a number, or a `min`, a `max` or both, with `min` no greater than `max`.")
    return low, high


def format_range(bounds: tuple[int, float]) -> str:
    low, high = bounds
    if low == high:
        return str(low)
    return f"{low} or more" if high == float("inf") else f"{low} to {high}"


Range = Annotated[tuple[int, float], ParameterReader(_read_range, "a number or `{min, max}`")]
Text = Annotated[str, ParameterReader(_read_text, "text")]
NonEmptyText = Annotated[str, ParameterReader(read_non_empty_text, "text")]
TextList = Annotated[list[str], ParameterReader(read_text_list, "a list, or text split at commas")]


@scorer("equals")
def equals(
    scorer_input: ScorerInput, value: Annotated[Any, ParameterReader(lambda value, context: value, "text or JSON")]
) -> ScorerResult:
    """Check that the output is exactly `value`, untrimmed. A mapping or list is compared as JSON."""
    if isinstance(value, dict | list):
        passed = is_json_equal(parse_json_or_text(scorer_input.text), value)
    else:
        is_structured = isinstance(scorer_input.output.value, dict | list) and isinstance(value, str)
        passed = scorer_input.text == to_text(value) or (
            is_structured and is_json_equal(scorer_input.output.value, parse_json_or_text(value))
        )
    return ScorerResult(
        passed=passed,
        reason=f"equals {quote_value(value)}"
        if passed
        else f"expected {quote_value(value)}, got {quote_value(scorer_input.text)}",
    )


@scorer("contains")
def contains(scorer_input: ScorerInput, value: NonEmptyText) -> ScorerResult:
    """Check that the output contains `value`."""
    passed = value in scorer_input.text
    return ScorerResult(passed=passed, reason=f"{'contains' if passed else 'does not contain'} {quote_value(value)}")


@scorer("icontains")
def icontains(scorer_input: ScorerInput, value: NonEmptyText) -> ScorerResult:
    """Check that the output contains `value`, ignoring case."""
    passed = value.lower() in scorer_input.text.lower()
    return ScorerResult(passed=passed, reason=f"{'contains' if passed else 'does not contain'} {quote_value(value)}")


def _check_substrings(text: str, substrings: list[str], *, require_all: bool, ignore_case: bool) -> ScorerResult:
    text = text.lower() if ignore_case else text
    presence = {substring: (substring.lower() if ignore_case else substring) in text for substring in substrings}
    passed = all(presence.values()) if require_all else any(presence.values())
    listed_substrings = ", ".join(
        [quote_value(substring, 40) for substring, is_present in presence.items() if is_present is passed][:10]
    )
    return ScorerResult(passed=passed, reason=f"{'contains' if passed else 'does not contain'} {listed_substrings}")


@scorer("contains-all")
def contains_all(scorer_input: ScorerInput, value: TextList) -> ScorerResult:
    """Check that the output contains every item."""
    return _check_substrings(scorer_input.text, value, require_all=True, ignore_case=False)


@scorer("contains-any")
def contains_any(scorer_input: ScorerInput, value: TextList) -> ScorerResult:
    """Check that the output contains at least one item."""
    return _check_substrings(scorer_input.text, value, require_all=False, ignore_case=False)


@scorer("icontains-all")
def icontains_all(scorer_input: ScorerInput, value: TextList) -> ScorerResult:
    """Check that the output contains every item, ignoring case."""
    return _check_substrings(scorer_input.text, value, require_all=True, ignore_case=True)


@scorer("icontains-any")
def icontains_any(scorer_input: ScorerInput, value: TextList) -> ScorerResult:
    """Check that the output contains at least one item, ignoring case."""
    return _check_substrings(scorer_input.text, value, require_all=False, ignore_case=True)


@scorer("starts-with")
def starts_with(scorer_input: ScorerInput, value: NonEmptyText) -> ScorerResult:
    """Check that the output starts with `value`, untrimmed."""
    passed = scorer_input.text.startswith(value)
    return ScorerResult(passed=passed, reason=f"{'starts' if passed else 'does not start'} with {quote_value(value)}")


@scorer("regex")
def regex(
    scorer_input: ScorerInput,
    value: Annotated[
        Pattern, ParameterReader(lambda value, context: Pattern(read_non_empty_text(value, context)), "a pattern")
    ],
) -> ScorerResult | Awaitable[ScorerResult]:
    """Check that a JavaScript regular expression, without flags, matches somewhere in the output."""

    def build_result(*, passed: bool) -> ScorerResult:
        return ScorerResult(passed=passed, reason=f"{'matches' if passed else 'does not match'} /{value.label}/")

    if len(scorer_input.text) <= value.safe_length:
        return build_result(passed=value.search(scorer_input.text))

    async def search_with_timeout() -> ScorerResult:
        return build_result(passed=await value.search_in_worker(scorer_input.text, scorer_input.context))

    return search_with_timeout()


@scorer("levenshtein")
def levenshtein(scorer_input: ScorerInput, value: Text, threshold: Annotated[float, Meta(ge=0)] = 5) -> ScorerResult:
    """Check that at most `threshold` single-character edits turn the output into `value`."""
    from rapidfuzz.distance import Levenshtein

    score_cutoff = int(min(threshold, len(scorer_input.text) + len(value))) + 100  # Bounds the running time.
    distance = Levenshtein.distance(scorer_input.text, value, score_cutoff=score_cutoff)
    edits = f"more than {score_cutoff} edits" if distance > score_cutoff else format_count(distance, "edit")
    return ScorerResult(
        passed=distance <= threshold, reason=f"is {edits} from {quote_value(value)} (limit {threshold:g})"
    )


@scorer("word-count")
def word_count(scorer_input: ScorerInput, value: Range) -> ScorerResult:
    """Check that the number of words, split at white space, is `value` or is in its range."""
    count = len(scorer_input.text.split())
    low, high = value
    return ScorerResult(
        passed=low <= count <= high, reason=f"has {format_count(count, 'word')} (range: {format_range(value)})"
    )
