"""Builds the instances that Vertex AI's judges receive for a case and its output."""

from collections.abc import Iterator, Mapping
from typing import Any

from goldgate.core.records import Case
from goldgate.core.values import to_text
from goldgate.gcp.json_types import JsonObject
from goldgate.providers.models.settings import ModelSettings
from goldgate.scorers.agents.tools import find_trial_tool_calls, get_tool_calls
from goldgate.scorers.registry import ScorerInput

_AGENT_ID = "agent"


def get_case_variable(name: str, case: Case) -> Any:
    """Return the value of the template placeholder `{name}` for `case`, or None."""
    return case.expected if name in ("reference", "expected") and case.expected is not None else case.vars.get(name)


def _build_content(role: str, text: Any) -> JsonObject:
    return {"role": role, "parts": [{"text": to_text(text)}]}


def _iter_tool_contents(scorer_input: ScorerInput, metric_name: str) -> Iterator[JsonObject]:
    if "tool_use" in metric_name or "trajectory" in metric_name:
        calls = get_tool_calls(scorer_input)
    else:
        calls = find_trial_tool_calls(scorer_input.output, scorer_input.request)
    results = (scorer_input.output.metadata or {}).get("toolResults") or []
    for index, call in enumerate(calls):
        arguments = call.arguments if isinstance(call.arguments, dict) else {}
        yield {"role": "model", "parts": [{"functionCall": {"name": call.name, "args": arguments}}]}
        if isinstance(results, list) and index < len(results):
            response = {"name": call.name, "response": {"result": results[index]}}
            yield {"role": "tool", "parts": [{"functionResponse": response}]}


def _build_agent_config(scorer_input: ScorerInput) -> JsonObject:
    request = scorer_input.request
    tools = (request.config or {}).get("tools") or scorer_input.context.tools.get(request.variant.index)
    declarations = [
        {
            "name": function["name"],
            "description": function.get("description"),
            "parametersJsonSchema": function["parameters"],
        }
        for _, function in ModelSettings(tools=tools).list_functions()
        if function
    ]
    return {"agentId": _AGENT_ID, "tools": [{"functionDeclarations": declarations}] if declarations else []}


def _build_earlier_turns(scorer_input: ScorerInput) -> list[list[JsonObject]]:
    request = scorer_input.request
    if request.history:
        return [[_build_content("user", turn.input), _build_content("model", turn.output)] for turn in request.history]
    if history := request.case.vars.get("history"):
        return [[_build_content("user", history)]]
    return []


def build_managed_instance(metric_name: str, scorer_input: ScorerInput, variables: Mapping[str, str]) -> JsonObject:
    """Return the `EvaluationInstance` for a managed metric. Agent metrics read its `agentEvalData`."""
    prompt = _build_content("user", variables["prompt"])
    response = _build_content("model", variables["response"])
    earlier_turns = _build_earlier_turns(scorer_input)
    history = [content for turn in earlier_turns for content in turn] if metric_name.startswith("multi_turn") else []
    current_turn = [prompt, *_iter_tool_contents(scorer_input, metric_name), response]
    turns = [
        {
            "turnIndex": index,
            "turnId": f"turn_{index}",
            "events": [
                {"author": "user" if content["role"] == "user" else _AGENT_ID, "content": content}
                for content in contents
            ],
        }
        for index, contents in enumerate([*earlier_turns, current_turn])
    ]
    instance = {
        "prompt": {"contents": {"contents": [*history, prompt]}},
        "response": {"contents": {"contents": [response]}},
        "agentEvalData": {"agents": {_AGENT_ID: _build_agent_config(scorer_input)}, "turns": turns},
    }
    if "reference" in variables:
        instance["reference"] = {"contents": {"contents": [_build_content("model", variables["reference"])]}}
    if "context" in variables:
        instance["otherData"] = {"mapInstance": {"context": {"text": variables["context"]}}}
    return instance
