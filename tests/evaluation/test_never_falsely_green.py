"""The rules that keep a broken run from looking like a good one."""

import json

import pytest

import goldgate
from tests.support.project import (
    MockResponse,
    get_outputs,
    get_statuses,
    make_cases,
    make_chat_response,
    make_error_response,
)

RAISING_CHECK = {"type": "python", "value": "1 / 0"}
CONTAINS_A = {"type": "contains", "value": "a"}


class TestDistinctStatuses:
    def test_each_status_is_counted_and_only_passes_raise_the_pass_rate(self, project, server):
        server.reply = lambda http_request: (
            make_error_response(400) if http_request.prompt == "error" else make_chat_response(http_request.prompt)
        )
        tests = [{"vars": {"text": text}, "assert": [CONTAINS_A]} for text in ("a", "b", "error")]
        project.write_suite(
            providers=[server.model()],
            tests=[*tests, {"vars": {"text": "c"}, "assert": [RAISING_CHECK]}, *make_cases("d")],
        )
        run = project.run()
        assert get_statuses(run.results()) == ["passed", "failed", "target_error", "scorer_error", "skipped"]
        overall = run.summary.overall
        assert (overall.total, overall.pass_rate, overall.coverage) == (5, 1 / 4, 2 / 5)
        assert overall.mean_score == 1 / 3
        assert not run

    def test_a_target_error_fails_a_negated_check_and_its_metric(self, project, server):
        server.reply = make_error_response(400)
        project.write_suite(
            providers=[server.model()], checks=[{"type": "not-contains", "value": "x", "metric": "tone"}]
        )
        summary = project.run().summary
        assert summary.overall.pass_rate == 0
        assert (summary.metrics["tone"].target_error, summary.metrics["tone"].pass_rate) == (1, 0)

    @pytest.mark.parametrize("extra", [{"type": "not-python"}, {"weight": 0}, {}])
    def test_a_scorer_error_is_never_a_verdict(self, project, extra):
        result = project.run_result(
            tests=[{"vars": {"text": "a"}, "threshold": 0, "assert": [CONTAINS_A, RAISING_CHECK | extra]}]
        )
        error_score = result.verdict.scores[1]
        assert (result.status, result.verdict.score) == ("scorer_error", None)
        assert (error_score.status, error_score.passed, error_score.value) == ("error", None, None)

    def test_promptfoo_json_reports_a_scorer_error_with_its_failure_reason(self, project):
        tests = [{"vars": {"text": "a"}, "assert": [CONTAINS_A, RAISING_CHECK]}]
        project.write_suite(tests=[*tests, {"providerOutput": "a", "assert": [{"type": "cost", "threshold": 1}]}])
        project.run().write("out.json")
        rows = json.loads((project.directory / "out.json").read_text())["results"]["results"]
        assert [(row["success"], row["failureReason"], row["score"]) for row in rows] == [
            (False, 1, 0.5),
            (False, 2, 0),
        ]
        assert [row["goldgate"]["status"] for row in rows] == ["scorer_error"] * 2


