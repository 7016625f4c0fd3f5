"""Runs the relay as a process: listening, signals, reloading and draining."""

import asyncio
import contextlib
import gc
import resource
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator

import uvicorn
import uvloop

from relay.app import App
from relay.config import Config, ConfigError
from relay.core.limits import MIB, REQUEST_BYTES
from relay.core.verdict import SHUTDOWN
from relay.gateway import Gateway
from relay.telemetry.logs import log
from relay.transports.uvicorn_adapter import ClientConnection, SocketConnection, Sweeper

_SWEEP_PERIOD = 0.5
_IDLE_CONNECTION_SECONDS = 120  # longer than the SDKs' pools and most admission balancers keep theirs
_LEDGER_PATIENCE = 4


def run(read_config: Callable[[], Config], host: str, port: int) -> None:
    config = read_config()
    _raise_file_limit()
    log.start()
    try:
        uvloop.run(_Process(read_config, host, port).serve(config))
    finally:
        log.flush()


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn's own shutdown cancels open requests, which would lose their endings and their rows


class _Process:
    def __init__(self, read_config: Callable[[], Config], host: str, port: int) -> None:
        self._read_config, self._host, self._port = read_config, host, port
        self._stop = asyncio.Event()
        self._drain_until = 0.0

    async def serve(self, config: Config) -> None:
        gateway = self._gateway = Gateway(config, self._host)
        try:
            with _bind(self._host, self._port) as listener:
                gateway.writer.start()
                gateway.quotas.spending.start()
                await self._serve_on(listener)
        finally:
            await gateway.pool.close()

    async def _serve_on(self, listener: socket.socket) -> None:
        gateway, loop = self._gateway, asyncio.get_running_loop()
        server = self._server = _Server(_uvicorn_config(App(gateway)))
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._on_stop)
        loop.add_signal_handler(signal.SIGHUP, self._reload)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGHUP})
        _tune_interpreter()
        serving, sweeping = asyncio.create_task(server.serve([listener])), asyncio.create_task(self._sweep())
        serving.add_done_callback(lambda _: self._stop.set())
        while not (server.started or serving.done()):
            await asyncio.sleep(0)
        host, port = listener.getsockname()[:2]
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        log.info("listening", base_url=f"{address}/v1", status_page=f"{address}/relay/", ledger=gateway.database.name)
        await self._stop.wait()
        await self._drain()
        server.should_exit = True
        await serving
        sweeping.cancel()
        gateway.request_log.flush()
        gateway.writer.stop(_LEDGER_PATIENCE)
        log.info("stopped")

    def _on_stop(self) -> None:
        """A second signal ends the wait."""
        self._drain_until = 0 if self._stop.is_set() else time.monotonic() + self._gateway.config.drain_timeout
        self._stop.set()

    async def _drain(self) -> None:
        admission = self._gateway.admission
        admission.draining = True
        log.info("draining", open_requests=len(admission.open))
        while (admission.open or self._has_unsent_bytes()) and time.monotonic() < self._drain_until:
            await asyncio.sleep(0.02)
        for ticket in list(admission.open):
            ticket.interrupt(SHUTDOWN)
        while admission.open:
            await asyncio.sleep(0.02)

    def _has_unsent_bytes(self) -> bool:
        return any(each.transport.get_write_buffer_size() for each in self._server.server_state.connections)

    def _reload(self) -> None:
        gateway = self._gateway
        try:
            gateway.apply(self._read_config())
        except ConfigError as error:
            gateway.metrics.note_reload(applied=False)
            log.error("config_refused", cause=str(error), note="the old configuration stays in force")
        else:
            gateway.metrics.note_reload(applied=True)
            log.info("config_reloaded")

    async def _sweep(self) -> None:
        sweeper = Sweeper()
        while True:
            await asyncio.sleep(_SWEEP_PERIOD)
            config = self._gateway.config
            sweeper.sweep(
                self._server.server_state.connections, config.limits.request_timeout, config.policy.idle_timeout
            )


def _uvicorn_config(app: App) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=ClientConnection,
        ws=SocketConnection,
        ws_max_size=REQUEST_BYTES + MIB,  # just past the limit, a client gets an error event and keeps its socket
        ws_per_message_deflate=False,
        ws_ping_timeout=None,
        interface="asgi3",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        backlog=4096,
        timeout_keep_alive=_IDLE_CONNECTION_SECONDS,
        timeout_graceful_shutdown=1,
    )


def _bind(host: str, port: int) -> socket.socket:
    """Bound but not listening, so that a connection succeeds only once it can be served."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise ConfigError(
            f"cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port"
        ) from None
    return listener


def _raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, 2**16, 10240):  # macOS refuses its own hard limit
        with contextlib.suppress(ValueError, OSError):
            if not 0 <= wanted < soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return


def _tune_interpreter() -> None:
    gc.collect()
    gc.freeze()  # what start-up made is never garbage, so the collector need not walk it
    gc.set_threshold(20_000, 20, 100)
    sys.setswitchinterval(0.001)  # how long the ledger's thread can keep a token waiting
