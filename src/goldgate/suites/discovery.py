"""Finds the suite files that a path, a glob or a directory refers to."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from goldgate.core.directories import format_path
from goldgate.core.errors import SuiteError, ValidationError
from goldgate.formats import record_files

DEFAULT_STEMS = ("goldgate", "promptfooconfig")
_SCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".ts")  # discovered only so that they are rejected with a clear error
_DEFAULT_NAMES = [
    f"{stem}{suffix}" for stem in DEFAULT_STEMS for suffix in (*record_files.DOCUMENTS, *_SCRIPT_SUFFIXES)
]
_SUITE_KEY = re.compile(
    rb"""^(?:['"]?|[{ \t]{1,4}")(providers|targets|prompts|tests|dataset|goldens|defaultTest|scenarios)['"]? *:""", re.M
)
_EXCLUDED_DIRECTORIES = ("node_modules", "site-packages", "__pycache__")


def find_default_suite() -> Path | None:
    return next((path for path in map(Path, _DEFAULT_NAMES) if path.is_file()), None)


def find_suites(name: str | os.PathLike[str] | None) -> list[Path]:
    """Return the file `name`, the files that it matches as a glob, or every suite under it. Raises `SuiteError`.

    With None, return the default suite in the working directory.
    """
    if name is None:
        if default_path := find_default_suite():
            return [default_path.absolute()]
        raise SuiteError(
            "there is no goldgate.yaml or promptfooconfig.yaml in this directory.",
            hint="Name a suite or a directory of suites, or create one with `goldgate init`.",
        )
    directory = Path(name)
    if directory.is_dir():
        if suites := list(_iter_suite_files(directory.absolute())):
            return suites
        raise SuiteError(
            f"{format_path(directory)}: contains no suite.", hint="A suite is a YAML file with `providers` and `tests`."
        )
    try:
        return record_files.find_files(str(name), Path.cwd())
    except ValidationError as error:
        raise SuiteError.from_error(error) from None


def walk_project(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory under `root` with its file names, skipping hidden entries and installed packages."""
    for parent, children, names in os.walk(root):
        children[:] = sorted(child for child in children if child[0] != "." and child not in _EXCLUDED_DIRECTORIES)
        yield Path(parent), sorted(name for name in names if name[0] != ".")


def _iter_suite_files(root: Path) -> Iterator[Path]:
    return filter(is_discoverable, (directory / name for directory, names in walk_project(root) for name in names))


def is_discoverable(path: Path) -> bool:
    """Return whether running the directory of `path` runs this file."""
    return path.name in _DEFAULT_NAMES or (path.suffix.lower() in record_files.YAML and is_suite_file(path))


def is_suite_file(path: Path) -> bool:
    """Return whether the text of `path` looks like a suite, so that an invalid one is reported and not skipped."""
    if path.stem.startswith(DEFAULT_STEMS):
        return True
    with path.open("rb") as file:
        text = file.read(2**24).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe").replace(b"\r", b"\n")
    return len(set(_SUITE_KEY.findall(text))) >= 2
