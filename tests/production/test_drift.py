"""Drift, from logs to alerts, and its statistics against other implementations."""

import json
import runpy
import time

import numpy as np
import pytest

from goldgate import GoldgateError
from goldgate.core.records import Score
from goldgate.production.drift.check import drift
from goldgate.production.ingestion import ingest
from goldgate.production.storage import queries
from goldgate.production.storage.aggregate import build_aggregate
from goldgate.production.storage.store import TraceStore
from goldgate.production.trace import Trace, measure_trace
from goldgate.stats import shifts
from tests.support.project import ROOT
from tests.support.synthetic_traffic import HOUR, START, TOOLS, generate_traffic


def get_alert_signals(report):
    return [alert.signal for alert in report.alerts]


@pytest.fixture(scope="module")
def bench():
    return runpy.run_path(str(ROOT / "bench/drift.py"))


@pytest.mark.slow
def test_alert_reports_the_signal_values_onset_and_examples(project):
    ingest(
        generate_traffic(4000, 0, 4, app="shop"),
        generate_traffic(1000, 4, 1, refusals=0.1, app="shop"),
        sample_rate=0.5,
    )
    result = project.run_cli("drift", "--json")
    (alert,) = json.loads(result.stdout)["alerts"]
    assert (result.returncode, alert["signal"]) == (100, "refusal_rate")
    assert (alert["app"], alert["before"], alert["after"]) == (
        "shop",
        pytest.approx(0.02, abs=0.005),
        pytest.approx(0.1, abs=0.02),
    )
    assert "2026-01-01T03:55" <= alert["since"] <= "2026-01-01T04:05"
    with TraceStore() as store:
        examples = [queries.find_traces(store, trace_id)[0] for trace_id in alert["examples"]]
    assert [(stored.measurement.refused, bool(stored.trace)) for stored in examples] == [(True, True)] * 3
    assert f"ALERT refusal_rate\n  {alert['message']}\n  Example traces: shop4-" in project.run_cli("drift").stdout
    assert drift(until="2026-01-01 04:00").verdict == "pass"
    assert drift(until=f"{(time.time() - 1_767_240_000) / 3600 + 0.5:.2f} hrs").verdict == "pass"  # at 03:30
    assert "is not a date or an age" in project.run_cli("drift", "--until", "500ms").stderr


@pytest.mark.parametrize(
    ("change", "signal"),
    [
        ({"length": 1.2}, "output_length"),
        ({"length": 0.8}, "output_length"),
        ({"latency": 1.5}, "latency"),
        ({"cost": 1.2}, "cost"),
        ({"tools": TOOLS | {"refund": 12}}, "tool_mix"),
        ({"tools": TOOLS | {"delete": 3}}, "tool_mix"),
        ({"tools": TOOLS | {"refund": 0}}, "tool_mix"),
    ],
)
@pytest.mark.slow
def test_shift_is_detected_before_it_fills_the_window(change, signal):
    ingest(generate_traffic(5000, 0, 1), generate_traffic(1000, 1, 0.2, **change))
    assert get_alert_signals(drift(live=False)) == [signal]


def test_constant_values_pass_and_shifts_to_or_from_zero_alert():
    constant_fields = {"tool_calls": [], "output": "ok", "latency_ms": 100}
    ingest(trace | constant_fields | {"cost": 0} for trace in generate_traffic(2000, 0, 2))
    assert drift(live=False).verdict == "pass"
    ingest(trace | constant_fields | {"output": "", "cost": 0.01} for trace in generate_traffic(500, 2, 0.5))
    assert [(alert.signal, alert.before, alert.after) for alert in drift(live=False).alerts] == [
        ("output_length", 2, 0),
        ("cost", 0, pytest.approx(0.01)),
    ]


def test_error_rate_alerts_only_on_an_increase():
    ingest(
        generate_traffic(3000, 0, 3), generate_traffic(100, 3, 1, error="timeout"), generate_traffic(900, 3.001, 0.999)
    )
    assert get_alert_signals(drift(live=False)) == ["error_rate"]
    ingest(generate_traffic(1500, 4, 1.5))
    assert drift(live=False).verdict == "pass"


@pytest.mark.slow
def test_small_shifts_in_heavy_traffic_do_not_alert():
    ingest(generate_traffic(12_000, 0, 1), generate_traffic(12_000, 1, 1, length=1.04, latency=1.08, cost=1.04))
    assert drift(live=False).verdict == "pass"


