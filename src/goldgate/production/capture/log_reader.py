"""Reads the records of a log. Unlike a file of cases, a log is read on past an invalid line."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from goldgate.core.directories import format_path
from goldgate.core.errors import ErrorLocation, SuiteError, ValidationError
from goldgate.core.values import parse_json, to_json
from goldgate.formats import csv_table, record_files
from goldgate.formats.text import MAX_ROW_CHARACTERS

type LogRow = tuple[int, Any, str | None]
"""A line number, the record or its `ValidationError`, and for a table its decimal mark."""

_NOT_UTF8 = "this is not UTF-8 text."
_UTF8_HINT = 'Save it as UTF-8 ("CSV UTF-8" in Excel).'
_OVERSIZED_LINE = "\0too long\n"  # replaces a line that was skipped for its length
_SAMPLE_LINES = 50
_DECIMAL_COMMA = re.compile(r"0,\d+|[\d. \u00a0\u202f]*\d,(\d\d?|\d{4,})|\d{4,},\d+|[\d.]+\.\d{3},\d+")


@dataclass(frozen=True)
class Log:
    name: str
    records: Iterator[LogRow]
    """Raises `SuiteError` if the rest cannot be read."""


def open_logs(sources: Iterable[str | Path | Iterable[Mapping[str, Any]]]) -> list[Log]:
    """Return a lazy `Log` for each source. Raises `SuiteError` for a missing file, before any is read."""
    logs = []
    for source in sources:
        if not isinstance(source, str | Path):
            logs.append(Log("records", _read_objects(source)))
        elif str(source) == "-":
            logs.append(Log("stdin", _read_stream(sys.stdin.buffer, "stdin")))
        else:
            logs += [Log(format_path(path), _read_file(path)) for path in _find_log_files(str(source))]
    return logs


def _find_log_files(name: str) -> list[Path]:
    if Path(name).is_fifo() or Path(name).is_char_device():
        return [Path(name)]
    try:
        return record_files.find_files(name, Path.cwd())
    except ValidationError as error:
        if re.search(r"[*?\[]", name):
            raise SuiteError(
                f"no file matches `{name}`.", hint="Paths are relative to the current directory."
            ) from None
        raise SuiteError.from_error(error) from None


def _build_log_error(name: str, message: str, hint: str) -> SuiteError:
    return SuiteError(message, hint=hint, location=ErrorLocation(Path(name)))


def _read_objects(source: Iterable[Mapping[str, Any]]) -> Iterator[LogRow]:
    for line_number, record in enumerate(source, 1):
        try:
            yield line_number, to_json(record), None
        except (TypeError, ValueError) as error:
            yield line_number, ValidationError(f"{error}."), None


def _read_file(path: Path) -> Iterator[LogRow]:
    if path.suffix.lower() == ".xlsx":
        yield from ((location.line or 0, row, ".") for location, row in record_files.read_records(path))
        return
    try:
        with path.open("rb") as file:
            yield from _read_stream(file, format_path(path))
    except OSError as error:
        raise SuiteError(f"cannot be read: {error.strerror}.", location=ErrorLocation(path)) from None


def _read_stream(file: BinaryIO, name: str) -> Iterator[LogRow]:
    raw = gzip.open(file) if name.lower().endswith(".gz") else file  # noqa: SIM115 - closing `file` is enough
    text = io.TextIOWrapper(raw, "utf-8-sig", "surrogateescape")  # an invalid byte then affects one line only
    try:
        yield from _read_rows(_read_lines(text), name)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise _build_log_error(name, f"this gzip file is truncated or corrupt ({error}).", "Copy it again.") from None
    finally:
        text.detach()


def _read_lines(text: TextIO) -> Iterator[str]:
    while line := text.readline(MAX_ROW_CHARACTERS):
        is_complete = len(line) < MAX_ROW_CHARACTERS
        while not is_complete and line and not line.endswith("\n"):
            line = text.readline(MAX_ROW_CHARACTERS)
        yield line if is_complete else _OVERSIZED_LINE


def _read_rows(lines: Iterator[str], name: str) -> Iterator[LogRow]:
    first_lines = list(islice(lines, _SAMPLE_LINES))
    non_empty_lines = [line.lstrip() for line in first_lines if not line.isspace()]
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    if not non_empty_lines:
        return iter(())
    if "\0" in non_empty_lines[0][:16] and non_empty_lines[0] != _OVERSIZED_LINE and non_empty_lines[0][0] != "\0":
        raise _build_log_error(name, _NOT_UTF8, f"{_UTF8_HINT} If it is compressed, decompress it first.")
    if non_empty_lines[0].startswith(("[\n", "[{", "[ {")) and suffix not in record_files.TABLES:
        return _read_json_array(chain(first_lines, lines), name)
    if suffix not in record_files.TABLES and (
        suffix in record_files.JSON_LINES or any(line[0] == "{" for line in non_empty_lines[:5])
    ):
        return _read_json_lines(chain(first_lines, lines))
    return _read_csv(first_lines, lines, name)


def _read_json_lines(lines: Iterable[str]) -> Iterator[LogRow]:
    for line_number, line in enumerate(lines, 1):
        try:
            record = parse_json(line)
        except ValueError as error:
            if line.isspace():
                continue
            record = _find_text_error(line) or ValidationError(
                f"not valid JSON ({error}).", hint="Write one complete object on each line."
            )
        yield line_number, record, None


def _read_json_array(lines: Iterable[str], name: str) -> Iterator[LogRow]:
    """Parse `lines` as one JSON array. It must fit in memory, so its size is limited."""
    text = io.StringIO()
    for line in lines:
        if text.write(line) and (text.tell() > MAX_ROW_CHARACTERS or line == _OVERSIZED_LINE):
            raise _build_log_error(
                name, f"this JSON array exceeds {MAX_ROW_CHARACTERS >> 20} MB.", "Write one trace on each line."
            )
    try:
        items = parse_json(text.getvalue())
    except ValueError:  # only the first line was an array
        return _read_json_lines(io.StringIO(text.getvalue()))
    return ((line_number, item, None) for line_number, item in enumerate(items, 1))


def _find_text_error(text: str) -> ValidationError | None:
    if _OVERSIZED_LINE in text:
        return ValidationError(f"longer than the limit of {MAX_ROW_CHARACTERS >> 20} MB a line.")
    try:
        text.encode()
    except UnicodeEncodeError:
        return ValidationError(_NOT_UTF8, hint=_UTF8_HINT)
    return None


def _read_csv(first_lines: list[str], lines: Iterator[str], name: str) -> Iterator[LogRow]:
    layout = csv_table.detect_layout(first_lines)
    sample_cells = chain.from_iterable(csv_table.split_sample(first_lines, layout.separator))
    decimal_mark = "," if layout.separator != "," and any(map(_DECIMAL_COMMA.fullmatch, sample_cells)) else "."
    rows = csv_table.read_rows_or_errors(chain(first_lines, lines), layout, Path(name), _find_text_error)
    return ((line_number, row, decimal_mark) for line_number, row in rows)
