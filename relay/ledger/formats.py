"""The ledger's tables, as the steps that make them. A new ledger takes every step, and an old one those that it lacks.

A released step never changes, and a new one leaves replicas of the last release able to write during a rollout.

requests   One row each. `attempts` is JSON. `instance` is the process that has it open, and null once that process has
           finished it. `troubled` is true unless it completed at the first attempt.
losses     The attempts that gave no answer, again, so that they can be counted and searched without reading JSON.
totals     Finished rows summed by minute, in the same transaction, so that reports do not read the rows.
rollups    The totals summed over longer spans and fewer names, up to the minute in `rolled_up`.
instances  The processes that write, and when each was last seen.
"""

from collections import Counter

from relay.ledger.connection import Connection, LedgerError
from relay.ledger.engines import Engine
from relay.wire import jsonx

_ROWS_AT_ONCE = 5000


def of(connection: Connection, engine: Engine) -> str | None:
    if "relay_version" not in connection.column(engine.list_tables):
        return None
    version: str | None = connection.value("SELECT version_num FROM relay_version")
    return version


def upgrade(connection: Connection, engine: Engine) -> None:
    for statement in engine.lock_for_upgrade:
        connection.run(statement)
    current = of(connection, engine)
    if current is not None and current not in _STEPS:
        raise LedgerError(f"{engine.name} was written by a newer relay")
    for version, (new_tables, step) in _STEPS.items():
        if version > (current or ""):
            if taken := set(new_tables) & set(connection.column(engine.list_tables)):
                what = "cannot be upgraded" if current else "is not a ledger"
                raise LedgerError(f"{engine.name} {what}, and already has a table called {min(taken)}")
            step(connection, engine)
            connection.run("UPDATE relay_version SET version_num = ?", version)


def _typed(kind: str, names: str) -> str:
    return ", ".join(f"{name} {kind}" for name in names.split())


_TOKENS = "input_tokens cached_tokens output_tokens reasoning_tokens"
_TOTALS_0001 = f"""
    minute BIGINT NOT NULL, {_typed("TEXT NOT NULL", "upstream model client")},
    {_typed("BIGINT NOT NULL", f"requests truncated failed attempts cuts errors saved {_TOKENS} priced unpriced")},
    {_typed("DOUBLE PRECISION NOT NULL", "cost_usd wasted_usd")}"""


def _format_0001(connection: Connection, engine: Engine) -> None:
    for statement in (
        """CREATE TABLE relay_version (
            version_num VARCHAR(32) NOT NULL, CONSTRAINT relay_version_pkc PRIMARY KEY (version_num))""",
        "INSERT INTO relay_version VALUES ('')",
        f"""CREATE TABLE requests (
            id TEXT NOT NULL PRIMARY KEY, started_ms BIGINT NOT NULL,
            {_typed("TEXT", "client dialect transport path route model upstream outcome reason")},
            {_typed("INTEGER", "status provider_status http_status")}, error_code TEXT, error_message TEXT,
            {_typed("BIGINT", "duration_ms first_output_ms withheld_calls repaired_calls")},
            cost_usd DOUBLE PRECISION, {_typed("BIGINT", _TOKENS)}, estimated BOOLEAN,
            trace_id TEXT, response_id TEXT, troubled BOOLEAN NOT NULL, attempts TEXT NOT NULL, instance TEXT)""",
        "CREATE INDEX requests_troubled ON requests (id) WHERE troubled",
        "CREATE INDEX requests_unfinished ON requests (id) WHERE instance IS NOT NULL",
        "CREATE INDEX requests_by_trace ON requests (trace_id) WHERE trace_id IS NOT NULL",
        "CREATE INDEX requests_by_response ON requests (response_id) WHERE response_id IS NOT NULL",
        f"CREATE TABLE totals ({_TOTALS_0001}, PRIMARY KEY (minute, upstream, model, client)) {engine.clustered}",
        f"""CREATE TABLE instances (
            id TEXT NOT NULL PRIMARY KEY, host TEXT NOT NULL, {_typed("BIGINT NOT NULL", "pid seen_ms batch")})""",
    ):
        connection.run(statement)


