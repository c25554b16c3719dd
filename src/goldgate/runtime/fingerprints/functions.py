"""Hashes a Python callable: its source, and the values and helpers that it is bound to or reads."""

import ast
import dataclasses
import dis
import functools
import inspect
import os
import re
import sys
import typing
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterable
from enum import Enum
from hashlib import sha256
from pathlib import Path, PurePath
from string import Template
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from goldgate.core.credentials import is_secret_name
from goldgate.core.directories import list_checkout_ancestors
from goldgate.core.hashing import compute_hash
from goldgate.runtime.fingerprints.files import hash_import_graph
from goldgate.runtime.fingerprints.python_imports import PythonImportResolver
from goldgate.runtime.fingerprints.source import get_function_source, hash_syntax_tree, parse_class_source, walk_code

_STANDARD_LIBRARY_PREFIXES = str(Path(ast.__file__).parent) + os.sep, "<frozen "
_GOLDGATE_PREFIX = str(Path(__file__).parents[2]) + os.sep
_INSTALLED_PATH = re.compile(r"/(?:site|dist)-packages/[^/]+")
_RESERVED_NAME = re.compile(r"_\w+_")
_RECORD_MARKERS = "__dataclass_fields__", "__attrs_attrs__", "__struct_fields__", "__pydantic_fields__"
_DICT_VIEW_TYPES: Any = type({}.keys()) | type({}.values()) | type({}.items())
_MIN_SECRET_LENGTH = 8
# A resource is a library's object whose state belongs to one process: a client, a lock, a logger, the environment.
_RESOURCE_METHODS = "close", "aclose", "acquire", "__enter__", "__aenter__"
_RESOURCE_CLASS_NAME = re.compile(r"(Client|Session|Connection|Pool|Credentials|Limiter|Cache|Tracer|Logger)$")
_RESOURCE_PACKAGES = frozenset(
    ["os", "logging", "threading", "asyncio", "concurrent", "queue", "weakref", "_weakrefset", "_pytest"]
)
_VOLATILE_ATTRIBUTE = re.compile(r"_\w*(cache|hash|uptodate|mtime|pid)\w*")


class FunctionHasher:
    """Hashes callables at one point in time. Data that several of them share is traversed once."""

    def __init__(self) -> None:
        self._traversals: dict[str, _Traversal] = {}

    def hash_function(self, function: Callable[..., Any]) -> str:
        filename = _find_filename(function)
        if filename not in self._traversals:
            self._traversals[filename] = _Traversal(filename)
        return self._traversals[filename].hash_root(function)


