"""Gemini's generateContent format, the same by API key and on Vertex AI."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from goldgate.core.records import Output, Usage
from goldgate.core.values import parse_json_or_text
from goldgate.formats.tool_calls import parse_tool_calls
from goldgate.providers.models.settings import Json, ModelSettings, drop_none_values
from goldgate.providers.models.wire_format import ResponseBodyError, build_output, get_content_parts, parse_image_part

_FINISH_REASONS = {"STOP": "stop", "MAX_TOKENS": "length", "CONTINUATION": "length"}
_BLOCK_REASONS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "LANGUAGE")
_TOOL_MODES = {"auto": "AUTO", "required": "ANY", "none": "NONE"}


class _Content(Struct):
    parts: list[Json] = []


class _Candidate(Struct, rename="camel"):
    content: _Content | None = None
    finish_reason: str | None = None


class _Usage(Struct, rename="camel"):
    prompt_token_count: int = 0
    candidates_token_count: int = 0
    thoughts_token_count: int = 0
    tool_use_prompt_token_count: int = 0
    cached_content_token_count: int = 0


class _Response(Struct, rename="camel"):
    candidates: list[_Candidate] | None = None
    prompt_feedback: Json | None = None
    usage_metadata: _Usage | None = None
    model_version: str | None = None
    error: Any = None


_decode_response = msgspec.json.Decoder(_Response).decode


def build_options(model: str, settings: ModelSettings, on_omitted: Callable[[str], None]) -> Json:
    requires_json = settings.schema is not None or (settings.response_format or {}).get("type") == "json_object"
    generation_config = {
        # The limit includes thinking, as OpenAI's `max_completion_tokens` does.
        "maxOutputTokens": settings.max_completion_tokens or settings.max_tokens,
        "temperature": settings.temperature,
        "topP": settings.top_p,
        "topK": settings.top_k,
        "seed": settings.seed,
        "stopSequences": settings.stop_sequences,
        "frequencyPenalty": settings.frequency_penalty,
        "presencePenalty": settings.presence_penalty,
        "responseMimeType": "application/json" if requires_json else None,
        "responseSchema" if settings.response_schema else "responseJsonSchema": settings.schema,
    }
    if settings.reasoning_effort:
        on_omitted("reasoning_effort")
    tools = [tool for tool in settings.tools or () if "functionDeclarations" in tool]
    declarations = []
    for tool, function in settings.list_functions():
        if function is None:
            tools.append(tool)
        elif "functionDeclarations" not in tool:
            declarations.append({"parametersJsonSchema": function.pop("parameters"), **function})
    mode, forced_tool = settings.parse_tool_choice()
    calling_config = drop_none_values(
        {"mode": _TOOL_MODES.get(mode or ""), "allowedFunctionNames": forced_tool and [forced_tool]}
    )
    instruction = settings.system_instruction
    options = {
        "generationConfig": drop_none_values(generation_config) | settings.generation_config,
        "tools": [*tools, {"functionDeclarations": declarations}] if declarations else tools,
        "toolConfig": settings.tool_config or (calling_config and {"functionCallingConfig": calling_config}),
        "safetySettings": settings.safety_settings,
        "systemInstruction": {"parts": [{"text": instruction}]} if isinstance(instruction, str) else instruction,
    }
    return {key: value for key, value in options.items() if value}


def build_body(options: Json, messages: list[Json]) -> Json:
    system = list(options.get("systemInstruction", {}).get("parts", ()))
    contents: list[Json] = []
    tool_names_by_id: dict[str | None, str] = {}
    previous_role = None
    for message in messages:
        role = message["role"]
        parts = list(message.get("parts") or map(_convert_part, get_content_parts(message)))
        for call in parse_tool_calls(message.get("tool_calls")):
            tool_names_by_id[call.id] = call.name
            if "parts" not in message:
                parts.append({"functionCall": {"name": call.name, "args": call.arguments or {}}})
        if role == "tool":
            result = parse_json_or_text("".join(part.get("text", "") for part in parts))
            name = tool_names_by_id.get(message.get("tool_call_id")) or message["name"]
            parts = [{"functionResponse": {"name": name, "response": {"output": result}}}]
        if role in ("system", "developer"):
            system += parts
        elif role == previous_role == "tool":  # the results of parallel calls belong in one turn
            contents[-1]["parts"] += parts
        else:
            contents.append({"role": "model" if role in ("assistant", "model") else "user", "parts": parts})
        previous_role = role
    return drop_none_values(
        {**options, "systemInstruction": {"parts": system} if system else None, "contents": contents}
    )


def _convert_part(part: Json) -> Json:
    if part.get("type") != "image_url":
        return {"text": part["text"]} if part.get("type") == "text" else part
    media_type, data = parse_image_part(part)
    return {"inlineData": {"mimeType": media_type, "data": data}} if media_type else {"fileData": {"fileUri": data}}


def parse_response(payload: bytes) -> Output:
    response = _decode_response(payload)
    usage = None
    if tokens := response.usage_metadata:
        usage = Usage(
            input=tokens.prompt_token_count + tokens.tool_use_prompt_token_count,
            output=tokens.candidates_token_count + tokens.thoughts_token_count,
            cache_read=tokens.cached_content_token_count,
            reasoning=tokens.thoughts_token_count,
        )
    if block_reason := (response.prompt_feedback or {}).get("blockReason"):
        return Output("", finish="content_filter", usage=usage, metadata={"reason": block_reason})
    if response.error or not response.candidates:
        raise ResponseBodyError(response.error or "the response has no output")
    candidate = response.candidates[0]
    reason = candidate.finish_reason or "STOP"
    parts = (candidate.content or _Content()).parts
    if reason.endswith(_BLOCK_REASONS):
        return Output("", finish="content_filter", usage=usage, metadata={"reason": reason})
    text, thoughts = (
        "".join(str(part.get("text", "")) for part in parts if bool(part.get("thought")) is thought)
        for thought in (False, True)
    )
    calls = parse_tool_calls([part for part in parts if "functionCall" in part])
    finish = _FINISH_REASONS.get(reason, reason.lower())
    output = build_output(text, calls, reasoning=thoughts, finish=finish, usage=usage, model=response.model_version)
    if calls and any("thoughtSignature" in part for part in parts):
        return replace(output, signed={"parts": parts})
    return output
