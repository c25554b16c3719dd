"""Validation rules for a single card."""

import re
from collections.abc import Iterator
from typing import Any

from cardmark.cards import Card, Issue

REQUIRED_KEYS: dict[str, dict[str, type]] = {
    "form": {"fields": list},
    "button": {"label": str},
    "table": {"columns": list, "rows": list},
    "approval": {"approver": str},
    "webhook": {"after": str, "url": str, "body": dict},
    "tasks": {"items": list},
}
FIELD_KINDS = ("text", "email", "phone", "number", "date", "choice", "checkbox")
_COMMON_KEYS = ("id", "type", "title", "after")
_TYPE_DESCRIPTIONS = {str: "some text", list: "a list", dict: "a mapping"}
_KEBAB_CASE_PATTERN = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")
_PERSONAL_FIELD_PATTERN = re.compile(r"full-name|email|phone|address|birth|passport|iban|salary|diagnosis")


def check_shape(card: Card) -> Iterator[Issue]:
    """Yield the issues in the id, the type, the keys and the type-specific content of `card`."""
    if not _KEBAB_CASE_PATTERN.fullmatch(card.id):
        yield card.build_issue("bad-id", "id", "a card needs an id in kebab-case")
    card_type = str(card.mapping.get("type"))
    if card_type not in REQUIRED_KEYS:
        yield card.build_issue("unknown-type", "type", f"the type must be one of {', '.join(REQUIRED_KEYS)}")
        return
    required_keys = REQUIRED_KEYS[card_type]
    for key in card.mapping:
        if key not in required_keys and key not in _COMMON_KEYS:
            yield card.build_issue("unknown-key", key, f"a {card_type} card has no `{key}`")
    missing_keys = [key for key in required_keys if not _is_non_empty(card.mapping.get(key), required_keys[key])]
    if missing_keys:
        for key in missing_keys:
            yield card.build_issue("missing-key", key, f"`{key}` must be {_TYPE_DESCRIPTIONS[required_keys[key]]}")
    elif card_type == "form":
        yield from _check_form(card)
    elif card_type == "table":
        yield from _check_table(card)
    elif card_type == "webhook" and not card.mapping["url"].startswith("https://"):
        yield card.build_issue("insecure-url", "url", "a webhook should use https", severity="warning")


def _is_non_empty(value: Any, expected_type: type) -> bool:
    return isinstance(value, expected_type) and bool(value)


def _check_form(card: Card) -> Iterator[Issue]:
    field_names = set()
    for index, field in enumerate(card.fields):
        path = f"fields[{index}]"
        name = str(field.get("name", "")) if isinstance(field, dict) else ""
        if not _KEBAB_CASE_PATTERN.fullmatch(name):
            yield card.build_issue("bad-field", path, "a field needs a name in kebab-case")
            continue
        if name in field_names:
            yield card.build_issue("duplicate-field", path, f"the form already has a field `{name}`")
        field_names.add(name)
        if field.get("kind") not in FIELD_KINDS:
            yield card.build_issue("unknown-kind", path, f"the kind must be one of {', '.join(FIELD_KINDS)}")
        if field.get("kind") == "choice" and not _is_non_empty(field.get("options"), list):
            yield card.build_issue("missing-options", path, "a choice needs a list of `options`")
        is_personal = _PERSONAL_FIELD_PATTERN.search(name) or field.get("kind") in ("email", "phone")
        if is_personal and str(field.get("sensitive")).lower() != "true":
            yield card.build_issue(
                "unmarked-personal", path, f"`{name}` should have `sensitive: true`", severity="warning"
            )


def _check_table(card: Card) -> Iterator[Issue]:
    column_count = len(card.mapping["columns"])
    for index, row in enumerate(card.mapping["rows"]):
        if not isinstance(row, list) or len(row) != column_count:
            yield card.build_issue("ragged-row", f"rows[{index}]", f"a row is a list of {column_count} cells")
