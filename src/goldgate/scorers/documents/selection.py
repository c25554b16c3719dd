"""Options, item selection and scoring that the checks on fenced blocks share."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Struct

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import KeyPath, ValidationError
from goldgate.core.values import format_count, parse_json_or_text, to_text, truncate_text
from goldgate.runtime.context import SuiteContext
from goldgate.scorers.deterministic.text import read_text_list
from goldgate.scorers.documents.fenced_blocks import FencedDocument, parse_fenced_blocks
from goldgate.scorers.registry import ParameterReader, ScorerInput, ScorerResult, scorer

if TYPE_CHECKING:
    from goldgate.scorers.documents.jsonpath import Query

_MAX_LISTED_VIOLATIONS = 5


def read_path(value: Any, context: object = None) -> Query:
    from goldgate.scorers.documents.jsonpath import Query

    return Query(convert_strict(value, str).strip())


def read_names(value: Any, context: SuiteContext) -> tuple[str, ...]:
    names = parse_json_or_text(value) if isinstance(value, str) and value.startswith("[") else value
    try:
        return tuple(read_text_list(names, context))
    except ValidationError:
        raise ValidationError("expected a name, or a list of names.") from None


def _read_languages(value: Any, context: SuiteContext) -> tuple[str, ...]:
    names = tuple(name.lower() for name in read_names(value, context))
    return (*names, "yml") if "yaml" in names else names


JsonPath = Annotated[Any, ParameterReader(read_path, "a JSONPath")]
Names = Annotated[tuple[str, ...], ParameterReader(read_names, "a list, or text split at commas")]
Languages = Annotated[tuple[str, ...], ParameterReader(_read_languages, "a fence's language, or a list of them")]
SkipIf = Literal["never", "no-match", "no-blocks"]


class SelectedItem(Struct, frozen=True):
    document: FencedDocument
    path: KeyPath
    value: Any

    @property
    def location(self) -> str:
        return self.document.format_location(self.path)

    @property
    def comparison_key(self) -> str:
        """The value as text, with sorted keys. A number equals its text, as it does in a reference."""
        if isinstance(self.value, dict | list):
            return msgspec.json.encode(self.value, order="sorted").decode()
        return to_text(self.value)


class EarlyResultError(Exception):
    """Ends a check that has no items to examine, with `result` as its result."""

    def __init__(self, result: ScorerResult) -> None:
        self.result = result


def block_scorer[**P](name: str) -> Callable[[Callable[P, ScorerResult]], Callable[P, ScorerResult]]:
    """Return a decorator that registers a scorer which may raise `EarlyResultError`."""

    def register(function: Callable[P, ScorerResult]) -> Callable[P, ScorerResult]:
        @functools.wraps(function)
        def wrapper(*arguments: P.args, **options: P.kwargs) -> ScorerResult:
            try:
                return function(*arguments, **options)
            except EarlyResultError as error:
                return error.result

        return scorer(name, feeds_metric=True)(wrapper)

    return register


def format_violations(violations: Sequence[str]) -> str:
    text = "; ".join(violations[:_MAX_LISTED_VIOLATIONS])
    omitted_count = len(violations) - _MAX_LISTED_VIOLATIONS
    return f"{text}; and {omitted_count:,} more" if omitted_count > 0 else text


def _build_early_result(reason: str, *, skip: bool) -> EarlyResultError:
    return EarlyResultError(
        ScorerResult(passed=None, reason=reason, applies=False)
        if skip
        else ScorerResult(passed=False, reason=reason, unreadable=True)
    )


def require_blocks(
    scorer_input: ScorerInput, language: tuple[str, ...], skip_if: SkipIf, *, may_be_empty: bool = False
) -> FencedDocument:
    """Return the output's blocks. Raises `EarlyResultError` if one does not parse, or there is none."""
    document = parse_fenced_blocks(scorer_input.text, language)
    if errors := document.errors:
        raise _build_early_result(format_violations(errors), skip=False)
    if not document.blocks and not may_be_empty:
        expected_languages = " or ".join(f"`{name}`" for name in language if name != "yml" or "yaml" not in language)
        other_languages = ", ".join(
            f"`{truncate_text(name, 20)}`" if name else "unlabelled" for name in document.other_languages[:5]
        )
        reason = f"has no {expected_languages} block"
        if other_languages:
            reason += f" (its fences are {other_languages})"
        raise _build_early_result(reason, skip=skip_if == "no-blocks" and bool(scorer_input.text.strip()))
    return document


def select_items(document: FencedDocument, path: Query | None, key: str | None = None) -> list[SelectedItem]:
    """Return the items that `path` selects. Without a path, they are each block's `key`, or else each block."""
    values = [block.value for block in document.blocks]
    if path:
        matches = [
            (key_path, value)
            for key_path, value in path(values).items()
            if not key_path or values[int(key_path[0])] is not None
        ]
    elif key:
        matches = [((index, key), value[key]) for index, value in enumerate(values) if _has_key(value, key)]
    else:
        matches = [((index,), value) for index, value in enumerate(values) if value is not None]
    return [SelectedItem(document, key_path, value) for key_path, value in matches]


def _has_key(block: Any, key: str) -> bool:
    return isinstance(block, dict) and block.get(key) is not None


def require_items(
    scorer_input: ScorerInput, path: Query | None, language: tuple[str, ...], skip_if: SkipIf, *, key: str | None = None
) -> list[SelectedItem]:
    """Return at least one item. Raises `EarlyResultError` if there is none or, without `path`, a block lacks `key`."""
    document = require_blocks(scorer_input, language, skip_if)
    if key and not path:
        missing = [f"{block} has no `{key}`" for block in document.blocks if not _has_key(block.value, key)]
        if missing:
            raise _build_early_result(format_violations(missing), skip=False)
    if items := select_items(document, path, key):
        return items
    assert path
    raise build_no_match_error(
        f"`{path.source}` selects nothing in {format_count(len(document.blocks), 'block')}", skip_if
    )


def build_no_match_error(reason: str, skip_if: SkipIf) -> EarlyResultError:
    if skip_if == "never":
        return _build_early_result(f"{reason}. To allow that, set `skipIf: no-match`", skip=False)
    return _build_early_result(reason, skip=True)


def iter_earlier_documents(
    scorer_input: ScorerInput, language: tuple[str, ...]
) -> Iterator[tuple[int, FencedDocument]]:
    """Yield each earlier turn's number and blocks. A block that does not parse failed its own turn, and is ignored."""
    for number, turn in enumerate(scorer_input.request.history, 1):
        yield number, parse_fenced_blocks(to_text(turn.output), language)


def score_violations(item_count: int, violations: Sequence[str], pass_reason: str) -> ScorerResult:
    """Score the fraction of `item_count` items without a violation, and pass only if there is none."""
    return ScorerResult(
        passed=not violations,
        reason=format_violations(violations) or pass_reason,
        value=max(0.0, 1 - len(violations) / item_count),
    )
