"""Finds request rows, for the command line, the JSON API and the status page."""

import re
from collections.abc import Collection, Iterator

from relay.accounting.record import Row, public, storable
from relay.ledger.connection import in_parts, marks
from relay.ledger.database import Database
from relay.ledger.filters import Filters, Where
from relay.wire.jsonx import Json

ROW_COLUMNS = ", ".join(Row._fields)

_OUR_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{24}(?![0-9a-f])")
_TRACE_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])")
_WORD = re.compile(r"\w[\w.-]{4,}\w")
_MOST_WORDS = 200
_ROWS_AT_ONCE = 1000


def one(database: Database, request_id: str) -> Json | None:
    return next(iter(by_ids(database, [request_id])), None)


def by_ids(database: Database, ids: Collection[str]) -> list[Json]:
    """The oldest first."""
    with database.reading() as connection:
        query = f"SELECT {ROW_COLUMNS} FROM requests WHERE {{}} ORDER BY id"
        found = [row for among in _among(ids) for row in connection.rows(query.format(among.sql), *among.values)]
    return [public(dict(zip(Row._fields, row, strict=True))) for row in found]


def newest(
    database: Database, filters: Filters, limit: int, before: str | None = None, *, finished_only: bool = False
) -> list[Json]:
    ids: list[str] = []  # first, since an index has all that a search for them needs
    for way in range(len(filters.alternatives())):
        where = filters.alternatives(ids[-1] if ids and len(ids) == limit else None, before)[way]
        where = where.also("outcome IS NOT NULL") if finished_only else where
        ids = sorted({*ids, *_ids(database, where, f"ORDER BY id DESC LIMIT {limit:d}")}, reverse=True)[:limit]
    return by_ids(database, ids)[::-1]


def every(database: Database, filters: Filters) -> Iterator[Json]:
    """All that match, newest first, read a part at a time."""
    before = None
    while rows := newest(database, filters, _ROWS_AT_ONCE, before):
        yield from rows
        before = rows[-1]["id"]


def our_ids_in(text: str) -> list[str]:
    return _OUR_ID.findall(text.lower())[:_MOST_WORDS]


def look_up(database: Database, text: str, limit: int) -> list[Json]:
    """The requests that a text names, newest first: by our id, or else by a provider's, a response's or a trace's."""
    if named := by_ids(database, {text, *our_ids_in(text)}):
        return named[::-1][:limit]
    words = {storable(text), *_TRACE_ID.findall(text), *[*dict.fromkeys(_WORD.findall(text))][:_MOST_WORDS]}
    found: set[str] = set()
    with database.reading() as connection:
        for table, column in (("losses", "provider_request_id"), ("requests", "response_id"), ("requests", "trace_id")):
            # The sort is by an expression, so that no database is tempted to walk the ids instead of this column.
            query = f"SELECT id FROM {table} WHERE {column} IN {marks(len(words))} ORDER BY id || '' DESC LIMIT ?"
            found.update(connection.column(query, *words, limit))
    if not found:  # SQLite has no index for this one, so it comes last and stops at the newest match
        where = Where(f"provider_request_id IN {marks(len(words))}", tuple(words))
        found.update(_ids(database, where, "ORDER BY id DESC LIMIT 1"))
    return by_ids(database, sorted(found)[-limit:])[::-1]


def first_start(database: Database) -> float | None:
    """None for an empty ledger."""
    with database.reading() as connection:
        started_ms: int | None = connection.value("SELECT started_ms FROM requests ORDER BY id LIMIT 1")
        return None if started_ms is None else started_ms / 1000


def open_ids(database: Database) -> set[str]:
    return set(_ids(database, Filters(outcome="open").on_requests()))


def finished_ids(database: Database, filters: Filters, first: str, earlier: Collection[str]) -> set[str]:
    """Those that match, from the id `first` on or among `earlier`."""
    finished = filters.on_requests().also("outcome IS NOT NULL")
    parts = (Where("id >= ?", (first,)), *_among(earlier))
    return {each for part in parts for each in _ids(database, finished.also(part.sql, *part.values))}


def last_write(database: Database) -> float:
    with database.reading() as connection:
        return float(connection.value("SELECT MAX(seen_ms) FROM instances") or 0) / 1000


def origin_of_response(database: Database, response_id: str) -> tuple[str, str | None] | None:
    """The upstream that made it, and the client that asked."""
    query = "SELECT upstream, client FROM requests WHERE response_id = ? ORDER BY id DESC LIMIT 1"
    with database.reading() as connection:
        return next(((upstream, client) for upstream, client in connection.rows(query, storable(response_id))), None)


def _ids(database: Database, where: Where, ending: str = "") -> list[str]:
    with database.reading() as connection:
        return connection.column(f"SELECT id FROM requests WHERE {where.sql} {ending}", *where.values)


def _among(ids: Collection[str]) -> Iterator[Where]:
    for part in in_parts([storable(each) for each in sorted(ids)]):
        yield Where(f"id IN {marks(len(part))}", tuple(part))
