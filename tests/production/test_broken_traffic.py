"""Traffic that is broken, or no longer measured, does not pass as steady."""

from goldgate.core.records import Score
from goldgate.production.drift.check import drift
from goldgate.production.ingestion import ingest
from goldgate.production.storage import queries
from goldgate.production.storage.store import TraceStore
from tests.support.synthetic_traffic import HOUR, START, generate_traffic


def test_requests_without_output_or_error_raise_an_alert():
    latest = list(generate_traffic(1000, 3, 1, tool_calls=None))
    for trace in latest[::5]:
        trace["output"] = None
    ingest(generate_traffic(3000, 0, 3, tool_calls=None), latest)
    (alert,) = drift(live=False).alerts
    assert "share of traces with no output rose from 0.0% to 20.0%" in alert.message
    assert alert.examples
    assert set(alert.examples) <= {trace["id"] for trace in latest[::5]}


def test_tool_calls_and_errors_need_no_output():
    ingest(
        generate_traffic(3000, 0, 3),
        generate_traffic(1000, 3, 1, output=None),
        generate_traffic(5, 3.5, 0.1, output=None, error="500"),
    )
    assert not [reading for reading in drift(live=False).groups[0].readings if "no output" in reading.measure]


def test_outage_that_spans_the_baseline_is_inconclusive(project):
    ingest(generate_traffic(3000, 0, 3, error="HTTP 500"))
    result = project.run_cli("drift", "--no-live")
    assert result.returncode == 101
    assert "1,000 failed, of 1,000 traces" in result.stdout
    assert "No verdict. Most requests fail for default." in result.stdout


def test_abnormally_low_volume_counts_as_stopped():
    ingest(generate_traffic(6000, 0, 30), generate_traffic(12, 30, 3))
    report = drift(live=False)
    assert (report.verdict, report.groups[0].status) == ("inconclusive", "stopped")
    assert "Only 4 traces came in the hour to 2026-01-02 08:46 UTC, against 200 or more" in report.groups[0].message


def test_low_volume_at_the_usual_time_of_day_is_steady():
    ingest(*(part for day in (0, 24) for part in (generate_traffic(3000, day, 10), generate_traffic(56, day + 10, 14))))
    assert {drift(until=f"2026-01-02 {hour}").verdict for hour in ("10:30", "11:05", "15:00")} == {"pass"}


def test_stopped_scores_have_no_window_value():
    ingest(generate_traffic(6000, 0, 6), sample_rate=0.1)
    with TraceStore() as store:
        for stored in queries.iter_traces(store, queries.TraceFilter(sampled=True)):
            has_error = stored.measurement.timestamp > START + 4 * HOUR
            judged = Score("judged", "f", "error") if has_error else Score("judged", "f", value=1.0)
            store.put_scores(stored.key, [judged, Score("plain", "g", value=1.0)])
    (group,) = drift(live=False).groups
    assert [(reading.before, reading.after) for reading in group.readings if reading.signal == "score"] == [
        (1, None),
        (1, 1),
    ]
    assert "Not measured: score `judged` (" in group.message
