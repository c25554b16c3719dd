"""Decodes OTLP's two encodings, protobuf and JSON, into `RawSpan` records."""

import re
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

import msgspec
from google.protobuf.message import DecodeError
from msgspec import Struct
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from goldgate.core.errors import ValidationError

type Attributes = dict[str, Any]

MAX_SPANS = 25_000
"""In one request. A Collector sends about 8,000, and many more would take longer than a sender waits."""

_ATTRIBUTE_PREFIXES = ("gen_ai.", "goldgate.", "error.type", "service.name")
_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR")

_MAX_MESSAGES_PER_SPAN = 8  # allows each span a resource and a scope of its own
_message_count = ContextVar[int]("message_count")
_FIELD = re.compile(rb"([\x0a\x12\x1a])([\x80-\xff]{0,4}[\x00-\x7f])")  # protobuf's tag and length
_SPAN_TAG_PATH = b"\x0a\x12"  # the tags of `resource_spans`, and of `scope_spans` in it


class RawSpan(Struct, frozen=True):
    """A decoded span, with only the attributes that Goldgate reads. Ids are lower-case hex; times are nanoseconds."""

    trace_id: str
    id: str
    parent: str
    start: int
    end: int
    attributes: Attributes
    resource: Attributes
    events: list[tuple[str, Attributes]]
    error: str | None
    """The status message of a span that failed, which may be empty."""


def read_spans(body: bytes, *, is_json: bool) -> Iterator[RawSpan]:
    """Yield the spans of an export request. Raises `ValidationError` if `body` is not one."""
    _message_count.set(0)
    try:
        yield from _decode_json(body) if is_json else _decode_protobuf(body)
    except (DecodeError, RecursionError, ValueError) as error:
        raise ValidationError(
            f"The body is not an OTLP trace export in {'JSON' if is_json else 'protobuf'}: {error}"
        ) from None


def _check_span_count(all_resource_spans: Iterable[Any]) -> None:
    if (
        sum(
            len(scope_spans.spans or ())
            for resource_spans in all_resource_spans
            for scope_spans in resource_spans.scope_spans or ()
        )
        > MAX_SPANS
    ):
        raise _build_span_limit_error()


def _build_span_limit_error() -> ValidationError:
    return ValidationError(f"A request may hold {MAX_SPANS:,} spans.", hint="Send smaller batches.")


def _count_message() -> None:
    """Reject a request that is far over the limit early. Parsed spans take many times the memory of the body."""
    count = _message_count.get() + 1
    _message_count.set(count)
    if count > _MAX_MESSAGES_PER_SPAN * MAX_SPANS:
        raise _build_span_limit_error()


def _count_protobuf_fields(message: memoryview, tag_path: bytes) -> None:
    """Count the fields along `tag_path` without parsing them. Unknown fields are left to the parser."""
    end = 0
    while field := _FIELD.match(message, end):
        _count_message()
        end = field.end() + sum((byte & 127) << 7 * index for index, byte in enumerate(field[2]))
        if field[1] == tag_path[:1]:
            _count_protobuf_fields(message[field.end() : end], tag_path[1:])


def _decode_protobuf(body: bytes) -> Iterator[RawSpan]:
    _count_protobuf_fields(memoryview(body), _SPAN_TAG_PATH)
    all_resource_spans = ExportTraceServiceRequest.FromString(body).resource_spans
    _check_span_count(all_resource_spans)
    for resource_spans in all_resource_spans:
        resource = _decode_known_attributes(resource_spans.resource.attributes)
        for span in (span for scope_spans in resource_spans.scope_spans for span in scope_spans.spans):
            yield RawSpan(
                trace_id=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                start=span.start_time_unix_nano,
                end=span.end_time_unix_nano,
                attributes=_decode_known_attributes(span.attributes),
                resource=resource,
                events=[
                    (event.name, _decode_attributes(event.attributes))
                    for event in span.events
                    if event.name.startswith("gen_ai.")
                ],
                error=span.status.message if span.status.code in _ERROR_CODES else None,
            )


def _decode_known_attributes(pairs: Iterable[Any]) -> Attributes:
    return {pair.key: _decode_value(pair.value) for pair in pairs if pair.key.startswith(_ATTRIBUTE_PREFIXES)}


def _decode_attributes(pairs: Iterable[Any]) -> Attributes:
    return {pair.key: _decode_value(pair.value) for pair in pairs}


def _decode_value(value: Any) -> Any:
    """Convert a protobuf `AnyValue`, or its JSON equivalent `_Value`."""
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_decode_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _decode_attributes(value.kvlist_value.values)
    return None if kind in (None, "bytes_value") else getattr(value, kind)


class _JsonMessage(Struct, rename="camel"):
    """Protobuf's own JSON parser is many times slower, and takes OTLP's hex ids for base64."""


class _Value(_JsonMessage):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    array_value: _Array | None = None
    kvlist_value: _Pairs | None = None

    def WhichOneof(self, group: str) -> str | None:  # noqa: N802 - protobuf's method name
        return next((name for name in self.__struct_fields__ if getattr(self, name) is not None), None)


class _Array(_JsonMessage):
    values: list[_Value] = []


class _Pair(_JsonMessage):
    key: str = ""
    value: _Value = msgspec.field(default_factory=_Value)


class _Pairs(_JsonMessage):
    values: list[_Pair] = []


class _ResourceOrEvent(_JsonMessage):
    name: str = ""
    attributes: list[_Pair] | None = None


class _Status(_JsonMessage):
    code: int | str = 0
    message: str | None = None


class _CountedMessage(_JsonMessage):
    def __post_init__(self) -> None:
        _count_message()


class _Span(_CountedMessage):
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str | None = None
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    attributes: list[_Pair] | None = None
    events: list[_ResourceOrEvent] | None = None
    status: _Status | None = None


class _ScopeSpans(_CountedMessage):
    spans: list[_Span] | None = None


class _ResourceSpans(_CountedMessage):
    resource: _ResourceOrEvent | None = None
    scope_spans: list[_ScopeSpans] | None = None


class _ExportRequest(_JsonMessage):
    resource_spans: list[_ResourceSpans] | None = None


_decode_request = msgspec.json.Decoder(_ExportRequest, strict=False).decode  # 64-bit numbers come as strings


def _decode_json(body: bytes) -> Iterator[RawSpan]:
    all_resource_spans = _decode_request(body).resource_spans
    if all_resource_spans is None and msgspec.json.decode(body, type=dict[str, msgspec.Raw]):
        raise ValueError("it has no `resourceSpans`")
    _check_span_count(all_resource_spans or ())
    for resource_spans in all_resource_spans or ():
        resource = _decode_known_attributes((resource_spans.resource and resource_spans.resource.attributes) or ())
        for span in (span for scope_spans in resource_spans.scope_spans or () for span in scope_spans.spans or ()):
            events = (event for event in span.events or () if event.name.startswith("gen_ai."))
            yield RawSpan(
                trace_id=span.trace_id.lower(),
                id=span.span_id.lower(),
                parent=(span.parent_span_id or "").lower(),
                start=span.start_time_unix_nano,
                end=span.end_time_unix_nano,
                attributes=_decode_known_attributes(span.attributes or ()),
                resource=resource,
                events=[(event.name, _decode_attributes(event.attributes or ())) for event in events],
                error=(span.status.message or "") if span.status and span.status.code in _ERROR_CODES else None,
            )