class TestEmptySuitesAreRejected:
    def test_suite_without_cases_is_rejected(self, project):
        assert "has no cases" in project.get_suite_error(tests=[], checks=[CONTAINS_A])

    @pytest.mark.parametrize(("name", "content"), [("t.csv", "text\n"), ("t.jsonl", "\n"), ("t.yaml", "[]")])
    def test_empty_test_file_is_rejected(self, project, name, content):
        project.write(name, content)
        assert f"{name}: holds no cases" in project.get_suite_error(tests=[*make_cases("a"), f"file://{name}"])

    @pytest.mark.parametrize("checks", [[], [CONTAINS_A | {"weight": 0}]])
    def test_suite_without_weighted_checks_is_rejected(self, project, checks):
        assert "nothing could fail" in project.get_suite_error(defaultTest={"assert": checks})

    def test_filter_that_matches_no_case_is_rejected(self, project):
        project.write_suite()
        message = project.get_run_error(select=goldgate.Selection(pattern="nope"))
        assert "no case to run: `--filter-pattern 'nope'` matched 0 of 1 case in goldgate.yaml." in message

    @pytest.mark.parametrize("value", ["", "{{blank}}", [], ["a", ""]])
    def test_check_with_an_empty_value_is_rejected(self, project, value):
        tests = [{"vars": {"text": "a", "blank": ""}, "assert": [{"type": "contains-any", "value": value}]}]
        assert "the value is empty" in project.get_suite_error(tests=tests)

    @pytest.mark.parametrize(
        ("misspelt_key", "expected_key", "line"),
        [
            ("asserts", "assert", 5),
            ("defaultTests", "defaultTest", 7),
            ("vaule", "value", 6),
            ("temprature", "temperature", 2),
        ],
    )
    def test_misspelt_key_is_rejected_with_its_line(self, project, misspelt_key, expected_key, line):
        suite = """
            prompts: ['{{text}}']
            providers: [{id: 'openai:m', config: {temperature: 0}}]
            tests:
              - vars: {text: a}
                assert:
                  - {type: contains, value: a}
            defaultTest: {vars: &unused {x: 1}}
        """
        project.write("goldgate.yaml", suite.replace(f"{expected_key}:", f"{misspelt_key}:"))
        assert (
            project.get_run_error()
            == f"goldgate.yaml:{line}: unknown key `{misspelt_key}`. Did you mean `{expected_key}`?"
        )

    def test_misspelt_schema_keyword_is_rejected(self, project):
        schema = {"type": "object", "properties": {"a": {"requried": ["b"]}}}
        assert "Did you mean `required`?" in project.get_suite_error(checks=[{"type": "is-json", "value": schema}])

    def test_keys_that_hold_anchors_are_accepted(self, project):
        suite = """
            shared:
              check: &check {type: contains, value: a}
            x-notes: anything
            prompts: ['{{text}}']
            providers: [echo]
            tests: [{vars: {text: a}, assert: [*check]}]
        """
        project.write("goldgate.yaml", suite)
        assert project.run().passed


class TestValidationPrecedesCalls:
    @pytest.mark.parametrize(
        ("check", "expected_message"),
        [
            ({"type": "contians", "value": "a"}, "Did you mean `contains`?"),
            ({"type": "regex", "value": "(?i)a"}, "not a valid regular expression"),
            ({"type": "is-json", "value": {"type": "objekt"}}, "not a valid JSON Schema"),
            ({"type": "python", "value": "output ==="}, "Python code is not valid"),
            ({"type": "python", "value": "file://absent.py"}, "cannot read absent.py"),
            ({"type": "python", "value": "file://check.py:other"}, "no function `other`. It defines: get_assert"),
            ({"type": "python", "value": "file://imports.py"}, "No module named 'not_installed'"),
            ({"type": "latency"}, "needs a `threshold`"),
            ({"type": "equals"}, "no expected output"),
            ({"type": "contains", "value": "{{txet}}"}, "Did you mean `text`?"),
            ({"type": "json-match", "value": {"a": 1}, "config": {"tolerence": 1}}, "Did you mean `tolerance`?"),
        ],
    )
    def test_last_case_is_validated_before_the_first_call(self, project, server, check, expected_message):
        project.write("check.py", "def get_assert(output, context): return True")
        project.write("imports.py", "import not_installed")
        tests = [{"vars": {"text": "a"}, "assert": [CONTAINS_A]}] * 3 + [{"vars": {"text": "b"}, "assert": [check]}]
        project.write("tests.jsonl", "\n".join(map(json.dumps, tests)))
        message = project.get_suite_error(providers=[server.model()], tests="file://tests.jsonl")
        assert message.startswith("tests.jsonl:4: ")
        assert expected_message in message
        assert server.requests == []
        assert goldgate.runs() == []

    def test_invalid_second_suite_prevents_all_calls(self, project, server):
        project.write_suite(providers=[server.model()])
        project.write("z.yaml", "providers: [echo]\ntests: [{asert: []}]")
        assert "z.yaml:2" in project.get_run_error(".")
        assert server.requests == []

    @pytest.mark.parametrize("prompt", ["{{txet}}", "{{ txet.a }}", "{% for i in [1] %}{{ txet }}{% endfor %}"])
    def test_variable_that_no_case_defines_is_rejected(self, project, prompt):
        message = project.get_suite_error(prompts=[prompt])
        assert "prints `txet`, which no case defines" in message
        assert "Did you mean `text`?" in message

    @pytest.mark.parametrize(
        "prompt", ["{{ x or 'a' }}", "{{ x | default('a') }}", "{% if x %}{{ x }}{% endif %}a", "{{ x | upper }}a"]
    )
    def test_guarded_undefined_variable_is_accepted(self, project, prompt):
        assert project.run_result(prompts=[prompt]).output.value == "a"

    def test_a_variable_that_some_cases_lack_is_reported(self, project):
        results = project.run_results(prompts=["<{{text}}>"], tests=[*make_cases("a"), {"vars": {"other": 1}}])
        assert get_outputs(results) == ["<a>", "<>"]
        assert "`text`, which is missing from 1 case of 2" in project.notes[0]

    def test_unset_environment_variable_is_rejected(self, project):
        provider = {"id": "http://127.0.0.1:9", "config": {"headers": {"X": "Bearer {{env.NOT_SET}}"}}}
        assert "NOT_SET is not set" in project.get_suite_error(providers=[provider])


