"""Charts of one app's signals over time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from goldgate.core.values import format_count
from goldgate.production.drift.report import Signal, Unit, format_amount
from goldgate.production.storage.aggregate import (
    DAY,
    HOUR,
    MINUTE,
    Aggregate,
    Bucket,
    Histogram,
    Moments,
    merge_aggregates,
)
from goldgate.reports.html.charts import Chart, ChartSeries, Point
from goldgate.server.dashboard.page import build_url
from goldgate.server.dashboard.traffic import format_utc

_MIN_TRACES_PER_POINT = 10  # A point with fewer traces is drawn hollow.
_MAX_SERIES = 6
_MAX_SCORE_PANELS = 12


class TimeRange(NamedTuple):
    """Durations are in seconds. `label_interval` is a multiple of `step`."""

    name: str
    length: int
    step: int
    label_interval: int


TIME_RANGES = {
    "1h": TimeRange("1 hour", HOUR, 2 * MINUTE, 10 * MINUTE),
    "6h": TimeRange("6 hours", 6 * HOUR, 10 * MINUTE, HOUR),
    "24h": TimeRange("24 hours", DAY, HOUR, 4 * HOUR),
    "3d": TimeRange("3 days", 3 * DAY, 2 * HOUR, 12 * HOUR),
    "7d": TimeRange("7 days", 7 * DAY, 4 * HOUR, DAY),
    "30d": TimeRange("30 days", 30 * DAY, DAY, 5 * DAY),
}


class _Statistic(NamedTuple):
    value: float | None
    trace_count: int


@dataclass(frozen=True)
class _Measure:
    name: str
    subtitle: str
    compute: Callable[[Aggregate], _Statistic]
    signal: Signal | None = None
    unit: Unit | None = None
    show_filter: str = ""
    """The `show` query parameter of the trace list that a point links to."""


def _compute_mean(total: float, trace_count: int) -> _Statistic:
    return _Statistic(total / trace_count if trace_count else None, trace_count)


def _compute_percentile(histogram: Histogram, percentile: int) -> _Statistic:
    return _Statistic(histogram.quantile(percentile / 100), histogram.count)


def _compute_latency(percentile: int, aggregate: Aggregate) -> _Statistic:
    return _compute_percentile(aggregate.latency_ms, percentile)


def _compute_output_length(percentile: int, aggregate: Aggregate) -> _Statistic:
    return _compute_percentile(aggregate.length, percentile)


def _get_refusal_rate(aggregate: Aggregate) -> _Statistic:
    return _Statistic(aggregate.refusal_rate, 0 if aggregate.refusal_rate is None else aggregate.answers)


def _compute_error_rate(aggregate: Aggregate) -> _Statistic:
    return _compute_mean(aggregate.errors, aggregate.traces)


def _compute_mean_cost(aggregate: Aggregate) -> _Statistic:
    return _compute_mean(aggregate.cost.total, aggregate.cost.count)


def _compute_mean_tokens(aggregate: Aggregate) -> _Statistic:
    total = aggregate.input_tokens.total + aggregate.output_tokens.total
    return _compute_mean(total, max(aggregate.input_tokens.count, aggregate.output_tokens.count))


def _compute_mean_tool_calls(tool: str, aggregate: Aggregate) -> _Statistic:
    total = sum(call_count * trace_count for call_count, trace_count in aggregate.tools.get(tool, {}).items())
    return _compute_mean(total, aggregate.known_tool_traces)


def _compute_mean_score(name: str, aggregate: Aggregate) -> _Statistic:
    moments = aggregate.scores.get(name, Moments())
    return _compute_mean(moments.total, moments.count)


def _count_requests(aggregate: Aggregate) -> _Statistic:
    return _Statistic(aggregate.traces, aggregate.traces)


_MEASURES = (
    _Measure(
        "Refusal rate", "of outputs", _get_refusal_rate, signal="refusal_rate", unit="share", show_filter="refused"
    ),
    _Measure("Latency", "p50", partial(_compute_latency, 50), signal="latency", unit="ms"),
    _Measure("Latency", "p95", partial(_compute_latency, 95), signal="latency", unit="ms"),
    _Measure("Error rate", "of requests", _compute_error_rate, signal="error_rate", unit="share", show_filter="failed"),
    _Measure("Cost", "per request", _compute_mean_cost, signal="cost", unit="dollars"),
    _Measure("Tokens", "per request, in and out", _compute_mean_tokens, signal="cost", unit="tokens"),
    *(
        _Measure(
            "Output length",
            f"p{percentile} in characters",
            partial(_compute_output_length, percentile),
            signal="output_length",
            unit="characters",
        )
        for percentile in (5, 50, 95)
    ),
)


class Panel(NamedTuple):
    name: str
    subtitle: str
    signal: Signal | None
    chart: Chart

    @property
    def name_in_alerts(self) -> str:
        """The phrase by which an alert's message refers to this panel's measure."""
        if self.signal in ("latency", "output_length"):
            return f"{self.subtitle.split()[0]} {self.name.lower()}"
        return f"`{self.name.removeprefix('Score: ')}`" if self.signal == "score" else self.name.lower()


class Trends(NamedTuple):
    start: int
    end: int
    overall: Aggregate
    panels: list[Panel]
    missing_measures: list[str]
    """The measures that no trace in the period records."""
    omitted_model_count: int
    """The number of models without a series."""


def _format_tick(unit: Unit | None, value: float) -> str:
    """Format an axis value compactly, since the panel's heading states the unit."""
    match unit:
        case "share":
            return f"{value * 100:g}%"
        case "dollars":
            return format_amount(value, unit).removesuffix(".00")
        case "ms":
            return f"{value / 1000:g} s" if value >= 1000 else f"{value:g} ms"
    return f"{value:,.0f}" if value >= 1000 else f"{value:g}"


