"""What `relay report` prints."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from relay.accounting import display, exports, ticket, totals
from relay.cli.common import Format
from relay.cli.tables import Column, Table, print_json, print_wrapped
from relay.ledger import budgets
from relay.wire.jsonx import Json

_CSV_OF_CUTS = ("upstream", "id", "started_at", "provider_request_id", "model", "reason", "duration_ms")


def print_report(groups: list[Json], by: Sequence[str], form: Format) -> None:
    total = totals.combined(groups)
    if form is Format.JSON:
        print_json(groups)
    elif form is Format.CSV:
        sys.stdout.writelines(exports.csv_lines((*by, *total), groups))
    else:
        _print_table(_columns(by, total), [*groups, {**dict.fromkeys(by, ""), by[0]: "TOTAL", **total}], total)


def print_budgets(lines: list[Json], form: Format) -> None:
    if form is Format.JSON:
        print_json(lines)
    elif form is Format.CSV:
        sys.stdout.writelines(exports.csv_lines(budgets.COLUMNS, lines))
    else:
        columns = [
            Column("CLIENT", lambda line: line["client"], shrinks_to=10),
            _figure("BUDGET", "budget_usd", display.dollars),
            Column("PER", lambda line: line["per"]),
            Column("SPENT", lambda line: display.summed_dollars(line, "spent_usd"), numeric=True),
            _figure("USED", "share_spent", display.percent),
            Column("LEFT", lambda line: display.dollars(line["left_usd"], 0, line["estimated"]), numeric=True),
            Column("RESETS", lambda line: f"{line['resets_at'][:10]} 00:00 UTC", spare=1),
        ]
        _print_table(columns, lines, {name: sum(line[name] for line in lines) for name in ("estimated", "unpriced")})


def print_cuts(upstreams: list[Json], form: Format) -> None:
    if form is Format.JSON:
        print_json(upstreams)
    elif form is Format.CSV:
        examples = (cut | {"upstream": each["upstream"]} for each in upstreams for cut in each["examples"])
        sys.stdout.writelines(exports.csv_lines(_CSV_OF_CUTS, examples))
    else:
        print("\n\n\n".join(map(ticket.text, upstreams)) or "No answer was cut in this period.")


def _print_table(columns: list[Column], rows: list[Json], total: Json) -> None:
    table = Table(columns, rows)
    print(table.heading(), *map(table.line, rows), sep="\n")
    if notes := display.doubts(total):
        print()
        for note in notes:
            print_wrapped("", note)


def _figure(title: str, name: str, shown: Callable[[Any], str], spare: int = 0) -> Column:
    return Column(title, lambda row: shown(row[name]), numeric=True, spare=spare)


def _name(name: str) -> Column:
    return Column(name.upper(), lambda row: row[name], shrinks_to=10)


def _columns(by: Sequence[str], total: Json) -> list[Column]:
    return [
        *map(_name, by),
        _figure("REQUESTS", "requests", display.count),
        _figure("ATTEMPTS", "attempts", display.count, spare=8),
        _figure("CUTS", "cuts", display.count, spare=4),
        _figure("CUT%", "truncation_rate", display.percent),
        _figure("ERRORS", "errors", display.count, spare=6),
        _figure("SAVED", "saved", display.count, spare=3),
        _figure("SEEN%", "client_truncation_rate", display.percent, spare=5),
        _figure("FAILED", "failed", display.count, spare=7),
        *(_figure(name.upper(), name, display.count, spare=9) for name in ("hedges", "translated") if total[name]),
        Column("TOKENS", display.summed_tokens, numeric=True, spare=1),
        Column("COST", display.summed_dollars, numeric=True),
        Column("WASTED", lambda row: display.summed_dollars(row, "wasted_usd"), numeric=True, spare=2),
    ]
