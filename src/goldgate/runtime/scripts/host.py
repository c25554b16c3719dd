"""Runs one suite's scripts."""

import copy
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from goldgate.core.errors import ValidationError
from goldgate.core.hashing import compute_hash
from goldgate.core.values import quote_value
from goldgate.runtime.scripts.code import CodeReference, Language
from goldgate.runtime.scripts.fingerprints import CodeFingerprints
from goldgate.runtime.scripts.pool import SharedWorkerPool, WorkerPool
from goldgate.runtime.scripts.worker import LOAD_TIMEOUT, MissingModuleError, ScriptError, WorkerConfig

_WORKER_DIRECTORY = Path(__file__).parent
_DEFAULT_MAX_WORKERS = 16
_MIN_NODE_VERSION = 26
_NODE_HINT = f"Install Node.js {_MIN_NODE_VERSION} or newer, or set GOLDGATE_NODE to its path."
_MISSING_MODULE_HINTS: dict[Language, str] = {
    "python": "Install it, or set GOLDGATE_PYTHON to the interpreter that has it.",
    "javascript": "Install or build it in this project.",
}


class Script:
    """A function that can be called with JSON arguments. Raises `ScriptError`."""

    def __init__(self, code: CodeReference, pool: WorkerPool | SharedWorkerPool) -> None:
        self.code = code
        self._pool = pool

    async def call_timed(self, arguments: list[Any], timeout: float) -> tuple[Any, float]:
        """Return the function's result and its duration in milliseconds."""
        return await self._pool.call(self.code, arguments, timeout)

    async def __call__(self, arguments: list[Any], timeout: float) -> Any:
        return (await self._pool.call(self.code, arguments, timeout))[0]

    async def load(self) -> None:
        """Import the function without calling it. Raises `ValidationError`."""
        try:
            await self._pool.call(self.code, None, 0.0)
        except ScriptError as error:
            hint = _MISSING_MODULE_HINTS[self.code.language] if isinstance(error, MissingModuleError) else None
            raise ValidationError(f"cannot load {self.code.label}: {error}.", hint=hint) from None


