"""Locates and opens the store's SQLite databases, and translates their errors."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from goldgate.core.directories import find_nearest_directory
from goldgate.core.errors import StoreError
from goldgate.results.store.schema import Migrations, apply_migrations

FILE_NAME = "goldgate.db"
_IN_MEMORY = Path(":memory:")
_BUSY_TIMEOUT_SECONDS = 60
_ROWS_PER_STATEMENT = 128
_DEFAULT_PAGE_SIZE = 16384  # a trial is a kilobyte or more


def find_home() -> Path:
    """Return the directory that the environment sets, else the nearest `.goldgate` in the checkout, else a new one."""
    if directory := os.environ.get("GOLDGATE_HOME"):
        return Path(directory).expanduser().absolute()
    if directory := os.environ.get("PROMPTFOO_CONFIG_DIR"):  # CI jobs keep this directory between runs
        return Path(directory, "goldgate").expanduser().absolute()
    return find_nearest_directory(".goldgate", Path.cwd())


def create_home(home: Path) -> None:
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not any(home.iterdir()):  # never hide a directory that holds the user's own files from git
        (home / ".gitignore").write_text("*\n")


@contextmanager
def translate_store_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith(("SQLITE_FULL", "SQLITE_IOERR")) or "space" in str(error):
            hint = "The disk is full or failing. What was saved is intact. Free some space, then use --resume."
        elif code.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
            hint = "The file is damaged. Restore it, or move it away to start a new store."
        elif code.startswith("SQLITE_BUSY"):
            hint = "Another program has it locked. Close that program and try again."
        else:
            hint = "Check its permissions, or set GOLDGATE_HOME to a writable directory."
        raise StoreError(f"cannot use the store {path}: {error}.", hint=hint) from error


def open_database(
    path: Path,
    migrations: Migrations,
    *,
    page_size: int = _DEFAULT_PAGE_SIZE,
    pragmas: Sequence[str] = (),
    create: bool = True,
) -> sqlite3.Connection:
    """Return a connection to the database at `path`, after applying `migrations` and then `pragmas`.

    A missing database is created with its directory. With `create=False` it is an empty in-memory database instead.
    Raises `StoreError`. The caller closes the connection.
    """
    with translate_store_errors(path):
        if path.exists():
            db = _connect_database(path, page_size)
        elif create:
            create_home(path.parent)
            db = _connect_database(path, page_size)
        else:
            db = _connect_database(_IN_MEMORY, page_size)
        try:
            apply_migrations(db, str(path), migrations)
            for pragma in pragmas:
                db.execute(f"PRAGMA {pragma}")
        except BaseException:
            db.close()
            raise
        return db


def _connect_database(path: Path, page_size: int) -> sqlite3.Connection:
    """Return an autocommit connection in WAL mode. `page_size` applies only to a new file."""
    if path != _IN_MEMORY and not path.exists():
        path.touch(mode=0o600)  # SQLite would use 0644, and gives the write-ahead log the mode of this file
    db = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False)
    deadline = time.monotonic() + _BUSY_TIMEOUT_SECONDS
    while True:
        try:
            db.execute(f"PRAGMA page_size = {page_size}")
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = NORMAL")
            return db
        except sqlite3.Error as error:
            # SQLite does not wait for this lock, which two processes creating a store both request.
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                db.close()
                raise
            time.sleep(0.02)


def get_write_state(path: Path) -> tuple[int, ...]:
    """Return a value that changes with each write to the database. An empty log, which a reader creates, is ignored."""
    state: list[int] = []
    for file in (path, path.with_name(f"{path.name}-wal")):
        with suppress(OSError):
            stat = file.stat()
            if stat.st_size:
                state += (stat.st_mtime_ns, stat.st_size)
    return tuple(state)


def insert_rows(db: sqlite3.Connection, table: str, rows: Sequence[Sequence[Any]]) -> None:
    """Insert or replace rows, many per statement, because `executemany` would reacquire the GIL after each row."""
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        batch = rows[start : start + _ROWS_PER_STATEMENT]
        values = ",".join([f"({','.join('?' * len(batch[0]))})"] * len(batch))
        db.execute(f"INSERT OR REPLACE INTO {table} VALUES {values}", list(chain.from_iterable(batch)))
