"""Reads the rows of working files as goldens."""

import contextlib
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import ValidationError, format_suggestion
from goldgate.core.group_names import DIFFICULTIES, GroupNames
from goldgate.core.hashing import compute_hash
from goldgate.core.values import is_json_equal, is_number, parse_json_or_text, quote_value, to_text
from goldgate.formats import record_files, yaml12
from goldgate.formats.columns import DEFAULT_COLUMN_NAMES, ColumnRoles
from goldgate.formats.source_location import SourceLocation
from goldgate.formats.workbook import apply_formats
from goldgate.formats.writing import remove_formula_guard
from goldgate.goldens.golden import Golden, normalize_timestamp

METADATA_ROLES = ("weight", "source", "labelled_by", "labelled_at", "description")
"""The roles whose values are stored in `Golden.metadata`."""
JSON_CELLS = "json_cells"
"""A table's column that names a row's cells that hold JSON, to distinguish the number 30 from the text."""
ROLES = DEFAULT_COLUMN_NAMES | {name: (name,) for name in ("version", "created_at", JSON_CELLS, *METADATA_ROLES)}
_STORED_VALUE_ROLES = ("weight", "created_at", "labelled_at", "is_active")


class GoldenReader:
    """Reads the files of one set, whose ids must be unique across all of them.

    Format 1 ignored number formats, JSON in extra columns and long YAML exponents. A golden in `legacy_goldens` keeps
    each value that was released that way until its cell changes.
    """

    def __init__(self, legacy_goldens: Mapping[str, Golden] | None = None) -> None:
        self._legacy_goldens = legacy_goldens or {}
        self._location_by_id: dict[str, SourceLocation] = {}
        self._categories = GroupNames()
        self._difficulties = GroupNames(DIFFICULTIES)
        self.legacy_ids: list[str] = []
        """The goldens that kept a value from `legacy_goldens`."""
        self.ids_by_file: dict[str, list[str]] = {}
        self.roles: set[str] = set()
        self.other_columns: dict[str, None] = {}

    def read_file(self, path: Path, columns: Mapping[str, str]) -> Iterator[Golden]:
        """Yield the goldens in `path`. `columns` maps a role to the name of its column."""
        if unknown_role := next((role for role in columns if role not in ROLES), None):
            raise SourceLocation(path).build_error(
                f"`{unknown_role}` is not a column role.", hint=format_suggestion(unknown_role, ROLES)
            )
        suffix = path.suffix.lower()
        is_table = suffix in record_files.TABLES
        roles = ColumnRoles(ROLES, columns, (), is_table=is_table)
        golden_ids = self.ids_by_file.setdefault(path.name, [])
        has_legacy_form = bool(self._legacy_goldens) and (is_table or suffix in record_files.YAML)
        legacy_items = yaml12.iter_items(path, legacy_numbers=True) if has_legacy_form and not is_table else None
        for location, record in record_files.read_records(path, keep_formats=True):
            if suffix in (".csv", ".tsv"):
                record = {name: remove_formula_guard(cell) for name, cell in record.items()}
            with location:
                if has_legacy_form:
                    legacy_record = next(legacy_items)[1] if legacy_items else apply_formats(record, record)
                    golden = self._read_legacy_row(record, legacy_record, roles, suffix)
                else:
                    golden = self._read_row(record, roles, suffix)
                first_location = self._location_by_id.setdefault(golden.golden_id, location)
                if first_location is not location:
                    raise ValidationError(
                        f"the id `{golden.golden_id}` is also at {first_location}.",
                        hint="Give each golden a unique id.",
                    )
            golden_ids.append(golden.golden_id)
            yield golden
        if not golden_ids:
            raise SourceLocation(path).build_error("the file holds no goldens.", hint="Add some, or remove the file.")

    def _read_row(self, record: Any, roles: ColumnRoles, suffix: str) -> Golden:
        row, column_by_role, cells = roles.split_record(record)
        other_columns = [name for name in row if name not in column_by_role.values()]
        self.roles.update(column_by_role)
        self.other_columns.update(dict.fromkeys(other_columns))
        if suffix == ".xlsx":
            stored_columns = [column_by_role[role] for role in _STORED_VALUE_ROLES if role in column_by_role]
            row, column_by_role, cells = roles.split_record(apply_formats(row, stored_columns))
        is_table = suffix in record_files.TABLES
        if is_table:
            row = row | {name: _parse_json_container(row[name]) for name in other_columns}
        return self._build_golden(row, column_by_role, cells, is_table=is_table)

    def _read_legacy_row(self, record: Any, legacy_record: Any, roles: ColumnRoles, suffix: str) -> Golden:
        legacy = self._build_golden(*roles.split_record(legacy_record), is_table=suffix in record_files.TABLES)
        released = self._legacy_goldens.get(legacy.golden_id)
        if released is None:
            return self._read_row(record, roles, suffix)
        unchanged = {
            field: getattr(legacy, field)
            for field in ("category", "input", "expected_output", "expected_tool_calls")
            if is_json_equal(getattr(legacy, field), getattr(released, field))
        }
        try:
            current = self._read_row(record, roles, suffix)
        except ValidationError:  # an unsupported number format
            if not unchanged.keys() >= {"input", "expected_output"}:
                raise
            self.legacy_ids.append(legacy.golden_id)
            return legacy
        metadata = current.metadata | {
            key: value for key, value in legacy.metadata.items() if is_json_equal(value, released.metadata.get(key))
        }
        golden = replace(current, golden_id=legacy.golden_id, metadata=metadata, **unchanged)
        if golden != current:
            self.legacy_ids.append(golden.golden_id)
        return golden

    def _build_golden(
        self, row: dict[str, Any], column_by_role: dict[str, str], cells: dict[str, Any], *, is_table: bool
    ) -> Golden:
        """Build a golden. Columns without a role go to `metadata`, or are the input if there is no `input` column."""
        other_values = {name: value for name, value in row.items() if name not in column_by_role.values()}
        has_input_column = "input" in column_by_role
        input_value = cells["input"] if has_input_column else other_values
        if input_value is None or (isinstance(input_value, dict) and all(item == "" for item in input_value.values())):
            raise ValidationError("this golden has no input.", hint="Fill it in, or remove the row.")
        expected = cells.get("expected")
        if is_table:
            json_fields = to_text(cells.get(JSON_CELLS) or "").split()
            input_value = _parse_cell(input_value, "input", json_fields)
            expected = _parse_cell(expected, "expected_output", json_fields)
        metadata = _build_metadata(cells, other_values if has_input_column else {})
        texts = {
            role: to_text(cells[role]).strip()
            for role in ("id", "category", "difficulty", "version")
            if cells.get(role) is not None
        }
        difficulty = self._difficulties(texts.get("difficulty"))
        if difficulty not in (None, *DIFFICULTIES):
            raise ValidationError(
                f"`{difficulty}` is not a difficulty.", hint=format_suggestion(difficulty or "", DIFFICULTIES)
            )
        fields = {
            "golden_id": texts.get("id") or compute_hash(input_value)[:12],
            "version": texts.get("version", ""),
            "category": self._categories(texts.get("category")),
            "difficulty": difficulty,
            "input": input_value,
            "expected_output": expected,
            "expected_tool_calls": cells.get("expected_tool_calls"),
            "metadata": metadata,
            "created_at": "" if cells.get("created_at") is None else normalize_timestamp(to_text(cells["created_at"])),
            "is_active": cells.get("is_active") is not False,
        }
        return convert_strict(fields, Golden)


