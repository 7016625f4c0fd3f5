"""Adds up finished rows. The writer keeps the result as totals, and a report does the same where those fall short."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from relay.accounting.record import Row
from relay.accounting.totals import AMOUNTS, increments
from relay.core.verdict import Outcome
from relay.wire.pauses import with_pauses

Key = tuple[Any, ...]
Sums = defaultdict[Key, list[float]]  # the amounts are in the order of AMOUNTS

TOTALLED_BY: tuple[str, ...] = ("upstream", "model", "client")
_PLACES = {name: place for place, name in enumerate(AMOUNTS)}


def empty() -> Sums:
    return defaultdict(lambda: [0] * len(AMOUNTS))


def add_rows(sums: Sums, rows: Iterable[Row], key_of: Callable[[Row, str], Key]) -> Sums:
    """`key_of` gets the row, and the upstream that an amount counts under."""
    for row in with_pauses(rows):
        current, amounts = None, []
        for upstream, name, amount in increments(row):
            if upstream != current:
                current, amounts = upstream, sums[key_of(row, upstream)]
            amounts[_PLACES[name]] += amount
    return sums


def totalled_model(row: Row) -> str:
    """A rejected request can name any model, and the totals must stay small."""
    return "" if row.outcome == Outcome.REJECTED else row.model or ""