class TestCache:
    def test_an_unchanged_rerun_makes_no_calls_and_measures_no_latency(self, project, server):
        project.write_suite(providers=[server.model(cost=0.001)], tests=make_cases("a", "b"))
        first = project.run().summary.spend
        second = project.run().summary.spend
        assert len(server.requests) == 2
        assert (first.calls, first.cost, first.timed) == (2, pytest.approx(0.03), 2)
        assert (second.calls, second.cached, second.cost, second.saved) == (0, 2, 0, pytest.approx(0.03))
        assert second.latency_p50_ms is None

    @pytest.mark.parametrize(
        "change",
        [
            {"temperature": 1},
            {"seed": 3},
            {"max_tokens": 7},
            {"tools": [{"name": "t"}]},
            {"headers": {"X-Route": "b"}},
            {"passthrough": {"k": 1}},
            {"name": "openai:other"},
        ],
    )
    def test_settings_that_affect_the_output_are_in_the_cache_key(self, project, server, change):
        project.run_results(providers=[server.model()])
        assert not project.run_result(providers=[server.model(**change)]).output.cached

    def test_api_key_and_timeout_are_not_in_the_cache_key(self, project, server):
        project.run_results(providers=[server.model()])
        assert project.run_result(providers=[server.model(apiKey="other", timeoutMs=5000)]).output.cached

    def test_repeat_index_is_in_the_cache_key(self, project, server):
        server.script = [make_chat_response(text) for text in "abc"]
        project.write_suite(providers=[server.model()])
        first = get_outputs(project.run(repeat=2).results())
        assert get_outputs(project.run(repeat=3).results()) == [*first, "c"]
        assert sorted(first) == ["a", "b"]

    @pytest.mark.parametrize("failure", [make_error_response(400), make_chat_response("", finish="length")])
    def test_errors_are_not_cached(self, project, server, failure):
        server.script = [failure]
        assert [project.run_result(providers=[server.model()]).status for _ in "12"] == ["target_error", "passed"]

    def test_disabled_cache_is_not_read(self, project, server):
        project.run_results(providers=[server.model()])
        assert project.run(cache=False).summary.spend.calls == 1

    def test_cached_outputs_expire(self, project, server):
        project.run_results(providers=[server.model()])
        project.sql("UPDATE cache SET created = created - 15 * 86400")
        assert project.run().summary.spend.calls == 1

    @pytest.mark.parametrize(("cache", "second_status"), [(False, "target_error"), (True, "passed")])
    def test_application_is_cached_only_when_configured(self, project, server, cache, second_status):
        server.script = ["fine"]
        server.reply = MockResponse("broken", 500)
        providers = [{"id": server.url, "cache": cache, "config": {"body": "{{prompt}}"}}]
        assert [project.run_result(providers=providers).status for _ in "12"] == ["passed", second_status]

    def test_latency_check_bypasses_the_cache(self, project, server):
        project.run_results(providers=[server.model()])
        server.delay = 0.05
        result = project.run_result(providers=[server.model()], checks=[{"type": "latency", "threshold": 10}])
        assert (result.status, result.output.cached) == ("failed", False)

    def test_rescoring_latency_of_a_cached_output_is_a_scorer_error(self, project, server):
        project.run_results(providers=[server.model()])
        project.run()
        project.write_suite(providers=[server.model()], checks=[{"type": "latency", "threshold": 1e9}])
        assert get_statuses(goldgate.rescore("last").results()) == ["scorer_error"]


