"""Sums up any period exactly: its whole minutes from the totals, and the seconds at its ends from the rows."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta, tzinfo
from operator import add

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
STEP = "minute"
_ROWS_AT_ONCE = 2000


def report(database: Database, by: Sequence[str], filters: Filters, zone: tzinfo = UTC) -> list[Json]:
    """One line of figures for each combination of the names in `by`. With `upstream`, only that upstream's part."""
    names = [name for name in by if name not in _CALENDAR]
    lines: list[Json] = []
    with database.reading() as connection:
        for start, period in _calendar(connection, filters, by, zone):
            dates = {name: start.strftime(form) for name, form in _CALENDAR.items()}
            for line in _summed(connection, [names], period)[0]:
                lines.append({name: dates.get(name) or line[name] for name in by} | line)
    return sorted(lines, key=lambda line: [line[name] or "" for name in by])


def several(database: Database, groupings: list[list[str]], filters: Filters, step: int) -> list[list[Json]]:
    """A report for each grouping, in no order. The name STEP groups by `step` minutes, and gives the first of them."""
    with database.reading() as connection:
        return _summed(connection, groupings, filters, step)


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


def _summed(
    connection: Connection, groupings: list[list[str]], filters: Filters, step: int | None = None
) -> list[list[Json]]:
    all_names = [*{name for names in groupings for name in names}]
    since, until = max(0, filters.since or 0), END_OF_TIME if filters.until is None else filters.until
    first, end = math.ceil(since / 60), math.floor(until / 60)
    has_totals = first < end and not filters.troubled and {*all_names, *filters.texts} <= {*TOTALLED_BY, STEP}
    rows = _rows_beside(connection, filters, first, end) if has_totals else _finished_rows(connection, filters)
    of_rows = _sum_rows(rows, all_names, filters, step or 1)
    reports = []
    for names in groupings:
        stretches = rollups.cover(connection, first, end, step if STEP in names else None) if has_totals else []
        summed, places = _sum_totals(connection, names, filters, stretches, step), [*map(all_names.index, names)]
        for whole_key, amounts in of_rows.items():
            key = tuple([whole_key[place] for place in places])
            summed[key] = [*map(add, summed[key], amounts, strict=True)]
        reports.append([_line(names, key, amounts) for key, amounts in summed.items()])
    return reports


def _line(names: list[str], key: sums.Key, amounts: list[float]) -> Json:
    labels = {name: None if value == "" else value for name, value in zip(names, key, strict=True)}
    return labels | figures(dict(zip(AMOUNTS, amounts, strict=True)))


def _sum_rows(rows: Iterable[Row], names: list[str], filters: Filters, step: int) -> Sums:
    """As the totals would have them."""
    wanted_upstream, unwanted = filters.texts.get("upstream"), (None,)

    def key_of(row: Row, upstream: str) -> sums.Key:
        model = sums.totalled_model(row)
        if wanted_upstream not in (None, upstream) or (filters.model and not model):
            return unwanted
        special = {"upstream": upstream, "model": model, STEP: row.started_ms // 60_000 // step * step}
        return tuple([special[name] if name in special else getattr(row, name) or "" for name in names])

    summed = sums.add_rows(sums.empty(), rows, key_of)
    summed.pop(unwanted, None)
    return summed


def _sum_totals(
    connection: Connection, names: list[str], filters: Filters, stretches: list[rollups.Stretch], step: int | None
) -> Sums:
    summed = sums.empty()
    keys = [f"minute / {step} * {step}" if name == STEP else name for name in names]
    columns = ", ".join((*keys, *(f"SUM({name})" for name in AMOUNTS)))
    wanted = "".join(f" AND {name} = ?" for name in filters.texts)
    grouping = f"GROUP BY {', '.join(keys)}" if keys else ""
    for stretch in stretches:
        source = stretch.source({*names, *filters.texts} - {STEP})
        for row in connection.rows(f"SELECT {columns} FROM {source}{wanted} {grouping}", *filters.texts.values()):
            if row[-1] is not None:
                key = row[: len(keys)]
                summed[key] = [*map(add, summed[key], map(float, row[len(keys) :]), strict=True)]
    return summed


def _rows_beside(connection: Connection, filters: Filters, first: int, end: int) -> Iterator[Row]:
    """Those that the totals of these minutes lack: before them, after them, and those that crashed."""
    yield from _finished_rows(connection, replace(filters, until=first * 60))
    yield from _finished_rows(connection, replace(filters, since=end * 60))
    yield from _finished_rows(connection, replace(filters, since=first * 60, until=end * 60), "instance IS NOT NULL")


def _finished_rows(connection: Connection, filters: Filters, condition: str = "true") -> Iterator[Row]:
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
