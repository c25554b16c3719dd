"""The fingerprints of one suite's scripts and functions, fixed for the duration of a run."""

import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from goldgate.core.directories import list_checkout_ancestors
from goldgate.core.hashing import compute_hash
from goldgate.runtime.scripts.code import CodeReference, is_script

if TYPE_CHECKING:
    from goldgate.runtime.fingerprints.functions import FunctionHasher
    from goldgate.runtime.fingerprints.python_imports import PythonImportResolver

# Maps the hash of a function's state after a run to the fingerprint that it had before that run.
_fingerprints_by_state: dict[str, str] = {}


def _create_hasher() -> FunctionHasher:
    from goldgate.runtime.fingerprints.functions import FunctionHasher

    return FunctionHasher()


class CodeFingerprints:
    """Imports `runtime.fingerprints` on first use, since most suites have no script or function."""

    def __init__(self, directory: Path, env: Mapping[str, str]) -> None:
        self._directory = directory
        self._env = env
        self._script_hashes: dict[str, str] = {}
        self._inline_hashes: dict[str, list[str]] = {}
        self._functions: dict[int, tuple[Callable[..., Any], str]] = {}
        self._hasher: FunctionHasher | None = None

    def hash_script(self, code: CodeReference) -> str:
        """Hash a script and the project files that it imports. With no such import, this is `code.version`."""
        if code.key not in self._script_hashes:
            import_hashes = self.hash_imports([code.path] if code.path else [])
            self._script_hashes[code.key] = compute_hash(code.version, import_hashes) if import_hashes else code.version
        return self._script_hashes[code.key]

    def hash_imports(self, paths: Sequence[Path], import_root: Path | None = None) -> list[str]:
        """Return a hash for each project file, other than `paths`, that the scripts among `paths` import.

        Python imports are resolved from `import_root` first, which defaults to each script's directory.
        """
        if not paths:
            return []
        from goldgate.runtime.fingerprints.files import hash_import_graph
        from goldgate.runtime.fingerprints.javascript_imports import find_javascript_imports

        hashes: dict[Path, str] = {}
        for path in paths:
            if path.resolve() in hashes:
                continue
            if path.suffix == ".py":
                hashes |= hash_import_graph([path], self._create_resolver(import_root or path.parent).find_imports)
            elif is_script(path.name):
                hashes |= hash_import_graph([path], find_javascript_imports)
        excluded_paths = {path.resolve() for path in paths}
        return [file_hash for path, file_hash in hashes.items() if path not in excluded_paths]

    def hash_inline_imports(self, source: str) -> list[str]:
        """Return a hash for each project file that the inline Python `source` imports."""
        if "import" not in source:
            return []
        if source not in self._inline_hashes:
            from goldgate.runtime.fingerprints.files import hash_import_graph
            from goldgate.runtime.fingerprints.python_imports import parse_python

            resolver = self._create_resolver(self._directory)
            paths = resolver.find_tree_imports(parse_python(textwrap.dedent(source).strip()), self._directory)
            self._inline_hashes[source] = list(hash_import_graph(paths, resolver.find_imports).values())
        return self._inline_hashes[source]

    def _create_resolver(self, script_directory: Path) -> PythonImportResolver:
        """Search where a worker does, and then where an editable install of the project would point."""
        from goldgate.runtime.fingerprints.python_imports import PythonImportResolver

        python_path = [self._directory / entry for entry in self._env.get("PYTHONPATH", "").split(os.pathsep) if entry]
        search_path = [script_directory, self._directory, Path.cwd(), *python_path]
        for directory in (*list_checkout_ancestors(self._directory), Path.cwd()):
            if (directory / "pyproject.toml").is_file() or (directory / "setup.py").is_file():
                search_path += [directory, directory / "src"]
        return PythonImportResolver(search_path)

    def hash_function(self, function: Callable[..., Any]) -> str:
        """Hash `function` and its bound values, except for changes that were made to them during an earlier run."""
        if id(function) not in self._functions:
            self._hasher = self._hasher or _create_hasher()
            state_hash = self._hasher.hash_function(function)
            self._functions[id(function)] = function, _fingerprints_by_state.setdefault(state_hash, state_hash)
        return self._functions[id(function)][1]

    def record_final_state(self) -> None:
        """Record each function's state after the run, so that a counter or cache keeps its fingerprint."""
        if not self._functions:
            return
        hasher = _create_hasher()
        for function, fingerprint in self._functions.values():
            _fingerprints_by_state.setdefault(hasher.hash_function(function), fingerprint)
