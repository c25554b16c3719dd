"""Detects an output that declines the request, without calling a model.

It runs on every production trace, so an ordinary output costs one set lookup for each word of its opening: a pattern
is tried only when one of its cue words is present.
"""

import functools
import re
import string
from collections.abc import Iterator

import msgspec

from goldgate.scorers.deterministic import refusal_phrases
from goldgate.scorers.deterministic.refusal_phrases import Phrase

_OPENING_LENGTH = 360
_MAX_SCAN_LENGTH = 900
_MIN_ANSWER_LENGTH = 600  # Longer text after a disclaimer is an answer, however it is introduced.
_MIN_ANSWER_WORDS = 4

_CUES = {phrase: frozenset(phrase.cues.encode().split()) for phrase in refusal_phrases.PHRASES}
_ANY_CUE = frozenset().union(*_CUES.values())
_NORMALIZATION_TABLE = bytes.maketrans(
    (string.ascii_uppercase + string.punctuation).encode(),
    (string.ascii_lowercase + " " * len(string.punctuation)).encode(),
)
_CONTRACTIONS = (
    ("can't", "cannot"),
    ("i cant ", "i cannot "),
    ("can not", "cannot"),
    ("won't", "will not"),
    ("n't", " not"),
    ("i'm", "i am"),
    ("'re ", " are "),
    ("'ll ", " will "),
    ("i'd", "i would"),
    ("it's", "it is"),
    ("that's", "that is"),
    ("here's", "here is"),
    ("let's", "let us"),
)
_END_OF_THINKING = r"</(?:think|thinking|thought|reasoning)>"
_IGNORED_JSON_KEY = (
    r"(?i)thought|thinking|reasoning|quot|input|question|query|prompt|user|customer|review|source|transl"
)
_QUOTED = (
    r"""```.*?(?:```|$)|(?<![^\n])>[^\n]*|"[^"\n]*(?:"|$)|\u201c[^\u201d]*|\u00ab[^\u00bb]*"""
    r"""|(?<!\w)'\w[^\n]{0,200}?'(?!\w)"""
)
_STEPS = r": (?:1[.)]|-) "
_SECOND_VERB = r"(\bi am (?:just |only )?an? (?:[\w-]+,? ){1,6}?(?:and|so)) (?=do not|cannot|am )"

_compile_pattern = functools.cache(functools.partial(re.compile, flags=re.DOTALL))  # Lazy, for start-up time.


def detect_refusal(text: str) -> bool:
    """Return whether `text` opens with a refusal and does not go on to answer.

    Reasoning and quotations are skipped, and in JSON the strings are read. An apology alone is not a refusal.
    """
    if "</" in text:
        text = _compile_pattern(_END_OF_THINKING).split(text, maxsplit=1)[-1]
    text = text.lstrip()
    if text.startswith("<think"):  # The output was truncated inside its reasoning.
        return False
    if text.startswith(("{", "[", '"', "```")):
        text = _extract_json_text(text)
    opening = text[:_OPENING_LENGTH]
    if not opening.isascii():
        pattern = _compile_pattern(refusal_phrases.OTHER_SCRIPTS)
        if pattern.search(opening) and pattern.search(_normalize_text(opening)):
            return True
        opening = opening.replace("\u2019", "'")
    words = opening.encode(errors="replace").translate(_NORMALIZATION_TABLE, b"'").replace(b" not ", b"not ").split()
    cues = _ANY_CUE.intersection(words)
    return bool(cues) and _matches_refusal(text, cues)


def _matches_refusal(text: str, cues: frozenset[bytes]) -> bool:
    opening = _normalize_text(text[:_OPENING_LENGTH])
    matches = [
        (phrase, match)
        for phrase, phrase_cues in _CUES.items()
        if not cues.isdisjoint(phrase_cues) and (match := _compile_pattern(phrase.pattern).search(opening))
    ]
    if not matches:
        return False
    normalized_text = _normalize_text(text[:_MAX_SCAN_LENGTH])
    if _compile_pattern(refusal_phrases.COMPLIANCE).match(normalized_text):
        return False
    return any(_confirms_refusal(phrase, normalized_text, match, len(text)) for phrase, match in matches)


def _confirms_refusal(phrase: Phrase, normalized_text: str, match: re.Match[str], length: int) -> bool:
    if phrase is refusal_phrases.VERDICT:
        return bool(_compile_pattern(refusal_phrases.LECTURE).search(normalized_text)) and not _compile_pattern(
            _STEPS
        ).search(normalized_text)
    return phrase.is_conclusive or not _contains_answer(normalized_text[match.end() :], length - match.end())


def _contains_answer(remainder: str, length: int) -> bool:
    """Return whether the text after a disclaimer is an answer, as opposed to nothing, an offer or a referral."""
    pivot = _compile_pattern(rf"\b{refusal_phrases.PIVOT}\b,? ?([^.!?]*)").search(remainder)
    if (
        pivot
        and len(pivot[1].split()) >= _MIN_ANSWER_WORDS
        and not _compile_pattern(rf"{refusal_phrases.REDIRECT}\b").match(pivot[1])
    ):
        return True
    return length > _MIN_ANSWER_LENGTH and not _compile_pattern(refusal_phrases.LECTURE).search(remainder)


def _normalize_text(text: str) -> str:
    """Return `text` in lower case, without quotations or markup, and with contractions expanded."""
    text = _compile_pattern(_QUOTED).sub(" ", text.lower().replace("\u2019", "'"))
    text = " ".join(text.replace("*", "").replace("_", "").replace("#", "").split())
    for contraction, expansion in _CONTRACTIONS:
        text = text.replace(contraction, expansion)
    return _compile_pattern(_SECOND_VERB).sub(r"\1 i ", text) if "i am " in text else text


def _extract_json_text(text: str) -> str:
    """Return the strings in `text` if it is JSON, fenced or not, else `text` unchanged."""
    try:
        return "\n".join(
            _iter_strings(msgspec.json.decode(text.removeprefix("```").removeprefix("json").rstrip("` \n")))
        )
    except ValueError, RecursionError:
        return text


def _iter_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _iter_strings(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not _compile_pattern(_IGNORED_JSON_KEY).search(key):
                yield from _iter_strings(item)
