"""Reads and compiles a suite's `prompts`."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from goldgate.core.errors import SuiteError, ValidationError
from goldgate.core.plan import DEFAULT_PROMPT
from goldgate.core.values import dump_json, map_leaves, parse_json_or_text, to_text, truncate_text
from goldgate.formats import record_files
from goldgate.formats.source_location import SourceLocation
from goldgate.formats.text import read_text
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.scripts.code import is_script
from goldgate.runtime.scripts.context import HISTORY
from goldgate.runtime.scripts.host import Script
from goldgate.runtime.templates import DocumentTemplate, fill_env, filter_case_variables, require_env
from goldgate.runtime.templates.javascript import format_js_value
from goldgate.scorers.check_values import load_file
from goldgate.suites.schema import JsonObject, PromptSpec, enumerate_items, parse_spec

DEFAULT_INPUT_VARIABLES = ("prompt", "input")
_BARE_PATH = re.compile(r"[\w./*\\-]+\.(txt|md|j2|jinja2?|njk|json|jsonl|ya?ml|py|[cm]?[jt]s)(:\w+)?")


@dataclass(frozen=True, slots=True, kw_only=True)
class Prompt:
    """A compiled prompt template, or a prompt function."""

    label: str
    source: str
    render: Callable[[Mapping[str, Any]], str]
    location: SourceLocation
    used_variables: frozenset[str]
    required_variables: frozenset[str] = frozenset()
    id: str | None = None
    is_default: bool = False
    config: JsonObject | None = None
    script: Script | None = None
    """A function that returns the template for each case."""


def read_prompts(entries: Any, location: SourceLocation, context: SuiteContext) -> list[Prompt]:
    """Return the prompts in `entries`, or the default prompt if it is None. Raises `SuiteError`."""
    if entries is None:
        default_prompt = Prompt(
            label=DEFAULT_PROMPT,
            source=DEFAULT_PROMPT,
            render=_render_default_prompt,
            location=location,
            used_variables=frozenset(["prompt"]),
            is_default=True,
        )
        return [default_prompt]
    if isinstance(entries, dict) and not entries.keys() <= {"id", "label", "raw", "config"}:
        entries = [{"id": source, "label": label} for source, label in entries.items()]
    prompts: list[Prompt] = []
    for key_path, entry in enumerate_items(entries):
        entry_location = location.join(*key_path)
        with entry_location:
            prompts += _read_entry(entry, entry_location, context)
        context.scripts.set_error_location(entry_location.build_error)
    if not prompts:
        raise location.build_error(
            "`prompts` is empty.", hint="Add one, or remove the key to send each case's `prompt` unchanged."
        )
    return prompts


def _render_default_prompt(variables: Mapping[str, Any]) -> str:
    """Return the variable `prompt` or `input`, or else all `variables` as JSON."""
    value = next((variables[name] for name in DEFAULT_INPUT_VARIABLES if name in variables), variables)
    return dump_json(value) if isinstance(value, dict | list) else format_js_value(value)


def _read_entry(entry: Any, location: SourceLocation, context: SuiteContext) -> Iterator[Prompt]:
    if isinstance(entry, dict) and "role" in entry:
        raise ValidationError(
            "each item of `prompts` is a whole prompt.", hint="Put a conversation's messages in one inner list."
        )
    if isinstance(entry, list):
        entry = dump_json(entry)
    spec = PromptSpec(id=entry) if isinstance(entry, str) else parse_spec(entry, PromptSpec)
    source = spec.id if spec.raw is None else spec.raw
    if source is None:
        raise ValidationError("a prompt needs its text in `raw`, or a file in `id`.")
    for prompt in _load_prompts(spec, source, location, context):
        yield dataclasses.replace(prompt, id=spec.id, config=fill_env(spec.config, context.env))


def _load_prompts(spec: PromptSpec, source: str, location: SourceLocation, context: SuiteContext) -> Iterator[Prompt]:
    """Yield the prompts of `source`, which is a template, a glob of scripts, or a glob of prompt files."""
    label = None if spec.label is None else to_text(spec.label)
    if scheme := re.match(r"(langfuse|portkey|helicone)://|exec:", source):
        raise ValidationError(f"`{scheme[0]}` prompts are not supported.", hint="Use a file, or a prompt function.")
    is_file_reference = source.startswith("file://") or (spec.raw is None and _BARE_PATH.fullmatch(source))
    if not is_file_reference:
        yield _compile_prompt(label or truncate_text(" ".join(source.split()), 60), source, location, context)
        return
    source = fill_env(source, context.env)
    if not is_script(source):
        yield from _load_prompt_files(label, source, context)
        return
    pattern, _, function_name = source.removeprefix("file://").partition(":")
    for path in record_files.find_files(pattern, context.directory):
        reference = os.path.relpath(path, context.directory) + (f":{function_name}" if function_name else "")
        yield _load_prompt_function(label or reference, reference, location, context)


def _load_prompt_files(label: str | None, pattern: str, context: SuiteContext) -> Iterator[Prompt]:
    paths = record_files.find_files(pattern, context.directory)
    files = [(path, templates) for path in paths if (templates := _read_templates(path, context))]
    if not files:
        raise ValidationError(f"`{pattern}` is empty.", hint="Write the prompt in it.")
    for path, templates in files:
        context.run.source_files.add(path)
        file_label = os.path.relpath(path, context.directory)
        if label is not None:
            file_label = label if len(files) == 1 else f"{label}: {file_label}"
        location = SourceLocation(path)
        for number, template in enumerate(templates, 1):
            prompt_label = f"{file_label} #{number}" if len(templates) > 1 else file_label
            with location:
                yield _compile_prompt(prompt_label, template, location, context)


def _load_prompt_function(label: str, reference: str, location: SourceLocation, context: SuiteContext) -> Prompt:
    code = context.load_code(reference, "")
    if code.name == "":
        raise ValidationError(f"name the function that writes the prompt: `file://{reference}:function`.")
    script_text = read_text(Path(code.file or ""))
    return Prompt(
        label=label,
        source=f"{reference}\n{script_text}",
        render=_render_default_prompt,
        location=location,
        # As in promptfoo, the function receives the history only if its source mentions it.
        used_variables=frozenset([HISTORY] if HISTORY in script_text else []),
        script=context.scripts.get_script(code),
    )


def _read_templates(path: Path, context: SuiteContext) -> list[str]:
    suffix = path.suffix.lower()
    if suffix in record_files.YAML:
        document = _read_static_yaml(path)
        if document is not None:
            return [to_text(map_leaves(document, lambda leaf: _load_included_file(leaf, context)))]
    if suffix in record_files.TABLES:
        raise ValidationError("prompts are not read from tables.", hint="Put them in a .txt file, between `---` lines.")
    if suffix in record_files.JSON_LINES:
        return [to_text(record) for _, record in record_files.read_records(path)]
    text = read_text(path)
    if suffix == ".json" and "file://" in text:
        document = parse_json_or_text(text)
        if document is not text:
            return [dump_json(map_leaves(document, lambda leaf: _load_included_file(leaf, context)))]
    if suffix == ".txt":
        separator = re.escape(context.env.get("PROMPTFOO_PROMPT_SEPARATOR") or "---")
        return [part.strip() for part in re.split(rf"(?m)^[ \t]*{separator}[ \t]*$", text) if part.strip()]
    return [text] if text.strip() else []


def _read_static_yaml(path: Path) -> Any:
    """Return the document in `path`, or None if block tags, such as a loop, make it YAML only after rendering."""
    try:
        return record_files.read_document(path)
    except SuiteError:
        if "{%" not in read_text(path):
            raise
    return None


def _load_included_file(leaf: Any, context: SuiteContext) -> Any:
    if not (isinstance(leaf, str) and leaf.startswith("file://")):
        return leaf
    content = load_file(leaf, context)
    if isinstance(content, str):  # `load_file` trims text, and a prompt keeps its whitespace
        return read_text(record_files.find_files(leaf, context.directory)[0])
    return content


def _compile_prompt(label: str, source: str, location: SourceLocation, context: SuiteContext) -> Prompt:
    if not source.strip():
        raise ValidationError("this prompt is empty.", hint="Write it, or remove it.")
    template = DocumentTemplate(source)
    env = context.env
    require_env(template.requires, env)

    def render_with_env(variables: Mapping[str, Any]) -> str:
        return template.render({"env": env, **variables})

    return Prompt(
        label=label,
        source=source,
        render=render_with_env if "env" in template.uses else template.render,
        location=location,
        used_variables=filter_case_variables(template.uses),
        required_variables=filter_case_variables(template.requires),
    )
