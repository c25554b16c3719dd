"""The single evaluation run behind a pytest session.

It runs in a subprocess, so that the patches and fake clocks of other tests cannot affect it, and tests read their
results from the store as they arrive. The processes share a directory of lock files. pytest holds the session lock
while it needs results, and the subprocess holds the run lock while it is alive, so neither waits for a dead process.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import groupby
from pathlib import Path
from typing import IO, Any

import msgspec
from filelock import lock_descriptor, unlock_descriptor
from msgspec import Struct

from goldgate.core.errors import GoldgateError
from goldgate.core.records import Result, RunInfo, Selection
from goldgate.evaluation import evaluate
from goldgate.evaluation.run import Run, load
from goldgate.evaluation.watcher import Watcher
from goldgate.formats.writing import open_atomic_writer
from goldgate.reports.text_layout import escape_terminal_text
from goldgate.results.store.runs import StoredRun

_POLL_SECONDS = 0.02
_READ_AHEAD_CASES = 64
_MAX_LOG_LENGTH = 2000

_SESSION_LOCK = "session.lock"
_STARTUP_LOCK = "startup.lock"
_RUN_LOCK = "run.lock"
_REQUEST_FILE = "request.json"
_STATE_FILE = "state.json"
_LOG_FILE = "run.log"


class RunRequest(Struct, frozen=True):
    """The arguments of `evaluate.run` in the subprocess."""

    working_directory: str
    suites: list[str]
    selection: Selection
    options: dict[str, Any]


class _RunState(Struct):
    home: str | None = None
    run_id: str | None = None
    has_ended: bool = False
    error: str | None = None
    """Why the run ended without a verdict."""
    summary_lines: list[str] = []


def _open_locked(path: Path) -> IO[bytes]:
    """Open and lock `path`. The lock lasts until it is unlocked, or every copy of the descriptor is closed.

    Unlike a `FileLock`, this lock can be handed to a child process.
    """
    with ExitStack() as stack:
        file = stack.enter_context(path.open("ab"))
        lock_descriptor(file.fileno(), poll_interval=_POLL_SECONDS)
        stack.pop_all()
    return file


def _release_lock(file: IO[bytes]) -> None:
    unlock_descriptor(file.fileno())  # A test may have forked a process that has a copy of the descriptor.
    file.close()


def _wait_until_unlocked(path: Path) -> None:
    _release_lock(_open_locked(path))


def _is_locked(path: Path) -> bool:
    """Return whether `path` is locked. A concurrent call can briefly make this True, so callers must poll."""
    with path.open("ab") as file:
        if not lock_descriptor(file.fileno(), blocking=False):
            return True
        unlock_descriptor(file.fileno())
    return False


class BackgroundRun:
    """pytest's handle on the subprocess. Its methods raise `GoldgateError` if the run cannot give a verdict."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._session_lock: IO[bytes] | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._stored_run: StoredRun | None = None
        self._case_indexes: dict[tuple[str | None, str], int] = {}
        self._scored_results: dict[int, list[Result]] = {}
        self._last_case_index = -1

    def open_session(self) -> None:
        """Acquire the session lock. Call this in the process that lives as long as the pytest session."""
        self._session_lock = _open_locked(self.directory / _SESSION_LOCK)

    def ensure_started(self, build_request: Callable[[], RunRequest]) -> None:
        """Start the subprocess, unless this or another pytest process already has."""
        if self._stored_run:
            return
        if not self.directory.is_dir():
            raise GoldgateError(
                "a remote pytest-xdist worker cannot share the run of its controller.", hint="Use -n for local workers."
            )
        request_path = self.directory / _REQUEST_FILE
        with _open_locked(self.directory / _STARTUP_LOCK):
            if request_path.exists():
                return
            request_path.write_bytes(msgspec.json.encode(build_request()))
            with _open_locked(self.directory / _RUN_LOCK) as run_lock, (self.directory / _LOG_FILE).open("wb") as log:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, self.directory],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[run_lock.fileno()],
                    start_new_session=True,
                )

    def wait_for_results(self, suite_path: str, case_id: str) -> tuple[RunInfo, list[Result]]:
        """Block until every trial of a case is scored, and return the run's info and the case's results."""
        stored_run = self._stored_run or self._wait_until(self._load_planned_run)
        self._stored_run = stored_run
        case_index = self._case_indexes.get((suite_path, case_id))
        if case_index is None:
            raise GoldgateError(
                f"case `{case_id}` was collected, but was missing when the suite was loaded to run.",
                hint="Make the suite generate the same cases each time.",
            )

        # Tests usually run in case order, and one query for many cases costs little more than for one.
        batch_size = _READ_AHEAD_CASES if case_index == self._last_case_index + 1 else 1
        self._last_case_index = case_index

        def find_results() -> list[Result] | None:
            if case_index not in self._scored_results:
                self._scored_results = _load_scored_cases(stored_run, range(case_index, case_index + batch_size))
            return self._scored_results.get(case_index)

        return stored_run.info, self._wait_until(find_results)

    def wait_for_completion(self) -> None:
        def has_succeeded() -> bool:
            state = self._read_state()
            return state.has_ended and not state.error

        self._wait_until(has_succeeded)

    def close_session(self) -> list[str]:
        """Interrupt the run if it has not ended, and return its summary. In an xdist worker, do nothing."""
        if self._session_lock is None:
            return []
        _release_lock(self._session_lock)
        self._session_lock = None
        _wait_until_unlocked(self.directory / _RUN_LOCK)
        if self._process:
            self._process.wait()
        return self._read_state().summary_lines

    def _load_planned_run(self) -> StoredRun | None:
        """Return the stored run and index its cases, or return None if they are not all stored yet."""
        state = self._read_state()
        if state.run_id is None:
            return None
        stored_run = load(state.run_id, home=state.home).stored
        if stored_run.count_cases() < sum(suite.cases for suite in stored_run.info.suites):
            return None
        for suite_index, suite in enumerate(stored_run.info.suites):
            self._case_indexes |= {(suite.path, case.id): index for index, case in stored_run.iter_cases(suite_index)}
        return stored_run

    def _wait_until[T](self, poll: Callable[[], T | None]) -> T:
        """Return the first truthy value of `poll`. Raise `GoldgateError` if the run ends first."""
        while not (value := poll()):
            is_alive = _is_locked(self.directory / _RUN_LOCK)
            state = self._read_state()
            if state.has_ended or not is_alive:
                if value := poll():  # The value may have arrived just before the run ended.
                    break
                log_tail = (self.directory / _LOG_FILE).read_text(errors="replace")[-_MAX_LOG_LENGTH:]
                raise GoldgateError(state.error or f"the run's process ended before it finished.\n{log_tail}")
            time.sleep(_POLL_SECONDS)
        return value

    def _read_state(self) -> _RunState:
        path = self.directory / _STATE_FILE
        return msgspec.json.decode(path.read_bytes(), type=_RunState) if path.exists() else _RunState()


