"""Converts stored traces to a suite's cases. They are data: no part is treated as a template, a file name or code."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from goldgate.core.errors import ValidationError
from goldgate.core.plan import DEFAULT_PROMPT
from goldgate.core.records import Case, TraceSelection, Trial
from goldgate.core.values import dump_json, format_count, to_text
from goldgate.formats.source_location import SourceLocation
from goldgate.formats.timestamps import parse_time_or_age
from goldgate.production.settings import SETTINGS_FILE, load_settings
from goldgate.production.storage import queries
from goldgate.production.storage.sample import query_sample
from goldgate.production.storage.store import TraceStore
from goldgate.production.trace import Trace, to_trial
from goldgate.production.trace_inputs import (
    InputTemplate,
    UserInput,
    extract_chat,
    extract_user_input,
    get_fallback_variables,
    parse_input_templates,
    resolve_variables,
)
from goldgate.providers.applications.recorded import PRODUCTION
from goldgate.providers.models.wire_format import to_openai_tool_calls
from goldgate.runtime.context import RunContext
from goldgate.runtime.scripts.context import HISTORY
from goldgate.scorers.check_runner import CheckRunner
from goldgate.scorers.compiled_check import CompiledCheck
from goldgate.scorers.reference_free import find_reference_requirement, get_required_variables
from goldgate.suites.cases.collector import CaseCollector
from goldgate.suites.cases.expansion import CaseExpander
from goldgate.suites.rescore_source import RescoreSource
from goldgate.suites.variants import VariantMatrix

PRODUCTION_OUTPUT_VARIABLE = "production_output"
"""The variable that holds the production output, for a check that reads it."""

_MIN_DISTINCTIVE_CHARACTERS = 12


class TrialBuilder:
    """Builds the trials of one suite from traces. `variables` are those that its prompts and targets read."""

    sends_chats = False
    """Whether the suite has only models and no prompt, and so is sent the production request's messages."""

    def __init__(
        self,
        templates: Sequence[InputTemplate],
        variables: Collection[str],
        checks: Sequence[CompiledCheck],
        expander: CaseExpander,
    ) -> None:
        self.templates = templates
        self._expander = expander
        self._input_variables = set(variables) - expander.variables - {"expected", HISTORY, PRODUCTION_OUTPUT_VARIABLE}
        if len(self._input_variables) > 1:
            self._input_variables.discard("prompt")  # the default variable of a suite without prompts
        self.required_variables = set().union(*map(get_required_variables, checks))
        # A variable that only a check reads may be a reference, so it is never filled from the input.
        self._check_variables = self.required_variables.union(*(check.uses for check in checks))

    def build_trial(self, trace: Trace) -> Trial:
        trial = to_trial(trace)
        metadata = get_fallback_variables(trace)
        user_input = extract_user_input(trace.input, self.templates)
        assert trial.output
        output = replace(trial.output, metadata=trace.metadata)
        if trace.tool_calls and not output.value:  # as a model target gives it
            output = replace(output, value=to_openai_tool_calls(trace.tool_calls))
        values = {name: metadata[name] for name in self._check_variables if name in metadata}
        if "input" in self._check_variables and isinstance(user_input, str):
            values["input"] = user_input
        values |= resolve_variables(user_input, metadata, self._input_variables)
        chat = extract_chat(trace.input) if self.sends_chats else None
        if chat:
            values["prompt"] = dump_json(chat)
        if PRODUCTION_OUTPUT_VARIABLE in self._check_variables and has_output(trace):
            values[PRODUCTION_OUTPUT_VARIABLE] = output.value
        case = replace(self._expander.apply_defaults(replace(trial.request.case, vars=values)), expected=None)
        return replace(trial, request=replace(trial.request, case=case), output=output)


def has_output(trace: Trace) -> bool:
    return not trace.error and (trace.output is not None or bool(trace.tool_calls))


def partition_checks(checks: Sequence[CompiledCheck]) -> tuple[list[CompiledCheck], list[str]]:
    """Return the checks that can score a trace, and the reason why each other check cannot."""
    reasons = [(check, find_reference_requirement(check)) for check in checks]
    exclusions = [f"`{check.check.metric or check.name}` {reason}" for check, reason in reasons if reason]
    return [check for check, reason in reasons if not reason], exclusions


def build_no_usable_checks_error(exclusions: Sequence[str]) -> ValidationError:
    reasons = "; ".join(exclusions) or "`defaultTest` has none"
    return ValidationError(
        f"no check can score a trace: {reasons}.",
        hint="Add one to `defaultTest` that needs no expected output, such as `llm-rubric` or `not-is-refusal`.",
    )


