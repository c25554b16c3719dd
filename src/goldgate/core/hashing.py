"""Content hashes. They are stored and compared across runs, so their definition is part of the format."""

from hashlib import sha256
from typing import Any

import msgspec

_encode_canonical_json = msgspec.json.Encoder(order="sorted").encode


def compute_hash(*parts: Any) -> str:
    """Return the first 64 bits of the SHA-256 of `parts` as JSON with sorted keys, in hex."""
    return sha256(_encode_canonical_json(parts)).hexdigest()[:16]


def compute_cache_key(scope: bytes, request: bytes, repeat: int) -> bytes:
    """Return the cache key of `request` for the provider configuration `scope` and the index `repeat`."""
    return sha256(b"%b\0%d\0%b" % (scope, repeat, request)).digest()
