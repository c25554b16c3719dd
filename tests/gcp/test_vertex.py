"""Vertex AI's metrics and judges as checks, through Google's client and against a fake that uses its protos."""

# ruff: noqa: F811
import csv
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import goldgate
from tests.support.project import (
    MockResponse,
    get_statuses,
    make_cases,
    make_error_response,
    make_numbered_cases,
    wait_until,
)
from tests.support.vertex_fake import make_judge_check, vertex  # noqa: F401

FIND = {"name": "find", "arguments": {"id": 7, "exact": True}}
CANCEL = {"name": "cancel", "arguments": {"id": 7}}


def get_score_values(result):
    return [score.value for score in result.verdict.scores]


def get_expected_status(score):
    if score is None:
        return "scorer_error"
    return "passed" if score >= 0.75 else "failed"


def get_judge_variables(request):
    metric_input = request.pointwise_metric_input or request.pairwise_metric_input
    return json.loads(metric_input.instance.json_instance)


def test_text_metrics_are_batched_and_cached(project, vertex):
    tests = [
        {"vars": {"text": f"the cat sat on mat {n}"}, "expected": f"the cat sat on mat {n % 2}"} for n in range(128)
    ]
    rouge = {"type": "vertex-rouge", "config": {"rougeType": "rouge1", "useStemmer": True}}
    results = project.run_results(
        tests=tests, checks=[{"type": "vertex-exact-match"}, {"type": "vertex-bleu"}, {"type": "sacrebleu"}, rouge]
    )
    assert get_statuses(results) == ["passed"] * 2 + ["failed"] * 126
    exact, bleu, builtin_bleu, rouge = get_score_values(results[5])
    assert (exact, bleu, rouge) == (0, pytest.approx(builtin_bleu), pytest.approx(5 / 6))
    request_count = len(vertex.requests)
    assert request_count <= 48  # 6 on an idle machine, for 384 scores
    assert vertex.requests[0].path.startswith("/v1beta1/projects/acme-evals/locations/us-central1:evaluateInstances")
    assert not any("authorization" in request.headers for request in vertex.requests)
    assert next(request for request in vertex.parsed if request.rouge_input).rouge_input.metric_spec.use_stemmer
    assert [get_score_values(result) for result in project.run().results()] == [
        get_score_values(result) for result in results
    ]
    assert len(vertex.requests) == request_count


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ([{"name": "find", "arguments": {"exact": True, "id": 7}}, CANCEL], [FIND, CANCEL]),
        ([CANCEL, FIND, {"name": "log"}], [FIND, CANCEL]),
        ([FIND | {"arguments": {"id": 8, "exact": True}}], [FIND, CANCEL]),
        ([], [FIND]),
        ([FIND], []),
        ([], []),
    ],
)
@pytest.mark.slow
def test_tool_metrics_agree_with_the_builtin_scorers(project, vertex, actual, expected):
    names = [
        f"trajectory-{name}" for name in ("exact-match", "in-order-match", "any-order-match", "precision", "recall")
    ]
    names += ["tool-call-valid", "tool-name-match", "tool-parameter-kv-match", "tool-parameter-key-match"]
    names = (
        names[:-2] if actual[:1] == [CANCEL] else names
    )  # Google does not say how it scores another tool's parameters
    checks = [{"type": name} for name in names] + [{"type": "trajectory-single-tool-use", "value": "cancel"}]
    project.write(
        "rows.jsonl", json.dumps({"prompt": "x", "output": {"tool_calls": actual}, "expected_tool_calls": expected})
    )
    vertex_checks = [check | {"type": f"vertex-{check['type']}"} for check in checks]
    scores = get_score_values(
        project.run_result(prompts=None, providers=["recorded"], dataset="rows.jsonl", checks=checks + vertex_checks)
    )
    assert scores[len(checks) :] == pytest.approx(scores[: len(checks)])
    if actual:
        assert len(vertex.requests) == (len(checks) if expected else 2)
    else:
        assert vertex.requests == []


def test_expected_call_without_arguments_matches_any_arguments(project, vertex):
    checks = [{"type": "vertex-trajectory-exact-match", "value": ["find", CANCEL]}]
    texts = (json.dumps([FIND, CANCEL]), json.dumps([FIND, CANCEL | {"arguments": {"id": 1}}]))
    assert get_statuses(project.run_results(tests=make_cases(*texts), checks=checks)) == ["passed", "failed"]


