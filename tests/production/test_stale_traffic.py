"""Traffic that is not current has no drift verdict, unless the user names the time to check."""

import json
import re
import time
from contextlib import closing

import pytest

from goldgate.production.drift.check import drift
from goldgate.production.drift.monitor import DriftMonitor
from goldgate.production.drift.prometheus import build_drift_metrics
from goldgate.production.ingestion import ingest
from goldgate.production.settings import ProductionSettings
from tests.support.synthetic_traffic import HOUR, START, generate_traffic


def get_current_hour():
    """Return the current time in the unit of `generate_traffic`: hours since `START`."""
    return (time.time() - START) / HOUR


@pytest.mark.slow
def test_old_log_needs_the_until_value_from_the_message(project):
    ingest(generate_traffic(4000, 0, 4))
    result = project.run_cli("drift", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["verdict"], report["stopped_at"][:16]) == (
        101, "inconclusive", "2026-01-01T03:59"
    )  # fmt: skip
    until = re.search(r"--until (\S+)", report["message"])[1]
    assert until == "2026-01-01T04:00Z"
    result = project.run_cli("drift", "--until", until)
    assert result.returncode == 0
    assert "1,000 traces in the 60 minutes to 2026-01-01 04:00 UTC against 3,000 before." in result.stdout
    assert [project.run_cli("drift", flag).returncode for flag in ("--live", "--no-live")] == [101, 0]


@pytest.mark.parametrize("until", ["2026-02-01", "2200-01-01", "1h"])
def test_until_long_after_the_traffic_has_no_verdict(until):
    ingest(generate_traffic(1000, 0, 4))
    assert drift(until=until).verdict == "inconclusive"


def test_alerts_in_old_traffic_are_reported():
    ingest(generate_traffic(3000, 0, 3), generate_traffic(1000, 3, 1, cost=1.5))
    assert drift().message.startswith("1 alert. Traffic has stopped for default.")


def test_old_traffic_of_several_apps_and_models_exports_no_gauges():
    ingest(
        generate_traffic(600, 0, 2, app="retired"),
        *(generate_traffic(600, 480, 2, app="last", model=model) for model in "ab"),
    )
    report = drift()
    assert report.verdict == "inconclusive"
    assert [group.status for group in report.groups] == ["stopped", "stopped", "stopped", "retired"]
    assert {family.name for family in build_drift_metrics(report) if family.samples} == {"goldgate_status"}


@pytest.mark.parametrize("hours_ahead", [2, 24 * 365])
@pytest.mark.slow
def test_future_timestamps_have_no_verdict(project, hours_ahead):
    now = get_current_hour()
    ingest(
        generate_traffic(1200, now + hours_ahead - 4, 4, app="future"), generate_traffic(600, now - 2, 2, app="current")
    )
    report = drift()
    assert [group.status for group in report.groups] == ["steady", "future_dated"]
    assert report.message == "No verdict. Timestamps are in the future for future."
    assert drift(app="future", until=re.search(r"--until (\S+)", drift(app="future").message)[1]).verdict == "pass"
    with closing(DriftMonitor(project.directory / ".goldgate", ProductionSettings())) as monitor:
        assert [
            (notification.state, notification.signal) for notification in monitor.check_drift() + monitor.check_drift()
        ] == [("alert", "traffic")]


@pytest.mark.parametrize(
    ("stray_ages_hours", "expected_status"),
    [([48], "stopped"), ([1 / 60], "too_little_data"), ([96, 48, 1 / 60], "too_little_data")],
)
@pytest.mark.slow
def test_isolated_traces_do_not_hide_stopped_traffic(stray_ages_hours, expected_status):
    now = get_current_hour()
    ingest(generate_traffic(3000, now - 152, 8), *(generate_traffic(1, now - age, 0) for age in stray_ages_hours))
    report = drift()
    assert (report.verdict, report.groups[0].status) == ("inconclusive", expected_status)


@pytest.mark.slow
def test_idle_nights_and_weekends_pass():
    ingest(*(generate_traffic(1000, 24 * day + 8, 10) for day in range(16) if day % 7 < 5))
    # A night, the first trace after it, a weekend, and the first trace after that.
    hours = [24 * 10 + 3, 24 * 10 + 8.005, 24 * 13 + 20, 24 * 14 + 8.005]
    assert [drift(until=START + hour * HOUR).verdict for hour in hours] == ["pass"] * 4


def test_one_new_trace_does_not_make_old_traffic_current():
    ingest(generate_traffic(3000, 0, 3), generate_traffic(1, get_current_hour(), 0))
    report = drift()
    assert report.verdict == "inconclusive"
    assert report.groups[0].message.startswith("Too little data: 1 trace after")
