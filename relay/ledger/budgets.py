"""Each budget beside what the ledger says was spent, for reports. `spending.py` is what enforces them."""

import time
from collections.abc import Mapping

from relay.accounting.record import rfc3339
from relay.ledger import reports
from relay.ledger.database import Database
from relay.ledger.filters import Filters
from relay.ledger.spending import period_at
from relay.wire.jsonx import Json
lazy from relay.config.clients import Budget

COLUMNS = ("client", "per", "budget_usd", "spent_usd", "left_usd", "share_spent", "estimated", "unpriced", "resets_at")


def standing(database: Database, budgets: Mapping[str, Budget]) -> list[Json]:
    """The nearest to being spent first."""
    lines = []
    for per in {budget.per for budget in budgets.values()}:
        period = period_at(per, time.time())
        used = {each["client"]: each for each in reports.report(database, ["client"], Filters(since=period.start * 60))}
        for client, budget in budgets.items():
            if budget.per == per:
                figures = used.get(client, {})
                spent = figures.get("cost_usd") or 0.0
                amounts = (budget.usd, spent, round(max(0.0, budget.usd - spent), 9), round(spent / budget.usd, 6))
                doubts = (figures.get("estimated", 0), figures.get("unpriced", 0))
                values = (client, per, *amounts, *doubts, rfc3339(period.end * 60_000))
                lines.append(dict(zip(COLUMNS, values, strict=True)))
    return sorted(lines, key=lambda line: (-line["share_spent"], line["client"]))
