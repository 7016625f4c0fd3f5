"""CSV that is safe to show in a terminal and to open in a spreadsheet."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain

from relay.accounting import display
from relay.accounting.totals import TOKENS
from relay.wire.jsonx import Json

_FORMULA_STARTS = ("=", "+", "-", "@")
_ENDING = (
    *("outcome", "reason", "status", "error_code", "error_message", "duration_ms", "first_output_ms"),
    *(*TOKENS, "estimated", "cost_usd"),
)
_OF_REQUESTS = (
    *("id", "started_at", "client", "dialect", "transport", "path", "route", "model", "upstream", *_ENDING),
    *("attempts", "provider_status", "http_status", "withheld_calls", "repaired_calls", "trace_id", "response_id"),
    *("cost_estimated", "unpriced"),
)
_OF_ATTEMPTS = (
    *("id", "attempt", "kind", "upstream", "model", "started_ms", *_ENDING, "provider_request_id", "dialect"),
    *("frames", "bytes", "last_event", "silence_ms"),
)


def csv_lines(names: Sequence[str], rows: Iterable[Json]) -> Iterator[str]:
    line = io.StringIO()
    writer = csv.writer(line, lineterminator="\n")
    for cells in chain([names], ([_cell(row.get(name)) for name in names] for row in rows)):
        writer.writerow(cells)
        yield line.getvalue()
        line.seek(0)
        line.truncate()


def of_requests(rows: Iterable[Json]) -> Iterator[str]:
    return csv_lines(_OF_REQUESTS, (_flat(row) | {"attempts": len(row["attempts"])} for row in rows))


def of_attempts(row: Json) -> Iterator[str]:
    numbered = enumerate(row["attempts"], 1)
    return csv_lines(_OF_ATTEMPTS, (_flat(each) | {"id": row["id"], "attempt": number} for number, each in numbered))


def _flat(either: Json) -> Json:
    error = {f"error_{name}": value for name, value in (either["error"] or {}).items()}
    return {**either, **error, **(either["usage"] or {}), **(either.get("evidence") or {})}


def _cell(value: object) -> str:
    if isinstance(value, str):
        shown = display.text(value)
        return f"'{shown}" if shown.lstrip().startswith(_FORMULA_STARTS) else shown
    if isinstance(value, float):
        return f"{Decimal(repr(value)):f}"
    return "" if value is None else json.dumps(value)
