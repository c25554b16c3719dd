"""Lookup of a project's directories, and formatting of paths."""

import os
from contextlib import suppress
from pathlib import Path

StrPath = str | os.PathLike[str]


def list_checkout_ancestors(start: Path) -> list[Path]:
    """Return `start` and its parents up to the root of its git checkout, or only `start` outside a checkout."""
    ancestors = [start.absolute(), *start.absolute().parents]
    root_index = next((index for index, directory in enumerate(ancestors) if (directory / ".git").exists()), 0)
    return ancestors[: root_index + 1]


def find_nearest_directory(name: str, start: Path) -> Path:
    """Return the nearest directory `name` from `start` up to its checkout root, else `name` in the cwd."""
    parents = (directory for directory in list_checkout_ancestors(start) if (directory / name).is_dir())
    return next(parents, Path.cwd()) / name


def format_path(path: Path) -> str:
    """Return `path` normalized, and relative to the working directory if it is inside it."""
    with suppress(ValueError):
        return str(Path(os.path.normpath(path.absolute())).relative_to(Path.cwd()))
    return os.path.normpath(path)
