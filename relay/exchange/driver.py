"""Drives one turn through its attempts to one verdict."""

import asyncio
from math import inf
from time import monotonic

from relay.accounting.record import Record
from relay.core.limits import MIB
from relay.core.recovery import Step
from relay.core.tracker import State
from relay.core.verdict import BUG, Outcome, Rejection, Verdict
from relay.exchange.alarm import Alarm
from relay.exchange.attempt import Attempt
from relay.exchange.client import Client
from relay.exchange.continuation import Continuation
from relay.exchange.delivery import Delivery
from relay.exchange.plan import Plan
from relay.exchange.turn import Turn
from relay.gateway import Gateway
from relay.gateway.admission import OpenRequest
from relay.model.usage import Usage
from relay.telemetry import logs

_PACK_ABOVE = 8 * MIB  # held over all requests
_PACK_AFTER = 0.1
_WORTH_PACKING = range(2**15, 2 * MIB)  # a larger one is mostly media, and would delay other streams


class Exchange:
    def __init__(self, gateway: Gateway, ticket: OpenRequest, record: Record, turn: Turn, client: Client) -> None:
        self._gateway, self._ticket, self._record, self._turn = gateway, ticket, record, turn
        self._attempt: Attempt | None = None
        self._unsafe_to_repeat = False
        self._alarm = Alarm(self._on_alarm)
        self.delivery = Delivery(gateway, ticket, record, turn, client)

    async def run(self) -> Verdict:
        """The client has been told of the verdict that this returns."""
        try:
            try:
                verdict = await self._drive()
            except asyncio.CancelledError as cancellation:
                verdict = self._interrupted(self._ticket.cause(cancellation))
            except Rejection as rejection:
                verdict = rejection.verdict
            except Exception as error:
                logs.bug(self._record.id, error)
                verdict = BUG
            if not (verdict.answered or verdict.outcome is Outcome.CANCELLED):
                attempt = self.delivery.committed or self._attempt
                source = attempt if attempt and attempt.record.verdict is verdict else None
                self.delivery.tell_of(verdict, source, final=len(self._record.attempts) > 1 or self._unsafe_to_repeat)
            self._record.usage = self._delivered_usage()
            return verdict
        finally:
            self._alarm.stop()
            self.delivery.committed = None  # it points back there, and a cycle would wait for the collector

    async def _drive(self) -> Verdict:
        turn, gateway = self._turn, self._gateway
        if turn.streams:
            self._alarm.no_later_than(self._record.started + turn.route.policy.keepalive)
        if self._should_pack():
            self._alarm.no_later_than(self._record.started + _PACK_AFTER)
        pinned = turn.previous_id and len(gateway.routing.upstreams) > 1
        plan = Plan(turn, gateway.health, await gateway.maker_of(turn.previous_id) if pinned else None)
        step: Step | None = Step(0)
        while step is not None:
            if step.wait:
                await asyncio.sleep(step.wait)
            attempt = await self._try(plan, step)
            verdict = attempt.record.verdict or BUG
            if verdict.answered:
                if not turn.streams:
                    await self.delivery.answer_whole(attempt)
                return verdict
            step = self._after_failure(plan, attempt, step)
        if (committed := self.delivery.committed) is None:
            return verdict
        self._record.upstream = committed.record.upstream  # a failed continuation must not hide the cut
        return committed.record.verdict or BUG

    async def _try(self, plan: Plan, step: Step) -> Attempt:
        continuation = self.delivery.continuation
        kind = "continuation" if continuation else plan.kind_of(step)
        target = plan.begin(step)
        change = continuation.begin(target) if continuation else None
        record = self._record.begin_attempt(target.upstream.name, target.model or self._record.model, kind)
        if spans := self._gateway.spans:
            self._turn.caller = self._turn.caller.under_span(spans.traceparent(self._record, record))
        attempt = Attempt(self._turn, target, record, self.delivery, self._alarm, resumes=continuation is not None)
        self._attempt, unless_ended = attempt, BUG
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
        turn, delivery = self._turn, self.delivery
        if delivery.committed is None:
            self._unsafe_to_repeat = attempt.tracker.reader.side_effects or (turn.stateful and attempt.may_be_accepted)
            return None if self._unsafe_to_repeat else plan.next(plan.attempts_left)
        if turn.splice is None:
            return None
        continuation = delivery.continuation or Continuation(turn, turn.splice)
        if continuation.allows_another(attempt, step.target) and (
            again := plan.next(continuation.left, continuation.only)
        ):
            delivery.continuation = continuation
            return again
        return None

    def _interrupted(self, cause: Verdict) -> Verdict:
        """A client that leaves after the terminal has not cancelled."""
        verdict = self._attempt.record.verdict if self._attempt and self.delivery.committed else None
        return verdict if verdict and verdict.answered else cause

    def _should_pack(self) -> bool:
        """Agents' requests are large, and wait seconds for a first token. When many do, they wait compressed."""
        return len(self._turn.body) in _WORTH_PACKING and self._gateway.admission.held > _PACK_ABOVE

    def _on_alarm(self) -> None:
        try:
            self._alarm.no_later_than(self._check_clocks(monotonic()))
        except Exception as error:  # with no alarm, nothing would ever end this request
            logs.bug(self._record.id, error)
            self._ticket.interrupt(BUG)

    def _check_clocks(self, now: float) -> float:
        """Returns when to look again."""
        attempt, delivery, keepalive = self._attempt, self.delivery, self._turn.route.policy.keepalive
        if self._should_pack():
            self._turn.body.pack()
            delivery.account()
        again = attempt.check_clocks(now) if attempt else inf
        if not self._turn.streams:
            return again
        if now >= delivery.wrote_at + keepalive:
            delivery.wrote_at = now
            if not (attempt and attempt.tracker.state is State.LINGERING):
                delivery.keep_alive()
        return min(again, delivery.wrote_at + keepalive)

    def _delivered_usage(self) -> Usage | None:
        """That of the last attempt, and of those it continued."""
        total = None
        for attempt in reversed(self._record.attempts):
            total = attempt.usage.plus(total) if attempt.usage else total
            if attempt.kind != "continuation":
                break
        return total
