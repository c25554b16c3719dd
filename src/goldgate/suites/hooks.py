"""A suite's `extensions`: user functions that are called before and after the run and each trial."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from goldgate.core.errors import RunStoppedError, TargetError, ValidationError
from goldgate.core.outcome import compute_named_metrics
from goldgate.core.records import Case, CaseChanges, Check, Result, Score
from goldgate.core.values import is_number, to_json
from goldgate.formats.source_location import SourceLocation
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.scripts.context import serialize_provider, serialize_response, serialize_test
from goldgate.runtime.scripts.host import Script
from goldgate.runtime.scripts.worker import ScriptError
from goldgate.suites.schema import JsonObject, TestSpec, parse_spec

_HOOK_NAMES = ("beforeAll", "beforeEach", "afterEach", "afterAll")


def load_hooks(references: Sequence[str], location: SourceLocation, context: SuiteContext) -> Hooks:
    """Return the hooks that `references` name. Python hooks share one process, and so their state."""
    scripts = []
    for index, reference in enumerate(references):
        hook_location = location.join(index)
        with hook_location:
            code = context.load_code(reference, "extension_hook")
            scripts.append(context.scripts.get_script(replace(code, key=f"hook/{code.key}", role="hook"), "hooks", 1))
        context.scripts.set_error_location(hook_location.build_error)
    return Hooks(scripts, context.call_timeout)


@dataclass(frozen=True)
class Hooks:
    """A suite's hook functions.

    A function that is named after a hook is called for that hook only, as `(context, {hookName})`.
    Any other is called for every hook, as `(hookName, context)`.
    """

    scripts: Sequence[Script]
    timeout: float
    default_checks: tuple[Check, ...] = ()
    """The checks that `beforeEach` sees in front of a case's own."""

    def has_hook(self, hook_name: str) -> bool:
        return any(script.code.name == hook_name or script.code.name not in _HOOK_NAMES for script in self.scripts)

    async def run_hooks(self, hook_name: str, hook_context: JsonObject) -> JsonObject:
        """Call each function for `hook_name`, and return `hook_context` with their changes. Raises `ScriptError`."""
        for script in self.scripts:
            arguments: list[Any]
            if script.code.name == hook_name:
                arguments = [hook_context, {"hookName": hook_name}]
            elif script.code.name not in _HOOK_NAMES:
                arguments = [hook_name, hook_context]
            else:
                continue
            try:
                changes = await script(arguments, self.timeout)
            except ScriptError as error:
                raise ScriptError(f"{hook_name} in {script.code.label} failed: {error}") from None
            if isinstance(changes, dict):
                hook_context |= changes
        return hook_context

    async def run_before_each(self, case: Case) -> CaseChanges:
        """Return the changes that `beforeEach` makes to `case`. Raises `TargetError`."""
        checks = (*(self.default_checks if case.default_checks else ()), *case.checks)
        original = to_json(serialize_test(case) | {"assert": checks})
        try:
            modified = (await self.run_hooks("beforeEach", {"test": original}))["test"]
            test = parse_spec(modified, TestSpec)
        except (ScriptError, ValidationError) as error:
            raise TargetError(str(error)) from None
        if modified.get("options") or modified.keys() - original.keys() - {"threshold", "description"}:
            raise TargetError("beforeEach can change a test's vars, metadata, assert and threshold, and nothing else")
        new_checks = test.checks or ()
        is_append_only = to_json(new_checks[: len(checks)]) == original["assert"]
        variables = test.vars if isinstance(test.vars, dict) else {}
        return CaseChanges(
            vars={
                name: value for name, value in variables.items() if name not in case.vars or value != case.vars[name]
            },
            metadata=None if test.metadata == original["metadata"] else test.metadata,
            threshold=None if test.threshold == case.threshold else test.threshold,
            added=new_checks[len(checks) :] if is_append_only else (),
            replaced=None if is_append_only else new_checks,
        )

    async def run_after_each(self, result: Result) -> Result:
        """Return `result` with the `namedScores` that `afterEach` adds. A failing hook makes it a scorer error."""
        verdict = result.verdict
        original = _serialize_result(result)
        try:
            hook_context = await self.run_hooks("afterEach", {"test": serialize_test(result.case), "result": original})
        except ScriptError as error:
            if verdict.status == "target_error":
                return result
            scores = (*verdict.scores, Score("afterEach", "", "error", reason=str(error), weight=0))
            return Result(
                result.trial, replace(verdict, status="scorer_error", score=None, reason=str(error), scores=scores)
            )
        modified = hook_context["result"]
        named_scores = modified.get("namedScores") if isinstance(modified, dict) else None
        added_metrics = {
            name: float(value)
            for name, value in (named_scores or {}).items()
            if is_number(value) and original["namedScores"].get(name) != value
        }
        metrics = (verdict.metrics or {}) | added_metrics
        return Result(result.trial, replace(verdict, metrics=metrics or None))

    async def run_after_all(self, config: JsonObject, run_id: str, results: Iterable[Result]) -> None:
        """Call `afterAll` with the suite's stored `config` and its `results`. Raises `RunStoppedError`."""
        serialized_results = list(map(_serialize_result, results))
        hook_context = {"suite": config, "config": config, "evalId": run_id, "results": serialized_results}
        try:
            await self.run_hooks("afterAll", hook_context)
        except ScriptError as error:
            raise RunStoppedError(str(error), "hook") from None


def serialize_test_spec(test: TestSpec) -> JsonObject:
    """Return `test` as hooks receive it: without unset keys, but always with the containers that hooks modify."""
    fields = {key: value for key, value in msgspec.to_builtins(test).items() if value is not None}
    options = {key: value for key, value in fields.get("options", {}).items() if value is not None}
    serialized: JsonObject = to_json({"vars": {}, "assert": [], "metadata": {}} | fields | {"options": options})
    return serialized


def _serialize_result(result: Result) -> JsonObject:
    request = result.trial.request
    verdict = result.verdict
    output = result.output
    success = result.status in ("passed", "skipped")
    total_score = 1.0 if result.status == "skipped" else verdict.score or 0.0
    components = [
        {"pass": bool(score.passed), "score": score.value or 0.0, "reason": score.reason} for score in verdict.scores
    ]
    return {
        "success": success,
        "score": total_score,
        "error": None if success else verdict.reason,
        "response": serialize_response(output) | {"metadata": output.metadata or {}} if output else None,
        "gradingResult": {
            "pass": success,
            "score": total_score,
            "reason": verdict.reason,
            "componentResults": components,
        },
        "namedScores": {name: value or 0.0 for name, (_, value, _) in compute_named_metrics(verdict).items()},
        "vars": result.case.vars,
        "metadata": result.case.metadata,
        "testCase": serialize_test(result.case),
        "prompt": {"raw": request.prompt, "label": request.variant.prompt_label},
        "provider": serialize_provider(request.variant),
        "latencyMs": output and output.latency_ms,
        "cost": output and output.cost,
    }
