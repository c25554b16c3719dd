"""Runs the user's command. No shell is involved, so an argument is never split or expanded."""

import asyncio
import contextlib
import shlex
import shutil
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path

from msgspec import Struct

from goldgate.core.errors import ValidationError
from goldgate.core.file_tracking import track_file
from goldgate.runtime.scripts.processes import ensure_watchdog, kill_process_tree
from goldgate.runtime.scripts.worker import ScriptError, describe_exit_code

MAX_OUTPUT_BYTES = 32 * 2**20
_MAX_HASHED_FILE_BYTES = 4 * 2**20


class CommandResult(Struct, frozen=True):
    exit_code: int
    stdout: str
    stderr: str

    def __str__(self) -> str:
        outcome = describe_exit_code(self.exit_code) if self.exit_code else "printed only to stderr"
        output_tail = " ".join((self.stderr or self.stdout)[-500:].split())
        return f"the command {outcome}: {output_tail}" if output_tail else f"the command {outcome}"


class Command:
    """A parsed command line. Raises `ValidationError` if its program does not exist.

    `files` holds the content hash of each argument that is a file, and None for the others.
    """

    def __init__(self, line: str, directory: Path, env: Mapping[str, str]) -> None:
        try:
            self.arguments = words = shlex.split(line)
        except ValueError as error:
            raise ValidationError(f"the command cannot be split into words: {error}.") from None
        if not words:
            raise ValidationError("`exec:` names no command.", hint="Write `exec: python3 app.py`.")
        local_path = directory / words[0]
        track_file(local_path)
        program = None if "/" in words[0] else shutil.which(words[0], path=env.get("PATH"))
        program = program or shutil.which(str(local_path.absolute()))
        if not program:
            raise ValidationError(
                f"`{words[0]}` is not an executable file here or on PATH.", hint="Check its name and permissions."
            )
        self._program = program
        self._directory = directory
        self._env = env
        self.files = [hash_file(directory / word) for word in words]

    async def __call__(self, arguments: Sequence[str], stdin_text: str) -> CommandResult:
        """Run the command with the extra `arguments`.

        Raises OSError or ValueError if it cannot start, and `ScriptError` if it prints over `MAX_OUTPUT_BYTES`.
        """
        pipe = asyncio.subprocess.PIPE
        words = [self._program, *self.arguments[1:], *arguments]
        watchdog = ensure_watchdog()
        env = {**self._env, **watchdog.environment}
        process = await asyncio.create_subprocess_exec(
            *words, stdin=pipe, stdout=pipe, stderr=pipe, cwd=self._directory, env=env, start_new_session=True
        )
        watchdog.register_group(process.pid)
        assert process.stdin and process.stdout and process.stderr
        try:
            with contextlib.suppress(OSError, RuntimeError):  # The process may exit without reading stdin.
                process.stdin.write(stdin_text.encode())
                process.stdin.close()
            stdout, stderr = await asyncio.gather(_read_stream(process.stdout), _read_stream(process.stderr))
            return CommandResult(await process.wait(), stdout, stderr)
        except BaseException:
            kill_process_tree(process.pid, has_exited=process.returncode is not None)
            await process.wait()
            raise


def hash_file(path: Path) -> str | None:
    """Return the content hash of `path`, or None unless it is a readable file under 4 MB."""
    with contextlib.suppress(OSError):
        if path.is_file() and path.stat().st_size < _MAX_HASHED_FILE_BYTES:
            track_file(path)
            return sha256(path.read_bytes()).hexdigest()
    return None


async def _read_stream(stream: asyncio.StreamReader) -> str:
    data = bytearray()
    while chunk := await stream.read(2**16):
        data += chunk
        if len(data) > MAX_OUTPUT_BYTES:
            raise ScriptError(f"the command printed more than the limit of {MAX_OUTPUT_BYTES >> 20} MB")
    return data.decode(errors="replace")
