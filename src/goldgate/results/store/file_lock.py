"""Advisory file locks that the operating system releases when the process ends.

They use `fcntl.flock` directly, because importing `filelock` would add about 11 ms to the start of every run.
"""

import fcntl
import os
import re
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_POLL_SECONDS = 0.01
_RUN_ID = re.compile("[0-9a-f]{12}")
_locked_files: weakref.WeakSet[BinaryIO] = weakref.WeakSet()


def _close_inherited_files() -> None:
    """Close the locked files in a forked child, whose descriptors would keep the locks after the parent is killed."""
    for file in list(_locked_files):
        file.close()


os.register_at_fork(after_in_child=_close_inherited_files)


def lock_file(path: Path, *, timeout: float = 0.0, shared: bool = False) -> BinaryIO | None:
    """Open and lock `path`, or return None after `timeout` seconds. Closing the file releases the lock.

    An exclusive lock creates the file. A shared lock requires it to exist.
    """
    file: BinaryIO = path.open("rb", buffering=0) if shared else path.open("ab", buffering=0)
    _locked_files.add(file)
    deadline = time.monotonic() + timeout
    try:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                return file
            if time.monotonic() >= deadline:
                file.close()
                return None
            time.sleep(_POLL_SECONDS)
    except BaseException:
        file.close()
        raise


class RunLock:
    """Marks the run or background task `run_id` as live."""

    def __init__(self, home: Path, run_id: str) -> None:
        self._path = home / f"{run_id}.lock"
        self._file: BinaryIO | None = None

    def acquire(self, timeout: float = 0.0) -> bool:
        """Return whether the lock was acquired within `timeout` seconds."""
        while file := lock_file(self._path, timeout=timeout):
            if os.fstat(file.fileno()).st_nlink:
                self._file = file
                return True
            file.close()  # its previous holder deleted the file between the open and the lock
        return False

    def release(self, *, delete_file: bool = False) -> None:
        """Release the lock if it is acquired. With `delete_file`, also delete its file."""
        if self._file and self.is_acquired:
            if delete_file:
                self._path.unlink(missing_ok=True)
            fcntl.flock(self._file, fcntl.LOCK_UN)  # a subprocess that is starting shares the descriptor until exec
            self._file.close()
        self._file = None

    @property
    def is_acquired(self) -> bool:
        return self._file is not None and not self._file.closed

    def is_held(self) -> bool:
        """Return whether any process holds the lock."""
        try:
            file = lock_file(self._path, shared=True)
        except FileNotFoundError:
            return False
        if file:
            file.close()
        return file is None


def delete_stale_run_locks(home: Path) -> None:
    """Delete the lock files of runs whose process was killed."""
    for path in home.glob("*.lock"):
        lock = RunLock(home, path.stem)
        with suppress(OSError):
            if _RUN_ID.fullmatch(path.stem) and lock.acquire():
                lock.release(delete_file=True)
