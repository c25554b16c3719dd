"""Ingest counts every record once, fails on a log that it mostly rejects, and respects retention."""

import json
import random
import time

import pytest

from goldgate.core.records import Score
from goldgate.production.ingestion import ingest
from goldgate.production.settings import ProductionSettings, RetentionSettings
from goldgate.production.storage import queries
from goldgate.production.storage.aggregate import DAY, merge_aggregates
from goldgate.production.storage.lookup import list_traces
from goldgate.production.storage.store import TraceStore
from tests.support.synthetic_traffic import START

TIMEOUT_RECORD = {"timestamp": START, "input": "hi", "error": "timeout"}


def make_record(index, **fields):
    return {"id": f"t{index}", "timestamp": START + index, "input": "private text", "output": "a"} | fields


def make_log(record_count, rejected_indexes=(), **rejected_fields):
    fields = rejected_fields or {"cost": "free"}
    return [make_record(index, **(fields if index in rejected_indexes else {})) for index in range(record_count)]


def format_log(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def count_aggregated_traces():
    with TraceStore() as store:
        return merge_aggregates(
            bucket.aggregate for bucket in queries.query_time_series(store, queries.TraceFilter())
        ).traces


@pytest.fixture
def advance_clock(monkeypatch):
    start = time.time()
    return lambda days: monkeypatch.setattr(time, "time", lambda: start + days * DAY)


@pytest.mark.parametrize("is_newest_first", [False, True])
@pytest.mark.parametrize("rejected_fields", [{"cost": "free"}, {"timestamp": "soon"}])
@pytest.mark.parametrize(
    ("rejected_indexes", "expected_failure"),
    [
        (range(0, 1000, 50), None),
        (range(50), None),
        (range(999, 1000), None),
        (range(100, 300), "200 of 1,000 records were rejected"),
        (range(995, 1000), "most of the newest records were rejected"),
        (range(980, 998), "most of the newest records were rejected"),
    ],
)
@pytest.mark.slow
def test_rejection_limits(is_newest_first, rejected_fields, rejected_indexes, expected_failure):
    log = make_log(1000, rejected_indexes, **rejected_fields)
    result = ingest(log[::-1] if is_newest_first else log)
    assert (result.added, result.bad) == (1000 - len(rejected_indexes), len(rejected_indexes))
    assert [expected_failure in failure for failure in result.failures] == ([True] if expected_failure else [])


def test_newest_rejections_are_found_in_an_unsorted_log():
    log = make_log(1000, range(990, 1000))
    random.Random(0).shuffle(log)
    assert "most of the newest records" in ingest(log).failures[0]


def test_limits_apply_to_each_file(project):
    project.write("large.jsonl", format_log(make_log(1000)))
    project.write("small.jsonl", format_log(make_log(10, range(2, 7))))
    result = project.run_cli("ingest", "large.jsonl", "small.jsonl")
    assert result.returncode == 1
    assert result.stderr.startswith("error: small.jsonl: 5 of 10 records were rejected")
    assert 'line 7: `cost` is "free"' in result.stderr


def test_partial_last_line_is_not_a_failure(project):
    text = format_log(make_log(3))
    project.write("log.jsonl", text[:-20])
    assert project.run_cli("ingest", "log.jsonl").returncode == 0
    project.write("log.jsonl", text)
    assert (ingest("log.jsonl").added, count_aggregated_traces()) == (1, 3)


@pytest.mark.parametrize("should_replace", [False, True])
def test_identical_records_count_once_each_across_growth_and_rotation(project, should_replace):
    later_record = TIMEOUT_RECORD | {"timestamp": START + 1}
    project.write("log.jsonl", format_log([TIMEOUT_RECORD] * 5))
    assert [ingest("log.jsonl", replace=should_replace).added for _ in range(2)] == [5, 0]
    project.write("log.jsonl", format_log([TIMEOUT_RECORD] * 7))
    assert ingest("log.jsonl", replace=should_replace).added == 2
    (project.directory / "log.jsonl").rename("log.1.jsonl")
    project.write("log.jsonl", format_log([later_record] * 2))
    result = ingest("log.jsonl", "log.1.jsonl", replace=should_replace)
    assert (result.added, result.conflicts, count_aggregated_traces()) == (2, 0, 9)


def test_identical_records_count_beyond_the_memory_buffer(monkeypatch):
    monkeypatch.setattr("goldgate.production.storage.occurrences._MAX_BUFFERED_RECORDS", 4)
    log = [TIMEOUT_RECORD | {"timestamp": START + index} for index in range(10)] * 3
    assert [ingest(records).added for records in (log, log[::-1])] == [30, 0]


@pytest.mark.parametrize("should_replace", [False, True])
@pytest.mark.parametrize("difference", [{"input": "other"}, {"output": "b"}, {"cost": 1}, {"timestamp": START + 9}])
def test_reused_id_is_reported(monkeypatch, should_replace, difference):
    monkeypatch.setattr("goldgate.production.capture.ingest._MAX_BATCH_TRACES", 2)
    result = ingest([*make_log(3), make_record(0, **difference), make_record(1)], replace=should_replace)
    assert (result.added, result.conflicts, result.failures) == (3, 1, [])
    assert "1 trace with the id of a stored one but different values" in result.notes[-1]


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize(("first_index", "expected_failure_count"), [(2750, 1), (1500, 0)])
def test_id_conflicts_fail_only_among_the_newest_records(monkeypatch, is_shuffled, first_index, expected_failure_count):
    monkeypatch.setattr("goldgate.production.capture.ingest._MAX_BATCH_TRACES", 700)
    log = make_log(3000)
    for offset, record in enumerate(log[first_index : first_index + 250]):
        record["id"] = f"t{offset}"
    if is_shuffled:
        ingest(log[:250])
        random.Random(0).shuffle(log)
    result = ingest(log)
    assert (result.conflicts, len(result.failures)) == (250, expected_failure_count)
    assert all("newest records were rejected (250 of 3,000" in failure for failure in result.failures)


def test_many_reused_ids_fail(project):
    project.write("log.jsonl", format_log(make_record(index, id="session") for index in range(10)))
    result = project.run_cli("ingest", "log.jsonl")
    assert (result.returncode, "9 of 10 records reuse an id" in result.stderr) == (1, True)
    assert "stored already" not in result.stdout


@pytest.mark.parametrize("should_replace", [False, True])
@pytest.mark.parametrize("first_sample_rate", [0.3, 1])
def test_expired_content_is_not_restored(advance_clock, should_replace, first_sample_rate):
    settings = ProductionSettings(retention=RetentionSettings(content_days=30))
    ingest(make_log(20), settings=settings, sample_rate=first_sample_rate)
    with TraceStore() as store:
        store.put_scores(1, [Score("tone", "f", value=1.0)])
    advance_clock(31)
    ingest(make_log(21), settings=settings, sample_rate=1, replace=should_replace)
    assert [stored.trace.id for stored in list_traces(sampled=True)] == ["t20"]
    assert [stored.measurement.id for stored in list_traces(scored=True)] == ["t0"]
    assert count_aggregated_traces() == 21


@pytest.mark.parametrize("should_replace", [False, True])
def test_expired_traces_are_not_restored(advance_clock, should_replace):
    settings = ProductionSettings(sample_rate=1, retention=RetentionSettings(measurement_days=30))
    ingest(make_log(20), settings=settings)
    advance_clock(31)
    reused_id = make_record(0, timestamp=START + DAY)
    result = ingest(make_log(21), [reused_id], settings=settings, replace=should_replace)
    assert (result.added, result.expired, result.duplicates, count_aggregated_traces()) == (2, 20, 0, 2)


@pytest.mark.parametrize("retention", [RetentionSettings(content_days=30), RetentionSettings(measurement_days=30)])
def test_reingest_does_not_extend_retention(advance_clock, retention):
    settings = ProductionSettings(retention=retention)
    ingest(make_log(20), settings=settings, sample_rate=0)
    advance_clock(20)
    assert ingest(make_log(20), settings=settings, sample_rate=1, replace=True).sampled == 20
    advance_clock(31)
    ingest(make_log(20), settings=settings, sample_rate=1)
    assert list_traces(sampled=True) == []
