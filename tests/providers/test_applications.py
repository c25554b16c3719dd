"""The user's own application as a target: HTTP, Python, a command, or recorded outputs."""

import json
import sys
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.project import DISCONNECT, MockResponse, get_outputs, get_statuses, make_cases

SPECIAL_CHARACTERS = 'a "b" \\ &c=d/../é\n$(touch x); {{y}}'


def make_http_providers(server, path="", **config):
    return [{"id": "http", "config": {"url": server.url + path, **config}}]


def write_dataset(project, *texts):
    project.write("rows.json", [{"text": text, "n": 3} for text in texts])
    return {"dataset": "rows.json"}


class TestHttp:
    @pytest.mark.parametrize(
        "body",
        [
            {"q": "{{prompt}}", "n": 3},
            '{"q": "{{text}}", "n": 3}',
            '{"q": "{{text}}", "n": {{n}} }',
            '{"q": {{ text | dump }}, "n": 3}',
        ],
    )
    def test_variables_are_escaped_in_a_json_body(self, project, server, body):
        server.reply = {"a": 1}
        assert project.run_result(
            providers=make_http_providers(server, body=body), **write_dataset(project, SPECIAL_CHARACTERS)
        ).output.value == {"a": 1}
        request = server.requests[0]
        assert (request.method, request.headers["content-type"], request.json) == (
            "POST",
            "application/json",
            {"q": SPECIAL_CHARACTERS, "n": 3},
        )

    def test_variable_cannot_inject_a_json_key(self, project, server):
        server.reply = "a"
        project.run_results(
            providers=make_http_providers(server, body='{"q": "{{text}}", "n": {{n}} }'),
            **write_dataset(project, 'x", "admin": "yes'),
        )
        assert list(server.requests[0].json) == ["q", "n"]

    def test_variables_are_escaped_in_a_url_and_a_form(self, project, server):
        server.reply = "a"
        form = {"headers": {"Content-Type": "application/x-www-form-urlencoded"}, "body": "f={{text}}"}
        providers = make_http_providers(
            server, "/ask/{{n}}?a={{text}}&b={{text | urlencode}}", queryParams={"c": "{{prompt}}"}, **form
        )
        project.run_results(providers=providers, **write_dataset(project, SPECIAL_CHARACTERS))
        url = urlsplit(server.requests[0].path)
        assert (url.path, parse_qs(url.query)) == ("/ask/3", {name: [SPECIAL_CHARACTERS] for name in "abc"})
        assert parse_qs(server.requests[0].body.decode()) == {"f": [SPECIAL_CHARACTERS]}

    def test_line_break_cannot_inject_a_header(self, project, server):
        result = project.run_result(
            providers=make_http_providers(server, headers={"X-Q": "{{text}}"}),
            **write_dataset(project, "a\r\nX-Admin: yes"),
        )
        assert (result.status, server.requests) == ("target_error", [])

    @pytest.mark.parametrize(
        "response",
        [
            MockResponse("bad", 400),
            MockResponse("bad", 401),
            MockResponse("bad", 500),
            MockResponse("", 302, {"Location": "/login"}),
            MockResponse(""),
            MockResponse({"error": "bad"}),
        ],
    )
    def test_error_or_empty_response_is_a_target_error(self, project, server, response):
        server.reply = response
        result = project.run_result(
            providers=make_http_providers(server), checks=[{"type": "not-contains", "value": "rude"}]
        )
        assert (result.status, len(server.requests)) == ("target_error", 1)
        assert result.verdict.reason.startswith(f"HTTP {response.status}")

    @pytest.mark.parametrize("failure", [MockResponse("", 429), MockResponse("", 503), DISCONNECT])
    def test_transient_failure_is_retried(self, project, server, failure):
        server.script, server.reply = [failure], "fine"
        assert project.run_result(providers=make_http_providers(server, body="{{prompt}}")).output.value == "fine"

    def test_property_path_transform_does_not_require_node(self, project, server, monkeypatch):
        monkeypatch.setenv("GOLDGATE_NODE", "no-such-node")
        server.script = [{"data": [{"the text": "a"}]}, {"data": []}]
        project.write_suite(
            providers=make_http_providers(server, transformResponse="json.data[0]['the text']"),
            tests=make_cases("a", "b"),
        )
        first, second = project.run(concurrency=1).results()
        assert (first.output.value, second.status) == ("a", "target_error")
        assert "Install Node" in project.get_suite_error(
            providers=make_http_providers(server, transformResponse="json.a + 1")
        )

    @pytest.mark.usefixtures("node")
    def test_javascript_transform_receives_body_and_status(self, project, server):
        server.reply = MockResponse({"parts": ["a", "b"]}, 422)
        transform = "({output: json.parts.join('+') + context.response.status, cost: 0.5})"
        output = project.run_result(
            providers=make_http_providers(server, transformResponse=transform, validateStatus="status < 500")
        ).output
        assert (output.value, output.cost) == ("a+b422", 0.5)


