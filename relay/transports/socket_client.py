"""A WebSocket client of the relay, for the length of one turn."""

from collections.abc import Callable

from relay.exchange.client import ClientWriter, ErrorResponse
from relay.gateway.admission import Admission
from relay.transports.uvicorn_adapter import SocketConnection
from relay.upstream.connection import Headers
from relay.wire import jsonx, sse
from relay.wire.jsonx import Json
from relay.wire.raw_body import RawBody


class SocketClient(ClientWriter):
    def __init__(self, connection: SocketConnection, admission: Admission) -> None:
        self._connection, self._admission = connection, admission
        self._on_lost: Callable[[], None] | None = None
        self._framer = sse.Framer()
        self.stream_id: str | None = None
        self.status, self.gone = 101, False

    def leave(self) -> None:
        self.gone = True
        if self._on_lost:
            self._on_lost()

    def watch(self, on_lost: Callable[[], None] | None) -> None:
        self._on_lost = on_lost

    def start_stream(self, headers: Headers) -> None:
        self.started = True

    def write(self, data: bytes, last: bool = False) -> bool:
        payloads = (sse.fields(frame)[1] for frame in self._framer.feed(data))
        return self._send([each for each in payloads if each and each.lstrip()[:1] == b"{"])  # no comment, nor [DONE]

    def send_keepalive(self, no_op: bytes | None) -> None:
        if no_op and not self._connection.is_congested:  # otherwise the server's pings do
            self.write(no_op)

    def when_drained(self, callback: Callable[[], None]) -> None:
        earlier = self._connection.on_drained  # of a turn with another stream id

        def both() -> None:
            if earlier is not None and earlier != callback:
                earlier()
            callback()

        self._connection.on_drained = both

    def fail(self, response: ErrorResponse) -> None:
        error: Json = {"type": "error", "status": response.status, "error": response.error}
        if wait := dict(response.headers).get(b"retry-after"):
            error["headers"] = {"retry-after": wait.decode("latin-1")}
        self._send([jsonx.dumps(error)])

    def abort(self) -> None:
        self._connection.transport.close()  # with no closing frame, which a client could take for success

    def _send(self, events: list[bytes]) -> bool:
        if self.stream_id is not None:
            events = [RawBody(data).plus({"stream_id": self.stream_id}) for data in events]
        connection = self._connection
        connection.send_texts(events)
        if connection.is_congested:
            connection.count_backlog(self._admission, sum(map(len, events)))
        return not connection.is_congested
