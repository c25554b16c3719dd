"""Checks that an output is, or contains, JSON that matches a schema."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from goldgate.core.errors import ScorerError, ValidationError, find_closest_match
from goldgate.core.values import limit_depth, parse_json, truncate_text
from goldgate.formats import yaml12
from goldgate.runtime.context import SuiteContext
from goldgate.scorers.registry import ParameterReader, ScorerInput, ScorerResult, scorer

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_MAX_FALSE_STARTS = 2000
_MAX_EXAMINED_ERRORS = 20
_JSON_START = re.compile(r'\{\s*(?:\}|"(?:[^"\\\n]|\\.){0,1000}"\s*:)|\[\s*(?:[\[\]{"\d-]|true|false|null)')
_KEYWORDS = "type properties required items enum additionalProperties minimum maximum minItems maxItems pattern"


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_decode_prefix = json.JSONDecoder(parse_constant=_reject_constant).raw_decode


def find_embedded_json(text: str) -> Iterator[Any]:
    """Yield each outermost JSON object or list in `text`."""
    index = 0
    false_start_count = 0
    while start := _JSON_START.search(text, index):
        try:
            value, index = _decode_prefix(text, start.start())
            yield limit_depth(value) if index - start.start() > 1000 else value
        except ValueError, RecursionError:
            index = max(index, start.start() + 1)
            false_start_count += 1
            if false_start_count > _MAX_FALSE_STARTS:
                raise ScorerError(f"gave up after {_MAX_FALSE_STARTS} brackets that begin no JSON") from None


def read_schema(value: Any, context: SuiteContext) -> Validator:
    import jsonschema_rs

    schema = yaml12.parse_yaml(value) if isinstance(value, str) else value
    if not isinstance(schema, dict):
        raise ValidationError("the value must be a JSON Schema, such as {type: object, required: [name]}.")
    _reject_misspelt_keywords(schema)
    try:
        # Draft 7 unless the schema says otherwise, as in promptfoo. Nothing is fetched for a `$ref`.
        needs_newer_draft = "$schema" in schema or re.search(
            r"'(prefixItems|unevaluated\w+|dependentRequired)':", repr(schema)
        )
        build: Any = jsonschema_rs.validator_for if needs_newer_draft else jsonschema_rs.Draft7Validator
        validator: Validator = build(schema, validate_formats=True, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValidationError(f"not a valid JSON Schema: {getattr(error, 'message', error)}.") from None
    return validator


def _reject_misspelt_keywords(schema: Any, *path: str) -> None:
    """Raise `ValidationError` for a keyword such as `requried`, which JSON Schema would ignore."""
    if not isinstance(schema, dict):
        return
    keywords = [*_KEYWORDS.split(), "unevaluatedProperties", "patternProperties", "minProperties", "maxProperties"]
    keywords += ["additionalItems", "prefixItems", "exclusiveMinimum", "exclusiveMaximum", "uniqueItems"]
    for key in schema:
        if key in keywords or key.startswith(("x-", "$")):
            continue
        if closest_keyword := find_closest_match(key, keywords, 0.85):
            raise ValidationError(
                f"`{key}` is not a JSON Schema keyword.", *path, key, hint=f"Did you mean `{closest_keyword}`?"
            )
    _reject_misspelt_keywords(schema.get("items"), *path, "items")
    properties = schema.get("properties")
    if isinstance(properties, dict):
        for name, inner in properties.items():
            _reject_misspelt_keywords(inner, *path, "properties", name)


Schema = Annotated[Any, ParameterReader(read_schema, "a JSON Schema")]


def _is_backtracking_error(error: Any) -> bool:
    branches = getattr(error.kind, "context", ())  # The branches of `anyOf` and `oneOf`
    return "Backtrack" in type(error.kind).__name__ or any(
        _is_backtracking_error(inner) for branch in branches for inner in branch
    )


def find_schema_violation(schema: Validator, value: Any) -> str | None:
    """Return why `value` does not match `schema`, or None. Raises `ScorerError` at the backtrack limit."""
    if schema.is_valid(value):
        return None
    errors = list(islice(schema.iter_errors(value), _MAX_EXAMINED_ERRORS))
    if any(map(_is_backtracking_error, errors)):
        raise ScorerError("a pattern in the schema backtracks too much on this output")
    error = errors[0]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.instance_path)
    message = truncate_text(error.message, 200)
    return f"at {path}: {message}" if path else message


@scorer("is-json")
def is_json(scorer_input: ScorerInput, value: Schema = None) -> ScorerResult:
    """Check that the whole output is JSON, and matches the schema if there is one."""
    try:
        parsed = parse_json(scorer_input.text)
    except ValueError as error:
        return ScorerResult(passed=False, reason=f"is not JSON ({str(error).removeprefix('JSON is malformed: ')})")
    violation = None if value is None else find_schema_violation(value, parsed)
    if violation:
        return ScorerResult(passed=False, reason=f"does not match the schema: {violation}")
    return ScorerResult(passed=True, reason="is JSON" if value is None else "is JSON that matches the schema")


@scorer("contains-json")
def contains_json(scorer_input: ScorerInput, value: Schema = None) -> ScorerResult:
    """Check that the output contains a JSON object or list. With a schema, it or an object in the list must match."""
    violation = None
    for embedded in find_embedded_json(scorer_input.text):
        if value is None:
            return ScorerResult(passed=True, reason="contains JSON")
        inner = [item for item in embedded if isinstance(item, dict)] if isinstance(embedded, list) else ()
        if value.is_valid(embedded) or any(map(value.is_valid, inner)):
            return ScorerResult(passed=True, reason="contains JSON that matches the schema")
        violations = [find_schema_violation(value, candidate) for candidate in (embedded, *inner)]
        violation = violation or violations[0]
    return ScorerResult(
        passed=False, reason=f"its JSON does not match the schema: {violation}" if violation else "contains no JSON"
    )
