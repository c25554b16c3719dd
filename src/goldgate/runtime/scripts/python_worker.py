"""Calls the user's Python functions, one JSON line in and one out.

It runs as a script under the user's interpreter, so it imports the standard library only.
"""

import importlib
import json
import os
import sys
import time
import traceback
import types
from pathlib import Path
from typing import Any

_UNLIMITED_ARGUMENTS = 99

_modules: dict[str, Any] = {}
_functions: dict[str, tuple[Any, int]] = {}
_loops: list[Any] = []


def _import_module(name: str) -> Any:
    if not name.endswith(".py"):
        return importlib.import_module(name)
    if name not in _modules:
        path = Path(name)
        if str(path.parent) not in sys.path:
            sys.path.insert(0, str(path.parent))
        module = types.ModuleType(path.stem if path.stem not in sys.stdlib_module_names else f"_{path.stem}")
        module.__file__ = name
        sys.modules.setdefault(module.__name__, module)
        # Compiled from source: cached bytecode can miss an edit made within the same second.
        exec(compile(path.read_bytes(), name, "exec", dont_inherit=True), module.__dict__)
        _modules[name] = module
    return _modules[name]


def _load_function(code: dict[str, Any]) -> tuple[Any, int]:
    """Return the function that `code` references, and its maximum number of positional arguments."""
    import inspect

    if code.get("source") is not None:
        namespace: dict[str, Any] = {"json": json, "math": __import__("math"), "re": __import__("re")}
        exec(compile(code["source"], "<inline>", "exec", dont_inherit=True), namespace)
        return namespace["inline"], _UNLIMITED_ARGUMENTS
    function = module = _import_module(code["file"])
    for name in code["name"].split("."):
        if not hasattr(function, name):
            function_names = [key for key, value in vars(module).items() if inspect.isfunction(value) and key[0] != "_"]
            raise LookupError(f"it has no function `{code['name']}`. It defines: {', '.join(function_names) or 'none'}")
        function = getattr(function, name)
    kinds = [parameter.kind.name for parameter in inspect.signature(function).parameters.values()]
    return function, _UNLIMITED_ARGUMENTS if "VAR_POSITIONAL" in kinds else sum(
        kind.startswith("POSITIONAL") for kind in kinds
    )


def _handle_request(request: dict[str, Any]) -> dict[str, Any]:
    if "code" in request:
        _functions[request["key"]] = _load_function(request["code"])
        return {}
    function, max_arguments = _functions[request["key"]]
    start_time = time.perf_counter()
    value = function(*request["arguments"][:max_arguments])
    if hasattr(value, "__await__"):
        if not _loops:  # All calls share one loop, because an async client is bound to its loop.
            _loops.append(__import__("asyncio").new_event_loop())
        value = _loops[0].run_until_complete(value)
    return {"value": value, "ms": (time.perf_counter() - start_time) * 1000}


def _convert_to_builtin(value: Any) -> Any:
    import dataclasses

    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, types.GeneratorType):
        return list(value)
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"it returned a {type(value).__name__}, which is neither text nor JSON")


def _describe_error(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    user_frames = [
        frame for frame in frames if frame.filename[0] != "<" and not frame.filename.startswith(sys.base_prefix)
    ]
    user_frames = [frame for frame in user_frames if "site-packages" not in frame.filename]
    if isinstance(error, LookupError) and not frames:
        return str(error)
    location = f" ({Path(user_frames[-1].filename).name}:{user_frames[-1].lineno})" if user_frames else ""
    return f"{type(error).__name__}: {error}{location}"


def main() -> None:
    # The protocol uses its own socket, so that the user's code can use stdin and stdout.
    channel = int(os.environ.pop("GOLDGATE_CHANNEL"))
    os.set_inheritable(channel, False)  # noqa: FBT003 - positional-only
    requests = os.fdopen(channel, "rb")
    responses = os.fdopen(os.dup(channel), "wb")
    sys.path[:] = [*sys.argv[1:], *(entry for entry in sys.path if entry != str(Path(__file__).parent))]
    del sys.argv[1:]
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_convert_to_builtin).encode
    for line in requests:
        request = json.loads(line)
        try:
            response = encode({"id": request["id"], **_handle_request(request)})
        except BaseException as error:
            error_kind = "missing_module" if isinstance(error, ModuleNotFoundError) else None
            response = encode({"id": request["id"], "error": _describe_error(error), "error_kind": error_kind})
        responses.write(response.encode(errors="replace") + b"\n")
        responses.flush()


if __name__ == "__main__":
    main()
