"""Validation rules for references between cards. Every reference points backwards, so a flow cannot loop."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from cardmark.cards import Card, Issue

_BINDING_PATTERN = re.compile(r"\{\{([^{}]*)(\}\})?")


def check_links(cards: Sequence[Card], earlier_cards: Sequence[Card]) -> Iterator[Issue]:
    """Yield an issue for each duplicate id, and each `after` or binding that refers to no preceding card."""
    preceding_cards = {card.id: card for card in earlier_cards}
    card_ids = {card.id for card in cards}
    for card in cards:
        if card.id in preceding_cards:
            yield card.build_issue("duplicate-id", "id", f"there is already a card `{card.id}`")
        after = card.mapping.get("after")
        if after is not None and str(after) not in preceding_cards:
            rule = "after-order" if str(after) in card_ids else "after-unknown"
            yield card.build_issue(rule, "after", f"no card above this one has the id `{after}`")
        for path, text in _iter_strings(card.mapping, ""):
            for match in _BINDING_PATTERN.finditer(text):
                if problem := _find_binding_problem(match, preceding_cards):
                    yield card.build_issue("bad-binding", path, f"{match[0]} {problem}")
        if card.id:
            preceding_cards[card.id] = card


def _find_binding_problem(match: re.Match[str], preceding_cards: dict[str, Card]) -> str | None:
    """Return the reason why the binding in `match` does not resolve, or None if it does."""
    form_id, dot, field_name = match[1].strip().partition(".")
    closing_braces = match[2]
    if not (dot and closing_braces):
        return "must be written {{form-id.field-name}}"
    if form_id not in preceding_cards:
        return "names no form above this card"
    fields = preceding_cards[form_id].fields
    if not any(isinstance(field, dict) and field.get("name") == field_name for field in fields):
        return f"names no field of `{form_id}`"
    return None


def _iter_strings(value: Any, path: str) -> Iterator[tuple[str, str]]:
    """Yield the key path and the text of every scalar in `value`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_strings(item, f"{path}.{key}".removeprefix("."))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _iter_strings(item, f"{path}[{index}]")
    else:
        yield path, value
