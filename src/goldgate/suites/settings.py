"""Merges a suite's settings. In order of precedence: flags, `commandLineOptions`, `evaluateOptions`, environment."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import asdict, replace

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import SuiteError, ValidationError
from goldgate.core.gate_policy import GatePolicy
from goldgate.core.records import Overrides, Selection
from goldgate.suites.cases.selection import parse_metadata_filters, parse_range
from goldgate.suites.options import Options
from goldgate.suites.schema import Concurrency, Delay, SuiteSpec, TestOptions, TestSpec, enumerate_items

_NonNegativeFloat = Annotated[float, Meta(ge=0)]
_UNSUPPORTED_VARIABLES = (
    "PROMPTFOO_DISABLE_TEMPLATING",
    "PROMPTFOO_DISABLE_JSON_AUTOESCAPE",
    "PROMPTFOO_DISABLE_REF_PARSER",
    "PROMPTFOO_DISABLE_TEMPLATE_ENV_VARS",
    "PROMPTFOO_MAX_EVAL_TIME_MS",
    "PROMPTFOO_SHORT_CIRCUIT_TEST_FAILURES",
)


class EnvSettings(Struct, frozen=True):
    """The settings in promptfoo's environment variables."""

    pass_rate_percent: Annotated[float, Meta(ge=0, le=100)] = field(default=100, name="PROMPTFOO_PASS_RATE_THRESHOLD")
    cache: bool = field(default=True, name="PROMPTFOO_CACHE_ENABLED")
    cache_ttl_seconds: _NonNegativeFloat | None = field(default=None, name="PROMPTFOO_CACHE_TTL")
    concurrency: Concurrency | None = field(default=None, name="PROMPTFOO_MAX_CONCURRENCY")
    delay_ms: Delay = field(default=0, name="PROMPTFOO_DELAY_MS")
    timeout_ms: _NonNegativeFloat = field(default=0, name="PROMPTFOO_EVAL_TIMEOUT_MS")
    request_timeout_ms: _NonNegativeFloat = field(default=0, name="REQUEST_TIMEOUT_MS")
    disable_var_expansion: bool = field(default=False, name="PROMPTFOO_DISABLE_VAR_EXPANSION")
    disable_conversation_var: bool = field(default=False, name="PROMPTFOO_DISABLE_CONVERSATION_VAR")


def read_env_settings(env: Mapping[str, str]) -> EnvSettings:
    """Parse promptfoo's variables in `env`. Raises `SuiteError` for an invalid or unsupported one."""
    for name in _UNSUPPORTED_VARIABLES:
        if env.get(name, "0") not in ("", "0", "false"):
            raise SuiteError(f"{name} is not supported.", hint="Unset it.")
    values = {name: env[name].lower() for name in EnvSettings.__struct_encode_fields__ if env.get(name)}
    try:
        return convert_strict(values, EnvSettings)
    except ValidationError as error:
        raise SuiteError(f"invalid environment variable: {error.message}", hint=error.hint) from None


