"""Prerequisites of every Google Cloud service: its client library, credentials and a project."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from goldgate.core.errors import GoldgateError, RunStoppedError, ValidationError
from goldgate.providers.models.google_credentials import load_default_credentials

GCP_EXTRA_HINT = 'Run `pip install ".[gcp]"` in Goldgate\'s source directory.'
_DEFAULT_REMEDY = "Fix the problem, and run `goldgate doctor` again."


class Diagnostic(Struct, frozen=True):
    """One result of `goldgate doctor`. The field names are the keys of `doctor --json`.

    `found` states what was observed. `remedy` is set when `ok` is false.
    """

    name: str
    ok: bool
    found: str
    remedy: str | None = None

    @classmethod
    def from_error(cls, name: str, error: Exception | str) -> Diagnostic:
        """Return a failed diagnostic with the location and message of `error` as `found`, and its hint as `remedy`."""
        if isinstance(error, GoldgateError | ValidationError | RunStoppedError):
            message, hint = error.message, error.hint
        else:
            message, hint = str(error), None
        if isinstance(error, GoldgateError) and error.location:
            message = f"{error.location}: {message}"
        return cls(name, ok=False, found=message.rstrip("."), remedy=hint or _DEFAULT_REMEDY)


def require_library(service: str, module_name: str) -> None:
    """Raise `GoldgateError` unless `module_name` is installed. The module is not imported."""
    parts = module_name.split(".")
    if not all(find_spec(".".join(parts[:length])) for length in range(1, len(parts) + 1)):
        raise GoldgateError(f"{service} needs the `gcp` extra.", hint=GCP_EXTRA_HINT)


def is_emulator(endpoint: str | None) -> bool:
    """Return whether `endpoint` is on loopback or has no TLS, in which case it must not receive real credentials."""
    try:
        url = urlsplit(endpoint if endpoint and "://" in endpoint else f"//{endpoint or ''}")
    except ValueError:
        raise GoldgateError(
            f"the endpoint `{endpoint}` is not a valid URL.", hint="Use the form http://HOST:PORT."
        ) from None
    return url.scheme == "http" or bool(re.fullmatch(r"localhost|127(\.\d+){3}|::1", url.hostname or ""))


def load_credentials(env: Mapping[str, str], endpoint: str | None = None) -> tuple[Any, str | None]:
    """Return credentials for Google's clients, and their default project. Raises `GoldgateError`.

    If `endpoint` is an emulator, the credentials are anonymous and no lookup takes place.
    """
    from google.auth.credentials import AnonymousCredentials
    from google.oauth2.credentials import Credentials

    if is_emulator(endpoint):
        return AnonymousCredentials(), None  # type: ignore[no-untyped-call]
    if token := env.get("GOOGLE_OAUTH_ACCESS_TOKEN", "").strip():
        return Credentials(token), None  # type: ignore[no-untyped-call]
    try:
        return load_default_credentials(env)
    except RunStoppedError as error:
        raise GoldgateError.from_error(error) from None