def _check_node_version(node: str, directory: Path, env: Mapping[str, str]) -> None:
    """Raise `ValidationError` unless the executable `node` reports `_MIN_NODE_VERSION` or newer.

    A version manager's shim selects the version from `directory` and `env`.
    """
    try:
        output = subprocess.check_output(
            [node, "--version"], cwd=directory, env=env, stdin=subprocess.DEVNULL, text=True, timeout=LOAD_TIMEOUT
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise ValidationError(f"cannot get the Node.js version: {error}.", hint=_NODE_HINT) from None
    version = re.search(r"^v(\d+)\.\S+", output, re.MULTILINE)
    if not version:
        raise ValidationError(
            f"`{node} --version` printed {quote_value(output)}, not a Node.js version.", hint=_NODE_HINT
        )
    if int(version[1]) < _MIN_NODE_VERSION:
        raise ValidationError(
            f"this is JavaScript, and {node} is Node.js {version[0]}, which is too old.", hint=_NODE_HINT
        )


class ScriptHost:
    """Owns the worker pools of one suite. Workers run in `directory` with `env`."""

    def __init__(self, directory: Path, env: Mapping[str, str], log_descriptor: int | None) -> None:
        self._directory = directory
        self._env = env
        self._log_descriptor = log_descriptor
        self.fingerprints = CodeFingerprints(directory, env)
        self._pools: dict[tuple[tuple[str, ...], str], WorkerPool | SharedWorkerPool] = {}
        self._commands: dict[tuple[Language, str | None], tuple[str, ...]] = {}
        self._env_hash = ""
        self._unlocated_scripts: list[Script] = []
        self._unloaded_scripts: list[tuple[Script, Callable[[ValidationError], Exception]]] = []
        self._scripts: dict[tuple[WorkerPool | SharedWorkerPool, str], Script] = {}

    def get_script(
        self, code: CodeReference, pool: str = "", workers: int = 0, interpreter: str | None = None
    ) -> Script:
        """Return the callable for `code`.

        All JavaScript shares one process. Python uses the named `pool` of size `workers`, or its directory's pool.
        Directories cannot share a Python worker, because `sys.modules` holds one module for each name.
        """
        if not pool:
            pool = str(code.path.parent if code.path else self._directory.absolute())
        command = self._get_command(code.language, interpreter)
        key = command, self._env_hash + (pool if code.language == "python" else "")
        if key not in self._pools:
            worker_config = WorkerConfig(command, self._directory, self._env, self._log_descriptor)
            if code.language == "python":
                self._pools[key] = WorkerPool(worker_config, workers or _DEFAULT_MAX_WORKERS, eager=bool(workers))
            else:
                self._pools[key] = SharedWorkerPool(worker_config, _DEFAULT_MAX_WORKERS)
        script_key = self._pools[key], code.key
        if script_key not in self._scripts:
            self._scripts[script_key] = Script(code, self._pools[key])
            self._unlocated_scripts.append(self._scripts[script_key])
        return self._scripts[script_key]

    def with_env(self, env: Mapping[str, str]) -> ScriptHost:
        """Return a view whose scripts run in separate processes with `env`."""
        view = copy.copy(self)
        view._env = env
        view._env_hash = compute_hash(dict(env))
        view._commands = {}  # `env` selects the interpreters.
        return view

    @property
    def versions(self) -> list[str]:
        return sorted({script.code.version for script in self._scripts.values()})

    def set_error_location(self, build_error: Callable[[ValidationError], Exception]) -> None:
        """Set `build_error`, which adds the location to a load error, for the scripts created since the last call."""
        if self._unlocated_scripts:
            self._unloaded_scripts += [(script, build_error) for script in self._unlocated_scripts]
            self._unlocated_scripts.clear()

    async def load(self) -> None:
        """Import each script, so that a missing function or package is reported before any call."""
        unloaded = self._unloaded_scripts.copy()
        self._unloaded_scripts.clear()
        for script, build_error in unloaded:
            try:
                await script.load()
            except ValidationError as error:
                raise build_error(error) from None

    def _get_command(self, language: Language, interpreter: str | None) -> tuple[str, ...]:
        if (language, interpreter) not in self._commands:
            command = self._build_python_command(interpreter) if language == "python" else self._build_node_command()
            self._commands[language, interpreter] = command
        return self._commands[language, interpreter]

    def _build_python_command(self, configured: str | None) -> tuple[str, ...]:
        configured = configured or self._env.get("GOLDGATE_PYTHON") or self._env.get("PROMPTFOO_PYTHON")
        if configured:
            executable = shutil.which(
                str(self._directory / configured) if "/" in configured else configured, path=self._env.get("PATH")
            )
            if not executable:
                raise ValidationError(
                    f"there is no Python at `{configured}`.", hint="Correct GOLDGATE_PYTHON or `pythonExecutable`."
                )
        else:
            virtual_env = self._env.get("VIRTUAL_ENV")
            executable = (virtual_env and shutil.which(f"{virtual_env}/bin/python")) or sys.executable
        return executable, str(_WORKER_DIRECTORY / "python_worker.py"), str(self._directory), str(Path.cwd())

    def _build_node_command(self) -> tuple[str, ...]:
        # Search Goldgate's virtual environment first, since Node.js may be installed in it.
        venv_directories = [str(Path(sys.executable).parent)] if sys.prefix != sys.base_prefix else []
        path = os.pathsep.join([*venv_directories, self._env.get("PATH", "")])
        node = shutil.which(self._env.get("GOLDGATE_NODE") or "node", path=path)
        if not node:
            raise ValidationError("this is JavaScript, which needs Node.js.", hint=_NODE_HINT)
        _check_node_version(node, self._directory, self._env)
        return node, "--no-warnings", str(_WORKER_DIRECTORY / "node_worker.mjs")

    async def close(self) -> None:
        for pool in self._pools.values():
            await pool.close()
        self.fingerprints.record_final_state()
