"""What tokens cost: the configuration's prices, else those bundled with genai-prices."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from genai_prices.data import providers
from genai_prices.types import ModelInfo, TieredPrices

from relay.config import Config, globs
from relay.model.usage import Usage

_QUARTER_HOUR = 900  # some prices change with the date, or the time of day

Rate = tuple[tuple[int, float], ...]  # (above this many input tokens, dollars per million), highest first


class Rates(NamedTuple):
    input: Rate
    output: Rate
    cached: Rate = ()
    cache_write: Rate = ()
    per_request: float = 0.0


class Prices:
    """The library finds the rates. Its own arithmetic would add a third to a short request's CPU, so that is here."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._rates = lru_cache(4096)(self._find)

    def cost(self, upstream: str, model: str, usage: Usage, at: float) -> float | None:
        rates = self._rates(upstream, model, int(at // _QUARTER_HOUR))
        if rates is None:
            return None
        read = usage.input_tokens
        cached = min(usage.cached_tokens, read)
        written = min(usage.cache_write_tokens, read - cached)
        parts = (
            (rates.input, read - cached - written),
            (rates.cached or rates.input, cached),
            (rates.cache_write or rates.input, written),
            (rates.output, usage.output_tokens),
        )
        dollars = sum(tokens * _dollars(rate, read) for rate, tokens in parts if tokens)
        return round(dollars / 1e6 + rates.per_request, 12)

    def _find(self, upstream: str, model: str, quarter_hour: int) -> Rates | None:
        settings = self._config.upstreams.get(upstream)
        for prices in (settings.prices if settings else {}, self._config.prices):
            matching = (price for pattern, price in prices.items() if globs.matcher(pattern)(model))
            if price := prices.get(model) or next(matching, None):
                return Rates(*map(_rate, (price.input, price.output, price.cached, price.cache_write)))  # type: ignore[arg-type]
        info = _bundled(settings.base_url if settings else "", model.lower())
        if info is None:
            return None
        listed = info.get_prices(datetime.fromtimestamp(quarter_hour * _QUARTER_HOUR, UTC))
        if listed.input_mtok is None and listed.output_mtok is None:
            return None
        rates = (listed.input_mtok, listed.output_mtok, listed.cache_read_mtok, listed.cache_write_mtok)
        return Rates(*map(_rate, rates), _dollars(_rate(listed.requests_kcount), 0) / 1000)  # type: ignore[arg-type,call-arg]


def _bundled(base_url: str, model: str) -> ModelInfo | None:
    """The provider is known by its address or, behind another gateway, by the model's name."""
    by_address = (each for each in providers if re.match(each.api_pattern, base_url))
    by_name = (each for each in providers if each.model_match and each.model_match.is_match(model))
    provider = next(by_address, None) or next(by_name, None)
    return provider.find_model(model, all_providers=providers) if provider else None


def _rate(price: Any) -> Rate:
    if isinstance(price, TieredPrices):
        return (*((tier.start, float(tier.price)) for tier in reversed(price.tiers)), (-1, float(price.base)))
    return () if price is None else ((-1, float(price)),)


def _dollars(rate: Rate, input_tokens: int) -> float:
    for above, dollars in rate:
        if input_tokens > above:
            return dollars
    return 0.0
