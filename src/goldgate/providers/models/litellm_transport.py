"""Bedrock and other vendors, through LiteLLM. Goldgate keeps retries, concurrency, the cache and the cost limit."""

import asyncio
import os
from collections.abc import Mapping
from time import monotonic
from typing import Any

from goldgate.core.errors import ValidationError
from goldgate.core.values import encode, parse_json
from goldgate.providers.models.settings import ModelSettings, drop_none_values
from goldgate.providers.models.vendors import ModelEndpoint
from goldgate.runtime.http.endpoint import HttpRequest, HttpResponse, RetryableError, RetryPolicy


def _import_litellm() -> Any:
    # Otherwise importing it downloads a price list, and reads .env files into this process.
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    try:
        import litellm
    except ImportError:
        raise ValidationError(
            'this vendor needs the `vendors` extra: `pip install ".[vendors]"` in Goldgate\'s source directory.'
        ) from None
    litellm.suppress_debug_info = True
    return litellm


class LiteLLMTransport:
    def __init__(self, endpoint: ModelEndpoint, settings: ModelSettings, env: Mapping[str, str]) -> None:
        self._litellm = _import_litellm()
        model = f"{endpoint.vendor.litellm_name}{endpoint.model}"
        vendor = model.partition("/")[0]
        if vendor not in self._litellm.provider_list:
            raise ValidationError(
                f"LiteLLM has no vendor `{vendor}`.", hint="Write `vendor:NAME/MODEL` with one of its names."
            )
        key = endpoint.headers.get("Authorization", "").removeprefix("Bearer ") or env.get(f"{vendor.upper()}_API_KEY")
        arguments = {
            "model": model,
            "api_key": key,
            "api_base": settings.base_url,
            "extra_headers": settings.headers or None,
        }
        if vendor in ("bedrock", "sagemaker"):
            endpoint.key_source = "your AWS credentials"
            arguments |= {
                "aws_region_name": settings.region
                or env.get("AWS_BEDROCK_REGION")
                or env.get("AWS_REGION")
                or "us-east-1",
                "aws_access_key_id": settings.aws_key or env.get("AWS_ACCESS_KEY_ID"),
                "aws_secret_access_key": settings.aws_secret or env.get("AWS_SECRET_ACCESS_KEY"),
                "aws_session_token": settings.aws_session or env.get("AWS_SESSION_TOKEN"),
                "aws_profile_name": settings.aws_profile or env.get("AWS_PROFILE"),
                "api_base": settings.base_url or env.get("AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
            }
        self._arguments = drop_none_values(arguments) | {"drop_params": True, "max_retries": 0}

    async def send(self, request: HttpRequest, retry_policy: RetryPolicy) -> HttpResponse:
        """Make one attempt, and return its result or error as a response in OpenAI's format."""
        start_time = monotonic()
        timeout = retry_policy.timeout.total
        try:
            async with asyncio.timeout(timeout):
                completion = await self._litellm.acompletion(**parse_json(request.body or b"") | self._arguments)
        except TimeoutError, self._litellm.Timeout:
            raise RetryableError(f"no response within {timeout:g} s", "timeout") from None
        except Exception as error:  # LiteLLM gives each vendor's errors the status that OpenAI would
            status = 401 if "Unable to locate credentials" in str(error) else getattr(error, "status_code", 400)
            headers = {
                name.lower(): value for name, value in (getattr(error, "litellm_response_headers", None) or {}).items()
            }
            body = encode({"error": {"message": str(error).partition("Traceback")[0]}})
            return HttpResponse(status, headers, body, latency_ms=0.0, retries=0)
        body = encode(completion.model_dump(mode="json", warnings=False))
        return HttpResponse(200, {}, body, latency_ms=(monotonic() - start_time) * 1000, retries=0)
