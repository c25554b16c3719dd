"""Deletes expired rows from the cache table."""

import sqlite3
import time
from pathlib import Path

from goldgate.core.plan import DEFAULT_TTL_SECONDS

_TTL_MARKER_PREFIX = "cache-ttl-"
_BATCH_ROWS = 1000
_MAX_TTL_SECONDS = 10**10


def delete_expired_rows(db: sqlite3.Connection, home: Path, ttl_seconds: float) -> None:
    """Delete the rows that no suite using this store would read.

    Row ids follow insertion order, so only the oldest batch is scanned unless it has expired rows.
    """
    cutoff = time.time() - _update_retention(home, ttl_seconds)
    expired = (
        f"SELECT rowid FROM (SELECT rowid, created FROM cache ORDER BY rowid LIMIT {_BATCH_ROWS}) WHERE created < ?"
    )
    while db.execute(f"{expired} LIMIT 1", (cutoff,)).fetchall():  # takes no write lock
        db.execute(f"DELETE FROM cache WHERE rowid IN ({expired})", (cutoff,))


def _update_retention(home: Path, ttl_seconds: float) -> float:
    """Record `ttl_seconds` as in use, and return the longest TTL in use.

    A TTL above the default has a marker file, which expires that many seconds after its last use.
    """
    if ttl_seconds > DEFAULT_TTL_SECONDS:
        (home / f"{_TTL_MARKER_PREFIX}{min(ttl_seconds, _MAX_TTL_SECONDS):.0f}").touch()
    retention = DEFAULT_TTL_SECONDS
    for marker in home.glob(f"{_TTL_MARKER_PREFIX}*"):
        suffix = marker.name.removeprefix(_TTL_MARKER_PREFIX)
        if suffix.isdecimal() and marker.stat().st_mtime + int(suffix) > time.time():
            retention = max(retention, int(suffix))
    return retention
