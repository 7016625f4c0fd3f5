"""Decides whether requests are failing now. An hour's rates would hide an outage that began a minute ago."""

import time
from collections import Counter
from itertools import takewhile

from relay.core.verdict import LOST, Outcome
from relay.ledger import queries
from relay.ledger.database import Database
from relay.ledger.filters import Filters
from relay.wire.jsonx import Json

_RECENT_SECONDS = 900
_LOOKED_AT, _JUDGED, _IN_A_ROW = 60, 20, 3
_NOT_THE_CLIENTS_FAULT = (401, 402, 403, 408, 429)  # from an upstream


def outage(database: Database) -> Json | None:
    rows = queries.newest(database, Filters(since=time.time() - _RECENT_SECONDS), _LOOKED_AT, finished_only=True)
    recent = [row for row in rows if _says_something(row)][:_JUDGED]
    if len(streak := list(takewhile(_is_unanswered, recent))) >= _IN_A_ROW:
        recent = streak
    unanswered = list(filter(_is_unanswered, recent))
    if 2 * len(unanswered) <= len(recent) or not any(map(_is_unanswered, recent[:_IN_A_ROW])):
        return None
    causes = Counter(
        (each["upstream"], each["reason"], each["status"])
        for row in unanswered
        for each in [attempt for attempt in row["attempts"] if attempt["outcome"] in LOST] or [row]
    )
    return {"unanswered": len(unanswered), "of": len(recent), "latest": unanswered[0], "causes": causes.most_common(4)}


def _is_unanswered(row: Json) -> bool:
    return bool(row["status"] >= 400)


def _says_something(row: Json) -> bool:
    """A client that leaves, or sends a bad request, says nothing about the service."""
    status = row["status"]
    return not 400 <= status < 500 or (status in _NOT_THE_CLIENTS_FAULT and row["outcome"] != Outcome.REJECTED)
