"""Generates the reference pages of checks, commands and the Python API, and the JSON Schema of suites."""

import annotationlib
import inspect
import typing
from functools import cached_property
from pathlib import Path
from types import ModuleType

import click

import goldgate
from goldgate.cli import goldgate as root_command
from goldgate.core.values import dump_json
from goldgate.scorers.registry import REQUIRED, list_scorers
from goldgate.suites.json_schema import render_suite_schema

NOTICE = "<!-- Written by `make docs` from the code. Do not edit. -->"
TYPE_DESCRIPTIONS = {float: "a number", int: "an integer", bool: "true or false", str: "text", tuple: "a list of text"}
PUBLIC_GOLDEN_SET_NAMES = (
    "import_file bump revise read history diff export check ExpectedColumnError MergeConflictError"
)
MAX_SIGNATURE_WIDTH = 100


def describe_type(parameter):
    if parameter.reader:
        return parameter.reader.description
    annotation = parameter.annotation
    if typing.get_origin(annotation) is typing.Literal:
        return " or ".join(f"`{choice}`" for choice in typing.get_args(annotation))
    while typing.get_origin(annotation) not in (None, tuple):
        annotation = typing.get_args(annotation)[0]
    return TYPE_DESCRIPTIONS[typing.get_origin(annotation) or annotation]


def describe_default(parameter):
    if parameter.default is not REQUIRED:
        return "none" if parameter.default in (None, ()) else f"`{dump_json(parameter.default)}`"
    is_code = parameter.reader and parameter.reader.is_code
    return "the case's `expected`" if parameter.key == "value" and not is_code else "required"


def render_checks():
    yield from ("# Check reference", "")
    yield "Each type also exists with `not-` in front. See [checks](../guides/checks.md)."
    for name, definition in sorted(list_scorers().items()):
        yield from ("", f"## `{name}`", "", inspect.getdoc(definition.function))
        if definition.parameters:
            yield from ("", "| Key | Takes | Default |", "|---|---|---|")
        for key, parameter in definition.parameters.items():
            key_path = key if key in ("value", "threshold") else f"config.{key}"
            yield f"| `{key_path}` | {describe_type(parameter)} | {describe_default(parameter)} |"


def render_commands():
    yield from ("# Command reference", "", "`goldgate eval` is another name for `goldgate run`.")
    root_context = click.Context(root_command, info_name="goldgate", terminal_width=110, max_content_width=110)
    yield from render_subcommands(root_context)


def render_subcommands(parent):
    for name, command in getattr(parent.command, "commands", {}).items():
        if name == command.name:
            context = click.Context(command, parent, name)
            yield from ("", f"## `{context.command_path.split(maxsplit=1)[1]}`", "")
            yield from ("```text", command.get_help(context), "```")
            yield from render_subcommands(context)


def format_signature(name, function):
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name not in ("self", "cls")]
    text = signature.replace(parameters=parameters).format(
        max_width=MAX_SIGNATURE_WIDTH, quote_annotation_strings=False
    )
    return f"{'async ' if inspect.iscoroutinefunction(function) else ''}{name}{text}"


def list_members(cls):
    """Return the declaration and the summary of each public field, property and method that `cls` defines."""
    annotations = annotationlib.get_annotations(cls, format=annotationlib.Format.STRING)
    members = {name: (f"{name}: {annotation}", "") for name, annotation in annotations.items()}
    own_bases = [base for base in reversed(cls.__mro__) if base.__module__.startswith("goldgate.")]
    for name, member in (item for base in own_bases for item in vars(base).items()):
        if isinstance(member, property | cached_property):
            members[name] = name, inspect.getdoc(member) or ""
        elif inspect.isfunction(member):
            members[name] = " ".join(format_signature(name, member).split()), inspect.getdoc(member) or ""
    return [member for name, member in members.items() if not name.startswith("_")]


def render_python_object(name, value):
    if isinstance(value, ModuleType):
        member_names = PUBLIC_GOLDEN_SET_NAMES.split() if name == "golden_sets" else value.__all__
        for member_name in member_names:
            yield from render_python_object(f"{name}.{member_name}", getattr(value, member_name))
        return
    yield from ("", f"## `{name}`")
    if inspect.isfunction(value):
        yield from ("", "```text", format_signature(name, value), "```")
    if value.__doc__:
        yield from ("", inspect.cleandoc(value.__doc__))
    if inspect.isclass(value) and (members := list_members(value)):
        yield ""
        for declaration, docstring in members:
            summary = " ".join(docstring.partition("\n\n")[0].split())
            yield f"- `{declaration}`: {summary}" if summary else f"- `{declaration}`"


def render_python_api():
    yield from ("# Python API reference", "")
    yield "These are the attributes of `goldgate`. The [Python guide](../guides/python.md) has examples."
    for name in sorted(set(goldgate.__all__) - {"__version__"}, key=lambda name: (name[0].isupper(), name)):
        yield from render_python_object(name, getattr(goldgate, name))


def generate_files():
    """Return the content of each generated file, by path."""
    docs_directory = Path(__file__).parent
    renderers = {"checks": render_checks, "commands": render_commands, "python-api": render_python_api}
    files = {
        docs_directory / f"reference/{name}.md": "\n".join([NOTICE, *render()]) + "\n"
        for name, render in renderers.items()
    }
    files[docs_directory.parent / "src/goldgate/suites/starters/init/goldgate.schema.json"] = render_suite_schema()
    return files


if __name__ == "__main__":
    for path, text in generate_files().items():
        path.write_text(text, encoding="utf-8")
