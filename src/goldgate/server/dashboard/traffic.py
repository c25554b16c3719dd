"""Helpers that the production traffic pages share."""

import time
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from goldgate.production.drift import report
from goldgate.production.storage.aggregate import MINUTE
from goldgate.production.storage.store import TraceStore
from goldgate.production.trace_inputs import extract_user_input, format_user_input
from goldgate.results.store.connection import get_write_state
from goldgate.server.dashboard.page import build_url, templates


class TrafficIndex(NamedTuple):
    """The apps and models that have traces.

    `version` changes with each write, and every minute, because stopped traffic also changes the drift status.
    """

    models_by_app: dict[str, list[str]]
    version: tuple[int, ...]


def load_traffic_index(home: Path) -> TrafficIndex:
    models_by_app: dict[str, list[str]] = {}
    select_series = "SELECT app, model FROM series s WHERE EXISTS (SELECT 1 FROM traces WHERE series = s.key)"
    with TraceStore(home, create=False) as store:
        for app, model in store.query(f"{select_series} ORDER BY app, model"):
            models_by_app.setdefault(app, []).append(model)
    return TrafficIndex(models_by_app, (*get_write_state(store.path), int(time.time() // MINUTE)))


def format_utc(timestamp: float, time_format: str = "%Y-%m-%dT%H:%MZ") -> str:
    """Format `timestamp` in UTC. The default `time_format` is that of the `since` and `until` query parameters."""
    return datetime.fromtimestamp(timestamp, UTC).strftime(time_format)


def build_trace_url(app: str, trace_id: str) -> str:
    """Return the URL of a trace's page. `trace_id` is a query parameter, because it can contain any character."""
    return build_url("traces", "show", app=app, id=trace_id)


templates.filters |= {
    "utc": format_utc,
    "user_input": lambda trace_input: format_user_input(extract_user_input(trace_input)),
}
templates.globals |= {"drift_report": report, "build_trace_url": build_trace_url}
