"""The differences between two versions of a golden set."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from goldgate.core.values import is_json_equal
from goldgate.goldens.golden import Golden

_COMPARED_FIELDS = [name for name in Golden.__struct_fields__ if name not in ("golden_id", "version")]


class GoldenChanges(Struct, frozen=True):
    added: list[str]
    retired: list[str]
    changed: dict[str, dict[str, tuple[Any, Any]]]
    """For each golden, each field's old and new value."""

    def __bool__(self) -> bool:
        return bool(self.added or self.retired or self.changed)

    def __str__(self) -> str:
        ids_by_change = {"added": self.added, "changed": list(self.changed), "retired": self.retired}
        parts = [f"{len(ids):,} {change}: {format_ids(ids, 3)}" for change, ids in ids_by_change.items() if ids]
        return "; ".join(parts) or "no changes"


def format_ids(golden_ids: Sequence[str], max_count: int) -> str:
    """Join the first `max_count` ids, with an ellipsis if there are more."""
    text = ", ".join(golden_ids[:max_count])
    return f"{text}, …" if len(golden_ids) > max_count else text


def compute_changes(old: Sequence[Golden], new: Sequence[Golden]) -> GoldenChanges:
    unmatched = {golden.golden_id: golden for golden in old}
    changes = GoldenChanges([], [], {})
    for golden in new:
        previous = unmatched.pop(golden.golden_id, None)
        if previous is None:
            changes.added.append(golden.golden_id)
        elif previous.is_active and not golden.is_active:
            changes.retired.append(golden.golden_id)
        else:
            pairs = {field: (getattr(previous, field), getattr(golden, field)) for field in _COMPARED_FIELDS}
            if changed_fields := {field: pair for field, pair in pairs.items() if not is_json_equal(*pair)}:
                changes.changed[golden.golden_id] = changed_fields
    changes.retired.extend(golden_id for golden_id, golden in unmatched.items() if golden.is_active)
    return changes
