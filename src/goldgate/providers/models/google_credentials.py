"""Application Default Credentials, through Google's own library."""

import asyncio
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from goldgate.core.errors import RunStoppedError, ValidationError

INSTALL_HINT = 'the `gcp` extra: `pip install ".[gcp]"` in Goldgate\'s source directory.'
LOGIN_HINT = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


@contextmanager
def stop_on_auth_error() -> Iterator[None]:
    from google.auth.exceptions import GoogleAuthError

    try:
        yield
    except GoogleAuthError as error:
        raise RunStoppedError(
            f"Google login failed: {str(error).rstrip('.')}.", "credentials", hint=LOGIN_HINT
        ) from None


def load_default_credentials(env: Mapping[str, str]) -> tuple[Any, str | None]:
    """Return the unverified credentials and their project. Raises `RunStoppedError`."""
    import google.auth

    if file := env.get("GOOGLE_APPLICATION_CREDENTIALS"):  # it may come from .env, which google-auth does not read
        os.environ.setdefault("GOOGLE_APPLICATION_CREDENTIALS", file)
    with stop_on_auth_error():
        return google.auth.default(scopes=_SCOPES)


def refresh_credentials(credentials: Any) -> None:
    """Fetch a new access token. Raises `RunStoppedError`."""
    from google.auth.transport.requests import Request

    with stop_on_auth_error():
        credentials.refresh(Request())


class GoogleLogin:
    def __init__(self, env: Mapping[str, str]) -> None:
        if not (find_spec("google") and find_spec("google.auth") and find_spec("requests")):
            raise ValidationError(f"a Google login needs {INSTALL_HINT}")
        self._env = env
        self._credentials: Any = None
        self._refresh_lock = asyncio.Lock()

    async def fetch_headers(self) -> dict[str, str]:
        async with self._refresh_lock:
            if self._credentials is None:
                self._credentials, _ = await asyncio.to_thread(load_default_credentials, self._env)
            if not self._credentials.valid:
                await asyncio.to_thread(refresh_credentials, self._credentials)
        headers: dict[str, str] = {}
        self._credentials.apply(headers)
        return headers
