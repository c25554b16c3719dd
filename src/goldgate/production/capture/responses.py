"""Parses an OpenAI-compatible response body, streamed or not, from Chat Completions or the Responses API."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from goldgate.core.records import Output, ToolCall, Usage
from goldgate.core.values import encode, parse_json
from goldgate.formats.span_messages import get_message_text
from goldgate.formats.tool_calls import parse_tool_calls
from goldgate.providers.models import openai
from goldgate.providers.models.wire_format import ResponseBodyError

type JsonObject = dict[str, Any]

MALFORMED_BODY_ERRORS = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
"""The errors that the parsers raise for a body in another format."""

_DATA = re.compile(rb"^data: ?(.*)", re.MULTILINE)


class TruncatedStreamError(Exception):
    """A stream that stops before its last event."""


def _parse_events(stream: bytes) -> Iterator[JsonObject | None]:
    """Yield the data of each server-sent event, with None for `[DONE]`. A truncated event is skipped."""
    for event in stream.replace(b"\r\n", b"\n").split(b"\n\n"):
        data = b"\n".join(_DATA.findall(event)).strip()
        try:
            yield None if data == b"[DONE]" else msgspec.json.decode(data, type=dict)
        except ValueError:
            continue


def parse_chat_completion(body: bytes, *, streamed: bool) -> Output:
    """Return the output, whose value is always text. Raises `ResponseBodyError` or `TruncatedStreamError`."""
    response = _assemble_completion(body) if streamed else parse_json(body)
    for choice in response.get("choices") or ():
        if audio := (choice.get("message") or {}).get("audio"):
            choice["message"]["content"] = audio.get("transcript", "")
    output = openai.parse_response(encode(response))
    return output if isinstance(output.value, str) else replace(output, value="")


def _assemble_completion(stream: bytes) -> JsonObject:
    """Return the equivalent non-streamed response, with only its first choice."""
    response: JsonObject = {}
    deltas: list[JsonObject] = []
    finish = None
    is_done = False
    for chunk in _parse_events(stream):
        if chunk is None:
            is_done = True
            continue
        response |= {key: chunk[key] for key in ("model", "usage", "error") if chunk.get(key)}
        for choice in chunk.get("choices") or ():
            if not choice.get("index"):
                deltas.append(choice.get("delta") or {})
                finish = choice.get("finish_reason") or finish
    if not (is_done or finish or "error" in response):
        raise TruncatedStreamError
    message = {
        "content": "".join(map(get_message_text, deltas)),
        "refusal": "".join(delta.get("refusal") or "" for delta in deltas),
    }
    return response | {
        "choices": [{"message": message | {"tool_calls": _assemble_tool_calls(deltas)}, "finish_reason": finish}]
    }


def _assemble_tool_calls(deltas: list[JsonObject]) -> list[JsonObject]:
    """Join the tool call fragments. A name starts a call, since some servers repeat or omit the index."""
    calls: list[JsonObject] = []
    calls_by_index: dict[Any, JsonObject] = {}
    for fragment in (fragment for delta in deltas for fragment in delta.get("tool_calls") or ()):
        function = fragment.get("function") or fragment.get("custom") or {}
        call = calls_by_index.get(fragment.get("index"))
        if call is None or (function.get("name") and fragment.get("id") not in (None, "", call["id"])):
            call = calls_by_index[fragment.get("index")] = {"id": fragment.get("id"), "arguments": []}
            calls.append(call)
        call["name"] = call.get("name") or function.get("name")
        call["arguments"].append(function.get("arguments") or function.get("input") or "")
    return [call | {"arguments": "".join(call["arguments"])} for call in calls]


def parse_responses_body(body: bytes, *, streamed: bool) -> Output:
    """Return the output of a Responses API call. Raises `ResponseBodyError` or `TruncatedStreamError`."""
    response = _assemble_response(body) if streamed else parse_json(body)
    if response.get("error") or response.get("status") == "failed":
        raise ResponseBodyError(response.get("error") or "the model failed while answering")
    items = response["output"]
    messages = [item for item in items if item.get("type") == "message"]
    refused = any(part.get("type") == "refusal" for message in messages for part in message.get("content") or ())
    return Output(
        "".join(map(get_message_text, messages)),
        tuple(
            call for item in items if item.get("type", "").endswith("_call") for call in _parse_response_tool_call(item)
        ),
        finish="refusal" if refused else (response.get("incomplete_details") or {}).get("reason"),
        usage=_parse_response_usage(response["usage"]) if response.get("usage") else None,
        model=response.get("model"),
    )


def _assemble_response(stream: bytes) -> JsonObject:
    """Return the response in the last event, adding the streamed items, which some servers omit from it."""
    items = []
    for event in filter(None, _parse_events(stream)):
        kind = event.get("type")
        if kind == "response.output_item.done":
            items.append(event["item"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            return {**event["response"], "output": event["response"].get("output") or items}
        elif kind == "error" or event.get("error"):
            raise ResponseBodyError(event.get("error") or event)
    raise TruncatedStreamError


def _parse_response_tool_call(item: JsonObject) -> tuple[ToolCall, ...]:
    """Parse a call item. A built-in tool, such as `web_search_call`, is named after its type."""
    return parse_tool_calls([{"name": item["type"].removesuffix("_call")} | item | {"id": item.get("call_id")}])


def _parse_response_usage(usage: JsonObject) -> Usage:
    counts = {
        "input": usage.get("input_tokens"),
        "output": usage.get("output_tokens"),
        "cache_read": (usage.get("input_tokens_details") or {}).get("cached_tokens"),
        "cache_write": (usage.get("input_tokens_details") or {}).get("cache_write_tokens"),
        "reasoning": (usage.get("output_tokens_details") or {}).get("reasoning_tokens"),
    }
    return msgspec.convert({name: count or 0 for name, count in counts.items()}, Usage)
