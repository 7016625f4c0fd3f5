"""What an attempt cost: by the configuration's prices, else as the provider states, else at list price."""

import time
from functools import lru_cache
from importlib import import_module
from threading import Thread
from typing import Any

from relay.accounting.bill import stated_cost, units_used
from relay.accounting.rates import Rates, flat
from relay.accounting.record import AttemptRecord
from relay.config import Config, globs
from relay.config.hosts import Host
from relay.dialects.usage import extra_rounds, fallback_model, own_usage
from relay.model.usage import Usage
from relay.wire.jsonx import Json, obj

_QUARTER_HOUR = 900  # some prices change with the date, or the time of day
_LONGEST_NAME = 256
_LIST_PRICES = "relay.accounting.list_prices"
_DEAR_MODEL = Rates({"input_mtok": flat(15), "output_mtok": flat(75)})

_Tier = tuple[str, str, int]  # service tier, speed and quarter hour


class Prices:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._public = {
            name: host for name, settings in config.upstreams.items() if not (host := Host(settings)).is_private
        }
        self._configured = lru_cache(4096)(self._find_configured)
        self._listed = lru_cache(4096)(self._find_listed)
        self._is_prepared = not self._public
        if self._public and any(client.budget for client in config.clients.values()):
            import_module(_LIST_PRICES)  # a budget needs them before its first request is sent

    def prepare(self) -> None:
        """Reads the list prices beside the event loop, while the first request waits for its answer."""
        if not self._is_prepared:
            self._is_prepared = True
            Thread(target=import_module, args=[_LIST_PRICES], name="list-prices").start()

    def cost(self, attempt: AttemptRecord, at: float) -> float | None:
        """In dollars, or None if unknown."""
        if not (attempt.usage or attempt.stated):
            return None
        upstream, usage, stated = attempt.upstream, attempt.usage, attempt.stated or {}
        asked, answered = _name(attempt.model), _name(stated.get("model"))
        report = obj(stated.get("usage"))
        service_tier = _name(stated.get("service_tier") or report.get("service_tier"))
        tier = (service_tier, _name(report.get("speed")), int(at // _QUARTER_HOUR))

        configured = self._configured(upstream, asked, answered)
        if configured and (dollars := self._total(attempt, report, configured, tier)) is not None:
            return dollars
        billed = stated_cost(stated)
        if billed is not None and not (usage and usage.estimated):
            return billed
        listed = self._listed(upstream, answered, tier) or self._listed(upstream, asked, tier)
        dollars = self._total(attempt, report, listed, tier) if listed else None
        return billed if dollars is None else max(dollars, billed or 0)  # a cut answer states only its cost so far

    def ceiling(self, upstream: str, model: str, input_tokens: int, output_tokens: int) -> float | None:
        """What so many tokens cost, uncached and at the standard tier. None if the model has no price there."""
        rates = self._rates(upstream, _name(model), ("", "", int(time.time() // _QUARTER_HOUR)))
        if rates is None:
            host = self._public.get(upstream)
            if not (host and host.states_cost):
                return None
            rates = _DEAR_MODEL  # until the answer says what it cost
        return rates.charge({"input": input_tokens, "output": output_tokens}, input_tokens) or 0.0

    def _total(self, attempt: AttemptRecord, report: Json, rates: Rates, tier: _Tier) -> float | None:
        tool_usage = obj(attempt.stated and attempt.stated.get("tool_usage"))
        if not report.get("iterations"):
            total = _charge(rates, attempt.usage, report, tool_usage)
        else:  # several calls, each at the prices of its own model
            calls = [(fallback_model(report), report), *((each.get("model"), each) for each in extra_rounds(report))]
            charges = (
                _charge(self._rates(attempt.upstream, _name(model), tier) or rates, own_usage(call), call, {})
                for model, call in calls
            )
            known = [dollars for dollars in charges if dollars is not None]
            total = sum(known) if known else None
        return total and round(total, 12)

    def _rates(self, upstream: str, model: str, tier: _Tier) -> Rates | None:
        return (self._configured(upstream, model) or self._listed(upstream, model, tier)) if model else None

    def _find_configured(self, upstream: str, *models: str) -> Rates | None:
        settings = self._config.upstreams.get(upstream)
        for prices in (settings.prices if settings else {}, self._config.prices):
            for model in filter(None, models):
                matching = (price for pattern, price in prices.items() if globs.matcher(pattern)(model))
                if price := prices.get(model) or next(matching, None):
                    given = {
                        "input_mtok": price.input,
                        "output_mtok": price.output,
                        "cache_read_mtok": price.cached,
                        "cache_write_mtok": price.cache_write,
                    }
                    return Rates({name: flat(dollars) for name, dollars in given.items() if dollars is not None})
        return None

    def _find_listed(self, upstream: str, model: str, tier: _Tier) -> Rates | None:
        if not model or upstream not in self._public:
            return None
        from relay.accounting import list_prices

        service_tier, speed, quarter_hour = tier
        context = {"service_tier": service_tier, "speed": speed}
        return list_prices.find(self._public[upstream], model, context, quarter_hour * _QUARTER_HOUR)


def _charge(rates: Rates, usage: Usage | None, report: Json, tool_usage: Json) -> float | None:
    return rates.charge(units_used(usage, report, tool_usage), usage.input_tokens if usage else 0)


def _name(value: Any) -> str:
    """Bounded, since names from clients and providers are kept in caches."""
    return value[:_LONGEST_NAME] if type(value) is str else ""
