"""Report blocks, rendered as terminal text or Markdown. Their text is always escaped."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from goldgate.core.values import truncate_text
from goldgate.reports.text_layout import Styler, escape_terminal_text, format_single_line, format_table

_MAX_MARKDOWN_LENGTH = 60_000  # a comment on GitHub holds 65,536 characters
_DIFF_CONTEXT_LENGTH = 60
_MAX_DIFF_LINE_LENGTH = 400


class Heading(Struct, frozen=True):
    text: str
    style: str = "bold"


class Lines(Struct, frozen=True):
    """Names between backticks are shown as code."""

    items: Sequence[str]


class Table(Struct, frozen=True):
    """The first row is the header, and the first `text_column_count` columns are text."""

    rows: Sequence[Sequence[str]]
    text_column_count: int = 1


class Diff(Struct, frozen=True):
    title: str
    old: str | None
    new: str | None
    note: str | None = None


type Block = Heading | Lines | Table | Diff


def _build_compact_diff(old: str, new: str) -> list[list[tuple[str, bool]]]:
    """Return each text as (segment, changed) pairs, with long unchanged segments elided."""
    from goldgate.reports.diffs import diff_words

    def elide_unchanged(text: str, *, changed: bool) -> str:
        return (
            text
            if changed or len(text) < 3 * _DIFF_CONTEXT_LENGTH
            else f"{text[:_DIFF_CONTEXT_LENGTH]} … {text[-_DIFF_CONTEXT_LENGTH:]}"
        )

    sides = diff_words(" ".join(old.split()), " ".join(new.split()))
    return [[(elide_unchanged(text, changed=changed), changed) for text, changed in side] for side in sides]


def _iter_diff_lines(diff: Diff, styler: Styler) -> Iterator[str]:
    sides = _build_compact_diff(diff.old or "(no output)", diff.new or "(no output)")
    for sign, colour, pieces in zip("-+", ("red", "green"), sides, strict=True):
        line = ""
        remaining_length = _MAX_DIFF_LINE_LENGTH
        for text, changed in pieces:
            if remaining_length <= 0:
                break
            line += styler(escape_terminal_text(truncate_text(text, remaining_length)), colour if changed else None)
            remaining_length -= len(text)
        yield f"{sign} {line}"


def render_terminal(blocks: Sequence[Block], styler: Styler) -> Iterator[str]:
    for index, block in enumerate(blocks):
        if index and not isinstance(blocks[index - 1], Heading) and not isinstance(block, Diff):
            yield ""
        match block:
            case Heading():
                yield styler(format_single_line(block.text, 500), block.style)
            case Lines():
                yield from (f"  {format_single_line(item, 1000)}" for item in block.items)
            case Table():
                first, *rest = format_table(
                    [[format_single_line(cell, 60) for cell in row] for row in block.rows], block.text_column_count
                )
                yield from (styler(first, "dim"), *rest)
            case Diff():
                yield f"  {format_single_line(block.title)}"
                yield from (f"    {line}" for line in _iter_diff_lines(block, styler))
                if block.note:
                    yield styler(f"    {format_single_line(block.note, 300)}", "dim")


def _escape_markdown(text: str, limit: int) -> str:
    """Return `text` on one line, escaped so that it cannot form markup, a link or a mention."""
    pieces = format_single_line(text, limit).split("`")
    if len(pieces) % 2 == 0:
        pieces = ["'".join(pieces)]
    pieces[1::2] = [f"`{code.replace('|', '¦')}`" if code else "" for code in pieces[1::2]]
    escaped = (re.sub(r"[\\*_\[\]<>|~&$!]", r"\\\g<0>", plain) for plain in pieces[::2])
    pieces[::2] = [re.sub(r"(?<=[@#])|(?<=:)(?=//)|(?<=www)(?=\.)", "\u200b", plain) for plain in escaped]
    return "".join(pieces)


def _render_markdown_block(block: Block) -> str:
    match block:
        case Heading():
            return f"### {_escape_markdown(block.text, 500)}"
        case Lines():
            return "\n".join(f"- {_escape_markdown(item, 1000)}" for item in block.items)
        case Table():
            separator = ["---" if column < block.text_column_count else "--:" for column in range(len(block.rows[0]))]
            first, *rest = ([_escape_markdown(cell, 80) for cell in row] for row in block.rows)
            return "\n".join(f"| {' | '.join(row)} |" for row in (first, separator, *rest))
        case Diff():
            body = "\n".join(
                [
                    *_iter_diff_lines(block, Styler()),
                    *([f"# {format_single_line(block.note, 300)}"] if block.note else []),
                ]
            )
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
            return f"{_escape_markdown(block.title, 200)}\n\n{fence}diff\n{body}\n{fence}"


def render_markdown(blocks: Sequence[Block]) -> str:
    text = ""
    for part in map(_render_markdown_block, blocks):
        if len(text) + len(part) > _MAX_MARKDOWN_LENGTH:
            return f"{text}The report is truncated. Use `--json` for the full report.\n"
        text += f"{part}\n\n"
    return text.rstrip() + "\n"
