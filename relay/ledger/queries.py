"""The ledger's reads, for the command line, the JSON API and the status page."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sa

from relay.accounting.record import first_id_at, public, rfc3339, storable
from relay.accounting.totals import COUNTS, DOLLARS
from relay.core.verdict import CRASHED, Cut, Failure, Outcome
from relay.ledger.database import Database
from relay.ledger.schema import instances, requests, totals
from relay.wire.jsonx import Json

Grouping = Literal["upstream", "model", "client", "day"]

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_TROUBLED = sa.text("troubled")  # spelled as in the index's condition, or SQLite would not use it
_UNFINISHED = requests.c.instance.is_not(None)
_FINISHED = requests.c.outcome.is_not(None)
_TOTALLED_BY = ("upstream", "model", "client")
_SHOWN_COUNTS = tuple(name for name in COUNTS if name != "priced")
_IDS_PER_STATEMENT = 500


@dataclass(frozen=True)
class Filters:
    outcome: str | None = None  # or "open"
    reason: str | None = None
    upstream: str | None = None  # of any attempt
    model: str | None = None
    client: str | None = None
    route: str | None = None
    dialect: str | None = None
    transport: str | None = None
    trace_id: str | None = None
    troubled: bool = False
    since: float | None = None
    until: float | None = None

    def __post_init__(self) -> None:
        if self.outcome not in (None, "open", *Outcome):
            raise ValueError(f"outcome must be one of {', '.join(Outcome)}, open")


TEXT_FILTERS = tuple(field.name for field in fields(Filters) if field.type == str | None)


def parse_time(text: str) -> float:
    """An age such as 15m, 24h or 7d, or an ISO 8601 date or time, in UTC unless it says otherwise."""
    if age := re.fullmatch(r"(\d{1,6}(?:\.\d+)?)([smhdw])", text):
        return time.time() - float(age[1]) * _UNITS[age[2]]
    try:
        moment = datetime.fromisoformat(text)
        return min((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp(), 2**33)
    except (ValueError, OverflowError):
        raise ValueError("write an age such as 15m, 24h or 7d, or a date such as 2027-01-31") from None


def is_ledger(database: Database) -> bool:
    with database.reading() as connection:
        return sa.inspect(connection).has_table(totals.name)


def one(database: Database, request_id: str) -> Json | None:
    return next(iter(by_ids(database, [request_id])), None)


def by_ids(database: Database, ids: Collection[str]) -> list[Json]:
    query = sa.select(requests).order_by(requests.c.id)
    return [row for among in _among(ids) for row in _rows(database, query.where(among))]


def newest(
    database: Database, filters: Filters, limit: int, before: str | None = None, *, finished_only: bool = False
) -> list[Json]:
    query = sa.select(requests).where(*_conditions(filters)).order_by(requests.c.id.desc()).limit(limit)
    query = query.where(requests.c.id < storable(before)) if before else query
    query = query.where(_FINISHED) if finished_only else query
    rows: list[Json] = []
    for part in _where_to_look(database, filters):
        if rows and len(rows) == limit:  # only a newer row can still get in
            query = query.where(requests.c.id > rows[-1]["id"])
        found = {row["id"]: row for row in (*rows, *_rows(database, query.where(part)))}
        rows = [found[each] for each in sorted(found, reverse=True)[:limit]]
    return rows


def open_ids(database: Database) -> set[str]:
    return _ids(database, *_conditions(Filters(outcome="open")))


def finished_ids(database: Database, filters: Filters, first: str, earlier: Collection[str]) -> set[str]:
    """Those that match, from the id `first` on or among `earlier`."""
    parts = (requests.c.id >= first, *_among(earlier))
    return {each for part in parts for each in _ids(database, part, _FINISHED, *_conditions(filters))}


def last_write(database: Database) -> float:
    with database.reading() as connection:
        return float(connection.execute(sa.select(sa.func.max(instances.c.seen_ms))).scalar() or 0) / 1000


def maker_of(database: Database, response_id: str) -> str | None:
    query = sa.select(requests.c.upstream).where(requests.c.response_id == storable(response_id))
    with database.reading() as connection:
        upstream: str | None = connection.execute(query.order_by(requests.c.id.desc()).limit(1)).scalar()
        return upstream


def report(database: Database, by: Grouping, since: float | None, until: float | None) -> list[Json]:
    """Times are rounded outward to whole minutes."""
    if by == "day":
        days = _summed(database, since, until, lambda columns: [columns.minute // 1440])
        return [{by: rfc3339(day * 86_400_000)[:10], **figures} for (day,), figures in days]
    groups = _summed(database, since, until, lambda columns: [columns[by]])
    return [{by: name or None, **figures} for (name,), figures in groups]


def timeline(database: Database, since: float, minutes_per_step: int) -> list[Json]:
    """The figures of each upstream in each step that had traffic."""
    steps = _summed(database, since, None, lambda columns: [columns.minute // minutes_per_step, columns.upstream])
    return [
        {"at": step * minutes_per_step * 60, "upstream": name or None, **figures} for (step, name), figures in steps
    ]


def combined(groups: Sequence[Json]) -> Json:
    """The figures of several groups, taken together."""
    sums = {name: sum(group[name] or 0 for group in groups) for name in (*_SHOWN_COUNTS, *DOLLARS)}
    return _figures({**sums, "priced": any(group["cost_usd"] is not None for group in groups)})


def _rows(database: Database, query: Any) -> list[Json]:
    with database.reading() as connection:
        return [public(row) for row in connection.execute(query).mappings()]


def _ids(database: Database, *conditions: Any) -> set[str]:
    with database.reading() as connection:
        return set(connection.execute(sa.select(requests.c.id).where(*conditions)).scalars())


def _among(ids: Iterable[str]) -> Iterator[Any]:
    ordered = [storable(each) for each in sorted(ids)]
    for at in range(0, len(ordered), _IDS_PER_STATEMENT):
        yield requests.c.id.in_(ordered[at : at + _IDS_PER_STATEMENT])


def _where_to_look(database: Database, filters: Filters) -> Iterator[Any]:
    """The totals know when a name was in use, which spares a scan of every row without the cost of an index."""
    named = [totals.c[name] == storable(value) for name in _TOTALLED_BY if (value := getattr(filters, name))]
    if not named:
        yield sa.true()
        return
    yield _UNFINISHED  # not in the totals; read first, so that a row that finishes meanwhile is not missed
    ends = (sa.select(end(totals.c.minute)).where(*named).scalar_subquery() for end in (sa.func.min, sa.func.max))
    with database.reading() as connection:
        first, last = connection.execute(sa.select(*ends)).one()
    if first is not None:
        yield requests.c.id.between(first_id_at(first * 60 - 1), first_id_at(last * 60 + 61))
    if filters.model:
        yield sa.and_(_TROUBLED, requests.c.outcome == Outcome.REJECTED.value)  # totalled without their model


def _conditions(filters: Filters) -> list[Any]:
    wanted = {name: storable(value) for name in TEXT_FILTERS if (value := getattr(filters, name)) is not None}
    conditions: list[Any] = []
    if filters.outcome == "open":
        del wanted["outcome"]
        conditions += (_UNFINISHED, requests.c.outcome.is_(None))
    if filters.troubled or wanted.get("outcome") not in (None, Outcome.COMPLETED) or filters.reason in (*Cut, *Failure):
        conditions.append(_TROUBLED)
    if upstream := wanted.pop("upstream", None):
        # Not LIKE, which ignores case in SQLite alone.
        tried = sa.func.replace(requests.c.attempts, f'"upstream":"{upstream}",', "") != requests.c.attempts
        conditions.append((requests.c.upstream == upstream) | sa.and_(_TROUBLED, tried))
    conditions += (requests.c[name] == value for name, value in wanted.items())
    if filters.since is not None:
        conditions.append(requests.c.id >= first_id_at(filters.since))
    if filters.until is not None:
        conditions.append(requests.c.id < first_id_at(filters.until))
    return conditions


def _summed(
    database: Database, since: float | None, until: float | None, keys_of: Callable[[Any], list[Any]]
) -> list[tuple[tuple[Any, ...], Json]]:
    first, last = int((since or 0) // 60), -int(-(2**33 if until is None else until) // 60)
    groups: defaultdict[tuple[Any, ...], list[Json]] = defaultdict(list)
    with database.reading() as connection:
        for source in (totals, _crashed()):
            keys = [key.label(f"key_{at}") for at, key in enumerate(keys_of(source.c))]
            sums = (sa.func.sum(source.c[name]).label(name) for name in (*COUNTS, *DOLLARS))
            query = sa.select(*keys, *sums).where(source.c.minute >= first, source.c.minute < last)
            for row in connection.execute(query.group_by(*(key.name for key in keys))):
                groups[tuple(row[: len(keys)])].append(_figures(row._mapping))
    return [(key, combined(groups[key])) for key in sorted(groups)]


def _crashed() -> Any:
    """Nobody finished a crashed request, so it is not in the totals. This has their columns."""
    minute = (requests.c.started_ms // 60_000).label("minute")
    names = (sa.func.coalesce(requests.c[name], "").label(name) for name in _TOTALLED_BY)
    amounts = (sa.literal(int(name in ("requests", "failed"))).label(name) for name in (*COUNTS, *DOLLARS))
    return sa.select(minute, *names, *amounts).where(_UNFINISHED, requests.c.reason == CRASHED.reason).subquery()


def _figures(sums: Any) -> Json:
    counts = {name: int(sums[name]) for name in _SHOWN_COUNTS}
    return {
        **counts,
        "truncation_rate": round(counts["cuts"] / counts["attempts"], 6) if counts["attempts"] else None,
        "client_truncation_rate": round(counts["truncated"] / counts["requests"], 6) if counts["requests"] else None,
        **{name: round(float(sums[name]), 9) if sums["priced"] else None for name in DOLLARS},
    }
