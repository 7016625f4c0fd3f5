"""The relay's own CPU, latency and memory on many kinds of traffic, as Markdown. Every answer is checked.

The ledger, metrics and logs are on. Requests go one at a time, and an upstream writes its whole answer at once,
except under "cost per token".
"""

import argparse
import asyncio
import contextlib
import os
import platform
import tempfile
from statistics import median, quantiles
from time import perf_counter

import uvloop

from bench.kit.lockstep import Lockstep
from bench.kit.measuring import MeasuredRelay, Table, add_picker, fresh_relay, picked, require
from bench.kit.playing import Player
from bench.kit.sockets import Client, Upstream
from bench.speed.bystander import delay_of_others
from bench.speed.crowd import open_streams
from bench.speed.workloads import BASELINE, WORKLOADS
from tests.kit import streams
from tests.kit.postgres import find_programs

_FEWEST_REQUESTS = 3
_FEWEST_TOKENS = 20_000
_BOOKKEEPING = 0.3  # rows, metrics and logs follow a request by a moment, and are part of its cost
_STARTS = 5


async def _cpu_when_settled(relay):
    await asyncio.sleep(_BOOKKEEPING)
    return relay.cpu()


async def _measure(workload, seconds):
    async with Player(workload).ready() as player:
        relay, latencies = player.relay, []
        await player.play()
        relay.rows(at_least=1)
        before, until = await _cpu_when_settled(relay), perf_counter() + seconds
        while perf_counter() < until or len(latencies) < _FEWEST_REQUESTS:
            latencies.append(await player.play() * 1000)
        cpu, peak = await _cpu_when_settled(relay) - before, relay.peak_megabytes()
        outcomes = [row["outcome"] for row in relay.rows(at_least=player.played)]
        require(outcomes == ["completed"] * player.played, "the rows differ from the answers")
    return cpu * 1000 / len(latencies), latencies, peak


async def workloads(patterns, seconds):
    columns = ("workload", "input", "requests", "CPU ms", "times plain", "median ms", "p90 ms", "peak MB")
    table, baseline = Table("Per request", *columns), {}
    names = [name for name in WORKLOADS if picked(name, patterns)]
    for name in dict.fromkeys([BASELINE, *names] if names else []):
        build, inputs = WORKLOADS[name]
        for label, size in inputs.items():
            workload = build(size)
            if workload.postgres and not find_programs():
                table.add(name, label, "PostgreSQL is not installed")
                continue
            cpu, latencies, peak = await _measure(workload, seconds)
            if name == BASELINE:
                baseline[label] = cpu
            ratio = cpu / baseline[label] if baseline.get(label) else ""
            p90 = quantiles(latencies, n=10, method="inclusive")[-1]
            table.add(name, label, len(latencies), cpu, ratio, median(latencies), p90, peak)


async def cost_per_token():
    lengths = (100, 1000, 10_000, 100_000)
    table = Table("CPU µs per token, one token a read", "dialect", *(f"{tokens:,} tokens" for tokens in lengths))

    async def cost(script, tokens):
        upstream.answer, repeats = script.answer, max(1, _FEWEST_TOKENS // tokens)
        with contextlib.closing((client := await Client.to(relay.port)).transport):
            before = await _cpu_when_settled(relay)
            for _ in range(repeats):
                await script.play(client)
            return (await _cpu_when_settled(relay) - before) * 1e6 / (repeats * tokens)

    async with Upstream().serving() as upstream:
        with fresh_relay({"upstreams": {"a": upstream.settings()}}) as relay:
            await cost(Lockstep("chat", 1000), 1000)  # to warm up
            for dialect in streams.WITH_TOOLS:
                table.add(dialect, *[await cost(Lockstep(dialect, tokens), tokens) for tokens in lengths])


async def start_up():
    def start(folder):
        began = perf_counter()
        with MeasuredRelay(folder, {"upstreams": {"a": upstream.settings()}}) as relay:
            require(relay.http.get("/readyz").status_code == 200, "it listens but is not ready")
            return (perf_counter() - began) * 1000, relay.cpu() * 1000, relay.megabytes()

    new, existing = [], []
    async with Upstream().serving() as upstream:
        for _ in range(_STARTS):
            with tempfile.TemporaryDirectory() as folder:
                new.append(start(folder))
                existing.append(start(folder))
    table = Table(f"Start-up (median of {_STARTS})", "ledger", "ms until ready", "CPU ms", "MB")
    for label, starts in (("new", new), ("existing", existing)):
        table.add(label, *map(median, zip(*starts, strict=True)))


STUDIES = {
    "start-up": start_up,
    "cost per token": cost_per_token,
    "open streams": open_streams,
    "delay of others": delay_of_others,
}


async def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Names: {'; '.join([*WORKLOADS, *STUDIES])}.")
    add_picker(parser)
    parser.add_argument("--seconds", type=float, default=1, help="how long to repeat each workload")
    given = parser.parse_args()
    if not any(picked(name, given.k) for name in (*WORKLOADS, *STUDIES)):
        parser.error("-k matches no name; --help lists them")
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start.")
    await workloads(given.k, given.seconds)
    for name, study in STUDIES.items():
        if picked(name, given.k):
            await study()


if __name__ == "__main__":
    uvloop.run(main())
