"""JSON in which no object gives one key two values. Ordinary decoders silently keep the last."""

import json
from typing import Any

from goldgate.core.values import parse_json


def _build_object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(members)
    if any(result[key] != value for key, value in members):
        raise ValueError("a key has two different values")
    return result


def parse_unambiguous_json(text: str, default: Any = None) -> Any:
    """Return the decoded `text`, or `default` if it is not strict JSON or has conflicting duplicate keys."""
    try:
        value = parse_json(text)
        json.loads(text, object_pairs_hook=_build_object)
    except ValueError:
        return default
    return value
