"""Nunjucks' filters and tests. A template can pass arguments by name, so parameter names are public."""

# Templates pass booleans positionally, as Nunjucks defines.
# ruff: noqa: FBT002

import html
import math
import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any
from urllib.parse import quote

from goldgate.core.values import dump_json, is_number, map_leaves, parse_json
from goldgate.runtime.templates.javascript import (
    OPERATORS,
    UndefinedBase,
    format_js_value,
    get_js_length,
    is_nullish,
    is_strictly_equal,
    is_truthy,
    replace_text,
    to_js_number,
    to_js_string,
)
from goldgate.runtime.templates.url import UrlEncodedText


def _to_filter_text(value: Any) -> str:
    return "" if value is False else format_js_value(value)


def _get_field(item: Any, path: Any) -> Any:
    for key in str(path).split(".") if path else ():
        item = item.get(key) if isinstance(item, dict) else None
    return item


def _apply_default(value: Any, fallback: Any = None, when_falsy: Any = False) -> Any:
    is_missing = not is_truthy(value) if when_falsy else isinstance(value, UndefinedBase)
    return fallback if is_missing else value


def _dump_value(value: Any, indent: Any = 0) -> Any:
    if isinstance(value, UndefinedBase):
        return value
    json_value = map_leaves(value, lambda leaf: None if isinstance(leaf, UndefinedBase) else leaf)
    return dump_json(json_value, len(indent) if isinstance(indent, str) else min(10, int(indent)))


def _truncate_text(value: Any, size: Any = 255, cut_words: Any = False, end: Any = "...") -> str:
    text = _to_filter_text(value)
    size = int(size)
    if len(text) <= size:
        return text
    space_index = -1 if cut_words else text.rfind(" ", 0, size + 1)
    return text[: size if space_index < 0 else space_index] + to_js_string(end)


def _round_number(value: Any, precision: Any = 0, method: str = "") -> float:
    scale = 10.0 ** int(precision)
    scaled = to_js_number(value) * scale
    if method == "ceil":
        return math.ceil(scaled) / scale
    return math.floor(scaled if method == "floor" else scaled + 0.5) / scale


def _replace_value(value: Any, old: Any, new: Any, times: Any = -1) -> Any:
    if not (isinstance(value, str) or is_number(value)):
        return value
    return replace_text(format_js_value(value), old, new, times)


def _create_prefix_parser(pattern: str, convert: Callable[[str], Any]) -> Callable[..., Any]:
    def parse_prefix(value: Any, default: Any = None) -> Any:
        match = re.match(pattern, format_js_value(value).strip(), re.ASCII)
        return convert(match[0]) if match else default

    return parse_prefix


def _indent_text(value: Any, width: Any = 4, first: Any = False) -> str:
    margin = " " * min(int(width) or 4, 1000)
    return (margin if first and _to_filter_text(value) else "") + _to_filter_text(value).replace("\n", "\n" + margin)


def _sort_items(items: Any, reverse: Any = False, case_sensitive: Any = False, attribute: Any = None) -> list[Any]:
    def get_sort_key(item: Any) -> Any:
        value = _get_field(item, attribute)
        return value.lower() if isinstance(value, str) and not case_sensitive else value

    return sorted(items, key=get_sort_key, reverse=bool(reverse))


def _sort_mapping(mapping: dict[str, Any], case_sensitive: Any = False, by: str = "key") -> list[Any]:
    pairs = [{"key": key, "value": value} for key, value in mapping.items()]
    return [[pair["key"], pair["value"]] for pair in _sort_items(pairs, case_sensitive=case_sensitive, attribute=by)]


def _group_items(items: Any, attribute: Any) -> dict[str, list[Any]]:
    groups: dict[str, list[Any]] = {}
    for item in items:
        groups.setdefault(to_js_string(_get_field(item, attribute)), []).append(item)
    return groups


def _batch_items(items: Any, size: Any, fill: Any = None) -> list[list[Any]]:
    rows = [list(items[start : start + int(size)]) for start in range(0, len(items), int(size))]
    if rows and is_truthy(fill):
        rows[-1] += [fill] * (min(int(size), 10_000) - len(rows[-1]))
    return rows


def _slice_items(items: Any, parts: Any) -> list[list[Any]]:
    size, remainder = divmod(len(items), int(parts))
    starts = [index * size + min(index, remainder) for index in range(min(int(parts), 10_000) + 1)]
    return [list(items[start:stop]) for start, stop in pairwise(starts)]


