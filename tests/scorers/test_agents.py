"""Tool calls and trajectories, from models and from applications."""

import asyncio
import json

import pytest

import goldgate
from tests.support.project import get_shared_path, make_chat_response


def build_call(name, **arguments):
    return {"name": name, "arguments": arguments}


def compute_score(check_type, actual, expected, **keys):
    suite = goldgate.Suite(
        cases=[{"input": "x", "expected_tool_calls": expected}],
        targets=lambda text: {"output": "done", "tool_calls": actual},
        checks={"type": check_type, **keys},
    )
    return next(goldgate.run(suite).results()).verdict.score


A, A2, B = build_call("a", n=1), build_call("a", n=2), build_call("b")


@pytest.mark.parametrize(
    ("actual", "expected", "scores"),
    [
        ([], [], (1, 1, 1, 1, 1)),
        ([], [A], (0, 0, 0, 0, 0)),
        ([A], [], (0, 1, 1, 0, 1)),
        ([A, B], [A, B], (1, 1, 1, 1, 1)),
        ([B, A], [A, B], (0, 0, 1, 1, 1)),
        ([A, A], [A], (0, 1, 1, 0.5, 1)),
        ([A], [A, A], (0, 0, 0, 1, 0.5)),
        ([A2, B], [A, B], (0, 0, 0, 0.5, 0.5)),
        ([A, A2], ["a", A], (0, 0, 1, 1, 1)),
        ([build_call("a", n=1.0)], [{"tool_name": "a", "tool_input": {"n": 1}}], (1, 1, 1, 1, 1)),
        ([build_call("a", n=True)], [A], (0, 0, 0, 0, 0)),
        ([A], None, (None,) * 5),
    ],
)
@pytest.mark.slow
def test_trajectories_with_empty_and_repeated_calls(actual, expected, scores):
    match_types = ["exact-match", "in-order-match", "any-order-match", "precision", "recall"]
    assert tuple(compute_score(f"trajectory-{check_type}", actual, expected) for check_type in match_types) == scores


@pytest.mark.parametrize(
    ("check_type", "actual", "keys", "expected"),
    [
        ("trajectory-exact-match", [A2], {"config": {"arguments": False}}, 1),
        ("trajectory-exact-match", [B, A, B], {"config": {"tools": ["a*"]}}, 1),
        ("trajectory-exact-match", [B], {"value": ["b"]}, 1),
        ("trajectory-single-tool-use", [A, B], {"value": "b"}, 1),
        ("forbidden-tools", [A, build_call("delete_user")], {"value": ["delete_*"]}, 0),
        ("forbidden-tools", [A], {"value": ["delete_*"]}, 1),
        ("max-steps", [A, B], {"value": 1}, 0),
        ("max-steps", [], {"value": 0}, 1),
        ("tool-call-valid", [{"name": "a", "arguments": "{oops"}], {}, 0),
        ("tool-call-valid", [], {}, 0),
        ("tool-name-match", [A2, B], {}, 1),
        ("tool-parameter-key-match", [build_call("a", n=2, more=1)], {}, 0.5),
        ("tool-parameter-kv-match", [build_call("a", n=2, more=1)], {}, 0),
        ("tool-parameter-kv-match", [build_call("b", n=1)], {}, 0),
        ("tool-parameter-kv-match", [A], {}, 1),
    ],
)
@pytest.mark.slow
def test_single_call_and_limit_checks(check_type, actual, keys, expected):
    assert compute_score(check_type, actual, [A], **keys) == expected


def test_taubench_figures():
    rows = list(
        map(json.loads, get_shared_path("data/taubench/airline_gpt4o.jsonl").read_text(encoding="utf-8").splitlines())
    )
    cases = [{"n": n, "expected_tool_calls": row["expected_calls"]} for n, row in enumerate(rows)]
    mutating_tools = {"tools": ["book*", "cancel*", "update*", "send*"]}
    checks = [{"type": "trajectory-exact-match"}, {"type": "trajectory-exact-match", "config": mutating_tools}]
    suite = goldgate.Suite(
        cases=cases, targets=lambda n: {"output": "", "tool_calls": rows[n]["actual_calls"]}, checks=checks
    )
    outcomes = [
        (row["reward"] == 1, *(score.passed for score in result.verdict.scores))
        for row, result in zip(rows, goldgate.run(suite).results(), strict=True)
    ]
    assert (
        sum(is_rewarded for is_rewarded, _, _ in outcomes),
        sum(is_rewarded and exact for is_rewarded, exact, _ in outcomes),
    ) == (84, 12)
    assert sum(is_rewarded == changes_match for is_rewarded, _, changes_match in outcomes) == 187


