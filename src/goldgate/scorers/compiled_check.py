"""A check compiled for scoring: its scorer looked up, its files read and its options validated."""

import math
from collections.abc import Container
from inspect import isawaitable
from typing import Any

import msgspec
from msgspec.structs import replace

from goldgate.core.errors import (
    MissingInputError,
    RunStoppedError,
    ScorerError,
    ValidationError,
    describe_exception,
    format_suggestion,
)
from goldgate.core.hashing import compute_hash
from goldgate.core.plugins import list_distribution_versions
from goldgate.core.records import CalibrationStatus, Case, Check, Score
from goldgate.core.values import encode, to_text
from goldgate.formats.tool_calls import find_output_tool_calls, find_tool_calls
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.functions import FunctionError
from goldgate.runtime.scripts.expressions import Expression
from goldgate.runtime.scripts.worker import ScriptError
from goldgate.runtime.templates import compile_template, is_template
from goldgate.scorers.check_values import NO_NAMES, CheckValue, get_template_variables
from goldgate.scorers.interface import CaseValidator, JudgeSetup, ScorerSetup, VariableReader
from goldgate.scorers.judges.calibration_status import read_calibration_status
from goldgate.scorers.registry import (
    REQUIRED,
    UNSUPPORTED,
    ScorerDefinition,
    ScorerInput,
    ScorerParameter,
    ScorerResult,
    find_scorer,
    list_scorers,
)


def _get_definition(check_type: str) -> ScorerDefinition:
    scorer_name = check_type.removeprefix("not-")
    if definition := find_scorer(scorer_name):
        return definition
    if scorer_name.partition(":")[0] in UNSUPPORTED:
        raise ValidationError(
            f"promptfoo's `{check_type}` check is not supported.", "type", hint="Remove it, or write it as a script."
        )
    prefix = check_type.removesuffix(scorer_name)
    hint = format_suggestion(check_type, [prefix + name for name in list_scorers()])
    raise ValidationError(f"there is no check of type `{check_type}`.", "type", hint=hint)


def _normalize_score(value: float, low: float, high: float) -> float:
    if not low <= value <= high:
        raise ScorerError(f"scored {value:g}, outside its range of {low:g} to {high:g}")
    return (value - low) / (high - low)


def _validate_result(result: ScorerResult) -> ScorerResult:
    """Return `result` with plain JSON values. Raises `ScorerError` for a field of the wrong type, such as `"no"`."""
    try:
        if result.value is not None and not math.isfinite(result.value):
            raise ScorerError(f"the scorer returned the score {result.value}")
        return msgspec.json.decode(encode(result), type=ScorerResult)
    except (TypeError, msgspec.MsgspecError) as error:
        raise ScorerError(f"the scorer returned an invalid `ScorerResult`: {error}") from None


