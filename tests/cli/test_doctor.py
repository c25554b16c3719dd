"""`goldgate doctor` reports what would stop a run, with a fix, and makes no paid call."""

# ruff: noqa: F811
import json
import os
import subprocess
import sys

import pytest
from google.rpc import code_pb2

from goldgate import GoldgateError
from goldgate.cli.diagnostics import run_diagnostics
from goldgate.gcp.credentials import is_emulator, load_credentials
from tests.support.monitoring_fake import cloud  # noqa: F401
from tests.support.project import UNREACHABLE_URL, make_cases, make_error_response
from tests.support.vertex_fake import make_judge_check, vertex  # noqa: F401


def collect_problems(diagnostics):
    return {
        diagnostic.name: f"{diagnostic.found}. {diagnostic.remedy}" for diagnostic in diagnostics if not diagnostic.ok
    }


def test_every_api_key_and_endpoint_is_checked_with_a_free_request(project, server):
    def respond(request):
        is_wrong_key = "sk-wrong" in request.headers.get("authorization", "")
        return make_error_response(401, "Incorrect API key: sk-wrong-12345") if is_wrong_key else {}

    server.reply = respond
    providers = [
        server.model("openai:good"),
        server.model("openai:wrong", apiKey="sk-wrong-12345"),
        server.model("google:gemini-2.5-flash"),
        server.model("azure:deployed"),
        {"id": "anthropic:keyless", "config": {"apiKeyEnvar": "TEAM_KEY"}},
        {"id": f"{UNREACHABLE_URL}/chat", "config": {"body": "{{prompt}}"}},
    ]
    project.write_suite(
        providers=providers, checks=[{"type": "llm-rubric", "value": "x", "provider": server.model("anthropic:judge")}]
    )
    completed = project.run_cli("doctor", "--json")
    diagnostics = {diagnostic["name"]: diagnostic for diagnostic in json.loads(completed.stdout)["checks"]}
    assert (completed.returncode, len(diagnostics)) == (1, 8)
    assert {name for name, diagnostic in diagnostics.items() if not diagnostic["ok"]} == {
        "Model wrong",
        "Model keyless",
        f"Application {UNREACHABLE_URL}",
    }
    assert all(diagnostic["ok"] or diagnostic["remedy"] for diagnostic in diagnostics.values())
    assert "Export TEAM_KEY" in diagnostics["Model keyless"]["remedy"]
    assert "sk-wrong" not in completed.stdout
    assert {(request.method, request.path.partition("?")[0]) for request in server.requests} == {
        ("GET", "/models"),
        ("GET", "/v1/models"),
        ("GET", "/openai/models"),
        ("POST", "/v1beta/models/gemini-2.5-flash:countTokens"),
    }
    assert not (project.directory / ".goldgate").exists()


def test_application_endpoint_receives_no_prompt(project, server):
    project.write_suite(providers=[{"id": f"{server.url}/chat", "config": {"body": "{{prompt}}"}}])
    completed = project.run_cli("doctor")
    assert (completed.returncode, server.requests) == (0, [])
    assert f"ok       Application {server.url}: can be reached" in completed.stdout


def test_missing_node_invalid_suite_and_missing_suite_are_reported(project, monkeypatch):
    assert "goldgate init" in collect_problems(run_diagnostics())["Suite"]
    monkeypatch.setenv("GOLDGATE_NODE", "absent")
    project.write_suite(checks=[{"type": "javascript", "value": "(() => true)()"}])
    project.write("other.yaml", "providers: [")
    node_problem, syntax_problem = collect_problems(run_diagnostics("goldgate.yaml", "other.yaml")).values()
    assert "Install Node.js 26" in node_problem
    assert "other.yaml" in syntax_problem


@pytest.mark.slow
def test_google_services_are_checked_only_when_used(project, vertex, cloud):
    project.write_suite()
    script = "import sys; from goldgate.cli.diagnostics import run_diagnostics\n"
    script += "assert len(run_diagnostics()) == 1; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not [name for name in imported if name.startswith(("google.auth", "google.cloud.", "grpc"))]
    assert vertex.requests == cloud.calls == []

    project.write_suite(tests=make_cases("5"), checks=make_judge_check("fluency"))
    project.write("production.goldgate.yaml", "monitoring: {project: acme-evals}")
    assert [(diagnostic.name, diagnostic.ok) for diagnostic in run_diagnostics()[1:]] == [
        ("Vertex AI evaluation", True),
        ("Cloud Monitoring", True),
    ]
    assert [request.json for request in vertex.requests] == [{}]
    assert not cloud.newest


def test_missing_iam_roles_are_reported(vertex, cloud):
    vertex.reply = make_error_response(403, "Permission denied")
    cloud.script = [code_pb2.PERMISSION_DENIED]
    diagnostics = collect_problems(run_diagnostics(services=["vertex", "monitoring"]))
    assert "roles/aiplatform.user" in diagnostics["Vertex AI evaluation"]
    assert "roles/monitoring.metricWriter" in diagnostics["Cloud Monitoring"]


@pytest.mark.slow
def test_unreachable_services_are_reported(project):
    env = dict.fromkeys(("GOLDGATE_MONITORING_ENDPOINT", "GOLDGATE_BIGQUERY_ENDPOINT"), UNREACHABLE_URL)
    env |= {"GOOGLE_CLOUD_PROJECT": "acme-evals", "GOLDGATE_BIGQUERY_RETRY_SECONDS": "0"}
    completed = project.run_cli("doctor", "--google", env=env)
    assert completed.returncode == 1
    assert [line.split()[1] for line in completed.stdout.splitlines()[::2]] == ["Vertex", "BigQuery", "Cloud"]
    assert completed.stdout.count("PROBLEM") == 3


@pytest.mark.slow
def test_missing_gcp_extra_is_reported_and_dry_run_works(project):
    project.write("bare/sitecustomize.py", "import sys\nsys.modules['google'] = None")
    env = {"PYTHONPATH": os.pathsep.join([str(project.directory / "bare"), *sys.path]), "GOOGLE_CLOUD_PROJECT": "p"}
    project.write_suite(tests=make_cases("5"), checks=make_judge_check("fluency"))
    assert project.run_cli("monitoring", "init", "--dry-run", env=env).returncode == 0
    for command in (["run"], ["monitoring", "init"], ["doctor", "--monitoring"]):
        completed = project.run_cli(*command, env=env)
        assert completed.returncode == 1
        assert "needs the `gcp` extra" in completed.stdout + completed.stderr


def test_credentials_are_not_loaded_for_an_emulator(project, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "absent.json")
    assert all(map(is_emulator, ["localhost:9", "https://127.0.0.2", "[::1]:9", "http://emulator:9050"]))
    assert not any(map(is_emulator, [None, "monitoring.googleapis.com:443", "https://localhost.example.com"]))
    assert load_credentials({}, UNREACHABLE_URL)[0].token is None
    assert load_credentials({"GOOGLE_OAUTH_ACCESS_TOKEN": "dummy"})[0].token == "dummy"
    with pytest.raises(GoldgateError, match="gcloud auth application-default login"):
        load_credentials({})
