"""Type aliases for the JSON that Google's APIs exchange."""

from typing import Any

type JsonObject = dict[str, Any]
