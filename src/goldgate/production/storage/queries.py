"""Reads from `traces.db`: single traces, pages of them, and aggregates over time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from goldgate.core.records import Score
from goldgate.core.values import encode
from goldgate.production.storage.aggregate import HOUR, MINUTE, Aggregate, Bucket, ExampleFilter, Moments, TrafficSeries
from goldgate.production.storage.store import (
    KEYS_BY_ID_HASH,
    MEASUREMENT_COLUMNS,
    TraceStore,
    decode_aggregate,
    decode_measurement,
    hash_trace_id,
)
from goldgate.production.trace import Measurement, Trace

MAX_TIMESTAMP = 3600 * 10**8
_CALLS_TOOL = "EXISTS (SELECT 1 FROM json_each(t.tools) WHERE value = ?)"
_HAS_NO_OUTPUT = "t.refused IS NULL AND NOT t.failed AND t.tools IS NULL"


class StoredTrace(Struct, frozen=True):
    """A trace as the store holds it. `key` is never reused, and `trace` is None outside the sample."""

    key: int
    measurement: Measurement
    trace: Trace | None
    review: str | None
    scores: tuple[Score, ...]


class TraceFilter(Struct, frozen=True):
    """A trace must meet every condition that is not None."""

    app: str | None = None
    model: str | None = None
    start: float | None = None
    end: float | None = None
    refused: bool | None = None
    failed: bool | None = None
    tool: str | None = None
    sampled: bool | None = None
    reviewed: bool | None = None
    scored: bool | None = None
    text: str | None = None
    """Searched for in the content, without regard to the case of ASCII letters."""


def load_trace(store: TraceStore, key: int) -> StoredTrace | None:
    return next(iter(load_traces(store, [key])), None)


def find_traces(store: TraceStore, trace_id: str) -> list[StoredTrace]:
    """Return the trace with `trace_id` of each app that has one."""
    keys = store.query(
        f"SELECT key FROM traces WHERE key IN ({KEYS_BY_ID_HASH}) AND id = ?2", f"[{hash_trace_id(trace_id)}]", trace_id
    )
    return load_traces(store, [key for (key,) in keys])


def load_traces(store: TraceStore, keys: Sequence[int]) -> list[StoredTrace]:
    """Return the traces in the order of `keys`, skipping deleted ones."""
    encoded_keys = encode(keys).decode()
    scores = defaultdict(list)
    for key, body in store.query(
        "SELECT trace, body FROM json_each(?) j CROSS JOIN scores ON trace = j.value", encoded_keys
    ):
        scores[key].append(msgspec.json.decode(body, type=Score))
    rows = store.query(
        f"SELECT t.key, c.body, c.review, {MEASUREMENT_COLUMNS}"
        " FROM json_each(?) j CROSS JOIN traces t ON t.key = j.value"
        " JOIN series s ON s.key = t.series LEFT JOIN contents c ON c.trace = t.key ORDER BY j.key",
        encoded_keys,
    )
    return [
        StoredTrace(
            key=key,
            measurement=decode_measurement(columns),
            trace=body and msgspec.json.decode(body, type=Trace),
            review=review,
            scores=tuple(scores[key]),
        )
        for key, body, review, *columns in rows
    ]


def load_measurements(store: TraceStore, trace_ids: Iterable[str]) -> dict[str, Measurement]:
    """Return the measurements of the stored traces among `trace_ids`, by id."""
    rows = store.query(
        f"SELECT {MEASUREMENT_COLUMNS} FROM traces t JOIN series s ON s.key = t.series"
        f" WHERE t.key IN ({KEYS_BY_ID_HASH})",
        encode([hash_trace_id(trace_id) for trace_id in trace_ids]).decode(),
    )
    return {measurement.id: measurement for measurement in map(decode_measurement, rows)}


def query_trace_page(
    store: TraceStore, trace_filter: TraceFilter, limit: int = 50, after: tuple[float, int] | None = None
) -> list[StoredTrace]:
    """Return a page of traces, newest first. `after` is the timestamp and key of the previous page's last trace."""
    in_sample = trace_filter.sampled or trace_filter.reviewed or trace_filter.text
    alias, key = ("c", "c.trace") if in_sample else ("t", "t.key")
    tables = "contents c CROSS JOIN traces t" if in_sample else "traces t LEFT JOIN contents c"
    conditions = {
        f"{alias}.timestamp >= ?": trace_filter.start,
        f"{alias}.timestamp < ?": trace_filter.end,
        "t.refused = ?": trace_filter.refused,
        "t.failed = ?": trace_filter.failed,
        _CALLS_TOOL: trace_filter.tool,
        "(c.trace IS NOT NULL) = ?": trace_filter.sampled,
        "(c.review IS NOT NULL) = ?": trace_filter.reviewed,
        "EXISTS (SELECT 1 FROM scores WHERE trace = t.key) = ?": trace_filter.scored,
        "instr(lower(CAST(c.body AS TEXT)), lower(?))": encode(trace_filter.text)[1:-1].decode()
        if trace_filter.text
        else None,
        # The search above is fast, but also matches field names.
        "EXISTS (SELECT 1 FROM json_tree(CAST(c.body AS TEXT)) WHERE instr(lower(atom), lower(?)))": trace_filter.text
        or None,
    }
    where, values = _build_where_clause(conditions)
    query = (
        f"SELECT {alias}.timestamp, {key} FROM {tables} ON c.trace = t.key WHERE {alias}.series = ?"
        f" AND ({alias}.timestamp, {key}) < (?, ?) {where} ORDER BY 1 DESC, 2 DESC LIMIT ?"
    )
    rows = [
        row
        for series, *_ in _query_series(store, trace_filter.app, trace_filter.model)
        for row in store.query(query, series, *(after or (MAX_TIMESTAMP, 0)), *values, limit)
    ]
    return load_traces(store, [key for _, key in sorted(rows, reverse=True)[:limit]])


