"""Reads any provider's usage object. The field names tell the dialects apart."""

from relay.model.decoder import Decoder
from relay.model.usage import Usage, count
from relay.wire.jsonx import Json, obj, objects, string


class UsageReader(Decoder):
    def note_usage(self, payload: Json) -> None:
        if report := payload.get("usage"):
            self.report = merged_usage(self.report, obj(report))

    def usage(self) -> Usage | None:
        return read_usage(self.report)


def merged_usage(earlier: Json, later: Json) -> Json:
    """Counts are cumulative, so a later one replaces an earlier one. A zero or a null erases nothing."""
    if not earlier:
        return later
    if later.get("iterations"):  # the first counts were those of the first round, so here a zero is meant
        return earlier | {key: value for key, value in later.items() if value is not None}
    merged = _overlaid(earlier, later)
    for key, value in later.items():
        if type(value) is dict and (details := obj(earlier.get(key))):
            merged[key] = _overlaid(details, value)
    return merged


def read_usage(report: Json) -> Usage | None:
    """All the tokens that were billed. None if it counts nothing."""
    usage = own_usage(report)
    if "iterations" in report:
        for extra in extra_rounds(report):
            usage = (usage or Usage()).plus(own_usage(extra))
    return usage


def extra_rounds(report: Json) -> list[Json]:
    """The model calls that Anthropic bills beside the answer's own counts. Each is a usage object."""
    served_by = fallback_model(report)
    return [
        each
        for each in objects(report.get("iterations"))
        if each.get("type") in ("compaction", "advisor_message")
        # A model that declined is billed if it had begun to answer.
        or (served_by and each.get("model") not in (None, served_by) and each.get("output_tokens"))
    ]


def fallback_model(report: Json) -> str:
    """The model that answered in place of one that declined, if any. The answer's own counts are this model's."""
    for each in objects(report.get("iterations")):
        if each.get("type") == "fallback_message":
            return string(each.get("model"))
    return ""


def input_details(report: Json) -> Json:
    get = report.get
    return obj(get("prompt_tokens_details") or get("input_tokens_details") or get("input_token_details"))


def output_details(report: Json) -> Json:
    return obj(report.get("completion_tokens_details") or report.get("output_tokens_details"))


def own_usage(report: Json) -> Usage | None:
    """Without the extra rounds."""
    get, of_input, of_output = report.get, input_details(report), output_details(report)
    read = count(get("prompt_tokens") or get("input_tokens"))
    written = count(get("completion_tokens") or get("output_tokens"))
    reasoning = count(of_output.get("reasoning_tokens") or of_output.get("thinking_tokens") or get("reasoning_tokens"))
    cached = count(
        of_input.get("cached_tokens")
        or get("cache_read_input_tokens")
        or get("prompt_cache_hit_tokens")
        or get("cached_tokens")
        or get("num_cached_tokens")
    )
    cache_write = count(
        of_input.get("cache_write_tokens")
        or of_input.get("cache_creation_input_tokens")
        or get("cache_creation_input_tokens")
    )
    surplus = count(get("total_tokens")) - read - written
    # Messages counts the cache beside the input, and so do some gateways that turn it into Chat.
    if ("cache_read_input_tokens" in report or "cache_creation_input_tokens" in report) and (
        not (of_input or "prompt_tokens" in report) or cached + cache_write > read or cached + cache_write == surplus
    ):
        read, surplus = read + cached + cache_write, surplus - cached - cache_write
    if surplus > 0 and read:  # reasoning that was counted beside the output
        written, reasoning = written + surplus, max(reasoning, surplus)
    elif surplus > 0 and not ("completion_tokens" in report or "output_tokens" in report):
        read = surplus  # some embeddings have only a total
    return Usage(read, cached, written, reasoning, cache_write) if read or written else None


def _overlaid(earlier: Json, later: Json) -> Json:
    return earlier | {key: value for key, value in later.items() if value or key not in earlier}
