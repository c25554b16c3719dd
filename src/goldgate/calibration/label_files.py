"""Reads ratings from the columns of a file, and reads and writes label sheets."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from goldgate.calibration.statistics import RatedOutput
from goldgate.core.errors import ValidationError, format_suggestion
from goldgate.core.group_names import GroupNames, normalize_name
from goldgate.core.values import parse_json_or_text, quote_value, to_text
from goldgate.formats import record_files
from goldgate.formats.source_location import SourceLocation
from goldgate.formats.writing import open_atomic_writer, remove_formula_guard, write_table

_VERDICTS = dict.fromkeys(("pass", "passed", "yes", "y", "p", "true"), 1.0)
_VERDICTS |= dict.fromkeys(("fail", "failed", "no", "n", "f", "false"), 0.0)
_WINNERS = {"1": 1.0, "a": 1.0, "2": 2.0, "b": 2.0, "tie": 1.5, "1.5": 1.5}
_MISSING_VALUES = ("", "null", "n/a", "na", "nan", "-")
_ABSENT: Any = object()

_normalize_column = lru_cache(1024)(normalize_name)  # every row has the same few column names


def get_cell(row: Any, column: str) -> Any:
    """Return the value of `column`, matched case-insensitively or as a path such as `judges.small`, else `_ABSENT`."""
    cells = {_normalize_column(name): value for name, value in row.items()} if isinstance(row, dict) else {}
    head, dot, rest = column.partition(".")
    if _normalize_column(column) in cells or not dot:
        return cells.get(_normalize_column(column), _ABSENT)
    inner = cells.get(_normalize_column(head))
    return get_cell(parse_json_or_text(inner) if isinstance(inner, str) else inner, rest)


def parse_rating(value: Any, column: str, *, pairs: bool = False) -> float | None:
    """Return the numeric rating in a cell, or None for an empty one. With `pairs`, the cell names a winner."""
    if value is _ABSENT:
        return None
    text = to_text(value).strip().casefold().removesuffix(".")
    if text in _MISSING_VALUES:
        return None
    keywords = _WINNERS if pairs else _VERDICTS
    if text in keywords:
        return keywords[text]
    if not pairs and re.fullmatch(r"-?\d{1,9}(\.\d+(e[+-]?\d\d?)?|,\d\d?)?", text):
        return float(text.replace(",", "."))
    hint = "Write 1, 2 or tie." if pairs else "Write a number, pass or fail."
    raise ValidationError(f"`{column}` is {quote_value(value)}.", hint=hint)


def read_rows(
    path: Path, required_columns: Sequence[str], where: Mapping[str, str]
) -> list[tuple[SourceLocation, Any]]:
    """Return the rows that match `where`. Raise `SuiteError` if no row has a required or filtered column."""
    rows = list(record_files.read_records(path))
    for column in (*required_columns, *where):
        if all(get_cell(row, column) is _ABSENT for _, row in rows):
            names = rows[0][1] if rows and isinstance(rows[0][1], dict) else ()
            raise SourceLocation(path).build_error(
                f"there is no column `{column}`.", hint=format_suggestion(column, names)
            )
    normalize_value = GroupNames()
    expected_values = {column: normalize_value(value) for column, value in where.items()}

    def matches_filter(row: Any, column: str) -> bool:
        value = get_cell(row, column)
        return value is not _ABSENT and normalize_value(to_text(value)) == expected_values[column]

    return [(location, row) for location, row in rows if all(matches_filter(row, column) for column in where)]


def iter_rated_outputs(
    rows: Sequence[tuple[SourceLocation, Any]],
    *,
    human_columns: Sequence[str],
    judge_columns: Sequence[str],
    text_columns: Sequence[str],
    pairs: bool,
) -> Iterator[RatedOutput]:
    """Parse each row's ratings. A single text column may hold output lengths instead of texts."""
    for location, row in rows:
        with location:
            judge_cells = [(get_cell(row, column), column) for column in judge_columns]
            if pairs and len(judge_cells) == 1 and isinstance(judge_cells[0][0], list):
                judge_cells = [(value, judge_columns[0]) for value in judge_cells[0][0]]
            text_cells = (get_cell(row, column) for column in text_columns)
            texts = tuple("" if value is _ABSENT else to_text(value) for value in text_cells)
            is_length = len(texts) == 1 and texts[0].isdecimal()
            row_id = get_cell(row, "id")
            yield RatedOutput(
                id=str(location) if row_id is _ABSENT else to_text(row_id),
                humans=tuple(parse_rating(get_cell(row, column), column, pairs=pairs) for column in human_columns),
                judge=tuple(parse_rating(value, column, pairs=pairs) for value, column in judge_cells),
                texts=() if is_length else texts,
                length=float(texts[0]) if is_length else None,
            )


def read_sheet(path: Path, *required_columns: str) -> list[dict[str, Any]]:
    """Return the sheet's rows as they were passed to `write_sheet`, with formula guards removed."""
    return [
        {name: remove_formula_guard(text) for name, text in row.items()}
        for _, row in read_rows(path, required_columns, {})
    ]


@contextmanager
def edit_sheet(path: Path, *required_columns: str) -> Iterator[list[dict[str, Any]]]:
    """Yield the sheet's current rows under a lock and write them back, so that no other rater's label is lost."""
    from filelock import FileLock

    try:
        with FileLock(path.with_name(f".{path.name}.lock")):
            rows = read_sheet(path, *required_columns) if path.exists() else []
            yield rows
            write_sheet(path, rows)
    except OSError as error:
        raise SourceLocation(path).build_error(
            f"cannot be locked: {error.strerror}.", hint="Check the directory's permissions."
        ) from None


def write_sheet(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    with open_atomic_writer(path) as file:
        write_table([columns, *(map(row.get, columns) for row in rows)], file)