def collect_trace_cases(
    traces: TraceSelection,
    *,
    collector: CaseCollector,
    expander: CaseExpander,
    checks: CheckRunner,
    variants: VariantMatrix | RescoreSource,
    location: SourceLocation,
    home: Path,
    run_context: RunContext,
) -> None:
    """Add the stored traces that a suite's `traces` key selects to `collector`. Raises `SuiteError`."""
    usable_checks, exclusions = partition_checks(checks.default_checks)
    case_checks = tuple(check.check for check in usable_checks)
    builder = TrialBuilder(
        parse_input_templates(load_settings().input_template), variants.variables, usable_checks, expander
    )
    prompts = [variant.prompt for variant in variants.variants]
    builder.sends_chats = set(prompts) == {DEFAULT_PROMPT} and all(variant.call for variant in variants.variants)
    with location:
        if not usable_checks:
            raise build_no_usable_checks_error(exclusions)
        if exclusions:
            run_context.add_note(f"left out for traces: {'; '.join(exclusions)}.")
        for case, user_input in _load_trace_cases(traces, home, builder, prompts=prompts, run_context=run_context):
            collector.add(
                location,
                replace(case, checks=case_checks, default_checks=False) if exclusions else case,
                raw_input=user_input,
            )


def _load_trace_cases(
    selection: TraceSelection, home: Path, builder: TrialBuilder, *, prompts: Sequence[str], run_context: RunContext
) -> Iterator[tuple[Case, UserInput]]:
    """Yield each case, which has no expected output, and its source input. Raises `ValidationError`."""
    prompt_templates = [] if builder.templates else list(_parse_distinctive_prompts(prompts))
    missing_names: list[str] = []
    case_count = 0
    trace_filter = queries.TraceFilter(
        selection.app, selection.model, parse_time_or_age(selection.since), parse_time_or_age(selection.until)
    )
    with TraceStore(home, create=False) as store:
        sample, total_count = query_sample(store, trace_filter, selection.limit, by_hash=True)
        for sampled_trace in sample:
            stored = queries.load_trace(store, sampled_trace.key)
            trace = stored.trace if stored else None
            user_input = extract_user_input(trace.input, builder.templates) if trace else ""
            if not trace or not user_input:
                missing_names.append("input")
                continue
            trial = builder.build_trial(trace)
            if missing_variables := builder.required_variables - trial.request.case.vars.keys():
                missing_names.append(min(missing_variables))
                continue
            _reject_rendered_input(trace, user_input, prompt_templates)
            case_count += 1
            yield _build_case(trace, trial), user_input
    names = " or ".join(f"`{name}`" for name in sorted(set(missing_names)))
    skipped = f"left out {format_count(len(missing_names), 'trace')} with no {names}"
    if not case_count:
        reason = skipped if missing_names else "the sample has none that match"
        raise ValidationError(f"there is no stored trace to run: {reason}.", hint="See `goldgate traces list`.")
    if missing_names:
        run_context.add_note(f"{skipped}.")
    if total_count > selection.limit:
        run_context.add_note(f"running {selection.limit:,} of {total_count:,} stored traces. Raise the limit for more.")


def _build_case(trace: Trace, trial: Trial) -> Case:
    """Return the case of `trace`. Its metadata holds the production output, for the `production` provider."""
    assert trial.output
    recorded: dict[str, Any] = {"error": trace.error or "the output of this trace was not captured"}
    if has_output(trace):
        recorded = {"output": to_builtins(replace(trial.output, metadata=None))}
    case = trial.request.case
    metadata = {name: value for name, value in case.metadata.items() if name != "weight"}  # every trace counts once
    metadata |= {"trace_id": trace.id, "app": trace.app, PRODUCTION: recorded}
    return replace(case, id=f"{trace.app}/{trace.id}", metadata=metadata)


def _parse_distinctive_prompts(prompts: Sequence[str]) -> Iterator[InputTemplate]:
    for prompt in prompts:
        try:
            template = InputTemplate(to_text(extract_user_input(prompt)))
        except ValidationError:
            continue
        if len("".join(template.literals).strip()) >= _MIN_DISTINCTIVE_CHARACTERS:
            yield template


def _reject_rendered_input(trace: Trace, user_input: UserInput, prompts: Sequence[InputTemplate]) -> None:
    """Raise `ValidationError` if `user_input` is one of `prompts`, already rendered.

    Extracting the variables here would give two versions of a prompt different cases, so the settings must name the
    template.
    """
    if isinstance(user_input, str) and any(prompt.match(user_input) for prompt in prompts):
        raise ValidationError(
            f"the input of trace `{trace.id}` already holds this suite's prompt, which would be applied twice.",
            hint=f"Copy the prompt that production uses to `inputTemplate` in {SETTINGS_FILE}.",
        )
