"""Runs the relay as a process: its port, its signals, and one worker or a supervisor of several."""

import asyncio
import contextlib
import resource
import signal
from collections.abc import Callable
from typing import Protocol

import uvloop

from relay import compiled
from relay.config import Config, ConfigError
from relay.server.port import Port
from relay.server.worker import Worker
from relay.telemetry.logs import log
lazy from relay.server.supervisor import Supervisor


class Service(Protocol):
    """A Worker, or a Supervisor, which passes each call on to its workers."""

    async def start(self) -> str:
        """Returns the ledger's name, once requests are served."""

    async def apply(self, config: Config) -> None:
        """Raises ConfigError if it is refused."""

    def note_reload(self, applied: bool) -> None: ...

    def stop(self) -> None:
        """Refuses new requests, and gives the open ones `drain_timeout`."""

    def hurry(self) -> None:
        """Ends the wait that `stop` began."""

    def leave(self) -> None:
        """Takes no more connections, since another process does, and serves those that it has to their end."""

    async def finish(self) -> None:
        """Returns when it has been told to stop or leave, and has done so."""


def run(read_config: Callable[[], Config], host: str, port: int, *, workers: int = 1, replace: bool = False) -> None:
    config = read_config()
    _raise_file_limit()
    log.start()
    try:
        with contextlib.closing(Port(host, port, replace=replace)) as taken:
            if workers == 1:
                uvloop.run(_Process(lambda: Worker(config, taken), taken, read_config).run())
            else:
                # The standard loop, because uvloop's cannot be left behind by a fork.
                asyncio.run(_Process(lambda: Supervisor(config, taken, workers), taken, read_config).run())
    finally:
        log.flush()


class _Process:
    def __init__(self, make_service: Callable[[], Service], port: Port, read_config: Callable[[], Config]) -> None:
        self._make_service, self._port, self._read_config = make_service, port, read_config
        self._reload_asked = asyncio.Event()
        self._stopping = False

    async def run(self) -> None:
        service, loop = self._make_service(), asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._on_stop, service)
        loop.add_signal_handler(signal.SIGHUP, self._reload_asked.set)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGHUP})  # relay/__main__.py has kept it waiting
        ledger = await service.start()
        if not self._stopping:
            self._port.claim()
        urls = {"base_url": f"{self._port.url}/v1", "status_page": f"{self._port.url}/relay/"}
        log.info("listening", **urls, ledger=ledger, compiled=compiled.is_in_use())
        chores = [asyncio.create_task(self._reload(service)), asyncio.create_task(self._make_way(service))]
        await service.finish()
        for chore in chores:
            chore.cancel()
        loop.remove_signal_handler(signal.SIGHUP)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        log.info("stopped")

    def _on_stop(self, service: Service) -> None:
        if self._stopping:
            service.hurry()
        else:
            self._stopping = True
            service.stop()

    async def _reload(self, service: Service) -> None:
        while await self._reload_asked.wait():
            self._reload_asked.clear()
            try:
                await service.apply(await asyncio.to_thread(self._read_config))  # 10,000 clients take seconds
            except Exception as error:  # whatever it is, the next reload must still be tried
                service.note_reload(False)
                cause = str(error) if isinstance(error, ConfigError) else type(error).__name__
                log.error("config_refused", cause=cause, note="the old configuration stays in force")
            else:
                service.note_reload(True)
                log.info("config_reloaded")

    async def _make_way(self, service: Service) -> None:
        await self._port.handed_over()
        log.info("replaced", note="another relay has the port; open requests are served to their end")
        service.leave()


def _raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, 2**16, 10240):  # macOS refuses its own hard limit
        with contextlib.suppress(ValueError, OSError):
            if not 0 <= wanted < soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return
