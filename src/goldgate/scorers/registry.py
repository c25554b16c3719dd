"""Registers a function as a check type, and imports the module of a check type when it is first looked up."""

import importlib
import inspect
import pkgutil
import re
from annotationlib import Format, ForwardRef
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, get_type_hints

from goldgate.core.conversion import convert_strict
from goldgate.core.plugins import PluginError, list_plugin_names, load_plugin, reject_builtin_names
from goldgate.core.records import Check
from goldgate.runtime.context import SuiteContext
from goldgate.scorers.interface import ScorerInput as ScorerInput
from goldgate.scorers.interface import ScorerResult as ScorerResult
from goldgate.scorers.interface import ScorerSetup

type ScorerFunction = Callable[..., ScorerResult | Awaitable[ScorerResult]]
type SetupFactory = Callable[[Check, SuiteContext], ScorerSetup]

REQUIRED: Any = inspect.Parameter.empty
UNSUPPORTED = """
    agent-rubric classifier conversation-relevance human meteor moderation pi promptfoo ruby search-rubric
    similar skill-used trace-error-spans trace-span-count trace-span-duration trajectory webhook
""".split()  # noqa: SIM905
"""promptfoo's check types, up to any colon, that are rejected by name."""

_INJECTED_PARAMETERS = {"check", "members", "setup"}
_VARIADIC_KINDS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_PACKAGE_DIRECTORY = Path(__file__).parent
_DECORATOR = re.compile(rb'\n@\w*scorer\("([^"]+)"')


@dataclass(frozen=True)
class ParameterReader:
    """Annotates a scorer's parameter with the function that parses it, which raises `ValidationError`."""

    read: Callable[[Any, SuiteContext], Any]
    description: str
    is_code: bool = False


@dataclass(frozen=True)
class ScorerParameter:
    """A scorer's parameter. `name` is its Python name, and `key` its name in a suite file."""

    name: str
    key: str
    default: Any
    annotation: Any
    reader: ParameterReader | None

    def read(self, value: Any, context: SuiteContext) -> Any:
        """Return `value` as the argument for this parameter. Raises `ValidationError`."""
        return self.reader.read(value, context) if self.reader else convert_strict(value, self.annotation)


@dataclass(frozen=True)
class ScorerDefinition:
    """A registered scorer. `scorer` documents the fields."""

    name: str
    function: ScorerFunction
    version: int
    measures_call: bool
    parts: Callable[..., list[str]] | None
    setup: SetupFactory | None
    compares: bool
    feeds_metric: bool

    @cached_property
    def is_external(self) -> bool:
        """Whether the function is defined outside Goldgate, in a plugin or in the user's program."""
        return not str(self.function.__module__).startswith("goldgate.")

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function, annotation_format=Format.FORWARDREF)

    @cached_property
    def parameters(self) -> dict[str, ScorerParameter]:
        """The parameters that a check configures, by key. One without a resolvable annotation accepts any value."""
        try:
            annotations = get_type_hints(self.function, include_extras=True)
        except NameError:  # An annotation uses a name that is imported only for type checking.
            annotations = get_type_hints(self.function, include_extras=True, format=Format.FORWARDREF)
        parameters = {}
        for name, parameter in list(self._signature.parameters.items())[1:]:
            if name in _INJECTED_PARAMETERS or parameter.kind in _VARIADIC_KINDS:
                continue
            key = re.sub(r"_(.)", lambda match: match[1].upper(), name)
            annotation = annotations.get(name, Any)
            if isinstance(annotation, ForwardRef):
                annotation = Any
            metadata = getattr(annotation, "__metadata__", ())
            reader = next((item for item in metadata if isinstance(item, ParameterReader)), None)
            parameters[key] = ScorerParameter(
                name=name, key=key, default=parameter.default, annotation=annotation, reader=reader
            )
        return parameters

    @cached_property
    def injected(self) -> set[str]:
        """The names of the parameters that Goldgate supplies."""
        return _INJECTED_PARAMETERS & set(self._signature.parameters)

    @cached_property
    def takes_check(self) -> bool:
        """Whether the function has a `check` parameter, and so reads `config` and the other keys itself."""
        return "check" in self.injected


_scorers: dict[str, ScorerDefinition] = {}


