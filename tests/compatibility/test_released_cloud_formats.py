"""The BigQuery outbox, the table schemas and the JSON of the Google Cloud commands are as released."""

import json

import pytest

from tests.support.monitoring_fake import Monitoring
from tests.support.project import make_error_response
from tests.support.released import (
    BIGQUERY_ENV,
    RELEASE,
    assert_compatible,
    parse_table_schemas,
    read_json,
    replay_command,
    restore_project,
    run_command,
)


@pytest.fixture(autouse=True)
def released_project(tmp_path):
    restore_project(tmp_path)


def read_outbox(store):
    return {(entry := read_json(path))["run_id"]: entry for path in store.glob("bigquery-outbox/*/*.json")}


def test_bigquery_tables_and_views_keep_the_released_columns(tmp_path, server):
    env = BIGQUERY_ENV | {"GOLDGATE_BIGQUERY_ENDPOINT": server.url}
    statements = json.loads(run_command(["bigquery", "init", "--dry-run", "--json"], tmp_path, env=env).stdout)
    assert_compatible(read_json(RELEASE / "bigquery-schemas.json"), parse_table_schemas(statements))


def test_bigquery_links_prints_the_released_json(tmp_path, server):
    replay_command("bigquery-links", tmp_path, env={"GOLDGATE_BIGQUERY_ENDPOINT": server.url})


@pytest.mark.slow
def test_failed_push_keeps_the_acceptance_and_gate_verdict_in_the_outbox(tmp_path, server):
    server.reply = make_error_response(503)
    env = BIGQUERY_ENV | {"GOLDGATE_BIGQUERY_ENDPOINT": server.url}
    assert run_command(["bigquery", "push", "v1", "v2"], tmp_path, env=env).returncode == 1
    assert server.requests
    assert len(list(tmp_path.glob(".goldgate/bigquery-outbox/*/*.json"))) == 2
    assert_compatible(read_outbox(RELEASE / "store"), read_outbox(tmp_path / ".goldgate"))


@pytest.mark.slow
def test_monitoring_commands_print_the_released_json(tmp_path):
    with Monitoring() as monitoring:
        replay_command("monitoring-init", tmp_path, env=monitoring.env)
        replay_command("monitoring-drift", tmp_path, ["$"], env=monitoring.env)  # its values depend on the date
        replay_command("monitoring-scores", tmp_path, env=monitoring.env)
