"""Responses over WebSocket: a series of turns, each with its own verdict and row."""

import asyncio
from dataclasses import dataclass, field
from functools import partial

from starlette.types import Receive, Scope, Send

from relay.accounting.record import Record
from relay.core.limits import MIB, REQUEST_BYTES
from relay.core.rejection import Rejection
from relay.core.sender import Sender
from relay.core.verdict import INTERRUPTED, Outcome, Verdict
from relay.dialects import RESPONSES
from relay.dialects.responses.encoder import ResponsesEncoder
from relay.exchange.driver import ClientLeft, Exchange
from relay.exchange.failures import HttpError, error_response
from relay.exchange.socket_attempt import Increment
from relay.exchange.socket_driver import SocketDriver
from relay.exchange.turn import IN_A_THREAD_ABOVE, Turn, read_object
from relay.exchange.turn_driver import targets_for
from relay.gateway import Gateway
from relay.gateway.admission import Holding
from relay.model.answer import Began, Ended
from relay.model.usage import Usage
from relay.transports.body import too_large
from relay.transports.handling import handle_request, identify
from relay.transports.socket_client import SocketClient
from relay.transports.socket_context import Context, Conversation, input_of
from relay.transports.uvicorn_adapter import SCOPE_KEY, SocketConnection
from relay.upstream.headers import ClientHeaders
from relay.upstream.websocket import UpstreamSocket
from relay.wire import jsonx
from relay.wire.raw_body import REMOVED, RawBody

PATH = "/v1/responses"
_MOST_TURNS = 32  # running or waiting, on one socket
_WARMED_UP = Verdict(Outcome.COMPLETED, "warm_up")
_LITE = "x-openai-internal-codex-responses-lite"  # a socket has it in each turn, where a POST has a header
_LITE_MARKER = f"ws_request_header_{_LITE.replace('-', '_')}"


async def serve(gateway: Gateway, path: str, scope: Scope, receive: Receive, send: Send) -> None:
    await receive()
    headers, record = ClientHeaders(scope["headers"]), Record(RESPONSES.name, "websocket", PATH)
    connection: SocketConnection = scope.pop(SCOPE_KEY)
    id_header = (b"x-relay-request-id", record.id.encode())
    try:
        identify(Exchange(gateway, headers, record, SocketClient(connection, gateway.admission)))
        if path != RESPONSES.path:
            raise Rejection(426, "websocket_not_supported", f"Only {PATH} is served over WebSocket. Use HTTP.")
        gateway.admission.require_room_for_a_socket()
    except Rejection as rejection:
        status, sent, body, _ = error_response(RESPONSES, rejection.verdict, record.id, HttpError(rejection.headers))
        record.http_status = status
        gateway.request_log.close(record, rejection.verdict)
        await send({"type": "websocket.http.response.start", "status": status, "headers": [*sent, id_header]})
        await send({"type": "websocket.http.response.body", "body": body})
        return
    headers = headers.plus(b"content-type", b"application/json").plus(b"accept", b"text/event-stream")
    connection.count_messages_in(gateway.admission)
    await send({"type": "websocket.accept", "headers": [id_header]})
    gateway.admission.sockets += 1
    try:
        await _Socket(gateway, headers, scope["query_string"], connection).run(receive)
    finally:
        gateway.admission.sockets -= 1


@dataclass(eq=False)
class _OpenTurn:
    exchange: Exchange
    client: SocketClient
    message: bytes  # until it has been read
    size: int
    driver: SocketDriver | None = None
    is_sorted: asyncio.Event = field(default_factory=asyncio.Event)  # its stream id is known, or it is over


@dataclass
class _Read:
    turn: Turn
    conversation: Conversation
    increment: Increment | None
    generates: bool


