"""Writes goldens in the formats that they are read from."""

from collections.abc import Sequence
from typing import Any, BinaryIO

from msgspec import to_builtins
from msgspec.structs import asdict

from goldgate.core.errors import GoldgateError, ValidationError
from goldgate.core.values import dump_json, encode, to_text
from goldgate.formats.workbook import write_text
from goldgate.formats.writing import encode_yaml, write_table
from goldgate.goldens.golden import Golden
from goldgate.goldens.reader import JSON_CELLS

FORMATS = ("jsonl", "json", "yaml", "yml", "csv", "xlsx")


def _build_table(goldens: Sequence[Golden]) -> list[list[Any]]:
    rows = []
    for golden in goldens:
        row = asdict(golden) | {"metadata": golden.metadata or None}
        json_fields = [name for name in ("input", "expected_output") if needs_json_cell(row[name])]
        rows.append(
            row | {name: dump_json(row[name]) for name in json_fields} | {JSON_CELLS: " ".join(json_fields) or None}
        )
    column_names = list(Golden.__struct_fields__)
    if any(row[JSON_CELLS] for row in rows):
        column_names.append(JSON_CELLS)
    return [column_names, *([row[name] for name in column_names] for row in rows)]

    return [column_names, *([row[name] for name in column_names] for row in rows)]


def needs_json_cell(value: Any) -> bool:
    """Return whether `value` would be read back from a plain text cell as a different value."""
    if isinstance(value, str):
        return value.lstrip()[:1] in ("", "{", "[") or "\r" in value
    return isinstance(value, int | float)


def write_goldens(goldens: Sequence[Golden], file_format: str, file: BinaryIO) -> None:
    if file_format == "jsonl":
        file.writelines(encode(golden) + b"\n" for golden in goldens)
    elif file_format == "json":
        file.write(dump_json(to_builtins(goldens), indent=2).encode() + b"\n")
    elif file_format == "csv":
        write_table(_build_table(goldens), file)
    elif file_format == "xlsx":
        _write_workbook(goldens, file)
    else:
        file.write(encode_yaml(to_builtins(list(goldens))))


def _write_workbook(goldens: Sequence[Golden], file: BinaryIO) -> None:
    from openpyxl import Workbook

    workbook = Workbook()
    sheet = workbook.worksheets[0]
    for row_number, row in enumerate(_build_table(goldens), 1):
        for column_number, value in enumerate(row, 1):
            if value is None:
                continue
            try:
                write_text(sheet.cell(row_number, column_number), to_text(value))
            except ValidationError as error:
                raise GoldgateError(f"the golden `{row[0]}`: {error.message}", hint=error.hint) from None
    workbook.save(file)
