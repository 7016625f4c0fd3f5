"""How far one huge request delays the tokens of another stream."""

import asyncio
import multiprocessing
from functools import partial
from statistics import median

import uvloop

from bench.kit.lockstep import Lockstep
from bench.kit.measuring import MB, Table, require
from bench.kit.playing import Player
from bench.kit.sockets import Client, Upstream
from bench.speed import workloads
from tests.kit.processes import free_port

_TRIES = 3
_PAUSE = 0.002
_LONG_ANSWER = workloads.Size(0, 100_000)
_HUGE = {
    "none (a 20-token stream)": partial(workloads.plain, workloads.SMALL),
    "20 MB image": partial(workloads.image, 20 * MB),
    "60 MB of small messages": partial(workloads.small_messages, 60 * MB),
    "20 MB history, renamed model": partial(workloads.renamed, workloads.Size(20 * MB, 20)),
    "100,000 tokens, sent at once": partial(workloads.plain, _LONG_ANSWER),
    "100,000 tokens, delivery: whole": partial(workloads.whole, _LONG_ANSWER),
    "100,000 tokens, folded": partial(workloads.folding, _LONG_ANSWER),
    "100 MB download": partial(workloads.download, 100 * MB),
}


def _stand_by(pipe, upstream_port, relay_port):
    """In a process of its own, so that sending the huge request delays nothing here.

    Each message on the pipe is answered with the longest delay since the last.
    """

    async def stream():
        script = Lockstep("chat", 50, "bystander", _PAUSE)
        async with Upstream(script.answer).serving(upstream_port):
            client = await Client.to(relay_port)
            while True:
                await script.play(client)
                if pipe.poll():
                    pipe.recv()
                    pipe.send(max(script.delays))
                    script.delays.clear()

    uvloop.run(stream())


async def _delays_beside(workload):
    port, spawner = free_port(), multiprocessing.get_context("spawn")
    pipe, their_end = spawner.Pipe()

    def add_route(config):
        config["upstreams"]["bystander"] = {"base_url": f"http://127.0.0.1:{port}/v1"}
        route = {"model": "bystander", "targets": [{"upstream": "bystander"}], "policy": {"delivery": "live"}}
        config["routes"].insert(0, route)

    async def longest_delay():
        pipe.send(None)
        require(await asyncio.to_thread(pipe.poll, 60), "the other stream stopped")
        return pipe.recv()

    async with Player(workload).ready(add_route) as player:
        bystander = spawner.Process(target=_stand_by, args=(their_end, port, player.relay.port))
        bystander.start()
        try:
            for _ in range(3):  # the relay's first requests are slower
                await longest_delay()
            tries = [(await player.play(), await longest_delay()) for _ in range(_TRIES)]
        finally:
            bystander.kill()
            bystander.join()
        return *(median(each) * 1000 for each in zip(*tries, strict=True)), player.relay.peak_megabytes()


async def delay_of_others():
    columns = ("huge request", "its latency, ms", "longest delay of another's token, ms", "peak MB")
    table = Table(f"Delay of other streams (median of {_TRIES})", *columns)
    for name, build in _HUGE.items():
        table.add(name, *await _delays_beside(build()))
