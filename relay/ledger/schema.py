"""The tables as they are today. Every change needs a migration, and a new `VERSION`."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    MetaData,
    PrimaryKeyConstraint,
    String,
    Table,
    Text,
    text,
)

from relay.accounting.totals import COUNTS, DOLLARS

VERSION = "0001"

metadata = MetaData()

# Alembic's, under a name that another program in the same database will not have.
version = Table(
    "relay_version",
    metadata,
    Column("version_num", String(32), nullable=False),
    PrimaryKeyConstraint("version_num", name="relay_version_pkc"),
)

requests = Table(
    "requests",
    metadata,
    Column("id", Text, primary_key=True),
    Column("started_ms", BigInteger, nullable=False),
    *(Column(name, Text) for name in ("client", "dialect", "transport", "path", "route", "model", "upstream")),
    *(Column(name, Text) for name in ("outcome", "reason")),
    *(Column(name, Integer) for name in ("status", "provider_status", "http_status")),
    *(Column(name, Text) for name in ("error_code", "error_message")),
    *(Column(name, BigInteger) for name in ("duration_ms", "first_output_ms", "withheld_calls", "repaired_calls")),
    Column("cost_usd", Double),
    *(Column(name, BigInteger) for name in ("input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens")),
    Column("estimated", Boolean),
    *(Column(name, Text) for name in ("trace_id", "response_id")),
    Column("troubled", Boolean, nullable=False),  # not completed at the first attempt
    Column("attempts", Text, nullable=False),  # JSON
    Column("instance", Text),  # the process that had it open; null once that process has finished it
    *(
        Index(name, column, sqlite_where=text(where), postgresql_where=text(where))
        for name, column, where in (
            ("requests_troubled", "id", "troubled"),
            ("requests_unfinished", "id", "instance IS NOT NULL"),
            ("requests_by_trace", "trace_id", "trace_id IS NOT NULL"),
            ("requests_by_response", "response_id", "response_id IS NOT NULL"),
        )
    ),
)

# Finished rows summed by minute, in the same transaction, so that reports never scan the rows.
totals = Table(
    "totals",
    metadata,
    Column("minute", BigInteger, primary_key=True, autoincrement=False),
    *(Column(name, Text, primary_key=True) for name in ("upstream", "model", "client")),
    *(Column(name, BigInteger, nullable=False) for name in COUNTS),
    *(Column(name, Double, nullable=False) for name in DOLLARS),
    sqlite_with_rowid=False,
)

instances = Table(
    "instances",
    metadata,
    Column("id", Text, primary_key=True),
    Column("host", Text, nullable=False),
    Column("pid", BigInteger, nullable=False),
    Column("seen_ms", BigInteger, nullable=False),
    Column("batch", BigInteger, nullable=False),  # the last one written, so that none is added to the totals twice
)
