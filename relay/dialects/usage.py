"""Reads any provider's usage object. The field names tell the dialects apart."""

from relay.model.usage import Usage, count
from relay.wire.jsonx import Json, obj


def merged_usage(earlier: Json, later: Json) -> Json:
    """Counts are cumulative, so a later one replaces an earlier one. A zero or a null erases nothing."""
    return earlier | {key: value for key, value in later.items() if value or key not in earlier} if earlier else later


def read_usage(report: Json) -> Usage | None:
    """None if it counts nothing."""
    read = count(report.get("prompt_tokens") or report.get("input_tokens"))
    written = count(report.get("completion_tokens") or report.get("output_tokens"))
    read_details = obj(report.get("prompt_tokens_details") or report.get("input_tokens_details"))
    written_details = obj(report.get("completion_tokens_details") or report.get("output_tokens_details"))
    reasoning = count(
        written_details.get("reasoning_tokens")
        or written_details.get("thinking_tokens")
        or report.get("reasoning_tokens")
    )
    cached = count(
        read_details.get("cached_tokens")
        or report.get("prompt_cache_hit_tokens")
        or report.get("cached_tokens")
        or report.get("num_cached_tokens")
    )
    cache_write = count(read_details.get("cache_write_tokens"))
    if not (read_details or "prompt_tokens" in report):  # Messages counts the cache beside the input
        cached = count(report.get("cache_read_input_tokens"))
        cache_write = count(report.get("cache_creation_input_tokens"))
        read += cached + cache_write
    if not (read or written):
        return None
    if read and (surplus := count(report.get("total_tokens")) - read - written) > 0:
        written, reasoning = written + surplus, max(reasoning, surplus)  # reasoning that was counted beside the output
    return Usage(read, cached, written, reasoning, cache_write)
