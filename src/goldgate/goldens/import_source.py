"""Reads the file of an import, with the column mapping that applies to it."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from goldgate.core.directories import format_path
from goldgate.core.errors import SuiteError, ValidationError
from goldgate.core.group_names import normalize_name
from goldgate.formats.record_files import read_records
from goldgate.goldens.golden import Golden
from goldgate.goldens.golden_set import MANIFEST, GoldenSet
from goldgate.goldens.merging import METADATA_PREFIX
from goldgate.goldens.reader import ROLES, GoldenReader

_EXPECTED_COLUMN = re.compile(
    r"(expected|ground ?truth|gold(en)?|ideal|correct)\b.*"
    r"|((.* )?(answer|response|reply|output|completion|solution|label|truth|expected|expectation)"
    r"|(desired )?(reference|target|result))s?( (text|key|\d+))?"
)


class ExpectedColumnError(SuiteError):
    """The file has no expected outputs, although it should. `candidates` names the columns that may hold them."""

    def __init__(self, message: str, candidates: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.candidates = list(candidates)


class ImportSource(Struct, frozen=True, kw_only=True):
    path: Path
    name: str
    """The name of its copy in the set."""
    content: bytes
    columns: dict[str, str]
    goldens: dict[str, Golden]
    legacy_ids: set[str]
    """The ids of the goldens that keep a value as format 1 read it."""
    previous_mapping_ids: set[str]
    """The ids that the rows have under the previous import's column mapping, if that mapping differs."""
    roles: set[str]
    other_columns: Collection[str]
    is_in_set: bool
    no_expected: bool

    def has_field(self, field: str) -> bool:
        """Return whether any column can hold this field of a golden."""
        if field.startswith(METADATA_PREFIX):
            key = field.removeprefix(METADATA_PREFIX)
            return "metadata" in self.roles or key in self.roles or key in self.other_columns
        return field == "input" or field.removesuffix("_output") in self.roles


def read_source(golden_set: GoldenSet, path: Path, columns: Mapping[str, str], *, no_expected: bool) -> ImportSource:
    if no_expected and "expected" in columns:
        raise ValidationError("--no-expected contradicts --column expected=COLUMN.", hint="Remove one of them.")
    name = f"cases{path.suffix}" if path.name == MANIFEST or path.name[0] in ".~" else path.name
    mapping = _choose_columns(golden_set, path, name, columns)
    if no_expected:
        mapping.pop("expected", None)
    reader = GoldenReader(golden_set.read_legacy_goldens())
    goldens = list(reader.read_file(path, mapping))
    previous_import = golden_set.manifest.imports.get(name)
    if has_expected_outputs(goldens):
        no_expected = False
    elif previous_import and previous_import.no_expected:
        no_expected = True
    elif not no_expected and "expected" not in columns:
        candidates = [column for column in reader.other_columns if _EXPECTED_COLUMN.fullmatch(_split_words(column))]
        if candidates:
            raise build_expected_column_error(path, candidates)
    previous_mapping = previous_import.columns if previous_import else golden_set.manifest.columns.get(name, {})
    previous_mapping_ids = set()
    if previous_mapping != mapping and ("id" not in reader.roles or "id" in mapping):
        with suppress(SuiteError):  # the previous mapping may name columns that the file lacks
            previous_mapping_ids = {golden.golden_id for golden in GoldenReader().read_file(path, previous_mapping)}
    return ImportSource(
        path=path,
        name=name,
        content=path.read_bytes(),
        columns=mapping,
        goldens={golden.golden_id: golden for golden in goldens},
        legacy_ids=set(reader.legacy_ids),
        previous_mapping_ids=previous_mapping_ids,
        roles=reader.roles,
        other_columns=reader.other_columns,
        is_in_set=(golden_set.directory / name).resolve() == path.resolve(),
        no_expected=no_expected,
    )


def _choose_columns(
    golden_set: GoldenSet, path: Path, name: str, explicit_columns: Mapping[str, str]
) -> dict[str, str]:
    """Add to `explicit_columns` the mapping saved for `name`, or else for a file with the same columns."""
    manifest = golden_set.manifest
    saved_mappings = {key: record.columns for key, record in reversed(manifest.imports.items())} | manifest.columns
    if not any(saved_mappings.values()):
        return dict(explicit_columns)
    first_record = next((record for _, record in read_records(path) if isinstance(record, dict)), {})
    header = {normalize_name(str(column)) for column in first_record}
    default_roles = {role for role, names in ROLES.items() if not header.isdisjoint(map(normalize_name, names))}
    if name in saved_mappings:
        mapping = saved_mappings[name]
        if (
            not explicit_columns
        ):  # a remembered column that is absent is an error, unless the role has its usual name now
            return {
                role: column
                for role, column in mapping.items()
                if normalize_name(column) in header or role not in default_roles
            }
    else:
        matching = (
            other
            for other in saved_mappings.values()
            if other and header.issuperset(map(normalize_name, other.values())) and default_roles.isdisjoint(other)
        )
        mapping = next(matching, {})
    unassigned = header - set(map(normalize_name, explicit_columns.values()))
    return {role: column for role, column in mapping.items() if normalize_name(column) in unassigned} | dict(
        explicit_columns
    )


def _split_words(column: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"\(.*\)|(?<=[a-z])(?=[A-Z\d])", " ", column))).lower()


def has_expected_outputs(goldens: Iterable[Golden]) -> bool:
    return any(golden.expected_output not in (None, "") for golden in goldens)


def build_expected_column_error(path: Path, candidates: Sequence[str]) -> ExpectedColumnError:
    lines = [f"{format_path(path)} has no column `expected` with values, so nothing was imported. Add an option:"]
    for column in candidates:
        flag = f"--column {shlex.quote(f'expected={column}')}"
        argument = f"columns={{'expected': {column!r}}}"
        lines.append(f"  {flag}  if `{column}` holds the expected output (Python: {argument})")
    lines.append("  --no-expected  if there is no expected column (Python: no_expected=True)")
    return ExpectedColumnError("\n".join(lines), candidates)
