"""The store's tables, as an ordered list of migrations. The format version is the length of that list.

A released migration is never edited. A change of format appends one.
"""

import sqlite3
from collections.abc import Sequence

from goldgate.core.errors import StoreError

type Migrations = Sequence[Sequence[str]]
"""The SQL statements of each format version, in order."""

APPLICATION_ID = int.from_bytes(b"Gold")

MIGRATIONS: Migrations = [
    [
        """CREATE TABLE runs (
            key INTEGER PRIMARY KEY,
            id TEXT NOT NULL UNIQUE,
            info BLOB NOT NULL,      -- RunInfo
            counts BLOB              -- trials by status, once the run has ended
        )""",
        # A slot is a (repeat, variant) pair. Each case of a suite has one trial for each of the suite's slots.
        """CREATE TABLE slots (
            run INTEGER NOT NULL, suite INTEGER NOT NULL, repeat INTEGER NOT NULL, variant INTEGER NOT NULL,
            PRIMARY KEY (run, suite, repeat, variant)
        ) WITHOUT ROWID""",
        """CREATE TABLE cases (
            run INTEGER NOT NULL, position INTEGER NOT NULL, suite INTEGER NOT NULL,
            id TEXT NOT NULL, hash TEXT NOT NULL, category TEXT, difficulty TEXT,
            checks_hash TEXT NOT NULL, weight REAL NOT NULL, conversation TEXT,
            variants TEXT,           -- JSON list; NULL for all of the suite's
            body BLOB NOT NULL,      -- Case
            PRIMARY KEY (run, position)
        )""",
        """CREATE TABLE trials (
            run INTEGER NOT NULL, position INTEGER NOT NULL, repeat INTEGER NOT NULL, variant INTEGER NOT NULL,
            status TEXT,             -- NULL until scored
            score REAL,
            measures BLOB NOT NULL,  -- Measures
            body BLOB NOT NULL,      -- Answer
            verdict BLOB,            -- Verdict
            PRIMARY KEY (run, position, repeat, variant)
        )""",
        "CREATE TABLE cache (key BLOB PRIMARY KEY, created REAL NOT NULL, output BLOB NOT NULL)",
    ],
    [
        "CREATE INDEX cases_by_id ON cases (run, id, suite, position)",
        "CREATE INDEX trial_statuses ON trials (run, position, status)",  # avoids loading the trial's page
        """CREATE TABLE findings (
            kind TEXT NOT NULL, candidate TEXT NOT NULL, baseline TEXT NOT NULL,
            body BLOB NOT NULL,      -- Comparison for a gate, Judged for pairwise
            PRIMARY KEY (kind, candidate, baseline)
        )""",
        # Derived from the trials, so any row can be dropped.
        "CREATE TABLE digests (run INTEGER PRIMARY KEY, stamp TEXT NOT NULL, body BLOB NOT NULL)",
    ],
]


def apply_migrations(db: sqlite3.Connection, name: str, migrations: Migrations = MIGRATIONS) -> None:
    """Apply the pending migrations in one transaction, so that a failed upgrade changes nothing."""
    if _read_format_version(db, name, len(migrations)) == len(migrations):
        return
    with db:
        db.execute("BEGIN IMMEDIATE")
        version = _read_format_version(db, name, len(migrations))  # another process may have migrated in the meantime
        for statements in migrations[version:]:
            for statement in statements:
                db.execute(statement)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {len(migrations)}")


def _read_format_version(db: sqlite3.Connection, name: str, max_version: int) -> int:
    query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
    version, application_id, table_count = db.execute(query).fetchone()
    if table_count and application_id != APPLICATION_ID:
        raise StoreError(
            f"{name} is not a Goldgate store.", hint="Move it away, or set GOLDGATE_HOME to another directory."
        )
    if version > max_version:
        raise StoreError(
            f"{name} has format {version}, and this Goldgate reads up to {max_version}.", hint="Upgrade Goldgate."
        )
    return int(version)
