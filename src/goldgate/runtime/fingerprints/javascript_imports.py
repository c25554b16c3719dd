"""Finds the project's files that JavaScript or TypeScript imports, without running it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from goldgate.core.values import iter_strings

_SUFFIXES = ".ts", ".tsx", ".js", ".jsx", ".mjs", ".cjs", ".mts", ".cts", ".json"
_IMPORT = re.compile(r"""\b(?:from|import|require)\s*(?:\(\s*)?["'`]([^"'`\n\0]{1,250})["'`]""")
_IGNORED_LINE = re.compile(r"""^[ \t]*(?://.*|\* .*|import type\b[^"'\n]*["'].*?["'])""", re.MULTILINE)
_JSONC_EXTRA = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/|,(?=\s*[}\]])', re.DOTALL)


def find_javascript_imports(path: Path, source: bytes) -> list[Path]:
    """Return the files outside node_modules that `source`, the content of `path`, imports directly."""
    if path.suffix == ".json":
        return []
    files = []
    for specifier in _IMPORT.findall(_IGNORED_LINE.sub("", source.decode(errors="replace"))):
        for candidate in _list_candidates(specifier, path.parent):
            files += [file for file in _resolve_file(candidate) if "node_modules" not in file.resolve().parts]
    return files


def _list_candidates(specifier: str, directory: Path) -> Iterator[Path]:
    if specifier.startswith((".", "/")):
        yield directory / specifier
        return
    for manifest_path in _find_nearest(directory, "package.json"):
        for target in _match_patterns(_read_config(manifest_path).get("imports"), specifier):
            yield manifest_path.parent / target
    for config_path in _find_nearest(directory, "tsconfig.json"):
        yield from _list_alias_targets(specifier, config_path, visited=set())
    parts = specifier.split("/")
    name_length = 2 if specifier.startswith("@") else 1
    # A workspace package is a link from node_modules into the project.
    for package_directory in _find_nearest(directory, "/".join(["node_modules", *parts[:name_length]])):
        subpath = "/".join([".", *parts[name_length:]])
        exports = _read_config(package_directory / "package.json").get("exports")
        if not (isinstance(exports, dict) and any(key.startswith(".") for key in exports)):
            exports = {".": exports}
        for target in list(_match_patterns(exports, subpath)) or [subpath]:
            yield package_directory / target


def _list_alias_targets(specifier: str, config_path: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield what `paths` and `baseUrl` map `specifier` to, in a tsconfig.json and the files that it extends."""
    visited.add(config_path.resolve())
    config = _read_config(config_path)
    options = config.get("compilerOptions")
    if isinstance(options, dict):
        base_directory = config_path.parent / str(options.get("baseUrl", "."))
        yield from (base_directory / target for target in _match_patterns(options.get("paths"), specifier))
        if "baseUrl" in options:
            yield base_directory / specifier
    for reference in iter_strings(config.get("extends")):
        base_path = config_path.parent / f"{reference.removesuffix('.json')}.json"
        if base_path.resolve() not in visited:
            yield from _list_alias_targets(specifier, base_path, visited)


def _match_patterns(patterns: Any, specifier: str) -> Iterator[str]:
    """Yield the targets, under every condition, of each key of `patterns` that matches. A key may have one `*`."""
    for pattern, targets in patterns.items() if isinstance(patterns, dict) else ():
        match = re.fullmatch(re.escape(pattern).replace(r"\*", "(.*)", 1), specifier)
        if match:
            wildcard = "".join(match.groups())
            yield from (target.replace("*", wildcard) for target in iter_strings(targets))


def _resolve_file(path: Path) -> list[Path]:
    """Return every file that `path` can name, since Node.js and tsx prefer different suffixes."""
    typescript_path = Path(re.sub(r"js(x?)$", r"ts\1", str(path)))
    files = [file for file in dict.fromkeys([path, typescript_path]) if file.is_file()]
    stems = [path]
    if path.is_dir():
        stems += [
            path / "index",
            *(path / main for main in iter_strings(_read_config(path / "package.json").get("main"))),
        ]
    return files or [
        file for stem in stems for suffix in ("", *_SUFFIXES) if (file := Path(f"{stem}{suffix}")).is_file()
    ]


def _find_nearest(directory: Path, name: str) -> list[Path]:
    """Return the nearest `name` in `directory` or its parents, as a list that is empty if there is none."""
    return [parent / name for parent in (directory, *directory.parents) if (parent / name).exists()][:1]


def _read_config(path: Path) -> dict[str, Any]:
    """Read a JSON object that may have comments and trailing commas. A missing or invalid file gives {}."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        # The first pass removes comments, after which the second can see every trailing comma.
        config = json.loads(_JSONC_EXTRA.sub(r"\1", _JSONC_EXTRA.sub(r"\1", text)))
    except OSError, ValueError:
        return {}
    return config if isinstance(config, dict) else {}
