"""What `relay requests` prints."""

import textwrap
import time
from collections.abc import Iterable

from relay.accounting import display
from relay.accounting.totals import TOKENS
from relay.cli.common import Format
from relay.cli.exports import print_csv, print_json
from relay.cli.tables import Column, Table, screen_width
from relay.wire.jsonx import Json

_CSV_ENDING = (
    *("outcome", "reason", "status", "error_code", "error_message", "duration_ms", "first_output_ms"),
    *(*TOKENS, "estimated", "cost_usd"),
)
_CSV_OF_REQUESTS = (
    *("id", "started_at", "client", "dialect", "transport", "path", "route", "model", "upstream", *_CSV_ENDING),
    *("attempts", "provider_status", "http_status", "withheld_calls", "repaired_calls", "trace_id", "response_id"),
)
_CSV_OF_ATTEMPTS = ("id", "attempt", "kind", "upstream", "model", "started_ms", *_CSV_ENDING, "provider_request_id")


def print_list(rows: Iterable[Json], first_rows: list[Json], form: Format, *, following: bool) -> None:
    """A table takes its widths from `first_rows`, since `rows` may never end."""
    if form is Format.CSV:
        print_csv(_CSV_OF_REQUESTS, (_flat(row) | {"attempts": len(row["attempts"])} for row in rows))
    elif form is Format.TABLE:
        _print_table(rows, first_rows, following)
    elif following:
        for row in rows:
            print_json(row, one_line=True)
    else:
        print_json(list(rows))


def print_one(row: Json, form: Format) -> None:
    attempts = list(enumerate(row["attempts"], 1))
    if form is Format.JSON:
        print_json(row)
    elif form is Format.CSV:
        print_csv(_CSV_OF_ATTEMPTS, (_flat(each) | {"id": row["id"], "attempt": number} for number, each in attempts))
    else:
        _print_facts(f"Request {row['id']}", row, display.facts(row))
        for number, each in attempts:
            print()
            title = (
                f"Attempt {number}, {each['kind']}, to {each['upstream']} at +{display.duration(each['started_ms'])}"
            )
            _print_facts(title, each, display.attempt_facts(each))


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
        Column("COST", lambda row: display.dollars(row["cost_usd"]), numeric=True, spare=1, usual=8),
    ]
    if not screen_width():
        columns.append(Column("DETAIL", display.story))
    table = Table(columns, first_rows, more_to_come=following)
    print(table.heading())
    for row in rows:
        print(table.line(row))
        if table.width and (story := display.story(row)):
            _print_wrapped("    ", story)


def _print_facts(title: str, subject: Json, facts: list[tuple[str, str]]) -> None:
    reason = display.reason(subject)
    _print_wrapped("", f"{title}: {display.outcome(subject)}" + (f" ({reason})" if reason else ""))
    for label, value in facts:
        _print_wrapped(f"  {label:17}", value)


def _print_wrapped(lead: str, text: str) -> None:
    width = screen_width()
    lines = textwrap.wrap(text, max(20, width - len(lead)), break_on_hyphens=False) if width else [text]
    print(lead + f"\n{' ' * len(lead)}".join(lines))


def _flat(either: Json) -> Json:
    error = {f"error_{name}": value for name, value in (either["error"] or {}).items()}
    return {**either, **error, **(either["usage"] or {})}
