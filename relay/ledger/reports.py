"""Sums up any period exactly: its whole minutes from the totals, and the seconds at its ends from the rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta, tzinfo

from relay.accounting.record import Row
from relay.accounting.totals import AMOUNTS, figures
from relay.ledger import rollups, sums
from relay.ledger.connection import Connection
from relay.ledger.database import Database
from relay.ledger.filters import END_OF_TIME, Filters
from relay.ledger.queries import ROW_COLUMNS
from relay.ledger.sums import TOTALLED_BY, Sums
from relay.wire import jsonx
from relay.wire.jsonx import Json

_CALENDAR = {"day": "%Y-%m-%d", "month": "%Y-%m"}
GROUPINGS = (*TOTALLED_BY, *_CALENDAR, "route", "dialect", "transport", "outcome", "reason")
_STEP = "at"
_ROWS_AT_ONCE = 2000


def report(database: Database, by: Sequence[str], filters: Filters, zone: tzinfo = UTC) -> list[Json]:
    """One line of figures for each combination of the names in `by`. With `upstream`, only that upstream's part."""
    names = [name for name in by if name not in _CALENDAR]
    lines: list[Json] = []
    with database.reading() as connection:
        for start, period in _calendar(connection, filters, by, zone):
            dates = {name: start.strftime(form) for name, form in _CALENDAR.items()}
            for key, amounts in _summed(connection, names, period).items():
                labels = dates | dict(zip(names, key, strict=True))
                lines.append({name: labels[name] or None for name in by} | _figures(amounts))
    return sorted(lines, key=lambda line: [line[name] or "" for name in by])


def timeline(database: Database, filters: Filters, minutes_per_step: int) -> list[Json]:
    """The figures of each upstream in each step that had traffic. `at` is the step's start."""
    with database.reading() as connection:
        steps = _summed(connection, [_STEP, "upstream"], filters, minutes_per_step)
    return [{_STEP: at * 60, "upstream": name or None, **_figures(each)} for (at, name), each in steps.items()]


def _figures(amounts: list[float]) -> Json:
    return figures(dict(zip(AMOUNTS, amounts, strict=True)))


def _calendar(
    connection: Connection, filters: Filters, by: Sequence[str], zone: tzinfo
) -> Iterator[tuple[datetime, Filters]]:
    """Splits the period into the days or months that had requests. They are not all equally long."""
    if not _CALENDAR.keys() & by:
        yield datetime.now(zone), filters
        return
    since, until = filters.since or 0, END_OF_TIME if filters.until is None else filters.until
    while True:
        rest = Filters(since=since, until=until).in_period()
        first = connection.value(f"SELECT started_ms FROM requests WHERE {rest.sql} ORDER BY id LIMIT 1", *rest.values)
        if first is None:
            return
        start = datetime.fromtimestamp(max(since, first / 1000), zone)
        start = start.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
        end = start + timedelta(days=1) if "day" in by else (start.replace(day=28) + timedelta(days=4)).replace(day=1)
        yield start, replace(filters, since=max(since, start.timestamp()), until=min(until, end.timestamp()))
        since = end.timestamp()


def _summed(connection: Connection, names: list[str], filters: Filters, step: int | None = None) -> Sums:
    summed = sums.empty()
    since, until = max(0, filters.since or 0), END_OF_TIME if filters.until is None else filters.until
    first, end = math.ceil(since / 60), math.floor(until / 60)
    if first < end and not filters.troubled and {*names, *filters.texts} <= {*TOTALLED_BY, _STEP}:
        _add_totals(connection, summed, names, filters, rollups.cover(connection, first, end, step), step)
        unsummed = [
            (replace(filters, until=first * 60), "true"),
            (replace(filters, since=end * 60), "true"),
            (replace(filters, since=first * 60, until=end * 60), "instance IS NOT NULL"),  # those that crashed
        ]
    else:
        unsummed = [(filters, "true")]
    wanted_upstream = filters.texts.get("upstream")

    def key_of(row: Row, upstream: str) -> sums.Key:
        if wanted_upstream not in (None, upstream):
            return (None,)
        minute = row.started_ms // 60_000
        special = {"upstream": upstream, "model": sums.totalled_model(row), _STEP: minute - minute % (step or 1)}
        return tuple([special[name] if name in special else getattr(row, name) or "" for name in names])

    for part, condition in unsummed:
        rows = _finished_rows(connection, part, condition)
        sums.add_rows(summed, (row for row in rows if not filters.model or sums.totalled_model(row)), key_of)
    summed.pop((None,), None)
    return summed


def _add_totals(
    connection: Connection,
    summed: Sums,
    names: list[str],
    filters: Filters,
    stretches: list[rollups.Stretch],
    step: int | None,
) -> None:
    if not stretches:
        return
    keys = [f"minute / {step} * {step}" if name == _STEP else name for name in names]
    columns = ", ".join((*keys, *(f"SUM({name})" for name in AMOUNTS)))
    wanted = "".join(f" AND {name} = ?" for name in filters.texts)
    parts = " UNION ALL ".join(
        f"SELECT minute, {', '.join((*TOTALLED_BY, *AMOUNTS))} FROM {stretch.source}{wanted}" for stretch in stretches
    )
    grouping = f"GROUP BY {', '.join(keys)}" if keys else ""
    values = [*filters.texts.values()] * len(stretches)
    for row in connection.rows(f"SELECT {columns} FROM ({parts}) AS parts {grouping}", *values):
        if row[-1] is not None:
            summed[row[: len(keys)]] = [*map(float, row[len(keys) :])]


def _finished_rows(connection: Connection, filters: Filters, condition: str) -> Iterator[Row]:
    last = None
    while True:
        where = filters.on_requests(after=last).also(condition).also("outcome IS NOT NULL")
        query = f"SELECT {ROW_COLUMNS}, instance FROM requests WHERE {where.sql} ORDER BY id LIMIT {_ROWS_AT_ONCE}"
        rows = connection.rows(query, *where.values)
        for *columns, attempts, instance in rows:
            yield Row._make((*columns, [] if instance else jsonx.loads(attempts)))  # a crash left them unsettled
        if len(rows) < _ROWS_AT_ONCE:
            return
        last = rows[-1][0]
