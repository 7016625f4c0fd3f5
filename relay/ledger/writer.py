"""Writes rows in batches on a thread of its own, so that no request waits for the ledger."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from relay.accounting.record import Row
from relay.core.verdict import Outcome
from relay.ledger.database import Database, LedgerError, LedgerUnavailable
from relay.ledger.spill import Spill, rows_in
from relay.ledger.store import SILENT_FOR_DEAD, Store
from relay.telemetry.logs import log

MOST_QUEUED = 100_000
DROP_CAUSES = ("queue_full", "refusal_flood", "unwritable_row", "shutdown")
_BATCH = 2048
_PERIOD = 0.2
_START_PATIENCE = 4.0  # a big ledger's upgrade goes on behind the traffic
_UPKEEP_PERIOD = SILENT_FOR_DEAD / 4


class Writer:
    def __init__(self, database: Database, retention_days: float | None = None) -> None:
        self._database = database
        self._store = Store(database)
        self._lock = threading.Lock()
        self._queue: dict[str, Row] = {}  # by id, so that a finished row replaces its open one
        self._in_flight: list[Row] = []  # until they are known to be written
        self._spill = Spill(database)
        self._first_try_over = threading.Event()
        self._hopeless: LedgerError | None = None
        self._ready = False
        self._noted_losses_of_file = 0
        self._next_upkeep = 0.0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ledger", daemon=True)
        self._logged_drops: Counter[str] = Counter()
        self.retention_days = retention_days
        self.dropped: Counter[str] = Counter(dict.fromkeys(DROP_CAUSES, 0))
        self.is_up = True

    @property
    def queued(self) -> int:
        return len(self._queue) + len(self._in_flight)

    def start(self) -> None:
        """Raises LedgerError if the ledger can never work. One that is merely down is waited for."""
        self._thread.start()
        if not self._first_try_over.wait(_START_PATIENCE):
            self._note_down(LedgerUnavailable(f"{self._database.name}: it is still being opened or upgraded"))
        if self._hopeless:
            self._stopping.set()
            raise self._hopeless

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
            in_flight = (row for row in self._in_flight if row.id == request_id)
            return self._queue.get(request_id) or next(in_flight, None)

    def stop(self, patience: float) -> None:
        """What cannot be written in time goes to a file, which the next relay reads in."""
        self._stopping.set()
        self._thread.join(patience)
        with self._lock:
            left = [*{**{row.id: row for row in self._in_flight}, **self._queue}.values()]
        try:
            if left:
                log.warning("ledger_rows_set_aside", rows=len(left), file=str(self._spill.save(left)))
        except OSError:
            self.dropped["shutdown"] += len(left)
        self._log_drops()

    def _run(self) -> None:
        while True:
            is_last_round = self._stopping.is_set()
            try:
                self._work()
            except Exception as error:  # whatever it is, the rows stay queued
                if isinstance(error, LedgerError) and not self._first_try_over.is_set():
                    self._hopeless = error
                else:
                    self._note_down(error)
            self._first_try_over.set()
            if self._hopeless or (is_last_round and not self.queued):
                break
            if self.is_up:
                self._stopping.wait(_PERIOD if self._next_upkeep else 0.02)
            else:
                time.sleep(2 * _PERIOD)
        self._database.close()

    def _work(self) -> None:
        if not self._ready:
            self._database.migrate()
            self._ready = True
        self._database.follow_path()
        if self._noted_losses_of_file != self._database.losses_of_file:
            self._noted_losses_of_file = self._database.losses_of_file
            log.warning("ledger_file_taken_away", file=self._database.name, note="rows go to the file now at this path")
        while self._in_flight or self._queue:
            self._write_next()
            if len(self._queue) < _BATCH:
                break
        if time.monotonic() >= self._next_upkeep or not self.is_up:
            self._upkeep()
        if not self.is_up:
            self.is_up = True
            log.info("ledger_back")

    def _write_next(self) -> None:
        if not self._in_flight:
            with self._lock:
                self._in_flight = [self._queue.pop(key) for key in list(islice(self._queue, _BATCH))]
        self._write(self._in_flight)
        self._in_flight = []

    def _write(self, rows: list[Row]) -> None:
        try:
            self._store.write(rows)
        except ValueError, OverflowError, TypeError, KeyError:
            if len(rows) > 1:  # one bad row must not lose its batch
                self._write(rows[: len(rows) // 2])
                self._write(rows[len(rows) // 2 :])
            else:
                self.dropped["unwritable_row"] += len(rows)

    def _upkeep(self) -> None:
        self._log_drops()
        self._store.write(())  # a sign of life
        self._read_spill()
        self._store.mark_crashed()
        more = self.retention_days is not None and self._store.purge(time.time() - self.retention_days * 86400)
        more |= self._store.roll_up()
        self._next_upkeep = 0 if more else time.monotonic() + _UPKEEP_PERIOD

    def _read_spill(self) -> None:
        """Several relays may read one file at once, since a row that is written twice counts once."""
        for path in self._spill.files():
            with contextlib.suppress(FileNotFoundError, PermissionError):
                lines = rows_in(path)
                while batch := list(islice(lines, _BATCH)):
                    self.dropped["unwritable_row"] += batch.count(None)
                    self._write([row for row in batch if row and row.outcome])
                path.unlink()
                log.info("ledger_rows_read_in", file=str(path))

    def _note_down(self, error: Exception) -> None:
        self._ready = False  # it may come back empty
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
