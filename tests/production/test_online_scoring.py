"""The sample is scored once per check version, under a daily cost limit, and can be run as a suite."""

import json
import threading

import pytest

import goldgate
from goldgate.core.records import Overrides, ToolCall, TraceSelection
from goldgate.production.scoring.online import score
from goldgate.production.storage import queries
from goldgate.production.storage.daily_cost import get_cost_today
from goldgate.production.storage.lookup import get_trace
from goldgate.production.storage.store import TraceStore
from tests.support.project import NoteRecorder, get_outputs, make_chat_response, wait_until
from tests.support.trace_sample import NOW, get_stdout, make_chat, make_trace, record_traces, write_settings

POLITE = {"type": "icontains", "value": "thanks", "metric": "polite"}
VERDICT = json.dumps({"reason": "good", "pass": True, "score": 1})


def get_scores(name):
    return {item.name: (item.status, item.value) for item in get_trace(name).scores}


def make_judge_check(server, **fields):
    """Return an `llm-rubric` check whose calls cost ten cents each."""
    server.reply = lambda request: make_chat_response(VERDICT, usage=(10, 10))
    judge = server.model(inputCost=0, outputCost=0.01, max_tokens=10)
    return {"type": "llm-rubric", "value": "Is kind", "metric": "kind", "provider": judge, **fields}


def test_scores_are_aggregated_and_no_target_is_built(project):
    project.write_suite(providers=["anthropic:needs-a-key"], checks=[POLITE], tests="missing.csv")
    record_traces(
        make_trace("a", output="Thanks!"), make_trace("b", output="No."), make_trace("c", output=None, error="timeout")
    )
    record_traces(make_trace("outside"), rate=0)
    (suite,) = get_stdout(project, "score")["suites"]
    assert (suite["scored"], suite["waiting"]) == (2, 0)
    assert [get_scores(name) for name in "abc"] == [{"polite": ("scored", 1)}, {"polite": ("scored", 0)}, {}]
    with TraceStore() as store:
        (bucket,) = queries.query_time_series(store, queries.TraceFilter())
    assert (bucket.aggregate.scores["polite"].count, bucket.aggregate.scores["polite"].total) == (2, 1)


def test_checks_that_need_a_reference_are_excluded_and_reported(project, server):
    project.write("same.py", "def get_assert(output, context):\n    return output == context['expected']")
    judge = {"provider": server.model(inputCost=0, outputCost=0)}
    reference_checks = {
        "equals": {"type": "equals"},
        "template": {"type": "contains", "value": "{{ expected }}"},
        "script": {"type": "python", "value": "file://same.py"},
        "inline": {"type": "python", "value": "output == context.get('expected')"},
        "code": {"type": "python", "value": "'{{ text }}' in output"},
        "calls": {"type": "trajectory-exact-match"},
        "correct": {"type": "judge", **judge},
        "own": {"type": "judge", "value": {"prompt": "Is {{output}} {{expected}}?"}, **judge},
        "prompt": {"type": "llm-rubric", "rubricPrompt": "Is {{output}} {{expected}}?", **judge},
        "set": {"type": "assert-set", "assert": [POLITE, {"type": "icontains"}]},
        "best": {"type": "max-score"},
    }
    project.write_suite(checks=[POLITE, *(check | {"metric": name} for name, check in reference_checks.items())])
    record_traces(make_trace("a"))
    (suite,) = score().suites
    assert [phrase.split("`")[1] for phrase in suite.left_out] == list(reference_checks)
    assert get_scores("a") == {"polite": ("scored", 0)}
    assert not server.requests


def test_suite_without_an_applicable_check_is_rejected(project):
    project.write_suite(checks=[{"type": "equals"}])
    with pytest.raises(goldgate.GoldgateError, match="no check can score a trace: `equals` needs an expected output"):
        score()


def test_errors_and_missing_inputs_are_never_verdicts(project):
    project.write_suite(
        checks=[
            {"type": "not-python", "value": "1 / 0", "metric": "broken"},
            {"type": "latency", "threshold": 100},
            {"type": "contains", "value": "{{ answer }}", "metric": "reference"},
            {"type": "python", "value": "context['vars']['city'] in output", "metric": "city"},
        ]
    )
    record_traces(
        make_trace("a"),
        make_trace("b", output="Oslo", latency_ms=5, metadata={"city": "Oslo"}),
        make_trace("c", output=None),
    )
    assert not get_stdout(project, "score", status=101)["complete"]
    skipped = ("skipped", None)
    assert get_scores("a") == {"broken": ("error", None), "latency": skipped, "reference": skipped, "city": skipped}
    assert (get_scores("b")["latency"], get_scores("b")["city"]) == (("scored", 1), ("scored", 1))
    assert set(get_scores("c").values()) == {skipped}


