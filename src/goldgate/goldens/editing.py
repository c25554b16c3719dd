"""Writes edited goldens back to the working files that hold them, under those files' own column names."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from goldgate.core.directories import format_path
from goldgate.core.errors import SuiteError, ValidationError
from goldgate.core.values import dump_json, to_text
from goldgate.formats import record_files
from goldgate.formats.columns import ColumnRoles
from goldgate.formats.record_editing import REMOVED, apply_record_edits
from goldgate.formats.source_location import SourceLocation
from goldgate.formats.temporary import TemporaryDirectory
from goldgate.goldens.export import needs_json_cell
from goldgate.goldens.golden import Golden
from goldgate.goldens.merging import is_same_value
from goldgate.goldens.reader import JSON_CELLS, METADATA_ROLES, ROLES, GoldenReader
from goldgate.goldens.updating import SetUpdate, encode_lines

ADDED_FILE_NAME = "added.jsonl"
_ROLE_BY_FIELD = {"expected_output": "expected"} | {
    field: field for field in ("category", "difficulty", "input", "expected_tool_calls", "is_active", "created_at")
}


def _list_edited_fields(old: Golden, new: Golden) -> list[str]:
    """Return the fields that differ. A category takes the set's first spelling, so its spelling is ignored."""
    has_dates = bool(old.created_at and new.created_at)  # otherwise the release supplies `created_at`
    fields = [field for field in (*_ROLE_BY_FIELD, "metadata") if field != "created_at" or has_dates]
    return [field for field in fields if not is_same_value(field, getattr(old, field), getattr(new, field))]


def _compute_record_edits(
    old: Golden, new: Golden, record: dict[str, Any], roles: ColumnRoles, *, is_table: bool
) -> dict[str, Any]:
    """Return the keys of `record` that must change for it to be read as `new`, with their new values."""
    row, column_by_role, cells = roles.split_record(record)
    original_names = dict(zip(row, record, strict=True))
    key_by_role = {role: original_names[column] for role, column in column_by_role.items()}
    other_columns = [column for column in row if column not in column_by_role.values()]
    has_input_column = "input" in column_by_role
    old_json_fields = to_text(cells.get(JSON_CELLS) or "").split()
    json_fields = old_json_fields
    edits: dict[str, Any] = {}
    for field in _list_edited_fields(old, new):
        value = getattr(new, field)
        if field == "metadata":
            metadata_columns = {key: key_by_role[key] for key in METADATA_ROLES if key in key_by_role}
            if has_input_column:
                metadata_columns |= {column: column for column in other_columns}
            for key, column in metadata_columns.items():
                if value.get(key) != old.metadata.get(key):
                    edits[column] = value.get(key, REMOVED)
            remainder = {key: item for key, item in value.items() if key not in metadata_columns}
            if remainder != (cells.get(field) or {}):
                edits[key_by_role.get(field, field)] = remainder or REMOVED
        elif field == "input" and not has_input_column and isinstance(value, dict):
            edits |= dict.fromkeys(other_columns, REMOVED) | value
        else:
            if is_table and field in ("input", "expected_output"):
                json_fields = [other for other in json_fields if other != field]
                if needs_json_cell(value):
                    json_fields.append(field)
                    value = dump_json(value)
            edits[key_by_role.get(_ROLE_BY_FIELD[field], field)] = value
        if field == "input" and not cells.get("id"):  # its id was the hash of its input
            edits[key_by_role.get("id", "golden_id")] = old.golden_id
    if json_fields != old_json_fields:
        edits[key_by_role.get(JSON_CELLS, JSON_CELLS)] = " ".join(json_fields)
    return edits


def _rewrite_file(
    update: SetUpdate, path: Path, columns: Mapping[str, str], pending: dict[str, Golden]
) -> bytes | None:
    """Return the edited content of `path`, or None if it is unchanged. Remove its goldens from `pending`."""
    is_table = path.suffix.lower() in record_files.TABLES
    goldens = GoldenReader(update.legacy_goldens).read_file(path, columns)
    roles = ColumnRoles(ROLES, columns, (), is_table=is_table)
    edits_by_location: dict[SourceLocation, dict[str, Any]] = {}
    expected = []
    for (location, record), old in zip(record_files.read_records(path), goldens, strict=True):
        new = pending.pop(old.golden_id, old)
        expected.append(new)
        if new is old:
            continue
        if edits := _compute_record_edits(old, new, record, roles, is_table=is_table):
            edits_by_location[location] = edits
    if not edits_by_location:
        return None
    with SourceLocation(path):
        content = apply_record_edits(path, edits_by_location)
    reader = GoldenReader(update.legacy_goldens)
    if not _verify_round_trip(content, expected, reader=reader, file_name=path.name, columns=columns):
        working_path = format_path(update.golden_set.directory / path.name)
        raise ValidationError(
            f"this edit does not fit the columns of {working_path}, so nothing was changed.",
            hint="Edit that file directly.",
        )
    return content


def _verify_round_trip(
    content: bytes, expected: Sequence[Golden], *, reader: GoldenReader, file_name: str, columns: Mapping[str, str]
) -> bool:
    """Return whether a file named `file_name` that holds `content` is read as `expected`."""
    with TemporaryDirectory() as directory:
        path = Path(directory, file_name)
        path.write_bytes(content)
        try:
            actual = list(reader.read_file(path, columns))
        except SuiteError:
            return False
    has_same_ids = [golden.golden_id for golden in actual] == [golden.golden_id for golden in expected]
    return has_same_ids and not any(map(_list_edited_fields, actual, expected, strict=True))


def _build_record(golden: Golden) -> dict[str, Any]:
    """Return the fields of `golden` without `version` and empty values. An empty `expected_output` is a value."""
    return {
        field: value
        for field, value in asdict(golden).items()
        if field != "version" and value is not None and (value not in ("", {}) or field == "expected_output")
    }


def stage_goldens(update: SetUpdate, goldens: Sequence[Golden], *, overflow_name: str = ADDED_FILE_NAME) -> None:
    """Stage `goldens` in the files that hold them, and the rest in the JSON Lines file `overflow_name`.

    Nothing is staged unless every file reads back as intended.
    """
    pending = {golden.golden_id: golden for golden in goldens}
    with update.open_files() as files:
        contents = {path.name: _rewrite_file(update, path, columns, pending) for path, columns in files.items()}
    added = list(pending.values())
    added_lines = encode_lines([_build_record(golden) for golden in added])
    if added and not _verify_round_trip(added_lines, added, reader=GoldenReader(), file_name=overflow_name, columns={}):
        raise ValidationError(
            "this golden is invalid.", hint="Give it an `input`, and an id without leading or trailing spaces."
        )
    update.working_files |= {name: content for name, content in contents.items() if content}
    if added:
        update.append_lines(overflow_name, added_lines)
