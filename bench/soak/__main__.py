"""Sends a long mix of good and bad traffic through one relay, and checks what it promises. Exits with 1 on failure."""

import argparse
import asyncio
import contextlib
import math
import signal
import sqlite3
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median
from time import monotonic

import uvloop

from bench.kit.measuring import MB, MeasuredRelay, Table
from bench.kit.sockets import Upstream
from bench.soak import upstream as soak_upstream
from bench.soak.clients import Tally, Visitor
from bench.soak.upstream import leaks
from tests.kit.processes import faults

_VISITORS = 128
_WORKERS = 2
_AROUND_THE_KILL = 4000  # requests
_OPEN_ROWS = "SELECT count(*) FROM requests WHERE outcome IS NULL"
_POOL_EMPTIES_WITHIN = 90  # idle upstream connections are closed after 30 to 60 s
_LEDGER_OUTAGE = 3
_MOST_GROWTH = 0.05
_GAUGES = ("relay_tasks", "relay_open_requests", "relay_open_websockets", "relay_held_bytes")


def in_use(relay):
    gauges = {name: int(relay.metric(name)) for name in _GAUGES}
    return {**gauges, "sockets": sum(len(each.net_connections("tcp")) for each in relay.watched.children())}


def megabytes(relay):
    return sum(each.memory_info().rss for each in (relay.watched, *relay.watched.children())) / MB


def visitors(relay, tally, seed):
    return asyncio.gather(*(Visitor(relay.port, tally, f"{seed}-{each}").run() for each in range(_VISITORS)))


def ledger_of(relay):
    return contextlib.closing(sqlite3.connect(relay.ledger.removeprefix("sqlite:///"), check_same_thread=False))


async def steady_use(relay):
    """The port answers as soon as one worker is up, and the others' tasks are counted only when they are too."""
    before = None
    while (now := in_use(relay)) != before:
        before = now
        await asyncio.sleep(3)
    return now


async def kill_a_worker(relay, tally, seed):
    """Under traffic that is not judged: the worker takes its connections and its last second of rows with it."""
    own = Tally(_AROUND_THE_KILL)
    running = visitors(relay, own, f"{seed}-kill")
    while own.sent < own.total // 2:
        await asyncio.sleep(0.05)
    relay.watched.children()[-1].kill()
    await running
    deadline = monotonic() + _POOL_EMPTIES_WITHIN
    with ledger_of(relay) as database:
        while (still_open := database.execute(_OPEN_ROWS).fetchone()[0]) and monotonic() < deadline:
            await asyncio.sleep(1)
        await asyncio.sleep(2)
        tally.check(not still_open, "rows stayed open after a worker was killed", still_open)
        tally.check(len(relay.watched.children()) == _WORKERS, "the worker was not replaced")
        return database.execute("SELECT max(id) FROM requests").fetchone()[0]


def counted_and_spent(relay):
    return relay.metric("relay_requests_total"), relay.metric("relay_cost_usd_total")


async def lock_the_ledger(relay):
    with ledger_of(relay) as database:
        await asyncio.to_thread(database.execute, "BEGIN EXCLUSIVE")
        await asyncio.sleep(_LEDGER_OUTAGE)


