"""Renders a workbook cell as its ECMA-376 number format displays it, with `.` and `,` as in English."""

import operator
import re
from datetime import datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal, localcontext
from functools import lru_cache
from typing import NamedTuple

_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|a/p|e[+-]|y+|m+|d+|h+|s+|.', re.IGNORECASE | re.DOTALL)
_COLOR = re.compile(r"\[(black|blue|cyan|green|magenta|red|white|yellow|color ?\d+)\]", re.IGNORECASE)
_CURRENCY = re.compile(r"\[\$([^-\]]*)(?:-([\w-]+))?\]")
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?\d+(?:\.\d+)?)\]")
_ENGLISH_LOCALE = re.compile(r"[0-9a-f]{0,2}09|en(-\w+)?", re.IGNORECASE)
_OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}
_PLACEHOLDER_PADDING = {"0": "0", "#": "", "?": " "}
_MONTHS = "January February March April May June July August September October November December"
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1}
_EPOCH = datetime.fromisoformat("1899-12-30")


class UnsupportedFormatError(ValueError):
    """The displayed text cannot be determined from the number format."""


class _Token(NamedTuple):
    code: str
    """The format code in lower case, or "" for a literal."""
    text: str


class _Section(NamedTuple):
    tokens: list[_Token]
    conditions: list[tuple[str, float]]
    locales: list[str]


@lru_cache(256)
def _parse_sections(number_format: str) -> list[_Section]:
    sections = [_Section([], [], [])]
    for text in _TOKEN.findall(number_format):
        section = sections[-1]
        if text == ";":
            sections.append(_Section([], [], []))
        elif text[0] in "_*" or _COLOR.fullmatch(text):  # alignment and color add no text
            continue
        elif text[0] in '"\\':
            section.tokens.append(_Token("", text[1:-1] if text[0] == '"' else text[1:]))
        elif currency := _CURRENCY.fullmatch(text):
            section.tokens.append(_Token("", currency[1]))
            section.locales.extend(filter(None, [currency[2]]))
        elif condition := _CONDITION.fullmatch(text):
            section.conditions.append((condition[1], float(condition[2])))
        elif text in "$-+():!^&'~{}<>= " or not text.isascii():
            section.tokens.append(_Token("", text))
        else:
            section.tokens.append(_Token(text.lower(), text))
    return sections


def format_number(value: float, number_format: str) -> str:
    """Return `value` as `number_format` displays it. Raises `UnsupportedFormatError`."""
    sections = _parse_sections(number_format)[:3]
    if len(sections) > 1:
        sections = [section for section in sections if _Token("@", "@") not in section.tokens]
    section, has_minus = _select_section(sections, value)
    with localcontext(prec=1000, rounding=ROUND_HALF_UP):
        # A spreadsheet displays at most 15 significant digits.
        magnitude = Decimal(abs(value) if isinstance(value, int) else f"{abs(value):.15g}")
        text, is_zero = _format_magnitude(magnitude, section.tokens)
    if not text.strip():
        raise UnsupportedFormatError
    return f"-{text.strip()}" if has_minus and not is_zero else text.strip()


def _select_section(sections: list[_Section], value: float) -> tuple[_Section, bool]:
    """Return the section that applies to `value`, and whether a minus sign precedes its text."""
    if not sections:
        raise UnsupportedFormatError
    if any(section.conditions for section in sections):
        for section in sections if value >= 0 else ():
            if all(_OPERATORS[name](value, bound) for name, bound in section.conditions):
                return section, False
        raise UnsupportedFormatError
    if value < 0 and len(sections) > 1:
        return sections[1], False
    if value == 0 and len(sections) > 2:
        return sections[2], False
    return sections[0], value < 0


def _format_magnitude(magnitude: Decimal, tokens: list[_Token]) -> tuple[str, bool]:
    """Return the text, and whether the value rounds to zero in it."""
    codes = [token.code for token in tokens if token.code]
    if codes in (["general"], ["@"]):
        return "".join(f"{magnitude:f}" if token.code else token.text for token in tokens), not magnitude
    pattern = re.fullmatch(r"%?([0#?][0#?,]*)?(\.[0#?]*)?(,*)(e[+-]0+)?%?", "".join(codes))
    if pattern is None:
        raise UnsupportedFormatError
    integer_pattern, fraction_pattern, trailing_commas, exponent_pattern = pattern.groups("")
    if not integer_pattern and not fraction_pattern:
        return "".join(token.text for token in tokens), not magnitude
    scale_count = len(trailing_commas) + len(integer_pattern) - len(integer_pattern.rstrip(","))
    magnitude = magnitude.scaleb(2 * codes.count("%") - 3 * scale_count)
    decimal_count = len(fraction_pattern[1:])
    suffix = ""
    if exponent_pattern:
        if integer_pattern != "0":
            raise UnsupportedFormatError
        mantissa, exponent = f"{magnitude:.{decimal_count}e}".split("e")
        power = int(exponent) if magnitude else 0
        start = next(index for index, token in enumerate(tokens) if token.code in ("e+", "e-"))
        sign = "-" if power < 0 else exponent_pattern[1].strip("-")
        suffix = f"{tokens[start].text[0]}{sign}{abs(power):0{len(exponent_pattern) - 2}}"
        suffix += "".join(token.text for token in tokens[start + 1 :] if token.code != "0")
        magnitude = Decimal(mantissa)
        tokens = tokens[:start]
    integer_digits, _, fraction_digits = f"{magnitude:.{decimal_count}f}".partition(".")
    integer_digits = integer_digits.lstrip("0")
    fraction_digits = fraction_digits.rstrip("0")
    point_index = next((index for index, token in enumerate(tokens) if token.code == "."), len(tokens))
    text = _fill_integer(integer_digits, tokens[:point_index], is_grouped="," in integer_pattern.rstrip(","))
    remaining_digits = iter(fraction_digits)
    for token in tokens[point_index:]:
        if token.code in _PLACEHOLDER_PADDING:
            text += next(remaining_digits, _PLACEHOLDER_PADDING[token.code])
        elif token.code != ",":
            text += token.text
    return text + suffix, not integer_digits and not fraction_digits


