"""Resolves the `provider` of a Vertex AI check to a client of the evaluation service."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import ValidationError
from goldgate.core.values import encode
from goldgate.gcp.json_types import JsonObject
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.templates import fill_env

if TYPE_CHECKING:
    from goldgate.gcp.vertex.client import VertexEvaluator


class _ProviderSpec(Struct, frozen=True, forbid_unknown_fields=True):
    id: str = "vertex"
    label: str | None = None
    config: dict[str, Any] = {}


class VertexProvider(NamedTuple):
    evaluator: VertexEvaluator
    id_suffix: str
    """The text after `vertex:` in the provider id."""
    options: JsonObject
    """The entries of `config` that belong to the check instead of the connection."""


def resolve_provider(provider: Any, context: SuiteContext, option_keys: Sequence[str] = ()) -> VertexProvider:
    """Parse a check's `provider`: an id, a mapping or None. Checks with the same connection share an evaluator."""
    from goldgate.gcp.vertex.client import VertexConnection, VertexEvaluator

    mapping = {"id": provider} if isinstance(provider, str) else provider or {}
    try:
        spec = convert_strict(fill_env(mapping, context.env), _ProviderSpec)
        vendor, _, id_suffix = spec.id.partition(":")
        if vendor != "vertex":
            raise ValidationError(
                f"this check runs on Vertex AI, and cannot use the provider `{spec.id}`.",
                hint="Use `vertex`, or omit `provider`.",
            )
        connection_config = {key: value for key, value in spec.config.items() if key not in option_keys}
        connection = convert_strict(connection_config, VertexConnection)
        evaluator_key = encode(["vertex", connection])
        if evaluator_key not in context.embedders:
            context.embedders[evaluator_key] = VertexEvaluator(connection, context)
    except ValidationError as error:
        raise error.prepend_path("provider") if provider else error from None
    options = {key: value for key, value in spec.config.items() if key in option_keys}
    return VertexProvider(context.embedders[evaluator_key], id_suffix, options)
