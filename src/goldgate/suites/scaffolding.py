"""Copies the bundled starters into the user's project. No existing file is overwritten."""

import re
import shlex
from pathlib import Path

from goldgate.core.errors import GoldgateError, SuiteError
from goldgate.formats.writing import open_atomic_writer
from goldgate.goldens import operations
from goldgate.suites.discovery import find_default_suite, find_suites

STARTERS_DIRECTORY = Path(__file__).with_name("starters")


def write_demo(directory: Path) -> Path:
    """Copy the demo to `directory`, and return its suite file. Existing files are kept, so that edits take effect."""
    _copy_missing_files(_map_starter_files("demo", directory))
    golden_set_name = f"{directory}/goldens/contract_review"
    if not operations.open_set(golden_set_name).latest:
        operations.bump(golden_set_name)
    return directory / "goldgate.yaml"


def write_starter(directory: Path) -> list[Path]:
    """Copy the starter suite to `directory`, and return the new files. Raises `GoldgateError` if one exists."""
    files = _map_starter_files("init", directory)
    for destination in files:
        if destination.exists():
            raise GoldgateError(
                f"{destination} already exists, and nothing was written.",
                hint="Name another directory, as in `goldgate init evals`.",
            )
    _copy_missing_files(files)
    return list(files)


def ensure_suites(directory: Path) -> list[Path]:
    """Write a starter suite for CI to gate, unless `directory` has a suite. Return the new files."""
    if not re.fullmatch(r"[\w./][\w ./-]*", str(directory)):
        raise GoldgateError(f"`{directory}` cannot be named in a workflow.", hint="Use letters, digits, `_` and `-`.")
    try:
        find_suites(directory)
    except SuiteError:
        return write_starter(directory)
    return []


def format_suites_argument(directory: Path) -> str:
    """Return the shell argument for the suites in `directory`, with a trailing space unless it is empty."""
    return "" if directory == Path() and find_default_suite() else f"{shlex.quote(str(directory))} "


def write_workflow(directory: Path) -> list[Path]:
    """Write a GitHub workflow that gates the suites in `directory`, and a starter if needed. Return the new files."""
    workflow_path = Path(".github/workflows/goldgate.yml")
    if workflow_path.exists():
        raise GoldgateError(
            f"{workflow_path} already exists, and nothing was written.", hint="Edit it, or remove it first."
        )
    starter_paths = ensure_suites(directory)
    template = (STARTERS_DIRECTORY / "ci/github.yml").read_text(encoding="utf-8")
    text = template.replace("SUITES ", format_suites_argument(directory))
    if directory != Path():
        text = text.replace('      - "**/evals/**"', f'      - "{directory}/**"')
    with open_atomic_writer(workflow_path) as file:
        file.write(text.encode())
    return [*starter_paths, workflow_path]


def _map_starter_files(starter_name: str, directory: Path) -> dict[Path, Path]:
    """Return the bundled source of each file of the starter, by its destination in `directory`."""
    starter_directory = STARTERS_DIRECTORY / starter_name
    sources = (path for path in sorted(starter_directory.rglob("*.*")) if "__pycache__" not in path.parts)
    return {directory / source.relative_to(starter_directory): source for source in sources}


def _copy_missing_files(files: dict[Path, Path]) -> None:
    for destination, source in files.items():
        if not destination.exists():
            with open_atomic_writer(destination) as file:
                file.write(source.read_bytes())
