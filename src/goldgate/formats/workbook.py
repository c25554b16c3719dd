"""Reads and writes the cells of an Excel workbook as text."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from goldgate.core.errors import ValidationError
from goldgate.core.group_names import normalize_name
from goldgate.core.values import to_text
from goldgate.formats.csv_table import find_header, iter_named_rows
from goldgate.formats.number_formats import UnsupportedFormatError, format_datetime, format_number
from goldgate.formats.source_location import SourceLocation

type _IndexedRows = list[tuple[int, list[str]]]
"""The cell texts of each row, with its 0-based index."""

_CSV_HINT = "Save it as CSV."
_MAX_UNPACKED_BYTES = 100 * 2**20
_MAX_CELL_LENGTH = 32_767
_MAX_CELLS = 5_000_000
_RANGE_ELEMENT = re.compile(rb"""[<:](?:mergeCell|hyperlink)\s[^<>]{0,2000}?\bref=["']([$\w]+:[$\w]+)""")
_CASE_COLUMN_NAMES = {"input", "expected", "expectedoutput", "goldenid", "__expected"}
# The viewer's regional settings decide how these are displayed, so they are read as ISO 8601.
_REGIONAL_DATE_FORMAT = re.compile(r"mm-dd-yy$|m/d/yy h:mm$|\[\$-(F800|F400|x-sysdate|x-systime)\]", re.IGNORECASE)
_FIRST_CUSTOM_FORMAT_ID = 164
# openpyxl misspells these two built-in formats.
_CORRECTED_FORMATS = {44: '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', 47: "mm:ss.0"}


class NumericCell(str):
    """The stored value of a number or date as text, with the openpyxl cell that has its number format."""

    cell: Any

    @classmethod
    def from_cell(cls, cell: Any) -> Self:
        text = cls(_format_stored_value(cell.value))
        text.cell = cell
        return text


def get_existing_cells(sheet: Any) -> dict[tuple[int, int], Any]:
    """Return the cells that are stored in `sheet`, by 1-based row and column.

    Private API: `iter_rows` creates a cell for every coordinate up to the last one, which can be a million rows down.
    See tests/formats/test_openpyxl_contract.py.
    """
    cells: dict[tuple[int, int], Any] = sheet._cells
    return cells


def get_number_format_id(cell: Any) -> int:
    """Return the `numFmtId` of `cell`.

    Private API: `cell.number_format` reports a regional built-in format as "General".
    See tests/formats/test_openpyxl_contract.py.
    """
    return int(cell._style.numFmtId)


def has_formulas(workbook: Any) -> bool:
    return any(cell.data_type == "f" for sheet in workbook for cell in get_existing_cells(sheet).values())


def read_rows(path: Path, *, keep_formats: bool = False) -> Iterator[tuple[SourceLocation, dict[str, str]]]:
    """Yield the rows of the visible sheet that holds the cases. `keep_formats` preserves each `NumericCell`."""
    sheet, rows = load_case_sheet(path)
    if sheet:
        header_index, _ = find_header(rows)
        numbered_rows = (
            (index + 1, row if keep_formats else list(map(str, row))) for index, row in rows[header_index:]
        )
        yield from iter_named_rows(numbered_rows, path, "a separator")


def apply_formats(row: Mapping[str, Any], stored_columns: Container[str] = ()) -> dict[str, Any]:
    """Replace each `NumericCell` with its displayed text, or with its stored value in `stored_columns`."""
    result = dict(row)
    for column, text in row.items():
        if isinstance(text, NumericCell):
            result[column] = str(text) if column in stored_columns else _format_cell(text.cell)
    return result


def _format_cell(cell: Any) -> str:
    from openpyxl.styles.numbers import BUILTIN_FORMATS

    value = cell.value
    format_id = get_number_format_id(cell)
    number_format = _CORRECTED_FORMATS.get(format_id, cell.number_format)
    try:
        if format_id < _FIRST_CUSTOM_FORMAT_ID and format_id not in BUILTIN_FORMATS:
            number_format = f"regional format {format_id}"
            raise UnsupportedFormatError
        if number_format in ("General", "@") or _REGIONAL_DATE_FORMAT.match(number_format):
            return _format_stored_value(float(f"{value:.15g}") if isinstance(value, float) else value)
        if isinstance(value, int | float):
            return format_number(value, number_format)
        if type(value) is datetime.date:
            value = datetime.datetime.combine(value, datetime.time())
        return format_datetime(value, number_format)
    except UnsupportedFormatError, OverflowError:
        raise ValidationError(
            f"cell {cell.coordinate} holds {_format_stored_value(cell.value)} "
            f"in the unsupported number format `{number_format}`.",
            hint="Enter the value as text, or change the cell's format to General.",
        ) from None


def load_case_sheet(path: Path) -> tuple[Any, _IndexedRows]:
    """Return the sheet of cases with its formulas, and its rows as text. The sheet is None for an empty workbook."""
    value_workbook = _load_workbook(path, data_only=True)
    formula_workbook = _load_workbook(path, data_only=False)
    rows_by_title = {}
    for sheet in value_workbook.worksheets:
        if sheet.sheet_state != "visible":
            continue
        if rows := _read_sheet_rows(sheet, formula_workbook[sheet.title], path):
            rows_by_title[sheet.title] = rows
    if not rows_by_title:
        return None, []
    title = _select_case_sheet(rows_by_title, path)
    return formula_workbook[title], rows_by_title[title]


