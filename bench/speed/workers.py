"""What `--workers` and spans add to the CPU of a short stream.

The relays take turns, a round each, under the same 16 callers. CPU is summed over all their processes.
"""

import argparse
import asyncio
import contextlib
import tempfile
from dataclasses import replace
from statistics import median

from bench.kit.measuring import MeasuredRelay, Table, require
from bench.kit.sockets import Client, Upstream
from bench.speed import workloads

_CALLERS = 16
_REQUESTS_EACH = 300
_NO_COLLECTOR = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}
SETUPS = {"1 worker": (1, {}), "2 workers": (2, {}), "1 worker, spans to a dead collector": (1, _NO_COLLECTOR)}


def _cpu(relay):
    return sum(sum(each.cpu_times()[:2]) for each in (relay.watched, *relay.watched.children()))


async def _call(port, workload):
    client = await Client.to(port)
    with contextlib.closing(client.transport):
        for _ in range(_REQUESTS_EACH):
            response = await client.ask(workload.request)
            require(response.complete and workload.is_right(b"".join(response.pieces)), "a wrong answer")


async def _round(relay, workload):
    before = _cpu(relay)
    await asyncio.gather(*(_call(relay.port, workload) for _ in range(_CALLERS)))
    await asyncio.sleep(0.5)  # the rows are written
    return (_cpu(relay) - before) / (_CALLERS * _REQUESTS_EACH)


async def main(rounds):
    workload = replace(workloads.plain(workloads.SMALL), upstream={"include_usage": False})
    upstream = Upstream(lambda request, transport: transport.write(workload.replies[Upstream.name_in(request)]))
    async with contextlib.AsyncExitStack() as stack:
        config, relays = workload.config(await stack.enter_async_context(upstream.serving())), []
        for workers, environment in SETUPS.values():
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            relays.append(stack.enter_context(MeasuredRelay(folder, config, "--workers", workers, **environment)))
        samples = [[await _round(relay, workload) for relay in relays] for _ in range(rounds + 1)][1:]
    table = Table("CPU for a stream of 20 tokens", "relay", "µs", "% more")
    for column, name in enumerate(SETUPS):
        more = median(100 * (sample[column] / sample[0] - 1) for sample in samples)
        table.add(name, median(sample[column] for sample in samples) * 1e6, f"{more:+.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="of 4,800 requests to each relay")
    asyncio.run(main(parser.parse_args().rounds))
