"""Parse a document's fenced blocks into cards."""

from dataclasses import dataclass
from typing import Any

import yaml
from markdown_it import MarkdownIt

_MARKDOWN = MarkdownIt("commonmark", {"html": False}).disable("inline")


@dataclass(frozen=True)
class Issue:
    """A violation of `rule`. `block` is the 1-based number of the card, and `path` is the key path within it."""

    rule: str
    message: str
    block: int | None = None
    path: str = ""
    severity: str = "error"


@dataclass(frozen=True)
class Card:
    """One parsed block: its 1-based `number` in the document, and its YAML mapping."""

    number: int
    mapping: dict[str, Any]

    @property
    def id(self) -> str:
        return str(self.mapping.get("id", ""))

    @property
    def fields(self) -> list[Any]:
        fields = self.mapping.get("fields")
        return fields if isinstance(fields, list) else []

    def build_issue(self, rule: str, path: str, message: str, severity: str = "error") -> Issue:
        return Issue(rule=rule, message=message, block=self.number, path=path, severity=severity)


def read_cards(document: str) -> tuple[list[Card], list[Issue]]:
    """Return the cards of `document`, and an issue for each block that is not a YAML mapping."""
    fences = [token for token in _MARKDOWN.parse(document) if token.type == "fence"]
    blocks = [token for token in fences if token.info.strip().lower() in ("yaml", "yml", "json")]
    cards = []
    issues = []
    for number, block in enumerate(blocks, 1):
        if block.info.strip().lower() == "json" or block.content.lstrip().startswith("{"):
            issues.append(Issue("json-card", "a card is written as YAML, not JSON", number))
        try:
            # BaseLoader loads every scalar as a string, so an option named `no` does not become False.
            mapping = yaml.load(block.content, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            issues.append(Issue("bad-yaml", f"this is not YAML: {getattr(error, 'problem', error)}", number))
            continue
        if isinstance(mapping, dict):
            cards.append(Card(number, mapping))
        else:
            issues.append(Issue("bad-yaml", "a card is one mapping with an `id` and a `type`", number))
    return cards, issues
