"""From an empty dataset to a failed build and its alert, through the command line and the generated Cloud Build."""

# ruff: noqa: F811

import json
import shutil

import pytest

import goldgate
from tests.gcp.test_bigquery import assert_views_equal
from tests.support.bigquery_emulator import PROJECT, dataset, emulator, relay  # noqa: F401
from tests.support.cloudbuild import run_build
from tests.support.project import ROOT


def test_regression_fails_the_build_and_appears_in_the_alerts_view(project, dataset, relay):
    def run_command(*arguments):
        process = project.run_cli(*arguments)
        assert process.returncode == 0, process.stderr
        return process.stdout

    def run_trigger(trigger, extractor):
        env = {"GOLDGATE_BIGQUERY_ENDPOINT": relay.url, "EVAL_PROVIDER": f"file://extractor_{extractor}.py"}
        return run_build(project, trigger, env, project_id=PROJECT, _DATASET=dataset.name)

    shutil.copytree(ROOT / "src/goldgate/suites/starters/demo", project.directory, dirs_exist_ok=True)
    goldgate.golden_sets.bump("contract_review")
    run_command("bigquery", "init")
    assert "Pushed contract_review v1.0" in run_command("bigquery", "goldens", "push")
    shutil.rmtree(project.directory / "goldens")
    suite = project.directory / "goldgate.yaml"
    suite.write_text(suite.read_text().replace("goldens: contract_review", "goldens: bigquery:contract_review"))
    run_command("init", "--ci", "cloudbuild")

    builds = [run_trigger("baseline", "v7"), run_trigger("change", "v7"), run_trigger("change", "v8")]
    assert [build_result.exit_code for build_result in builds] == [0, 0, 100], [
        build_result.log for build_result in builds
    ]
    verdict = json.loads(builds[-1].artifacts["verdict.json"].read_text())
    pushed_runs = json.loads(run_command("bigquery", "runs", "--json"))
    assert [(run["gate_verdict"], bool(run["accepted_at"])) for run in pushed_runs] == [
        ("regression", False),
        ("pass", False),
        (None, True),
    ]
    assert (verdict["candidate"], verdict["baseline"]) == (pushed_runs[0]["run_id"], pushed_runs[-1]["run_id"])
    assert relay.loads.count("results") == 3

    assert_views_equal(dataset, goldgate.load(builds[-1].artifacts["run.jsonl"]))
    alerts = dataset.run_query("SELECT * FROM evals.regression_alerts WHERE scope = 'category'")
    regressed = {
        group["name"]: (group["baseline"], group["candidate"]) for group in verdict["categories"] if group["regressed"]
    }
    assert regressed
    assert {
        group["name"]: pytest.approx((group["baseline_pass_rate"], group["pass_rate"])) for group in alerts
    } == regressed
