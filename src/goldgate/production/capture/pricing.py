"""Computes the list price of traffic that does not report its cost."""

import re
from functools import lru_cache

from goldgate.core.records import Usage
from goldgate.providers.models.prices import Price, find_price
from goldgate.providers.models.settings import ModelSettings

_PRICE_VENDORS = {
    "aws.bedrock": "aws",
    "az.ai.openai": "azure",
    "azure.ai.inference": "azure",
    "azure.ai.openai": "azure",
    "gcp.gemini": "google",
    "gcp.gen_ai": "google",
    "gcp.vertex.agent": "google",
    "gcp.vertex_ai": "google",
    "gemini": "google",
    "mistral_ai": "mistral",
    "vertex_ai": "google",
    "x_ai": "x-ai",
    "xai": "x-ai",
}
_ROUTING_PREFIX = re.compile(r"(openai|anthropic|azure|gemini|vertex_ai)/")  # LiteLLM's names
_VENDORS_BY_MODEL_PREFIX = {"claude-": "anthropic", "gemini-": "google", "grok-": "x-ai"}


@lru_cache(maxsize=1024)
def _find_model_price(provider: str, model: str) -> Price | None:
    """Return the price of `model` at `provider`, or None.

    Instrumentation reports `openai` for any server that OpenAI's client calls. In that case only a proprietary model's
    name identifies the vendor: an open-weights model may be self-hosted at no cost.
    """
    route = _ROUTING_PREFIX.match(model)
    if route and provider != "openrouter":
        provider = route[1]
        model = model[route.end() :]
    vendor = _PRICE_VENDORS.get(provider, provider)
    if vendor in ("", "openai"):
        vendor = next(
            (model_vendor for prefix, model_vendor in _VENDORS_BY_MODEL_PREFIX.items() if model.startswith(prefix)),
            "openai",
        )
    return find_price(vendor, model, ModelSettings(), has_custom_base_url=True)


def compute_list_cost(usage: Usage | None, provider: str | None, *models: str | None) -> float | None:
    """Return the cost of `usage` at the price of the first of `models` that has one."""
    if not usage:
        return None
    for model in filter(None, models):
        if price := _find_model_price((provider or "").lower(), model.removeprefix("models/")):
            return price.compute_cost(usage)
    return None
