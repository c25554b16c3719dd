"""Creates and runs the aiohttp application."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from goldgate.core.errors import GoldgateError
from goldgate.reports import html
from goldgate.server import otlp
from goldgate.server.app_keys import HOME
from goldgate.server.auth import add_security_headers, create_auth_middleware
from goldgate.server.dashboard.page import templates
from goldgate.server.dashboard.pages import (
    compare,
    goldens,
    labelling,
    overview,
    production,
    review,
    runs,
    trace,
    traces,
)
from goldgate.server.jobs import cache_warming, cloud_monitoring, drift_monitor, online_scoring, trace_forwarding

_PAGE_MODULES = overview, runs, compare, goldens, labelling, production, traces, review, trace
_JOB_MODULES = cache_warming, drift_monitor, online_scoring, trace_forwarding, cloud_monitoring


def create_app(home: Path, token: str | None) -> web.Application:
    app = web.Application(middlewares=[create_auth_middleware(token)])
    app[HOME] = home
    app.on_response_prepare.append(add_security_headers)
    app.router.add_static("/static", html.STATIC)
    for module in _PAGE_MODULES:
        app.add_routes(module.router.routes)
    otlp.register_receiver(app)
    for module in _JOB_MODULES:
        module.register_jobs(app)
    for name in templates.list_templates():  # Precompile, so that no request waits for compilation.
        templates.get_template(name)
    return app


def _is_server_error(record: logging.LogRecord) -> bool:
    """Return False for a malformed request, which gets a 400. Its traceback would quote any API key in its headers."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))


async def serve_app(app: web.Application, host: str, port: int, *, on_listening: Callable[[int], None]) -> None:
    """Serve `app` until cancelled. `on_listening` receives the bound port, which differs from a `port` of 0."""
    logging.getLogger("aiohttp.server").addFilter(_is_server_error)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise GoldgateError(
                f"cannot listen on {host}:{port}: {error.strerror}.", hint="Choose another --port."
            ) from None
        on_listening(runner.addresses[0][1])
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
