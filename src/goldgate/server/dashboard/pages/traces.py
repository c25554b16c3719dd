"""The searchable list of stored traces."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from goldgate.production.storage import queries
from goldgate.production.storage.aggregate import HOUR
from goldgate.production.storage.lookup import build_trace_filter
from goldgate.production.storage.queries import MAX_TIMESTAMP, TraceFilter
from goldgate.production.storage.store import TraceStore
from goldgate.server.dashboard.background import BackgroundCache
from goldgate.server.dashboard.page import Page, PageRequest, Router
from goldgate.server.dashboard.traffic import load_traffic_index

router = Router()
_PAGE_SIZE = 50
_SEARCH_CACHE = BackgroundCache[list[int]](max_stale_seconds=120)  # A search for rare text scans the whole sample.


class TraceListQuery(Struct, frozen=True):
    """`before` and `key` are the pagination cursor: the timestamp and key of the previous page's last trace."""

    q: str = ""
    app: str | None = None
    model: str | None = None
    tool: str | None = None
    since: str | None = None
    until: str | None = None
    show: Literal["", "refused", "failed", "scored", "reviewed"] = ""
    among: Literal["", "sample", "all"] = ""
    before: Annotated[float, Meta(ge=0, le=MAX_TIMESTAMP)] = MAX_TIMESTAMP
    key: Annotated[int, Meta(ge=0, le=2**62)] = 0


def _build_filter(query: TraceListQuery) -> TraceFilter:
    return structs.replace(
        build_trace_filter(query.app, query.since, query.until),
        model=query.model,
        tool=query.tool,
        text=query.q.strip() or None,
        sampled=query.among == "sample" or query.show == "scored" or None,
        **{query.show: True} if query.show else {},
    )


def _partition_filter(store: TraceStore, trace_filter: TraceFilter, before: float) -> Iterator[TraceFilter]:
    """Split `trace_filter` into the hours whose aggregates can contain a match, newest first.

    This avoids a full scan for a rare error, refusal or tool. Any other filter is yielded unchanged.
    """
    has_counted_condition = trace_filter.failed or trace_filter.refused or trace_filter.tool
    if trace_filter.sampled or trace_filter.reviewed or trace_filter.text or not has_counted_condition:
        yield trace_filter
        return
    hours = {
        bucket.start
        for bucket in queries.query_time_series(store, trace_filter)
        if bucket.start <= before
        and (bucket.aggregate.errors or not trace_filter.failed)
        and (bucket.aggregate.refusals or not trace_filter.refused)
        and trace_filter.tool in (None, *bucket.aggregate.tools)
    }
    for hour in sorted(hours, reverse=True):
        start = max(hour, trace_filter.start or 0)
        end = min(hour + HOUR, trace_filter.end or MAX_TIMESTAMP)
        yield structs.replace(trace_filter, start=start, end=end)


def _search_trace_keys(home: Path, query: TraceListQuery) -> list[int]:
    """Return the keys of one page, plus one more if there is a next page.

    A search for an id also finds a trace outside the sample.
    """
    limit = _PAGE_SIZE + 1
    with TraceStore(home) as store:
        matches = (
            stored
            for partition in _partition_filter(store, _build_filter(query), query.before)
            for stored in queries.query_trace_page(store, partition, limit, (query.before, query.key))
        )
        return [stored.key for stored in queries.find_traces(store, query.q.strip()) or islice(matches, limit)]


@router.get("/traces")
def list_traces(request: PageRequest) -> Page:
    query = request.parse_query(TraceListQuery)
    home = request.store.home
    traffic = load_traffic_index(home)
    if not traffic.models_by_app:
        return Page("no_traffic.html", {"title": "Traces"})
    with TraceStore(home) as store:
        has_sample = bool(store.query("SELECT 1 FROM contents LIMIT 1"))
        if not query.among:
            query = structs.replace(query, among="sample" if has_sample else "all")
        result = _SEARCH_CACHE.get_result((home, query), traffic.version, lambda: _search_trace_keys(home, query))
        keys = result.value or []
        rows = queries.load_traces(store, keys)[:_PAGE_SIZE]
    models = {model for app, models in traffic.models_by_app.items() if query.app in (None, app) for model in models}
    variables = {
        "query": query,
        "apps": list(traffic.models_by_app),
        "models": sorted(filter(None, models)),
        "result": result,
        "rows": rows,
        "has_next_page": len(keys) > _PAGE_SIZE,
        "has_sample": has_sample,
    }
    return Page("traces.html", variables)
