"""Plain-text layout. `escape_terminal_text` keeps text from cases and models from controlling the terminal."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from goldgate.core.records import Case, SuiteInfo
from goldgate.core.values import to_text, truncate_text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_CI_COMMAND = re.compile(r"^([ \t]*:)(?=:)|(##)(?=(?:vso|teamcity)?\[)", re.MULTILINE)


def escape_terminal_text(text: str) -> str:
    """Escape control characters, and break up sequences that a CI log would interpret as commands."""
    text = _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return _CI_COMMAND.sub(lambda match: f"{match[0]} ", text)


def format_single_line(text: str, limit: int = 200) -> str:
    return escape_terminal_text(truncate_text(" ".join(text[: limit * 20].split()), limit))


def format_variables(values: Mapping[str, Any]) -> str:
    """Return one `name: value` line for each variable, or only the value of a single variable."""
    if len(values) == 1:
        return to_text(*values.values())
    return "\n".join(f"{name}: {to_text(value)}" for name, value in values.items())


def format_case_input(case: Case, suite: SuiteInfo) -> str:
    """Format the case's variables, except those that hold recorded outputs or repeat its id or labels."""
    labels = [case.id, case.category, case.difficulty]
    inputs = {name: value for name, value in case.vars.items() if name not in suite.answers and value not in labels}
    return format_variables(inputs or case.vars)


class Styler(Struct, frozen=True):
    """Applies a style (`bold`, `dim` or a colour name) to text, if `enabled`."""

    enabled: bool = False

    def __call__(self, text: str, style: str | None) -> str:
        if not (self.enabled and style and text.strip()):
            return text
        import click  # the Python API does not otherwise load click

        if style == "bold":
            return click.style(text, bold=True)
        if style == "dim":
            return click.style(text, dim=True)
        return click.style(text, fg=style)


def _measure_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # kept off the start-up path

    return cell_len(text)


def format_table(rows: Sequence[Sequence[str]], text_column_count: int) -> list[str]:
    """Return `rows` as lines. The first `text_column_count` columns are left-aligned, and the others right-aligned."""
    widths = [max(_measure_width(row[column]) for row in rows if column < len(row)) for column in range(len(rows[0]))]

    def pad_cell(text: str, column: int) -> str:
        padding = " " * (widths[column] - _measure_width(text))
        return text + padding if column < text_column_count else padding + text

    return ["  ".join(pad_cell(text, column) for column, text in enumerate(row)).rstrip() for row in rows]


def format_percent(share: float | None) -> str:
    """Format `share` as a percentage. Only exactly 0 and 1 print as 0.0% and 100.0%."""
    if share is None:
        return "-"
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}"


def format_score(value: float | None) -> str:
    return "-" if value is None else f"{min(value, 0.999) if value < 1 else value:.3f}"


def format_dollars(amount: float) -> str:
    if amount >= 1 or not amount:
        return f"${amount:,.2f}"
    return f"${amount:.4f}" if amount >= 0.001 else f"${amount:.6f}"


def format_duration(milliseconds: float) -> str:
    if milliseconds >= 1000:
        return f"{milliseconds / 1000:,.1f} s"
    return f"{milliseconds:.0f} ms" if milliseconds >= 10 else f"{milliseconds:.1f} ms"
