"""References from one part of a document to a field of a block, such as `{{sign-up.email}}`."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Annotated, Any

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import KeyPath, ValidationError
from goldgate.core.values import format_count, quote_value, truncate_text
from goldgate.runtime.context import SuiteContext
from goldgate.scorers.documents.fenced_blocks import LANGUAGES, FencedDocument
from goldgate.scorers.documents.selection import (
    Languages,
    Names,
    SkipIf,
    block_scorer,
    build_no_match_error,
    iter_earlier_documents,
    read_path,
    require_blocks,
    score_violations,
    select_items,
)
from goldgate.scorers.registry import ParameterReader, ScorerInput, ScorerResult

_CODE_SPAN = re.compile(r"`[^`\n]*`")


def _compile_reference_pattern(opening: str, closing: str) -> re.Pattern[str]:
    """Compile the pattern of a reference. The closing delimiter is optional, so that an unclosed one is reported."""
    opening, closing = re.escape(opening), re.escape(closing)
    return re.compile(rf"{opening}((?:(?!{opening}|{closing}).){{0,200}})({closing})?")


def _read_delimiters(value: Any, context: SuiteContext) -> re.Pattern[str]:
    delimiters = convert_strict(value, tuple[str, str])
    if not all(delimiters):
        raise ValidationError(
            "the delimiters that open and close a reference must not be empty.",
            hint='Write a pair such as ["${", "}"].',
        )
    return _compile_reference_pattern(*delimiters)


def _read_paths(value: Any, context: object = None) -> list[Any]:
    return [read_path(source) for source in (value if isinstance(value, list) else [value])]


@cache
def _get_default_targets() -> list[Any]:
    return _read_paths("$[*].fields[*].name")


def _iter_strings(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_strings(step, (*path, step))
            yield from _iter_strings(item, (*path, step))


def _iter_references(
    document: FencedDocument, pattern: re.Pattern[str]
) -> Iterator[tuple[KeyPath | int, re.Match[str]]]:
    """Yield each reference with its key path, or with its line number if it is in the prose."""
    for path, text in _iter_strings([block.value for block in document.blocks], ()):
        yield from ((path, match) for match in pattern.finditer(text))
    for first_line, text in document.prose:
        for number, line in enumerate(_CODE_SPAN.sub("", text).split("\n"), first_line):
            yield from ((number, match) for match in pattern.finditer(line))


def _collect_field_names(document: FencedDocument, targets: Sequence[Any], key: str) -> dict[str, set[str]]:
    """Return the field names of each block, by the block's id."""
    ids = {item.path[0]: item.comparison_key for item in select_items(document, None, key)}
    names: dict[str, set[str]] = {name: set() for name in ids.values()}
    for item in (item for path in targets for item in select_items(document, path)):
        if item.path and item.path[0] in ids:
            names[ids[item.path[0]]].update(item.value if isinstance(item.value, dict) else [item.comparison_key])
    return names


def _find_reference_violation(match: re.Match[str], field_names: dict[str, set[str]]) -> str | None:
    block, dot, name = match[1].strip().partition(".")
    if not match[2]:
        return "is not closed"
    if block not in field_names:
        return f"names no block: there is no {quote_value(block, 40)}"
    return (
        f"names no field: {quote_value(block, 40)} has no {quote_value(name, 40)}"
        if dot and name not in field_names[block]
        else None
    )


@block_scorer("blocks-resolve")
def blocks_resolve(
    scorer_input: ScorerInput,
    value: Names = (),
    targets: Annotated[Any, ParameterReader(_read_paths, "a JSONPath, or a list of them")] = None,
    key: str = "id",
    delimiters: Annotated[Any, ParameterReader(_read_delimiters, "the opening and the closing delimiter")] = None,
    ignore: Names = (),
    language: Languages = LANGUAGES,
    skip_if: SkipIf = "never",
) -> ScorerResult:
    """Check that there are references such as `{{sign-up.email}}`, each to a block's field in this or an earlier turn.

    `value` lists required references, without their braces. A block is named by its `key`. Its fields
    are the values that `targets` selects in it, by default `$[*].fields[*].name`. References to the names in `ignore`
    are not checked. The score is the fraction that resolve.
    """
    document = require_blocks(scorer_input, language, skip_if)
    references = [
        (location, match)
        for location, match in _iter_references(document, delimiters or _compile_reference_pattern("{{", "}}"))
        if match[1].strip() not in ignore and match[1].strip().partition(".")[0] not in ignore
    ]
    if not (references or value):
        raise build_no_match_error("has no reference", skip_if)
    field_names: dict[str, set[str]] = {}
    for source in (
        *(earlier_document for _, earlier_document in iter_earlier_documents(scorer_input, language)),
        document,
    ):
        field_names |= _collect_field_names(source, targets or _get_default_targets(), key)
    violations = []
    for location, match in references:
        if violation := _find_reference_violation(match, field_names):
            label = document.format_location(location) if isinstance(location, tuple) else f"line {location}"
            violations.append(f"{label}: {truncate_text(match[0], 60)} {violation}")
    referenced_names = {match[1].strip() for _, match in references}
    missing = [f"has no reference to {name}" for name in value if name not in referenced_names]
    return score_violations(
        len(references) + len(missing), missing + violations, f"resolves {format_count(len(references), 'reference')}"
    )
