"""Drives a turn of a client's WebSocket: over the upstream's own where it has one, and otherwise by POST."""

from relay.accounting.record import AttemptRecord
from relay.core.flow import Flow
from relay.exchange.driver import Exchange
from relay.exchange.socket_attempt import Handshake, Increment, SocketAttempt
from relay.exchange.tracked_attempt import TrackedAttempt
from relay.exchange.turn import Turn, Written
from relay.exchange.turn_driver import TurnDriver
from relay.upstream.routing import Target
from relay.upstream.websocket import UpstreamSocket

_OF_A_POST = (b"content-type", b"accept")


class SocketDriver(TurnDriver):
    new_context = 0  # bytes that the socket will remember of this turn, beside its request

    def __init__(
        self,
        exchange: Exchange,
        turn: Turn,
        targets: list[Target],
        sockets: dict[str, UpstreamSocket],
        increment: Increment | None,
    ) -> None:
        """`sockets` are those of the client's socket, by upstream."""
        super().__init__(exchange, turn, targets)
        self._sockets, self._increment = sockets, increment

    def _remembered(self) -> int:
        return super()._remembered() + self.new_context

    def _connect(self, index: int, record: AttemptRecord, written: Written, flow: Flow) -> TrackedAttempt:
        target = self._picker.targets[index]
        upstream, socket = target.upstream, self._sockets.get(target.upstream.name)
        if not upstream.settings.websocket or written.translated is not None:
            return super()._connect(index, record, written, flow)
        if socket is None or (socket.upstream is not upstream and not socket.is_busy):  # a reload may change the key
            if socket is not None:
                socket.close()
            socket = self._sockets[upstream.name] = UpstreamSocket(upstream)
        if socket.is_busy or socket.was_refused:
            return super()._connect(index, record, written, flow)
        sent = [pair for pair in upstream.headers_for(self._headers, "/responses") if pair[0] not in _OF_A_POST]
        handshake = Handshake(self._turn.query, target.model or self._turn.model, sent)
        is_as_asked = self._resumed_at is None and not (self._record.repaired_calls or self._mends)
        outgoing = self._outgoing(index, record, written)
        return SocketAttempt(
            self, index, record, outgoing, flow, socket, handshake, self._increment if is_as_asked else None
        )
