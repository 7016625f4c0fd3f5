"""Rows made to order, and a ledger to write them to and to run the commands on."""

import csv
import io
import json
from datetime import UTC, datetime

from typer.testing import CliRunner

from relay.accounting.record import Record, first_id_at
from relay.cli import app
from relay.core.verdict import PASSED, Cut, Failure, Outcome, Verdict, failed, truncated
from relay.ledger.database import Database
from relay.ledger.store import Store
from relay.model.usage import Usage

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC).timestamp()
DAY = 86400
STOP, CUT, RESET = Verdict(Outcome.COMPLETED, "stop"), truncated(Cut.EOF), truncated(Cut.RESET)
ERROR = failed(Failure.UPSTREAM_ERROR, 500, "It broke.")
OVERTAKEN = Verdict(Outcome.CANCELLED, "overtaken", 499, "Another attempt answered first.")


def row(at, *attempts, model="m", client="app", verdict=None, is_open=False, **fields):
    """Each attempt is (upstream, verdict, cost), and perhaps a dict of its other fields, with `seconds` that it took.

    Those that did not fail used 100 and 10 tokens, which are estimated unless they answered.
    """
    record = Record("chat", "sse", "/v1/chat/completions")
    record.started_at, record.id = at, first_id_at(at) + "0" * 10
    record.model, record.client, record.route = model, client, "*"
    for upstream, ending, cost, *more in attempts:
        attempt = record.begin_attempt(upstream, model, "failover" if record.attempts else "first")
        others = dict(*more)
        attempt.verdict, attempt.cost, attempt.ended = ending, cost, attempt.started + others.pop("seconds", 0.25)
        if ending is not PASSED and ending.outcome is not Outcome.FAILED:
            record.usage = attempt.usage = Usage(100, 0, 10, estimated=not ending.answered)
        for name, value in others.items():
            setattr(attempt, name, value)
    if not is_open:
        record.verdict, record.ended = verdict or attempts[-1][1], record.started + 0.5
    for name, value in fields.items():
        setattr(record, name, value)
    return record.to_row()


def evidence(frames=3, size=600, silence_ms=5, **headers):
    return {"frames": frames, "bytes": size, "last_event": "delta", "silence_ms": silence_ms, "headers": headers}


class Ledger:
    def __init__(self, url):
        self.url, self.database = url, Database(url)
        self.database.migrate()
        self.store = Store(self.database)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.database.close()

    def write(self, *rows):
        self.store.write(rows)

    def roll_up(self):
        while self.store.roll_up():
            pass

    def run(self, *arguments, columns=""):
        where = [] if "--config" in arguments else ["--ledger", self.url]
        result = CliRunner().invoke(app, [*map(str, arguments), *where], env={"COLUMNS": str(columns)})
        assert result.exit_code == 0, result.output or result.exception
        return result.stdout

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--format", "json"))

    def csv(self, *arguments):
        return list(csv.DictReader(io.StringIO(self.run(*arguments, "--format", "csv"))))


def cells(table):
    """A printed table, by its first column and its headings."""
    heading, *lines = (line.split() for line in table.partition("\n\n")[0].splitlines())
    return {line[0]: dict(zip(heading, line, strict=False)) for line in lines}
