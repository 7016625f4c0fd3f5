"""One request and its response on a pooled connection.

aiohttp resolves, dials, tunnels, verifies and pools. Its session and stream layers are left out: each read goes from
the socket through httptools straight to a listener, with no task to wake between a token's arrival and its write.
Nothing else sits in between, so no cookie is kept, no redirect is followed, and no byte that arrived before a break
is lost to it.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from enum import Enum, auto

import httptools
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection as Lease

Headers = list[tuple[bytes, bytes]]

_MOST_HEAD_BYTES = 2**18
_MOST_UNREAD_BYTES = 2**17
_MOST_IDLE = 256
_WAIT_FOR_BODY_END = 1.0


class End(Enum):
    WHOLE = auto()
    BROKEN = auto()


class Wire(ResponseHandler):
    """Behaves as aiohttp's own protocol, which a proxy tunnel needs, until it carries a `Response`."""

    response: "Response | None" = None
    uses = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        # While we are paused, the TLS layer would read on, and throw away what it had read if the connection closed.
        if limit_reading_ahead := getattr(transport, "set_read_buffer_limits", None):
            limit_reading_ahead(high=1, low=0)

    def data_received(self, data: bytes) -> None:
        if self.response is not None:
            self.response.on_data(data)
        elif self.uses:
            self.abort()  # nothing was asked
        else:
            super().data_received(data)

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        if self.response is not None:
            self.response.on_closed(cleanly=exc is None)

    async def drain(self) -> None:
        with contextlib.suppress(ConnectionError):  # the response, or its absence, tells
            await self._drain_helper()


class Response:
    def __init__(self, lease: Lease, *, bodiless: bool) -> None:
        wire = lease.protocol
        assert isinstance(wire, Wire)
        self._lease, self._wire = lease, wire
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append  # called by the parser
        self._unread = 0
        self._paused = False
        self._bodiless = bodiless
        self._reusable = False
        self._listener: Callable[[bytes], bool] | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._closing: asyncio.TimerHandle | None = None
        self._sent = False
        self.status = 0
        self.headers: Headers = []
        self.end: End | None = None
        self.reused = wire.uses > 0
        self.heard = False  # any byte has come back
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        wire.uses += 1
        wire.response = self

    # The request

    def send(self, head: bytes, body: bytes) -> None:
        if self._write(head, body):
            self._sent = True

    async def upload(self, head: bytes, body: AsyncIterator[bytes], patience: float, *, chunked: bool) -> None:
        """Stops early if the upstream answers, or hangs up, before it has the whole body."""
        self._write(head)
        async for data in body:
            if self.status >= 300 or not self._write(*((b"%x\r\n" % len(data), data, b"\r\n") if chunked else (data,))):
                return
            async with asyncio.timeout(patience):
                await self._wire.drain()
        self._sent = self._write(b"0\r\n\r\n" if chunked else b"")

    def _write(self, *parts: bytes) -> bool:
        transport = self._wire.transport
        if transport is None or transport.is_closing():
            self.end = self.end or End.BROKEN
            return False
        transport.writelines(parts)
        return True

    # The response

    def header(self, name: bytes) -> bytes | None:
        for key, value in self.headers:
            if key == name:
                return value
        return None

    def take(self) -> bytes:
        """The body bytes that have arrived and not been taken."""
        data = b"".join(self._pieces)
        self._pieces.clear()
        self._unread = 0
        return data

    def wait(self, listener: Callable[[bytes], bool] | None = None) -> asyncio.Future[None]:
        """Done at the next read, the end or `wake`. A listener is given each read instead, until it returns False."""
        self._listener = listener
        self._waiter = waiter = self._wire._loop.create_future()
        if self._paused and self._wire.transport:
            self._paused = False
            self._wire.transport.resume_reading()
        return waiter

    def wake(self, error: Exception | None = None) -> None:
        waiter, self._waiter, self._listener = self._waiter, None, None
        if waiter is not None and not waiter.done():
            waiter.set_exception(error) if error else waiter.set_result(None)

    def close(self, *, wait_for_end: bool = False) -> None:
        """Returns the connection to the pool, or drops it so that the provider stops generating.

        After a terminal the body's end is usually a moment away, and waiting for it saves the connection.
        """
        self._listener = self._waiter = None
        if self._wire.response is not self:
            return
        if wait_for_end and self.end is None and self._closing is None and not self._paused:
            self._closing = self._wire._loop.call_later(_WAIT_FOR_BODY_END, self.close)
            return
        if self._closing:
            self._closing.cancel()
        self._wire.response = self._parser = None
        reusable = self.end is End.WHOLE and self._reusable and self._sent and _has_room_to_idle(self._lease)
        if reusable and (transport := self._wire.transport):
            if self._paused:
                transport.resume_reading()
            self._lease.release()
        else:
            self._wire.abort()
            self._lease.close()

    # Called by the connection and the parser

    def on_data(self, data: bytes) -> None:
        self.heard = True
        try:
            if self.end is None and self._parser is not None:
                self._parser.feed_data(data)
            else:
                self._reusable = False
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.end, self._reusable = self.end or End.BROKEN, False
        if (listener := self._listener) is not None:
            try:
                pieces = self._pieces
                data = pieces.pop() if len(pieces) == 1 else self.take()
                if not listener(data) or self.end:
                    self.wake()
                elif len(data) > _MOST_UNREAD_BYTES:  # the loop would read on, and let other streams wait
                    self._pause()
                    self.wake()
            except Exception as error:
                self.wake(error)
            return
        self._unread += len(data)
        if not self.status and self._unread > _MOST_HEAD_BYTES:
            self.end = End.BROKEN
        if self._closing and (self.end or self._unread > _MOST_UNREAD_BYTES):
            self.close()
        elif self.status and self._unread > _MOST_UNREAD_BYTES:
            self._pause()
        self.wake()

    def _pause(self) -> None:
        if not self._paused and self._wire.transport:
            self._paused = True
            self._wire.transport.pause_reading()

    def on_closed(self, *, cleanly: bool) -> None:
        if self.end is None:
            framed = self.header(b"content-length") is not None or self.header(b"transfer-encoding") is not None
            self.end = End.WHOLE if self.status and cleanly and not framed else End.BROKEN
        self._reusable = False
        self.wake()

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # otherwise it is a trailer
            self.headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        if self.status:
            raise ValueError("a second response to one request")
        if (status := self._parser.get_status_code()) < 200:
            self.headers.clear()
            return
        self.status = status if status < 600 else 502
        if self._bodiless:
            self.end = End.WHOLE  # the parser would wait for a body, so the connection is not used again

    def on_message_complete(self) -> None:
        if self.status and self._parser is not None:
            self.end, self._reusable = End.WHOLE, self._parser.should_keep_alive()


def _has_room_to_idle(lease: Lease) -> bool:
    """aiohttp would keep every connection of a burst, and with them the burst's memory."""
    return len(lease._connector._conns.get(lease._key, ())) < _MOST_IDLE
