"""Files and JSON that released versions wrote still mean the same. Only public interfaces are used."""

import json
import runpy
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

import goldgate
from tests.support.released import (
    FIXTURES,
    RELEASE,
    assert_compatible,
    find_differences,
    read_json,
    replay_command,
    restore_project,
    run_command,
)

LATENCY_KEYS = ("latency_p50_ms", "latency_p95_ms")
NEW_RUN_KEYS = ("$.id", "run.id", "created", "path", "seconds", "goldgate_version", "latency_ms", *LATENCY_KEYS)
NEW_GATE_KEYS = ("$.candidate", *LATENCY_KEYS)
NEW_RELEASE_KEYS = ("released_at", "hash", "seal")  # both hashes cover the new golden's `created_at`

# For each recorded command, the keys whose values differ between two executions.
VOLATILE_KEYS = {
    "baseline": NEW_RUN_KEYS,
    "calibrate": (),
    "compare": (),
    "doctor": ("checks",),
    "drift": (),
    "gate": NEW_GATE_KEYS,
    "gate-accepted": NEW_GATE_KEYS,
    "goldens-check": (),
    "goldens-diff": (),
    "goldens-diff-cells": (),
    "goldens-import": NEW_RELEASE_KEYS,
    "goldens-list": (),
    "goldens-show": (),
    "goldens-show-cells": (),
    "goldens-show-history": (),
    "goldens-synthesize": ("path",),
    "ingest": (),
    "pairwise": (),
    "run": NEW_RUN_KEYS,
    "runs": (),
    "show": (),
    "show-case": (),
    "traces-coverage": (),
    "traces-list": (),
    "traces-promote": (),
    "traces-rank": ("text",),
    "traces-review": ("labelled_at",),
    "traces-run": (*NEW_RUN_KEYS, "folder"),
    "traces-score": (),
    "traces-show": (),
    "traces-show-otlp": (),
    "validate": ("path",),
}


@pytest.fixture(autouse=True)
def released_project(tmp_path):
    restore_project(tmp_path)


def execute_sql(database_path, query, *parameters):
    with closing(sqlite3.connect(database_path)) as connection, connection:
        return connection.execute(query, parameters).fetchall()


def export_run(run, directory):
    run.write(directory / "export.json")
    return read_json(directory / "export.json")


@pytest.mark.parametrize("name", VOLATILE_KEYS)
@pytest.mark.slow
def test_command_prints_the_released_json(name, tmp_path):
    replay_command(name, tmp_path, VOLATILE_KEYS[name])


def test_rescore_prints_the_released_json_without_the_original_usage(tmp_path):
    replay_command("rescore", tmp_path, (*NEW_RUN_KEYS, "spend"), changed_keys=("tokens", "cost", *LATENCY_KEYS))


def test_bump_prints_the_released_json(tmp_path):
    shutil.copy("extra.jsonl", "goldens/support")
    replay_command("goldens-bump", tmp_path, NEW_RELEASE_KEYS)


@pytest.mark.parametrize("tag", ["statuses", "changed-defaults", "function-check", "model", "model-judge"])
def test_stored_run_and_its_export_read_back_as_released(tag, tmp_path):
    export_path = RELEASE / f"exports/{tag}.json"
    assert_compatible(read_json(export_path), export_run(goldgate.load(tag), tmp_path), ["error"])
    assert list(goldgate.load(export_path).results()) == list(goldgate.load(tag).results())


@pytest.mark.parametrize("name", ["statuses.json", "statuses.jsonl"])
def test_exported_run_opens_without_its_store(name, tmp_path):
    shutil.rmtree(".goldgate")
    assert_compatible(read_json(tmp_path / "statuses.json"), export_run(goldgate.load(name), tmp_path), ["error"])


@pytest.mark.parametrize("release", ["6735ecf", "c3b28f1"])
def test_every_stored_trial_reads_back_verbatim(release, tmp_path):
    home = shutil.copytree(FIXTURES / release / "store", tmp_path / "store")
    rows = execute_sql(
        home / "goldgate.db",
        "SELECT runs.id, cases.id, cases.hash, status, score, verdict FROM trials"
        " JOIN cases USING (run, position) JOIN runs ON runs.key = run ORDER BY run, position, repeat, variant",
    )
    expected = [(*columns, json.loads(verdict).get("reason", "")) for *columns, verdict in rows]
    actual = [
        (run_id, result.case.id, result.case.hash, result.status, result.verdict.score, result.verdict.reason)
        for run_id in dict.fromkeys(row[0] for row in rows)
        for result in goldgate.load(run_id, home=home).results()
    ]
    assert actual == expected
    assert {row[3] for row in actual} == {"passed", "failed", "target_error", "scorer_error", "skipped"}


