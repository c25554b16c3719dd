"""Builds the stored form of a decoded OTLP span."""

import time
from typing import Any, NamedTuple

from msgspec.structs import replace

from goldgate.core.records import ToolCall, Usage
from goldgate.core.values import encode, to_text
from goldgate.formats.otlp import Attributes, RawSpan
from goldgate.formats.span_messages import (
    Message,
    get_message_text,
    get_message_tool_calls,
    parse_attribute,
    read_input_messages,
    read_output_messages,
    to_trace_input,
)
from goldgate.production.capture import APP, INPUT, OUTPUT
from goldgate.production.capture.pricing import compute_list_cost
from goldgate.production.capture.recorder import Recorder
from goldgate.production.capture.responses import MALFORMED_BODY_ERRORS, parse_chat_completion, parse_responses_body
from goldgate.production.span import Span, SpanContent
from goldgate.production.trace import DEFAULT_APP, Measurement, SpanKind, infer_refusal
from goldgate.providers.models.wire_format import ResponseBodyError

_KINDS_BY_OPERATION: dict[str, SpanKind] = {
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
    "execute_tool": "tool",
    "create_agent": "other",
    "embeddings": "other",
    "retrieval": "other",
}
_MODEL_ATTRIBUTE_PREFIXES = (
    "gen_ai.operation.",
    "gen_ai.request.",
    "gen_ai.response.",
    "gen_ai.usage.",
    "gen_ai.output.",
)
_MERGED_TOOLS_NAME = "(merged tools)"  # ADK's summary of tool spans that it also sends one by one
_MAX_NAME_LENGTH = 200
_RESPONSE_PARSERS = {"chat.completion": parse_chat_completion, "response": parse_responses_body}


def _get_text(attributes: Attributes, *names: str) -> str:
    for name in names:
        if value := attributes.get(name):
            return to_text(value)[:_MAX_NAME_LENGTH]
    return ""


def _get_usage_number(attributes: Attributes, *names: str) -> float | None:
    for name in names:
        value = attributes.get(f"gen_ai.usage.{name}")
        if value is not None:
            value = parse_attribute(value)
            return value if type(value) in (int, float) and 0 <= value < 1e12 else None
    return None


def _build_usage(attributes: Attributes, input_tokens: float | None, output_tokens: float | None) -> Usage | None:
    if input_tokens is None and output_tokens is None:
        return None
    cache_read = _get_usage_number(attributes, "cache_read.input_tokens", "cache_read_input_tokens")
    cache_write = _get_usage_number(
        attributes, "cache_write.input_tokens", "cache_creation.input_tokens", "cache_creation_input_tokens"
    )
    return Usage(*(int(count or 0) for count in (input_tokens, output_tokens, cache_read, cache_write)))


def _classify_span(attributes: Attributes) -> SpanKind | None:
    if attributes.get("gen_ai.tool.name") == _MERGED_TOOLS_NAME:
        return None
    if operation := _get_text(attributes, "gen_ai.operation.name"):
        return _KINDS_BY_OPERATION.get(operation, "model")
    if "gen_ai.tool.name" in attributes:
        return "tool"
    if any(name.startswith(_MODEL_ATTRIBUTE_PREFIXES) for name in attributes):
        return "model"
    return "agent" if "gen_ai.agent.name" in attributes else None


def _get_app(raw_span: RawSpan) -> str:
    service = _get_text(raw_span.resource, "service.name")
    service = "" if service.startswith("unknown_service") else service
    return _get_text(raw_span.attributes, APP) or _get_text(raw_span.resource, APP) or service or DEFAULT_APP


class _Payload(NamedTuple):
    """A span's unredacted content. The parts that its measurement does not need are read only if it is sampled."""

    tool_calls: tuple[ToolCall, ...]
    input: Any = None
    output: Any = None
    finish: str | None = None


def _read_tool_payload(attributes: Attributes, *, is_sampled: bool) -> _Payload:
    name = _get_text(attributes, "gen_ai.tool.name") or "unnamed"
    if not is_sampled:
        return _Payload((ToolCall(name),))
    arguments = parse_attribute(attributes.get(INPUT, attributes.get("gen_ai.tool.call.arguments")))
    result = parse_attribute(attributes.get(OUTPUT, attributes.get("gen_ai.tool.call.result")))
    call = ToolCall(name, arguments, _get_text(attributes, "gen_ai.tool.call.id") or None)
    return _Payload((call,), input=arguments, output=result)


def _get_captured_text(message: Message) -> str | None:
    """Return the text, or None if it was not captured: some exporters then still send the role or tool names."""
    text = get_message_text(message)
    has_arguments = any(call.arguments is not None for call in get_message_tool_calls(message))
    return text if text or has_arguments or message.get("content") == "" else None


def _read_message_payload(raw_span: RawSpan, kind: SpanKind, *, is_sampled: bool) -> _Payload:
    """Read the first output message of a model, whose messages are alternatives, or the last of an agent."""
    attributes = raw_span.attributes
    messages = read_output_messages(raw_span)
    if kind != "agent":
        messages = messages[:1]
    message = messages[-1] if messages else {}
    reasons = attributes.get("gen_ai.response.finish_reasons") or message.get("finish_reason")
    finish = reasons[0] if isinstance(reasons, list) and reasons else reasons
    span_input = None
    if is_sampled and INPUT in attributes:
        span_input = parse_attribute(attributes[INPUT])
    elif is_sampled:
        span_input = to_trace_input(read_input_messages(raw_span))
    return _Payload(
        tool_calls=tuple(call for calls in map(get_message_tool_calls, messages) for call in calls),
        input=span_input,
        output=parse_attribute(attributes[OUTPUT]) if OUTPUT in attributes else _get_captured_text(message),
        finish=finish if isinstance(finish, str) else None,
    )


