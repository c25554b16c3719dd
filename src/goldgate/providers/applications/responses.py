"""Converts the result of the user's application to an `Output`."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import TargetError, ValidationError
from goldgate.core.records import UNREPORTED, Output, Usage
from goldgate.core.values import to_text, truncate_text
from goldgate.formats.tool_calls import find_tool_calls
from goldgate.providers.applications.adk import is_adk_event_list, parse_adk_events


class _TokenUsage(Struct):
    prompt: int | None = None
    completion: int | None = None
    total: int | None = None


class _Envelope(Struct, rename="camel"):
    output: Any = None
    error: Any = None
    cost: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    token_usage: _TokenUsage | None = None
    finish_reason: str | None = None
    tool_calls: list[Any] | None = None
    metadata: dict[str, Any] | None = None
    log_probs: list[float] | None = None
    guardrails: dict[str, Any] | None = None
    cached: bool = False
    is_refusal: bool = False


_ENVELOPE_KEYS = set(_Envelope.__struct_encode_fields__)
_CAMEL_CASE_KEYS = dict(zip(_Envelope.__struct_fields__, _Envelope.__struct_encode_fields__, strict=True))


def parse_result(value: Any, latency_ms: float | None, retries: int = 0, turn_index: int = 0) -> Output:
    """Convert `value` to an output. A mapping with `output` or `error` is an envelope that may add cost and tokens."""
    if not (isinstance(value, dict) and ("output" in value or value.get("error") or value.keys() <= _ENVELOPE_KEYS)):
        return build_plain_output(value, latency_ms, retries, turn_index)
    try:
        envelope = convert_strict({_CAMEL_CASE_KEYS.get(key, key): item for key, item in value.items()}, _Envelope)
    except ValidationError as error:
        raise TargetError(f"the target's result is malformed: {error}") from None
    usage = None
    if tokens := envelope.token_usage:
        input_tokens = tokens.prompt or 0
        usage = Usage(
            input_tokens, max(0, (tokens.total or 0) - input_tokens) if tokens.completion is None else tokens.completion
        )
    extras = {"logProbs": envelope.log_probs, "guardrails": envelope.guardrails}
    output = Output(
        envelope.output,
        find_tool_calls(value, turn_index),
        finish="refusal" if envelope.is_refusal else envelope.finish_reason,
        usage=usage,
        latency_ms=None if envelope.cached else latency_ms,
        cost=envelope.cost,
        cached=envelope.cached,
        retries=retries,
        metadata=(envelope.metadata or {}) | {key: item for key, item in extras.items() if item is not None} or None,
    )
    if envelope.error:
        raise TargetError(truncate_text(to_text(envelope.error), 2000), output=output)
    if envelope.output is None:
        raise TargetError("the target's result has no `output`", output=output)
    return output


def build_plain_output(value: Any, latency_ms: float | None, retries: int = 0, turn_index: int = 0) -> Output:
    if value is None:
        raise TargetError("the target returned nothing")
    if is_adk_event_list(value):
        return parse_adk_events(value, latency_ms, retries)
    tool_calls = UNREPORTED if isinstance(value, str) else find_tool_calls(value, turn_index)  # Scorers parse text.
    return Output(value, tool_calls, latency_ms=latency_ms, retries=retries)


def has_explicit_tool_calls(value: Any) -> bool:
    """Return whether `value` is an envelope that lists its own tool calls."""
    if not isinstance(value, dict) or "output" not in value:
        return False
    return isinstance(value.get("toolCalls", value.get("tool_calls")), list)