def test_invalid_instance_fails_only_its_own_score_and_is_not_cached(project, vertex):
    checks = [{"type": "not-vertex-exact-match", "value": "a"}]
    results = project.run_results(tests=make_cases("a", "REFUSE", "UNSCORED", "b"), checks=checks)
    assert get_statuses(results) == ["failed", "scorer_error", "scorer_error", "passed"]
    assert "HTTP 400: This instance is not accepted" in results[1].verdict.reason
    vertex.parsed.clear()
    project.run()
    predictions = {instance.prediction for request in vertex.parsed for instance in request.exact_match_input.instances}
    assert predictions == {"REFUSE", "UNSCORED"}


def test_empty_output_fails_without_a_request(project, vertex):
    result = project.run_result(
        tests=make_cases(" "), checks=[{"type": "vertex-bleu", "value": "a"}, *make_judge_check("safety")]
    )
    assert (result.status, get_score_values(result), vertex.requests) == ("failed", [0, 0], [])


@pytest.mark.parametrize(
    ("name", "ratings", "scores"),
    [
        ("fluency", "5 4 3 1", [1, 0.75, 0.5, 0]),
        ("safety", "1 0 2 none", [1, 0, None, None]),
        ("verbosity", "0 -2 1", [1, 0, 0.5]),
        ("general_quality_v1", "0.8 0 BROKEN none", [0.8, 0, None, None]),
    ],
)
def test_rating_is_normalized_from_its_scale_or_is_an_error(project, vertex, name, ratings, scores):
    results = project.run_results(tests=make_cases(*ratings.split()), checks=make_judge_check(name))
    assert [get_score_values(result)[0] for result in results] == pytest.approx(scores)
    assert get_statuses(results) == list(map(get_expected_status, scores))
    project.run()
    assert len(vertex.requests) == len(scores) + scores.count(None)
    if name == "general_quality_v1":
        assert results[0].verdict.scores[0].reason == "meets 1 of 2 rubrics; not: is brief"
        assert "rubric generation failed" in results[2].verdict.reason


def test_vertex_checks_on_unreported_tool_calls_are_scorer_errors(project, vertex):
    checks = [
        {"type": "vertex-trajectory-exact-match", "value": []},
        {"type": "not-vertex-trajectory-single-tool-use", "value": "refund"},
        {"type": "not-vertex-tool-call-valid"},
        *make_judge_check("tool_use_quality_v1"),
    ]
    assert get_score_values(project.run_result(checks=checks)) == [None] * 4


def test_every_prebuilt_judge_is_accepted_and_uses_the_sdk_prompt(project, vertex):
    from vertexai.evaluation import MetricPromptTemplateExamples

    from goldgate.gcp.vertex.catalog import list_managed_metrics

    names = MetricPromptTemplateExamples.list_example_metric_names()
    checks = [
        {"type": "preferred-to", "value": "x", "provider": f"vertex:{name}"}
        if "pairwise" in name
        else make_judge_check(name)[0]
        for name in [*names, *list_managed_metrics()]
    ]
    project.write("app.py", "def call_api(prompt):\n    return {'output': prompt, 'tool_calls': []}")
    tests = [{"vars": {"text": "1", "context": "c"}, "expected": "e"}]
    result = project.run_result(providers=["file://app.py"], tests=tests, checks=checks)
    assert None not in get_score_values(result)
    specs = [(request.pointwise_metric_input or request.pairwise_metric_input).metric_spec for request in vertex.parsed]
    assert {spec.metric_prompt_template for spec in specs} - {""} == set(
        map(MetricPromptTemplateExamples.get_prompt_template, names)
    )
    instances = {
        request.metrics[0].predefined_metric_spec.metric_spec_name: request.instance
        for request in vertex.parsed
        if request.metrics
    }
    assert instances["grounding_v1"].other_data.map_instance["context"].text == "c"
    assert instances["final_response_match_v2"].reference.contents.contents[0].parts[0].text == "e"


def test_custom_template_receives_only_its_placeholders(project, vertex):
    project.write("tone.yaml", {"template": '{audience} {response} {reference} {"a": 1}', "scale": [0, 10]})
    provider = {"id": "vertex:gemini-2.5-pro", "config": {"samples": 2, "region": "eu", "projectId": "other"}}
    tests = [{"vars": {"text": "8", "audience": {"age": 9}, "secret": "s"}, "expected": 9}]
    project.write_suite(tests=tests, checks=make_judge_check("file://tone.yaml", provider=provider, threshold=0.9))
    assert [(result.status, get_score_values(result)) for result in project.run(repeat=2).results()] == [
        ("failed", [0.8])
    ] * 2
    first, _ = vertex.parsed  # each repeat is a separate request
    assert get_judge_variables(first) == {"audience": '{"age":9}', "reference": "9", "response": "8"}
    assert (
        first.autorater_config.autorater_model == "projects/other/locations/eu/publishers/google/models/gemini-2.5-pro"
    )
    assert first.autorater_config.sampling_count == 2


