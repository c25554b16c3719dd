"""Normalization and validation of the public API's arguments."""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from goldgate.core.errors import SuiteError, format_suggestion


def to_tuple(value: Any) -> tuple[Any, ...]:
    """Return the items of a collection argument. A string, path or mapping is one item, and None is no items."""
    if value is None:
        return ()
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return (value,)
    return tuple(value)


def path_to_str(value: Any) -> Any:
    """Return a path object as a string, and any other value unchanged."""
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def validate_choice(parameter: str, value: object, choices: Collection[str]) -> None:
    """Raise `SuiteError` unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise SuiteError(f"`{parameter}`: {value!r} is not a valid value.", hint=format_suggestion(str(value), choices))


def validate_count(parameter: str, value: Any, minimum: int = 0) -> None:
    """Raise `SuiteError` unless `value` is None or an integer of at least `minimum`."""
    if value is not None and not (hasattr(value, "__index__") and value >= minimum):
        raise SuiteError(f"`{parameter}` must be an integer of at least {minimum}, not {value!r}.")
