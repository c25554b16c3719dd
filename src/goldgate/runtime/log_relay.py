"""Copies what worker processes print to standard error, without secrets."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Callable

# A script may print a token and then return it. The delay lets the run register the token before it is copied.
_DELAY_SECONDS = 0.5
_STANDARD_ERROR = 2


class LogRelay:
    """Workers write to `descriptor`, an unnamed temporary file, so a slow terminal never blocks them."""

    def __init__(self, scrub: Callable[[str], str]) -> None:
        self._scrub = scrub
        self._file = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed by close
        self.descriptor = self._file.fileno()
        self._offset = 0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._relay_lines, daemon=True, name="goldgate-log")
        self._thread.start()

    def _read_pending(self) -> bytes:
        return os.pread(self.descriptor, os.fstat(self.descriptor).st_size - self._offset, self._offset)

    def _relay_lines(self) -> None:
        pending = b""
        while not self._closing.wait(_DELAY_SECONDS):
            self._write_scrubbed(pending[: pending.rfind(b"\n") + 1])  # A partial line may end inside a secret.
            pending = self._read_pending()

    def _write_scrubbed(self, data: bytes) -> None:
        self._offset += len(data)
        with contextlib.suppress(OSError), open(_STANDARD_ERROR, "wb", closefd=False) as stream:
            stream.write(self._scrub(data.decode(errors="replace")).encode())

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._write_scrubbed(self._read_pending())
        self._file.close()
