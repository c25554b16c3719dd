"""The records of one production request. They are stored as JSON, so their field names must not change."""

from typing import Any, Literal

from goldgate.core.records import UNREPORTED, Case, Failure, Output, Record, Request, ToolCall, Trial, Usage, Variant
from goldgate.core.values import parse_json_or_text, to_text
from goldgate.scorers.deterministic.refusal import detect_refusal

SpanKind = Literal["model", "tool", "agent", "other"]

DEFAULT_APP = "default"
_REFUSAL_FINISH_REASONS = {"refusal", "content_filter", "safety", "prohibited_content", "blocklist", "spii"}
_MESSAGE_CONTENT_KEYS = ("content", "parts", "text", "refusal", "tool_calls", "function_call", "audio")
_MAX_EMPTY_JSON_LENGTH = 200


class Step(Record, frozen=True):
    """One span of an agent's work. `start` is in seconds since 1970."""

    name: str
    kind: SpanKind = "other"
    id: str | None = None
    parent: str | None = None
    start: float | None = None
    latency_ms: float | None = None
    model: str | None = None
    input: Any = None
    output: Any = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    error: str | None = None


class Trace(Record, frozen=True):
    """`timestamp` is in seconds since 1970, and `cost` in US dollars. What was not measured is None, never zero.

    `input` and `output` are text or JSON. An `output` of None was not captured.
    """

    id: str
    timestamp: float
    input: Any = None
    output: Any = None
    app: str = DEFAULT_APP
    model: str = ""
    latency_ms: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    tool_calls: tuple[ToolCall, ...] = UNREPORTED
    error: str | None = None
    metadata: dict[str, Any] | None = None
    finish: str | None = None
    refused: bool | None = None
    """As reported by the source. If None, it is inferred from `finish` and `output`."""
    output_length: int | None = None
    """Characters of output, from a source that has dropped or redacted the text."""
    steps: tuple[Step, ...] = ()


class Measurement(Record, frozen=True, gc=False):
    """The metrics that are stored for every trace, sampled or not. They contain no user content."""

    id: str
    timestamp: float
    app: str
    model: str
    failed: bool
    refused: bool | None
    """None (unknown) for an error, and for an output that is empty or was not captured."""
    length: int | None
    """Characters of output. None for an error, for output that was not captured, and for a bare tool call."""
    latency_ms: float | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    tools: tuple[str, ...]
    """One name for each call."""


def measure_trace(trace: Trace) -> Measurement:
    failed = bool(trace.error)
    text = None if failed or trace.output is None else to_text(trace.output)
    length = len(text) if trace.output_length is None and text is not None else trace.output_length
    refused = trace.refused
    if refused is None:
        refused = infer_refusal(trace.output, text, trace.finish, trace.tool_calls, failed=failed)
    return Measurement(
        id=trace.id,
        timestamp=trace.timestamp,
        app=trace.app,
        model=trace.model,
        failed=failed,
        refused=refused,
        length=None if failed or (not length and trace.tool_calls) else length,
        latency_ms=trace.latency_ms,
        input_tokens=trace.input_tokens,
        output_tokens=trace.output_tokens,
        cost=trace.cost,
        tools=tuple([call.name for call in trace.tool_calls]),
    )


def _has_content(output: Any) -> bool:
    """Return whether `output` holds more than nulls, whitespace, empty containers and a chat message's envelope."""
    if isinstance(output, str):
        # A CSV cell holds a structure as JSON text.
        if output.startswith(("{", "[")) and len(output) <= _MAX_EMPTY_JSON_LENGTH:
            parsed = parse_json_or_text(output)
            return isinstance(parsed, str) or _has_content(parsed)
        return bool(output) and not output.isspace()
    if isinstance(output, list | tuple):
        return any(map(_has_content, output))
    if not isinstance(output, dict):
        return output is not None
    if output.get("role") in ("assistant", "model") or (output.get("type") == "text" and "text" in output):
        return any(_has_content(output.get(key)) for key in _MESSAGE_CONTENT_KEYS)
    if "choices" in output and output.keys() & {"object", "model", "usage"}:
        return _has_content(output["choices"])
    if isinstance(output.get("message"), dict) and "role" in output["message"]:
        return _has_content(output["message"])
    return any(map(_has_content, output.values()))


def infer_refusal(
    output: Any, text: str | None, finish: str | None, tool_calls: tuple[ToolCall, ...], *, failed: bool
) -> bool | None:
    """Return whether `output` is a refusal, or None if that is unknown. `text` is the output as text, if captured."""
    if finish and finish.lower() in _REFUSAL_FINISH_REASONS:
        return True
    if text and _has_content(output):
        return detect_refusal(text)
    # A tool call is a complete output, unless only its name was captured.
    if not failed and any(text is not None or call.arguments is not None for call in tool_calls):
        return False
    return None


def to_trial(trace: Trace, case_index: int = 0) -> Trial:
    """Return `trace` as a trial for scorers.

    A mapping input becomes the variables; any other is the variable `input`.
    """
    variables = trace.input if isinstance(trace.input, dict) else {"input": trace.input}
    case = Case(vars=variables, id=trace.id, metadata=trace.metadata or {}, is_data=True)
    variant = Variant(
        index=0,
        suite=0,
        label=trace.app,
        prompt="",
        prompt_label="",
        target=trace.app,
        target_label=trace.app,
        system_version="",
        prompt_version="",
        model_version=trace.model or None,
        fingerprint="",
    )
    has_usage = trace.input_tokens is not None or trace.output_tokens is not None
    output = Output(
        "" if trace.output is None else trace.output,
        tool_calls=trace.tool_calls,
        finish=trace.finish,
        usage=Usage(trace.input_tokens or 0, trace.output_tokens or 0) if has_usage else None,
        latency_ms=trace.latency_ms,
        cost=trace.cost,
        model=trace.model or None,
    )
    prompt = "" if trace.input is None else to_text(trace.input)
    request = Request(case_index, case, variant, repeat=0, prompt=prompt)
    return Trial(request, output, Failure("error", trace.error) if trace.error else None)
