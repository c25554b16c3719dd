"""The overview page: alerts, and each suite's scores over time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from goldgate.calibration.rendering import format_interval
from goldgate.reports.html.charts import Chart, ChartSeries, Point
from goldgate.reports.text_layout import format_percent, format_score
from goldgate.server.dashboard import history
from goldgate.server.dashboard.history import TimelineEntry
from goldgate.server.dashboard.page import NotFoundError, Page, PageRequest, Router, build_url
from goldgate.server.dashboard.pages.production import get_drift_result

router = Router()
_MAX_CHARTED_RUNS = 200
_VARIANT_OFFSET = 0.06  # horizontal spacing, so that the intervals of one run's variants do not overlap


class OverviewQuery(Struct, frozen=True):
    suite: str = ""
    measure: Literal["pass_rate", "mean_score"] = "pass_rate"
    by: Literal["", "system_version", "prompt_version", "model_version"] = ""


def _iter_points(entries: Sequence[TimelineEntry], query: OverviewQuery) -> Iterator[tuple[str, Point]]:
    """Yield each point with the name of its series. If no run has two variants, the default is one unnamed series."""
    format_value = format_percent if query.measure == "pass_rate" else format_score
    is_single_series = not query.by and all(len(entry.variant_summaries) == 1 for entry in entries)
    for x, entry in enumerate(entries):
        info = entry.run.info
        summaries = entry.variant_summaries
        is_partial = not info.is_whole(allow_variant_filters=True)
        versions = [str(getattr(summary.variant, query.by or "label") or "none") for summary in summaries]
        for index, (summary, version) in enumerate(zip(summaries, versions, strict=True)):
            variant = summary.variant
            value = getattr(summary.overall, query.measure)
            interval = getattr(entry.overview.uncertainty[variant.index], query.measure)
            tooltip_lines = [
                f"{variant.label}: {format_value(value)} ({format_interval(interval, format_value) or 'no interval'})",
                f"system {variant.system_version}, prompt {variant.prompt_version}",
                f"model {variant.model_version or 'none'}",
                f"run {info.id}, stopped or filtered" if is_partial else f"run {info.id}",
            ]
            series_name = "" if is_single_series else version
            if versions.count(version) > 1:
                series_name += f" · {variant.label}"
            point = Point(
                x + _VARIANT_OFFSET * (index - (len(summaries) - 1) / 2),
                value,
                interval=interval,
                title="\n".join(tooltip_lines),
                href=build_url("runs", info.id, suite=entry.suite_index or None),
                partial=is_partial,
            )
            yield series_name, point


def _build_chart(entries: Sequence[TimelineEntry], query: OverviewQuery) -> Chart:
    points_by_series: defaultdict[str, list[Point]] = defaultdict(list)
    for series_name, point in _iter_points(entries, query):
        points_by_series[series_name].append(point)
    start_times = [datetime.fromisoformat(entry.run.info.created).astimezone() for entry in entries]
    time_format = "%H:%M" if start_times[0].date() == start_times[-1].date() else "%d %b"
    labels = [
        (x, f"{start_times[x]:{time_format}} · {entry.variant_summaries[0].variant.system_version[:10]}")
        for x, entry in enumerate(entries)
    ]
    return Chart(
        f"{entries[0].suite.name}: {query.measure.replace('_', ' ')} by run. The table below has the values.",
        [ChartSeries(name, points) for name, points in points_by_series.items()],
        (lambda fraction: f"{fraction * 100:g}%") if query.measure == "pass_rate" else "{:g}".format,
        labels=labels,
        marks=[(x - 0.5, ", ".join(entry.changes)) for x, entry in enumerate(entries) if entry.changes],
    )


@router.get("/")
def show_overview(request: PageRequest) -> Page:
    runs = list(request.store.iter_runs())
    query = request.parse_query(OverviewQuery)
    timelines = history.build_timelines(runs)
    if query.suite and query.suite not in timelines:
        raise NotFoundError(f"no stored run has a suite `{query.suite}`.")
    suites = [
        (name, entries[::-1], _build_chart(entries[-_MAX_CHARTED_RUNS:], query))
        for name, entries in timelines.items()
        if query.suite in ("", name)
    ]
    variables = {
        "query": query,
        "suites": suites,
        "alerts": history.find_alerts(request.store, runs),
        "active_runs": [run for run in runs if run.info.status == "running"],
        "drift": get_drift_result(request.store.home),
    }
    return Page("overview.html", variables)
