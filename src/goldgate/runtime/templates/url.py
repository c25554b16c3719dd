"""Percent-encoding of the values that a URL template prints."""

from typing import Any
from urllib.parse import quote

from goldgate.core.values import map_leaves


class UrlEncodedText(str):
    """Percent-encoded text, which the `urlencode` filter does not encode again."""


def url_encode_value(value: Any) -> Any:
    """Return `value` with its strings percent-encoded, so that it cannot add a host, path segment or parameter."""

    def encode_leaf(leaf: Any) -> Any:
        if not isinstance(leaf, str):
            return leaf
        return UrlEncodedText(leaf.replace(".", "%2E") if leaf in (".", "..") else quote(leaf, safe=""))

    return map_leaves(value, encode_leaf)
