"""Collects the spans that start inside a traced call, with or without a tracer provider in the application."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, wraps
from typing import Any

from opentelemetry import context
from opentelemetry import trace as otel
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from goldgate.production.capture import TRACE_ID
from goldgate.production.sdk.exporter import send_span

CURRENT_TRACE = context.create_key("goldgate-trace")
"""In OpenTelemetry's context, the id of the trace that the outermost traced call began."""
INSTRUMENTATION_SCOPE = "goldgate"


class _TracedCallProcessor(SpanProcessor):
    def on_start(self, span: Span, parent_context: context.Context | None = None) -> None:
        if trace_id := context.get_value(CURRENT_TRACE, parent_context) or context.get_value(CURRENT_TRACE):
            span.set_attribute(TRACE_ID, str(trace_id))

    def on_end(self, span: ReadableSpan) -> None:
        is_traced_call = (
            span.instrumentation_scope and span.instrumentation_scope.name == INSTRUMENTATION_SCOPE
        )  # sent with its content
        if TRACE_ID in (span.attributes or ()) and not is_traced_call:
            send_span(span)


class _FallbackTracerProvider(otel.ProxyTracerProvider):
    """The global provider until the application sets one, so that instrumented libraries can report spans."""

    def get_tracer(self, *args: Any, **kwargs: Any) -> otel.Tracer:
        return _DelegatingTracer(lambda provider: provider.get_tracer(*args, **kwargs))


class _SpanScope:
    """The result of `start_as_current_span`: a context manager, or a decorator that starts a span for each call."""

    def __init__(self, open_scope: Callable[[], AbstractContextManager[otel.Span]]) -> None:
        self._open_scope = open_scope

    def __enter__(self) -> otel.Span:
        self._scope = self._open_scope()
        return self._scope.__enter__()

    def __exit__(self, *exception_info: Any) -> bool | None:
        return self._scope.__exit__(*exception_info)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._open_scope():
                return function(*args, **kwargs)

        @wraps(function)
        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with self._open_scope():
                return await function(*args, **kwargs)

        return call_async if inspect.iscoroutinefunction(function) else call


class _DelegatingTracer(otel.Tracer):
    """Looks up the application's provider for each span, because libraries cache their tracers."""

    def __init__(self, create_tracer: Callable[[otel.TracerProvider], otel.Tracer]) -> None:
        self._get_tracer = cache(create_tracer)

    def start_span(self, *args: Any, **kwargs: Any) -> otel.Span:
        return self._resolve_tracer().start_span(*args, **kwargs)

    def start_as_current_span(self, *args: Any, **kwargs: Any) -> Any:
        return _SpanScope(lambda: self._resolve_tracer().start_as_current_span(*args, **kwargs))

    def _resolve_tracer(self) -> otel.Tracer:
        provider = otel.get_tracer_provider()
        if not isinstance(provider, _FallbackTracerProvider):
            return self._get_tracer(provider)
        return self._get_tracer(_get_private_provider()) if context.get_value(CURRENT_TRACE) else otel.NoOpTracer()


@cache
def _get_private_provider() -> TracerProvider:
    return TracerProvider(ALWAYS_ON, shutdown_on_exit=False)


@cache
def _attach_processor(provider: TracerProvider) -> otel.Tracer:
    provider.add_span_processor(_TracedCallProcessor())  # two threads may both add one; the server deduplicates
    return provider.get_tracer(INSTRUMENTATION_SCOPE)


def set_provisional_tracer_provider(provider: otel.TracerProvider) -> None:
    """Make `provider` the global provider until the application calls `set_tracer_provider`.

    That function works once per process, and the call belongs to the application. This is the only use of
    OpenTelemetry's private API: it has a contract test, and `opentelemetry-api` has an upper version bound.
    """
    otel._TRACER_PROVIDER = provider


def get_tracer_and_resource() -> tuple[otel.Tracer, Resource]:
    """Return them from the application's provider if it has one, so that its own traces stay complete."""
    provider = otel.get_tracer_provider()
    if type(provider) is otel.ProxyTracerProvider:
        set_provisional_tracer_provider(_FallbackTracerProvider())
    sdk_provider = provider if isinstance(provider, TracerProvider) else _get_private_provider()
    return _attach_processor(sdk_provider), sdk_provider.resource
