"""The ledger's reads, for the command line, the JSON API and the status page."""

import re
import time
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sa

from relay.accounting.record import first_id_at, public, rfc3339, storable
from relay.accounting.totals import COUNTS, DOLLARS
from relay.core.verdict import CRASHED, Cut, Failure, Outcome
from relay.ledger.database import Database
from relay.ledger.schema import requests, totals
from relay.wire.jsonx import Json

Grouping = Literal["upstream", "model", "client", "day"]

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_TROUBLED = sa.text("troubled")  # spelled as in the index's condition, or SQLite would not use it
_UNFINISHED = requests.c.instance.is_not(None)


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


def one(database: Database, request_id: str) -> Json | None:
    return next(iter(by_ids(database, [request_id])), None)


def by_ids(database: Database, ids: list[str]) -> list[Json]:
    return _rows(database, sa.select(requests).where(requests.c.id.in_([storable(each) for each in ids])))


def newest(database: Database, filters: Filters, limit: int, before: str | None = None) -> list[Json]:
    query = sa.select(requests).where(*_conditions(filters)).order_by(requests.c.id.desc()).limit(limit)
    return _rows(database, query.where(requests.c.id < storable(before)) if before else query)


def maker_of(database: Database, response_id: str) -> str | None:
    query = sa.select(requests.c.upstream).where(requests.c.response_id == storable(response_id))
    with database.reading() as connection:
        upstream: str | None = connection.execute(query.order_by(requests.c.id.desc()).limit(1)).scalar()
        return upstream


def report(database: Database, by: Grouping, since: float | None, until: float | None) -> list[Json]:
    """Times are rounded outward to whole minutes."""
    source = _totals_between(since, until)
    key = source.c.minute // 1440 if by == "day" else source.c[by]
    return [
        {by: rfc3339(group * 86_400_000)[:10] if by == "day" else group or None, **figures}
        for group, figures in _summed(database, source, key)
    ]


def timeline(database: Database, since: float, minutes_per_step: int) -> list[Json]:
    source = _totals_between(since, None)
    steps = _summed(database, source, source.c.minute // minutes_per_step)
    return [{"at": step * minutes_per_step * 60, **figures} for step, figures in steps]


def _rows(database: Database, query: Any) -> list[Json]:
    with database.reading() as connection:
        return [public(row) for row in connection.execute(query).mappings()]


def _conditions(filters: Filters) -> list[Any]:
    wanted = {name: storable(value) for name in TEXT_FILTERS if (value := getattr(filters, name)) is not None}
    conditions: list[Any] = []
    if filters.outcome == "open":
        del wanted["outcome"]
        conditions += (_UNFINISHED, requests.c.outcome.is_(None))
    elif filters.troubled or filters.outcome not in (None, Outcome.COMPLETED) or filters.reason in (*Cut, *Failure):
        conditions.append(_TROUBLED)
    if upstream := wanted.pop("upstream", None):
        tried = requests.c.attempts.contains(f'{{"upstream":"{upstream}",', autoescape=True)
        conditions.append((requests.c.upstream == upstream) | sa.and_(_TROUBLED, tried))
    conditions += (requests.c[name] == value for name, value in wanted.items())
    if filters.since is not None:
        conditions.append(requests.c.id >= first_id_at(filters.since))
    if filters.until is not None:
        conditions.append(requests.c.id < first_id_at(filters.until))
    return conditions


def _totals_between(since: float | None, until: float | None) -> Any:
    """Nobody finished a crashed request, so it is not in the totals, and is added here."""
    first, last = int((since or 0) // 60), -int(-(2**33 if until is None else until) // 60)
    minute = requests.c.started_ms // 60_000
    names = (sa.func.coalesce(requests.c[name], "") for name in ("upstream", "model", "client"))
    amounts = (sa.literal(int(name in ("requests", "failed"))) for name in (*COUNTS, *DOLLARS))
    crashed = sa.select(minute, *names, *amounts).where(_UNFINISHED, requests.c.reason == CRASHED.reason)
    finished = sa.select(totals).where(totals.c.minute >= first, totals.c.minute < last)
    return sa.union_all(finished, crashed.where(minute >= first, minute < last)).subquery()


def _summed(database: Database, source: Any, key: Any) -> list[tuple[Any, Json]]:
    sums = (sa.func.sum(source.c[name]).label(name) for name in (*COUNTS, *DOLLARS))
    query = sa.select(key.label("grouped"), *sums).group_by("grouped").order_by("grouped")
    with database.reading() as connection:
        return [(row["grouped"], _figures(row)) for row in connection.execute(query).mappings()]


def _figures(sums: Any) -> Json:
    counts = {name: int(sums[name]) for name in COUNTS}
    known = counts.pop("priced") or not counts["unpriced"]
    return {
        **counts,
        "truncation_rate": round(counts["cuts"] / counts["attempts"], 6) if counts["attempts"] else None,
        "client_truncation_rate": round(counts["truncated"] / counts["requests"], 6) if counts["requests"] else None,
        **{name: round(float(sums[name]), 9) if known else None for name in DOLLARS},
    }
