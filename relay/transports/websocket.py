"""Responses over WebSocket: a series of turns, each sent upstream as a streamed POST."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable

from starlette.types import Receive, Scope, Send

from relay.accounting.record import Record
from relay.core.limits import REQUEST_BYTES
from relay.core.verdict import Outcome, Rejection, Verdict
from relay.dialects import RESPONSES
from relay.dialects.responses.witness import ResponsesWitness, blank_response
from relay.exchange.client import Client, Failed
from relay.exchange.driver import Exchange
from relay.exchange.failures import failure
from relay.exchange.turn import Turn, read_object
from relay.gateway import Gateway
from relay.gateway.load import Ticket
from relay.transports.body import too_large
from relay.transports.socket_context import Context, Conversation
from relay.transports.visit import ClientLeft, identify, visit
from relay.upstream.connection import Headers
from relay.upstream.headers import Caller
from relay.wire import jsonx, sse
from relay.wire.jsonx import Json

PATH = "/v1/responses"
_MOST_TURNS = 32  # running or waiting, on one socket
_MOST_UNSENT = 2**17
_WARMED_UP = Verdict(Outcome.COMPLETED, "warm_up")


async def serve(gateway: Gateway, scope: Scope, receive: Receive, send: Send) -> None:
    await receive()
    caller, record = Caller(scope["headers"]), Record(RESPONSES.name, "websocket", PATH)
    id_header = (b"x-relay-request-id", record.id.encode())
    try:
        identify(gateway, caller, record)
        if scope["path"] != PATH:
            raise Rejection(426, "websocket_not_supported", f"Only {PATH} is served over WebSocket. Use HTTP.")
        gateway.load.require_room_for_a_socket()
    except Rejection as rejection:
        failed = failure(RESPONSES, rejection.verdict, record.id)
        record.http_status = failed.status
        gateway.books.close(record, rejection.verdict)
        await send(
            {"type": "websocket.http.response.start", "status": failed.status, "headers": [*failed.headers, id_header]}
        )
        await send({"type": "websocket.http.response.body", "body": failed.body})
        return
    caller.replace(b"content-type", b"application/json")
    caller.replace(b"accept", b"text/event-stream")
    await send({"type": "websocket.accept", "headers": [id_header]})
    gateway.load.sockets += 1
    try:
        await _Socket(gateway, caller, scope["query_string"], send).run(receive)
    finally:
        gateway.load.sockets -= 1


class _Outbox:
    """Messages wait here for the socket's one writer."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._messages: deque[str | None] = deque()
        self._size = 0
        self._has_messages, self.has_room = asyncio.Event(), asyncio.Event()
        self.has_room.set()

    def put(self, message: bytes | None) -> None:
        """None closes the socket, with a code that no client takes for success."""
        text = None if message is None else message.decode(errors="replace")
        self._messages.append(text)
        self._size += len(text or "")
        self._has_messages.set()
        if self._size > _MOST_UNSENT:
            self.has_room.clear()

    async def run(self) -> None:
        with contextlib.suppress(OSError, RuntimeError):  # the client has gone, as the reader will find
            while await self._has_messages.wait():
                while self._messages:
                    if (text := self._messages.popleft()) is None:
                        await self._send({"type": "websocket.close", "code": 1011})
                        return
                    await self._send({"type": "websocket.send", "text": text})
                    self._size -= len(text)
                self._has_messages.clear()
                self.has_room.set()
        self.has_room.set()


class _TurnClient(Client):
    status = 101

    def __init__(self, outbox: _Outbox) -> None:
        self._outbox = outbox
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
        for frame in frames:
            data = sse.fields(frame)[1]
            if data and data.lstrip()[:1] == b"{":  # not a comment, nor [DONE]
                self.last_frame = frame
                self._put(data)
        return self._outbox.has_room.is_set()

    def show_life(self, no_op: bytes | None) -> None:
        if no_op and self._outbox.has_room.is_set():  # otherwise the server's pings do
            self.write([no_op])

    async def drain(self) -> None:
        await self._outbox.has_room.wait()

    def fail(self, failed: Failed) -> None:
        error: Json = {"type": "error", "status": failed.status, "error": failed.error}
        if waits := {
            name.decode(): value.decode("latin-1") for name, value in failed.headers if name == b"retry-after"
        }:
            error["headers"] = waits
        self._put(jsonx.dumps(error))

    def abort(self) -> None:
        self._outbox.put(None)

    def _put(self, data: bytes) -> None:
        if self.lane is not None:
            data = jsonx.dumps(jsonx.loads_exact(data) | {"stream_id": self.lane})
        self._outbox.put(data)


