"""All that the relay needs of uvicorn's internals, for what ASGI does not tell an application or does too slowly."""

import asyncio
import contextlib
import fcntl
import io
import socket
import struct
import sys
import termios
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import httptools
import uvicorn
from starlette.types import ASGIApp, Scope, Send
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import OPEN

from relay.core.limits import MIB, REQUEST_BYTES
from relay.gateway.admission import Admission, Holding
from relay.upstream.headers import header_lines
from relay.wire.fragments import Fragmenter

SCOPE_KEY = "relay.connection"
_MOST_HEAD_BYTES = 2**18
_NEVER_AWAITED = asyncio.Event()  # one for each open stream would take 800 bytes
_LONG_READ = 2**16
_IDLE_CONNECTION_SECONDS = 120  # longer than the SDKs' pools and most load balancers keep theirs


class _Declined(Exception):
    """An offer of another protocol. Its argument is where the headers ended."""


class _Backlog(asyncio.Protocol):
    """What a client has not yet read counts as held, also after its request is over."""

    transport: asyncio.Transport
    is_congested = False
    backlog: Holding | None = None
    on_drained: Callable[[], None] | None = None
    patience: float | None = None  # the route's idle_timeout

    def count_backlog(self, admission: Admission, written: int) -> None:
        """The transport keeps all of a write until the last of it has gone."""
        self.backlog = self.backlog or Holding(admission)
        self.backlog.hold(max(written, self.transport.get_write_buffer_size()))

    def pause_writing(self) -> None:
        self.is_congested = True
        super().pause_writing()

    def resume_writing(self) -> None:
        self.is_congested = False
        super().resume_writing()
        if self.backlog is not None:
            self.backlog.hold(0)
        on_drained, self.on_drained = self.on_drained, None
        if on_drained is not None:
            on_drained()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.is_congested, self.on_drained = False, None
        if self.backlog is not None:
            self.backlog.hold(0)


