"""`goldgate serve` continues from the state that a released version stored."""

import json
import sqlite3
import time
import urllib.request
from contextlib import closing

import pytest

from tests.support.project import wait_until
from tests.support.released import (
    RELEASE,
    TRACE_ID,
    post_span,
    read_json,
    restore_project,
    run_command,
    start_dashboard,
)


@pytest.fixture(autouse=True)
def released_project(tmp_path):
    restore_project(tmp_path)


def fetch_text(url):
    with urllib.request.urlopen(url) as response:
        return response.read().decode()


@pytest.mark.slow
def test_pages_show_the_stored_runs_gate_verdict_pairwise_result_and_goldens(tmp_path):
    verdict = read_json(tmp_path / "verdict.json")
    with start_dashboard(tmp_path) as url:
        assert "60.0%" in fetch_text(f"{url}/")
        assert verdict["candidate"] in fetch_text(f"{url}/runs")
        assert "the backend is unavailable" in fetch_text(f"{url}/runs/statuses")
        gate_page = fetch_text(f"{url}/gates/{verdict['candidate']}")
        assert "81.8%" in gate_page
        assert "45.5%" in gate_page
        assert "40.0%" in fetch_text(f"{url}/compare?base=v1&new=v2")  # the pairwise win rate
        assert "Retire t21" in fetch_text(f"{url}/goldens/support/versions")


@pytest.mark.slow
def test_unsent_alerts_are_delivered_and_open_alerts_are_not_repeated(tmp_path, server):
    unsent = read_json(RELEASE / "store/alerts.json")["unsent"]
    server.reply = {}
    with start_dashboard(tmp_path, env={"GOLDGATE_WEBHOOK_URL": server.url}) as url:
        wait_until(lambda: server.requests and "\ngoldgate_unsent_alerts 0" in fetch_text(f"{url}/metrics"))
    assert [message["signal"] for message in unsent] == ["refusal_rate", "traffic"]
    delivered = [request.json for request in server.requests if request.json["signal"] in ("refusal_rate", "traffic")]
    assert [{key: message[key] for key in ("state", "signal", "text")} for message in delivered] == unsent


@pytest.mark.slow
def test_late_span_joins_the_stored_spans_of_its_trace(tmp_path):
    with closing(sqlite3.connect(".goldgate/spans.db")) as connection, connection:
        connection.execute("UPDATE recent SET arrived = ?", [time.time()])  # spans expire after 6 hours
    with start_dashboard(tmp_path) as url:
        post_span(url, "00000000000000a3", {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund"})
    measurement = json.loads(run_command(["traces", "show", TRACE_ID, "--json"], tmp_path).stdout)["measurement"]
    assert sorted(measurement["tools"]) == ["refund", "search"]
    assert (measurement["model"], measurement["length"]) == ("small", 17)
