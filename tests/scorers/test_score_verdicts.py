"""How weights, scores without a `pass`, and `namedScores` become verdicts."""

import pytest

import goldgate
from tests.support.project import get_statuses, make_cases, make_numbered_cases

PASSING = {"type": "contains", "value": "hello"}
FAILING = {"type": "contains", "value": "absent"}
ZERO_WEIGHT = {"weight": 0}
WEIGHTED_CASE = {"vars": {"text": "hello again"}, "assert": [PASSING]}  # A suite with no weighted check is rejected.


def build_python_check(result, **keys):
    return {"type": "python", "value": repr(result), **keys}


def build_set(*members, **keys):
    return {"type": "assert-set", "assert": list(members), **keys}


@pytest.mark.parametrize(
    ("test", "expected_status"),
    [
        ({"assert": [FAILING | ZERO_WEIGHT]}, "skipped"),
        ({"assert": [PASSING | ZERO_WEIGHT, PASSING | {"informational": True}]}, "skipped"),
        ({"assert": [FAILING | ZERO_WEIGHT], "threshold": 0}, "skipped"),
        ({"assert": [build_set(build_set(FAILING | ZERO_WEIGHT), threshold=0)]}, "skipped"),
        ({"assert": [build_set(PASSING, weight=0)]}, "skipped"),
        ({"assert": [build_set(FAILING | ZERO_WEIGHT), PASSING], "threshold": 1}, "passed"),
        ({"assert": [build_set(PASSING | ZERO_WEIGHT), FAILING]}, "failed"),
        ({"assert": [{"type": "python", "value": "1 / 0"} | ZERO_WEIGHT]}, "scorer_error"),
    ],
)
def test_a_case_needs_a_check_with_weight_to_pass(project, test, expected_status):
    assert project.run_results(tests=[{"vars": {"text": "hello"}} | test, WEIGHTED_CASE])[0].status == expected_status


def test_a_run_in_which_every_case_is_skipped_has_no_verdict(project):
    project.write_suite(checks=[build_set(PASSING | ZERO_WEIGHT)])
    assert project.run_cli("run").returncode == 101


@pytest.mark.parametrize(
    ("other_weight", "max_score_weight", "expected_statuses"),
    [(0, 1, ["passed", "failed"]), (0, 0, ["skipped", "skipped"])],
)
def test_max_score_decides_only_if_it_has_weight(project, other_weight, max_score_weight, expected_statuses):
    checks = [PASSING | {"weight": other_weight}, {"type": "max-score", "weight": max_score_weight}]
    tests = [{"vars": {"text": "hello"}, "assert": checks}, WEIGHTED_CASE]
    assert get_statuses(project.run_results(prompts=["{{text}}", "other"], tests=tests))[:2] == expected_statuses


@pytest.mark.parametrize(
    ("result", "weight", "threshold", "expected_status"),
    [
        (True, 0, None, "skipped"),
        (False, 0, None, "failed"),
        ({"score": 0.14}, 1, None, "failed"),
        ({"score": 0.5}, 1, None, "passed"),
        ({"score": 0.6}, 1, 0.8, "failed"),
        ({"score": 0.6, "pass": True}, 1, 0.8, "passed"),
        (0.14, 1, None, "passed"),
    ],
)
@pytest.mark.slow
def test_scoring_function_verdicts(project, result, weight, threshold, expected_status):
    project.write("scoring.py", f"def get_assert(scores, context):\n    return {result!r}")
    test = {"vars": {"text": "hello"}, "assert": [PASSING | {"weight": weight}], "threshold": threshold}
    test["assertScoringFunction"] = "file://scoring.py"
    assert project.run_results(tests=[test, WEIGHTED_CASE])[0].status == expected_status


