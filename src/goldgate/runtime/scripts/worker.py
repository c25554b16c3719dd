"""One worker process, and its pending requests."""

import asyncio
import contextlib
import itertools
import os
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from goldgate.core.values import encode, parse_json, truncate_text
from goldgate.runtime.scripts.code import CodeReference
from goldgate.runtime.scripts.processes import ensure_watchdog, kill_process_tree

MAX_RESPONSE_BYTES = 256 * 2**20
LOAD_TIMEOUT = 120.0
_EXIT_POLL_SECONDS = 0.002


class ScriptError(Exception):
    """The user's code raised an exception, timed out or exited."""


class ScriptTimeoutError(ScriptError):
    """A call did not return within its timeout."""


class MissingModuleError(ScriptError):
    """The user's code imports a module that cannot be found."""


class WorkerExitedError(ScriptError):
    """The process exited. With `is_shared`, other calls were pending in it, so this one may not be the cause."""

    def __init__(self, message: str, *, is_shared: bool) -> None:
        super().__init__(message)
        self.is_shared = is_shared


class WorkerConfig(msgspec.Struct, frozen=True):
    command: Sequence[str]
    directory: Path
    env: Mapping[str, str]
    log_descriptor: int | None
    """With `--verbose`, the file descriptor for what the worker prints."""


class _WorkerResponse(msgspec.Struct):
    id: int
    value: msgspec.Raw = msgspec.Raw(b"null")
    ms: float = 0.0
    error: str | None = None
    error_kind: Literal["missing_module"] | None = None


_decode_response = msgspec.json.Decoder(_WorkerResponse).decode


def describe_exit_code(exit_code: int) -> str:
    return f"exited with status {exit_code}" if exit_code >= 0 else f"was ended by signal {-exit_code}"


