"""Classification of names and values as credentials, and extraction of their secret parts."""

import base64
import contextlib
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal
from urllib.parse import unquote

type Sensitivity = Literal["ordinary", "ambiguous", "credential"]
"""What a name says about its value. Under an `ambiguous` name, such as `key`, the value's format decides."""

URL_PASSWORD = re.compile(r"(?<=://)([^/\s:@]*:)?([^/\s@]+)@")
URL_PARAMETER = re.compile(r"(?<=[?&])([\w.-]+)=([^&#\s]+)")

_SECRET_NAME = re.compile(
    r"(^|_)((api|access|secret|private)?key|(access|auth)?token|secret|passw(or)?d|pwd|pass(phrase)?|credentials?"
    r"|auth(orization)?|cookie|sig(nature)?|dsn|pat)(_\d+)?$"
)
_CREDENTIAL_TERM = (
    r"((api|access|secret|private|subscription|auth|signing|encryption|account)_?key"
    r"|(api|access|auth|oauth|bearer|refresh|session|id|user|security|csrf|xsrf)_?token"
    r"|(api|app|client|shared|signing|webhook|jwt)_?secret|[a-z]*(passw(or)?d|passphrase|apikey))"
)
# Trailing words that select one of several credentials, as in `api_key_prod` and `password_confirmation`.
_QUALIFIERS = re.compile(
    r"(_(v_)?\d+|_(prod(uction)?|dev(elopment)?|stag(e|ing)|test|qa|live|sandbox|local|old|new|current|previous"
    r"|primary|secondary|backup|admin|confirm(ation)?|repeat|again|value|raw|plain(text)?|hash|b(ase)?_64))+$"
)
_CREDENTIAL_NAME = re.compile(rf"(^|_)({_CREDENTIAL_TERM}|api_?keys|passwords|authorization|cookie)$")
_AMBIGUOUS_NAME = re.compile(
    r"(^|_)(jwt|bearer|authentication|auth_header|cookies|secrets|[a-z]+(token|secret))$"
    rf"|(^|_){_CREDENTIAL_TERM}(s$|_)"
)
_ORDINARY_NAME = re.compile(
    r"^(is|has|needs|requires|uses?)_"
    r"|(^|_)(answer|cache|foreign|idempotency|issue|object|partition|primary|public|routing|sort)_key$"
    r"|(^|_)(bos|eos|pad|unk|stop|page|continuation)_token$|(^|_)(function|method|type)_signature$"
    r"|(^|_)(prior|pre|work|payment|return|travel)_authorization$"
    r"|_(names?|ids?|env|envar|var|file|path|url|uri|endpoint|type|label|prefix|pattern|regex|format|policy|hint|at)$"
)
_MAX_WORD_LENGTH = 14
_NAME_BOUNDARY = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=[A-Za-z])(?=\d)|[-. ]")
_LABEL_KEYWORDS = "pass", "pwd", "key", "token", "secret", "authorization", "cookie"

# Most runs never use these patterns, so `re` compiles them on first use.
_CREDENTIAL_MAP_NAME = r"(^|_)(api_?keys|passwords|secrets|credentials)$"
_HEADER_OR_NOUN_NAME = r"(^|_)(authorization|cookie)$"
_AUTH_SCHEME = r"(?i)^(Bearer|Basic|Token|Api-?Key|Key|JWT|OAuth|Bot) +"
_SESSION_COOKIE = r"(?i)sess|sid|auth|token|jwt"
_TOKEN_FORMAT = r"[^\s()<>\[\]{}]{10,}"
_BRACKETED_TOKEN_FORMAT = r"(?=.*\d)\w\S{8,}[^\s)>\]};]"
_ORDINARY_FORMAT = (
    r"[A-Z]{2,10}-\d{1,6}"  # an issue key
    r"|\d{4}-\d\d-\d\d(T[\d:.+Z-]+)?"
    r"|[\w./-]+\.[a-z]{2,4}"  # a file or host name
    r"|https?://\S+"
    r"|[A-Z]?[a-z]{2,24}([A-Z][a-z]{2,14}){0,5}"  # a word, or an identifier in camel case
    r"|[\d.,:/-]{1,19}"
)
_JOINED_WORDS = r"[A-Za-z]{1,14}([_./-]([A-Za-z]{1,14}|v?\d{1,4}))+"
_PLACEHOLDER_VALUE = (
    r"(?i)dummy|none|null|empty|test|fake|unused|ollama|lm-studio|not[-_ ]?needed|placeholder|anything|changeme"
    r"|password|postgres|disabled|required|optional|undefined|anonymous"
)
_LABEL = r"""(?<![\w-])([\w-]{3,60}+)\\?["']?[ \t]*+[:=][ \t]*+\\?["']?"""
_LABELLED_VALUE = r"""(?i)(?:(?:Bearer|Basic|Token) +)?[^\s"'\\;,&]{0,8000}"""
_LABELLED_COOKIES = r"[^\s;]{0,8000}(?:; ?[\w.-]+=[^\s;]{0,8000}){0,100}"
_CONNECTION_STRING_PASSWORD = r"""(?i)(?:(?<=;)|^(?=[^;\n]+;[\w ]+=))[ ]?(?:password|pwd)=["'{]?([^;\n"'}]+)"""
_HEADER_VALUE = r"(?i:bearer|basic|token|api-?key|jwt) +\S+$|[\w.-]+=\S|\S+ [\w-]+="
_LETTERS_AND_DIGITS = r"(?=.*\d)(?=.*[A-Za-z])[^()<>\[\]{}]{8,}"


