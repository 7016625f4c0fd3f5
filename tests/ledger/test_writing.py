"""No row is lost or counted twice, on SQLite and on PostgreSQL."""

import asyncio
import contextlib
import json
import random
import resource
import sqlite3
import sys
import time
from collections import Counter

import httpx
import pytest

from relay.accounting.record import Record, first_id_at
from relay.core.verdict import PASSED
from relay.ledger import queries, reports, writer
from relay.ledger.database import Database
from relay.ledger.filters import Filters
from relay.ledger.store import Store
from tests.kit.processes import QUICK, Relay, eventually, sum_of
from tests.kit.provider import http_error
from tests.kit.streams import DIALECTS, Read, ask, frames, path, request

GOOD = frames("chat")


def a_row(**changes):
    record = Record("chat", "sse", "/v1/chat/completions")
    record.verdict = PASSED
    return record.to_row()._replace(**changes)


@pytest.fixture
def database(ledger_url):
    with contextlib.closing(Database(ledger_url)) as opened:
        opened.migrate()
        yield opened


def stored(database):
    return {row["id"] for row in queries.newest(database, Filters(), 1000)}


def counted(database):
    return sum(group["requests"] for group in reports.report(database, ["day"], Filters()))


def test_a_batch_written_twice_counts_once(database):
    store, rows = Store(database), [a_row() for _ in range(150)]
    store.write(rows[:100])
    store.write(rows)
    assert (len(stored(database)), counted(database)) == (150, 150)


def test_one_bad_row_does_not_lose_its_batch(database):
    rows, writing = [a_row() for _ in range(40)], writer.Writer(database)
    writing.add([*rows[:20], a_row(model="\ud800"), *rows[20:]])
    writing.start()
    writing.stop(20)
    assert (stored(database), +writing.dropped) == ({row.id for row in rows}, {"unwritable_row": 1})


def test_the_queue_is_bounded_and_refusals_leave_room(database, monkeypatch):
    monkeypatch.setattr(writer, "MOST_QUEUED", 100)
    writing = writer.Writer(database)
    writing.add([*(a_row(outcome="rejected") for _ in range(50)), *(a_row() for _ in range(95))])
    assert (writing.queued, writing.dropped["queue_full"]) == (100, 45)


@pytest.mark.parametrize("days", [None, 30])
def test_only_retention_deletes(database, days):
    long_ago = time.time() - 31 * 86400
    writing = writer.Writer(database, days)
    writing.add([a_row(id=first_id_at(long_ago), started_ms=int(long_ago * 1000)), a_row()])
    writing.start()
    writing.stop(20)
    assert len(stored(database)) == counted(database) == (1 if days else 2)


def test_hostile_text_is_stored(tmp_path, provider, ledger_url):
    odd = "a\0b\ud800'; --%s"
    with Relay(tmp_path, {"upstreams": {"a": provider.upstream()}, "ledger": ledger_url}) as relay:
        script = provider.script(http_error(400, odd, odd))
        relay.http.post(path("chat"), content=json.dumps(request("chat", odd)), headers=script.headers)
        (row,) = relay.rows(at_least=1)
    assert row["model"] == row["error"]["message"] == row["attempts"][0]["error"]["code"] == "a\ufffdb\ufffd'; --%s"


def assert_traffic_flows_and_no_row_is_lost(relay, provider, outage):
    script = provider.script(GOOD)
    with outage:
        responses = [ask(relay, "chat", script) for _ in range(300)]
        eventually(lambda: not relay.metric("relay_ledger_up"))
        assert {(response.status_code, response.content[-len(GOOD[-1]) :]) for response in responses} == {
            (200, GOOD[-1])
        }
        assert relay.metric("relay_ledger_queue_rows") > 0 and relay.row(responses[-1])["outcome"] == "completed"
    eventually(lambda: relay.log("ledger_back"))
    assert {row["id"] for row in relay.rows(at_least=300)} == {each.headers["x-relay-request-id"] for each in responses}
    with contextlib.closing(Database(relay.ledger)) as database:
        assert counted(database) == 300


