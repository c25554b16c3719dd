"""Reads a suite file's top level, and the environment variables that the suite sees."""

import io
import os
from collections import ChainMap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from goldgate.core import file_tracking
from goldgate.core.directories import format_path
from goldgate.core.errors import ValidationError, find_closest_match
from goldgate.core.values import map_leaves, to_json, to_text
from goldgate.formats import record_files, yaml12
from goldgate.formats.source_location import SourceLocation
from goldgate.formats.text import open_text_file
from goldgate.runtime.context import RunContext
from goldgate.runtime.functions import get_function_name
from goldgate.runtime.templates import fill_env
from goldgate.suites.references import ReferenceResolver
from goldgate.suites.schema import UNSUPPORTED_KEYS, JsonObject, SuiteSpec, enumerate_items, parse_spec

_SUITE_KEYS = SuiteSpec.__struct_encode_fields__
_MAX_ENV_LENGTH = 2 * 2**20


def read_suite(path: Path) -> SuiteSpec:
    """Parse the suite file at `path`, with its `$ref`s resolved. Raises `SuiteError`."""
    location = SourceLocation(path)
    anchored_keys: set[str] = set()
    aliased_keys: set[str] = set()
    if path.suffix.lower() in record_files.YAML:
        data, anchored_keys, aliased_keys = yaml12.read_with_anchors(path)
    elif path.suffix.lower() == ".json":
        data = record_files.read_document(path)
    else:
        raise location.build_error(
            "a suite is a .yaml or .json file.",
            hint="A file of cases, or a script that generates them, goes under `tests`.",
        )
    if not isinstance(data, dict):
        raise location.build_error(
            "this is not a suite, which is a mapping with `providers` and `tests`.", hint="See `goldgate init`."
        )

    resolver = ReferenceResolver(path, data)
    with location:
        data = resolver.resolve(data)

    def is_ignored(key: str, value: Any) -> bool:
        """Return whether `key` is a suite key with no value, or only holds anchors or `$ref` targets."""
        if key in _SUITE_KEYS:
            return value is None
        if key in UNSUPPORTED_KEYS:
            return False
        if key in resolver.referenced_keys or key.startswith("x-"):
            return True
        # `defaultTests:` is a typo even if an anchor is defined inside it.
        closest_key = find_closest_match(key, _SUITE_KEYS, 0.8)
        return key in anchored_keys and (closest_key is None or (closest_key in data and key in aliased_keys))

    with location:
        return parse_spec({key: value for key, value in data.items() if not is_ignored(key, value)}, SuiteSpec)


def load_environment(
    spec: SuiteSpec, directory: Path, env_files: Iterable[Path], run_context: RunContext
) -> dict[str, str]:
    """Return the suite's environment variables, and register the secrets among them.

    In increasing precedence: `.env` in the working directory, `.env` in `directory`, the process environment,
    the files in `envPath`, `env_files`, and the suite's `env`.
    """
    env: dict[str, str] = {}
    for path in dict.fromkeys([Path.cwd() / ".env", directory / ".env"]):
        file_tracking.track_file(path)
        if path.is_file():
            env |= read_env_file(path, run_context.add_note)
    env |= os.environ
    for _, name in enumerate_items(spec.env_path):
        path = directory / name
        if path.is_file():
            env |= read_env_file(path, run_context.add_note)
        else:
            run_context.add_note(f"{format_path(path)}, which `envPath` names, does not exist.")
    required_files = [directory / name for _, name in enumerate_items(spec.command_line_options.env_path)]
    for path in [*required_files, *env_files]:
        env |= read_env_file(path, run_context.add_note)
    try:
        env |= {name: to_text(value) for name, value in fill_env(spec.env, env).items()}
    except ValidationError as error:
        raise error.prepend_path("env") from None
    run_context.secrets.add_environment(env)
    return env


def read_env_file(path: Path, add_note: Callable[[str], None]) -> dict[str, str]:
    """Return the variables in the dotenv file at `path`. Raises `SuiteError`.

    python-dotenv parses the file. `${NAME}` is expanded here, so that the expanded size can be limited.
    """
    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    size_error = SourceLocation(path).build_error(
        f"holds or expands to more than {_MAX_ENV_LENGTH >> 20} MB.", hint="Shorten it."
    )
    with open_text_file(path) as file:
        text = file.read(_MAX_ENV_LENGTH + 1)
    if len(text) > _MAX_ENV_LENGTH:
        raise size_error
    values: dict[str, str] = {}
    visible_values = ChainMap(values, os.environ)
    expanded_length = 0
    for binding in parse_stream(io.StringIO(text)):
        if binding.error:
            add_note(f"{format_path(path)}:{binding.original.line} is not NAME=value, and was ignored.")
        elif binding.key and binding.value is not None:
            parts = [atom.resolve(visible_values) for atom in parse_variables(binding.value)]
            expanded_length += sum(map(len, parts))
            if expanded_length > _MAX_ENV_LENGTH:
                raise size_error
            values[binding.key] = "".join(parts)
    return values


def build_stored_config(spec: SuiteSpec, run_context: RunContext) -> JsonObject:
    """Return the suite as JSON, without secrets, and without its cases, which are stored separately."""
    fields = {
        "description": spec.description,
        "prompts": spec.prompts,
        "providers": spec.providers or spec.targets,
        "defaultTest": spec.default_test,
        "metadata": spec.metadata,
        "tags": spec.tags,
    }
    fields = map_leaves(fields, lambda leaf: get_function_name(leaf) if callable(leaf) else leaf)
    config = {key: to_json(value) for key, value in fields.items() if value is not None}
    secrets = run_context.secrets
    if "providers" in config:
        config["providers"] = secrets.mask(config["providers"])
    if isinstance(config.get("metadata"), dict):
        config["metadata"] = secrets.redact_variables(config["metadata"])
    default_test = config.get("defaultTest")
    if isinstance(default_test, dict):
        for key, value in default_test.items():
            is_data = key in ("vars", "metadata") and isinstance(value, dict)
            default_test[key] = secrets.redact_variables(value) if is_data else secrets.mask(value, key)
    return config