def test_judges_receive_earlier_turns_and_tool_calls(project, vertex):
    turns = [{"vars": {"text": "first 5"}}, {"vars": {"text": "second 1"}}]
    project.write(
        "app.py", f"def call_api(prompt, options, context):\n    return dict(output='1', tool_calls=[{FIND}])"
    )
    checks = make_judge_check("multi_turn_safety") + make_judge_check("multi_turn_general_quality_v1")
    assert (
        get_statuses(project.run_results(providers=["file://app.py"], tests=[{"turns": turns}], checks=checks))
        == ["passed"] * 2
    )
    assert get_judge_variables(vertex.parsed[2])["history"] == "User: first 5\nAssistant: 1"
    instance = vertex.parsed[3].instance
    assert [content.role for content in instance.prompt.contents.contents] == ["user", "model", "user"]
    assert dict(instance.agent_eval_data.turns[1].events[1].content.parts[0].function_call.args) == FIND["arguments"]


@pytest.mark.parametrize(
    ("check", "expected_message"),
    [
        (
            make_judge_check("general_quality")[0],
            "so that the judge stays the same: general_quality_v1, general_quality_v2",
        ),
        (make_judge_check("hallucination_v99")[0], "hallucination_v1"),
        (make_judge_check("fluancy")[0], "Did you mean `fluency`?"),
        (make_judge_check("pairwise_fluency")[0], "`type: preferred-to`"),
        (make_judge_check("final_response_match_v2")[0], "Give it an expected output"),
        (make_judge_check("safety_v1", provider="vertex:gemini-2.5-pro")[0], "has its own model"),
        (make_judge_check("fluency", provider="openai:gpt-4.1")[0], "this check runs on Vertex AI"),
        (make_judge_check("fluency", provider={"config": {"samples": 33}})[0], "<= 32"),
        (make_judge_check("fluency", provider={"config": {"regoin": "eu"}})[0], "Did you mean `region`?"),
        (make_judge_check("fluency", provider={"config": {"region": "evil.example/"}})[0], "is not a region"),
        (make_judge_check({"template": "{prompt}", "scale": [1, 5]})[0], "Add {response}"),
        (make_judge_check({"template": "{{ response }}", "scale": [1, 5]})[0], "single braces"),
        (make_judge_check({"template": "{response} {txet}", "scale": [1, 5]})[0], "Did you mean `text`?"),
        (make_judge_check({"template": "{response}"})[0], "`scale` is missing"),
        ({"type": "vertex-bleu"}, "no expected output"),
        ({"type": "vertex-trajectory-recall"}, "needs `expected_tool_calls`"),
        ({"type": "vertex-rouge", "value": "a", "config": {"rougeType": "rougeX"}}, "rougeType"),
        ({"type": "preferred-to", "value": "a", "provider": "vertex:pairwise_fluancy"}, "pairwise_fluency"),
        (
            {"type": "preferred-to", "value": "a", "provider": "vertex:pairwise_safety", "config": {"criteria": "c"}},
            "no {criteria}",
        ),
    ],
)
def test_invalid_check_is_rejected_before_any_request(project, vertex, server, check, expected_message):
    assert expected_message in project.get_suite_error(providers=[server.model()], checks=[check])
    assert server.requests == vertex.requests == []


def test_emulator_needs_a_project_but_no_credentials(project, vertex, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "absent.json")
    assert project.run_result(tests=make_cases("5"), checks=make_judge_check("fluency")).status == "passed"
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT")
    assert "Set GOOGLE_CLOUD_PROJECT" in project.get_run_error()


@pytest.mark.parametrize(("status", "kind"), [(401, "credentials"), (403, "credentials"), (404, "unavailable")])
def test_rejected_credentials_stop_the_run(project, vertex, status, kind):
    vertex.reply = make_error_response(status, "Permission denied")
    project.write_suite(tests=make_numbered_cases(100), checks=make_judge_check("fluency"))
    run = project.run()
    assert (run.info.stop_kind, run.summary.verdict) == (kind, "incomplete")
    assert status != 403 or "roles/aiplatform.user" in run.info.stop_reason
    assert len(vertex.requests) <= 20


