"""User expressions that transform a value, such as `transformResponse`."""

import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from msgspec import Struct

from goldgate.core.hashing import compute_hash
from goldgate.core.records import Output, Request
from goldgate.core.values import quote_value
from goldgate.runtime.scripts.code import reference_file, reference_inline_code
from goldgate.runtime.scripts.context import build_transform_context
from goldgate.runtime.scripts.host import ScriptHost
from goldgate.runtime.scripts.worker import ScriptError

_ACCESSOR = re.compile(r"""\??\.([A-Za-z_$][\w$]*)|(?:\?\.)?\[(?:(\d+)|'([^'\\]*)'|"([^"\\]*)")\]""")
_PROPERTY_PATH = re.compile(rf"(\w+)((?:{_ACCESSOR.pattern})*);?")


class Expression(Struct, frozen=True):
    call: Callable[[list[Any]], Awaitable[Any]]
    """Evaluates the expression with a value for each parameter. Raises `ScriptError`."""
    version: str

    async def transform(self, request: Request, output: Output) -> Any:
        """Apply the expression to `output`, as the `transform` of a provider, a test or a check."""
        value = await self.call([output.value, build_transform_context(request, output)])
        if value is None:
            raise ScriptError("it returned nothing")
        return value


def compile_expression(
    source: str, parameters: tuple[str, ...], scripts: ScriptHost, directory: Path, timeout: float
) -> Expression:
    """Compile a `file://` function or inline JavaScript, with `timeout` seconds for each call.

    A property path such as `json.choices[0].text` is evaluated without Node.js.
    """
    source = source.strip()
    path = _PROPERTY_PATH.fullmatch(source)
    if path and path[1] in parameters:
        keys = [name or single or double or int(index) for name, index, single, double in _ACCESSOR.findall(path[2])]
        argument_index = parameters.index(path[1])

        async def evaluate_path(arguments: list[Any]) -> Any:
            return _resolve_path(arguments[argument_index], keys, source)

        return Expression(evaluate_path, compute_hash(source))
    if source.startswith("file://"):
        code = reference_file(source, directory, "get_transform")
    else:
        code = reference_inline_code("javascript", source, parameters)
    script = scripts.get_script(code)
    return Expression(lambda arguments: script(arguments, timeout), scripts.fingerprints.hash_script(code))


def _resolve_path(root: Any, keys: list[str | int], source: str) -> Any:
    value = root
    for key in keys:
        if isinstance(value, dict) and str(key) in value:
            value = value[str(key)]
        elif isinstance(value, list | str) and key == "length":
            value = len(value) if isinstance(value, list) else len(value.encode("utf-16-le")) // 2
        elif isinstance(value, list | str) and isinstance(key, int) and key < len(value):
            value = value[key]
        else:
            raise ScriptError(f"`{source}` finds nothing in {quote_value(root, 200)}")
    return value