def test_long_running_shift_is_excluded_from_its_baseline():
    ingest(generate_traffic(2000, 0, 4), generate_traffic(4000, 4, 8, cost=1.15))
    (alert,) = drift(live=False).alerts
    assert alert.after / alert.before == pytest.approx(1.15, abs=0.04)
    assert alert.since == pytest.approx(START + 4 * HOUR, abs=HOUR / 4)


def test_past_incident_neither_alerts_nor_masks_a_new_one():
    ingest(
        generate_traffic(3000, 0, 6), generate_traffic(500, 6, 1, refusals=0.8, latency=5), generate_traffic(3000, 7, 6)
    )
    assert drift(live=False).verdict == "pass"
    ingest(generate_traffic(1000, 13, 2, refusals=0.07))
    (alert,) = drift(live=False).alerts
    assert (alert.signal, alert.before) == ("refusal_rate", pytest.approx(0.02, abs=0.005))
    assert alert.since >= START + 12 * HOUR


@pytest.mark.slow
def test_nightly_batch_is_normal_only_at_night():
    for day in range(4):
        ingest(generate_traffic(2300, 24 * day, 23), generate_traffic(1000, 24 * day + 23, 1, length=2))
    assert drift(live=False).verdict == "pass"
    ingest(generate_traffic(1200, 96, 12), generate_traffic(1000, 108, 1, length=2))
    assert get_alert_signals(drift(live=False)) == ["output_length"]


def test_outliers_and_one_runaway_loop_are_not_drift():
    outliers = generate_traffic(2, 3.9, 0.01, length=500, latency=1000, cost=5000, tool_calls=["refund"] * 400)
    ingest(generate_traffic(4000, 0, 4), outliers)
    assert drift(live=False).verdict == "pass"


def test_more_tool_calls_per_request_raise_an_alert():
    ingest(generate_traffic(2000, 0, 2, tool_calls=["search"]), generate_traffic(1000, 2, 1, tool_calls=["search"] * 2))
    assert [(alert.measure, alert.before, alert.after) for alert in drift(live=False).alerts] == [
        ("calls of `search` a request", 1, 2)
    ]


def test_missing_field_is_not_treated_as_zero():
    ingest(generate_traffic(3000, 0, 3), (trace | {"cost": None} for trace in generate_traffic(1500, 3, 1.5)))
    report = drift(live=False)
    assert not report.alerts
    assert [reading.after for reading in report.groups[0].readings if reading.signal == "cost"] == [None]
    assert "Not measured: cost (" in report.groups[0].message


def test_low_volume_widens_the_window_and_the_baseline():
    ingest(generate_traffic(1500, 0, 24 * 30), generate_traffic(1000, 24 * 30, 24 * 20, latency=1.5))
    report = drift(live=False)
    assert get_alert_signals(report) == ["latency"]
    assert "widened for thin traffic" in report.groups[0].message


@pytest.mark.parametrize(("size", "hours"), [(0, 1), (1, 1), (150, 5), (2000, 0.01)])
@pytest.mark.slow
def test_too_little_data_is_inconclusive(project, size, hours):
    ingest(generate_traffic(size, 0, hours))
    result = project.run_cli("drift", "--no-live")
    assert result.returncode == 101
    assert ("Too little data" if size else "There are no traces") in result.stdout


def test_stopped_app_blocks_the_verdict_until_it_is_retired():
    ingest(generate_traffic(1000, 0, 4, app="a"), generate_traffic(2000, 0, 8, app="b"))
    report = drift(live=False)
    assert (report.verdict, [group.status for group in report.groups]) == ("inconclusive", ["stopped", "steady"])
    assert drift(live=False, app="a").verdict == drift(live=False, app="b").verdict == "pass"
    ingest(generate_traffic(2000, 8, 24 * 8, app="b"))
    assert (drift(live=False).verdict, drift(live=False).groups[0].status) == ("pass", "retired")
    with pytest.raises(GoldgateError, match="no traces of the app `c`"):
        drift(live=False, app="c")


def test_idle_time_is_measured_to_the_current_time(monkeypatch):
    now = time.time()
    ingest(trace | {"timestamp": trace["timestamp"] - START + now - 2 * HOUR} for trace in generate_traffic(600, 0, 2))
    assert drift().verdict != "inconclusive"
    monkeypatch.setattr(time, "time", lambda: now + 3 * HOUR)
    assert drift().message.startswith("No verdict. Traffic has stopped for default.")


def test_future_timestamps_do_not_move_the_window():
    ingest(generate_traffic(3000, 0, 3), generate_traffic(1000, 3, 1, cost=1.3), generate_traffic(2, 24 * 365 * 70, 1))
    report = drift(live=False)
    assert (get_alert_signals(report), report.notes) == (["cost"], ("Left out: 2 traces dated in the future.",))


