"""HTTP calls to one server, with timeouts and retries."""

import asyncio
import contextlib
import math
import random
import ssl
from collections.abc import Awaitable, Callable, Mapping
from time import monotonic, time
from typing import Literal

import aiohttp
from msgspec import Struct
from yarl import URL

from goldgate.core.errors import RunStoppedError, TargetError, ValidationError
from goldgate.core.records import FailureKind
from goldgate.core.secrets import Secrets
from goldgate.core.values import format_count
from goldgate.runtime.http.concurrency_limiter import ConcurrencyLimiter

type Cause = Literal["fault", "rate_limit", "timeout", "unreachable"]

MAX_RESPONSE_BYTES = 32 * 2**20
MAX_RATE_LIMIT_SECONDS = 120.0
"""Seconds that a rate limit may block all calls before the run stops, to be resumed later."""

_MAX_CONSECUTIVE_UNREACHABLE = 25


class HttpRequest(Struct):
    method: str
    url: URL
    headers: Mapping[str, str]
    body: bytes | None
    tls: ssl.SSLContext | bool = True


class HttpResponse(Struct):
    status: int
    headers: Mapping[str, str]
    body: bytes
    latency_ms: float
    retries: int

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    @property
    def retry_after(self) -> float | None:
        """Seconds to wait, from `retry-after-ms` or from `Retry-After` as seconds or a date."""
        for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
            with contextlib.suppress(KeyError, ValueError):
                if math.isfinite(seconds := float(self.headers[name]) * unit):
                    return max(0.0, seconds)
        date = aiohttp.helpers.parse_http_date(self.headers.get("retry-after"))
        return max(0.0, date.timestamp() - time()) if date else None


class RetryableError(Exception):
    """An attempt failed, and a retry may succeed. `retry_after` is the delay in seconds that the server requested."""

    def __init__(self, message: str, cause: Cause = "fault", retry_after: float | None = None) -> None:
        super().__init__(message)
        self.cause = cause
        self.retry_after = retry_after


class RetryPolicy(Struct, frozen=True):
    """`retries` caps the retries of one call for any cause. None selects the endpoint's default."""

    timeout: aiohttp.ClientTimeout
    retries: int | None
    timeout_retries: int

    @classmethod
    def from_settings(cls, seconds: float, retries: int | None, timeout_retries: int) -> RetryPolicy:
        return cls(aiohttp.ClientTimeout(total=seconds, ceil_threshold=math.inf), retries, timeout_retries)


def parse_url(text: str) -> URL:
    """Parse an HTTP or HTTPS URL. Raises `ValidationError`."""
    with contextlib.suppress(ValueError):
        url = URL(text)
        if url.scheme in ("http", "https") and url.host:
            return url
    raise ValidationError(f"`{text}` is not a URL.", hint="Write it as http://host/path or https://host/path.")


def find_proxy(url: URL, env: Mapping[str, str]) -> str | None:
    """Return the proxy that `env` sets for `url`. aiohttp's `trust_env` would look it up for every request."""
    proxies = {
        name.lower().removesuffix("_proxy"): value
        for name, value in env.items()
        if name.lower().endswith("_proxy") and value
    }
    if url.scheme not in proxies or url.host in ("localhost", "127.0.0.1", "::1"):
        return None
    import urllib.request

    if urllib.request.proxy_bypass_environment(url.host, proxies):  # type: ignore[attr-defined]
        return None
    proxy = proxies[url.scheme]
    return proxy if "://" in proxy else f"http://{proxy}"


