"""Word segmentation for every script, including those written without spaces."""

import re
import unicodedata
from functools import cache
from itertools import pairwise
from typing import Any

_LETTER = r"[\p{L}\p{Nl}]"
_IDEOGRAPH = rf"[{_LETTER}&&[\p{{scx=Han}}\p{{scx=Hiragana}}\p{{scx=Katakana}}]]"
_UNSPACED_LETTER = rf"[{_LETTER}&&[\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}]]"
COMBINING_MARK = r"[\p{Mn}\p{Mc}--\p{Variation_Selector}]"
_UNSPACED_RUN = rf"(?P<ideograph>{_IDEOGRAPH}\p{{M}}*)|(?:{_UNSPACED_LETTER}\p{{M}}*)+"
_WORD = rf"[\p{{L}}\p{{Nd}}][\p{{L}}\p{{Nd}}{COMBINING_MARK}]*"
_ASCII_WORD = re.compile("[a-z0-9]+")


@cache
def compile_unicode_pattern(pattern: str) -> Any:
    """Compile a pattern with Unicode properties and set operations. ASCII text never loads the library."""
    import regex

    return regex.compile(pattern, regex.VERSION1)


def _split_unspaced_run(match: Any) -> str:
    """Return a run of a script without spaces as tokens between spaces.

    A Chinese or Japanese character is one token. Thai, Lao, Khmer and Burmese become overlapping pairs of letters,
    because any two texts in one of those alphabets share most single letters.
    """
    if match["ideograph"]:
        return f" {match[0]} "
    clusters = compile_unicode_pattern(r".\p{M}*").findall(match[0])
    tokens = [first + second for first, second in pairwise(clusters)] or clusters
    return f" {' '.join(tokens)} "


def split_words(text: str) -> list[str]:
    """Return the case-folded runs of letters, digits and combining marks in `text`."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    normalized = unicodedata.normalize("NFC", text.casefold())
    segmented = compile_unicode_pattern(_UNSPACED_RUN).sub(_split_unspaced_run, normalized)
    return list(compile_unicode_pattern(_WORD).findall(segmented))
