"""The server's background jobs."""

import asyncio
import time
from types import SimpleNamespace

import pytest
from aiohttp import web

from goldgate.gcp.monitoring import export
from goldgate.production.drift import check
from goldgate.production.drift.report import DriftReport
from goldgate.production.trace import Trace
from goldgate.server.app_keys import HOME
from goldgate.server.jobs import cloud_monitoring, drift_monitor
from tests.support.project import UNREACHABLE_URL, wait_until
from tests.support.shop_traffic import record_traffic


@pytest.mark.parametrize("alert_state", [None, "not JSON"])
def test_cloud_monitoring_receives_the_monitors_report_without_recomputing_it(project, monkeypatch, alert_state):
    settings = {"monitoring": {"project": "acme-evals"}, "checkSeconds": 600}
    record_traffic([Trace("t", time.time(), "question", "output")])
    if alert_state:  # The file is read only if there is a webhook. No alert is sent to it.
        project.write(".goldgate/alerts.json", alert_state)
        settings["webhook"] = UNREACHABLE_URL
    project.write("production.goldgate.yaml", settings)
    computed_reports = []
    writes = []

    def compute_drift(**_options):
        deadline = time.thread_time() + 0.2  # The monitor caches a report in proportion to its CPU time.
        while time.thread_time() < deadline:
            pass
        computed_reports.append(DriftReport("inconclusive", "Too little data."))
        return computed_reports[-1]

    def write_drift(report, *, project):
        writes.append((report, project))
        return SimpleNamespace(problems=[])

    async def run_jobs():
        app = web.Application()
        app[HOME] = project.directory / ".goldgate"
        drift_monitor.register_jobs(app)
        cloud_monitoring.register_jobs(app)
        runner = web.AppRunner(app)
        await runner.setup()
        try:
            await asyncio.to_thread(wait_until, lambda: writes, 60)
        finally:
            await runner.cleanup()

    monkeypatch.setattr(check, "drift", compute_drift)
    monkeypatch.setattr(export, "write_drift", write_drift)
    asyncio.run(run_jobs())
    (report,) = computed_reports
    assert writes == [(report, "acme-evals")]