class Endpoint:
    """One server, with its connection pool, concurrency limiter and retry state."""

    def __init__(
        self, url: URL, limiter: ConcurrencyLimiter, env: Mapping[str, str], secrets: Secrets | None = None
    ) -> None:
        """Register the credentials in each request and response with `secrets`, unless that is None."""
        self._secrets = secrets
        self._origin = str(url.origin())
        self._limiter = limiter
        self._proxy = find_proxy(url, env)
        self._session: aiohttp.ClientSession | None = None
        self._stop_error: RunStoppedError | None = None
        self._has_succeeded = False
        self._rate_limited_since: float | None = None
        self._failed_call_count = 0
        self._unreachable_count = 0

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def call[T](
        self, send: Callable[[], Awaitable[HttpResponse]], read: Callable[[HttpResponse], T], retry_policy: RetryPolicy
    ) -> T:
        """Call `send` until `read` accepts its response, and return the result of `read`.

        `read` raises `RetryableError` to retry, or `TargetError` or `RunStoppedError` to fail.
        """
        failures: list[Cause] = []
        while True:
            concurrency = await self._limiter.acquire(is_retry=bool(failures))
            sent_time = monotonic()
            try:
                if self._stop_error:
                    raise self._stop_error
                response = await send()
                response.retries = len(failures)
                self._unreachable_count = 0
                result = read(response)
            except RunStoppedError as error:
                self._stop_error = error
                raise
            except RetryableError as error:
                failures.append(error.cause)
                self._record_failure(error, sent_time, concurrency)
                delay = self._compute_retry_delay(error, failures, retry_policy, sent_time)
            else:
                self._has_succeeded = True
                self._rate_limited_since = None
                self._failed_call_count = 0
                self._limiter.record_success(sent_time, concurrency, response.latency_ms / 1000)
                return result
            finally:
                self._limiter.release()
            await asyncio.sleep(delay)

    def _record_failure(self, error: RetryableError, sent_time: float, concurrency: int) -> None:
        """Report an overload to the limiter. Raises `RunStoppedError` if the server asks for too long a wait."""
        if error.retry_after and error.retry_after > MAX_RATE_LIMIT_SECONDS:
            message = f"{self._origin} asks for a wait of {error.retry_after:.0f} s. Response: {error}"
            self._stop_error = RunStoppedError(message, "quota")
            raise self._stop_error
        if error.cause in ("rate_limit", "timeout"):
            self._limiter.record_overload(
                sent_time, concurrency, error.retry_after if error.cause == "rate_limit" else 0.0
            )

    def _compute_retry_delay(
        self, error: RetryableError, failures: list[Cause], retry_policy: RetryPolicy, sent_time: float
    ) -> float:
        """Return the seconds to wait before the next attempt. Raises if no retry is left."""
        if retry_policy.retries is not None and len(failures) > retry_policy.retries:
            raise self._abandon_call(error, failures)
        if error.cause == "rate_limit":
            self._rate_limited_since = self._rate_limited_since or sent_time
            if monotonic() - self._rate_limited_since > MAX_RATE_LIMIT_SECONDS:
                message = f"{self._origin} has rate-limited every call for {MAX_RATE_LIMIT_SECONDS:.0f} s ({error})."
                raise RunStoppedError(message, "quota", hint="Check your quota.")
            return 0.0  # The limiter applies the pause.
        fault_count = len(failures) - failures.count("rate_limit")
        exceeds_default_retries = retry_policy.retries is None and fault_count > self._get_default_retries()
        if failures.count("timeout") > retry_policy.timeout_retries or exceeds_default_retries:
            raise self._abandon_call(error, failures)
        return max(error.retry_after or 0.0, min(8.0, 0.1 * 2 ** min(fault_count - 1, 7)) * random.uniform(0.5, 1.0))

    def _get_default_retries(self) -> int:
        """Return the retry limit, which is higher after a success and lower after repeated failed calls."""
        if self._failed_call_count >= 5:
            return 1
        return 9 if self._has_succeeded else 5

    def _abandon_call(self, error: RetryableError, failures: list[Cause]) -> Exception:
        """Count a call that has no retry left, and return the exception to raise for it."""
        self._failed_call_count += 1
        if error.cause == "unreachable":
            self._unreachable_count += 1
            if self._unreachable_count > _MAX_CONSECUTIVE_UNREACHABLE:
                return RunStoppedError(f"{error}.", "unavailable", hint="Start the server, or correct its address.")
        kind: FailureKind = error.cause if error.cause in ("timeout", "unreachable") else "error"
        return TargetError(f"{error} ({format_count(len(failures), 'attempt')})", kind)

    async def send(self, request: HttpRequest, retry_policy: RetryPolicy) -> HttpResponse:
        """Send `request` once."""
        timeout = retry_policy.timeout
        if self._secrets:
            self._secrets.add_headers(request.headers)
            self._secrets.add_url(str(request.url))
        if self._session is None:
            # No cookies, so that cases stay independent of each other.
            connector = aiohttp.TCPConnector(limit=0)
            self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        start_time = monotonic()
        try:
            # A redirect is not followed: it could carry a key to another host, or end at a login page.
            async with self._session.request(
                request.method,
                request.url,
                headers=request.headers,
                data=request.body,
                ssl=request.tls,
                timeout=timeout,
                proxy=self._proxy,
                allow_redirects=False,
            ) as response:
                if self._secrets:
                    self._secrets.add_headers(response.headers)
                chunks = []
                size = 0
                while chunk := await response.content.readany():
                    chunks.append(chunk)
                    size += len(chunk)
                    if size > MAX_RESPONSE_BYTES:
                        raise TargetError(f"the response is larger than the limit of {MAX_RESPONSE_BYTES >> 20} MB")
        except TimeoutError:
            raise RetryableError(f"no response from {self._origin} within {timeout.total:g} s", "timeout") from None
        except aiohttp.ClientSSLError as error:
            hint = "If it uses a private certificate authority, set SSL_CERT_FILE to that certificate."
            raise RunStoppedError(
                f"TLS to {self._origin} failed: {error.os_error}.", "unavailable", hint=hint
            ) from None
        except aiohttp.ClientConnectorError as error:
            raise RetryableError(
                f"cannot connect to {self._origin}: {error.os_error.strerror}", "unreachable"
            ) from None
        except (aiohttp.InvalidURL, ValueError) as error:
            raise TargetError(f"the request cannot be sent: {error}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise RetryableError(
                f"the connection to {self._origin} failed: {getattr(error, 'message', error)}"
            ) from None
        return HttpResponse(
            status=response.status,
            headers=response.headers,
            body=b"".join(chunks),
            latency_ms=(monotonic() - start_time) * 1000,
            retries=0,
        )