def _find_filename(function: Any) -> str:
    """Return the file that defines `function`, under any partials and decorators."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function) if inspect.isroutine(function) else type(function).__call__
    return str(getattr(getattr(function, "__code__", None), "co_filename", "<unknown>"))


class _Traversal:
    """Hashes the object graphs of the callables that `filename` defines."""

    def __init__(self, filename: str) -> None:
        installed_path = _INSTALLED_PATH.search(filename)
        self._own_package = installed_path and installed_path[0]
        self._project_prefix = str(list_checkout_ancestors(Path(filename).parent)[-1])
        self._secrets = {
            value for name, value in os.environ.items() if is_secret_name(name) and len(value) >= _MIN_SECRET_LENGTH
        }
        # Entries hold their object, so that its id is not reused.
        self._acyclic_hashes: dict[int, tuple[Any, str]] = {}
        self._cyclic_hashes: dict[int, tuple[Any, str]] = {}
        self._cycle_count = 0
        self._depth = 0

    def hash_root(self, function: Callable[..., Any]) -> str:
        self._cyclic_hashes = {}  # The hash of an object in a cycle depends on where the cycle was entered.
        self._depth = 0
        try:
            return self._hash_value(function)
        except RecursionError:  # Too deep to compare, so it must not look unchanged.
            return os.urandom(8).hex()

    def _hash_value(self, value: Any) -> str:
        if type(value) in (type(None), bool, float):
            return repr(value)
        if type(value) is int:
            return hex(value)
        if type(value) is str:
            return self._encode_text(value)
        key = id(value)
        if key in self._acyclic_hashes:
            return self._acyclic_hashes[key][1]
        if key in self._cyclic_hashes:
            self._cycle_count += 1
            return self._cyclic_hashes[key][1]
        initial_cycle_count = self._cycle_count
        self._cyclic_hashes[key] = value, f"cycle {self._depth}"
        self._depth += 1
        try:
            result = compute_hash(self._describe_value(value))
        except RecursionError:
            raise
        except Exception:  # A proxy or a closed resource can raise on inspection. It has no JSON form.
            result = compute_hash(type(value).__qualname__)
        self._depth -= 1
        hashes = self._acyclic_hashes if self._cycle_count == initial_cycle_count else self._cyclic_hashes
        hashes[key] = value, result
        return result

    def _encode_text(self, text: str) -> str:
        """Encode `text` without credentials or the checkout path, which differ between machines."""
        if text in self._secrets:
            return "secret"
        if text == self._project_prefix or text.startswith(self._project_prefix + os.sep):
            return "project " + ascii(text.removeprefix(self._project_prefix))
        return ascii(text)

    def _hash_items(self, items: Iterable[tuple[Any, Any]]) -> list[tuple[str, str]]:
        keyed_values = sorted(((self._hash_value(key), value) for key, value in list(items)), key=lambda item: item[0])
        return [(key, self._hash_value(value)) for key, value in keyed_values]

    def _hash_ordered_items(self, items: Iterable[tuple[Any, Any]]) -> list[tuple[str, str]]:
        """Hash the items of a mapping in iteration order, which code can depend on."""
        return [(self._hash_value(key), self._hash_value(value)) for key, value in list(items)]

    def _is_user_file(self, filename: str) -> bool:
        if filename.startswith(_GOLDGATE_PREFIX):
            return False
        installed_path = _INSTALLED_PATH.search(filename)
        if installed_path:
            return installed_path[0] == self._own_package
        return not filename.startswith(_STANDARD_LIBRARY_PREFIXES)

    def _is_user_module(self, name: str) -> bool:
        filename = getattr(sys.modules.get(name), "__file__", None)
        return self._is_user_file(filename) if filename else name.partition(".")[0] not in sys.stdlib_module_names

    def _is_user_class(self, cls: type) -> bool:
        if cls.__module__ == "builtins":  # Also the module of a class that `exec` defined.
            return "__firstlineno__" in vars(cls)
        return self._is_user_module(str(cls.__module__))

    def _describe_value(self, value: Any) -> Any:
        """Return JSON data that identifies `value`, with its parts replaced by their hashes."""
        cls = type(value)
        if cls is list or cls is tuple:  # Plain data comes first, because a bound data set can be large.
            return cls.__name__, [self._hash_value(item) for item in list(value)]
        if cls is dict:
            return cls.__name__, self._hash_ordered_items(value.items())
        if cls is FunctionType:
            return self._describe_function(value)
        if issubclass(cls, type):
            return self._describe_class(value)
        if issubclass(cls, ModuleType):
            return self._describe_module(value, used_names=None)
        if issubclass(cls, functools.partial | functools.partialmethod):
            return (
                "partial",
                self._hash_value(value.func),
                self._hash_value(value.args),
                self._hash_value(value.keywords),
            )
        if issubclass(cls, MethodType | BuiltinMethodType | MethodWrapperType):
            method = self._hash_value(value.__func__) if cls is MethodType else value.__qualname__
            instance = value.__self__
            if instance is None or isinstance(instance, ModuleType):
                return _get_package_name(value), method
            attributes = {} if self._is_resource(instance) else _get_attributes(instance)
            return method, self._hash_value(instance), self._hash_items(attributes.items())
        if issubclass(cls, staticmethod | classmethod):
            return cls.__name__, self._hash_value(value.__func__)
        if issubclass(cls, property):
            return "property", self._hash_value(value.fget), self._hash_value(value.fset)
        if issubclass(cls, functools.cached_property):
            return "property", self._hash_value(value.func)
        if issubclass(cls, Enum):
            return self._hash_value(cls), value.name, self._hash_value(value.value)
        is_record = issubclass(cls, SimpleNamespace | Template) or any(hasattr(cls, name) for name in _RECORD_MARKERS)
        content = self._describe_content(value)
        if is_record or callable(value) or self._is_user_class(cls):
            attributes = _get_attributes(value)
        else:
            attributes = self._get_library_state(value) if content is None else {}
        return self._hash_value(cls), content, self._hash_items(attributes.items())

    def _is_resource(self, value: Any) -> bool:
        cls = type(value)
        if issubclass(cls, PurePath | type) or self._is_user_class(cls):
            return False
        return (
            _get_package_name(cls) in _RESOURCE_PACKAGES
            or bool(_RESOURCE_CLASS_NAME.search(cls.__name__))
            or any(hasattr(cls, name) for name in _RESOURCE_METHODS)
        )

    def _get_library_state(self, value: Any) -> dict[str, Any]:
        """Return the attributes of a library's object, or {} if it is a resource or wraps one."""
        if self._is_resource(value):
            return {}
        attributes = {
            name: attribute
            for name, attribute in _get_attributes(value).items()
            if not _VOLATILE_ATTRIBUTE.fullmatch(name)
            and not isinstance(getattr(type(value), name, None), functools.cached_property)
        }
        resources = [attribute for attribute in attributes.values() if self._is_resource(attribute)]
        # A cache or a logger does not make its owner a client.
        is_wrapper = any(not type(resource).__name__.endswith(("Cache", "Logger")) for resource in resources)
        return {} if is_wrapper else attributes

    def _describe_content(self, value: Any) -> Any:
        """Return the data of a container or value type, or None for any other object."""
        cls = type(value)
        if issubclass(cls, list | tuple | deque | UserList | _DICT_VIEW_TYPES):
            return [self._hash_value(item) for item in list(value)]
        if issubclass(cls, dict | MappingProxyType | UserDict | ChainMap):
            default_factory = getattr(cls, "default_factory", None) and value.default_factory
            return self._hash_ordered_items(value.items()), self._hash_value(default_factory)
        if issubclass(cls, set | frozenset):
            return sorted(self._hash_value(item) for item in list(value))
        if issubclass(cls, bytes | bytearray):
            return sha256(value).hexdigest()
        if issubclass(cls, PurePath | str):
            return self._encode_text(str(value))
        if issubclass(cls, int | float):
            return repr(value)
        if cls.__name__ == "Pattern" and hasattr(cls, "flags"):  # `re` or `regex`, whose repr is truncated.
            return self._hash_value(value.pattern), value.flags
        if typing.get_origin(value) is not None:
            return self._hash_value(typing.get_origin(value)), self._hash_value(typing.get_args(value))
        if _get_package_name(cls) == "argparse":  # Matched by name, to keep these libraries out of start-up.
            return self._hash_value(vars(value))
        if _get_package_name(cls) == "pandas" and hasattr(cls, "to_dict"):
            return self._hash_value(value.to_dict())
        if _get_package_name(cls) == "numpy" and hasattr(cls, "tobytes"):
            content = value.tolist() if value.dtype.hasobject else value.tobytes()
            return value.shape, str(value.dtype), self._hash_value(content)
        if cls.__dictoffset__ == 0 and not self._is_user_class(cls):  # Decimal, datetime, range, itemgetter, ...
            text = repr(value)
            return None if " at 0x" in text else ascii(text)
        return None

    def _describe_function(self, function: FunctionType) -> Any:
        code = function.__code__
        bound_values = dict(function.__kwdefaults__ or {})
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                bound_values[name] = cell.cell_contents
            except ValueError:  # The variable is not assigned yet.
                continue
        if not self._is_user_file(code.co_filename):
            # A library's closure holds the arguments of a decorator or factory, and the function that it wraps.
            name = get_function_source(code).hash if code.co_name == "<lambda>" else code.co_qualname
            package_name = str(function.__globals__.get("__name__")).partition(".")[0]
            closure = {key: bound_values[key] for key in code.co_freevars if key in bound_values}
            return (
                package_name,
                name,
                self._hash_items(closure.items()),
                self._hash_value(vars(function).get("__wrapped__")),
            )
        source = get_function_source(code)
        global_names, used_names = _list_names(code)
        bound_values |= {name: function.__globals__[name] for name in global_names if name in function.__globals__}
        reads_docstrings = not used_names.isdisjoint(["__doc__", "getdoc"])
        return (
            source.hash,
            [(name, self._hash_binding(bound_values[name], used_names)) for name in sorted(bound_values)],
            [self._hash_value(inspect.getdoc(bound_values[name])) for name in sorted(bound_values) if reads_docstrings],
            self._hash_value(function.__defaults__),
            self._hash_items(_get_attributes(function).items()),
            _hash_local_imports(source.node, Path(code.co_filename).parent) if source.node else [],
        )

    def _hash_binding(self, value: Any, used_names: frozenset[str]) -> Any:
        if issubclass(type(value), ModuleType) and used_names.isdisjoint(["getattr", "vars"]):
            return self._describe_module(value, used_names)
        return self._hash_value(value)

    def _describe_module(self, module: ModuleType, used_names: frozenset[str] | None) -> Any:
        """Describe a user's module by its attributes in `used_names`, or by all if that is None."""
        if not self._is_user_module(module.__name__):
            return module.__name__.partition(".")[0]
        attributes = _get_attributes(module)
        if used_names is None or used_names.isdisjoint(attributes):
            return self._hash_items(attributes.items())
        names = sorted(used_names.intersection(attributes))
        return [(name, self._hash_binding(attributes[name], used_names - {name})) for name in names]

    def _describe_class(self, cls: type) -> Any:
        if not self._is_user_class(cls):
            return _get_package_name(cls), cls.__qualname__
        members = {name: member for name, member in list(vars(cls).items()) if self._is_user_member(cls, name, member)}
        # Field declarations are only in the source, and can name constants and other classes.
        node = parse_class_source(cls)
        module_values = getattr(sys.modules.get(cls.__module__), "__dict__", {})
        fields = [item for item in node.body if isinstance(item, ast.AnnAssign)] if node else []
        names = {item.id for field in fields for item in ast.walk(field) if isinstance(item, ast.Name)}
        return (
            cls.__name__,
            node and hash_syntax_tree(node),
            [self._hash_value(base) for base in cls.__bases__],
            self._hash_items(members.items()),
            self._hash_items((name, module_values[name]) for name in names if name in module_values),
        )

    def _is_user_member(self, cls: type, name: str, member: Any) -> bool:
        """Exclude what Python and libraries generate, such as a dataclass's `__init__`. It varies by version."""
        if not _RESERVED_NAME.fullmatch(name) or name == "__call__":
            return True
        code = getattr(member, "__code__", None) if inspect.isroutine(member) else None
        return code is not None and code.co_qualname == f"{cls.__qualname__}.{name}"


