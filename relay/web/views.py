"""Works out what each page shows. Reading the ledger blocks, so none of this runs on the event loop."""

import time
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple
from urllib.parse import urlencode

from relay.gateway import Gateway
from relay.ledger import queries
from relay.ledger.queries import Filters
from relay.web import chart
from relay.web.api import page_of
from relay.wire.jsonx import Json

_REQUESTS_PER_PAGE = 25


class Choices(NamedTuple):
    """The overview's query string. Empty means not chosen."""

    span: str = "1h"
    troubled: str = ""
    upstream: str = ""
    before: str = ""
    live: str = ""

    def link(self, **changes: str) -> str:
        chosen = self._asdict() | {"before": ""} | changes
        return "./?" + urlencode({name: value for name, value in chosen.items() if value})


def overview(gateway: Gateway, choices: Choices) -> Json:
    span = chart.SPANS[choices.span]
    starts = span.step_starts(time.time())
    by_step: defaultdict[int, list[Json]] = defaultdict(list)
    by_upstream: defaultdict[str | None, dict[int, Json]] = defaultdict(dict)
    for cell in queries.timeline(gateway.database, starts[0], span.minutes_per_step):
        by_step[cell["at"]].append(cell)
        by_upstream[cell["upstream"]][cell["at"]] = cell
    upstreams = _upstreams(by_upstream, starts)
    filters = Filters(troubled=bool(choices.troubled), upstream=choices.upstream or None)
    rows, next_before = page_of(gateway, filters, _REQUESTS_PER_PAGE, choices.before)
    return {
        "total": queries.combined(upstreams),
        "chart": _chart(span, starts, [queries.combined(by_step[start]) for start in starts]),
        "upstreams": upstreams,
        "rows": rows,
        "next_before": next_before,
    }


def request(row: Json) -> Json:
    elapsed = row["duration_ms"]
    if row["outcome"] is None:
        elapsed = (time.time() - datetime.fromisoformat(row["started_at"]).timestamp()) * 1000
    known_ends = (attempt["started_ms"] + (attempt["duration_ms"] or 0) for attempt in row["attempts"])
    elapsed = max(1, elapsed or 0, *known_ends)
    return {"row": row, "elapsed": elapsed, "bars": chart.attempt_bars(row, elapsed)}


def _chart(span: chart.Span, starts: range, steps: list[Json]) -> Json:
    upstream, client = ([step[name] for step in steps] for name in ("truncation_rate", "client_truncation_rate"))
    top = chart.ceiling(upstream + client)
    moments = (time.strftime("%b %d %H:%M", time.gmtime(start)) for start in starts)
    return {
        "top": top,
        "upstream": chart.curve(upstream, top),
        "client": chart.curve(client, top),
        "ticks": chart.ticks(span, starts),
        "steps": list(zip(moments, steps, strict=True)),
    }


def _upstreams(cells: dict[str | None, dict[int, Json]], starts: range) -> list[Json]:
    """The worst first. Their trends share one scale, so that they can be compared."""
    rates = {name: [steps.get(at, {}).get("truncation_rate") for at in starts] for name, steps in cells.items()}
    top = chart.ceiling([rate for each in rates.values() for rate in each])
    upstreams = [
        {"name": name, "trend": chart.curve(rates[name], top), **queries.combined(list(steps.values()))}
        for name, steps in cells.items()
    ]
    return sorted(upstreams, key=lambda each: (-(each["truncation_rate"] or 0), -each["attempts"]))
