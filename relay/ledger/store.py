"""The ledger's writes: rows and their totals, signs of life, crashed requests and retention."""

import os
import secrets
import socket
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from relay.accounting.record import Row, first_id_at, storable
from relay.accounting.totals import AMOUNTS
from relay.core.verdict import ANSWERED, CRASHED
from relay.ledger import rollups, sums
from relay.ledger.connection import Connection, in_parts, marks
from relay.ledger.database import Database
from relay.wire import jsonx

SILENT_FOR_DEAD = 20.0
_PURGED_AT_ONCE = 5000
_LONGEST_PROVIDER_ID = 256  # PostgreSQL cannot index a long text
_LOSS_COLUMNS = (
    *("id", "number", "upstream", "model", "client", "outcome", "reason", "status", "provider_request_id"),
    *("duration_ms", "silence_ms", "frames", "bytes"),
)
_REQUEST_COLUMNS = (*Row._fields, "instance", "provider_request_id")


@lru_cache(64)
def _upsert(
    table: str, keys: int, columns: tuple[str, ...], given: tuple[str, ...] = (), new_value: str = "excluded.{0}"
) -> str:
    """The first `keys` columns are the key. If only some are `given`, the others become null."""
    updates = ", ".join(f"{name} = {new_value.format(name)}" for name in columns[keys:])
    conflict = f"ON CONFLICT ({', '.join(columns[:keys])}) DO UPDATE SET {updates}"
    return f"INSERT INTO {table} ({', '.join(given or columns)}) VALUES {{}} {conflict}"


_WRITE_LOSSES = _upsert("losses", 2, _LOSS_COLUMNS)
_ADD_TO_TOTALS = _upsert("totals", 4, ("minute", *sums.TOTALLED_BY, *AMOUNTS), new_value="totals.{0} + excluded.{0}")
_WRITE_INSTANCE = _upsert("instances", 1, ("id", "host", "pid", "seen_ms", "batch"))


class Store:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._id = secrets.token_hex(8)
        self._host = socket.gethostname()

    def write(self, rows: Sequence[Row]) -> None:
        """Writing a finished row again changes nothing, since a commit can succeed without our hearing so."""
        with self._database.writing() as connection:
            rollups.lock(connection, min((row.started_ms // 60_000 for row in rows if row.outcome), default=None))
            connection.insert(_WRITE_INSTANCE, [(self._id, self._host, os.getpid(), int(time.time() * 1000), 0)])
            if known := _finished_already(connection, rows):
                rows = [row for row in rows if row.id not in known]
            finished = [row for row in rows if row.outcome]
            totals = sums.add_rows(sums.empty(), finished, _key_in_totals)
            self._write_requests(connection, rows)
            connection.insert(_WRITE_LOSSES, [loss for row in finished if row.troubled for loss in _losses(row)])
            connection.insert(_ADD_TO_TOTALS, [(*key, *amounts) for key, amounts in totals.items()])

    def mark_crashed(self) -> None:
        """If a process that was taken for dead goes on to finish a request, its row replaces this one."""
        with self._database.writing() as connection:
            rollups.lock(connection)
            silent_since = (time.time() - SILENT_FOR_DEAD) * 1000
            others = connection.rows("SELECT id, host, pid, seen_ms FROM instances WHERE id != ?", self._id)
            for other, host, pid, seen_ms in others:
                if seen_ms < silent_since or (host == self._host and not _is_running(pid)):
                    connection.run("DELETE FROM instances WHERE id = ?", other)
            connection.run(
                """UPDATE requests
                SET outcome = ?, reason = ?, status = ?, error_code = ?, error_message = ?, troubled = true
                WHERE instance IS NOT NULL AND outcome IS NULL
                AND instance != ? AND instance NOT IN (SELECT id FROM instances)""",
                *(CRASHED.outcome.value, CRASHED.reason, CRASHED.status, CRASHED.code, CRASHED.message, self._id),
            )

    def roll_up(self) -> bool:
        """Returns whether there is more to do."""
        with self._database.writing() as connection:
            return rollups.advance(connection, time.time())

    def purge(self, before: float) -> bool:
        """Deletes a bounded number of old rows. Returns whether there may be more."""
        minute = int(before // 60)
        first_kept = first_id_at(minute * 60)
        with self._database.writing() as connection:
            rollups.lock(connection)
            rollups.purge(connection, minute)
            query = f"SELECT id FROM requests WHERE id < ? ORDER BY id LIMIT 1 OFFSET {_PURGED_AT_ONCE}"
            next_time = connection.value(query, first_kept)
            for table in ("requests", "losses"):
                connection.run(f"DELETE FROM {table} WHERE id < ?", next_time or first_kept)
            return next_time is not None

    def _write_requests(self, connection: Connection, rows: Sequence[Row]) -> None:
        """It works by columns, which is quicker, and leaves out those that are null throughout."""
        if not rows:
            return
        *plain, attempts = zip(*rows, strict=True)
        columns = (
            *plain,
            [jsonx.dumps(each).decode() for each in attempts],
            [None if row.outcome else self._id for row in rows],
            [*map(_id_of_the_answer, attempts)],
        )
        named = zip(_REQUEST_COLUMNS, columns, strict=True)
        given = {name: each for name, each in named if each[0] is not None or each.count(None) < len(each)}
        statement = _upsert("requests", 1, _REQUEST_COLUMNS, tuple(given))
        connection.insert(statement, [*zip(*given.values(), strict=True)])


def _id_of_the_answer(attempts: list[jsonx.Json]) -> str | None:
    """Those of the other attempts are in `losses`."""
    for attempt in attempts:
        if attempt["outcome"] in ANSWERED or attempt["outcome"] is None:
            return _provider_id(attempt)
    return None


def _finished_already(connection: Connection, rows: Sequence[Row]) -> set[str]:
    query = "SELECT id FROM requests WHERE instance IS NULL AND id IN "
    parts = in_parts([row.id for row in rows])
    return {each for ids in parts for each in connection.column(query + marks(len(ids)), *ids)}


def _key_in_totals(row: Row, upstream: str) -> sums.Key:
    return row.started_ms // 60_000, upstream, sums.totalled_model(row), row.client or ""


def _losses(row: Row) -> Iterator[tuple[Any, ...]]:
    for number, attempt in enumerate(row.attempts, 1):
        if attempt["outcome"] is not None and attempt["outcome"] not in ANSWERED:
            facts = attempt | (attempt["evidence"] or {}) | {"provider_request_id": _provider_id(attempt)}
            facts |= {"id": row.id, "number": number, "model": row.model, "client": row.client}
            yield tuple(map(facts.get, _LOSS_COLUMNS))


def _provider_id(attempt: jsonx.Json) -> str | None:
    given = attempt["provider_request_id"]
    return given and storable(given[:_LONGEST_PROVIDER_ID])


def _is_running(pid: int) -> bool:
    if pid == os.getpid():  # a restarted container gets its old number
        return False
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
