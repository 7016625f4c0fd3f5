"""Opens a ledger, brings it up to date, and lends its connections."""

import contextlib
import threading
from collections.abc import Iterator

from relay.ledger import formats
from relay.ledger.connection import Connection, LedgerError, LedgerUnavailable, Unstorable
from relay.ledger.engines import Engine, Postgres, Sqlite

__all__ = ["Database", "LedgerError", "LedgerUnavailable"]

_TOO_LONG_TO_INDEX = "54000"


class Database:
    def __init__(self, url: str) -> None:
        self._engine: Engine = Sqlite(url) if url.startswith("sqlite:///") else Postgres(url)
        self.name, self.file = self._engine.name, self._engine.file
        self._lock = threading.RLock()
        self._idle: list[Connection] = []
        self._is_ours_to_make = False
        self.losses_of_file = 0  # how often the file was deleted, moved or replaced

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._plain_errors():
            connection, idle = self._borrow()
            try:
                yield connection
            except BaseException:
                connection.close()  # which also ends its transaction
                raise
            idle.append(connection)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Connection]:
        with self.reading() as connection:
            losses = self.losses_of_file
            for statement in self._engine.begin:
                connection.run(statement)
            yield connection
            connection.run("COMMIT")
            if self._engine.was_taken_away() or losses != self.losses_of_file:
                raise LedgerUnavailable(f"{self.name}: the file was taken away during a write")

    def format(self) -> str | None:
        """None if this is not a ledger."""
        with self.reading() as connection:
            return formats.of(connection, self._engine)

    def migrate(self, *, create: bool = True) -> None:
        """Safe when several processes start together: one migrates, and the others wait and find it done."""
        if create:
            self._is_ours_to_make = True
            with self._plain_errors(), self._lock:
                self._let_go_of_a_lost_file()
                self._engine.prepare()
        if self.format() != formats.LATEST:
            with self.writing() as connection:
                formats.upgrade(connection, self._engine)

    def follow_path(self) -> None:
        """If the file is no longer at its path, opens the one that is. Only a relay that serves makes a new one."""
        with self._lock:
            if self._let_go_of_a_lost_file() and self._is_ours_to_make:
                try:
                    self.migrate()
                except LedgerError as error:  # a relay that is running waits for its operator to mend that
                    raise LedgerUnavailable(str(error)) from None

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []  # a connection that is in use goes back to the old list
            for connection in idle:
                connection.close()
            self._engine.close()

    def _borrow(self) -> tuple[Connection, list[Connection]]:
        with self._lock:
            self.follow_path()
            idle = self._idle
            connection = idle.pop() if idle else self._engine.connect() if self.file else None
        if connection and self._engine.is_sound(connection):
            return connection, idle
        if connection:
            connection.close()
        return self._engine.connect(), idle  # outside the lock, since a server may take seconds to answer

    def _let_go_of_a_lost_file(self) -> bool:
        if not self._engine.was_taken_away():
            return False
        self.close()
        self.losses_of_file += 1
        return True

    @contextlib.contextmanager
    def _plain_errors(self) -> Iterator[None]:
        driver = self._engine.driver
        try:
            yield
        except (driver.DataError, driver.IntegrityError) as error:
            raise Unstorable(type(error).__name__) from None
        except driver.Error as error:  # its later lines can quote the statement's values
            if getattr(error, "sqlstate", None) == _TOO_LONG_TO_INDEX:
                raise Unstorable(type(error).__name__) from None
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise LedgerUnavailable(f"{self.name}: {cause}") from None
