"""What a finished row adds to the totals. The ledger's reports and the metrics both count with this."""

from collections.abc import Iterator

from relay.accounting.record import Row
from relay.core.verdict import ANSWERED, LOST, Failure, Outcome

TOKENS = ("input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens")
COUNTS = (
    *("requests", "truncated", "failed"),  # as clients saw them, under the upstream that they ended on
    *("attempts", "cuts", "errors"),  # as upstreams behaved
    "saved",  # requests answered in spite of a lost attempt, under the upstream that lost the first
    *TOKENS,
    *("priced", "unpriced"),  # attempts that used tokens
)
DOLLARS = ("cost_usd", "wasted_usd")


def increments(row: Row) -> Iterator[tuple[str, str, float]]:
    """Yields (upstream, name, amount)."""
    ended_on = row.upstream or ""
    yield ended_on, "requests", 1
    if row.outcome in LOST:
        yield ended_on, row.outcome or "", 1
    elif row.outcome in ANSWERED and len(row.attempts) > 1:
        yield row.attempts[0]["upstream"], "saved", 1
    for attempt in row.attempts:
        upstream, outcome, usage, cost = attempt["upstream"], attempt["outcome"], attempt["usage"], attempt["cost_usd"]
        yield upstream, "attempts", 1
        if outcome == Outcome.TRUNCATED:
            yield upstream, "cuts", 1
        elif outcome == Outcome.FAILED and attempt["reason"] != Failure.SEAM_MISMATCH:
            yield upstream, "errors", 1
        if not usage:
            continue
        for name in TOKENS:
            if usage[name]:
                yield upstream, name, usage[name]
        yield upstream, "unpriced" if cost is None else "priced", 1
        if cost:
            yield upstream, "cost_usd", cost
            if outcome in LOST:
                yield upstream, "wasted_usd", cost
