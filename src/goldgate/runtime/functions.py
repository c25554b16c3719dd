"""Calls the plain functions that Python callers pass as targets and scorers."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import queue
import threading
from collections.abc import Callable, Collection, Sequence
from inspect import Parameter
from typing import Any

from goldgate.core.errors import describe_exception

type _JobQueue = queue.SimpleQueue[Callable[[], None] | None]


class FunctionError(Exception):
    """The user's function raised an exception."""


class DaemonThreadPool:
    """Daemon threads, started as needed. Unlike an executor's, one that hangs blocks neither other calls nor exit."""

    def __init__(self) -> None:
        self._idle_queues: list[_JobQueue] = []
        self._queues: list[_JobQueue] = []

    def run(self, function: Callable[[], Any]) -> asyncio.Future[Any]:
        """Call `function` in an idle or new thread. The future raises `FunctionError` if `function` raises."""
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        context = contextvars.copy_context()
        job_queue = self._idle_queues.pop() if self._idle_queues else self._start_thread()

        def resolve_future(set_outcome: Callable[[Any], None], outcome: Any) -> None:
            self._idle_queues.append(job_queue)
            if not future.done():
                set_outcome(outcome)

        def run_job() -> None:
            set_outcome: Callable[[Any], None]
            try:
                outcome = context.run(function)
                set_outcome = future.set_result
            except BaseException as error:
                outcome = FunctionError(describe_exception(error))
                set_outcome = future.set_exception
            with contextlib.suppress(RuntimeError):  # The event loop has closed.
                loop.call_soon_threadsafe(resolve_future, set_outcome, outcome)

        job_queue.put(run_job)
        return future

    def _start_thread(self) -> _JobQueue:
        job_queue: _JobQueue = queue.SimpleQueue()

        def run_jobs() -> None:
            while job := job_queue.get():
                job()

        threading.Thread(target=run_jobs, daemon=True, name="goldgate-function").start()
        self._queues.append(job_queue)
        return job_queue

    def close(self) -> None:
        for job_queue in self._queues:
            job_queue.put(None)


class UserFunction:
    """A function whose parameters are filled by name.

    `parameter_names` lists the parameters that need a value: the first, any other without a default, and any
    in `offered`.
    """

    def __init__(self, function: Callable[..., Any], offered: Collection[str], threads: DaemonThreadPool) -> None:
        self._function = function
        self._threads = threads
        self._is_async = inspect.iscoroutinefunction(function)
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # Some built-ins have no signature.
            parameters = [Parameter("first", Parameter.POSITIONAL_ONLY)]
        bound_parameters = [
            parameter
            for index, parameter in enumerate(parameters)
            if parameter.kind is not Parameter.VAR_KEYWORD
            and not (index and parameter.kind is Parameter.VAR_POSITIONAL)
            and (parameter.name in offered or parameter.default is Parameter.empty or index == 0)
            and not (isinstance(function, functools.partial) and parameter.name in function.keywords)
        ]
        self.parameter_names = [parameter.name for parameter in bound_parameters]
        self._positional_count = sum(
            parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL) for parameter in bound_parameters
        )

    async def __call__(self, values: Sequence[Any], timeout: float) -> Any:
        """Call the function with a value for each of `parameter_names`. Raises `FunctionError` or TimeoutError."""
        keyword_arguments = dict(
            zip(self.parameter_names[self._positional_count :], values[self._positional_count :], strict=True)
        )
        call = functools.partial(self._function, *values[: self._positional_count], **keyword_arguments)
        async with asyncio.timeout(timeout):
            try:
                result = call() if self._is_async else await self._threads.run(call)
                return await result if inspect.isawaitable(result) else result
            except FunctionError:
                raise
            except (Exception, SystemExit) as error:
                raise FunctionError(describe_exception(error)) from error
            except asyncio.CancelledError as error:
                task = asyncio.current_task()
                if task and task.cancelling():
                    raise
                raise FunctionError(describe_exception(error)) from error


def get_function_name(function: Callable[..., Any]) -> str:
    function = function.func if isinstance(function, functools.partial) else function
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")
