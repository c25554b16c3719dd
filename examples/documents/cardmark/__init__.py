"""Validate Cardmark: Markdown whose `yaml` blocks are forms, buttons, tables, approvals, webhooks and task lists."""

from collections.abc import Sequence

from cardmark.cards import Issue, read_cards
from cardmark.links import check_links
from cardmark.shapes import check_shape

__all__ = ["Issue", "validate"]


def validate(document: str, earlier: Sequence[str] = ()) -> list[Issue]:
    """Return every issue in `document`, which may refer to cards in the `earlier` documents of its conversation."""
    cards, issues = read_cards(document)
    if not cards and not issues:
        return [Issue("no-cards", "the document has no `yaml` block")]
    earlier_cards = [card for text in earlier for card in read_cards(text)[0]]
    for card in cards:
        issues.extend(check_shape(card))
    issues.extend(check_links(cards, earlier_cards))
    return issues