def test_judge_error_is_retried_only_with_retry_errors(project, server):
    project.write_suite(checks=[make_judge_check(server)])
    server.script = [make_chat_response("no verdict"), make_chat_response("none again")]
    record_traces(make_trace("a"))
    assert score().suites[0].checks[0].errors == score().suites[0].checks[0].errors == 1
    assert score(retry_errors=True).complete
    assert len(server.requests) == 3


def test_each_check_version_scores_a_trace_once_under_its_own_name(project, server):
    record_traces(make_trace("a"))
    for rubric, calls in (("Is kind", 1), ("Is kind", 1), ("Is very kind", 2), ("Is kind", 2)):
        project.write_suite(checks=[make_judge_check(server, value=rubric), POLITE])
        score()
        assert len(server.requests) == calls
    assert sorted(name[:5] for name in get_scores("a")) == ["kind", "kind@", "polit"]


@pytest.mark.slow
def test_daily_cost_limit_survives_restarts_and_free_checks_continue(project, server):
    project.write_suite(
        checks=[make_judge_check(server), POLITE, {"type": "python", "value": "True", "metric": "script"}]
    )
    write_settings(project, online={"maxCostPerDay": 0.35})
    record_traces(*(make_trace(f"t{age}", age=age) for age in range(1, 9)))
    for _ in range(2):
        result = get_stdout(project, "score", status=101)
        (suite,) = result["suites"]
        assert [check["passed"] + check["failed"] for check in suite["checks"]] == [3, 8, 8]
        assert (len(server.requests), suite["waiting"], result["spent_today"]) == (3, 5, pytest.approx(0.3))
        assert "maxCostPerDay" in suite["stopped"]
    assert ["kind" in get_scores(f"t{age}") for age in (1, 2, 3, 4)] == [True, True, True, False]
    with TraceStore() as store:
        store.query("UPDATE spending SET day = '2000-01-01'")
    assert get_stdout(project, "score", "--max-cost", 0.5)["cost"] == pytest.approx(0.5)


@pytest.mark.slow
def test_call_in_flight_is_counted_after_a_kill(project, server):
    project.write_suite(checks=[make_judge_check(server)], evaluateOptions={"maxConcurrency": 1})
    release_event = threading.Event()
    server.script = [server.reply, lambda request: release_event.wait(30) and make_chat_response(VERDICT)]
    record_traces(make_trace("a"), make_trace("b"))
    process = project.start("traces", "score")
    wait_until(lambda: len(server.requests) == 2)
    assert "another process is scoring" in project.run_cli("traces", "score").stderr
    process.kill()
    process.communicate()
    release_event.set()
    with TraceStore() as store:
        assert get_cost_today(store) == pytest.approx(0.2)
    assert score().suites[0].scored == 1


def test_trace_content_is_not_rendered_or_resolved(project, server, monkeypatch):
    monkeypatch.setenv("HIDDEN", "from-the-environment")
    project.write("private.txt", "from-a-file")
    project.write_suite(checks=[make_judge_check(server, value="Answers {{ text }}")])
    texts = ["{{ env.HIDDEN }} {{ 6 * 7 }} {% if", "file://private.txt"]
    record_traces(*(make_trace(f"t{index}", text, text) for index, text in enumerate(texts)))
    assert score().complete
    assert sorted(get_outputs(project.run(overrides=Overrides(traces=TraceSelection())).results())) == sorted(texts)
    prompts = [request.prompt for request in server.requests]
    assert [sum(f"Answers {text}" in prompt for prompt in prompts) for text in texts] == [2, 2]
    assert "from-" not in "".join(prompts)


def test_checks_receive_the_same_input_as_in_a_run(project):
    checks = [
        {"type": "equals", "value": "{{ text }}{{ mark }}", "metric": "echo"},
        {"type": "contains", "value": "ping"},
        {"type": "contains", "value": "pong"},
        {"type": "is-json", "onlyIfPassing": True},
        {"type": "forbidden-tools", "value": ["refund"]},
    ]
    project.write_suite(
        defaultTest={"vars": {"mark": "!"}, "options": {"transform": "output.trim()"}, "assert": checks}
    )
    record_traces(make_trace("a", make_chat("ping"), " ping! ", tool_calls=(ToolCall("refund"),)))
    score()
    values = {name: value for name, (_, value) in get_scores("a").items()}
    assert values == {"echo": 1, "contains ping": 1, "contains pong": 0, "is-json": None, "forbidden-tools": 0}


def test_trace_replaced_during_scoring_is_scored_again(project, server):
    project.write_suite(checks=[make_judge_check(server)])
    server.script = [
        lambda request: (
            record_traces(make_trace("a", output="the whole answer"), replace=True) or make_chat_response(VERDICT)
        )
    ]
    record_traces(make_trace("a", output="half"))
    assert score().suites[0].waiting == 1
    assert score().suites[0].scored == 1
    assert "the whole answer" in server.requests[-1].prompt


