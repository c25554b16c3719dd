"""Dispatches from a provider id to the builder of its target. A new kind of provider is added here.

Most imports are local, so that a suite loads only the clients that it uses.
"""

import dataclasses
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from goldgate.core.errors import ValidationError, find_closest_match
from goldgate.core.plan import Target
from goldgate.core.plugins import list_plugin_names, reject_builtin_names
from goldgate.providers import wrappers
from goldgate.providers.applications.recorded import (
    PRODUCTION,
    build_echo_target,
    build_production_target,
    build_recorded_target,
)
from goldgate.providers.models.vendors import VENDORS, is_model
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.scripts.code import is_script, reference_module

_BUILTIN_PREFIXES = ("echo", "recorded", PRODUCTION, "http", "https", "exec", "python", "file")


@dataclass(frozen=True, slots=True, kw_only=True)
class TargetSpec:
    """A provider as its suite configures it. `id` and `config` have `env` filled in, and may contain secrets."""

    id: str
    config: dict[str, Any]
    label: str
    """The name in reports and notes."""
    script_label: str
    """The label that a script provider receives: the suite's `label` unrendered, or else `id`."""
    function: Callable[..., Any] | None = None
    """The target itself, if it was passed from Python."""
    cache: bool = False
    """Whether to cache an application's outputs. Those of a model are always cached."""


def build_target(spec: TargetSpec, context: SuiteContext) -> Target:
    """Return the target for `spec.id`. Raises `ValidationError` for an unknown id or an invalid config."""
    reject_builtin_names("providers", [*VENDORS, *_BUILTIN_PREFIXES])
    prefix, _, argument = spec.id.partition(":")
    if spec.id == "echo":
        return build_echo_target()
    if spec.id == PRODUCTION:
        return build_production_target()
    if prefix == "recorded":
        return build_recorded_target(argument.strip() or "output")
    if is_model(spec.id):
        from goldgate.providers.models.target import build_model_target

        return build_model_target(spec.id, spec.config, context)
    target = wrappers.wrap_with_cost_meter(_build_application_target(spec, context), spec.label, context.run)
    return _add_cache(target, spec, context) if spec.cache else target


def _build_application_target(spec: TargetSpec, context: SuiteContext) -> Target:
    prefix, _, argument = spec.id.partition(":")
    if spec.function is not None:
        from goldgate.providers.applications.function import build_function_target

        return build_function_target(spec.function, context)
    if prefix in list_plugin_names("providers"):
        from goldgate.providers.applications.plugin import build_plugin_target

        return build_plugin_target(spec.id, spec.config, context)
    if prefix in ("http", "https"):
        from goldgate.providers.applications.http import build_http_target

        return build_http_target(spec.id, spec.config, context)
    if prefix == "exec":
        from goldgate.providers.applications.command import build_command_target

        return build_command_target(argument.strip(), spec.config, context)
    reference = argument.strip() if prefix == "python" else spec.id
    module_match = re.fullmatch(r"([\w.]+):([\w.]+)", reference)
    if prefix == "file" or is_script(reference):
        code = context.load_code(reference, "call_api")
    elif prefix == "python" and module_match:
        code = reference_module(module_match[1], module_match[2])
    else:
        masked_id = context.run.secrets.mask(spec.id)
        raise ValidationError(f"the provider `{masked_id}` is not supported.", hint=_suggest_provider(prefix))
    from goldgate.providers.applications.script import build_script_target

    return build_script_target(code, spec.id, spec.script_label, spec.config, context)


def _suggest_provider(prefix: str) -> str:
    if prefix == "python":
        return "Write `python:app.py:answer`."
    if closest_prefix := find_closest_match(
        prefix, [*VENDORS, *_BUILTIN_PREFIXES, *list_plugin_names("providers")], 0.75
    ):
        return f"Did you mean `{closest_prefix}`?"
    return "Use `openai:MODEL` with `apiBaseUrl`, `vendor:NAME/MODEL` for LiteLLM's vendors, or a script."


def _add_cache(target: Target, spec: TargetSpec, context: SuiteContext) -> Target:
    """Cache `target` by its identity, the suite's directory and the variables that the suite or provider sets.

    The identity has its credentials masked, so the unmasked id and config separate users with different tokens.
    """
    env_overrides = {name: value for name, value in context.env.items() if os.environ.get(name) != value}
    cache_identity = [
        target.identity,
        [spec.id, spec.config],
        str(context.directory.absolute()),
        sorted(env_overrides.items()),
    ]
    cached_target = wrappers.wrap_with_cache(dataclasses.replace(target, identity=cache_identity), context)
    return dataclasses.replace(cached_target, identity=target.identity)
