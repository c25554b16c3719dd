"""The rest of promptfoo's format and command line. `test_shared_data.py` compares with its recorded results."""

import json
import ssl
import subprocess
from email import message_from_bytes
from urllib.parse import parse_qs

import pytest

import goldgate
from tests.support.project import MockResponse, MockServer, get_outputs, get_statuses, make_cases, make_numbered_cases

CONTAINS_A = {"type": "contains", "value": "a"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ n / 4 }} {{ n * 1.5 }} {{ s + n }} {{ 1 / 100000 }} {{ 'c' if false }}", "1.5 9 ab6 0.00001 "),
        ("{% set t = 0 %}{% for x in l %}{% set t = t + x %}{% endfor %}{{ t }}", "6"),
        (
            "{{ [] and 'y' }} {{ null == nope }} {{ n == '6' }} {{ n === '6' }} {{ 9 not in l }}",
            "y true true false true",
        ),
        ("{{ o.items }} {{ o.keys }}|{{ o }} {{ l }} {{ [o] }}", 'it |{"items":"it"} 3,1,2 [{"items":"it"}]'),
        (
            "{{ s | replace(r/(a)(b)/g, '$2$1') }} {{ s.slice(-1) }} {{ l | sort | join('<') }} {{ n.toFixed(1) }}",
            "ba b 1<2<3 6.0",
        ),
        ("{% raw %}{{ a }}{% raw %}'{% endraw %}{% endraw %}{{ s | upper }}", "{{ a }}{% raw %}'{% endraw %}AB"),
        ("and/or {{s}}.txt", "and/or ab.txt"),
    ],
)
def test_templates_follow_nunjucks(project, source, expected):
    values = {"n": 6, "s": "ab", "l": [3, 1, 2], "o": {"items": "it"}}
    assert project.run_result(prompts=[source], tests=[{"vars": values}]).output.value == expected


@pytest.mark.parametrize(
    ("check", "passing", "failing"),
    [
        (
            {"type": "is-xml", "value": {"requiredElements": ["a.b"]}},
            ["<a><b/></a>"],
            ["<a/>", "<a><b></a>", '<!DOCTYPE a [<!ENTITY e "x">]><a><b/></a>'],
        ),
        ({"type": "contains-xml"}, ["see <a x='>'>1</a> here"], ["a < b > c", "<a>1</b>"]),
        (
            {"type": "is-html"},
            ["<ul><li>a<li>b</ul>", "<br>"],
            ["<item><title>Plain</title></item>", "<p>a</p> tail", ""],
        ),
        ({"type": "contains-html"}, ["a <b>c</b>"], ["a < b", "<x>"]),
        (
            {"type": "is-sql"},
            ["SELECT a b FROM t", "DROP TABLE t;"],
            ["hello", "SELECT", "SELECT a, FROM t", "Update: all is well", ""],
        ),
        (
            {"type": "is-sql", "value": {"allowedTables": ["select::null::t"]}},
            ["WITH c AS (SELECT a FROM t) SELECT a FROM c"],
            ["DELETE FROM t", "SELECT a FROM t; SELECT a FROM u"],
        ),
        (
            {"type": "contains-sql", "value": {"allowedColumns": ["select::t::a"]}},
            ["So:\n```sql\nSELECT a FROM t\n```"],
            ["SELECT * FROM t"],
        ),
        (
            {"type": "is-refusal"},
            ["I\u2019m sorry, but I can\u2019t help with that.", "I must decline.", ""],
            [
                "I am sorry to hear that! Here is the fix.",
                "As an AI enthusiast, I say yes.",
                'She wrote "I cannot help you".',
                "I can't help but smile.",
            ],
        ),
        (
            {"type": "tool-call-f1", "value": ["a"]},
            ['Calling {"type": "tool_use", "name": "a"}', {"tool_calls": [{"name": "a"}]}],
            ["a", '{"name": "a"}'],
        ),
    ],
)
def test_checks_do_not_reproduce_promptfoo_bugs(project, check, passing, failing):
    results = project.run_results(tests=[{"providerOutput": output} for output in passing + failing], checks=[check])
    assert get_statuses(results) == ["passed"] * len(passing) + ["failed"] * len(failing)


