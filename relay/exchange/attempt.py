"""One try at one target: its request, its clocks, and its body on the way through a tracker."""

from math import inf
from time import monotonic
from typing import Protocol

from relay.accounting.record import AttemptRecord
from relay.core.facts import CALL, OUTPUT, PROGRESS
from relay.core.limits import HELD_BYTES
from relay.core.seam import SeamMismatch
from relay.core.tracker import Rules, State, Tracker
from relay.core.verdict import SEAM_MISMATCH, Cut, Verdict
from relay.exchange import dialling
from relay.exchange.alarm import Alarm
from relay.exchange.dialling import HttpError
from relay.exchange.turn import Change, Turn
from relay.upstream import headers
from relay.upstream.connection import End, Response
from relay.upstream.pool import Pool, Unreachable
from relay.upstream.routing import Target
from relay.wire.codings import CodingError, Inflater, inflater_for

_WAIT_FOR_DONE = 0.25
_FRAMING = b"accept-encoding: identity\r\ncontent-length: %d\r\n"


class Outlet(Protocol):
    """Where an attempt's released frames go."""

    hold_until: float
    takes_done: bool

    def deliver(self, attempt: "Attempt") -> bool:
        """Returns whether the client can take more at once."""

    async def drain(self) -> None: ...


class Attempt:
    def __init__(
        self, turn: Turn, target: Target, record: AttemptRecord, outlet: Outlet, alarm: Alarm, *, resumes: bool
    ) -> None:
        self._turn, self._outlet, self._alarm = turn, outlet, alarm
        self.target, self.record = target, record
        self._policy = policy = turn.route.policy
        settings = target.upstream.settings
        rules = Rules(
            choices=turn.choices,
            whole=not turn.streams or (policy.delivery == "whole" and not resumes),
            stream_calls=turn.streams and policy.tool_calls == "stream",
            trust_done=settings.trust_done,
            hide_usage=turn.streams and turn.asks_for_usage(target),
            needs_terminal=turn.streams,
        )
        self.tracker = Tracker(turn.dialect, rules, turn.masker)
        self._asked_for_stream = turn.streams or settings.stream_only
        self._inflater: Inflater | None = None
        self._byte_at = self._progress_at = self._began = record.started
        self._on_the_clock = False  # not while dialling, nor while the client is what we wait for
        self._expired = ""
        self._client_is_full = False
        self.response: Response | None = None
        self.http_error: HttpError | None = None
        self.retry_after: float | None = None
        self.may_be_accepted = False

    async def run(self, pool: Pool, change: Change | None) -> None:
        """Ends with a verdict in the tracker."""
        try:
            response = await self._ask(pool, change)
        except Unreachable as cause:
            self.tracker.abandon(dialling.unreachable(self.target.upstream.name, cause))
            return
        self.may_be_accepted = response.status < 300
        if not response.status:
            if self._expired:
                self.tracker.end(Cut.STALL, self._expired)
            self.tracker.abandon(dialling.hung_up(self.target.upstream.name, response))
            return
        self.record.provider_request_id = headers.provider_request_id(response, self._turn.masker)
        if response.status < 300:
            await self._read_answer(response)
        else:
            self._on_the_clock = False
            self.retry_after = headers.retry_after(response)
            verdict, self.http_error = await dialling.read_error(
                response, self._policy.terminal_grace, self._turn.masker
            )
            self.tracker.abandon(verdict)

    def close(self, unless_ended: Verdict) -> Verdict:
        """Lets go of the upstream and completes the record."""
        tracker, record = self.tracker, self.record
        self._on_the_clock = False
        tracker.abandon(unless_ended)
        verdict = record.verdict = record.verdict or tracker.verdict or unless_ended
        record.ended = monotonic()
        record.withheld_calls = tracker.withheld_calls
        if (response := self.response) is not None:
            response.close(wait_for_end=verdict.answered)
            if 200 <= response.status < 300:
                record.usage = tracker.reader.usage(self._turn.prompt_tokens)
        return verdict

    def check_clocks(self, now: float) -> float:
        """Ends the wait if a timeout has passed. Returns when to look again."""
        if not self._on_the_clock or self.response is None:
            return inf
        deadline, name = self._deadline()
        if now < deadline:
            return min(deadline, now + self._policy.idle_timeout)  # by then a JSON answer may have become a stream
        self._expired = f"{name} passed."
        self.response.wake()
        return inf

    def _deadline(self) -> tuple[float, str]:
        policy, tracker = self._policy, self.tracker
        if tracker.verdict is not None:
            return self._progress_at + _WAIT_FOR_DONE, ""
        if tracker.awaits_rest:
            return self._progress_at + policy.terminal_grace, "terminal_grace"
        deadline = (self._progress_at + policy.progress_timeout, "progress_timeout")
        if self._asked_for_stream or tracker.state is State.STREAM:
            deadline = min(deadline, (self._byte_at + policy.idle_timeout, "idle_timeout"))
            if policy.first_output_timeout and self.record.first_output is None:
                deadline = min(deadline, (self._began + policy.first_output_timeout, "first_output_timeout"))
        return deadline

    def _start_clocks(self) -> None:
        self._byte_at = self._progress_at = monotonic()
        self._on_the_clock = True
        self._alarm.no_later_than(self.check_clocks(self._byte_at))

    async def _ask(self, pool: Pool, change: Change | None) -> Response:
        turn, upstream, policy = self._turn, self.target.upstream, self._policy
        patience = min(policy.connect_timeout, (self._asked_for_stream and policy.first_output_timeout) or inf)
        redial = False
        while True:
            response = self.response = await pool.open(upstream.origin, patience, fresh=redial)
            body = turn.body_for(self.target, change)
            response.send(upstream.request_head(b"POST", turn.path, turn.caller, _FRAMING % len(body)), body)
            del body  # not to be kept while the model thinks
            self._start_clocks()
            while not (response.status or response.end or self._expired):
                await response.wait()
            if turn.stateful or not dialling.is_stale(response):
                return response
            response.close()
            redial, self._on_the_clock = True, False

    async def _read_answer(self, response: Response) -> None:
        tracker = self.tracker
        try:
            self._inflater = inflater_for(response.header(b"content-encoding"))
        except CodingError as error:
            tracker.end(Cut.MALFORMED, f"It was sent so that {error}.")
        while self._wants_more():
            if self._client_is_full:
                self._on_the_clock = self._client_is_full = False
                await self._outlet.drain()
                self._start_clocks()
            if data := response.take():
                self._on_data(data)
            elif response.end is not None:
                whole = response.end is End.WHOLE and (self._inflater is None or self._inflater.finished)
                self._end(Cut.EOF if whole else Cut.RESET)
            elif self._expired:
                self._end(Cut.STALL, self._expired)
            else:
                await response.wait(self._on_data)

    def _wants_more(self) -> bool:
        state = self.tracker.state
        return state is not State.CLOSED and (state is not State.LINGERING or self._outlet.takes_done)

    def _on_data(self, data: bytes) -> bool:
        """The per-token path, called straight from the socket's read. Returns False when the task must take over."""
        tracker = self.tracker
        self._byte_at = now = monotonic()
        if self._inflater is not None:
            try:
                data = self._inflater.feed(data, HELD_BYTES)
            except CodingError as error:
                self._end(Cut.MALFORMED, f"It was sent so that {error}.")
                return False
        if seen := tracker.feed(data):
            if seen & PROGRESS:
                record = self.record
                if record.first_output is None:
                    if seen & (OUTPUT | CALL):
                        record.first_output, record.longest_gap = now, 0.0
                elif now - self._progress_at > (record.longest_gap or 0.0):
                    record.longest_gap = now - self._progress_at
                self._progress_at = now
            if not tracker.holdback.committed and now > self._outlet.hold_until and tracker.verdict is None:
                tracker.holdback.commit()
        self._deliver()
        if tracker.verdict is None and not tracker.awaits_rest:
            return not self._client_is_full
        if not self._wants_more():
            return False
        if self.response is not None and self.response.end is None:
            self._alarm.no_later_than(self._deadline()[0])
        return not self._client_is_full

    def _end(self, cut: Cut, detail: str = "") -> None:
        self.tracker.end(cut, detail)
        if self.tracker.document is not None:
            self.record.first_output = monotonic()
        self._deliver()

    def _deliver(self) -> None:
        try:
            self._client_is_full = not self._outlet.deliver(self)
        except SeamMismatch:
            self.record.verdict = SEAM_MISMATCH  # whatever the tracker made of the reply itself
            self.tracker.abandon(SEAM_MISMATCH)