class CompiledCheck:
    """A check that is ready to score trials. Raises `ValidationError` with a key path inside the check."""

    def __init__(self, check: Check, context: SuiteContext) -> None:
        definition = _get_definition(check.type)
        if definition.feeds_metric and not check.metric:
            check = replace(check, metric=check.type)
        self.definition = definition
        self.check = check
        self._context = context
        self.weight = 0.0 if check.informational else check.weight
        if check.range and check.range[0] >= check.range[1]:
            raise ValidationError("`range` is the lowest score and then the highest, such as [1, 5].", "range")
        self._is_negated = check.type != definition.name
        if definition.compares and (self._is_negated or check.range):
            raise ValidationError(
                f"`{definition.name}` picks a winner, so it takes no `not-` and no `range`.",
                "type",
                hint="Remove the prefix or the key.",
            )
        self._metric_template = compile_template(check.metric) if check.metric and is_template(check.metric) else None
        self.arguments: dict[str, Any] = {"check": check} if definition.takes_check else {}
        self._read_threshold()
        if not definition.takes_check:
            self._read_config()
        try:
            self.value = CheckValue(check, definition, context)
        except ValidationError as error:
            raise error.prepend_path("value") from None
        self.arguments |= self.value.constant_arguments
        self.name = self.value.name
        self.uses = self.value.uses | self._metric_template.uses if self._metric_template else self.value.uses
        self.members: list[CompiledCheck] = []
        self.setup: ScorerSetup | None = None
        self._transform: Expression | None = None
        self._case_validator: CaseValidator | None = None
        self._rubric_hash: str | None = None
        self._calibration_status: CalibrationStatus | None = None
        identity: list[Any] = [check, definition.version, self.value.content]
        if check.transform or check.checks is not None or check.provider or check.rubric_prompt or definition.setup:
            identity = self._compile_dependencies()
        if definition.is_external:
            identity.append(context.scripts.fingerprints.hash_function(definition.function))
            identity.append(list_distribution_versions("scorers", definition.function.__module__))
        self.fingerprint = compute_hash(*identity)

    def _compile_dependencies(self) -> list[Any]:
        """Compile the transform, the nested checks and the setup. Return the values to hash as the fingerprint."""
        check = self.check
        identity = [replace(check, provider=None, checks=None), self.definition.version, self.value.content]
        if check.transform:
            try:
                self._transform = self._context.compile_expression(check.transform, "output", "context")
            except ValidationError as error:
                raise error.prepend_path("transform") from None
            identity.append(self._transform.version)
        self._compile_members()
        if self.definition.setup:
            try:
                setup = self.definition.setup(check, self._context)
            except SystemExit as error:  # its exit code could be 0
                raise ValidationError(f"the setup of `{check.type}` raised {describe_exception(error)}.") from error
            self._attach_setup(setup)
            identity.append(setup.identity)
        return [*identity, *(member.fingerprint for member in self.members)]

    def _compile_members(self) -> None:
        check = self.check
        if ("members" in self.definition.injected) != bool(check.checks):
            raise ValidationError(
                "`assert-set`, and no other type, takes a list of checks under `assert`.",
                hint="Change `type` or `assert`.",
            )
        for index, member in enumerate(check.checks or ()):
            try:
                inherits_config = check.config and _get_definition(member.type).takes_check
                config = {**(check.config or {}), **(member.config or {})} if inherits_config else member.config
                self.members.append(CompiledCheck(replace(member, config=config), self._context))
            except ValidationError as error:
                raise error.prepend_path("assert", index) from None
        if self.members:
            self.arguments["members"] = self.members
            self.uses = self.uses.union(*(member.uses for member in self.members))

    def _attach_setup(self, setup: ScorerSetup) -> None:
        self.setup = setup
        if "setup" in self.definition.injected:
            self.arguments["setup"] = setup
        if isinstance(setup, CaseValidator):
            self._case_validator = setup
        if isinstance(setup, VariableReader):
            self.uses |= setup.uses
        if isinstance(setup, JudgeSetup) and setup.asks_judge:
            check = self.check
            rubric = check.type, check.value, check.threshold, check.transform, check.config, self.value.content
            self._rubric_hash = compute_hash(*rubric, setup.identity)
            self._calibration_status = read_calibration_status(self._context.directory, self._rubric_hash)

    def _read_threshold(self) -> None:
        check = self.check
        parameter = self.definition.parameters.get("threshold")
        if parameter is None:
            if check.threshold is not None and not self.definition.takes_check:
                self._context.run.add_note(
                    f"`{check.type}` passes or fails outright, so its `threshold` has no effect."
                )
        elif check.threshold is not None:
            self._read_argument(parameter, check.threshold, "threshold")
        elif parameter.default is REQUIRED:
            raise ValidationError(f"`{check.type}` needs a `threshold`.", hint="Add one.")

    def _read_config(self) -> None:
        check = self.check
        config = check.config or {}
        parameters = self.definition.parameters
        options = {key: parameter for key, parameter in parameters.items() if key not in ("value", "threshold")}
        if not options and isinstance(check.value, str) and check.value.startswith("file://"):
            return  # `config` is for the script that supplies the value.
        for key, value in config.items():
            if key not in options:
                hint = format_suggestion(key, options) if options else "It has no options. Remove `config`."
                raise ValidationError(f"`{check.type}` has no option `{key}`.", "config", key, hint=hint)
            self._read_argument(options[key], value, "config", key)
        for key, parameter in options.items():
            if parameter.default is REQUIRED and key not in config:
                raise ValidationError(
                    f"`{check.type}` needs the option `{key}`.", hint="Add it to the check's `config`."
                )

    def _read_argument(self, parameter: ScorerParameter, value: Any, *key_path: str) -> None:
        try:
            self.arguments[parameter.name] = parameter.read(value, self._context)
        except ValidationError as error:
            raise ValidationError(f"`{parameter.key}`: {error.message}", *key_path, hint=error.hint) from None

    @property
    def measures_call(self) -> bool:
        return self.definition.measures_call or any(member.measures_call for member in self.members)

    @property
    def needs_case_validation(self) -> bool:
        """Whether the check must be validated against each case."""
        return bool(self.value.varies or self.definition.parts or self.members or self._case_validator)

    def validate(
        self, case: Case, deferred_names: Container[str] = NO_NAMES, output_names: Container[str] = NO_NAMES
    ) -> None:
        """Raise `ValidationError` if the check cannot score `case`.

        `deferred_names` are the variables that are set during the trial, and `output_names` those that hold outputs.
        """
        if self.value.is_code and any(case.is_data or name in output_names for name in self.value.uses):
            raise ValidationError(
                f"`{self.name}` prints this case's data into its code, which would let data run.",
                hint="Read the value from `context` in the code instead.",
            )
        if self._case_validator:
            self._case_validator.validate_case(case, deferred_names)
        for index, member in enumerate(self.members):
            try:
                member.validate(case, deferred_names, output_names)
            except ValidationError as error:
                raise error.prepend_path("assert", index) from None
        if not self.value.script and not any(name in deferred_names for name in self.value.uses):
            self._list_part_names(case)

    def _list_part_names(self, case: Case) -> list[str]:
        arguments = self.arguments | self.value.resolve_arguments(case) if self.value.varies else self.arguments
        return self.definition.parts(**arguments) if self.definition.parts else []

    def _render_metric(self, case: Case) -> str | None:
        if self._metric_template is None:
            return self.check.metric
        return self._metric_template.render(get_template_variables(case))

    def _prefix_part_names(self, metric: str | None, parts: dict[str, float | None]) -> dict[str, float | None]:
        prefix = f"{metric or self.definition.name}." if self.definition.parts else ""
        return {prefix + name: value for name, value in parts.items()}

    def build_empty_score(self, case: Case) -> Score:
        """Return the score for a trial that has no output to score."""
        try:
            metric = self._render_metric(case)
            part_names = [] if self.value.script else self._list_part_names(case)
            parts = self._prefix_part_names(metric, dict.fromkeys(part_names))
        except ValidationError:  # A template prints a variable that the failed trial never set.
            metric = None if self._metric_template else self.check.metric
            parts = {}
        return Score(
            name=self.name,
            fingerprint=self.fingerprint,
            status="skipped",
            weight=self.weight,
            metric=metric,
            parts=parts or None,
            members=tuple(member.build_empty_score(case) for member in self.members),
        )

    def build_skipped_score(self, case: Case) -> Score:
        """Return the score of an `onlyIfPassing` check after an earlier check has failed."""
        reason = "skipped because an earlier check failed"
        return replace(self.build_empty_score(case), value=0.0, passed=False, reason=reason, parts=None, members=())

    async def _apply_transform(self, scorer_input: ScorerInput) -> ScorerInput:
        assert self._transform
        output = scorer_input.output
        try:
            value = await self._transform.transform(scorer_input.request, output)
        except ScriptError as error:
            raise MissingInputError(f"its transform failed: {error}") from None
        turn_index = len(scorer_input.request.history)
        tool_calls = find_output_tool_calls(output, turn_index)
        if find_tool_calls(output.value):  # The transform may select some of the calls that the output lists.
            tool_calls = find_tool_calls(value, turn_index) or tool_calls
        raw = output.value if output.raw is None else output.raw
        output = replace(output, value=value, tool_calls=tool_calls, raw=raw)
        return replace(scorer_input, text=to_text(value), output=output)

    async def score(self, scorer_input: ScorerInput) -> Score:
        """Run the scorer. Every exception but `RunStoppedError` becomes a score with the status `error`."""
        metric = self.check.metric
        arguments = self.arguments
        try:
            if self._metric_template:
                metric = self._render_metric(scorer_input.request.case)
            if self._transform:
                scorer_input = await self._apply_transform(scorer_input)
            if self.value.script:
                arguments = arguments | await self.value.run_script(scorer_input)
            elif self.value.varies:
                arguments = arguments | self.value.resolve_arguments(scorer_input.request.case)
            result = self.definition.function(scorer_input, **arguments)
            if not isinstance(result, ScorerResult):
                result = await result if isawaitable(result) else result
                if not isinstance(result, ScorerResult):
                    raise ScorerError(f"the scorer returned {type(result).__name__}. Return a `ScorerResult`")
            if self.definition.is_external:
                result = _validate_result(result)
            if self.check.range and result.value is not None:
                result = replace(result, value=_normalize_score(result.value, *self.check.range))
        except RunStoppedError:
            raise
        except (Exception, SystemExit) as error:
            is_expected = isinstance(error, ScorerError | ScriptError | FunctionError | ValidationError)
            reason = str(error) if is_expected else describe_exception(error)
            result = ScorerResult(passed=None, reason=reason, missing_input=isinstance(error, MissingInputError))
        if not result.applies:
            return Score(
                name=self.name,
                fingerprint=self.fingerprint,
                status="skipped",
                reason=result.reason,
                weight=0,
                metric=metric,
                members=result.members,
                informational=self.check.informational,
                applies=False,
            )
        passed = result.passed
        value = result.value
        if passed is not None:
            value = float(passed) if value is None else value
            if self._is_negated and not result.unreadable:
                passed = not passed
                value = max(0.0, 1 - value)
        return Score(
            name=self.name,
            fingerprint=self.fingerprint,
            status="error" if passed is None else "scored",
            value=value,
            passed=passed,
            reason=result.reason,
            weight=self.weight,
            metric=metric,
            parts=result.parts and self._prefix_part_names(metric, result.parts),
            cost=result.cost,
            missing_input=result.missing_input,
            members=result.members,
            judged=result.judged,
            informational=self.check.informational,
            rubric=self._rubric_hash,
            standing=self._calibration_status,
            score_only_parts=result.score_only_parts,
        )
