"""Drives a tracked request: what its client is sent, races between targets, mends and continuations."""

from collections.abc import Callable, Collection
from functools import partial
from math import inf
from time import monotonic

from relay.accounting.record import AttemptRecord
from relay.core import continuation
from relay.core.errors import client_error
from relay.core.flow import Filter, Flow
from relay.core.recovery import NextAttempt, RetryScope, retry_scope
from relay.core.sender import Sender
from relay.core.tracker import Rules, Tracker
from relay.core.verdict import CANCELLED, INTERRUPTED, OVERTAKEN, Cause, Cut, Outcome, Verdict
from relay.evidence.capture import Recording
from relay.exchange.attempt import Attempt, Outgoing
from relay.exchange.driver import Driver, Exchange
from relay.exchange.failures import error_response
from relay.exchange.tracked_attempt import TrackedAttempt
from relay.exchange.turn import IN_A_THREAD_ABOVE, Turn, Written, models_in
from relay.gateway.reserving import ASSUMED_OUTPUT
from relay.model.dialect import Dialect, Prefill, Resumption
from relay.model.usage import Usage
from relay.translation.answers import AnswerTranslator
from relay.translation.envelope import Maker
from relay.translation.mends import FOR_ONE_REQUEST, Mends, mend_for_any, mend_for_overflow, mend_for_translated
from relay.upstream import headers
from relay.upstream.routing import Target
from relay.wire import jsonx, sse

_FRAMING = b"accept-encoding: identity\r\ncontent-length: %d\r\n"


async def targets_for(
    exchange: Exchange, turn: Turn, pinned: str | None = None, *, spends: bool = True
) -> list[Target]:
    """Admits the turn under its client's limits. One that builds on a stored response stays where that is."""
    gateway, record, facts, targets = exchange.gateway, exchange.record, turn.facts, turn.route.targets
    if facts.previous_id and (len(gateway.routing.upstreams) > 1 or record.client):
        pinned = await gateway.stored_responses.upstream_of(facts.previous_id, record.client) or pinned
    targets = gateway.routing.only(pinned, targets) if pinned else targets
    if record.client is not None:
        if facts.conversation_id:
            await gateway.stored_responses.upstream_of(facts.conversation_id, record.client)
        limit = (max(0, facts.limit or 0) or ASSUMED_OUTPUT) * facts.choices
        model = None if turn.query and {*models_in(turn.query)} - {turn.model} else turn.model
        await gateway.admit_client(
            record, model, targets, input_tokens=len(turn.body) // 4, output_limit=limit, spends=spends
        )
    return targets