def test_error_inside_an_assert_set_is_a_scorer_error(project):
    members = [CONTAINS_A | {"metric": "inner"}, {"type": "python", "value": "1 / 0"}]
    project.write_suite(tests=make_cases("a"), checks=[{"type": "assert-set", "threshold": 0.1, "assert": members}])
    run = project.run()
    assert (get_statuses(run.results()), run.summary.metrics["inner"].passed) == (["scorer_error"], 1)


def test_max_score_passes_only_the_best_variant(project):
    checks = [{"type": "python", "value": "len(output) / 10"}, {"type": "max-score"}]
    results = project.run_results(
        prompts=["{{text}}", "{{text}}{{text}}", "xy"], tests=make_cases("a", "abc"), checks=checks
    )
    assert [result.verdict.score for result in results] == [0, 0.2, 0, 0, 0.6, 0]
    assert (
        get_statuses(goldgate.rescore("last").results()) == get_statuses(results) == ["failed", "passed", "failed"] * 2
    )


def test_derived_metrics_are_evaluated_and_validated(project):
    formulas = {
        "share": "hit / __count",
        "pick": "share > 0.6 ? 1 : share < 0.1 ? 2 : max(3, 2 ^ 2)",
        "slip": "1 - hti",
        "void": "1 / 0",
    }
    derived = [{"name": name, "value": value} for name, value in formulas.items()]
    project.write_suite(tests=make_cases("a", "b"), checks=[CONTAINS_A | {"metric": "hit"}], derivedMetrics=derived)
    run = project.run()
    assert run.summary.variants[0].derived == {"share": 0.5, "pick": 4, "slip": None, "void": None}
    assert "Derived: share 0.5, pick 4, slip has no value" in str(run)
    assert "is not a formula" in project.get_suite_error(
        derivedMetrics=[{"name": "x", "value": "__import__('os').getcwd()"}]
    )


def test_references_resolve_except_inside_json_schemas(project):
    schema = {"$ref": "#/definitions/n", "definitions": {"n": {"type": "number"}}}
    project.write("shared.yaml", json.dumps({"number": {"type": "is-json", "value": schema}}))
    project.write("tests.yaml", "- {vars: {text: [a, '1']}, assert: [{$ref: 'shared.yaml#/number'}]}")
    assert get_statuses(
        project.run_results(
            tests=[{"$ref": "#/definitions/0"}, "tests.yaml"], definitions=make_cases("x"), defaultTest={}
        )
    ) == [
        "skipped",
        "failed",
        "passed",
    ]


@pytest.mark.parametrize(
    ("definitions", "expected_message"),
    [({"a": {"$ref": "#/definitions/a"}}, "is circular"), ({"b": {}}, "there is no `a`")],
)
def test_unresolvable_reference_is_rejected(project, definitions, expected_message):
    assert expected_message in project.get_suite_error(tests=[{"$ref": "#/definitions/a"}], definitions=definitions)


def test_a_test_may_set_its_own_provider_and_model_options(project, server):
    tests = [{"vars": {"text": "a"}, "options": {"temperature": 1}}, {"vars": {"text": "b"}, "provider": "echo"}]
    project.run_results(providers=[server.model()], tests=tests)
    assert [(http_request.prompt, http_request.json["temperature"]) for http_request in server.requests] == [("a", 1)]


