"""The keys of an `http` provider."""

import base64
import re
import ssl
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import ValidationError
from goldgate.core.records import Milliseconds
from goldgate.core.secrets import Secrets
from goldgate.core.values import to_text

Scalar = str | int | float | bool

_UNSUPPORTED_KEYS = ("signatureAuth", "session", "tokenEstimation", "transformToolsFormat")


class _ConfigSection(Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    pass


class Auth(_ConfigSection, frozen=True):
    type: Literal["bearer", "basic", "api_key", "oauth"]
    token: str | None = None
    username: str | None = None
    password: str | None = None
    value: str | None = None
    key_name: str | None = None
    placement: Literal["header", "query"] = "header"
    grant_type: Literal["client_credentials", "password"] = "client_credentials"
    token_url: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    scopes: list[str] = []


class Tls(_ConfigSection, frozen=True):
    ca: str | list[str] | None = None
    ca_path: str | None = None
    cert: str | None = None
    cert_path: str | None = None
    key: str | None = None
    key_path: str | None = None
    passphrase: str | None = None
    reject_unauthorized: bool = True

    def build_ssl_context(self, directory: Path) -> ssl.SSLContext:
        """Build the client context. Certificate paths are relative to `directory`."""

        def read_pem(text: str | list[str] | None, path: str | None) -> str:
            if path:
                return (directory / path).read_text()
            return "\n".join(text) if isinstance(text, list) else text or ""

        try:
            ssl_context = ssl.create_default_context(cadata=read_pem(self.ca, self.ca_path) or None)
            if certificate := read_pem(self.cert, self.cert_path):
                with tempfile.NamedTemporaryFile("w") as chain:  # the ssl module reads these from files only
                    print(certificate, read_pem(self.key, self.key_path), sep="\n", file=chain, flush=True)
                    ssl_context.load_cert_chain(chain.name, password=self.passphrase or "")
        except (OSError, ValueError) as error:
            raise ValidationError(
                f"the certificates cannot be used: {error}.", "tls", hint="They must be in PEM format."
            ) from None
        if not self.reject_unauthorized:
            ssl_context.check_hostname = False
            ssl_context.verify_mode = ssl.CERT_NONE
        return ssl_context


class FileSource(_ConfigSection, frozen=True):
    type: Literal["path"]
    path: str


class FormPart(_ConfigSection, frozen=True):
    kind: Literal["field", "file"]
    name: str
    value: Scalar = ""
    filename: str | None = None
    filename_template: str | None = None
    content_type: str | None = None
    source: FileSource | None = None


class Multipart(_ConfigSection, frozen=True):
    parts: Annotated[list[FormPart], Meta(min_length=1)]


class HttpConfig(_ConfigSection, frozen=True):
    url: str = ""
    method: str | None = None
    headers: dict[str, Scalar] = {}
    body: str | dict[str, Any] | list[Any] | None = None
    multipart: Multipart | None = None
    query_params: dict[str, Scalar] = {}
    request: str | None = None
    use_https: bool = False
    auth: Auth | None = None
    tls: Tls | None = None
    tools: list[Any] | None = None
    transform_request: str | None = None
    transform_response: str | None = None
    response_parser: str | None = None
    session_parser: str | None = None
    validate_status: str | None = None
    max_retries: Annotated[int, Meta(ge=0)] | None = None
    timeout_ms: Milliseconds | None = None


def parse_http_config(provider_id: str, raw_config: Mapping[str, Any]) -> HttpConfig:
    """Validate `raw_config`, and expand its `request` and `auth` into a URL, headers and a body."""
    if key := next((key for key in _UNSUPPORTED_KEYS if key in raw_config), None):
        raise ValidationError(f"`{key}` is not supported.", key, hint="Do that step in a script provider.")
    config = convert_strict({"url": provider_id, **raw_config} if "://" in provider_id else raw_config, HttpConfig)
    if config.request:
        config = _expand_raw_request(config, use_https=config.use_https or provider_id.startswith("https"))
    if not config.url:
        raise ValidationError("an `http` provider needs a `url`, or a raw `request`.")
    if config.multipart and (
        config.body or any((part.kind == "file") != bool(part.source) for part in config.multipart.parts)
    ):
        raise ValidationError(
            "`multipart` cannot be combined with `body`, and each file in it needs a `source`.", "multipart"
        )
    return _apply_auth(config, config.auth) if config.auth else config


def register_credentials(config: HttpConfig, secrets: Secrets) -> None:
    """Register the credentials in `config`, and the case variables that its templates put into credentials."""
    secrets.add_headers({name: to_text(value) for name, value in config.headers.items()})
    secrets.add_url(config.url)
    secrets.add_url_parameters((name, to_text(value)) for name, value in config.query_params.items())
    if config.auth:
        for value in filter(None, [config.auth.value, config.auth.password, config.auth.client_secret]):
            secrets.add(value)


def _expand_raw_request(config: HttpConfig, *, use_https: bool) -> HttpConfig:
    head, _, body = (config.request or "").strip().replace("\r\n", "\n").partition("\n\n")
    request_line, *lines = head.split("\n")
    headers = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    host = next((value for name, value in headers.items() if name.lower() == "host"), None)
    match = re.fullmatch(r"([A-Z]+) (.+?)(?: HTTP/[\d.]+)?", request_line.strip())
    if not match or not (host or "://" in match[2]):
        raise ValidationError("a raw request starts like `POST /path HTTP/1.1`, and has a `Host` header.", "request")
    url = match[2] if match[2].startswith("http") else f"{'https' if use_https else 'http'}://{host}{match[2]}"
    forwarded_headers = {
        name: value for name, value in headers.items() if name.lower() not in ("host", "content-length")
    }
    return replace(
        config, url=url, method=match[1], headers=config.headers | forwarded_headers, body=body.strip() or None
    )


def _apply_auth(config: HttpConfig, auth: Auth) -> HttpConfig:
    required_fields = {"bearer": ["token"], "basic": ["username", "password"], "api_key": ["value", "key_name"]}
    for name in required_fields.get(auth.type, ["token_url"]):
        if getattr(auth, name) is None:
            key = Auth.__struct_encode_fields__[Auth.__struct_fields__.index(name)]
            raise ValidationError(f"`auth` of type {auth.type} needs `{key}`.", "auth")
    if auth.type == "api_key":
        credentials = {auth.key_name or "": auth.value or ""}
        if auth.placement == "query":
            return replace(config, query_params=config.query_params | credentials)
    elif auth.type == "basic":
        credentials = {
            "Authorization": f"Basic {base64.b64encode(f'{auth.username}:{auth.password}'.encode()).decode()}"
        }
    else:
        credentials = {"Authorization": f"Bearer {auth.token or '{{token}}'}"}
    return replace(config, headers=config.headers | credentials)
