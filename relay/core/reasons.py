"""What providers' stop reasons mean."""

import re
from functools import lru_cache

from relay.core.verdict import Cut
from relay.model.answer import Failed, Stop, Stopped

ERRORS = frozenset(
    {"error", "abort", "aborted", "network_error", "insufficient_system_resource", "malformed_function_call"}
)
VOIDS_CALLS = "schema_enforcement_failed"  # no call may run after it, even one that parses
_STOPS = {
    **dict.fromkeys(("tool_calls", "function_call", "tool_use"), Stop.CALLS),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "max_completion_tokens", "model_length"), Stop.LIMIT),
    **dict.fromkeys(("model_context_window_exceeded", "server_timeout", "repetition", VOIDS_CALLS), Stop.LIMIT),
    **dict.fromkeys(("content_filter", "refusal", "safety", "sensitive", "recitation", "image_safety"), Stop.FILTER),
    **dict.fromkeys(("prohibited_content", "blocklist", "spii"), Stop.FILTER),
}
SHORT = (Stop.LIMIT, Stop.FILTER)
LIMITS = frozenset(word for word, stop in _STOPS.items() if stop in SHORT)
USUAL = frozenset({"stop", "completed", "end_turn", "stop_sequence", "pause_turn", *_STOPS}) - LIMITS
GATEWAY_CUTS = frozenset({Cut.EOF, Cut.NO_TERMINAL, Cut.STALL})  # another gateway's report of a cut


def stop_event(reason: str, native: str = "", choice: int = 0) -> Stopped | Failed | None:
    """`native` is the provider's own reason, which some gateways pass on beside theirs."""
    stop, native_stop = _meaning(reason[:128]), _meaning(native[:128])
    if stop is None or native_stop is None:
        return Failed({"message": f"The upstream stopped with the reason {(native if stop else reason)[:128]!r}."})
    if not reason:
        return None
    if native_stop in SHORT and stop not in SHORT:
        return Stopped(native_stop, reason, choice, cause=native)
    return Stopped(stop, reason, choice)


@lru_cache(256)
def _meaning(reason: str) -> Stop | None:
    """None for an error. Gemini puts a detail behind a colon."""
    words = re.split(r":\s*", reason.lower())
    return None if ERRORS.intersection(words) else _STOPS.get(words[0], Stop.FINISHED)
