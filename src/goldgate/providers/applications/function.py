"""A target that calls a Python function in this process."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

from msgspec.structs import replace

from goldgate.core.errors import TargetError, ValidationError
from goldgate.core.plan import DEFAULT_PROMPT, Target
from goldgate.core.records import Output, Request
from goldgate.core.values import copy_json, to_json
from goldgate.providers.applications.responses import parse_result
from goldgate.providers.models.wire_format import parse_messages
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.functions import FunctionError, UserFunction

_BUILTIN_PARAMETERS = ("prompt", "vars", "case", "repeat", "messages", "session")


def build_function_target(user_callable: Callable[..., Any], context: SuiteContext) -> Target:
    """Build a target that passes each parameter outside `_BUILTIN_PARAMETERS` the case variable of that name.

    The first parameter gets the prompt instead if the suite has prompts, or the case has no such variable.
    """
    function = UserFunction(user_callable, _BUILTIN_PARAMETERS, context.run.threads)
    variables = [name for name in function.parameter_names if name not in _BUILTIN_PARAMETERS]
    prompt_parameter = None
    if variables and variables[0] == function.parameter_names[0] and "prompt" not in function.parameter_names:
        prompt_parameter = variables[0]

    def build_arguments(request: Request) -> list[Any]:
        # A copy, because a function that changed the case would change what its output is checked against.
        case = request.case if function.parameter_names == ["prompt"] else copy_json(request.case)
        values = case.vars | {"prompt": request.prompt, "vars": case.vars, "case": case, "repeat": request.repeat}
        values["session"] = request.session
        if "messages" in function.parameter_names and "messages" not in case.vars:
            values["messages"] = parse_messages(request.prompt)
        if prompt_parameter and (request.variant.prompt != DEFAULT_PROMPT or prompt_parameter not in values):
            values[prompt_parameter] = request.prompt
        return [values.get(name) for name in function.parameter_names]

    async def call(request: Request) -> Output:
        try:
            values = build_arguments(request)
            start_time = perf_counter()
            value = await function(values, context.call_timeout)
        except (FunctionError, ValidationError) as error:
            raise TargetError(str(error)) from None
        except TimeoutError:
            raise TargetError(f"no result within {context.call_timeout:g} s", "timeout") from None
        latency_ms = (perf_counter() - start_time) * 1000
        try:
            if not isinstance(value, Output):
                return parse_result(to_json(value), latency_ms, turn_index=len(request.history))
            output = copy_json(value)
        except (TypeError, ValueError) as error:
            raise TargetError(f"the function's result cannot be stored: {error}") from None
        return replace(output, latency_ms=latency_ms) if output.latency_ms is None and not output.cached else output

    used_variables = frozenset(variables)
    fingerprint = context.scripts.fingerprints.hash_function(user_callable)
    return Target(
        call,
        fingerprint,
        needs_prompt=False,
        used_variables=used_variables,
        required_variables=used_variables - {prompt_parameter},
    )