def _select_case_sheet(rows_by_title: dict[str, _IndexedRows], path: Path) -> str:
    """Return the title of the sheet with an input or expected column, or else of the first if it is the largest."""
    headers = {title: {normalize_name(name) for name in find_header(rows)[1]} for title, rows in rows_by_title.items()}
    candidates = [title for title, names in headers.items() if names & _CASE_COLUMN_NAMES]
    if not candidates:
        first_header = next(iter(headers.values()))
        largest_title = max(headers, key=lambda title: len(rows_by_title[title]) * len(headers[title]))
        candidates = [title for title, names in headers.items() if title == largest_title or names == first_header]
    if len(candidates) > 1:
        raise SourceLocation(path).build_error(
            f"the sheets `{candidates[0]}` and `{candidates[1]}` could both hold cases.",
            hint="Keep the cases on one sheet, and hide the others.",
        )
    return candidates[0]


def _count_declared_cells(xml: bytes) -> int:
    """Count the objects that openpyxl would create: one per cell, and per coordinate in a merged range or link."""
    from openpyxl.utils import range_boundaries

    cell_count = sum(map(xml.count, (b"<c ", b"<c>", b"<c/", b":c ", b":c/")))
    for match in _RANGE_ELEMENT.finditer(xml):
        left, top, right, bottom = range_boundaries(match[1].decode())
        cell_count += (abs((right or 2**14) - (left or 1)) + 1) * (abs((bottom or 2**20) - (top or 1)) + 1)
    return cell_count


def _load_workbook(path: Path, *, data_only: bool) -> Any:
    import openpyxl

    location = SourceLocation(path)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise location.build_error(f"unpacks to more than {_MAX_UNPACKED_BYTES >> 20} MB.", hint=_CSV_HINT)
            if sum(_count_declared_cells(archive.read(member)) for member in archive.infolist()) > _MAX_CELLS:
                raise location.build_error(
                    f"has more than {_MAX_CELLS:,} cells, including merged ranges.", hint=_CSV_HINT
                )
        with warnings.catch_warnings(action="ignore"):  # they concern styles and extensions, which hold no data
            return openpyxl.load_workbook(path, data_only=data_only, keep_links=False)
    except (OSError, zipfile.BadZipFile, KeyError, ValueError, TypeError, SyntaxError) as error:
        raise location.build_error(
            f"not a readable workbook: {error.__cause__ or error}.", hint="Save it again as .xlsx, with no password."
        ) from None


def _read_sheet_rows(sheet: Any, formula_sheet: Any, path: Path) -> _IndexedRows:
    texts: dict[tuple[int, int], str] = {}
    for coordinate, cell in get_existing_cells(sheet).items():
        is_empty = cell.value is None and cell.data_type == "n"
        is_uncomputed_formula = is_empty and formula_sheet.cell(*coordinate).data_type == "f"
        if is_uncomputed_formula or cell.data_type == "e":
            content = "a formula with no saved value" if is_uncomputed_formula else cell.value
            raise SourceLocation(path, line=coordinate[0]).build_error(
                f"cell {cell.coordinate} has {content}.", hint="Correct it in a spreadsheet program, and save."
            )
        if cell.value is not None:
            texts[coordinate] = (
                NumericCell.from_cell(cell) if cell.data_type in "nd" else _format_stored_value(cell.value)
            )
    row_count = max((row for row, _ in texts), default=0)
    column_count = max((column for _, column in texts), default=0)
    if row_count * column_count > _MAX_CELLS:
        raise SourceLocation(path).build_error(
            f"the sheet `{sheet.title}` spans more than {_MAX_CELLS:,} cells.", hint=_CSV_HINT
        )
    for merged in sheet.merged_cells.ranges:  # a value that spans several rows applies to each of them
        for row in range(merged.min_row + 1, min(merged.max_row, row_count) + 1):
            texts[row, merged.min_col] = texts.get((merged.min_row, merged.min_col), "")
    return [(row, [texts.get((row + 1, column + 1), "") for column in range(column_count)]) for row in range(row_count)]


def _format_stored_value(value: Any) -> str:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().removesuffix("T00:00:00")
    return str(value) if isinstance(value, datetime.timedelta) else to_text(value)


def write_text(cell: Any, text: str | None) -> None:
    """Store `text` in `cell` as a string, or clear the cell if `text` is None. Raises `ValidationError`."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, MergedCell

    if isinstance(cell, MergedCell):
        raise ValidationError(
            f"cell {cell.coordinate} is part of a merged range.", hint="Unmerge it in a spreadsheet program."
        )
    if text and (len(text) > _MAX_CELL_LENGTH or ILLEGAL_CHARACTERS_RE.search(text)):
        raise ValidationError(
            f"a workbook cannot hold text with over {_MAX_CELL_LENGTH:,} characters, or with control characters.",
            hint="Use JSON Lines.",
        )
    cell.value = text
    cell.number_format = "@"
    cell.data_type = "s" if text else "n"  # text, even if it starts with `=`
