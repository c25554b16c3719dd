"""Finds the project's files that Python code imports, without running it."""

import ast
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

_DYNAMIC_IMPORTS = "import_module", "__import__"
_MAX_PARENT_DEPTH = 4


def parse_python(source: str | bytes) -> ast.AST:
    """Return an empty module for invalid `source`. The worker that loads it reports the error."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return ast.Module([], type_ignores=[])


class PythonImportResolver:
    """Resolves imports against `search_path`, less the directories that hold installed packages."""

    def __init__(self, search_path: Sequence[Path]) -> None:
        self._search_path = _filter_project_directories(search_path)

    def find_imports(self, path: Path, source: bytes) -> list[Path]:
        return self.find_tree_imports(parse_python(source), path.parent)

    def find_tree_imports(self, tree: ast.AST, directory: Path) -> list[Path]:
        """Return the files that `tree`, which is code in `directory`, imports directly."""
        added_directories = _filter_project_directories(list(_find_sys_path_additions(tree, directory)))
        self._search_path = list(dict.fromkeys([*self._search_path, *added_directories]))
        files: list[Path] = []
        for level, name in _list_imports(tree):
            parts = [part for part in name.split(".") if part]
            if level:
                package_directory = directory.joinpath(*[".."] * (level - 1))
                files += _resolve_module(package_directory, parts or ["__init__"])
            elif parts and parts[0] != "goldgate":
                # A directory without __init__.py cannot shadow the standard library.
                is_standard = parts[0] in sys.stdlib_module_names
                matches = (
                    _resolve_module(root, parts)
                    for root in self._search_path
                    if not is_standard or _resolve_module(root, parts[:1])
                )
                files += next(filter(None, matches), [])
        return files


def _filter_project_directories(directories: Sequence[Path]) -> list[Path]:
    return [
        directory.resolve()
        for directory in directories
        if not directory.is_relative_to(Path(ast.__file__).parent) and not any(directory.glob("*.dist-info"))
    ]


def _list_imports(tree: ast.AST) -> Iterator[tuple[int, str]]:
    """Yield the relative level and the dotted name of everything imported, in functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.level, node.module or ""
            yield from ((node.level, f"{node.module or ''}.{alias.name}") for alias in node.names)
        elif isinstance(node, ast.Call) and node.args and _get_called_name(node) in _DYNAMIC_IMPORTS:
            for name in _list_strings(node.args[0]):
                yield len(name) - len(name.lstrip(".")), name


def _get_called_name(call: ast.Call) -> str | None:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", None)


def _resolve_module(directory: Path, parts: Sequence[str]) -> list[Path]:
    """Return the files that importing `parts` from `directory` runs: each package's __init__.py, then the module."""
    files = []
    for part in parts:
        if not part.isidentifier():
            break
        if (directory / part / "__init__.py").is_file():
            files.append(directory / part / "__init__.py")
        elif (directory / f"{part}.py").is_file():
            return [*files, directory / f"{part}.py"]
        directory /= part
    return files


def _find_sys_path_additions(tree: ast.AST, directory: Path) -> Iterator[Path]:
    """Yield the directories that `sys.path.insert(...)` or `sys.path.append(...)` may add.

    The argument is not evaluated. Its string literals are joined to `directory` and to each near parent.
    """
    assigned_values = {
        target.id: node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    for node in ast.walk(tree):
        if not (isinstance(node, ast.Call) and node.args and _get_called_name(node) in ("insert", "append")):
            continue
        if ast.unparse(node.func).startswith("sys.path."):
            names = [item.id for item in ast.walk(node.args[-1]) if isinstance(item, ast.Name)]
            expressions = [*(assigned_values[name] for name in names if name in assigned_values), node.args[-1]]
            segments = [segment for expression in expressions for segment in _list_strings(expression)]
            for base in (directory, *directory.parents[:_MAX_PARENT_DEPTH]):
                yield base.joinpath(*segments)


def _list_strings(tree: ast.AST) -> list[str]:
    """Return the string literals in `tree`, in source order."""
    constants = [node for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    constants.sort(key=lambda node: (node.lineno, node.col_offset))
    return [node.value for node in constants if isinstance(node.value, str)]
