"""Reads CSV, including the variants that spreadsheets export."""

import csv
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from goldgate.core.errors import ValidationError
from goldgate.formats.source_location import SourceLocation
from goldgate.formats.text import MAX_ROW_CHARACTERS, iter_lines

_SEPARATORS = ",;\t|"
_SAMPLE_LINES = 50
_MAX_COLUMNS = 16_384  # as in Excel
_TOTALS = re.compile(r"(grand )?(totals?|sum):?(\n[-\d.,%$€£ ]*)+", re.IGNORECASE)
_UNITS = re.compile(r"(\n(-|%|[$€£]|\(.{1,12}\)|\[.{1,12}\]|m?s|days|USD|EUR|GBP)?)+")


class CsvLayout(NamedTuple):
    separator: str
    header_index: int
    """The number of lines above the header."""
    is_padded: bool
    """Whether a space follows each separator."""


def detect_layout(first_lines: list[str]) -> CsvLayout:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    sample = first_lines[:_SAMPLE_LINES]
    if declaration := re.fullmatch(r'"?sep=(.)"?\s*', sample[0], re.IGNORECASE):
        sample[0] = "\n"
        separator = declaration[1]
    else:
        separator = max(_SEPARATORS, key=lambda candidate: _score_separator(sample, candidate))
    header_index, header = find_header(list(_parse_sample(sample, separator)))
    is_padded = any(header[1:]) and all(cell.startswith(" ") or not cell for cell in header[1:])
    return CsvLayout(separator, header_index, is_padded)


def _read_cells(source: Iterable[str], layout: CsvLayout) -> Iterator[tuple[int, list[str] | ValidationError]]:
    """Yield the line number and the cells, or the syntax error, of each row of `source` from the header on.

    An unclosed quote consumes the lines after it, so those lines are parsed again, at most once.
    """
    numbered_lines = islice(enumerate(source, 1), layout.header_index, None)
    retry_lines: deque[tuple[int, str]] = deque()
    row_lines: list[tuple[int, str]] = []
    last_retried_number = 0

    def iter_lines() -> Iterator[str]:
        while retry_lines:
            row_lines.append(retry_lines.popleft())
            yield row_lines[-1][1]
        for numbered_line in numbered_lines:
            row_lines.append(numbered_line)
            yield numbered_line[1]

    while True:
        reader = csv.reader(iter_lines(), delimiter=layout.separator, skipinitialspace=layout.is_padded, strict=True)
        try:
            for cells in reader:
                yield row_lines[0][0], cells
                row_lines.clear()
            return
        except csv.Error as error:
            first_number = row_lines[0][0]
            last_number = row_lines[-1][0]
            extent = ""
            if first_number >= last_retried_number:
                retry_lines.extend(row_lines[1:])
                last_retried_number = last_number
            elif last_number > first_number:
                extent = f", up to line {last_number}"
            row_lines.clear()
            hint = 'Close each quoted cell, and write a quote inside one as "".'
            yield first_number, ValidationError(f"not valid CSV{extent}: {error}.", hint=hint)


def read_rows_or_errors(
    source: Iterable[str], layout: CsvLayout, path: Path, find_text_error: Callable[[str], ValidationError | None]
) -> Iterator[tuple[int, dict[str, str] | ValidationError]]:
    """Yield the line number and the cells by column name of each non-empty row, or the error of an invalid row.

    `source` holds the lines of the file at `path`. `find_text_error` can reject a row by its text. A repeated header,
    as in concatenated files, is skipped. Raises `SuiteError` for a duplicate column name.
    """
    names: list[str] = []
    quoted_separator = repr(layout.separator)
    for line_number, cells in _read_cells(source, layout):
        if isinstance(cells, ValidationError):
            yield line_number, cells
        elif error := find_text_error("".join(cells) + "\n"):
            yield line_number, error
        elif not any(map(str.strip, cells)):
            continue
        elif not names:
            names = _parse_column_names(cells, SourceLocation(path, line=line_number))
        elif error := _find_width_error(names, cells, quoted_separator):
            yield line_number, error
        elif cells[: len(names)] != names:
            yield line_number, dict(zip(names, cells, strict=False))


def _find_width_error(names: list[str], cells: list[str], separator: str) -> ValidationError | None:
    """Return an error if `cells` has fewer cells than `names`, or extra cells that are not empty."""
    if len(cells) == len(names) or (len(cells) > len(names) and not any(map(str.strip, cells[len(names) :]))):
        return None
    return ValidationError(
        f"this row has {len(cells)} cells but the header has {len(names)} ({', '.join(names[:8])}).",
        hint=f"Give each row one cell per column, quote cells that hold {separator}, and keep to one header row.",
    )


