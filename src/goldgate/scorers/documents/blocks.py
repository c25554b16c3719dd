"""Checks on the fenced YAML and JSON blocks of one output."""

import re
from typing import Annotated, Any, Literal

from goldgate.core.errors import ValidationError
from goldgate.core.values import format_count, is_json_equal, parse_json_or_text, quote_value, truncate_text
from goldgate.runtime.context import SuiteContext
from goldgate.scorers.deterministic.json_structure import Schema, find_schema_violation, read_schema
from goldgate.scorers.deterministic.text import Range, format_range, read_non_empty_text
from goldgate.scorers.documents.fenced_blocks import LANGUAGES, Block
from goldgate.scorers.documents.selection import (
    JsonPath,
    Languages,
    Names,
    SelectedItem,
    SkipIf,
    block_scorer,
    iter_earlier_documents,
    read_names,
    require_blocks,
    require_items,
    score_violations,
    select_items,
)
from goldgate.scorers.patterns import Pattern
from goldgate.scorers.registry import ParameterReader, ScorerInput, ScorerResult


@block_scorer("blocks-schema")
def blocks_schema(
    scorer_input: ScorerInput,
    value: Schema,
    path: JsonPath = None,
    language: Languages = LANGUAGES,
    skip_if: SkipIf = "never",
) -> ScorerResult:
    """Check that every block, or every item that `path` selects, matches the schema."""
    items = require_items(scorer_input, path, language, skip_if)
    violations = []
    for item in items:
        if find_schema_violation(value, item.value):
            error = next(value.iter_errors(item.value))
            location = item.document.format_location((*item.path, *error.instance_path))
            violations.append(f"{location}: {truncate_text(error.message, 200)}")
    return score_violations(len(items), violations, f"the schema matches {format_count(len(items), 'item')}")


@block_scorer("blocks-allowed")
def blocks_allowed(
    scorer_input: ScorerInput,
    value: Names,
    path: JsonPath = None,
    language: Languages = LANGUAGES,
    skip_if: SkipIf = "never",
) -> ScorerResult:
    """Check that every block's `type`, or every value that `path` selects, is in the list."""
    items = require_items(scorer_input, path, language, skip_if, key="type")
    allowed = truncate_text(", ".join(value), 120)
    violations = [
        f"{item.location} is {quote_value(item.value)}, not one of {allowed}"
        for item in items
        if item.comparison_key not in value
    ]
    return score_violations(len(items), violations, f"has only {allowed}")


@block_scorer("blocks-count")
def blocks_count(
    scorer_input: ScorerInput,
    value: Range,
    path: JsonPath = None,
    language: Languages = LANGUAGES,
    skip_if: SkipIf = "never",
) -> ScorerResult:
    """Check that the number of blocks, or of items that `path` selects, is `value` or is in its range.

    A path that selects nothing counts 0. An output without blocks passes only a `value` of 0 with no `path`.
    """
    low, high = value
    document = require_blocks(
        scorer_input, language, skip_if, may_be_empty=not (high or path) and bool(scorer_input.text.strip())
    )
    items = select_items(document, path)
    if path and not items and skip_if == "no-match":
        return ScorerResult(passed=None, reason=f"`{path.source}` selects nothing", applies=False)
    reason = (
        f"`{path.source}` selects {format_count(len(items), 'item')}"
        if path
        else f"has {format_count(len(items), 'block')}"
    )
    reason += f" (range: {format_range(value)})"
    if len(items) > high:
        reason += f"; the first extra item is {items[int(high)].location}"
    elif path and 0 < len(items) < low:
        reason += f"; the last is {items[-1].location}"
    return ScorerResult(passed=low <= len(items) <= high, reason=reason)


_ANY: Any = object()


def _read_properties(value: Any, context: SuiteContext) -> dict[str, Any]:
    value = parse_json_or_text(value) if isinstance(value, str) else value
    if value == {}:
        raise ValidationError(
            "`value` must have at least one property.", hint="Write a mapping such as {sensitive: true}."
        )
    return value if isinstance(value, dict) else dict.fromkeys(read_names(value, context), _ANY)


def _find_property_violation(item: SelectedItem, expected: dict[str, Any]) -> str | None:
    for name, value in expected.items():
        if not isinstance(item.value, dict) or name not in item.value or (value is _ANY and item.value[name] is None):
            return f"{item.location} has no `{name}`: {quote_value(item.value)}"
        if value is not _ANY and not is_json_equal(item.value[name], value):
            location = item.document.format_location((*item.path, name))
            return f"{location} is {quote_value(item.value[name])}, not {quote_value(value)}"
    return None


