"""Three-way merge of one golden, field by field."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import replace

from goldgate.core.errors import SuiteError
from goldgate.core.group_names import normalize_name
from goldgate.core.values import is_json_equal
from goldgate.goldens.golden import Golden

FIELD_NAMES = ("category", "difficulty", "input", "expected_output", "expected_tool_calls", "is_active")
METADATA_PREFIX = "metadata."


class Conflict(Struct, frozen=True):
    """A value is `msgspec.UNSET` where a metadata key or the file's row is absent."""

    golden_id: str
    field: str
    base_values: list[Any]
    """One value if the merge base is known, and otherwise every candidate."""
    set_value: Any
    file_value: Any


class MergeConflictError(SuiteError):
    def __init__(self, message: str, conflicts: Sequence[Conflict] = ()) -> None:
        super().__init__(message)
        self.conflicts = list(conflicts)


class MergeBase(Struct, frozen=True):
    candidates: list[Golden]
    """Each revision that the golden may have had when the incoming copy diverged from the set."""
    superseded: list[Golden] = []
    """Revisions that a stale copy could hold. An incoming value that equals one of theirs is a conflict."""
    was_deleted: bool = False
    """Whether the candidate is inactive only because its row was deleted from the imported file."""


def get_field(golden: Golden, field: str) -> Any:
    if field.startswith(METADATA_PREFIX):
        return golden.metadata.get(field.removeprefix(METADATA_PREFIX), UNSET)
    return getattr(golden, field)


def replace_fields(golden: Golden, values: Mapping[str, Any]) -> Golden:
    metadata = golden.metadata | {
        field.removeprefix(METADATA_PREFIX): value for field, value in values.items() if field not in FIELD_NAMES
    }
    return replace(
        golden,
        metadata={key: value for key, value in metadata.items() if value is not UNSET},
        **{field: value for field, value in values.items() if field in FIELD_NAMES},
    )


def list_fields(*goldens: Golden) -> list[str]:
    return [*FIELD_NAMES, *dict.fromkeys(METADATA_PREFIX + key for golden in goldens for key in golden.metadata)]


def is_same_value(field: str, left: Any, right: Any) -> bool:
    if field == "category":
        return normalize_name(left or "") == normalize_name(right or "")
    return is_json_equal(left, right)


def find_changed_fields(old: Golden, new: Golden) -> list[str]:
    fields = list_fields(old, new)
    return [field for field in fields if not is_same_value(field, get_field(old, field), get_field(new, field))]


def list_distinct_values(goldens: Iterable[Golden], field: str) -> list[Any]:
    values: list[Any] = []
    for golden in goldens:
        if not any(is_same_value(field, get_field(golden, field), value) for value in values):
            values.append(get_field(golden, field))
    return values


def merge_golden(
    base: MergeBase, current: Golden, incoming: Golden, *, overwrite: bool = False
) -> tuple[Golden, list[Conflict]]:
    """Apply the fields that only `incoming` changed to `current`. A conflicting field keeps its current value.

    With `overwrite`, a field that only `current` changed is a conflict too.
    """
    applied = {}
    conflicts = []
    for field in find_changed_fields(current, incoming):
        current_value = get_field(current, field)
        incoming_value = get_field(incoming, field)
        base_values = list_distinct_values(base.candidates, field)
        if len(base_values) == 1:
            if is_same_value(field, base_values[0], incoming_value) and not overwrite:
                continue
            may_be_stale = any(is_same_value(field, get_field(old, field), incoming_value) for old in base.superseded)
            if is_same_value(field, base_values[0], current_value):
                if not may_be_stale:
                    applied[field] = incoming_value
                    continue
                base_values.append(incoming_value)
        conflicts.append(Conflict(current.golden_id, field, base_values, current_value, incoming_value))
    merged = replace_fields(current, applied)
    if incoming.created_at and all(incoming.created_at != old.created_at for old in base.candidates):
        merged = replace(merged, created_at=incoming.created_at)
    return merged, conflicts