class TestPython:
    def test_promptfoo_calling_convention_is_supported(self, project):
        app = """
            async def call_api(prompt, options, context):
                print("printing is harmless")
                output = [prompt, options["config"]["mark"], context["vars"]["text"], context["repeatIndex"]]
                return {"output": output, "cost": 0.5, "tokenUsage": {"prompt": 3, "completion": 4}}
        """
        project.write("app.py", app)
        output = project.run_result(
            providers=[{"id": "file://app.py", "config": {"mark": "!"}}], prompts=["<{{text}}>"]
        ).output
        assert (output.value, output.cost, output.usage.output) == (["<hello>", "!", "hello", 0], 0.5, 4)

    @pytest.mark.parametrize(
        "name", ["python:shop/bot.py:answer", "file://shop/bot.py:answer", "python:shop.bot:answer"]
    )
    def test_plain_function_is_called_with_the_prompt(self, project, name):
        project.write("shop/bot.py", "def answer(question): return {'shouted': question.upper()}")
        assert project.run_result(providers=[name]).output.value == {"shouted": "HELLO"}

    @pytest.mark.parametrize(
        "statement",
        [
            "raise OSError('x')",
            "return None",
            "return {}",
            "return {'error': 'x'}",
            "return {'output': None}",
            "return object()",
            "os._exit(1)",
            "time.sleep(60)",
        ],
    )
    @pytest.mark.slow
    def test_failed_call_affects_only_its_trial(self, project, statement):
        project.write(
            "app.py",
            f"import os, time\ndef call_api(prompt):\n    if prompt == 'bad':\n        {statement}\n    return prompt",
        )
        providers = [{"id": "file://app.py", "config": {"timeoutMs": 1500}}]
        assert get_statuses(project.run_results(providers=providers, tests=make_cases("a", "bad", "b"))) == [
            "passed",
            "target_error",
            "passed",
        ]

    def test_edited_script_is_reloaded_and_changes_the_system_version(self, project):
        observed = []
        for word in "ab":
            project.write("app.py", f"def call_api(prompt): return '{word}'")
            result = project.run_result(providers=["file://app.py"])
            observed += [result.output.value, result.trial.request.variant.system_version]
        assert len(set(observed)) == 4


class TestCommand:
    def make_providers(self, project, code, **config):
        project.write("app.py", f"import json, sys, time\n{code}")
        return [{"id": f"exec: {sys.executable} app.py", "config": config}]

    def test_prompt_is_passed_as_one_argument(self, project):
        providers = self.make_providers(
            project, "print(json.dumps([sys.argv[1], json.loads(sys.argv[3])['vars']['n']]))"
        )
        assert json.loads(
            project.run_result(providers=providers, **write_dataset(project, SPECIAL_CHARACTERS)).output.value
        ) == [SPECIAL_CHARACTERS, 3]
        assert not (project.directory / "x").exists()

    @pytest.mark.slow
    def test_long_prompt_requires_stdin(self, project):
        code = "print(len(sys.stdin.read()))"
        large_dataset = write_dataset(project, "x" * 3_000_000)
        assert (
            "Set `stdin: true`"
            in project.run_result(providers=self.make_providers(project, code), **large_dataset).verdict.reason
        )
        assert (
            project.run_result(providers=self.make_providers(project, code, stdin=True), **large_dataset).output.value
            == "3000000"
        )

    @pytest.mark.parametrize(
        ("code", "expected_message"),
        [
            ("print('a'); sys.exit('broken')", "status 1: broken"),
            ("time.sleep(60)", "within 1 s"),
            ("print('oops', file=sys.stderr)", "only to stderr"),
        ],
    )
    @pytest.mark.slow
    def test_failure_or_timeout_is_a_target_error(self, project, code, expected_message):
        assert (
            expected_message
            in project.run_result(providers=self.make_providers(project, code, timeoutMs=1000)).trial.error.message
        )

    def test_missing_executable_is_a_suite_error(self, project):
        assert "not an executable" in project.get_suite_error(providers=["exec: no-such-program"])


class TestRecorded:
    def test_output_columns_are_variants_and_excluded_from_the_case_hash(self, project):
        def run_with_output(output):
            project.write("rows.csv", f"question,expected,v7,v8\nq,a,{output},a")
            return project.run_results(
                prompts=None, providers=["recorded:v7", "recorded:v8"], dataset="rows.csv", checks=[{"type": "equals"}]
            )

        before = run_with_output("")
        after = run_with_output("a")
        assert (get_statuses(before), get_outputs(before)) == (["failed", "passed"], ["", "a"])
        assert before[0].case.hash == after[0].case.hash

    def test_missing_output_is_a_target_error(self, project):
        project.write("rows.json", [{"q": 1, "output": "a"}, {"q": 2}, {"q": 3, "output": None}])
        assert get_statuses(project.run_results(prompts=None, providers=["recorded"], dataset="rows.json")) == [
            "passed",
            *["target_error"] * 2,
        ]

    def test_empty_provider_output_skips_the_call(self, project, server):
        assert project.run_result(providers=[server.model()], tests=[{"providerOutput": ""}]).output.value == ""
        assert server.requests == []


def test_unknown_provider_is_rejected_with_a_suggestion(project):
    assert "`opnai:gpt` is not supported. Did you mean `openai`?" in project.get_suite_error(providers=["opnai:gpt"])
