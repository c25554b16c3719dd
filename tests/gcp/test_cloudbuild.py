"""The files of `init --ci cloudbuild` match Google's schemas, and their scripts behave as documented."""

# ruff: noqa: F811
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from goldgate.gcp.bigquery.setup import init_dataset
from tests.support.bigquery_emulator import PROJECT, dataset, emulator  # noqa: F401
from tests.support.cloudbuild import REPOSITORY, run_build, run_setup_script
from tests.support.monitoring_fake import cloud  # noqa: F401
from tests.support.project import UNREACHABLE_URL

SUITE = """
    prompts: [file://texts/ask.txt]
    providers:
      - anthropic:claude-sonnet-5
      - id: "https://{{ env.EVAL_ENVIRONMENT }}.invalid/chat"
        config: {headers: {Authorization: "Bearer {{ env.APP_TOKEN }}"}}
    # openai:gpt-4.1-mini was more expensive
    dataset: data/rows.csv
    defaultTest: {assert: [{type: vertex-bleu}]}
"""


def find_calls(calls, *prefix):
    return [call for call in calls if tuple(call["command"][: len(prefix)]) == prefix]


def collect_grants(calls):
    grants = set()
    for command in (call["command"] for call in calls if "add-iam-policy-binding" in call["command"]):
        resource = command[command.index("add-iam-policy-binding") + 1].partition("@")[0]
        grants.add(
            (re.search(r":goldgate-(\w+)@", command[-2])[1], command[-1].removeprefix("--role=roles/"), resource)
        )
    return grants


@pytest.mark.slow
def test_generated_files_match_googles_schemas_and_grant_minimal_roles(project):
    from google.cloud import scheduler_v1
    from google.cloud.devtools import cloudbuild_v1

    project.write("goldgate.yaml", SUITE)
    process = project.run_cli("init", "--ci", "cloudbuild", "--secret", "EXTRA")
    assert "Export GOLDGATE_SOURCE, ANTHROPIC_API_KEY, APP_TOKEN, EXTRA," in process.stdout, process.stderr
    assert "same system" not in process.stdout
    checker = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.cloudbuild", "cloudbuild.yaml"]
    assert subprocess.run(checker, capture_output=True).returncode == 0
    build = cloudbuild_v1.Build.from_json(json.dumps(yaml.safe_load(Path("cloudbuild.yaml").read_text())))
    secrets = {secret.env: f"value of {secret.env}" for secret in build.available_secrets.secret_manager}
    assert sorted(name for step in build.steps for name in step.secret_env) == sorted(secrets)

    process, calls = run_setup_script(project, BRANCH="trunk", **secrets)
    assert process.returncode == 0, process.stderr
    assert {call["command"][3]: call["file"] for call in find_calls(calls, "gcloud", "secrets", "create")} == secrets
    assert not any("value of" in word for call in calls for word in call["command"])
    files = [call["file"] for call in find_calls(calls, "gcloud", "builds", "triggers", "import")]
    change, weekly, baseline = (
        cloudbuild_v1.BuildTrigger.from_json(json.dumps(yaml.safe_load(content))) for content in files
    )
    assert "${" not in "".join(files)
    assert (change.repository_event_config.repository, change.filename) == (REPOSITORY, "cloudbuild.yaml")
    assert change.repository_event_config.pull_request.branch == "^trunk$"
    assert {"**/prompts/**", "**/tools/**", "**/goldens/**", "texts/ask.txt", "data/rows.csv"} < {
        *change.included_files
    }
    assert weekly.source_to_build.ref == baseline.source_to_build.ref == "refs/heads/trunk"
    assert (weekly.substitutions["_ENVIRONMENT"], weekly.substitutions["_CACHE"]) == ("production", "--no-cache")
    assert all({*trigger.substitutions} < {*build.substitutions} for trigger in (change, weekly, baseline))
    (created,) = find_calls(calls, "curl")
    job = scheduler_v1.Job.from_json(created["file"])
    assert job.http_target.uri.endswith("/v1/projects/acme-evals/locations/europe-west1/triggers/dummy-id:run")
    assert job.http_target.oauth_token.service_account_email.startswith("goldgate-scheduler@acme-evals.")
    assert "POST" in created["command"]
    project_roles = "logging.logWriter", "bigquery.jobUser", "monitoring.metricWriter", "aiplatform.user"
    assert collect_grants(calls) == {
        *(("build", role, "acme-evals") for role in project_roles),
        *(("build", "secretmanager.secretAccessor", name) for name in secrets),
        ("build", "storage.objectCreator", "gs://acme-evals-goldgate"),
        ("build", "storage.objectViewer", "gs://acme-evals-goldgate"),
        ("scheduler", "cloudbuild.builds.editor", "acme-evals"),
        ("scheduler", "iam.serviceAccountUser", "goldgate-build"),
    }
    assert "ON SCHEMA `acme-evals.evals`" in find_calls(calls, "bq")[0]["command"][-1]


