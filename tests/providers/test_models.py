"""The three wire formats, against the vendors' own SDKs and types."""

import json
from urllib.parse import parse_qs

import anthropic.types
import genai_prices
import openai.types.chat
import pydantic
import pytest
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from google import genai
from google.genai import types as gemini_types
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

from goldgate import Usage
from tests.support.project import MockResponse, make_cases, make_chat_response, make_error_response, make_numbered_cases

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Looks it up", "parameters": SCHEMA}}]
STRUCTURED = {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}
CALL = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}
CONVERSATION = [
    {"role": "system", "content": "Be brief."},
    {
        "role": "user",
        "content": [
            {"type": "text", "text": "{{text}}"},
            {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        ],
    },
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "rain"},
]
FULL_CONFIG = {
    "max_tokens": 50,
    "max_completion_tokens": 900,
    "temperature": 0.5,
    "stop": "END",
    "tools": TOOLS,
    "tool_choice": "required",
    "response_format": STRUCTURED,
}


def assert_matches_type(request_type, body):
    """Assert that the SDK's `request_type` keeps every key and value of `body`."""

    def to_builtins(value):
        if isinstance(value, dict):
            return {key: to_builtins(item) for key, item in value.items()}
        return (
            [to_builtins(item) for item in value]
            if hasattr(value, "__iter__") and not isinstance(value, str)
            else value
        )

    adapter = pydantic.TypeAdapter(request_type)
    assert to_builtins(adapter.validate_python(body)) == body


def make_anthropic_response(*blocks, stop="end_turn"):
    usage = {"input_tokens": 10, "output_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    message = {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": "claude",
        "content": list(blocks),
        "stop_reason": stop,
        "usage": usage,
    }
    return anthropic.types.Message.model_validate(message).model_dump(mode="json")


def make_gemini_response(*parts, finish="STOP", **overrides):
    usage = {
        "promptTokenCount": 100,
        "candidatesTokenCount": 5,
        "thoughtsTokenCount": 30,
        "cachedContentTokenCount": 40,
    }
    response = {
        "candidates": [{"content": {"role": "model", "parts": list(parts)}, "finishReason": finish}],
        "usageMetadata": usage,
    }
    return gemini_types.GenerateContentResponse.model_validate(response | overrides).model_dump(
        mode="json", by_alias=True, exclude_none=True
    )


class TestOpenAI:
    def test_full_request_and_tool_call_match_the_sdk_types(self, project, server):
        response = make_chat_response(None, finish="tool_calls", usage=(100, 40), tool_calls=[CALL])
        response["usage"] |= {
            "prompt_tokens_details": {"cached_tokens": 60},
            "completion_tokens_details": {"reasoning_tokens": 30},
        }
        server.reply = openai.types.chat.ChatCompletion.model_validate(response).model_dump(mode="json")
        output = project.run_result(
            prompts=[CONVERSATION], providers=[server.model("openai:chat:gpt-4.1-mini", **FULL_CONFIG)]
        ).output
        assert_matches_type(CompletionCreateParamsNonStreaming, server.requests[0].json)
        assert server.requests[0].json["messages"][1]["content"][0]["text"] == "hello"
        assert (output.value, output.tool_calls[0].arguments, output.finish) == ([CALL], {"city": "Oslo"}, "tool_calls")
        assert output.usage == Usage(input=100, output=40, cache_read=60, reasoning=30)

    @pytest.mark.parametrize(
        ("model", "expected_options"),
        [
            ("openai:gpt-4.1-mini", {"max_tokens": 50, "temperature": 0.5}),
            ("openai:gpt-5-chat-latest", {"max_tokens": 50, "temperature": 0.5}),
            ("azure:gpt-35-turbo", {"max_tokens": 50, "temperature": 0.5}),
            ("ollama:chat:llama3.2:1b", {"max_tokens": 50, "temperature": 0.5}),
            ("openai:o3-mini", {"max_completion_tokens": 900}),
            ("openai:gpt-6-sol", {"max_completion_tokens": 900}),
            ("openrouter:openai/gpt-5-mini", {"max_completion_tokens": 900}),
        ],
    )
    def test_unsupported_settings_are_omitted(self, project, server, model, expected_options):
        project.run_results(providers=[server.model(model, max_tokens=50, max_completion_tokens=900, temperature=0.5)])
        assert {
            key: value for key, value in server.requests[0].json.items() if key not in ("model", "messages")
        } == expected_options
        assert ("temperature" in expected_options) != any(
            "does not accept `temperature`" in note for note in project.notes
        )

    def test_request_is_retried_without_rejected_parameters(self, project, server):
        def reject_parameters(request):
            if "max_tokens" in request.json:
                return make_error_response(
                    400, "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens'."
                )
            return (
                make_error_response(400, "Unsupported value: 'temperature' does not support 0.")
                if "temperature" in request.json
                else make_chat_response("a")
            )

        server.reply = reject_parameters
        project.write_suite(
            providers=[server.model("azure:chat:prod", max_tokens=50, max_completion_tokens=900)],
            tests=make_numbered_cases(12),
        )
        assert project.run().passed
        assert server.requests[-1].json["max_completion_tokens"] == 900

    def test_structured_output_is_parsed(self, project, server):
        server.reply = make_chat_response('{"city": "Oslo"}')
        assert project.run_result(providers=[server.model(response_format=STRUCTURED)]).output.value == {"city": "Oslo"}

    def test_malformed_message_list_is_not_sent_as_text(self, project, server):
        result = project.run_result(providers=[server.model()], prompts=['[{"role": "user", "content": {{text}} }]'])
        assert (result.status, server.requests) == ("target_error", [])


