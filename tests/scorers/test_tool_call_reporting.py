"""Unreported tool calls are unknown, and reported ones survive transforms, the cache and the store."""

import copy
import json
import sys

import pytest

import goldgate
from tests.support.project import get_statuses, make_cases, make_chat_response

NO_REFUND = {"type": "forbidden-tools", "value": ["refund*"]}
CALL = {"name": "refund", "arguments": {"id": 7}}
OPENAI_CALL = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": '{"id": 7}'}}
USER_MESSAGE = {"role": "user", "content": "hello"}
FINAL_MESSAGE = {"role": "assistant", "content": "done"}
CALL_MESSAGE = {"role": "assistant", "content": None, "tool_calls": [OPENAI_CALL]}
GEMINI_PART = {"functionCall": {"name": "refund", "args": {"id": 7}}}
AI_SDK_CALL = {"toolCallId": "c", "toolName": "refund", "input": {"id": 7}}
AI_SDK_UI_PART = {"type": "tool-refund", "toolCallId": "c", "state": "output-available", "input": {"id": 7}}


def build_adk_event(part):
    return {"author": "agent", "invocationId": "i", "content": {"role": "model", "parts": [part]}}


BODIES_WITH_CALL = [
    {"tool_calls": [CALL]},
    {"toolCalls": [{"toolName": "refund", "args": {"id": 7}}]},
    {"tool_calls": [], "metadata": {"toolCalls": [CALL]}},
    {"data": {"tool_calls": [{"tool": "refund", "tool_input": {"id": 7}}]}},
    make_chat_response("done", tool_calls=[OPENAI_CALL]),
    {"object": "response", "output": [{"type": "function_call", "name": "refund", "arguments": '{"id": 7}'}]},
    {"stop_reason": "tool_use", "content": [{"type": "tool_use", "name": "refund", "input": {"id": 7}}]},
    {"candidates": [{"content": {"parts": [GEMINI_PART]}}]},
    {"messages": [USER_MESSAGE, CALL_MESSAGE, {"role": "tool", "content": "ok"}, FINAL_MESSAGE]},
    {"events": [build_adk_event(GEMINI_PART), build_adk_event({"text": "done"})]},
    {
        "candidates": [{"content": {"role": "model", "parts": [{"text": "done"}]}}],
        "automatic_function_calling_history": [
            {"role": "model", "parts": [GEMINI_PART]},
            {"role": "user", "parts": [{"function_response": {"name": "refund", "response": {}}}]},
        ],
    },
    {"messages": [USER_MESSAGE, {"role": "assistant", "parts": [AI_SDK_UI_PART]}]},
    {"messages": [USER_MESSAGE, FINAL_MESSAGE | {"toolInvocations": [AI_SDK_CALL]}]},
    {"messages": [USER_MESSAGE, FINAL_MESSAGE | {"additional_kwargs": {"tool_calls": [OPENAI_CALL]}}]},
    {"messages": [CALL_MESSAGE | {"additional_kwargs": {"tool_calls": [OPENAI_CALL]}}]},
    {
        "toolCalls": [],
        "steps": [
            {"toolCalls": [AI_SDK_CALL], "toolResults": [AI_SDK_CALL], "response": {"messages": [CALL_MESSAGE]}},
            {"toolCalls": [], "response": {"messages": [CALL_MESSAGE, FINAL_MESSAGE]}},
        ],
    },
    {"tool_calls": [CALL], "metadata": {"tool_calls": 1}},
]
BODIES_WITHOUT_CALL = [
    {"tool_calls": []},
    {"metadata": {"toolCalls": []}},
    make_chat_response("done"),
    {"object": "response", "output": []},
    {"stop_reason": "end_turn", "content": [{"type": "text", "text": "done"}]},
    {"candidates": [{"content": {"parts": [{"text": "done"}]}}]},
    {"messages": [USER_MESSAGE, FINAL_MESSAGE]},
    {"events": [build_adk_event({"text": "done"})]},
    {"tool_calls": [], "data": [{"type": "phone_call", "id": 1}]},
    {"tool_calls": [], "tools": [{"type": "function", "function": {"name": "refund"}}]},
]
UNREPORTED_BODIES = [
    {},
    {"tool_calls": None},
    {"tool_calls": [{"action": "refund"}]},
    {"message": FINAL_MESSAGE},
    {"data": [{"name": "Ada"}]},
    {"choices": ["a", "b"], "stop_reason": "done"},
    {"messages": [USER_MESSAGE, {"role": "tool", "content": "ok"}, FINAL_MESSAGE]},
    {"tool_calls": ["find"], "messages": [{"role": "tool", "name": "refund", "content": "ok"}]},
    {"tool_calls": ["find"], "messages": [{"role": "tool", "tool_call_id": call_id} for call_id in "ab"]},
    {"tool_calls": [{"tool_id": "refund"}], "metadata": {"messages": [FINAL_MESSAGE]}},
    {"tool_calls": [{"tool_id": "refund"}], "metadata": {"toolCalls": ["find"]}},
    {"messages": [FINAL_MESSAGE], "debug": {"trace": [{"tool_calls": [CALL]}]}},
    {"stop_reason": "tool_use", "content": []},
]


