"""The server behind `goldgate proxy`: forwards requests to one upstream, and records each exchange."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from goldgate.production.capture.proxy_exchanges import MAX_BYTES, Exchange, record_exchanges
from goldgate.production.settings import load_settings
from goldgate.runtime.http.endpoint import find_proxy
from goldgate.server.auth import has_loopback_host, is_cross_origin, matches_token
from goldgate.server.periodic import JobFailureLogger
from goldgate.server.worker_process import BatchWorker, QueueFullError

_APP_HEADER = "X-Goldgate-App"
_TOKEN_HEADER = "X-Goldgate-Token"
_HOP_BY_HOP_HEADERS = {
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
}
_HOP_BY_HOP_HEADERS |= {
    "trailer",
    "transfer-encoding",
    "upgrade",
    "host",
    "expect",
    _APP_HEADER.lower(),
    _TOKEN_HEADER.lower(),
}
_AUTOMATIC_REQUEST_HEADERS = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
_AUTOMATIC_RESPONSE_HEADERS = web.ResponseKey("automatic_headers", list[str])
_MAX_QUEUED_BYTES = 256 * 2**20


def _filter_end_to_end_headers(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    dropped = _HOP_BY_HOP_HEADERS | {name.strip() for name in headers.get("Connection", "").lower().split(",")}
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in dropped)


def _build_error_response(status: int, message: str) -> web.Response:
    """Return an error in OpenAI's format, so that its clients show `message`."""
    return web.json_response({"error": {"message": message, "type": "goldgate_proxy"}}, status=status)


def _check_request(request: web.Request, token: str | None) -> web.Response | None:
    """Return an error response if `request` must not be forwarded, else None."""
    if is_cross_origin(request):
        return _build_error_response(403, "Cross-origin requests are forbidden.")
    if token and not matches_token(request.headers.get(_TOKEN_HEADER), token):
        return _build_error_response(401, f"This proxy requires a token in the header {_TOKEN_HEADER}.")
    if not token and not has_loopback_host(request):
        return _build_error_response(403, "Call this proxy as localhost, or start it with GOLDGATE_TOKEN set.")
    if ".." in request.path.replace("\\", "/").replace(";", "/").split("/"):
        return _build_error_response(400, "The path must not contain `..`.")
    if request.headers.get("Upgrade", "").lower() == "websocket":
        return _build_error_response(501, "WebSockets are not forwarded. Connect to the upstream itself.")
    return None


def _build_upstream_url(upstream: URL, request_url: URL) -> URL:
    """Return `upstream` with only the path and query of `request_url`. A leading `/v1` maps to the upstream's path."""
    base = upstream.raw_path.rstrip("/")
    path = request_url.raw_path
    if base:
        path = base + next(
            (path[len(prefix) :] for prefix in (base, "/v1") if f"{path}/".startswith(f"{prefix}/")), path
        )
    query = request_url.raw_query_string
    return URL.build(
        scheme=upstream.scheme, authority=upstream.raw_authority, path=path, query_string=query, encoded=True
    )


async def _stream_request_body(request: web.Request, buffered: bytearray) -> AsyncIterator[bytes]:
    yield bytes(buffered)
    async for chunk in request.content.iter_any():
        yield chunk


