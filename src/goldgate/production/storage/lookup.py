"""Looks up stored traces by id or by filter."""

from typing import Any

from msgspec.structs import replace

from goldgate.core.arguments import validate_count
from goldgate.core.directories import StrPath
from goldgate.core.errors import StoreError, SuiteError, ValidationError
from goldgate.formats.timestamps import parse_time_or_age
from goldgate.production.storage import queries
from goldgate.production.storage.queries import StoredTrace, TraceFilter
from goldgate.production.storage.sample import find_series
from goldgate.production.storage.store import TraceStore

TimeSpec = str | float | None
"""A date or time, an age such as `7d`, or seconds since 1970."""
TraceRef = str | int
"""An id, `APP/ID` where two apps share it, or the store's key."""


def build_trace_filter(app: str | None, since: TimeSpec, until: TimeSpec = None) -> TraceFilter:
    try:
        return TraceFilter(app, start=parse_time_or_age(since), end=parse_time_or_age(until))
    except ValidationError as error:
        raise SuiteError.from_error(error) from None


def resolve_trace(store: TraceStore, trace: TraceRef) -> StoredTrace:
    """Return the trace that `trace` identifies. Raises `StoreError` if there is none, or more than one."""
    if isinstance(trace, int):
        matches = queries.load_traces(store, [trace])
    else:
        # An app's name and an id may both contain slashes.
        splits = ((trace[:index], trace[index + 1 :]) for index, character in enumerate(trace) if character == "/")
        matches = queries.find_traces(store, trace) or [
            stored
            for app, trace_id in splits
            for stored in queries.find_traces(store, trace_id)
            if stored.measurement.app == app
        ]
    if not matches:
        raise StoreError(f"there is no trace `{trace}` in {store.home}.", hint="See `goldgate traces list`.")
    if len(matches) > 1:
        names = " or ".join(f"`{stored.measurement.app}/{trace}`" for stored in matches)
        raise StoreError(f"several apps have a trace `{trace}`.", hint=f"Write {names}.")
    return matches[0]


def get_trace(trace: TraceRef, *, home: StrPath | None = None) -> StoredTrace:
    with TraceStore(home, create=False) as store:
        return resolve_trace(store, trace)


def list_traces(
    *,
    app: str | None = None,
    since: TimeSpec = None,
    until: TimeSpec = None,
    limit: int = 50,
    home: StrPath | None = None,
    **conditions: Any,
) -> list[StoredTrace]:
    """Return traces, newest first. `conditions` are fields of `TraceFilter`, such as `refused=True`."""
    validate_count("limit", limit)
    trace_filter = replace(build_trace_filter(app, since, until), **conditions)
    with TraceStore(home, create=False) as store:
        find_series(store, app, trace_filter.model)
        return queries.query_trace_page(store, trace_filter, limit)
