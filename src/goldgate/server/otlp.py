"""Receives OpenTelemetry spans at POST /v1/traces, and responds with success only after they are stored."""

import asyncio
from collections import Counter
from functools import partial
from pathlib import Path

from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from goldgate.production.capture.receiver import OtlpRequest, receive_spans
from goldgate.production.settings import load_settings
from goldgate.server.app_keys import HOME
from goldgate.server.periodic import JobFailureLogger
from goldgate.server.worker_process import BatchWorker, QueueFullError

MAX_BYTES = 64 * 2**20
"""The maximum size of a request, both compressed and decompressed. OpenTelemetry's exporter has the same limit."""
SPAN_COUNTS = web.AppKey("spans", Counter[str])
"""The number of spans `accepted` and `rejected` since the server started."""

_JSON = "application/json"
_PROTOBUF = "application/x-protobuf"
_MAX_QUEUED_BYTES = 32 * 2**20
_STORE_TIMEOUT_SECONDS = 8  # An exporter times out after 10 seconds.


class _HttpError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Receiver:
    def __init__(self, home: Path) -> None:
        self.worker = BatchWorker(partial(receive_spans, home, load_settings()), _MAX_QUEUED_BYTES)
        self.span_counts = Counter(accepted=0, rejected=0)
        self._inflight_bytes = 0
        self._store_failures = JobFailureLogger("Storing spans")
        self._parse_failures = JobFailureLogger("Reading spans")

    async def handle_export(self, request: web.Request) -> web.Response:
        try:
            return _build_response(request, 200, await self._store_spans(request))
        except QueueFullError:
            return _build_response(request, 429, Status(message="Spans are arriving faster than they can be stored."))
        except _HttpError as error:
            if error.status < 500:  # Log it here, because exporters do not show the message.
                self._parse_failures.record_failure(str(error))
            return _build_response(request, error.status, Status(message=str(error)))

    async def _store_spans(self, request: web.Request) -> Message:
        if request.content_type not in (_JSON, _PROTOBUF):
            raise _HttpError(415, f"Send OTLP with the Content-Type {_PROTOBUF} or {_JSON}.")
        body = await self._read_body(request)
        future = self.worker.submit(OtlpRequest(body, request.content_type == _JSON), len(body))
        try:
            receipt = await asyncio.wait_for(future, _STORE_TIMEOUT_SECONDS)
        except Exception as error:
            self._store_failures.record_failure(
                "the store is busy, so senders are asked to retry" if future.cancelled() else error
            )
            raise _HttpError(503, "The spans could not be stored. Send them again.") from None
        self._store_failures.record_success()
        self.span_counts.update(accepted=receipt.accepted, rejected=receipt.rejected)
        if not receipt.problem:
            return ExportTraceServiceResponse()
        if not receipt.accepted:
            raise _HttpError(400, receipt.problem)
        self._parse_failures.record_failure(receipt.problem)
        partial_success = ExportTracePartialSuccess(rejected_spans=receipt.rejected, error_message=receipt.problem)
        return ExportTraceServiceResponse(partial_success=partial_success)

    async def _read_body(self, request: web.Request) -> bytes:
        """Read the body. aiohttp decompresses incrementally, so an oversized body is rejected before it is inflated."""
        too_large_error = _HttpError(
            413, f"The request exceeds {MAX_BYTES >> 20} MB when decompressed. Send smaller batches."
        )
        if (request.content_length or 0) > MAX_BYTES:
            raise too_large_error
        body = bytearray()
        try:
            async for chunk in request.content.iter_any():
                body += chunk
                self._inflight_bytes += len(chunk)
                if max(len(body), request.content.total_raw_bytes) > MAX_BYTES:
                    raise too_large_error
                if self.worker.is_full or self._inflight_bytes > 2 * MAX_BYTES:
                    raise QueueFullError
        except web.RequestPayloadError, ConnectionError:
            raise _HttpError(400, "The body is truncated, or does not match its Content-Encoding.") from None
        finally:
            self._inflight_bytes -= len(body)
        return bytes(body)


def _build_response(request: web.Request, status: int, message: Message) -> web.Response:
    headers = {"Retry-After": "1"} if status in (429, 503) else {}
    if request.content_type == _PROTOBUF:
        return web.Response(status=status, headers=headers, body=message.SerializeToString(), content_type=_PROTOBUF)
    return web.json_response(json_format.MessageToDict(message), status=status, headers=headers)


def register_receiver(app: web.Application) -> None:
    receiver = _Receiver(app[HOME])
    app[SPAN_COUNTS] = receiver.span_counts
    app.router.add_post("/v1/traces", receiver.handle_export)
    app.on_cleanup.append(lambda _: receiver.worker.close())
