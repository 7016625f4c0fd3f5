"""Serves requests on one core, from its start to its last row."""

import asyncio
import sys
import time
from math import inf

from relay.app import App
from relay.config import Config
from relay.core.verdict import SHUTDOWN
from relay.gateway import Gateway
from relay.gateway.workers import Workers
from relay.server import memory
from relay.server.port import Port
from relay.telemetry.logs import log
from relay.transports.uvicorn_adapter import Clients

_SWEEP_PERIOD = 0.5
_DRAIN_PERIOD = 0.02
_LEDGER_PATIENCE = 4


class Worker:
    """The methods are explained in `relay.server.Service`."""

    def __init__(self, config: Config, port: Port, workers: Workers | None = None) -> None:
        self._port = port
        self._gateway = Gateway(config, port.host, workers)
        self._clients = Clients(App(self._gateway))
        self._ending = asyncio.Event()
        self._deadline = inf  # of the open requests

    async def start(self) -> str:
        gateway = self._gateway
        gateway.writer.start()
        gateway.quotas.spending.start()
        memory.tune()
        sys.setswitchinterval(0.001)  # how long the ledger's thread can keep a token waiting
        try:
            await self._clients.start(self._port.listener.dup())
        except OSError as error:  # another process bound the port at the same moment, and listened first
            raise self._port.refusal(error) from None
        return gateway.database.name

    async def apply(self, config: Config) -> None:
        self._gateway.apply(config)

    def note_reload(self, applied: bool) -> None:
        self._gateway.metrics.note_reload(applied=applied)

    def stop(self) -> None:
        admission = self._gateway.admission
        if not admission.draining:
            admission.draining = True
            log.info("draining", open_requests=len(admission.open))
            self._deadline = time.monotonic() + self._gateway.config.drain_timeout
            self._ending.set()

    def hurry(self) -> None:
        self._deadline = 0

    def leave(self) -> None:
        self._clients.stop_accepting()
        self._port.close()
        self._ending.set()

    async def finish(self) -> None:
        gateway = self._gateway
        upkeep = [asyncio.create_task(each) for each in (self._sweep(), memory.keep_giving_back())]
        await self._ending.wait()
        self._clients.stop_keeping_alive()
        await self._see_clients_off()
        await self._drain()
        await self._clients.close()
        for task in upkeep:
            task.cancel()
        await gateway.pool.close()
        gateway.request_log.flush()
        gateway.writer.stop(_LEDGER_PATIENCE)
        if gateway.spans:
            gateway.spans.close()

    async def _see_clients_off(self) -> None:
        """Closing an idle connection could cross with its next request, so the client gets time to send that."""
        admission, busy_at = self._gateway.admission, time.monotonic()
        while not admission.draining:
            await asyncio.sleep(_DRAIN_PERIOD)
            if self._is_busy():
                busy_at = time.monotonic()
            elif not self._clients.count or time.monotonic() - busy_at > self._gateway.config.drain_timeout:
                admission.draining = True

    async def _drain(self) -> None:
        admission = self._gateway.admission
        while self._is_busy() and time.monotonic() < self._deadline:
            await asyncio.sleep(_DRAIN_PERIOD)
        for request in list(admission.open):
            request.interrupt(SHUTDOWN)
        while admission.open:
            await asyncio.sleep(_DRAIN_PERIOD)

    def _is_busy(self) -> bool:
        return bool(self._gateway.admission.open) or self._clients.have_unsent_bytes()

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_PERIOD)
            config = self._gateway.config
            self._clients.sweep(config.limits.request_timeout, config.policy.idle_timeout)