@pytest.mark.slow
def test_setup_script_is_idempotent_and_stops_early_on_invalid_input(project):
    assert "same system" in project.run_cli("init", "--ci", "cloudbuild").stdout
    process, calls = run_setup_script(project, EVERYTHING_EXISTS="1")
    assert process.returncode == 0
    assert not any("create" in call["command"] for call in calls)
    assert "PATCH" in find_calls(calls, "curl")[0]["command"]
    assert "aiplatform.user" not in {role for _, role, _ in collect_grants(calls)}

    process, calls = run_setup_script(project)
    assert process.returncode == 1
    assert "Export its value as GOLDGATE_SOURCE" in process.stderr
    assert not collect_grants(calls)
    process, calls = run_setup_script(project, "acme/app")
    assert (process.returncode, calls) == (1, [])


APP = """
    import os

    def call_api(prompt, options, context):
        return "wrong" if os.environ["EVAL_ENVIRONMENT"] == "production" else "right"
"""


def test_builds_fail_without_a_baseline_or_a_pass_and_upload_the_report(project, cloud, dataset):
    def run_trigger(trigger, **options):
        return run_build(project, trigger, project_id=PROJECT, **options)

    project.write("app.py", APP)
    project.write_suite(providers=["file://app.py"], checks=[{"type": "equals", "value": "right"}])
    project.run_cli("init", "--ci", "cloudbuild")
    init_dataset()
    for untrusted_event in ({"BRANCH_NAME": "main", "_PR_NUMBER": "7"}, {"BRANCH_NAME": "feature"}):
        rejected = run_trigger("baseline", **untrusted_event)
        assert (rejected.exit_code, "can record the baseline" in rejected.log) == (1, True)

    first = run_trigger("change")
    assert first.exit_code == 101, first.log
    assert "run the trigger goldgate-baseline" in first.log
    assert json.loads(first.artifacts["verdict.json"].read_text())["verdict"] == "inconclusive"

    recorded = run_trigger("baseline")
    assert recorded.exit_code == 0, recorded.log
    weekly = run_trigger("weekly")
    assert weekly.exit_code == 100, weekly.log
    assert "REGRESSION" in weekly.artifacts["report.html"].read_text().upper()
    assert list(cloud.get_values("eval/regression", tag="production").values()) == [1]

    unpublished = run_trigger(
        "change", _BASELINE=str(recorded.artifacts["run.jsonl"]), env={"GOLDGATE_BIGQUERY_ENDPOINT": UNREACHABLE_URL}
    )
    assert (unpublished.exit_code, "was not published" in unpublished.log) == (1, True)
    assert {"report.html", "verdict.json", "run.jsonl"} < unpublished.artifacts.keys()


def test_trigger_watches_included_files_and_files_named_without_a_prefix(project):
    project.write("common/checks.yaml", "polite: {type: contains, value: please}")
    project.write("texts/ask.txt", "Say {{text}}")
    project.write("pack/rules.md", "Be brief.")
    checks = [{"$ref": "common/checks.yaml#/polite"}]
    project.write_suite(
        prompts=["texts/ask.txt"], versions={"promptFiles": ["pack/*.md"], "system": "v1.2"}, checks=checks
    )
    project.run_cli("init", "--ci", "cloudbuild")
    watched = yaml.safe_load(Path(".cloudbuild/goldgate/change.yaml").read_text())["includedFiles"]
    assert {"common/checks.yaml", "texts/ask.txt", "pack/*.md"} < {*watched}
    assert "v1.2" not in watched


@pytest.mark.slow
def test_existing_build_file_is_not_modified(project):
    project.write("cloudbuild.yaml", "steps: []\n")
    assert project.run_cli("init", "my evals", "--ci", "cloudbuild").returncode == 0
    assert Path("cloudbuild.yaml").read_text() == "steps: []\n"
    assert "goldgate gate 'my evals' --baseline" in Path("cloudbuild.goldgate.yaml").read_text()
    trigger = yaml.safe_load(Path(".cloudbuild/goldgate/change.yaml").read_text())
    assert trigger["filename"] == "cloudbuild.goldgate.yaml"
    assert "my evals/**" in trigger["includedFiles"]
    assert project.run_cli("validate", ".").returncode == 0  # none of the files is discovered as a suite
    assert "already exists, and nothing was written" in project.run_cli("init", "--ci", "cloudbuild").stderr


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [(["--secret", "KEY=sk-hidden"], "never the value"), (["../x"], "root of the repository"), (["$(x)"], "be named")],
)
@pytest.mark.slow
def test_invalid_build_arguments_are_rejected(project, arguments, expected_message):
    process = project.run_cli("init", "--ci", "cloudbuild", *arguments)
    assert process.returncode == 1
    assert expected_message in process.stderr
    assert "sk-hidden" not in process.stderr
    assert not list(project.directory.iterdir())


def test_dataset_in_another_project_is_rejected(project):
    env = {"GOLDGATE_BIGQUERY_DATASET": "analytics.evals", "GOOGLE_CLOUD_PROJECT": "builds"}
    process = project.run_cli("init", "--ci", "cloudbuild", env=env)
    assert (process.returncode, "`analytics.evals` may be in another" in process.stderr) == (1, True)
    assert list(project.directory.iterdir()) == []
    assert (
        project.run_cli("init", "--ci", "cloudbuild", env=env | {"GOOGLE_CLOUD_PROJECT": "analytics"}).returncode == 0
    )
