"""The stored form of a span."""

from typing import Any

from msgspec import Struct

from goldgate.core.records import UNREPORTED, Record, ToolCall
from goldgate.production.trace import DEFAULT_APP, Measurement, SpanKind


class SpanContent(Record, frozen=True):
    """The redacted content of a sampled span, stored as a JSON object. `id` is the trace's id."""

    id: str
    timestamp: float
    input: Any = None
    output: Any = None
    app: str = DEFAULT_APP
    model: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    tool_calls: tuple[ToolCall, ...] = UNREPORTED
    error: str | None = None
    metadata: dict[str, Any] | None = None
    finish: str | None = None
    refused: bool | None = None


class Span(Struct, frozen=True, array_like=True, gc=False):
    """Stored as a JSON list in the order of these fields. Times are in nanoseconds."""

    id: str
    parent: str
    start: int
    end: int
    failed: bool
    kind: SpanKind = "other"
    measurement: Measurement | None = None
    """None for a span without GenAI attributes, which only contributes to the tree structure."""
    content: SpanContent | None = None
    """None outside the sample."""
    has_reported_cost: bool = False
    has_output: bool = False