@pytest.mark.slow
def test_each_model_is_checked_and_a_model_change_is_reported():
    ingest(
        generate_traffic(3000, 0, 6, app="a", model="old"), generate_traffic(1000, 6, 2, app="a", model="new", cost=2)
    )
    ingest(generate_traffic(3000, 0, 6, app="b", model="old"), generate_traffic(1000, 6, 2, app="b", model="new"))
    ingest(generate_traffic(4000, 0, 8, app="c", model="big"), generate_traffic(1500, 0, 6, app="c", model="small"))
    ingest(generate_traffic(500, 6, 2, app="c", model="small", latency=2))
    report = drift(live=False)
    assert [(alert.app, alert.model, alert.signal) for alert in report.alerts] == [
        ("a", None, "cost"),
        ("c", "small", "latency"),
    ]
    assert "The model changed: `new` went from 0% of the traffic to 100%." in report.alerts[0].message
    assert drift(live=False, app="b").verdict == "pass"
    assert "The model changed" in drift(live=False, app="b").groups[0].message


def test_falling_online_score_raises_an_alert():
    ingest(generate_traffic(4000, 0, 8), sample_rate=0.1)
    rng = np.random.default_rng(0)
    with TraceStore() as store:
        for stored in queries.iter_traces(store, queries.TraceFilter(sampled=True)):
            value = float(rng.random() < (0.5 if stored.measurement.timestamp > START + 6 * HOUR else 0.95))
            store.put_scores(stored.key, [Score("helpful", "f", value=value), Score("broken", "g", "error")])
    (alert,) = drift(live=False).alerts
    assert (alert.signal, alert.measure, len(alert.examples)) == ("score", "score `helpful`", 3)


def test_thresholds_come_from_the_settings(project):
    ingest(generate_traffic(3000, 0, 3), generate_traffic(1000, 3, 1, cost=1.2))
    project.write("production.goldgate.yaml", "drift: {costChange: 0.5}")
    assert drift(live=False).verdict == "pass"
    assert "3,000 before" in drift(live=False).groups[0].message
    assert "2,000 before" in project.run_cli("drift", "--no-live", "--window", "2h").stdout


@pytest.mark.slow
def test_simulated_steady_days_raise_no_alert(bench):
    assert bench["false_alerts"](bench["World"](), seed=0, days=2, history=3) == []
    assert bench["false_alerts"](bench["World"](cycle=0.2), seed=0, days=1, history=4) == []


@pytest.mark.slow
def test_simulated_shifts_are_detected_within_1000_requests(bench):
    detection_counts = bench["count_detections"](seed=0, trials=3, history=2)
    assert detection_counts == dict.fromkeys(bench["SHIFTS"], 3)


def compute_sums(values):
    return np.array([len(values), values.sum(), values @ values], float)


def test_z_scores_match_scipy():
    from scipy import stats

    for before, after in [((20_000, 400), (1000, 60)), ((500, 25), (300, 0)), ((90, 1), (40, 9))]:
        table = [[hits, size - hits] for size, hits in (before, after)]
        g = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
        z = shifts.compute_z_score(np.array([*before, before[1]]), np.array([*after, after[1]]), binary=True)
        assert z**2 == pytest.approx(g)
    rng = np.random.default_rng(0)
    before, after = rng.normal(0, 1, 5000), rng.normal(0.3, 2, 300)
    welch = stats.ttest_ind(after, before, equal_var=False).statistic
    assert shifts.compute_z_score(compute_sums(before), compute_sums(after), binary=False) == pytest.approx(welch)


def test_between_hour_variance_matches_statsmodels():
    from statsmodels.stats.meta_analysis import combine_effects

    rng = np.random.default_rng(0)
    hours = [rng.normal(rng.normal(0, 0.5), 1, rng.integers(500, 3000)) for _ in range(20)]
    series = shifts.MeasureSeries(np.arange(20), np.array([compute_sums(hour) for hour in hours]).T)
    expected = combine_effects(np.array([hour.mean() for hour in hours]), 1 / series.sums[0], method_re="dl").tau2
    assert shifts.select_baseline(series, np.ones(20, bool), 19).excess_variance == pytest.approx(expected, rel=0.01)


def test_quantiles_are_within_half_a_bin():
    values = np.random.default_rng(0).lognormal(6, 1, 5000)
    latency = build_aggregate([measure_trace(Trace("a", 0, latency_ms=value)) for value in values]).latency_ms
    for share in (0.05, 0.5, 0.95):
        assert latency.quantile(share) == pytest.approx(np.quantile(values, share), rel=0.025)
    assert latency.mean == pytest.approx(values.mean())
