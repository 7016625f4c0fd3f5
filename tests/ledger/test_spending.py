"""Reading what clients have spent."""

import time
from datetime import UTC, datetime

import pytest

from relay.accounting.record import Record, first_id_at
from relay.core.verdict import PASSED
from relay.ledger.database import Database
from relay.ledger.spending import Spending, period_at
from relay.ledger.store import Store
from relay.ledger.writer import Writer
from relay.model.usage import Usage


def moment(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def row(when, client, dollars):
    """Open, if it has no cost yet."""
    record = Record("chat", "sse", "/v1/chat/completions")
    record.started_at, record.client = moment(when), client
    record.id = f"{first_id_at(record.started_at)}{client}"
    if dollars:
        attempt = record.begin_attempt("a", "m", "first")
        attempt.usage, attempt.cost = Usage(1), dollars
        record.verdict = attempt.verdict = PASSED
    return record.to_row()


@pytest.mark.parametrize(
    ("per", "at", "start", "end"),
    [
        ("day", "2028-02-29 23:59:59", "2028-02-29", "2028-03-01"),
        ("month", "2028-02-29 23:59:59", "2028-02-01", "2028-03-01"),
        ("month", "2027-12-01", "2027-12-01", "2028-01-01"),
        ("month", "2027-01-31", "2027-01-01", "2027-02-01"),
    ],
)
def test_periods(per, at, start, end):
    assert period_at(per, moment(at)) == (moment(start) / 60, moment(end) / 60)


def test_sums_follow_long_requests_and_midnight(ledger_url, monkeypatch):
    now = moment("2027-03-20 23:58")
    monkeypatch.setattr(time, "time", lambda: now)
    database = Database(ledger_url)
    database.migrate()
    store, spending = Store(database), Spending(database, Writer(database))

    def read():
        spending.read()
        return [spending.so_far(client, per)[1] for client in "ab" for per in ("day", "month")]

    assert not spending.is_current()
    early = {"2027-02-28 23:59": 1, "2027-03-01 00:00": 2, "2027-03-19 23:59": 4, "2027-03-20 00:00": 8}
    store.write([*(row(when, "a", dollars) for when, dollars in early.items()), row("2027-03-20 21:00", "b", None)])
    assert read() == [8, 14, 0, 0] and spending.is_current()
    store.write([row("2027-03-20 21:00", "b", 16), row("2027-03-20 23:58", "a", 32)])
    assert read() == [40, 46, 16, 16]
    now = moment("2027-03-21 00:01")
    store.write([row("2027-03-21 00:00", "a", 64)])
    assert read() == [64, 110, 0, 16]
    database.close()