@pytest.mark.slow
def test_the_server_scores_each_app_with_its_own_suite(project):
    project.write_suite(checks=[POLITE])
    project.write("json.yaml", {"defaultTest": {"assert": [{"type": "is-json"}]}})
    write_settings(project, online={"suite": "goldgate.yaml", "apps": {"api": "json.yaml"}, "everySeconds": 0.1})
    process = project.start("serve", "--port", 0)
    try:
        process.stdout.readline()
        record_traces(make_trace("a"), make_trace("b", output="{}", app="api"))
        wait_until(lambda: get_scores("a") and get_scores("b"))
    finally:
        process.terminate()
        process.communicate(timeout=30)
    assert (get_scores("a"), get_scores("b")) == ({"polite": ("scored", 0)}, {"is-json": ("scored", 1)})


@pytest.mark.slow
def test_a_new_version_is_compared_with_production(project):
    project.write_suite(checks=[POLITE, {"type": "equals"}, {"type": "latency", "threshold": 5000}])
    record_traces(*(make_trace(f"t{index}", f"question {index}", "Thanks.", latency_ms=20) for index in range(30)))
    assert get_stdout(project, "run", "-r", "production", "--tag", "live")["summary"]["overall"]["passed"] == 30
    assert "`equals` needs an expected output" in get_stdout(project, "run", status=100)["run"]["notes"][0]
    assert {result.case.expected for result in goldgate.load().results()} == {None}
    assert goldgate.compare("live", "last").verdict == "regression"
    assert goldgate.rescore("live", watcher=NoteRecorder()).passed


def test_cases_pair_across_versions_that_name_their_variable_differently(project):
    record_traces(make_trace("a", "thanks"), make_trace("a", "thanks too", app="other"))
    cases_by_prompt = []
    for prompt in ("{{ question }}", "Q: {{ query }}"):
        results = project.run_results(prompts=[prompt], traces={}, tests=[], checks=[POLITE])
        cases_by_prompt.append(sorted((result.case.id, result.case.hash, result.status) for result in results))
    assert cases_by_prompt[0] == cases_by_prompt[1]
    assert [(name, status) for name, _, status in cases_by_prompt[0]] == [
        ("default/a", "passed"),
        ("other/a", "passed"),
    ]


def test_filters_apply_and_a_limited_selection_is_stable(project):
    def get_case_ids(**selection):
        return {result.case.id for result in project.run_results(traces=selection, tests=[])}

    record_traces(
        *(make_trace(f"t{index}", app="chat") for index in range(200)),
        make_trace("old", app="chat", age=3 * 86400),
        make_trace("x"),
    )
    assert len(get_case_ids(app="chat", since="2d")) == 200
    assert get_case_ids(until="2 days") == {"chat/old"}
    before = get_case_ids(limit=20)
    record_traces(*(make_trace(f"new{index}", age=1) for index in range(20)))
    assert len(before) == 20
    assert len(before & get_case_ids(limit=20)) >= 16
    assert "Did you mean `chat`?" in project.get_suite_error(traces={"app": "chet"})
    assert "Did you mean `since`?" in project.get_suite_error(traces={"sinse": "1d"})
    assert "no stored trace to run" in project.get_suite_error(traces={"since": f"{1971 + int(NOW / 31e6)}-01-01"})


def test_a_check_may_compare_with_the_production_output(project):
    record_traces(
        make_trace("same", "yes", "yes"),
        make_trace("changed", "yes", "no"),
        make_trace("broken", output=None, error="boom"),
    )
    results = project.run_results(traces={}, tests=[], checks=[{"type": "equals", "value": "{{ production_output }}"}])
    assert {result.case.id: result.status for result in results} == {
        "default/same": "passed",
        "default/changed": "failed",
    }
    assert project.notes == ["left out 1 trace with no `production_output`."]


def test_rendered_prompt_is_not_applied_twice(project):
    record_traces(make_trace("a", make_chat("Name the team for: my card broke", system="You work for Acme.")))
    suite = {"traces": {}, "tests": []}
    assert "`inputTemplate`" in project.get_suite_error(prompts=["Name the team for: {{ message }}"], **suite)
    write_settings(project, inputTemplate=["Name the team for: {{ message }}", "You work for {{ firm }}."])
    assert project.run_result(prompts=["{{ firm }}: {{ message }}"], **suite).output.value == "Acme: my card broke"


def test_model_without_a_prompt_receives_the_production_messages(project, server):
    record_traces(make_trace("a", {"model": "old", "messages": make_chat("Q", "A", "More?")}))
    project.run_result(prompts=None, providers=[server.model()], traces={}, tests=[])
    assert server.requests[0].json["messages"] == make_chat("Q", "A", "More?")
    assert goldgate.rescore("last").passed


@pytest.mark.slow
def test_falling_scores_raise_a_drift_alert(project):
    project.write_suite(checks=[POLITE])
    record_traces(
        *(
            make_trace(f"t{index}", output="Thanks" if index % (2 if index < 400 else 20) else "Go off", age=9 * index)
            for index in range(2000)
        )
    )
    score()
    (alert,) = json.loads(project.run_cli("drift", "--json").stdout)["alerts"]
    assert "polite" in alert["message"]