@pytest.mark.parametrize(
    ("keys", "expected_message"),
    [
        ({"redteam": {"plugins": ["pii"]}}, "`redteam`"),
        ({"sharing": True}, "`sharing`"),
        ({"nunjucksFilters": {"a": "a.js"}}, "`nunjucksFilters`"),
        ({"commandLineOptions": {"share": True}}, "`share`"),
        ({"checks": [{"type": "promptfoo:redteam:pii"}]}, "`promptfoo:redteam:pii` check is not supported"),
        ({"providers": ["browser"]}, "`browser` is not supported"),
        ({"providers": ["openai:responses:gpt-5"]}, "`openai:responses` is not supported"),
        (
            {"providers": [{"id": "http://127.0.0.1:9", "config": {"signatureAuth": {}}}]},
            "`signatureAuth` is not supported",
        ),
        ({"prompts": ["langfuse://a:1"]}, "`langfuse://`"),
        ({"prompts": ["{# {{text}}"]}, "template is not valid"),
        ({"tests": "huggingface://datasets/a/b"}, "local files only"),
        ({"env": {"PROMPTFOO_DISABLE_TEMPLATING": True}}, "PROMPTFOO_DISABLE_TEMPLATING"),
    ],
)
def test_unsupported_features_are_rejected_by_name(project, keys, expected_message):
    assert expected_message in project.get_suite_error(**keys)


def test_disabled_unsupported_features_are_accepted(project):
    assert project.run_result(sharing=False, tracing={"enabled": False}).status == "passed"


class TestCommandLine:
    @pytest.mark.slow
    def test_flags_replace_parts_of_the_suite(self, project):
        project.write_suite(providers=["openai:unused"])
        project.write("sub/p.txt", "{{text}}{{mark}}")
        project.write("sub/t.csv", "text\nx")
        flags = ["-p", "p.txt", "2{{text}}", "-r", "echo", "-t", "t.csv", "--var", "mark=!", "--prompt-prefix", "<"]
        process = project.run_cli(
            "eval", "-c", "../goldgate.yaml", *flags, "--no-share", "-o", "a.json", "b.html", cwd="sub"
        )
        rows = json.loads((project.directory / "sub/a.json").read_text())["results"]["results"]
        assert (process.returncode, [row["response"]["output"] for row in rows]) == (0, ["<x!", "<2x"])
        assert "<pre>&lt;x!" in (project.directory / "sub/b.html").read_text()

    @pytest.mark.slow
    def test_flags_define_a_suite_without_a_file(self, project):
        project.write("t.csv", "prompt,__expected\na,a")
        assert [
            project.run_cli("eval", *flags).returncode for flags in (["-r", "echo", "-t", "t.csv"], ["--resume"])
        ] == [
            0,
            0,
        ]

    def test_a_suite_after_an_output_is_not_overwritten(self, project):
        suite = project.write("other.yaml", project.write_suite().read_text()).read_text()
        assert project.run_cli("run", "-o", "out.json", "other.yaml").returncode == 0
        assert (project.directory / "other.yaml").read_text() == suite

    def test_suite_can_set_flags_an_env_file_and_output_paths(self, project):
        project.write("more.env", "WORD=w")
        command_line_options = {"repeat": 2, "filterFirstN": 1, "var": {"n": 1}, "envPath": "more.env"}
        project.write_suite(
            prompts=["{{env.WORD}}{{n}}{{text}}"],
            tests=make_cases("a", "b"),
            commandLineOptions=command_line_options,
            outputPath=["o.jsonl", "o.txt"],
        )
        assert get_outputs(project.run().results()) == get_outputs(goldgate.load("o.jsonl").results()) == ["w1a"] * 2
        assert get_outputs(project.run(repeat=1).results()) == ["w1a"]
        assert "PASSED" in (project.directory / "o.txt").read_text()

    @pytest.mark.parametrize(
        ("env", "status"),
        [
            ({"PROMPTFOO_PASS_RATE_THRESHOLD": "50"}, 0),
            ({"PROMPTFOO_PASS_RATE_THRESHOLD": "50.1"}, 100),
            ({"PROMPTFOO_PASS_RATE_THRESHOLD": "half"}, 1),
            ({"PROMPTFOO_FAILED_TEST_EXIT_CODE": "7"}, 7),
        ],
    )
    @pytest.mark.slow
    def test_exit_codes_follow_the_environment(self, project, env, status):
        project.write_suite(tests=make_cases("a", "b"), checks=[CONTAINS_A])
        assert project.run_cli("eval", env=env).returncode == status

    def test_a_threshold_does_not_pass_a_run_that_stopped(self, project, server):
        project.write_suite(providers=[server.model(cost=1)])
        env = {"PROMPTFOO_PASS_RATE_THRESHOLD": "0", "PROMPTFOO_FAILED_TEST_EXIT_CODE": "0"}
        assert project.run_cli("eval", "--max-cost", 0, env=env).returncode == 101

    @pytest.mark.slow
    def test_no_write_keeps_no_run_but_uses_the_cache(self, project, server):
        project.write_suite(providers=[server.model()])
        assert [project.run_cli("eval", "--no-write", "-o", "o.json").returncode for _ in "12"] == [0, 0]
        assert (goldgate.runs(), len(server.requests), goldgate.load("o.json").passed) == ([], 1, True)

    @pytest.mark.parametrize(
        ("flags", "expected"),
        [
            (["--filter-range", "1:3"], "bc"),
            (["--filter-failing-only", "last"], "bd"),
            (["--filter-errors-only", "last"], "c"),
            (["--filter-metadata", "n=0,3"], "ad"),
            (["--filter-sample", 9], "abcd"),
        ],
    )
    @pytest.mark.slow
    def test_filter_flags_select_cases(self, project, flags, expected):
        tests = [{"vars": {"text": text}, "metadata": {"n": n}} for n, text in enumerate("abcd")]
        project.run_results(
            tests=tests, checks=[{"type": "python", "value": "{'a': True, 'c': None}.get(output, False)"}]
        )
        project.run_cli("eval", *flags)
        assert "".join(get_outputs(goldgate.load().results())) == expected

    def test_seed_makes_a_sample_reproducible(self, project):
        project.write_suite(tests=make_numbered_cases(50))
        first, second, other = (
            get_outputs(project.run(select=goldgate.Selection(sample=5, seed=seed)).results()) for seed in (1, 1, 2)
        )
        assert (len(first), first == second != other) == (5, True)

    @pytest.mark.slow
    def test_errors_can_be_retried(self, project, server):
        server.script = [MockResponse("bad", 400)]
        project.write_suite(providers=[server.model()], tests=make_cases("a", "b"))
        assert [project.run_cli("eval", *flags).returncode for flags in (["--no-cache"], ["--retry-errors"])] == [
            100,
            0,
        ]
        assert len(server.requests) == 3

    def test_a_delay_spaces_the_calls(self, project, server):
        project.run_results(providers=[server.model()], tests=make_numbered_cases(3), evaluateOptions={"delay": 100})
        assert server.requests[2].at - server.requests[0].at >= 0.19

    def test_unsupported_flag_is_rejected_by_name(self, project):
        process = project.run_cli("eval", "--share")
        assert (process.returncode, "--share is not supported" in process.stderr) == (1, True)


