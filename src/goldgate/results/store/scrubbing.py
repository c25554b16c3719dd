"""Removes from a run's rows the secrets that were registered only after the rows were written.

A script can put any value into a credential header, so some secrets are known only when their trial runs.
"""

import sqlite3
from collections.abc import Iterator
from itertools import batched
from typing import Any

from goldgate.core.secrets import Secrets
from goldgate.results.store import rows
from goldgate.results.store.connection import insert_rows
from goldgate.results.store.runs import RunStore, StoredRun

_TRIAL_DECODERS = {"measures": rows.decode_metrics, "body": rows.decode_trial_record, "verdict": rows.decode_verdict}


def scrub_run(run: StoredRun, secrets: Secrets) -> None:
    with run.store.open() as db:
        case_indexes = _find_rows(db, secrets, "SELECT position, body FROM cases WHERE run = ?", run.key)
        for case_index in _commit_in_batches(db, case_indexes):
            query = "SELECT suite, body FROM cases WHERE run = ? AND position = ?"
            [(suite_index, body)] = db.execute(query, (run.key, case_index))
            row = rows.build_case_row(
                rows.decode_case(body), secrets, run_key=run.key, case_index=case_index, suite_index=suite_index
            )
            if row[-1] != body:
                insert_rows(db, "cases", [row])
        for column, decode in _TRIAL_DECODERS.items():
            rowids = _find_rows(db, secrets, f"SELECT rowid, {column} FROM trials WHERE run = ?", run.key)
            for rowid in _commit_in_batches(db, rowids):
                [(body,)] = db.execute(f"SELECT {column} FROM trials WHERE rowid = ?", (rowid,))
                scrubbed = secrets.encode(decode(body))
                if scrubbed != body:
                    db.execute(f"UPDATE trials SET {column} = ? WHERE rowid = ?", (scrubbed, rowid))
        if db.total_changes:
            db.execute("DELETE FROM digests WHERE run = ?", (run.key,))
            _erase_old_pages(db)


def scrub_cache(store: RunStore, secrets: Secrets, created_since: float) -> None:
    """Delete the cached outputs that contain a secret, since a masked output could score differently."""
    with store.open() as db:
        keys = _find_rows(db, secrets, "SELECT key, output FROM cache WHERE created >= ?", created_since)
        for key in _commit_in_batches(db, keys):
            db.execute("DELETE FROM cache WHERE key = ?", (key,))
        if keys:
            _erase_old_pages(db)


def _find_rows(db: sqlite3.Connection, secrets: Secrets, query: str, parameter: float) -> list[Any]:
    """Return the first column of each row of `query` whose second column contains a secret."""
    return [key for key, body in db.execute(query, (parameter,)) if body and secrets.contains_secret(body)]


def _commit_in_batches[T](db: sqlite3.Connection, keys: list[T]) -> Iterator[T]:
    """Yield `keys` inside short transactions, which let other runs write in between."""
    for batch in batched(keys, 1000, strict=False):
        db.execute("BEGIN IMMEDIATE")
        yield from batch
        db.commit()


def _erase_old_pages(db: sqlite3.Connection) -> None:
    """Rebuild the file and empty its write-ahead log, which both keep the bytes of replaced rows."""
    db.execute("VACUUM")
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
