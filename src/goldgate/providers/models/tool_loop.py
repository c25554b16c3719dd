"""Runs a model's tool calls against the suite's `toolResults` until it returns a final output."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import astuple, replace

from goldgate.core.errors import TargetError
from goldgate.core.records import Output, Request, ToolCall, Usage
from goldgate.core.values import is_json_equal, to_text
from goldgate.providers.models.client import ModelClient
from goldgate.providers.models.settings import Json
from goldgate.providers.models.wire_format import to_openai_tool_calls


def _find_tool_result(call: ToolCall, tool_results: Json) -> Any:
    """Return the result for `call`. In a list of `{when, result}`, the first `when` that the arguments match wins."""
    configured = tool_results.get(call.name)
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    if (
        isinstance(configured, list)
        and configured
        and all(isinstance(item, dict) and "result" in item for item in configured)
    ):
        matches = (
            item["result"]
            for item in configured
            if all(is_json_equal(arguments.get(name), value) for name, value in (item.get("when") or {}).items())
        )
        configured = next(matches, None)
    return {"error": f"{call.name} has no result for this call"} if configured is None else configured


def _combine_steps(steps: Sequence[Output], results: list[Any]) -> Output:
    costs = [step.cost for step in steps]
    latencies = [step.latency_ms for step in steps]
    usages = [astuple(step.usage) for step in steps if step.usage]
    return replace(
        steps[-1],
        tool_calls=tuple(call for step in steps for call in step.tool_calls),
        usage=Usage(*map(sum, zip(*usages, strict=True))) if usages else None,
        cost=None if None in costs else sum(filter(None, costs), 0.0),
        latency_ms=None if None in latencies else sum(filter(None, latencies), 0.0),
        cached=all(step.cached for step in steps),
        retries=sum(step.retries for step in steps),
        metadata=(steps[-1].metadata or {}) | {"toolResults": results},
    )


async def run_with_tools(client: ModelClient, messages: list[Json], request: Request) -> Output:
    steps = []
    results: list[Any] = []
    for step in range(client.settings.max_steps):
        output = await client.complete_chat(messages, repeat=request.repeat, bypass_cache=request.bypass_cache)
        steps.append(output)
        if not output.tool_calls:
            return _combine_steps(steps, results)
        calls = [replace(call, id=call.id or f"call_{step}_{index}") for index, call in enumerate(output.tool_calls)]
        content = output.value if isinstance(output.value, str) else None
        messages = [
            *messages,
            {
                "role": "assistant",
                "content": content,
                "tool_calls": to_openai_tool_calls(calls),
                **(output.signed or {}),
            },
        ]
        for call in calls:
            results.append(_find_tool_result(call, client.settings.tool_results or {}))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": to_text(results[-1])})
    problem = f"the model was still calling tools after {len(steps)} steps. Raise `maxSteps` if it needs more"
    raise TargetError(problem, output=_combine_steps(steps, results))
