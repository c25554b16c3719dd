"""Token prices of models. An unknown price stays unknown."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Struct

from goldgate.core.records import Usage
from goldgate.providers.models.settings import ModelSettings

type Rate = Sequence[tuple[int, float]]
"""Price tiers, as (the input token count above which the tier applies, dollars per token)."""

_OPENAI_NAMES = re.compile(r"(ft:)?((chat)?gpt-(?!oss)|o\d|codex)")


class Price(Struct, frozen=True):
    input: Rate
    output: Rate
    cache_read: Rate
    cache_write: Rate

    def compute_cost(self, usage: Usage) -> float:
        uncached_input = max(0, usage.input - usage.cache_read - usage.cache_write)
        counts = uncached_input, usage.output, usage.cache_read, usage.cache_write
        return sum(
            tokens * next(dollars for start, dollars in reversed(rate) if usage.input > start)
            for tokens, rate in zip(counts, (self.input, self.output, self.cache_read, self.cache_write), strict=True)
        )


def find_price(vendor: str | None, model: str, settings: ModelSettings, *, has_custom_base_url: bool) -> Price | None:
    """Return the price in `settings`, or else the vendor's list price.

    With a custom base URL, the server is only OpenAI-compatible, so only OpenAI's own models have a list price.
    """
    input_cost = settings.cost if settings.input_cost is None else settings.input_cost
    output_cost = settings.cost if settings.output_cost is None else settings.output_cost
    if input_cost is not None and output_cost is not None:
        return Price([(-1, input_cost)], [(-1, output_cost)], [(-1, input_cost)], [(-1, input_cost)])
    if vendor is None or (has_custom_base_url and vendor == "openai" and not _OPENAI_NAMES.match(model)):
        return None
    return _find_list_price(vendor, model)


def _find_list_price(vendor: str, model: str) -> Price | None:
    """Extract the rates once, because genai-prices needs 0.1 ms to price each call."""
    from genai_prices import Usage as TokenUsage
    from genai_prices import calc_price
    from genai_prices.types import TieredPrices

    try:
        model_price = calc_price(
            TokenUsage(), model, provider_id=vendor, genai_request_timestamp=datetime.now(UTC)
        ).model_price
    except LookupError:
        return None

    def get_rate(name: str) -> Rate:
        price = getattr(model_price, f"{name}_mtok")
        if isinstance(price, TieredPrices):
            return [(-1, float(price.base) / 1e6), *((tier.start, float(tier.price) / 1e6) for tier in price.tiers)]
        return [] if price is None else [(-1, float(price) / 1e6)]

    input_rate = get_rate("input")
    if not input_rate:
        return None
    return Price(
        input=input_rate,
        output=get_rate("output") or [(-1, 0.0)],
        cache_read=get_rate("cache_read") or input_rate,
        cache_write=get_rate("cache_write") or input_rate,
    )
