"""A worker's side of `--workers`: it takes its orders from the supervisor, and asks the others through it."""

import asyncio
import contextlib
import signal
import socket
from typing import Any

import uvloop

from relay.config import Config, Limits
from relay.gateway.workers import Workers
from relay.server.channel import Channel, Gone
from relay.server.port import Port
from relay.server.shared import SharedAdmission, SharedMemory
from relay.server.shared_counters import SharedCounters
from relay.server.worker import Worker
from relay.telemetry.logs import log

_SUPERVISORS_TURN = 0.2
_PATIENCE = 3


class _AllWorkers(Workers):
    def __init__(self, supervisor: Channel, memory: SharedMemory, place: int) -> None:
        super().__init__()
        self._supervisor, self._memory, self._place = supervisor, memory, place

    def admission(self, limits: Limits) -> SharedAdmission:
        return SharedAdmission(limits, self._memory, self._place)

    def counters(self) -> SharedCounters:
        return SharedCounters(self._memory, self._place)

    async def ask(self, question: str, *arguments: Any) -> list[Any]:
        answers: list[Any] = await asyncio.wait_for(self._supervisor.call("ask", question, *arguments), _PATIENCE)
        return answers

    async def first(self, question: str, *arguments: Any) -> Any:
        with contextlib.suppress(Gone, TimeoutError):  # a client's request must not fail for the supervisor's sake
            return await super().first(question, *arguments)


def run(config: Config, port: Port, end: socket.socket, memory: SharedMemory, place: int) -> None:
    log.start()
    try:
        uvloop.run(_Supervised(config, port, end, memory, place).run())
    finally:
        log.flush()


class _Supervised:
    def __init__(self, config: Config, port: Port, end: socket.socket, memory: SharedMemory, place: int) -> None:
        self._config, self._port = config, port
        self._orders: dict[str, Any] = {"start": self._start}
        self._supervisor = Channel(end, self._orders)
        self._workers = _AllWorkers(self._supervisor, memory, place)
        self._started = asyncio.Event()
        self._told_to_stop = self._finished = False

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        listening = asyncio.create_task(self._supervisor.run())
        starting = asyncio.create_task(self._started.wait())
        await asyncio.wait([listening, starting], return_when=asyncio.FIRST_COMPLETED)
        if not self._started.is_set():
            return
        listening.add_done_callback(lambda _: self._end_alone())
        # A service manager may signal every process. The supervisor's order then arrives first, and stands.
        loop.add_signal_handler(signal.SIGTERM, loop.call_later, _SUPERVISORS_TURN, self._on_terminate)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        await self._worker.finish()
        self._finished = True
        with contextlib.suppress(Gone, TimeoutError):
            await self._workers.ask("metrics")  # so that the supervisor has the last counts

    async def _start(self) -> str:
        worker = self._worker = Worker(self._config, self._port, self._workers)
        ledger = await worker.start()
        self._orders |= {each.__name__: each for each in (worker.apply, worker.note_reload, worker.hurry, worker.leave)}
        self._orders |= {"stop": self._stop, "answer": self._workers.answer}
        self._started.set()
        return ledger

    def _stop(self) -> None:
        self._told_to_stop = True
        self._worker.stop()

    def _on_terminate(self) -> None:
        if not self._told_to_stop:
            self._end_alone()

    def _end_alone(self) -> None:
        """New connections are left to the other workers, or the port to the next relay."""
        if not self._finished:
            self._worker.leave()
            self._worker.stop()
