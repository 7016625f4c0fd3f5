"""What hedging saves and costs with default settings: against an upstream that hangs, and one that is only uneven."""

import argparse
import asyncio
import contextlib
import random
from collections import Counter
from time import perf_counter

import uvloop

from bench.kit import payloads
from bench.kit.measuring import Table, fresh_relay, require
from bench.kit.sockets import LAST_CHUNK, STREAM_HEAD, Client, Upstream, chunks, http_request
from relay.wire.jsonx import dumps
from tests.kit import streams

_WARM_UP = 40  # `auto` races nothing until it knows the pace
_AT_ONCE = 100
_NEVER = 3600
# name: the first upstream's wait for its first token, in seconds, while warming up and afterwards
_WAITS = {
    "0.2 to 0.6 s, and 5% hang": (
        lambda chance: chance.uniform(0.2, 0.6),
        lambda chance: _NEVER if chance.random() < 0.05 else chance.uniform(0.2, 0.6),
    ),
    "log-normal: median 1 s, 1% over 10 s": (lambda chance: chance.lognormvariate(0, 1),) * 2,
}


async def measure(warm_wait, wait, requests, seed):
    frames, chance, asked = payloads.answer("chat", 20), random.Random(seed), Counter()
    request = http_request(streams.path("chat"), dumps(payloads.request("chat")))

    def answer(received, transport):
        def finish():
            if not transport.is_closing():
                transport.write(chunks(frames[1:]) + LAST_CHUNK)

        asked[name := Upstream.name_in(received)] += 1
        transport.write(STREAM_HEAD + chunks(frames[:1]))
        asyncio.get_running_loop().call_later((waiting if name == "a" else warm_wait)(chance), finish)

    async def ask():
        async with slots:
            with contextlib.closing((client := await Client.to(relay.port)).transport):
                began = perf_counter()
                read = streams.Read.of((await client.ask(request)).body)
                require((read.text, read.terminals) == (payloads.text(20), ["finished"]), "a wrong answer")
                return perf_counter() - began

    slots, waiting = asyncio.Semaphore(_AT_ONCE), warm_wait
    async with Upstream(answer).serving() as upstream:
        with fresh_relay({"upstreams": {name: upstream.settings(name) for name in "ab"}}) as relay:
            await asyncio.gather(*(ask() for _ in range(_WARM_UP)))
            asked.clear()
            waiting = wait
            seconds = sorted(await asyncio.gather(*(ask() for _ in range(requests))))
    return seconds[requests // 2], seconds[-1], 100 * (asked.total() - requests) / requests


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    table = Table(
        "Hedging", "wait for the first token", "requests", "median s", "slowest s", "% more upstream requests"
    )
    for name, waits in _WAITS.items():
        table.add(name, given.requests, *await measure(*waits, given.requests, given.seed))


if __name__ == "__main__":
    uvloop.run(main())
