"""Runs the user's own validator for their document format as a check."""

import asyncio
import re
from typing import Annotated, Any

from msgspec import Meta, Struct

from goldgate.core.errors import ScorerError, ValidationError
from goldgate.core.records import Check
from goldgate.core.values import (
    dump_json,
    format_count,
    is_number,
    parse_json,
    quote_value,
    to_json,
    to_text,
    truncate_text,
)
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.functions import UserFunction
from goldgate.runtime.scripts.code import CodeReference, reference_module
from goldgate.runtime.scripts.command import Command, hash_file
from goldgate.runtime.scripts.host import Script
from goldgate.scorers.documents.fenced_blocks import LANGUAGES
from goldgate.scorers.documents.selection import (
    EarlyResultError,
    Languages,
    Names,
    SkipIf,
    format_violations,
    require_blocks,
)
from goldgate.scorers.registry import ParameterReader, ScorerInput, ScorerResult, scorer

_MODULE = re.compile(r"python:\s*([\w.]+):([\w.]+)")
_RULE_KEYS = ("rule", "ruleId", "rule_id", "code", "id")
_LOCATION_LABELS = {"block": "block", "blockId": "block", "block_id": "block", "line": "line", "path": "path"}
_NON_ERROR_SEVERITIES = {"warning": "warning", "warn": "warning", "info": "note", "note": "note", "hint": "note"}
_SEVERITY_BY_LIST_KEY = {"issues": "error", "errors": "error", "warnings": "warning"}
_VERDICT_KEYS = ("ok", "valid", "pass", "passed", "success")

type Validator = Script | UserFunction | Command


def _read_validator(value: Any, context: SuiteContext) -> Validator:
    if callable(value):
        return UserFunction(value, (), context.run.threads)
    if isinstance(value, CodeReference):
        return context.scripts.get_script(value)
    text = to_text(value).strip()
    if text.startswith("exec:"):
        return Command(text.removeprefix("exec:"), context.directory, context.env)
    if match := _MODULE.fullmatch(text):
        return context.scripts.get_script(reference_module(match[1], match[2]))
    forms = "`file://rules.py:validate`, `python:package.module:validate` or `exec: COMMAND`"
    raise ValidationError(f"{quote_value(value)} names no validator.", hint=f"Write {forms}.")


class _ValidatorSetup:
    """The timeout, and an `identity` of the validator's files, so that editing its rules changes the fingerprint."""

    def __init__(self, check: Check, context: SuiteContext) -> None:
        text = to_text(check.value).strip()
        self.timeout = check.timeout_ms / 1000 if check.timeout_ms else context.scorer_timeout
        self.identity: list[str | None] = []
        if text.startswith("exec:"):
            command = Command(text.removeprefix("exec:"), context.directory, context.env)
            paths = [context.directory / label for label in command.arguments]
            self.identity = [*command.files, *context.scripts.fingerprints.hash_imports(paths)]
        elif match := _MODULE.fullmatch(text):
            package_path = context.directory / match[1].partition(".")[0]
            paths = [package_path.with_suffix(".py"), *sorted(package_path.rglob("*.py"))]
            self.identity = [
                *map(hash_file, paths),
                *context.scripts.fingerprints.hash_imports(paths, context.directory),
            ]


class _Issue(Struct, frozen=True):
    rule: str | None
    severity: str
    text: str


def _parse_issue(entry: Any, severity: str) -> _Issue:
    """Parse one entry of a report. `severity` is the default, and an unknown severity counts as an error."""
    if isinstance(entry, str):
        return _Issue(None, severity, truncate_text(entry, 200))
    if not isinstance(entry, dict):
        raise ScorerError(f"it reported {quote_value(entry)}, which is neither text nor {{rule, severity, message}}")
    rule = next((to_text(entry[key]) for key in _RULE_KEYS if entry.get(key) is not None), None)
    reported_severity = entry.get("severity", entry.get("level"))
    if reported_severity is not None:
        severity = _NON_ERROR_SEVERITIES.get(to_text(reported_severity).lower(), "error")
    locations = (
        f"{label} {to_text(entry[key])}" for key, label in _LOCATION_LABELS.items() if entry.get(key) not in (None, "")
    )
    message = to_text(entry.get("message") or entry)
    parts = [truncate_text(", ".join(locations), 160), rule and f"[{truncate_text(rule, 60)}]"]
    return _Issue(rule, severity, f"{' '.join(filter(None, parts))}: {truncate_text(message, 200)}".removeprefix(": "))


