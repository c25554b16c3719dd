"""Converts a golden to form fields and back. An unchanged field keeps its exact value."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from goldgate.core.errors import ValidationError
from goldgate.core.group_names import DIFFICULTIES
from goldgate.core.hashing import compute_hash
from goldgate.core.values import dump_json, parse_json, to_text
from goldgate.formats.tool_calls import parse_tool_calls
from goldgate.goldens.golden import Golden

_CONTENT_FIELD_LABELS = {"input": "The input", "expected_output": "The expected output"}
_BLANK_GOLDEN = Golden(
    golden_id="",
    version="",
    category=None,
    difficulty=None,
    input="",
    expected_output=None,
    expected_tool_calls=None,
    metadata={},
    created_at="",
    is_active=True,
)


def create_blank_golden(goldens: Sequence[Golden] = ()) -> Golden:
    """Return an empty golden with the keys of the first of `goldens`, so that it fits the same prompt."""
    contents = {name: getattr(golden, name) for golden in goldens[:1] for name in _CONTENT_FIELD_LABELS}
    blank_contents = {name: dict.fromkeys(value, "") for name, value in contents.items() if isinstance(value, dict)}
    return replace(_BLANK_GOLDEN, **blank_contents)


def _split_commas(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def get_tags(golden: Golden) -> list[str]:
    tags = golden.metadata.get("tags") or []
    return list(map(to_text, tags)) if isinstance(tags, list) else _split_commas(to_text(tags))


def replace_tags(golden: Golden, tags: Iterable[str]) -> Golden:
    """Return `golden` with `tags`. Tags that are stored as a string, as in a table column, remain a string."""
    unique_tags = list(dict.fromkeys(tags))
    if unique_tags == get_tags(golden):
        return golden
    metadata = {key: value for key, value in golden.metadata.items() if key != "tags"}
    if unique_tags:
        metadata["tags"] = ", ".join(unique_tags) if isinstance(golden.metadata.get("tags"), str) else unique_tags
    return replace(golden, metadata=metadata)


def build_fields(golden: Golden) -> dict[str, str]:
    """Return the form fields of `golden`. The field `seen` is their hash, which detects a concurrent edit."""
    fields = {
        "golden_id": golden.golden_id,
        "category": golden.category or "",
        "difficulty": golden.difficulty or "",
        "tags": ", ".join(get_tags(golden)),
        "is_active": "on" if golden.is_active else "",
        "expected_tool_calls": "" if golden.expected_tool_calls is None else dump_json(golden.expected_tool_calls),
    }
    for name in _CONTENT_FIELD_LABELS:
        value = getattr(golden, name)
        is_json = not isinstance(value, str | None)
        text = dump_json(value, indent=2) if is_json else (value or "").replace("\r\n", "\n").replace("\r", "\n")
        fields |= {name: text, f"{name}_kind": "json" if is_json else "text"}
    return fields | {"seen": compute_hash(fields), "note": ""}


def _parse_json_field(text: str, label: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise ValidationError(f"{label} is not valid JSON: {error}.", hint="Correct it.") from None


def parse_tool_calls_field(text: str) -> list[Any] | None:
    """Parse a JSON list of tool calls or comma-separated tool names. Return None if `text` has no names."""
    is_json = text.startswith("[")
    calls = _parse_json_field(text, "The list of tool calls") if is_json else _split_commas(text) or None
    if calls and len(parse_tool_calls(calls)) != len(calls):
        raise ValidationError("Expected tool calls must be names, or a JSON list of {name, arguments}.")
    return calls


def parse_golden(form: Mapping[str, str], original: Golden | None) -> Golden:
    """Return `original` with the edits in `form`, or a new golden if `original` is None."""
    golden = original or replace(_BLANK_GOLDEN, metadata={"labelled_at": datetime.now(UTC).date().isoformat()})
    initial_fields = build_fields(golden)
    fields = dict.fromkeys(initial_fields, "") | dict(form)
    changes: dict[str, Any] = {}
    for name, label in _CONTENT_FIELD_LABELS.items():
        text = fields[name]
        content_type = fields[f"{name}_kind"]
        if text == initial_fields[name] and content_type == initial_fields[f"{name}_kind"]:
            continue
        if text.strip():
            changes[name] = _parse_json_field(text, label) if content_type == "json" else text
        else:
            changes[name] = None
    tool_calls_text = fields["expected_tool_calls"].strip()
    if tool_calls_text != initial_fields["expected_tool_calls"]:
        changes["expected_tool_calls"] = parse_tool_calls_field(tool_calls_text)
    if fields["difficulty"] not in ("", *DIFFICULTIES):
        raise ValidationError(
            f"`{fields['difficulty']}` is not a difficulty.", hint=f"Choose from: {', '.join(DIFFICULTIES)}."
        )
    changes |= {name: " ".join(fields[name].split()) or None for name in ("category", "difficulty")}
    golden = replace(golden, is_active=bool(fields["is_active"]), **changes)
    if not golden.input or (isinstance(golden.input, dict) and all(value == "" for value in golden.input.values())):
        raise ValidationError("A golden needs an input.")
    if fields["tags"] != initial_fields["tags"]:
        golden = replace_tags(golden, _split_commas(fields["tags"]))
    if original:
        return golden
    return replace(golden, golden_id=fields["golden_id"].strip() or compute_hash(golden.input)[:12])