def _load_scored_cases(stored_run: StoredRun, case_indexes: range) -> dict[int, list[Result]]:
    """Return the results of each case in `case_indexes` whose trials are all scored."""
    results = stored_run.iter_results(case_indexes=list(case_indexes))
    cases = {index: list(group) for index, group in groupby(results, lambda result: result.trial.request.case_index)}
    return {index: group for index, group in cases.items() if all(result.status != "not_run" for result in group)}


class _StateWriter(Watcher):
    """Publishes the run's state from the subprocess."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._state = _RunState()
        self._run: Run | None = None

    def note(self, message: str) -> None:
        self._state.summary_lines.append(escape_terminal_text(f"note: {message}"))

    def started(self, run: Run) -> None:
        self._run = run
        self._state.run_id = run.id
        self._state.home = str(run.stored.store.home)
        self._write_state()

    def record_end(self, error: str | None) -> None:
        if self._run is not None:
            self._state.summary_lines += self._run.report(failures=0)
            if self._run.summary.verdict == "incomplete":
                error = error or f"the run stopped: {self._run.info.stop_reason or 'no case reached a verdict.'}"
        self._state.has_ended = True
        self._state.error = error
        self._write_state()

    def _write_state(self) -> None:
        with open_atomic_writer(self._directory / _STATE_FILE) as file:
            file.write(msgspec.json.encode(self._state))


def _run_subprocess(directory: Path) -> None:
    def interrupt_at_session_end() -> None:
        _wait_until_unlocked(directory / _SESSION_LOCK)
        os.kill(os.getpid(), signal.SIGINT)

    request = msgspec.json.decode((directory / _REQUEST_FILE).read_bytes(), type=RunRequest)
    state_writer = _StateWriter(directory)
    error_message = None
    os.chdir(request.working_directory)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    session_monitor = threading.Thread(target=interrupt_at_session_end, daemon=True)
    with suppress(KeyboardInterrupt):
        session_monitor.start()
        try:
            evaluate.run(*request.suites, select=request.selection, watcher=state_writer, **request.options)
        except GoldgateError as error:
            error_message = str(error)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    state_writer.record_end(error_message)
    session_monitor.join()  # The store of a run that is not saved exists only while this process is alive.


if __name__ == "__main__":
    _run_subprocess(Path(sys.argv[1]))
