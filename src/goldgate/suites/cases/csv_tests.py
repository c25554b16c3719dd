"""Parses a row of a promptfoo-style table as a test. Columns are variables unless they start with `__`."""

import re

from goldgate.core.errors import ValidationError, find_closest_match, format_suggestion
from goldgate.scorers.registry import find_scorer, list_scorers
from goldgate.suites.schema import JsonObject

_SPECIAL_COLUMNS = ("__expected", "__description", "__threshold", "__metric", "__prefix", "__suffix", "__metadata:key")
_CHECK_SYNTAX = re.compile(
    r"(?P<type>[a-z][a-z0-9-]*)(?:\((?P<threshold>[\d.]+)\))?(?::(?P<value>.*))?", re.DOTALL | re.I
)
_TYPE_ALIASES = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}


def parse_test_row(row: dict[str, str]) -> JsonObject:
    """Return `row` in the form of an entry of `tests`. Raises `ValidationError`."""
    test: JsonObject = {"vars": {}, "assert": [], "metadata": {}, "options": {}}
    metric = None
    for column, cell in row.items():
        prefix, _, key = column.lower().partition(":")
        if prefix == "metadata" and key:
            prefix = "__metadata"
        if not prefix.startswith("__") and f"_{prefix}" not in _SPECIAL_COLUMNS:
            test["vars"][column] = cell
        elif re.fullmatch(r"__expected ?\d*", prefix):
            if cell.strip():
                test["assert"].append(_parse_check(cell.strip()))
        elif prefix == "__metadata" and key:
            test["metadata"] |= _parse_metadata(column, cell)
        elif prefix in ("__prefix", "__suffix"):
            test["options"][prefix[2:]] = cell or None
        elif prefix == "__description":
            test["description"] = cell or None
        elif prefix == "__threshold":
            test["threshold"] = cell.strip().replace(",", ".") or None
        elif prefix == "__metric":
            metric = cell.strip() or None
        else:
            raise ValidationError(
                f"there is no special column `{column}`.", hint=format_suggestion(column, _SPECIAL_COLUMNS)
            )
    test["assert"] = [check | {"metric": metric} for check in test["assert"]]
    return test


def _parse_metadata(column: str, cell: str) -> JsonObject:
    """Return the entry of a `__metadata:name` column. With `name[]`, `cell` is a comma-separated list."""
    name = column.partition(":")[2].strip()
    if name.lower() in ("category", "difficulty"):
        name = name.lower()
    items = [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", cell) if item.strip()]
    if not items:
        return {}
    return {name.removesuffix("[]"): items if name.endswith("[]") else cell}


def _parse_check(cell: str) -> JsonObject:
    """Parse `type: value` or `type(threshold): value`. Any other text is the value of an `equals` check."""
    if cell.startswith("file://"):
        script_match = re.search(r"\.(py|[cm]?[jt]s)(:\w+)?$", cell)
        if script_match:
            return {"type": "python" if script_match[1] == "py" else "javascript", "value": cell}
    if match := _CHECK_SYNTAX.fullmatch(cell):
        check_type = _TYPE_ALIASES.get(match["type"], match["type"])
        if find_scorer(check_type.removeprefix("not-")):
            value = (match["value"] or "").strip() or None
            return {"type": check_type, "threshold": match["threshold"], "value": value}
        closest_type = match["value"] and find_closest_match(
            check_type.lower().removeprefix("not-"), list_scorers(), 0.9
        )
        if closest_type:
            raise ValidationError(
                f"`{check_type}` is not a type of check.",
                hint=f"Write `{closest_type}:`, or `equals:` in front to match this text.",
            )
    return {"type": "equals", "value": cell}
