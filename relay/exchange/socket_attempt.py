"""A turn that goes over the upstream's own WebSocket. Each message becomes a frame for the same tracker."""

import asyncio
import contextlib
from dataclasses import replace
from time import monotonic
from typing import NamedTuple

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed, ConnectionClosedOK

from relay.accounting.record import AttemptRecord
from relay.core.flow import Flow
from relay.core.limits import MIB
from relay.core.verdict import Cause, Verdict
from relay.exchange.attempt import REDIAL_WITHIN, Outgoing
from relay.exchange.tracked_attempt import TrackedAttempt
from relay.exchange.turn import IN_A_THREAD_ABOVE
from relay.exchange.turn_driver import TurnDriver
from relay.upstream.connection import Headers
from relay.upstream.upload import in_slices
from relay.upstream.websocket import UpgradeRefused, UpstreamSocket
from relay.wire import jsonx
from relay.wire.codings import CompressibleBody
from relay.wire.raw_body import REMOVED, RawBody

_WHOLE_UP_TO = 8 * MIB  # a larger frame would be masked and copied while all streams wait
_FORGOTTEN, _TOO_OLD = "previous_response_not_found", "websocket_connection_limit_reached"  # a new socket mends both


class Increment(NamedTuple):
    """What a turn adds to a response that the client's socket has had."""

    previous_id: str
    items: bytes


class Handshake(NamedTuple):
    query: str
    model: str
    headers: Headers


class SocketAttempt(TrackedAttempt):
    def __init__(
        self,
        owner: TurnDriver,
        index: int,
        record: AttemptRecord,
        outgoing: Outgoing,
        flow: Flow,
        socket: UpstreamSocket,
        handshake: Handshake,
        increment: Increment | None,
    ) -> None:
        super().__init__(owner, index, socket.upstream, record, outgoing, flow)
        self._socket: UpstreamSocket | None = socket
        self._handshake, self._increment = handshake, increment
        self._drained = asyncio.Event()
        self._drained.set()

    def start(self) -> None:
        assert self._socket is not None
        self._socket.is_busy = True
        self._run(self._converse(self._socket))

    async def _converse(self, socket: UpstreamSocket) -> None:
        try:
            if not (socket.is_usable and socket.connection and await self._ask(socket.connection, reused=True)):
                self._on_the_clock = False
                await self._ask(await socket.open(self._owner.pool, *self._handshake, self._policy.connect_timeout))
        except UpgradeRefused:
            socket.is_busy, self._socket = False, None
            super().start()  # by POST

    async def _ask(self, connection: ClientConnection, *, reused: bool = False) -> bool:
        """Returns False if an old socket has turned out to be of no use."""
        assert self.outgoing is not None
        may_redial = reused and not self.outgoing.is_fresh
        if reused and not await _drop_late_events(connection):
            return False
        self.sent_at = sent_at = monotonic()
        self._start_clocks()
        try:
            await self._send_message(connection)
            first = await connection.recv(decode=False)
            opening = jsonx.loads_object(first)
            if reused and jsonx.obj(opening.get("error")).get("code") in (_FORGOTTEN, _TOO_OLD):
                return False
            self._open(first, opening)
            while self.record.verdict is None and self.status == 200:
                await self._drained.wait()
                self.on_data(_frame(await connection.recv(decode=False)))
        except ConnectionClosed as closed:
            if not self.status:
                if may_redial and monotonic() - sent_at <= REDIAL_WITHIN:
                    return False
                self.on_head(200, [])
            self.on_end(b"", isinstance(closed, ConnectionClosedOK))
        return True

    async def _send_message(self, connection: ClientConnection) -> None:
        body = self.outgoing and self.outgoing.body
        assert isinstance(body, CompressibleBody)
        if len(body) <= IN_A_THREAD_ABOVE:
            await connection.send(self._message(body), text=True)
            return
        message = await self._owner.heavy.run(len(body), self._message, body)
        await connection.send(in_slices(message) if len(message) > _WHOLE_UP_TO else message, text=True)

    def _message(self, body: CompressibleBody) -> bytes:
        assert self._socket is not None
        changes = {"type": "response.create", "stream": REMOVED}
        if (increment := self._increment) and increment.previous_id == self._socket.last_response_id:
            changes |= {
                "previous_response_id": increment.previous_id,
                "input": jsonx.Verbatim(b"[%b]" % increment.items),
            }
        return RawBody(bytes(body)).edited(changes)

    def _open(self, first: bytes, opening: jsonx.Json) -> None:
        """An error with a status in place of any event stands for an HTTP error."""
        status = jsonx.integer(opening.get("status")) if opening.get("type") == "error" else None
        if status is None or not 400 <= status < 600:
            self.on_head(200, [])
            self.on_data(_frame(first))
            return
        wait = jsonx.as_text(jsonx.obj(opening.get("headers")).get("retry-after", ""))
        self.on_head(status, [(b"retry-after", wait.encode())] if wait.isascii() and wait.isdigit() else [])
        self.on_end(first, True)

    def _wait_for_client(self) -> None:
        self._drained.clear()
        super()._wait_for_client()

    def _on_client_drained(self) -> None:
        self._drained.set()
        super()._on_client_drained()

    def _conclude(self, verdict: Verdict) -> Verdict:
        verdict = super()._conclude(verdict)
        if self._socket and (verdict.code == _TOO_OLD or (verdict.code == _FORGOTTEN and self._increment)):
            verdict = replace(verdict, cause=Cause.PASSING)  # it came behind a preamble, too late to redial
        if (socket := self._socket) is not None:
            socket.is_busy = False
            if verdict.answered:  # unless the client has it as it came, the upstream cannot go on from it
                is_unchanged = not self.tracker.withheld_calls and self.record.kind != "continuation"
                socket.last_response_id = jsonx.string(self.tracker.decoder.root.get("id")) if is_unchanged else ""
            else:
                socket.close()  # that stops the provider, and no late event can reach the next turn
        return verdict


async def _drop_late_events(connection: ClientConnection) -> bool:
    """What came behind the last turn's terminal is no part of this turn. Returns whether the socket is still open."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0):
            with contextlib.suppress(ConnectionClosed):
                while True:
                    await connection.recv(decode=False)
            return False
    return True


def _frame(message: bytes) -> bytes:
    return b"data: %b\n\n" % message.translate(None, b"\r\n")
