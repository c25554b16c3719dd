"""Converts the events of a Google ADK agent, from its Python runner or its `/run` endpoint, to an `Output`."""

from typing import Any

from goldgate.core.errors import TargetError
from goldgate.core.records import Output, Usage
from goldgate.formats.tool_calls import parse_tool_calls


def _get_field(item: dict[str, Any], name: str) -> Any:
    """Return the value of `name` in snake case (the Python runner) or camel case (HTTP)."""
    first, *rest = name.split("_")
    return item.get(name) or item.get(first + "".join(map(str.title, rest)))


def is_adk_event_list(value: Any) -> bool:
    return bool(isinstance(value, list) and value) and all(
        isinstance(event, dict) and "author" in event and ("invocation_id" in event or "invocationId" in event)
        for event in value
    )


def parse_adk_events(events: list[dict[str, Any]], latency_ms: float | None, retries: int) -> Output:
    """Return the last text after the last tool call, with every tool call and result. Raises `TargetError`."""
    text = ""
    calls: list[Any] = []
    tool_results = []
    input_tokens = 0
    output_tokens = 0
    for event in events:
        if event.get("partial") or event["author"] == "user":
            continue
        if error_message := _get_field(event, "error_message") or _get_field(event, "error_code"):
            raise TargetError(f"the agent failed: {error_message}")
        parts = (event.get("content") or {}).get("parts") or []
        event_calls = [call for part in parts if (call := _get_field(part, "function_call"))]
        tool_results += [
            response.get("response") for part in parts if (response := _get_field(part, "function_response"))
        ]
        event_text = "".join(part.get("text") or "" for part in parts if not part.get("thought"))
        text = "" if event_calls else event_text or text
        calls += event_calls
        usage = _get_field(event, "usage_metadata") or {}
        input_tokens += _get_field(usage, "prompt_token_count") or 0
        output_tokens += (_get_field(usage, "candidates_token_count") or 0) + (
            _get_field(usage, "thoughts_token_count") or 0
        )
    if not (text or calls):
        raise TargetError("the agent's events hold no text and no tool call")
    return Output(
        text,
        parse_tool_calls(calls),
        usage=Usage(input_tokens, output_tokens) if input_tokens else None,
        latency_ms=latency_ms,
        retries=retries,
        metadata={"toolResults": tool_results} if tool_results else None,
    )
