"""Client connections: what ASGI does not tell an application, and dropping clients that hold one idly."""

import asyncio
import fcntl
import struct
import sys
import termios
import time
from collections.abc import Callable, Iterable
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import OPEN

SCOPE_KEY = "relay.connection"
_MOST_HEAD_BYTES = 2**18


class ClientConnection(HttpToolsProtocol):
    """Hands itself to the application, which can then write and hear of a disconnect with no task of its own."""

    on_lost: Callable[[], None] | None = None
    patience: float | None = None  # the route's idle_timeout
    lost = False
    owed_since: float | None = None  # the client has yet to finish something that nobody is reading
    _head_bytes: int | None = None
    _declined_upgrade: int | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.owed_since = time.monotonic()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._declined_upgrade is not None:
            self._read_again_without_upgrade(data[self._declined_upgrade :])
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > _MOST_HEAD_BYTES:
                self.send_400_response("The request's headers are too large.")
        elif self.owed_since is None and self.cycle is not None and self.cycle.response_complete:
            self.owed_since = time.monotonic()  # the rest of a refused body

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope[SCOPE_KEY] = self  # type: ignore[literal-required]
        self.owed_since, self._head_bytes = time.monotonic(), 0

    def on_headers_complete(self) -> None:
        self.owed_since = self._head_bytes = None
        if not self._offers_other_protocol():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self._offers_other_protocol():
            super().on_message_complete()

    def _offers_other_protocol(self) -> bool:
        """Java's client and `curl --http2` offer h2c with a request. The parser would then skip its body."""
        return self.parser.should_upgrade() and not self._should_upgrade() and self._get_upgrade() is not None

    def _unsupported_upgrade_warning(self) -> None:
        if self._get_upgrade() is None:
            self.transport.close()  # CONNECT
        else:
            self._declined_upgrade = cast(Exception, sys.exception()).args[0]  # where the headers ended

    def _read_again_without_upgrade(self, rest: bytes) -> None:
        start = b"%b %b HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
        lines = (b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self._declined_upgrade, self.parser = None, httptools.HttpRequestParser(self)
        self.data_received(b"".join((start, *lines, b"\r\n", rest)))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.lost = True
        if self.scope:
            self.scope.pop(SCOPE_KEY, None)  # type: ignore[misc]  # or it would wait for the collector
        if self.on_lost is not None:
            self.on_lost()

    def watch(self, on_lost: Callable[[], None] | None) -> None:
        self.on_lost = on_lost
        if self.lost and on_lost:
            on_lost()


class SocketConnection(WebSocketsSansIOProtocol):
    """Hands itself to the application, which can then write many messages at once, and without waiting."""

    async def run_asgi(self) -> None:
        self.scope[SCOPE_KEY] = self  # type: ignore[literal-required]
        await super().run_asgi()

    def send_texts(self, messages: list[bytes]) -> None:
        if self.conn.state is OPEN and not self.transport.is_closing():
            texts = (data if data.isascii() else data.decode(errors="replace").encode() for data in messages)
            self.transport.write(b"".join([Frame(Opcode.TEXT, text).serialize(mask=False) for text in texts]))


class Sweeper:
    """One look at every connection now and then costs less than timers on each."""

    def __init__(self) -> None:
        self._stuck: dict[Any, tuple[int, float]] = {}

    def sweep(self, connections: Iterable[Any], request_timeout: float, idle_timeout: float) -> None:
        now = time.monotonic()
        was_stuck, self._stuck = self._stuck, {}
        for connection in list(connections):
            transport: asyncio.Transport = connection.transport
            if unsent := transport.get_write_buffer_size():
                unsent += _queued_in_the_kernel(transport)
                before, since = was_stuck.get(connection, (0, now))
                since = since if unsent == before else now
                self._stuck[connection] = (unsent, since)
                if now - since > (getattr(connection, "patience", None) or idle_timeout):
                    transport.abort()
            elif now - (getattr(connection, "owed_since", None) or now) > request_timeout:
                transport.abort()


def _queued_in_the_kernel(transport: asyncio.Transport) -> int:
    """A slow reader shows here long before the kernel's megabytes have drained enough to take more of ours."""
    try:
        queued: int = struct.unpack("i", fcntl.ioctl(transport.get_extra_info("socket"), termios.TIOCOUTQ, bytes(4)))[0]
    except (OSError, ValueError, TypeError):  # closed meanwhile, or not Linux
        return 0
    return queued
