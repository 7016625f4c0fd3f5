"""Finds each request once, when it has finished.

Ids sort by start, so a cursor would miss requests that finish out of order. A long request is seen while it is open
and is watched until it ends. A short one is written only once, moments after it began, so recent ids are read again.
"""

import time
from collections import deque
from collections.abc import Iterator

import typer

from relay.accounting.record import first_id_at
from relay.ledger import queries
from relay.ledger.database import Database, LedgerUnavailable
from relay.ledger.filters import Filters
from relay.wire.jsonx import Json

_PERIOD = 0.5
_POLLS_READ_AGAIN = 40
_SLACK_SECONDS = 10  # a row's way to the ledger, and the difference between replicas' clocks


class Follower:
    def __init__(self, database: Database, filters: Filters, backlog: int) -> None:
        self._database, self._filters = database, filters
        self._writes: deque[float] = deque(maxlen=_POLLS_READ_AGAIN)
        self._open: set[str] = set()
        self._seen: set[str] = set()
        self._horizon = ""
        self._newly_finished()
        newest = queries.newest(database, filters, backlog, finished_only=True)
        self.backlog = [row for row in reversed(newest) if not self._is_to_come(row["id"])]

    def poll(self) -> list[Json]:
        """After an error, the next poll finds what this one would have."""
        state = self._open, self._seen
        try:
            return queries.by_ids(self._database, self._newly_finished())
        except LedgerUnavailable:
            self._open, self._seen = state
            raise

    def __iter__(self) -> Iterator[Json]:
        yield from self.backlog
        is_up = True
        while True:
            time.sleep(_PERIOD)
            try:
                yield from self.poll()
                is_up = True
            except LedgerUnavailable as error:
                if is_up:
                    typer.echo(f"relay: {error}. Waiting for it", err=True)
                is_up = False

    def _newly_finished(self) -> list[str]:
        # The ledger's own clock stands still while rows wait in a relay's memory.
        self._writes.append(queries.last_write(self._database))
        horizon = self._horizon = max(self._horizon, first_id_at(self._writes[0] - _SLACK_SECONDS))
        still_open = queries.open_ids(self._database)
        finished = queries.finished_ids(self._database, self._filters, horizon, self._open - still_open) - still_open
        new = finished - self._seen
        self._open, self._seen = still_open, {each for each in self._seen | new if each >= horizon}
        return sorted(new)

    def _is_to_come(self, request_id: str) -> bool:
        return request_id in self._open or (request_id >= self._horizon and request_id not in self._seen)