def iter_traces(store: TraceStore, trace_filter: TraceFilter) -> Iterator[StoredTrace]:
    """Yield the matching traces, newest first, loading one page at a time."""
    after = None
    while page := query_trace_page(store, trace_filter, 500, after):
        yield from page
        after = page[-1].measurement.timestamp, page[-1].key


def query_time_series(store: TraceStore, trace_filter: TraceFilter, step: int = HOUR) -> list[Bucket]:
    """Return the buckets by app, model and time. `step` is in seconds, and any multiple of a minute."""
    stored_step = MINUTE if step % HOUR else HOUR
    start = int((trace_filter.start or 0) // step * step)
    end = int(-(-(trace_filter.end or MAX_TIMESTAMP) // step) * step)
    sums: dict[tuple[str, str, int], Aggregate] = defaultdict(Aggregate)
    for bucket in LocalSource(store).buckets(start, end, stored_step, trace_filter.app):
        if trace_filter.model in (None, bucket.model):
            sums[bucket.app, bucket.model, bucket.start // step * step].merge(bucket.aggregate)
    return [Bucket(*key, sums[key]) for key in sorted(sums)]


def _build_where_clause(conditions: dict[str, Any]) -> tuple[str, list[Any]]:
    active_conditions = {condition: value for condition, value in conditions.items() if value is not None}
    return "".join(f" AND {condition}" for condition in active_conditions), list(active_conditions.values())


def _query_series(store: TraceStore, app: str | None = None, model: str | None = None) -> list[tuple[int, str, str]]:
    where, values = _build_where_clause({"app = ?": app, "model = ?": model})
    return store.query(f"SELECT key, app, model FROM series WHERE true {where} ORDER BY app, model", *values)


class LocalSource:
    """The `TraceSource` of the local store."""

    def __init__(self, store: TraceStore) -> None:
        self._store = store

    def series(self, until: float = MAX_TIMESTAMP) -> list[TrafficSeries]:
        rows = self._store.query(
            """SELECT app, model,
                (SELECT total(traces) FROM buckets WHERE step = 3600 AND series = s.key AND start < ?2)
                + (SELECT total(traces) FROM buckets WHERE step = 60 AND series = s.key AND start >= ?2 AND start < ?1),
                (SELECT min(timestamp) FROM traces WHERE series = s.key),
                (SELECT max(timestamp) FROM traces WHERE series = s.key AND timestamp < ?1)
            FROM series s ORDER BY app, model""",
            until,
            until // HOUR * HOUR,
        )
        return [
            TrafficSeries(app, model, traces=int(traces), first=first, last=last)
            for app, model, traces, first, last in rows
            if traces
        ]

    def buckets(self, start: int, end: int, step: int, app: str | None = None) -> Iterator[Bucket]:
        for series, name, model in _query_series(self._store, app):
            scores: dict[int, dict[str, Moments]] = defaultdict(dict)
            for bucket_start, score, *moments in self._store.query(
                "SELECT CAST(timestamp / ?1 AS INTEGER) * ?1, name, count(*), total(value), total(value * value)"
                " FROM scores WHERE series = ?2 AND timestamp >= ?3 AND timestamp < ?4 AND value IS NOT NULL"
                " GROUP BY 1, 2",
                *(step, series, start, end),
            ):
                scores[bucket_start][score] = Moments(*moments)
            sampled_counts = dict(
                self._store.query(
                    "SELECT CAST(timestamp / ?1 AS INTEGER) * ?1, count(*) FROM contents"
                    " WHERE series = ?2 AND timestamp >= ?3 AND timestamp < ?4 GROUP BY 1",
                    *(step, series, start, end),
                )
            )
            for bucket_start, body in self._store.query(
                "SELECT start, body FROM buckets WHERE step = ? AND series = ? AND start >= ? AND start < ?",
                *(step, series, start, end),
            ):
                aggregate = decode_aggregate(body)
                aggregate.scores = scores.get(bucket_start, {})
                aggregate.sampled_traces = sampled_counts.get(bucket_start, 0)
                yield Bucket(name, model, bucket_start, aggregate)

    def examples(self, example_filter: ExampleFilter, limit: int) -> list[str]:
        conditions: dict[str, Any] = {
            "t.refused = ?": example_filter.refused or None,
            "t.failed = ?": example_filter.failed or None,
        }
        conditions |= {_CALLS_TOOL: example_filter.tool, f"({_HAS_NO_OUTPUT}) = ?": example_filter.unanswered or None}
        if example_filter.quantity:
            conditions |= {
                f"t.{example_filter.quantity} >= ?": example_filter.low,
                f"t.{example_filter.quantity} <= ?": example_filter.high,
            }
        where, values = _build_where_clause(conditions)
        if example_filter.score:
            where += " AND EXISTS (SELECT 1 FROM scores WHERE trace = t.key AND name = ? AND value BETWEEN ? AND ?)"
            values += [example_filter.score, example_filter.low, example_filter.high]
        ids: list[str] = []
        for alias, tables in (("c", "contents c CROSS JOIN traces t ON t.key = c.trace"), ("t", "traces t")):
            query = (
                f"SELECT -t.timestamp, t.id FROM {tables} WHERE {alias}.series = ? AND {alias}.timestamp >= ?"
                f" AND {alias}.timestamp < ? {where} ORDER BY {alias}.timestamp DESC, t.id LIMIT ?"
            )
            rows = [
                row
                for series, *_ in _query_series(self._store, example_filter.app, example_filter.model)
                for row in self._store.query(query, series, example_filter.start, example_filter.end, *values, limit)
            ]
            ids += [trace_id for _, trace_id in sorted(rows) if trace_id not in ids]
            if len(ids) >= limit:
                break
        return ids[:limit]
