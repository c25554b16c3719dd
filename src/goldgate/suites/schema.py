"""The keys of a suite file: promptfoo's, with additions."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from goldgate.core.conversion import UnknownKeyError, convert_strict
from goldgate.core.errors import ValidationError
from goldgate.core.gate_policy import GatePolicy
from goldgate.core.plan import MAX_CONCURRENCY
from goldgate.core.records import Check, TraceSelection
from goldgate.providers.models.settings import SETTING_NAMES

type JsonObject = dict[str, Any]

# msgspec inspects these aliases.
Label = str | int | float
Scalar = str | int | float | bool
Delay = Annotated[float, Meta(ge=0, le=3_600_000)]
Repeats = Annotated[int, Meta(ge=1, le=10_000)]
Concurrency = Annotated[int, Meta(ge=1, le=MAX_CONCURRENCY)]

UNSUPPORTED_KEYS = {
    "redteam": "Goldgate does not do red teaming",
    "sharing": "Goldgate never uploads results",
    "share": "Goldgate never uploads results",
    "tracing": "Goldgate does not collect traces during a run",
    "nunjucksFilters": "custom template filters are not supported. Use a prompt function",
    "contextTransform": "the `context-*` checks are not supported",
    "generateSuggestions": "Goldgate does not write prompts",
    "suggestionsCount": "Goldgate does not write prompts",
    "maxEvalTimeMs": "there is no limit on a whole run's time. Stop it from outside, and it can be resumed",
    "safeMode": "a suite's code always runs",
    "watch": "pass --watch on the command line",
    "assertions": "name the checks in `defaultTest`",
    "modelOutputs": "use the `recorded` provider",
    "inputs": "Goldgate does not do red teaming",
}


class Spec(Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """The base of each record in a suite file. Class and field names appear in the generated JSON Schema."""


class TestOptions(Spec, frozen=True):
    """None means that the key is inherited from `defaultTest`."""

    prefix: str | None = None
    suffix: str | None = None
    disable_var_expansion: bool | None = None
    disable_default_asserts: bool | None = None
    disable_conversation_var: bool | None = None
    transform: str | None = None
    postprocess: str | None = None
    transform_vars: str | None = None
    store_output_as: str | None = None
    run_serially: bool | None = None
    provider: Any = None
    rubric_prompt: Any = None
    config: dict[str, Any] | None = None
    """Model settings, which are written beside the other options."""


class TurnSpec(Spec, frozen=True):
    user: str | None = None
    vars: dict[str, Any] | None = None
    expected: Any = None
    description: Label | None = None
    checks: tuple[Check, ...] | None = field(default=None, name="assert")
    threshold: float | None = None


class TestSpec(Spec, frozen=True):
    id: Label | None = None
    description: Label | None = None
    vars: dict[str, Any] | str | list[str] | None = None
    expected: Any = None
    category: Label | None = None
    difficulty: Label | None = None
    checks: tuple[Check, ...] | None = field(default=None, name="assert")
    threshold: float | None = None
    metadata: dict[str, Any] | None = None
    options: TestOptions | None = None
    provider_output: Any = None
    providers: list[str] | None = None
    prompts: list[str] | None = None
    provider: Any = None
    assert_scoring_function: str | None = None
    turns: Annotated[list[TurnSpec | str], Meta(min_length=1, max_length=1000)] | None = None


class ScenarioSpec(Spec, frozen=True):
    config: Any
    tests: Any = None
    description: str | None = None


class GeneratorSpec(Spec, frozen=True):
    path: str
    config: Any = None


class DerivedSpec(Spec, frozen=True):
    name: str
    value: str | float


class PromptSpec(Spec, frozen=True):
    id: str | None = None
    label: Label | None = None
    raw: str | None = None
    config: dict[str, Any] | None = None


class ProviderSpec(Spec, frozen=True):
    id: Any
    label: Label | None = None
    config: dict[str, Any] | None = None
    prompts: list[str] | None = None
    cache: bool = False
    transform: str | None = None
    delay: Delay = 0
    env: dict[str, Scalar] = {}


class Columns(Spec, frozen=True):
    """The column names of a data file, where they differ from the defaults."""

    id: str | None = None
    input: str | None = None
    expected: str | None = None
    category: str | None = None
    difficulty: str | None = None
    description: str | None = None


class DatasetSpec(Spec, frozen=True):
    path: str
    columns: Columns = Columns()


class GoldensSpec(Spec, frozen=True):
    name: str
    version: Label | None = None


class Versions(Spec, frozen=True):
    system: Label | None = None
    prompt: Label | None = None
    model: Label | None = None
    prompt_files: tuple[str, ...] = ()


class EvaluateOptions(Spec, frozen=True):
    max_concurrency: Concurrency | None = None
    repeat: Repeats = 1
    cache: bool = True
    timeout_ms: Annotated[float, Meta(ge=0)] = 0
    scorer_timeout_ms: Annotated[float, Meta(ge=0)] = 0
    delay: Delay = 0
    show_progress_bar: bool = True


class CommandLineOptions(Spec, frozen=True):
    """Flags set in the suite. Those on the command line take precedence."""

    max_concurrency: Concurrency | None = None
    repeat: Repeats | None = None
    delay: Delay | None = None
    cache: bool = True
    write: bool = True
    output: str | list[str] | None = None
    env_path: str | list[str] | None = None
    description: str | None = None
    prompts: tuple[str, ...] = ()
    providers: tuple[str, ...] = ()
    tests: str | None = None
    vars: str | None = None
    var: dict[str, Any] = {}
    grader: str | None = None
    prompt_prefix: str | None = None
    prompt_suffix: str | None = None
    extension: tuple[str, ...] = ()
    filter_pattern: str | None = None
    filter_metadata: str | list[str] | None = None
    filter_providers: str | None = None
    filter_targets: str | None = None
    filter_prompts: str | None = None
    filter_first_n: Annotated[int, Meta(ge=1)] | None = None
    filter_range: str | None = None
    filter_sample: Annotated[int, Meta(ge=1)] | None = None
    filter_sample_seed: int | None = None
    # These only change what promptfoo prints.
    verbose: bool = False
    table: bool = True
    progress_bar: bool = True
    table_cell_max_length: int | None = None
    no_share: bool = True


class SuiteSpec(Spec, frozen=True):
    name: str | None = None
    description: str | None = None
    versions: Versions = Versions()
    env: dict[str, Scalar] = {}
    prompts: Any = None
    providers: Any = None
    targets: Any = None
    default_test: Any = None
    tests: Any = None
    dataset: Any = None
    goldens: str | GoldensSpec | None = None
    traces: TraceSelection | None = None
    gate: GatePolicy = GatePolicy()
    evaluate_options: EvaluateOptions = EvaluateOptions()
    metadata: dict[str, Any] | None = None
    tags: dict[str, Label] | None = None
    scenarios: Any = None
    derived_metrics: list[DerivedSpec] = []
    extensions: list[str] = []
    output_path: str | list[str] | None = None
    env_path: str | list[str] | None = None
    command_line_options: CommandLineOptions = CommandLineOptions()
    write_latest_results: bool = True
    assertion_templates: Any = None
    schema: str | None = field(default=None, name="$schema")


def parse_spec[T](data: Any, spec_type: type[T]) -> T:
    """Convert `data` to `spec_type`. Raises `ValidationError`, which names any unsupported promptfoo key.

    Model settings under `options` are moved to `options.config`. An unsupported key that is disabled is ignored.
    """
    try:
        return convert_strict(data, spec_type)
    except UnknownKeyError as error:
        *parent_path, key = error.path
        parent = data
        for parent_key in parent_path:
            parent = parent[parent_key]
        if key in SETTING_NAMES and parent_path[-1:] == ["options"]:
            parent = parent | {"config": {**parent.get("config", {}), key: parent[key]}}
        elif key not in UNSUPPORTED_KEYS:
            raise
        elif parent[key] and parent[key] != {"enabled": False}:
            raise ValidationError(
                f"`{key}`: {UNSUPPORTED_KEYS[str(key)]}.", *error.path, hint="Remove the key."
            ) from None
        parent = {name: value for name, value in parent.items() if name != key}
        return parse_spec(_replace_nested_value(data, parent_path, parent), spec_type)


def _replace_nested_value(data: Any, key_path: list[str | int], value: Any) -> Any:
    """Return a copy of `data` with `value` at `key_path`."""
    if not key_path:
        return value
    copy = data.copy()
    copy[key_path[0]] = _replace_nested_value(data[key_path[0]], key_path[1:], value)
    return copy


def enumerate_items(value: Any) -> list[tuple[tuple[int, ...], Any]]:
    """Return the items of a key that takes one item or a list, each with its key path under that key."""
    if isinstance(value, list | tuple):
        return [((index,), item) for index, item in enumerate(value)]
    return [] if value is None else [((), value)]
