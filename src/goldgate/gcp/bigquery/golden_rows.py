"""Conversion between goldens and BigQuery rows."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import asdict

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import ValidationError
from goldgate.core.values import encode, map_leaves, parse_json, parse_json_or_text
from goldgate.gcp.bigquery.golden_tables import GoldenTable, TableRelease
from goldgate.gcp.json_types import JsonObject
from goldgate.goldens.golden import Golden, normalize_timestamp

_JSON_COLUMNS = ("input", "expected_output", "metadata")


def _convert_large_integer(value: Any) -> Any:
    """Convert an integer outside the 64-bit range to a float, as BigQuery's JSON type does."""
    return float(value) if type(value) is int and not -(2**63) <= value < 2**64 else value


def convert_to_row(golden: Golden) -> JsonObject:
    calls = [call if isinstance(call, str) else encode(call).decode() for call in golden.expected_tool_calls or ()]
    json_columns = {name: map_leaves(getattr(golden, name), _convert_large_integer) for name in _JSON_COLUMNS}
    return asdict(golden) | json_columns | {"expected_tool_calls": calls}


def _convert_to_golden(row: JsonObject) -> Golden:
    calls = [
        parse_json_or_text(call) if call.startswith("{") else call for call in row["expected_tool_calls"] or () if call
    ]
    normalized_fields = {
        "expected_tool_calls": calls or None,
        "metadata": {} if row["metadata"] is None else row["metadata"],
        "created_at": normalize_timestamp(str(row["created_at"])),
    }
    return convert_strict(row | normalized_fields, Golden)


def normalize_goldens(goldens: Sequence[Golden]) -> list[Golden]:
    """Return `goldens` after a round trip through the columns, so that they can be compared with a table's rows."""
    return [_convert_to_golden(convert_to_row(golden)) for golden in goldens]


def read_row_goldens(table: GoldenTable, version: str) -> list[Golden]:
    """Return the rows of `version` as goldens, without exact duplicates. Raises `ValidationError` for a bad row."""
    goldens_by_id: dict[str, Golden] = {}
    for row in table.read_rows(version):
        row_label = f"`{table.table_id}` {version}, golden `{row['golden_id']}`"
        try:
            golden = _convert_to_golden(row | {name: parse_json(row[name] or "null") for name in _JSON_COLUMNS})
        except ValidationError as error:
            raise ValidationError(f"{row_label}: {error.message}", hint=error.hint) from None
        except ValueError as error:
            raise ValidationError(f"{row_label}: {error}.") from None
        if golden.input is None:
            raise ValidationError(f"{row_label}: `input` is null.", hint="Set it, or remove the row.")
        if goldens_by_id.setdefault(golden.golden_id, golden) != golden:
            raise ValidationError(
                f"{row_label}: two different rows have this id.", hint="Remove one, or give it a unique id."
            )
    return list(goldens_by_id.values())


def encode_release(goldens: Sequence[Golden], released_at: datetime, note: str | None) -> TableRelease:
    return TableRelease(released_at, note, [encode(golden).decode() for golden in goldens])


def decode_release(release: TableRelease) -> list[Golden]:
    return list(map(msgspec.json.Decoder(Golden).decode, release.records))