class ClientConnection(_Backlog, HttpToolsProtocol):
    """Hands itself to the application, which can then write and hear of a disconnect with no task of its own."""

    on_lost: Callable[[], None] | None = None
    lost = False
    owed_since: float | None = None  # the client has yet to finish something that nobody is reading
    idle_since: float | None = None
    _head_bytes: int | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.owed_since = time.monotonic()

    def data_received(self, data: bytes | memoryview) -> None:
        while True:
            try:
                super().data_received(data)
                break
            except _Declined as declined:
                data = self._without_upgrade(data[declined.args[0] :])
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > _MOST_HEAD_BYTES:
                self.send_400_response("The request's headers are too large.")
        elif self.owed_since is None and self.cycle and self.cycle.response_complete:
            self.owed_since = time.monotonic()  # the rest of a refused body

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope[SCOPE_KEY] = self  # type: ignore[literal-required]
        self.owed_since, self._head_bytes, self.idle_since = time.monotonic(), 0, None

    def on_headers_complete(self) -> None:
        self.owed_since = self._head_bytes = None
        if not self._offers_other_protocol():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self.cycle.body or self.cycle.response_complete or self.parser.should_upgrade():
            super().on_body(body)
        else:  # most bodies come in one read, and then need not be copied twice more
            self.cycle.body = body  # type: ignore[assignment]
            self.cycle.message_event.set()

    def on_message_complete(self) -> None:
        if not self._offers_other_protocol():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.pipeline or self.flow.read_paused:
            super().on_response_complete()
        else:  # in place of a timer for each request
            self.idle_since = time.monotonic()

    def handle_websocket_upgrade(self) -> None:
        super().handle_websocket_upgrade()
        self.parser = self.scope = None  # type: ignore[assignment]  # each points back here

    def _offers_other_protocol(self) -> bool:
        """Java's client and `curl --http2` offer h2c with a request. The parser would then skip its body."""
        return self.parser.should_upgrade() and not self._should_upgrade() and self._get_upgrade() is not None

    def _unsupported_upgrade_warning(self) -> None:
        if self._get_upgrade() is None:
            self.transport.close()  # CONNECT
        else:
            raise _Declined(cast(Exception, sys.exception()).args[0])

    def _without_upgrade(self, rest: bytes | memoryview) -> bytes:
        """The request, for a new parser to read again."""
        start = b"%b %b HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
        lines = (b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self.parser = httptools.HttpRequestParser(self)
        return b"".join((start, *lines, b"\r\n", rest))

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


class Response:
    """One response on a connection, written straight to the socket: ASGI's `send` would wake a task for each token."""

    __slots__ = ("_cycle", "_head", "connection", "is_chunked", "is_over")

    def __init__(self, scope: Scope, send: Send) -> None:
        self.connection: ClientConnection = scope[SCOPE_KEY]
        self._cycle: RequestResponseCycle = send.__self__  # type: ignore[attr-defined]
        self._head = b""  # it goes with the first of the body
        self.is_chunked = self.is_over = False

    def whole_request_body(self) -> bytes | None:
        """If it has all arrived, and none has been read."""
        cycle = self._cycle
        if cycle.more_body:
            return None
        body, cycle.body, cycle.message_event = bytes(cycle.body), bytearray(), _NEVER_AWAITED
        return body

    def keep_listening(self) -> None:
        """uvicorn stops reading behind a large body, and would then not see the client leave."""
        if not self.connection.pipeline:
            self.connection.flow.resume_reading()

    def begin(self, status: int, headers: list[tuple[bytes, bytes]], *, has_length: bool, close: bool = False) -> None:
        cycle = self._cycle
        has_body = cycle.scope["method"] != "HEAD" and status not in (204, 304)
        self.is_chunked = has_body and not has_length and cycle.scope["http_version"] != "1.0"
        cycle.response_started, cycle.waiting_for_100_continue = True, False
        cycle.keep_alive &= not close
        self._head = b"%b%b%b%b\r\n" % (
            STATUS_LINE[status],
            header_lines(headers),
            b"transfer-encoding: chunked\r\n" if self.is_chunked else b"",
            b"" if cycle.keep_alive else b"connection: close\r\n",
        )

    def write(self, data: bytes, last: bool) -> None:
        cycle, transport = self._cycle, self.connection.transport
        if self.is_over or transport.is_closing():
            return
        head, self._head = self._head, b""
        if self.is_chunked:
            opening, closing = (b"%b%x\r\n" % (head, len(data)), b"\r\n") if data else (head, b"")
            transport.writelines((opening, data, closing + b"0\r\n\r\n" if last else closing))
        else:
            transport.writelines((head, b"" if cycle.scope["method"] == "HEAD" else data))
        if last:
            self.is_over = cycle.response_complete = True
            cycle.body = bytearray()  # what had come of a refused request
            self.connection.on_lost = self.connection.on_drained = None
            cycle.message_event.set()
            if not cycle.keep_alive:
                transport.close()
            cycle.on_response()

    def abort(self, *, reset: bool = False) -> None:
        """What was written still arrives, and then the body breaks off."""
        self.write(b"", False)
        transport, self._cycle.disconnected, self.is_over = self.connection.transport, True, True
        if (reset or self._cycle.scope["http_version"] == "1.0") and not transport.is_closing():  # its bodies end so
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        transport.close()


class SocketConnection(_Backlog, WebSocketsSansIOProtocol):
    """Hands itself to the application, which can then write many messages at once, and without waiting."""

    _fragmenter: Fragmenter | None = None
    _message: io.BytesIO | None = None  # the fragments so far
    _incoming: Holding | None = None
    _spoke_early = False  # before its handshake was answered, so that where its frames begin is not known
    _untaken = 0  # bytes of whole messages that wait for the application

    async def run_asgi(self) -> None:
        self.scope[SCOPE_KEY] = self  # type: ignore[literal-required]
        await super().run_asgi()

    def count_messages_in(self, admission: Admission) -> None:
        """Comes before the socket is accepted."""
        self._admission, self._incoming = admission, Holding(admission)
        if not self._spoke_early:
            self._fragmenter = Fragmenter(self.config.ws_max_size)

    def note_taken(self, message: bytes) -> None:
        self._untaken -= len(message)
        self._count_incoming()

    def data_received(self, data: bytes) -> None:
        if self._incoming is None:
            self._spoke_early = self.handshake_initiated
            super().data_received(data)
            return
        super().data_received(self._fragmenter.feed(data) if self._fragmenter else data)
        self._count_incoming()
        if self.is_congested:
            self.count_backlog(self._admission, self.backlog.held if self.backlog else 0)  # pongs
        if self._incoming.must_go and self._incoming.held > self._untaken and self.conn.state is OPEN:
            self.conn.send_close(CloseCode.TRY_AGAIN_LATER, "The relay holds as many bytes as max_held_bytes allows.")
            self.transport.write(b"".join(self.conn.data_to_send()))
            self.transport.close()
            self._message = None
            self.conn.reader.discard()
            self._count_incoming()
        elif self.is_congested and self.backlog is not None and self.backlog.must_go:
            self.transport.abort()
        elif len(data) > _LONG_READ and not (self.read_paused or self.transport.is_closing()):
            self.transport.pause_reading()  # the loop would read on, and let other streams wait
            self.loop.call_soon(self._read_on)

    def _read_on(self) -> None:
        if not (self.read_paused or self.transport.is_closing()):
            self.transport.resume_reading()

    def _count_incoming(self) -> None:
        if self._incoming is not None:
            self._incoming.hold(
                self._untaken + len(self.conn.reader.buffer) + (self._message.tell() if self._message else 0)
            )

    def handle_cont(self, event: Frame) -> None:
        message = self._message = self._message or io.BytesIO()
        message.write(event.data)
        if event.fin:
            self._untaken += message.tell()
            self.frames, self._message = [message.getvalue()], None
            self.send_receive_event_to_app()

    handle_text = handle_bytes = handle_cont  # as text, it would only have to be encoded again

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.conn.parser.close()  # it is in a cycle
        self.conn.reader.discard()
        self._message = None
        if self._incoming is not None:
            self._incoming.hold(0)
            self._incoming = None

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
            elif now - (getattr(connection, "idle_since", None) or now) > _IDLE_CONNECTION_SECONDS:
                transport.close()


def _queued_in_the_kernel(transport: asyncio.Transport) -> int:
    """A slow reader shows here long before the kernel's megabytes have drained enough to take more of ours."""
    try:
        queued: int = struct.unpack("i", fcntl.ioctl(transport.get_extra_info("socket"), termios.TIOCOUTQ, bytes(4)))[0]
    except OSError, ValueError, TypeError:  # closed meanwhile, or not Linux
        return 0
    return queued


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
