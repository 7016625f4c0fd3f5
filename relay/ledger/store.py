"""The ledger's writes: rows and their totals, signs of life, crashed requests and retention."""

import os
import secrets
import socket
import time
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import sqlalchemy as sa

from relay.accounting.record import Row, first_id_at
from relay.accounting.totals import COUNTS, DOLLARS, increments
from relay.core.verdict import CRASHED, Outcome
from relay.ledger.database import Database
from relay.ledger.schema import instances, requests, totals
from relay.wire import jsonx

SILENT_FOR_DEAD = 20.0
_ROWS_PER_STATEMENT = (128, 16, 1)  # few shapes, so that each stays prepared
_PURGED_AT_ONCE = 5000
_AMOUNTS = (*COUNTS, *DOLLARS)


class Store:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._id = secrets.token_hex(8)
        self._host = socket.gethostname()

    def write(self, batch: int, rows: Sequence[Row]) -> None:
        """Writing the same batch again changes nothing, since a commit can succeed without our hearing so."""
        with self._database.writing() as connection:
            if self._advance(connection, batch):
                self._upsert(connection, requests, [self._values(row) for row in rows])
                self._upsert(connection, totals, _sums(rows))

    def mark_crashed(self) -> None:
        """If a process that was taken for dead goes on to finish a request, its row replaces this one."""
        with self._database.writing() as connection:
            silent_since = (time.time() - SILENT_FOR_DEAD) * 1000
            for other in connection.execute(sa.select(instances).where(instances.c.id != self._id)).all():
                if other.seen_ms < silent_since or (other.host == self._host and not _is_running(other.pid)):
                    connection.execute(sa.delete(instances).where(instances.c.id == other.id))
            orphaned = requests.c.instance.is_not(None) & requests.c.instance.not_in(sa.select(instances.c.id))
            connection.execute(
                sa.update(requests)
                .where(orphaned, requests.c.instance != self._id, requests.c.outcome.is_(None))
                .values(outcome=CRASHED.outcome.value, reason=CRASHED.reason, status=CRASHED.status, troubled=True)
                .values(error_code=CRASHED.code, error_message=CRASHED.message)
            )

    def purge(self, before: float) -> bool:
        """Deletes a bounded number of old rows. Returns whether there may be more."""
        old = sa.select(requests.c.id).where(requests.c.id < first_id_at(before)).limit(_PURGED_AT_ONCE)
        with self._database.writing() as connection:
            connection.execute(sa.delete(totals).where(totals.c.minute < int(before // 60)))
            return connection.execute(sa.delete(requests).where(requests.c.id.in_(old))).rowcount == _PURGED_AT_ONCE

    def _advance(self, connection: sa.Connection, batch: int) -> bool:
        mine = instances.c.id == self._id
        written = connection.execute(sa.select(instances.c.batch).where(mine).with_for_update()).scalar()
        if written is not None and written >= batch:
            return False
        self._upsert(connection, instances, [(self._id, self._host, os.getpid(), int(time.time() * 1000), batch)])
        return True

    def _values(self, row: Row) -> tuple[Any, ...]:
        return (*row[:-1], jsonx.dumps(row.attempts).decode(), None if row.outcome else self._id)

    def _upsert(self, connection: sa.Connection, table: sa.Table, values: Sequence[Sequence[Any]]) -> None:
        """Many rows to a statement: for each, the driver gives up the interpreter lock and waits to get it back."""
        done = 0
        for size in _ROWS_PER_STATEMENT:
            while len(values) - done >= size:
                statement = _upsert_sql(table, size, self._database.placeholder)
                connection.exec_driver_sql(statement, tuple(chain.from_iterable(values[done : done + size])))
                done += size


@lru_cache
def _upsert_sql(table: sa.Table, rows: int, placeholder: str) -> str:
    """Both databases take this text as it is."""
    names, keys = table.columns.keys(), table.primary_key.columns.keys()
    values = ", ".join([f"({', '.join([placeholder] * len(names))})"] * rows)
    base = "totals.{0} + " if table is totals else ""
    updates = ", ".join(f"{name} = {base.format(name)}excluded.{name}" for name in names if name not in keys)
    conflict = f"ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {updates}"
    return f"INSERT INTO {table.name} ({', '.join(names)}) VALUES {values} {conflict}"


def _sums(rows: Iterable[Row]) -> list[tuple[Any, ...]]:
    """Sorted, so that replicas lock the totals in one order."""
    sums: dict[tuple[int, str, str, str], dict[str, float]] = {}
    for row in rows:
        if row.outcome is None:
            continue
        minute, model = row.started_ms // 60_000, "" if row.outcome == Outcome.REJECTED else row.model or ""
        current, amounts = None, {}
        for upstream, name, amount in increments(row):
            if upstream is not current:
                current, key = upstream, (minute, upstream, model, row.client or "")
                amounts = sums.get(key) or sums.setdefault(key, dict.fromkeys(_AMOUNTS, 0))
            amounts[name] += amount
    return [(*key, *sums[key].values()) for key in sorted(sums)]


def _is_running(pid: int) -> bool:
    if pid == os.getpid():  # a restarted container gets its old number
        return False
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
