"""An HTTP client of the relay, written to without waiting."""

from collections.abc import Callable
from typing import Final

from starlette.types import Scope, Send

from relay.exchange.client import ClientWriter, ErrorResponse
from relay.gateway.admission import Admission
from relay.transports.uvicorn_adapter import Response
from relay.upstream.connection import Headers
from relay.wire import sse

_STREAM_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]
_COPIED_BELOW: Final = 2**14


class HttpClient(ClientWriter):
    takes_done = True
    _is_chunking = False  # the head has gone, and the body is not over

    def __init__(self, scope: Scope, send: Send, request_id: str, admission: Admission) -> None:
        self.response = response = Response(scope, send)
        self._connection, self._admission = response.connection, admission
        self._write = response.connection.transport.write
        self._id_header = (b"x-relay-request-id", request_id.encode())

    def drop_if_idle_for(self, seconds: float) -> None:
        self._connection.patience = seconds

    def watch(self, on_lost: Callable[[], None] | None) -> None:
        if not self.response.is_over:
            self._connection.watch(on_lost)

    def start(self, status: int, headers: Headers, *, has_length: bool = False) -> None:
        self.response.begin(status, [*headers, self._id_header], has_length=has_length, close=status == 408)
        self.status, self.started = status, True

    def start_stream(self, headers: Headers) -> None:
        if not self.started:
            if dict(headers).get(b"content-type", b"").find(b"event-stream") < 0:
                headers = [pair for pair in headers if pair[0] not in (b"content-type", b"cache-control")]
                headers += _STREAM_HEADERS
            self.start(200, [*headers, (b"x-accel-buffering", b"no")])

    def write(self, data: bytes, last: bool = False) -> bool:
        connection = self._connection
        if self._is_chunking and not (last or connection.lost) and 0 < len(data) < _COPIED_BELOW:
            try:
                self._write(b"%x\r\n%b\r\n" % (len(data), data))
            except RuntimeError:  # it is closing, and the connection is about to say so
                return True
        else:
            self.response.write(data, last)
            self._is_chunking = self.response.is_chunked and not self.response.is_over
        if connection.is_congested:
            connection.count_backlog(self._admission, len(data))
            return False
        return True

    def send_keepalive(self, no_op: bytes | None) -> None:
        self.start_stream([])
        if not self._connection.is_congested:
            self.write(no_op or sse.COMMENT)

    def when_drained(self, callback: Callable[[], None]) -> None:
        self._connection.on_drained = callback

    def answer(self, status: int, headers: Headers, document: bytes) -> None:
        self.start(status, [*headers, (b"content-length", b"%d" % len(document))], has_length=True)
        self.write(document, last=True)

    def fail(self, response: ErrorResponse) -> None:
        self.answer(response.status, response.headers, response.body)

    def abort(self) -> None:
        self._is_chunking = False
        if not self.response.is_over:
            self.response.abort()

    def finish(self) -> None:
        """Ends a body that is still open. A client that has left gets nothing."""
        if not self.response.is_over:
            self.write(b"", last=True) if self.started else self.abort()
