"""A connection to an upstream, which carries one request at a time.

Each read goes from the socket through httptools straight to a listener, with no task to wake between a token's arrival
and its write. No cookie is kept, no redirect is followed, and no byte that arrived before a break is lost to it.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Final, cast

import httptools

Headers = list[tuple[bytes, bytes]]

_MOST_HEAD_BYTES = 2**18
_LONG_READ: Final = 2**17
_WAIT_FOR_BODY_END = 1.0


class Listener(ABC):
    @abstractmethod
    def on_head(self, status: int, received: Headers) -> None: ...

    @abstractmethod
    def on_data(self, data: bytes) -> None: ...

    @abstractmethod
    def on_end(self, data: bytes, whole: bool) -> None:
        """With the body's last bytes. It may come without `on_head`."""

    @abstractmethod
    def on_bug(self, error: Exception) -> None: ...


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, on_idle: Callable[[Connection], None], on_closed: Callable[[Connection], None]) -> None:
        self._on_idle, self._on_closed = on_idle, on_closed
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append  # called by the parser
        self._parser: Any = httptools.HttpResponseParser(self)
        self._listener: Listener | None = None
        self._reader: Listener | None = None  # the listener, for as long as only more of a body can come
        self._headers: Headers = []
        self._status = self._head_bytes = 0
        self._whole: bool | None = None  # set once the response is over
        self._told_head = self._reusable = self._bodiless = self._paused = False
        self._closing: asyncio.TimerHandle | None = None
        self._writable: asyncio.Future[None] | None = None
        self.uses = 0
        self.heard = False  # any byte of this response has come

    def begin(self, listener: Listener, *, bodiless: bool = False) -> None:
        self._listener, self._bodiless, self._headers, self._whole = listener, bodiless, [], None
        self._status = self._head_bytes = 0
        self._told_head = self._reusable = self.heard = False
        self.uses += 1
        if self.transport.is_closing():
            asyncio.get_running_loop().call_soon(self.connection_lost, ConnectionError())

    def write(self, *parts: bytes) -> bool:
        if self.transport.is_closing():
            return False
        self.transport.writelines(parts)
        return True

    async def drain(self) -> None:
        if self._writable is not None:
            await self._writable

    def pause(self) -> None:
        if not (self._paused or self.transport.is_closing()):
            self._paused = True
            self.transport.pause_reading()

    def resume(self) -> None:
        if self._paused and not self.transport.is_closing():
            self._paused = False
            self.transport.resume_reading()

    def release(self, *, reuse: bool) -> None:
        """Returns it to the pool, or drops it so that the provider stops generating.

        After a terminal the body's end is usually a moment away, and waiting for it saves the connection.
        """
        self._listener = self._reader = None
        if self._closing is not None:
            self._closing.cancel()
            self._closing = None
        self.resume()
        if self.transport.is_closing():
            return
        if reuse and self._whole is None:
            self._closing = asyncio.get_running_loop().call_later(_WAIT_FOR_BODY_END, self.transport.abort)
        elif reuse and self._reusable and not self.transport.get_write_buffer_size():
            self._on_idle(self)
        else:
            self.transport.abort()

    # Called by the transport

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        # While we are paused, the TLS layer would read on, and throw away what it had read if the connection closed.
        if limit_reading_ahead := getattr(transport, "set_read_buffer_limits", None):
            limit_reading_ahead(high=1, low=0)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError, httptools.HttpParserUpgrade:
            self._whole, self._reusable, self._reader = self._whole or False, False, None
        reader, pieces = self._reader, self._pieces
        if reader is None or len(pieces) != 1 or len(data) > _LONG_READ:
            self._on_other_read(len(data))
            return
        try:
            reader.on_data(pieces.pop())
        except Exception as error:
            reader.on_bug(error)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._on_closed(self)
        self.resume_writing()
        if self._whole is None:
            framed = any(name in (b"content-length", b"transfer-encoding") for name, _ in self._headers)
            self._whole = bool(self._status) and exc is None and not framed
        self._reusable, self._parser = False, None
        self._tell()

    def pause_writing(self) -> None:
        self._writable = asyncio.get_running_loop().create_future()

    def resume_writing(self) -> None:
        writable, self._writable = self._writable, None
        if writable is not None and not writable.done():
            writable.set_result(None)

    # Called by the parser

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:  # otherwise it is a trailer
            self._headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        if self._status:
            raise ValueError("a second response to one request")
        if (status := self._parser.get_status_code()) < 200:
            self._headers.clear()
            return
        self._status = status if status < 600 else 502
        if self._bodiless:
            self._whole = True  # the parser would wait for a body, so the connection is not used again

    def on_message_complete(self) -> None:
        if self._status:
            self._whole, self._reusable, self._reader = True, self._parser.should_keep_alive(), None

    def _on_other_read(self, size: int) -> None:
        self.heard = True
        if self._listener is None:
            self._pieces.clear()
            if self._closing is None:
                self.transport.abort()  # nothing was asked
            elif self._whole is not None:
                self.release(reuse=True)
            return
        self._head_bytes += 0 if self._status else size
        if self._head_bytes > _MOST_HEAD_BYTES:
            self._whole = False
        self._tell()
        if size > _LONG_READ:
            self._let_others_read()

    def _let_others_read(self) -> None:
        if self._listener is not None and not self._paused:
            self.transport.pause_reading()  # the loop would read on, and let other streams wait
            asyncio.get_running_loop().call_soon(self._read_on)

    def _read_on(self) -> None:
        if not (self._paused or self.transport.is_closing()):
            self.transport.resume_reading()

    def _tell(self) -> None:
        if (listener := self._listener) is None:
            return
        data = b"".join(self._pieces)
        self._pieces.clear()
        try:
            if self._status and not self._told_head:
                self._told_head, self._reader = True, listener
                listener.on_head(self._status, self._headers)
            if self._listener is not listener:
                return
            if self._whole is not None:
                self._listener = self._reader = None
                listener.on_end(data, self._whole)
            elif data:
                listener.on_data(data)
        except Exception as error:
            listener.on_bug(error)
