"""The production page: drift alerts, and each signal over time."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import Struct, structs

from goldgate.core.errors import GoldgateError, format_suggestion
from goldgate.production.drift import check
from goldgate.production.drift.report import Alert, DriftReport, Reading, TrafficGroup
from goldgate.production.storage import queries
from goldgate.production.storage.aggregate import MINUTE
from goldgate.production.storage.lookup import build_trace_filter
from goldgate.production.storage.queries import MAX_TIMESTAMP, LocalSource, TraceFilter
from goldgate.production.storage.store import TraceStore
from goldgate.server.dashboard.background import BackgroundCache, BackgroundResult
from goldgate.server.dashboard.page import NotFoundError, Page, PageRequest, Router
from goldgate.server.dashboard.traffic import load_traffic_index
from goldgate.server.dashboard.traffic_charts import TIME_RANGES, Panel, Trends, build_trends, compute_bucket_starts

router = Router()
_DRIFT_CACHE = BackgroundCache[DriftReport](max_stale_seconds=120)
_TRENDS_CACHE = BackgroundCache[tuple[str, Trends]](max_stale_seconds=120)
_AUTOMATIC_RANGES = ("1h", "6h", "24h", "3d")
_MAX_CLOCK_SKEW_MINUTES = 10


class ProductionQuery(Struct, frozen=True):
    app: str | None = None
    model: str | None = None
    range: str | None = None
    until: str | None = None


def get_drift_result(home: Path) -> BackgroundResult[DriftReport] | None:
    """Return the drift report for `drift_alerts.html` without waiting for a slow check, or None without traces."""
    try:
        traffic = load_traffic_index(home)
    except GoldgateError as error:
        return BackgroundResult(error=str(error))
    if not traffic.models_by_app:
        return None
    return _DRIFT_CACHE.get_result(home, traffic.version, lambda: check.drift(home=home))


@router.get("/production")
def show_production(request: PageRequest) -> Page:
    query = request.parse_query(ProductionQuery)
    home = request.store.home
    traffic = load_traffic_index(home)
    models_by_app = traffic.models_by_app
    if not models_by_app:
        return Page("no_traffic.html", {"title": "Production"})
    if query.app and query.app not in models_by_app:
        raise NotFoundError(
            f"there are no traces of the app `{query.app}`.", hint=format_suggestion(query.app, models_by_app)
        )
    if query.range and query.range not in TIME_RANGES:
        raise GoldgateError(f"`{query.range}` is not a range.", hint=f"Choose from: {', '.join(TIME_RANGES)}.")
    drift = get_drift_result(home) or BackgroundResult()
    alerts = drift.value.alerts if drift.value else ()
    app = query.app or (alerts[0].app if alerts else next(iter(models_by_app)))
    # When the app is changed, the form still submits the model of the previous app.
    query = structs.replace(query, app=app, model=query.model if query.model in models_by_app.get(app, ()) else None)
    trends = _TRENDS_CACHE.get_result((home, query), traffic.version, lambda: _load_trends(home, app, query))
    app_alerts = [alert for alert in alerts if alert.app == app and query.model in (None, alert.model or query.model)]
    groups = [group for group in drift.value.groups if group.app == app] if drift.value else []
    variables = {
        "query": query,
        "models_by_app": models_by_app,
        "drift": drift,
        "trends_result": trends,
        "time_ranges": TIME_RANGES,
        "panels": list(_annotate_panels(trends.value[1], app_alerts)) if trends.value else [],
        "groups": groups,
        "readings_by_measure": _tabulate_readings(groups),
    }
    return Page("production.html", variables)


def _load_trends(home: Path, app: str, query: ProductionQuery) -> tuple[str, Trends]:
    """Return the key of the time range, and the trends over it.

    Without `query.until` the range ends at the newest trace, so that the charts of an old log are not empty.
    """
    with TraceStore(home) as store, store.snapshot():
        # Future timestamps from a wrong clock are ignored, unless the app has no others.
        for until in ((time.time() // MINUTE + _MAX_CLOCK_SKEW_MINUTES) * MINUTE, MAX_TIMESTAMP):
            if app_series := [series for series in LocalSource(store).series(until) if series.app == app]:
                break
        else:
            raise NotFoundError(f"there are no traces of the app `{app}`.")
        first_timestamp = min(series.first for series in app_series)
        last_timestamp = max(series.last for series in app_series)
        covering_keys = (key for key in _AUTOMATIC_RANGES if TIME_RANGES[key].length > last_timestamp - first_timestamp)
        range_key = query.range or next(covering_keys, _AUTOMATIC_RANGES[-1])
        time_range = TIME_RANGES[range_key]
        end = build_trace_filter(app, None, query.until).end or last_timestamp + 0.001
        bucket_starts = compute_bucket_starts(end, time_range)
        trace_filter = TraceFilter(app, query.model, bucket_starts.start, bucket_starts.stop)
        buckets = queries.query_time_series(store, trace_filter, bucket_starts.step)
    return range_key, build_trends(
        buckets,
        app=app,
        model=query.model,
        bucket_starts=bucket_starts,
        time_range=time_range,
        last_timestamp=last_timestamp,
    )


def _annotate_panels(trends: Trends, alerts: Sequence[Alert]) -> Iterator[tuple[Panel, bool]]:
    """Yield each panel with a marker where its signal began to drift, and whether it has an alert."""

    def is_affected(panel: Panel, alert: Alert) -> bool:
        """Return whether `alert` names `panel`. An alert that names none affects every panel of its signal."""
        signal_panels = [other for other in trends.panels if other.signal == alert.signal]
        named_panels = [other for other in signal_panels if other.name_in_alerts in alert.message]
        return any(other is panel for other in named_panels or signal_panels)

    for panel in trends.panels:
        start_times = sorted(alert.since for alert in alerts if is_affected(panel, alert))
        marks = [(since, "drift began") for since in start_times if trends.start <= since < trends.end]
        yield panel._replace(chart=replace(panel.chart, marks=marks)), bool(start_times)


def _tabulate_readings(groups: Sequence[TrafficGroup]) -> dict[str, list[Reading | None]]:
    """Return one row for each measure, with one column for each of `groups`."""
    rows: dict[str, list[Reading | None]] = defaultdict(lambda: [None] * len(groups))
    for column, group in enumerate(groups):
        for reading in group.readings:
            rows[reading.measure][column] = reading
    return rows
