"""References to the user's code, in a file or inline."""

import ast
import re
import textwrap
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from goldgate.core.errors import ValidationError
from goldgate.core.file_tracking import track_file
from goldgate.core.hashing import compute_hash

Language = Literal["python", "javascript"]

_MAX_SCRIPT_BYTES = 256 * 2**20
_REFERENCE = re.compile(r"(?:file://)?(?P<file>.+\.(?P<suffix>py|[cm]?[jt]s))(?::(?P<name>[\w$.]+))?")


class CodeReference(Struct, frozen=True):
    language: Language
    key: str
    """Identifies the function within one run."""
    version: str
    """A hash of the source, the same on every machine. Imported files are not included."""
    label: str
    file: str | None = None
    name: str | None = None
    source: str | None = None
    parameters: tuple[str, ...] = ()
    role: Literal["provider", "tests", "hook"] | None = None
    """In JavaScript a provider may be a class, built with `options`, tests may be a plain list, and a hook
    may change its context without returning it."""
    options: Any = None

    @property
    def path(self) -> Path | None:
        """The script's file, or None for inline code and for a module imported by name."""
        return Path(self.file) if self.file and Path(self.file).is_absolute() else None


def is_script(reference: str) -> bool:
    return _REFERENCE.fullmatch(reference) is not None


def reference_file(reference: str, directory: Path, python_default: str) -> CodeReference:
    """Resolve `file://path[:function]` against `directory`. `python_default` is the default Python function."""
    match = _REFERENCE.fullmatch(reference)
    if not match:
        raise ValidationError(f"`{reference}` is not a script.", hint="Name a .py, .js, .mjs, .cjs or .ts file.")
    path = (directory / match["file"]).absolute()
    track_file(path)
    try:
        if path.stat().st_size > _MAX_SCRIPT_BYTES:
            raise ValidationError(
                f"{match['file']} is larger than the limit of {_MAX_SCRIPT_BYTES >> 20} MB.",
                hint="Move its data to a separate file.",
            )
        content_hash = sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise ValidationError(
            f"cannot read {match['file']}: {error.strerror}.", hint="Paths are relative to the suite."
        ) from None
    language: Language = "python" if match["suffix"] == "py" else "javascript"
    name = match["name"] or (python_default if language == "python" else None)
    return CodeReference(
        language=language,
        key=compute_hash(str(path), name),
        version=compute_hash(content_hash, name),
        label=reference.removeprefix("file://"),
        file=str(path),
        name=name,
    )


def reference_module(module: str, name: str) -> CodeReference:
    """Return a reference to the function `name` in the importable Python `module`."""
    key = compute_hash(module, name)
    return CodeReference(language="python", key=key, version=key, label=f"{module}:{name}", file=module, name=name)


def reference_inline_code(language: Language, source: str, parameters: tuple[str, ...]) -> CodeReference:
    """Return a reference to `source`, which is an expression or a function body with `return`."""
    key = compute_hash(language, source, parameters)
    if language == "python":
        source = _wrap_python_function(textwrap.dedent(source).strip(), parameters)
    return CodeReference(
        language=language, key=key, version=key, label="the inline code", source=source, parameters=parameters
    )


def _wrap_python_function(source: str, parameters: tuple[str, ...]) -> str:
    try:
        body = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        problem = f"line {getattr(error, 'lineno', 1)} of the Python code is not valid: {getattr(error, 'msg', error)}"
        raise ValidationError(
            f"{problem}.", hint="Write one expression, or several lines that end in `return`."
        ) from None
    if body and isinstance(body[-1], ast.Expr) and (len(body) == 1 or "\n" not in source):
        body[-1] = ast.Return(body[-1].value)
    function = ast.parse(f"def inline({', '.join(parameters)}): pass").body[0]
    assert isinstance(function, ast.FunctionDef)
    function.body = body or function.body
    return ast.unparse(function)
