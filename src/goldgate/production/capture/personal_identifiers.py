"""Finds card numbers, IBANs and national identity numbers in text. `python-stdnum` validates them.

Every repetition is bounded, and a label is only searched for next to a number, which keeps the time linear.
"""

import importlib
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

# Spaces, zero-width characters, dots and dashes, in their ASCII, typographic and full-width forms.
_SEPARATOR = r"[\s._/\-\u00ad\u00b7\u200b-\u200f\u2010-\u2015\u2022\u2060\u2212\u30fb\u30fc\ufeff\uff0d-\uff0f]"
_GAP = rf"{_SEPARATOR}{{0,3}}"
# Card numbers also appear in CSV rows and URL-encoded forms.
_CARD_GAP = rf"(?:{_SEPARATOR}|[,+]){{0,3}}"
# Text often holds JSON, in which a word can follow `\n` directly.
WORD_START = r"(?:(?<![A-Za-z\d])|(?<=\\[nrt]))"
_WORD_END = r"(?![A-Za-z\d])"

_NUMBER = re.compile(rf"\d(?:(?:{_GAP}\d){{5,}}+|\d[A-Za-z]\d{{3}}[A-Za-z])")
"""Six or more digits, or the end of an Italian tax code."""

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_CARD_LENGTH_NUMBER = re.compile(rf"\d(?:{_CARD_GAP}\d){{12,}}+")
_CARD = re.compile(
    rf"""(?:{WORD_START}|(?<=card))(?<!\d\.)(?!\d+\.\d+(?!{_GAP}\d))\d{{4}}{_CARD_GAP}(?:
        \d{{4}}{_CARD_GAP}\d{{4}}{_CARD_GAP}\d{{1,4}}(?P<more>{_GAP}\d{{3}})? | \d{{6}}{_CARD_GAP}\d{{4,5}}
    ){_WORD_END}""",
    re.VERBOSE,
)
_CARD_NETWORKS = re.compile(
    r"4(\d{12}|\d{15}|\d{18})|(5[0-8]|2[2-7]|8[12])\d{14}|3[47]\d{13}|3[0689]\d{12}|(35|6\d)(\d{14}|\d{17})"
)
_IBAN_CHECK_DIGITS = re.compile(rf"\d(?:(?<=[A-Za-z]\d)|(?<=[A-Za-z]{_SEPARATOR}\d))\d")  # far faster to search for
_IBAN_START = re.compile(rf"(?:{WORD_START}|(?<=IBAN))([A-Za-z]{{2}}){_SEPARATOR}?\d\d")
_LABEL_DISTANCE = 90
_MAX_LEADING_LETTERS = 8
_FORMAT_SYMBOLS = {
    "9": rf"(?:{_GAP}\d)",
    "A": rf"(?:{_GAP}[A-Za-z])",
    "C": rf"(?:-?[a-z]|{_GAP}[A-Z]|{_GAP}[a-z](?!\ ?\w))",  # an optional last letter, which is not a word such as "a"
}


class _Scheme(NamedTuple):
    validator: str
    """A module of `stdnum`, or "" if it has none."""
    label: str
    """After this label, the format alone identifies the number."""
    format: str
    """A regex over `_FORMAT_SYMBOLS`."""
    ambiguous_label: str = ""
    """A label that is also an ordinary word. Unless it is in upper case, the number must also be valid."""


