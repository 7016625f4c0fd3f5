"""The totals again, over longer spans and by fewer names, so that a month of many clients is quick to read.

They are made later and from the totals, which keeps them out of each row's cost. They hold for every span that ends by
the minute in `rolled_up`. A late row moves that mark back, and the spans after it are made again.
"""

from collections.abc import Collection, Iterator
from itertools import pairwise, product
from typing import NamedTuple

from relay.accounting.totals import AMOUNTS
from relay.ledger.connection import Connection
from relay.ledger.sums import TOTALLED_BY

SPANS = (1, 15, 240)  # in minutes. Each is made from the one before
# The names that each kind of rollup keeps apart. The later kinds are smaller, and are made from the first.
_KINDS = (TOTALLED_BY, ("upstream", "model"), ("client",))
_SETTLING_MINUTES = 5  # most requests that began before then have finished
_MINUTES_AT_ONCE = 240


class Stretch(NamedTuple):
    """The minutes from `first` to just before `end`, in rows that each hold `span` minutes."""

    span: int
    first: int
    end: int

    def source(self, names: Collection[str] = TOTALLED_BY) -> str:
        """The smallest table that keeps these names apart, and the start of a condition."""
        kept = ",".join(next(kind for kind in reversed(_KINDS) if set(names) <= set(kind)))
        table = "totals WHERE" if self.span == 1 else f"rollups WHERE kept = '{kept}' AND span = {self.span} AND"
        return f"{table} minute >= {self.first} AND minute < {self.end}"


def lock(connection: Connection, oldest_change: int | None = None) -> None:
    """Every write begins with this, so writers take turns, and none changes a minute while it is being summed."""
    minute = 2**40 if oldest_change is None else oldest_change - oldest_change % SPANS[1]
    connection.run("UPDATE rolled_up SET minute = CASE WHEN minute > ? THEN ? ELSE minute END", minute, minute)


def mark(connection: Connection) -> int:
    return int(connection.value("SELECT minute FROM rolled_up"))


def advance(connection: Connection, now: float) -> bool:
    """Sums a bounded stretch. Returns whether there is more."""
    goal = (int(now // 60) - _SETTLING_MINUTES) // SPANS[1] * SPANS[1]
    lock(connection)
    first = mark(connection)
    if first >= goal:
        return False
    next_used = connection.value("SELECT MIN(minute) FROM totals WHERE minute >= ?", first)
    end = goal if next_used is None else min(goal, (next_used // _MINUTES_AT_ONCE + 1) * _MINUTES_AT_ONCE)
    for finer, span in pairwise(SPANS):
        whole = Stretch(span, first - first % span, end - end % span)
        for kind in _KINDS:
            _sum_up(connection, whole, kind, (whole._replace(span=finer) if kind == TOTALLED_BY else whole).source())
    connection.run("UPDATE rolled_up SET minute = ?", end)
    return end < goal


def _sum_up(connection: Connection, stretch: Stretch, kind: tuple[str, ...], source: str) -> None:
    start = f"minute / {stretch.span} * {stretch.span}"
    names = ", ".join(name if name in kind else "''" for name in TOTALLED_BY)
    sums = ", ".join(f"SUM({name})" for name in AMOUNTS)
    connection.run(f"DELETE FROM {stretch.source(kind)}")
    connection.run(
        f"""INSERT INTO rollups (kept, span, minute, {", ".join((*TOTALLED_BY, *AMOUNTS))})
        SELECT '{",".join(kind)}', {stretch.span}, {start}, {names}, {sums} FROM {source}
        GROUP BY {start}, {", ".join(kind)}"""
    )


def purge(connection: Connection, minute: int) -> None:
    """Deletes what lies before this minute, and each span that reaches back before it."""
    connection.run("DELETE FROM totals WHERE minute < ?", minute)
    for span, kind in product(SPANS[1:], _KINDS):
        connection.run(f"DELETE FROM {Stretch(span, 0, minute).source(kind)}")


def cover(connection: Connection, first: int, end: int, step: int | None = None) -> list[Stretch]:
    """The fewest rows that hold exactly these minutes, in spans that divide `step`."""
    oldest = connection.value("SELECT MIN(minute) FROM totals")
    if oldest is None:
        return []
    spans = [span for span in SPANS if step is None or step % span == 0]
    return list(_cover(spans, max(first, oldest), end, mark(connection)))


def _cover(spans: list[int], first: int, end: int, rolled_up: int) -> Iterator[Stretch]:
    *finer, span = spans
    if first >= end:
        return
    if not finer:
        yield Stretch(span, first, end)
        return
    inner = Stretch(span, -(-first // span) * span, min(end, rolled_up) // span * span)
    if inner.first >= inner.end:
        yield from _cover(finer, first, end, rolled_up)
        return
    yield from _cover(finer, first, inner.first, rolled_up)
    yield inner
    yield from _cover(finer, inner.end, end, rolled_up)
