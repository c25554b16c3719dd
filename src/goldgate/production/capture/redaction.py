"""Removes emails, phone numbers, card numbers, IBANs, national ids and keys from what is about to be stored.

Each pattern starts only at the edge of a word or repeats a bounded number of times, which keeps the time linear.
"""

import os
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from goldgate.core.hashing import compute_hash
from goldgate.core.key_shapes import find_key_spans
from goldgate.core.secrets import MASK, Secrets, is_secret_name
from goldgate.core.substring_index import replace_spans
from goldgate.production.capture.personal_identifiers import (
    WORD_START,
    find_card_spans,
    find_iban_spans,
    find_national_id_label,
    find_national_id_spans,
    is_national_id,
)

EMAIL = "[email]"
PHONE = "[phone]"
CARD = "[card]"
KEY = "[key]"
IBAN = "[iban]"
NATIONAL_ID = "[national-id]"
PLACEHOLDER = re.compile("|".join(map(re.escape, (EMAIL, PHONE, CARD, IBAN, NATIONAL_ID, KEY, MASK))))

_GAP = r"[ .\-\u00a0\u202f\u2010-\u2015]"

# Chinese and Japanese put no space before an address, so their letters are part of one only right before the @.
_LOCAL_PART = r"[A-Za-z0-9_\u00c0-\u052f.%+-]"
_EMAILS = re.compile(
    rf"""(?: (?<!{_LOCAL_PART})(?:{_LOCAL_PART}{{1,64}}')?{_LOCAL_PART}+ | (?<!\w)\w+(?<!{_LOCAL_PART}) )
    (?:@|%40|\uff20|\\u0040)
    (?!\dx\.(?:png|jpe?g|webp|gif|svg)\b) (?:[\w-]{{1,63}}\.){{1,8}} (?:[A-Za-z]{{2,24}}|[^\W\d_]{{2,24}})""",
    re.VERBOSE,
)
_LABELLED_KEYS = re.compile(
    r"""(
        (?: (?:api|access|secret|private|account|subscription)[ _-]?key | secret | token | passw(?:or)?d | pwd
            | passphrase | [?&](?:key|sig|signature) | key(?=\W{1,4}(?:is\ )?[\w+/-]{20}) )
        (?: \\?["']?\ {0,3}[:=]\ {0,3} | \ is:?\ ) \\?["']?
      | \b(?:bearer|authorization\\?["']?:\ ?\\?["']?(?:basic|token))\x20
      | hooks\.slack\.com/services/
    ) ([^\s"'\\,;&<>()\[\]{}]{6,})""",
    re.VERBOSE | re.IGNORECASE,
)
_URL_PASSWORDS = re.compile(r"(://[^/\s:@]{0,200}:)[^/\s]{1,200}@")
_PHONES = re.compile(
    rf"""{WORD_START}(?<![\d$€£#][.,/-])(?<![$€£#])(?:
        (?:\+|00(?=[1-9]\d{{0,2}}\ ))[1-9]\d{{0,2}}{_GAP}?(?:\(\d{{1,4}}\){_GAP}?)?\d(?:{_GAP}?\d){{5,12}}
      | (?:1{_GAP}?)?\(\d{{2,5}}\){_GAP}?\d{{3,5}}{_GAP}?\d{{3,4}}
      | (?:1{_GAP})?[2-9]\d\d{_GAP}\d{{3}}{_GAP}\d{{4}}
      | \d{{3}}(?P<gap>[.-])\d{{3}}(?P=gap)\d{{4}}
      | (?<![_/=-])1?[2-9]\d\d[2-9]\d{{6}}
      | 0[1-9]\d{{0,3}}[ /-]\d{{3,4}}[ -]?\d{{3,4}}
      | 0[1-9](?:{_GAP}\d\d){{4}}
    )(?![0-9]|[A-WYZa-wyz]|[.,/-]\d)""",
    re.VERBOSE,
)
_PHONE_WORDS = r"(?:phone|mobile|\bcell|\btel\b|\bfax|whatsapp|\bcall|\btext\ me|\breach\ me|\bsms|\bmy\ number)"
_LABELLED_PHONES = re.compile(
    rf"({_PHONE_WORDS}(?:[ _-]?(?:number|no|me|us|him|her|them|back|is|at|on)\b){{0,4}}[\s:=.#\"'\\]{{1,6}})"
    rf"(?!\d{{4}}-\d\d-\d\d|\d\d?[.-]\d\d?[.-]\d{{4}}|\d+\.\d+(?![.\d]))\d(?:{_GAP}?\d){{6,14}}(?!\d)",
    re.IGNORECASE,
)
_PHONE_FIELD = re.compile(r"phone|mobile|msisdn|whatsapp|(?<![a-z])(tel|cell|fax)(?![a-z])", re.IGNORECASE)
_ID_LABEL = re.compile(
    r"(id|order|invoice|ticket|account|ref(erence)?|tracking|serial|sku|isbn|amount|total|bytes)s?"
    r"([ _]?(number|no|is|of))*[\W_]{0,4}$",
    re.IGNORECASE,
)
_DIGITS = re.compile(r"\d(?:(?:[\W_\u30fc]{0,3}\d){5}|\d[A-Za-z]\d{3}[A-Za-z])")  # in every number to redact
_KEY_WORDS = ("key", "secret", "token", "pass", "pwd", "bearer", "authorization", "sig", "hooks.slack")
_DIGITS_TO_LETTERS = str.maketrans("0123456789", "ghijklmnop")  # a hash's digits could match a pattern
_CERTAIN_SECRET_NAME = re.compile(r"passw|pwd|secret|api.?key|authorization|cookie", re.IGNORECASE)
_ANY_TEXT = re.compile(r"(?s).*")
_KEY_LIKE_TEXT = re.compile(r"(?=\D*\d)\S{16,}")
# The keys of a name-value pair, such as {"name": "Authorization", "value": "..."}.
_NAME_KEYS = ("name", "key", "header", "Name", "Key")
_VALUE_KEYS = frozenset({"value", "values", "number", "Value"})
_MAX_NAME_LENGTH = 64
_PLAIN_ID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|(?:[a-z]{1,12}[-_]?)?\d{0,10}")


