"""Secrets reach no file and no terminal, and ordinary data and verdicts are unaffected."""

import base64
import json
import stat
import time

import pytest

import goldgate
from goldgate.core.secrets import Secrets
from tests.support.project import MockResponse, get_outputs, get_statuses, make_cases, make_chat_response

TOKEN = "u7Qx2mLp9vRt4wZa"
OTHER_TOKEN = "k3Jd8nBv5cXs1yHe"
VENDOR_KEY = "sk-proj-" + "a1B2" * 9
REPORT_FLAGS = [flag for suffix in ("json", "jsonl", "csv", "xml", "html", "txt") for flag in ("-o", f"out.{suffix}")]


def read_written_bytes(project):
    paths = [*project.directory.glob("out.*"), *project.directory.glob(".goldgate/*")]
    return b"".join(path.read_bytes() for path in paths)


def assert_not_written(project, *secrets, flags=(), exit_code=0):
    process = project.run_cli("run", *REPORT_FLAGS, *flags)
    assert process.returncode == exit_code, process.stdout + process.stderr
    written_bytes = read_written_bytes(project) + (process.stdout + process.stderr).encode()
    assert b"[redacted]" in written_bytes
    assert [secret for secret in secrets if secret.encode() in written_bytes] == []
    return process


def make_provider(server, **config):
    return {"id": server.url, "config": {"body": {"text": "{{prompt}}"}, **config}}


def echo_request(request):
    return f"{request.path} {' '.join(request.headers.values())}"


@pytest.mark.parametrize(
    "config",
    [
        {"headers": {"Authorization": "Bearer {{ user.login | trim }}"}},
        {"headers": {"Cookie": "theme=dark; sid={{user['login']}}"}},
        {"auth": {"type": "api_key", "keyName": "X-Tenant", "value": "{{user.login}}"}},
        {"auth": {"type": "bearer", "token": "{{user.login}}"}},
        {"queryParams": {"access_token": "{{user.login}}"}},
        {"url": "URL/?key={{ user.login }}"},
        {"request": "POST URL/ HTTP/1.1\nX-Api-Key: {{user.login}}\n\n{}"},
    ],
)
@pytest.mark.slow
def test_variable_in_a_credential_is_never_stored(project, server, config):
    config = {
        key: value.replace("URL", server.url) if isinstance(value, str) else value for key, value in config.items()
    }
    stored_at_call = []
    server.reply = lambda request: stored_at_call.append(read_written_bytes(project)) or echo_request(request)
    project.write("rows.json", [{"text": "hello", "user": {"login": TOKEN, "name": "alexandra"}}])
    checks = [{"type": "contains", "value": "{{user.login}}"}]
    project.write_suite(providers=[make_provider(server, **config)], dataset="rows.json", checks=checks)
    assert_not_written(project, TOKEN)
    assert b"alexandra" in stored_at_call[0]
    assert TOKEN.encode() not in stored_at_call[0]
    assert project.run_cli("rescore", "last").returncode == 100
    assert TOKEN.encode() not in read_written_bytes(project)


def test_password_inside_basic_auth_is_redacted(project, server):
    encoded = base64.b64encode(f"ann:{TOKEN}".encode()).decode()
    server.reply = f"wrong password {TOKEN}"
    provider = make_provider(server, headers={"Authorization": "Basic {{login}}"})
    project.write_suite(providers=[provider], tests=[{"vars": {"text": "a", "login": encoded}}])
    assert_not_written(project, TOKEN, encoded)


@pytest.mark.slow
def test_credential_copied_by_a_hook_is_redacted(project, server):
    project.write(
        "hook.py",
        """
        def hook(name, context):
            if name == "beforeEach":
                variables = context["test"]["vars"]
                variables["login"] = variables["source"]
                print("logging in with", variables["login"])
                return context
        """,
    )
    server.reply = echo_request
    project.write_suite(
        providers=[make_provider(server, headers={"Authorization": "Bearer {{login}}"})],
        extensions=["file://hook.py:hook"],
        tests=[{"vars": {"text": "a", "source": TOKEN}}],
    )
    assert "logging in with [redacted]" in assert_not_written(project, TOKEN, flags=["--verbose"]).stderr