def _get_package_name(value: Any) -> str:
    """Return the top-level package, since libraries move their classes between private modules."""
    return str(value.__module__).partition(".")[0]


def _get_attributes(instance: Any) -> dict[str, Any]:
    """Return the `__dict__` and slot values of `instance`, without running its properties."""
    attributes: dict[str, Any] = {}
    if issubclass(type(instance), type):
        return attributes
    for cls in type(instance).__mro__:
        if "__slots__" in vars(cls) or dataclasses.is_dataclass(cls):
            for name, member in vars(cls).items():
                if inspect.ismemberdescriptor(member) and hasattr(instance, name):
                    attributes[name] = member.__get__(instance)
    if type(instance).__dictoffset__:
        attributes |= vars(instance)
    return {name: value for name, value in attributes.items() if name == "__wrapped__" or not _is_internal(name)}


def _is_internal(name: str) -> bool:
    """Return whether `name` belongs to Python, as `__file__` does, or to pytest, as `@pytest_ar` does."""
    return not name.isidentifier() or (name.startswith("__") and name.endswith("__"))


@functools.lru_cache(4096)
def _list_names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """Return the global names that `code` reads, and those together with its attribute names."""
    nested_codes = list(walk_code(code))
    global_names = frozenset(
        instruction.argval
        for nested_code in nested_codes
        for instruction in dis.get_instructions(nested_code)
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and not _is_internal(instruction.argval)
    )
    return global_names, frozenset(name for nested_code in nested_codes for name in nested_code.co_names)


def _hash_local_imports(node: ast.AST, directory: Path) -> list[str]:
    """Hash the project files that a function imports in its body, which may not be loaded yet."""
    if not any(isinstance(item, ast.Import | ast.ImportFrom) for item in ast.walk(node)):
        return []
    resolver = PythonImportResolver([Path(entry) for entry in sys.path])
    return list(hash_import_graph(resolver.find_tree_imports(node, directory), resolver.find_imports).values())
