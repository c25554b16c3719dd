"""The manual's suites, fragments and commands are run as written, with a loopback server as each model."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import goldgate
from goldgate.formats import yaml12
from tests.distribution.test_docs import CODE_BLOCK
from tests.support.project import ROOT, get_outputs, get_statuses, make_cases, make_chat_response


@pytest.fixture(autouse=True)
def redirect_vendors(monkeypatch, server):
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_API_BASE_URL"):
        monkeypatch.setenv(name, server.url)
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.setenv(name, "dummy")


def list_code_blocks(page):
    return CODE_BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))


def find_code_block(page, substring):
    return next(body for _, _, body in list_code_blocks(page) if substring in body)


def parse_yaml_block(page, substring):
    return yaml12.parse_yaml(find_code_block(page, substring))


def write_files(project, page):
    for _, name, body in list_code_blocks(page):
        if name:
            project.write(name, body)


def run_shell(script, stdin=None):
    """Run `script`, in which each line must exit with 0, and return its stdout."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command, env = ["bash", "-ec", script], os.environ | {"PATH": path}
    process = subprocess.run(command, input=stdin, capture_output=True, text=True, env=env, timeout=300)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def make_tool_call_response(name):
    call = {"id": name, "type": "function", "function": {"name": name, "arguments": '{"id": 7}'}}
    return make_chat_response(None, "tool_calls", tool_calls=[call])


def make_anthropic_response(**verdict):
    content, usage = [{"type": "text", "text": json.dumps(verdict)}], {"input_tokens": 1, "output_tokens": 1}
    return {"type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn", "usage": usage}


PASSING_RESPONSES = {
    "agents": [
        make_tool_call_response("find_order"),
        make_tool_call_response("cancel_order"),
        make_chat_response("It is cancelled."),
    ],
    "checks": [make_chat_response('{"notice_days": 30}')],
    "conversations": [make_chat_response("We will send another."), make_chat_response("Order 4417.")],
    "judges": [
        make_chat_response("Sorry. It goes out today."),
        make_anthropic_response(reasoning="Helpful.", score=5),
        make_anthropic_response(reasoning="Kind.", score="warm"),
        make_anthropic_response(**{"reason": "It does.", "pass": True, "score": 1}),
    ],
    "providers": [make_chat_response("Hello.")],
    "suites": [lambda request: make_chat_response("Lima" if "Peru" in request.prompt else "Mercury")] * 2,
}


@pytest.mark.parametrize("page", PASSING_RESPONSES)
def test_a_pages_suite_passes_on_correct_outputs(project, server, page):
    write_files(project, f"docs/guides/{page}.md")
    suite = project.directory / "goldgate.yaml"
    suite.write_text(re.sub(r"http://localhost:\d+", server.url, suite.read_text()))
    server.script = list(PASSING_RESPONSES[page])
    run = project.run()
    assert run.passed and not server.script, str(run)


def test_checks_in_code(project):
    project.write("checks.py", find_code_block("docs/guides/checks.md", "def cites_the_clause"))
    tests = [{"vars": {"clause": "a b c d e", "text": text}} for text in ("a b c d e", "a b")]
    results = project.run_results(
        tests=tests, defaultTest=parse_yaml_block("docs/guides/checks.md", "cites_the_clause")
    )
    assert [(result.status, result.verdict.score) for result in results] == [("passed", 1), ("failed", 0.7)]


def test_similarity(project, server):
    server.reply = lambda request: {"embeddings": [{"values": [3, 4]} for _ in request.json["requests"]]}
    tests = [{"vars": {"text": "a"}, "expected": "b"}]
    assert (
        project.run_result(
            tests=tests, defaultTest=parse_yaml_block("docs/guides/similarity.md", "type: similar")
        ).verdict.score
        == 1
    )


