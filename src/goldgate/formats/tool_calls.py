"""Finds the tool calls that an application reports in its output or its HTTP response."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from goldgate.core.records import UNREPORTED, Output, ToolCall
from goldgate.core.values import parse_json_or_text

type ToolCalls = tuple[ToolCall, ...]
type _JsonObject = dict[str, Any]

UNPARSED_CALL = ToolCall("(unparsed)")
"""Represents calls that the target made but that could not be parsed. A list that includes it is incomplete.

Unlike `UNREPORTED`, it is stored with the output, so no other location can later be read as the complete list.
"""

CALL_WRAPPER_KEYS = ("function", "functionCall", "function_call", "toolUse")
_CALL_NAME_KEYS = ("name", "tool_name", "toolName", "tool")
_CALL_ARGUMENT_KEYS = ("arguments", "input", "args", "tool_input")
_CALL_LIST_KEYS = ("tool_calls", "toolCalls", "toolInvocations")
_CALL_KEYS = ("arguments", "args", "tool_input", *CALL_WRAPPER_KEYS)
_CALL_TYPES = ("tool_use", "server_tool_use", "mcp_tool_use", "function_call", "tool_call", "tool-call", "dynamic-tool")
_RESPONSES_CALL_TYPES = (
    "apply_patch_call",
    "code_interpreter_call",
    "computer_call",
    "custom_tool_call",
    "file_search_call",
    "image_generation_call",
    "local_shell_call",
    "mcp_call",
    "shell_call",
    "web_search_call",
)
_RESULT_TYPES = ("tool", "tool_result", "tool-result", "tool-error")
_RESULT_WRAPPER_KEYS = ("functionResponse", "function_response", "toolResult")
_RESULT_ID_KEYS = ("tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "call_id")
_ALTERNATIVE_KEYS = {"choices": "message", "candidates": "content"}
"""Lists of alternative responses, of which the first is the output, and the key of each one's message."""
_CONTAINER_KEYS = (
    "metadata",
    "messages",
    "events",
    "steps",
    "message",
    "content",
    "parts",
    "output",
    "response",
    "result",
    "data",
    "additional_kwargs",
    "automatic_function_calling_history",
    "automaticFunctionCallingHistory",
    "content_block",
    "toolInvocation",
)
_EVIDENCE_KEYS = frozenset(
    {*_CALL_LIST_KEYS, "invalid_tool_calls", "toolResults", "tool_results", "functionCall", "function_call", "toolUse"}
)
_FINISH_REASON_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason")
_CALL_FINISH_REASONS = ("tool_calls", "tool-calls", "tool_use", "function_call")
_REQUEST_KEYS = frozenset({"request", "input", "prompt", "tools", "tool_choice"})
"""Keys under which a response repeats its request."""


class _MalformedCallError(Exception):
    """A reported call has no readable name, so the calls are not fully known."""


class _CallEvidence(NamedTuple):
    """An indication that a tool was called, with the tool's name and a result's call id where they are given."""

    name: str | None = None
    result_id: str | None = None


def find_tool_calls(value: Any, turn_index: int = 0) -> ToolCalls:
    """Return the calls in `value`: `()` if it reports that there were none, and `UNREPORTED` if it does not say.

    The result includes `UNPARSED_CALL` if `value` indicates a call that could not be parsed. Text is parsed as JSON,
    JSON Lines or server-sent events. In a list of messages, the first `turn_index` turns are skipped as history.
    """
    return _merge_sources(UNREPORTED, [value], turn_index)


def find_output_tool_calls(output: Output, turn_index: int) -> ToolCalls:
    """Return `output.tool_calls` merged with the calls in its metadata and, if it is empty, those in its value."""
    if output.tool_calls:  # A check's transform may have narrowed these, so the value is not read again.
        return merge_tool_calls([output.tool_calls, _try_find_calls(output.metadata, turn_index)])
    return _merge_sources(output.tool_calls, [output.metadata, output.raw, output.value], turn_index)


