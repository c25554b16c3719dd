"""Resolves a test's `vars`: lists that expand, `file://` values, and values that are templates."""

import base64
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from goldgate.core.errors import ValidationError
from goldgate.core.values import dump_json
from goldgate.formats import record_files
from goldgate.formats.text import read_text, reject_oversized_file
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.scripts.code import is_script
from goldgate.runtime.scripts.host import Script
from goldgate.runtime.templates import compile_template, is_template
from goldgate.runtime.templates.javascript import format_js_value
from goldgate.suites.schema import JsonObject

type PendingVariables = dict[str, Literal["script", "template"]]
"""The variables that cannot be resolved until the trial runs, and how each is resolved then."""

_MAX_RENDERED_LENGTH = 32 * 2**20
_IMAGE_SUBTYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}
_UNSUPPORTED_SUFFIXES = (".pdf", ".mp3", ".mp4", ".wav", ".webm", ".ogg", ".m4a", ".docx")


class ResolvedVariables(NamedTuple):
    values: JsonObject
    pending: PendingVariables
    unrendered: dict[str, str]
    """The original text of each variable that rendering changed."""


def read_vars_file(entry: JsonObject | str | list[str] | None, context: SuiteContext) -> JsonObject:
    """Return the mapping `entry`, or the merged mappings in the files that it names. Raises `ValidationError`."""
    if entry is None or isinstance(entry, dict):
        return entry or {}
    variables: JsonObject = {}
    try:
        for reference in [entry] if isinstance(entry, str) else entry:
            for path in record_files.find_files(reference, context.directory):
                context.run.source_files.add(path)
                document = record_files.read_document(path)
                if not isinstance(document, dict):
                    raise ValidationError(f"{path.name} must hold a mapping from names to values.")
                variables |= document
    except ValidationError as error:
        raise error.prepend_path("vars") from None
    return variables


def expand_variable(name: str, value: Any, context: SuiteContext, *, expand_lists: bool) -> list[Any]:
    """Return the values that the variable `name` takes: the items of a list of strings, or the paths of a glob."""
    is_string_list = isinstance(value, list) and value and isinstance(value[0], str)
    items = value if expand_lists and is_string_list else [value]
    try:
        return [expanded for item in items for expanded in _expand_glob(item, context)]
    except ValidationError as error:
        raise error.prepend_path("vars", name) from None


def _expand_glob(value: Any, context: SuiteContext) -> list[Any]:
    if _is_file_reference(value) and not is_script(value):
        return list(record_files.find_files(value, context.directory))
    return [value]


def _is_file_reference(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("file://")


def resolve_variables(
    definitions: Mapping[str, Any], context: SuiteContext, data: Mapping[str, Any] | None = None
) -> ResolvedVariables:
    """Load the files in `definitions`, and render each template over the other variables.

    The values in `data` take precedence, and are never loaded or rendered.
    """
    data = data or {}
    values = {name: _load_value(name, value, context) for name, value in definitions.items()} | dict(data)
    texts = {name: values[name] for name in definitions if name not in data and isinstance(values[name], str)}
    pending: PendingVariables = {
        name: "script" for name in texts if _is_file_reference(definitions[name]) and is_script(definitions[name])
    }
    render_variable_templates(values, [name for name in texts if name not in pending], pending)
    return ResolvedVariables(values, pending, {name: text for name, text in texts.items() if text != values[name]})


def render_variable_templates(values: JsonObject, names: Sequence[str], pending: PendingVariables) -> PendingVariables:
    """Render the variables `names` of `values` in place, in dependency order, and return `pending`.

    A template that uses a missing or pending variable is added to `pending` instead.
    """
    unvisited_names = set(names)

    def render_variable(name: str) -> None:
        unvisited_names.discard(name)
        text = values[name].removesuffix("\n")
        values[name] = text
        if not is_template(text):
            return
        try:
            template = compile_template(text)
        except ValidationError:
            return  # braces in code or prose are not a template
        if name in template.uses:
            return
        for dependency in sorted(template.uses):
            if dependency in unvisited_names:
                render_variable(dependency)
        if not template.uses <= values.keys() or not template.uses.isdisjoint(pending):
            pending[name] = "template"
            return
        try:
            values[name] = template.render(values)
        except ValidationError as error:
            raise error.prepend_path("vars", name) from None
        if len(values[name]) > _MAX_RENDERED_LENGTH:
            raise ValidationError(
                f"`{name}` renders to more than {_MAX_RENDERED_LENGTH >> 20} MB.", "vars", name, hint="Shorten it."
            )

    for name in names:
        try:
            if name in unvisited_names:
                render_variable(name)
        except RecursionError:
            raise ValidationError(
                f"`{name}` prints too long a chain of variables.", "vars", name, hint="Shorten it."
            ) from None
    return pending


def render_partially(text: str, values: Mapping[str, Any]) -> str:
    """Substitute each plain `{{name}}` in `text` up to the first unknown one, as promptfoo does if rendering fails."""
    pieces = re.split(r"(\{\{\s*\w+\s*\}\})", text)
    for index in range(1, len(pieces), 2):
        name = pieces[index][2:-2].strip()
        if name not in values:
            break
        pieces[index] = format_js_value(values[name])
    return "".join(pieces)


def get_variable_script(reference: str, context: SuiteContext) -> Script:
    return context.scripts.get_script(context.load_code(reference, "get_var"))


def _load_value(name: str, value: Any, context: SuiteContext) -> Any:
    if _is_file_reference(value):
        value = expand_variable(name, value, context, expand_lists=False)[0]
    if not isinstance(value, Path):
        return value
    if value.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise ValidationError(
            f"{value.name}: only text and images can be variables.", "vars", name, hint="Convert it to text."
        )
    context.run.source_files.add(value)
    return _read_file_value(value, value.stat().st_mtime_ns)


@lru_cache(16)
def _read_file_value(path: Path, mtime_ns: int) -> str:
    """Return the file as text, JSON or a data URL. `mtime_ns` is only part of the cache key."""
    suffix = path.suffix.lower()
    if image_subtype := _IMAGE_SUBTYPES.get(suffix):
        reject_oversized_file(path)
        return f"data:image/{image_subtype};base64,{base64.b64encode(path.read_bytes()).decode()}"
    if suffix in record_files.YAML:
        return dump_json(record_files.read_document(path))
    return read_text(path).strip()