def merge_options(options: Options, spec: SuiteSpec, env_settings: EnvSettings) -> Options:
    """Return `options` with each unset value taken from `spec`, or else from `env_settings`."""
    flags = spec.command_line_options
    evaluate_options = spec.evaluate_options
    start, stop = parse_range(flags.filter_range)
    suite_selection = Selection(
        pattern=flags.filter_pattern,
        metadata=parse_metadata_filters(item for _, item in enumerate_items(flags.filter_metadata)),
        first=flags.filter_first_n,
        providers=flags.filter_providers or flags.filter_targets,
        prompts=flags.filter_prompts,
        start=start,
        stop=stop,
        sample=flags.filter_sample,
        seed=flags.filter_sample_seed,
    )
    suite_overrides = Overrides(
        prompts=flags.prompts,
        providers=flags.providers,
        tests=flags.tests or flags.vars,
        grader=flags.grader,
        prefix=flags.prompt_prefix,
        suffix=flags.prompt_suffix,
        extensions=flags.extension,
        description=flags.description,
        delay_ms=flags.delay or evaluate_options.delay or env_settings.delay_ms,
    )
    overrides = _merge_fields(suite_overrides, _make_paths_absolute(options.overrides))
    suite_concurrency = flags.max_concurrency or evaluate_options.max_concurrency or env_settings.concurrency
    suite_timeout_ms = evaluate_options.timeout_ms or env_settings.timeout_ms or env_settings.request_timeout_ms
    is_cache_enabled = options.cache and flags.cache and evaluate_options.cache and env_settings.cache
    measures_latency = options.gating and spec.gate.limits_latency
    return replace(
        options,
        concurrency=options.concurrency or suite_concurrency,
        repeat=options.repeat or flags.repeat or evaluate_options.repeat,
        cache=is_cache_enabled and not measures_latency,
        timeout=options.timeout or suite_timeout_ms / 1000 or None,
        write=options.write and flags.write and spec.write_latest_results,
        select=_merge_fields(suite_selection, options.select),
        overrides=replace(overrides, vars=flags.var | options.overrides.vars),
    )


def apply_suite_overrides(spec: SuiteSpec, overrides: Overrides) -> SuiteSpec:
    """Return `spec` with the cases, prompts, description and extensions that `overrides` sets."""
    if overrides.tests:
        spec = replace(spec, tests=overrides.tests, dataset=None, goldens=None, traces=None)
    if overrides.traces:
        # These two rules name goldens, which the traces replace.
        gate = replace(spec.gate, must_pass=GatePolicy().must_pass, categories=GatePolicy().categories)
        spec = replace(spec, tests=None, scenarios=None, dataset=None, goldens=None, traces=overrides.traces, gate=gate)
    return replace(
        spec,
        prompts=list(overrides.prompts) or spec.prompts,
        description=overrides.description or spec.description,
        extensions=[*spec.extensions, *overrides.extensions],
    )


def apply_default_overrides(defaults: TestSpec, overrides: Overrides, env_settings: EnvSettings) -> TestSpec:
    """Return the suite's `defaultTest` with the variables and options that flags and the environment set."""
    option_overrides = TestOptions(
        prefix=overrides.prefix,
        suffix=overrides.suffix,
        provider=overrides.grader,
        disable_var_expansion=env_settings.disable_var_expansion or None,
        disable_conversation_var=env_settings.disable_conversation_var or None,
    )
    options = defaults.options
    if option_overrides != TestOptions():
        options = _merge_fields(options or TestOptions(), option_overrides)
    variables = defaults.vars if isinstance(defaults.vars, dict) else {}
    return replace(defaults, vars=variables | overrides.vars, options=options)


def _merge_fields[T: Struct](base: T, override: T) -> T:
    """Return `base` with each field that has a non-default value in `override`."""
    defaults = type(override)()
    return replace(
        base, **{name: value for name, value in asdict(override).items() if value != getattr(defaults, name)}
    )


def _make_paths_absolute(overrides: Overrides) -> Overrides:
    """Resolve the paths in `overrides` against the command's working directory, not the suite's directory."""

    def resolve_reference(reference: str) -> str:
        name = reference.removeprefix("file://")
        is_path = name != reference or re.fullmatch(r"[^\s:{]+\.\w{1,6}(:\w+)?", name)
        return f"file://{Path(overrides.folder or '.', name).absolute()}" if is_path else reference

    return replace(
        overrides,
        prompts=tuple(map(resolve_reference, overrides.prompts)),
        providers=tuple(map(resolve_reference, overrides.providers)),
        extensions=tuple(map(resolve_reference, overrides.extensions)),
        tests=overrides.tests and resolve_reference(overrides.tests),
        grader=overrides.grader and resolve_reference(overrides.grader),
    )