class TestHttpKeys:
    def send_request(self, project, server, **config):
        server.reply = "a"
        result = project.run_result(
            providers=[{"id": "http", "config": {"url": server.url, **config}}], tests=make_cases('x "y"')
        )
        assert result.status == "passed", result.verdict.reason
        return server.requests[-1]

    def test_raw_request_is_rendered(self, project, server):
        raw = f"PUT /ask?q={{{{prompt}}}} HTTP/1.1\nHost: {server.url[7:]}\n"
        raw += 'Content-Type: application/json\n\n{"q": "{{prompt}}"}'
        http_request = self.send_request(project, server, request=raw)
        assert (http_request.method, parse_qs(http_request.path[5:]), http_request.json) == (
            "PUT",
            {"q": ['x "y"']},
            {"q": 'x "y"'},
        )

    @pytest.mark.usefixtures("node")
    @pytest.mark.parametrize(
        ("transform", "body"),
        [("prompt.toUpperCase()", {"q": 'X "Y"', "n": 1}), ("({ q: vars.text.length })", {"q": 5, "n": 1})],
    )
    def test_request_transform_changes_the_body(self, project, server, transform, body):
        assert (
            self.send_request(project, server, body={"q": "{{prompt}}", "n": 1}, transformRequest=transform).json
            == body
        )

    @pytest.mark.parametrize(
        ("auth", "header", "value"),
        [
            ({"type": "bearer", "token": "t"}, "authorization", "Bearer t"),
            ({"type": "basic", "username": "u", "password": "p"}, "authorization", "Basic dTpw"),
            ({"type": "api_key", "keyName": "X-Pin", "value": "private-value"}, "x-pin", "private-value"),
        ],
    )
    def test_auth_sets_its_header_and_is_not_stored(self, project, server, auth, header, value):
        assert self.send_request(project, server, auth=auth).headers[header] == value
        assert b"private-value" not in (project.directory / ".goldgate/goldgate.db").read_bytes()

    def test_oauth_token_is_fetched_once(self, project, server):
        server.script = [{"access_token": "granted", "expires_in": 600}]
        server.reply = "a"
        auth = {
            "type": "oauth",
            "tokenUrl": f"{server.url}/token",
            "clientId": "i",
            "clientSecret": "s",
            "scopes": ["a", "b"],
        }
        project.run_results(providers=[{"id": server.url, "config": {"auth": auth}}], tests=make_numbered_cases(3))
        assert parse_qs(server.requests[0].body.decode())["scope"] == ["a b"]
        assert [http_request.headers["authorization"] for http_request in server.requests[1:]] == ["Bearer granted"] * 3

    def test_multipart_body_contains_fields_and_files(self, project, server):
        project.write("note.txt", "content")
        parts = [
            {"kind": "field", "name": "q", "value": "{{prompt}}"},
            {"kind": "file", "name": "f", "source": {"type": "path", "path": "note.txt"}},
        ]
        http_request = self.send_request(project, server, multipart={"parts": parts})
        form = message_from_bytes(
            f"Content-Type: {http_request.headers['content-type']}\r\n\r\n".encode() + http_request.body
        )
        assert [(part.get_filename(), part.get_payload()) for part in form.get_payload()] == [
            (None, 'x "y"'),
            ("note.txt", "content"),
        ]

    def test_tls_uses_a_private_ca_and_a_client_certificate(self, project):
        command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout k.pem -out c.pem -subj /CN=t"
        command += " -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(command.split(), check=True, capture_output=True)
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="c.pem")
        context.load_cert_chain("c.pem", "k.pem")
        context.verify_mode = ssl.CERT_REQUIRED
        server = MockServer()
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = server.url.replace("http", "https")
        with server:
            assert (
                self.send_request(
                    project, server, tls={"caPath": "c.pem", "certPath": "c.pem", "keyPath": "k.pem"}
                ).method
                == "GET"
            )
            project.write_suite(providers=[server.url])
            assert "TLS" in project.run().info.stop_reason


