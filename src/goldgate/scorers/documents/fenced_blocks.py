"""Parses the fenced YAML and JSON blocks of untrusted Markdown text."""

import threading
from functools import cache
from typing import TYPE_CHECKING, Any

from cachetools import LRUCache
from msgspec import Struct

from goldgate.core.errors import KeyPath, ValidationError
from goldgate.core.values import parse_json, quote_value, truncate_text
from goldgate.formats import yaml12

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

LANGUAGES = ("yaml", "yml", "json")
MAX_CHARACTERS = 1_000_000
MAX_LINES = 20_000
MAX_VALUES = 100_000
MAX_EXPANDED_CHARACTERS = 5_000_000
MAX_NESTING = 20
"""The maximum Markdown depth. A block quote is one level, and a list two."""
_MAX_CACHED_CHARACTERS = 2 * MAX_CHARACTERS
_CACHE_ENTRY_OVERHEAD = 1000  # The size of a cache entry, in characters, in addition to its text.


class Block(Struct, frozen=True):
    """`number` counts the blocks in the chosen languages, and `line` is that of the opening fence. Both start at 1."""

    number: int
    line: int
    language: str
    source: str
    value: Any = None
    """A mapping or a list, unless `error` is set."""
    error: str | None = None

    def __str__(self) -> str:
        name = self.value.get("id") if isinstance(self.value, dict) else None
        label = f"{quote_value(name, 40)}, " if isinstance(name, str) else ""
        return f"block {self.number} ({label}line {self.line})"


class FencedDocument(Struct, frozen=True):
    blocks: tuple[Block, ...] = ()
    prose: tuple[tuple[int, str], ...] = ()
    """Each paragraph and heading, with its line."""
    other_languages: tuple[str, ...] = ()
    limit_error: str | None = None
    """Describes the limit that the text exceeds, in which case `blocks` is empty."""

    @property
    def errors(self) -> list[str]:
        return (
            [self.limit_error]
            if self.limit_error
            else [f"{block} {block.error}" for block in self.blocks if block.error]
        )

    def format_location(self, path: KeyPath) -> str:
        """Describe the location of the value at `path`, whose first element is a block index."""
        if not path:
            return "the list of blocks"
        steps = "".join(f"[{step}]" if isinstance(step, int) else f".{truncate_text(step, 40)}" for step in path)
        return f"{self.blocks[int(path[0])]} at ${truncate_text(steps, 160)}"


@cache
def _get_markdown_parser() -> MarkdownIt:
    """Return a parser with only the rules that locate fences. Raw HTML is off, so `<answer>` tags hide no block."""
    from markdown_it import MarkdownIt

    rules = ["blockquote", "code", "fence", "heading", "hr", "list"]
    return MarkdownIt("zero", {"maxNesting": MAX_NESTING + 1}).enable(rules).disable(["inline", "text_join"])


class _SizeBudget:
    """The number of values and characters that the blocks of one text may contain in total.

    Aliases count in full, since every check traverses them. So does the path to each value, which a JSONPath
    expands: one long key may have many values under it.
    """

    def __init__(self) -> None:
        self._values = MAX_VALUES
        self._characters = MAX_EXPANDED_CHARACTERS

    def consume(self, value: Any) -> bool:
        """Subtract the size of `value`, and return whether it was within the budget."""
        pending = [(value, 0)]
        while pending and self._values >= 0:
            item, path_length = pending.pop()
            self._values -= 1
            self._characters -= path_length + (len(item) if isinstance(item, str) else 0)
            if isinstance(item, dict):
                pending += ((child, path_length + len(key) + 1) for key, child in item.items())
            elif isinstance(item, list):
                pending += ((child, path_length + 3) for child in item)
        return self._values >= 0 and self._characters >= 0


def _parse_block(token: Token, language: str) -> tuple[Any, str | None]:
    """Return the block's value and None, or None and the reason that it has no value."""
    assert token.map
    if not token.content.strip():
        return None, "is empty"
    # A closed fence spans two lines more than it holds.
    if token.map[1] - token.map[0] - token.content.removesuffix("\n").count("\n") < 3:
        return None, "has no closing fence, so it may be truncated"
    try:
        value = parse_json(token.content) if language == "json" else yaml12.parse_yaml(token.content)
    except (ValidationError, ValueError) as error:
        # The parser's hint and later sentences are advice for the author of a suite.
        message = error.message if isinstance(error, ValidationError) else str(error)
        message = message.removeprefix("not valid YAML or JSON: ").partition(". ")[0].partition("\n")[0].rstrip(".")
        return None, f"does not parse: {truncate_text(message, 200)}"
    return (
        (value, None)
        if isinstance(value, dict | list)
        else (None, f"holds {quote_value(value, 40)}, not a mapping or list")
    )


def _parse_document(text: str, languages: tuple[str, ...]) -> FencedDocument:
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        return FencedDocument(limit_error=f"is longer than the limit of {MAX_LINES:,} lines")
    blocks: list[Block] = []
    prose = []
    other_languages = []
    size_budget = _SizeBudget()
    for token in _get_markdown_parser().parse(text.removeprefix("\ufeff")):
        line = token.map[0] + 1 if token.map else 0
        if token.level >= MAX_NESTING and token.nesting > 0 and token.type != "paragraph_open":
            # The parser drops what follows, which could hide a block.
            return FencedDocument(limit_error=f"has lists or quotations nested past the limit of {MAX_NESTING} levels")
        if token.type == "inline":
            prose.append((line, token.content))
        elif token.type == "fence":
            language = next(iter(token.info.lower().split()), "")
            if language not in languages:
                other_languages.append(language)
                continue
            value, error = _parse_block(token, language)
            blocks.append(
                Block(
                    number=len(blocks) + 1, line=line, language=language, source=token.content, value=value, error=error
                )
            )
            if not size_budget.consume(value):
                limits = f"{MAX_VALUES:,} values or {MAX_EXPANDED_CHARACTERS:,} characters"
                return FencedDocument(limit_error=f"{blocks[-1]} takes the blocks past the limit of {limits}")
    return FencedDocument(tuple(blocks), tuple(prose), tuple(dict.fromkeys(other_languages)))


class _CacheEntry(Struct, frozen=True):
    document: FencedDocument
    size: int


# Bounded by size, since an entry count that suits small texts would keep too many large ones.
_cache: LRUCache[tuple[str, tuple[str, ...]], _CacheEntry] = LRUCache(
    _MAX_CACHED_CHARACTERS, getsizeof=lambda entry: entry.size
)
_cache_lock = threading.Lock()  # One process may execute several runs at once.


def parse_fenced_blocks(text: str, languages: tuple[str, ...] = LANGUAGES) -> FencedDocument:
    """Return the blocks of `text` in `languages`.

    The result is cached for the other checks and the later turns of a conversation, so do not mutate it.
    """
    if len(text) > MAX_CHARACTERS:
        return FencedDocument(limit_error=f"is longer than the limit of {MAX_CHARACTERS:,} characters")
    with _cache_lock:
        entry = _cache.get((text, languages))
        if entry is None:
            entry = _CacheEntry(_parse_document(text, languages), size=len(text) + _CACHE_ENTRY_OVERHEAD)
            _cache[text, languages] = entry
    return entry.document
