"""What `relay requests` prints."""

import sys
import time
from collections.abc import Iterable

from relay.accounting import display, exports
from relay.cli.common import Format
from relay.cli.tables import Column, Table, print_json, print_wrapped, screen_width
from relay.wire.jsonx import Json


def print_list(rows: Iterable[Json], first_rows: list[Json], form: Format, *, following: bool) -> None:
    """A table takes its widths from `first_rows`, since `rows` may never end."""
    if form is Format.CSV:
        sys.stdout.writelines(exports.of_requests(rows))
    elif form is Format.TABLE:
        _print_table(rows, first_rows, following)
    elif following:
        for row in rows:
            print_json(row, one_line=True)
    else:
        print_json(list(rows))


def print_one(row: Json, form: Format) -> None:
    if form is Format.JSON:
        print_json(row)
    elif form is Format.CSV:
        sys.stdout.writelines(exports.of_attempts(row))
    else:
        _print_facts(f"Request {row['id']}", row, display.facts(row))
        for number, each in enumerate(row["attempts"], 1):
            print()
            title = (
                f"Attempt {number}, {each['kind']}, to {each['upstream']} at +{display.duration(each['started_ms'])}"
            )
            _print_facts(title, each, display.attempt_facts(each, row))


def _print_table(rows: Iterable[Json], first_rows: list[Json], following: bool) -> None:
    today = time.strftime("%Y-%m-%d", time.gmtime())
    all_today = all(row["started_at"].startswith(today) for row in first_rows)
    columns = [
        Column("ID", lambda row: row["id"], usual=24),
        Column("DATE", lambda row: row["started_at"][:10], spare=6 if all_today else 0, usual=10),
        Column("UTC", lambda row: row["started_at"][11:19], spare=0 if all_today else 2, usual=8),
        Column("CLIENT", lambda row: row["client"], spare=4, shrinks_to=8, usual=12),
        Column("MODEL", lambda row: row["model"], shrinks_to=8, usual=18),
        Column("UPSTREAM", lambda row: row["upstream"], shrinks_to=8, usual=10),
        Column("OUTCOME", display.outcome, usual=10),
        Column("TOOK", lambda row: display.duration(row["duration_ms"]), numeric=True, spare=3, usual=6),
        Column("TOKENS", lambda row: display.tokens(row["usage"]), numeric=True, spare=5, usual=7),
        Column("COST", display.cost, numeric=True, spare=1, usual=8),
    ]
    if not screen_width():
        columns.append(Column("DETAIL", display.story))
    table = Table(columns, first_rows, more_to_come=following)
    print(table.heading())
    for row in rows:
        print(table.line(row))
        if table.width and (story := display.story(row)):
            print_wrapped("    ", story)


def _print_facts(title: str, subject: Json, facts: list[tuple[str, str]]) -> None:
    reason = display.reason(subject)
    print_wrapped("", f"{title}: {display.outcome(subject)}" + (f" ({reason})" if reason else ""))
    for label, value in facts:
        print_wrapped(f"  {label:17}", value)
