"""JavaScript's rules for values, which Nunjucks templates follow. None stands for null."""

import math
import operator
import re
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from goldgate.core.errors import ValidationError
from goldgate.core.values import is_number, to_text

if TYPE_CHECKING:
    from regress import Match

MAX_OUTPUT_LENGTH = 128 * 2**20


class UndefinedBase:
    """The base class of `undefined`, defined here so that Jinja is imported only when needed."""


def is_nullish(value: Any) -> bool:
    return value is None or isinstance(value, UndefinedBase)


def format_js_value(value: Any) -> str:
    """Return the text that `{{ value }}` prints. An object prints as JSON instead of `[object Object]`."""
    if type(value) is str:
        return value
    if is_nullish(value):
        return ""
    if isinstance(value, list | tuple) and not any(isinstance(item, dict) for item in value):
        return ",".join(map(format_js_value, value))
    return str(value) if type(value) is int else to_text(value)


def join_output(pieces: Iterable[str]) -> str:
    """Join a template's output. Raises `ValidationError` as soon as it exceeds `MAX_OUTPUT_LENGTH`."""
    accepted_pieces = []
    size = 0
    for piece in pieces:
        size += len(piece)
        if size > MAX_OUTPUT_LENGTH:
            raise ValidationError(
                f"the template prints more than the limit of {MAX_OUTPUT_LENGTH >> 20} MB.", hint="Shorten it."
            )
        accepted_pieces.append(piece)
    return "".join(accepted_pieces)


def to_js_string(value: Any) -> str:
    """Return JavaScript's `String(value)`."""
    if value is None:
        return "null"
    return "undefined" if isinstance(value, UndefinedBase) else format_js_value(value)


def is_truthy(value: Any) -> bool:
    return isinstance(value, list | dict) or (bool(value) and value == value)


def to_js_number(value: Any) -> float:
    if isinstance(value, int | float):
        return value + 0
    if isinstance(value, UndefinedBase):
        return math.nan
    text = format_js_value(value).strip() or "0"
    return float(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text, re.ASCII) else math.nan


def is_strictly_equal(left: Any, right: Any) -> bool:
    if isinstance(left, list | dict):
        return left is right
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def is_loosely_equal(left: Any, right: Any) -> bool:
    if is_nullish(left) or is_nullish(right):
        return is_nullish(left) and is_nullish(right)
    if isinstance(left, list | dict) and isinstance(right, list | dict):
        return left is right
    if isinstance(left, int | float) or isinstance(right, int | float):
        return to_js_number(left) == to_js_number(right)
    return format_js_value(left) == format_js_value(right)


def _create_comparison(test: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda left, right: (
        test(left, right)
        if isinstance(left, str) and isinstance(right, str)
        else test(to_js_number(left), to_js_number(right))
    )


def _is_member(item: Any, container: Any) -> bool:
    if isinstance(container, list | tuple):
        return any(is_strictly_equal(item, other) for other in container)
    if isinstance(container, str | dict):
        return to_js_string(item) in container
    raise TypeError(f"`in` needs text, a list or an object, not {to_js_string(container)}")


def _add_values(left: Any, right: Any) -> Any:
    if isinstance(left, str | list | dict) or isinstance(right, str | list | dict):
        return to_js_string(left) + to_js_string(right)
    return to_js_number(left) + to_js_number(right)


def _divide_values(left: Any, right: Any) -> float:
    dividend = to_js_number(left)
    divisor = to_js_number(right)
    return dividend / divisor if divisor else dividend * math.inf


OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": is_loosely_equal,
    "!=": lambda left, right: not is_loosely_equal(left, right),
    "===": is_strictly_equal,
    "!==": lambda left, right: not is_strictly_equal(left, right),
    "<": _create_comparison(operator.lt),
    "<=": _create_comparison(operator.le),
    ">": _create_comparison(operator.gt),
    ">=": _create_comparison(operator.ge),
    "in": _is_member,
    "not in": lambda left, right: not _is_member(left, right),
    "+": _add_values,
    "~": lambda left, right: to_js_string(left) + to_js_string(right),
    "-": lambda left, right: to_js_number(left) - to_js_number(right),
    "*": lambda left, right: float(to_js_number(left)) * to_js_number(right),
    "/": _divide_values,
    "//": lambda left, right: math.floor(_divide_values(left, right)),
    "%": lambda left, right: math.fmod(to_js_number(left), to_js_number(right)) if to_js_number(right) else math.nan,
    "**": lambda left, right: math.pow(to_js_number(left), to_js_number(right)),
}


class Pattern:
    """A JavaScript regular expression, written `r/.../flags` in a template."""

    def __init__(self, source: str, flags: str = "") -> None:
        from regress import Regex

        self._source = source
        self._flags = flags.replace("g", "")
        self._regex = Regex(source, self._flags)
        self.is_global = "g" in flags

    def find_matches(self, text: str, *, is_global: bool) -> list[Match]:
        from goldgate.runtime.regex_timeout import check_regex_timeout

        check_regex_timeout("javascript", self._source, text, self._flags)
        if is_global:
            return list(self._regex.find_iter(text) or ())
        match = self._regex.find(text)
        return [match] if match else []

    def test(self, text: Any) -> bool:
        return bool(self.find_matches(to_js_string(text), is_global=False))

    def replace(self, text: str, new: str) -> str:
        data = text.encode()  # Matches have byte offsets.
        pieces = []
        end = 0

        def expand_replacement(match: Match) -> str:
            def expand_reference(reference: re.Match[str]) -> str:
                if reference[1] == "$":
                    return "$"
                span = match.group(0 if reference[1] == "&" else int(reference[1]))
                return data[span].decode() if span else ""

            return re.sub(r"\$([$&1-9])", expand_reference, new)

        for match in self.find_matches(text, is_global=self.is_global):
            pieces += [data[end : match.range().start].decode(), expand_replacement(match)]
            end = match.range().stop
        return "".join(pieces) + data[end:].decode()

    def split(self, text: str) -> list[str]:
        data = text.encode()
        spans = [match.range() for match in self.find_matches(text, is_global=True)]
        starts = [0, *(span.stop for span in spans)]
        stops = [*(span.start for span in spans), len(data)]
        return [data[start:stop].decode() for start, stop in zip(starts, stops, strict=True)]


