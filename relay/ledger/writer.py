"""Writes rows in batches on a thread of its own, so that no request waits for the ledger."""

import threading
import time
from collections import Counter
from collections.abc import Iterable
from itertools import islice

import sqlalchemy as sa

from relay.accounting.record import Row
from relay.core.verdict import Outcome
from relay.ledger.database import Database, LedgerError, LedgerUnavailable
from relay.ledger.store import SILENT_FOR_DEAD, Store
from relay.telemetry.logs import log

MOST_QUEUED = 100_000
DROP_CAUSES = ("queue_full", "refusal_flood", "unwritable_row", "shutdown")
_BATCH = 2048
_PERIOD = 0.2
_UPKEEP_PERIOD = SILENT_FOR_DEAD / 4


class Writer:
    def __init__(self, database: Database, retention_days: float | None = None) -> None:
        self._database = database
        self._store = Store(database)
        self._lock = threading.Lock()
        self._queue: dict[str, Row] = {}  # by id, so that a finished row replaces its open one
        self._in_flight: list[list[Row]] = []  # kept exactly as they are until they are known to be written
        self._batch = 1
        self._ready = False
        self._next_upkeep = 0.0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ledger", daemon=True)
        self._logged_drops: Counter[str] = Counter()
        self.retention_days = retention_days
        self.dropped: Counter[str] = Counter(dict.fromkeys(DROP_CAUSES, 0))
        self.is_up = True

    @property
    def queued(self) -> int:
        return len(self._queue) + sum(map(len, self._in_flight))

    def start(self) -> None:
        """Raises LedgerError if the ledger can never work. One that is merely down is waited for."""
        try:
            self._work()
        except LedgerUnavailable as error:
            self._note_down(error)
        self._thread.start()

    def add(self, rows: Iterable[Row]) -> None:
        with self._lock:
            queue = self._queue
            for row in rows:
                room = MOST_QUEUED // 10 if row.outcome == Outcome.REJECTED else MOST_QUEUED
                if len(queue) < room or row.id in queue:
                    queue[row.id] = row
                elif row.outcome:
                    self.dropped["queue_full"] += 1

    def unwritten(self, request_id: str) -> Row | None:
        with self._lock:
            in_flight = (row for batch in self._in_flight for row in batch if row.id == request_id)
            return self._queue.get(request_id) or next(in_flight, None)

    def stop(self, patience: float) -> None:
        self._stopping.set()
        self._thread.join(patience)
        self.dropped["shutdown"] += self.queued
        self._log_drops()

    def _run(self) -> None:
        while not (self._stopping.is_set() and not self.queued):
            if self.is_up:
                self._stopping.wait(_PERIOD)
            else:
                time.sleep(2 * _PERIOD)
            try:
                self._work()
            except Exception as error:  # whatever it is, the rows stay queued
                self._note_down(error)
        self._database.close()

    def _work(self) -> None:
        if not self._ready:
            self._database.migrate()
            self._ready = True
        while self._in_flight or self._queue:
            self._write_next()
            if len(self._queue) < _BATCH and not self._in_flight:
                break
        if time.monotonic() >= self._next_upkeep or not self.is_up:
            self._upkeep()
        if not self.is_up:
            self.is_up = True
            log.info("ledger_back")

    def _write_next(self) -> None:
        if not self._in_flight:
            with self._lock:
                self._in_flight = [[self._queue.pop(key) for key in list(islice(self._queue, _BATCH))]]
        rows, rest = self._in_flight[0], self._in_flight[1:]
        try:
            self._store.write(self._batch, rows)
        except (sa.exc.DataError, sa.exc.IntegrityError, ValueError, OverflowError):
            if len(rows) > 1:  # one bad row must not lose its batch
                rest = [rows[: len(rows) // 2], rows[len(rows) // 2 :], *rest]
            else:
                self.dropped["unwritable_row"] += 1
        self._batch += 1
        self._in_flight = rest

    def _upkeep(self) -> None:
        self._log_drops()
        self._store.write(self._batch, ())
        self._batch += 1
        self._store.mark_crashed()
        more = self.retention_days is not None and self._store.purge(time.time() - self.retention_days * 86400)
        self._next_upkeep = time.monotonic() + (0 if more else _UPKEEP_PERIOD)

    def _note_down(self, error: Exception) -> None:
        self._batch += not self._in_flight  # a sign of life may have been written under this number
        self._log_drops()
        if self.is_up:
            self.is_up = False
            known = isinstance(error, LedgerUnavailable | LedgerError)
            log.warning("ledger_down", cause=str(error) if known else type(error).__name__, note="rows wait in memory")

    def _log_drops(self) -> None:
        dropped = self.dropped.copy()
        for cause, rows in (dropped - self._logged_drops).items():
            log.warning("ledger_rows_dropped", cause=cause, rows=rows)
        self._logged_drops = dropped