def _format_duration(seconds: int) -> str:
    units = (DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")
    unit_seconds, unit_name = next(unit for unit in units if seconds >= unit[0])
    return format_count(seconds // unit_seconds, unit_name).removeprefix("1 ")


@dataclass(frozen=True)
class _PanelBuilder:
    """Builds charts on one time axis. The bucket of `last_timestamp`, the newest trace, may be incomplete."""

    app: str
    bucket_starts: range
    label_interval: int
    last_timestamp: float

    def build_series(
        self, name: str, aggregates: dict[int, Aggregate], measure: _Measure, **filters: str | None
    ) -> ChartSeries:
        """Return one point for each bucket. It links to the bucket's traces that match `filters`."""
        points = []
        step = self.bucket_starts.step
        list_url = build_url("traces", app=self.app, show=measure.show_filter, **filters)
        for start in self.bucket_starts:
            value, trace_count = measure.compute(aggregates.get(start) or Aggregate())
            description = format_count(trace_count, "trace")
            if measure.unit:
                description = f"{format_amount(value, measure.unit)} in {description}"
                is_partial = trace_count < _MIN_TRACES_PER_POINT
            else:
                is_partial = start <= self.last_timestamp < start + 0.9 * step
            period = f"{format_utc(start, '%d %b %H:%M')} to {format_utc(start + step, '%H:%M')} UTC"
            href = f"{list_url}&since={format_utc(start)}&until={format_utc(start + step)}"
            title = f"{name}: {description}\n{period}"
            points.append(Point(start + step / 2, value, title=title, href=href, partial=is_partial))
        return ChartSeries(name, points)

    def build_panel(self, measure: _Measure, series: Sequence[ChartSeries]) -> Panel:
        labels = [
            (start, format_utc(start, "%H:%M" if start % DAY else "%d %b"))
            for start in self.bucket_starts
            if start % self.label_interval == 0
        ]
        title = f"{measure.name} ({measure.subtitle}) of {self.app} over time"
        chart = Chart(title, series, partial(_format_tick, measure.unit), labels, from_zero=True)
        return Panel(measure.name, measure.subtitle, measure.signal, chart)


def compute_bucket_starts(end: float, time_range: TimeRange) -> range:
    """Return the start time of each bucket of `time_range`, whose end is `end` rounded up to a whole step."""
    stop = int(-(-end // time_range.step)) * time_range.step
    return range(max(stop - time_range.length, 0), stop, time_range.step)


def build_trends(
    buckets: Sequence[Bucket],
    *,
    app: str,
    model: str | None,
    bucket_starts: range,
    time_range: TimeRange,
    last_timestamp: float,
) -> Trends:
    """Return panels with one series for each of the busiest models. The tools panel has one for each tool instead."""
    builder = _PanelBuilder(app, bucket_starts, time_range.label_interval, last_timestamp)
    trace_counts = Counter[str]()
    aggregates_by_model: dict[str, dict[int, Aggregate]] = defaultdict(dict)
    merged_aggregates: dict[int, Aggregate] = defaultdict(Aggregate)
    for bucket in buckets:
        aggregates_by_model[bucket.model][bucket.start] = bucket.aggregate
        merged_aggregates[bucket.start].merge(bucket.aggregate)
        trace_counts[bucket.model] += bucket.aggregate.traces
    overall = merge_aggregates(merged_aggregates.values())
    models = [name for name, _ in trace_counts.most_common(_MAX_SERIES)]

    def build_model_panel(measure: _Measure) -> Panel:
        series = [builder.build_series(name or app, aggregates_by_model[name], measure, model=name) for name in models]
        return builder.build_panel(measure, series)

    panels = [build_model_panel(measure) for measure in _MEASURES if measure.compute(overall).trace_count]
    if overall.tools:
        panels.append(_build_tools_panel(builder, merged_aggregates, overall, model))
    panels += [build_model_panel(_create_score_measure(name)) for name in sorted(overall.scores)[:_MAX_SCORE_PANELS]]
    panels.append(build_model_panel(_Measure("Requests", f"per {_format_duration(time_range.step)}", _count_requests)))
    missing_measures = (measure.name.lower() for measure in _MEASURES if not measure.compute(overall).trace_count)
    return Trends(
        start=bucket_starts.start,
        end=bucket_starts.stop,
        overall=overall,
        panels=panels,
        missing_measures=list(dict.fromkeys(missing_measures)),
        omitted_model_count=len(trace_counts) - len(models),
    )


def _create_score_measure(name: str) -> _Measure:
    compute = partial(_compute_mean_score, name)
    return _Measure(f"Score: {name}", "mean of the sample", compute, signal="score", unit="score", show_filter="scored")


def _build_tools_panel(
    builder: _PanelBuilder, aggregates: dict[int, Aggregate], overall: Aggregate, model: str | None
) -> Panel:
    tools = sorted(overall.tools, key=lambda tool: -sum(overall.tools[tool].values()))
    subtitle = "calls per request"
    if len(tools) > _MAX_SERIES:
        subtitle += f", the {_MAX_SERIES} most used of {len(tools)}"
    measures = {
        tool: _Measure("Tools", subtitle, partial(_compute_mean_tool_calls, tool), signal="tool_mix", unit="calls")
        for tool in tools[:_MAX_SERIES]
    }
    series = [
        builder.build_series(tool, aggregates, measure, model=model, tool=tool) for tool, measure in measures.items()
    ]
    return builder.build_panel(measures[tools[0]], series)