@pytest.mark.parametrize(
    ("model", "env", "path", "header"),
    [
        (
            "openai:m",
            {"OPENAI_BASE_URL": "{url}/v1/", "OPENAI_API_KEY": "k"},
            "/v1/chat/completions",
            ("authorization", "Bearer k"),
        ),
        (
            "openrouter:a/b:free",
            {"OPENROUTER_BASE_URL": "{url}/api/v1", "OPENROUTER_API_KEY": "k"},
            "/api/v1/chat/completions",
            ("authorization", "Bearer k"),
        ),
        (
            "ollama:m",
            {"OLLAMA_BASE_URL": "{url}", "OPENAI_API_KEY": "k"},
            "/v1/chat/completions",
            ("authorization", None),
        ),
        (
            "azure:chat:d",
            {"AZURE_OPENAI_ENDPOINT": "{url}", "AZURE_API_KEY": "k"},
            "/openai/deployments/d/chat/completions?api-version=2024-12-01-preview",
            ("api-key", "k"),
        ),
        (
            "anthropic:messages:m",
            {"ANTHROPIC_BASE_URL": "{url}", "ANTHROPIC_API_KEY": "k"},
            "/v1/messages",
            ("x-api-key", "k"),
        ),
        (
            "google:gemini-x",
            {"GOOGLE_API_BASE_URL": "{url}", "GEMINI_API_KEY": "k"},
            "/v1beta/models/gemini-x:generateContent",
            ("x-goog-api-key", "k"),
        ),
        (
            "vertex:gemini-x",
            {
                "GOOGLE_VERTEX_BASE_URL": "{url}",
                "GOOGLE_OAUTH_ACCESS_TOKEN": "k",
                "GOOGLE_CLOUD_PROJECT": "p",
                "VERTEX_REGION": "r",
            },
            "/v1/projects/p/locations/r/publishers/google/models/gemini-x:generateContent",
            ("authorization", "Bearer k"),
        ),
    ],
)
def test_base_urls_and_keys_are_read_from_dotenv(project, server, monkeypatch, model, env, path, header):
    for name in env:
        monkeypatch.delenv(name, raising=False)
    project.write(
        ".env",
        "\n".join(f"{name}={value.format(url=server.url)}" for name, value in (env | {"EVAL_PROVIDER": model}).items()),
    )
    server.reply = make_error_response(400)
    project.run_results(providers=["{{ env.EVAL_PROVIDER or 'echo' }}"])
    assert (server.requests[0].path, server.requests[0].headers.get(header[0])) == (path, header[1])


