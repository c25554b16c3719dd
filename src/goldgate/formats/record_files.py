"""Reads documents and lists of records, in the format that the file's extension selects."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from goldgate.core import file_tracking
from goldgate.core.errors import ValidationError
from goldgate.core.group_names import normalize_name
from goldgate.core.values import parse_json
from goldgate.formats import csv_table, yaml12
from goldgate.formats.source_location import SourceLocation
from goldgate.formats.text import build_missing_file_error, build_out_of_memory_error, iter_lines, read_text

YAML = (".yaml", ".yml")
TABLES = (".csv", ".tsv", ".xlsx")
JSON_LINES = (".jsonl", ".ndjson")
DOCUMENTS = (*YAML, ".json")


def read_document(path: Path) -> Any:
    """Parse `path` as JSON if its extension is .json, and otherwise as YAML."""
    if path.suffix.lower() == ".json":
        return _parse_json_source(read_text(path), path, 1)
    return yaml12.read_with_anchors(path)[0]


def read_records(path: Path, *, keep_formats: bool = False) -> Iterator[tuple[SourceLocation, Any]]:
    """Yield each record of a YAML, JSON, JSON Lines, CSV or Excel file, with its location.

    All formats except JSON and Excel are streamed.
    A workbook's numbers and dates are their stored values. `keep_formats` prepares them for `workbook.apply_formats`.
    """
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        from goldgate.formats import workbook

        return workbook.read_rows(path, keep_formats=keep_formats)
    if suffix in TABLES:
        return csv_table.read_rows(path)
    if suffix in JSON_LINES:
        return _read_json_lines(path)
    if suffix in YAML:
        return ((SourceLocation(path, keys), item) for keys, item in yaml12.iter_items(path))
    if suffix == ".json":
        return _read_json_items(path)
    raise SourceLocation(path).build_error(
        "cases are read from .yaml, .json, .jsonl, .csv, .tsv and .xlsx files.", hint="Save it as one of them."
    )


def read_displayed_records(path: Path, stored_columns: Collection[str] = ()) -> Iterator[tuple[SourceLocation, Any]]:
    """Yield what `read_records` does, with a workbook's cells as displayed, except those in `stored_columns`."""
    if path.suffix.lower() != ".xlsx":
        yield from read_records(path)
        return
    from goldgate.formats.workbook import apply_formats

    normalized_names = set(map(normalize_name, stored_columns))
    for location, record in read_records(path, keep_formats=True):
        with location:
            row = apply_formats(record, [column for column in record if normalize_name(column) in normalized_names])
        yield location, row


def _read_json_items(path: Path) -> Iterator[tuple[SourceLocation, Any]]:
    document = _parse_json_source(read_text(path), path, 1)
    if isinstance(document, list):
        yield from ((SourceLocation(path, (index,)), item) for index, item in enumerate(document))
    else:
        yield SourceLocation(path), document


def _read_json_lines(path: Path) -> Iterator[tuple[SourceLocation, Any]]:
    numbered_lines = ((number, line) for number, line in enumerate(iter_lines(path), 1) if not line.isspace())
    first_line = next(numbered_lines, None)
    if first_line is None:
        return
    if first_line[1].lstrip().startswith("["):  # a JSON array with the wrong extension
        yield from _read_json_items(path)
        return
    for line_number, line in chain([first_line], numbered_lines):
        yield SourceLocation(path, (), line_number), _parse_json_source(line, path, line_number)


def _parse_json_source(text: str, path: Path, first_line: int) -> Any:
    """Parse `text`, which starts at line `first_line` of `path`. Raises `SuiteError`."""
    try:
        return parse_json(text)
    except (msgspec.DecodeError, UnicodeError) as error:
        problem = str(error)
    except ValueError as error:  # the nesting limit
        raise SourceLocation(path, line=first_line).build_error(f"{error}.", hint="Flatten it.") from None
    except MemoryError:
        raise build_out_of_memory_error(path) from None
    line_number = first_line
    try:
        json.loads(text.rstrip())  # slower, but it reports the line
    except json.JSONDecodeError as error:
        line_number = first_line + error.lineno - 1
        problem = f"{error.msg} (column {error.colno})"
    except RecursionError, ValueError, MemoryError:
        pass
    hint = "Use double quotes, and no comments, code fences, NaN or trailing commas"
    if path.suffix.lower() in JSON_LINES:
        hint += ", with one complete object on each line"
    raise SourceLocation(path, line=line_number).build_error(f"not valid JSON: {problem}.", hint=f"{hint}.")


def find_files(reference: str, directory: Path) -> list[Path]:
    """Return the sorted files that match `reference`: a path or glob in `directory`, with or without `file://`."""
    pattern = reference.removeprefix("file://")
    path = directory / Path(pattern).expanduser()
    file_tracking.track_file(path)
    if path.is_file():
        return [path]
    if not re.search(r"[*?\[]", pattern):
        if path.is_dir():
            raise ValidationError(f"`{pattern}` is a directory.", hint="Name a file or a glob.")
        error = build_missing_file_error(path)
        raise ValidationError(f"{error.location}: {error.message}", hint=error.hint)
    import glob

    file_tracking.track_pattern(directory, pattern)
    matches = [directory / name for name in sorted(glob.glob(pattern, root_dir=directory, recursive=True))]  # noqa: PTH207
    if files := [match for match in matches if match.is_file()]:
        return files
    raise ValidationError(f"no file matches `{pattern}`.", hint="Paths are relative to the suite's directory.")


class KeyNormalizer:
    """Renames each key of a record to the one of `canonical_names` from which it differs only in case or spacing."""

    def __init__(self, canonical_names: Iterable[str]) -> None:
        self._canonical_names = set(canonical_names)
        self._names_by_normalized = {normalize_name(name): name for name in sorted(self._canonical_names)}
        self._last_keys: tuple[str, ...] = ()
        self._renames: dict[str, str] = {}

    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        keys = tuple(record)
        if keys != self._last_keys:
            self._last_keys = keys
            self._renames = {}
            for key in keys:
                name = self._names_by_normalized.get(normalize_name(key))
                if name and key not in self._canonical_names and name not in record:
                    if name in self._renames.values():
                        raise ValidationError(f"two columns could be `{name}`.", hint="Rename one.")
                    self._renames[key] = name
        return {self._renames.get(key, key): value for key, value in record.items()} if self._renames else record