def _mask_phone(match: re.Match[str]) -> str:
    """Return the replacement for `match`. A signed amount (+1234567.89) or a labelled order number is kept."""
    number = match[0]
    if number.isdigit() and _ID_LABEL.search(match.string[max(match.start() - 30, 0) : match.start()]):
        return number
    is_too_short = sum(map(str.isdigit, number)) < (8 if number[0] == "+" else 9)
    return number if is_too_short or re.fullmatch(r"\+\d{4,}\.\d+", number) else PHONE


def _mask_labelled_key(match: re.Match[str]) -> str:
    """Return the replacement for `match`. An ordinary word, as in "the token is expired", is kept."""
    label = match[1]
    value = match[2].rstrip(".")
    is_password = "pass" in label.lower() and " is" not in label
    is_word = len(value) < 20 and value.replace("-", "").isalpha() and value[1:].islower()
    is_plain_number = value.isdigit() and "pass" not in label.lower()
    return match[0] if (is_word or is_plain_number) and not is_password else label + KEY


@lru_cache(4096)
def _get_secret_pattern(field: str) -> re.Pattern[str]:
    """Return the pattern of the values to redact under the secret name `field`.

    A field named `key` or `pass` often holds a plain value such as `PROJ-12`, so its value must look like a key.
    """
    return _ANY_TEXT if _CERTAIN_SECRET_NAME.search(field) else _KEY_LIKE_TEXT


def _select_secret_field(secret_field: str, name: str) -> str:
    """Return the stricter of the inherited `secret_field` and `name`, or "" if neither is a secret's name."""
    if len(name) > _MAX_NAME_LENGTH or not _is_secret_field(name):
        return secret_field
    return secret_field if secret_field and _get_secret_pattern(secret_field) is _ANY_TEXT else name


@lru_cache(4096)
def _is_secret_field(name: str) -> bool:
    """Return whether `name` is the name of a secret, as opposed to a sentence that mentions one."""
    return name.count(" ") <= 2 and is_secret_name(name)


@lru_cache(4096)
def _get_field_rule(field: str) -> tuple[re.Pattern[str] | None, str | None]:
    """Return the pattern of the values that the name `field` identifies, and their mask (None to keep an id)."""
    if is_secret_name(field):
        return _get_secret_pattern(field), KEY
    if _PHONE_FIELD.search(field):
        return re.compile(r"\W{0,2}(\d\W{0,3}){7,15}"), PHONE
    return re.compile(r"\d{1,12}") if _ID_LABEL.search(field[-30:]) else None, None


def _compile_custom_pattern(pattern: str) -> Callable[[str], str]:
    """Return a function that masks the matches of a user's `pattern`.

    A pattern can take exponential time, so the entire text is masked after a timeout of one second.
    """
    import regex

    compiled = regex.compile(pattern)

    def redact(text: str) -> str:
        try:
            return str(compiled.sub(MASK, text, timeout=1))
        except TimeoutError:
            return MASK

    return redact


