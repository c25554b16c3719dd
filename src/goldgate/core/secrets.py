"""Redaction of keys and passwords from everything that is stored or printed."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote

import msgspec
from msgspec.structs import asdict, replace

from goldgate.core.credentials import (
    URL_PARAMETER,
    URL_PASSWORD,
    Sensitivity,
    classify_field,
    classify_name,
    classify_url_parameter,
    find_embedded_credentials,
    find_template_paths,
    has_credential_format,
    is_credential_map_name,
    is_file_path,
    is_placeholder,
    is_plain_text,
    may_embed_credentials,
    split_credential,
)
from goldgate.core.credentials import is_secret_name as is_secret_name
from goldgate.core.hashing import compute_hash
from goldgate.core.key_shapes import find_key_spans
from goldgate.core.records import Case, CaseChanges, CaseSteps, Output, Overrides, SuiteInfo
from goldgate.core.substring_index import MIN_LENGTH, SubstringIndex, replace_spans
from goldgate.core.values import dump_json, encode, parse_json_or_text

MASK = "[redacted]"
REDACTED_FIELDS = "goldgateRedacted"
"""The key in a stored output's metadata that lists the fields of the `Output` from which a secret was removed."""

_MIN_WORD_LENGTH = 8
_URL = re.compile(r"[a-z][\w+.-]{0,30}://\S+")
_NUMBER_TYPES = (int, float, bool)
_RANDOM_PART = re.compile(r"[A-Za-z0-9]{16}")
_RECORDS_WITH_VARIABLES = (Case, CaseChanges, CaseSteps, Overrides, Output)
_VARIABLE_FIELDS = frozenset(["vars", "unrendered", "metadata"])
_IDENTIFIER_FIELDS = frozenset(["id", "conversation"])
# Enumerations, hashes and paths that Goldgate writes and must read back, even if a password equals one of them.
_STRUCTURAL_FIELDS = frozenset(
    [
        *("status", "statuses", "kind", "stop_kind", "standing", "standings", "flag", "pending", "type"),
        *("hash", "input_hash", "checks_hash", "fingerprint", "commit", "created", "path", "folder"),
    ]
)

type VariablePath = tuple[str, ...]


def _is_template(text: str) -> bool:
    return "}}" in text.partition("{{")[2]


def _escape_json(text: str) -> str:
    return encode(text)[1:-1].decode()


