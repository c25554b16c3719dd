"""The pytest plugin, tested by running pytest in a subprocess."""

import os
import re
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import goldgate
from tests.support.project import make_chat_response, make_error_response, wait_until

PYTEST = [sys.executable, "-m", "pytest", "-p", "goldgate.pytest_plugin", "--junitxml=junit.xml", "-W", "error"]
XDIST = ["-p", "xdist.plugin", "-n", "2"]


@pytest.fixture(autouse=True)
def disable_plugin_autoload(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)


def run_pytest(*arguments):
    """Return the completed pytest process, with each test's outcome in `outcomes`."""
    completed = subprocess.run([*PYTEST, *arguments], capture_output=True, text=True, timeout=120)
    tests = ElementTree.parse("junit.xml").iter("testcase")
    completed.outcomes = {
        test.get("name"): next((element.tag for element in test if element.tag != "properties"), "passed")
        for test in tests
    }
    return completed


def write_model_suite(project, server, *texts, **keys):
    """Write a suite whose provider echoes its prompt. A case passes unless its text contains `bad`."""
    tests = [{"id": text, "vars": {"text": text}} for text in texts]
    checks = [{"type": "not-contains", "value": "bad"}]
    project.write_suite(providers=[server.model()], tests=tests, checks=checks, **keys)


def pop_prompts(server):
    prompts = sorted(request.prompt for request in server.requests)
    server.requests = []
    return prompts


@pytest.mark.slow
def test_each_case_is_a_test_of_one_concurrent_stored_run(project, server):
    write_model_suite(project, server, "one", "bad", "three")
    test = "{vars: {prompt: Hi there!}, assert: [{type: contains, value: Hi}]}"
    project.write("more/other.yaml", f"providers: [echo]\ntests: [{test}]")
    project.write("test_plain.py", "def test_plain(): pass")

    def respond_after_all_requests(request):
        wait_until(lambda: len(server.requests) == 3)
        return make_chat_response(request.prompt)

    server.reply = respond_after_all_requests
    completed = run_pytest("--goldgate", "--goldgate-tag", "v8")
    passed = dict.fromkeys(["one", "three", "Hi-there", "test_plain"], "passed")
    assert (completed.returncode, completed.outcomes) == (1, passed | {"bad": "failure"})
    (run,) = goldgate.runs()
    assert (run.info.tags, run.info.selection, run.summary.overall.total) == (("v8",), goldgate.Selection(), 4)
    assert 'not-contains: contains "bad"' in completed.stdout and "Traceback" not in completed.stdout
    assert f"goldgate show {run.id} --case bad" in completed.stdout and "3 passed, 1 failed of 4" in completed.stdout


@pytest.mark.slow
def test_no_provider_is_called_without_opt_in_or_during_collection(project, server):
    write_model_suite(project, server, "one")
    project.write("test_light.py", "import sys\ndef test_light(): assert 'msgspec' not in sys.modules")
    assert run_pytest().outcomes == {"test_light": "passed"}
    assert "goldgate.yaml::one" in run_pytest("goldgate.yaml", "--collect-only", "-q").stdout
    assert run_pytest("goldgate.yaml", "--setup-plan").returncode == 0
    assert not server.requests and not goldgate.runs()


@pytest.mark.slow
def test_only_selected_cases_are_run(project, server):
    write_model_suite(project, server, "one", "one-more", "bad", "four", evaluateOptions={"cache": False})
    assert run_pytest("--goldgate", "-k", "bad or four").outcomes == {"bad": "failure", "four": "passed"}
    assert pop_prompts(server) == ["bad", "four"]
    assert run_pytest("--goldgate", "--lf").outcomes == {"bad": "failure"}
    assert pop_prompts(server) == ["bad"]
    assert run_pytest("goldgate.yaml::one").outcomes == {"one": "passed"}
    assert pop_prompts(server) == ["one"]
    project.write("conftest.py", "def pytest_collection_modifyitems(items): items[-1].add_marker('skip')")
    assert run_pytest("goldgate.yaml").outcomes["four"] == "skipped"
    assert pop_prompts(server) == ["bad", "one", "one-more"]


@pytest.mark.slow
def test_selected_turn_runs_earlier_turns_and_duplicate_names_are_disambiguated(project):
    duplicates = [{"description": "same", "vars": {"user": text}} for text in "ab"]
    project.write_suite(prompts=None, tests=[{"id": "talk", "turns": ["a", "b", "c"]}, *duplicates])
    outcomes = run_pytest("goldgate.yaml", "-k", "talk/2 or same").outcomes
    assert [re.sub("-[0-9a-f]{8}", "", name) for name in outcomes] == ["talk/2", "same", "same"]
    assert [result.case.id for result in goldgate.load().results()][:2] == ["talk/1", "talk/2"]


