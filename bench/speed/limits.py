"""What clients' limits add to the CPU of a short stream.

Relays with and without limits take short turns, so that the machine's noise falls on all alike. Linux only.
"""

import argparse
import asyncio
import contextlib
import random
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from bench.kit.measuring import Table
from bench.kit.playing import Player
from bench.speed import workloads

_ROUND = 1000
_IN_A_ROW = 50
_IDLE_SECONDS = 10  # reading the ledger twice a second costs the same at any rate of requests
_LIMITS = {
    "models": ["gpt-*-mini", "m"],
    "requests_per_minute": 10**8,
    "max_open": 100,
    "budget": {"usd": 10**6, "per": "month"},
}
SETUPS = {"1, no limits": (1, {}), "1, all limits": (1, _LIMITS), "10,000, all limits": (10_000, _LIMITS)}


def _with_clients(count, limits):
    clients = {f"client-{n}": {"keys": [f"key-{n:040}"], **limits} for n in reversed(range(count))}
    return lambda config: config.update(clients=clients, prices={"m": {"input": 1, "output": 4}})


def _cpu(relay):
    """Seconds over all threads. The scheduler counts nanoseconds, where the usual clock ticks every 10 ms."""
    threads = Path(f"/proc/{relay.process.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


async def _measured(players, work):
    """Each relay's CPU during the work, and the seconds that it took."""
    before, began = [_cpu(player.relay) for player in players], time.monotonic()
    await work
    return [_cpu(each.relay) - was for each, was in zip(players, before, strict=True)], time.monotonic() - began


async def _play_round(players, order):
    for _ in range(_ROUND // _IN_A_ROW):
        for player in order.sample(players, len(players)):
            for _ in range(_IN_A_ROW):
                await player.play()
    await asyncio.sleep(0.3)  # the rows are written


async def main(rounds):
    plain = workloads.plain(workloads.SMALL, stream_options={"include_usage": True})
    keyed = replace(plain, request=plain.request.replace(b"\r\n", b"\r\nauthorization: Bearer key-%040d\r\n" % 0, 1))
    async with contextlib.AsyncExitStack() as stack:
        players = []
        for setup in reversed(SETUPS.values()):  # the slowest to start first, or the others' idle connections expire
            players.insert(0, await stack.enter_async_context(Player(keyed).ready(_with_clients(*setup))))
        samples, order = [], random.Random(1)
        for _ in range(rounds + 1):
            samples.append(await _measured(players, _play_round(players, order)))
        idle, idle_seconds = await _measured(players, asyncio.sleep(_IDLE_SECONDS))
    del samples[0]  # warming up
    idle = [cpu / idle_seconds for cpu in idle]
    in_all = [[cpu / _ROUND for cpu in used] for used, _ in samples]
    net = [[(cpu - rate * seconds) / _ROUND for cpu, rate in zip(used, idle, strict=True)] for used, seconds in samples]
    columns = ("clients", "µs", "% more", "idle, % of a core", "% more, less the idle CPU")
    table = Table("CPU for a stream of 20 tokens", *columns)
    for at, name in enumerate(SETUPS):
        more, more_net = (f"{median(100 * (each[at] / each[0] - 1) for each in kind):+.1f}" for kind in (in_all, net))
        table.add(name, median(each[at] for each in in_all) * 1e6, more, 100 * idle[at], more_net)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="of 1,000 requests to each relay")
    asyncio.run(main(parser.parse_args().rounds))
