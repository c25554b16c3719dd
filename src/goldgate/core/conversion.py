"""Strict conversion of parsed data to records, with errors that name the key and its nearest spelling."""

import re
from typing import Any

import msgspec

from goldgate.core.errors import KeyPath, ValidationError, format_suggestion

_MSGSPEC_MESSAGE = re.compile(r"(.*?)(?: - at `(?:key` in `)?\$(.*)`)?", re.DOTALL)
_PATH_SEGMENT = re.compile(r"\.([^.\[]+)|\[(\d+)\]")
_TYPE_DESCRIPTIONS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a mapping",
    "null": "nothing",
}


class UnknownKeyError(ValidationError):
    """A mapping has a key that its record type does not define."""


def convert_strict[T](data: Any, target_type: type[T]) -> T:
    """Convert `data` to `target_type`. Numbers and booleans may be quoted. Raises `ValidationError`."""
    try:
        return msgspec.convert(data, target_type, strict=False)
    except msgspec.ValidationError as error:
        raise _translate_error(str(error), target_type) from None


def _translate_error(message: str, target_type: type) -> ValidationError:
    """Convert the text of a msgspec error, which has no structured form, to a `ValidationError`."""
    match = _MSGSPEC_MESSAGE.fullmatch(message)
    assert match
    problem = match[1]
    path: KeyPath = tuple(
        key or int(index) for key, index in _PATH_SEGMENT.findall((match[2] or "").partition("[...]")[0])
    )
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        key = unknown[1]
        return UnknownKeyError(
            f"unknown key `{key}`.", *path, key, hint=format_suggestion(key, _list_valid_keys(target_type, path))
        )
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return ValidationError(f"the key `{missing[1]}` is missing.", *path, hint="Add it.")
    problem = re.sub(r"`([a-z |]+)`", lambda types: _describe_types(types[1]), problem)
    name = next((segment for segment in reversed(path) if isinstance(segment, str)), None)
    prefix = f"`{name}`: " if name else ""
    return ValidationError(f"{prefix}{problem[0].lower()}{problem[1:]}.", *path)


def _describe_types(types: str) -> str:
    names = types.split(" | ")
    return " or ".join(_TYPE_DESCRIPTIONS.get(name, name) for name in names if name != "null" or len(names) == 1)


def _list_valid_keys(target_type: type, path: KeyPath) -> list[str]:
    from msgspec import inspect

    def list_alternatives(info: Any) -> list[Any]:
        if isinstance(info, inspect.UnionType):
            return [alternative for member in info.types for alternative in list_alternatives(member)]
        return list_alternatives(info.type) if isinstance(info, inspect.Metadata) else [info]

    def list_fields(type_infos: list[Any]) -> list[Any]:
        return [field for info in type_infos for field in getattr(info, "fields", ())]

    current_types = list_alternatives(inspect.type_info(target_type))
    for segment in path:
        child_types = [field.type for field in list_fields(current_types) if field.encode_name == segment]
        child_types += [
            info.item_type for info in current_types if isinstance(segment, int) and hasattr(info, "item_type")
        ]
        current_types = [alternative for info in child_types for alternative in list_alternatives(info)]
    return [field.encode_name for field in list_fields(current_types)]
