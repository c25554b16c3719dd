"""Reads UTF-8 text files, with size limits. Failures raise `SuiteError`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from goldgate.core import file_tracking
from goldgate.core.errors import ErrorLocation, SuiteError, find_closest_match

MAX_DOCUMENT_BYTES = 256 * 2**20
MAX_ROW_CHARACTERS = 32 * 2**20
_STREAMING_HINT = "Store large sets of cases as JSON Lines or CSV."


@contextmanager
def open_text_file(path: Path) -> Iterator[TextIO]:
    """Open `path` as UTF-8 with an optional byte order mark, and record it as an input file."""
    file_tracking.track_file(path)
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise SuiteError(
            "this is not UTF-8 text.", hint='Save it as UTF-8 ("CSV UTF-8" in Excel).', location=ErrorLocation(path)
        ) from None
    except MemoryError:
        raise build_out_of_memory_error(path) from None
    except FileNotFoundError:
        raise build_missing_file_error(path) from None
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise SuiteError(f"cannot be read: {error.strerror}.", location=ErrorLocation(path)) from None


def build_missing_file_error(path: Path) -> SuiteError:
    """Return the error for a missing `path`. Its hint names a similar file in the same directory, if there is one."""
    sibling_names = [sibling.name for sibling in path.parent.iterdir()] if path.parent.is_dir() else []
    match = find_closest_match(path.name, sibling_names, 0.75)
    hint = f"Did you mean `{match}`?" if match else "Check the path."
    return SuiteError("no such file.", hint=hint, location=ErrorLocation(path))


def build_out_of_memory_error(path: Path) -> SuiteError:
    return SuiteError(
        "too large to read into the available memory.", hint=_STREAMING_HINT, location=ErrorLocation(path)
    )


def reject_oversized_file(path: Path) -> None:
    """Raise `SuiteError` if `path` is larger than `MAX_DOCUMENT_BYTES`."""
    if path.is_file() and path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise SuiteError(
            f"larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MB.",
            hint=_STREAMING_HINT,
            location=ErrorLocation(path),
        )


def read_text(path: Path) -> str:
    reject_oversized_file(path)
    with open_text_file(path) as file:
        return file.read()


def iter_lines(path: Path) -> Iterator[str]:
    """Yield each line of `path`. Raises `SuiteError` for a line longer than `MAX_ROW_CHARACTERS`."""
    with open_text_file(path) as file:
        line_number = 0
        while line := file.readline(MAX_ROW_CHARACTERS + 1):
            line_number += 1
            if len(line) > MAX_ROW_CHARACTERS:
                raise SuiteError(
                    f"longer than the limit of {MAX_ROW_CHARACTERS >> 20} MB per line.",
                    hint="Split it.",
                    location=ErrorLocation(path, line_number),
                )
            yield line