_GENERIC_LABEL = r"national (?:id|identity|identification)|tax (?:id|identification)|identity (?:card|number)"
_SCHEMES = (
    _Scheme("", _GENERIC_LABEL, r"(?:[^\W\d_a-z]{1,3}-?(?=\d))?9{6,20}C?"),  # any other country's format
    _Scheme("us.ssn", r"ssn|ss ?\#|social security|soc\.? sec", "999999999"),
    _Scheme("us.itin", r"itin|taxpayer", "999999999", "tin"),
    _Scheme("ca.sin", r"social insurance|assurance sociale", "999999999", "sin|nas"),
    _Scheme("", r"nino|national insurance|ni (?:number|no)", "AA999999C?", "ni"),
    _Scheme("br.cpf", r"cpf", "99999999999"),
    _Scheme("in_.aadhaar", r"aadhaa?r|adhaar|आधार", "999999999999", "uid"),
    _Scheme("es.dni", r"dni|d\.n\.i|nif|documento nacional", "9?9999999C?"),
    _Scheme("es.nie", r"nie|n\.i\.e|nif|dni", "A9999999A"),
    _Scheme("de.idnr", r"steuer ?(?:id|identifikationsnummer)(?:nr)?|identifikationsnummer|id ?nr", "99999999999"),
    _Scheme("fr.nir", r"nir|insee|s[ée]curit[ée] sociale|s[ée]cu", "999999(?:9|A)999999(?:99)?"),
    _Scheme("nl.bsn", r"bsn|burgerservicenummer|sofinummer", "9?99999999"),
    _Scheme("it.codicefiscale", r"codice fiscale", "AAAAAA99A99A999A", "cf"),
    _Scheme("pl.pesel", r"pesel", "99999999999"),
    _Scheme("se.personnummer", r"personnummer", "(?:99)?9999999999"),
    _Scheme("be.nn", r"rijksregisternummer|registre national|niss", "99999999999"),
    _Scheme("ch.ssn", r"ahv|avs", "9999999999999"),
    _Scheme("au.tfn", r"tfn|tax file", "9?99999999"),
    _Scheme("mx.curp", r"curp", "AAAA999999AAAAAA(?:9|A)9"),
    _Scheme("cn.ric", r"身份证|resident id", "99999999999999999(?:9|A)"),
    _Scheme("jp.in_", r"マイナンバー|個人番号", "999999999999"),
    _Scheme("kr.rrn", r"rrn|주민등록번호", "9999999999999"),
    _Scheme("", r"nric", "A9999999A"),
)
# Between a label and its number: a few words, but no currency sign, placeholder or end of a sentence, and no digit
# except in a form's name (W-2) or a short number before a word.
_LABEL_GAP = re.compile(
    r"(?:\b[Ww]-?\d(?![\w.-])|(?<!\d)\d{1,4}(?=\ [a-z]{2})|(?![.!;]\s+[A-Z][a-z]{2})[^\d$€£\[\]]|\[(?=[\"\d])){0,50}"
)
_OTHER_LABEL = re.compile(
    r"\b(?:order|invoice|ticket|ref|reference|tracking|serial|sku|part|amount|total|phone|call)"
    r"(?:s|id|no|nr|num|number)?(?![a-z])",
    re.IGNORECASE,
)
# In "SSN on the invoice is ...", the other label only qualifies the first.
_QUALIFIER = re.compile(r" (?:for|from|in|of|on) (?:the|this|that|my|our) \w+(?: is| was|:)\W*", re.IGNORECASE)
_DATE = re.compile(r"\d{4}([-./])\d\d\1\d\d|\d\d([-./])\d\d\2\d{4}")
_LIST_SEPARATOR = re.compile(r"""["']?(?:,|,?\ and|,?\ or)\ ?["']?""")
# These two formats are specific enough to need no label, if the number is valid.
_UNLABELLED_FORMATS = {"us.ssn": re.compile(r"\d{3}-\d\d-\d{4}"), "br.cpf": re.compile(r"\d{3}\.\d{3}\.\d{3}-\d\d")}


def _normalize_number(number: str) -> str:
    """Return `number` in upper case, with ASCII digits and without separators."""
    return "".join(
        str(unicodedata.decimal(character, character)) for character in number if character.isalnum()
    ).upper()


def _is_valid(validator: str, number: str) -> bool:
    return bool(validator and importlib.import_module(f"stdnum.{validator}").is_valid(_normalize_number(number)))


def _is_inside_uuid(text: str, index: int) -> bool:
    candidates = _UUID.finditer(text, max(index - 35, 0), index + 36)
    return any(uuid.start() <= index < uuid.end() for uuid in candidates)


def _get_preceding_text(text: str, index: int, length: int) -> str:
    return text[max(index - length, 0) : index]


def find_card_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the spans of numbers with a card network's prefix and length that pass Luhn's check."""
    for number in _CARD_LENGTH_NUMBER.finditer(text):
        yield from _find_card_spans_in_number(text, number.start(), number.end() + 1)


def _find_card_spans_in_number(text: str, index: int, end_index: int) -> Iterator[tuple[int, int]]:
    while match := _CARD.search(text, index, end_index):
        start = match.start()
        index = start + 1  # the number may begin at the next group
        ends = [match.end()]
        if match["more"] and not match["more"].isdigit():  # three more digits may be the security code
            ends.append(match.start("more"))
        for end in ends:
            number = _normalize_number(text[start:end])
            if _CARD_NETWORKS.fullmatch(number) and _is_valid("luhn", number) and not _is_inside_uuid(text, start):
                yield start, end
                index = end
                break


@lru_cache(1024)
def _compile_account_format(country: str) -> re.Pattern[str] | None:
    """Return the pattern for what follows the check digits in an IBAN of `country`."""
    from stdnum import numdb

    structure = numdb.get("iban").info(country)[0][1].get("bban", "")
    classes = {"n": r"\d", "a": "[A-Za-z]", "c": r"[A-Za-z\d]"}
    parts = [f"(?:{_GAP}{classes[kind]}){{{length}}}" for length, kind in re.findall(r"(\d+)!([nac])", structure)]
    return re.compile("".join(parts) + _WORD_END) if parts else None


def find_iban_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the spans of IBANs in their country's format that are valid or follow the label `IBAN`."""
    for digits in _IBAN_CHECK_DIGITS.finditer(text):
        match = _IBAN_START.search(text, max(digits.start() - 3, 0), digits.end())
        if not match:
            continue
        account_format = _compile_account_format(match[1].upper())
        account = account_format.match(text, match.end()) if account_format else None
        if account:
            from stdnum import iban

            start, end = match.start(), account.end()
            is_labelled = "iban" in _get_preceding_text(text, start, 30).lower()
            is_valid = iban.is_valid(_normalize_number(text[start:end]), check_country=False)
            if (is_labelled or is_valid) and not _is_inside_uuid(text, start):
                yield start, end