def _replace_surrogates(value: Any) -> Any:
    if isinstance(value, dict):
        return {_replace_surrogates(key): _replace_surrogates(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_surrogates(item) for item in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _mask_credential_fields(config: Any, name: str = "") -> Any:
    """Return `config` with `MASK` for each string under a credential name, however short or ordinary it is."""
    if isinstance(config, dict):
        return {key: _mask_credential_fields(value, str(key)) for key, value in config.items()}
    if isinstance(config, list):
        return [_mask_credential_fields(item, name) for item in config]
    return MASK if config and isinstance(config, str) and classify_field(name, config) == "credential" else config


class Secrets:
    """The secret values known to one run. The `add` methods register values, and the others remove them."""

    def __init__(self) -> None:
        self._index = SubstringIndex()
        # Secrets that `mask` leaves in place, because provider fingerprints hash its result and must stay stable.
        self._storage_only_secrets: set[str] = set()
        self._variable_sensitivity: dict[VariablePath, Sensitivity] = {}

    @property
    def revision(self) -> int:
        """A number that increases whenever a new secret is registered."""
        return len(self._index)

    def add(self, value: str, name: str = "") -> None:
        """Register a credential, optionally with the `name` of its header or field.

        Removing a short word or number from free text would damage ordinary data, so such a value is only masked
        in the field that holds it. If `value` is a template, the variables that it prints become credentials.
        """
        self._register_secret(value, name, is_storage_only=False)

    def _add_data_value(self, value: str, name: str) -> None:
        """Register a value that only its name marks as a credential, unless unrelated text could contain it."""
        if not is_plain_text(value) or "passphrase" in name.lower():
            self._register_secret(value, name, is_storage_only=True)

    def _add_embedded_credentials(self, text: str) -> None:
        for name, value in find_embedded_credentials(text):
            if not _is_template(value):
                self._add_data_value(value, name)

    def _register_secret(self, value: str, name: str, *, is_storage_only: bool) -> None:
        if value == MASK or (value in self._index and (is_storage_only or value not in self._storage_only_secrets)):
            return
        for part in split_credential(value, name):
            if _is_template(part):
                self._variable_sensitivity |= dict.fromkeys(find_template_paths(part), "credential")
                continue
            min_length = _MIN_WORD_LENGTH if part.isalpha() or part.isdigit() else MIN_LENGTH
            if len(part) < min_length or is_placeholder(part):
                continue
            if part in self._index and (is_storage_only or part not in self._storage_only_secrets):
                continue
            part = _replace_surrogates(part)
            forms = {part, quote(part, safe=""), quote_plus(part), _escape_json(part)}
            for form in forms.union(map(_escape_json, forms)):
                if not is_storage_only:
                    self._storage_only_secrets.discard(form)
                elif form not in self._index:
                    self._storage_only_secrets.add(form)
                self._index.add(form)

    def add_environment(self, env: Mapping[str, str]) -> None:
        """Register the variables that user code could leak. A path is not a secret."""
        for name, value in env.items():
            sensitivity = classify_field(name, value)
            if is_secret_name(name) and not value.isalpha() and not value.startswith(("/", "./", "~/")):
                if sensitivity != "ordinary" or not is_plain_text(value):
                    self.add(value, name)
            elif sensitivity == "credential" or (sensitivity == "ambiguous" and has_credential_format(value, name)):
                if not is_file_path(value):
                    self._register_secret(value, name, is_storage_only=True)
            elif may_embed_credentials(value):
                self._add_embedded_credentials(value)
            for username, password in URL_PASSWORD.findall(value):
                if username or not password.isalpha():
                    self.add(password)

    def add_headers(self, headers: Mapping[str, str]) -> None:
        """Register the credential headers of a request, a response or a request template."""
        for name, value in headers.items():
            if classify_name(name) == "ordinary":
                continue
            if is_secret_name(name):
                self.add(value, name)
            else:
                self._add_data_value(value, name)

    def add_url(self, url: str) -> None:
        """Register the password and the credential parameters of a URL or a URL template."""
        self._add_url(url, is_storage_only=False)

    def _add_url(self, url: str, *, is_storage_only: bool) -> None:
        url = re.sub(r"\{\{\s*([^{}]*?)\s*\}\}", lambda tag: "{{" + quote(tag[1]) + "}}", url)
        for username, password in URL_PASSWORD.findall(url):
            if username or not password.isalpha():
                self._register_secret(unquote(password), "", is_storage_only=is_storage_only)
        parameters = ((name, unquote(value)) for name, value in URL_PARAMETER.findall(url))
        self.add_url_parameters(parameters, is_storage_only=is_storage_only)

    def add_url_parameters(self, parameters: Iterable[tuple[str, str]], *, is_storage_only: bool = False) -> None:
        """Register the credentials among `parameters`. With `is_storage_only`, `mask` leaves them in place."""
        for name, value in parameters:
            sensitivity = classify_url_parameter(name)
            if sensitivity == "credential" or (sensitivity == "ambiguous" and has_credential_format(value, name)):
                self._register_secret(value, "", is_storage_only=is_storage_only or not is_secret_name(name))
            elif sensitivity == "ambiguous":
                for path in find_template_paths(value):
                    self._variable_sensitivity.setdefault(path, sensitivity)

    def add_case(self, case: Case) -> None:
        """Register the secrets in `case`. Under an ambiguous name, its id or expected output is ordinary data."""
        public_values = case.id, case.expected
        self.add_variables(case.vars, public_values)
        self.add_variables(case.metadata, public_values)

    def add_variables(self, variables: Mapping[str, Any] | None, public_values: tuple[Any, ...] = ()) -> None:
        """Register the secrets at any depth of a case's variables, or of a case's or an output's metadata."""
        for name, value in variables.items() if variables else ():
            is_inert = not may_embed_credentials(value) if type(value) is str else type(value) in _NUMBER_TYPES
            if is_inert and not self._variable_sensitivity and classify_name(str(name)) == "ordinary":
                continue
            self._mask_variable(value, (str(name),), "ordinary", public_values)

    def add_masked_values(self, stored: Any, original: Any, path: VariablePath = ()) -> None:
        """Register what an earlier run removed from the variables `original` when it stored them as `stored`."""
        if isinstance(stored, dict) and isinstance(original, dict):
            for name in stored.keys() & original.keys():
                self.add_masked_values(stored[name], original[name], (*path, name))
        elif isinstance(stored, list) and isinstance(original, list):
            for stored_item, original_item in zip(stored, original, strict=False):
                self.add_masked_values(stored_item, original_item, path)
        elif isinstance(stored, str) and MASK in stored and stored != original:
            secret = str(original).removeprefix(stored.partition(MASK)[0]).removesuffix(stored.rpartition(MASK)[2])
            if is_plain_text(secret) and classify_name(path[-1]) == "credential":
                return  # `add_case` masks the field by its name.
            self.add(secret)
            if stored == MASK and self.scrub(secret) == secret:  # too short for free text, so mask the field
                self._variable_sensitivity[path] = "credential"
                self._add_short_field(path[-1], original)

    def _mask_variable(
        self, value: Any, path: VariablePath, parent_sensitivity: Sensitivity, public_values: tuple[Any, ...]
    ) -> Any:
        """Register the secrets in `value`, and return it with `MASK` in place of the credential fields."""
        name = path[-1]
        request_sensitivity = self._variable_sensitivity.get(path, parent_sensitivity)
        masked = value
        if isinstance(value, dict):
            if (
                request_sensitivity == "ordinary"
                and classify_name(name) != "ordinary"
                and name not in ("key", "signature")
            ):
                request_sensitivity = "ambiguous"  # a map such as `cookies` or `credentials`
            # `{name: Cookie, value: ...}` is how HAR files and some frameworks list headers.
            aliases = {"value": value["name"]} if isinstance(value.get("name"), str) else {}
            masked = {
                key: self._mask_variable(item, (*path, aliases.get(key, str(key))), request_sensitivity, public_values)
                for key, item in value.items()
            }
        elif isinstance(value, list | tuple):
            if len(value) == 2 and "header" in name.lower() and isinstance(value[0], str):
                masked = [
                    value[0],
                    self._mask_variable(value[1], (*path, value[0]), request_sensitivity, public_values),
                ]
            else:
                masked = [self._mask_variable(item, path, request_sensitivity, public_values) for item in value]
        elif type(value) in (str, int) and value not in ("", MASK):
            text = str(value)
            if text.startswith("file://") or _is_template(text):  # Resolved when the trial runs.
                return value
            sensitivities = request_sensitivity, classify_field(name, text)
            if request_sensitivity == "credential":
                self.add(text, name)
                masked = MASK
            elif "credential" in sensitivities:
                self._add_data_value(text, name)
                masked = MASK
            elif "ambiguous" in sensitivities and value not in public_values and has_credential_format(text, name):
                self._add_data_value(text, name)
            elif _URL.fullmatch(text):
                self._add_url(text, is_storage_only=True)
                self._add_embedded_credentials(text)
            elif may_embed_credentials(text):
                masked = self._mask_text(text, path, public_values)
        if (
            masked != value
            and not isinstance(value, dict)
            and not self.contains_secret(encode(_replace_surrogates(value)))
        ):
            # The value is too short to be searched for, so `contains_secret` looks for it together with its key.
            self._add_short_field(name, value)
        return masked

    def _mask_text(self, text: str, path: VariablePath, public_values: tuple[Any, ...]) -> str:
        """Register the secrets inside `text`. JSON text is encoded again only if a field needs `MASK`."""
        document = parse_json_or_text(text) if text.lstrip().startswith(("{", "[")) else None
        if not isinstance(document, dict | list):
            self._add_embedded_credentials(text)
            return text
        masked = self._mask_variable(document, path, "ordinary", public_values)
        return text if masked == document or self.redact(masked) == self.redact(document) else dump_json(masked)

    def _add_short_field(self, name: str, value: Any) -> None:
        field = encode(_replace_surrogates({name: value}))[1:-1].decode()
        if len(field) >= MIN_LENGTH:
            self._storage_only_secrets.add(field)
            self._index.add(field)

    def mask(self, config: Any, name: str = "") -> Any:
        """Register the secrets in `config`, and return it with `MASK` wherever `is_secret_name` or a URL has one.

        Provider fingerprints hash the result, so other secrets stay in it until `redact` or `encode` removes them.
        """
        if isinstance(config, dict):
            if is_credential_map_name(str(name)):
                self._mask_variable(config, (name,), "ordinary", ())
            return {key: self.mask(value, key) for key, value in config.items()}
        if isinstance(config, list):
            return [self.mask(item, name) for item in config]
        if not isinstance(config, str):
            return config
        if is_secret_name(name):
            return self._mask_value(config, name)
        config = URL_PASSWORD.sub(lambda url: f"{url[1] or ''}{self._mask_value(unquote(url[2]))}@", config)
        config = URL_PARAMETER.sub(self._mask_parameter, config)
        if classify_name(name) != "ordinary" or may_embed_credentials(config):
            self._mask_variable(config, (name,), "ordinary", ())
        spans = self._index.find_spans(config)
        return replace_spans(
            config, [(start, end) for start, end in spans if config[start:end] not in self._storage_only_secrets], MASK
        )

    def _mask_parameter(self, match: re.Match[str]) -> str:
        is_secret = is_secret_name(match[1]) or match[1] == "code"
        return f"{match[1]}={self._mask_value(unquote(match[2]))}" if is_secret else match[0]

    def _mask_value(self, value: str, name: str = "") -> str:
        if "{{" not in value:
            self.add(value, name)
        return MASK

    def scrub(self, text: str) -> str:
        """Return `text` without registered secrets and vendor keys."""
        return replace_spans(text, [*self._index.find_spans(text), *find_key_spans(text)], MASK)

    def scrub_registered(self, text: str) -> str:
        """Return `text` without registered secrets. Unregistered vendor keys remain."""
        return replace_spans(text, self._index.find_spans(text), MASK) if self._index else text

    def scrub_identifier(self, identifier: str) -> str:
        """Return `identifier` without secrets. If one is removed, a hash of the original keeps the result unique."""
        scrub = self.scrub if _RANDOM_PART.search(identifier) else self.scrub_registered
        scrubbed = scrub(identifier)
        return identifier if scrubbed == identifier else f"{scrubbed}~{compute_hash(identifier)[:12]}"

    def contains_secret(self, data: bytes) -> bool:
        """Return whether the JSON document `data` contains a registered secret or a vendor key."""
        text = data.decode()
        return any(self._index.find_spans(text)) or any(find_key_spans(text))

    def encode(self, record: Any) -> bytes:
        """Return `record` as JSON without secrets. Lone surrogates are replaced."""
        try:
            data = encode(record)
        except UnicodeEncodeError:
            return encode(_replace_surrogates(msgspec.to_builtins(self.redact(record))))
        return encode(self.redact(record)) if self.contains_secret(data) else data

    def redact(self, value: Any) -> Any:
        """Return a copy of a record or a JSON value without secrets."""
        if isinstance(value, str):
            return self.scrub(value)
        if isinstance(value, msgspec.Struct):
            return self._redact_record(value)
        if isinstance(value, dict):
            return {self.redact(key): self.redact(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            items = [self.redact(item) for item in value]
            return tuple(items) if isinstance(value, tuple) else items
        return value

    def redact_variables(self, variables: Mapping[str, Any], public_values: tuple[Any, ...] = ()) -> dict[str, Any]:
        """Return a copy of variables or metadata without secrets, including those that only their name identifies."""
        masked = {
            name: self._mask_variable(value, (str(name),), "ordinary", public_values)
            for name, value in variables.items()
        }
        return dict(self.redact(masked))

    def _redact_record(self, record: msgspec.Struct) -> msgspec.Struct:
        changes: dict[str, Any] = {}
        public_values = (record.id, record.expected) if isinstance(record, Case) else ()
        for name, value in asdict(record).items():
            if not value or name in _STRUCTURAL_FIELDS:
                continue
            if name in _VARIABLE_FIELDS and isinstance(record, _RECORDS_WITH_VARIABLES):
                redacted: Any = self.redact_variables(value, public_values)
            elif name == "config" and isinstance(record, SuiteInfo):
                redacted = self.redact(_mask_credential_fields(value))
            elif name in _IDENTIFIER_FIELDS and isinstance(value, str):
                redacted = self.scrub_identifier(value)
            else:
                redacted = self.redact(value)
            if redacted != value:
                changes[name] = redacted
        if changes and isinstance(record, Output):
            metadata = changes.get("metadata", record.metadata or {})
            changes["metadata"] = metadata | {REDACTED_FIELDS: sorted({*get_redacted_fields(record), *changes})}
        return replace(record, **changes) if changes else record


def get_redacted_fields(output: Output | None) -> list[str]:
    """Return the fields of a stored `output` that differ from what the target returned."""
    return list(output.metadata.get(REDACTED_FIELDS, ())) if output and output.metadata else []