def build_http_provider(server, **config):
    return {"id": server.url, "config": {"body": {"question": "{{ prompt }}"}, **config}}


@pytest.mark.parametrize(
    "check",
    [
        NO_REFUND,
        {"type": "max-steps", "value": 3},
        {"type": "trajectory-exact-match", "value": []},
        {"type": "trajectory-in-order-match", "value": []},
        {"type": "trajectory-recall", "value": []},
        {"type": "trajectory-single-tool-use", "value": "refund"},
        {"type": "tool-name-match", "value": []},
        {"type": "tool-call-valid"},
        {"type": "tool-call-f1", "value": ["refund"]},
        {"type": "is-valid-openai-tools-call"},
    ],
    ids=lambda check: check["type"],
)
def test_unreported_calls_are_a_scorer_error(check):
    checks = [check, check | {"type": f"not-{check['type']}"}]
    (result,) = goldgate.run(
        goldgate.Suite(cases=[{"input": "x"}], targets=lambda text: "done", checks=checks)
    ).results()
    assert [score.status for score in result.verdict.scores] == ["error", "error"]
    assert '"tool_calls": [' in result.verdict.reason


@pytest.mark.parametrize(
    ("body", "expected_status"),
    [(body, "failed") for body in BODIES_WITH_CALL]
    + [(body, "passed") for body in BODIES_WITHOUT_CALL]
    + [(body, "scorer_error") for body in UNREPORTED_BODIES],
)
@pytest.mark.slow
def test_calls_in_an_http_response_survive_each_transform(project, server, body, expected_status):
    server.reply = body | {"answer": "done"}
    providers = [
        build_http_provider(server),
        build_http_provider(server, transformResponse="json.answer"),
        build_http_provider(server) | {"transform": "output.answer"},
    ]
    project.write_suite(providers=providers, checks=[NO_REFUND])
    assert get_statuses(project.run().results()) == [expected_status] * 3
    assert get_statuses(goldgate.rescore("last").results()) == [expected_status] * 3

    tests = [
        {"vars": {"text": "a"}, "options": {"transform": "output.answer"}, "assert": [NO_REFUND]},
        {"vars": {"text": "b"}, "assert": [NO_REFUND | {"transform": "output.answer"}]},
    ]
    assert get_statuses(project.run_results(providers=providers[:1], tests=tests)) == [expected_status] * 2


@pytest.mark.parametrize("body", BODIES_WITH_CALL)
def test_a_call_is_counted_once_with_its_arguments(body):
    check = {"type": "trajectory-exact-match", "value": [CALL]}
    suite = goldgate.Suite(cases=[{"input": "x"}], targets=lambda text: {"output": "done"} | body, checks=check)
    assert get_statuses(goldgate.run(suite).results()) == ["passed"]