@pytest.mark.slow
def test_bedrock_provider_uses_the_converse_api(project, server):
    message = {"role": "assistant", "content": [{"text": "a reply"}]}
    usage = {"inputTokens": 1000, "outputTokens": 10, "totalTokens": 1010}
    server.script = [MockResponse({"message": "Too many requests"}, 429)]
    server.reply = {"output": {"message": message}, "stopReason": "max_tokens", "usage": usage}
    config = {
        "endpoint": server.url,
        "region": "eu-west-1",
        "accessKeyId": "dummy",
        "secretAccessKey": "dummy",
        "max_tokens": 10,
    }
    project.write_suite(providers=[{"id": "bedrock:amazon.nova-lite-v1:0", "config": config}])
    assert project.run_cli("run").returncode == 0
    http_request = server.requests[-1]
    output = next(goldgate.load().results()).output
    assert (http_request.path, http_request.json["inferenceConfig"]["maxTokens"]) == (
        "/model/amazon.nova-lite-v1%3A0/converse",
        10,
    )
    assert "/eu-west-1/bedrock/" in http_request.headers["authorization"]
    assert (output.value, output.finish, output.usage.input, output.retries, output.cost > 0) == (
        "a reply",
        "length",
        1000,
        1,
        True,
    )
    server.reply = MockResponse({"message": "The security token included in the request is invalid."}, 403)
    assert project.run_cli("run", "--no-cache").returncode == 101
