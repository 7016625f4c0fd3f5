"""Which requests a reader wants, and how to say that in SQL."""

import re
import time
from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, NamedTuple

from relay.accounting.record import first_id_at, storable
from relay.core.verdict import Outcome

END_OF_TIME = 2**33
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class Where(NamedTuple):
    sql: str = "true"
    values: tuple[Any, ...] = ()

    def also(self, sql: str, *values: Any) -> Where:
        return Where(f"{self.sql} AND {sql}", self.values + values)


@dataclass(frozen=True)
class Filters:
    outcome: str | None = None  # or "open"
    reason: str | None = None
    upstream: str | None = None  # of any attempt
    lost: str | None = None  # the reason of an attempt that gave no answer; with `upstream`, of one there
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

    @property
    def texts(self) -> dict[str, str]:
        return {name: storable(value) or "" for name in TEXT_FILTERS if (value := getattr(self, name)) is not None}

    def in_period(self, after: str | None = None, before: str | None = None) -> Where:
        """Ids sort by time. SQLite seeks by only one bound on each side, so it gets only the tighter one."""
        where = Where()
        if after:
            where = where.also("id > ?", after)
        elif self.since is not None:
            where = where.also("id >= ?", first_id_at(self.since))
        ends = [end for end in (storable(before), None if self.until is None else first_id_at(self.until)) if end]
        return where.also("id < ?", min(ends)) if ends else where

    def on_requests(self, after: str | None = None, before: str | None = None) -> Where:
        """`after` is the id of a row that matched."""
        where, ways = self._on_columns(after, before), self._ways_to_have_tried(after, before)
        return where.also(f"({' OR '.join(way.sql for way in ways)})", *(each for way in ways for each in way.values))

    def alternatives(self, after: str | None = None, before: str | None = None) -> list[Where]:
        """The same, as conditions of which any one will do. Apart, each can be answered from an index."""
        where = self._on_columns(after, before)
        return [where.also(way.sql, *way.values) for way in self._ways_to_have_tried(after, before)]

    def _on_columns(self, after: str | None, before: str | None) -> Where:
        where = self.in_period(after, before)
        for name, value in self.texts.items():
            if (name, value) == ("outcome", "open"):
                where = where.also("instance IS NOT NULL AND outcome IS NULL")
            elif name not in ("upstream", "lost"):
                where = where.also(f"{name} = ?", value)
        return where.also("troubled") if self.troubled else where

    def _ways_to_have_tried(self, after: str | None, before: str | None) -> list[Where]:
        upstream, lost, losses = self.texts.get("upstream"), self.texts.get("lost"), self.in_period(after, before)
        if upstream is None and lost is None:
            return [Where()]
        losses = losses if upstream is None else losses.also("upstream = ?", upstream)
        losses = losses if lost is None else losses.also("reason = ?", lost)
        lost_there = Where(f"id IN (SELECT id FROM losses WHERE {losses.sql})", losses.values)
        return [lost_there] if lost is not None else [Where("upstream = ?", (upstream,)), lost_there]


TEXT_FILTERS = tuple(field.name for field in fields(Filters) if field.type == str | None)


def parse_time(text: str, zone: tzinfo = UTC) -> float:
    """An age, the start of a day or month that has a name, or an ISO 8601 date or time."""
    if age := re.fullmatch(r"(\d{1,6}(?:\.\d+)?)([smhdw])", text):
        return time.time() - float(age[1]) * _UNITS[age[2]]
    today = datetime.now(zone).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    month, day = today.replace(day=1), timedelta(days=1)
    named = {"today": today, "yesterday": today - day, "month": month, "last-month": (month - day).replace(day=1)}
    try:
        moment = named.get(text) or datetime.fromisoformat(text)
        return min((moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp(), END_OF_TIME)
    except ValueError, OverflowError:
        words = ", ".join(named)
        raise ValueError(f"write an age such as 15m, 24h or 7d, a date such as 2027-01-31, or {words}") from None
