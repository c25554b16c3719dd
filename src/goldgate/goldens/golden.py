"""The record of one golden."""

import contextlib
import re
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from goldgate.core.errors import ValidationError

_DATE_FORMATS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y/%m/%d", "%d.%m.%Y", "%d-%b-%Y")


class Golden(Struct, frozen=True, forbid_unknown_fields=True):
    golden_id: str
    version: str
    category: str | None
    difficulty: str | None
    input: Any
    expected_output: Any
    expected_tool_calls: list[Any] | None
    metadata: dict[str, Any]
    created_at: str
    is_active: bool

    @property
    def weight(self) -> float:
        return float(self.metadata.get("weight", 1))


def normalize_timestamp(value: str) -> str:
    """Return `value` as an ISO 8601 timestamp in UTC. A time without a zone is interpreted as UTC."""
    text = " ".join(value.replace(",", " ").split()).removesuffix(" UTC")
    if numeric_date := re.fullmatch(r"(\d\d?)[/-](\d\d?)[/-](\d{4})", text):
        first, second, year = map(int, numeric_date.groups())
        if max(first, second) <= 12 and first != second:
            raise ValidationError(f"the date `{value}` is ambiguous.", hint="Write it as YYYY-MM-DD.")
        text = f"{year}-{min(first, second):02}-{max(first, second):02}"
    for date_format in (None, *_DATE_FORMATS):
        with contextlib.suppress(ValueError, OverflowError):
            timestamp = datetime.strptime(text, date_format) if date_format else datetime.fromisoformat(text)  # noqa: DTZ007
            if not timestamp.tzinfo:
                timestamp = timestamp.replace(tzinfo=UTC)
            return timestamp.astimezone(UTC).isoformat().replace("+00:00", "Z")
    raise ValidationError(f"`{value}` is not a date.", hint="Write it as YYYY-MM-DD.")
