"""What providers' stop reasons mean."""

from collections.abc import Iterable

from relay.core.verdict import Cut

ERRORS = frozenset({"error", "abort", "aborted", "network_error", "insufficient_system_resource"})
LIMITS = frozenset(
    {
        *("length", "max_tokens", "max_output_tokens", "max_completion_tokens", "model_length"),
        *("model_context_window_exceeded", "content_filter", "refusal", "safety", "sensitive"),
        *("recitation", "prohibited_content", "blocklist", "spii"),
    }
)
USUAL = frozenset(
    {"stop", "tool_calls", "function_call", "completed", "end_turn", "tool_use", "stop_sequence", "pause_turn"}
)
GATEWAY_CUTS = frozenset({Cut.EOF, Cut.NO_TERMINAL, Cut.STALL})  # another gateway's report of a cut


def first_of(kinds: frozenset[str], reasons: Iterable[str]) -> str | None:
    for reason in reasons:
        if reason.lower() in kinds:
            return reason
    return None
