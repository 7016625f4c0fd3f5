"""Responses over WebSocket: a series of turns, each sent upstream as a streamed POST."""

import asyncio
import time

from starlette.types import Receive, Scope, Send

from relay.accounting.record import Record
from relay.core.limits import MIB, REQUEST_BYTES
from relay.core.verdict import Outcome, Rejection, Verdict
from relay.dialects import RESPONSES
from relay.dialects.responses.witness import ResponsesWitness, blank_response
from relay.exchange.driver import Exchange
from relay.exchange.failures import failure
from relay.exchange.turn import Turn, read_object
from relay.gateway import Gateway
from relay.gateway.admission import OpenRequest
from relay.transports.body import too_large
from relay.transports.handling import ClientLeft, handle_request, identify
from relay.transports.socket_client import SocketClient
from relay.transports.socket_context import Context, Conversation
from relay.transports.uvicorn_adapter import SCOPE_KEY, SocketConnection
from relay.upstream.headers import ClientHeaders
from relay.wire import jsonx

PATH = "/v1/responses"
_MOST_TURNS = 32  # running or waiting, on one socket
_WARMED_UP = Verdict(Outcome.COMPLETED, "warm_up")


async def serve(gateway: Gateway, scope: Scope, receive: Receive, send: Send) -> None:
    await receive()
    caller, record = ClientHeaders(scope["headers"]), Record(RESPONSES.name, "websocket", PATH)
    id_header = (b"x-relay-request-id", record.id.encode())
    try:
        identify(gateway, caller, record)
        if scope["path"] != PATH:
            raise Rejection(426, "websocket_not_supported", f"Only {PATH} is served over WebSocket. Use HTTP.")
        gateway.admission.require_room_for_a_socket()
    except Rejection as rejection:
        failed = failure(RESPONSES, rejection.verdict, record.id)
        record.http_status = failed.status
        gateway.request_log.close(record, rejection.verdict)
        await send(
            {"type": "websocket.http.response.start", "status": failed.status, "headers": [*failed.headers, id_header]}
        )
        await send({"type": "websocket.http.response.body", "body": failed.body})
        return
    caller.replace(b"content-type", b"application/json")
    caller.replace(b"accept", b"text/event-stream")
    await send({"type": "websocket.accept", "headers": [id_header]})
    gateway.admission.sockets += 1
    try:
        await _Socket(gateway, caller, scope["query_string"], scope.pop(SCOPE_KEY)).run(receive)
    finally:
        gateway.admission.sockets -= 1


class _Socket:
    def __init__(self, gateway: Gateway, caller: ClientHeaders, query: bytes, connection: SocketConnection) -> None:
        self._gateway, self._caller, self._query = gateway, caller, query
        self._connection = connection
        self._context = Context(gateway.admission)
        self._turns: dict[asyncio.Task[None], tuple[SocketClient, int]] = {}

    async def run(self, receive: Receive) -> None:
        try:
            while (message := await receive())["type"] == "websocket.receive":
                self._begin((message.pop("text", None) or "").encode() or message.pop("bytes", None) or b"")
                await asyncio.sleep(0)  # the turn now knows its lane, or has been refused
                if self._connection.transport.get_write_buffer_size() > MIB:
                    await self._connection.writable.wait()  # a client that does not read cannot pile up refusals
        finally:
            for client, _ in self._turns.values():
                client.leave()
            if self._turns:
                await asyncio.wait(self._turns)
            self._context.clear()

    def _begin(self, message: bytes) -> None:
        record, client = Record(RESPONSES.name, "websocket", PATH), SocketClient(self._connection)
        earlier, box = dict(self._turns), [message]

        async def serve(ticket: OpenRequest) -> Verdict:
            ticket.hold(len(box[0]))
            self._check(box[0], client, earlier)
            if before := [task for task, (other, _) in earlier.items() if other.lane == client.lane]:
                await asyncio.wait(before)
            earlier.clear()
            if client.gone:
                raise ClientLeft
            return await self._turn(ticket, record, client, box)

        task = asyncio.create_task(handle_request(self._gateway, self._caller, record, RESPONSES, client, serve))
        self._turns[task] = (client, len(message))
        task.add_done_callback(self._turns.pop)

    def _check(
        self, message: bytes, client: SocketClient, earlier: dict[asyncio.Task[None], tuple[SocketClient, int]]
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

    async def _turn(self, ticket: OpenRequest, record: Record, client: SocketClient, box: list[bytes]) -> Verdict:
        gateway = self._gateway
        turn, conversation, generates, stored = self._prepare(box.pop(), record)
        gateway.quotas.admit(
            record,
            turn.model or None,
            turn.route.targets,
            input_tokens=turn.prompt_tokens,
            output_limit=turn.output_limit,
            spends=generates,
        )
        if generates:
            gateway.request_log.open(record)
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
