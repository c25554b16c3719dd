"""`spans.db` keeps the spans of recent traces, so that a late span can still join its trace."""

import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from goldgate.core.values import encode
from goldgate.production.span import Span
from goldgate.results.store.connection import insert_rows, open_database, translate_store_errors

FILE_NAME = "spans.db"
RETENTION_SECONDS = 6 * 3600
"""From a trace's latest span."""

_MIGRATIONS = [
    [
        "CREATE TABLE recent (trace TEXT NOT NULL UNIQUE, arrived REAL NOT NULL, spans BLOB NOT NULL)",
        "CREATE INDEX recent_by_age ON recent (arrived)",
    ]
]
_decode_spans = msgspec.json.Decoder(list[Span]).decode


def open_spans(home: Path) -> sqlite3.Connection:
    return open_database(home / FILE_NAME, _MIGRATIONS, page_size=4096, pragmas=["secure_delete = ON"])


@contextmanager
def open_transaction(db: sqlite3.Connection, home: Path) -> Iterator[None]:
    with translate_store_errors(home / FILE_NAME), db:
        db.execute("BEGIN IMMEDIATE")
        yield


def load_spans(db: sqlite3.Connection, trace_ids: Collection[str]) -> dict[str, dict[str, Span]]:
    query = "SELECT trace, spans FROM json_each(?) j CROSS JOIN recent ON trace = j.value"
    rows = db.execute(query, [encode(list(trace_ids)).decode()])
    return {trace_id: {span.id: span for span in _decode_spans(spans)} for trace_id, spans in rows}


def save_spans(db: sqlite3.Connection, traces: Mapping[str, Mapping[str, Span]]) -> None:
    now = time.time()
    insert_rows(db, "recent", [(trace_id, now, encode(list(spans.values()))) for trace_id, spans in traces.items()])


def delete_spans(home: Path, before: float) -> None:
    """Delete the spans received before the time `before`, in small batches so that the receiver is not blocked."""
    path = home / FILE_NAME
    if path.exists():
        with translate_store_errors(path), closing(open_spans(home)) as db:
            query = "DELETE FROM recent WHERE rowid IN (SELECT rowid FROM recent WHERE arrived < ? LIMIT 2000)"
            while db.execute(query, [before]).rowcount:
                time.sleep(0.01)
            if db.total_changes:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # otherwise the WAL still holds the deleted rows
