"""uvicorn's server, without its own handling of signals and shutdown."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator

import uvicorn
from starlette.types import ASGIApp

from relay.core.limits import MIB, REQUEST_BYTES
from relay.transports.uvicorn_adapter import ClientConnection, SocketConnection, Sweeper

_IDLE_CONNECTION_SECONDS = 120  # longer than the SDKs' pools and most load balancers keep theirs


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn's own shutdown cancels open requests, which would lose their endings and their rows


class Clients:
    """All client connections, and the server that accepts them."""

    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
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
        self._server = _Server(config)
        self._connections = self._server.server_state.connections
        self._sweeper = Sweeper()

    @property
    def count(self) -> int:
        return len(self._connections)

    async def start(self, listener: socket.socket) -> None:
        self._serving = asyncio.create_task(self._server.serve([listener]))
        while not self._server.started:
            await asyncio.sleep(0)
            if self._serving.done():
                self._serving.result()

    def sweep(self, request_timeout: float, idle_timeout: float) -> None:
        self._sweeper.sweep(self._connections, request_timeout, idle_timeout)

    def have_unsent_bytes(self) -> bool:
        return any(each.transport.get_write_buffer_size() for each in self._connections)

    def stop_accepting(self) -> None:
        for server in self._server.servers:
            server.close()

    def stop_keeping_alive(self) -> None:
        """The next response on each connection says that it is the last."""
        self._server.server_state.lame_duck = True
        for connection in self._connections:
            connection.retire(within=0)

    async def close(self) -> None:
        self._server.should_exit = True
        await self._serving