def _to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name).lower()


def is_secret_name(name: str) -> bool:
    """Return whether a configuration value under `name` is masked. Provider fingerprints depend on this rule."""
    return bool(_SECRET_NAME.search(_to_snake_case(name)))


@lru_cache(4096)
def _normalize_name(name: str) -> str:
    """Return `name` in snake case without trailing qualifiers: `DBPassword2` gives `db_password`."""
    return _QUALIFIERS.sub("", _NAME_BOUNDARY.sub("_", name).lower())


@lru_cache(4096)
def classify_name(name: str) -> Sensitivity:
    """Return what `name` alone implies about its value."""
    # Splitting at acronyms is wrong for names such as `OAuth` and `APIkey`, so both spellings are tried.
    spellings = _normalize_name(name), _to_snake_case(name)
    if any(map(_ORDINARY_NAME.search, spellings)):
        return "ordinary"
    if any(map(_CREDENTIAL_NAME.search, spellings)):
        return "credential"
    if any(map(_SECRET_NAME.search, spellings)) or any(map(_AMBIGUOUS_NAME.search, spellings)):
        return "ambiguous"
    return "ordinary"


def classify_field(name: str, value: str) -> Sensitivity:
    """Return the sensitivity of `value` under `name` in data, where `cookie` and `authorization` can be plain nouns."""
    sensitivity = classify_name(name)
    if sensitivity == "credential" and re.search(_HEADER_OR_NOUN_NAME, _normalize_name(name)):
        is_header_value = re.match(_HEADER_VALUE, value) and not is_plain_text(value)
        is_token = has_credential_format(value) and not re.fullmatch(_JOINED_WORDS, value)
        return "credential" if is_header_value or is_token or value.startswith("Bearer ") else "ordinary"
    return sensitivity


def is_credential_map_name(name: str) -> bool:
    """Return whether a mapping under `name`, such as `apiKeys`, holds credentials under arbitrary keys."""
    return bool(re.search(_CREDENTIAL_MAP_NAME, _normalize_name(name)))


def classify_url_parameter(name: str) -> Sensitivity:
    """Classify a URL parameter: `token` is always a credential, while `key` and `code` may identify a resource."""
    if name == "code":
        return "ambiguous"
    sensitivity = classify_name(name)
    is_token_name = is_secret_name(name) or name.lower() in ("jwt", "bearer", "authentication")
    if sensitivity == "ambiguous" and is_token_name and not name.lower().endswith("key"):
        return "credential"
    return sensitivity


def is_placeholder(value: str) -> bool:
    """Return whether `value` is a conventional stand-in for a credential, such as `dummy`."""
    return bool(re.fullmatch(_PLACEHOLDER_VALUE, value))


def is_plain_text(value: str) -> bool:
    """Return whether `value` has only natural-language words, which unrelated text can contain too."""
    words = [word.strip(".,!?:").replace("'", "") for word in value.split()]
    return all(
        word.isalpha() and len(word) <= _MAX_WORD_LENGTH and word in (word.lower(), word.upper(), word.capitalize())
        for word in words
    )


def is_file_path(value: str) -> bool:
    """Return whether `value` is a path, as opposed to a random key that starts with `/`."""
    if not value.startswith("/"):
        return value.startswith(("./", "~/"))
    is_random = re.search(r"[^\w./ @~:-]", value) or len(re.findall(r"[a-z\d][A-Z]", value)) >= 3
    return not is_random or os.path.exists(value)  # noqa: PTH110 - `value` can be any text


