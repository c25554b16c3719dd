"""Converts successive drift reports to notifications: one when an alert starts, and one when it ends."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from goldgate.production.drift.report import (
    Alert,
    DriftReport,
    TrafficGroup,
    UnmeasuredSignal,
    describe_unmeasured,
    format_amount,
    format_group_name,
)
from goldgate.production.storage.aggregate import DAY

RECOVERY_CHECK_COUNT = 10
"""The number of consecutive checks in which a value must be near its baseline to count as recovered."""
_MAX_REMAINING_SHIFT = 1 / 3
"""The share of its shift that a recovered value may retain. Using the alert threshold instead would cause flapping."""


class Incident(Struct, frozen=True):
    alert: Alert
    last_raised_at: float = field(name="seen")
    recovered_check_count: int = field(name="calm", default=0)


class IncidentState(Struct, frozen=True):
    """The conditions that have been reported and have not ended."""

    incidents: tuple[Incident, ...] = ()
    stopped: tuple[str, ...] = ()
    failing: tuple[str, ...] = ()
    future_dated: tuple[str, ...] = ()
    """This and the two fields above hold app names."""
    unmeasured: dict[str, tuple[UnmeasuredSignal, ...]] = {}
    """By app."""


class Notification(Struct, frozen=True):
    state: Literal["alert", "recovered", "settled"]
    signal: str
    """A drift signal, or `traffic`."""
    text: str


def update_incidents(state: IncidentState, report: DriftReport, now: float) -> tuple[IncidentState, list[Notification]]:
    """Return the state after `report`, and the notifications for what has changed."""
    apps = {group.app: group for group in report.groups if group.decides}
    incidents, notifications = _track_alerts(state.incidents, report, apps, now)

    idle_apps = {group.app for group in report.groups if group.app not in apps or apps[group.app].status == "stopped"}
    stopped = sorted(app for app in idle_apps if app in apps or app in state.stopped)
    notifications += _report_stopped_traffic(state.stopped, stopped, apps)

    apps_with_error_alert = {incident.alert.app for incident in incidents if incident.alert.signal == "error_rate"}
    failing = {app for app, group in apps.items() if group.status == "failing"} - apps_with_error_alert
    for app in sorted(failing.difference(state.failing)):
        notifications.append(Notification("alert", "error_rate", f"Most requests fail for {app}. {apps[app].message}"))
    recovered = {app for app in state.failing if app in apps and _has_recovered_from_errors(apps[app])}
    for app in sorted(recovered):
        notifications.append(Notification("recovered", "error_rate", f"Recovered: most requests succeed for {app}."))

    notifications += _report_future_dated(state.future_dated, apps)
    unmeasured = {}
    for app, app_group in apps.items():
        groups = [group for group in report.groups if group.app == app]
        signals, changes = _track_unmeasured(state.unmeasured.get(app, ()), app_group, groups)
        notifications += changes
        if signals:
            unmeasured[app] = signals
    new_state = IncidentState(
        incidents=tuple(incidents),
        stopped=tuple(stopped),
        failing=tuple(sorted({*state.failing, *failing} - recovered)),
        future_dated=tuple(app for app, group in apps.items() if group.status == "future_dated"),
        unmeasured=unmeasured,
    )
    return new_state, notifications


def _track_alerts(
    previous: Sequence[Incident], report: DriftReport, apps: dict[str, TrafficGroup], now: float
) -> tuple[list[Incident], list[Notification]]:
    """Return the open incidents after `report`, and the notifications for those that started or ended."""
    incidents = []
    notifications = []
    for incident in previous:
        if incident.alert.app in apps:  # any other app is retired, and its stop was reported
            outcome = _advance_incident(incident, report, apps[incident.alert.app], now)
            if isinstance(outcome, Incident):
                incidents.append(outcome)
            elif outcome:
                notifications.append(outcome)
    ongoing_alerts = [incident.alert for incident in incidents]
    for alert in report.alerts:
        if not any(_is_same_incident(alert, other) for other in ongoing_alerts):
            incidents.append(Incident(alert, now))
            examples = f" Example traces: {', '.join(alert.examples)}." if alert.examples else ""
            notifications.append(Notification("alert", alert.signal, f"Drift in {alert.message}{examples}"))
    return incidents, notifications


def _report_future_dated(previous_apps: Sequence[str], apps: dict[str, TrafficGroup]) -> Iterator[Notification]:
    for app, group in apps.items():
        if group.status == "future_dated" and app not in previous_apps:
            yield Notification("alert", "traffic", f"Timestamps are in the future for {app}. {group.message}")
        elif group.status != "future_dated" and app in previous_apps:
            yield Notification("recovered", "traffic", f"Recovered: timestamps are no longer in the future for {app}.")


def _track_unmeasured(
    previous: tuple[UnmeasuredSignal, ...], app_group: TrafficGroup, groups: Sequence[TrafficGroup]
) -> tuple[tuple[UnmeasuredSignal, ...], list[Notification]]:
    """Return the app's unmeasured signals that have been reported, and the notifications for this check."""
    if app_group.status not in ("steady", "drifted", "not_measured"):  # the check says nothing about single signals
        return previous, []
    app = app_group.app
    previous_names = {item.name for item in previous}
    current = {item.name: item for group in groups for item in group.unmeasured}
    # Every new score starts with too few values, which needs no notification.
    started = [item for item in current.values() if item.name not in previous_names and item.reason != "too_few_values"]
    notifications = [
        Notification("alert", item.signal, f"Not measured for {app}: {describe_unmeasured([item])}") for item in started
    ]
    for item in previous:
        if item.name in current:
            continue
        if item.name in app_group.measured_subjects:
            notifications.append(
                Notification("recovered", item.signal, f"Recovered: {app}: measuring {item.name} again.")
            )
        else:
            notifications.append(
                Notification("settled", item.signal, f"Closed without recovery: {app}: still no values of {item.name}.")
            )
    return (*(item for item in previous if item.name in current), *started), notifications