@lru_cache
def _compile_format(template: str) -> re.Pattern[str]:
    pattern = re.sub("[9AC]", lambda symbol: _FORMAT_SYMBOLS[symbol[0]], template)
    return re.compile(rf"(?=[^\W_]){pattern}{_WORD_END}(?![.,/-]\d)")


@lru_cache(1024)
def _compile_label(pattern: str) -> re.Pattern[str]:
    """Match `pattern` as a word, also as a part of a snake-case or camel-case name."""
    words = pattern.replace(" ?", " ").replace(" ", r"[\s_\-\u2010-\u2015]?")
    start = r"(?:(?<![A-Za-z])|(?<=\\[nrt])|(?<=[a-z])(?=[A-Z]))"
    end = r"(?![a-z\]])(?!(?<=[A-Z])[A-Z](?![a-z]))"
    return re.compile(rf"{start}(?i:{words})(?:s|(?i:number|nummer|no|nr))?{end}")


_ANY_LABEL = "|".join(label for scheme in _SCHEMES for label in (scheme.label, scheme.ambiguous_label) if label)


@lru_cache(1024)
def _get_schemes(label: str) -> list[tuple[_Scheme, bool]]:
    """Return the schemes that `label` can name, each with whether a number must be valid to count."""
    schemes = []
    for scheme in _SCHEMES:
        if _compile_label(f"{scheme.label}|{_GENERIC_LABEL}").fullmatch(label):
            schemes.append((scheme, False))
        elif scheme.ambiguous_label and _compile_label(scheme.ambiguous_label).fullmatch(label):
            schemes.append((scheme, not label.isupper()))
    return schemes


def _match_number(text: str, start: int, label: str) -> int | None:
    """Return the end index of the longest identity number at `start` that `label` can name."""
    ends = []
    for scheme, must_be_valid in _get_schemes(label):
        match = _compile_format(scheme.format).match(text, start)
        if match and not _DATE.fullmatch(match[0]) and (not must_be_valid or _is_valid(scheme.validator, match[0])):
            ends.append(match.end())
    return max(ends) if ends and not _is_inside_uuid(text, start) else None


def _find_labelled_spans(text: str, label: re.Match[str]) -> Iterator[tuple[int, int]]:
    """Yield the span of the number after `label`, and of each further one in a list."""
    gap = _LABEL_GAP.match(text, label.end())
    assert gap
    if _OTHER_LABEL.search(gap[0]) and not _QUALIFIER.fullmatch(gap[0]):
        return
    for start in range(max(label.end(), gap.end() - _MAX_LEADING_LETTERS), gap.end() + 1):
        if start > label.end() and text[start - 1].isascii() and text[start - 1].isalpha():
            continue
        while end := _match_number(text, start, label[0]):
            yield start, end
            separator = _LIST_SEPARATOR.match(text, end)
            if not separator:
                return
            start = separator.end()


def find_national_id_spans(text: str) -> Iterator[tuple[int, int]]:
    searched_end = 0
    for number in _NUMBER.finditer(text):
        window_start = max(number.start() - _LABEL_DISTANCE, searched_end)
        for label in _compile_label(_ANY_LABEL).finditer(text, window_start, number.start()):
            yield from _find_labelled_spans(text, label)
        searched_end = number.start()
        for validator, pattern in _UNLABELLED_FORMATS.items():
            if pattern.fullmatch(number[0]) and _is_valid(validator, number[0]):
                preceding = _get_preceding_text(text, number.start(), 30)
                if not _OTHER_LABEL.search(preceding) and not re.search(r"[\w#-]\Z", preceding, re.ASCII):
                    yield number.span()


@lru_cache(4096)
def find_national_id_label(field: str) -> str | None:
    """Return the label in a field name such as `customer_ssn`, in upper case if it is the whole name."""
    label = _compile_label(_ANY_LABEL).search(field)
    if not label or _OTHER_LABEL.search(field[label.end() :].replace("_", " ")):
        return None
    is_whole_name = re.fullmatch(r"[ _-]?(number|no)?", field[label.end() :], re.IGNORECASE) and not label.start()
    return label[0].upper() if is_whole_name and label[0] != "uid" else label[0]


def is_national_id(value: str | int, label: str) -> bool:
    """Return whether `value` is a number that `label` can name. An integer may have lost its leading zeros."""
    text = str(value).strip()
    candidates = [text, f"0{text}", f"00{text}"] if isinstance(value, int) else [text]
    return any(_match_number(candidate, 0, label) == len(candidate) for candidate in candidates)