def merge_tool_calls(candidates: Iterable[ToolCalls]) -> ToolCalls:
    """Return the first longest candidate, followed by the calls that only the other candidates report.

    The result is `UNREPORTED` if every candidate is.
    """
    reported = sorted((calls for calls in candidates if calls is not UNREPORTED), key=len, reverse=True)
    if not reported:
        return UNREPORTED
    merged = reported[0]
    for calls in reported[1:]:
        merged += _subtract_calls(calls, merged)
    return merged


def parse_tool_calls(items: Any) -> tuple[ToolCall, ...]:
    """Parse a list of names, `{name, arguments}` objects, or calls in OpenAI's, Anthropic's or Gemini's format."""
    calls = []
    for item in items if isinstance(items, list) else ():
        outer = item if isinstance(item, dict) else {"name": item}
        inner = next((outer[key] for key in CALL_WRAPPER_KEYS if isinstance(outer.get(key), dict)), outer)
        name = next((inner[key] for key in _CALL_NAME_KEYS if key in inner), None)
        if not isinstance(name, str):
            continue
        arguments = next((inner[key] for key in _CALL_ARGUMENT_KEYS if key in inner), None)
        if isinstance(arguments, str):
            arguments = parse_json_or_text(arguments or "{}")
        call_id = outer.get("id") or inner.get("id")
        calls.append(ToolCall(name, arguments, None if call_id is None else str(call_id)))
    return tuple(calls)


def _merge_sources(known_calls: ToolCalls, sources: Sequence[Any], turn_index: int) -> ToolCalls:
    values = [_parse_text(source) if isinstance(source, str) else source for source in sources]
    calls = merge_tool_calls([known_calls, *(_try_find_calls(value, turn_index) for value in values)])
    if calls is UNREPORTED or UNPARSED_CALL in calls:
        return calls
    evidence = {item for value in values for item in _iter_evidence(value, turn_index)}
    return calls if _explains_evidence(calls, evidence) else (*calls, UNPARSED_CALL)


def _subtract_calls(calls: ToolCalls, known_calls: ToolCalls) -> ToolCalls:
    """Return the `calls` that have no counterpart in `known_calls`. A call without arguments matches by name."""
    unmatched = list(known_calls)
    extra_calls = []
    for call in calls:
        for index, known in enumerate(unmatched):
            if call.name == known.name and (
                call.arguments == known.arguments or not (call.arguments and known.arguments)
            ):
                del unmatched[index]
                break
        else:
            extra_calls.append(call)
    return tuple(extra_calls)


def _parse_text(text: str) -> Any:
    if "{" not in text:
        return None
    parsed = parse_json_or_text(text)
    if not isinstance(parsed, str):
        return parsed
    lines = (line.removeprefix("data:").strip() for line in text.split("\n"))
    events = [parse_json_or_text(line) for line in lines if line.startswith("{")]
    _join_streamed_arguments(events)
    return events


def _join_streamed_arguments(events: Sequence[Any]) -> None:
    """Set the `input` of each content block in an Anthropic stream to the concatenation of its deltas."""
    blocks: list[_JsonObject] = []
    fragments: defaultdict[int, list[str]] = defaultdict(list)
    for event in events:
        match event:
            case {"type": "content_block_start", "content_block": dict(block)}:
                blocks.append(block)
            case {"type": "content_block_delta", "delta": {"partial_json": str(fragment)}} if blocks:
                fragments[len(blocks) - 1].append(fragment)
    for index, block_fragments in fragments.items():
        blocks[index]["input"] = "".join(block_fragments)


def _try_find_calls(value: Any, turn_index: int) -> ToolCalls:
    try:
        return _find_calls(value, turn_index)
    except _MalformedCallError:
        return (UNPARSED_CALL,)


def _find_calls(value: Any, turn_index: int) -> ToolCalls:
    if isinstance(value, dict):
        return merge_tool_calls(_iter_candidates(value, turn_index))
    if not isinstance(value, list):
        return UNREPORTED
    items = _skip_history([item for item in value if isinstance(item, dict)], turn_index)
    is_transcript = any(map(_is_model_message, items))
    item_calls = [
        _parse_responses_calls([item]) if is_transcript and _has_call_suffix(item) else _find_calls(item, turn_index)
        for item in items
    ]
    if not is_transcript and all(calls is UNREPORTED for calls in item_calls):
        return UNREPORTED
    return tuple(call for calls in item_calls for call in calls)


