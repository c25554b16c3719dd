"""Parses timestamps and durations. A timestamp without a time zone is in UTC."""

import re
import time
from datetime import UTC, datetime
from typing import Any

from goldgate.core.errors import ValidationError
from goldgate.core.values import is_number, quote_value

# 1973 and 2286. The range is narrow enough to distinguish seconds from milliseconds.
_MIN_TIMESTAMP = 1e8
_MAX_TIMESTAMP = 1e10
_EXCEL_DAYS = range(36526, 73051)
_EXCEL_EPOCH_DAY = 25569
_NUMBER = re.compile(r"\d+([.,]\d*)?(e\+?\d+)?", re.IGNORECASE)
_DAY_AND_MONTH = re.compile(r"(\d\d?)([/.-])(\d\d?)\2\d\d(\d\d)?\b")
_ZONE_NAME = re.compile(r"(?<=[\dMm] )(?![AP]M|UTC|GMT)[A-Z]{2,5}(?= \d{4}$|$)")
_UTC_OFFSET_HOURS = {
    "EST": -5,
    "EDT": -4,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "CET": 1,
    "CEST": 2,
    "JST": 9,
}
_TIMESTAMP_HINT = "Write it like 2026-03-01T14:30:00Z, or as seconds since 1970."
_PERIOD = re.compile(r"(\d{1,6}(?:\.\d+)?) ?([mhdw]|(?:min|minute|hr|hour|day|week)s?)")
_SECONDS_PER_UNIT = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def parse_period(text: str) -> float | None:
    """Return the seconds in a duration such as `30m` or `7 days`, or None for any other text."""
    match = _PERIOD.fullmatch(text.strip().lower())
    return float(match[1]) * _SECONDS_PER_UNIT[match[2][0]] if match else None


def parse_time_or_age(value: str | float | None) -> float | None:
    """Return the Unix time of a date, a time, or an age such as `7d`. Raises `ValidationError`."""
    if not isinstance(value, str):
        return value
    age = parse_period(value)
    if age is not None:
        return max(time.time() - age, _MIN_TIMESTAMP)
    try:
        return parse_time(value)
    except ValidationError:
        hint = "Write it like 2026-03-01, 2026-03-01T14:30Z or 7d."
        raise ValidationError(f"`{value}` is not a date or an age.", hint=hint) from None


def parse_time(value: Any, *, day_first: bool | None = None) -> float:
    """Return `value` as Unix time in seconds. Raises `ValidationError`.

    `day_first` resolves an ambiguous date such as 03/04/2026, which is otherwise rejected.
    """
    try:
        if isinstance(value, str):
            seconds = _parse_text(value.strip(), day_first=day_first)
        elif isinstance(value, datetime):
            seconds = _convert_datetime(value)
        else:
            seconds = _convert_number(value) if is_number(value) else 0
    except ValueError, OverflowError:
        seconds = 0
    if not _MIN_TIMESTAMP <= seconds < _MAX_TIMESTAMP:
        raise ValidationError(f"{quote_value(value, 60)} is not a date and time.", hint=_TIMESTAMP_HINT)
    return seconds


def _convert_datetime(value: datetime) -> float:
    return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()


def _convert_number(number: float) -> float:
    if int(number) in _EXCEL_DAYS:
        return round((number - _EXCEL_EPOCH_DAY) * 86400, 3)
    return next((number / unit for unit in (1, 10**3, 10**6, 10**9) if number / unit < _MAX_TIMESTAMP), 0)


def _parse_text(text: str, *, day_first: bool | None) -> float:
    if text[4:5] != "-" and _NUMBER.fullmatch(text) and not re.fullmatch(r"20\d{6}(\d{6})?", text):
        return _convert_number(float(text.replace(",", ".")))
    try:
        return _convert_datetime(datetime.fromisoformat(text.removesuffix(" UTC")))
    except ValueError:
        return _convert_datetime(_parse_free_form(text, day_first=day_first)) if len(text) < 100 else 0


def _parse_free_form(text: str, *, day_first: bool | None) -> datetime:
    from dateutil.parser import parse

    if date_match := _DAY_AND_MONTH.match(text):
        first, second = int(date_match[1]), int(date_match[3])
        if day_first is None and date_match[2] != "." and first != second and max(first, second) <= 12:
            raise ValidationError(
                f'in "{text}" the day or the month could come first.', hint="Pass --day-first or --month-first."
            )
    zone = _ZONE_NAME.search(text)
    if zone and zone[0] not in _UTC_OFFSET_HOURS:
        raise ValidationError(
            f'the time zone of "{text}" is unknown or ambiguous.', hint="Write an offset such as +02:00."
        )
    text = re.sub(r"(?<=\d{4}):(?=\d\d:\d\d:)", " ", text)  # as web servers log it
    text = re.sub(r"(?:GMT|UTC)(?=[+-]\d)| \([\w ]+\)$", "", text)  # dateutil would read GMT+1 as UTC-1
    return parse(
        text,
        default=datetime(1, 1, 1, tzinfo=UTC),  # so that a missing year is out of range, instead of the current year
        dayfirst=bool(date_match and (date_match[2] == "." if day_first is None else day_first)),
        tzinfos={name: hours * 3600 for name, hours in _UTC_OFFSET_HOURS.items()},
    )
