"""The tables of `traces.db`, as an ordered list of migrations. A released migration is never edited."""

from collections.abc import Sequence

MIGRATIONS: Sequence[Sequence[str]] = [
    [
        "CREATE TABLE series (key INTEGER PRIMARY KEY, app TEXT NOT NULL, model TEXT NOT NULL, UNIQUE (app, model))",
        """CREATE TABLE traces (
            key INTEGER PRIMARY KEY AUTOINCREMENT,
            spot INTEGER NOT NULL,   -- a hash of the id, which is shorter to index
            series INTEGER NOT NULL, id TEXT NOT NULL, timestamp REAL NOT NULL,
            failed INTEGER NOT NULL, refused INTEGER, length INTEGER, latency_ms REAL,
            input_tokens INTEGER, output_tokens INTEGER, cost REAL,
            tools TEXT               -- JSON list of names; NULL for none
        )""",
        # The index of ids.
        # Each new id dirties a page at random, so ids are buffered in a small table and moved in bulk.
        "CREATE TABLE new_ids (spot INTEGER, trace INTEGER, PRIMARY KEY (spot, trace)) WITHOUT ROWID",
        "CREATE TABLE old_ids (spot INTEGER, trace INTEGER, PRIMARY KEY (spot, trace)) WITHOUT ROWID",
        "CREATE INDEX traces_by_time ON traces (series, timestamp)",
        """CREATE TABLE contents (
            trace INTEGER PRIMARY KEY, series INTEGER NOT NULL, timestamp REAL NOT NULL, stored REAL NOT NULL,
            review TEXT,             -- NULL until someone has looked at it
            body BLOB NOT NULL       -- Trace, redacted
        )""",
        "CREATE INDEX contents_by_time ON contents (series, timestamp)",
        "CREATE INDEX contents_by_age ON contents (stored)",
        """CREATE TABLE buckets (
            step INTEGER NOT NULL, series INTEGER NOT NULL, start INTEGER NOT NULL,
            traces INTEGER NOT NULL, stored REAL NOT NULL,
            body BLOB NOT NULL,      -- Aggregate, without scores
            PRIMARY KEY (step, series, start)
        )""",
        """CREATE TABLE scores (
            trace INTEGER NOT NULL, name TEXT NOT NULL, series INTEGER NOT NULL, timestamp REAL NOT NULL,
            value REAL,              -- NULL unless scored
            passed INTEGER,
            body BLOB NOT NULL,      -- Score
            PRIMARY KEY (trace, name)
        )""",
        "CREATE INDEX scores_by_time ON scores (series, timestamp, name, value)",
        # The check version that each online score's name currently refers to.
        """CREATE TABLE scorers (
            series INTEGER NOT NULL, name TEXT NOT NULL, fingerprint TEXT NOT NULL, PRIMARY KEY (series, name)
        )""",
        """CREATE TABLE spending (
            day TEXT NOT NULL, payee TEXT NOT NULL, dollars REAL NOT NULL, dearest REAL NOT NULL,
            PRIMARY KEY (day, payee)
        )""",
        # Reviewed goldens that are pending release. They are manual work, so retention does not delete them.
        "CREATE TABLE answers (trace INTEGER PRIMARY KEY, goldens TEXT NOT NULL, body BLOB NOT NULL)",
        # The last keys of `traces` and `changes` that were sent to each warehouse.
        "CREATE TABLE forwarded (destination TEXT PRIMARY KEY, trace INTEGER NOT NULL, change INTEGER NOT NULL)",
        # Traces that changed after they were stored, and where they were before. Empty unless traces are forwarded.
        """CREATE TABLE changes (
            key INTEGER PRIMARY KEY AUTOINCREMENT,
            trace INTEGER NOT NULL, series INTEGER NOT NULL, timestamp REAL NOT NULL
        )""",
        # The traces whose content retention has deleted, which a repeated ingest must not restore.
        "CREATE TABLE expired (trace INTEGER PRIMARY KEY)",
    ],
    [
        # When the trace was first stored, and a checksum of its log record. Both are NULL in rows of format 1.
        "ALTER TABLE traces ADD COLUMN stored REAL",
        "ALTER TABLE traces ADD COLUMN checksum INTEGER",
        # The traces that `measurementDays` has deleted, which a repeated ingest must not restore.
        """CREATE TABLE tombstones (
            spot INTEGER, timestamp REAL, series INTEGER, PRIMARY KEY (spot, timestamp, series)
        ) WITHOUT ROWID""",
        # 0 once the check has been removed from the suite.
        "ALTER TABLE scorers ADD COLUMN active INTEGER NOT NULL DEFAULT 1",
        # Format 1 stored `refused = 0` for spans without content. Only ids of 32 hex digits are corrected, since a
        # log may state `refused` itself. A tool call without text may be a whole output, unless no output has text.
        """CREATE TEMP TABLE contentless AS SELECT key, series, timestamp, refused, tools IS NOT NULL AS has_tools
            FROM traces WHERE NOT failed AND length IS NULL AND (
                refused IS NULL AND tools IS NOT NULL
                OR refused = 0 AND length(id) IN (32, 49) AND substr(id, 1, 32) NOT GLOB '*[^0-9a-f]*'
                AND (tools IS NULL OR series NOT IN (SELECT DISTINCT series FROM traces WHERE length > 0))
            )""",
        # Index 2 of an aggregate is `answers`, and the appended element is `tool_only_traces`.
        """UPDATE buckets SET body = CAST(json_set(
                CAST(body AS TEXT), '$[2]', json_extract(CAST(body AS TEXT), '$[2]') - c.corrected, '$[#]', c.tool_only
            ) AS BLOB)
            FROM (
                SELECT step, series, CAST(timestamp / step AS INTEGER) * step AS start,
                    count(refused) AS corrected, sum(has_tools) AS tool_only
                FROM contentless, (SELECT 60 AS step UNION SELECT 3600) GROUP BY 1, 2, 3
            ) AS c
            WHERE (buckets.step, buckets.series, buckets.start) = (c.step, c.series, c.start)""",
        "DELETE FROM contentless WHERE refused IS NULL",
        "UPDATE traces SET refused = NULL WHERE key IN (SELECT key FROM contentless)",
        """UPDATE contents SET body = CAST(json_remove(CAST(body AS TEXT), '$.refused') AS BLOB)
            WHERE trace IN (SELECT key FROM contentless)""",
        """INSERT INTO changes (trace, series, timestamp)
            SELECT key, series, timestamp FROM contentless WHERE EXISTS (SELECT 1 FROM forwarded)""",
        "DROP TABLE contentless",
    ],
]
