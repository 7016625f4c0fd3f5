"""Requests, their totals by minute, and the processes that write them."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text, text

revision = "0001"
down_revision = None


def upgrade() -> None:
    tokens = ("input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens")
    op.create_table(
        "requests",
        Column("id", Text, primary_key=True),
        Column("started_ms", BigInteger, nullable=False),
        *(Column(name, Text) for name in ("client", "dialect", "transport", "path", "route", "model", "upstream")),
        *(Column(name, Text) for name in ("outcome", "reason")),
        *(Column(name, Integer) for name in ("status", "provider_status", "http_status")),
        *(Column(name, Text) for name in ("error_code", "error_message")),
        *(Column(name, BigInteger) for name in ("duration_ms", "first_output_ms", "withheld_calls", "repaired_calls")),
        Column("cost_usd", Double),
        *(Column(name, BigInteger) for name in tokens),
        Column("estimated", Boolean),
        *(Column(name, Text) for name in ("trace_id", "response_id")),
        Column("troubled", Boolean, nullable=False),
        Column("attempts", Text, nullable=False),
        Column("instance", Text),
    )
    for name, column, where in (
        ("requests_troubled", "id", "troubled"),
        ("requests_unfinished", "id", "instance IS NOT NULL"),
        ("requests_by_trace", "trace_id", "trace_id IS NOT NULL"),
        ("requests_by_response", "response_id", "response_id IS NOT NULL"),
    ):
        op.create_index(name, "requests", [column], sqlite_where=text(where), postgresql_where=text(where))
    counts = ("requests", "truncated", "failed", "attempts", "cuts", "errors", "saved", *tokens, "priced", "unpriced")
    op.create_table(
        "totals",
        Column("minute", BigInteger, primary_key=True, autoincrement=False),
        *(Column(name, Text, primary_key=True) for name in ("upstream", "model", "client")),
        *(Column(name, BigInteger, nullable=False) for name in counts),
        *(Column(name, Double, nullable=False) for name in ("cost_usd", "wasted_usd")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "instances",
        Column("id", Text, primary_key=True),
        Column("host", Text, nullable=False),
        *(Column(name, BigInteger, nullable=False) for name in ("pid", "seen_ms", "batch")),
    )
