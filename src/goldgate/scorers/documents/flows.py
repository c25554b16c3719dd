"""Checks on how the fenced blocks of an output relate to earlier turns, or to the document that it repairs."""

from typing import Annotated, Any

from goldgate.core.errors import ScorerError, ValidationError
from goldgate.core.values import format_count, quote_value, to_text
from goldgate.runtime.context import SuiteContext
from goldgate.scorers.documents.fenced_blocks import LANGUAGES, parse_fenced_blocks
from goldgate.scorers.documents.selection import (
    JsonPath,
    Languages,
    Names,
    SelectedItem,
    SkipIf,
    block_scorer,
    build_no_match_error,
    iter_earlier_documents,
    require_blocks,
    require_items,
    score_violations,
    select_items,
)
from goldgate.scorers.registry import ParameterReader, ScorerInput, ScorerResult


def _format_turn_location(item: SelectedItem, turn: int, scorer_input: ScorerInput) -> str:
    return f"{item.location} in turn {turn}" if scorer_input.request.history else item.location


@block_scorer("blocks-in-order")
def blocks_in_order(
    scorer_input: ScorerInput,
    value: Names,
    path: JsonPath = None,
    language: Languages = LANGUAGES,
    skip_if: SkipIf = "never",
) -> ScorerResult:
    """Check that the blocks' ids, or the values that `path` selects, include these steps in order across turns.

    Other values may come between them. No step may first appear before the steps that precede it.
    """
    documents = [
        *iter_earlier_documents(scorer_input, language),
        (len(scorer_input.request.history) + 1, require_blocks(scorer_input, language, skip_if)),
    ]
    turn_items = [(turn, item) for turn, document in documents for item in select_items(document, path, "id")]
    if path and not turn_items:
        raise build_no_match_error(f"`{path.source}` selects nothing", skip_if)
    step_index = 0
    violation = None
    # A path gives its values in its own order, which for `$..id` is not that of the blocks.
    for turn, item in sorted(turn_items, key=lambda pair: (pair[0], pair[1].path[:1])):
        if step_index < len(value) and item.comparison_key == value[step_index]:
            step_index += 1
        elif item.comparison_key in value[step_index:] and item.comparison_key not in value[:step_index]:
            location = _format_turn_location(item, turn, scorer_input)
            violation = f"{location} is {quote_value(item.value)}, which comes before {quote_value(value[step_index])}"
            break
    if step_index == len(value):
        return ScorerResult(passed=True, reason=f"has the steps {', '.join(value)} in order")
    suffix = f" after {quote_value(value[step_index - 1])}" if step_index else ""
    return ScorerResult(
        passed=False,
        reason=violation or f"has no step {quote_value(value[step_index])}{suffix}",
        value=step_index / len(value),
    )


@block_scorer("blocks-new")
def blocks_new(
    scorer_input: ScorerInput, path: JsonPath = None, language: Languages = LANGUAGES, skip_if: SkipIf = "never"
) -> ScorerResult:
    """Check that no block's `id`, or no value that `path` selects, was in an earlier turn. A first turn is skipped."""
    items = require_items(scorer_input, path, language, skip_if, key="id")
    if not scorer_input.request.history:
        return ScorerResult(passed=None, reason="has no earlier turn", applies=False)
    turns = list(iter_earlier_documents(scorer_input, language))[::-1]
    first_turns = {item.comparison_key: turn for turn, document in turns for item in select_items(document, path, "id")}
    repeated = (item for item in items if item.comparison_key in first_turns)
    violations = [
        f"{item.location} repeats {quote_value(item.value)} from turn {first_turns[item.comparison_key]}"
        for item in repeated
    ]
    return score_violations(len(items), violations, "repeats nothing from earlier turns")


def _read_original_document(value: Any, context: SuiteContext) -> str:
    if isinstance(value, str) and ("```" in value or "~~~" in value):
        return value
    raise ValidationError(f"the value must be the original document, and {quote_value(value)} has no fenced block.")


@block_scorer("blocks-kept")
def blocks_kept(
    scorer_input: ScorerInput,
    value: Annotated[Any, ParameterReader(_read_original_document, "the original document")] = None,
    path: JsonPath = None,
    ignore: Names = (),
    language: Languages = LANGUAGES,
    skip_if: SkipIf = "never",
) -> ScorerResult:
    """Check that every block's `id` in the original, or every value that `path` selects there, is in the output.

    The original is `value`, or else the previous turn's output. Those in `ignore` may be removed. The output also needs
    as many blocks as the original, less one for each in `ignore`, which covers blocks that did not parse.
    """
    document = require_blocks(scorer_input, language, skip_if)
    history = scorer_input.request.history
    if value is None and scorer_input.request.case.conversation is None:
        raise ScorerError("outside a conversation, it needs the original document as its `value`")
    if value is None and not history:
        return ScorerResult(passed=None, reason="has no earlier turn", applies=False)
    original = parse_fenced_blocks(to_text(history[-1].output) if value is None else value, language)
    if not original.blocks:
        if value is not None:
            raise ScorerError(f"the original {original.limit_error or 'has no block in this `language`'}")
        raise build_no_match_error("the previous turn has no block", skip_if)
    expected_items = [item for item in select_items(original, path, "id") if item.comparison_key not in ignore]
    if not (expected_items or ignore or original.errors):
        raise build_no_match_error(f"`{path.source if path else '$[*].id'}` selects nothing in the original", skip_if)
    actual_keys = {item.comparison_key for item in select_items(document, path, "id")}
    missing_items = (item for item in expected_items if item.comparison_key not in actual_keys)
    violations = [
        f"lacks {quote_value(item.value)}, which the original has in {item.location}" for item in missing_items
    ]
    if not violations and len(document.blocks) < len(original.blocks) - len(ignore):
        violations = [f"has {format_count(len(document.blocks), 'block')}, and the original has {len(original.blocks)}"]
    return score_violations(max(len(expected_items), 1), violations, "keeps the original's blocks")
