"""An HTTP client and an upstream that cost next to nothing: bare protocols that write pre-built bytes."""

import asyncio
import contextlib
import resource
from dataclasses import dataclass, field
from functools import cached_property

import httptools
from websockets.frames import Opcode
from websockets.protocol import Protocol, Side
from websockets.utils import accept_key

LAST_CHUNK = b"0\r\n\r\n"
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def allow_most_files():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return most


def _message(first_line, body, headers):
    headers = {"content-type": "application/json", "content-length": len(body), **(headers or {})}
    return "\r\n".join([first_line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]).encode() + body


def http_request(path, body=b"", headers=None, method="POST"):
    return _message(f"{method} {path} HTTP/1.1", body, {"host": "127.0.0.1", **(headers or {})})


def http_reply(body, status=200, headers=None):
    return _message(f"HTTP/1.1 {status} Status", body, headers)


def chunks(frames):
    return b"".join(b"%x\r\n%b\r\n" % (len(frame), frame) for frame in frames)


def stream_reply(frames):
    return STREAM_HEAD + chunks(frames) + LAST_CHUNK


@dataclass
class Message:
    """A request or a response, as far as it has come."""

    path: str = ""
    status: int = 0
    headers: dict = field(default_factory=dict)
    pieces: list = field(default_factory=list)
    complete: bool = False

    @cached_property
    def body(self):
        return b"".join(self.pieces)


class _Peer(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.message = transport, Message()
        self._parser = self._parser_type(self)

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_header(self, name, value):
        self.message.headers[name.decode().lower()] = value.decode("latin-1")

    def on_body(self, piece):
        self.message.pieces.append(piece)


class Client(_Peer):
    _parser_type = httptools.HttpResponseParser
    _ended = _on_piece = None

    @classmethod
    async def to(cls, port):
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port))[1]

    def ask(self, request, on_piece=None):
        """A future of the response, which is not `complete` if the connection ended first."""
        self.message, self._on_piece = Message(), on_piece
        self._ended = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._ended

    def on_headers_complete(self):
        self.message.status = self._parser.get_status_code()

    def on_body(self, piece):
        self.message.pieces.append(piece)
        if self._on_piece:
            self._on_piece()

    def on_message_complete(self):
        self.message.complete = True
        self._end()

    def connection_lost(self, error):
        self._end()

    def _end(self):
        if self._ended and not self._ended.done():
            self._ended.set_result(self.message)


class _Served(_Peer):
    _parser_type = httptools.HttpRequestParser

    def __init__(self, upstream):
        self._upstream, self._socket = upstream, None

    def data_received(self, data):
        if self._socket is None:
            with contextlib.suppress(httptools.HttpParserUpgrade):
                super().data_received(data)
            return
        self._socket.receive_data(data)
        for frame in self._socket.events_received():
            if frame.opcode is Opcode.TEXT:
                self._upstream.answer(Message(self._path, pieces=[frame.data]), self.transport)
        self.transport.write(b"".join(self._socket.data_to_send()))

    def on_url(self, url):
        self.message.path += url.decode()

    def on_message_complete(self):
        request, self.message = self.message, Message()
        if key := request.headers.get("sec-websocket-key"):
            self._socket, self._path = Protocol(Side.SERVER, max_size=None), request.path
            accepted = {"connection": "upgrade", "upgrade": "websocket", "sec-websocket-accept": accept_key(key)}
            self.transport.write(http_reply(b"", 101, accepted))
        else:
            self._upstream.answer(request, self.transport)


class Upstream:
    """Calls `answer(request, transport)`, also for a WebSocket's messages. One server plays many upstreams, told apart
    by the start of the path.
    """

    def __init__(self, answer=None):
        self.answer = answer

    @contextlib.asynccontextmanager
    async def serving(self, port=0, tls=None):
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: _Served(self), "127.0.0.1", port, ssl=tls, backlog=4096)
        self._url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield self
        finally:
            server.close()

    def settings(self, name="a", **others):
        return {"base_url": f"{self._url}/{name}/v1", **others}

    @staticmethod
    def name_in(request):
        return request.path.split("/")[1]
