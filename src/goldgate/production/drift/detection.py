"""Compares the latest traffic of each app and model with its baseline. It reads only through a `TraceSource`."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from goldgate.core.errors import GoldgateError, format_suggestion
from goldgate.core.values import format_count
from goldgate.production.drift.decision import Shift, evaluate_measure, widen_window
from goldgate.production.drift.report import (
    Alert,
    DriftReport,
    Reading,
    Status,
    TrafficGroup,
    UnmeasuredSignal,
    describe_change,
    describe_unmeasured,
    format_group_name,
    format_period,
    format_utc_time,
)
from goldgate.production.drift.signals import Timeline, build_measures
from goldgate.production.drift.unmeasured import ALL_SCORES, ExpectedScores, classify_reading, has_stopped
from goldgate.production.settings import DriftSettings
from goldgate.production.storage.aggregate import (
    DAY,
    HOUR,
    MINUTE,
    Aggregate,
    Bucket,
    ExampleFilter,
    TraceSource,
    TrafficSeries,
    merge_aggregates,
)
from goldgate.production.storage.queries import MAX_TIMESTAMP
from goldgate.stats.samples import IntArray

WINDOW_TRACES = 1000
_EXAMPLE_COUNT = 3
_MAX_MINUTE_RESOLUTION_SECONDS = 12 * HOUR
_MAX_BASELINE_SECONDS = 365 * DAY
_MAX_CLOCK_SKEW = 10 * MINUTE
_MAX_IGNORED_FUTURE_TRACES = 100
_MAX_GAP_IN_WINDOW = 7 * DAY
_MAX_APPS_NAMED = 5
_MIN_VOLUME_SHARE = 1 / 20
_NO_VERDICT_PREFIXES: dict[Status, str] = {
    "stopped": "Traffic has stopped for",
    "future_dated": "Timestamps are in the future for",
    "failing": "Most requests fail for",
    "too_little_data": "Too little data for",
}


def detect_drift(
    source: TraceSource,
    settings: DriftSettings,
    app: str | None = None,
    until: float | None = None,
    *,
    live: bool = True,
    expected_scores: ExpectedScores | None = None,
) -> DriftReport:
    """Return the drift report. Each app's window ends at its newest trace before `until`.

    Idle time is measured up to `until`, or else up to the current time. If `live` is False, it is measured up to the
    newest trace of any app.
    """
    current_time = time.time()
    series, notes = _load_series(source, app, until, current_time)
    if not series:
        hint = "Add some with `goldgate ingest FILE`, or send them to `goldgate serve`."
        period = f" before {format_utc_time(until)}" if until else ""
        return DriftReport("inconclusive", f"There are no traces{period}. {hint}")
    newest = max(item.last for item in series)
    now = current_time
    if until is not None:
        now = until if newest > current_time + _MAX_CLOCK_SKEW else min(until, current_time)
    if not live:
        now = min(now, newest)
    context = _CheckContext(source, settings, expected_scores or ExpectedScores(), now)
    newest_past = max((item.last for item in series if item.last <= now + _MAX_CLOCK_SKEW), default=now)
    groups: list[TrafficGroup] = []
    alerts: list[Alert] = []
    for _, app_series in groupby(sorted(series, key=lambda item: (item.app, item.model)), lambda item: item.app):
        for group, group_alerts in _check_app(context, list(app_series), newest_past):
            groups.append(group)
            alerts += group_alerts
    return _build_report(groups, alerts, notes, newest=newest, now=now)


@dataclass(frozen=True)
class _CheckContext:
    """`now` is the time that the verdict refers to."""

    source: TraceSource
    settings: DriftSettings
    expected_scores: ExpectedScores
    now: float


def _load_series(
    source: TraceSource, app: str | None, until: float | None, current_time: float
) -> tuple[list[TrafficSeries], list[str]]:
    """Return the series of `app` before `until`, and notes on the traces that were excluded."""

    def load_before(end: float) -> list[TrafficSeries]:
        all_series = source.series(-(-end // MINUTE) * MINUTE)
        return [item for item in all_series if app in (None, item.app)]

    series = load_before(MAX_TIMESTAMP if until is None else until)
    if not series and app is not None:
        apps = {item.app for item in source.series(MAX_TIMESTAMP)}
        if apps and app not in apps:
            raise GoldgateError(f"there are no traces of the app `{app}`.", hint=format_suggestion(app, apps))
    if until is None and any(item.last > current_time + _MAX_CLOCK_SKEW for item in series):
        # A few wrong timestamps must not move the window. The minute is rounded down, to stay within the skew.
        past = load_before((current_time + _MAX_CLOCK_SKEW) // MINUTE * MINUTE)
        future_count = sum(item.traces for item in series) - sum(item.traces for item in past)
        if {item.app for item in past} == {item.app for item in series} and future_count < _MAX_IGNORED_FUTURE_TRACES:
            return past, [f"Left out: {format_count(future_count, 'trace')} dated in the future."]
    return series, []


def _build_report(
    groups: list[TrafficGroup], alerts: list[Alert], notes: list[str], *, newest: float, now: float
) -> DriftReport:
    app_groups = [group for group in groups if group.decides]
    reasons = [
        f"{prefix} {_format_apps(apps)}."
        for status, prefix in _NO_VERDICT_PREFIXES.items()
        if (apps := [group.app for group in app_groups if group.status == status])
    ]
    is_inconclusive = bool(reasons) or any(group.status == "not_measured" for group in groups)
    apps_by_name: dict[str, list[str]] = defaultdict(list)
    for app, name in dict.fromkeys((group.app, item.name) for group in groups for item in group.unmeasured):
        apps_by_name[name].append(app)
    if apps_by_name:
        names = [f"{name} ({_format_apps(apps)})" for name, apps in apps_by_name.items()]
        reasons.append(f"Not measured: {', '.join(names)}.")
    stopped_at = None
    if not any(group.is_current for group in app_groups):
        if newest < now:
            stopped_at = newest
            idle_time = format_period(now - newest)
            reasons.append(f"Traffic stopped at {format_utc_time(newest)}, {idle_time} before {format_utc_time(now)}.")
        end = datetime.fromtimestamp((newest // MINUTE + 1) * MINUTE, UTC)
        if now - newest > MINUTE or newest > now:  # otherwise `--until` would change nothing
            reasons.append(f"To check as of the newest trace, pass --until {end:%Y-%m-%dT%H:%MZ}")
    verdict: Literal["pass", "alert", "inconclusive"]
    if alerts:
        verdict = "alert"
        headline = f"{format_count(len(alerts), 'alert')}."
    elif is_inconclusive:
        verdict = "inconclusive"
        headline = "No verdict."
    else:
        verdict = "pass"
        headline = "No drift in the measured signals." if apps_by_name else "No drift."
    return DriftReport(
        verdict=verdict,
        message=" ".join([headline, *reasons]),
        alerts=tuple(alerts),
        groups=tuple(groups),
        notes=tuple(notes),
        stopped_at=stopped_at,
    )


def _format_apps(apps: Sequence[str]) -> str:
    omitted_count = len(apps[_MAX_APPS_NAMED:])
    return ", ".join(apps[:_MAX_APPS_NAMED]) + (f" and {omitted_count} more" if omitted_count else "")


def _load_history(
    source: TraceSource, settings: DriftSettings, series: Sequence[TrafficSeries], end: int
) -> list[Bucket]:
    """Return hourly buckets, then minute buckets for the latest traffic. A small baseline is extended backwards."""
    app = series[0].app
    first_timestamp = min(item.first for item in series)
    window_start = end - settings.window_minutes * MINUTE
    last_hour = end // HOUR * HOUR
    lookback = settings.baseline_days * DAY
    start = last_hour
    hourly_buckets: list[Bucket] = []
    while True:
        new_start = max(int((window_start - lookback) // HOUR * HOUR), 0)
        if new_start < start:
            hourly_buckets += source.buckets(new_start, start, HOUR, app)
        start = new_start
        lookback *= 4
        trace_count = sum(bucket.aggregate.traces for bucket in hourly_buckets if bucket.start + HOUR <= window_start)
        if trace_count >= 2 * WINDOW_TRACES or start <= first_timestamp or window_start - start > _MAX_BASELINE_SECONDS:
            break
    minutes_start = last_hour
    trace_count = 0
    for bucket in sorted(hourly_buckets, key=lambda bucket: -bucket.start):
        is_enough = minutes_start <= window_start and trace_count >= 2 * WINDOW_TRACES * len(series)
        if bucket.start < minutes_start and (is_enough or bucket.start < end - _MAX_MINUTE_RESOLUTION_SECONDS):
            break
        minutes_start = bucket.start
        trace_count += bucket.aggregate.traces
    older_buckets = [bucket for bucket in hourly_buckets if bucket.start < minutes_start]
    return [*older_buckets, *source.buckets(minutes_start, end, MINUTE, app)]


def _check_app(
    context: _CheckContext, series: Sequence[TrafficSeries], newest: float
) -> Iterator[tuple[TrafficGroup, list[Alert]]]:
    """Yield the group and alerts of the app of `series`, then those of each model if it has several."""
    app = series[0].app
    last = max(item.last for item in series)
    end = int(last // MINUTE + 1) * MINUTE
    if newest - last > context.settings.baseline_days * DAY:
        message = f"No traffic since {format_utc_time(last)}. It was not checked, and `--app` checks it."
        model = series[0].model if len(series) == 1 else None
        yield TrafficGroup(app, model, "retired", message, start=end, end=end, window=Aggregate(), decides=False), []
        return
    buckets = _load_history(context.source, context.settings, series, end)
    buckets_by_model = defaultdict(list)
    for bucket in buckets:
        buckets_by_model[bucket.model].append(bucket)
    series = [item for item in series if item.model in buckets_by_model]
    model = series[0].model if len(series) == 1 else None
    app_group, app_alerts = _GroupDetector(context, app, model, Timeline(buckets), last=last, end=end).detect(
        context.now
    )
    if len(series) == 1:
        yield app_group, app_alerts
        return
    model_results = []
    for item in series:
        timeline = Timeline(buckets_by_model[item.model])
        detector = _GroupDetector(context, app, item.model, timeline, last=item.last, end=end)
        model_results.append(detector.detect(last, is_whole_app=False))
    explained_signals = {alert.signal for _, alerts in model_results for alert in alerts}
    yield app_group, [alert for alert in app_alerts if alert.signal not in explained_signals]
    for group, alerts in model_results:
        if group.is_current and not app_group.is_current:  # a model's idle time ends at the app's last trace
            yield replace(group, status=app_group.status, message=app_group.message, unmeasured=()), alerts
        else:
            yield group, alerts


def _has_refusal_shift(shifts: Sequence[Shift]) -> bool:
    return any(shift.measure.signal == "refusal_rate" for shift in shifts)


class _TrafficGap(NamedTuple):
    """A period without traces. `idle_timeout` is the timeout that applied when it began."""

    seconds: float
    later_trace_count: int
    idle_timeout: float


def _estimate_idle_timeout(starts: IntArray, trace_count: float) -> float:
    """Return the longest normal idle time, in seconds, of `trace_count` traces in the slices at `starts`."""
    longest_gap = float(np.diff(starts).max(initial=0)) - HOUR
    mean_gap = float((starts[-1] - starts[0]) / trace_count)
    return max(HOUR, 1.5 * longest_gap, 10 * mean_gap)


@dataclass
class _Comparison:
    readings: list[Reading] = field(default_factory=list)
    backups: list[Reading] = field(default_factory=list)
    shifts: list[Shift] = field(default_factory=list)
    unmeasured: list[UnmeasuredSignal] = field(default_factory=list)
    measured_subjects: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class _GroupDetector:
    """Detects drift in one traffic group. `last` is its newest timestamp, and `end` the end of its app's window."""

    context: _CheckContext
    app: str
    model: str | None
    timeline: Timeline
    last: float
    end: int

    @property
    def settings(self) -> DriftSettings:
        return self.context.settings

    def detect(self, now: float, *, is_whole_app: bool = True) -> tuple[TrafficGroup, list[Alert]]:
        timeline = self.timeline
        min_traces = self.settings.min_traces
        configured_start = self.end - self.settings.window_minutes * MINUTE
        start_index = min(int(np.searchsorted(timeline.starts, configured_start)), len(timeline.starts) - 1)
        window_index = widen_window(timeline.traces, start_index, max(WINDOW_TRACES, min_traces * 1.1))
        window_start = int(timeline.starts[window_index])
        window = merge_aggregates(bucket.aggregate for bucket in timeline.buckets if bucket.start >= window_start)
        baseline_count = int(timeline.traces[:window_index].sum())

        gap = self._find_unrecovered_gap(window_index, now, is_whole_app=is_whole_app)
        idle_seconds = now - self.last
        idle_timeout = gap.idle_timeout if gap else self._compute_idle_timeout(len(timeline.starts) - 1, idle_seconds)
        is_stopped = idle_seconds > idle_timeout
        if is_stopped and not is_whole_app:  # a model that is no longer used is covered by its app's group
            comparison = _Comparison()
        else:
            comparison = self._compare_measures(start_index, window_index, is_whole_app=is_whole_app)
        unmeasured = tuple(dict.fromkeys(comparison.unmeasured))

        widened = ", widened for thin traffic," if window_index < start_index else ""
        message = (
            f"{format_count(window.traces, 'trace')} in the {format_period(self.end - window_start)}"
            f" to {format_utc_time(self.end)}{widened} against {baseline_count:,} before."
        )
        low_volume_message = self._describe_low_volume() if is_whole_app else None
        status: Status = "steady"
        if is_stopped:
            status = "stopped"
            message = f"No traffic since {format_utc_time(self.last)}, for {format_period(idle_seconds)}."
        elif self.last > now + _MAX_CLOCK_SKEW:
            status = "future_dated"
            message = f"The newest trace is dated {format_utc_time(self.last)}. Check the sender's clock and time zone."
        elif comparison.shifts:
            status = "drifted"
        elif low_volume_message:
            status = "stopped"
            message = low_volume_message
        elif min(window.traces, baseline_count) < min_traces:
            status = "too_little_data"
            message = f"Too little data: {message} Each side needs {min_traces:,}."
            if window.traces + baseline_count >= 2 * min_traces:
                message += " Traces of one minute fall on one side."
        elif gap:
            status = "too_little_data"
            message = (
                f"Too little data: {format_count(gap.later_trace_count, 'trace')} after {format_period(gap.seconds)}"
                f" without traffic. The window needs {min_traces:,}."
            )
        elif window.errors > window.traces / 2:  # a long outage is no longer a shift from the baseline
            status = "failing"
            message = f"{window.errors:,} failed, of {message}"
        if status not in ("steady", "drifted"):  # the status already explains the missing values
            unmeasured = ()
        elif unmeasured:
            message += f" Not measured: {describe_unmeasured(unmeasured)}"
            if status == "steady" and any(item.blocks_verdict for item in unmeasured):
                status = "not_measured"
        group = TrafficGroup(
            app=self.app,
            model=self.model,
            status=status,
            message=message + self._describe_model_change(window_start),
            start=window_start,
            end=self.end,
            window=window,
            baseline_traces=baseline_count,
            readings=tuple(comparison.readings),
            decides=is_whole_app,
            backups=tuple(comparison.backups),
            unmeasured=unmeasured,
            measured_subjects=frozenset(comparison.measured_subjects),
        )
        return group, list(self._build_alerts(comparison.shifts))

    def _compare_measures(self, start_index: int, window_index: int, *, is_whole_app: bool) -> _Comparison:
        """Evaluate every measure.

        `start_index` is the configured window's first slice; `window_index` the widened one's.
        """
        result = _Comparison()
        expected_scores = self.context.expected_scores
        scored_names: set[str] = set()
        is_configured = is_whole_app and expected_scores.is_configured(self.app)
        for measure in build_measures(self.timeline, self.settings):
            if measure.signal == "score":
                if expected_scores.is_removed(self.app, measure.example_conditions["score"]):
                    continue
                scored_names.add(measure.example_conditions["score"])
            reading, shift = evaluate_measure(measure, start_index, window_index, self.settings)
            if (
                shift
                and measure.is_secondary
                and measure.signal == "output_length"
                and _has_refusal_shift(result.shifts)
            ):
                # Refusals are short, so the refusal alert already explains this shift.
                reading = replace(reading, moved=False)
                shift = None
            is_stopped = has_stopped(measure, self.timeline, window_index, self.context.now)
            if is_stopped and not shift:
                reading = replace(reading, after=None)
            (result.backups if measure.is_secondary and not shift else result.readings).append(reading)
            if shift:
                result.shifts.append(shift)
            unmeasured = classify_reading(
                measure, reading, self.timeline, is_stopped=is_stopped, is_configured=is_configured
            )
            if unmeasured:
                result.unmeasured.append(unmeasured)
            if not is_stopped:
                result.measured_subjects.add(measure.subject or measure.name)
        if scored_names:
            result.measured_subjects.add(ALL_SCORES)
        if is_whole_app:
            result.unmeasured += expected_scores.find_missing(self.app, scored_names)
            if self.timeline.totals.lacks_content:
                result.unmeasured.append(UnmeasuredSignal("refusal_rate", "refusal rate", "no_content"))
        return result

    def _find_unrecovered_gap(self, window_index: int, now: float, *, is_whole_app: bool) -> _TrafficGap | None:
        """Return the first abnormal gap that fewer than `min_traces` traces follow, or None.

        A gap is abnormal if it lies in the window and exceeds `_MAX_GAP_IN_WINDOW`. For a whole app, it is also
        abnormal if it exceeds the idle timeout and the volume since its start is below `_MIN_VOLUME_SHARE` of normal.
        """
        starts = self.timeline.starts
        traces = self.timeline.traces
        gaps = np.diff(starts)
        later_counts = traces.sum() - np.cumsum(traces)[:-1]
        for index in np.flatnonzero((later_counts < self.settings.min_traces) & (gaps > HOUR)).tolist():
            seconds = float(gaps[index])
            later_count = int(later_counts[index])
            if seconds > _MAX_GAP_IN_WINDOW and index >= window_index:
                return _TrafficGap(seconds, later_count, self._compute_idle_timeout(index, seconds))
            normal_rate = traces[: index + 1].sum() / (starts[index] - starts[0] + HOUR)
            if is_whole_app and later_count < _MIN_VOLUME_SHARE * normal_rate * (now - starts[index]):
                idle_seconds = seconds - HOUR  # the slice before the gap can be an hour long
                idle_timeout = self._compute_idle_timeout(index, idle_seconds)
                if idle_seconds > idle_timeout:
                    return _TrafficGap(seconds, later_count, idle_timeout)
        return None

    def _compute_idle_timeout(self, slice_index: int, idle_seconds: float) -> float:
        """Return the seconds without a trace, after the slice at `slice_index`, that make the status `stopped`.

        Uses `silence_minutes` if set, else the gaps in the preceding baseline period (minimum 3600). If
        `idle_seconds` exceeds that, older hours are loaded too, so that the previous weekend counts as a gap.
        """
        if self.settings.silence_minutes:
            return self.settings.silence_minutes * MINUTE
        starts = self.timeline.starts[: slice_index + 1]
        baseline_seconds = self.settings.baseline_days * DAY
        in_baseline = starts >= starts[-1] - baseline_seconds
        timeout = _estimate_idle_timeout(
            starts[in_baseline], self.timeline.traces[: slice_index + 1][in_baseline].sum()
        )
        if idle_seconds <= timeout:
            return timeout
        end = int(starts[-1]) // HOUR * HOUR
        start = max(int(end - baseline_seconds * 8 / 7) // HOUR * HOUR, 0)
        buckets = self.context.source.buckets(start, end + HOUR, HOUR, self.app)
        history = Timeline([bucket for bucket in buckets if self.model in (None, bucket.model)])
        return max(timeout, _estimate_idle_timeout(history.starts, history.traces.sum()))

    def _describe_low_volume(self) -> str | None:
        """Return a message if traffic has almost stopped, as when only a health check still arrives."""
        starts = self.timeline.starts
        traces = self.timeline.traces
        hour = self.end // HOUR * HOUR
        # Older traffic is in hourly buckets, and the last hour overlaps two of those.
        same_hours = [start for day in range(1, 8) for start in (hour - day * DAY - HOUR, hour - day * DAY)]
        normal_count = min(
            (traces[self.timeline.hours == start // HOUR].sum() for start in same_hours if start >= starts[0]),
            default=0,
        )
        latest_count = int(traces[starts >= self.end - HOUR].sum())
        if self.settings.silence_minutes or normal_count < max(100, latest_count / _MIN_VOLUME_SHARE):
            return None
        return (
            f"Only {format_count(latest_count, 'trace')} came in the hour to {format_utc_time(self.end)},"
            f" against {normal_count:,.0f} or more at that time on earlier days."
        )

    def _describe_model_change(self, since: int) -> str:
        """Return a sentence on the model whose traffic share grew most after `since`, or "" if the growth is small."""
        if self.model is not None:
            return ""
        before: Counter[str] = Counter()
        after: Counter[str] = Counter()
        for bucket in self.timeline.buckets:
            (after if bucket.start >= since else before)[bucket.model] += bucket.aggregate.traces
        shares = {name: (before[name] / max(before.total(), 1), after[name] / after.total()) for name in after}
        name, (old_share, new_share) = max(shares.items(), key=lambda item: item[1][1] - item[1][0])
        if min(before.total(), after.total()) < self.settings.min_traces or (
            new_share - old_share < 0.2 and (old_share or new_share < 0.02)
        ):
            return ""
        return f" The model changed: `{name or 'unnamed'}` went from {old_share:.0%} of the traffic to {new_share:.0%}."

    def _build_alerts(self, shifts: Sequence[Shift]) -> Iterator[Alert]:
        for signal, group in groupby(shifts, lambda shift: shift.measure.signal):
            signal_shifts = list(group)
            reported = [shift for shift in signal_shifts if not shift.measure.is_secondary] or signal_shifts[:1]
            if signal in ("tool_mix", "score"):
                reported.sort(key=lambda shift: (shift.after < shift.before, -abs(shift.z_score)))
            primary = reported[0]
            since = int(self.timeline.starts[primary.onset_index])
            changes = "; ".join(
                describe_change(shift.measure.name, shift.measure.unit, shift.before, shift.after)
                for shift in reported[:4]
            )
            message = f"{format_group_name(self.app, self.model)}: {changes}, since about {format_utc_time(since)}."
            yield Alert(
                signal=signal,
                app=self.app,
                model=self.model,
                measure=primary.measure.name,
                unit=primary.measure.unit,
                before=primary.before,
                after=primary.after,
                since=since,
                p_value=primary.p_value,
                message=message + self._describe_model_change(since),
                examples=tuple(
                    self.context.source.examples(self._build_example_filter(primary, since), _EXAMPLE_COUNT)
                ),
            )

    def _build_example_filter(self, shift: Shift, since: int) -> ExampleFilter:
        """Select traces at or beyond the new value, or any trace from `since` on if an event became rarer."""
        has_risen = shift.after > shift.before
        conditions = shift.measure.example_conditions.copy()
        if "quantity" in conditions or "score" in conditions:
            if has_risen:
                conditions["low"] = shift.after * 0.97
            else:
                conditions["high"] = shift.after * 1.03
        elif not has_risen:
            conditions = {}
        return ExampleFilter(self.app, self.model, since, self.end, **conditions)