class TurnDriver(Driver):
    """Two things are kept apart. The client has *started* once its status is fixed, by a keep-alive if need be.
    The turn is *committed* to an attempt once output has gone, and can then be continued but never replayed.
    """

    _running: list[TrackedAttempt]  # type: ignore[assignment]
    _committed: AttemptRecord | None = None
    _resumed_at: int | None = None  # how many attempts came before the first continuation

    def __init__(self, exchange: Exchange, turn: Turn, targets: list[Target]) -> None:
        super().__init__(exchange, turn.route, targets, turn.body)
        record, dialect = exchange.record, turn.dialect
        self._turn = turn
        wants_usage = not turn.facts.lacks_usage
        self.sender = Sender(
            dialect, partial(dialect.encoder, record.id, turn.model, int(record.started_at), wants_usage)
        )
        self._mends: dict[int, Mends] = {}  # by target: those on trial
        self._sent: dict[int, tuple[bool, jsonx.Json | None]] = {}  # by target: what a mend could undo
        self._call_had_begun = self._is_rewritten = self._was_prefilled = False
        self.wrote_at = record.started
        self.hold_until = record.started + self.policy.hold_timeout if turn.streams else inf

    # Called by the attempts

    def on_output(self, attempt: TrackedAttempt) -> None:
        if self._turn.streams and self._resumed_at is None:
            self._picker.standings[attempt.index].model.note_wait(monotonic() - attempt.record.started)
        self._win(attempt)

    def deliver(self, attempt: TrackedAttempt, data: bytes, last: bool) -> bool:
        """Returns whether the client can take more at once."""
        if self._committed is None:
            self._win(attempt)
            self._committed, self._record.first_output = attempt.record, monotonic()
            self._is_rewritten = attempt.translated
            self._note_response_id(attempt)
            returned = headers.returned(attempt.status, attempt.headers, self.masker)
            if not self._turn.streams:
                if attempt.translated or attempt.flow.source.is_stream or b"content-type" not in dict(returned):
                    returned = headers.replaced(returned, b"content-type", b"application/json")
                self.client.answer(attempt.status, returned, data)
                return True
            self.client.start_stream(returned)
        if not data:
            return True
        self.wrote_at = monotonic()
        return self.client.write(data, last)

    def takes_done(self) -> bool:
        return self._turn.streams and self.client.takes_done and not self.sender.has_ended

    # Attempts

    async def _attempt(self, index: int, record: AttemptRecord) -> Attempt:
        turn, target = self._turn, self._picker.targets[index]
        mends = self._picker.standings[index].mends | self._mends.get(index, {})
        filters: list[Filter] = []
        resume = None if self._resumed_at is None else self._resumer(target, filters, mends)
        if len(turn.body) > IN_A_THREAD_ABOVE:
            written = await self._exchange.rework(len(turn.body), turn.write, target, mends, resume)
        else:
            written = turn.write(target, mends, resume)
        dialect, translated, model = written.dialect, written.translated, target.model or turn.model
        self._sent[index] = (written.asks_for_usage, translated and translated.settings)
        self._record.repaired_calls = max(self._record.repaired_calls, turn.cut_calls + written.removed_calls)
        record.dialect, rules = dialect.name, self._rules(target, written)
        tracker = Tracker(dialect, rules, self.masker)
        if translated is not None:
            maker = Maker(target.upstream.name, dialect.name, model)
            filters.insert(
                0, AnswerTranslator(dialect, maker, translated.restoration, self._record.id, lambda: tracker.usage)
            )
        attempt = self._connect(index, record, written, Flow(tracker, self.sender, filters, streams=turn.streams))
        attempt.translated = translated is not None
        if self._gateway.captures:
            attempt.recording = Recording(dialect.name, rules, record.started)
        return attempt

    def _connect(self, index: int, record: AttemptRecord, written: Written, flow: Flow) -> TrackedAttempt:
        return TrackedAttempt(
            self, index, self._picker.targets[index].upstream, record, self._outgoing(index, record, written), flow
        )

    def _outgoing(self, index: int, record: AttemptRecord, written: Written) -> Outgoing:
        turn, target, path = self._turn, self._picker.targets[index], written.dialect.path
        translated = written.translated is not None
        sent = target.upstream.headers_for(self._headers_for(record), path, translated=translated)
        query, framing = "" if translated else turn.query, _FRAMING % len(written.body)
        head = target.upstream.request_head(b"POST", path, query, target.model or turn.model, sent, framing)
        return Outgoing(head, written.body, written.streams, turn.facts.is_stateful)

    def _rules(self, target: Target, written: Written) -> Rules:
        turn, policy, resumes = self._turn, self.policy, self._resumed_at is not None
        is_native = written.translated is None
        return Rules(
            choices=turn.facts.choices,
            limit=turn.facts.limit,
            whole=not turn.streams or (policy.delivery == "whole" and not resumes and not turn.facts.in_background),
            commit_at_once=turn.facts.in_background,
            stream_calls=turn.streams and is_native and policy.tool_calls == "stream",
            trust_done=target.upstream.settings.trust_done,
            hide_usage=written.asks_for_usage and is_native and turn.streams,
            needs_terminal=turn.streams or not is_native,
            keeps_text=turn.streams and (resumes or not is_native),
            prompt_tokens=turn.prompt_tokens,
        )

    def _resumer(
        self, target: Target, filters: list[Filter], mends: Mends
    ) -> Callable[[Dialect, Collection[Prefill]], Resumption | None]:
        shown, earlier = self.sender.encoder.shown, self._delivered_usage() or Usage()

        def resume(dialect: Dialect, styles: Collection[Prefill]) -> Resumption | None:
            model = target.model or self._turn.model
            style = None if "prefill" in mends else target.upstream.host.prefill(dialect.name, model)
            resumption, join = continuation.plan(shown, earlier, style, styles, call_had_begun=self._call_had_begun)
            filters.append(join)
            self._was_prefilled = resumption is not None and resumption.prefill is not None
            return resumption

        return resume

    def _kind_of(self, index: int) -> str:
        return super()._kind_of(index) if self._resumed_at is None else "continuation"

    def _next(self) -> NextAttempt | None:
        return self._picker.next(self._resumed_at)

    def _win(self, winner: TrackedAttempt) -> None:
        self._hedge = None
        while len(self._running) > 1:
            self._running[self._running[0] is winner].finish(OVERTAKEN)

    def _mend(self, attempt: Attempt) -> bool:
        verdict, flaws = attempt.record.verdict, self._turn.facts.flaws
        if (
            verdict is None
            or verdict.status not in (400, 422)
            or attempt.has_output
            or attempt.record is self._committed
        ):
            return False
        asked_for_usage, settings = self._sent[attempt.index]
        if settings and verdict.cause is Cause.CONTEXT:
            return self._try(attempt.index, mend_for_overflow(verdict.message, settings))
        if retry_scope(verdict) is not RetryScope.STOP or verdict.reason != "upstream_error":
            return False
        body = (attempt.http_error and attempt.http_error.body) or b"{}"
        param = jsonx.string(jsonx.obj(jsonx.loads_object(body).get("error")).get("param"))[:256]
        words, tried = f"{verdict.message} {verdict.code} {param}", self._mends.get(attempt.index, {})
        mend = mend_for_translated(words, settings, tried, has_signatures=flaws.envelopes) if settings else {}
        mend = mend or mend_for_any(
            words,
            asked_for_usage=asked_for_usage,
            has_signatures=not settings and flaws.signatures and len(self._picker.targets) > 1,
            has_wrong_calls=flaws.wrong_calls and self.policy.repair_history,
        )
        if self._was_prefilled and not mend:  # some models refuse one, or refuse it beside tools
            mend = {"prefill": False}
        return self._try(attempt.index, mend)

    def _try(self, index: int, mend: Mends) -> bool:
        tried = self._mends.setdefault(index, {})
        is_new = not mend.keys() <= tried.keys()
        tried |= mend if is_new else {}
        return is_new

    def _note_end(self, attempt: Attempt, verdict: Verdict) -> None:
        assert isinstance(attempt, TrackedAttempt)
        record, index, hung = attempt.record, attempt.index, False
        if verdict is OVERTAKEN:
            hung = record.kind != "hedge"
        elif verdict is CANCELLED and self._turn.streams and not attempt.has_output:
            waited = (record.ended or 0) - record.started
            hung = waited >= self._picker.longest_usual_wait(index, waited)
        self._picker.end(index, verdict, was_refused=attempt.was_refused, hung=hung)
        if self._mends and attempt.may_be_accepted and (verdict.answered or attempt.has_output):
            worked = self._mends.get(index, {}).items()
            self._picker.standings[index].mends.update(pair for pair in worked if pair[0] not in FOR_ONE_REQUEST)
        if record is self._committed:
            self._note_response_id(attempt)  # some providers change it in every event, and clients keep the last
        if attempt.recording is not None and record.evidence is not None and (folder := self._gateway.captures):
            name = f"{self._record.id}-{self._record.attempts.index(record) + 1}"
            folder.save(name, attempt.recording, attempt.status, record, self.masker)
        attempt.recording = None

    def _after_failure(self, attempt: Attempt) -> NextAttempt | None:
        assert isinstance(attempt, TrackedAttempt)
        facts, tracker = self._turn.facts, attempt.tracker
        if self._resumed_at is None and (self._committed in (None, attempt.record)):
            self._told = attempt  # a failed continuation must not hide the cut
        if self._running or self._ended or tracker.side_effects or (facts.is_stateful and attempt.may_be_accepted):
            return None
        if self._committed is None:
            return self._next()
        assert attempt.record.verdict is not None
        may_be_whole = attempt.record.verdict.reason == Cut.NO_TERMINAL and (
            attempt is self._told or attempt.flow.has_sent
        )
        can_resume = facts.can_resume and not (facts.is_stateful or self.sender.forgot_text or self._may_run_tools())
        if may_be_whole or not (can_resume and self.policy.max_continuations):
            return None
        shown = self.sender.encoder.shown
        if attempt.flow.has_sent or attempt is self._told:
            self._call_had_begun = bool(tracker.calls) or attempt.record.verdict.reason == Cut.BROKEN_CALL
            if any(part.signed for part in shown.texts):
                self._picker.keep_only(attempt.index)
        if not continuation.can_resume(shown):
            return None
        self._resumed_at, self._is_rewritten = self._resumed_at or len(self._picker.past), True
        return self._next()

    def _may_run_tools(self) -> bool:
        """Whether a provider might. A translated request goes without the tools that a provider runs."""
        name, targets = self._turn.dialect.name, self._picker.targets
        return self._turn.facts.has_provider_tools and any(each.upstream.speaks(name) for each in targets)

    # The client

    def _send_failure(self, verdict: Verdict) -> None:
        turn, client, sender, request_id = self._turn, self.client, self.sender, self._record.id
        told = self._told
        attempt = told if isinstance(told, TrackedAttempt) and told.record.verdict is verdict else None
        translated = bool(attempt and attempt.translated)
        if verdict is INTERRUPTED:
            client.start_stream([])
            client.write(sender.frames(sender.encoder.interruption()))
        if verdict.outcome is Outcome.CANCELLED:
            return
        came_in_a_stream = attempt is not None and attempt.flow.source.is_stream and turn.streams
        if attempt and came_in_a_stream and turn.dialect.rejects_in_stream and verdict.status < 500:
            client.start_stream(headers.returned(attempt.status, attempt.headers, self.masker))
        if not client.started:
            theirs = attempt.http_error if attempt else None
            client.fail(error_response(turn.dialect, verdict, request_id, theirs, translated=translated))
            return
        own, error = None, client_error(verdict, request_id, turn.dialect, translated=translated)
        if attempt and not translated and self._resumed_at is None:
            unseen: jsonx.Json = {"response": attempt.tracker.decoder.root | {"output": []}}
            own = attempt.tracker.failed_terminal or (None if self._committed else unseen)
        is_incomplete = self.policy.cut_terminal == "incomplete" and verdict.outcome is Outcome.TRUNCATED
        code = error["code"] if translated and verdict.provider_status else verdict.provider_code
        ending = sender.encoder.failure(error, code, own, verdict.reason if is_incomplete else None)
        client.write(sender.frames([ending]), last=True)

    def _check_clocks(self, now: float) -> float:
        if not self._turn.streams:
            return inf
        attempt = self._running[0] if self._running else None
        if attempt is not None:
            self.wrote_at = max(self.wrote_at, attempt.text_at)
        if now >= self._keepalive_at(attempt.record if attempt else None):
            self.wrote_at = now
            self._send_keepalive(attempt)
        return min(self._keepalive_at(attempt.record if attempt else None), self._race_if_slow(attempt, now))

    def _keepalive_at(self, running: AttemptRecord | None) -> float:
        """Only one attempt's silence is worth the status. Waiting to retry never is."""
        if self.client.started:
            return self.wrote_at + self.policy.keepalive
        return inf if running is None else max(running.started, self.wrote_at) + self.policy.keepalive

    def _send_keepalive(self, attempt: TrackedAttempt | None) -> None:
        """Some clients' idle timers ignore comments, so silence of the relay's own making is filled with data."""
        if attempt is not None and (attempt.tracker.verdict is not None or attempt.status >= 300):
            return
        if attempt is not None and not self.client.started and self.client.takes_done:
            self.client.start_stream(headers.returned(attempt.status, attempt.headers, self.masker))
        is_withholding = self._committed and (self._is_rewritten or (attempt and attempt.tracker.held.frames))
        no_op = self.sender.encoder.no_op(attempt.tracker.decoder.root if attempt else {}) if is_withholding else None
        self.client.send_keepalive(no_op and sse.encode(no_op, no_op.get("type", "")))  # type: ignore[arg-type]

    def _race_if_slow(self, attempt: TrackedAttempt | None, now: float) -> float:
        """Returns when to look again."""
        facts = self._turn.facts
        if attempt is None or attempt.has_output or self._committed or len(self._running) > 1 or self._hedge:
            return inf
        if facts.is_stateful or facts.previous_id or self._may_run_tools():
            return inf
        started = attempt.record.started
        due = started + self._picker.longest_usual_wait(attempt.index, now - started)
        if now < due:
            return due
        self._hedge = self._picker.hedge(attempt.index)
        self._wake()
        return inf

    # The record

    def _remembered(self) -> int:
        return self.sender.size

    def _quotable(self) -> list[bytes]:
        answer = "" if self._resumed_at is None else self.sender.encoder.shown.text  # a continuation sends that too
        return [*super()._quotable(), answer.encode(errors="replace"), jsonx.dumps(answer)]

    def _note_response_id(self, attempt: TrackedAttempt) -> None:
        if not self._turn.dialect.stores_answers:
            return
        record, gateway = self._record, self._gateway
        theirs = jsonx.string(attempt.tracker.decoder.root.get("id"))[:512]
        response_id = f"resp_{record.id}" if attempt.translated else theirs
        if response_id and response_id != record.response_id:
            record.response_id = self.masker.text(response_id)
            if len(gateway.routing.upstreams) > 1 or record.client:
                gateway.stored_responses.note(record.response_id, attempt.record.upstream, record.client)

    def _complete_record(self) -> None:
        super()._complete_record()
        if self._resumed_at is not None:
            self._record.usage = self._delivered_usage()

    def _delivered_usage(self) -> Usage | None:
        """That of the committed attempt and its continuations."""
        total = None
        for attempt in self._record.attempts:
            if attempt.usage and (attempt is self._committed or attempt.kind == "continuation"):
                total = attempt.usage.plus(total)
        return total