@pytest.mark.slow
def test_credential_from_a_prompt_function_is_redacted(project, server):
    source = "def make(context): return {'prompt': 'a', 'config': {'headers': {'X-Api-Key': context['vars']['text']}}}"
    project.write("prompt.py", source)
    server.reply = lambda request: make_chat_response(request.headers["x-api-key"])
    project.write_suite(
        providers=[server.model()], prompts=["file://prompt.py:make"], tests=make_cases(TOKEN, OTHER_TOKEN)
    )
    assert_not_written(project, TOKEN, OTHER_TOKEN)


def test_session_id_sent_as_a_cookie_is_redacted(project, server):
    server.reply = {"output": "hello", "session": TOKEN}
    provider = make_provider(server, headers={"Cookie": "sid={{sessionId}}"}, sessionParser="data.body.session")
    tests = [{"vars": {"text": text}, "metadata": {"conversationId": "one"}} for text in "ab"]
    project.write_suite(providers=[provider], tests=tests)
    assert_not_written(project, TOKEN)
    assert server.requests[1].headers["cookie"] == f"sid={TOKEN}"


def test_resume_restarts_a_conversation_whose_session_was_masked(project, server):
    server.reply = {"output": "hello", "session": TOKEN}
    server.script = [server.reply, MockResponse("down", 500)]
    provider = make_provider(server, headers={"Cookie": "sid={{sessionId}}"}, sessionParser="data.body.session")
    tests = [{"vars": {"text": text}, "metadata": {"conversationId": "one"}} for text in "ab"]
    project.write_suite(providers=[provider], tests=tests)
    assert get_statuses(project.run().results()) == ["passed", "target_error"]
    assert project.run(retry_errors=True).passed
    assert project.run(resume=True).passed
    assert [request.headers["cookie"] for request in server.requests] == ["sid=", f"sid={TOKEN}"] * 2


def test_values_under_secret_names_are_redacted(project):
    test = {
        "vars": {"text": "{{account.password}}", "account": {"password": "hunter2"}, "apiKey": "zebra"},
        "metadata": {"users": [{"token": TOKEN}], "database": f"postgres://ann:{OTHER_TOKEN}@db/x"},
        "assert": [{"type": "equals", "value": "hunter2"}],
    }
    project.write_suite(tests=[test, {"vars": {"text": "b", "password": "walrus"}}])
    assert_not_written(project, "hunter2", "zebra", "walrus", TOKEN, OTHER_TOKEN)


@pytest.mark.slow
def test_secrets_in_response_metadata_are_not_stored_or_cached(project, server):
    server.reply = MockResponse({"refresh_token": OTHER_TOKEN}, headers={"Set-Cookie": f"sid={TOKEN}; Path=/"})
    transform = "({output: 'hello', metadata: {body: json, headers: context.response.headers}})"
    project.write_suite(providers=[make_provider(server, transformResponse=transform) | {"cache": True}])
    assert_not_written(project, TOKEN, OTHER_TOKEN)
    assert goldgate.rescore("last").passed
    project.write_suite(checks=[{"type": "javascript", "value": "!JSON.stringify(context).includes('sid=')"}])
    assert get_statuses(goldgate.rescore("last").results()) == ["scorer_error"]


def test_vendor_key_is_redacted_from_prompt_output_and_reason(project, server):
    checks = [{"type": "not-contains", "value": "sk-"}, {"type": "equals", "value": "other"}]
    project.write_suite(providers=[server.model()], tests=make_cases(f"first\n{VENDOR_KEY}"), checks=checks)
    assert_not_written(project, VENDOR_KEY[:20], exit_code=100)


def test_truncated_secret_in_a_reason_is_redacted(project):
    tests = [{"vars": {"text": "{{padding}} {{password}}", "padding": "x" * 60, "password": TOKEN + OTHER_TOKEN}}]
    project.write_suite(tests=tests, checks=[{"type": "equals", "value": "other"}])
    assert_not_written(project, TOKEN, exit_code=100)


def test_alphabetic_password_in_the_environment_is_redacted(project, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "swordfish")
    project.write_suite(prompts=["{{env.DB_PASSWORD}}"])
    assert_not_written(project, "swordfish")


