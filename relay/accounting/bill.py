"""What an answer says that it used, and what it says that this cost."""

from typing import Any

from relay.dialects.usage import input_details, output_details
from relay.model.usage import Usage, count
from relay.wire.jsonx import Json, obj

_TICKS_PER_DOLLAR = 1e10
_MEDIA = ("audio", "image", "video")

Units = dict[str, float]


def units_used(usage: Usage | None, report: Json, tool_usage: Json) -> Units:
    """How much of each unit in `rates.UNITS`. No token is in two of them, and only `report` tells media from text."""
    units = _tokens(usage, report) if usage else {}
    if seconds := report.get("seconds") or report.get("prompt_audio_seconds"):
        units["audio_seconds"] = _amount(seconds) or 0
    if "input_characters" in report:
        units["characters"] = count(report["input_characters"])
    if tool_usage:
        units["web_searches"] = count(obj(tool_usage.get("web_search")).get("num_requests"))
    elif tools := report.get("server_tool_use"):
        units["web_searches"] = count(obj(tools).get("web_search_requests"))
    return units


def stated_cost(stated: Json) -> float | None:
    """In dollars. Some providers send 0 for calls that they bill, so only OpenRouter's 0 is believed."""
    report = obj(stated.get("usage"))
    if cost := report.get("cost") or stated.get("cost") or report.get("estimated_cost"):
        cost = _amount(cost.get("total_cost") or cost.get("usd") if type(cost) is dict else cost)
    if report.get("is_byok") is True:  # `cost` is then only the gateway's fee
        rest = _amount(obj(report.get("cost_details")).get("upstream_inference_cost") or report.get("market_cost"))
        return rest + (cost or 0) if rest else None
    if cost:
        return cost
    if ticks := report.get("cost_in_usd_ticks"):
        return (_amount(ticks) or 0) / _TICKS_PER_DOLLAR or None
    return 0.0 if report.get("is_byok") is False and report.get("cost") == 0 else None


def _tokens(usage: Usage, report: Json) -> Units:
    read, cached, written, reasoning, cache_write, _ = usage
    units: Units = {"input": read, "output": written}
    if cached:
        _move(units, cached, "input", "cached")
    if cache_write:
        _move(units, cache_write, "input", "cache_write")
        hour = count(obj(report.get("cache_creation")).get("ephemeral_1h_input_tokens"))
        _move(units, hour, "cache_write", "cache_write_1h")
    of_input, of_output = input_details(report), output_details(report)
    if not of_output and "image_tokens" in of_input and "input_tokens" in report:
        of_output = {"image_tokens": written}  # the Images API often leaves that unsaid
    for medium, field in zip(_MEDIA, ("audio_tokens", "image_tokens", "video_tokens"), strict=True):
        if given := of_input.get(field):
            from_cache = count(obj(of_input.get("cached_tokens_details")).get(field))
            fresh = _move(units, count(given) - from_cache, "input", f"input_{medium}")
            _move(units, count(given) - fresh, "cached", f"cached_{medium}")
        if made := of_output.get(field):
            _move(units, count(made), "output", f"output_{medium}")
    if reasoning:
        _move(units, reasoning, "output", "reasoning")
    return units


def _move(units: Units, amount: float, whole: str, part: str) -> float:
    """Counts up to `amount` of a unit as a more exact one. Providers' details do not always add up."""
    left = units.get(whole, 0)
    units[part] = moved = max(0, min(amount, left))
    units[whole] = left - moved
    return moved


def _amount(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 1e15 else None
