"""Plain text tables that fit the terminal. In a pipe they keep every column, with one line to a row."""

import json
import shutil
import textwrap
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

from relay.accounting import display
from relay.wire.jsonx import Json

_GAP = "  "
_WIDEST_PADDING = 40  # one long name must not push every row apart


class Column(NamedTuple):
    title: str
    cell: Callable[[Json], object]
    numeric: bool = False
    spare: int = 0  # a narrow table drops the highest first, and never 0
    shrinks_to: int | None = None
    usual: int = 0  # the room to leave for rows that are yet to come


def screen_width() -> int | None:
    return shutil.get_terminal_size((0, 0)).columns or None


def print_json(value: object, *, one_line: bool = False) -> None:
    print(json.dumps(value, indent=None if one_line else 2))  # all ASCII, so no control character gets out


def print_wrapped(lead: str, text: str) -> None:
    width = screen_width()
    lines = textwrap.wrap(text, max(20, width - len(lead)), break_on_hyphens=False) if width else [text]
    print(lead + f"\n{' ' * len(lead)}".join(lines))


class Table:
    def __init__(self, columns: Sequence[Column], rows: Sequence[Json], *, more_to_come: bool = False) -> None:
        self.width = screen_width()
        self._widths: dict[Column, int] = {}
        for column in columns:
            cells = (column.title, *(display.text(column.cell(row)) for row in rows))
            self._widths[column] = min(_WIDEST_PADDING, max(column.usual * more_to_come, *map(_cells_wide, cells)))
        if self.width:
            self._fit(self.width)

    def heading(self) -> str:
        return self._line([column.title for column in self._widths])

    def line(self, row: Json) -> str:
        return self._line([display.text(column.cell(row)) for column in self._widths])

    def _fit(self, width: int) -> None:
        widths = self._widths
        while sum(widths.values()) + len(_GAP) * (len(widths) - 1) > width:
            shrinkable = [each for each in widths if each.shrinks_to and widths[each] > each.shrinks_to]
            widest = max(shrinkable, key=widths.__getitem__, default=None)
            sparest = max(widths, key=lambda each: each.spare)
            if widest and (widths[widest] > _WIDEST_PADDING // 2 or not sparest.spare):
                widths[widest] -= 1
            elif sparest.spare:
                del widths[sparest]
            else:
                return

    def _line(self, cells: list[str]) -> str:
        padded = []
        for cell, (column, width) in zip(cells, self._widths.items(), strict=True):
            shown = _clipped(cell, width) if self.width and column.shrinks_to else cell
            padding = " " * (width - _cells_wide(shown))
            padded.append(padding + shown if column.numeric else shown + padding)
        return _GAP.join(padded).rstrip()


def _cells_wide(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _clipped(text: str, width: int) -> str:
    """Loses the middle, since model names often differ only at the end."""
    if _cells_wide(text) <= width:
        return text
    kept = width
    while _cells_wide(shown := f"{text[: kept - kept // 2]}…{text[len(text) - kept // 2 :]}") > width:
        kept -= 1
    return shown
