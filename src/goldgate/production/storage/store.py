"""Writes to `traces.db`. Each write is one transaction, so threads and processes can share the file."""

import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct

from goldgate.core.records import Score
from goldgate.core.secrets import Secrets
from goldgate.core.values import encode
from goldgate.production.storage.aggregate import HOUR, MINUTE, Aggregate, build_aggregate
from goldgate.production.storage.schema import MIGRATIONS
from goldgate.production.trace import Measurement, Trace
from goldgate.results.store.connection import find_home, insert_rows, open_database, translate_store_errors

FILE_NAME = "traces.db"
MEASUREMENT_COLUMNS = (
    "t.id, t.timestamp, s.app, s.model, t.failed, t.refused, t.length, t.latency_ms, t.input_tokens,"
    " t.output_tokens, t.cost, t.tools"
)
"""The columns that `decode_measurement` reads, from `traces t JOIN series s ON s.key = t.series`."""

ID_TABLES = ("new_ids", "old_ids")
KEYS_BY_ID_HASH = " UNION ALL ".join(
    f"SELECT trace FROM json_each(?1) CROSS JOIN {ids} ON spot = value" for ids in ID_TABLES
)
"""The keys of the traces whose id hash (the column `spot`) is in the JSON list that is the first parameter."""

_MAX_NEW_IDS = 250_000
_RECORD_CHANGE = (
    "INSERT INTO changes (trace, series, timestamp)"
    " SELECT key, series, timestamp FROM traces WHERE key = ? AND EXISTS (SELECT 1 FROM forwarded)"
)

# A row of format 1 has no `stored`. The last write to its minute is the closest upper bound.
_FIRST_STORED = (
    "ifnull(t.stored, (SELECT b.stored FROM buckets b"
    " WHERE b.step = 60 AND b.series = t.series AND b.start = CAST(t.timestamp / 60 AS INTEGER) * 60))"
)

decode_aggregate = msgspec.json.Decoder(Aggregate).decode
_encode_text = Secrets().encode  # repairs text that is not valid Unicode


def has_traces(home: Path) -> bool:
    """Return whether `home` has a trace store. Background jobs check this, so that an idle server creates none."""
    return (home / FILE_NAME).exists()


def hash_trace_id(trace_id: str) -> int:
    """Return the first 63 bits of the SHA-256 of `trace_id`."""
    return int.from_bytes(sha256(trace_id.encode()).digest()[:8]) >> 1


def decode_measurement(columns: Sequence[Any]) -> Measurement:
    trace_id, timestamp, app, model, failed, refused, length, latency_ms, input_tokens, output_tokens, cost, tools = (
        columns
    )
    return Measurement(
        id=trace_id,
        timestamp=timestamp,
        app=app,
        model=model,
        failed=bool(failed),
        refused=None if refused is None else bool(refused),
        length=length,
        latency_ms=latency_ms,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cost=cost,
        tools=tuple(msgspec.json.decode(tools)) if tools else (),
    )


def get_compared_fields(row: Measurement) -> tuple[Any, ...]:
    """Return the values in which two records of one request agree, whichever version of Goldgate measured them."""
    usage = row.latency_ms, row.input_tokens, row.output_tokens, row.cost
    return row.timestamp, row.model, row.failed, row.length or 0, usage, row.tools


class TraceEntry(Struct, frozen=True, gc=False):
    """A trace that is ready to store. `content` is redacted, and None outside the sample."""

    measurement: Measurement
    id_hash: int
    content: Trace | None
    checksum: int | None = None
    """Of the content of a log record."""


class _StoredTrace(Struct, frozen=True, gc=False):
    key: int
    first_stored: float
    checksum: int | None
    measurement: Measurement

    def differs_from(self, entry: TraceEntry) -> bool:
        if self.checksum is not None and entry.checksum is not None and self.checksum != entry.checksum:
            return True
        return get_compared_fields(self.measurement) != get_compared_fields(entry.measurement)