def test_masked_output_never_passes(project, server):
    server.reply = make_chat_response(VENDOR_KEY)
    project.write_suite(providers=[server.model()], checks=[{"type": "not-contains", "value": "sk-"}])
    assert [get_statuses(project.run(outputs=["out.json"]).results()) for _ in range(2)] == [["failed"]] * 2
    project.sql("UPDATE trials SET status = NULL, verdict = NULL")
    assert get_statuses(project.run(resume=True).results()) == ["failed"]
    for run in ("last", "out.json"):
        assert get_statuses(goldgate.rescore(run).results()) == ["scorer_error"]


def test_output_that_contains_the_mask_itself_is_rescored(project):
    project.run_results(tests=make_cases("name: [redacted]"))
    assert goldgate.rescore("last").passed


def test_ordinary_data_under_ambiguous_names_is_kept(project):
    variables = {
        "key": "photosynthesis",
        "token": "internationalization",
        "signature": "def add(a: int, b: int) -> int",
        "pass": "second",
        "secret": "The butler did it",
        "answer_key": "H2SO4-and-NaCl2",
        "nested": {"key": "PROJ-12345", "file_key": "reports/2026/q1.pdf", "token": 50256},
    }
    text = " ".join(map(str, variables.values()))
    default_test = {"vars": variables, "assert": [{"type": "contains", "value": "{{key}}"}]}
    result = project.run_result(defaultTest=default_test, tests=make_cases(text))
    assert (result.case.vars, result.output.value) == (variables | {"text": text}, text)
    assert goldgate.rescore("last").passed


def test_password_that_equals_a_status_does_not_corrupt_the_store(project):
    tests = [{"vars": {"text": "a", "password": "scorer_error"}}]
    assert project.run_result(tests=tests, checks=[{"type": "python", "value": "1 / 0"}]).status == "scorer_error"


@pytest.mark.slow
def test_many_tokens_keep_distinct_ids_and_resume(project, server):
    tokens = [f"{TOKEN}{index:03}" for index in range(200)]
    project.write("rows.json", [{"id": token, "text": "a", "login": token} for token in tokens])
    server.reply = echo_request
    project.write_suite(providers=[make_provider(server, headers={"X-Api-Key": "{{login}}"})], dataset="rows.json")
    assert_not_written(project, TOKEN)
    first, second = project.run(resume=True), project.run()
    assert len(server.requests) == 400
    case_ids = [result.case.id for result in first.results()]
    assert len(set(case_ids)) == 200
    assert case_ids == [result.case.id for result in second.results()]


@pytest.mark.slow
def test_secret_variable_from_the_command_line_is_needed_to_resume(project):
    project.write_suite()
    flags = ["--var", f"api_key={TOKEN}"]
    assert_not_written(project, TOKEN, flags=flags)
    assert "`--var api_key`" in project.run_cli("run", "--resume").stderr
    assert project.run_cli("run", "--resume", *flags).returncode == 0
    assert project.run_cli("rescore", "last", *flags).returncode == 0


@pytest.mark.parametrize("is_model", [True, False])
def test_users_with_different_tokens_do_not_share_the_cache(project, server, is_model):
    usernames = {f"Bearer {TOKEN}": "ann", f"Bearer {OTHER_TOKEN}": "bob"}

    def reply(request):
        username = usernames[request.headers["authorization"]]
        return make_chat_response(username) if is_model else username

    server.reply = reply
    for header, username in [*usernames.items()] * 2:
        headers = {"Authorization": header}
        provider = (
            server.model(headers=headers) if is_model else make_provider(server, headers=headers) | {"cache": True}
        )
        assert get_outputs(project.run_results(providers=[provider])) == [username]
    assert len(server.requests) == 2