@pytest.mark.slow
def test_exitfirst_stops_the_run_which_can_be_resumed(project, server):
    write_model_suite(project, server, "bad", "slow", "later", "unwanted", evaluateOptions={"maxConcurrency": 1})
    released = []
    server.script = [
        make_chat_response("bad"),
        lambda request: wait_until(lambda: released, 120) or make_chat_response(""),
    ]
    completed = run_pytest("goldgate.yaml", "-x", "-k", "not unwanted")
    released.append(True)
    assert (completed.outcomes, pop_prompts(server)) == ({"bad": "failure"}, ["bad", "slow"])
    assert goldgate.load().info.stop_kind == "interrupted"
    assert project.run(resume=True).summary.overall.passed == 2


@pytest.mark.slow
def test_xdist_workers_share_one_run(project, server):
    names = [f"case{number}" for number in range(20)]
    write_model_suite(project, server, *names, "bad", "unwanted", evaluateOptions={"cache": False})
    completed = run_pytest("--goldgate", "-k", "not unwanted", *XDIST)
    assert completed.outcomes == dict.fromkeys(names, "passed") | {"bad": "failure"}
    assert pop_prompts(server) == sorted([*names, "bad"])
    assert len(goldgate.runs()) == 1 and "20 passed, 1 failed of 21" in completed.stdout


@pytest.mark.slow
def test_trial_statuses_map_to_pytest_outcomes(project, server):
    server.reply = lambda request: (
        make_error_response(400) if request.prompt == "refused" else make_chat_response(request.prompt)
    )
    checks = {
        "fine": [{"type": "contains", "value": "fine"}],
        "refused": [{"type": "contains", "value": "x"}],
        "broken": [{"type": "not-python", "value": "1 / 0"}],
        "unchecked": [],
    }
    tests = [{"id": name, "vars": {"text": name}, "assert": case_checks} for name, case_checks in checks.items()]
    project.write_suite(providers=[server.model(), "echo"], tests=tests, writeLatestResults=False)
    completed = run_pytest("goldgate.yaml")
    assert completed.outcomes == {"fine": "passed", "refused": "failure", "broken": "error", "unchecked": "skipped"}
    assert "2 of 2 trials: scorer error" in completed.stdout and "ZeroDivisionError" in completed.stdout
    assert not goldgate.runs()
    assert run_pytest("goldgate.yaml::unchecked").outcomes == {"unchecked": "error"}


def test_invalid_suite_is_a_collection_error(project):
    project.write("goldgate.yaml", "providers: [echo]\ntests:\n  - asserts: []")
    completed = run_pytest("--goldgate")
    assert completed.returncode == 2 and "goldgate.yaml:3: unknown key `asserts`" in completed.stdout


@pytest.mark.slow
def test_stopped_run_is_a_setup_error(project, server):
    write_model_suite(project, server, "one", "two")
    server.reply = make_error_response(401)
    completed = run_pytest("goldgate.yaml")
    assert completed.outcomes == {"one": "error", "two": "error"} and "the run stopped" in completed.stdout


@pytest.mark.slow
def test_failure_after_the_last_trial_or_process_death_is_a_setup_error(project):
    project.write("hooks.py", "def afterAll(context): raise ValueError('too late')")
    project.write_suite(extensions=["file://hooks.py:afterAll"])
    completed = run_pytest("goldgate.yaml")
    assert completed.outcomes == {"hello": "error"} and "too late" in completed.stdout
    project.write("app.py", "import os\ndef call_api(prompt): os.kill(os.getppid(), 9)")
    project.write_suite(providers=["file://app.py"])
    completed = run_pytest("goldgate.yaml")
    assert completed.outcomes == {"hello": "error"} and "ended before it finished" in completed.stdout


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_run_is_interrupted_when_pytest_exits(project, server, signal_number):
    write_model_suite(project, server, "one")
    released = []
    server.reply = lambda request: wait_until(lambda: released, 120) or make_chat_response("")
    interruptible = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    environment = os.environ | {"TMPDIR": str(project.directory)}
    with subprocess.Popen(
        [*PYTEST, "--goldgate"], stdout=subprocess.DEVNULL, env=environment, **interruptible
    ) as process:
        wait_until(lambda: server.requests, 120)
        process.send_signal(signal_number)
    wait_until(lambda: goldgate.load().info.stop_reason == "It was interrupted.")
    released.append(True)
    assert process.returncode != 0
