"""Many streams open at once."""

import asyncio
from time import perf_counter

from bench.lockstep import Lockstep
from bench.measuring import Table, fresh_relay, require
from bench.sockets import Client, Upstream, allow_most_files

_WANTED = 10_000
_OPENED_TOGETHER = 200
_SPARE_FILES = 64
_TOKENS = 10


async def open_streams():
    files = allow_most_files()
    count = min(_WANTED, (files - _SPARE_FILES) // 2)  # two sockets each, here and in the relay
    script, upstream_ends, clients, responses = Lockstep("chat", _TOKENS), [], [], []

    def begin(request, transport):
        upstream_ends.append(transport)
        transport.write(script.opening)

    async def open_one():
        client, begun = await Client.to(relay.port), asyncio.Event()
        clients.append(client)
        responses.append(client.ask(script.request, begun.set))
        await begun.wait()

    async with Upstream(begin).serving() as upstream, asyncio.timeout(120):
        # A keep-alive would make a slow run's answers differ from the upstream's bytes.
        with fresh_relay({"upstreams": {"a": upstream.settings()}, "policy": {"keepalive": 120}}) as relay:
            idle, began = relay.megabytes(), perf_counter()
            while len(clients) < count:
                await asyncio.gather(*(open_one() for _ in range(min(_OPENED_TOGETHER, count - len(clients)))))
            opening, at_once = perf_counter() - began, int(relay.metric("relay_open_requests"))
            for step in script.steps:
                for transport in upstream_ends:
                    transport.write(step)
                await asyncio.sleep(0.3)
            whole = sum(each.complete and each.body == script.whole for each in await asyncio.gather(*responses))
            rows = sum(row["outcome"] == "completed" for row in relay.rows(at_least=count))
            peak = relay.peak_megabytes()
            for client in clients:
                client.transport.close()
    columns = ("open at once", "lost", "rows", "seconds to open", "MB idle", "MB at peak", "KB per stream")
    Table("Open streams", *columns).add(at_once, count - whole, rows, opening, idle, peak, (peak - idle) * 1000 / count)
    if count < _WANTED:
        print(f"\nThe hard limit of {files:,} open files allows {count:,} streams, not {_WANTED:,}.")
    require(at_once == whole == rows == count, "streams or rows were lost")
