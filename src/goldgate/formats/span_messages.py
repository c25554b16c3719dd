"""Reads a span's input and output messages, under each version of OpenTelemetry's GenAI conventions."""

import re
from typing import Any

from goldgate.core.records import ToolCall
from goldgate.core.values import parse_json_or_text, to_text
from goldgate.formats.otlp import RawSpan
from goldgate.formats.tool_calls import parse_tool_calls

type Message = dict[str, Any]

_INDEXED_ATTRIBUTE = re.compile(r"(\d{1,6})\.(?:tool_calls\.(\d{1,6})\.(?:function\.)?)?(\w+)")
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")


def parse_attribute(value: Any) -> Any:
    """Parse an attribute that holds a structure as JSON text, as senders without structured attributes write it."""
    return parse_json_or_text(value) if isinstance(value, str) else value


def get_message_text(message: Message) -> str:
    """Return the text of a message in the conventions' or OpenAI's format, without images, files and reasoning."""
    content = message.get("parts", message.get("content"))
    if not isinstance(content, list):
        return "" if content is None else to_text(content)
    return "".join(map(_get_part_text, content))


def _get_part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return to_text(part)
    if part.get("type") == "tool_call_response":
        return to_text(part.get("response", part.get("result")))
    if part.get("type", "text") not in _TEXT_PARTS:
        return ""
    return to_text(part.get("content") or part.get("text") or part.get("refusal") or "")


def get_message_tool_calls(message: Message) -> tuple[ToolCall, ...]:
    parts = message.get("parts")
    if isinstance(parts, list):
        return parse_tool_calls([part for part in parts if isinstance(part, dict) and part.get("type") == "tool_call"])
    return parse_tool_calls(parse_attribute(message.get("tool_calls")))


def to_trace_input(messages: list[Message]) -> Any:
    """Return the text of a single user message, else the conversation as `{role, content}` objects."""
    turns = [
        {"role": str(message.get("role", "user")), "content": text}
        for message in messages
        if (text := get_message_text(message))
    ]
    if len(turns) == 1 and turns[0]["role"] == "user":
        return turns[0]["content"]
    return turns or None


def to_messages(value: Any) -> list[Message]:
    if value is None:
        return []
    items = value if isinstance(value, list) else [value]
    return [
        item if isinstance(item, dict) and item.keys() & {"role", "parts", "content", "message"} else {"content": item}
        for item in items
    ]


def _parse_messages(value: Any) -> list[Message]:
    """Return the messages in `value`. Other JSON text, such as `[1, 2]`, stays text."""
    items = parse_attribute(value)
    is_messages = isinstance(items, list) and all(isinstance(item, dict) and "role" in item for item in items)
    return to_messages(items if is_messages else value)


def _read_indexed_messages(span: RawSpan, prefix: str) -> list[Message]:
    """Read attributes such as `gen_ai.completion.0.content` and `gen_ai.completion.0.tool_calls.1.name`."""
    messages: dict[int, Message] = {}
    calls: dict[int, dict[int, Message]] = {}
    for name, value in span.attributes.items():
        match = _INDEXED_ATTRIBUTE.fullmatch(name, len(prefix)) if name.startswith(prefix) else None
        if match:
            message = messages.setdefault(int(match[1]), {})
            owner = calls.setdefault(int(match[1]), {}).setdefault(int(match[2]), {}) if match[2] else message
            owner[match[3]] = value
    for index, calls_by_index in calls.items():
        messages[index]["tool_calls"] = [calls_by_index[call_index] for call_index in sorted(calls_by_index)]
    return [messages[index] for index in sorted(messages)]


def _read_message_attribute(span: RawSpan, *names: str) -> list[Message]:
    for attributes in (span.attributes, *(attributes for _, attributes in span.events)):
        for name in names:
            if name in attributes:
                return _parse_messages(attributes[name])
    return []


def _parse_event_message(attributes: Message) -> Message:
    body = parse_attribute(attributes.get("gen_ai.event.content", attributes))
    body = body if isinstance(body, dict) else {"content": body}
    nested_message = parse_attribute(body.get("message"))
    if nested_message is None:
        return dict(body)
    return body | (nested_message if isinstance(nested_message, dict) else {"content": nested_message})


def read_input_messages(span: RawSpan) -> list[Message]:
    system = parse_attribute(span.attributes.get("gen_ai.system_instructions"))
    system_messages = [{"role": "system", "parts": system}] if system else []
    return system_messages + (
        _read_message_attribute(span, "gen_ai.input.messages", "gen_ai.prompt")
        or _read_indexed_messages(span, "gen_ai.prompt.")
        or [
            {"role": name.split(".")[1]} | _parse_event_message(body)
            for name, body in span.events
            if name.endswith(".message")
        ]
    )


def read_output_messages(span: RawSpan) -> list[Message]:
    return (
        _read_message_attribute(span, "gen_ai.output.messages", "gen_ai.completion")
        or _read_indexed_messages(span, "gen_ai.completion.")
        or [_parse_event_message(body) for name, body in span.events if name == "gen_ai.choice"]
    )
