"""A timeout for regular expressions with catastrophic backtracking."""

import atexit
import json
import re
import subprocess
import sys
import threading
from functools import lru_cache
from typing import Literal

from goldgate.core.errors import ValidationError
from goldgate.core.values import truncate_text

TIMEOUT_SECONDS = 1
_MAX_BACKTRACKING_STEPS = 2e8
_LITERAL = re.compile(
    r"\\[^1-9k]|\[(?:\\.|[^\]\\])*\]|\{\d{1,3}\}(?<!\)\{\d\})(?<!\)\{\d\d\})(?<!\)\{\d\d\d\})", re.DOTALL
)
# The timer counts processor time, and its signal kills the process even during a search.
_WORKER_SOURCE = f"""
import json, re, regress, signal, sys
for line in sys.stdin:
    mode, source, flags, text = json.loads(line)
    signal.setitimer(signal.ITIMER_VIRTUAL, {TIMEOUT_SECONDS})
    if mode == "javascript":
        list(regress.Regex(source, flags).find_iter(text) or ())
    else:
        getattr(re, mode)(source, text, re.IGNORECASE if flags else 0)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print(flush=True)
"""

_lock = threading.Lock()
_workers: list[subprocess.Popen[bytes]] = []


@lru_cache(256)
def compute_safe_length(source: str) -> int:
    """Return the maximum text length at which the worst case of the pattern `source` is fast, or -1 if none."""
    structure = _LITERAL.sub("a", source).replace("(?", "(")
    if re.search(r"\)[*+{]|\\", structure):  # a repeated group or a backreference can take exponential time
        return -1
    branch_count = 2.0 ** min(structure.count("?") + structure.count("|"), 100)
    quantifier_count = sum(map(structure.count, "*+{"))
    return int((_MAX_BACKTRACKING_STEPS / branch_count) ** (1 / (quantifier_count + 1))) - 1


def check_regex_timeout(
    mode: Literal["search", "fullmatch", "javascript"], source: str, text: str, flags: str = ""
) -> None:
    """Raise `ValidationError` if matching `source` against `text` exceeds `TIMEOUT_SECONDS`.

    A search that might be slow runs in a worker process, and this call blocks, so it suits code that cannot await.
    `mode` is a function of `re`, whose only flag here is `i`, or JavaScript's search for every match.
    """
    if len(text) <= compute_safe_length(source):
        return
    with _lock:
        if not _workers:
            command = [sys.executable, "-P", "-c", _WORKER_SOURCE]
            _workers.append(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
            )
        process = _workers[0]
        has_finished = False
        assert process.stdin and process.stdout
        try:
            process.stdin.write(json.dumps([mode, source, flags, text]).encode() + b"\n")
            process.stdin.flush()
            has_finished = bool(process.stdout.readline())
        finally:
            if not has_finished:
                _stop_worker()
    if not has_finished:
        raise ValidationError(
            f"/{truncate_text(source, 80)}/ backtracks for more than {TIMEOUT_SECONDS} s.",
            hint="Remove the repetition inside a repeated group.",
        )


@atexit.register
def _stop_worker() -> None:
    if _workers:
        process = _workers.pop()
        process.kill()
        process.communicate()
