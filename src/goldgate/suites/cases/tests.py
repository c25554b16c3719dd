"""Reads a suite's tests from the suite itself, files, generators and scenarios."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from goldgate.core.conversion import UnknownKeyError
from goldgate.core.errors import ValidationError
from goldgate.core.values import encode, map_leaves, quote_value
from goldgate.formats import record_files
from goldgate.formats.source_location import SourceLocation
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.scripts.code import is_script
from goldgate.runtime.scripts.worker import ScriptError
from goldgate.runtime.templates import fill_env
from goldgate.scorers.check_values import load_file
from goldgate.suites.cases.csv_tests import parse_test_row
from goldgate.suites.cases.variables import read_vars_file
from goldgate.suites.references import ReferenceResolver
from goldgate.suites.schema import GeneratorSpec, ScenarioSpec, TestOptions, TestSpec, enumerate_items, parse_spec

_NUMERIC_COLUMNS = ("__threshold", "__metadata:weight", "metadata:weight")

type LocatedTest = tuple[SourceLocation, TestSpec]
type LocatedTests = Iterable[LocatedTest]


def read_defaults(entry: Any, location: SourceLocation, context: SuiteContext) -> tuple[TestSpec, SourceLocation]:
    """Return the suite's `defaultTest`, and its location, which is another file if `entry` is a path."""
    with location:
        entry = fill_env(entry, context.env)
        if isinstance(entry, str):
            path = record_files.find_files(entry, context.directory)[0]
            context.run.source_files.add(path)
            location = SourceLocation(path)
            with location:
                entry = ReferenceResolver(path).resolve(record_files.read_document(path))
    with location:
        defaults = parse_spec(entry or {}, TestSpec)
        if defaults.id is not None or defaults.turns:
            raise ValidationError(
                "`defaultTest` cannot have an `id` or `turns`, which belong to one case.", hint="Remove the key."
            )
        return replace(defaults, vars=read_vars_file(defaults.vars, context)), location


async def read_tests(
    entries: Any, location: SourceLocation, context: SuiteContext, used_variables: set[str]
) -> LocatedTests:
    """Return the tests in `entries`. Generators run now, and files are read lazily.

    A table's column names are matched to `used_variables`, the variables that templates read.
    """
    groups: list[LocatedTests] = []
    for key_path, entry in enumerate_items(entries):
        entry_location = location.join(*key_path)
        with entry_location:
            entry = fill_env(entry, context.env)
            if isinstance(entry, dict) and "path" not in entry:
                groups.append([(entry_location, parse_spec(entry, TestSpec))])
                continue
            source = GeneratorSpec(entry) if isinstance(entry, str) else parse_spec(entry, GeneratorSpec)
            if "://" in source.path.removeprefix("file://"):
                raise ValidationError("tests are read from local files only.", hint="Download them, and name the file.")
            if is_script(source.path):
                groups.append(await _run_generator(source, entry_location, context))
                continue
            paths = record_files.find_files(source.path, context.directory)
        context.run.source_files.update(paths)
        groups += [_read_test_file(path, used_variables) for path in paths]
    return chain.from_iterable(groups)


async def _run_generator(spec: GeneratorSpec, location: SourceLocation, context: SuiteContext) -> LocatedTests:
    code = replace(context.load_code(spec.path, "generate_tests"), role="tests")
    script = context.scripts.get_script(replace(code, key=f"tests/{code.key}"))
    await script.load()

    def load_reference(leaf: Any) -> Any:
        return load_file(leaf, context) if isinstance(leaf, str) and leaf.startswith("file://") else leaf

    arguments = [] if spec.config is None else [map_leaves(spec.config, load_reference)]
    try:
        tests = await script(arguments, context.call_timeout)
    except ScriptError as error:
        raise ValidationError(f"{code.label} failed: {error}.") from None
    if not isinstance(tests, list) or not tests:
        raise ValidationError(f"{code.label} must return a list of tests, not {quote_value(tests)}.")
    return parse_script_tests(tests, location, code.label)