class TraceWriteResult(Struct):
    added: int = 0
    duplicates: int = 0
    replaced: int = 0
    sampled: int = 0
    """Traces whose content was stored."""
    conflicts: list[TraceEntry] = []
    """The duplicates that differ from the stored trace, which suggests that ids are reused."""
    expired: int = 0
    """Entries that were skipped because retention has deleted their trace."""


class TraceStore:
    """Without `create`, a store that does not exist reads as empty, and nothing appears on the disk."""

    def __init__(self, home: str | PathLike[str] | None = None, *, create: bool = True) -> None:
        self.home = Path(home) if home else find_home()
        self.path = self.home / FILE_NAME
        self._lock = threading.RLock()
        # Small pages, because ids land anywhere in their index and each dirties one.
        self._db = open_database(
            self.path, MIGRATIONS, page_size=4096, pragmas=["cache_size = -32768", "secure_delete = ON"], create=create
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        with self._lock, translate_store_errors(self.path):
            return self._db.execute(sql, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Open a write transaction, or join the one that is already open."""
        with self._lock, translate_store_errors(self.path):
            if self._db.in_transaction:
                yield self._db
                return
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                yield self._db

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Open a read transaction, whose queries see one state of the store regardless of concurrent writes."""
        with self._lock, translate_store_errors(self.path), self._db:
            self._db.execute("BEGIN")
            yield

    def write(
        self,
        entries: Sequence[TraceEntry],
        *,
        replace: bool = False,
        within_app: bool = False,
        content_cutoff: float = 0.0,
    ) -> TraceWriteResult:
        """Store `entries` from a `Recorder`. With `within_app`, `replace` ignores another app's trace with the same id.

        A trace that was first stored before `content_cutoff` gains no content.
        """
        with self.transaction() as db:
            batch = _WriteBatch(db, content_cutoff)
            entries = batch.filter_expired(entries)
            if replace:
                batch.replace(entries, within_app=within_app)
            else:
                batch.add(entries)
            batch.flush()
            return batch.result

    def put_scores(self, key: int, scores: Sequence[Score]) -> None:
        """Store `scores`, replacing the trace's scores of the same names. A reason may quote only redacted content."""
        with self.transaction() as db:
            db.execute(_RECORD_CHANGE, (key,))
            db.executemany(
                "INSERT OR REPLACE INTO scores SELECT key, ?, series, timestamp, ?, ?, ? FROM traces WHERE key = ?",
                [
                    (
                        score.name,
                        score.value if score.status == "scored" else None,
                        score.passed,
                        _encode_text(score),
                        key,
                    )
                    for score in scores
                ],
            )

    def mark_reviewed(self, key: int, review: str | None) -> None:
        """Set the trace's review status, such as `promoted` or `dismissed`. None clears it."""
        with self.transaction() as db:
            db.execute("UPDATE contents SET review = ? WHERE trace = ?", (review, key))


class _SeriesKeys(dict[tuple[str, str], int]):
    """The key of each app and model, created on first lookup."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def __missing__(self, names: tuple[str, str]) -> int:
        self._db.execute("INSERT OR IGNORE INTO series (app, model) VALUES (?, ?)", names)
        (self[names],) = self._db.execute("SELECT key FROM series WHERE app = ? AND model = ?", names).fetchone()
        return self[names]


class _WriteBatch:
    """The rows of one write, and their changes to each minute's aggregate."""

    def __init__(self, db: sqlite3.Connection, content_cutoff: float) -> None:
        self.result = TraceWriteResult()
        self._content_cutoff = content_cutoff
        self._db = db
        self._now = time.time()
        self._series_keys = _SeriesKeys(db)
        [(self._last_key,)] = db.execute("SELECT ifnull(max(seq), 0) FROM sqlite_sequence WHERE name = 'traces'")
        self._first_key = self._last_key + 1
        self._traces: list[tuple[Any, ...]] = []
        self._added: dict[tuple[int, int], list[Measurement]] = defaultdict(list)
        self._removed: dict[tuple[int, int], list[Measurement]] = defaultdict(list)

    def filter_expired(self, entries: Sequence[TraceEntry]) -> Sequence[TraceEntry]:
        """Return the entries whose app, id and timestamp have no tombstone."""
        if not self._db.execute("SELECT 1 FROM tombstones LIMIT 1").fetchone():
            return entries
        query = (
            "SELECT d.spot, d.timestamp, s.app FROM json_each(?) j"
            " CROSS JOIN tombstones d ON d.spot = j.value JOIN series s ON s.key = d.series"
        )
        tombstones = set(self._db.execute(query, (_encode_id_hashes(entries),)))
        remaining = [
            entry
            for entry in entries
            if (entry.id_hash, entry.measurement.timestamp, entry.measurement.app) not in tombstones
        ]
        self.result.expired = len(entries) - len(remaining)
        return remaining

    def add(self, entries: Sequence[TraceEntry]) -> None:
        stored_traces = {
            (stored.measurement.id, stored.measurement.app): stored for stored in self._load_stored(entries)
        }
        for entry in entries:
            measurement = entry.measurement
            stored = stored_traces.get((measurement.id, measurement.app))
            if stored is None:
                stored_traces[measurement.id, measurement.app] = _StoredTrace(
                    self._insert_trace(entry), self._now, entry.checksum, measurement
                )
                continue
            self.result.duplicates += 1
            if stored.differs_from(entry):
                self.result.conflicts.append(entry)
            elif entry.content:
                self._add_content(stored, entry)

    def _add_content(self, stored: _StoredTrace, entry: TraceEntry) -> None:
        """Add the content to a stored trace that lacks it because the sample rate was lower."""
        if not self._is_content_expired(stored) and self._write_content(
            stored.key, entry, stored.first_stored, "NOTHING"
        ):
            self._db.execute(_RECORD_CHANGE, (stored.key,))

    def _is_content_expired(self, stored: _StoredTrace) -> bool:
        if stored.first_stored < self._content_cutoff:
            return True
        return self._db.execute("SELECT 1 FROM expired WHERE trace = ?", (stored.key,)).fetchone() is not None

    def replace(self, entries: Sequence[TraceEntry], *, within_app: bool) -> None:
        get_identity = attrgetter("id", "app") if within_app else attrgetter("id")
        stored_traces = {get_identity(stored.measurement): stored for stored in self._load_stored(entries)}
        for identity, entry in {get_identity(entry.measurement): entry for entry in entries}.items():
            if identity in stored_traces:
                self._replace_trace(stored_traces[identity], entry)
            else:
                self._insert_trace(entry)

    def _replace_trace(self, stored: _StoredTrace, entry: TraceEntry) -> None:
        key = stored.key
        previous = stored.measurement
        self._db.execute(_RECORD_CHANGE, (key,))
        self._removed[self._series_keys[previous.app, previous.model], int(previous.timestamp // MINUTE)].append(
            previous
        )
        is_expired = self._is_content_expired(stored)
        # Scores describe the old trace. They cannot be recomputed without content, so an unchanged trace keeps them.
        if not is_expired or previous.app != entry.measurement.app or stored.differs_from(entry):
            self._db.execute("DELETE FROM scores WHERE trace = ?", (key,))
        if is_expired:
            entry = msgspec.structs.replace(entry, content=None)
        if not entry.content:
            self._db.execute("DELETE FROM contents WHERE trace = ?", (key,))
        self._write_trace(key, entry, stored.first_stored)
        self.result.replaced += 1

    def _load_stored(self, entries: Sequence[TraceEntry]) -> Iterator[_StoredTrace]:
        query = (
            f"SELECT t.key, {_FIRST_STORED}, t.checksum, {MEASUREMENT_COLUMNS}"
            f" FROM traces t JOIN series s ON s.key = t.series WHERE t.key IN ({KEYS_BY_ID_HASH})"
        )
        for key, first_stored, checksum, *columns in self._db.execute(query, (_encode_id_hashes(entries),)):
            yield _StoredTrace(key, first_stored, checksum, decode_measurement(columns))

    def _insert_trace(self, entry: TraceEntry) -> int:
        self._last_key += 1
        self.result.added += 1
        self._write_trace(self._last_key, entry, self._now)
        return int(self._last_key)

    def _write_trace(self, key: int, entry: TraceEntry, first_stored: float) -> None:
        measurement = entry.measurement
        series = self._series_keys[measurement.app, measurement.model]
        tools = encode(measurement.tools).decode() if measurement.tools else None
        failed = int(measurement.failed)  # SQLite binds a bool slowly
        refused = None if measurement.refused is None else int(measurement.refused)
        self._traces.append(
            (key, entry.id_hash, series, measurement.id, measurement.timestamp, failed, refused, measurement.length,
             measurement.latency_ms, measurement.input_tokens, measurement.output_tokens, measurement.cost, tools,
             first_stored, entry.checksum)
        )  # fmt: skip
        self._added[series, int(measurement.timestamp // MINUTE)].append(measurement)
        if entry.content:
            update = "UPDATE SET series = excluded.series, timestamp = excluded.timestamp, body = excluded.body"
            self._write_content(key, entry, first_stored, update)

    def _write_content(self, key: int, entry: TraceEntry, first_stored: float, on_conflict: str) -> bool:
        measurement = entry.measurement
        row_count = self._db.execute(
            f"INSERT INTO contents VALUES (?, ?, ?, ?, NULL, ?) ON CONFLICT DO {on_conflict}",
            (
                key,
                self._series_keys[measurement.app, measurement.model],
                measurement.timestamp,
                first_stored,
                _encode_text(entry.content),
            ),
        ).rowcount
        self.result.sampled += row_count
        return bool(row_count)

    def flush(self) -> None:
        insert_rows(self._db, "traces", self._traces)
        self._index_ids()
        for step in (MINUTE, HOUR):
            changes = defaultdict(Aggregate, _aggregate_by_step(self._added, step))
            for key, removed in _aggregate_by_step(self._removed, step).items():
                changes[key].merge(removed, -1)
            self._update_buckets(step, changes)

    def _index_ids(self) -> None:
        self._db.execute("INSERT INTO new_ids SELECT spot, key FROM traces WHERE key >= ?", (self._first_key,))
        if (self._first_key - 1) // _MAX_NEW_IDS < self._last_key // _MAX_NEW_IDS:
            self._db.execute("INSERT INTO old_ids SELECT * FROM new_ids")
            self._db.execute("DELETE FROM new_ids")

    def _update_buckets(self, step: int, changes: dict[tuple[int, int], Aggregate]) -> None:
        stored_times = dict.fromkeys(changes, self._now)
        for series, start, stored, body in self._db.execute(
            "SELECT series, start, stored, body FROM json_each(?) CROSS JOIN buckets ON step = ?"
            " AND series = json_extract(value, '$[0]') AND start = json_extract(value, '$[1]')",
            (encode(list(changes)).decode(), step),
        ).fetchall():
            if changes[series, start].traces <= 0:  # replacing a trace does not extend its retention
                stored_times[series, start] = stored
            changes[series, start].merge(decode_aggregate(body))
        rows = [
            (step, *key, aggregate.traces, stored_times[key], encode(aggregate))
            for key, aggregate in changes.items()
            if aggregate.traces
        ]
        insert_rows(self._db, "buckets", rows)
        emptied = [(step, *key) for key, aggregate in changes.items() if not aggregate.traces]
        self._db.executemany("DELETE FROM buckets WHERE step = ? AND series = ? AND start = ?", emptied)


def _encode_id_hashes(entries: Sequence[TraceEntry]) -> str:
    return encode(sorted([entry.id_hash for entry in entries])).decode()


def _aggregate_by_step(
    by_minute: dict[tuple[int, int], list[Measurement]], step: int
) -> dict[tuple[int, int], Aggregate]:
    """Return the aggregates by series key and bucket start."""
    groups: dict[tuple[int, int], list[Measurement]] = defaultdict(list)
    for (series, minute), rows in by_minute.items():
        groups[series, minute * MINUTE // step * step] += rows
    return {key: build_aggregate(rows) for key, rows in groups.items()}
