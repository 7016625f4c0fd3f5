"""One model's prices, and the arithmetic. That of genai-prices would add a third to a short request's CPU."""

from collections.abc import Mapping

from relay.accounting.bill import Units

Steps = tuple[tuple[int, float], ...]  # (above this many input tokens, the price), highest first

_IN, _OUT, _CACHED, _MILLION = "input_mtok", "output_mtok", "cache_read_mtok", 10**6

# Each unit: how many a price is for, and its price by genai-prices' names. The first that the model has applies.
UNITS: dict[str, tuple[int, tuple[str, ...]]] = {
    "input": (_MILLION, ("input_text_mtok", _IN)),
    "cached": (_MILLION, (_CACHED, _IN)),
    "cache_write": (_MILLION, ("cache_write_5m_mtok", "cache_write_mtok", _IN)),
    "cache_write_1h": (_MILLION, ("cache_write_1h_mtok", "cache_write_mtok", _IN)),
    "output": (_MILLION, ("output_text_mtok", _OUT)),
    "reasoning": (_MILLION, ("output_reasoning_mtok", "output_text_mtok", _OUT)),
    "audio_seconds": (3600, ("input_audio_hours", "audio_hours")),
    "characters": (_MILLION, ("input_mchars",)),
    "web_searches": (1000, ("web_searches_kcount",)),
    "requests": (1000, ("requests_kcount",)),
}
for _medium in ("audio", "image", "video"):
    UNITS[f"input_{_medium}"] = (_MILLION, (f"input_{_medium}_mtok", _IN))
    UNITS[f"cached_{_medium}"] = (_MILLION, (f"cache_{_medium}_read_mtok", _CACHED, f"input_{_medium}_mtok", _IN))
    UNITS[f"output_{_medium}"] = (_MILLION, (f"output_{_medium}_mtok", _OUT))

PRICE_NAMES = frozenset(name for _, names in UNITS.values() for name in names)


def flat(dollars: float) -> Steps:
    return ((-1, dollars),)


class Rates:
    def __init__(self, prices: Mapping[str, Steps]) -> None:
        self._each: dict[str, Steps] = {}
        for unit, (per, names) in UNITS.items():
            if steps := next((prices[name] for name in names if name in prices), None):
                self._each[unit] = tuple((above, dollars / per) for above, dollars in steps)
        self._per_request = self._each["requests"][-1][1] if "requests" in self._each else 0.0

    def charge(self, units: Units, input_tokens: int) -> float | None:
        """None if the model is priced by none of the units that were used."""
        total = self._per_request or None
        for unit, amount in units.items():
            if amount:
                for above, dollars in self._each.get(unit, ()):
                    if input_tokens > above:
                        total = (total or 0.0) + amount * dollars
                        break
        return total
