"""Forwards the trace store to BigQuery. Only stored data is sent, so it is already sampled and redacted.

The store keeps a cursor for each destination, so an outage or a restart loses nothing and at worst resends a batch.
"""

import math
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from goldgate.core.values import encode, format_count
from goldgate.gcp.bigquery.client import BigQueryClient
from goldgate.gcp.bigquery.tables import TRACE_CONTENTS, TRACES
from goldgate.gcp.json_types import JsonObject
from goldgate.production.storage import queries
from goldgate.production.storage.aggregate import DAY
from goldgate.production.storage.store import TraceStore

_BATCH_SIZE = 2000
_MAX_REQUEST_BYTES = 3 * 2**20  # BigQuery allows 10 MB, and escaping can triple the size of a text
# The range of partitions that BigQuery accepts in a streaming insert.
_MAX_DAYS_IN_PAST = 3649
_MAX_DAYS_IN_FUTURE = 365


class ForwardResult(Struct):
    """Trace counts for one push. The field names are the keys of `bigquery traces push --json`."""

    dataset: str
    traces: int = 0
    contents: int = 0
    out_of_range: int = 0
    too_large: int = 0

    @property
    def problems(self) -> list[str]:
        counts_by_reason = {
            "skipped, because BigQuery rejects timestamps over ten years ago or a year ahead": self.out_of_range,
            "sent without content, which is too large for a row": self.too_large,
        }
        return [f"{format_count(count, 'trace')} {reason}." for reason, count in counts_by_reason.items() if count]


class _TraceChange(NamedTuple):
    """A row of the store's `changes` table. `app` and `timestamp` are the values before the change."""

    key: int
    trace_key: int
    app: str
    timestamp: float


def forward_traces(store: TraceStore, client: BigQueryClient, timeout: float = math.inf) -> ForwardResult:
    """Send the new and changed traces. No further batch starts after `timeout` seconds."""
    destination = str(client.dataset)
    result = ForwardResult(destination)
    deadline = time.monotonic() + timeout
    with store.transaction() as connection:
        connection.execute("INSERT OR IGNORE INTO forwarded VALUES (?, 0, 0)", (destination,))
    while True:
        new_keys, changes = _read_batch(store, destination)
        if not new_keys and not changes:
            return result
        _send_batch(store, client, new_keys=new_keys, changes=changes, result=result)
        with store.transaction() as connection:
            connection.execute(
                "UPDATE forwarded SET trace = max(trace, ?), change = max(change, ?) WHERE destination = ?",
                (new_keys[-1] if new_keys else 0, changes[-1].key if changes else 0, destination),
            )
            connection.execute("DELETE FROM changes WHERE key <= (SELECT min(change) FROM forwarded)")
        if max(len(new_keys), len(changes)) < _BATCH_SIZE or time.monotonic() > deadline:
            return result


def _read_batch(store: TraceStore, destination: str) -> tuple[list[int], list[_TraceChange]]:
    """Return the trace keys and the changes that follow the cursor of `destination`."""
    ((last_trace_key, last_change_key),) = store.query(
        "SELECT trace, change FROM forwarded WHERE destination = ?", destination
    )
    change_rows = store.query(
        """SELECT c.key, c.trace, s.app, c.timestamp FROM changes c JOIN series s ON s.key = c.series
        WHERE c.key > ? ORDER BY c.key LIMIT ?""",
        last_change_key,
        _BATCH_SIZE,
    )
    key_rows = store.query("SELECT key FROM traces WHERE key > ? ORDER BY key LIMIT ?", last_trace_key, _BATCH_SIZE)
    return [key for (key,) in key_rows], [_TraceChange(*row) for row in change_rows]


def _send_batch(
    store: TraceStore,
    client: BigQueryClient,
    *,
    new_keys: Sequence[int],
    changes: Sequence[_TraceChange],
    result: ForwardResult,
) -> None:
    """Stream one batch, and add its counts to `result`."""
    revision = time.time_ns() // 1000
    trace_keys = sorted({*new_keys, *(change.trace_key for change in changes)})
    stored_traces = {stored.key: stored for stored in queries.load_traces(store, trace_keys)}
    measurement_rows = []
    content_rows = []
    for _, trace_key, app, timestamp in changes:
        # A trace that was rewritten with another app or timestamp needs a tombstone under the old values.
        measurement = stored_traces[trace_key].measurement if trace_key in stored_traces else None
        if measurement and (measurement.app, measurement.timestamp) != (app, timestamp) and _is_streamable(timestamp):
            measurement_rows.append(_build_key_columns(app, measurement.id, timestamp, revision - 1) | {"moved": True})
    for stored in stored_traces.values():
        measurement = stored.measurement
        if not _is_streamable(measurement.timestamp):
            result.out_of_range += 1
            continue
        result.traces += 1
        key_columns = _build_key_columns(measurement.app, measurement.id, measurement.timestamp, revision)
        scores = [
            {"name": score.name, "value": score.value}
            for score in stored.scores
            if score.status == "scored" and score.value is not None
        ]
        extra_columns = {"sampled": stored.trace is not None, "scores": encode(scores).decode() if scores else None}
        measurement_rows.append(asdict(measurement) | key_columns | extra_columns)
        if stored.trace:
            content = encode(stored.trace)
            if len(content) > _MAX_REQUEST_BYTES:
                result.too_large += 1
            else:
                content_rows.append(key_columns | {"content": content.decode()})
    result.contents += len(content_rows)
    for table, rows in ((TRACE_CONTENTS, content_rows), (TRACES, measurement_rows)):
        for request_rows in _split_by_size(rows):
            client.stream_rows(table.name, request_rows)


def _is_streamable(timestamp: float) -> bool:
    return -_MAX_DAYS_IN_PAST * DAY < timestamp - time.time() < _MAX_DAYS_IN_FUTURE * DAY


def _build_key_columns(app: str, trace_id: str, timestamp: float, revision: int) -> JsonObject:
    # Rounding to BigQuery's microseconds must not move a trace into the next minute.
    trace_time = datetime.fromtimestamp(min(timestamp, math.floor(timestamp) + 0.999999), UTC)
    return {"app": app, "id": trace_id, "timestamp": trace_time.isoformat(), "revision": revision}


def _split_by_size(rows: Sequence[JsonObject]) -> Iterator[list[JsonObject]]:
    """Yield consecutive chunks of at most `_MAX_REQUEST_BYTES`. A larger row is a chunk by itself."""
    chunk: list[JsonObject] = []
    chunk_bytes = 0
    for row in rows:
        row_bytes = len(encode(row))
        if chunk and chunk_bytes + row_bytes > _MAX_REQUEST_BYTES:
            yield chunk
            chunk = []
            chunk_bytes = 0
        chunk.append(row)
        chunk_bytes += row_bytes
    if chunk:
        yield chunk
