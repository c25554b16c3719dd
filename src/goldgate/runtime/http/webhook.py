"""Posts a message to a Slack-compatible webhook, whose URL is a secret."""

import os
from collections.abc import Mapping
from typing import Any

import aiohttp
from yarl import URL

from goldgate.core.values import truncate_text
from goldgate.runtime.http.endpoint import HttpResponse, RetryableError, find_proxy

_MAX_TEXT_LENGTH = 2000
# Slack reads `<!channel>` and `<url|label>`. Compatible services also read a bare `@channel` and `[label](url)`.
_MARKUP_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\u200b", "]": "]\u200b"})


async def post_webhook(url: URL, text: str, extra: Mapping[str, Any]) -> None:
    """Post `text` and the fields in `extra`. Raises `RetryableError`, whose message omits `url`."""
    body = {
        "text": truncate_text(text, _MAX_TEXT_LENGTH).translate(_MARKUP_ESCAPES),
        "mrkdwn": False,
        "unfurl_links": False,
        **extra,
    }
    options: dict[str, Any] = {"proxy": find_proxy(url, os.environ), "timeout": aiohttp.ClientTimeout(total=15)}
    try:
        async with aiohttp.request("POST", url, json=body, allow_redirects=False, **options) as http_response:
            response = HttpResponse(
                status=http_response.status, headers=http_response.headers, body=b"", latency_ms=0, retries=0
            )
    except (aiohttp.ClientError, TimeoutError) as error:
        raise RetryableError(f"the webhook did not respond ({type(error).__name__})", "unreachable") from None
    if response.status >= 300:
        raise RetryableError(f"the webhook returned status {response.status}", retry_after=response.retry_after)