async def send_traffic(relay, tally, seed):
    """Reloads the relay at each tenth of the run. Returns its memory in each."""
    memory = defaultdict(list)
    running = visitors(relay, tally, seed)
    while not tally.is_done:
        if (tenth := tally.sent * 10 // tally.total) not in memory:
            print(f"{tally.sent:,} sent", file=sys.stderr)
            relay.process.send_signal(signal.SIGHUP)
            if tenth == 3:
                await lock_the_ledger(relay)
        memory[tenth].append(megabytes(relay))
        await asyncio.sleep(0.25)
    await running
    return [median(samples) for samples in memory.values()]


def check_memory(tally, memory):
    Table("MB in each tenth of the run", *(str(tenth + 1) for tenth in range(len(memory)))).add(*memory)
    middle, last = memory[len(memory) // 2], memory[-1]
    tally.check(last <= middle * (1 + _MOST_GROWTH), "memory grew over the second half", (middle, last))


async def check_return_to_idle(tally, relay, idle):
    deadline = monotonic() + _POOL_EMPTIES_WITHIN
    while (now := in_use(relay)) != idle and monotonic() < deadline:
        await asyncio.sleep(1)
    table = Table("In use", "what", "before", "after")
    for name, before in idle.items():
        table.add(name, before, now[name])
        tally.check(now[name] == before, f"{name} did not return to its idle count", (before, now[name]))


def check_rows(tally, relay, after, counted, spent):
    with ledger_of(relay) as database:
        rows = database.execute(
            "SELECT trace_id, outcome, reason FROM requests WHERE id > ? ORDER BY id", [after]
        ).fetchall()
        (cost,) = database.execute("SELECT sum(cost_usd) FROM requests WHERE id > ?", [after]).fetchone()
    tally.check(math.isclose(cost, spent, rel_tol=1e-6), "spending differs from the sum of the rows", (spent, cost))
    by_trace = defaultdict(list)
    for trace, *verdict in rows:
        by_trace[trace].append(verdict)
    tally.check(len(rows) == counted == tally.sent, "rows, metrics and requests differ", (len(rows), counted))
    for trace in by_trace.keys() | tally.expected.keys():
        written, expected = by_trace[trace], tally.expected[trace]
        tally.check(len(written) == len(expected), "a request did not have exactly one row", (written, expected))
        for (outcome, reason), allowed in zip(written, expected, strict=False):
            agrees = outcome in allowed and reason != "relay_error"
            tally.check(agrees, "a row differs from what its client saw", (outcome, reason, allowed))
    table = Table("Rows", "outcome", "reason", "rows")
    for (outcome, reason), count in Counter(row[1:] for row in rows).most_common():
        table.add(str(outcome), str(reason), count)


async def soak(tally, folder, seed):
    async with Upstream(soak_upstream.answer).serving() as own:
        with (
            faults(folder, seed) as faulty,
            MeasuredRelay(folder, soak_upstream.config(faulty, own), "--workers", _WORKERS) as relay,
        ):
            idle = await steady_use(relay)
            last_id = await kill_a_worker(relay, tally, seed)
            before, began = counted_and_spent(relay), monotonic()
            memory = await send_traffic(relay, tally, seed)
            print(f"{tally.sent:,} requests in {monotonic() - began:.0f} s, {tally.faulty:,} of them with a fault.")
            table = Table("Requests", "from a client that", "requests")
            for kind, count in tally.kinds.most_common():
                table.add(kind.replace("_", " "), count)
            check_memory(tally, memory)
            await check_return_to_idle(tally, relay, idle)
            for path in ("/metrics", "/relay/", "/relay/upstreams", "/relay/requests?limit=1000"):
                page = relay.http.get(path, headers=relay.admin)
                tally.check(page.is_success, f"{path} could not be searched for keys", page.status_code)
                tally.check(not leaks(page.content), f"a key was in {path}")
            counted, spent = (now - then for now, then in zip(counted_and_spent(relay), before, strict=True))
    for file in (relay.log_file, *folder.glob("ledger.db*")):
        tally.check(not leaks(file.read_bytes()), f"a key was in {file.name}")
    errors = [line for line in relay.log_file.read_text().splitlines() if '"level":"error"' in line or line[:1] != "{"]
    errors = [line for line in errors if '"worker_died"' not in line]
    tally.check(not errors, "the relay logged an error", errors[:3])
    check_rows(tally, relay, last_id, counted, spent)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000, help="memory is still settling in a short run")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    tally = Tally(given.requests)
    with tempfile.TemporaryDirectory() as folder:
        uvloop.run(soak(tally, Path(folder), given.seed))
    print("\nFAILED" if tally.problems else "\nEvery check passed.")
    for problem, examples in tally.problems.items():
        print(f"- {problem} ({len(examples):,} times)", *(f"    {each!s:.900}" for each in examples[:3]), sep="\n")
    return bool(tally.problems)


if __name__ == "__main__":
    sys.exit(main())
