"""Temporary files and directories that a later process deletes if their owner was killed.

The owner holds an `flock` on each one. The kernel releases it when the owner exits, so an entry that can be locked is
orphaned.
"""

import fcntl
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_TEMPORARY_NAME = re.compile(r"\.goldgate-[0-9a-f]{16}\.part|goldgate-[0-9a-f]{16}\.tmp")


def create_temporary_file(directory: Path, mode: int) -> tuple[Path, int]:
    """Return a new hidden file in `directory`, and a write descriptor that holds its lock until it is closed."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    return _create_locked(directory, ".goldgate-{}.part", lambda path: os.open(path, flags, mode))


class TemporaryDirectory:
    """A private directory that is deleted by `cleanup`, by garbage collection, or at interpreter exit."""

    def __init__(self) -> None:
        self.path, descriptor = _create_locked(Path(tempfile.gettempdir()), "goldgate-{}.tmp", _create_directory)
        self._finalizer = weakref.finalize(self, _delete_directory, self.path, descriptor, os.getpid())

    def cleanup(self) -> None:
        self._finalizer()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *exception: object) -> None:
        self.cleanup()


def delete_orphans(directory: Path | None = None) -> None:
    """Delete this user's unlocked temporary entries in `directory` (default: the system's temporary directory)."""
    with suppress(OSError):
        directory = directory or Path(tempfile.gettempdir())
        for name in filter(_TEMPORARY_NAME.fullmatch, os.listdir(directory)):  # noqa: PTH208 - no Path for each entry
            with suppress(OSError):  # locked by its owner, or already deleted
                _delete_if_unlocked(directory / name)


def _delete_if_unlocked(path: Path) -> None:
    if path.lstat().st_uid != os.geteuid():
        return
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    finally:
        os.close(descriptor)


def _create_locked(directory: Path, name_format: str, create: Callable[[Path], int | None]) -> tuple[Path, int]:
    """Create and lock an entry. Retry if another process's `delete_orphans` removes it before it is locked."""
    delete_orphans(directory)
    while True:
        path = directory / name_format.format(os.urandom(8).hex())
        descriptor = create(path)
        if descriptor is None:
            continue
        with suppress(OSError):  # on a file system without locks, `delete_orphans` cannot lock the entry either
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        if path.exists():
            return path, descriptor
        os.close(descriptor)


def _create_directory(path: Path) -> int | None:
    path.mkdir(mode=0o700)
    try:
        return os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return None


def _delete_directory(path: Path, descriptor: int, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked child inherits the finalizer
        shutil.rmtree(path, ignore_errors=True)
    os.close(descriptor)