INJECTION_VALUES = [
    "{{ env.PLANTED }}",
    "{{ 7 * 7 }}",
    "file://private.txt",
    "{% include 'private.txt' %}",
    "a\n",
    ["x", "y"],
]


class TestDataIsNotEvaluated:
    @pytest.fixture(autouse=True)
    def set_up_private_data(self, project, monkeypatch):
        monkeypatch.setenv("PLANTED", "from-the-environment")
        project.write("private.txt", "from-a-file")

    @pytest.mark.parametrize("check", [{"type": "equals"}, {"type": "equals", "value": "{{ expected }}"}])
    def test_rows_are_not_templates_files_or_lists_to_expand(self, project, check):
        rows = [{"text": text, "expected": "x,y" if isinstance(text, list) else text} for text in INJECTION_VALUES]
        project.write("rows.json", rows)
        results = project.run_results(
            dataset="rows.json", defaultTest={"vars": {"other": "{{text}}"}, "assert": [check]}
        )
        assert get_outputs(results) == [row["expected"] for row in rows]
        assert set(get_statuses(results)) == {"passed"}

    def test_a_row_cannot_carry_checks(self, project):
        project.write("rows.csv", "text,__expected,assert\na,python: open('ran' 'it' 'w'),x")
        assert [score.name for score in project.run_result(dataset="rows.csv").verdict.scores] == ["regex"]

    def test_rows_cannot_be_rendered_into_code(self, project):
        project.write("rows.json", [{"text": "' or open('x', 'w') or '"}])
        assert "would let data run" in project.get_suite_error(
            dataset="rows.json", checks=[{"type": "python", "value": "'{{text}}' == output"}]
        )

    def test_outputs_are_not_rendered(self, project, server):
        server.reply = make_chat_response(INJECTION_VALUES[0])
        assert project.run_result(providers=[server.model()]).output.value == INJECTION_VALUES[0]

    def test_a_test_file_is_rendered_without_the_environment(self, project):
        project.write(
            "tests.json", make_cases("{{ 7 * 7 }}", "{{ env.PLANTED }}", "{{ ''.__class__ }}|{{ range.__globals__ }}")
        )
        assert get_outputs(project.run_results(tests="file://tests.json")) == ["49", "{{ env.PLANTED }}", "|"]

    def test_a_test_file_cannot_read_the_environment_through_a_check(self, project):
        project.write(
            "tests.json", [{"vars": {"text": "a"}, "assert": [{"type": "equals", "value": "{{env.PLANTED}}"}]}]
        )
        assert "Only the suite file can read `env`" in project.get_suite_error(tests="file://tests.json")

    def test_the_suite_and_its_prompt_files_see_the_environment(self, project):
        project.write("prompt.txt", "{{env.PLANTED}}/{{text}}")
        result = project.run_result(prompts=["file://prompt.txt"], tests=make_cases("{{ env.PLANTED | upper }}"))
        assert result.output.value == "from-the-environment/FROM-THE-ENVIRONMENT"

    def test_a_template_cannot_read_files(self, project):
        assert "cannot read other files" in project.get_suite_error(prompts=[INJECTION_VALUES[3]])

    def test_remote_schema_reference_is_not_fetched(self, project, server):
        assert "not a valid JSON Schema" in project.get_suite_error(
            checks=[{"type": "is-json", "value": {"$ref": server.url}}]
        )
        assert server.requests == []