def test_a_locked_ledger(tmp_path, provider):
    @contextlib.contextmanager
    def locked():
        with contextlib.closing(sqlite3.connect(tmp_path / "ledger.db")) as other:
            other.execute("BEGIN EXCLUSIVE")
            yield

    with Relay(tmp_path, {"upstreams": {"a": provider.upstream()}}) as relay:
        assert_traffic_flows_and_no_row_is_lost(relay, provider, locked())


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_ledger(tmp_path, provider):
    @contextlib.contextmanager
    def full():
        """No file of the relay's can grow past 200 KB. Its log stays under that."""
        soft, hard = resource.prlimit(relay.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(relay.process.pid, resource.RLIMIT_FSIZE, (200_000, hard))
        yield
        resource.prlimit(relay.process.pid, resource.RLIMIT_FSIZE, (soft, hard))

    with Relay(tmp_path, {"upstreams": {"a": provider.upstream()}}) as relay:
        assert_traffic_flows_and_no_row_is_lost(relay, provider, full())


@pytest.mark.parametrize("from_the_start", [False, True])
def test_a_stopped_ledger(tmp_path, provider, postgres, from_the_start):
    config = {"upstreams": {"a": provider.upstream()}, "ledger": postgres.new_database()}
    with contextlib.ExitStack() as running, contextlib.ExitStack() as outage:
        relay = None if from_the_start else running.enter_context(Relay(tmp_path, config))
        postgres.stop()
        outage.callback(postgres.start)
        assert_traffic_flows_and_no_row_is_lost(
            relay or running.enter_context(Relay(tmp_path, config)), provider, outage
        )


@pytest.mark.slow
async def test_clients_rows_reports_and_counters_agree_over_1500_mixed_requests(tmp_path, faults, ledger_url):
    upstreams = {name: {"base_url": f"{faults.url}/v1"} for name in "ab"}
    policy = {**QUICK, "backoff": 0, "max_attempts": 2, "max_continuations": 1, "idle_timeout": 60}
    config = {
        "upstreams": upstreams,
        "policy": policy,
        "ledger": ledger_url,
        "prices": {"*": {"input": 1, "output": 2}},
    }
    chance, saw = random.Random(1), {}

    async def client(count):
        async with httpx.AsyncClient(timeout=60, trust_env=False, verify=False) as session:  # one pool for all is slow
            await ask_in_turn(session, count)

    async def ask_in_turn(session, count):
        for _ in range(count):
            dialect, stream, relay = chance.choice(list(DIALECTS)), chance.random() < 0.7, chance.choice(replicas)
            body = (
                "{" if chance.random() < 0.02 else json.dumps(request(dialect, "mix:rate=0.3,words=8", stream=stream))
            )
            response = await session.post(relay.url + path(dialect), content=body)
            failed = response.status_code != 200 or (stream and Read.of(response.content).terminals != ["finished"])
            saw[response.headers["x-relay-request-id"]] = (response.status_code, not failed)

    with contextlib.ExitStack() as stack:
        replicas = [stack.enter_context(Relay(tmp_path, config)) for _ in range(1 if "sqlite" in ledger_url else 2)]
        await asyncio.gather(*(client(60) for _ in range(25)))
        rows = replicas[0].rows(at_least=1500)
        attempts = [attempt for row in rows for attempt in row["attempts"]]
        assert len(rows) == 1500 and saw == {
            row["id"]: (row["http_status"], row["outcome"] == "completed") for row in rows
        }

        scraped = [replica.samples() for replica in replicas]

        def total(name, **labels):
            return sum(sum_of(samples, name, **labels) for samples in scraped)

        for name, entries in (("relay_requests_total", rows), ("relay_attempts_total", attempts)):
            verdicts = Counter((entry["upstream"] or "", entry["outcome"], entry["reason"]) for entry in entries)
            assert len(verdicts) > 8 and total(name) == len(entries)
            for (upstream, outcome, reason), count in verdicts.items():
                assert total(name, upstream=upstream, outcome=outcome, reason=reason) == count
        with contextlib.closing(Database(ledger_url)) as database:
            report = reports.report(database, ["upstream"], Filters())
        saved = sum(row["outcome"] == "completed" and len(row["attempts"]) > 1 for row in rows)
        cost = pytest.approx(sum(row["cost_usd"] or 0 for row in rows))
        sums = {
            name: sum(group[name] or 0 for group in report) for name in ("requests", "attempts", "saved", "cost_usd")
        }
        assert sums == {"requests": 1500, "attempts": len(attempts), "saved": saved, "cost_usd": cost}
        assert (total("relay_recoveries_total"), total("relay_cost_usd_total")) == (saved, cost)
