"""Many streams open at once."""

import asyncio
import json
from collections import defaultdict
from time import perf_counter

from websockets.asyncio.client import connect

from bench.kit.lockstep import Lockstep
from bench.kit.measuring import Table, fresh_relay, require
from bench.kit.sockets import Client, Upstream, allow_most_files
from tests.kit import streams

# A stream over HTTP takes two files and a turn on a shared socket one, so this mix fits a limit of 20,000.
_OVER_HTTP, _SOCKETS, _LANES = 9_040, 30, 32
_COUNT = _OVER_HTTP + _SOCKETS * _LANES
_OPENED_TOGETHER = 80
_TOKENS = 10


async def open_streams():
    require(allow_most_files() >= 20_000, "this needs a hard limit of 20,000 open files")
    chat, responses = Lockstep("chat", _TOKENS), Lockstep("responses", _TOKENS)
    upstream_ends, clients, answers = [], [], []

    def begin(request, transport):
        script = responses if request.path.endswith("/responses") else chat
        upstream_ends.append((script, transport))
        transport.write(script.opening)

    async def open_one():
        client, begun = await Client.to(relay.port), asyncio.Event()
        clients.append(client)
        answers.append(client.ask(chat.request, begun.set))
        await begun.wait()

    async def whole_turns_on_one_socket():
        expected, lanes = streams.Read.of(responses.whole).events, defaultdict(list)
        async with connect(f"ws://127.0.0.1:{relay.port}/v1/responses", proxy=None) as socket:
            for lane in range(_LANES):
                await socket.send(json.dumps({"type": "response.create", "stream_id": str(lane), "model": "m"}))
            for _ in range(_LANES * len(expected)):
                event = json.loads(await socket.recv())
                lanes[event.pop("stream_id")].append(event)
        return sum(events == expected for events in lanes.values())

    async with Upstream(begin).serving() as upstream, asyncio.timeout(120):
        # A keep-alive would make a slow run's answers differ from the upstream's bytes.
        with fresh_relay({"upstreams": {"a": upstream.settings()}, "policy": {"keepalive": 120}}) as relay:
            idle, began = relay.megabytes(), perf_counter()
            sockets = [asyncio.create_task(whole_turns_on_one_socket()) for _ in range(_SOCKETS)]
            while len(clients) < _OVER_HTTP:
                await asyncio.gather(*(open_one() for _ in range(_OPENED_TOGETHER)))
            while len(upstream_ends) < _COUNT:
                await asyncio.sleep(0.05)
            opening, at_once = perf_counter() - began, int(relay.metric("relay_open_requests"))
            for step in range(_TOKENS):
                for script, transport in upstream_ends:
                    transport.write(script.steps[step])
                await asyncio.sleep(0.3)
            whole = sum(each.complete and each.body == chat.whole for each in await asyncio.gather(*answers))
            whole += sum(await asyncio.gather(*sockets))
            rows = sum(row["outcome"] == "completed" for row in relay.rows(at_least=_COUNT))
            peak = relay.peak_megabytes()
            for client in clients:
                client.transport.close()
    columns = ("open at once", "lost", "rows", "seconds to open", "MB idle", "MB at peak", "KB per stream")
    per_stream = (peak - idle) * 1000 / _COUNT
    Table("Open streams", *columns).add(at_once, _COUNT - whole, rows, opening, idle, peak, per_stream)
    require(at_once == whole == rows == _COUNT, "streams or rows were lost")
