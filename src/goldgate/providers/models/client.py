"""The client of one configured model, with caching, concurrency limits, retries, pricing and the cost limit."""

import copy
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from goldgate.core.credentials import is_placeholder
from goldgate.core.errors import TargetError, ValidationError, describe_exception
from goldgate.core.hashing import compute_cache_key
from goldgate.core.plan import MODEL_CONCURRENCY
from goldgate.core.records import FailureKind, Output, Usage
from goldgate.core.secrets import MASK, is_secret_name
from goldgate.core.substring_index import MIN_LENGTH
from goldgate.core.unambiguous_json import parse_unambiguous_json
from goldgate.core.values import encode, truncate_text
from goldgate.providers.models.prices import find_price
from goldgate.providers.models.settings import Json, read_settings
from goldgate.providers.models.vendor_errors import UnsupportedParameterError, classify_error, extract_error
from goldgate.providers.models.vendors import resolve_endpoint
from goldgate.providers.models.wire_format import ResponseBodyError
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.http.endpoint import HttpRequest, HttpResponse, RetryableError, RetryPolicy, parse_url

_TOKEN_LIMIT_NAMES = ("max_tokens", "max_completion_tokens")
_OPTIONAL_NAMES = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "seed", "reasoning_effort")
_ASSUMED_MAX_TOKENS = 32_768  # the cost limit reserves this many for a request without a token limit
_EMPTY_OUTPUT_ERRORS: dict[str | None, tuple[FailureKind, str]] = {
    "length": ("truncated", "the token limit was reached before any output. Raise `max_completion_tokens`"),
    "refusal": ("refused", "the model refused, and returned no text"),
    "content_filter": ("blocked", "the provider's filter blocked the output"),
}