def _build_metadata(attributes: Attributes, kind: SpanKind) -> dict[str, str]:
    """Return the span's metadata. `name` is the name of its step in the trace."""
    names = {"tool": ["gen_ai.tool.name"], "agent": ["gen_ai.agent.name", "gen_ai.workflow.name"]}.get(kind, [])
    metadata = {
        "name": _get_text(attributes, *names, "gen_ai.operation.name"),
        "response_model": _get_text(attributes, "gen_ai.response.model"),
        "conversation": _get_text(attributes, "gen_ai.conversation.id"),
    }
    return {key: value for key, value in metadata.items() if value}


def _unwrap_openai_response(raw_span: RawSpan) -> RawSpan:
    """Return a traced function's span as a model call if it returned an OpenAI response object."""
    response = parse_attribute(raw_span.attributes.get(OUTPUT))
    parse = _RESPONSE_PARSERS.get(to_text(response.get("object"))) if isinstance(response, dict) else None
    if not parse:
        return raw_span
    try:
        output = parse(encode(response), streamed=False)
    except (ResponseBodyError, *MALFORMED_BODY_ERRORS):
        return raw_span
    calls = [{"name": call.name, "arguments": call.arguments, "id": call.id} for call in output.tool_calls]
    attributes: Attributes = {
        "gen_ai.output.messages": [{"role": "assistant", "content": output.value, "tool_calls": calls}],
        "gen_ai.response.model": output.model,
        "gen_ai.response.finish_reasons": output.finish,
    }
    if usage := output.usage:
        counts = {"input": usage.input, "output": usage.output, "cache_read.input": usage.cache_read}
        attributes |= {f"gen_ai.usage.{name}_tokens": count for name, count in counts.items()}
    return replace(
        raw_span, attributes=attributes | {name: value for name, value in raw_span.attributes.items() if name != OUTPUT}
    )


def _measure_span(
    raw_span: RawSpan, payload: _Payload, trace_id: str, timestamp: float, *, failed: bool
) -> Measurement:
    attributes = raw_span.attributes
    # A failed call has no response model. Grouping by the requested model keeps it with the successful calls.
    model = _get_text(attributes, "gen_ai.request.model", "gen_ai.response.model")
    input_tokens = _get_usage_number(attributes, "input_tokens", "prompt_tokens")
    output_tokens = _get_usage_number(attributes, "output_tokens", "completion_tokens")
    cost = _get_usage_number(attributes, "cost")
    if cost is None:
        provider = _get_text(attributes, "gen_ai.provider.name", "gen_ai.system")
        usage = _build_usage(attributes, input_tokens, output_tokens)
        cost = compute_list_cost(usage, provider, _get_text(attributes, "gen_ai.response.model"), model)
    text = None if failed or payload.output is None else to_text(payload.output)
    return Measurement(
        id=trace_id,
        timestamp=timestamp,
        app=_get_app(raw_span),
        model=model,
        failed=failed,
        refused=infer_refusal(payload.output, text, payload.finish, payload.tool_calls, failed=failed),
        length=None if text is None or (not text and payload.tool_calls) else len(text),
        latency_ms=None,
        input_tokens=None if input_tokens is None else int(input_tokens),
        output_tokens=None if output_tokens is None else int(output_tokens),
        cost=cost,
        tools=tuple([call.name for call in payload.tool_calls]),
    )


def build_span(raw_span: RawSpan, trace_id: str, recorder: Recorder, *, is_sampled: bool) -> Span:
    """Return the stored form of `raw_span`, redacted by `recorder`. It has content only if `is_sampled`."""
    raw_span = _unwrap_openai_response(raw_span)
    attributes = raw_span.attributes
    parent = raw_span.parent if raw_span.parent.strip("0") else ""
    start = raw_span.start or raw_span.end or time.time_ns()
    end = max(start, raw_span.end)
    error = ": ".join(filter(None, (_get_text(attributes, "error.type"), raw_span.error)))
    failed = bool(error) or raw_span.error is not None
    kind = _classify_span(attributes)
    if kind is None:
        return Span(id=raw_span.id, parent=parent, start=start, end=end, failed=failed)
    if kind == "tool":
        payload = _read_tool_payload(attributes, is_sampled=is_sampled)
    else:
        payload = _read_message_payload(raw_span, kind, is_sampled=is_sampled)
    measurement = recorder.redact_measurement(_measure_span(raw_span, payload, trace_id, start / 1e9, failed=failed))
    content = None
    if is_sampled:
        redact = recorder.redactor.redact_value
        content = SpanContent(
            id=measurement.id,
            timestamp=measurement.timestamp,
            input=redact(payload.input),
            output=redact(payload.output),
            app=measurement.app,
            model=measurement.model,
            input_tokens=measurement.input_tokens,
            output_tokens=measurement.output_tokens,
            cost=measurement.cost,
            tool_calls=recorder.redact_tool_calls(payload.tool_calls),
            error=redact(error or "error") if failed else None,
            metadata=redact(_build_metadata(attributes, kind)),
            finish=redact(payload.finish),
            refused=measurement.refused,
        )
    return Span(
        id=raw_span.id,
        parent=parent,
        start=start,
        end=end,
        failed=failed,
        kind=kind,
        measurement=measurement,
        content=content,
        has_reported_cost=_get_usage_number(attributes, "cost") is not None,
        has_output=payload.output is not None,
    )
