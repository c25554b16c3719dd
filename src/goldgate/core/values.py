"""Parsing, formatting, comparison and traversal of JSON values."""

import math
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import msgspec

Proportion = Annotated[float, msgspec.Meta(ge=0, le=1)]

MAX_DEPTH = 100


def _convert_to_builtin(value: Any) -> Any:
    if hasattr(value, "model_dump"):  # pydantic
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):  # numpy
        return value.tolist()
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"a {type(value).__name__} is neither text nor JSON")


encode = msgspec.json.Encoder(enc_hook=_convert_to_builtin).encode


def to_json(value: Any) -> Any:
    """Return `value` as plain JSON data. Raises TypeError or ValueError when it has no such form."""
    if type(value) is str:
        return value
    try:
        return limit_depth(msgspec.json.decode(encode(value)))
    except RecursionError:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep") from None


def parse_json(text: str | bytes) -> Any:
    """Parse strict JSON. Raises ValueError, for excessive nesting too."""
    try:
        value = msgspec.json.decode(text)
    except RecursionError:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep") from None
    bracket_count = text.count("[") + text.count("{") if isinstance(text, str) else text.count(b"[") + text.count(b"{")
    return limit_depth(value) if bracket_count > MAX_DEPTH else value


def parse_json_or_text(text: str) -> Any:
    """Return `text` parsed as JSON, or unchanged if it is not JSON."""
    try:
        return parse_json(text)
    except ValueError:
        return text


def limit_depth(value: Any) -> Any:
    """Return `value`, or raise ValueError if it is nested more than `MAX_DEPTH` levels deep."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = (item.values() if type(item) is dict else item for item in level if type(item) in (dict, list))
        level = [child for container in containers for child in container]
        if not level:
            return value
    raise ValueError(f"nested more than {MAX_DEPTH} levels deep")


def format_js_number(number: float) -> str:
    """Format `number` as JavaScript does: `3.0` is `3`, and `1e-05` is `0.00001`."""
    if math.isnan(number):
        return "NaN"
    if math.isinf(number):
        return "Infinity" if number > 0 else "-Infinity"
    if number == int(number) and abs(number) < 1e21:
        return str(int(number))
    digits, _, exponent = repr(number).partition("e")
    if exponent in ("-05", "-06"):
        return f"{number:.{len(digits.strip('-').replace('.', '')) - int(exponent) - 1}f}"
    return f"{digits}e{int(exponent):+d}" if exponent else digits


def map_leaves(value: Any, transform: Callable[[Any], Any]) -> Any:
    """Return a copy of `value` with `transform` applied to each scalar. Tuples become lists."""
    if isinstance(value, dict):
        return {key: map_leaves(item, transform) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_leaves(item, transform) for item in value]
    return transform(value)


def iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_strings(item)


def dump_json(value: Any, indent: int = 0) -> str:
    """Serialize `value` as JavaScript does: compact unless `indent` is positive, and `2.0` as `2`."""
    normalized = map_leaves(value, lambda leaf: int(leaf) if type(leaf) is float and leaf.is_integer() else leaf)
    data = encode(normalized)
    return (msgspec.json.format(data, indent=indent) if indent > 0 else data).decode()


def to_text(value: Any) -> str:
    """Return a string unchanged, and any other value as JSON."""
    if isinstance(value, str):
        return value
    return format_js_number(value) if type(value) is float else dump_json(value)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_json_equal(left: Any, right: Any, same_leaf: Callable[[Any, Any], bool] | None = None) -> bool:
    """Compare deeply, so that `2.0` equals `2` and `true` does not equal `1`. `same_leaf` overrides that rule."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(is_json_equal(left[key], right[key], same_leaf) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(
            is_json_equal(left_item, right_item, same_leaf) for left_item, right_item in zip(left, right, strict=True)
        )
    if same_leaf:
        return same_leaf(left, right)
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def truncate_text(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def quote_value(value: Any, limit: int = 80) -> str:
    """Format `value` for a score's reason, truncated to `limit` characters."""
    return f'"{truncate_text(value, limit)}"' if isinstance(value, str) else truncate_text(dump_json(value), limit)


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def copy_json[T](record: T) -> T:
    """Return a deep copy of `record` with plain JSON data only. Raises TypeError or ValueError."""
    return msgspec.convert(to_json(record), type(record))
