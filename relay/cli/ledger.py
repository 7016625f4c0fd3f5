"""Finds the ledger that a command is to read, and never creates one."""

import contextlib
import zoneinfo
from collections.abc import Iterator
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Any

import typer

from relay.ledger import formats, reports
from relay.ledger.database import Database, LedgerError
from relay.ledger.filters import TEXT_FILTERS, Filters, parse_time
lazy from relay.config import loading, model


@contextlib.contextmanager
def opened(ledger: str | None, config: Path | None) -> Iterator[Database]:
    with contextlib.closing(Database(_url(ledger, config))) as database:
        found = None if database.file and not database.file.is_file() else database.format()
        if found is None:
            raise LedgerError(f"there is no ledger at {database.name}. Run `relay serve`, or give --ledger or --config")
        if found < formats.LATEST:
            typer.echo(f"relay: upgrading {database.name} from format {found} to {formats.LATEST}", err=True)
        database.migrate(create=False)
        yield database


def chosen_zone(name: str | None) -> tzinfo:
    try:
        return UTC if name in (None, "UTC") else zoneinfo.ZoneInfo(name or "")
    except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
        raise typer.BadParameter("write a time zone such as Europe/Paris or UTC", param_hint="--tz") from None


def chosen_filters(options: dict[str, Any]) -> Filters:
    """From the options that `relay requests` and `relay report` share."""
    zone, period = chosen_zone(options["tz"]), dict[str, Any]()
    for name in ("since", "until"):
        try:
            period[name] = None if options[name] is None else parse_time(options[name], zone)
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint=f"--{name}") from None
    try:
        return Filters(**{name: options[name] for name in (*TEXT_FILTERS, "troubled")}, **period)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def chosen_groupings(written: list[str]) -> list[str]:
    names = [name.strip() for each in written for name in each.split(",")]
    if not set(names) <= set(reports.GROUPINGS):
        raise typer.BadParameter(f"write one or more of {', '.join(reports.GROUPINGS)}", param_hint="--by")
    return [*dict.fromkeys(names)]


def _url(ledger: str | None, config: Path | None) -> str:
    if ledger is None:
        return loading.ledger_of(config) if config else model.default_ledger()
    if config is not None:
        raise typer.BadParameter("give --ledger or --config, not both")
    if "://" not in ledger:
        return f"sqlite:///{ledger}"
    if not ledger.startswith(("sqlite:///", "postgres")):
        raise typer.BadParameter("write a path, sqlite:///path or postgresql://host/database", param_hint="--ledger")
    return ledger