def test_store_is_private_in_an_existing_directory(project):
    (project.directory / ".goldgate").mkdir(mode=0o755)
    project.run_results()
    assert stat.S_IMODE((project.directory / ".goldgate/goldgate.db").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "variables",
    [
        *(
            {name: TOKEN}
            for name in (
                *("DBPassword", "OpenAIKey", "api_key_prod", "api_key_billing", "password1", "password_confirmation"),
                *("PGPASSWORD", "OAuthToken", "githubtoken", "secret_v2", "apiKeys", "authorization", "cookie"),
            )
        ),
        {"secret": f"a({TOKEN}"},
        {"user": json.dumps({"accounts": [{"api_key": TOKEN}]})},
        {"log": f"GET /\nAuthorization: Bearer {TOKEN}\nAccept: */*"},
        {"log": f"GET /\nCookie: theme=dark; sid={TOKEN}"},
        {"log": f"server sent {{'access_token': '{TOKEN}'}}"},
        {"log": f"cannot reach postgres://ann:{TOKEN}@db/x today"},
        {"database": f"Server=db;Uid=ann;Pwd={TOKEN};"},
        {"database": f"host=db password={TOKEN} user=ann"},
    ],
)
def test_credential_in_variables_is_redacted(variables):
    secrets = Secrets()
    secrets.add_variables(variables)
    assert TOKEN not in secrets.scrub(json.dumps(variables))


def test_short_password_in_json_text_is_masked_in_its_field():
    redacted = Secrets().redact_variables({"user": '{"name": "ann", "password": "abc"}'})
    assert json.loads(redacted["user"]) == {"name": "ann", "password": "[redacted]"}


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("PGPASSWORD", TOKEN, "[redacted]"),
        ("AWS_SECRET_ACCESS_KEY", "/wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLE", "[redacted]"),
        ("DATABASE", f"Server=db;Password={TOKEN}", "Server=db;Password=[redacted]"),
        ("PRIVATE_KEY", "/run/secrets/signing-key.pem", "/run/secrets/signing-key.pem"),
        ("PASSWORD_STORE_BACKEND", "gnome-keyring", "gnome-keyring"),
    ],
)
def test_environment_variable_is_classified_by_name_and_value(name, value, expected):
    secrets = Secrets()
    secrets.add_environment({name: value})
    assert secrets.scrub(value) == expected


@pytest.mark.parametrize(
    "config",
    [{"apiKeys": [TOKEN]}, {"apiKeys": {"eu": TOKEN}}, {"jwt": TOKEN}, {"connection": f"Server=db;Password={TOKEN}"}],
)
@pytest.mark.slow
def test_config_secret_is_not_stored_and_keeps_the_fingerprint_input(project, config):
    secrets = Secrets()
    assert [secrets.mask(config), secrets.mask(config)] == [config, config]
    project.write("app.py", "def call_api(prompt, options): return {'output': str(options['config'])}")
    project.write_suite(providers=[{"id": "file://app.py", "config": config}])
    assert_not_written(project, TOKEN)


@pytest.mark.parametrize(
    "variables",
    [
        {"prior_authorization": "approved"},
        {"prior_authorization": "PA-2024-0012345"},
        {"authorization": "not_required"},
        {"cookie": "chocolate chip"},
        {"cookie": "oatmeal-raisin"},
        {"password_strength": "very-strong"},
        {"api_key_name": "billing-2024x"},
        {"text": "See sk-learn-pipeline-tutorial-2024 at pk-warehouse-north-12 with hf_hub_download_llama_7b."},
        {"code": "password = read_password(user1)\napi_key = settings.api_key2\nconnect(password=db_password)"},
        {"text": "Authorization: pending review. Password: forgotten. Cookie: chocolate chip"},
    ],
)
def test_ordinary_variable_is_unchanged(variables):
    assert Secrets().redact_variables(variables) == variables


def test_word_under_a_credential_name_is_masked_only_in_its_field(project):
    tests = [{"vars": {"text": "a", "password": "sunshine"}}, *make_cases("A day of sunshine.")]
    project.write_suite(tests=tests)
    for run in (project.run(), goldgate.rescore("last")):
        first, second = run.results("passed")
        assert (first.case.vars["password"], second.output.value) == ("[redacted]", "A day of sunshine.")


@pytest.mark.slow
def test_word_under_a_credential_name_in_config_is_not_stored(project):
    project.write("app.py", "def call_api(prompt): return {'output': prompt}")
    project.write_suite(providers=[{"id": "file://app.py", "config": {"DBPassword": "walrus"}}])
    assert_not_written(project, "walrus")


@pytest.mark.parametrize("label", ["password=", "cookie:", "cookie: ", "key: ", "token=a;"])
def test_scan_for_embedded_credentials_is_linear(label):
    start_time = time.process_time()
    Secrets().add_variables({"text": label * 30_000})
    assert time.process_time() - start_time < 3
