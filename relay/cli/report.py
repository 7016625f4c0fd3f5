"""What `relay report` prints."""

from collections.abc import Callable
from typing import Any

from relay.accounting import display
from relay.cli.common import Format
from relay.cli.exports import print_csv, print_json
from relay.cli.tables import Column, Table
from relay.ledger import queries
from relay.wire.jsonx import Json


def print_report(groups: list[Json], by: str, form: Format) -> None:
    total = queries.combined(groups)
    if form is Format.JSON:
        print_json(groups)
    elif form is Format.CSV:
        print_csv((by, *total), groups)
    else:
        rows = [*groups, {by: "TOTAL", **total}]
        table = Table(_columns(by), rows)
        print(table.heading(), *map(table.line, rows), sep="\n")
        if total["unpriced"]:
            print(f"\nAttempts of unknown price, left out of the costs: {total['unpriced']:,}.")


def _columns(by: str) -> list[Column]:
    def figure(title: str, name: str, shown: Callable[[Any], str], spare: int = 0) -> Column:
        return Column(title, lambda row: shown(row[name]), numeric=True, spare=spare)

    return [
        Column(by.upper(), lambda row: row[by], shrinks_to=10),
        figure("REQUESTS", "requests", display.count),
        figure("ATTEMPTS", "attempts", display.count, spare=5),
        figure("CUTS", "cuts", display.count, spare=1),
        figure("CUT%", "truncation_rate", display.percent),
        figure("ERRORS", "errors", display.count, spare=3),
        figure("SAVED", "saved", display.count),
        figure("SEEN%", "client_truncation_rate", display.percent, spare=2),
        figure("FAILED", "failed", display.count, spare=4),
        Column("TOKENS", lambda row: display.compact(row["input_tokens"] + row["output_tokens"]), numeric=True),
        Column("COST", lambda row: display.dollars(row["cost_usd"], row["unpriced"]), numeric=True),
        Column("WASTED", lambda row: display.dollars(row["wasted_usd"], row["unpriced"]), numeric=True),
    ]
