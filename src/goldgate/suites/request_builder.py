"""Builds the request of a planned case: runs its hooks and scripts, renders the prompt, and adds earlier turns."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from goldgate.core.errors import TargetError, ValidationError
from goldgate.core.records import Case, CaseChanges, CaseSteps, Failure, Request
from goldgate.core.values import dump_json, map_leaves, quote_value, to_json, to_text
from goldgate.providers.models.wire_format import parse_messages
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.scripts.context import HISTORY, build_transform_context, serialize_provider
from goldgate.runtime.scripts.host import Script
from goldgate.runtime.scripts.worker import ScriptError
from goldgate.runtime.templates import DocumentTemplate, compile_template
from goldgate.suites.cases.expansion import USER_VARIABLE
from goldgate.suites.cases.variables import get_variable_script, render_partially, render_variable_templates
from goldgate.suites.hooks import Hooks
from goldgate.suites.prompts import Prompt
from goldgate.suites.schema import JsonObject

_NO_STEPS = CaseSteps()
# A prompt function's result is a template. While data passes through the function, this noncharacter replaces
# each brace that could open a tag, so that the data is not evaluated when the result is rendered.
_ESCAPED_BRACE = "\ufdd0"
_TAG_OPENING_BRACE = re.compile(r"\{(?=[{%#])|\{\Z")


class RequestBuilder:
    """The `build_request` function of one variant."""

    def __init__(self, prompt: Prompt, hooks: Hooks, context: SuiteContext) -> None:
        self._prompt = prompt
        self._hooks = hooks
        self._context = context
        self._has_hook = hooks.has_hook("beforeEach")
        self._is_template_only = not (self._has_hook or prompt.script or prompt.config)

    async def __call__(self, request: Request, stored_outputs: Mapping[str, Any]) -> Request:
        """Return `request` with its prompt, config and final variables. Raises `TargetError`."""
        case = request.case
        try:
            if self._is_template_only and case.steps is None and case.conversation is None:
                return replace(request, prompt=_add_prefix_and_suffix(self._prompt.render(case.vars), case))
            request = await self._resolve_variables(request, stored_outputs)
            text, function_config = await self._render_prompt(request)
            if case.turn:
                text = self._add_earlier_turns(text, request)
        except (ValidationError, ScriptError) as error:
            raise TargetError(str(error)) from None
        config = (self._prompt.config or {}) | function_config | ((case.steps and case.steps.config) or {})
        self._context.run.secrets.mask(config)  # registers the credentials in it
        if not case.turn:
            text = _add_prefix_and_suffix(text, request.case)
        return replace(request, prompt=text, config=config or None)

    async def _resolve_variables(self, request: Request, stored_outputs: Mapping[str, Any]) -> Request:
        """Apply `beforeEach`, stored outputs, `transformVars`, variable scripts and deferred templates, in order."""
        case = request.case
        context = self._context
        steps = case.steps or _NO_STEPS
        changes = await self._hooks.run_before_each(case) if self._has_hook else CaseChanges()
        context.run.secrets.add_variables(changes.vars)
        variables = case.vars | changes.vars | self._get_available_outputs(stored_outputs, case)
        if steps.transform_vars:
            transform = context.compile_expression(steps.transform_vars, "vars", "context")
            transformed = await transform.call([variables, build_transform_context(request)])
            if not isinstance(transformed, dict):
                raise ScriptError(f"transformVars must return an object, not {quote_value(transformed)}")
            variables |= transformed
        pending = {name: kind for name, kind in steps.pending.items() if variables[name] == case.vars[name]}
        for name, kind in pending.items():
            if kind == "script":
                variables[name] = await self._run_variable_script(name, variables, request)
        template_names = [name for name, kind in pending.items() if kind == "template"]
        for name in render_variable_templates(variables, template_names, {}):
            variables[name] = render_partially(variables[name], variables)
        changed_variables = {
            name: value for name, value in variables.items() if name not in case.vars or value != case.vars[name]
        }
        context.run.secrets.add_variables(changed_variables)
        changes = replace(changes, vars=changed_variables)
        if changes == CaseChanges():
            return request
        bypass_cache = request.bypass_cache or any(
            check.type.endswith("latency") for check in changes.replaced or changes.added
        )
        return replace(request, case=changes.apply(case), changes=changes, bypass_cache=bypass_cache)

    async def _run_variable_script(self, name: str, variables: JsonObject, request: Request) -> Any:
        reference = variables[name]
        arguments = [name, self._prompt.source, variables, serialize_provider(request.variant)]
        result = await get_variable_script(reference, self._context)(arguments, self._context.call_timeout)
        if not isinstance(result, dict) or result.get("error") or result.get("output") is None:
            raise ScriptError(f"the script for `{name}` must return {{output}}, not {quote_value(result, 300)}")
        is_python_text = ".py" in reference and isinstance(result["output"], str)
        return result["output"].strip() if is_python_text else result["output"]

    def _get_available_outputs(self, stored_outputs: Mapping[str, Any], case: Case) -> JsonObject:
        """Return `stored_outputs` without its failures. Raises `TargetError` if `case` needs one of those."""
        failures = {name: value for name, value in stored_outputs.items() if isinstance(value, Failure)}
        if failures:
            template_names = [name for name, kind in (case.steps or _NO_STEPS).pending.items() if kind == "template"]
            used_variables = self._prompt.used_variables.union(
                *(compile_template(case.vars[name]).uses for name in template_names)
            )
            for name, failure in failures.items():
                if name in used_variables or self._prompt.script:
                    raise TargetError(failure.message, failure.kind)
        return {name: value for name, value in stored_outputs.items() if name not in failures}

    async def _render_prompt(self, request: Request) -> tuple[str, JsonObject]:
        """Return the prompt text, and the config that a prompt function returned with it."""
        prompt = self._prompt
        case = request.case
        variables = case.vars
        if HISTORY in prompt.used_variables and not (case.steps and case.steps.hide_history):
            variables = {**variables, HISTORY: to_json(request.history)}
        if case.turn and prompt.is_default and USER_VARIABLE in variables:
            return "", {}
        if prompt.script is None:
            return prompt.render(variables), {}
        return await self._call_prompt_function(prompt.script, variables, request)

    async def _call_prompt_function(
        self, script: Script, variables: JsonObject, request: Request
    ) -> tuple[str, JsonObject]:
        case = request.case
        changed_names = request.changes.vars if request.changes else ()
        untrusted_names = set(variables) if case.is_data else {HISTORY, *changed_names}
        script_variables = {
            name: _escape_tags(value) if name in untrusted_names else value for name, value in variables.items()
        }
        if case.steps and not case.is_data:
            script_variables |= {
                name: text for name, text in case.steps.unrendered.items() if name not in untrusted_names
            }
        script_context = {
            "vars": script_variables,
            "provider": serialize_provider(request.variant),
            "config": self._prompt.config or {},
        }
        template = await script([script_context], self._context.call_timeout)
        config: JsonObject = {}
        if isinstance(template, dict) and "prompt" in template:
            config = template.get("config") or {}
            template = template["prompt"]
        if not isinstance(template, str | list | dict) or not isinstance(config, dict):
            raise ScriptError(
                f"{self._prompt.label} must return text, messages or {{prompt, config}}, not {quote_value(template)}"
            )
        return DocumentTemplate(to_text(template)).render(variables).replace(_ESCAPED_BRACE, "{"), config

    def _add_earlier_turns(self, text: str, request: Request) -> str:
        """Return JSON messages: the prompt's leading messages, each earlier exchange, then this turn's message."""
        case = request.case
        messages = parse_messages(text) if text else []
        if USER_VARIABLE in case.vars and USER_VARIABLE not in self._prompt.used_variables:
            is_plain_text = len(messages) == 1 and messages[0]["content"] == text
            if is_plain_text:
                messages = [{"role": "system", "content": text}]
            messages.append({"role": "user", "content": case.vars[USER_VARIABLE]})
        if not messages:
            raise ValidationError("the prompt of this turn is empty.")
        *leading_messages, last_message = messages
        if isinstance(last_message.get("content"), str):
            last_message = last_message | {"content": _add_prefix_and_suffix(last_message["content"], case)}
        history_messages = []
        if HISTORY not in self._prompt.used_variables:
            for turn in request.history:
                history_messages += [turn.prompt[-1], {"role": "assistant", "content": to_text(turn.output)}]
        return dump_json([*leading_messages, *history_messages, last_message])


def _escape_tags(value: Any) -> Any:
    return map_leaves(
        value, lambda leaf: _TAG_OPENING_BRACE.sub(_ESCAPED_BRACE, leaf) if isinstance(leaf, str) else leaf
    )


def _add_prefix_and_suffix(text: str, case: Case) -> str:
    if not (case.prefix or case.suffix):
        return text
    return compile_template(case.prefix).render(case.vars) + text + compile_template(case.suffix).render(case.vars)