def _fill_integer(digits: str, tokens: list[_Token], *, is_grouped: bool) -> str:
    """Fill the placeholders from the right. The leftmost placeholder takes all remaining digits."""
    parts = ["" if token.code == "," else token.text for token in tokens]
    indexes = [index for index, token in enumerate(tokens) if token.code in _PLACEHOLDER_PADDING]
    if not indexes:
        return "".join(parts) + digits
    for index in reversed(indexes):
        split_index = 0 if index == indexes[0] else -1
        parts[index] = digits[split_index:] or _PLACEHOLDER_PADDING[tokens[index].code]
        digits = digits[:split_index]
    if is_grouped:
        span = slice(indexes[0], indexes[-1] + 1)
        parts[span] = [re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", "".join(parts[span]))]
    return "".join(parts)


def format_datetime(value: datetime | time | timedelta, number_format: str) -> str:
    """Return `value` as `number_format` displays it. Raises `UnsupportedFormatError`."""
    section = _parse_sections(number_format)[0]
    if isinstance(value, time):
        value = datetime.combine(_EPOCH, value) - _EPOCH
    is_duration = isinstance(value, timedelta)
    elapsed = value if isinstance(value, timedelta) else value.replace(tzinfo=None) - _EPOCH
    # The high bytes of a numeric locale select another calendar or other digits.
    has_other_calendar = any(re.fullmatch(r"0*[1-9a-f][0-9a-f]{4,}", name, re.I) for name in section.locales)
    if section.conditions or has_other_calendar or elapsed < timedelta(0):
        raise UnsupportedFormatError
    decimal_count = min(3, sum(token.code == "0" for token in section.tokens))
    resolution = timedelta(microseconds=10 ** (6 - decimal_count))
    elapsed = (elapsed + resolution / 2) // resolution * resolution
    timestamp = _EPOCH + elapsed
    texts = _build_time_texts(timestamp, is_12_hour=any(token.code in ("am/pm", "a/p") for token in section.tokens))
    is_english = all(map(_ENGLISH_LOCALE.fullmatch, section.locales))
    if not is_english:
        del texts["am/pm"]
    if not is_duration:
        texts |= _build_date_texts(timestamp, has_names=is_english)
    minute_indexes = _find_minute_indexes(section.tokens)
    fraction_digits = iter(f"{timestamp.microsecond:06}")
    parts = []
    for index, token in enumerate(section.tokens):
        if token.code in ("", ".", ",", "/"):
            parts.append(token.text)
        elif token.code == "0":
            parts.append(next(fraction_digits, "0"))
        elif index in minute_indexes:
            parts.append(f"{timestamp.minute:0{len(token.code)}}")
        elif re.fullmatch(r"\[(h+|m+|s+)\]", token.code):
            parts.append(f"{int(elapsed.total_seconds()) // _SECONDS_PER_UNIT[token.code[1]]:0{len(token.code) - 2}}")
        elif token.code in texts:
            parts.append(texts[token.code])
        else:
            raise UnsupportedFormatError
    return "".join(parts).strip()


def _find_minute_indexes(tokens: list[_Token]) -> set[int]:
    """Return the indexes at which `m` or `mm` means minutes, not the month: after hours or before seconds."""
    all_codes = [token.code.strip("[]") for token in tokens]
    units = [(index, code) for index, code in enumerate(all_codes) if code.startswith(tuple("ymdhs"))]
    codes = ["", *(code for _, code in units), ""]
    return {
        index
        for (index, _), previous, following in zip(units, codes, codes[2:], strict=False)
        if tokens[index].code in ("m", "mm") and (previous.startswith("h") or following.startswith("s"))
    }


def _build_time_texts(timestamp: datetime, *, is_12_hour: bool) -> dict[str, str]:
    hour = (timestamp.hour % 12 or 12) if is_12_hour else timestamp.hour
    period = "AM" if timestamp.hour < 12 else "PM"
    return {
        "h": f"{hour}",
        "hh": f"{hour:02}",
        "s": f"{timestamp.second}",
        "ss": f"{timestamp.second:02}",
        "am/pm": period,
    }


def _build_date_texts(timestamp: datetime, *, has_names: bool) -> dict[str, str]:
    texts = {"yy": f"{timestamp.year % 100:02}", "yyyy": f"{timestamp.year}"}
    texts |= {
        "m": f"{timestamp.month}",
        "mm": f"{timestamp.month:02}",
        "d": f"{timestamp.day}",
        "dd": f"{timestamp.day:02}",
    }
    if has_names:
        month = _MONTHS.split()[timestamp.month - 1]
        weekday = _WEEKDAYS.split()[timestamp.weekday()]
        texts |= {"mmm": month[:3], "mmmm": month, "mmmmm": month[0], "ddd": weekday[:3], "dddd": weekday}
    return texts
