"""Field-by-field comparison of a JSON output with the expected object."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from msgspec import Meta

from goldgate.core.errors import ValidationError, format_suggestion
from goldgate.core.values import Proportion, is_json_equal, is_number, parse_json_or_text, quote_value
from goldgate.runtime.context import SuiteContext
from goldgate.scorers.deterministic.json_structure import find_embedded_json
from goldgate.scorers.registry import ParameterReader, ScorerInput, ScorerResult, scorer

_NUMBER = re.compile(r"[-+]?(\d{1,3}(,\d{3})+|\d+)(\.\d+)?")
_MISSING: Any = object()
type FieldPath = tuple[str, ...]


def _read_expected_object(value: Any, context: SuiteContext) -> dict[str, Any]:
    parsed = parse_json_or_text(value) if isinstance(value, str) else value
    if not isinstance(parsed, dict) or not parsed:
        raise ValidationError(
            f"`json-match` compares with a JSON object that has fields, and {quote_value(value)} is not one."
        )
    return parsed


def _iter_leaves(value: dict[str, Any], path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    for key, item in value.items():
        if isinstance(item, dict) and item:
            yield from _iter_leaves(item, (*path, key))
        else:
            yield (*path, key), item


def _select_fields(value: dict[str, Any], fields: Sequence[str], ignore: Sequence[str]) -> dict[FieldPath, Any]:
    def has_prefix(path: FieldPath, names: Sequence[str]) -> bool:
        return any(f"{'.'.join(path)}.".startswith(f"{name}.") for name in names)

    return {
        path: item
        for path, item in _iter_leaves(value)
        if (not fields or has_prefix(path, fields)) and not has_prefix(path, ignore)
    }


def _list_field_names(
    value: dict[str, Any], fields: Sequence[str] = (), ignore: Sequence[str] = (), **_: Any
) -> list[str]:
    if names := [".".join(path) for path in _select_fields(value, fields, ignore)]:
        return names
    hint = format_suggestion(fields[0], value) if fields else None
    raise ValidationError("`fields` and `ignore` leave no field of the expected output to compare.", hint=hint)


def _get_field(value: Any, path: FieldPath) -> Any:
    for key in path:
        value = value.get(key, _MISSING) if isinstance(value, dict) else _MISSING
    return value


def _normalize_value(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = " ".join(unicodedata.normalize("NFKC", value).casefold().replace("\u2019", "'").split()).rstrip(".")
    return float(text.replace(",", "")) if _NUMBER.fullmatch(text) and len(text) < 16 else text


def _extract_object(text: str) -> dict[str, Any] | str:
    """Return the only JSON object in `text`, which may be in prose or a code fence, or else the failure reason."""
    objects = [value for value in find_embedded_json(text) if isinstance(value, dict)]
    if len(objects) == 1:
        return objects[0]
    return f"contains {len(objects)} JSON objects, not one" if objects else "contains no JSON object"


@scorer("json-match", parts=_list_field_names)
def json_match(
    scorer_input: ScorerInput,
    value: Annotated[dict[str, Any], ParameterReader(_read_expected_object, "a JSON object")],
    threshold: Proportion = 1,
    tolerance: Annotated[float, Meta(ge=0)] = 0,
    relative_tolerance: Annotated[float, Meta(ge=0)] = 0,
    *,
    normalize: bool = False,
    any_order: bool = False,
    fields: tuple[str, ...] = (),
    ignore: tuple[str, ...] = (),
    strict: bool = False,
) -> ScorerResult:
    """Score the fraction of `value`'s fields that the output's JSON object matches, and pass at `threshold`.

    Each field is also a metric of its own. Nested fields are named `a.b`, and a list is one field. Numbers may
    differ by `tolerance`, or by `relativeTolerance` of the expected number. `normalize` ignores letter case,
    spacing and a final full stop, and reads "1,200" as a number. `anyOrder` ignores the order of a list.
    `fields` and `ignore` select fields. With `strict`, each unexpected field counts as a mismatch.
    """

    def is_leaf_equal(actual_value: Any, expected_value: Any) -> bool:
        actual_value, expected_value = (
            (_normalize_value(actual_value), _normalize_value(expected_value))
            if normalize
            else (actual_value, expected_value)
        )
        if not (is_number(actual_value) and is_number(expected_value)):
            return is_json_equal(actual_value, expected_value)
        max_difference = max(tolerance, relative_tolerance * abs(expected_value))
        return bool(
            abs(actual_value - expected_value) <= max_difference
            or (max_difference and math.isclose(abs(actual_value - expected_value), max_difference))
        )

    def is_field_equal(actual_value: Any, expected_value: Any) -> bool:
        if any_order and isinstance(actual_value, list) and isinstance(expected_value, list):
            actual_value, expected_value = (
                sorted(items, key=lambda item: _compute_sort_key(item, normalize=normalize))
                for items in (actual_value, expected_value)
            )
        return actual_value is not _MISSING and is_json_equal(actual_value, expected_value, is_leaf_equal)

    expected = _select_fields(value, fields, ignore)
    actual = _extract_object(scorer_input.text)
    mismatches = {
        path: expected_value
        for path, expected_value in expected.items()
        if not is_field_equal(_get_field(actual, path), expected_value)
    }
    parts: dict[str, float | None] = {".".join(path): float(path not in mismatches) for path in expected}
    if isinstance(actual, str):
        return ScorerResult(passed=threshold == 0, reason=actual, value=0.0, parts=parts)
    differences = [
        _describe_difference(path, _get_field(actual, path), expected_value)
        for path, expected_value in mismatches.items()
    ]
    extra_paths = (
        [path for path in _select_fields(actual, fields, ignore) if _is_extra_field(path, value)] if strict else []
    )
    differences += [f"{'.'.join(path)} is not expected" for path in extra_paths]
    score = (len(expected) - len(mismatches)) / (len(expected) + len(extra_paths))
    return ScorerResult(
        passed=score >= threshold - 1e-12,
        reason="; ".join(differences[:8]) or "every field matches",
        value=score,
        parts=parts,
    )


def _is_extra_field(path: FieldPath, expected: dict[str, Any]) -> bool:
    prefixes = (path[:size] for size in range(1, len(path) + 1))
    first_unknown = next((prefix for prefix in prefixes if _get_field(expected, prefix) is _MISSING), None)
    if first_unknown is None:
        return False
    parent = _get_field(expected, first_unknown[:-1])
    return isinstance(parent, dict) and bool(parent)


def _compute_sort_key(item: Any, *, normalize: bool) -> tuple[Any, ...]:
    if isinstance(item, dict):
        return 3, [(key, _compute_sort_key(item[key], normalize=normalize)) for key in sorted(item)]
    if isinstance(item, list):
        return 2, [_compute_sort_key(inner, normalize=normalize) for inner in item]
    item = _normalize_value(item) if normalize else item
    return (0, item) if is_number(item) else (1, str(item))


def _describe_difference(path: FieldPath, actual_value: Any, expected_value: Any) -> str:
    description = "is missing" if actual_value is _MISSING else f"is {quote_value(actual_value, 60)}"
    return f"{'.'.join(path)} {description}, expected {quote_value(expected_value, 60)}"