class TestSecrets:
    KEY = "sk-live-0123456789abcdef"

    def assert_key_is_not_leaked(self, project, **env):
        process = project.run_cli("run", "-o", "o.json", "-o", "o.jsonl", "-o", "o.csv", "-o", "o.xml", env=env)
        assert process.returncode in (0, 100, 101), process.stderr
        output_paths = [*project.directory.glob("o.*"), *project.directory.glob(".goldgate/*")]
        assert len(output_paths) >= 5
        for data in [process.stdout.encode(), process.stderr.encode(), *(path.read_bytes() for path in output_paths)]:
            assert self.KEY.encode() not in data

    @pytest.mark.parametrize("status", [200, 400, 401])
    @pytest.mark.slow
    def test_key_echoed_by_the_server_is_redacted(self, project, server, status):
        server.reply = lambda http_request: (
            make_chat_response(http_request.headers["authorization"])
            if status == 200
            else make_error_response(status, http_request.headers["authorization"])
        )
        project.write_suite(providers=[server.model(apiKey=self.KEY)], checks=[{"type": "equals", "value": "x"}])
        self.assert_key_is_not_leaked(project)
        assert server.requests[0].headers["authorization"] == f"Bearer {self.KEY}"

    def test_header_from_any_environment_variable_is_redacted(self, project, server):
        server.reply = lambda http_request: http_request.headers
        project.write(".env", f"TENANT={self.KEY}")
        project.write_suite(providers=[{"id": server.url, "config": {"headers": {"X-Tenant": "{{env.TENANT}}"}}}])
        self.assert_key_is_not_leaked(project)
        assert server.requests[0].headers["x-tenant"] == self.KEY

    @pytest.mark.parametrize("url", ["http://me:{key}@{host}/", "http://{host}/?api_key={key}"])
    @pytest.mark.slow
    def test_secret_in_a_url_is_redacted(self, project, server, url):
        server.reply = lambda http_request: MockResponse(http_request.path, 500)
        project.write_suite(providers=[url.format(key=self.KEY, host=server.url[7:])])
        self.assert_key_is_not_leaked(project)

    def test_key_in_an_exception_prompt_or_variable_is_redacted(self, project):
        project.write("app.py", "import os\ndef call_api(prompt): raise ValueError(os.environ['SHOP_API_KEY'])")
        project.write_suite(
            providers=["file://app.py"], prompts=["{{env.SHOP_API_KEY}}"], tests=make_cases("{{env.SHOP_API_KEY}}")
        )
        self.assert_key_is_not_leaked(project, SHOP_API_KEY=self.KEY)

    def test_redacted_output_is_not_served_from_the_cache(self, project, server):
        server.reply = make_chat_response(self.KEY)
        keys = {"providers": [server.model(apiKey=self.KEY)], "checks": [{"type": "not-contains", "value": "sk-live"}]}
        assert [project.run_result(**keys).status for _ in "12"] == ["failed", "failed"]

    def test_redirect_is_not_followed_with_the_key(self, project, server):
        server.reply = MockResponse("", 307, {"Location": f"{server.url}/elsewhere"})
        project.write_suite(providers=[server.model()])
        assert project.run().info.stop_kind == "unavailable"
        assert len(server.requests) == 1


class TestIdentity:
    def get_identities(self, project, **keys):
        return {result.case.vars["text"]: (result.case.id, result.case.hash) for result in project.run_results(**keys)}

    def test_ids_do_not_depend_on_case_order(self, project):
        before, after = (self.get_identities(project, tests=make_cases(*texts)) for texts in ("ab", "cba"))
        assert before == {text: after[text] for text in "ab"}

    def test_a_changed_golden_keeps_its_id_and_changes_its_hash(self, project):
        old, new = (self.get_identities(project, tests=[{"vars": {"text": "a"}, "expected": x}])["a"] for x in "xy")
        assert old[0] == new[0]
        assert old[1] != new[1]

    def test_cases_with_one_input_get_distinct_ids(self, project):
        first, second = (result.case.id for result in project.run_results(tests=make_cases("a", "a")))
        assert second == f"{first}~2"

    def test_an_id_cannot_be_used_twice(self, project):
        assert "`a` is used twice" in project.get_suite_error(
            tests=[{"id": "a", "vars": {"text": text}} for text in "xy"]
        )

    def test_scorer_fingerprint_depends_on_its_code_and_options(self, project):
        def get_fingerprint(code, **keys):
            project.write("check.py", f"def get_assert(output): return {code}")
            return (
                project.run_result(checks=[{"type": "python", "value": "file://check.py", **keys}])
                .verdict.scores[0]
                .fingerprint
            )

        assert get_fingerprint("1") == get_fingerprint("1")
        assert (
            len(
                {
                    get_fingerprint("1"),
                    get_fingerprint("2"),
                    get_fingerprint("1", threshold=1),
                    get_fingerprint("1", config={"a": 1}),
                }
            )
            == 4
        )