def _iter_candidates(mapping: _JsonObject, turn_index: int) -> Iterator[ToolCalls]:
    """Yield the calls at each location in `mapping`, in order of precedence."""
    for key in _CALL_LIST_KEYS:
        if not isinstance(mapping.get(key), int | None):  # An integer is a count, which is only evidence.
            yield _parse_calls(mapping[key])
    if call := _normalize_call(mapping):
        yield _parse_calls([call])
        return
    if _is_tool_result(mapping):
        return  # The content of a tool result is data.
    if mapping.get("object") == "response" and isinstance(mapping.get("output"), list):
        yield _parse_responses_calls(mapping["output"])
    if _is_vendor_message(mapping) or _is_adk_event(mapping):
        yield ()
    for list_key, message_key in _ALTERNATIVE_KEYS.items():
        match mapping.get(list_key):
            case [dict() as first, *_] if isinstance(first.get(message_key), dict):
                yield _find_calls(first[message_key], turn_index) or ()
    for key in _CONTAINER_KEYS:
        if key in mapping:
            yield _find_calls(_drop_step_responses(mapping[key]) if key == "steps" else mapping[key], turn_index)


def _drop_step_responses(steps: Any) -> Any:
    """Remove `response` from each AI SDK step, since its messages repeat the calls of all earlier steps."""
    if not isinstance(steps, list):
        return steps
    return [
        step | {"response": None} if isinstance(step, dict) and ("toolCalls" in step or "content" in step) else step
        for step in steps
    ]


def _normalize_call(mapping: _JsonObject) -> _JsonObject | None:
    """Return `mapping` in a form that `parse_tool_calls` reads if it is a call, else None."""
    if call := _normalize_typed_call(mapping):
        return call
    if mapping.get("type") in ("tool-result", "tool-error"):  # The AI SDK repeats the name and arguments there.
        return None
    return mapping if any(key in mapping for key in _CALL_KEYS) and parse_tool_calls([mapping]) else None


def _normalize_typed_call(mapping: _JsonObject) -> _JsonObject | None:
    """Return `mapping` with the tool's name if its `type` declares it to be a call, else None."""
    item_type = mapping.get("type")
    if not isinstance(item_type, str):
        return None
    if item_type in _CALL_TYPES:
        return mapping
    if item_type in _RESPONSES_CALL_TYPES:
        return {"name": item_type.removesuffix("_call")} | mapping
    # An AI SDK UI part has the type `tool-NAME`. Its stream events, such as `tool-input-delta`, have no `state`.
    is_stream_event = item_type.startswith(("tool-input-", "tool-output-", "tool-call-")) and "state" not in mapping
    if (
        item_type.startswith("tool-")
        and "toolCallId" in mapping
        and not (is_stream_event or item_type in _RESULT_TYPES)
    ):
        return mapping | {"name": item_type.removeprefix("tool-")}
    return None


def _has_call_suffix(item: Any) -> bool:
    """Return whether `item` is a Responses API call. A `tool_call` item has its name under another key."""
    return isinstance(item, dict) and str(item.get("type")).endswith("_call") and item["type"] != "tool_call"


def _is_model_message(mapping: _JsonObject) -> bool:
    return mapping.get("role") in ("assistant", "model") and ("content" in mapping or "parts" in mapping)


def _is_vendor_message(mapping: _JsonObject) -> bool:
    """Return whether `mapping` is an Anthropic response or an OpenAI SDK message, which would show any call.

    A bare `{role, content}` is not, since an agent may return only its final message.
    """
    if "stop_reason" in mapping or (mapping.get("type") == "message" and _is_model_message(mapping)):
        return isinstance(mapping.get("content"), list)
    return _is_model_message(mapping) and "tool_calls" in mapping