def test_format_1_store_shows_the_released_figures_and_accepts_a_new_run(tmp_path):
    shutil.copy(FIXTURES / "6735ecf/store/goldgate.db", ".goldgate")
    assert execute_sql(".goldgate/goldgate.db", "PRAGMA user_version") == [(1,)]
    released_run = goldgate.load("statuses")
    assert goldgate.run("statuses.yaml", cache=False).pass_rate == released_run.pass_rate
    process = run_command(["show", "statuses", "--json"], tmp_path)
    assert_compatible(read_json(FIXTURES / "6735ecf/commands/show.json")["output"], json.loads(process.stdout))


def test_released_cache_rows_are_kept_until_they_expire():
    goldgate.load("statuses")  # applies any migration
    execute_sql(".goldgate/goldgate.db", "UPDATE cache SET created = ?", time.time())
    released_rows = execute_sql(".goldgate/goldgate.db", "SELECT key, output FROM cache")
    goldgate.run("statuses.yaml")
    assert released_rows
    assert set(released_rows) <= set(execute_sql(".goldgate/goldgate.db", "SELECT key, output FROM cache"))


@pytest.mark.slow
def test_gate_finds_the_regression_once_its_acceptance_is_deleted(tmp_path):
    (tmp_path / "accepted-regressions.yaml").unlink()
    process = run_command(["gate", "support.yaml", "--json"], tmp_path, env={"APP_VERSION": "2"})
    assert process.returncode == 100, process.stderr
    assert_compatible(read_json(tmp_path / "verdict.json"), json.loads(process.stdout), NEW_GATE_KEYS)


def test_released_calibration_applies_to_a_new_run(tmp_path):
    goldgate.run("support.yaml")
    process = run_command(["show", "--case", "t1", "--json"], tmp_path)
    (result,) = json.loads(process.stdout)
    assert result["verdict"]["scores"][1]["standing"] == "calibrated"


def test_golden_set_remembers_its_column_mapping_and_leaves_releases_unchanged(tmp_path):
    source = tmp_path / "tickets.csv"
    source.write_bytes((tmp_path / "goldens/support/tickets.csv").read_bytes() + b"t30,refunds,easy,Why?,billing,,\n")
    process = run_command(["goldens", "import", "tickets.csv", "--name", "support", "--json"], tmp_path)
    assert process.returncode == 0, process.stderr
    assert_compatible({"added": ["t30"], "retired": []}, json.loads(process.stdout)["changes"])
    for path in (RELEASE / "project/goldens/support/versions").iterdir():
        assert (tmp_path / "goldens/support/versions" / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("suite", ["checks.yaml", "ranking-checks.yaml", "remote-checks.yaml"])
@pytest.mark.slow
def test_case_hashes_check_fingerprints_and_scores_are_unchanged(suite, node, monkeypatch, capsys):
    released = read_json(RELEASE / "fingerprints.json")
    for name, value in released["env"].items():
        monkeypatch.setenv(name, value)
    goldgate.run(suite)
    runpy.run_path("list_scores.py")
    expected, actual = released["suites"][suite], json.loads(capsys.readouterr().out)
    if "guardrails/0" in expected:  # An unreported `guardrails` is now a scorer error, under the same fingerprint.
        assert actual["guardrails/0"]["status"] == "scorer_error"
        assert actual["guardrails/0"]["scores"][0][:2] == expected.pop("guardrails/0")["scores"][0][:2]
    assert_compatible(expected, actual)


@pytest.mark.parametrize(
    ("actual", "expected_paths"),
    [
        ({"count": 1.0, "items": [{"id": "a", "added": 1}], "created": "later"}, []),
        ({"count": 2, "items": [{"id": "b"}], "created": "now"}, ["$.count", "$.items.0.id"]),
        ({"count": True, "items": [], "created": None}, ["$.count", "$.items", "$.created"]),
        ({"count": 1, "items": [{}]}, ["$.items.0.id", "$.created"]),
    ],
)
def test_comparison_reports_changed_values_changed_types_and_missing_keys(actual, expected_paths):
    differences = find_differences({"count": 1, "items": [{"id": "a"}], "created": "now"}, actual, ["created"])
    assert [difference.partition(":")[0] for difference in differences] == expected_paths
