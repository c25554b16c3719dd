"""Anthropic's Messages format."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from goldgate.core.records import Output, Usage
from goldgate.formats.tool_calls import parse_tool_calls
from goldgate.providers.models.settings import Json, ModelSettings, drop_none_values
from goldgate.providers.models.wire_format import ResponseBodyError, build_output, get_content_parts, parse_image_part

_DEFAULT_MAX_TOKENS = 4096  # the API requires a limit, and thinking counts towards it
_SAMPLING_MODELS = re.compile(r"claude-(3|\w+-4(-[0-6])?(-\d{8}|-latest)?$)")
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
}


class _Usage(Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class _Response(Struct):
    content: list[Json] | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None
    model: str | None = None
    error: Any = None


_decode_response = msgspec.json.Decoder(_Response).decode


def build_options(model: str, settings: ModelSettings, on_omitted: Callable[[str], None]) -> Json:
    thinking = settings.thinking or {}
    default_max_tokens = _DEFAULT_MAX_TOKENS + int(thinking.get("budget_tokens", 0))
    options: Json = {
        "model": model,
        "max_tokens": settings.max_tokens or settings.max_completion_tokens or default_max_tokens,
    }
    accepts_sampling = _SAMPLING_MODELS.search(model) and thinking.get("type", "disabled") == "disabled"
    for name in ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty"):
        value = getattr(settings, name)
        if value is None:
            continue
        if accepts_sampling and (
            name in ("temperature", "top_k") or (name == "top_p" and "temperature" not in options)
        ):
            options[name] = value
        else:
            on_omitted(name)
    if settings.tools:
        mode, forced_tool = settings.parse_tool_choice()
        options["tools"] = [
            tool if function is None or "input_schema" in tool else _convert_tool(function)
            for tool, function in settings.list_functions()
        ]
        type_name = "any" if mode == "required" else mode
        if forced_tool:
            type_name = "tool"
        options["tool_choice"] = type_name and drop_none_values({"type": type_name, "name": forced_tool})
    if settings.response_format and settings.schema is None:
        on_omitted("response_format")
    output_format = settings.schema and {"type": "json_schema", "schema": settings.schema}
    options["output_config"] = drop_none_values({"format": output_format, "effort": settings.reasoning_effort}) or None
    return drop_none_values(options | {"stop_sequences": settings.stop_sequences, "thinking": settings.thinking})


def _convert_tool(function: Json) -> Json:
    return {"input_schema" if key == "parameters" else key: value for key, value in function.items()}


def build_body(options: Json, messages: list[Json]) -> Json:
    system: list[Json] = []
    turns: list[Json] = []
    for message in messages:
        role = message["role"]
        blocks = [_convert_part(part) for part in get_content_parts(message)]
        if role in ("system", "developer"):
            system += blocks
            continue
        if role == "tool":
            role = "user"
            blocks = [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": blocks}]
        for call in parse_tool_calls(message.get("tool_calls")):
            blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments or {}})
        only_text = isinstance(message.get("content"), str) and [block["type"] for block in blocks] == ["text"]
        turns.append({"role": role, "content": message["content"] if only_text else blocks})
    return drop_none_values({**options, "system": system or options.get("system"), "messages": turns})


def _convert_part(part: Json) -> Json:
    if part.get("type") != "image_url":
        return part
    media_type, data = parse_image_part(part)
    source = {"type": "base64", "media_type": media_type, "data": data} if media_type else {"type": "url", "url": data}
    return {"type": "image", "source": source}


def parse_response(payload: bytes) -> Output:
    response = _decode_response(payload)
    if response.error or response.content is None:
        raise ResponseBodyError(response.error or "the response has no output")
    text, thinking = (
        "".join(str(block.get(type_name, "")) for block in response.content if block.get("type") == type_name)
        for type_name in ("text", "thinking")
    )
    calls = parse_tool_calls([block for block in response.content if block.get("type") == "tool_use"])
    usage = None
    if tokens := response.usage:
        cache_read = tokens.cache_read_input_tokens or 0
        cache_write = tokens.cache_creation_input_tokens or 0
        usage = Usage(tokens.input_tokens + cache_read + cache_write, tokens.output_tokens, cache_read, cache_write)
    finish = _FINISH_REASONS.get(response.stop_reason or "", response.stop_reason)
    output = build_output(text, calls, reasoning=thinking, finish=finish, usage=usage, model=response.model)
    content_blocks = [block for block in response.content if block.get("type") != "tool_use"]
    is_signed = calls and any(str(block.get("type")).endswith("thinking") for block in content_blocks)
    return replace(output, signed={"content": content_blocks}) if is_signed else output