def read_rows(path: Path) -> Iterator[tuple[SourceLocation, dict[str, str]]]:
    """Yield the unmodified cells, by column name, of each non-empty row. Raises `SuiteError` at an invalid row."""
    source = iter_lines(path)
    sample = list(islice(source, _SAMPLE_LINES))
    if not any(line.strip() for line in sample):
        if any(line.strip() for line in source):
            raise SourceLocation(path).build_error(f"its first {_SAMPLE_LINES} lines are empty.", hint="Remove them.")
        return
    for line_number, line in enumerate(sample, 1):  # `detect_layout` splits these at each candidate separator
        if any(separator * _MAX_COLUMNS in line for separator in _SEPARATORS):
            raise SourceLocation(path, line=line_number).build_error(
                f"has more than {_MAX_COLUMNS:,} columns.", hint="Remove the empty ones."
            )
    layout = detect_layout(sample)

    def iter_valid_rows() -> Iterator[tuple[int, list[str]]]:
        for line_number, cells in _read_cells(chain(sample, source), layout):
            if isinstance(cells, ValidationError):
                raise SourceLocation(path, line=line_number).build_error(cells)
            yield line_number, cells

    yield from iter_named_rows(iter_valid_rows(), path, repr(layout.separator))


def iter_named_rows(
    numbered_rows: Iterator[tuple[int, list[str]]], path: Path, separator: str
) -> Iterator[tuple[SourceLocation, dict[str, str]]]:
    """Yield each non-empty row by column name. `numbered_rows` has line numbers and cells, the header first."""
    line_number, header = next(numbered_rows, (1, []))
    names = _parse_column_names(header, SourceLocation(path, line=line_number))
    location = SourceLocation(path)
    last_cells: list[str] = []
    # The column sums of the rows above `last_cells`, or None once a cell is not a number.
    sums: list[float] | None = [0.0] * (len(names) - 1)
    for line_number, cells in numbered_rows:
        if not any(map(str.strip, cells)):
            continue
        location = SourceLocation(path, line=line_number)
        if not last_cells and _UNITS.fullmatch("\n".join(cells)):
            raise location.build_error("this row holds units, not a case.", hint="Remove it.")
        if sums and last_cells:
            numbers = _parse_numbers(last_cells)
            sums = numbers and [sum(pair) for pair in zip(sums, numbers, strict=False)]
        last_cells = cells
        yield location, _build_row(names, cells, separator, location)
    if any(last_cells[1:]) and _TOTALS.fullmatch("\n".join(last_cells)):
        pairs = zip(sums or (), _parse_numbers(last_cells) or (), strict=False)
        if not all(last_cells) or any(total and math.isclose(total, cell, rel_tol=1e-3) for total, cell in pairs):
            raise location.build_error("this row holds totals, not a case.", hint="Remove it.")


def _parse_numbers(cells: list[str]) -> list[float] | None:
    """Return the cells after the first as numbers, or None if one is neither a number nor empty."""
    try:
        return [float(cell.replace(",", ".").strip() or 0) for cell in cells[1:]]
    except ValueError:
        return None


def split_sample(sample: Iterable[str], separator: str) -> Iterator[list[str]]:
    """Yield the cells of each row in the lines of `sample`, ignoring syntax errors."""
    return (cells for _, cells in _parse_sample(sample, separator))


def _parse_sample(sample: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(sample, delimiter=separator)
    start = 0
    for cells in reader:
        yield start, cells
        start = reader.line_num


def find_header(parsed_rows: Sequence[tuple[int, list[str]]]) -> tuple[int, list[str]]:
    """Return the header's line index and cells, skipping empty rows, `#` comments and titles."""
    parsed_rows = parsed_rows[:_SAMPLE_LINES]
    filled_counts = [sum(1 for cell in cells if cell.strip()) for _, cells in parsed_rows]
    for index, (start, cells) in enumerate(parsed_rows):
        later_counts = [width for width in filled_counts[index + 1 :] if width]
        is_comment = (
            bool(cells) and cells[0].startswith("#") and (filled_counts[index] == 1 or cells[0].startswith("# "))
        )
        is_separated = len(cells) > 1 or filled_counts[index + 1 : index + 2] == [0]
        is_title = filled_counts[index] == 1 and is_separated and len(later_counts) > 1 and max(later_counts[:3]) > 1
        if filled_counts[index] and not is_comment and not is_title:
            return start, cells
    return parsed_rows[-1][0] + 1 if parsed_rows else 0, []


def _score_separator(sample: list[str], separator: str) -> tuple[bool, float, int]:
    """Return a sort key: whether `separator` splits the header, the share of rows as wide, and that width."""
    header_index, header = find_header(list(_parse_sample(sample, separator)))
    if len(header) < 2:
        return False, 0.0, 0
    widths = [len(cells) for _, cells in _parse_sample(sample[header_index:], separator) if any(cells)]
    return True, widths.count(len(header)) / len(widths), len(header)


def _parse_column_names(header: list[str], location: SourceLocation) -> list[str]:
    names = [cell.strip() for cell in header]
    while names and not names[-1]:
        names.pop()
    seen = set()
    for name in filter(None, names):
        if name in seen:
            raise location.build_error(f"two columns are named `{name}`.", hint="Rename one.")
        seen.add(name)
    return names


def _build_row(names: list[str], cells: list[str], separator: str, location: SourceLocation) -> dict[str, str]:
    if error := _find_width_error(names, cells, separator):
        raise location.build_error(error)
    row = dict(zip(names, cells, strict=False))
    if "" in row:
        if any(cell.strip() for name, cell in zip(names, cells, strict=False) if not name):
            raise location.build_error(
                f"column {names.index('') + 1} has values but no name.", hint="Name it in one header row."
            )
        del row[""]
    return row
