"""An HTTP client of the relay, written to without waiting."""

from collections.abc import Callable

from starlette.types import Message, Scope, Send

from relay.exchange.client import Client, Failed
from relay.transports.uvicorn_adapter import SCOPE_KEY, ClientConnection
from relay.upstream.connection import Headers
from relay.wire import sse

_STREAM_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]


class HttpClient(Client):
    takes_done = True

    def __init__(self, scope: Scope, send: Send, request_id: str) -> None:
        self._connection: ClientConnection = scope[SCOPE_KEY]
        self._transport, self._flow = self._connection.transport, self._connection.flow
        self._send = send
        self._id_header = (b"x-relay-request-id", request_id.encode())
        self._last_body: bytes | None = None  # what `finish` has to send

    @property
    def has_whole_request(self) -> bool:
        cycle = self._connection.cycle
        return cycle.send == self._send and not cycle.more_body

    def keep_listening(self) -> None:
        """uvicorn stops reading behind a large body, and would then not see the client leave."""
        if not self._connection.pipeline:
            self._flow.resume_reading()

    def be_patient_for(self, seconds: float) -> None:
        self._connection.patience = seconds

    def watch(self, on_lost: Callable[[], None] | None) -> None:
        self._connection.watch(on_lost)

    def start(self, headers: Headers) -> None:
        if not self.started:
            if not any(name == b"content-type" and b"event-stream" in value for name, value in headers):
                headers = [pair for pair in headers if pair[0] not in (b"content-type", b"cache-control")]
                headers += _STREAM_HEADERS
            self.send_head(200, [*headers, (b"x-accel-buffering", b"no")])

    def write(self, frames: list[bytes]) -> bool:
        data = frames[0] if len(frames) == 1 else b"".join(frames)
        if not self._transport.is_closing():
            self._transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        return not self._flow.write_paused

    def show_life(self, no_op: bytes | None) -> None:
        self.start([])
        if not self._flow.write_paused:
            self.write([no_op or sse.COMMENT])

    async def drain(self) -> None:
        if self._flow.write_paused:
            await self._flow.drain()

    def answer(self, status: int, headers: Headers, document: bytes) -> None:
        self.send_head(status, [*headers, (b"content-length", b"%d" % len(document))])
        self._last_body = document

    def fail(self, failed: Failed) -> None:
        too_slow = [(b"connection", b"close")] if failed.status == 408 else []
        self.answer(failed.status, failed.headers + too_slow, failed.body)

    def abort(self) -> None:
        """What was written still arrives, and then the body breaks off."""
        self._last_body = None
        self._connection.cycle.disconnected = True
        self._transport.close()

    def send_head(self, status: int, headers: Headers) -> None:
        self._send_now({"type": "http.response.start", "status": status, "headers": [*headers, self._id_header]})
        self.status, self.started, self._last_body = status, True, b""

    async def send_body(self, data: bytes) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def finish(self) -> None:
        if self._last_body is not None:
            await self._send({"type": "http.response.body", "body": self._last_body})

    def _send_now(self, message: Message) -> None:
        """uvicorn's `send` waits only for a full buffer, and a request begins with a drained one."""
        sending = self._send(message).__await__()
        for _ in sending:
            raise RuntimeError("the connection was not ready for a response")