class Redactor:
    """Redacts personal data, keys and the values of secret environment variables. Redaction is idempotent."""

    def __init__(self, patterns: Sequence[str] = ()) -> None:
        self._custom_redactors = list(map(_compile_custom_pattern, patterns))
        self._secrets = Secrets()
        self._secrets.add_environment(os.environ)
        self.redact_label = lru_cache(4096)(self.redact_name)
        """A cached `redact_name`, for names that repeat."""

    def redact_text(self, text: str) -> str:
        """Return the redacted `text`. A fast test precedes each pattern, since most text matches none."""
        text = self._secrets.scrub_registered(text)
        for redact in self._custom_redactors:
            text = redact(text)
        if "://" in text:
            text = _URL_PASSWORDS.sub(rf"\1{KEY}@", text)
        if "@" in text or "%40" in text or "\uff20" in text or "\\u0040" in text:
            text = _EMAILS.sub(EMAIL, text)
        text = replace_spans(text, find_key_spans(text), KEY)
        if any(map(text.lower().__contains__, _KEY_WORDS)):
            text = _LABELLED_KEYS.sub(_mask_labelled_key, text)
        if not _DIGITS.search(text):
            return text
        text = replace_spans(text, find_iban_spans(text), IBAN)
        text = replace_spans(text, find_national_id_spans(text), NATIONAL_ID)
        text = replace_spans(text, find_card_spans(text), CARD)
        return _LABELLED_PHONES.sub(rf"\1{PHONE}", _PHONES.sub(_mask_phone, text))

    def redact_value(self, value: Any, field: str = "", secret_field: str = "") -> Any:
        """Return the redacted copy of a JSON value.

        The name of its `field` can mark it as a key, a phone number or a national id. `secret_field` is the name of
        an enclosing field, or of a name-value pair, that holds a secret.
        """
        if isinstance(value, dict):
            return self._redact_mapping(value, field, _select_secret_field(secret_field, field))
        if isinstance(value, list | tuple):
            if len(value) == 2 and isinstance(value[0], str):  # possibly a name-value pair
                pair_field = _select_secret_field(secret_field, value[0])
                return [
                    self.redact_value(value[0], field, secret_field),
                    self.redact_value(value[1], field, pair_field),
                ]
            return [self.redact_value(item, field, secret_field) for item in value]
        # A data frame with a missing value stores the integers of that column as floats.
        scalar = int(value) if type(value) is float and value.is_integer() else value
        if type(scalar) is not int and not isinstance(scalar, str):
            return value
        text = str(scalar)
        if (field or secret_field) and len(text) >= 4 and not PLACEHOLDER.fullmatch(text):
            if secret_field and _get_secret_pattern(secret_field).fullmatch(text):
                return KEY
            label = find_national_id_label(field)
            if label and is_national_id(scalar, label):
                return NATIONAL_ID
            if "iban" in field.lower() and any(find_iban_spans(f"IBAN {text}")):
                return IBAN
            pattern, mask = _get_field_rule(field)
            if pattern and pattern.fullmatch(text):
                return mask or value
        redacted = replace_spans(text, find_card_spans(text), CARD) if type(value) is float else self.redact_text(text)
        return value if redacted == text else redacted

    def _redact_mapping(self, mapping: dict[Any, Any], field: str, secret_field: str) -> dict[str, Any]:
        redacted = {}
        for key, item in mapping.items():
            item_field = str(key)
            item_secret_field = secret_field
            if key in _VALUE_KEYS:
                pair_name = next((mapping[name] for name in _NAME_KEYS if isinstance(mapping.get(name), str)), "")
                item_secret_field = _select_secret_field(secret_field, pair_name)
                item_field = next(filter(find_national_id_label, (field, pair_name[:_MAX_NAME_LENGTH])), item_field)
            redacted[self.redact_label(str(key))] = self.redact_value(item, item_field, item_secret_field)
        return redacted

    def redact_name(self, name: str) -> str:
        """Return the redacted id or label. If it changes, a hash is appended to keep distinct names distinct."""
        if not self._custom_redactors and _PLAIN_ID.fullmatch(name):
            return name
        valid_name = name.encode(errors="replace").decode()
        redacted = self.redact_text(valid_name)
        if redacted == valid_name:
            return valid_name
        return f"{redacted}~{compute_hash(valid_name).translate(_DIGITS_TO_LETTERS)}"
