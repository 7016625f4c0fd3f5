"""What the commands share."""

import contextlib
from collections.abc import Iterator
from enum import StrEnum

import typer

lazy from relay.config import ConfigError
lazy from relay.ledger.database import LedgerError, LedgerUnavailable


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


@contextlib.contextmanager
def clear_errors() -> Iterator[None]:
    """A mistake of the user's ends in its message, with no traceback."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, ConfigError | LedgerError | LedgerUnavailable):
            raise
        typer.echo(f"relay: {error}", err=True)
        raise typer.Exit(2 if isinstance(error, ConfigError) else 1) from None
