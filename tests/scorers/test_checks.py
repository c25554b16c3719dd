import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import goldgate
from tests.support.project import get_statuses, make_cases, make_chat_response

BOOK = {"type": "object", "required": ["year"], "properties": {"year": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("check_type", "value", "passing", "failing"),
    [
        ("equals", "a b", ["a b"], ["a b ", "A b", ""]),
        ("equals", 12.0, ["12"], ["12.0"]),
        ("equals", False, ["false"], ["False", "0"]),
        ("equals", "", [""], [" "]),
        (
            "equals",
            {"a": [1, True]},
            ['{"a": [1.0, true]}', {"a": [1, True]}],
            ['{"a": [1, 1]}', '{"a": [1, true], "b": 0}', "{"],
        ),
        ("equals", '{"a": 1}', [{"a": 1}], [{"a": 2}, '{"a":1}']),
        ("contains", "né", ["aîné"], ["NÉ"]),
        ("contains", '"n":[1,2]', [{"n": [1.0, 2]}], [{"n": [1]}]),
        ("icontains", "NÉ", ["aîné"], ["ne"]),
        ("contains-all", ["a", 1], ["1a"], ["a", "A1"]),
        ("contains-any", 'x, "y, z"', ["x", "y, z"], ["y", "z"]),
        ("icontains-all", "A,B", ["ba"], ["a"]),
        ("icontains-any", ["A", "B"], ["b"], ["c"]),
        ("starts-with", "ab", ["abc"], [" ab", "Ab"]),
        ("regex", r"^\d+$", ["42"], ["٤٢", "42\n"]),
        ("regex", r"(?<w>a+)-\k<w>$", ["aa-aa"], ["aa-b"]),
        ("is-json", None, ["17", " [] ", {"a": 1}], ["NaN", "{'a': 1}", "```json\n{}\n```", "", "[" * 5000]),
        ("is-json", BOOK, ['{"year": 1}'], ['{"year": "1"}', "{}", "[]"]),
        ("is-json", "type: string\nformat: email", ['"a@b.org"'], ['"nobody"']),
        (
            "contains-json",
            None,
            ["x {} y", "list: [1, 2]", '{oops {"a": "}"}'],
            ["17", '{"a": broken words}', '{"a": NaN}', "[x]"],
        ),
        (
            "contains-json",
            BOOK,
            ['{"x": 1} and {"year": 2}', '[{"year": 2}]'],
            ['{"year": null}', '{"inner": {"year": 2}}'],
        ),
        ("levenshtein", "kitten", ["sitting", "k"], ["", "x" * 5000]),
        ("word-count", 2, [" a\nb-c "], ["a", "a b c"]),
        ("word-count", {"min": 1, "max": 2}, ["a", "a b"], ["", "a b c"]),
    ],
)
def test_check_and_its_negation(project, check_type, value, passing, failing):
    checks = [{"type": check_type, "value": value}, {"type": f"not-{check_type}", "value": value}]
    results = project.run_results(tests=[{"providerOutput": output} for output in passing + failing], checks=checks)
    actual = [[(score.passed, score.value) for score in result.verdict.scores] for result in results]
    assert actual == [[(True, 1), (False, 0)]] * len(passing) + [[(False, 0), (True, 1)]] * len(failing)


def test_latency_and_cost(project, server):
    server.delay = 0.02
    limits = [
        ("latency", 60_000),
        ("latency", 5),
        ("not-latency", 5),
        ("cost", 0.015),
        ("cost", 0.014),
        ("not-cost", 1),
    ]
    checks = [{"type": check_type, "threshold": limit} for check_type, limit in limits]
    result = project.run_result(providers=[server.model(cost=0.001)], checks=checks)
    assert [score.passed for score in result.verdict.scores] == [True, False, True, True, False, False]


def test_unknown_cost_is_a_scorer_error(project, server):
    project.write_suite(providers=[server.model()], checks=[{"type": "cost", "threshold": 1}])
    run = project.run()
    assert get_statuses(run.results()) == ["scorer_error"]
    assert run.summary.spend.cost is None
    assert "cost unknown" in str(run)


@pytest.mark.slow
def test_regex_timeout_is_a_scorer_error_for_one_trial(project):
    checks = [{"type": "not-regex", "value": "^(a+)+$"}]
    results = project.run_results(
        tests=make_cases("a" * 80 + "!", "aaa", "b"), checks=checks, evaluateOptions={"scorerTimeoutMs": 1000}
    )
    assert get_statuses(results) == ["scorer_error", "failed", "passed"]
    assert "backtracks too much" in results[0].verdict.reason


def test_too_many_unmatched_brackets_is_a_scorer_error(project):
    assert (
        project.run_result(tests=make_cases("[1 " * 50_000), checks=[{"type": "not-contains-json"}]).status
        == "scorer_error"
    )


@pytest.mark.parametrize(
    ("threshold", "weight", "status", "score"),
    [(None, 1, "failed", 0.75), (0.75, 1, "passed", 0.75), (0.8, 1, "failed", 0.75), (None, 0, "passed", 1)],
)
def test_weights_and_thresholds(project, threshold, weight, status, score):
    checks = [{"type": "contains", "value": "a", "weight": 3}, {"type": "contains", "value": "b", "weight": weight}]
    result = project.run_result(tests=[{"vars": {"text": "a"}, "threshold": threshold, "assert": checks}])
    assert (result.status, result.verdict.score) == (status, score)


def test_default_checks_apply_unless_disabled(project):
    case = {"vars": {"text": "b"}, "assert": [{"type": "contains", "value": "b"}]}
    tests = [case, case | {"options": {"disableDefaultAsserts": True}}]
    assert get_statuses(project.run_results(tests=tests, checks=[{"type": "contains", "value": "a"}])) == [
        "failed",
        "passed",
    ]


def test_metric_aggregates_only_the_cases_that_have_it(project):
    def build_case(text, *substrings):
        return {
            "vars": {"text": text},
            "assert": [
                {"type": "contains", "value": substring, "metric": f"has_{substring[0]}"} for substring in substrings
            ],
        }

    project.write_suite(tests=[build_case("a", "a"), build_case("a", "a", "ab"), build_case("b", "b")])
    metrics = project.run().summary.metrics
    assert {name: (metric.total, metric.pass_rate, metric.mean_score) for name, metric in metrics.items()} == {
        "has_a": (2, 0.5, 0.75),
        "has_b": (1, 1, 1),
    }


class TestJsonMatch:
    @pytest.mark.parametrize(
        ("expected", "output", "config", "score"),
        [
            ({"a": 1, "b": {"c": "x", "d": None}}, '{"a": 1.0, "b": {"c": "x", "d": null}, "e": 5}', {}, 1),
            ({"a": 1, "b": {"c": "x", "d": None}}, '{"a": true, "b": {"c": "x"}}', {}, 1 / 3),
            ({"a": 1}, 'Sure:\n```json\n{"a": 1}\n```', {}, 1),
            ({"a": 1}, '{"a": 1} or {"a": 2}', {}, 0),
            ({"a": None}, "no idea", {}, 0),
            ({"a": 1.1, "b": 1.1}, '{"a": 1.2, "b": 1.21}', {"tolerance": 0.1}, 0.5),
            ({"a": 200, "b": 200}, '{"a": 202, "b": 203}', {"relativeTolerance": 0.01}, 0.5),
            ({"a": "New York", "b": 1200}, '{"a": " new  york.", "b": "1,200"}', {}, 0),
            ({"a": "New York", "b": 1200}, '{"a": " new  york.", "b": "1,200"}', {"normalize": True}, 1),
            ({"a": 15}, '{"a": "1,5"}', {"normalize": True}, 0),
            ({"a": [1, "x", {"k": 2}]}, '{"a": [{"k": 2}, "x", 1]}', {}, 0),
            ({"a": [1, "x", {"k": 2}]}, '{"a": [{"k": 2}, "x", 1]}', {"anyOrder": True}, 1),
            ({"a": [1, 1, 2]}, '{"a": [1, 2, 2]}', {"anyOrder": True}, 0),
            ({"a": 1, "b": {"c": 2}, "bc": 3}, '{"a": 1, "bc": 0}', {"ignore": ["b"]}, 0.5),
            ({"a": 1, "b": {"c": 2}}, '{"b": {"c": 2}}', {"fields": ["b"]}, 1),
            ({"a": 1, "b": {"c": 2}}, '{"a": 1, "b": {"c": 2, "d": 3}, "e": 4}', {"strict": True}, 0.5),
        ],
    )
    def test_score_is_the_fraction_of_matching_fields(self, project, expected, output, config, score):
        tests = [{"providerOutput": output, "expected": expected}]
        result = project.run_result(tests=tests, checks=[{"type": "json-match", "config": config}])
        assert (result.verdict.score, result.status) == (pytest.approx(score), "passed" if score == 1 else "failed")

    def test_each_field_is_a_metric_that_errors_count_against(self, project, server):
        server.reply = lambda request: make_chat_response(
            request.prompt, finish="stop" if request.prompt.strip() else "length"
        )
        tests = make_cases('{"a": 1, "b": 2}', '{"a": 1, "b": 0}', " ")
        project.write_suite(
            providers=[server.model()],
            tests=tests,
            checks=[{"type": "json-match", "value": {"a": 1, "b": 2}, "threshold": 0.5, "metric": "m"}],
        )
        run = project.run()
        assert {name: metric.pass_rate for name, metric in run.summary.metrics.items()} == {
            "m": 2 / 3,
            "m.a": 2 / 3,
            "m.b": 1 / 3,
        }
        assert list(run.results())[1].verdict.scores[0].reason == "b is 0, expected 2"

    @pytest.mark.parametrize(
        "keys", [{"value": {}}, {"value": "text"}, {"value": {"a": 1}, "config": {"fields": ["b"]}}]
    )
    def test_value_without_fields_is_rejected(self, project, keys):
        assert "field" in project.get_suite_error(checks=[{"type": "json-match", **keys}])


class TestPython:
    @pytest.mark.parametrize(
        ("code", "threshold", "expected"),
        [
            ("output == 'hello'", None, ("passed", 1)),
            ("False", None, ("failed", 0)),
            ("0.25", None, ("passed", 0.25)),
            ("0.25", 0.3, ("failed", 0.25)),
            ("0", None, ("failed", 0)),
            ("{'pass': False, 'score': 0.9, 'reason': 'no'}", None, ("failed", 0.9)),
            ("{'pass_': True, 'score': 0.4, 'reason': 'ok'}", 0.5, ("failed", 0.4)),
            ("{'pass': True, 'reason': 'ok'}", None, ("passed", 1)),
            ("text = '''a\nb'''\nreturn text == 'a\\nb'", None, ("passed", 1)),
            ("x = 1\nx == 1", None, ("scorer_error", None)),
            ("'False'", None, ("failed", 0)),
            ("'fine'", None, ("scorer_error", None)),
            ("{'pass': True}", None, ("scorer_error", None)),
            ("None", None, ("scorer_error", None)),
            ("float('nan')", None, ("scorer_error", None)),
            ("{'pass': 'maybe'}", None, ("scorer_error", None)),
            ("{'ok': True}", None, ("scorer_error", None)),
        ],
    )
    @pytest.mark.slow
    def test_return_value_determines_status_and_score(self, project, code, threshold, expected):
        result = project.run_result(checks=[{"type": "python", "value": code, "threshold": threshold}])
        assert (result.status, result.verdict.score) == expected

    def test_file_receives_config_and_imports_user_package(self, project):
        project.write("shop/__init__.py", "LIMIT = 3")
        project.write("checks/helper.py", "EXTRA = 1")
        check = """
            import helper, shop

            async def short(output, context):
                print("printing is harmless")
                limit = shop.LIMIT + helper.EXTRA + context["config"]["more"]
                return {"pass": len(output) <= limit, "score": 0.5, "reason": f"{context['vars']['text']}/{limit}"}
        """
        project.write("checks/length.py", check)
        result = project.run_result(
            checks=[{"type": "python", "value": "file://checks/length.py:short", "config": {"more": 1}}]
        )
        assert (result.status, result.verdict.scores[0].reason) == ("passed", "hello/5")

    def test_exception_reason_includes_file_and_line(self, project):
        project.write("check.py", "def get_assert(output, context):\n    return context['nope']")
        assert (
            "KeyError: 'nope' (check.py:2)"
            in project.run_result(checks=[{"type": "python", "value": "file://check.py"}]).verdict.reason
        )

    @pytest.mark.parametrize(
        "statement", ["while True: pass", "os._exit(3)", "sys.exit(0)", "os.kill(os.getpid(), 9)", "input()"]
    )
    @pytest.mark.slow
    def test_timeout_or_crash_is_a_scorer_error_for_one_trial(self, project, statement):
        project.write(
            "check.py",
            f"import os, sys\ndef get_assert(output):\n    if output == 'bad':\n        {statement}\n    return True",
        )
        checks = [{"type": "python", "value": "file://check.py", "timeoutMs": 1000}, {"type": "contains", "value": "a"}]
        results = project.run_results(tests=make_cases("a1", "bad", "a2", "a3"), checks=checks)
        assert get_statuses(results) == ["passed", "scorer_error", "passed", "passed"]
        assert results[1].verdict.scores[1].passed


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**53), 2**53)
    | st.floats(allow_nan=False, allow_infinity=False, width=32)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(st.lists(st.dictionaries(st.text(), JSON, min_size=1, max_size=3), min_size=1, max_size=10))
def test_json_object_matches_itself_and_round_trips_through_the_store(values):
    rows = [goldgate.Case({"input": json.dumps(value)}, expected=value) for value in values]
    run = goldgate.run(
        goldgate.Suite(cases=rows, targets="echo", checks=["equals", "is-json", "contains-json", "json-match"])
    )
    assert run.passed
    assert [result.case.expected for result in run.results()] == values
