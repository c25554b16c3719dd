"""Stores the spans of OTLP requests, and writes each trace that they change."""

import re
import sqlite3
from functools import cache
from pathlib import Path

from msgspec import Struct

from goldgate.core.errors import ValidationError
from goldgate.core.values import to_text
from goldgate.formats.otlp import RawSpan, read_spans
from goldgate.production.capture import TRACE_ID
from goldgate.production.capture.recorder import Recorder, is_sampled
from goldgate.production.capture.spans import build_span
from goldgate.production.capture.trace_assembly import assemble_trace
from goldgate.production.settings import ProductionSettings
from goldgate.production.span import Span
from goldgate.production.storage import queries, span_store
from goldgate.production.storage.store import TraceStore, hash_trace_id

MAX_SPANS_PER_TRACE = 10_000


_VALID_IDS = re.compile(r"(?!0{32})[0-9a-f]{32} [0-9a-f]{16} ([0-9a-f]{16})?")


class OtlpRequest(Struct, frozen=True):
    body: bytes
    is_json: bool


class Receipt(Struct):
    accepted: int = 0
    rejected: int = 0
    problem: str = ""

    def reject(self, problem: str) -> None:
        self.rejected += 1
        self.problem = self.problem or problem


type _SpansByTrace = dict[str, list[tuple[Span, Receipt]]]


@cache
def _open_stores(home: Path) -> tuple[TraceStore, sqlite3.Connection]:
    return TraceStore(home), span_store.open_spans(home)


def receive_spans(home: Path, settings: ProductionSettings, requests: list[OtlpRequest]) -> list[Receipt]:
    """Store the spans of `requests`. It is idempotent, so a sender that got no response can retry."""
    store, connection = _open_stores(home)
    recorder = Recorder(store, settings)
    received: _SpansByTrace = {}
    receipts = [_read_request(request, recorder, received) for request in requests]
    with span_store.open_transaction(connection, home):
        stored_spans = span_store.load_spans(connection, received)
        measurements = queries.load_measurements(store, received)
        traces = {
            trace_id: _merge_spans(stored_spans.get(trace_id, {}), spans, is_stored=trace_id in measurements)
            for trace_id, spans in received.items()
        }
        changed = {trace_id: spans for trace_id, spans in traces.items() if spans != stored_spans.get(trace_id, {})}
        span_store.save_spans(connection, changed)
    # A crash here leaves spans that are missing from their trace, which the sender's retry then writes.
    # Any other retry must not write the trace, because that would discard its scores.
    entries = []
    for trace_id, spans in traces.items():
        entry = assemble_trace(spans.values())
        if entry and (trace_id in changed or entry.measurement != measurements.get(trace_id)):
            entries.append(entry)
    recorder.record_entries(entries, replace=True)
    return receipts


def _read_request(request: OtlpRequest, recorder: Recorder, received: _SpansByTrace) -> Receipt:
    """Add the valid spans of `request` to `received`."""
    receipt = Receipt()
    sampling: dict[str, tuple[str, bool]] = {}
    try:
        for raw_span in read_spans(request.body, is_json=request.is_json):
            if message := _find_span_error(raw_span):
                receipt.reject(message)
                continue
            raw_id = to_text(raw_span.attributes.get(TRACE_ID) or raw_span.trace_id)[:200]
            if raw_id not in sampling:
                trace_id = recorder.redactor.redact_name(raw_id)
                sampling[raw_id] = trace_id, is_sampled(hash_trace_id(trace_id), recorder.sample_rate)
            trace_id, in_sample = sampling[raw_id]
            try:
                span = build_span(raw_span, trace_id, recorder, is_sampled=in_sample)
            except Exception as error:  # otherwise it would fail the other spans of this commit, at every retry
                receipt.reject(f"A span's GenAI attributes could not be read ({type(error).__name__}).")
            else:
                received.setdefault(trace_id, []).append((span, receipt))
    except ValidationError as error:
        receipt.problem = str(error)
    return receipt


def _find_span_error(raw_span: RawSpan) -> str | None:
    if not _VALID_IDS.fullmatch(f"{raw_span.trace_id} {raw_span.id} {raw_span.parent}"):
        return "A trace id must be 16 bytes and a span id 8. In JSON they are written in hex, and not in base64."
    if not (0 <= raw_span.start < 2**63 and 0 <= raw_span.end < 2**63):
        return "A span's times must be nanoseconds since 1970."
    return None


def _merge_spans(
    stored_spans: dict[str, Span], received: list[tuple[Span, Receipt]], *, is_stored: bool
) -> dict[str, Span]:
    spans = dict(stored_spans)
    for span, receipt in received:
        if is_stored and not stored_spans:  # its other spans have expired, so these must not replace the trace
            receipt.reject(
                f"A span's trace is closed, as traces are after {span_store.RETENTION_SECONDS // 3600} hours."
            )
        elif len(spans) >= MAX_SPANS_PER_TRACE and span.id not in spans and span.parent:
            receipt.reject(f"A trace may have {MAX_SPANS_PER_TRACE:,} spans.")
        else:
            receipt.accepted += 1
            # The decorator's span can also come through the application's own exporter, without its content.
            if span.measurement or span.id not in spans:
                spans[span.id] = span
    return spans
