"""Tracks repeated records and ids within one log. A temporary SQLite database keeps memory constant."""

import math
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from tempfile import gettempdir

from goldgate.core.hashing import compute_hash
from goldgate.production.storage.store import TraceEntry, get_compared_fields
from goldgate.results.store.connection import insert_rows, translate_store_errors

_MAX_BUFFERED_RECORDS = 20_000


class OccurrenceIndex:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # SQLite deletes the file, also if the process is killed
        self._db.execute(
            "CREATE TABLE records (timestamp REAL, hash TEXT, count INTEGER, PRIMARY KEY (timestamp, hash))"
            " WITHOUT ROWID"
        )
        self._db.execute("CREATE TABLE versions (id INTEGER, version INTEGER, PRIMARY KEY (id, version)) WITHOUT ROWID")
        self._buffered_counts: dict[tuple[float, str], int] = {}
        # The timestamp range in `records`. A log in time order stays outside it, and needs no queries.
        self._min_timestamp = math.inf
        self._max_timestamp = -math.inf

    def close(self) -> None:
        self._db.close()

    def assign_id(self, record_hash: str, timestamp: float) -> str:
        """Return the id of a record that has none: `record_hash` for its first occurrence, else a derived hash.

        The nth occurrence gets the same id at every ingest, so a repeated ingest adds nothing.
        """
        key = timestamp, record_hash
        occurrence = (self._buffered_counts.get(key) or self._load_count(key)) + 1
        self._buffered_counts[key] = occurrence
        if len(self._buffered_counts) >= _MAX_BUFFERED_RECORDS:
            self._flush_counts()
        return record_hash if occurrence == 1 else compute_hash(record_hash, occurrence)

    def _load_count(self, key: tuple[float, str]) -> int:
        if not self._min_timestamp <= key[0] <= self._max_timestamp:
            return 0
        row = self._db.execute("SELECT count FROM records WHERE timestamp = ? AND hash = ?", key).fetchone()
        return int(row[0]) if row else 0

    def _flush_counts(self) -> None:
        rows = [(timestamp, record_hash, count) for (timestamp, record_hash), count in self._buffered_counts.items()]
        with translate_store_errors(Path(gettempdir())):
            insert_rows(self._db, "records", rows)
        self._min_timestamp = min(self._min_timestamp, min(row[0] for row in rows))
        self._max_timestamp = max(self._max_timestamp, max(row[0] for row in rows))
        self._buffered_counts.clear()

    def add_versions(self, entries: Sequence[TraceEntry]) -> None:
        rows = [
            (
                hash((entry.measurement.app, entry.id_hash)),
                hash((get_compared_fields(entry.measurement), entry.checksum)),
            )
            for entry in entries
        ]
        with translate_store_errors(Path(gettempdir())):
            insert_rows(self._db, "versions", rows)

    def count_conflicts(self) -> int:
        """Return how many distinct records passed to `add_versions` reuse the app and id of another."""
        return int(self._db.execute("SELECT count(*) - count(DISTINCT id) FROM versions").fetchone()[0])
