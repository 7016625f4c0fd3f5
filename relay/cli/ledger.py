"""Finds the ledger that a command is to read, and never creates one."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import typer

from relay.ledger import queries
from relay.ledger.database import Database, LedgerError


@contextlib.contextmanager
def opened(ledger: str | None, config: Path | None) -> Iterator[Database]:
    with contextlib.closing(Database(_url(ledger, config))) as database:
        if (database.file and not database.file.is_file()) or not queries.is_ledger(database):
            raise LedgerError(f"there is no ledger at {database.name}. Run `relay serve`, or give --ledger or --config")
        yield database


def moment(option: str, text: str | None) -> float | None:
    try:
        return None if text is None else queries.parse_time(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def _url(ledger: str | None, config: Path | None) -> str:
    if ledger is None:
        from relay.config import loading, model

        return loading.ledger_of(config) if config else model.default_ledger()
    if config is not None:
        raise typer.BadParameter("give --ledger or --config, not both")
    if "://" not in ledger:
        return f"sqlite:///{ledger}"
    if not ledger.startswith(("sqlite:///", "postgres")):
        raise typer.BadParameter("write a path, sqlite:///path or postgresql://host/database", param_hint="--ledger")
    return ledger
