"""Everything that one turn's client is sent: released frames, keep-alives, and the ending."""

from math import inf
from time import monotonic

import anyio.to_thread

from relay.accounting.record import Record
from relay.core.errors import client_error
from relay.core.verdict import Verdict
from relay.exchange.attempt import Attempt
from relay.exchange.client import Client
from relay.exchange.continuation import Continuation
from relay.exchange.failures import failure
from relay.exchange.turn import Turn
from relay.gateway import Gateway
from relay.gateway.admission import OpenRequest
from relay.upstream import headers
from relay.wire import jsonx
from relay.wire.codings import CompressibleBody

_FOLDED_IN_PLACE = 1000  # frames; more would keep other streams waiting


class Delivery:
    """Two things are kept apart. The client has *started* once its status is fixed, by a keep-alive if need be.
    The turn is *committed* to an attempt once output has gone, and can then be continued but never replayed.
    """

    def __init__(self, gateway: Gateway, ticket: OpenRequest, record: Record, turn: Turn, client: Client) -> None:
        self._gateway, self._ticket, self._record, self._turn, self._client = gateway, ticket, record, turn, client
        self._buffered = 0
        self.committed: Attempt | None = None
        self.continuation: Continuation | None = None
        self.witness = turn.dialect.witness(record.id, record.model or "")
        self.wrote_at = record.started
        self.hold_until = record.started + turn.route.policy.hold_timeout if turn.streams else inf
        self.takes_done = turn.streams and client.takes_done
        self.account()

    def deliver(self, attempt: Attempt) -> bool:
        """Passes on what the tracker has released. Returns whether the client can take more at once."""
        tracker = attempt.tracker
        holdback = tracker.holdback
        frames = holdback.ready
        if attempt is not self.committed or not holdback.flowing or self._buffered or not frames:
            self.account(tracker.buffered)
            if not self._turn.streams:
                return True
            frames = self._prepared(attempt, frames)
        holdback.ready = []
        if not frames:
            return True
        if self._turn.splice is not None and self.continuation is None:
            self._turn.splice.follow(frames)
        return self._write(frames)

    async def drain(self) -> None:
        await self._client.drain()

    async def answer_whole(self, attempt: Attempt) -> None:
        """For a client that asked for no stream."""
        response, document, frames = attempt.response, attempt.tracker.document, attempt.tracker.holdback.ready
        assert response is not None
        sent = headers.returned(response, self._turn.masker)
        if document is None or response.header(b"content-type") is None:
            sent = headers.replaced(sent, b"content-type", b"application/json")
        if document is None:
            fold = self._turn.dialect.fold
            folded = await anyio.to_thread.run_sync(fold, frames) if len(frames) > _FOLDED_IN_PLACE else fold(frames)
            document = jsonx.dumps(folded)
        self._client.answer(response.status, sent, document)
        self._commit(attempt)

    def keep_alive(self) -> None:
        """Some clients' idle timers ignore comments, so silence of the relay's own making is filled with data."""
        committed, no_op = self.committed, None
        if committed and (self.continuation or committed.tracker.holdback.held):
            no_op = self.witness.no_op(committed.tracker.reader.head)
        if no_op and self._turn.splice:
            self._turn.splice.follow([no_op])
        self._client.show_life(no_op)

    def tell_of(self, verdict: Verdict, attempt: Attempt | None, *, final: bool) -> None:
        """`attempt` is the one whose verdict this is, if any. `final` asks the client not to retry."""
        turn, request_id = self._turn, self._record.id
        if self._client.started:
            own = attempt.tracker.failed_terminal if attempt and self.continuation is None else None
            as_incomplete = turn.route.policy.cut_terminal == "incomplete"
            self._write([self.witness.ending(client_error(verdict, request_id), verdict, own, as_incomplete)])
        else:
            theirs = attempt.http_error if attempt else None
            self._client.fail(failure(turn.dialect, verdict, request_id, theirs, final=final))

    def account(self, buffered: int | None = None) -> None:
        if buffered is not None:
            self._buffered = buffered
        self._ticket.hold(self._buffered + len(self._turn.body))

    def _prepared(self, attempt: Attempt, frames: list[bytes]) -> list[bytes]:
        """For all but a committed stream's plain frames."""
        tracker, turn = attempt.tracker, self._turn
        if (document := tracker.document) is not None:
            tracker.document = None
            frames = turn.dialect.unfold(jsonx.loads_exact(document), usage_frame=not turn.lacks_usage)
        if self.continuation is not None:
            return self.continuation.join(frames, tracker.verdict)
        if self.committed is None and (frames or tracker.holdback.committed):
            assert attempt.response is not None
            self._commit(attempt)
            self._client.start(headers.returned(attempt.response, turn.masker))
        return frames

    def _commit(self, attempt: Attempt) -> None:
        turn, record, gateway = self._turn, self._record, self._gateway
        self.committed, record.first_output = attempt, monotonic()
        if turn.splice is None:
            turn.body = CompressibleBody()  # nothing can resend it now
            self.account()
        head = attempt.tracker.reader.head
        if head and (response_id := turn.dialect.stored_id(head)):
            record.response_id = turn.masker.text(response_id[:512])
            if len(gateway.routing.upstreams) > 1:
                gateway.health.note_maker(record.response_id, attempt.record.upstream)

    def _write(self, frames: list[bytes]) -> bool:
        self.witness.note(frames)
        self.wrote_at = monotonic()
        return self._client.write(frames)
