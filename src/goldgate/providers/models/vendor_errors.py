"""Classifies a vendor's error: retry the call, fail one trial, or stop the run."""

import re
from typing import Any

from goldgate.core.errors import RunStoppedError, TargetError
from goldgate.core.values import parse_json_or_text, to_text, truncate_text
from goldgate.providers.models.vendors import ModelEndpoint
from goldgate.runtime.http.endpoint import HttpResponse, RetryableError

_INVALID_KEY = re.compile(r"invalid_api_key|API_KEY_INVALID|API key not valid|authentication_error")
# Gemini reports a per-minute limit as "exceeded your current quota" too, so only codes are trusted for a 429.
_NO_CREDIT = re.compile(r"insufficient_quota|billing_(hard_limit|not_active|error)|credit balance is too low|PerDay")
_FILTERED = re.compile(r"content_filter|content_policy|ResponsibleAI|flagged")
_UNSUPPORTED = re.compile(r"unsupported|not supported|does not support|unrecognized|deprecated|not permitted", re.I)


class UnsupportedParameterError(TargetError):
    """The model does not accept one of the request's parameters."""


def extract_error(response: HttpResponse) -> Any:
    body = parse_json_or_text(response.text)
    body = body[0] if isinstance(body, list) and body else body  # Vertex sometimes wraps it in a list
    return body.get("error", body) if isinstance(body, dict) else body


def classify_error(error: Any, response: HttpResponse, endpoint: ModelEndpoint) -> Exception:
    """Return the exception to raise for `error`, the error object of `response`."""
    status = response.status
    details = to_text(error)
    message = error.get("message") or details if isinstance(error, dict) else details
    description = f"HTTP {status}: {truncate_text(' '.join(str(message).split()), 500) or 'no message'}"
    if status < 300:
        code = error.get("code") if isinstance(error, dict) else None
        status = code if type(code) is int and code >= 400 else 500
    retry_seconds = response.retry_after
    if delay := re.search(r'"retryDelay":"(\d+(?:\.\d+)?)s"', details):
        retry_seconds = float(delay[1])

    if status in (400, 403) and _FILTERED.search(details):
        return TargetError(f"the provider's filter blocked the prompt. {description}", "blocked")
    if _NO_CREDIT.search(details) or (status == 402 and retry_seconds is None):
        return RunStoppedError(
            f"the quota for {endpoint.model} is used up.", "quota", hint=f"Add credit or raise the limit. {description}"
        )
    if status in (401, 403) or _INVALID_KEY.search(details):
        return RunStoppedError(
            f"{endpoint.model} refused the credentials.",
            "credentials",
            hint=f"Check {endpoint.key_source}. {description}",
        )
    if status in (404, 405) or 300 <= status < 400:
        problem = f"{endpoint.url.partition('?')[0]} does not serve {endpoint.model}"
        return RunStoppedError(
            f"{problem}.", "unavailable", hint=f"Check the model's name and the base URL. {description}"
        )
    if status in (402, 429, 529) and "Request too large" not in details:
        return RetryableError(description, "rate_limit", retry_seconds)
    if status in (408, 409) or status >= 500:
        return RetryableError(description, "fault", retry_seconds)
    return UnsupportedParameterError(description) if _UNSUPPORTED.search(details) else TargetError(description)
