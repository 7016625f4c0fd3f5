"""A WebSocket client of the relay, for the length of one turn."""

from collections.abc import Callable

from relay.exchange.client import Client, Failed
from relay.transports.uvicorn_adapter import SocketConnection
from relay.upstream.connection import Headers
from relay.wire import jsonx, sse
from relay.wire.jsonx import Json


class SocketClient(Client):
    status = 101

    def __init__(self, connection: SocketConnection) -> None:
        self._connection = connection
        self._on_lost: Callable[[], None] | None = None
        self.lane: str | None = None
        self.last_frame = b""
        self.gone = False

    def leave(self) -> None:
        self.gone = True
        if self._on_lost:
            self._on_lost()

    def watch(self, on_lost: Callable[[], None] | None) -> None:
        self._on_lost = on_lost

    def start(self, headers: Headers) -> None:
        self.started = True

    def write(self, frames: list[bytes]) -> bool:
        events = []
        for frame in frames:
            data = sse.fields(frame)[1]
            if data and data.lstrip()[:1] == b"{":  # not a comment, nor [DONE]
                self.last_frame = frame
                events.append(data)
        self._send(events)
        return self._connection.writable.is_set()

    def show_life(self, no_op: bytes | None) -> None:
        if no_op and self._connection.writable.is_set():  # otherwise the server's pings do
            self.write([no_op])

    async def drain(self) -> None:
        await self._connection.writable.wait()

    def fail(self, failed: Failed) -> None:
        error: Json = {"type": "error", "status": failed.status, "error": failed.error}
        if wait := dict(failed.headers).get(b"retry-after"):
            error["headers"] = {"retry-after": wait.decode("latin-1")}
        self._send([jsonx.dumps(error)])

    def abort(self) -> None:
        self._connection.transport.close()  # with no closing frame, which a client could take for success

    def _send(self, events: list[bytes]) -> None:
        if self.lane is not None:
            events = [jsonx.dumps(jsonx.loads_exact(data) | {"stream_id": self.lane}) for data in events]
        self._connection.send_texts(events)