def test_missing_key_is_reported_before_any_call(project, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    project.write_suite(providers=["anthropic:claude-sonnet-5"])
    completed = project.run_cli("validate")
    assert (completed.returncode, "Export ANTHROPIC_API_KEY" in completed.stderr) == (1, True)


class TestAnthropic:
    def test_full_request_and_tool_call_match_the_sdk_types(self, project, server):
        thinking = {"type": "thinking", "thinking": "Hmm.", "signature": "s"}
        server.reply = make_anthropic_response(
            thinking, {"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "Oslo"}}, stop="tool_use"
        )
        output = project.run_result(
            prompts=[CONVERSATION], providers=[server.model("anthropic:claude-sonnet-5", **FULL_CONFIG)]
        ).output
        body = server.requests[0].json
        assert_matches_type(MessageCreateParamsNonStreaming, body)
        assert (body["max_tokens"], body["tool_choice"], body["system"][0]["text"]) == (
            50,
            {"type": "any"},
            "Be brief.",
        )
        assert body["output_config"] == {"format": {"type": "json_schema", "schema": SCHEMA}}
        assert [message["content"][-1]["type"] for message in body["messages"]] == ["image", "tool_use", "tool_result"]
        assert (output.value, output.reasoning, output.finish) == ([CALL], "Hmm.", "tool_calls")
        assert output.usage == Usage(input=130, output=5, cache_read=100, cache_write=20)

    def test_temperature_is_sent_to_an_older_model(self, project, server):
        server.reply = make_anthropic_response({"type": "text", "text": "a"})
        project.run_results(providers=[server.model("anthropic:claude-haiku-4-5-20251001", temperature=0)])
        assert server.requests[0].json["temperature"] == 0


class TestGemini:
    def test_request_equals_the_sdk_request(self, project, server):
        server.reply = make_gemini_response(
            {"text": "Hmm.", "thought": True},
            {"functionCall": {"id": "1", "name": "weather", "args": {"city": "Oslo"}}},
        )
        output = project.run_result(
            prompts=[CONVERSATION], providers=[server.model("google:gemini-2.5-flash", **FULL_CONFIG)]
        ).output
        goldgate_body = server.requests[0].json
        config = gemini_types.GenerateContentConfig(
            system_instruction={"parts": [{"text": "Be brief."}]},
            max_output_tokens=900,
            temperature=0.5,
            stop_sequences=["END"],
            response_mime_type="application/json",
            response_json_schema=SCHEMA,
            tools=[
                {
                    "function_declarations": [
                        {"name": "weather", "description": "Looks it up", "parameters_json_schema": SCHEMA}
                    ]
                }
            ],
            tool_config={"function_calling_config": {"mode": "ANY"}},
        )
        contents = [
            gemini_types.Content.model_validate_json(json.dumps(content)) for content in goldgate_body["contents"]
        ]
        with genai.Client(api_key="dummy", http_options={"base_url": server.url, "api_version": "v1beta"}) as client:
            client.models.generate_content(model="gemini-2.5-flash", contents=contents, config=config)
        sdk_body = (
            server.requests[1]
            .body.decode()
            .replace("parameters_json_schema", "parametersJsonSchema")
            .replace("mime_type", "mimeType")
        )
        assert (goldgate_body, server.requests[0].path) == (json.loads(sdk_body), server.requests[1].path)
        assert goldgate_body["contents"][2]["parts"] == [
            {"functionResponse": {"name": "weather", "response": {"output": "rain"}}}
        ]
        assert (output.value, output.reasoning, output.finish) == ([CALL], "Hmm.", "tool_calls")
        assert output.usage == Usage(input=100, output=35, cache_read=40, reasoning=30)

    @pytest.mark.parametrize("accepted", [True, False])
    def test_vertex_authenticates_with_application_default_credentials(self, project, server, monkeypatch, accepted):
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.asymmetric import rsa

        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        account = {
            "type": "service_account",
            "client_email": "a@example.test",
            "private_key": key.decode(),
            "token_uri": f"{server.url}/token",
        }
        account["universe_domain"] = "googleapis.com"
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(project.write("account.json", account)))
        monkeypatch.setenv("GOOGLE_AUTH_TRUST_BOUNDARY_ENABLED", "false")
        server.script = [
            {"access_token": "dummy-token", "expires_in": 3600}
            if accepted
            else MockResponse({"error": "invalid_grant"}, 400)
        ]
        server.reply = make_gemini_response({"text": "a"}) if accepted else server.script[0]
        project.write_suite(
            providers=[{"id": "vertex:gemini-2.5-flash", "config": {"apiBaseUrl": server.url, "projectId": "p"}}],
            tests=make_cases("a", "b"),
        )
        run = project.run()
        assert "assertion" in parse_qs(server.requests[0].body.decode())
        if accepted:
            assert [request.headers["authorization"] for request in server.requests[1:]] == ["Bearer dummy-token"] * 2
        assert (run.passed, run.info.stop_kind) == (accepted, None if accepted else "credentials")


@pytest.mark.parametrize(
    ("model", "response", "flag", "error_kind"),
    [
        ("openai:m", make_chat_response("half an ans", finish="length"), "truncated", None),
        ("openai:m", make_chat_response("", finish="length"), "truncated", "truncated"),
        ("openai:m", make_chat_response(None, refusal="I can't."), "refused", None),
        ("openai:m", make_chat_response("partly", finish="content_filter"), "blocked", "blocked"),
        ("azure:m", make_error_response(400, code="content_filter"), "blocked", "blocked"),
        (
            "anthropic:m",
            make_anthropic_response({"type": "text", "text": "half"}, stop="max_tokens"),
            "truncated",
            None,
        ),
        ("anthropic:m", make_anthropic_response(stop="refusal"), "refused", "refused"),
        (
            "google:m",
            make_gemini_response({"text": "Hmm.", "thought": True}, finish="MAX_TOKENS"),
            "truncated",
            "truncated",
        ),
        ("google:m", make_gemini_response(finish="SAFETY"), "blocked", "blocked"),
        (
            "google:m",
            make_gemini_response(candidates=None, promptFeedback={"blockReason": "SAFETY"}),
            "blocked",
            "blocked",
        ),
        ("google:m", make_gemini_response(finish="MALFORMED_FUNCTION_CALL"), None, "error"),
    ],
)
def test_truncated_refused_and_blocked_outputs_are_flagged(project, server, model, response, flag, error_kind):
    server.reply = response
    project.write_suite(providers=[server.model(model)], checks=[{"type": "not-contains", "value": "rude"}])
    run = project.run()
    (result,) = run.results()
    assert (result.trial.error and result.trial.error.kind) == error_kind
    assert run.passed == (error_kind is None)
    assert run.summary.spend.flags == ({flag: 1} if flag else {})
    assert flag is None or f"1 {flag}" in str(run)


@pytest.mark.parametrize(
    ("model", "vendor", "response"),
    [
        ("openai:gpt-4.1-mini", "openai", make_chat_response("a", usage=(1234, 567))),
        ("anthropic:claude-sonnet-5", "anthropic", make_anthropic_response({"type": "text", "text": "a"})),
        ("google:gemini-2.5-pro", "google", make_gemini_response({"text": "a"})),
        (
            "google:gemini-2.5-pro",
            "google",
            make_gemini_response({"text": "a"}, usageMetadata={"promptTokenCount": 250_000, "candidatesTokenCount": 9}),
        ),
    ],
)
def test_cost_agrees_with_genai_prices(project, server, model, vendor, response):
    server.reply = response
    name = model.partition(":")[2]
    usage = genai_prices.extract_usage(
        response | {"model": name, "modelVersion": name},
        provider_id=vendor,
        api_flavor="chat" if vendor == "openai" else "default",
    )
    assert project.run_result(providers=[server.model(model)]).output.cost == pytest.approx(
        float(usage.calc_price().total_price)
    )


def test_reported_cost_overrides_the_list_price(project, server):
    server.reply = make_chat_response("a")
    server.reply["usage"]["cost"] = 0.25
    assert project.run_result(providers=[server.model("openrouter:openai/gpt-4.1-mini")]).output.cost == 0.25
