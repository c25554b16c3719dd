"""Embeddings from a vendor or from a model on this machine: batched, and cached per text."""

import asyncio
import base64
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from goldgate.core.errors import RunStoppedError, ValidationError, describe_exception
from goldgate.core.hashing import compute_cache_key
from goldgate.core.plan import MODEL_CONCURRENCY
from goldgate.core.records import Output, Usage
from goldgate.core.values import encode, parse_json, truncate_text
from goldgate.providers.models import gemini, openai
from goldgate.providers.models.prices import find_price
from goldgate.providers.models.settings import read_settings
from goldgate.providers.models.vendor_errors import classify_error, extract_error
from goldgate.providers.models.vendors import is_model, resolve_endpoint
from goldgate.runtime.context import SuiteContext
from goldgate.runtime.http.batching import RequestBatcher
from goldgate.runtime.http.endpoint import HttpRequest, HttpResponse, RetryableError, RetryPolicy, parse_url

DEFAULT_LOCAL_MODEL = "local:Xenova/all-MiniLM-L6-v2"
_BATCH_WINDOW_SECONDS = 0.005


class _HostedModel:
    """A vendor's embedding model. Each output holds one vector per text."""

    def __init__(self, name: str, config: Mapping[str, Any], context: SuiteContext) -> None:
        settings = read_settings(config)
        self._model_endpoint = model_endpoint = resolve_endpoint(name, settings, context.env)
        if model_endpoint.vendor.wire_format not in (openai, gemini) or model_endpoint.vendor.litellm_name is not None:
            raise ValidationError(
                f"`{name}` does not support embeddings.",
                hint=f"Use an OpenAI-compatible server, Gemini, or `{DEFAULT_LOCAL_MODEL}`.",
            )
        model_endpoint.require_credentials(context.run)
        self._secrets = context.run.secrets
        self._passthrough = settings.passthrough
        self._secrets.mask(model_endpoint.headers)
        if model_endpoint.vendor.wire_format is openai:
            self._api_format = "openai"
        else:
            self._api_format = "vertex" if name.startswith("vertex:") else "gemini"
        # Vertex takes one text per call for gemini-embedding-001.
        self.batch_size = 1 if self._api_format == "vertex" else 96
        method = ":predict" if self._api_format == "vertex" else ":batchEmbedContents"
        self._url = parse_url(
            model_endpoint.url.replace("/chat/completions", "/embeddings").replace(":generateContent", method)
        )
        self.identity: Any = str(self._url.with_user(None)), model_endpoint.model, self._passthrough
        self._price = find_price(
            model_endpoint.vendor.price_vendor,
            model_endpoint.model,
            settings,
            has_custom_base_url=model_endpoint.has_custom_base_url,
        )
        cost_limit = context.run.cost_limit
        if self._price is None and cost_limit.max_cost is not None:
            raise ValidationError(
                f"the price of `{name}` is unknown, so --max-cost cannot be enforced.", hint="Set its `cost` per token."
            )
        self._meter = None if cost_limit.max_cost is None else cost_limit.get_meter((name, model_endpoint.url))
        self._retry_policy = RetryPolicy.from_settings(context.call_timeout, settings.max_retries, timeout_retries=2)
        self._http_endpoint = context.run.get_endpoint(
            self._url, model_endpoint.model, context.concurrency or MODEL_CONCURRENCY, context.env
        )

    def _build_body(self, texts: Sequence[str]) -> dict[str, Any]:
        model = self._model_endpoint.model
        if self._api_format == "openai":
            return {"model": model, "input": texts, **self._passthrough}
        if self._api_format == "vertex":
            return {
                "instances": [{"content": text, "task_type": "SEMANTIC_SIMILARITY"} for text in texts],
                **self._passthrough,
            }
        common = {
            "model": f"models/{model.removeprefix('models/')}",
            "taskType": "SEMANTIC_SIMILARITY",
            **self._passthrough,
        }
        return {"requests": [{"content": {"parts": [{"text": text}]}, **common} for text in texts]}

    def _parse_response(self, texts: Sequence[str], response: HttpResponse) -> Output:
        if response.status >= 300:
            raise classify_error(extract_error(response), response, self._model_endpoint)
        try:
            body = parse_json(response.body)
            if self._api_format == "openai":
                vectors = [item["embedding"] for item in sorted(body["data"], key=lambda item: item.get("index", 0))]
            elif self._api_format == "vertex":
                vectors = [item["embeddings"]["values"] for item in body["predictions"]]
            else:
                vectors = [item["values"] for item in body["embeddings"]]
            matrix = np.array(vectors, dtype=np.float32).reshape(len(texts), len(vectors[0]))
            tokens = (body.get("usage") or {}).get("prompt_tokens") or sum(map(len, texts)) // 4
        except ValueError, LookupError, TypeError, AttributeError:
            raise RetryableError(
                f"the response is not one embedding for each text: {truncate_text(response.text, 200)}"
            ) from None
        return Output(matrix, cost=self._price.compute_cost(Usage(tokens)) if self._price else None)

    async def __call__(self, texts: Sequence[str]) -> Output:
        async def call() -> Output:
            headers = {
                **self._model_endpoint.headers,
                **(await self._model_endpoint.fetch_auth_headers() if self._model_endpoint.fetch_auth_headers else {}),
            }
            self._secrets.mask(headers)
            http_request = HttpRequest("POST", self._url, headers, encode(self._build_body(texts)))
            send = partial(self._http_endpoint.send, http_request, self._retry_policy)
            return await self._http_endpoint.call(send, partial(self._parse_response, texts), self._retry_policy)

        if self._meter and self._price:
            return await self._meter.charge(call, self._price.compute_cost(Usage(sum(map(len, texts)) // 4)), 0.0)
        return await call()


def split_into_windows(text: str, tokenizer: Any) -> list[str]:
    """Halve `text`, at a space if one is near the middle, until `tokenizer` truncates no part."""
    if len(text) < 2 or len(tokenizer.encode(text).ids) < tokenizer.truncation["max_length"]:
        return [text]
    middle = len(text) // 2
    space_index = text.rfind(" ", middle // 2, middle)
    split_index = space_index if space_index > 0 else middle
    return split_into_windows(text[:split_index], tokenizer) + split_into_windows(text[split_index:], tokenizer)


class _LocalModel:
    """An ONNX model from Hugging Face, run by fastembed. It is downloaded on first use.

    A text longer than the model's context window gets the mean of its windows' vectors, weighted by length.
    """

    batch_size = 32

    def __init__(self, name: str) -> None:
        if find_spec("fastembed") is None:
            raise ValidationError(
                "a local embedding model needs an extra.", hint="Install Goldgate as `goldgate[local]`."
            )
        self._name = name
        self.identity: Any = name, "windowed"
        self._model: Any = None
        self._lock = asyncio.Lock()

    def _load_model(self) -> Any:
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        name = self._name.removeprefix("local:")
        if name.lower() not in (supported["model"].lower() for supported in TextEmbedding.list_supported_models()):
            TextEmbedding.add_custom_model(
                name, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=name), dim=0
            )
        return TextEmbedding(name)

    def _embed_texts(self, texts: Sequence[str]) -> Output:
        try:
            self._model = self._model or self._load_model()
        except Exception as error:
            raise RunStoppedError(
                f"`{self._name}` cannot be loaded: {describe_exception(error)}", "unavailable"
            ) from None
        windows_by_text = [split_into_windows(text, self._model.model.tokenizer) for text in texts]
        vectors = iter(
            self._model.embed([window for windows in windows_by_text for window in windows], self.batch_size)
        )
        means = [
            np.average([next(vectors) for _ in windows], axis=0, weights=[len(window) or 1 for window in windows])
            for windows in windows_by_text
        ]
        return Output(means, cost=0.0)

    async def __call__(self, texts: Sequence[str]) -> Output:
        async with self._lock:
            return await asyncio.to_thread(self._embed_texts, texts)


class Embedder:
    """Batches concurrent texts into one call. The constructor raises `ValidationError` for an invalid model."""

    def __init__(self, name: str, config: Mapping[str, Any], context: SuiteContext) -> None:
        prefix, _, rest = name.partition(":")
        self.name = f"{prefix}:{rest.removeprefix('embeddings:').removeprefix('embedding:')}"
        if prefix != "local" and not is_model(name):
            raise ValidationError(
                f"`{name}` is not an embedding model.", "provider", hint=f"Name one such as `{DEFAULT_LOCAL_MODEL}`."
            )
        self._backend = _LocalModel(name) if prefix == "local" else _HostedModel(self.name, config, context)
        self.identity = self._backend.identity
        self._context = context
        self._cache_namespace = encode(["embedding", self.identity])
        self._batcher = RequestBatcher(self._backend, self._backend.batch_size, _BATCH_WINDOW_SECONDS)

    async def embed(self, text: str) -> tuple[NDArray[np.float32], float]:
        """Return the vector and its cost, which is 0 if it was cached. Raises `TargetError` or `RunStoppedError`."""
        output = await self._context.call_with_cache(
            compute_cache_key(self._cache_namespace, encode(text), 0),
            bypass_cache=False,
            call=lambda: self._fetch_embedding(text),
        )
        return np.frombuffer(base64.b64decode(output.value), np.float32), 0.0 if output.cached else output.cost or 0.0

    async def _fetch_embedding(self, text: str) -> Output:
        output = await self._batcher.submit(text)
        return replace(output, value=base64.b64encode(np.asarray(output.value, np.float32).tobytes()).decode())