class _Socket:
    def __init__(self, gateway: Gateway, headers: ClientHeaders, query: bytes, connection: SocketConnection) -> None:
        self._gateway, self._headers, self._query, self._connection = gateway, headers, query, connection
        self._context = Context(Holding(gateway.admission))
        self._turns: dict[asyncio.Task[None], _OpenTurn] = {}
        self._upstream_sockets: dict[str, UpstreamSocket] = {}

    async def run(self, receive: Receive) -> None:
        try:
            while (message := await receive())["type"] == "websocket.receive":
                self._take(message.pop("bytes"))
                await asyncio.sleep(0)  # the turn now counts its message, or has been refused
                if self._connection.transport.get_write_buffer_size() > MIB:
                    await self._connection.writable.wait()  # a client that does not read cannot pile up refusals
        finally:
            for turn in self._turns.values():
                turn.client.leave()
            if self._turns:
                await asyncio.wait(self._turns)
            self._context.clear()
            for socket in self._upstream_sockets.values():
                socket.close()

    def _take(self, message: bytes) -> None:
        self._connection.note_taken(message)
        if len(message) < MIB // 16 and (event := jsonx.loads_object(message)).get("type") == "response.interrupt":
            self._interrupt(jsonx.string(event.get("response_id")))
            return
        client = SocketClient(self._connection, self._gateway.admission)
        exchange = Exchange(self._gateway, self._headers, Record(RESPONSES.name, "websocket", PATH), client)
        turn = _OpenTurn(exchange, client, message, len(message))
        task = asyncio.create_task(handle_request(exchange, RESPONSES, partial(self._serve, turn, dict(self._turns))))
        self._turns[task] = turn
        task.add_done_callback(lambda _: self._turns.pop(task).is_sorted.set())

    def _interrupt(self, response_id: str) -> None:
        """One that comes too late changes nothing: its response's terminal is on the way."""
        for turn in self._turns.values():
            if turn.driver is not None and response_id in ("", turn.exchange.record.response_id):
                turn.exchange.open_request.interrupt(INTERRUPTED)

    async def _serve(self, open_turn: _OpenTurn, earlier: dict[asyncio.Task[None], _OpenTurn]) -> Verdict:
        exchange, client = open_turn.exchange, open_turn.client
        exchange.open_request.hold(open_turn.size)
        if open_turn.size > IN_A_THREAD_ABOVE:
            event = await exchange.rework(open_turn.size, self._checked, open_turn, list(earlier.values()))
        else:
            event = self._checked(open_turn, list(earlier.values()))
        open_turn.is_sorted.set()
        for other in earlier.values():
            await other.is_sorted.wait()
        if before := [task for task, other in earlier.items() if other.client.stream_id == client.stream_id]:
            await asyncio.wait(before)
        earlier.clear()
        if client.gone:
            raise ClientLeft
        previous, stores = jsonx.string(event.get("previous_response_id")), event.get("store") is not False
        known = self._context.before(previous, stores=stores)
        if (size := open_turn.size + known.size) > IN_A_THREAD_ABOVE:
            read = await exchange.rework(size, self._read, exchange, event, previous, known)
        else:
            read = self._read(exchange, event, previous, known)
        del event
        turn, record, conversation = read.turn, exchange.record, read.conversation
        targets = await targets_for(exchange, turn, conversation.upstream, spends=read.generates)
        if read.generates:
            open_turn.driver = SocketDriver(exchange, turn, targets, self._upstream_sockets, read.increment)
            open_turn.driver.new_context = conversation.size - known.size
            verdict, sender = await open_turn.driver.run(), open_turn.driver.sender
            if stores and record.attempts and record.attempts[-1].dialect == RESPONSES.name:
                conversation = conversation._replace(upstream=record.upstream)
        else:
            encoder = partial(RESPONSES.encoder, record.id, turn.model, int(record.started_at), True)
            verdict, sender = _WARMED_UP, Sender(RESPONSES, encoder)
            client.write(sender.encode([Began({}), Ended(Usage(), {})]))
        if verdict.answered or verdict is INTERRUPTED:
            shown = sender.encoder
            assert isinstance(shown, ResponsesEncoder)
            self._context.remember(client.stream_id, shown.response_id, conversation, shown.finished_items())
        return verdict

    def _checked(self, turn: _OpenTurn, earlier: list[_OpenTurn]) -> RawBody:
        message, turn.message = turn.message, b""
        if len(message) > REQUEST_BYTES:
            raise too_large()
        event = read_object(turn.exchange, message)
        turn.client.stream_id = jsonx.string(event.get("stream_id"))[:256] or None
        if event.get("type") != "response.create":
            kind = turn.exchange.masker.text(jsonx.string(event.get("type"))[:1024])[:64]
            cause = f"The relay takes only response.create and response.interrupt events, not {kind!r}."
            raise Rejection(400, "unsupported_event", cause)
        if len(earlier) >= _MOST_TURNS or turn.size + sum(other.size for other in earlier) > REQUEST_BYTES:
            raise Rejection(429, "too_many_turns", "This socket has too many unfinished turns. Wait for one to end.")
        return event

    def _read(self, exchange: Exchange, event: RawBody, previous: str, before: Conversation) -> _Read:
        """Puts the whole input into the request."""
        added = input_of(event)
        conversation, increment = before.plus(added), None
        changes = {"type": REMOVED, "generate": REMOVED, "stream_id": REMOVED, "stream": True}
        if previous and previous != before.stored_parent:
            increment, whole = Increment(previous, added), conversation.as_list()
            changes |= {"input": whole, "previous_response_id": before.stored_parent or REMOVED}
        if len(body := event.edited(changes)) > REQUEST_BYTES:
            raise too_large()
        if jsonx.obj(event.get("client_metadata")).get(_LITE_MARKER) in ("true", True):
            exchange.headers = exchange.headers.plus(_LITE.encode(), b"true")
        turn = Turn(exchange, RESPONSES, body, self._query)
        return _Read(turn, conversation, increment, event.get("generate") is not False)
