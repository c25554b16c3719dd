"""Locked, atomic changes to several files of one directory.

A commit saves the previous contents and a journal, then replaces the files in order. Replacing the last file is the
commit point. The next holder of the lock rolls back a journal that has not reached it.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec

from goldgate.core.errors import ErrorLocation, GoldgateError

_STATE_DIRECTORY = ".transaction"
_IGNORE_ALL = b"*\n"
_LOCK_TIMEOUT_SECONDS = 120


class _JournalEntry(msgspec.Struct, frozen=True):
    name: str
    old_hash: str | None
    new_hash: str | None


def hash_file(path: Path) -> str | None:
    """Return the SHA-256 of the file's content, or None if it does not exist."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except FileNotFoundError:
        return None


def _write_synced(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


class TransactionalDirectory:
    """A directory whose files are replaced together by `commit`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._state_directory = path / _STATE_DIRECTORY
        self._staging_directory = self._state_directory / "staging"
        self._journal_path = self._staging_directory / "journal.json"

    @property
    def has_journal(self) -> bool:
        return self._journal_path.exists()

    @contextmanager
    def lock(self, *, for_writing: bool) -> Iterator[None]:
        """Exclude other processes and threads. The lock is reentrant. A reader does not create the lock directory."""
        if for_writing:
            self._create_state_directory()
        elif not os.access(self._state_directory / ".gitignore", os.W_OK):
            yield
            return
        from filelock import FileLock, Timeout

        file_lock = FileLock(self._state_directory.resolve() / "lock", is_singleton=True)
        try:
            file_lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS)
        except Timeout:
            raise GoldgateError(
                f"another process has held its lock for {_LOCK_TIMEOUT_SECONDS} seconds.",
                hint="Wait for that process, or stop it.",
                location=ErrorLocation(self._path),
            ) from None
        try:
            self._recover_from_journal()
            yield
        finally:
            file_lock.release()

    def _create_state_directory(self) -> None:
        ignore_path = self._state_directory / ".gitignore"
        try:
            self._state_directory.mkdir(parents=True, exist_ok=True)
            if not ignore_path.exists() or ignore_path.read_bytes() != _IGNORE_ALL:
                ignore_path.write_bytes(_IGNORE_ALL)
        except OSError as error:
            raise self._build_write_error(error) from None

    def _build_write_error(self, error: OSError) -> GoldgateError:
        return GoldgateError(
            f"cannot be written: {error.strerror}.",
            hint="Check the directory's permissions and the free space.",
            location=ErrorLocation(self._path),
        )

    def commit(self, contents: Mapping[str, bytes | None]) -> None:
        """Write each file by its relative path, in order. A content of None deletes the file."""
        with self.lock(for_writing=True):
            try:
                self._stage_files(contents)
                for index, (name, content) in enumerate(contents.items()):
                    target = self._path / name
                    if content is None:
                        target.replace(self._staging_directory / f"{index}.old")
                    else:
                        target.parent.mkdir(exist_ok=True)
                        (self._staging_directory / f"{index}.new").replace(target.resolve())
                self._journal_path.unlink()
            except OSError as error:
                raise self._build_write_error(error) from None
            finally:
                self._recover_from_journal()

    def _stage_files(self, contents: Mapping[str, bytes | None]) -> None:
        self._staging_directory.mkdir()
        entries = []
        for index, (name, content) in enumerate(contents.items()):
            target = self._path / name
            staged = self._staging_directory / f"{index}.new"
            if content is not None:
                _write_synced(staged, content)
                if target.exists():
                    _write_synced(staged.with_suffix(".old"), target.read_bytes())
                    shutil.copymode(target, staged.with_suffix(".old"))
                    shutil.copymode(target, staged)
            entries.append(_JournalEntry(name, old_hash=hash_file(target), new_hash=hash_file(staged)))
        partial_journal = self._journal_path.with_suffix(".part")
        _write_synced(partial_journal, msgspec.json.encode(entries))
        partial_journal.replace(self._journal_path)

    def _recover_from_journal(self) -> None:
        """Roll back an incomplete commit. A file that was edited after the interruption is left as it is."""
        if self.has_journal:
            entries = msgspec.json.decode(self._journal_path.read_bytes(), type=list[_JournalEntry])
            if hash_file(self._path / entries[-1].name) == entries[-1].old_hash:
                for index, entry in enumerate(entries):
                    self._restore_file(entry, self._staging_directory / f"{index}.old")
            self._journal_path.unlink()
        if self._staging_directory.exists():
            shutil.rmtree(self._staging_directory)

    def _restore_file(self, entry: _JournalEntry, backup: Path) -> None:
        target = self._path / entry.name
        is_inside = target.parent.resolve().is_relative_to(self._path.resolve())
        if not is_inside or hash_file(target) != entry.new_hash:
            return
        if entry.old_hash is None:
            target.unlink(missing_ok=True)
        elif os.path.lexists(backup):
            backup.replace(target.resolve())
