"""The formats of vendors' keys. Run storage and trace redaction share this table."""

import re
import string
from collections.abc import Iterator
from functools import cache

# The patterns are compiled on first use, which keeps them out of start-up.
_PRIVATE_KEY = r"(?s)-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,9}-----.*?(?:-----END [A-Z ]{1,50}-----|\Z)"
# A key starts at a word boundary, or after an escape sequence such as `\n` or `%20`.
_VENDOR_KEY = r"""(?xa)(?:(?<![A-Za-z0-9_-])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))(?:(?P<prefixed>
        (?:c?sk|pk|rk|xai|pplx|nvapi|glpat|pypi|tvly)-(?=[\w-]{0,80}?(?:[A-Z0-9]|[a-z]{20}))[\w-]{16,}
      | (?:[spr]k_(?:live|test)|whsec|gh[pousr]|github_pat|hf|gsk|r8|npm|shpat|dop_v1|lsv2|pcsk)_
        (?=\w{0,80}?(?:[A-Z0-9]|[a-z]{20}))\w{16,})
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b | AIza[\w-]{30,} | GOCSPX-[\w-]{20,} | ya29\.[\w.-]{20,} | dapi[0-9a-f]{32}
      | key-[0-9a-z]{32} | x(?:ox[a-z]|app)-[\w-]{14,} | SG\.[\w-]{16,}\.[\w-]{16,} | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*
    )"""
# A short prefix followed by only words and small numbers is a slug or an identifier: `pk-warehouse-north-12`.
_SLUG = r"(?:(?:[A-Za-z][a-z]{0,18}+\d{0,4}+|[A-Z]{2,12}+\d{0,4}+|\d{1,8}+[A-Za-z]{0,2}+)(?:[-_]++|$))+"
_KEY_CHARACTERS = (string.ascii_letters + string.digits + "_.-").encode()
_CHARACTER_CLASSES = bytes(ord("k") if byte in _KEY_CHARACTERS else ord(" ") for byte in range(256))
_MIN_KEY_RUN = b"k" * 19


@cache
def _compile_vendor_key() -> re.Pattern[str]:
    return re.compile(_VENDOR_KEY)


def find_key_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end index of each vendor key and PEM private key in `text`.

    This runs on every stored record, so the regex only sees runs of key characters that are long enough.
    """
    if "-----BEGIN" in text:
        yield from (match.span() for match in re.finditer(_PRIVATE_KEY, text))
    classes = text.encode("ascii", "replace").translate(_CHARACTER_CLASSES) + b" "
    end = 0
    while (start := classes.find(_MIN_KEY_RUN, end)) >= 0:
        end = classes.index(b" ", start)
        for match in _compile_vendor_key().finditer(text, start, end):
            if not (match["prefixed"] and re.fullmatch(_SLUG, match[0])):
                yield match.span()
