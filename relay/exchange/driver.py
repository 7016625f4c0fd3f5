"""Drives one request through its attempts to one verdict, on any path. Several attempts may run at once."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from math import inf
from time import monotonic
from typing import Any

from relay.accounting.record import AttemptRecord, Record
from relay.core import echo
from relay.core.limits import MIB
from relay.core.masking import Masker
from relay.core.recovery import NextAttempt
from relay.core.rejection import Rejection
from relay.core.verdict import BUG, CANCELLED, OVERTAKEN, Failure, Verdict, failed
from relay.exchange.attempt import Attempt
from relay.exchange.client import ClientWriter
from relay.exchange.picker import TargetPicker
from relay.gateway import Gateway
from relay.gateway.admission import OpenRequest
from relay.gateway.timers import DeadlineTimer
from relay.telemetry import logs
from relay.upstream.headers import ClientHeaders
from relay.upstream.pool import OUT_OF_RESOURCES
from relay.upstream.routing import Route, Target
from relay.wire.codings import CompressibleBody

_OUT_OF_MEMORY = failed(Failure.OVERLOADED, 503, "The relay holds as many bytes as max_held_bytes allows.")
_COMPRESS_ABOVE = 8 * MIB  # held over all requests
_QUICKLY_SEARCHED = 2**16
_WORTH_COMPRESSING = range(2**15, 2 * MIB)  # a larger one is mostly media, and would delay other streams


class ClientLeft(Exception):
    pass


class Exchange:
    """One request's place in the relay, from its admission to its row."""

    __slots__ = ("client", "gateway", "headers", "masker", "open_request", "record")
    open_request: OpenRequest

    def __init__(self, gateway: Gateway, headers: ClientHeaders, record: Record, client: ClientWriter) -> None:
        self.gateway, self.headers, self.record, self.client = gateway, headers, record, client
        self.masker: Masker = headers.masker(gateway.masker)

    async def rework[T](self, size: int, work: Callable[..., T], *arguments: Any) -> T:
        """Reads or rewrites a large body. Raises a Rejection if memory has run out by the time that its turn comes."""

        def if_there_is_room() -> T:
            with self.gateway.admission.room_to_rework(size, self.open_request):
                return work(*arguments)

        return await self.gateway.heavy.run(size, if_there_is_room)


