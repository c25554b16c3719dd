"""Wraps each of Python's four kinds of function in a function of the same kind."""

import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial, wraps
from typing import Any, cast, overload

from goldgate.production.sdk.traced_call import TracedCall, TracedFunction

Function = Callable[..., Any]


@overload
def trace[F: Function](function: F, /) -> F: ...
@overload
def trace[F: Function](*, app: str | None = None, model: str | None = None, tool: bool = False) -> Callable[[F], F]: ...
def trace(
    function: Function | None = None, /, *, app: str | None = None, model: str | None = None, tool: bool = False
) -> Any:
    """Send each call's arguments, result, duration and error to the server at GOLDGATE_URL, in the background.

    `app` names the application, and `model` the model when no instrumented call inside does. With `tool`, a call
    counts as a tool call of the traced function around it.
    """

    def decorate[F: Function](function: F) -> F:
        if not callable(function):
            raise TypeError(
                'goldgate.trace takes its options as keyword arguments, as in @goldgate.trace(app="support")'
            )
        name = getattr(function, "__name__", type(function).__name__)
        create_call = partial(
            TracedCall, TracedFunction(name, inspect.signature(function), app=app, model=model, is_tool=tool)
        )
        return cast(F, wraps(function)(_select_wrapper(function)(function, create_call)))

    return decorate if function is None else decorate(function)


def _select_wrapper(function: Function) -> Callable[[Function, Callable[..., TracedCall]], Function]:
    for candidate in (function, type(function).__call__):
        if inspect.isasyncgenfunction(candidate):
            return _wrap_async_generator
        if inspect.isgeneratorfunction(candidate):
            return _wrap_generator
        if inspect.iscoroutinefunction(candidate):
            return _wrap_coroutine
    return _wrap_function


def _wrap_function(function: Function, create_call: Callable[..., TracedCall]) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with create_call(args, kwargs) as call, call.activate():
            call.result = function(*args, **kwargs)
            return call.result

    return wrapper


def _wrap_coroutine(function: Function, create_call: Callable[..., TracedCall]) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        with create_call(args, kwargs) as call, call.activate():
            call.result = await function(*args, **kwargs)
            return call.result

    return wrapper


def _wrap_generator(function: Function, create_call: Callable[..., TracedCall]) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with create_call(args, kwargs) as call:
            generator = function(*args, **kwargs)
            resume = generator.send
            sent_value = None
            while True:
                try:
                    with call.activate():
                        chunk = resume(sent_value)
                except StopIteration as stop:
                    call.result = stop.value
                    return stop.value
                call.record_chunk(chunk)
                try:
                    resume = generator.send
                    sent_value = yield chunk
                except GeneratorExit:
                    with call.activate():
                        generator.close()
                    raise
                except BaseException as error:
                    resume = generator.throw
                    sent_value = error

    return wrapper


def _wrap_async_generator(function: Function, create_call: Callable[..., TracedCall]) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with create_call(args, kwargs) as call:
            generator = function(*args, **kwargs)
            resume = generator.asend
            sent_value = None
            while True:
                try:
                    with call.activate():
                        chunk = await resume(sent_value)
                except StopAsyncIteration:
                    return
                call.record_chunk(chunk)
                try:
                    resume = generator.asend
                    sent_value = yield chunk
                except GeneratorExit:
                    with call.activate():
                        await generator.aclose()
                    raise
                except BaseException as error:
                    resume = generator.athrow
                    sent_value = error

    return wrapper
