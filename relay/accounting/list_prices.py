"""The list prices that are bundled with genai-prices. Importing this takes a fifth of a second."""

import re
from datetime import UTC, datetime
from decimal import Decimal

from genai_prices import Usage
from genai_prices.data import providers
from genai_prices.types import Provider, TieredPrices

from relay.accounting.rates import PRICE_NAMES, Rates, Steps, flat
from relay.config.hosts import Host

_FREE = re.compile(r":free$|moderation")  # other models without prices may only lack them


def find(host: Host, model: str, context: dict[str, str], at: float) -> Rates | None:
    model = model.lower().removeprefix("models/")  # Gemini takes either
    provider = _provider(host, model)
    info = provider.find_model(model, all_providers=providers) if provider else None
    if provider is None or info is None:
        return None
    when = datetime.fromtimestamp(at, UTC)
    listed = info.calc_price(Usage(), provider, genai_request_timestamp=when, price_context=context).model_price
    prices = {name: _steps(price) for name in PRICE_NAMES if (price := getattr(listed, name)) is not None}
    if not prices and _FREE.search(info.id):
        prices = {"input_mtok": flat(0), "output_mtok": flat(0)}
    return Rates(prices) if prices else None


def _provider(host: Host, model: str) -> Provider | None:
    """A public host that nobody knows is taken for a gateway to the model's maker."""
    if host.provider:
        return next((each for each in providers if each.id == host.price_list), None)
    by_address = (each for each in providers if re.match(each.api_pattern, host.address))
    by_name = (each for each in providers if each.model_match and each.model_match.is_match(model))
    return next(by_address, None) or next(by_name, None)


def _steps(price: Decimal | TieredPrices) -> Steps:
    if isinstance(price, TieredPrices):
        return (*((tier.start, float(tier.price)) for tier in reversed(price.tiers)), *flat(float(price.base)))
    return flat(float(price))
