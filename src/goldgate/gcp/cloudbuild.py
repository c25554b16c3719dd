"""Generates the Cloud Build configuration that gates a repository."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from goldgate.core import file_tracking
from goldgate.core.errors import GoldgateError
from goldgate.core.secrets import is_secret_name
from goldgate.core.values import dump_json, encode
from goldgate.formats.record_files import read_document
from goldgate.formats.writing import open_atomic_writer
from goldgate.gcp.bigquery.client import resolve_dataset
from goldgate.gcp.environment import read_environment
from goldgate.providers.models.vendors import VENDORS
from goldgate.suites.discovery import find_suites
from goldgate.suites.document import read_suite
from goldgate.suites.scaffolding import STARTERS_DIRECTORY, ensure_suites, format_suites_argument

CONFIG_DIRECTORY = Path(".cloudbuild/goldgate")
_SOURCE_SECRET = "GOLDGATE_SOURCE"  # a secret, because the URL of a private repository contains a token
_VENDORS_WITHOUT_API_KEY = ("vertex", "ollama", "litellm", "vendor", "bedrock")
_SECRET_ENTRY = "    - versionName: projects/$PROJECT_ID/secrets/{0}/versions/latest\n      env: {0}"


@dataclass(frozen=True)
class CloudBuildFiles:
    """The files that `write_cloudbuild` wrote, and the secrets that the build reads."""

    files: list[Path]
    secrets: list[str]
    reads_environment: bool
    """Whether a suite reads EVAL_ENVIRONMENT to distinguish staging from production."""


def write_cloudbuild(directory: Path, secrets: Sequence[str] = ()) -> CloudBuildFiles:
    """Write a build, its triggers and a setup script for the suites in `directory`, or for a new starter suite.

    `secrets` names environment variables to read from Secret Manager, in addition to those that the suites use.
    """
    build_path = Path("cloudbuild.goldgate.yaml" if Path("cloudbuild.yaml").exists() else "cloudbuild.yaml")
    directory = Path(os.path.relpath(directory))
    _validate_arguments(directory, build_path, secrets)
    dataset_name = _resolve_build_dataset()
    written_paths = ensure_suites(directory)
    suite_paths = find_suites(directory)
    with file_tracking.track_files() as tracked_files:
        suite_json_by_path = {path: encode(read_suite(path)).decode() for path in suite_paths}
    suites_json = "\n".join(suite_json_by_path.values())
    secret_names = sorted({*_find_secret_names(suites_json), *secrets} - {_SOURCE_SECRET})
    watch_patterns = _build_watch_patterns(directory, _find_suite_files(suite_json_by_path, tracked_files), build_path)
    substitutions = {
        "BUILD": str(build_path),
        "DATASET": dump_json(dataset_name),
        "SUITES": format_suites_argument(directory),
        "SECRETS": "\n".join(map(_SECRET_ENTRY.format, [_SOURCE_SECRET, *secret_names])),
        "SECRET_NAMES": dump_json(secret_names),
        "USES_VERTEX": dump_json(bool(re.search(r"""["'](not-)?vertex[:-]\w""", suites_json))),
        "WATCHED": "\n".join(f"  - {dump_json(pattern)}" for pattern in watch_patterns),
    }
    templates = sorted((STARTERS_DIRECTORY / "ci/cloudbuild").iterdir(), key=lambda path: (path.stem != "build", path))
    for template in templates:
        output_path = build_path if template.stem == "build" else CONFIG_DIRECTORY / template.name
        content = re.sub(r"@([A-Z_]+)@", lambda match: substitutions[match[1]], template.read_text(encoding="utf-8"))
        with open_atomic_writer(output_path) as file:
            file.write(content.encode())
        written_paths.append(output_path)
    return CloudBuildFiles(
        written_paths, [_SOURCE_SECRET, *secret_names], reads_environment="EVAL_ENVIRONMENT" in suites_json
    )


def _validate_arguments(directory: Path, build_path: Path, secrets: Sequence[str]) -> None:
    for path in (CONFIG_DIRECTORY, build_path):
        if path.exists():
            raise GoldgateError(f"{path} already exists, and nothing was written.", hint="Edit it, or remove it first.")
    for name in secrets:
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            raise GoldgateError(
                f"`--secret {name.partition('=')[0]}…` is not an environment variable name.",
                hint="Pass the name, never the value.",
            )
    if ".." in directory.parts:
        raise GoldgateError(
            f"`{directory}` is outside the working directory.", hint="Run this command in the root of the repository."
        )


def _resolve_build_dataset() -> str:
    """Return the name of the configured dataset, which must be in the build's own project."""
    env = read_environment()
    dataset = resolve_dataset(env)
    if dataset.project != (env.get("GOOGLE_CLOUD_PROJECT") or None):
        raise GoldgateError(
            f"a build uses a dataset in its own project, and `{dataset}` may be in another.",
            hint=f"To run the build in {dataset.project}, set GOOGLE_CLOUD_PROJECT to that project.",
        )
    return dataset.name


def _find_secret_names(suites_json: str) -> set[str]:
    """Return the API key variables of the vendors in `suites_json`, and the secrets that it reads from `env`."""
    vendors = set(re.findall(r"""["'](\w+):\w""", suites_json)) & (VENDORS.keys() - _VENDORS_WITHOUT_API_KEY)
    env_secrets = filter(is_secret_name, re.findall(r"\benv\.(\w+)", suites_json, re.ASCII))
    custom_key_variables = re.findall(r'"apiKeyEnvar":"(\w+)"', suites_json, re.ASCII)
    return {*(VENDORS[name].key_variables[0] for name in vendors), *env_secrets, *custom_key_variables}


def _find_suite_files(suite_json_by_path: dict[Path, str], tracked_files: file_tracking.TrackedFiles) -> list[Path]:
    """Return the suite files, the files that they include with `$ref`, and the files and globs that they name."""
    paths = [*suite_json_by_path, *sorted(tracked_files.files)]
    for suite_path, suite_json in suite_json_by_path.items():
        explicit_names = re.findall(r"""(?:file://|"dataset":\[?"|"path":")([\w./* -]+)""", suite_json)
        existing_names = (
            name
            for name in re.findall(r'"(\w[\w./*-]*\.\w+)[":]', suite_json)
            if any(glob.iglob(name, root_dir=suite_path.parent, recursive=True))  # noqa: PTH207
        )
        paths += [suite_path.parent / name for name in (*explicit_names, *existing_names)]
    return [Path(os.path.relpath(path)) for path in paths]


def _build_watch_patterns(directory: Path, suite_files: Sequence[Path], build_path: Path) -> list[str]:
    """Return the trigger's `includedFiles`: the patterns of the GitHub workflow, and the files of the suites."""
    workflow = read_document(STARTERS_DIRECTORY / "ci/github.yml")
    patterns = [pattern for pattern in workflow["on"]["pull_request"]["paths"] if ".github" not in pattern]
    is_subdirectory = bool(directory.parts)
    if is_subdirectory:
        patterns.append(f"{directory.as_posix()}/**")
    for path in suite_files:
        if ".." not in path.parts and not (is_subdirectory and directory in path.parents):
            patterns.append(path.as_posix())
    patterns.append(str(build_path))
    return list(dict.fromkeys(patterns))