@cache
def index_builtin_modules() -> dict[str, str]:
    """Return the module name of each built-in check type, found from the decorators in the source without importing.

    Raises `PluginError` if a plugin's entry point has the name of one.
    """
    module_names = {}
    for path in _PACKAGE_DIRECTORY.rglob("*.py"):
        for name in _DECORATOR.findall(path.read_bytes()):
            module_path = path.relative_to(_PACKAGE_DIRECTORY).with_suffix("")
            module_names[name.decode()] = ".".join([str(__package__), *module_path.parts])
    reject_builtin_names("scorers", module_names)
    return module_names


@cache
def _load_builtin_scorers() -> None:
    for module in pkgutil.walk_packages([str(_PACKAGE_DIRECTORY)], f"{__package__}."):
        importlib.import_module(module.name)
    reject_builtin_names("scorers", [name for name, definition in _scorers.items() if _is_builtin(definition.function)])


def _is_builtin(function: ScorerFunction) -> bool:
    return str(function.__module__).startswith(f"{__package__}.")


def list_scorers() -> Mapping[str, ScorerDefinition]:
    """Return every scorer by name, including those of plugins. Raises `PluginError`."""
    _load_builtin_scorers()
    for name in list_plugin_names("scorers"):
        load_plugin("scorers", name)
    return _scorers


def find_scorer(name: str) -> ScorerDefinition | None:
    """Return the scorer called `name`, or None. Raises `PluginError`.

    Only the built-in module or the entry point for `name` is imported. If there is neither, every scorer is.
    """
    builtin_modules = index_builtin_modules()
    if name not in _scorers:
        if name in builtin_modules:
            importlib.import_module(builtin_modules[name])
        elif name in list_plugin_names("scorers"):
            load_plugin("scorers", name)
    return _scorers.get(name) or list_scorers().get(name)


def scorer[F: ScorerFunction](
    name: str,
    *,
    version: int = 1,
    measures_call: bool = False,
    parts: Callable[..., list[str]] | None = None,
    setup: SetupFactory | None = None,
    compares: bool = False,
    feeds_metric: bool = False,
) -> Callable[[F], F]:
    """Return a decorator that registers a function as the check types `name` and `not-name`.

        @scorer("ends-with")
        def ends_with(scorer_input: ScorerInput, value: str) -> ScorerResult:
            passed = scorer_input.text.endswith(value)
            return ScorerResult(passed, f"{'ends' if passed else 'does not end'} with {value}")

    The function takes a `ScorerInput` first and returns a `ScorerResult`. It runs on the event loop without a timeout,
    so make it `async` if it does I/O. An exception is a scorer error for that trial only. The first line of its
    docstring describes the check type in the suite's JSON Schema. Its other parameters are passed by name:

    - `value` is the check's `value`, with templates and `file://` references resolved. If the check has none and the
      parameter has no default, it is the case's expected output.
    - `threshold` is the check's `threshold`. The function applies it.
    - `check` is the whole `Check`. A function that takes it reads `check.config` itself.
    - `setup` is the object that the `setup` factory returned.
    - Any other is the camel-case key of the check's `config`, and is required unless it has a default.

    An annotation converts and validates its argument before any target is called. A parameter without one receives
    the value unchanged. To publish a scorer, list its module in the entry-point group `goldgate.scorers`.

    Args:
        name: The check type. `PluginError` is raised if it is already registered.
        version: Part of every score's fingerprint, as are the function and the version of its package.
        measures_call: Whether the check measures the call itself, so that its cases bypass the cache.
        parts: Takes the function's keyword arguments and returns the names of the `parts` that it would score, so that
            a target error counts against each.
        setup: Called as `setup(check, context)` once for each check. The `identity` attribute of its result is hashed
            into the fingerprint. The result may also have `uses`, the frozenset of case variables that it reads, and
            `validate_case(case, deferred_names)`, which validates each case before any target is called.
        compares: Whether the check is scored once every variant has an output, as `select-best` is.
        feeds_metric: Whether a check without a `metric` is reported as a metric under its type.
    """

    def register(function: F) -> F:
        if not _is_builtin(function):
            _load_builtin_scorers()  # Otherwise it could take the name of a built-in scorer that is not yet imported.
        if name in _scorers:
            raise PluginError(f"a scorer named `{name}` is already registered.", hint="Pass another name to `@scorer`.")
        _scorers[name] = ScorerDefinition(
            name=name,
            function=function,
            version=version,
            measures_call=measures_call,
            parts=parts,
            setup=setup,
            compares=compares,
            feeds_metric=feeds_metric,
        )
        return function

    return register
