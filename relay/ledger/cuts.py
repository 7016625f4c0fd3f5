"""Gathers what is known of an upstream's cuts in a period."""

import time
from collections import Counter
from dataclasses import replace
from datetime import datetime
from statistics import median

from relay.accounting import patterns
from relay.accounting.record import rfc3339
from relay.core.verdict import Cut
from relay.ledger import losses, queries, reports
from relay.ledger.database import Database
from relay.ledger.filters import Filters
from relay.wire.jsonx import Json

_EXAMINED = 2000
_EXAMPLES = 10
_NO_TIMES = {"duration_ms": None, "silence_ms": None}


def by_upstream(database: Database, filters: Filters, most_counted: int = losses.EVERY) -> list[Json]:
    """One entry for each upstream that cut an answer, the one with most cuts first."""
    groups = sorted(reports.report(database, ["upstream"], filters), key=lambda group: -group["cuts"])
    return [_of(database, group, filters, most_counted) for group in groups if group["cuts"]]


def _of(database: Database, figures: Json, filters: Filters, most_counted: int) -> Json:
    filters = replace(filters, upstream=figures["upstream"])
    reasons: Counter[str] = Counter()
    for each in losses.reasons(database, filters, most_counted, only_cuts=True):
        reasons[each["reason"]] += each["attempts"]
    cuts = losses.newest_cuts(database, filters, _EXAMINED)
    stalls = [cut["silence_ms"] for cut in cuts if cut["reason"] == Cut.STALL and cut["silence_ms"] is not None]
    since = queries.first_start(database) if filters.since is None else filters.since
    return {
        **{name: figures[name] for name in ("upstream", "attempts", "cuts", "truncation_rate")},
        "since": rfc3339(int(max(0, since or 0)) * 1000).replace(".000", ""),
        "until": rfc3339(int(min(time.time() + 1, filters.until or time.time() + 1)) * 1000).replace(".000", ""),
        "reasons": dict(reasons.most_common()),
        "examined": len(cuts),
        # The relay's own timeout ends a stall, so its times say nothing about the provider's limits.
        "patterns": patterns.among([cut | _NO_TIMES if cut["reason"] == Cut.STALL else cut for cut in cuts]),
        "stall_silence_ms": round(median(stalls)) if stalls else None,
        "examples": _examples(database, sorted(cuts, key=lambda cut: not cut["provider_request_id"])[:_EXAMPLES]),
    }


def _examples(database: Database, cuts: list[Json]) -> list[Json]:
    rows = {row["id"]: row for row in queries.by_ids(database, {cut["id"] for cut in cuts})}
    examples = []
    for cut in cuts:
        if row := rows.get(cut["id"]):
            attempt = row["attempts"][cut["number"] - 1]
            sent_ms = round(datetime.fromisoformat(row["started_at"]).timestamp() * 1000) + attempt["started_ms"]
            facts = ("provider_request_id", "model", "reason", "duration_ms", "evidence")
            examples.append(
                {"id": row["id"], "started_at": rfc3339(sent_ms), **{name: attempt[name] for name in facts}}
            )
    return examples