def _is_adk_event(mapping: _JsonObject) -> bool:
    return "author" in mapping and ("invocation_id" in mapping or "invocationId" in mapping)


def _parse_calls(items: Any) -> ToolCalls:
    calls = parse_tool_calls(items)
    if not isinstance(items, list) or len(calls) != len(items):
        raise _MalformedCallError
    return calls


def _parse_responses_calls(items: list[Any]) -> ToolCalls:
    """Parse the `output` of OpenAI's Responses API. A built-in tool such as `web_search_call` is named by its type."""
    call_items = filter(_has_call_suffix, items)
    return _parse_calls([{"name": item["type"].removesuffix("_call")} | item for item in call_items])


def _skip_history(messages: list[Any], turn_index: int) -> list[Any]:
    if not turn_index:
        return messages
    turn_starts = [index for index, message in enumerate(messages) if _is_user_message(message)]
    return messages[turn_starts[turn_index] :] if turn_index < len(turn_starts) else messages


def _is_user_message(message: Any) -> bool:
    """Return whether `message` starts a turn. Anthropic and Gemini also give tool results the role `user`."""
    if not isinstance(message, dict) or (message.get("role") != "user" and message.get("type") != "human"):
        return False
    parts = message.get("content") or message.get("parts")
    return not isinstance(parts, list) or not any(map(_is_tool_result, parts))


def _is_tool_result(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    item_type = item.get("type")
    return (
        item.get("role") in ("tool", "function")
        or item_type in _RESULT_TYPES
        or (isinstance(item_type, str) and item_type.endswith(("_call_output", "_tool_result")))
        or any(map(item.get, _RESULT_WRAPPER_KEYS))
    )


def _get_first_string(mapping: _JsonObject, keys: Sequence[str]) -> str | None:
    return next((mapping[key] for key in keys if mapping.get(key) and isinstance(mapping[key], str)), None)


def _iter_evidence(value: Any, turn_index: int) -> Iterator[_CallEvidence]:
    """Yield each unambiguous indication of a call under any key of `value`: a result, a call or a finish reason."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += _skip_history(item, turn_index)
        elif not isinstance(item, dict):
            continue
        elif call := _normalize_typed_call(item):
            yield from (_CallEvidence(parsed.name) for parsed in parse_tool_calls([call]))
            yield _CallEvidence()
        elif _is_tool_result(item):
            result = next((item[key] for key in _RESULT_WRAPPER_KEYS if isinstance(item.get(key), dict)), item)
            yield _CallEvidence(_get_first_string(result, _CALL_NAME_KEYS), _get_first_string(result, _RESULT_ID_KEYS))
        elif not _normalize_call(item) or not _EVIDENCE_KEYS.isdisjoint(item):  # A call's arguments are data.
            for key, child in item.items():
                if key in _EVIDENCE_KEYS:
                    yield from _iter_key_evidence(key, child)
                elif key in _FINISH_REASON_KEYS and child in _CALL_FINISH_REASONS:
                    yield _CallEvidence()
                elif key in _ALTERNATIVE_KEYS and isinstance(child, list):
                    pending += child[:1]
                elif key not in _REQUEST_KEYS:
                    pending.append(child)


def _iter_key_evidence(key: str, value: Any) -> Iterator[_CallEvidence]:
    if not value or value in ("auto", "none"):  # These are settings of a request's `function_call`.
        return
    yield _CallEvidence()
    if key not in ("toolResults", "tool_results"):  # A result's own `name` may be data.
        yield from (
            _CallEvidence(call.name) for call in parse_tool_calls(value if isinstance(value, list) else [value])
        )


def _explains_evidence(calls: ToolCalls, evidence: set[_CallEvidence]) -> bool:
    """Return whether `calls` include every tool that `evidence` names, and at least one call for each result."""
    if not calls:
        return not evidence
    names = {item.name for item in evidence if item.name}
    result_ids = {item.result_id for item in evidence if item.result_id}
    return names <= {call.name for call in calls} and len(result_ids) <= len(calls)
