"""The traces of every receiver in BigQuery, as a `TraceSource` for drift detection."""

import time
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec

from goldgate.gcp.bigquery.client import BigQueryClient
from goldgate.gcp.bigquery.trace_queries import TraceWindowQuery
from goldgate.production.storage.aggregate import (
    DAY,
    Aggregate,
    Bucket,
    ExampleFilter,
    Histogram,
    Moments,
    TrafficSeries,
)

_LOOKBACK_GROWTH_FACTOR = 8
_decode_counts = msgspec.json.Decoder(dict[int, int]).decode


class BigQuerySource:
    """A `TraceSource` with a bounded lookback, because listing every app in history would scan the whole table.

    `series` covers `lookback_days` before the newest trace (of `app`, if set), and reports 0 as each first timestamp.
    """

    def __init__(self, client: BigQueryClient, lookback_days: float, app: str | None = None) -> None:
        self._client = client
        self._lookback_seconds = lookback_days * DAY
        self._app = app
        self._get_series_rows = cache(self._query_series_rows)  # each query is billed

    def series(self, until: float) -> list[TrafficSeries]:
        return [
            TrafficSeries(row.app, row.model, row.traces, 0.0, row.newest.timestamp())
            for row in self._get_series_rows(until)
        ]

    def _query_series_rows(self, until: float) -> list[Any]:
        """Widen the window until it covers the lookback period before the newest trace."""
        now = min(until, time.time())
        since = now - self._lookback_seconds - DAY
        while True:
            rows = list(TraceWindowQuery(self._client, since, until).list_series())
            past_rows = [row for row in rows if self._app in (None, row.app) and row.oldest.timestamp() < now]
            required_start = None
            if past_rows:
                required_start = min(now, max(row.newest.timestamp() for row in past_rows)) - self._lookback_seconds
            if since <= max(required_start or 0, 0):
                return rows
            since = max(0, now - _LOOKBACK_GROWTH_FACTOR * (now - since)) if required_start is None else required_start

    def buckets(self, start: int, end: int, step: int, app: str | None = None) -> Iterator[Bucket]:
        aggregates: dict[tuple[str, str, int], Aggregate] = defaultdict(Aggregate)
        for row in TraceWindowQuery(self._client, start, end, app).compute_histograms(step):
            _apply_histogram_row(aggregates[row.app, row.model, row.start], row)
        return (Bucket(*key, aggregates[key]) for key in sorted(aggregates))

    def examples(self, example_filter: ExampleFilter, limit: int) -> list[str]:
        query = TraceWindowQuery(self._client, example_filter.start, example_filter.end, example_filter.app)
        return query.find_example_ids(example_filter, limit)


def _apply_histogram_row(aggregate: Aggregate, row: Any) -> None:
    counts = _decode_counts(f"{{{row.counts}}}")
    trace_count = sum(counts.values())
    match row.kind:
        case "failed":
            aggregate.traces = trace_count
            aggregate.errors = counts.get(1, 0)
        case "refused":
            aggregate.answers = trace_count
            aggregate.refusals = counts.get(1, 0)
        case "tool_only":
            aggregate.tool_only_traces = trace_count
        case "sampled":
            aggregate.sampled_traces = trace_count
        case "quantity":
            setattr(aggregate, row.name, Histogram(counts, row.total))
        case "tool":
            aggregate.tools[row.name] = counts
        case "score":
            aggregate.scores[row.name] = Moments(trace_count, row.total, row.squares)