def _format_0002(connection: Connection, engine: Engine) -> None:
    new_counts = "estimated hedges overtaken translated"
    for statement in (
        *(f"ALTER TABLE totals ADD COLUMN {name} BIGINT NOT NULL DEFAULT 0" for name in new_counts.split()),
        f"""CREATE TABLE rollups (
            kept TEXT NOT NULL, span BIGINT NOT NULL, {_TOTALS_0001}, {_typed("BIGINT NOT NULL", new_counts)},
            PRIMARY KEY (kept, span, minute, upstream, model, client)) {engine.clustered}""",
        "CREATE TABLE rolled_up (minute BIGINT NOT NULL)",
        "INSERT INTO rolled_up VALUES (0)",
        f"""CREATE TABLE losses (
            id TEXT NOT NULL, number INTEGER NOT NULL, {_typed("TEXT", "upstream model client outcome reason")},
            status INTEGER, provider_request_id TEXT, {_typed("BIGINT", "duration_ms silence_ms frames bytes")},
            PRIMARY KEY (id, number)) {engine.clustered}""",
        "ALTER TABLE requests ADD COLUMN provider_request_id TEXT",
        f"""UPDATE requests SET provider_request_id = {engine.attempt_field("provider_request_id")}
            WHERE {engine.attempt_field("provider_request_id")} IS NOT NULL""",
    ):
        connection.run(statement)
    _fill_losses_and_estimates(connection)
    for statement in (
        "CREATE INDEX losses_by_provider ON losses (provider_request_id) WHERE provider_request_id IS NOT NULL",
        "DROP INDEX requests_troubled",
        # Searches read through this instead of the rows. It grows only at its end, which costs a row almost nothing,
        # whereas an index in the order of providers' ids would double the cost of writing one.
        """CREATE INDEX requests_by_names ON requests (
            id, troubled, client, model, upstream, outcome, reason, route, dialect, transport, provider_request_id)""",
    ):
        connection.run(statement)
    if not engine.runs_in_process:  # then that cost is not the relay's
        connection.run("CREATE INDEX requests_by_provider ON requests (provider_request_id)")


def _fill_losses_and_estimates(connection: Connection) -> None:
    query = f"""SELECT id, started_ms, model, client, outcome, attempts FROM requests
        WHERE id > ? AND (troubled OR estimated) AND instance IS NULL ORDER BY id LIMIT {_ROWS_AT_ONCE}"""
    copied = ("outcome", "reason", "status", "provider_request_id", "duration_ms")
    last = ""
    while rows := connection.rows(query, last):
        losses, last = [], rows[-1][0]
        estimates: Counter[tuple[object, ...]] = Counter()
        for request_id, started_ms, model, client, outcome, attempts in rows:
            for number, attempt in enumerate(jsonx.loads(attempts), 1):
                upstream = attempt["upstream"]
                if attempt["outcome"] in ("truncated", "failed", "cancelled"):
                    losses.append((request_id, number, upstream, model, client, *(attempt[name] for name in copied)))
                if attempt["usage"] and attempt["usage"]["estimated"]:
                    totalled_model = "" if outcome == "rejected" else model or ""
                    estimates[started_ms // 60_000, upstream, totalled_model, client or ""] += 1
        connection.insert(
            f"INSERT INTO losses (id, number, upstream, model, client, {', '.join(copied)}) VALUES {{}}", losses
        )
        for key, count in estimates.items():
            where = "minute = ? AND upstream = ? AND model = ? AND client = ?"
            connection.run(f"UPDATE totals SET estimated = estimated + ? WHERE {where}", count, *key)


_STEPS = {  # each with the tables that it makes
    "0001": (("relay_version", "requests", "totals", "instances"), _format_0001),
    "0002": (("rollups", "rolled_up", "losses"), _format_0002),
}
LATEST = max(_STEPS)
