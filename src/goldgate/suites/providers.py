"""Reads a suite's `providers`. `goldgate.providers.factory` builds the target of each."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from goldgate.core.errors import ValidationError
from goldgate.core.plan import Target
from goldgate.core.values import iter_strings, map_leaves, to_text
from goldgate.formats import record_files
from goldgate.formats.source_location import SourceLocation
from goldgate.providers import wrappers
from goldgate.providers.factory import TargetSpec, build_target
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.functions import get_function_name
from goldgate.runtime.scripts.code import is_script
from goldgate.runtime.templates import fill_env
from goldgate.scorers.check_values import load_file
from goldgate.suites.cases.selection import RegexFilter
from goldgate.suites.schema import ProviderSpec, enumerate_items, parse_spec

type _LocatedSpec = tuple[SourceLocation, ProviderSpec]

_MAX_FILE_DEPTH = 4
# The provider itself opens the `file://` values under these config keys.
_CODE_KEYS = ("multipart", "transformResponse", "responseParser", "transformRequest", "validateStatus", "sessionParser")


class Provider(Struct, frozen=True, kw_only=True):
    """A built provider. `id` has its secrets masked, and `prompts` restricts the prompts that it is paired with."""

    id: str
    label: str
    target: Target
    prompts: list[str] | None
    location: SourceLocation


def read_providers(
    entries: Any,
    location: SourceLocation,
    context: SuiteContext,
    *,
    provider_filter: RegexFilter | None,
    override_ids: Sequence[str],
    delay_ms: float,
) -> list[Provider]:
    """Build the providers in `entries`. Those that `provider_filter` excludes are not built, so they need no key.

    `override_ids` replace `entries`. Each keeps the config of the entry with the same id or label, if there is one.
    """
    specs = list(_iter_specs(entries, location, context))
    if override_ids:
        specs_by_name = {
            to_text(name): (spec_location, spec)
            for spec_location, spec in specs
            for name in (spec.id, spec.label)
            if name
        }
        specs = []
        for name in override_ids:
            specs += [specs_by_name[name]] if name in specs_by_name else _iter_specs(name, location, context)
    if not specs:
        raise location.build_error(
            "the suite has no `providers`.", hint="Add one, such as `providers: [openai:gpt-4.1-mini]`."
        )
    providers = []
    for spec_location, spec in specs:
        with spec_location:
            if provider_filter is None or any(map(provider_filter.search, _resolve_id_and_label(spec, context))):
                providers.append(_build_provider(spec, spec_location, context, delay_ms))
        context.scripts.set_error_location(spec_location.build_error)
    return providers


def build_inline_provider(definition: Any, context: SuiteContext) -> tuple[str, Target]:
    """Return the label and target of a provider that a check or a test defines. Raises `ValidationError`."""
    if _is_document_reference(definition):
        definition = load_file(definition, context)
    provider = _build_provider(parse_provider_spec(definition), SourceLocation(None), context, None)
    return provider.label, provider.target


def parse_provider_spec(entry: Any) -> ProviderSpec:
    """Convert any of the forms that `providers` accepts. Raises `ValidationError`."""
    if isinstance(entry, str) or callable(entry):
        return ProviderSpec(entry)
    if isinstance(entry, dict) and len(entry) == 1 and not entry.keys() & ProviderSpec.__struct_encode_fields__:
        ((name, settings),) = entry.items()
        if isinstance(settings, dict):  # `- openai:gpt-4.1-mini: {config: ...}`
            label = settings.get("label", settings.get("id"))
            return parse_spec({**settings, "id": name, "label": label}, ProviderSpec)
        if isinstance(settings, str):  # `- exec: python3 app.py`
            return ProviderSpec(f"{name}:{settings}")
    return parse_spec(entry, ProviderSpec)


def _is_document_reference(entry: Any) -> bool:
    return isinstance(entry, str) and entry.startswith("file://") and entry.lower().endswith(record_files.DOCUMENTS)


def _iter_specs(
    entries: Any, location: SourceLocation, context: SuiteContext, depth: int = 0
) -> Iterator[_LocatedSpec]:
    for key_path, entry in enumerate_items(entries):
        entry_location = location.join(*key_path)
        with entry_location:
            if not _is_document_reference(entry):
                yield entry_location, parse_provider_spec(entry)
                continue
            if depth > _MAX_FILE_DEPTH:
                raise ValidationError(
                    "provider files reference each other in a cycle.", hint="Define the provider inline."
                )
            for path in record_files.find_files(fill_env(entry, context.env), context.directory):
                context.run.source_files.add(path)
                yield from _iter_specs(record_files.read_document(path), SourceLocation(path), context, depth + 1)


def _resolve_id_and_label(spec: ProviderSpec, context: SuiteContext) -> tuple[str, str]:
    if callable(spec.id):
        function_name = get_function_name(spec.id)
        return f"python:{function_name}", to_text(spec.label or function_name)
    provider_id = to_text(fill_env(spec.id, context.env)).strip()
    label = to_text(fill_env(spec.label, context.env)) if spec.label else context.run.secrets.mask(provider_id)
    return provider_id, label


def _build_provider(
    spec: ProviderSpec, location: SourceLocation, context: SuiteContext, default_delay_ms: float | None
) -> Provider:
    if spec.env:
        env = context.env | {name: to_text(value) for name, value in fill_env(spec.env, context.env).items()}
        context.run.secrets.add_environment(env)
        context = context.with_env(env)
    provider_id, label = _resolve_id_and_label(spec, context)
    config = _resolve_config(spec.config or {}, context)
    target_spec = TargetSpec(
        id=provider_id,
        config=config,
        label=label,
        script_label=to_text(spec.label or provider_id),
        function=spec.id if callable(spec.id) else None,
        cache=spec.cache,
    )
    target = dataclasses.replace(build_target(target_spec, context), tools=config.get("tools"))
    if spec.transform:
        try:
            transform = context.compile_expression(spec.transform, "output", "context")
            target = wrappers.wrap_with_transform(target, transform)
        except ValidationError as error:
            raise error.prepend_path("transform") from None
    if delay_ms := spec.delay or default_delay_ms:
        target = wrappers.wrap_with_delay(target, delay_ms / 1000)
    return Provider(
        id=context.run.secrets.mask(provider_id), label=label, target=target, prompts=spec.prompts, location=location
    )


def _resolve_config(config: dict[str, Any], context: SuiteContext) -> dict[str, Any]:
    """Return `config` with `env` filled in and `file://` values loaded."""

    def load_reference(leaf: Any) -> Any:
        if not isinstance(leaf, str) or not leaf.startswith("file://") or is_script(leaf):
            return leaf
        return load_file(leaf, context)

    # Every environment variable that a header reads is a secret.
    for text in iter_strings([config.get(key) for key in ("headers", "auth", "request")]):
        for variable in re.findall(r"""\benv(?:\.|\[['"])(\w+)""", text):
            context.run.secrets.add(context.env.get(variable, ""))
    resolved = {}
    for key, value in config.items():
        try:
            loaded_value = value if key in _CODE_KEYS else map_leaves(fill_env(value, context.env), load_reference)
            resolved[key] = fill_env(loaded_value, context.env)
        except ValidationError as error:
            raise error.prepend_path("config", key) from None
    return resolved
