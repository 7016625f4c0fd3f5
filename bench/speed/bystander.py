"""How far one huge request delays the tokens of another stream. Linux only.

On a busy machine the clock also counts waiting for a core, so the relay's CPU time during each wait is shown too.
"""

import argparse
import asyncio
import multiprocessing
import time
from functools import partial
from statistics import median

import uvloop

from bench.kit.lockstep import Lockstep
from bench.kit.measuring import MB, Table, add_picker, picked, require
from bench.kit.playing import Player
from bench.kit.sockets import Client, Upstream
from bench.speed import histories, workloads
from tests.kit.processes import free_port

_PAUSE = 0.002
_LONG_ANSWER = workloads.Size(0, 100_000)
_HUGE = {
    "none (a 20-token stream)": partial(workloads.plain, workloads.SMALL),
    "20 MB image": partial(workloads.image, 20 * MB),
    **{
        f"60 MB of {shape}, {way}": partial(build, shape, 60 * MB)
        for shape in histories.SHAPES
        for way, build in histories.WAYS.items()
    },
    "100,000 tokens, sent at once": partial(workloads.plain, _LONG_ANSWER),
    "100,000 tokens, delivery: whole": partial(workloads.whole, _LONG_ANSWER),
    "100,000 tokens, folded": partial(workloads.folding, _LONG_ANSWER),
    "100 MB download": partial(workloads.download, 100 * MB),
}


def _stand_by(pipe, upstream_port, relay_port, relay_pid):
    """In a process of its own, so that sending the huge request delays nothing here.

    Each message on the pipe is answered with the longest delay since the last, by the clock and in the relay's CPU.
    """
    relays_cpu = partial(time.clock_gettime, ~relay_pid << 3 | 2)  # what clock_getcpuclockid(3) gives

    async def stream():
        script = Lockstep("chat", 50, "bystander", _PAUSE, relays_cpu)
        async with Upstream(script.answer).serving(upstream_port):
            client = await Client.to(relay_port)
            while True:
                await script.play(client)
                if pipe.poll():
                    pipe.recv()
                    pipe.send((max(script.delays), max(map(min, script.delays, script.other_delays, strict=False))))
                    script.delays.clear()
                    script.other_delays.clear()

    uvloop.run(stream())


async def _delays_beside(workload, tries):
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
        relay = player.relay
        bystander = spawner.Process(target=_stand_by, args=(their_end, port, relay.port, relay.process.pid))
        bystander.start()
        try:
            for _ in range(3):  # the relay's first requests are slower
                await longest_delay()
            measured = [(await player.play(), *await longest_delay()) for _ in range(tries)]
        finally:
            bystander.kill()
            bystander.join()
        return *(median(each) * 1000 for each in zip(*measured, strict=True)), relay.peak_megabytes()


async def delay_of_others(patterns=(), tries=3):
    columns = ("huge request", "its latency, ms", "longest delay of another's token, ms", "in CPU, ms", "peak MB")
    table = Table(f"Delay of other streams (median of {tries})", *columns)
    for name, build in _HUGE.items():
        if picked(name, patterns):
            table.add(name, *await _delays_beside(build(), tries))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_picker(parser)
    parser.add_argument("--tries", type=int, default=3)
    arguments = parser.parse_args()
    uvloop.run(delay_of_others(arguments.k, arguments.tries))