class _Socket:
    def __init__(self, gateway: Gateway, caller: Caller, query: bytes, send: Send) -> None:
        self._gateway, self._caller, self._query = gateway, caller, query
        self._outbox = _Outbox(send)
        self._context = Context(gateway.load)
        self._turns: dict[asyncio.Task[None], tuple[_TurnClient, int]] = {}

    async def run(self, receive: Receive) -> None:
        writer = asyncio.create_task(self._outbox.run())
        try:
            while (message := await receive())["type"] == "websocket.receive":
                self._begin((message.pop("text", None) or "").encode() or message.pop("bytes", None) or b"")
                await asyncio.sleep(0)  # the turn now knows its lane, or has been refused
                if len(self._turns) > _MOST_TURNS or not self._turns:
                    await self._outbox.has_room.wait()  # a client that does not read cannot pile up refusals
        finally:
            for client, _ in self._turns.values():
                client.leave()
            writer.cancel()
            await asyncio.wait([writer, *self._turns])
            self._context.clear()

    def _begin(self, message: bytes) -> None:
        record, client = Record(RESPONSES.name, "websocket", PATH), _TurnClient(self._outbox)
        earlier, box = dict(self._turns), [message]

        async def serve(ticket: Ticket) -> Verdict:
            ticket.hold(len(box[0]))
            self._check(box[0], client, earlier)
            if before := [task for task, (other, _) in earlier.items() if other.lane == client.lane]:
                await asyncio.wait(before)
            earlier.clear()
            if client.gone:
                raise ClientLeft
            return await self._turn(ticket, record, client, box)

        task = asyncio.create_task(visit(self._gateway, self._caller, record, RESPONSES, client, serve))
        self._turns[task] = (client, len(message))
        task.add_done_callback(self._turns.pop)

    def _check(
        self, message: bytes, client: _TurnClient, earlier: dict[asyncio.Task[None], tuple[_TurnClient, int]]
    ) -> None:
        if len(message) > REQUEST_BYTES:
            raise too_large()
        event = read_object(message)
        client.lane = jsonx.string(event.get("stream_id"))[:256] or None
        if event.get("type") != "response.create":
            kind = self._caller.masker(self._gateway.masker).text(jsonx.string(event.get("type"))[:1024])[:64]
            raise Rejection(400, "unsupported_event", f"The relay takes only response.create events, not {kind!r}.")
        if len(earlier) >= _MOST_TURNS or len(message) + sum(size for _, size in earlier.values()) > REQUEST_BYTES:
            raise Rejection(429, "too_many_turns", "This socket has too many unfinished turns. Wait for one to end.")

    async def _turn(self, ticket: Ticket, record: Record, client: _TurnClient, box: list[bytes]) -> Verdict:
        gateway = self._gateway
        turn, conversation, generates, stored = self._prepare(box.pop(), record)
        if generates:
            gateway.books.open(record)
            exchange = Exchange(gateway, ticket, record, turn, client)
            verdict = await exchange.run()
            if not verdict.answered:
                return verdict
            assert isinstance(exchange.delivery.witness, ResponsesWitness)
            response = RESPONSES.fold([*exchange.delivery.witness.finished, client.last_frame])
        else:
            verdict = _WARMED_UP
            response = blank_response(f"resp_{record.id}", turn.model) | {
                "status": "completed",
                "created_at": int(time.time()),
            }
            client.write(RESPONSES.unfold(response))
        self._context.remember(client.lane, conversation, response, stored=stored)
        return verdict

    def _prepare(self, message: bytes, record: Record) -> tuple[Turn, Conversation, bool, bool]:
        gateway, request = self._gateway, read_object(message, exact=True)
        generates = request.get("generate") is not False
        for socket_only in ("type", "generate", "stream_id"):
            request.pop(socket_only, None)
        conversation = self._context.expand(request)
        body = jsonx.dumps(request | {"stream": True})
        if len(body) > REQUEST_BYTES:
            raise too_large()
        masker = self._caller.masker(gateway.masker)
        turn = Turn(RESPONSES, body, self._query, self._caller, masker, gateway.routing, record)
        return turn, conversation, generates, request.get("store") is not False
