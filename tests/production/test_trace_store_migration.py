"""A `traces.db` of format 1 opens with correct figures, and repeated ingests into it count nothing twice."""

import gzip
from pathlib import Path

import pytest
from msgspec.structs import replace

from goldgate.production.ingestion import ingest
from goldgate.production.storage import queries
from goldgate.production.storage.aggregate import HOUR, MINUTE, build_aggregate, merge_aggregates
from goldgate.production.storage.lookup import get_trace, list_traces
from goldgate.production.storage.store import TraceStore
from tests.support.live_traffic import START

# Commit c3b28f1 wrote this store from the three logs below, at a sample rate of 1. The content of `EXPIRED_LOG` was
# then deleted by retention. It also received three OTLP traces without content (app `contentless`, the third with a
# tool span) and one with content (app `chat`), and is marked as forwarded to BigQuery.
STORE_PATH = Path(__file__).parents[1] / "fixtures/traces_format_1.db.gz"
EXPIRED_LOG = [{"id": "expired", "timestamp": START, "input": "private text", "output": "a", "app": "logs"}]
LOG = [
    *[{"timestamp": START, "input": "hi", "error": "timeout", "app": "logs"}] * 3,
    {"timestamp": START + 1, "input": "q", "output": "a", "app": "logs"},
]
FLAGGED_LOG = [{"id": "flagged", "timestamp": START, "input": None, "output": None, "refused": False, "app": "logs"}]


@pytest.fixture(autouse=True)
def format_1_store(project):
    project.write(".goldgate/traces.db", gzip.decompress(STORE_PATH.read_bytes()))


def assert_aggregates_match_rows():
    with TraceStore() as store:
        expected = build_aggregate([item.measurement for item in queries.iter_traces(store, queries.TraceFilter())])
        for step in (MINUTE, HOUR):
            actual = merge_aggregates(
                bucket.aggregate for bucket in queries.query_time_series(store, queries.TraceFilter(), step)
            )
            assert replace(actual, sampled_traces=0) == expected


def test_only_spans_without_content_become_unknown():
    assert len(list_traces()) == 8
    contentless = list_traces(app="contentless")
    assert [(item.measurement.refused, item.trace.refused) for item in contentless] == [(None, None)] * 3
    assert [get_trace(trace_id).measurement.refused for trace_id in ("flagged", "4" * 32)] == [False, False]
    assert_aggregates_match_rows()
    with TraceStore() as store:  # to be sent to BigQuery again
        assert {key for (key,) in store.query("SELECT trace FROM changes")} == {item.key for item in contentless}


@pytest.mark.parametrize("should_replace", [False, True])
def test_reingest_adds_only_the_collapsed_records(should_replace):
    logs = LOG, FLAGGED_LOG, EXPIRED_LOG
    results = [ingest(*logs, sample_rate=1, replace=should_replace) for _ in range(2)]
    assert [(item.added, item.conflicts, item.failures) for item in results] == [(2, 0, []), (0, 0, [])]
    assert get_trace("expired").trace is None
    assert_aggregates_match_rows()