@pytest.mark.parametrize(
    ("tool_calls", "expected_status"), [([CALL], "failed"), ([], "passed"), (None, "scorer_error")]
)
def test_script_command_and_recorded_targets_report_calls(project, tool_calls, expected_status):
    body = {"output": "done", "tool_calls": tool_calls}
    project.write("app.py", f"def call_api(prompt):\n    return {body!r}")
    project.write("command.py", f"print({json.dumps(body)!r})")
    provider_ids = ["file://app.py", f"exec: {sys.executable} command.py", "recorded:answer"]
    providers = [{"id": provider_id, "transform": "output.length"} for provider_id in provider_ids]
    tests = [{"vars": {"text": "a", "answer": json.dumps(body)}}]
    assert (
        get_statuses(project.run_results(providers=providers, tests=tests, checks=[NO_REFUND])) == [expected_status] * 3
    )


@pytest.mark.parametrize(("body", "expected_status"), [({"tool_calls": []}, "passed"), ({}, "scorer_error")])
def test_none_and_unknown_stay_distinct_in_the_cache_and_in_an_export(project, server, body, expected_status):
    server.reply = body | {"answer": "done"}
    project.write_suite(
        providers=[build_http_provider(server, transformResponse="json.answer") | {"cache": True}], checks=[NO_REFUND]
    )
    project.run()
    (result,) = project.run(outputs=["run.jsonl"]).results()
    assert (result.status, result.output.cached) == (expected_status, True)
    assert get_statuses(goldgate.rescore("run.jsonl").results()) == [expected_status]


def test_stored_outputs_without_tool_calls_are_none_only_for_a_model(project, server):
    server.reply = make_chat_response("done")
    application = build_http_provider(server, transformResponse="json.choices[0].message.content")
    project.write_suite(providers=[server.model(), application], checks=[NO_REFUND])
    assert get_statuses(project.run(outputs=["run.jsonl"]).results()) == ["passed", "passed"]
    export = project.directory / "run.jsonl"
    export.write_text(export.read_text().replace('"tool_calls":[],', ""))  # As earlier releases wrote it.
    assert get_statuses(goldgate.rescore("run.jsonl").results()) == ["passed", "scorer_error"]


@pytest.mark.parametrize(
    ("body", "expected_names"),
    [
        ({"toolCalls": ["find"], "steps": [{"toolCalls": [CALL]}, {"toolCalls": ["find"]}]}, ["refund", "find"]),
        ({"tool_calls": ["find"], "metadata": {"toolCalls": [CALL]}}, ["find", "refund"]),
        ({"messages": [USER_MESSAGE, {"type": "web_search_call", "id": "1"}, FINAL_MESSAGE]}, ["web_search"]),
    ],
)
def test_calls_from_every_location_are_merged(body, expected_names):
    check = {"type": "trajectory-exact-match", "value": expected_names}
    suite = goldgate.Suite(cases=[{"input": "x"}], targets=lambda text: {"output": "done"} | body, checks=check)
    assert get_statuses(goldgate.run(suite).results()) == ["passed"]


def test_anthropic_stream_reports_calls_with_arguments():
    events = [
        {"type": "message_start", "message": {"type": "message", "role": "assistant", "content": []}},
        {"type": "content_block_start", "content_block": {"type": "tool_use", "name": "refund", "input": {}}},
        {"type": "content_block_delta", "delta": {"type": "input_json_delta", "partial_json": '{"id"'}},
        {"type": "content_block_delta", "delta": {"type": "input_json_delta", "partial_json": ": 7}"}},
    ]
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    check = {"type": "trajectory-exact-match", "value": [CALL]}
    suite = goldgate.Suite(cases=[{"input": "x"}], targets=lambda text: stream, checks=check)
    assert get_statuses(goldgate.run(suite).results()) == ["passed"]