def has_credential_format(value: str, name: str = "") -> bool:
    """Return whether `value`, found under the ambiguous `name`, is an opaque token and not ordinary data."""
    value = re.sub(_AUTH_SCHEME, "", value.strip())
    if not value.isascii() or re.fullmatch(_ORDINARY_FORMAT, value):
        return False
    normalized_name = _normalize_name(name)
    if not name or re.search(r"(token|secret|pass|pwd|auth|credential|cookie|session|sid|jwt)s?$", normalized_name):
        return bool(re.fullmatch(_TOKEN_FORMAT, value) or re.fullmatch(_BRACKETED_TOKEN_FORMAT, value))
    can_be_identifier = re.search(r"(key|signature)$|(key|token|secret|password)_", normalized_name)
    return bool(re.fullmatch(_TOKEN_FORMAT, value)) and not (can_be_identifier and re.fullmatch(_JOINED_WORDS, value))


def may_embed_credentials(text: str) -> bool:
    """Return whether `text` can hold a URL or a labelled credential. This is a fast filter for every variable."""
    if ":" not in text and "=" not in text:
        return False
    return "://" in text or any(map(text.lower().__contains__, _LABEL_KEYWORDS))


def find_embedded_credentials(text: str) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each credential in free text: a header line, a connection string or a URL."""
    for password in re.findall(_CONNECTION_STRING_PASSWORD, text):
        yield "password", password
    for username, password in URL_PASSWORD.findall(text):
        if username:
            yield "password", password
    scanned_end = 0
    for label in re.finditer(_LABEL, text):
        name = label[1]
        # Skipping the labels inside a value keeps the scan linear.
        if label.start() < scanned_end or classify_name(name) != "credential":
            continue
        is_cookie = "cookie" in name.lower()
        match = re.compile(_LABELLED_COOKIES if is_cookie else _LABELLED_VALUE).match(text, label.end())
        assert match
        value = match[0].rstrip(".,)]}'")
        if is_cookie:
            yield from (("", token) for token in _split_cookies(value, name) if _is_opaque(token))
        elif _is_opaque(re.sub(_AUTH_SCHEME, "", value)):
            yield name, value
        scanned_end = match.end()


def _is_opaque(value: str) -> bool:
    """Return whether `value` is random enough not to be prose, an identifier or an expression in source code."""
    is_expression = re.fullmatch(r"\$?[A-Za-z_]+\d{0,2}([._][A-Za-z_]+\d{0,2})+", value)
    is_ordinary = is_expression or re.fullmatch(_ORDINARY_FORMAT, value) or re.fullmatch(_JOINED_WORDS, value)
    return bool(re.fullmatch(_LETTERS_AND_DIGITS, value)) and not is_ordinary


def split_credential(value: str, name: str = "") -> Iterator[str]:
    """Yield `value` without its auth scheme, the password inside Basic auth, and the tokens inside cookies."""
    value = value.strip()
    token = re.sub(_AUTH_SCHEME, "", value)
    yield token
    if value[:6].lower() == "basic ":
        with contextlib.suppress(ValueError):
            username, _, password = base64.b64decode(token, validate=True).decode().partition(":")
            yield password or username
    if "cookie" in name.lower():
        yield from _split_cookies(value, name)


def _split_cookies(header_value: str, header_name: str) -> Iterator[str]:
    """Yield the session tokens in a `Cookie` or `Set-Cookie` header, both as sent and percent-decoded."""
    for cookie in header_value.split(";")[: 1 if header_name.lower().startswith("set") else None]:
        cookie_name, _, cookie_value = cookie.strip().partition("=")
        cookie_value = cookie_value.strip('"')
        if re.search(_SESSION_COOKIE, cookie_name) or has_credential_format(cookie_value):
            yield cookie_value
            yield unquote(cookie_value)


def find_template_paths(template: str) -> Iterator[tuple[str, ...]]:
    """Yield the variables that `template` prints, as paths: `{{ user.token | trim }}` gives `("user", "token")`."""
    for expression in re.findall(r"\{\{(.*?)\}\}", template, re.DOTALL):
        expression = re.sub(r"""\[\s*['"]([\w-]+)['"]\s*\]""", r".\1", expression)
        expression = re.sub(r"""'[^']*'|"[^"]*"|\[[^\]]*\]|\|\s*\w+|\bif\b.*?\belse\b""", " ", expression)
        for reference in re.findall(r"(?<![\w.])[^\W\d]\w*(?:\.[\w-]++(?!\())*", expression):
            yield tuple(part for part in reference.split(".") if not part.isdigit())