def test_providers(project, server, monkeypatch):
    monkeypatch.setenv("APP_TOKEN", "dummy")
    server.reply = lambda request: {"answer": request.json["user"]}
    (http,) = parse_yaml_block("docs/guides/providers.md", "transformResponse")["providers"]
    project.write("app.py", find_code_block("docs/guides/providers.md", "def call_api"))
    providers = [
        http | {"id": server.url},
        "file://app.py",
        *parse_yaml_block("docs/guides/providers.md", "recorded:")["providers"],
    ]
    tests = [{"vars": {"text": "hi", "user": "u", "answer_v7": "seven", "answer_v8": "eight"}}]
    assert get_outputs(project.run_results(providers=providers, tests=tests)) == ["u", "HI", "seven", "eight"]


def test_a_data_sets_columns(project):
    project.write("extraction.jsonl", {"text": "a", "answer": "a", "topic": "letters"})
    result = project.run_result(checks=[{"type": "equals"}], **parse_yaml_block("docs/guides/suites.md", "columns:"))
    assert (result.status, result.case.category) == ("passed", "letters")


def test_a_golden_set(project, server):
    write_files(project, "docs/guides/goldens.md")
    run_shell(find_code_block("docs/guides/goldens.md", "goldens import"))
    project.write("goldgate.yaml", find_code_block("docs/guides/goldens.md", "goldens: support"))
    server.reply = make_chat_response("billing")
    assert get_statuses(project.run().results()) == ["passed", "passed"]


@pytest.mark.slow
def test_the_gate_under_its_policy(project):
    tests = [{"id": "refund-1", "category": "refunds", "vars": {"text": "a"}}]
    project.write("app.py", "def call_api(prompt): return {'output': prompt, 'cost': 0.01}")
    checks = [{"type": "equals", "value": "a", "metric": "tone"}]
    project.write_suite(
        providers=["file://app.py"], tests=tests, checks=checks, **parse_yaml_block("docs/concepts/gate.md", "mustPass")
    )
    assert "PASS" in run_shell(find_code_block("docs/concepts/gate.md", "goldgate baseline"))


@pytest.mark.slow
def test_calibration_from_a_run(project, server):
    server.reply = lambda request: make_chat_response(json.dumps({"reason": "", "pass": "good-" in request.prompt}))
    texts = [f"{'good' if number % 2 else 'poor'}-{number}" for number in range(40)]
    project.run_results(
        tests=make_cases(*texts), checks=[{"type": "llm-rubric", "value": "Right.", "provider": server.model()}]
    )
    draw, *rest = find_code_block("docs/guides/calibration.md", "--draw").splitlines()
    run_shell(draw)
    rows = Path("labels.csv").read_text().splitlines()[1:]
    assert "USABLE" in run_shell("\n".join(rest), "".join("p\n" if "good-" in row else "f\n" for row in rows))
    assert {score.standing for result in project.run().results() for score in result.verdict.scores} == {"calibrated"}


def test_calibration_from_files(project):
    project.write("scores.csv", "expert,model,answer\n" + "".join(f"{n % 10},{n % 10},a {n}\n" for n in range(30)))
    names = "human", "winner", "winner_swapped"
    pairs = (dict.fromkeys(names, 1 + n % 2) | {"output_1": "a", "output_2": "b"} for n in range(30))
    project.write("pairs.jsonl", "\n".join(map(json.dumps, pairs)))
    assert run_shell(find_code_block("docs/guides/calibration.md", "scores.csv")).count("USABLE") == 2


@pytest.mark.slow
def test_pytest(project, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p goldgate.pytest_plugin")
    write_files(project, "docs/guides/pytest.md")
    run_shell(find_code_block("docs/guides/pytest.md", "--goldgate"))
    assert [run.passed for run in goldgate.runs()] == [True] * 4


@pytest.mark.slow
def test_the_readmes_first_commands_catch_a_regression():
    *setup_commands, gate, _ = find_code_block("README.md", "goldgate init").splitlines()
    stdout = run_shell("\n".join([*setup_commands, "set +e", gate, 'echo "exit $?"']))
    assert re.search(r"REGRESSION.*Category `billing` got worse.*exit 100", stdout, re.DOTALL)
