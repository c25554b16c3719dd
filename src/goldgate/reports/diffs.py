"""Diffs two outputs by word, by JSON path or by tool call."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from rapidfuzz.distance import Indel

from goldgate.core.records import ToolCall
from goldgate.core.values import dump_json, parse_json_or_text

type Segments = list[tuple[str, bool]]
"""A text as (segment, changed) pairs. A changed segment is absent from the other text."""

_MAX_WORDS = 20_000  # alignment takes one bit of memory for each pair of words
_MAX_PATHS = 300


def diff_words(old: str, new: str) -> tuple[Segments, Segments]:
    words = [re.findall(r"\w+|\s+|.", text) for text in (old, new)]
    before, after = ([*side[:_MAX_WORDS], "".join(side[_MAX_WORDS:])] for side in words)
    sides: tuple[Segments, Segments] = [], []
    for opcode in Indel.opcodes(before, after):
        parts = before[opcode.src_start : opcode.src_end], after[opcode.dest_start : opcode.dest_end]
        for segments, text in zip(sides, map("".join, parts), strict=True):
            if text and opcode.tag != "equal" and len(segments) > 1 and segments[-2][1] and segments[-1][0] == " ":
                segments[-2:] = [(f"{segments[-2][0]} {text}", True)]  # a changed phrase reads better in one piece
            elif text:
                segments.append((text, opcode.tag != "equal"))
    return sides


def highlight_changes(old: str, new: str) -> tuple[Segments, Segments]:
    """Return the word diff, or no highlights for long texts with little in common, where they would be noise."""
    sides = diff_words(old, new) if old != new else ([], [])
    shared_length = sum(len(text) for text, changed in sides[0] if not changed and not text.isspace())
    max_length = max(len(old), len(new))
    is_unlike = max_length > 200 and shared_length < max_length / 5
    return ([(old, False)], [(new, False)]) if is_unlike or old == new else sides


class FieldDiff(NamedTuple):
    """The JSON value at `path` on each side, or None where that side lacks the path."""

    path: str
    old: str | None
    new: str | None


def _iter_leaves(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _iter_leaves(item, path + (f".{key}" if key.isidentifier() else f"[{dump_json(key)}]"))
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _iter_leaves(item, f"{path}[{index}]")
    else:
        yield path.removeprefix(".") or "$", dump_json(value)


def diff_json(old: str, new: str) -> list[FieldDiff] | None:
    """Return the leaf values by path, or None unless both texts are JSON objects or both are arrays.

    Key order is ignored. Beyond `_MAX_PATHS` paths, only those that differ are returned.
    """
    values = [parse_json_or_text(text) for text in (old, new) if text.lstrip()[:1] in ("{", "[")]
    if len(values) < 2 or any(isinstance(value, str) for value in values):
        return None
    before, after = (dict(_iter_leaves(value)) for value in values)
    fields = [FieldDiff(path, before.get(path), after.get(path)) for path in before | after if path != "$"]
    if type(values[0]) is not type(values[1]) or not fields:
        return None
    return fields if len(fields) <= _MAX_PATHS else [field for field in fields if field.old != field.new]


def diff_tool_calls(
    expected: Sequence[ToolCall], actual: Sequence[ToolCall]
) -> list[tuple[ToolCall | None, ToolCall | None]]:
    """Align both sequences in order, pairing calls of the same tool."""
    opcodes = Indel.opcodes([call.name for call in expected], [call.name for call in actual])
    return [
        pair
        for opcode in opcodes
        for pair in zip_longest(
            expected[opcode.src_start : opcode.src_end], actual[opcode.dest_start : opcode.dest_end]
        )
    ]
