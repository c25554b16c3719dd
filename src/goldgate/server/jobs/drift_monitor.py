"""Runs the drift monitor inside the server, and exposes its signals at GET /metrics."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass

from aiohttp import web
from prometheus_client.exposition import choose_encoder
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

from goldgate.core.errors import GoldgateError
from goldgate.production.drift.monitor import DriftMonitor
from goldgate.production.drift.prometheus import build_drift_metrics
from goldgate.production.drift.report import DriftReport
from goldgate.production.settings import load_settings
from goldgate.reports.text_layout import escape_terminal_text
from goldgate.server.app_keys import HOME
from goldgate.server.otlp import SPAN_COUNTS
from goldgate.server.periodic import logger, schedule_job


class ReportChannel:
    """Passes drift reports to one consumer on the event loop. A newer report replaces one that is unread."""

    def __init__(self) -> None:
        self._queue = asyncio.Queue[DriftReport](maxsize=1)

    def publish(self, report: DriftReport) -> None:
        if self._queue.full():
            self._queue.get_nowait()
        self._queue.put_nowait(report)

    async def wait_for_report(self) -> DriftReport:
        return await self._queue.get()


DRIFT_REPORTS = web.AppKey("drift_reports", ReportChannel)
"""Receives the report of each periodic drift check."""


@dataclass(frozen=True)
class _MetricsCollector:
    monitor: DriftMonitor
    app: web.Application

    def collect(self) -> Iterator[Metric]:
        yield from build_drift_metrics(self.monitor.get_report())
        spans = CounterMetricFamily("goldgate_spans", "Spans received over OTLP.", labels=["outcome"])
        for outcome, span_count in self.app[SPAN_COUNTS].items():
            spans.add_metric([outcome], span_count)
        yield spans
        yield GaugeMetricFamily("goldgate_unsent_alerts", "Messages waiting for the webhook.", self.monitor.unsent)


def register_jobs(app: web.Application) -> None:
    settings = load_settings()
    monitor = DriftMonitor(app[HOME], settings)
    app[DRIFT_REPORTS] = ReportChannel()

    def check_drift(loop: asyncio.AbstractEventLoop) -> None:
        try:
            for notification in monitor.check_drift():
                logger.warning("%s", escape_terminal_text(notification.text))
        finally:
            # The monitor has just cached this report. It is valid even if the alert state could not be saved.
            if settings.monitoring.project:
                loop.call_soon_threadsafe(app[DRIFT_REPORTS].publish, monitor.get_report())

    async def check_drift_in_thread() -> None:
        await asyncio.to_thread(check_drift, asyncio.get_running_loop())

    async def handle_metrics(request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        try:
            body = await asyncio.to_thread(encode, _MetricsCollector(monitor, app))
        except GoldgateError as error:  # Fail the scrape, because stale values would look healthy.
            raise web.HTTPServiceUnavailable(text=str(error)) from None
        return web.Response(body=body, headers={"Content-Type": content_type})

    async def close_monitor(_app: web.Application) -> None:
        monitor.close()

    interval = settings.check_seconds
    schedule_job(app, check_drift_in_thread, name="Checking for drift", interval_seconds=interval)
    schedule_job(app, monitor.deliver_notifications, name="Sending an alert", interval_seconds=min(interval, 1.0))
    schedule_job(app, monitor.apply_retention, name="Applying retention", interval_seconds=interval)
    app.router.add_get("/metrics", handle_metrics)
    app.on_cleanup.append(close_monitor)