@block_scorer("blocks-have")
def blocks_have(
    scorer_input: ScorerInput,
    value: Annotated[
        dict[str, Any], ParameterReader(_read_properties, "properties with their values, or only their names")
    ],
    path: JsonPath = None,
    language: Languages = LANGUAGES,
    skip_if: SkipIf = "never",
) -> ScorerResult:
    """Check that every block, or every item that `path` selects, has these properties."""
    items = require_items(scorer_input, path, language, skip_if)
    violations = [violation for item in items if (violation := _find_property_violation(item, value))]
    return score_violations(
        len(items), violations, f"has {', '.join(f'`{name}`' for name in value)} on {format_count(len(items), 'item')}"
    )


@block_scorer("blocks-unique")
def blocks_unique(
    scorer_input: ScorerInput,
    path: JsonPath = None,
    within: Literal["block", "answer", "conversation"] = "answer",
    language: Languages = LANGUAGES,
    skip_if: SkipIf = "never",
) -> ScorerResult:
    """Check that no block's `id`, or value that `path` selects, repeats `within` a block, answer or conversation."""
    items = require_items(scorer_input, path, language, skip_if, key="id")
    violations = []
    first_occurrences: dict[tuple[Any, str], tuple[SelectedItem, str]] = {}
    for turn, document in iter_earlier_documents(scorer_input, language) if within == "conversation" else ():
        first_occurrences |= {
            ((), item.comparison_key): (item, f" in turn {turn}") for item in select_items(document, path, "id")
        }
    for item in items:
        first, turn_text = first_occurrences.setdefault(
            (item.path[:1] if within == "block" else (), item.comparison_key), (item, "")
        )
        if first is not item:
            violations.append(f"{item.location} repeats {quote_value(item.value)} from {first.location}{turn_text}")
    return score_violations(len(items), violations, f"repeats none of {format_count(len(items), 'value')}")


def _read_pattern(value: Any, context: SuiteContext) -> tuple[str, Any]:
    """Return the pattern's label and a schema for it. The schema engine limits backtracking, so needs no worker."""
    source = read_non_empty_text(value, context)
    return Pattern(source).label, read_schema({"type": "string", "pattern": source}, context)


@block_scorer("blocks-match")
def blocks_match(
    scorer_input: ScorerInput,
    value: Annotated[tuple[str, Any], ParameterReader(_read_pattern, "a pattern")],
    path: JsonPath = None,
    language: Languages = LANGUAGES,
    skip_if: SkipIf = "never",
) -> ScorerResult:
    """Check that every block's `id`, or value that `path` selects, is text that the regular expression matches."""
    items = require_items(scorer_input, path, language, skip_if, key="id")
    label, schema = value
    mismatches = (item for item in items if find_schema_violation(schema, item.value))
    violations = [
        f"{item.location} is {quote_value(item.value)}, which is not text that matches /{label}/" for item in mismatches
    ]
    return score_violations(len(items), violations, f"/{label}/ matches {format_count(len(items), 'value')}")


_OPENS_AS_JSON = re.compile(r'(?:[\s\[]|#.*+)*+\{\s*"')


def _detect_format(block: Block) -> str:
    """Return the format of `block`. JSON with a comment or a trailing comma parses as YAML, but is "loose JSON"."""
    if not isinstance(parse_json_or_text(block.source), str):
        return "JSON"
    return "loose JSON" if _OPENS_AS_JSON.match(block.source) else "YAML"


@block_scorer("blocks-format")
def blocks_format(
    scorer_input: ScorerInput,
    value: Literal["yaml", "json"],
    language: Languages = LANGUAGES,
    skip_if: SkipIf = "never",
) -> ScorerResult:
    """Check that every block is written in this format. JSON under a `yaml` fence counts as JSON.

    Fences labelled `json` are included regardless of `language`.
    """
    blocks = require_blocks(scorer_input, language if "json" in language else (*language, "json"), skip_if).blocks
    formats = [(block, _detect_format(block)) for block in blocks]
    violations = [f"{block} is {block_format}" for block, block_format in formats if block_format != value.upper()]
    return score_violations(len(blocks), violations, f"has {format_count(len(blocks), 'block')} in {value.upper()}")