compile_pattern = lru_cache(maxsize=256)(Pattern)


def get_js_length(value: Any) -> int:
    return len(value.encode("utf-16-le")) // 2 if isinstance(value, str) else len(value)


def replace_text(text: str, old: Any, new: Any, count: int) -> str:
    return (
        old.replace(text, to_js_string(new))
        if isinstance(old, Pattern)
        else text.replace(to_js_string(old), to_js_string(new), count)
    )


def _split_text(text: str, separator: Any = None, limit: Any = None) -> list[str]:
    if isinstance(separator, Pattern):
        parts = separator.split(text)
    elif separator is None:
        parts = [text]
    else:
        parts = text.split(separator) if separator else list(text)
    return parts[: _to_index(limit)]


def _to_index(value: Any) -> int | None:
    return None if value is None else int(to_js_number(value))


def _get_substring(text: str, start: Any, end: Any = None) -> str:
    low, high = sorted(max(0, int(to_js_number(bound))) for bound in (start, len(text) if end is None else end))
    return text[low:high]


def _validate_length(size: Any) -> int:
    if to_js_number(size) > 10_000_000:
        raise ValueError("the text would be longer than 10 million characters")
    return int(to_js_number(size))


def _build_padding(text: str, width: Any, fill: str) -> str:
    return (fill * (_validate_length(width) // max(1, len(fill)) + 1))[: max(0, int(width) - len(text))]


def _format_fixed(value: float, digits: Any = 0) -> str:
    from decimal import ROUND_HALF_UP, Decimal

    return f"{Decimal(value).quantize(Decimal(1).scaleb(-int(digits)), ROUND_HALF_UP):f}"


def _join_items(items: list[Any], separator: Any = ",") -> str:
    return to_js_string(separator).join(map(format_js_value, items))


def _push_items(items: list[Any], *others: Any) -> int:
    items.extend(others)
    return len(items)


_SEQUENCE_METHODS: dict[str, Callable[..., Any]] = {
    "slice": lambda items, start=0, end=None: items[_to_index(start) : _to_index(end)],
    "includes": lambda items, item: _is_member(item, items),
    "at": lambda items, index: items[int(index)] if -len(items) <= index < len(items) else None,
    "toString": format_js_value,
}
_METHODS: dict[type, dict[str, Callable[..., Any]]] = {
    str: _SEQUENCE_METHODS
    | {
        "trim": lambda text: text.strip(),
        "trimStart": lambda text: text.lstrip(),
        "trimEnd": lambda text: text.rstrip(),
        "toUpperCase": lambda text: text.upper(),
        "toLowerCase": lambda text: text.lower(),
        "startsWith": lambda text, part: text.startswith(to_js_string(part)),
        "endsWith": lambda text, part: text.endswith(to_js_string(part)),
        "indexOf": lambda text, part: text.find(to_js_string(part)),
        "lastIndexOf": lambda text, part: text.rfind(to_js_string(part)),
        "charAt": lambda text, index=0: text[int(index) : int(index) + 1] if index >= 0 else "",
        "substring": _get_substring,
        "substr": lambda text, start, size=None: text[int(start) :][: _to_index(size)],
        "split": _split_text,
        "replace": lambda text, old, new: replace_text(text, old, new, 1),
        "replaceAll": lambda text, old, new: replace_text(text, old, new, -1),
        "repeat": lambda text, count: text * (_validate_length(len(text) * to_js_number(count)) // max(1, len(text))),
        "padStart": lambda text, width, fill=" ": _build_padding(text, width, fill) + text,
        "padEnd": lambda text, width, fill=" ": text + _build_padding(text, width, fill),
        "concat": lambda text, *others: text + "".join(map(to_js_string, others)),
    },
    list: _SEQUENCE_METHODS
    | {
        "join": _join_items,
        "indexOf": lambda items, item: next(
            (index for index, other in enumerate(items) if is_strictly_equal(item, other)), -1
        ),
        "concat": lambda items, *others: [
            *items,
            *(item for part in others for item in (part if type(part) is list else [part])),
        ],
        "push": _push_items,
    },
    float: {"toFixed": _format_fixed, "toString": format_js_value},
    dict: {"hasOwnProperty": lambda mapping, key: to_js_string(key) in mapping},
    Pattern: {"test": Pattern.test},
}


def get_method(value: Any, name: str) -> Callable[..., Any] | None:
    """Return the JavaScript method `name` bound to `value`, or None if there is none."""
    value_type = str if isinstance(value, str) else type(value)
    function = _METHODS.get(float if is_number(value) else value_type, {}).get(name)
    return partial(function, value) if function else None
