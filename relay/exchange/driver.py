"""Drives one turn through its attempts to one verdict, and tells the client of it."""

import asyncio
from math import inf
from time import monotonic

import structlog

from relay.accounting.record import Record
from relay.core.dialect import Dialect, Witness
from relay.core.errors import client_error
from relay.core.limits import MIB
from relay.core.recovery import Step
from relay.core.tracker import State
from relay.core.usage import Usage
from relay.core.verdict import BUG, Outcome, Verdict
from relay.exchange.alarm import Alarm
from relay.exchange.attempt import Attempt
from relay.exchange.client import Client, Failed
from relay.exchange.continuation import Continuation
from relay.exchange.dialling import HttpError
from relay.exchange.plan import Plan
from relay.exchange.turn import Turn
from relay.gateway import Gateway
from relay.gateway.load import Ticket
from relay.telemetry import logs
from relay.upstream import headers
from relay.upstream.connection import Headers
from relay.wire import jsonx
from relay.wire.codings import Packable
from relay.wire.jsonx import Json

_PACK_ABOVE = 8 * MIB  # held over all requests
_PACK_AFTER = 0.1
_WORTH_PACKING = range(2**15, 2 * MIB)  # a larger one is mostly media, and would delay other streams

log = structlog.get_logger()


def failure(
    dialect: Dialect, verdict: Verdict, request_id: str, theirs: HttpError | None = None, *, final: bool = False
) -> Failed:
    """An upstream's HTTP error keeps its status, headers and body. `final` asks the client not to retry."""
    error = client_error(verdict, request_id)
    status, sent, body = theirs or (verdict.status, [], None)
    if not body:
        body = jsonx.dumps(dialect.error_body(error))
        sent = [*_without(sent, b"content-type"), (b"content-type", b"application/json")]
    if final:
        sent = [*_without(sent, b"x-should-retry"), (b"x-should-retry", b"false")]
    if verdict.outcome is Outcome.REJECTED and status == 503:
        sent.append((b"retry-after", b"1"))
    return Failed(status, sent, body, error)