class Driver(ABC):
    _hedge: NextAttempt | None = None  # that is due
    _error: Exception | None = None
    _changed: asyncio.Future[None] | None = None
    _told: Attempt | None = None  # whose verdict is the request's

    def __init__(self, exchange: Exchange, route: Route, targets: list[Target], body: CompressibleBody) -> None:
        self._gateway, self._record, self._open_request = exchange.gateway, exchange.record, exchange.open_request
        self._headers, self.masker, self.client = exchange.headers, exchange.masker, exchange.client
        self.pool, self.policy, self._body = exchange.gateway.pool, route.policy, body
        self._exchange, self.heavy = exchange, exchange.gateway.heavy
        self._picker = TargetPicker(self._gateway.health, route, targets, self._headers, self._record.model or "")
        self._running: list[Attempt] = []
        self._ended: list[Attempt] = []
        self._timer = DeadlineTimer(self._gateway.timers, self._on_timer)

    async def run(self) -> Verdict:
        """The client has been told of the verdict that this returns."""
        self._gateway.request_log.open(self._record)
        try:
            try:
                verdict = await self._drive()
            except (asyncio.CancelledError, Exception) as error:
                verdict = self._interrupted(error)
            if not verdict.answered:
                self._send_failure(verdict)
            if self._told is not None:
                self._record.upstream = self._told.record.upstream
            self._complete_record()
            is_clean = verdict.answered and len(self._record.attempts) == 1
            return verdict if is_clean else await self._without_echoes(verdict)
        finally:
            self._timer.stop()
            self._running.clear()  # each points back here, and a cycle would wait for the collector
            self._ended.clear()
            self._told = self._error = None

    # Called by the attempts

    def wake_by(self, at: float) -> None:
        self._timer.no_later_than(at)

    def on_attempt_ended(self, attempt: Attempt) -> None:
        self._running.remove(attempt)
        self._ended.append(attempt)
        self._wake()

    def on_bug(self, error: Exception) -> None:
        self._error = error
        self._wake()

    def account(self) -> None:
        """Counts what the request now keeps in memory, and gives up its attempts if that is too much."""
        held = len(self._body) + self._remembered()
        for attempt in self._running:
            held += attempt.buffered + (len(own) if (own := self._own_body(attempt)) else 0)
        if self._told is not None and self._told.http_error is not None:
            held += len(self._told.http_error.body or b"")
        grew = held > self._open_request.held
        self._open_request.hold(held)
        if grew and self._open_request.must_go:
            for attempt in [each for each in self._running if each.buffered > MIB // 4]:
                attempt.finish(_OUT_OF_MEMORY)

    # For each kind of request

    @abstractmethod
    async def _attempt(self, index: int, record: AttemptRecord) -> Attempt:
        """Raises a Rejection if this target cannot take the request."""

    @abstractmethod
    def _after_failure(self, attempt: Attempt) -> NextAttempt | None: ...

    @abstractmethod
    def _send_failure(self, verdict: Verdict) -> None: ...

    def _kind_of(self, index: int) -> str:
        return "hedge" if self._running else self._picker.kind_of(index)

    def _next(self) -> NextAttempt | None:
        return self._picker.next()

    def _mend(self, attempt: Attempt) -> bool:
        """Whether the request has been corrected, so that the same target can be asked again at no cost."""
        return False

    def _note_end(self, attempt: Attempt, verdict: Verdict) -> None:
        self._picker.end(attempt.index, verdict, was_refused=attempt.was_refused)

    def _remembered(self) -> int:
        return 0

    def _check_clocks(self, now: float) -> float:
        """Returns when to look again."""
        return inf

    def _complete_record(self) -> None:
        self._record.usage = self._told.record.usage if self._told else None

    def _headers_for(self, record: AttemptRecord) -> ClientHeaders:
        spans = self._gateway.spans
        return self._headers.plus(b"traceparent", spans.traceparent(self._record, record)) if spans else self._headers

    async def _drive(self) -> Verdict:
        step: NextAttempt | None = NextAttempt(0)
        kind = ""
        while step is not None or self._running or self._ended:
            if step is not None:
                step, kind = await self._launch(step, kind), ""
                continue
            while not (self._ended or self._hedge or self._error):
                self._changed = self._gateway.timers.loop.create_future()
                await self._changed
            if self._error is not None:
                raise self._error
            if not self._ended:
                step, self._hedge = self._hedge, None
                continue
            attempt = self._ended.pop(0)
            verdict = attempt.record.verdict or BUG
            if not verdict.answered and self._mend(attempt):
                self._record.attempts.remove(attempt.record)
                step, kind = NextAttempt(attempt.index), attempt.record.kind
                continue
            self._note_end(attempt, verdict)
            if verdict.answered:
                self._told = attempt
                return verdict
            if verdict is not OVERTAKEN:
                self._hedge = None
                step = self._after_failure(attempt)
                self.account()
        assert self._told is not None
        return self._told.record.verdict or BUG

    async def _launch(self, step: NextAttempt, kind: str) -> NextAttempt | None:
        """Returns what to try instead, if the target is passed over."""
        if step.wait:
            await asyncio.sleep(step.wait)
        index, record, rivals = step.target, self._record, list(self._running)
        target = self._picker.targets[index]
        begun = AttemptRecord(
            target.upstream.name, target.model or record.model, kind or self._kind_of(index), monotonic()
        )
        try:
            attempt = await self._attempt(index, begun)
        except Rejection:
            self._picker.pass_over(index)
            other = None if rivals else self._next()
            if other is None and not (rivals or self._told):
                raise
            return other
        if rivals and any(rival.has_output or (rival.record.verdict or BUG).answered for rival in rivals):
            return None  # the race was over before this was ready
        self._picker.begin(index)
        record.attempts.append(begun)
        record.upstream = begun.upstream
        self._running.append(attempt)
        attempt.start()
        self.wake_by(begun.started)
        self.account()
        return None

    def _interrupted(self, error: BaseException) -> Verdict:
        """A client that leaves after the terminal has not cancelled."""
        cause = BUG
        try:
            cause = verdict_of(error, self._open_request, self._record)
        finally:
            for attempt in list(self._running):
                attempt.finish(cause)
        self._told = None
        for attempt in self._ended:
            verdict = attempt.record.verdict or cause
            self._note_end(attempt, verdict)
            if verdict.answered or (self._told is None and verdict is cause) or attempt.has_output:
                self._told, cause = attempt, verdict if verdict.answered and cause is not BUG else cause
        return cause

    async def _without_echoes(self, verdict: Verdict) -> Verdict:
        """The client has had the provider's words. Rows and logs get them without what they quote of the request."""
        quoting = {each: own for each in self._record.attempts if (own := each.verdict) and own.quotes_provider}
        said = {words for own in quoting.values() for words in (own.message, own.provider_code) if words}
        cleaned = dict.fromkeys(said, echo.LEFT_OUT)

        def clean() -> dict[str, str]:
            sent = self._quotable()
            return {words: echo.without_quotes_of(sent, words) for words in said}

        if said:
            try:
                is_long = len(self._body) > _QUICKLY_SEARCHED or self._body.is_compressed
                cleaned = await self.heavy.run(len(self._body), clean) if is_long else clean()
            except asyncio.CancelledError as cancellation:  # the verdict stands
                self._open_request.cause(cancellation)
        for record, own in quoting.items():
            record.verdict = _reworded(own, cleaned)
        return _reworded(verdict, cleaned)

    def _quotable(self) -> list[bytes]:
        return [bytes(self._body)]

    def _own_body(self, attempt: Attempt) -> CompressibleBody | None:
        body = attempt.outgoing and attempt.outgoing.body
        return body if isinstance(body, CompressibleBody) and body is not self._body else None

    def _wake(self) -> None:
        if self._changed is not None and not self._changed.done():
            self._changed.set_result(None)

    def _on_timer(self) -> None:
        try:
            if self._gateway.admission.held > _COMPRESS_ABOVE:
                # Agents' requests are large, and wait seconds for an answer. When many do, they wait compressed.
                for body in filter(None, (self._body, *map(self._own_body, self._running))):
                    if len(body) in _WORTH_COMPRESSING:
                        body.compress()
                self.account()
            now = monotonic()
            self.wake_by(min([*(each.check_clocks(now) for each in list(self._running)), self._check_clocks(now)]))
        except Exception as error:  # with no timer, nothing would ever end this request
            self.on_bug(error)


def _reworded(verdict: Verdict, cleaned: dict[str, str]) -> Verdict:
    if verdict.message not in cleaned:
        return verdict
    code = verdict.provider_code
    return replace(verdict, message=cleaned[verdict.message], provider_code=code and cleaned.get(code, code))


def verdict_of(error: BaseException, open_request: OpenRequest | None, record: Record) -> Verdict:
    """For whatever ends a request's handling early. A cancellation that is not the relay's own goes on its way."""
    if isinstance(error, Rejection):
        return error.verdict
    if isinstance(error, ClientLeft):
        return CANCELLED
    if isinstance(error, OSError) and error.errno in OUT_OF_RESOURCES:
        return failed(Failure.OVERLOADED, 503, f"The relay has run out of resources: {error.strerror}.")
    if isinstance(error, Exception):
        logs.bug(record.id, error)
        return BUG
    if open_request is None or not isinstance(error, asyncio.CancelledError):
        raise error
    return open_request.cause(error)