def _center_text(value: Any, width: Any = 80) -> str:
    padding = max(0, min(int(width), 10_000) - len(_to_filter_text(value)))
    return " " * (padding // 2) + _to_filter_text(value) + " " * (padding - padding // 2)


def _convert_to_list(value: Any) -> list[Any]:
    return [{"key": key, "value": item} for key, item in value.items()] if isinstance(value, dict) else list(value)


def _encode_url_component(value: Any) -> str:
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else value
        return "&".join(f"{_encode_url_component(key)}={_encode_url_component(item)}" for key, item in pairs)
    return str.__str__(value) if isinstance(value, UrlEncodedText) else quote(format_js_value(value), safe="!'()*")


def _escape_html(value: Any) -> str:
    return html.escape(format_js_value(value)).replace("&#x27;", "&#39;").replace("`", "&#96;").replace("\\", "&#92;")


def _strip_tags(value: Any) -> str:
    return re.sub(
        r"\s+", " ", re.sub(r"</?[A-Za-z][^<>]*>|<!--.*?-->", "", _to_filter_text(value), flags=re.DOTALL).strip()
    )


def _get_length(value: Any) -> int | None:
    if isinstance(value, str | list | dict):
        return get_js_length(value)
    return None if is_truthy(value) else 0


def _create_selector(*, keep: bool) -> Callable[..., list[Any]]:
    return lambda items, test="truthy", *arguments: [
        item for item in items if bool(TESTS[test](item, *arguments)) is keep
    ]


FILTERS: dict[str, Callable[..., Any]] = {
    "abs": lambda value: abs(to_js_number(value)),
    "batch": _batch_items,
    "capitalize": lambda value: _to_filter_text(value).capitalize(),
    "center": _center_text,
    "d": _apply_default,
    "default": _apply_default,
    "dictsort": _sort_mapping,
    "dump": _dump_value,
    "e": _escape_html,
    "escape": _escape_html,
    "first": lambda items: items[0] if items else None,
    "float": _create_prefix_parser(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", float),
    "forceescape": _escape_html,
    "groupby": _group_items,
    "indent": _indent_text,
    "int": _create_prefix_parser(r"[-+]?\d+", int),
    "join": lambda items, between="", attribute=None: to_js_string(between).join(
        format_js_value(_get_field(item, attribute))
        for item in (items if isinstance(items, list) else _reject_non_list(items))
    ),
    "last": lambda items: items[-1] if items else None,
    "length": _get_length,
    "list": _convert_to_list,
    "load": lambda value: parse_json(format_js_value(value)),
    "lower": lambda value: _to_filter_text(value).lower(),
    "nl2br": lambda value: re.sub(r"\r?\n", "<br />\n", format_js_value(value)),
    "reject": _create_selector(keep=False),
    "rejectattr": lambda items, attribute: [item for item in items if not is_truthy(_get_field(item, attribute))],
    "replace": _replace_value,
    "reverse": lambda items: items[::-1],
    "round": _round_number,
    "safe": format_js_value,
    "select": _create_selector(keep=True),
    "selectattr": lambda items, attribute: [item for item in items if is_truthy(_get_field(item, attribute))],
    "slice": _slice_items,
    "sort": _sort_items,
    "string": format_js_value,
    "striptags": _strip_tags,
    "sum": lambda items, attribute=None, start=0: (
        start + sum(to_js_number(_get_field(item, attribute)) for item in items)
    ),
    "title": lambda value: " ".join(word.capitalize() for word in _to_filter_text(value).split(" ")),
    "trim": lambda value: format_js_value(value).strip(),
    "truncate": _truncate_text,
    "upper": lambda value: _to_filter_text(value).upper(),
    "urlencode": _encode_url_component,
    "wordcount": lambda value: len(re.findall(r"\w+", _to_filter_text(value), re.ASCII)) or None,
}


def _reject_non_list(value: Any) -> list[Any]:
    raise TypeError(f"`join` needs a list, not {'nothing' if is_nullish(value) else 'a single value'}")


TESTS: dict[str, Callable[..., Any]] = {
    "defined": lambda value: not isinstance(value, UndefinedBase),
    "undefined": lambda value: isinstance(value, UndefinedBase),
    "null": lambda value: value is None,
    "none": lambda value: value is None,
    "truthy": is_truthy,
    "falsy": lambda value: not is_truthy(value),
    "string": lambda value: isinstance(value, str),
    "number": is_number,
    "mapping": lambda value: isinstance(value, dict),
    "iterable": lambda value: isinstance(value, str | list),
    "even": lambda value: to_js_number(value) % 2 == 0,
    "odd": lambda value: to_js_number(value) % 2 == 1,
    "divisibleby": lambda value, by: to_js_number(value) % to_js_number(by) == 0,
    "lower": lambda value: value == value.lower(),
    "upper": lambda value: value == value.upper(),
    "eq": is_strictly_equal,
    "equalto": is_strictly_equal,
    "sameas": is_strictly_equal,
    "ne": OPERATORS["!=="],
    "gt": OPERATORS[">"],
    "greaterthan": OPERATORS[">"],
    "ge": OPERATORS[">="],
    "lt": OPERATORS["<"],
    "lessthan": OPERATORS["<"],
    "le": OPERATORS["<="],
}
