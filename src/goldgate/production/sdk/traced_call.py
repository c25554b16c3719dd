"""Records one call of a traced function as a span."""

import inspect
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from opentelemetry import context
from opentelemetry import trace as otel
from opentelemetry.sdk.trace import ReadableSpan

from goldgate.core.secrets import MASK, is_secret_name
from goldgate.production.capture import APP, INPUT, OUTPUT, TRACE_ID
from goldgate.production.sdk.exporter import logger, send_span
from goldgate.production.sdk.span_processor import CURRENT_TRACE, get_tracer_and_resource

MAX_CHARACTERS = 100_000


@dataclass(frozen=True, slots=True)
class TracedFunction:
    """The attributes that all calls of a function share."""

    name: str
    signature: inspect.Signature
    app: str | None
    model: str | None
    is_tool: bool


def _encode_unknown(value: Any) -> Any:
    """Encode an object that is not JSON. Only its type is named: its `repr` could be slow, fail, or hold a key."""
    if isinstance(value, str):
        return str.__str__(value)
    return value.model_dump(mode="json") if hasattr(type(value), "model_dump") else f"<{type(value).__name__}>"


def _sanitize_text(text: str) -> str:
    return text[:MAX_CHARACTERS].encode(errors="replace").decode()


def _to_json_data(value: Any) -> Any:
    """Return a copy of `value` as JSON data, or its type name if it has no JSON form."""
    if isinstance(value, str):
        return _sanitize_text(value)
    try:
        encoded = msgspec.json.encode(value, enc_hook=_encode_unknown)
    except Exception:
        return f"<{type(value).__name__}>"
    return msgspec.Raw(encoded) if len(encoded) <= MAX_CHARACTERS else encoded[:MAX_CHARACTERS].decode(errors="ignore")


def _is_type_name(data: Any, value: Any) -> bool:
    """Return whether `data`, the result of `_to_json_data(value)`, holds only the name of the type."""
    type_name = f"<{type(value).__name__}>"
    return bool(data == (msgspec.Raw(f'"{type_name}"') if isinstance(data, msgspec.Raw) else type_name))


def _capture_input(function: TracedFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return the only argument, or else the arguments by name."""
    try:
        arguments = function.signature.bind(*args, **kwargs).arguments
    except TypeError:  # the call is about to raise the same
        return None
    parameters = function.signature.parameters
    for name in [name for name in arguments if parameters[name].kind is inspect.Parameter.VAR_KEYWORD]:
        arguments |= arguments.pop(name)
    captured = {
        name: MASK if is_secret_name(name) else _to_json_data(value)
        for name, value in arguments.items()
        if name not in ("self", "cls")
    }
    return next(iter(captured.values())) if len(captured) == 1 and not function.is_tool else captured


@contextmanager
def _suppress_tracing_errors() -> Iterator[None]:
    try:
        yield
    except Exception:
        logger.warning("Goldgate could not trace a call.", exc_info=True)


class TracedCall:
    """A context manager for the span of one call. The function's code runs inside `activate`.

    The application's tracer gets the span without content. Goldgate gets a copy with content, even if that tracer's
    sampler drops the span.
    """

    def __init__(self, function: TracedFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.result: Any = None
        self._function = function
        self._chunks: list[Any] = []
        self._remaining_characters = MAX_CHARACTERS
        self._context = context.get_current()
        self._span: otel.Span = otel.INVALID_SPAN
        with _suppress_tracing_errors():
            self._start_span(_capture_input(function, args, kwargs))

    def _start_span(self, arguments: Any) -> None:
        function = self._function
        tracer, self._resource = get_tracer_and_resource()
        parent = otel.get_current_span().get_span_context()
        outer_trace_id = context.get_value(CURRENT_TRACE)
        self._start_time = time.time_ns()
        span = tracer.start_span(function.name, start_time=self._start_time)
        span_context = span.get_span_context()
        # One request or batch job of the application's may make many traced calls, and each is a trace.
        suffix = f"-{span_context.span_id:016x}" if parent.is_valid else ""
        trace_id = str(outer_trace_id or f"{span_context.trace_id:032x}{suffix}")
        span.set_attribute(TRACE_ID, trace_id)
        self._parent = parent if outer_trace_id and parent.is_valid else None
        self._attributes = {
            TRACE_ID: trace_id,
            APP: function.app,
            INPUT: msgspec.json.encode(arguments).decode(),
            "gen_ai.operation.name": "execute_tool" if function.is_tool else "invoke_workflow",
            "gen_ai.tool.name" if function.is_tool else "gen_ai.workflow.name": function.name,
            "gen_ai.request.model": function.model,
        }
        self._context = context.set_value(CURRENT_TRACE, trace_id, otel.set_span_in_context(span))
        self._span = span

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make the span current. A generator is active only while it runs, and its context is restored on resume."""
        token = context.attach(self._context)
        try:
            yield
        finally:
            self._context = context.get_current()
            context.detach(token)

    def record_chunk(self, chunk: Any) -> None:
        if self._remaining_characters > 0:
            with _suppress_tracing_errors():
                if type(chunk).__name__ == "ChatCompletionChunk":
                    chunk = "".join(choice.delta.content or "" for choice in chunk.choices[:1])
                data = _to_json_data(chunk)
                if not _is_type_name(data, chunk):
                    self._chunks.append(data)
                self._remaining_characters -= len(data) or 1

    def __enter__(self) -> TracedCall:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if self._span.get_span_context().is_valid:
            with _suppress_tracing_errors():
                self._end_span(None if isinstance(error, GeneratorExit) else error)

    def _capture_output(self) -> Any:
        if self._chunks:
            return "".join(self._chunks) if all(isinstance(chunk, str) for chunk in self._chunks) else self._chunks
        # An unread stream has no output yet, so the model's own span supplies it.
        if self.result is None or isinstance(self.result, Iterator | AsyncIterator):
            return None
        data = _to_json_data(self.result)
        # A type name would be measured as the text of the output.
        return None if not self._function.is_tool and _is_type_name(data, self.result) else data

    def _end_span(self, error: BaseException | None) -> None:
        end_time = time.time_ns()
        status = otel.Status()
        attributes = self._attributes
        if error is not None:
            status = otel.Status(otel.StatusCode.ERROR, _format_exception(error))
            attributes["error.type"] = type(error).__name__
            self._span.set_status(otel.StatusCode.ERROR, type(error).__name__)
        self._span.end(end_time)
        output = self._capture_output()
        if output is not None:
            attributes[OUTPUT] = msgspec.json.encode(output).decode()
        span_context = self._span.get_span_context()
        span_copy = ReadableSpan(
            name=self._function.name,
            context=otel.SpanContext(
                span_context.trace_id,
                span_context.span_id,
                is_remote=False,
                trace_flags=otel.TraceFlags(otel.TraceFlags.SAMPLED),
            ),
            parent=self._parent,
            resource=self._resource,
            attributes={name: value for name, value in attributes.items() if value is not None},
            status=status,
            start_time=self._start_time,
            end_time=end_time,
        )
        send_span(span_copy)


def _format_exception(error: BaseException) -> str:
    with suppress(Exception):
        return _sanitize_text(str(error))
    return ""
