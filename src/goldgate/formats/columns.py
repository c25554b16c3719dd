"""Maps the columns of a data row to roles, such as the id or the expected output."""

from collections.abc import Iterable, Mapping
from typing import Any

from goldgate.core.errors import ValidationError, format_suggestion
from goldgate.core.values import parse_json_or_text, to_text
from goldgate.formats.record_files import KeyNormalizer

DEFAULT_COLUMN_NAMES: dict[str, tuple[str, ...]] = {
    "id": ("id", "golden_id"),
    "input": ("input",),
    "expected": ("expected", "expected_output"),
    "category": ("category",),
    "difficulty": ("difficulty",),
    "description": (),
    "metadata": ("metadata",),
    "expected_tool_calls": ("expected_tool_calls",),
    "is_active": ("is_active",),
}
_JSON_ROLES = ("input", "metadata", "expected_tool_calls")
_TRUE_WORDS = {"true", "yes", "y", "1", "active", "x"}
_FALSE_WORDS = {"false", "no", "n", "0", "inactive", "retired"}


class ColumnRoles:
    """Finds the column of each role in the records of one file.

    `default_columns` has each role's candidate columns in order of preference, and `custom_columns` overrides them.
    Other columns are normalized to the spellings in `variable_names`. `is_table` means that every cell is text.
    """

    def __init__(
        self,
        default_columns: Mapping[str, tuple[str, ...]],
        custom_columns: Mapping[str, str],
        variable_names: Iterable[str],
        *,
        is_table: bool,
    ) -> None:
        self._custom_columns = custom_columns
        self._is_table = is_table
        custom_names = set(custom_columns.values())
        self._candidates_by_role = {
            role: tuple(name for name in names if name not in custom_names) for role, names in default_columns.items()
        }
        self._candidates_by_role |= {role: (name,) for role, name in custom_columns.items()}
        role_columns = [name for names in self._candidates_by_role.values() for name in names]
        self._normalize_keys = KeyNormalizer([*variable_names, *role_columns])
        self._is_first_row = True

    def split_record(self, record: Any) -> tuple[dict[str, Any], dict[str, str], dict[str, Any]]:
        """Return the normalized row, the column name by role, and the value by role. An empty cell is None."""
        if not isinstance(record, dict):
            raise ValidationError("each row must be a mapping from column names to values.")
        row = self._normalize_keys(record)
        if self._is_first_row:
            self._validate_first_row(row)
            self._is_first_row = False
        columns = {
            role: name for role, names in self._candidates_by_role.items() for name in reversed(names) if name in row
        }
        values = {role: None if row[name] == "" else row[name] for role, name in columns.items()}
        if self._is_table:
            for role in _JSON_ROLES:
                cell = values.get(role) or ""
                if cell.lstrip().startswith(("{", "[")):
                    values[role] = parse_json_or_text(cell)
        tool_calls = values.get("expected_tool_calls")
        if isinstance(tool_calls, str):
            tool_names = tool_calls.replace(";", ",").split(",")
            values["expected_tool_calls"] = [name.strip() for name in tool_names if name.strip()]
        if values.get("is_active") is not None:
            values["is_active"] = _parse_is_active(values["is_active"])
        return row, columns, values

    def _validate_first_row(self, row: dict[str, Any]) -> None:
        if missing_name := next((name for name in self._custom_columns.values() if name not in row), None):
            raise ValidationError(
                f"there is no column `{missing_name}`, which `columns` names.",
                hint=format_suggestion(missing_name, row),
            )
        if isinstance(row.get("vars"), dict):
            raise ValidationError(
                "this row is a test, with `vars`.", hint="Name the file under `tests`, not `dataset`."
            )


def _parse_is_active(value: Any) -> bool:
    word = to_text(value).strip().rstrip(".").lower()
    if word not in _TRUE_WORDS and word not in _FALSE_WORDS:
        raise ValidationError(f"`is_active` is `{value}`.", hint="Use true or false.")
    return word in _TRUE_WORDS
