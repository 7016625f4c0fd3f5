"""JSON and CSV that are safe to show in a terminal and to open in a spreadsheet."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal

from relay.accounting import display
from relay.wire.jsonx import Json

_FORMULA_STARTS = ("=", "+", "-", "@")


def print_json(value: object, *, one_line: bool = False) -> None:
    print(json.dumps(value, indent=None if one_line else 2))  # all ASCII, so no control character gets out


def print_csv(names: Sequence[str], rows: Iterable[Json]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(names)
    writer.writerows([_cell(row.get(name)) for name in names] for row in rows)


def _cell(value: object) -> str:
    if isinstance(value, str):
        shown = display.text(value)
        return f"'{shown}" if shown.lstrip().startswith(_FORMULA_STARTS) else shown
    if isinstance(value, float):
        return f"{Decimal(repr(value)):f}"
    return "" if value is None else json.dumps(value)
