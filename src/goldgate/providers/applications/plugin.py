"""A target that an installed package supplies through the entry-point group `goldgate.providers`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from goldgate.core.errors import ValidationError
from goldgate.core.plan import Target
from goldgate.core.plugins import PluginError, call_plugin, list_distribution_versions, load_plugin
from goldgate.core.values import copy_json
from goldgate.providers.applications.function import build_function_target
from goldgate.runtime.context import SuiteContext


def build_plugin_target(provider_id: str, config: Mapping[str, Any], context: SuiteContext) -> Target:
    """Call the factory for `NAME:MODEL` as `factory(MODEL, config)`, and wrap the function that it returns."""
    name, _, model = provider_id.partition(":")
    masked_settings = context.run.secrets.mask([provider_id, dict(config)])
    try:
        function = call_plugin("providers", name, model.strip(), copy_json(dict(config)))
    except PluginError as error:
        raise ValidationError(error.message, hint=error.hint) from error
    if not callable(function):
        raise ValidationError(
            f"the provider plugin `{name}` returned {type(function).__name__}.",
            hint="Its factory must return the function to call for each trial.",
        )
    factory = load_plugin("providers", name)
    target = build_function_target(function, context)
    identity = [
        target.identity,
        masked_settings,
        list_distribution_versions("providers", factory.__module__),
        context.scripts.fingerprints.hash_function(factory),
    ]
    return dataclasses.replace(target, identity=identity)