def test_server_errors_and_rate_limits_are_retried(project, vertex):
    vertex.script = [
        make_error_response(429, headers={"Retry-After": 0}),
        make_error_response(503),
        MockResponse("<html>"),
    ]
    assert project.run_result(tests=make_cases("5"), checks=make_judge_check("fluency")).status == "passed"
    assert len(vertex.requests) == 4


@pytest.mark.slow
def test_rate_limit_is_shared_across_suites(project, vertex):
    provider = {"config": {"requestsPerMinute": 5}}
    project.write_suite(tests=make_cases("1", "2", "3"), checks=make_judge_check("fluency", provider=provider)).rename(
        "a.yaml"
    )
    project.write_suite(tests=make_cases("1", "2", "3"), checks=make_judge_check("coherence", provider=provider))
    process = project.start("run", "a.yaml", "goldgate.yaml")
    try:
        wait_until(lambda: len(vertex.requests) >= 5, 90)
        time.sleep(0.5)
        assert (len(vertex.requests), process.poll()) == (5, None)
    finally:
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)


def test_cost_limit_requires_a_price_and_is_enforced(project, vertex):
    project.write_suite(tests=make_cases(*"12345"), checks=make_judge_check("fluency"))
    assert "Set `cost`" in project.get_run_error(max_cost=1)
    project.write_suite(
        tests=make_cases(*"12345"), checks=make_judge_check("fluency", provider={"config": {"cost": 0.4}})
    )
    assert project.run(max_cost=1).info.stop_kind == "budget"
    assert len(vertex.requests) == 2


def test_vertex_judge_can_be_calibrated(project, vertex):
    project.write_suite(
        tests=make_cases(*(f"answer {n} is a {n % 5 + 1}" for n in range(60))), checks=make_judge_check("coherence")
    )
    assert project.run().summary.spend.judges == [("vertex-judge", "uncalibrated")]
    assert project.run_cli("calibrate", "sheet.csv", "--draw", 60).returncode == 0
    rows = [
        row | {"human": row["output"][-1]}
        for row in csv.DictReader(Path("sheet.csv").read_text("utf-8-sig").splitlines())
    ]
    project.write("rated.json", rows)
    report = goldgate.calibrate("rated.json", scale=(1, 5), pass_at=4)
    assert (report.n, report.kappa, report.usable) == (60, 1, True)
    assert project.run().summary.spend.judges == [("vertex-judge", "calibrated")]
    project.write_suite(tests=make_cases("5"), checks=make_judge_check("coherence", provider="vertex:gemini-2.5-pro"))
    assert project.run().summary.spend.judges == [("vertex-judge", "uncalibrated")]


@pytest.mark.parametrize(
    "keys", [{"judge": "vertex:pairwise_text_quality"}, {"judge": "vertex:pairwise", "criteria": "Be long."}]
)
def test_pairwise_judge_is_called_in_both_orders(project, vertex, keys):
    project.write("rows.csv", "prompt,old,new\np,a,aaa\nq,bbb,b\nr,cc,dd\ns,e,ee\n")
    project.write_suite(prompts=None, providers=["recorded:old", "recorded:new"], dataset="rows.csv")
    project.run()
    report = goldgate.pairwise("last:recorded:old", "last:recorded:new", **keys)
    assert (report.wins, report.ties, report.losses, report.consistency) == (2, 1, 1, 1)
    pairs = {
        (variables["response"], variables["baseline_model_response"])
        for variables in map(get_judge_variables, vertex.parsed)
    }
    assert len(pairs) == 8
    assert {("a", "aaa"), ("aaa", "a")} < pairs
    assert all(
        "flip_enabled" in request.autorater_config and not request.autorater_config.flip_enabled
        for request in vertex.parsed
    )
    assert keys.get("criteria", "") in get_judge_variables(vertex.parsed[0]).get("criteria", "")


@pytest.mark.slow
def test_google_library_is_imported_only_on_a_cache_miss(project, vertex):
    def list_imported_modules():
        script = "import goldgate, sys; assert goldgate.run(); print(*sys.modules)"
        return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()

    project.write_suite()
    assert not [
        name
        for name in list_imported_modules()
        if name.startswith(("google.", "vertexai", "grpc")) and name != "google.cloud"
    ]
    project.run_result(tests=make_cases("5"), checks=make_judge_check("fluency"))
    assert not [name for name in list_imported_modules() if "aiplatform" in name or "vertexai" in name]
