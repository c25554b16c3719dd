"""Finds the report paths in a command line that failed to parse, and invalidates the earlier reports there."""

from collections.abc import Sequence
from pathlib import Path

import click

from goldgate.cli.options import SuiteCommand, is_suite_argument
from goldgate.core.errors import GoldgateError
from goldgate.evaluation.report_guard import invalidate_reports
from goldgate.regression.verdict_files import validate_verdict_path
from goldgate.suites.discovery import is_suite_file

_OUTPUT_FLAGS = ("-o", "--output")
_REPORT_FLAGS = {
    **dict.fromkeys(("run", "eval", "rescore", "compare", "export"), _OUTPUT_FLAGS),
    "gate": (*_OUTPUT_FLAGS, "--save"),
    "baseline": (),  # its -o is the committed baseline
}
_VERDICT_COMMANDS = ("gate", "compare")
_RUN_OUTPUT_FLAGS = {"run": _OUTPUT_FLAGS, "eval": _OUTPUT_FLAGS, "gate": ("--save",), "baseline": ()}
"""For each command that writes a suite's `outputPath`, the flags that override it."""


def invalidate_after_usage_error(group: click.Group, arguments: Sequence[str]) -> None:
    """Invalidate the reports that `arguments` would have written.

    Every argument that is not the value of a report flag counts as a possible input, and is preserved.
    """
    command_name = next((argument for argument in arguments if argument in group.commands), "")
    if command_name not in _REPORT_FLAGS:
        return
    tokens = [
        token for argument in arguments[arguments.index(command_name) + 1 :] for token in _split_argument(argument)
    ]
    loads_suites = isinstance(group.commands[command_name], SuiteCommand)
    # In `rescore -o new.json old.json`, the last argument is RUN.
    is_variadic = loads_suites and not (command_name == "rescore" and tokens and tokens[0].startswith("-"))
    outputs = []
    other_tokens = []
    flag = None
    for token in tokens:
        if token.startswith("-"):
            flag = token
        elif flag in _REPORT_FLAGS[command_name] and not is_suite_argument(token):
            is_verdict_path = command_name in _VERDICT_COMMANDS and flag in _OUTPUT_FLAGS
            if not is_verdict_path or _can_write_verdict(Path(token)):
                outputs.append(token)
            if not is_variadic or flag == "--save":
                flag = None
        else:
            other_tokens.append(token)
    suites = list(filter(_is_suite_reference, other_tokens)) if loads_suites else None
    invalidate_reports(outputs, suites=suites, input_references=other_tokens, uses_suite_outputs=False)
    if command_name in _RUN_OUTPUT_FLAGS and not set(tokens) & set(_RUN_OUTPUT_FLAGS[command_name]):
        invalidate_reports((), suites=suites, input_references=other_tokens)


def _can_write_verdict(path: Path) -> bool:
    """Return False for a file that the command would never replace, such as an exported run."""
    try:
        validate_verdict_path(path)
    except GoldgateError:
        return False
    return True


def _is_suite_reference(token: str) -> bool:
    path = Path(token)
    if path.suffix == ".json":
        return path.is_file() and is_suite_file(path)
    return is_suite_argument(token)


def _split_argument(argument: str) -> list[str]:
    """Split `--flag=value` and `-ovalue` into the flag and its value."""
    if argument.startswith("--"):
        return argument.split("=", 1)
    if argument.startswith("-") and len(argument) > 2:
        return [argument[:2], argument[2:]]
    return [argument]