def _has_recovered_from_errors(app: TrafficGroup) -> bool:
    """Return whether at most a quarter of requests fail. Failing starts at a half, so the status cannot flap."""
    return app.status in ("steady", "drifted", "not_measured") and app.window.errors <= app.window.traces / 4


def _report_stopped_traffic(
    previous_apps: Sequence[str], stopped: Sequence[str], apps: dict[str, TrafficGroup]
) -> Iterator[Notification]:
    for app, group in apps.items():
        if app in stopped and app not in previous_apps:
            yield Notification("alert", "traffic", f"Traffic has stopped for {app}. {group.message}")
        elif app in previous_apps and app not in stopped:
            yield Notification("recovered", "traffic", f"Recovered: traffic has resumed for {app}.")


def _is_same_incident(alert: Alert, other: Alert) -> bool:
    """Return whether two alerts are one incident. With more data, an alert can move between a model and its app."""
    models = {alert.model, other.model}
    return (alert.app, alert.signal) == (other.app, other.signal) and (len(models) == 1 or None in models)


def _compute_remaining_shift(alert: Alert, value: float) -> float:
    return (value - alert.before) / (alert.after - alert.before)


def _advance_incident(
    incident: Incident, report: DriftReport, app: TrafficGroup, now: float
) -> Incident | Notification | None:
    """Return the incident if it continues, a notification if it has ended, or None if a new alert replaces it."""
    alert = incident.alert
    if matching_alerts := [other for other in report.alerts if _is_same_incident(alert, other)]:
        has_reversed = all(
            (other.model, other.measure) == (alert.model, alert.measure)
            and (other.after > other.before) != (alert.after > alert.before)
            for other in matching_alerts
        )
        return None if has_reversed else Incident(alert, now)
    if app.status in ("stopped", "too_little_data", "future_dated"):  # missing data is no evidence of recovery
        return replace(incident, recovered_check_count=0)
    subject = f"{format_group_name(alert.app, alert.model)}: {alert.measure}"
    value = _get_current_value(alert, report, app)
    history = (
        f"It was {format_amount(alert.before, alert.unit)} before the alert,"
        f" and {format_amount(alert.after, alert.unit)} in it."
    )
    if value is not None and _compute_remaining_shift(alert, value) < _MAX_REMAINING_SHIFT:
        if incident.recovered_check_count + 1 < RECOVERY_CHECK_COUNT:
            return replace(incident, recovered_check_count=incident.recovered_check_count + 1)
        text = f"Recovered: {subject} is back at {format_amount(value, alert.unit)}. {history}"
        return Notification("recovered", alert.signal, text)
    if now - incident.last_raised_at > DAY:
        level = "can no longer be measured" if value is None else f"stays at {format_amount(value, alert.unit)}"
        return Notification("settled", alert.signal, f"Closed without recovery: {subject} {level}. {history}")
    return replace(incident, recovered_check_count=0)


def _get_current_value(alert: Alert, report: DriftReport, app: TrafficGroup) -> float | None:
    """Return the current value of the alert's measure. For a model that is no longer used, it is the app's value."""
    alert_groups = (
        group for group in report.groups if (group.app, group.model) == (alert.app, alert.model) and group.readings
    )
    group = next(alert_groups, app)
    values = {(reading.signal, reading.measure): reading.after for reading in (*group.readings, *group.backups)}
    return values.get((alert.signal, alert.measure))