class Worker(asyncio.Protocol):
    """A worker process, started by the constructor. When `is_alive` is false, its owner starts another."""

    def __init__(self, config: WorkerConfig) -> None:
        self._loop = asyncio.get_running_loop()
        self._output_file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by _stop_process
        output_file = self._output_file if config.log_descriptor is None else config.log_descriptor
        self._socket, child_socket = socket.socketpair()
        try:
            with child_socket:
                watchdog = ensure_watchdog()
                # A new session keeps Ctrl-C from reaching the worker and turning pending calls into errors.
                self._process = subprocess.Popen(
                    config.command,
                    cwd=config.directory,
                    env={**config.env, **watchdog.environment, "GOLDGATE_CHANNEL": str(child_socket.fileno())},
                    stdin=subprocess.DEVNULL,
                    stdout=output_file,
                    stderr=output_file,
                    pass_fds=[child_socket.fileno()],
                    start_new_session=True,
                )
        except OSError as error:
            self._socket.close()
            self._output_file.close()
            raise ScriptError(f"cannot start {config.command[0]}: {error.strerror}") from None
        watchdog.register_group(self._process.pid)
        self.is_alive = True
        self._transport: asyncio.Transport | None = None
        self._connect_task = self._loop.create_task(self._loop.create_unix_connection(lambda: self, sock=self._socket))
        self._request_ids = itertools.count()
        self._waiters: dict[int, asyncio.Future[_WorkerResponse]] = {}
        self._loaded_keys: set[str] = set()
        self._load_lock = asyncio.Lock()
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self._stop_task: asyncio.Task[None] | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._flush_requests()

    def _flush_requests(self) -> None:
        if self._transport and self._outgoing and not self._transport.is_closing():
            self._transport.write(bytes(self._outgoing))
            self._outgoing.clear()

    def data_received(self, data: bytes) -> None:
        self._incoming += data
        if len(self._incoming) > MAX_RESPONSE_BYTES:
            self.stop(f"it returned more than the limit of {MAX_RESPONSE_BYTES >> 20} MB")
        elif b"\n" in data:
            *lines, self._incoming = self._incoming.split(b"\n")
            for line in lines:
                try:
                    response = _decode_response(line)
                except (ValueError, RecursionError) as error:
                    self.stop(f"its result cannot be read: {error}")
                    return
                waiter = self._waiters.pop(response.id, None)
                if waiter and not waiter.done():
                    waiter.set_result(response)

    def connection_lost(self, exc: Exception | None) -> None:
        self.stop(grace_seconds=1.0)

    async def load(self, code: CodeReference) -> None:
        """Load `code` once. Imports may be slow, so `LOAD_TIMEOUT` applies instead of the call timeout."""
        if code.key not in self._loaded_keys:
            async with self._load_lock:
                if code.key not in self._loaded_keys:
                    await self._send_request({"key": code.key, "code": code}, LOAD_TIMEOUT)
                    self._loaded_keys.add(code.key)

    async def call(self, code: CodeReference, arguments: list[Any], timeout: float) -> tuple[Any, float]:
        """Call the loaded `code`, and return its result and duration in milliseconds."""
        response = await self._send_request({"key": code.key, "arguments": arguments}, timeout)
        try:
            return parse_json(bytes(response.value)), response.ms
        except ValueError as error:
            raise ScriptError(f"its result cannot be read: {error}") from None

    async def ping(self, timeout: float) -> bool:
        """Return whether the worker responds within `timeout` seconds."""
        with contextlib.suppress(ScriptError):
            return bool(await self._send_request({}, timeout))
        return False

    @property
    def is_busy(self) -> bool:
        return bool(self._waiters)

    async def _send_request(self, request: dict[str, Any], timeout: float) -> _WorkerResponse:
        if not self.is_alive:
            raise WorkerExitedError("its process had ended", is_shared=True)
        request_id = request["id"] = next(self._request_ids)
        if not self._outgoing:  # Requests from one iteration of the event loop share one write.
            self._loop.call_soon(self._flush_requests)
        self._outgoing += encode(request) + b"\n"
        waiter: asyncio.Future[_WorkerResponse] = self._loop.create_future()
        self._waiters[request_id] = waiter
        timer = self._loop.call_later(timeout, _raise_timeout, waiter, timeout)
        try:
            response = await waiter
        finally:
            timer.cancel()
            self._waiters.pop(request_id, None)
        if response.error is not None:
            error_type = MissingModuleError if response.error_kind == "missing_module" else ScriptError
            raise error_type(truncate_text(response.error, 4000))
        return response

    def stop(
        self, reason: str | None = None, grace_seconds: float = 0.0, *, is_shared: bool = False
    ) -> asyncio.Task[None]:
        """Kill the process unless it exits within `grace_seconds`, and fail its pending requests with `reason`."""
        self.is_alive = False
        if self._stop_task is None:
            is_shared = is_shared or len(self._waiters) > 1
            self._stop_task = self._loop.create_task(self._stop_process(reason, grace_seconds, is_shared=is_shared))
        return self._stop_task

    async def _stop_process(self, reason: str | None, grace_seconds: float, *, is_shared: bool) -> None:
        try:
            transport, _ = await self._connect_task
            transport.abort()
            for _ in range(int(grace_seconds / _EXIT_POLL_SECONDS)):
                if self._process.poll() is not None:
                    break
                await asyncio.sleep(_EXIT_POLL_SECONDS)
        finally:
            kill_process_tree(self._process.pid, has_exited=self._process.poll() is not None)
            exit_code = self._process.wait()
            self._output_file.seek(max(0, self._output_file.seek(0, os.SEEK_END) - 500))
            output_tail = " ".join(self._output_file.read().decode(errors="replace").split())
            self._output_file.close()
            exit_message = f"its process {describe_exit_code(exit_code)}"
            message = reason or (f"{exit_message}: {output_tail}" if output_tail else exit_message)
            for waiter in self._waiters.values():
                if not waiter.done():
                    waiter.set_exception(WorkerExitedError(message, is_shared=is_shared))


def _raise_timeout(waiter: asyncio.Future[_WorkerResponse], timeout: float) -> None:
    if not waiter.done():
        waiter.set_exception(ScriptTimeoutError(f"no result within {timeout:g} s"))