def _parse_report(report: Any) -> list[_Issue]:
    fields = report if isinstance(report, dict) else {"issues": report}
    if not any(isinstance(fields.get(key), list) for key in ("issues", "errors")):
        raise ScorerError(f"it returned {quote_value(report)}. Return a list of {{rule, severity, message}}")
    issues = [
        _parse_issue(entry, severity)
        for key, severity in _SEVERITY_BY_LIST_KEY.items()
        if isinstance(fields.get(key), list)
        for entry in fields[key]
    ]
    severities = {issue.severity for issue in issues}
    for key, severity in {"error": "error", "errors": "error", "warnings": "warning"}.items():
        summary = fields.get(key)
        if summary and severity not in severities and not (key in _SEVERITY_BY_LIST_KEY and isinstance(summary, list)):
            raise ScorerError(f"it returned {quote_value(summary)} as `{key}`, and listed no {severity}")
    if severities <= {"note"} and any(fields.get(key) is False for key in _VERDICT_KEYS):
        raise ScorerError("it reported the document as invalid, and listed no issue")
    has_verdict = any(isinstance(fields.get(key), bool) for key in _VERDICT_KEYS)
    score: Any = fields.get("score")
    if severities <= {"note"} and not has_verdict and is_number(score) and score < 0.5:
        raise ScorerError(f"it returned the failing `score` {score:g}, and listed no issue")
    return issues


async def _run_command(command: Command, text: str, extra_arguments: list[Any]) -> list[_Issue]:
    """Run `command`. Linters exit with status 1 on a finding, so only a failure without issues is a scorer error."""
    completed = await command([dump_json(argument) for argument in extra_arguments], text)
    try:
        issues = _parse_report(parse_json(completed.stdout)) if completed.stdout.strip() else []
    except ValueError:
        message = f"the command printed {quote_value(completed.stdout)}, which is not JSON"
        raise ScorerError(str(completed) if completed.exit_code else message) from None
    if not 0 <= completed.exit_code < 126 or (completed.exit_code and not issues):
        raise ScorerError(str(completed))
    if not completed.stdout.strip() and completed.stderr.strip():
        raise ScorerError(str(completed))
    return issues


async def _run_validator(validator: Validator, text: str, extra_arguments: list[Any], timeout: float) -> list[_Issue]:
    if isinstance(validator, Script):
        return _parse_report(await validator([text, *extra_arguments], timeout))
    try:
        if isinstance(validator, Command):
            async with asyncio.timeout(timeout):
                return await _run_command(validator, text, extra_arguments)
        return _parse_report(
            to_json(await validator([text, *extra_arguments][: len(validator.parameter_names)], timeout))
        )
    except TimeoutError:
        raise ScorerError(f"no result within {timeout:g} s") from None


@scorer("blocks-valid", setup=_ValidatorSetup, feeds_metric=True)
async def blocks_valid(
    scorer_input: ScorerInput,
    setup: _ValidatorSetup,
    value: Annotated[
        Any,
        ParameterReader(
            _read_validator, "`file://rules.py:function`, `python:module:function` or `exec: COMMAND`", is_code=True
        ),
    ],
    max_warnings: Annotated[int, Meta(ge=0)] | None = None,
    exclude: Names = (),
    *,
    earlier_turns: bool = False,
    language: Languages = LANGUAGES,
    skip_if: SkipIf = "never",
) -> ScorerResult:
    """Check that your validator, given the output, reports no errors and at most `maxWarnings` warnings.

    Issues of the rules in `exclude` do not count. With `earlierTurns`, its second argument is the list of the
    conversation's earlier outputs.
    """
    try:
        require_blocks(scorer_input, language, skip_if)
    except EarlyResultError as error:
        return error.result
    extra_arguments = [[to_text(turn.output) for turn in scorer_input.request.history]] if earlier_turns else []
    issues = [
        issue
        for issue in await _run_validator(value, scorer_input.text, extra_arguments, setup.timeout)
        if issue.rule not in exclude
    ]
    errors, warnings = (
        [issue.text for issue in issues if issue.severity == severity] for severity in ("error", "warning")
    )
    if errors:
        return ScorerResult(
            passed=False, reason=f"has {format_count(len(errors), 'error')}: {format_violations(errors)}"
        )
    if max_warnings is not None and len(warnings) > max_warnings:
        warning_count = format_count(len(warnings), "warning")
        return ScorerResult(
            passed=False,
            reason=f"has {warning_count} (limit {max_warnings}): {format_violations(warnings)}",
        )
    return ScorerResult(passed=True, reason=f"has no errors and {format_count(len(warnings), 'warning')}")