class Exchange:
    """Two things are kept apart: the client has `started` once its status is fixed, by a keep-alive if need be; the
    exchange is `_committed` to an attempt once output has gone, and can then only be continued, never replayed.
    """

    def __init__(self, gateway: Gateway, ticket: Ticket, record: Record, turn: Turn, client: Client) -> None:
        self._gateway, self._ticket, self._record, self._turn, self._client = gateway, ticket, record, turn, client
        self._policy = turn.route.policy
        self._attempt: Attempt | None = None
        self._committed: Attempt | None = None
        self._continuation: Continuation | None = None
        self._unsafe_to_repeat = False
        self._wrote_at = record.started
        self._held = 0
        self.witness: Witness = turn.dialect.witness(record.id, record.model or "")
        self.alarm = Alarm(self._on_alarm)
        self.hold_until = record.started + self._policy.hold_timeout if turn.streams else inf
        self.takes_done = turn.streams and client.takes_done

    async def run(self) -> Verdict:
        try:
            try:
                verdict = await self._drive()
            except asyncio.CancelledError as cancellation:
                verdict = self._interrupted(self._ticket.cause(cancellation))
            except Exception as error:
                log.error("relay_error", id=self._record.id, **logs.describe(error))
                verdict = BUG
            if not (verdict.answered or verdict.outcome is Outcome.CANCELLED):
                self._tell_of(verdict)
            self._record.usage = self._delivered_usage()
            return verdict
        finally:
            self.alarm.stop()
            self._attempt = self._committed = None  # they point back here, and a cycle would wait for the collector

    async def _drive(self) -> Verdict:
        turn, gateway = self._turn, self._gateway
        self._account(0)
        if turn.streams:
            self.alarm.no_later_than(self._wrote_at + self._policy.keepalive)
        if self._should_pack():
            self.alarm.no_later_than(self._wrote_at + _PACK_AFTER)
        pinned = turn.previous_id and len(gateway.routing.upstreams) > 1
        plan = Plan(turn, gateway.fleet, await gateway.maker_of(turn.previous_id) if pinned else None)
        step: Step | None = Step(0)
        while step is not None:
            if step.wait:
                await asyncio.sleep(step.wait)
            attempt = await self._try(plan, step)
            verdict = attempt.record.verdict or BUG
            if verdict.answered:
                return verdict
            step = self._after_failure(plan, attempt, step)
        if self._committed is None:
            return verdict
        self._record.upstream = self._committed.record.upstream  # a failed continuation must not hide the cut
        return self._committed.record.verdict or BUG

    async def _try(self, plan: Plan, step: Step) -> Attempt:
        turn, continuation = self._turn, self._continuation
        kind = "continuation" if continuation else plan.kind_of(step)
        target = plan.begin(step)
        change = continuation.begin(target) if continuation else None
        record = self._record.begin_attempt(target.upstream.name, target.model or self._record.model, kind)
        attempt = self._attempt = Attempt(turn, target, record, self, resumes=continuation is not None)
        unless_ended = BUG
        try:
            await attempt.run(self._gateway.pool, change)
        except asyncio.CancelledError as cancellation:
            unless_ended = self._ticket.cause(cancellation)
            raise
        except Exception:
            record.verdict = BUG  # even after a good terminal, which the client may not have got
            raise
        finally:
            plan.end(attempt.close(unless_ended), attempt.retry_after)
        return attempt

    def _after_failure(self, plan: Plan, attempt: Attempt, step: Step) -> Step | None:
        turn = self._turn
        if self._committed is None:
            self._unsafe_to_repeat = attempt.tracker.reader.side_effects or (turn.stateful and attempt.may_be_accepted)
            return None if self._unsafe_to_repeat else plan.next(plan.attempts_left)
        if turn.splice is None:
            return None
        continuation = self._continuation = self._continuation or Continuation(turn, turn.splice)
        return (
            plan.next(continuation.left, continuation.only)
            if continuation.allows_another(attempt, step.target)
            else None
        )

    def _interrupted(self, cause: Verdict) -> Verdict:
        """A client that leaves after the terminal has not cancelled."""
        verdict = self._attempt.record.verdict if self._attempt else None
        return verdict if verdict and verdict.answered else cause

    def deliver(self, attempt: Attempt) -> bool:
        """Passes on what the tracker has released. Returns whether the client can take more at once."""
        tracker = attempt.tracker
        holdback = tracker.holdback
        frames, holdback.ready = holdback.ready, []
        if attempt is not self._committed or not holdback.flowing or self._held:
            frames = self._deliver_slowly(attempt, frames)
        if not frames:
            self._account(tracker.buffered)
            return True
        if self._turn.splice is not None and self._continuation is None:
            self._turn.splice.follow(frames)
        return self._write(frames)

    async def drain(self) -> None:
        await self._client.drain()

    def _deliver_slowly(self, attempt: Attempt, frames: list[bytes]) -> list[bytes]:
        """Everything but a committed stream's plain frames."""
        tracker, turn = attempt.tracker, self._turn
        self._account(tracker.buffered)
        document, tracker.document = tracker.document, None
        if not turn.streams:
            if document is not None or frames:
                self._answer(attempt, document, frames)
            return []
        if document is not None:
            frames = turn.dialect.unfold(jsonx.loads_exact(document), usage_frame=not turn.lacks_usage)
        if self._continuation is not None:
            return self._continuation.join(frames)
        if self._committed is None and (frames or tracker.holdback.committed):
            assert attempt.response is not None
            self._commit(attempt)
            self._client.start(headers.returned(attempt.response))
        return frames

    def _answer(self, attempt: Attempt, document: bytes | None, frames: list[bytes]) -> None:
        response = attempt.response
        assert response is not None
        sent = headers.returned(response)
        if document is None or response.header(b"content-type") is None:
            sent = [*_without(sent, b"content-type"), (b"content-type", b"application/json")]
        self._client.answer(response.status, sent, document or jsonx.dumps(self._turn.dialect.fold(frames)))
        self._commit(attempt)

    def _commit(self, attempt: Attempt) -> None:
        turn, record, gateway = self._turn, self._record, self._gateway
        self._committed, record.first_output = attempt, monotonic()
        if turn.splice is None:
            turn.body = Packable()  # nothing can resend it now
            self._account(attempt.tracker.buffered)
        head = attempt.tracker.reader.head
        if head and (response_id := turn.dialect.stored_id(head)):
            record.response_id = turn.masker.text(response_id[:512])
            if len(gateway.routing.upstreams) > 1:
                gateway.fleet.note_maker(record.response_id, attempt.record.upstream)

    def _write(self, frames: list[bytes]) -> bool:
        self.witness.note(frames)
        self._wrote_at = monotonic()
        return self._client.write(frames)

    def _account(self, buffered: int) -> None:
        self._held = buffered
        self._ticket.hold(buffered + len(self._turn.body))

    def _should_pack(self) -> bool:
        """Agents' requests are large, and wait seconds for a first token. When many do, they wait compressed."""
        return len(self._turn.body) in _WORTH_PACKING and self._gateway.load.held > _PACK_ABOVE

    def _on_alarm(self) -> None:
        now, attempt = monotonic(), self._attempt
        if self._should_pack():
            self._turn.body.pack()
            self._account(self._held)
        again = attempt.check_clocks(now) if attempt else inf
        if self._turn.streams:
            if now >= self._wrote_at + self._policy.keepalive:
                if not (attempt and attempt.tracker.state is State.LINGERING):
                    self._keep_alive()
                self._wrote_at = now
            again = min(again, self._wrote_at + self._policy.keepalive)
        self.alarm.no_later_than(again)

    def _keep_alive(self) -> None:
        """Some clients' idle timers ignore comments, so silence of the relay's own making is filled with data."""
        committed = self._committed
        if committed and (self._continuation or committed.tracker.holdback.held):
            no_op = self.witness.no_op(committed.tracker.reader.head)
            if no_op is not None:
                if self._turn.splice is not None:
                    self._turn.splice.follow([no_op])
                self._client.show_life(no_op)
                return
        self._client.show_life(None)

    def _tell_of(self, verdict: Verdict) -> None:
        record, attempt = self._record, self._committed or self._attempt
        is_its_own = attempt is not None and attempt.record.verdict is verdict
        if self._client.started:
            own: Json | None = None
            if attempt is not None and is_its_own and self._continuation is None:
                own = attempt.tracker.failed_terminal
            as_incomplete = self._policy.cut_terminal == "incomplete"
            self._write([self.witness.ending(client_error(verdict, record.id), verdict, own, as_incomplete)])
        else:
            theirs = attempt.http_error if attempt and is_its_own else None
            final = len(record.attempts) > 1 or self._unsafe_to_repeat
            self._client.fail(failure(self._turn.dialect, verdict, record.id, theirs, final=final))

    def _delivered_usage(self) -> Usage | None:
        """That of the last attempt, and of those it continued."""
        total = None
        for attempt in reversed(self._record.attempts):
            total = attempt.usage.plus(total) if attempt.usage else total
            if attempt.kind != "continuation":
                break
        return total


def _without(sent: Headers, name: bytes) -> Headers:
    return [pair for pair in sent if pair[0] != name]
