"""OpenAI's Chat Completions format, which Azure, OpenRouter, Ollama and most local servers share."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from goldgate.core.records import Output, Usage
from goldgate.formats.tool_calls import parse_tool_calls
from goldgate.providers.models.settings import Json, ModelSettings, drop_none_values
from goldgate.providers.models.wire_format import DEFAULT_MAX_TOKENS, ResponseBodyError, build_output, get_content_parts

_REASONING_MODELS = re.compile(r"(^|[/:])(o\d|gpt-([5-9]|\d\d(?<!35))|codex)(?!.*-chat)")
_PRE_REASONING_MODELS = re.compile(r"(^|[/:])(chat)?gpt-[34]")
_SAMPLING_SETTINGS = ("temperature", "top_p", "frequency_penalty", "presence_penalty", "logprobs")
_FORWARDED_SETTINGS = (
    *_SAMPLING_SETTINGS,
    "seed",
    "stop",
    "reasoning_effort",
    "verbosity",
    "service_tier",
    "user",
    "provider",
    "metadata",
    "store",
)


class _TokenDetails(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None
    cost: Any = None


class _Message(Struct):
    content: str | list[Any] | None = None
    refusal: str | None = None
    tool_calls: list[Any] | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class _Token(Struct):
    logprob: float


class _Logprobs(Struct):
    content: list[_Token] | None = None


class _Choice(Struct):
    message: _Message | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None
    error: Any = None


class _Response(Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    model: str | None = None
    error: Any = None


_decode_response = msgspec.json.Decoder(_Response).decode
_NO_DETAILS = _TokenDetails()


def build_options(model: str, settings: ModelSettings, on_omitted: Callable[[str], None]) -> Json:
    is_reasoning_model = (
        bool(_REASONING_MODELS.search(model)) if settings.is_reasoning_model is None else settings.is_reasoning_model
    )
    options = drop_none_values({"model": model} | {name: getattr(settings, name) for name in _FORWARDED_SETTINGS})
    rejected: tuple[str, ...] = ()
    if is_reasoning_model:
        options["max_completion_tokens"] = settings.max_completion_tokens or settings.max_tokens
        rejected = () if settings.reasoning_effort == "none" else _SAMPLING_SETTINGS
    else:
        default_max_tokens = None if settings.omit_defaults else DEFAULT_MAX_TOKENS
        options["max_tokens"] = settings.max_tokens or settings.max_completion_tokens or default_max_tokens
        options.setdefault("temperature", None if settings.omit_defaults else 0)
        rejected = ("reasoning_effort", "verbosity") if _PRE_REASONING_MODELS.search(model) else ()
    for name in rejected:
        if options.pop(name, None) is not None:
            on_omitted(name)
    if settings.top_k is not None and (is_reasoning_model or rejected):
        on_omitted("top_k")
    else:
        options |= {"top_k": settings.top_k}
    if settings.tools:
        mode, forced_tool = settings.parse_tool_choice()
        options["tools"] = [
            tool if function is None or "function" in tool else {"type": "function", "function": function}
            for tool, function in settings.list_functions()
        ]
        options["tool_choice"] = {"type": "function", "function": {"name": forced_tool}} if forced_tool else mode
        options["parallel_tool_calls"] = settings.parallel_tool_calls
    options["response_format"] = settings.response_format
    if settings.schema is not None:
        json_schema = (settings.response_format or {}).get("json_schema", {"schema": settings.schema})
        options["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", **json_schema}}
    return drop_none_values(options | {"reasoning": settings.reasoning})


def build_body(options: Json, messages: list[Json]) -> Json:
    return {**options, "messages": messages}


def parse_response(payload: bytes) -> Output:
    response = _decode_response(payload)
    choice = response.choices[0] if response.choices else _Choice()
    if response.error or choice.error or choice.finish_reason == "error":
        raise ResponseBodyError(response.error or choice.error or "the model failed during generation")
    if choice.message is None and choice.finish_reason != "content_filter":
        raise ResponseBodyError("the response has no output")
    message = choice.message or _Message()
    finish = choice.finish_reason
    text = message.content
    if isinstance(text, list):
        text = "".join(
            str(part.get("text", "")) for part in get_content_parts({"content": text}) if part.get("type") == "text"
        )
    if message.refusal:
        text = text or message.refusal
        finish = "refusal"
    if text is None and not message.tool_calls and finish not in ("length", "content_filter"):
        raise ResponseBodyError("the response has no output")
    calls = parse_tool_calls(message.tool_calls) if message.tool_calls else ()
    reasoning = message.reasoning_content or message.reasoning
    output = build_output(
        text or "",
        calls,
        reasoning=reasoning and str(reasoning),
        finish=finish,
        usage=_convert_usage(response.usage),
        model=response.model,
    )
    if response.usage and type(response.usage.cost) in (int, float):  # OpenRouter reports what it charged
        output = replace(output, cost=float(response.usage.cost))
    if choice.logprobs and choice.logprobs.content:
        output = replace(output, metadata={"logProbs": [token.logprob for token in choice.logprobs.content]})
    return output


def _convert_usage(usage: _Usage | None) -> Usage | None:
    if usage is None or usage.prompt_tokens is None:
        return None
    input_details = usage.prompt_tokens_details or _NO_DETAILS
    output_details = usage.completion_tokens_details or _NO_DETAILS
    return Usage(
        input=usage.prompt_tokens,
        output=usage.completion_tokens or 0,
        cache_read=input_details.cached_tokens or 0,
        cache_write=input_details.cache_write_tokens or 0,
        reasoning=output_details.reasoning_tokens or 0,
    )