def parse_script_tests(tests: list[Any], location: SourceLocation, script_label: str) -> list[LocatedTest]:
    """Validate the `tests` that a script returned. Raises `SuiteError`."""
    parsed_tests = []
    for number, test in enumerate(tests, 1):
        try:
            parsed_tests.append((location, parse_spec(test, TestSpec)))
        except ValidationError as error:
            raise location.build_error(f"test {number} from {script_label}: {error.message}", hint=error.hint) from None
    return parsed_tests


def _read_test_file(path: Path, used_variables: set[str]) -> Iterator[LocatedTest]:
    is_table = path.suffix.lower() in record_files.TABLES
    normalize_keys = record_files.KeyNormalizer(used_variables)
    resolver = ReferenceResolver(path)
    location = None
    for location, record in record_files.read_displayed_records(path, _NUMERIC_COLUMNS):
        try:
            if is_table:
                record = parse_test_row(normalize_keys(record))
            elif b'"$ref"' in encode(record):
                record = resolver.resolve(record)
            yield location, parse_spec(record, TestSpec)
        except ValidationError as error:
            if isinstance(error, UnknownKeyError) and not record.keys() & {"vars", "assert", "turns"}:
                hints = [error.hint, "If each record is a row of plain data, name this file under `dataset`."]
                raise location.build_error(error.message, hint=" ".join(filter(None, hints))) from None
            raise location.build_error(error) from None
    if location is None:
        raise SourceLocation(path).build_error("holds no cases.", hint="Add some, or remove the file from `tests`.")


async def read_scenarios(
    entries: Any, location: SourceLocation, context: SuiteContext, used_variables: set[str]
) -> LocatedTests:
    """Return the product of each scenario's `config` entries and its `tests`."""
    groups = []
    for key_path, entry in enumerate_items(entries):
        entry_location = location.join(*key_path)
        paths = []
        if isinstance(entry, str):
            with entry_location:
                paths = record_files.find_files(fill_env(entry, context.env), context.directory)
        context.run.source_files.update(paths)
        scenarios = [record for path in paths for record in record_files.read_records(path)]
        # A scenario in a file of its own is a test file, which does not see the environment.
        scenario_context = context.with_hidden_env() if paths else context
        for scenario_location, scenario in scenarios or [(entry_location, entry)]:
            with scenario_location:
                spec = parse_spec(scenario, ScenarioSpec)
            config_location = scenario_location.join("config")
            configs = list(await read_tests(spec.config, config_location, scenario_context, used_variables))
            tests_location = scenario_location.join("tests")
            tests = list(await read_tests(spec.tests or [{}], tests_location, scenario_context, used_variables))
            if not configs:
                raise scenario_location.build_error(
                    "this scenario's `config` is empty, so it has no cases.", hint="Add an entry."
                )
            groups.append(_combine_tests(configs, tests, context))
    return chain.from_iterable(groups)


def _combine_tests(configs: LocatedTests, tests: LocatedTests, context: SuiteContext) -> Iterator[LocatedTest]:
    for _, config in configs:
        for location, test in tests:
            with location:
                merged_test = _merge_tests(config, test, context)
            yield location, merged_test


def _merge_tests(base: TestSpec, test: TestSpec, context: SuiteContext) -> TestSpec:
    """Return `test` with its unset fields from `base`. Their variables, checks, metadata and options are merged."""
    return replace(
        replace(base, **{name: value for name, value in asdict(test).items() if value is not None}),
        vars=read_vars_file(base.vars, context) | read_vars_file(test.vars, context),
        checks=(*(base.checks or ()), *(test.checks or ())),
        metadata=(base.metadata or {}) | (test.metadata or {}),
        options=merge_test_options(base.options, test.options),
    )


def merge_test_options(base: TestOptions | None, override: TestOptions | None) -> TestOptions | None:
    """Return `override` with its unset fields from `base`. Their model settings are merged."""
    if base is None or override is None:
        return base or override
    merged = replace(base, **{name: value for name, value in asdict(override).items() if value is not None})
    config = (base.config or {}) | (override.config or {})
    transform = override.transform or override.postprocess or base.transform
    return replace(merged, config=config or None, transform=transform)
