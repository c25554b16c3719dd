"""Deletes the traces and content that have exceeded their retention period."""

import time

from msgspec import Struct

from goldgate.production.settings import RetentionSettings
from goldgate.production.storage.aggregate import DAY, HOUR, MINUTE
from goldgate.production.storage.store import ID_TABLES, TraceStore

_SCORE_WITHOUT_CONTENT = "CAST(json_remove(CAST(body AS TEXT), '$.reason', '$.judged', '$.members') AS BLOB)"
_IN_HOUR = "WHERE series = ? AND timestamp >= ? AND timestamp < ?"


class RetentionResult(Struct, frozen=True):
    contents: int = 0
    traces: int = 0


def compute_content_cutoff(retention: RetentionSettings) -> float:
    """Return the time before which a stored trace is too old to gain content, or 0 if there is no limit."""
    limits = [days for days in (retention.content_days, retention.measurement_days) if days]
    return time.time() - min(limits) * DAY if limits else 0.0


def apply_retention(store: TraceStore, retention: RetentionSettings, now: float | None = None) -> RetentionResult:
    """Delete what has expired at `now`. Age counts from when a trace was stored, not from its timestamp.

    Measurements are deleted one hour of traffic at a time, with their aggregates. The two therefore always agree, and
    other writers wait for at most one hour's deletion.
    """
    now = now or time.time()
    content_count = trace_count = 0
    if retention.content_days:
        with store.transaction() as connection:
            expired_contents = "FROM contents WHERE stored < ?"
            parameters = (now - retention.content_days * DAY,)
            # A score's value is a measurement, but its reason can quote the content.
            connection.execute(
                f"UPDATE scores SET body = {_SCORE_WITHOUT_CONTENT} WHERE trace IN (SELECT trace {expired_contents})",
                parameters,
            )
            connection.execute(f"INSERT OR IGNORE INTO expired SELECT trace {expired_contents}", parameters)
            content_count += connection.execute(f"DELETE {expired_contents}", parameters).rowcount
    if retention.measurement_days:
        cutoff = now - retention.measurement_days * DAY
        query = "SELECT series, start FROM buckets WHERE step = ? AND stored < ?"
        for series, start in store.query(query, HOUR, cutoff):
            deleted = _expire_hour(store, series, start, cutoff)
            content_count += deleted.contents
            trace_count += deleted.traces
    if content_count or trace_count:
        store.query("PRAGMA wal_checkpoint(TRUNCATE)")  # otherwise the WAL still holds the deleted rows
    return RetentionResult(content_count, trace_count)


def _expire_hour(store: TraceStore, series: int, start: int, cutoff: float) -> RetentionResult:
    hour = series, start, start + HOUR
    with store.transaction() as connection:
        delete_if_expired = "DELETE FROM buckets WHERE step = ? AND series = ? AND start = ? AND stored < ?"
        if not connection.execute(delete_if_expired, (HOUR, series, start, cutoff)).rowcount:
            return RetentionResult()
        connection.execute(
            "DELETE FROM buckets WHERE step = ? AND series = ? AND start >= ? AND start < ?", (MINUTE, *hour)
        )
        connection.execute(
            f"INSERT OR IGNORE INTO tombstones SELECT spot, timestamp, series FROM traces {_IN_HOUR}", hour
        )
        for table in ID_TABLES:
            connection.execute(
                f"DELETE FROM {table} WHERE (spot, trace) IN (SELECT spot, key FROM traces {_IN_HOUR})", hour
            )
        connection.execute(f"DELETE FROM expired WHERE trace IN (SELECT key FROM traces {_IN_HOUR})", hour)
        _, content_count, trace_count = (
            connection.execute(f"DELETE FROM {table} {_IN_HOUR}", hour).rowcount
            for table in ("scores", "contents", "traces")
        )
        return RetentionResult(content_count, trace_count)
