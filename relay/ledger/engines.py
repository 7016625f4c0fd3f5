"""Everything in which SQLite and PostgreSQL differ."""

import contextlib
import fcntl
import os
import re
import sqlite3
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from relay.ledger.connection import Connection, LedgerError

_JOURNAL_BYTES_KEPT = 32 * 2**20  # an upgrade makes it as big as the ledger
_UPGRADE_LOCK = 0x72656C6179
_POSTGRES_PATIENCE = {"connect_timeout": "3", "tcp_user_timeout": "15000", "keepalives_idle": "10"}


class Sqlite:
    """SQLite goes on writing to a file that was deleted, moved or replaced, so this watches the path."""

    driver: Any = sqlite3
    begin = ("BEGIN IMMEDIATE",)
    lock_for_upgrade = ()  # `begin` has locked it
    list_tables = "SELECT name FROM sqlite_master WHERE type = 'table'"
    clustered = "WITHOUT ROWID"
    runs_in_process = True

    def __init__(self, url: str) -> None:
        self.file = Path(url.removeprefix("sqlite:///")).expanduser().absolute()
        self.name = str(self.file)
        self._keeper: Connection | None = None  # holds the file open, so that no other file can get its number
        self._identities: dict[Path, tuple[int, int] | None] = {}

    def connect(self) -> Connection:
        if self._keeper is None:
            identity, keeper = _identity(self.file), self._open()
            real = self.file.resolve()
            journals = (real.with_name(real.name + suffix) for suffix in ("-wal", "-shm"))
            self._keeper, self._identities = keeper, {self.file: identity} | {j: _identity(j) for j in journals}
        return self._open()

    def is_sound(self, _: Connection) -> bool:
        return True

    def prepare(self) -> None:
        try:
            if not self.file.exists():
                self.file.parent.mkdir(parents=True, exist_ok=True)
                self.file.touch(0o600)
        except OSError as error:
            advice = "Set ledger: to a writable path"
            raise LedgerError(f"{self.file} cannot be created: {error.strerror}. {advice}") from None
        try:
            with contextlib.closing(self._open()) as connection:
                connection.value("PRAGMA journal_mode = WAL")
        except sqlite3.Error as error:
            if any(cause in str(error) for cause in ("not a database", "unable to open", "readonly")):
                raise LedgerError(f"{self.name}: {error}") from None
            raise

    def was_taken_away(self) -> bool:
        return self._keeper is not None and _identity(self.file) != self._identities[self.file]

    def close(self) -> None:
        """A file that was moved gets the rows that are still in its journal, and the next file gets none of them."""
        if self._keeper is None:
            return
        if self.was_taken_away():
            with contextlib.suppress(sqlite3.Error):
                self._keeper.rows("PRAGMA wal_checkpoint(TRUNCATE)")
            self._remove_old_journals()
        self._keeper.close()
        self._keeper = None

    def attempt_field(self, name: str) -> str:
        """SQL for a field of a row's last attempt."""
        return f"json_extract(attempts, '$[#-1].{name}')"

    def _open(self) -> Connection:
        address = f"{self.file.as_uri()}?mode=rw"  # only `prepare` creates it
        connection = Connection(
            sqlite3.connect(address, timeout=2, isolation_level=None, check_same_thread=False, uri=True), "?"
        )
        connection.run("PRAGMA synchronous = NORMAL")  # with WAL, safe against a crash
        connection.value(f"PRAGMA journal_size_limit = {_JOURNAL_BYTES_KEPT}")
        connection.value("PRAGMA schema_version")  # opens the journal
        return connection

    def _remove_old_journals(self) -> None:
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as stack:
            folder = os.open(self.file.parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)  # another process may be about to make new ones
            for path, identity in self._identities.items():
                if path != self.file and identity and _identity(path) == identity:
                    path.unlink()


class Postgres:
    file = None
    # A replica that hangs must not keep the others from writing.
    begin = ("BEGIN", "SET LOCAL idle_in_transaction_session_timeout = '20s'")
    lock_for_upgrade = (f"SELECT pg_advisory_xact_lock({_UPGRADE_LOCK})",)
    list_tables = "SELECT relname::text FROM pg_class WHERE relkind = 'r' AND pg_table_is_visible(oid)"
    clustered = ""
    runs_in_process = False

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError:
            raise LedgerError("a PostgreSQL ledger needs the postgres extra: pip install '.[postgres]'") from None
        self.driver: Any = psycopg
        try:
            given = psycopg.conninfo.conninfo_to_dict(_for_libpq(url))
        except psycopg.Error, ValueError:
            raise LedgerError("ledger: write postgresql://user:password@host:port/database") from None
        self._settings = _POSTGRES_PATIENCE | given
        self.name = f"postgresql://{given.get('host', '')}/{given.get('dbname', '')}"

    def connect(self) -> Connection:
        return Connection(self.driver.connect(**self._settings, autocommit=True, prepare_threshold=None), "%s")

    def is_sound(self, connection: Connection) -> bool:
        try:
            return bool(connection.value("SELECT 1"))
        except self.driver.Error:
            return False

    def prepare(self) -> None:
        """The database is the operator's to create."""

    def was_taken_away(self) -> bool:
        return False

    def close(self) -> None:
        """It keeps no connection of its own."""

    def attempt_field(self, name: str) -> str:
        return f"attempts::json -> -1 ->> '{name}'"


Engine = Sqlite | Postgres


def _for_libpq(url: str) -> str:
    """libpq would take the end of a password with a bare @ or / in it for the host, and name that in its errors."""
    rest = url.partition("://")[2]
    if login := re.match(r"([^:/]*):([^@]*(?:@[^@/?]*(?=@))*)@", rest):
        user, password = (quote(unquote(part), safe="") for part in login.groups())
        rest = f"{user}:{password}@{rest[login.end() :]}"
    return f"postgresql://{rest}"


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
