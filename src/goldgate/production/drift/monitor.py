"""The server's periodic tasks: check for drift, deliver notifications, and apply retention."""

import os
import threading
import time
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from yarl import URL

from goldgate.core.errors import GoldgateError, StoreError, ValidationError
from goldgate.formats.writing import open_atomic_writer
from goldgate.production.drift import check as drift_check
from goldgate.production.drift.incidents import IncidentState, Notification, update_incidents
from goldgate.production.drift.report import DriftReport
from goldgate.production.settings import ProductionSettings
from goldgate.production.storage import retention, span_store, store
from goldgate.production.storage.aggregate import DAY
from goldgate.results.store.file_lock import RunLock
from goldgate.runtime.http import webhook
from goldgate.runtime.http.endpoint import RetryableError, parse_url

WEBHOOK_VARIABLE = "GOLDGATE_WEBHOOK_URL"

_STATE_FILE = "alerts.json"
_MAX_UNSENT_NOTIFICATIONS = 1000
_MAX_RETRY_DELAY = 300.0


class _MonitorState(Struct):
    version: Literal[1] = 1
    known: IncidentState = IncidentState()
    unsent: list[Notification] = []


def _get_webhook_url(settings: ProductionSettings) -> URL | None:
    url = os.environ.get(WEBHOOK_VARIABLE, "").strip() or settings.webhook
    if not url:
        return None
    try:
        return parse_url(url)
    except ValidationError:  # its message would show the secret
        raise GoldgateError(
            f"{WEBHOOK_VARIABLE} or `webhook` is not a URL.", hint="Write it as https://host/path."
        ) from None


class DriftMonitor:
    """Checks for drift and sends notifications. Its methods are thread-safe.

    Without a webhook nothing is saved, so a webhook that is added later receives the alerts that are still open. Of
    several monitors with a webhook on one store, only the one that holds the lock creates notifications.
    """

    def __init__(self, home: Path, settings: ProductionSettings) -> None:
        self._home = home
        self._settings = settings
        self._url = _get_webhook_url(settings)
        self._state: _MonitorState | None = None
        self._saved_state: _MonitorState | None = None
        self._leader_lock = RunLock(home, "alerts")
        self._state_lock = threading.Lock()
        self._report_lock = threading.Lock()
        self._report = DriftReport("inconclusive", "There are no traces.")
        self._report_expiry = 0.0
        self._retry_delay = self._next_attempt = 0.0
        self._failure_message = ""

    @property
    def unsent(self) -> int:
        return len(self._state.unsent) if self._state else 0

    def get_report(self, *, bypass_cache: bool = False) -> DriftReport:
        """Return the current report. Unless `bypass_cache`, a report is reused for 20 times its CPU time."""
        with self._report_lock:
            if store.has_traces(self._home) and (bypass_cache or time.monotonic() > self._report_expiry):
                started = time.thread_time()
                self._report_expiry = 0.0
                self._report = drift_check.drift(settings=self._settings, home=self._home)
                self._report_expiry = time.monotonic() + 20 * (time.thread_time() - started)
            return self._report

    def check_drift(self) -> list[Notification]:
        """Return the notifications since the last check, and queue them for `deliver_notifications`."""
        report = self.get_report(bypass_cache=True)
        with self._state_lock:
            if not store.has_traces(self._home):
                return []
            state = self._state or self._acquire_state()
            if not state:
                return []
            incidents, notifications = update_incidents(state.known, report, time.time())
            unsent = [*state.unsent, *notifications][-_MAX_UNSENT_NOTIFICATIONS:] if self._url else []
            self._save_state(_MonitorState(known=incidents, unsent=unsent))
        return notifications

    def _acquire_state(self) -> _MonitorState | None:
        """Load the saved state, or return None if another monitor holds the lock."""
        path = self._home / _STATE_FILE
        if self._url and not (self._leader_lock.is_acquired or self._leader_lock.acquire()):
            return None
        try:
            return (
                msgspec.json.decode(path.read_bytes(), type=_MonitorState)
                if self._url and path.exists()
                else _MonitorState()
            )
        except ValueError as error:
            raise StoreError(
                f"cannot read {path}: {error}.", hint="Delete it, and open alerts will be sent again."
            ) from None

    def _save_state(self, state: _MonitorState) -> None:
        self._state = state  # even if the disk is full, so that nothing is sent twice
        if self._url and state != self._saved_state:
            with open_atomic_writer(self._home / _STATE_FILE) as file:
                file.write(msgspec.json.encode(state))
            self._saved_state = state

    async def deliver_notifications(self) -> None:
        """Send the queued notifications in order. After a failure, raise `GoldgateError` until the retry is due."""
        while self._url and self._state and self._state.unsent:
            notification = self._state.unsent[0]
            if time.monotonic() < self._next_attempt:
                raise GoldgateError(self._failure_message)
            try:
                await webhook.post_webhook(
                    self._url, notification.text, {"state": notification.state, "signal": notification.signal}
                )
            except RetryableError as error:
                self._retry_delay = min(max(2 * self._retry_delay, error.retry_after or 1.0), _MAX_RETRY_DELAY)
                self._next_attempt = time.monotonic() + self._retry_delay
                self._failure_message = f"{error}. The alert is kept, and will be sent again."
                raise GoldgateError(self._failure_message) from None
            self._retry_delay = 0.0
            with self._state_lock:
                self._save_state(
                    _MonitorState(
                        known=self._state.known,
                        unsent=[other for other in self._state.unsent if other is not notification],
                    )
                )

    def apply_retention(self) -> None:
        """Apply retention to the trace store and the span store."""
        retention_settings = self._settings.retention
        if store.has_traces(self._home):
            with store.TraceStore(self._home) as trace_store:
                retention.apply_retention(trace_store, retention_settings)
        days = filter(None, (retention_settings.content_days, retention_settings.measurement_days))
        span_store.delete_spans(
            self._home, time.time() - min([span_store.RETENTION_SECONDS, *(limit * DAY for limit in days)])
        )

    def close(self) -> None:
        self._leader_lock.release()
