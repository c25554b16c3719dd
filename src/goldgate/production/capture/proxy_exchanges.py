"""Converts a proxied request and its response to a trace."""

import io
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import urllib3
from msgspec import Struct
from yarl import URL

from goldgate.core.records import Output
from goldgate.core.secrets import Secrets, is_secret_name
from goldgate.core.values import parse_json, parse_json_or_text, to_text
from goldgate.formats.span_messages import to_messages, to_trace_input
from goldgate.production.capture.pricing import compute_list_cost
from goldgate.production.capture.recorder import Recorder
from goldgate.production.capture.responses import (
    MALFORMED_BODY_ERRORS,
    TruncatedStreamError,
    parse_chat_completion,
    parse_responses_body,
)
from goldgate.production.settings import ProductionSettings
from goldgate.production.storage.store import TraceStore
from goldgate.production.trace import DEFAULT_APP, Trace
from goldgate.providers.models.vendors import VENDORS
from goldgate.providers.models.wire_format import ResponseBodyError

MAX_BYTES = 32 * 2**20
"""A larger request or response is forwarded in full, but not parsed."""

Headers = list[tuple[str, str]]

_RESPONSE_PARSERS = {"/chat/completions": parse_chat_completion, "/responses": parse_responses_body}
_PRICE_VENDORS_BY_HOST = {
    URL(vendor.base_url).host: vendor.price_vendor for vendor in VENDORS.values() if vendor.base_url
}


class Exchange(Struct):
    """A request and its response. It contains the caller's credentials, and is never stored."""

    method: str
    url: URL
    app: str | None
    timestamp: float
    request_headers: Headers
    request: bytearray = msgspec.field(default_factory=bytearray)
    status: int | None = None
    response_headers: Headers = []
    response: bytearray = msgspec.field(default_factory=bytearray)
    latency_ms: float = 0.0
    stream_error: str | None = None
    """The reason why the response is incomplete."""

    @property
    def is_recorded(self) -> bool:
        return self.method == "POST" and self.url.path.rstrip("/").endswith(tuple(_RESPONSE_PARSERS))


class _UnreadableBodyError(Exception):
    pass


@cache
def _open_store(home: Path) -> TraceStore:
    return TraceStore(home)


def record_exchanges(home: Path, settings: ProductionSettings, exchanges: list[Exchange]) -> list[str | None]:
    """Store a trace of each exchange. Return, for each, why it was not recorded in full, or None."""
    recorder = Recorder(_open_store(home), settings)
    entries = []
    problems = []
    for exchange in exchanges:
        try:
            trace, problem = _build_trace(exchange)
            entries.append(recorder.build_entry(trace))
        except Exception as error:  # one malformed response must not fail the batch
            problem = f"an answer could not be read ({type(error).__name__})"
        problems.append(problem)
    recorder.record_entries(entries)
    return problems


def _get_header(headers: Headers, name: str) -> str:
    return next((value.lower() for key, value in headers if key.lower() == name), "")


def _decode_body(body: bytearray, headers: Headers) -> bytes:
    stream = urllib3.HTTPResponse(
        io.BytesIO(body), {"content-encoding": _get_header(headers, "content-encoding")}, preload_content=False
    )
    try:
        decoded = stream.read(MAX_BYTES + 1)
    except urllib3.exceptions.DecodeError:
        raise _UnreadableBodyError("a body is not compressed as its Content-Encoding says") from None
    if max(len(body), len(decoded)) > MAX_BYTES:
        raise _UnreadableBodyError(f"a body is over {MAX_BYTES >> 20} MB")
    return decoded


def _parse_request(exchange: Exchange) -> dict[str, Any]:
    with suppress(ValueError, _UnreadableBodyError):
        request = parse_json(_decode_body(exchange.request, exchange.request_headers))
        if isinstance(request, dict):
            return request
    return {}


def _extract_input(request: dict[str, Any]) -> Any:
    messages = request.get("messages", request.get("input"))
    items = [
        {"role": "tool", "content": item["output"]} if isinstance(item, dict) and "output" in item else item
        for item in (messages if isinstance(messages, list) else [messages])
        if not isinstance(item, dict) or item.keys() & {"role", "output"}
    ]
    return to_trace_input([{"role": "system", "content": request.get("instructions")}, *to_messages(items)])


def _extract_error_message(error: Any) -> str:
    error = error.get("error", error) if isinstance(error, dict) else error
    return to_text(error.get("message", error) if isinstance(error, dict) else error)


def _parse_response(exchange: Exchange) -> Output | str:
    """Return the output of the call, or its error message."""
    if exchange.status is None:
        return exchange.stream_error or "no answer"
    try:
        body = _decode_body(exchange.response, exchange.response_headers)
        if exchange.status >= 300:
            return (
                f"HTTP {exchange.status}: {_extract_error_message(parse_json_or_text(body.decode(errors='replace')))}"
            )
        path = exchange.url.path.rstrip("/")
        parse = next(parser for suffix, parser in _RESPONSE_PARSERS.items() if path.endswith(suffix))
        content_type = _get_header(exchange.response_headers, "content-type")
        # Clients disconnect at a stream's last event, so only the stream shows whether it is complete.
        return parse(body, streamed=content_type.startswith("text/event-stream"))
    except ResponseBodyError as error:
        return _extract_error_message(error.error)
    except TruncatedStreamError:
        return exchange.stream_error or "the stream stopped before the answer ended"
    except (_UnreadableBodyError, *MALFORMED_BODY_ERRORS) as error:
        if exchange.stream_error or exchange.status >= 300:
            return exchange.stream_error or f"HTTP {exchange.status}"
        if isinstance(error, _UnreadableBodyError):
            raise
        return "the answer is not in OpenAI's format"


def _collect_secrets(exchange: Exchange) -> Secrets:
    """Return the request's credentials, since an upstream server may quote a key that it rejects."""
    secrets = Secrets()
    for name, value in (*exchange.request_headers, *exchange.url.query.items()):
        if is_secret_name(name):
            secrets.add(value)
    return secrets


def _build_trace(exchange: Exchange) -> tuple[Trace, str | None]:
    """Return the trace without the request's credentials, and why its response could not be read, or None."""
    request = _parse_request(exchange)
    problem = None
    try:
        outcome = _parse_response(exchange)
    except _UnreadableBodyError as error:
        outcome = Output(None)
        problem = str(error)
    output = outcome if isinstance(outcome, Output) else Output(None)
    # A failed call has no response model. Grouping by the requested model keeps it with the successful calls.
    model = to_text(request.get("model") or output.model or "")[:200]
    usage = output.usage
    cost = output.cost
    if cost is None:
        cost = compute_list_cost(usage, _PRICE_VENDORS_BY_HOST.get(exchange.url.host), output.model, model)
    trace = Trace(
        id=uuid.uuid4().hex,
        timestamp=exchange.timestamp,
        input=_extract_input(request),
        output=None if request.get("background") and not output.value else output.value,
        app=(exchange.app or DEFAULT_APP)[:200],
        model=model,
        latency_ms=exchange.latency_ms,
        input_tokens=usage.input if usage else None,
        output_tokens=usage.output if usage else None,
        cost=cost,
        tool_calls=output.tool_calls,
        error=(outcome or "error") if isinstance(outcome, str) else None,
        metadata={"response_model": output.model} if output.model else None,
        finish=output.finish,
    )
    return msgspec.json.decode(_collect_secrets(exchange).encode(trace), type=Trace), problem
