"""Opens and migrates a ledger. Everything in which SQLite and PostgreSQL differ is here."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

from relay.ledger import schema

_MIGRATION_LOCK = 0x72656C6179
_POSTGRES_PATIENCE = {"connect_timeout": "3", "tcp_user_timeout": "15000", "keepalives_idle": "10"}


class LedgerError(Exception):
    """Waiting will not help."""


class LedgerUnavailable(Exception):
    """It is down, locked or full."""


class Database:
    def __init__(self, url: str) -> None:
        self.file: Path | None = None
        if url.startswith("sqlite:///"):
            self.file = Path(url.removeprefix("sqlite:///")).expanduser().absolute()
            self.name, self.placeholder = str(self.file), "?"
            address = sa.URL.create("sqlite", database=self.name)
            self._engine = sa.create_engine(address, connect_args={"timeout": 2, "isolation_level": None})
            return
        try:
            address = sa.make_url(url).set(drivername="postgresql+psycopg")
            address = address.update_query_dict({**_POSTGRES_PATIENCE, **address.query})
            self._engine = sa.create_engine(address, pool_pre_ping=True, connect_args={"prepare_threshold": None})
        except ImportError:
            raise LedgerError("a PostgreSQL ledger needs the postgres extra: pip install '.[postgres]'") from None
        except (ValueError, sa.exc.ArgumentError):
            raise LedgerError("ledger: write postgresql://user:password@host:port/database") from None
        self.name, self.placeholder = f"postgresql://{address.host or ''}/{address.database or ''}", "%s"

    @contextlib.contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except (sa.exc.DataError, sa.exc.IntegrityError):
            raise
        except sa.exc.SQLAlchemyError as error:  # its own text quotes the statement's values
            cause = str(getattr(error, "orig", None) or type(error).__name__).partition("\n")[0]
            raise LedgerUnavailable(f"{self.name}: {cause}") from None

    @contextlib.contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self.reading() as connection, connection.begin():
            if self.file:
                connection.exec_driver_sql("PRAGMA synchronous = NORMAL")  # with WAL, safe against a crash
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def migrate(self) -> None:
        """Safe when several processes start together: one migrates, and the others wait and find it done."""
        if self.file:
            self._prepare_file(self.file)
        with self.reading() as connection:
            if self._version(connection) == schema.VERSION:
                return
        with self.writing() as connection:
            if not self.file:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            version = self._version(connection)
            if version is None:
                self._create(connection)
            elif version != schema.VERSION and not upgrade(connection):
                raise LedgerError(f"{self.name} was written by a newer relay")

    def _create(self, connection: sa.Connection) -> None:
        """A new ledger is made as it is today. Loading Alembic would cost the process a tenth of its memory."""
        if taken := set(schema.metadata.tables) & set(sa.inspect(connection).get_table_names()):
            raise LedgerError(f"{self.name} is not a ledger, and already has a table called {min(taken)}")
        schema.metadata.create_all(connection)
        connection.execute(sa.insert(schema.version).values(version_num=schema.VERSION))

    def close(self) -> None:
        self._engine.dispose()

    def _prepare_file(self, file: Path) -> None:
        try:
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                file.touch(0o600)
        except OSError as error:
            raise LedgerError(f"{file} cannot be created: {error.strerror}. Set ledger: to a writable path") from None
        try:
            with self.reading() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        except LedgerUnavailable as error:
            if any(cause in str(error) for cause in ("not a database", "unable to open", "readonly")):
                raise LedgerError(str(error)) from None
            raise

    @staticmethod
    def _version(connection: sa.Connection) -> str | None:
        if not sa.inspect(connection).has_table(schema.version.name):
            return None
        return connection.execute(sa.select(schema.version)).scalar()


def upgrade(connection: sa.Connection, revision: str = "head") -> bool:
    """Runs the migrations. Returns False if the ledger's version is not among them."""
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    try:
        command.upgrade(settings, revision)
    except util.CommandError:
        return False
    return True
