"""What each client has spent today and this month, read on a thread so that no request waits for the ledger."""

import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from math import inf
from typing import NamedTuple

from relay.ledger.database import Database, LedgerUnavailable
from relay.ledger.writer import Writer
from relay.telemetry.logs import log

TRUSTED_FOR = 5.0  # seconds after a reading began
_READ_EVERY = 0.5
_RECOUNT_EVERY = 300.0
_DAY = 1440  # minutes, as the totals count time
_SLICE = 360  # minutes that one step of a recount sums
_LATE = 2  # minutes that a row may be on its way to a working ledger
_NO_END = 2**31 - 1


class Period(NamedTuple):
    """A UTC day or month, in minutes since 1970."""

    start: int
    end: int


Sums = dict[tuple[str, Period], float]  # dollars, by client


def period_at(per: str, seconds: float) -> Period:
    return _period(per, int(seconds // 86400))


@lru_cache(128)
def _period(per: str, day: int) -> Period:
    if per == "day":
        return Period(day * _DAY, (day + 1) * _DAY)
    first = datetime.fromtimestamp(day * 86400, UTC).replace(day=1)
    following = (first + timedelta(days=31)).replace(day=1)
    return Period(int(first.timestamp()) // 60, int(following.timestamp()) // 60)


class Spending:
    """A month of totals is too much to read twice a second.

    So the minutes that can no longer change are summed now and then, a slice at a time, and only the later ones at each
    reading. A request counts in the minute when it began, so a minute can change while any replica has one of its
    requests open.
    """

    def __init__(self, database: Database, writer: Writer) -> None:
        self._database, self._writer = database, writer
        self._reading: tuple[Sums, Sums] = ({}, {})  # the settled minutes and the later ones, replaced as one
        self._read_at = -inf
        self._settled: Sums = {}
        self._settled_until = 0
        self._recount: Iterator[None] | None = None
        self._next_recount = 0.0
        self._failing = False
        self._wanted = threading.Event()

    def is_current(self) -> bool:
        """False while the ledger cannot be read or written: then no replica knows what the others spend."""
        return time.monotonic() - self._read_at < TRUSTED_FOR

    def so_far(self, client: str, per: str) -> tuple[Period, float]:
        """This day or month, and the dollars that the ledger has for it."""
        settled, later = self._reading
        period = _period(per, int(time.time()) // 86400)
        key = client, period
        return period, settled.get(key, 0.0) + later.get(key, 0.0)

    def set_wanted(self, wanted: bool) -> None:
        """The ledger is read only while some client has a budget."""
        if wanted:
            self._wanted.set()
        else:
            self._wanted.clear()

    def start(self) -> None:
        """The first reading comes before the first request."""
        if self._wanted.is_set() and self._writer.is_up:
            self._try_to_read()
        threading.Thread(target=self._run, name="spending", daemon=True).start()

    def _run(self) -> None:
        while self._wanted.wait():
            self._try_to_read()
            time.sleep(_READ_EVERY)

    def _try_to_read(self) -> None:
        try:
            self.read()
        except Exception as error:  # whatever it is, the last reading goes stale and budgets close
            if not self._failing:
                cause = str(error) if isinstance(error, LedgerUnavailable) else type(error).__name__
                log.warning("spending_unknown", cause=cause, note="clients with a budget are refused until it is read")
            self._failing, self._recount, self._next_recount = True, None, 0.0
        else:
            self._failing = False

    def read(self) -> None:
        if self._recount is None and time.monotonic() >= self._next_recount:
            self._recount = self._count_settled()
        for _ in self._recount or ():
            if self.is_current():  # otherwise there is nothing to keep current, and the sooner the better
                break
        began, later, was_up = time.monotonic(), Sums(), self._writer.is_up
        self._add_up(later, self._settled_until, _NO_END)
        self._reading = self._settled, later
        if was_up:  # so the rows that waited out an outage are in this reading
            self._read_at = began

    def _count_settled(self) -> Iterator[None]:
        """Pauses after each slice. Counting from the start also finds rows that were written late, after an outage."""
        now, sums = time.time(), Sums()
        first = period_at("month", now).start
        until = max(first, int(min(now, self._oldest_open_start()) // 60) - _LATE)
        for start in range(first, until, _SLICE):
            self._add_up(sums, start, min(start + _SLICE, until))
            yield
        self._settled, self._settled_until = sums, until
        self._recount, self._next_recount = None, time.monotonic() + _RECOUNT_EVERY

    def _oldest_open_start(self) -> float:
        query = "SELECT MIN(started_ms) FROM requests WHERE instance IS NOT NULL AND outcome IS NULL"
        with self._database.reading() as connection:
            started: int | None = connection.value(query)
        return inf if started is None else started / 1000

    def _add_up(self, sums: Sums, start: int, end: int) -> None:
        query = f"""SELECT client, minute / {_DAY}, SUM(cost_usd) FROM totals
            WHERE minute >= ? AND minute < ? AND cost_usd > 0 GROUP BY client, minute / {_DAY}"""
        with self._database.reading() as connection:
            rows = connection.rows(query, start, end)
        yesterday = int(time.time() // 86400) - 1
        for client, its_day, dollars in rows:
            for per in ("day", "month") if its_day >= yesterday else ("month",):
                key = client, _period(per, its_day)
                sums[key] = sums.get(key, 0.0) + dollars
