"""Works out what each page shows. Reading the ledger blocks, so none of this runs on the event loop."""

import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from relay.accounting import exports, ticket
from relay.accounting.totals import combined
from relay.core.verdict import Outcome
from relay.gateway import Gateway
from relay.ledger import budgets, cuts, losses, queries, reports
from relay.web import chart, trouble
from relay.web.api import page_of
from relay.web.choices import Choices
from relay.wire.jsonx import Json

TABLES = ("requests", "upstream", "client", "model", "reasons", "budgets")

_REQUESTS_PER_PAGE = 25
_LOSSES_COUNTED = 40_000  # so that the page stays quick after a long outage. The CSV counts them all
_CHARTED = {"upstream": "truncation_rate", "client": "client_truncation_rate", "failed": "client_error_rate"}
_TRENDS = {"upstream": "truncation_rate", "failed": "error_rate"}


def overview(gateway: Gateway, choices: Choices) -> Json:
    database, filters, span = gateway.database, choices.for_figures(), chart.SPANS[choices.span]
    starts = span.step_starts(choices.now)
    groupings = [[reports.STEP, "upstream"], ["client"], ["model"]]
    cells, clients, models = reports.several(database, groupings, filters, span.minutes_per_step)
    by_step, by_upstream = _grouped(cells, reports.STEP), _grouped(cells, "upstream")
    reasons = losses.reasons(database, filters, _LOSSES_COUNTED)
    rows, next_before = page_of(gateway, choices.for_list(), _REQUESTS_PER_PAGE, choices.given["before"])
    return {
        "is_new": not rows and queries.first_start(database) is None,
        "outage": trouble.outage(database),
        "total": combined(cells),
        "chart": _chart(span, starts, [combined(by_step[start // 60]) for start in starts]),
        "upstreams": _upstreams(by_upstream, starts),
        "reasons": reasons,
        "reasons_of_latest": _LOSSES_COUNTED if sum(each["attempts"] for each in reasons) == _LOSSES_COUNTED else None,
        "spending": {"client": _costliest_first(clients, "client"), "model": _costliest_first(models, "model")},
        "budgets": _budgets(gateway, choices),
        "rows": rows,
        "next_before": next_before,
    }


def request(row: Json) -> Json:
    elapsed = row["duration_ms"]
    age = time.time() - datetime.fromisoformat(row["started_at"]).timestamp()
    if row["outcome"] is None:
        elapsed = age * 1000
    known_ends = (attempt["started_ms"] + (attempt["duration_ms"] or 0) for attempt in row["attempts"])
    elapsed = max(1, elapsed or 0, *known_ends)
    span = next((name for name, each in chart.SPANS.items() if age < each.seconds), None)
    return {"row": row, "elapsed": elapsed, "bars": chart.attempt_bars(row, elapsed), "span_with_it": span}


def tickets(gateway: Gateway, choices: Choices) -> list[Json]:
    found = cuts.by_upstream(gateway.database, choices.for_figures(), _LOSSES_COUNTED // 4)
    return [each | {"text": ticket.text(each), "sentences": ticket.pattern_sentences(each)} for each in found]


def table_as_csv(gateway: Gateway, choices: Choices, table: str) -> Iterator[str]:
    """Whole, where the page shows only the first lines."""
    database, filters = gateway.database, choices.for_figures()
    if table == "requests":
        return exports.of_requests(queries.every(database, choices.for_list()))
    if table == "reasons":
        return exports.csv_lines(losses.REASON_COLUMNS, losses.reasons(database, filters))
    if table == "budgets":
        return exports.csv_lines(budgets.COLUMNS, _budgets(gateway, choices))
    return exports.csv_lines((table, *combined([])), reports.report(database, [table], filters))


def filter_options(gateway: Gateway, choices: Choices) -> Json:
    """An upstream that is no longer configured can still be chosen by its link."""
    return {"upstream": {*gateway.config.upstreams, choices.given["upstream"]} - {""}, "outcome": (*Outcome, "open")}


def _grouped(lines: list[Json], name: str) -> defaultdict[object, list[Json]]:
    groups = defaultdict[object, list[Json]](list)
    for line in lines:
        groups[line[name]].append(line)
    return groups


def _costliest_first(lines: list[Json], name: str) -> list[Json]:
    named = [line | {"name": line[name]} for line in lines]
    return sorted(named, key=lambda line: (-(line["cost_usd"] or 0), -line["requests"], line["name"] or ""))


def _budgets(gateway: Gateway, choices: Choices) -> list[Json]:
    clients = gateway.config.clients.items()
    wanted = {name: each.budget for name, each in clients if each.budget and choices.given["client"] in ("", name)}
    return budgets.standing(gateway.database, wanted)


def _chart(span: chart.Span, starts: range, steps: list[Json]) -> Json:
    rates = {kind: [step[name] for step in steps] for kind, name in _CHARTED.items()}
    top = chart.ceiling([rate for each in rates.values() for rate in each])
    moments = (time.strftime("%b %d %H:%M", time.gmtime(start)) for start in starts)
    return {
        "top": top,
        "curves": {kind: chart.curve(each, top) for kind, each in rates.items()},
        "ticks": chart.ticks(span, starts),
        "steps": list(zip(moments, steps, strict=True)),
    }


def _upstreams(cells: dict[object, list[Json]], starts: range) -> list[Json]:
    """The worst first. Their trends share one scale, so that they can be compared."""
    top = chart.ceiling([cell[name] for each in cells.values() for cell in each for name in _TRENDS.values()])
    upstreams = []
    for upstream, its_cells in cells.items():
        steps = {cell[reports.STEP] * 60: cell for cell in its_cells}
        rates = {kind: [steps.get(at, {}).get(name) for at in starts] for kind, name in _TRENDS.items()}
        trends = {kind: chart.curve(each, top) for kind, each in rates.items()}
        if upstream:
            upstreams.append({"name": upstream, "trends": trends, **combined(its_cells)})
    return sorted(
        upstreams, key=lambda each: (-(each["cuts"] + each["errors"]) / (each["attempts"] or 1), each["name"])
    )
