"""A process that kills Goldgate's descendants once Goldgate has exited, even on SIGKILL.

Usage: watchdog.py PARENT_PID OWNER_ID. Each line of stdin is the id of a process group to kill.
"""

import contextlib
import os
import select
import signal
import sys

OWNER_VARIABLE = "GOLDGATE_PROCESS_OWNER"
_POLL_SECONDS = 0.5


def signal_group(group_id: int, signal_number: int) -> bool:
    """Send `signal_number` to a process group, and return whether the group exists."""
    try:
        os.killpg(group_id, signal_number)
    except ProcessLookupError, PermissionError:
        return False
    return True


def _collect_groups_until_exit(parent_pid: int) -> set[int]:
    """Return the process groups that exist when stdin closes or the parent exits."""
    group_ids: set[int] = set()
    partial_line = b""
    while True:
        if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            data = os.read(sys.stdin.fileno(), 2**16)
            if not data:
                return group_ids
            *lines, partial_line = (partial_line + data).split(b"\n")
            group_ids.update(map(int, lines))
        elif os.getppid() != parent_pid:  # A fork of the parent can keep stdin open.
            return group_ids
        # The id of an empty group can be reused by an unrelated process.
        group_ids = {group_id for group_id in group_ids if signal_group(group_id, 0)}


def _kill_processes(group_ids: set[int], owner_id: str) -> None:
    """Kill each process that is in `group_ids` or has `owner_id` in its environment, and its descendants."""
    import psutil

    owned = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if os.getpgid(process.pid) in group_ids or process.environ().get(OWNER_VARIABLE) == owner_id:
                owned.update([process, *process.children(recursive=True)])
    for process in owned:
        with contextlib.suppress(psutil.Error):
            process.kill()


def main() -> None:
    for signal_number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    group_ids = _collect_groups_until_exit(parent_pid=int(sys.argv[1]))
    try:
        for group_id in group_ids:
            signal_group(group_id, signal.SIGSTOP)  # A stopped process cannot fork during the scan.
        _kill_processes(group_ids, owner_id=sys.argv[2])
    finally:
        for group_id in group_ids:
            signal_group(group_id, signal.SIGKILL)


if __name__ == "__main__":
    main()
