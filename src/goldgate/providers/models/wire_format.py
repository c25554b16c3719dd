"""Code shared by the three wire formats. Messages are represented in OpenAI's format."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from goldgate.core.errors import ValidationError
from goldgate.core.records import Output, ToolCall, Usage
from goldgate.core.values import parse_json_or_text, to_text
from goldgate.formats import yaml12
from goldgate.providers.models.settings import Json, ModelSettings, drop_none_values

DEFAULT_MAX_TOKENS = 1024


class ResponseBodyError(Exception):
    """A response with a success status whose body holds an error, or no output."""

    def __init__(self, error: Any) -> None:
        self.error = error


class WireFormat(Protocol):
    def build_options(self, model: str, settings: ModelSettings, on_omitted: Callable[[str], None]) -> Json:
        """Return the request fields shared by all cases. Call `on_omitted` for each setting that the model rejects."""

    def build_body(self, options: Json, messages: list[Json]) -> Json: ...

    def parse_response(self, payload: bytes) -> Output:
        """Parse a response body. Raises `ResponseBodyError`, or `ValueError` for a body in another format."""


def parse_messages(prompt: str) -> list[Json]:
    """Parse a JSON or YAML list of `{role, content}`. Any other prompt is one user message."""
    parsed: Any = None
    prefix = prompt.lstrip()[:7]
    if prefix.startswith("["):
        parsed = parse_json_or_text(prompt)
        if isinstance(parsed, str) and re.match(r'\s*\[\s*\{\s*"role"\s*:', prompt):
            raise ValidationError(
                "the prompt looks like a list of messages but is not valid JSON.", hint="Print values with `| dump`."
            )
    elif prefix == "- role:":
        parsed = yaml12.parse_yaml(prompt)
    if isinstance(parsed, list) and parsed and all(isinstance(item, dict) and "role" in item for item in parsed):
        return parsed
    return [{"role": "user", "content": prompt}]


def get_content_parts(message: Json) -> list[Json]:
    content = message.get("content")
    if content in (None, ""):
        return []
    parts = content if isinstance(content, list) else [to_text(content)]
    return [part if isinstance(part, dict) else {"type": "text", "text": to_text(part)} for part in parts]


def to_openai_tool_calls(calls: Sequence[ToolCall]) -> list[Json]:
    functions = ({"name": call.name, "arguments": to_text(call.arguments or {})} for call in calls)
    return [
        drop_none_values({"id": call.id, "type": "function", "function": function})
        for call, function in zip(calls, functions, strict=True)
    ]


def parse_image_part(part: Json) -> tuple[str | None, str]:
    """Return an `image_url` part as (media type, base64 data), or as (None, URL)."""
    url: str = part["image_url"]["url"]
    match = re.match(r"data:([^;,]+);base64,", url)
    return (match[1], url[match.end() :]) if match else (None, url)


def build_output(
    text: str,
    calls: tuple[ToolCall, ...],
    *,
    reasoning: str | None,
    finish: str | None,
    usage: Usage | None,
    model: str | None,
) -> Output:
    """Build an output. With tool calls and no text, its value is the calls, in OpenAI's format for every vendor."""
    return Output(
        to_openai_tool_calls(calls) if calls and not text else text,
        calls,
        reasoning=reasoning or None,
        finish="tool_calls" if calls and finish == "stop" else finish,
        usage=usage,
        model=model,
    )