class _Proxy:
    def __init__(self, upstream: URL, home: Path, app_name: str | None, token: str | None) -> None:
        self._upstream = upstream
        self._app_name = app_name
        self._token = token
        self._http_proxy = find_proxy(upstream, os.environ)
        self._recorder = BatchWorker(
            partial(record_exchanges, home, load_settings()), _MAX_QUEUED_BYTES, linger_seconds=0.1
        )
        self._failure_logger = JobFailureLogger("Recording")

    async def manage_session(self, app: web.Application) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=30),  # The client sets the response timeout.
            auto_decompress=False,
            max_field_size=2**16,
            skip_auto_headers=_AUTOMATIC_REQUEST_HEADERS,
        ) as self._session:
            self._recorder.start()
            yield
        await self._recorder.close()

    async def handle_request(self, request: web.Request) -> web.StreamResponse:
        rejection = _check_request(request, self._token)
        if rejection is not None:
            return rejection
        url = _build_upstream_url(self._upstream, request.rel_url)
        app_name = request.headers.get(_APP_HEADER) or self._app_name
        exchange = Exchange(
            request.method, url, app=app_name, timestamp=time.time(), request_headers=list(request.headers.items())
        )
        # Buffer the body first, so that it is recorded even if the upstream never reads it.
        while exchange.is_recorded and len(exchange.request) <= MAX_BYTES and not request.content.at_eof():
            exchange.request += await request.content.readany()
        started_at = time.perf_counter()
        try:
            return await self._forward_request(request, exchange)
        except asyncio.CancelledError, ConnectionError:
            exchange.stream_error = "the client disconnected before the response ended"
            raise
        finally:
            if exchange.is_recorded:
                exchange.latency_ms = (time.perf_counter() - started_at) * 1000
                self._record_exchange(exchange)

    async def _forward_request(self, request: web.Request, exchange: Exchange) -> web.StreamResponse:
        try:
            upstream_response = await self._session.request(
                request.method,
                exchange.url,
                headers=_filter_end_to_end_headers(request.headers),
                data=_stream_request_body(request, exchange.request) if request.body_exists else None,
                allow_redirects=False,
                proxy=self._http_proxy,
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            exchange.stream_error = f"the upstream did not respond ({type(error).__name__})"
            return _build_error_response(
                502, f"Goldgate's proxy got no response from {self._upstream} ({type(error).__name__})."
            )
        async with upstream_response:  # An early exit closes the connection, which cancels the upstream.
            exchange.status = upstream_response.status
            exchange.response_headers = list(upstream_response.headers.items())
            response = web.StreamResponse(
                status=upstream_response.status,
                reason=upstream_response.reason,
                headers=_filter_end_to_end_headers(upstream_response.headers),
            )
            response[_AUTOMATIC_RESPONSE_HEADERS] = [
                name for name in ("Content-Type", "Server") if name not in upstream_response.headers
            ]
            await response.prepare(request)
            while chunk := await _read_chunk(upstream_response, exchange):
                if exchange.is_recorded and len(exchange.response) <= MAX_BYTES:
                    exchange.response += chunk
                await response.write(chunk)
            if exchange.stream_error and request.transport:
                request.transport.close()  # A clean end would make a truncated response look complete.
        return response

    def _record_exchange(self, exchange: Exchange) -> None:
        try:
            future = self._recorder.submit(exchange, len(exchange.request) + len(exchange.response))
        except QueueFullError:
            self._failure_logger.record_failure("the queue is full, so some requests are not recorded")
        else:
            future.add_done_callback(self._log_recording_result)

    def _log_recording_result(self, future: asyncio.Future[str | None]) -> None:
        if problem := future.exception() or future.result():
            self._failure_logger.record_failure(problem)
        else:
            self._failure_logger.record_success()


async def _read_chunk(upstream_response: aiohttp.ClientResponse, exchange: Exchange) -> bytes:
    try:
        return await upstream_response.content.readany()
    except aiohttp.ClientError:
        exchange.stream_error = "the upstream disconnected before the response ended"
        return b""


async def _drop_automatic_headers(request: web.Request, response: web.StreamResponse) -> None:
    for name in response.get(_AUTOMATIC_RESPONSE_HEADERS, ()):
        response.headers.popall(name, None)


def create_proxy_app(upstream: URL, home: Path, app_name: str | None, token: str | None) -> web.Application:
    proxy = _Proxy(upstream, home, app_name, token)
    app = web.Application(handler_args={"auto_decompress": False, "handler_cancellation": True})
    app.router.add_route("*", "/{path:.*}", proxy.handle_request)
    app.on_response_prepare.append(_drop_automatic_headers)
    app.cleanup_ctx.append(proxy.manage_session)
    return app
