"""Counts and lists the attempts that gave no answer."""

from dataclasses import replace

from relay.ledger.database import Database
from relay.ledger.filters import Filters, Where
from relay.ledger.sums import TOTALLED_BY
from relay.wire.jsonx import Json

EVERY = 2**62
REASON_COLUMNS = ("upstream", "outcome", "reason", "status", "attempts")
_CUT_COLUMNS = ("id", "number", "reason", "provider_request_id", "duration_ms", "silence_ms", "frames", "bytes")


def reasons(database: Database, filters: Filters, latest: int = EVERY, *, only_cuts: bool = False) -> list[Json]:
    """Of the latest so many, with the most frequent first."""
    where, columns = _where(filters, only_cuts), ", ".join(REASON_COLUMNS[:-1])
    counted = f"SELECT {columns} FROM losses WHERE {where.sql} ORDER BY id DESC LIMIT {latest:d}"
    query = f"SELECT {columns}, COUNT(*) FROM ({counted}) AS counted GROUP BY {columns}"
    with database.reading() as connection:
        rows = connection.rows(f"{query} ORDER BY COUNT(*) DESC, {columns}", *where.values)
    return [dict(zip(REASON_COLUMNS, row, strict=True)) for row in rows]


def newest_cuts(database: Database, filters: Filters, limit: int) -> list[Json]:
    where = _where(filters, only_cuts=True)
    query = f"SELECT {', '.join(_CUT_COLUMNS)} FROM losses WHERE {where.sql} ORDER BY id DESC, number DESC LIMIT ?"
    with database.reading() as connection:
        return [dict(zip(_CUT_COLUMNS, row, strict=True)) for row in connection.rows(query, *where.values, limit)]


def _where(filters: Filters, only_cuts: bool) -> Where:
    where = filters.in_period().also("outcome = 'truncated'") if only_cuts else filters.in_period()
    for name in TOTALLED_BY:
        if name in filters.texts:
            where = where.also(f"{name} = ?", filters.texts[name])
    if replace(filters, upstream=None, model=None, client=None, since=None, until=None, troubled=False) != Filters():
        requests = filters.on_requests()
        where = where.also(f"id IN (SELECT id FROM requests WHERE troubled AND {requests.sql})", *requests.values)
    return where