@pytest.mark.parametrize(
    ("result", "keys", "passes_as_script", "passes_as_function"),
    [
        (0.14, {}, True, False),
        (0.5, {}, True, True),
        (0, {}, False, False),
        ({"score": 0.49, "reason": "weak"}, {}, False, False),
        ({"score": 0.5}, {}, True, True),
        ({"score": 0.14, "pass": True}, {}, True, True),
        ({"score": 0.14}, {"threshold": 0.1}, True, True),
        (0, {"threshold": 0}, True, True),
        (2, {"range": [1, 5]}, False, False),
        ({"score": 3}, {"range": [1, 5]}, True, True),
        (0, {"range": [-1, 1]}, True, True),
    ],
)
@pytest.mark.slow
def test_default_threshold(result, keys, passes_as_script, passes_as_function):
    checks = [
        {"type": check_type, "value": value, **keys}
        for value in (repr(result), lambda output: result)
        for check_type in ("python", "not-python")
    ]
    (trial,) = goldgate.run(goldgate.Suite(cases=[{"input": "x"}], targets="echo", checks=checks)).results()
    expected = [passes_as_script, not passes_as_script, passes_as_function, not passes_as_function]
    assert [score.passed for score in trial.verdict.scores] == expected


@pytest.mark.parametrize(
    ("fields", "expected_status"),
    [({"score": 0.14}, "scorer_error"), ({"pass": False}, "scorer_error"), ({"score": 0.9}, "passed")],
)
def test_a_validator_cannot_fail_a_document_without_an_issue(project, fields, expected_status):
    project.write("rules.py", f"def validate(document):\n    return { ({'issues': []} | fields)!r}")
    checks = [{"type": "blocks-valid", "value": "file://rules.py:validate"}]
    assert project.run_result(tests=make_cases("```yaml\nid: a\n```"), checks=checks).status == expected_status


def write_fluency_suite(project, fluency, **keys):
    project.write("app.py", f"def call_api(prompt):\n    return '{fluency}'")
    check = {"type": "python", "value": "{'pass': True, 'score': 1, 'namedScores': {'fluency': float(output)}}"}
    project.write_suite(providers=["file://app.py"], tests=make_numbered_cases(20), checks=[check], **keys)


def test_named_scores_have_a_mean_and_no_pass_rate(project):
    project.write(
        "hooks.py",
        "def afterEach(context, options):\n    context['result']['namedScores']['tone'] = 0.25\n    return context",
    )
    write_fluency_suite(project, 0.75, extensions=["file://hooks.py:afterEach"])
    run = project.run(outputs=["report.html"])
    metrics = run.summary.metrics
    figures = {
        name: (counts.failed, counts.pass_rate, counts.mean_score, counts.coverage) for name, counts in metrics.items()
    }
    assert figures == {"fluency": (0, None, 0.75, 1), "tone": (0, None, 0.25, 1)}
    row = next(line.split() for line in str(run).splitlines() if "fluency" in line)
    assert (row[1], row[-1]) == ("-", "20/20")


def test_a_named_score_does_not_change_the_verdict_of_a_checks_metric(project):
    named_scores = build_python_check({"pass": True, "score": 1, "namedScores": {"good": 0.5, "bad": 1}})
    project.write_suite(checks=[PASSING | {"metric": "good"}, FAILING | {"metric": "bad"}, named_scores])
    assert {name: counts.pass_rate for name, counts in project.run().summary.metrics.items()} == {"good": 1, "bad": 0}


@pytest.mark.parametrize(
    ("fluency", "rule", "expected_exit_code", "expected_text"),
    [
        (0.99, {}, 0, "PASS"),
        (0.3, {}, 100, "the mean score went from 1.000 to 0.300"),
        (0.99, {"floor": 0.5}, 101, "has no pass rate"),
    ],
)
@pytest.mark.slow
def test_the_gate_compares_the_mean_of_a_named_score(project, fluency, rule, expected_exit_code, expected_text):
    write_fluency_suite(project, 1.0)
    project.run(outputs=["baseline.jsonl"])
    write_fluency_suite(project, fluency, gate={"metrics": {"fluency": rule}})
    completed = project.run_cli("gate", "--baseline", "baseline.jsonl", "-o", "verdict.html", "-o", "verdict.md")
    assert completed.returncode == expected_exit_code, completed.stdout + completed.stderr
    assert expected_text in completed.stdout