class ModelClient:
    """Calls one chat model. The constructor raises `ValidationError` for an invalid id or config."""

    def __init__(self, provider_id: str, config: Mapping[str, Any], context: SuiteContext) -> None:
        self._provider_id = provider_id
        self._context = context
        self._run_context = context.run
        try:
            self.settings = settings = read_settings(config)
        except ValidationError as error:
            raise error.prepend_path("config") from None
        self._model_endpoint = model_endpoint = resolve_endpoint(provider_id, settings, context.env)
        self.name = model_endpoint.model
        self._litellm_send = None
        if model_endpoint.vendor.litellm_name is not None:
            from goldgate.providers.models.litellm_transport import LiteLLMTransport

            self._litellm_send = LiteLLMTransport(model_endpoint, settings, context.env).send
        self._wire_format = model_endpoint.vendor.wire_format
        self._url = parse_url(model_endpoint.url)
        self._run_context.secrets.add_headers(model_endpoint.headers)
        self._run_context.secrets.add_url(model_endpoint.url)
        model_endpoint.require_credentials(self._run_context)
        if not all(value.isprintable() for value in model_endpoint.headers.values()):
            raise ValidationError(
                f"a header or the key of `{provider_id}` holds a line break.",
                hint=f"Check {model_endpoint.key_source}.",
            )
        if self._url.password:
            model_endpoint.headers.pop("Authorization", None)

        try:
            self._options = (
                self._wire_format.build_options(self.name, settings, self._note_omitted_setting) | settings.passthrough
            )
        except (AttributeError, TypeError, ValueError) as error:
            raise ValidationError(
                f"`tools`, `thinking` or `response_format` is malformed: {error}.", "config"
            ) from None
        if self._options.get("stream"):
            raise ValidationError("streaming is not supported.", "config", hint="Remove `stream`.")
        self._accepted_options = dict(self._options)
        identity_headers = {name: value for name, value in settings.headers.items() if not is_secret_name(name)}
        self.identity = str(self._url.with_user(None)), identity_headers, self._options
        self._cache_namespace = encode([*self.identity[:2], settings.show_thinking, *self._list_credentials()])
        self._parses_json = settings.schema is not None

        self._price = find_price(
            model_endpoint.vendor.price_vendor,
            self.name,
            settings,
            has_custom_base_url=model_endpoint.has_custom_base_url,
        )
        cost_limit = self._run_context.cost_limit
        if self._price is None and cost_limit.max_cost is not None:
            hint = "Set `inputCost` and `outputCost` in its config, in US dollars per token (0 if it is free)."
            raise ValidationError(
                f"the price of `{provider_id}` is unknown, so --max-cost cannot be enforced.", hint=hint
            )
        self._meter = None if cost_limit.max_cost is None else cost_limit.get_meter((provider_id, model_endpoint.url))
        timeout = settings.timeout_ms / 1000 if settings.timeout_ms else context.call_timeout
        self._retry_policy = RetryPolicy.from_settings(timeout, settings.max_retries, timeout_retries=2)
        self._http_endpoint = self._run_context.get_endpoint(
            self._url, self.name, context.concurrency or MODEL_CONCURRENCY, context.env
        )

    def _list_credentials(self) -> list[str]:
        """Return the credentials that the config sets. They may identify a user, so they are in the cache key.

        The key in the vendor's default environment variable is left out, so that rotating it keeps the cache.
        """
        settings = self.settings
        headers = [value for name, value in settings.headers.items() if is_secret_name(name)]
        named_key = settings.api_key_envar and self._context.env.get(settings.api_key_envar)
        keys = filter(None, [settings.api_key, named_key, settings.access_token, settings.aws_key])
        secret_keys = [key for key in keys if len(key) >= MIN_LENGTH and not is_placeholder(key)]
        return [*secret_keys, *headers, *filter(None, [self._url.user, self._url.password])]

    @property
    def stored_call(self) -> Json:
        url, headers, options = self.identity
        return {
            "model": self.name,
            "url": url,
            "headers": headers,
            "options": options,
            "thinking": self.settings.show_thinking,
        }

    def build_replay_client(self, call: Json) -> ModelClient | None:
        """Return a copy of this client that makes the stored `call`, or None if `call` has another destination.

        A stored run may come from a file, so it never chooses where the key is sent.
        """
        own_call = self.stored_call
        model = str(call.get("model"))
        is_same_url = call.get("url") == own_call["url"].replace(f"/{self.name}", f"/{model}")
        if not is_same_url or not re.fullmatch(r"[\w.:@/-]+", model):
            return None
        if ".." in model or any(call.get(key) != own_call[key] for key in ("headers", "thinking")):
            return None
        options = call.get("options")
        if not isinstance(options, dict) or MASK.encode() in encode(options):
            return None
        replay_client = copy.copy(self)
        replay_client.name = model
        replay_client._url = self._url.with_path(parse_url(call["url"]).path, keep_query=True)
        replay_client._options = options
        replay_client._accepted_options = dict(options)
        replay_client._parses_json = bool(re.search(rb'"json_schema"|"response(Json)?Schema"', encode(options)))
        if model != self.name:
            replay_client._price = find_price(
                self._model_endpoint.vendor.price_vendor,
                model,
                self.settings,
                has_custom_base_url=self._model_endpoint.has_custom_base_url,
            )
        return None if self._litellm_send or (replay_client._meter and replay_client._price is None) else replay_client

    def _note_omitted_setting(self, name: str) -> None:
        self._run_context.add_note(f"{self._provider_id} does not accept `{name}`, so it is not sent.")

    async def complete_chat(self, messages: list[Json], *, repeat: int = 0, bypass_cache: bool = False) -> Output:
        """Return the model's output, cached separately for each `repeat`. Raises `TargetError` or `RunStoppedError`."""
        request = self._encode_request(self._options, messages)
        key = compute_cache_key(self._cache_namespace, request, repeat)
        if self._meter is None:
            return await self._context.call_with_cache(
                key, bypass_cache=bypass_cache, call=lambda: self._send_request(messages, request)
            )
        assert self._price
        limits = [self._options.get(name) for name in _TOKEN_LIMIT_NAMES]
        limit = next(filter(None, limits), self._options.get("generationConfig", {}).get("maxOutputTokens"))
        input_cost = self._price.compute_cost(Usage(input=len(request) // 4))
        max_output_cost = self._price.compute_cost(Usage(output=limit or _ASSUMED_MAX_TOKENS))
        charge = self._meter.charge
        return await self._context.call_with_cache(
            key,
            bypass_cache=bypass_cache,
            call=lambda: charge(lambda: self._send_request(messages, request), input_cost, max_output_cost),
        )

    def _encode_request(self, options: Json, messages: list[Json]) -> bytes:
        try:
            return encode(self._wire_format.build_body(options, messages))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise TargetError(f"a message of the prompt is malformed: {describe_exception(error)}") from None

    async def _send_request(self, messages: list[Json], request: bytes) -> Output:
        while True:
            options = self._accepted_options
            body = request if options == self._options else self._encode_request(options, messages)
            headers = self._model_endpoint.headers
            if self._model_endpoint.fetch_auth_headers:
                headers = {**headers, **await self._model_endpoint.fetch_auth_headers()}
                self._run_context.secrets.mask(headers)
            try:
                send = self._litellm_send or self._http_endpoint.send
                http_request = HttpRequest("POST", self._url, headers, body)
                return await self._http_endpoint.call(
                    partial(send, http_request, self._retry_policy), self._parse_response, self._retry_policy
                )
            except UnsupportedParameterError as error:
                if options is self._accepted_options and not self._adapt_options(str(error)):
                    raise

    def _adapt_options(self, error_message: str) -> bool:
        """Rename or drop the parameter that `error_message` names. A deployment's name need not reveal its model."""
        matches = (
            re.search(rf"\b{name}\b", error_message)
            for name in (*_TOKEN_LIMIT_NAMES, *_OPTIONAL_NAMES)
            if name in self._accepted_options
        )
        first_match = min(filter(None, matches), key=re.Match.start, default=None)
        if not first_match:
            return False
        name = first_match[0]
        options = dict(self._accepted_options)
        if name in _TOKEN_LIMIT_NAMES:
            if name not in self._options:  # both spellings have been rejected
                return False
            other_name = next(alternative for alternative in _TOKEN_LIMIT_NAMES if alternative != name)
            options[other_name] = getattr(self.settings, other_name) or options[name]
        elif getattr(self.settings, name) is not None:
            self._note_omitted_setting(name)
        del options[name]
        self._accepted_options = options
        return True

    def _parse_response(self, response: HttpResponse) -> Output:
        if response.status >= 300:
            raise classify_error(extract_error(response), response, self._model_endpoint)
        try:
            output = self._wire_format.parse_response(response.body)
        except ResponseBodyError as failure:
            raise classify_error(failure.error, response, self._model_endpoint) from None
        except ValueError, RecursionError:
            raise RetryableError(
                f"the response is not a chat completion: {truncate_text(' '.join(response.text.split()), 200)}"
            ) from None
        value = output.value
        cost = output.cost
        if cost is None and self._price and output.usage:
            cost = self._price.compute_cost(output.usage)
        if self._parses_json and isinstance(value, str):
            value = parse_unambiguous_json(value, default=value)
        elif self.settings.show_thinking and output.reasoning and isinstance(value, str):
            value = f"Thinking: {output.reasoning}\n\n{value}"
        output = replace(output, value=value, cost=cost, latency_ms=response.latency_ms, retries=response.retries)
        if output.finish not in ("stop", "tool_calls", None):
            _require_usable_output(output)
        return output


def _require_usable_output(output: Output) -> None:
    """Raise `TargetError` for a blocked or empty output, on which a check such as `not-contains` would pass."""
    if output.finish == "content_filter" or not output.text.strip():
        kind, problem = _EMPTY_OUTPUT_ERRORS.get(
            output.finish, ("error", f"the model ended with `{output.finish}` and no output")
        )
        reason = (output.metadata or {}).get("reason")
        raise TargetError(f"{problem}{f' ({reason})' if reason else ''}", kind, output)
