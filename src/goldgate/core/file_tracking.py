"""Tracking of the files that an operation requests, whether or not they exist."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from msgspec import Struct, field


class TrackedFiles(Struct, frozen=True):
    files: set[Path] = field(default_factory=set)
    patterns: set[tuple[Path, str]] = field(default_factory=set)
    """Pairs of a base directory and a glob pattern."""
    run_files: set[Path] = field(default_factory=set)
    """Exported runs. Unlike `files`, a complete run may replace them."""


_tracked_files: ContextVar[TrackedFiles | None] = ContextVar("tracked_files", default=None)


@contextmanager
def track_files() -> Iterator[TrackedFiles]:
    """Collect the files requested inside the block. A nested block also adds to the enclosing one."""
    enclosing = _tracked_files.get()
    tracked = TrackedFiles()
    token = _tracked_files.set(tracked)
    try:
        yield tracked
    finally:
        _tracked_files.reset(token)
        if enclosing:
            enclosing.files.update(tracked.files)
            enclosing.patterns.update(tracked.patterns)
            enclosing.run_files.update(tracked.run_files)


def track_file(path: Path) -> None:
    if tracked := _tracked_files.get():
        tracked.files.add(path)


def track_run_file(path: Path) -> None:
    if tracked := _tracked_files.get():
        tracked.run_files.add(path)


def track_pattern(directory: Path, pattern: str) -> None:
    if tracked := _tracked_files.get():
        tracked.patterns.add((directory, pattern))
