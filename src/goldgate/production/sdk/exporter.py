"""Sends spans to the server from a background thread, without blocking the application."""

import atexit
import logging
import multiprocessing.util
import os
import threading
import urllib.error
import urllib.request
from collections.abc import Sequence
from functools import cache
from http.client import HTTPException

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

_DEFAULT_URL = "http://127.0.0.1:4318"
_RETRY_DELAYS = (0.5, 1, 2, 4, 8, 15)
_EXIT_TIMEOUT = 2.0

logger = logging.getLogger("goldgate")


class _Exporter(SpanExporter):
    """An OTLP exporter for Goldgate's server.

    OpenTelemetry's exporter would send the headers that are meant for the application's tracing vendor, share its
    connection with forked children, and log every retry.
    """

    def __init__(self) -> None:
        self.exit_event = threading.Event()
        self.dropped_count = 0
        self._has_warned = False
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        body = encode_spans(spans).SerializeToString()
        for delay in (*_RETRY_DELAYS, None):
            try:
                self._post_body(body)
            except (OSError, ValueError, HTTPException) as error:
                if not self._has_warned:
                    logger.warning("Goldgate cannot send traces (%s). Check `goldgate serve` and GOLDGATE_URL.", error)
                self._has_warned = True
                is_permanent = isinstance(error, urllib.error.HTTPError) and error.code < 500 and error.code != 429
                if is_permanent or delay is None or self.exit_event.is_set():
                    break
                self.exit_event.wait(delay)
            else:
                self._has_warned = False
                return SpanExportResult.SUCCESS
        self.dropped_count += len(spans)
        return SpanExportResult.FAILURE

    def _post_body(self, body: bytes) -> None:
        base_url = (os.environ.get("GOLDGATE_URL") or _DEFAULT_URL).rstrip("/").removesuffix("/v1/traces")
        request = urllib.request.Request(f"{base_url}/v1/traces", body, {"Content-Type": "application/x-protobuf"})
        if token := os.environ.get("GOLDGATE_TOKEN", "").strip():
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        self._opener.open(request, timeout=10).close()


_exporter = _Exporter()


@cache
def _get_batch_processor() -> BatchSpanProcessor:
    return BatchSpanProcessor(_exporter, max_queue_size=8192, schedule_delay_millis=250, max_export_batch_size=128)


@cache
def _register_exit_flush(pid: int) -> None:
    """Register a flush at exit, once per `pid`. The thread starts now, since Python starts none during exit."""

    def flush_at_exit() -> None:
        _exporter.exit_event.wait()
        _get_batch_processor().force_flush()

    def signal_exit() -> None:
        if not _exporter.exit_event.is_set():
            _exporter.exit_event.set()
            flush_thread.join(_EXIT_TIMEOUT)

    flush_thread = threading.Thread(target=flush_at_exit, name="goldgate-exit", daemon=True)
    flush_thread.start()
    atexit.register(signal_exit)
    if multiprocessing.parent_process():  # its children skip atexit
        multiprocessing.util.Finalize(None, signal_exit, exitpriority=0)


def send_span(span: ReadableSpan) -> None:
    _register_exit_flush(os.getpid())
    _get_batch_processor().on_end(span)


def flush_traces(timeout: float = 5.0) -> bool:
    """Wait at most `timeout` seconds for finished calls to reach the server, and return whether they did."""
    dropped_before = _exporter.dropped_count
    flush_thread = threading.Thread(target=_get_batch_processor().force_flush, daemon=True)  # it ignores its timeout
    flush_thread.start()
    flush_thread.join(timeout)
    return not flush_thread.is_alive() and _exporter.dropped_count == dropped_before
