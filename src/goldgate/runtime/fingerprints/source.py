"""Hashes of Python code that ignore comments, docstrings, formatting, position and the Python version."""

import __future__

import ast
import inspect
import sys
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from tokenize import TokenError
from types import CodeType
from typing import Any

from goldgate.core.hashing import compute_hash

_FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_IGNORED_FIELDS = "ctx", "kind", "type_comment"


@dataclass(frozen=True, slots=True)
class FunctionSource:
    hash: str
    node: ast.AST | None
    """None if the source is unavailable. `hash` then covers the bytecode, and depends on the Python version."""


def hash_syntax_tree(tree: ast.AST) -> str:
    """Hash `tree`. Unset fields are omitted, because new Python versions add fields to existing nodes."""
    nodes = [tree]
    encoded_nodes = []
    for node in nodes:  # Breadth first: a long chain of operators would exceed the recursion limit.
        fields = {name: value for name, value in ast.iter_fields(node) if value and name not in _IGNORED_FIELDS}
        if isinstance(node, ast.Constant):
            fields = {"value": node.value}
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and ast.get_docstring(node):
            fields["body"] = node.body[1:]
        encoded_fields: dict[str, list[str | None]] = {}
        for name, value in sorted(fields.items()):
            items = value if isinstance(value, list) else [value]
            nodes += [item for item in items if isinstance(item, ast.AST)]
            encoded_fields[name] = [None if isinstance(item, ast.AST) else ascii(item) for item in items]
        encoded_nodes.append([type(node).__name__, encoded_fields])
    return compute_hash(encoded_nodes)


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and every code object nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


@lru_cache(1024)
def parse_class_source(cls: type) -> ast.ClassDef | None:
    """Return the definition of `cls`, or None if its source is unavailable."""
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    except OSError, TypeError, SyntaxError, TokenError:
        return None
    return next((node for node in statements if isinstance(node, ast.ClassDef)), None)


def get_function_source(code: CodeType) -> FunctionSource:
    return _load_function_source(id(code), code)


@lru_cache(4096)
def _load_function_source(code_id: int, code: CodeType) -> FunctionSource:
    """Load the source of `code`.

    `code_id` is in the cache key because equal code objects can have different decorators and defaults.
    """
    try:
        lines, _ = inspect.findsource(code)
        with warnings.catch_warnings(action="ignore"):
            node = _find_function_node(code, "".join(lines))
    except OSError, SyntaxError, ValueError, RecursionError:
        node = None
    if node is None:
        return FunctionSource(compute_hash(sys.implementation.cache_tag, _encode_bytecode(code)), node=None)
    return FunctionSource(hash_syntax_tree(node), node)


@lru_cache(32)
def _parse_module(source: str) -> ast.Module:
    return ast.parse(source)


def _find_function_node(code: CodeType, source: str) -> ast.AST | None:
    """Return the node that compiles to `code`, or None if `source` was edited after `code` was loaded."""
    module = _parse_module(source)
    future_flag = code.co_flags & __future__.annotations.compiler_flag
    flags = future_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    for statement in module.body:
        if not _get_first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0):
            continue
        # A notebook cell is compiled one statement at a time, and a module whole. Their bytecode can differ.
        if (
            _has_rewritten_asserts(code)
            or code in _compile_statements((statement,), flags)
            or code in _compile_statements(tuple(module.body), flags)
        ):
            candidates = [
                node for node in _index_functions(statement).get(code.co_firstlineno, ()) if _is_definition(node, code)
            ]
            if candidates:
                return candidates[-1]  # The innermost, if lambdas are nested.
    return None


def _is_definition(node: _FunctionNode, code: CodeType) -> bool:
    """Return whether `node`, which starts on the first line of `code`, can be its definition."""
    if not isinstance(node, ast.Lambda):
        return node.name == code.co_name
    start = node.body.lineno, node.body.col_offset
    end = node.body.end_lineno or 0, node.body.end_col_offset or 0
    # Instructions that the compiler adds have an empty span, or the span of the whole lambda.
    lambda_span = node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
    spans = [
        ((line or 0, column or 0), (end_line or 0, end_column or 0))
        for line, end_line, column, end_column in set(code.co_positions()) - {lambda_span}
        if (line, column) != (end_line, end_column)
    ]
    is_contained = all(start <= span_start and span_end <= end for span_start, span_end in spans)
    return code.co_name == "<lambda>" and bool(spans) and is_contained


def _has_rewritten_asserts(code: CodeType) -> bool:
    """Return whether pytest rewrote `assert` in `code`, which then differs from what its source compiles to."""
    return any("@pytest_ar" in nested_code.co_names for nested_code in walk_code(code))


def _get_first_line(node: Any) -> int:
    return int(min(item.lineno for item in [node, *getattr(node, "decorator_list", ())]))


@lru_cache(64)
def _compile_statements(statements: tuple[ast.stmt, ...], flags: int) -> set[CodeType]:
    module = ast.Module(list(statements), type_ignores=[])
    return set(walk_code(compile(module, "<fingerprint>", "exec", flags, dont_inherit=True)))


@lru_cache(64)
def _index_functions(statement: ast.stmt) -> dict[int, list[_FunctionNode]]:
    """Return the functions in `statement` by their first line, outermost first."""
    functions: dict[int, list[_FunctionNode]] = {}
    for node in ast.walk(statement):
        if isinstance(node, _FunctionNode):
            functions.setdefault(_get_first_line(node), []).append(node)
    return functions


def _encode_bytecode(value: Any) -> Any:
    if isinstance(value, CodeType):
        signature = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags
        names = value.co_names, value.co_varnames, value.co_freevars
        return value.co_code, value.co_exceptiontable, signature, names, list(map(_encode_bytecode, value.co_consts))
    return sorted(map(ascii, value)) if isinstance(value, frozenset) else ascii(value)
