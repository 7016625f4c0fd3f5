"""The first process of `--workers`. It serves no request: it keeps its workers running, and lets them ask each other.

Workers are forked after the imports, so they share that memory, the listening socket and the `Via` token.
"""

import asyncio
import contextlib
import gc
import multiprocessing
import signal
import socket
from typing import Any

from prometheus_client.core import Metric

from relay.config import Config, ConfigError
from relay.server import supervised
from relay.server.channel import Channel, Gone
from relay.server.port import Port
from relay.server.shared import SharedMemory
from relay.telemetry.exposition import Merged
from relay.telemetry.logs import log

_ANSWER_PATIENCE = 1
_METRICS_PERIOD = 5
_RESTART_PAUSE = 1
_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM}


class Supervisor:
    """The public methods are explained in `relay.server.Service`."""

    def __init__(self, config: Config, port: Port, count: int) -> None:
        self._config, self._port, self._count = config, port, count
        self._memory = SharedMemory(count, len(config.clients))
        self._channels: set[Channel] = set()
        self._serving: dict[Channel, list[Metric]] = {}  # with the metrics that each last reported
        self._counted_by_the_dead: list[Metric] = []
        self._endings: list[str] = []  # the orders to end so far, for a worker that is still starting
        self._changing = asyncio.Lock()  # so that a worker which is starting misses no reload
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> str:
        gc.freeze()  # or each worker's collector would write to the shared pages, and so copy them
        started = await asyncio.gather(*map(self._start_worker, range(self._count)), return_exceptions=True)
        for each in started:
            if isinstance(each, BaseException):
                self.leave()  # not `stop`, which would refuse requests that a relay we replace could serve
                await self.finish()
                raise SystemExit("relay: a worker ended while it was starting") if isinstance(each, Gone) else each
        return str(started[0])

    async def apply(self, config: Config) -> None:
        async with self._changing:
            calls = (channel.call("apply", config) for channel in self._serving)
            results = await asyncio.gather(*calls, return_exceptions=True)
            judged = [each for each in results if not isinstance(each, Gone)]
            for result in judged or [ConfigError("no worker is running that could check it. Send SIGHUP again")]:
                if isinstance(result, Exception):
                    self._config = self._config.without_keys_missing_from(config)  # for a worker started later
                    raise result
            self._config = config

    def note_reload(self, applied: bool) -> None:
        if self._serving:
            next(iter(self._serving)).tell("note_reload", applied)

    def stop(self) -> None:
        self._end("stop")

    def hurry(self) -> None:
        self._end("hurry")

    def leave(self) -> None:
        self._end("leave")

    async def finish(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks, timeout=_METRICS_PERIOD)
            await self._ask("metrics")  # a worker that dies loses only what it has counted since

    def _end(self, order: str) -> None:
        self._endings.append(order)
        for channel in self._serving:
            channel.tell(order)

    async def _start_worker(self, place: int) -> str:
        ours, theirs = socket.socketpair()
        channel = Channel(ours, {"ask": self._ask})
        self._channels.add(channel)
        process = multiprocessing.get_context("fork").Process(target=self._become_worker, args=(place, theirs))
        before = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)  # a worker keeps them so: it acts on our orders
        try:
            process.start()
        except OSError:
            self._channels.remove(channel)
            ours.close()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
            theirs.close()
        task = asyncio.create_task(self._watch(place, process, channel))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        try:
            ledger: str = await channel.call("start")
        except Exception:
            process.kill()
            raise
        self._serving[channel] = []
        for order in self._endings:
            channel.tell(order)
        return ledger

    def _become_worker(self, place: int, end: socket.socket) -> None:
        for channel in self._channels:
            channel.end.close()  # or a worker would not notice the supervisor's death
        self._port.keep_only_the_listener()
        supervised.run(self._config, self._port, end, self._memory, place)

    async def _watch(self, place: int, process: multiprocessing.process.BaseProcess, channel: Channel) -> None:
        await channel.run()
        self._channels.remove(channel)
        last = self._serving.pop(channel, None)
        counts = [metric for metric in last or () if metric.type != "gauge"]
        self._counted_by_the_dead = list(Merged([self._counted_by_the_dead, counts]).collect())
        while process.is_alive():
            await asyncio.sleep(0.01)
        self._memory.forget(place)
        if last is not None and not self._endings:
            log.error("worker_died", pid=process.pid, exit_code=process.exitcode, note="another takes its place")
            await self._replace(place)

    async def _replace(self, place: int) -> None:
        while not self._endings:
            try:
                async with self._changing:
                    await self._start_worker(place)
                return
            except Exception as error:
                log.error("worker_not_started", exception=type(error).__name__, note="it is tried again")
                await asyncio.sleep(_RESTART_PAUSE)

    async def _ask(self, question: str, *arguments: Any) -> list[Any]:
        """A worker that is too busy to answer is left out, or its last metrics are used."""
        answers = []

        async def ask(channel: Channel) -> None:
            with contextlib.suppress(Gone, TimeoutError):
                async with asyncio.timeout(_ANSWER_PATIENCE):
                    answers.append(await channel.call("answer", question, *arguments))
                if question == "metrics" and channel in self._serving:
                    self._serving[channel] = answers[-1]

        await asyncio.gather(*map(ask, self._serving))
        return [self._counted_by_the_dead, *self._serving.values()] if question == "metrics" else answers
