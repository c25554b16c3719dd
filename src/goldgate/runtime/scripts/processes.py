"""Keeps child processes, and their descendants, from outliving a timeout or Goldgate itself."""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import threading

from goldgate.runtime.scripts import watchdog


class Watchdog:
    """The client of a `watchdog` process.

    Start each child in a new session with `environment` added to its own, then call `register_group`.
    The environment identifies descendants that leave the session and lose their parent.
    """

    def __init__(self) -> None:
        owner_id = os.urandom(16).hex()
        self.environment = {watchdog.OWNER_VARIABLE: owner_id}
        self.process = subprocess.Popen(
            [sys.executable, "-P", watchdog.__file__, str(os.getpid()), owner_id],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        atexit.register(self._detach_process)

    def _detach_process(self) -> None:
        """Start the cleanup without waiting for it. Setting `returncode` prevents a ResourceWarning."""
        assert self.process.stdin
        self.process.stdin.close()
        self.process.returncode = 0

    def register_group(self, group_id: int) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):  # `ensure_watchdog` replaces a watchdog that was killed.
            self.process.stdin.write(b"%d\n" % group_id)


_lock = threading.Lock()
_watchdogs_by_pid: dict[int, Watchdog] = {}


def ensure_watchdog() -> Watchdog:
    """Return this process's watchdog, starting one if none is running."""
    with _lock:
        current = _watchdogs_by_pid.get(os.getpid())
        if current is None or current.process.poll() is not None:
            current = _watchdogs_by_pid[os.getpid()] = Watchdog()
        return current


def kill_process_tree(pid: int, *, has_exited: bool) -> None:
    """Kill the process group that `pid` leads and, unless `pid` `has_exited`, its descendants in other groups."""
    try:
        if not has_exited:
            import psutil

            watchdog.signal_group(pid, signal.SIGSTOP)
            with contextlib.suppress(psutil.Error):
                for descendant in psutil.Process(pid).children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        descendant.kill()
    finally:
        watchdog.signal_group(pid, signal.SIGKILL)
