"""Reads a suite's `dataset` and `goldens`: rows of data, never treated as templates, file names or code."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from msgspec import Struct
from msgspec.structs import asdict

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import GoldgateError, SuiteError, ValidationError
from goldgate.core.plugins import call_plugin, list_plugin_names, translate_plugin_errors
from goldgate.core.records import Case
from goldgate.core.values import to_text
from goldgate.formats import record_files
from goldgate.formats.columns import DEFAULT_COLUMN_NAMES, ColumnRoles
from goldgate.formats.source_location import SourceLocation
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.templates import fill_env
from goldgate.suites.schema import Columns, DatasetSpec, GoldensSpec, enumerate_items, parse_spec

if TYPE_CHECKING:
    from goldgate.goldens.golden import Golden

type Row = tuple[SourceLocation, Case, frozenset[str]]
"""A case with its location, and those of its variables that only repeat its id, category or expected output."""


class GoldenRows(NamedTuple):
    """The active goldens of one version of a golden set."""

    name: str
    version: str
    rows: Iterator[Row]


class _GoldenVersion(NamedTuple):
    name: str
    version: str
    goldens: Iterable[tuple[SourceLocation, Golden | Mapping[str, Any]]]


def read_dataset(
    entries: Any, location: SourceLocation, context: SuiteContext, used_variables: set[str]
) -> Iterator[Row]:
    """Yield the rows of the files in `entries`. Column names are matched to `used_variables`."""
    for key_path, entry in enumerate_items(entries):
        with location.join(*key_path):
            entry = fill_env(entry, context.env)
            spec = DatasetSpec(entry) if isinstance(entry, str) else parse_spec(entry, DatasetSpec)
            paths = record_files.find_files(spec.path, context.directory)
        for path in paths:
            context.run.source_files.add(path)
            is_table = path.suffix.lower() in record_files.TABLES
            yield from _read_file_rows(path, _RowParser(spec.columns, used_variables, is_table=is_table))


def _read_file_rows(path: Path, parser: _RowParser) -> Iterator[Row]:
    location = None
    for location, record in record_files.read_displayed_records(path):
        try:
            yield from parser.parse_record(location, record)
        except ValidationError as error:
            raise location.build_error(error) from None
    if location is None:
        raise SourceLocation(path).build_error("holds no rows.", hint="Add some, or remove the file from `dataset`.")


def read_python_cases(cases: Iterable[Any], used_variables: set[str]) -> Iterator[Row]:
    """Yield the `cases` passed from Python, each of which is a `Case` or a mapping."""
    parser = _RowParser(Columns(), used_variables, is_table=False)
    for index, case in enumerate(cases):
        location = SourceLocation(None, ("cases", index))
        with location:
            if isinstance(case, Case):
                yield location, case, frozenset()
            else:
                yield from parser.parse_record(location, case)


def read_goldens(
    spec: str | GoldensSpec, location: SourceLocation, context: SuiteContext, used_variables: set[str]
) -> GoldenRows:
    """Open the golden set that `spec` names, in the project or in a warehouse. Raises `SuiteError`."""
    with location:
        reference = spec if isinstance(spec, str) else f"{spec.name}@{spec.version or ''}"
        name, _, version = fill_env(reference, context.env).partition("@")
        if ":" in name and name.partition(":")[0] in list_plugin_names("warehouses"):
            golden_version = _fetch_warehouse_goldens(name, version, location, context)
        else:
            golden_version = _read_local_goldens(name, version, context)
    parser = _RowParser(Columns(), used_variables, is_table=False)

    def iter_rows() -> Iterator[Row]:
        for golden_location, golden in golden_version.goldens:
            fields = golden if isinstance(golden, Mapping) else asdict(golden)
            record = {key: value for key, value in fields.items() if key not in ("version", "created_at")}
            with golden_location:
                yield from parser.parse_record(golden_location, record)

    return GoldenRows(golden_version.name, golden_version.version, iter_rows())


def _read_local_goldens(name: str, version: str, context: SuiteContext) -> _GoldenVersion:
    from goldgate.goldens.golden_set import find_set

    golden_set = find_set(name, context.directory)
    release = golden_set.get_runnable_release(version)
    context.run.source_files.update([*golden_set.files, golden_set.get_version_path(release.version)])
    return _GoldenVersion(golden_set.name, release.version, golden_set.iter_rows(release))


def _fetch_warehouse_goldens(
    qualified_name: str, version: str, location: SourceLocation, context: SuiteContext
) -> _GoldenVersion:
    warehouse_name, _, name = qualified_name.partition(":")
    try:
        arguments = name.strip(), version, context.env, context.run.add_note
        result = call_plugin("warehouses", warehouse_name, *arguments, function_name="read_goldens")
    except GoldgateError as error:
        raise SuiteError.from_error(error, location.resolve()) from None

    def iter_goldens(rows: Iterable[Any]) -> Iterator[tuple[SourceLocation, Golden | Mapping[str, Any]]]:
        with translate_plugin_errors("warehouses", warehouse_name):  # `rows` may be lazy
            for row in rows:
                if not isinstance(row, Mapping | Struct):
                    raise TypeError(f"a row of `read_goldens` is of type {type(row).__name__}, not a mapping")
                yield location, cast("Golden | Mapping[str, Any]", row)

    match result:
        case (str(set_name), str(set_version), Iterable() as rows):
            return _GoldenVersion(set_name, set_version, iter_goldens(rows))
    raise ValidationError(
        f"`read_goldens` of the warehouse `{warehouse_name}` returned {reprlib.repr(result)}.",
        hint="It must return the name and the version as strings, and then the rows.",
    )


class _RowParser:
    """Converts records to cases, by the role of each column."""

    def __init__(self, columns: Columns, used_variables: set[str], *, is_table: bool) -> None:
        custom_names = {role: name for role, name in asdict(columns).items() if name}
        self._roles = ColumnRoles(DEFAULT_COLUMN_NAMES, custom_names, used_variables, is_table=is_table)
        self._used_variables = used_variables
        self._normalize_input_keys = record_files.KeyNormalizer(used_variables)

    def parse_record(self, location: SourceLocation, record: Any) -> Iterator[Row]:
        """Yield the case of `record`, unless it is inactive."""
        row, columns_by_role, values_by_role = self._roles.split_record(record)
        if values_by_role.get("is_active") is False:
            return
        label_variables = frozenset(name for role, name in columns_by_role.items() if role != "input")
        variables = {
            name: value for name, value in row.items() if name not in label_variables or name in self._used_variables
        }
        if "input" in columns_by_role:
            input_column = columns_by_role["input"]
            input_value = values_by_role["input"] or row[input_column]
            variables["input"] = input_value
            if input_column != "input" and input_column not in self._used_variables:
                del variables[input_column]
            if isinstance(input_value, dict):  # its fields are the variables
                variables |= self._normalize_input_keys(input_value)
                if "input" not in input_value:
                    label_variables |= {"input"}
                    if "input" not in self._used_variables:
                        del variables["input"]
        text_fields = {
            role: to_text(values_by_role[role])
            for role in ("id", "category", "difficulty", "description")
            if values_by_role.get(role) is not None
        }
        data_fields = {
            "vars": variables,
            "expected": values_by_role.get("expected"),
            "metadata": values_by_role.get("metadata") or {},
            "expected_tool_calls": values_by_role.get("expected_tool_calls"),
        }
        yield location, convert_strict(data_fields | text_fields, Case), label_variables
