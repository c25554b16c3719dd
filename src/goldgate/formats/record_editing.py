"""Edits values in a file of records, and preserves the formatting of everything else."""

import codecs
import csv
import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from goldgate.core.values import dump_json, parse_json, to_text
from goldgate.formats import csv_table, record_files, workbook
from goldgate.formats.source_location import SourceLocation
from goldgate.formats.text import read_text
from goldgate.formats.writing import format_csv_cell

REMOVED: Any = object()
"""The value of an edit that deletes its key."""

type RecordEdits = Mapping[SourceLocation, Mapping[str, Any]]
"""New values by key, for each record's location as `read_records` yields it."""

_UNPRESERVED_WORKBOOK_PARTS = ("drawings/", "pivot", "externalLinks/")


def apply_record_edits(path: Path, edits: RecordEdits) -> bytes:
    """Return the content of `path` with `edits` applied. A table gains any column that it lacks."""
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        return _edit_workbook(path, edits)
    text = read_text(path)
    original_content = path.read_bytes()
    if suffix in record_files.TABLES:
        text = _edit_csv(text, edits)
    elif suffix in record_files.YAML:
        text = _edit_yaml(text, edits)
    elif all(location.line for location in edits):
        text = _edit_json_lines(text, edits)
    else:
        text = dump_json(_edit_document(parse_json(text), edits), indent=2) + "\n"
    if b"\r\n" in original_content:
        text = text.replace("\n", "\r\n")
    return text.encode("utf-8-sig" if original_content.startswith(codecs.BOM_UTF8) else "utf-8")


def _edit_record(record: Any, values: Mapping[str, Any]) -> Any:
    for key, value in values.items():
        if value is REMOVED:
            record.pop(key, None)
        else:
            record[key] = value
    return record


def _edit_document(document: Any, edits: RecordEdits) -> Any:
    for location, values in edits.items():
        _edit_record(document[location.path[0]] if location.path else document, values)
    return document


def _edit_json_lines(text: str, edits: RecordEdits) -> str:
    lines = text.split("\n")
    for location, values in edits.items():
        index = (location.line or 0) - 1
        lines[index] = dump_json(_edit_record(parse_json(lines[index]), values))
    return "\n".join(lines)


class _VerbatimScalar(NamedTuple):
    """A float or a timestamp as its YAML node, so that a round trip cannot change its text."""

    node: Any


def _edit_yaml(text: str, edits: RecordEdits) -> str:
    from ruamel.yaml import YAML  # preserves comments, quotes and anchors
    from ruamel.yaml.constructor import RoundTripConstructor
    from ruamel.yaml.representer import RoundTripRepresenter

    class Constructor(RoundTripConstructor):
        pass

    class Representer(RoundTripRepresenter):
        pass

    for tag in ("float", "timestamp"):
        Constructor.add_constructor(f"tag:yaml.org,2002:{tag}", lambda _, node: _VerbatimScalar(node))
    Representer.add_representer(
        _VerbatimScalar,
        lambda representer, scalar: representer.represent_scalar(scalar.node.tag, scalar.node.value),
    )
    yaml = YAML()
    yaml.Constructor = Constructor
    yaml.Representer = Representer
    yaml.preserve_quotes = True
    yaml.width = 4096
    buffer = io.StringIO()
    yaml.dump(_edit_document(yaml.load(text), edits), buffer)
    return buffer.getvalue()


def _plan_cell_edits(header: list[str], edits: RecordEdits) -> dict[tuple[int, int], Any]:
    """Return the new values by line number and column index. Missing column names are appended to `header`."""
    while header and not header[-1].strip():
        header.pop()
    cell_edits = {}
    for location, values in edits.items():
        for name, value in values.items():
            if name not in map(str.strip, header):
                header.append(name)
            column_index = [column.strip() for column in header].index(name)
            cell_edits[location.line or 0, column_index] = None if value is REMOVED else value
    return cell_edits


def _edit_csv(text: str, edits: RecordEdits) -> str:
    lines = list(io.StringIO(text))
    separator, header_index, is_padded = csv_table.detect_layout(lines)
    reader = csv.reader(lines[header_index:], delimiter=separator, skipinitialspace=is_padded)
    rows_by_line: dict[int, list[str]] = {}
    line_number = header_index + 1
    for row in reader:
        rows_by_line[line_number] = row
        line_number = header_index + reader.line_num + 1
    header = rows_by_line[header_index + 1]
    cell_edits = _plan_cell_edits(header, edits)
    for row in filter(any, rows_by_line.values()):
        row.extend([""] * (len(header) - len(row)))
    for (line_number, column_index), value in cell_edits.items():
        rows_by_line[line_number][column_index] = format_csv_cell(value)
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, lineterminator="\n").writerows(rows_by_line.values())
    return "".join(lines[:header_index]) + buffer.getvalue()


def _edit_workbook(path: Path, edits: RecordEdits) -> bytes:
    sheet, rows = workbook.load_case_sheet(path)
    with zipfile.ZipFile(path) as archive:
        has_unpreserved_parts = any(part in name for name in archive.namelist() for part in _UNPRESERVED_WORKBOOK_PARTS)
    if has_unpreserved_parts or workbook.has_formulas(sheet.parent):
        raise SourceLocation(path).build_error(
            "saving this workbook would lose its formulas' values, charts or links.",
            hint="Make the edit in a spreadsheet program.",
        )
    header_index, header = csv_table.find_header(rows)
    cell_edits = _plan_cell_edits(header, edits)
    cell_edits |= {(header_index + 1, column_index): name for column_index, name in enumerate(header)}
    for (line_number, column_index), value in cell_edits.items():
        workbook.write_text(sheet.cell(line_number, column_index + 1), None if value is None else to_text(value))
    buffer = io.BytesIO()
    sheet.parent.save(buffer)
    return buffer.getvalue()
