"""One connection to a ledger, and what can go wrong with it."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

_ROWS_PER_STATEMENT = (128, 32, 8, 2, 1)  # few shapes, so that each stays prepared


class LedgerError(Exception):
    """Waiting will not help."""


class LedgerUnavailable(Exception):
    """It is down, locked or full."""


class Unstorable(ValueError):
    """The database refuses a value."""


class Connection:
    """Statements mark their values with `?`, and hold no text from outside."""

    def __init__(self, driver_connection: Any, placeholder: str) -> None:
        self._connection, self._placeholder = driver_connection, placeholder
        self.close = driver_connection.close

    def run(self, statement: str, *values: Any) -> Any:
        return self._connection.execute(_marked(statement, self._placeholder), values or ())

    def rows(self, statement: str, *values: Any) -> list[tuple[Any, ...]]:
        return list(self.run(statement, *values).fetchall())

    def column(self, statement: str, *values: Any) -> list[Any]:
        return [row[0] for row in self.rows(statement, *values)]

    def value(self, statement: str, *values: Any) -> Any:
        return next(iter(self.column(statement, *values)), None)

    def insert(self, statement: str, rows: Sequence[Sequence[Any]]) -> None:
        """`statement` has `{}` for its rows. Many go at once, since each call must win back the interpreter lock."""
        for part in in_parts(rows):
            self.run(_with_rows(statement, len(part), len(part[0])), *chain.from_iterable(part))


def in_parts(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    done = 0
    for size in _ROWS_PER_STATEMENT:
        while len(items) - done >= size:
            yield items[done : done + size]
            done += size


def marks(count: int) -> str:
    return f"({', '.join('?' * count)})"


@lru_cache(64)
def _with_rows(statement: str, rows: int, columns: int) -> str:
    return statement.format(", ".join([marks(columns)] * rows))


@lru_cache(128)
def _marked(statement: str, placeholder: str) -> str:
    return statement.replace("?", placeholder)