def build_tool_call_response(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return make_chat_response(
        None, "tool_calls", tool_calls=[{"id": f"id-{name}", "type": "function", "function": function}]
    )


TOOLS = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in ("find", "pay")]
RESULTS = {"find": [{"when": {"id": 1}, "result": "gone"}, {"when": {"id": 2}, "result": {"due": 5}}]}


def test_model_runs_several_steps_with_scripted_tool_results(project, server):
    server.script = [
        build_tool_call_response("find", id=2),
        build_tool_call_response("pay"),
        make_chat_response("Paid."),
    ]
    checks = [
        {"type": "trajectory-exact-match", "value": [build_call("find", id=2), "pay"]},
        {"type": "equals", "value": "Paid."},
    ]
    keys = {"providers": [server.model(tools=TOOLS, toolResults=RESULTS, cost=1)], "checks": checks}
    result = project.run_result(**keys)
    assert (result.status, result.output.usage.input, result.output.cost) == ("passed", 30, 45)
    tool_messages = [
        message["content"] for message in server.requests[-1].json["messages"] if message["role"] == "tool"
    ]
    assert (tool_messages[0], "no result" in tool_messages[1]) == ('{"due":5}', True)
    assert (project.run_result(**keys).output.cached, len(server.requests)) == (True, 3)


def test_exceeding_max_steps_is_a_target_error(project, server):
    server.reply = build_tool_call_response("find", id=1)
    result = project.run_result(providers=[server.model(tools=TOOLS, toolResults=RESULTS, maxSteps=3)])
    assert (result.status, len(result.output.tool_calls)) == ("target_error", 3)


@pytest.mark.parametrize("vendor", ["anthropic", "google"])
def test_tool_steps_are_sent_in_each_vendors_format(project, server, vendor):
    def build_response(part):
        if vendor == "anthropic":
            return {
                "content": [{"type": "thinking", "thinking": "hm", "signature": "SIGNED"}, part],
                "stop_reason": "end_turn",
            }
        return {"candidates": [{"content": {"parts": [part | {"thoughtSignature": "SIGNED"}]}, "finishReason": "STOP"}]}

    tool_use = {"type": "tool_use", "id": "t", "name": "find", "input": {"id": 1}}
    call_part = tool_use if vendor == "anthropic" else {"functionCall": {"name": "find", "args": {"id": 1}}}
    server.script = [build_response(call_part), build_response({"type": "text", "text": "Gone."})]
    model = server.model(f"{vendor}:m", tools=TOOLS, toolResults=RESULTS)
    assert (
        project.run_result(providers=[model], checks=[{"type": "trajectory-recall", "value": ["find"]}]).status
        == "passed"
    )
    assert all(
        word in server.requests[1].body
        for word in (b"gone", b"tool_result" if call_part is tool_use else b"functionResponse")
    )

    assert [server.requests[1].body.count(word) for word in (b"SIGNED", b'"id":1')] == [1, 1]


@pytest.mark.slow
def test_adk_agent_reports_calls_and_results(project, server):
    from google.adk.agents import Agent
    from google.adk.models.lite_llm import LiteLlm
    from google.adk.runners import InMemoryRunner
    from google.genai import types

    def find(id: int) -> dict:
        """Look up an invoice."""
        return {"due": 5 * id}

    async def run_agent(prompt):
        model = LiteLlm("openai/test", api_base=server.url, api_key="dummy")
        runner = InMemoryRunner(Agent(name="clerk", model=model, tools=[find]))
        session = await runner.session_service.create_session(app_name=runner.app_name, user_id="u")
        message = types.Content(role="user", parts=[types.Part(text=prompt)])
        return [event async for event in runner.run_async(user_id="u", session_id=session.id, new_message=message)]

    def handle_request(request):
        if request.path == "/run":
            return [
                event.model_dump(mode="json", by_alias=True, exclude_none=True) for event in asyncio.run(run_agent("?"))
            ]
        return (
            make_chat_response("You owe 10.")
            if request.json["messages"][-1]["role"] == "tool"
            else build_tool_call_response("find", id=2)
        )

    http_provider = {
        "id": "http",
        "config": {"url": f"{server.url}/run", "method": "POST", "body": {"q": "{{prompt}}"}},
    }

    server.reply = handle_request
    case = {"input": "What do I owe?", "expected": "You owe 10.", "expected_tool_calls": [build_call("find", id=2)]}
    run = goldgate.run(
        goldgate.Suite(cases=[case], targets=[run_agent, http_provider], checks=["equals", "trajectory-exact-match"])
    )
    assert run, run
    assert [(result.output.metadata, result.output.usage.input) for result in run.results()] == [
        ({"toolResults": [{"due": 10}]}, 20)
    ] * 2
