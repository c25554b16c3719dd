"""Atomic file writes, and CSV and YAML encoders that keep strings from being read as other types."""

import codecs
import csv
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from goldgate.core.errors import ErrorLocation, GoldgateError
from goldgate.core.values import to_text
from goldgate.formats.temporary import create_temporary_file

_FORMULA_PREFIXES = ("=", "+", "-", "@")


@contextmanager
def open_atomic_writer(path: Path, hint: str = "Check the directory and the free space.") -> Iterator[BinaryIO]:
    """Write `path` atomically, following symlinks. An existing file keeps its mode; a new one follows the umask.

    An `OSError` becomes a `GoldgateError` with `hint`.
    """
    try:
        if path.is_char_device() or path.is_fifo():  # a rename would replace the device node itself
            with path.open("wb") as stream:
                yield stream
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        existing = target.stat() if target.exists() else None
        temporary, descriptor = create_temporary_file(target.parent, existing.st_mode & 0o600 if existing else 0o666)
        try:
            with os.fdopen(descriptor, "wb", buffering=2**20, closefd=False) as file:
                yield file
            if existing:
                _copy_permissions(existing, descriptor)
            temporary.replace(target)
        finally:
            os.close(descriptor)
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise GoldgateError(f"cannot be written: {error.strerror}.", hint=hint, location=ErrorLocation(path)) from None


def _copy_permissions(source: os.stat_result, descriptor: int) -> None:
    """Copy the owner, group and mode, as far as the user's privileges and the file system allow."""
    for user_id, group_id in ((-1, source.st_gid), (source.st_uid, -1)):
        with suppress(OSError):
            os.fchown(descriptor, user_id, group_id)
    mode = stat.S_IMODE(source.st_mode)
    if os.fstat(descriptor).st_gid != source.st_gid:  # a different group gets no more access than other users
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(OSError):
        os.fchmod(descriptor, mode)


def _is_formula_like(text: str) -> bool:
    return text.lstrip("'").lstrip().startswith(_FORMULA_PREFIXES) or text[:1] in ("\t", "\r")


def format_csv_cell(value: Any) -> str:
    """Return `value` as cell text. A string that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = "" if value is None else to_text(value)
    return f"'{text}" if isinstance(value, str) and _is_formula_like(text) else text


def write_table(rows: Iterable[Iterable[Any]], file: BinaryIO) -> None:
    """Write `rows` as CSV for a spreadsheet program."""
    file.write(codecs.BOM_UTF8)  # without it Excel misreads accents
    csv.writer(codecs.getwriter("utf-8")(file)).writerows(map(format_csv_cell, row) for row in rows)


def remove_formula_guard(cell: str) -> str:
    """Remove the apostrophe that `format_csv_cell` adds."""
    return cell[1:] if cell.startswith("'") and _is_formula_like(cell[1:]) else cell


def encode_yaml(document: Any) -> bytes:
    """Return `document` as YAML that parses identically under versions 1.1 and 1.2."""
    import yaml

    class Dumper(yaml.SafeDumper):
        def represent_text(self, text: str) -> Any:
            style = None
            if "\n" in text:
                style = "|"
            elif text[:1] in "0123456789+-.":
                style = '"'
            return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    Dumper.add_representer(str, Dumper.represent_text)
    return yaml.dump(document, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=120, encoding="utf-8")
