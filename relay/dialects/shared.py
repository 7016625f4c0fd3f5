"""Shapes that more than one dialect has."""

from typing import Any

from relay.model.usage import Usage, count
from relay.wire import sse
from relay.wire.jsonx import Json, integer, obj, string

_FEWEST_TOKENS = 16  # room for a seam, and the lowest limit that the Responses API takes


def named_frame(event: Json) -> bytes:
    return sse.encode(event, string(event.get("type")))


def key_of(value: Any) -> Any:
    """An index or an id from a provider, made safe to look up."""
    return value if type(value) in (int, str) else None


def lower_limit(request: Json, key: str, spent: int, least: int = 0) -> None:
    if (limit := integer(request.get(key))) is not None:
        request[key] = max(min(max(least, _FEWEST_TOKENS), limit), limit - spent)


def has_format(options: Any) -> bool:
    return obj(options).get("type") not in (None, "text")


class OpenAIUsage:
    """OpenAI's usage object, whose two sides are named differently in each API."""

    def __init__(self, read: str, written: str) -> None:
        self._read, self._written = f"{read}_tokens", f"{written}_tokens"
        self._read_details, self._written_details = f"{read}_tokens_details", f"{written}_tokens_details"

    def parse(self, usage: Json) -> Usage | None:
        read, written = count(usage.get(self._read)), count(usage.get(self._written))
        if not (read or written):
            return None
        details = obj(usage.get(self._read_details))
        cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
        reasoning = count(
            obj(usage.get(self._written_details)).get("reasoning_tokens") or usage.get("reasoning_tokens")
        )
        if reasoning and count(usage.get("total_tokens")) == read + written + reasoning:
            written += reasoning  # some providers count it beside the output
        return Usage(read, count(cached), written, reasoning, count(details.get("cache_write_tokens")))

    def plus(self, usage: Json, earlier: Usage) -> Json:
        total = earlier.plus(self.parse(usage))
        return {
            **usage,
            self._read: total.input_tokens,
            self._written: total.output_tokens,
            "total_tokens": total.input_tokens + total.output_tokens,
            self._read_details: {**obj(usage.get(self._read_details)), "cached_tokens": total.cached_tokens},
            self._written_details: {
                **obj(usage.get(self._written_details)),
                "reasoning_tokens": total.reasoning_tokens,
            },
        }
