"""What a finished row adds to the totals. The ledger's reports and the metrics both count with this."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from relay.accounting.record import Row
from relay.core.verdict import ANSWERED, LOST, Failure, Outcome
from relay.wire.jsonx import Json

TOKENS = ("input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens")
COUNTS = (
    *("requests", "truncated", "failed"),  # as clients saw them, under the upstream that they ended on
    *("attempts", "cuts", "errors"),  # as upstreams behaved
    "saved",  # requests answered in spite of a cut or an error, under the upstream that had the first
    *("hedges", "overtaken", "translated"),  # attempts that began a race, that lost one, and in another dialect
    *TOKENS,
    *("priced", "unpriced", "estimated"),  # attempts that used tokens
)
DOLLARS = ("cost_usd", "wasted_usd")
AMOUNTS = (*COUNTS, *DOLLARS)
OVERTAKEN = "overtaken"

_SHOWN_COUNTS = tuple(name for name in COUNTS if name != "priced")
_RATES = {
    "truncation_rate": ("cuts", "attempts"),
    "client_truncation_rate": ("truncated", "requests"),
    "error_rate": ("errors", "attempts"),
    "client_error_rate": ("failed", "requests"),
}


def increments(row: Row) -> Iterator[tuple[str, str, float]]:
    """Yields (upstream, name, amount)."""
    ended_on = row.upstream or ""
    yield ended_on, "requests", 1
    if row.outcome in LOST:
        yield ended_on, row.outcome or "", 1
    elif len(row.attempts) > 1 and (rescue := recovery(row)):
        yield rescue[0]["upstream"], "saved", 1
    for attempt in row.attempts:
        upstream, outcome, usage, cost = attempt["upstream"], attempt["outcome"], attempt["usage"], attempt["cost_usd"]
        yield upstream, "attempts", 1
        is_wasted = outcome in LOST
        if is_wasted:
            if outcome == Outcome.TRUNCATED:
                yield upstream, "cuts", 1
            elif attempt["reason"] != Failure.SEAM_MISMATCH:
                yield upstream, "errors", 1
        elif attempt["reason"] == OVERTAKEN:
            is_wasted = True
            yield upstream, "overtaken", 1
        if attempt["kind"] == "hedge":
            yield upstream, "hedges", 1
        if is_translated(attempt, row.dialect):
            yield upstream, "translated", 1
        if usage:
            for name in TOKENS:
                if usage[name]:
                    yield upstream, name, usage[name]
            if usage["estimated"]:
                yield upstream, "estimated", 1
            if cost is None:
                yield upstream, "unpriced", 1
        if cost is not None:
            yield upstream, "priced", 1
            yield upstream, "cost_usd", cost
            if is_wasted:
                yield upstream, "wasted_usd", cost


def recovery(row: Row) -> tuple[Json, Json] | None:
    """The first attempt that was lost, and the later one that answered. A hedge that fails has cost no answer."""
    lost = None
    for attempt in row.attempts if row.outcome in ANSWERED else ():
        if attempt["outcome"] in ANSWERED:
            return (lost, attempt) if lost else None
        if lost is None and attempt["outcome"] in LOST:
            lost = attempt
    return None


def is_translated(attempt: Json, clients_dialect: str) -> bool:
    return attempt.get("dialect") not in (None, clients_dialect)


def figures(sums: Mapping[str, Any]) -> Json:
    """Summed amounts as users see them. An unknown cost is null, never 0."""
    counts = {name: int(sums[name]) for name in _SHOWN_COUNTS}
    return {
        **counts,
        **{name: round(counts[a] / counts[b], 6) if counts[b] else None for name, (a, b) in _RATES.items()},
        **{name: round(float(sums[name]), 9) if sums["priced"] else None for name in DOLLARS},
    }


def combined(groups: Iterable[Json]) -> Json:
    """The figures of several groups, taken together."""
    groups = list(groups)
    sums = {name: sum([group[name] or 0 for group in groups]) for name in (*_SHOWN_COUNTS, *DOLLARS)}
    return figures({**sums, "priced": any(group["cost_usd"] is not None for group in groups)})