def _build_metadata(cells: Mapping[str, Any], other_values: Mapping[str, Any]) -> dict[str, Any]:
    metadata = cells.get("metadata") or {}
    if not isinstance(metadata, dict):
        raise ValidationError(f"`metadata` must be a JSON object, not {quote_value(metadata)}.")
    metadata = metadata | {role: cells[role] for role in METADATA_ROLES if cells.get(role) is not None}
    metadata |= {name: value for name, value in other_values.items() if value != ""}
    if "weight" in metadata:
        metadata["weight"] = _parse_weight(metadata["weight"])
    return metadata


def _parse_json_container(cell: str) -> Any:
    return parse_json_or_text(cell) if cell.lstrip().startswith(("{", "[")) else cell


def _parse_cell(cell: Any, field: str, json_fields: list[str]) -> Any:
    """Parse a JSON object or list, or any JSON value if `field` is in `json_fields`. Other cells are text."""
    if not isinstance(cell, str):
        return cell
    if field in json_fields:
        return parse_json_or_text(cell)
    if not cell.lstrip().startswith(("{", "[", '"')):
        return cell
    parsed = parse_json_or_text(cell)
    if parsed is cell and re.match(r"""\s*\{\s*["'\u201c]\w+["'\u201d]\s*:""", cell):
        raise ValidationError(
            f"`{field}` looks like JSON but is not valid: {quote_value(cell)}.", hint="Use straight double quotes."
        )
    return cell if isinstance(parsed, str) else parsed


def _parse_weight(value: Any) -> float:
    with contextlib.suppress(ValueError):
        number = value if is_number(value) else float(re.sub(r"^(\d+),(\d\d?)$", r"\1.\2", to_text(value).strip()))
        if math.isfinite(number) and number > 0:
            return float(number)
    raise ValidationError(
        f"the weight {quote_value(value)} is not a number above 0.",
        hint="To exclude a golden, set `is_active` to false.",
    )