def test_unparsed_call_is_unknown_to_every_check_despite_other_locations():
    def check_calls(output, response):
        return response.tool_calls == () and not response.tool_calls_reported

    body = {"output": "done", "tool_calls": [{"tool_id": "refund"}], "metadata": {"messages": [FINAL_MESSAGE]}}
    checks = [NO_REFUND, {"type": "not-tool-call-f1", "value": ["refund"]}, check_calls]
    (result,) = goldgate.run(goldgate.Suite(cases=[{"input": "x"}], targets=lambda text: body, checks=checks)).results()
    assert [score.passed for score in result.verdict.scores] == [None, None, True]


def test_a_transcript_gives_the_calls_of_the_current_turn(project, server):
    first_turn = [USER_MESSAGE, CALL_MESSAGE, FINAL_MESSAGE]
    server.script = [{"messages": first_turn}, {"messages": [*first_turn, USER_MESSAGE, FINAL_MESSAGE]}]
    results = project.run_results(
        prompts=["{{ user }}"],
        providers=[build_http_provider(server)],
        tests=[{"turns": ["a", "b"]}],
        checks=[NO_REFUND],
    )
    assert get_statuses(results) == ["failed", "passed"]


def test_only_a_checks_own_transform_selects_among_calls(project, server):
    server.reply = [{"name": "find", "arguments": {}}, CALL]
    tests = [
        {"vars": {"text": "a"}, "assert": [{"type": "tool-name-match", "value": ["refund"], "transform": "output[1]"}]},
        {"vars": {"text": "b"}, "options": {"transform": "output[0]"}, "assert": [NO_REFUND]},
    ]
    assert get_statuses(project.run_results(providers=[build_http_provider(server)], tests=tests)) == [
        "passed",
        "failed",
    ]


@pytest.mark.parametrize(("keywords", "is_reported"), [({}, False), ({"tool_calls": ()}, True)])
def test_user_code_always_sees_a_tuple(keywords, is_reported):
    def check_calls(output, response):
        return response.tool_calls == () and copy.deepcopy(response).tool_calls_reported == is_reported

    suite = goldgate.Suite(
        cases=[{"input": "x"}], targets=lambda text: goldgate.Output("done", **keywords), checks=check_calls
    )
    assert get_statuses(goldgate.run(suite).results()) == ["passed"]


def test_a_logged_trace_without_tool_calls_is_unknown(project):
    fields = {"called": {"tool_calls": ["refund"]}, "none": {"tool_calls": []}, "unknown": {}}
    common = {"timestamp": "2026-03-01T09:00:00Z", "input": "hello", "output": "done"}
    project.write("log.jsonl", "\n".join(json.dumps({"id": name} | common | extra) for name, extra in fields.items()))
    project.write("production.goldgate.yaml", "sampleRate: 1")
    goldgate.ingest("log.jsonl")
    project.write("goldgate.yaml", {"providers": ["production"], "traces": {}, "defaultTest": {"assert": [NO_REFUND]}})
    assert {result.case.metadata["trace_id"]: result.status for result in project.run().results()} == {
        "called": "failed",
        "none": "passed",
        "unknown": "scorer_error",
    }


@pytest.mark.parametrize("check", [{"type": "finish-reason", "value": "length"}, {"type": "guardrails"}])
def test_unreported_finish_reason_and_guardrails_are_scorer_errors(project, check):
    result = project.run_result(checks=[check, check | {"type": f"not-{check['type']}"}])
    assert [score.status for score in result.verdict.scores] == ["error", "error"]


def test_guardrails_pass_for_a_model_and_for_an_explicit_report(project, server):
    project.write("app.py", "def call_api(prompt):\n    return {'output': 'done', 'guardrails': {'flagged': False}}")
    results = project.run_results(providers=[server.model(), "file://app.py"], checks=[{"type": "guardrails"}])
    assert get_statuses(results) == ["passed", "passed"]


def test_a_reported_refusal_survives_a_transform(project):
    project.write("app.py", "def call_api(prompt):\n    return {'output': {'text': 'Policy 7.'}, 'isRefusal': True}")
    checks = [{"type": "not-is-refusal", "transform": "output.text"}]
    assert project.run_result(providers=["file://app.py"], tests=make_cases("a"), checks=checks).status == "failed"
