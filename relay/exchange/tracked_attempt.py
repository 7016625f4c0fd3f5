"""An attempt whose answer goes through a tracker."""

import re
from time import monotonic
from typing import TYPE_CHECKING, Any

from relay.accounting.record import AttemptRecord
from relay.core import recovery
from relay.core.flow import Flow
from relay.core.tracker import State
from relay.core.verdict import Cut, Failure, Verdict
from relay.evidence.capture import Recording
from relay.exchange.attempt import Attempt, Outgoing
from relay.upstream.provider import Upstream

if TYPE_CHECKING:
    from relay.exchange.turn_driver import TurnDriver

_WAIT_FOR_DONE = 0.25
_PRICED_BY = ("model", "service_tier", "tool_usage", "cost")
_EVENT_NAME = re.compile(r"[\w.\[\]-]{1,64}", re.ASCII)


class TrackedAttempt(Attempt):
    recording: Recording | None = None
    is_plain = False  # the last read ended in plain text, so the next may be only more of it
    _seen_progress = 0

    def __init__(
        self, owner: TurnDriver, index: int, upstream: Upstream, record: AttemptRecord, outgoing: Outgoing, flow: Flow
    ) -> None:
        super().__init__(owner, index, upstream, record, outgoing)
        self._driver, self.flow, self.tracker = owner, flow, flow.tracker
        self._client = owner.client
        self._longest_gap = 0.0

    @property
    def buffered(self) -> int:
        recorded = self.recording.size if self.recording else 0
        return super().buffered + self.flow.source.buffered + self.tracker.held.size + self.tracker.kept + recorded

    @property
    def text_at(self) -> float:
        """When plain text last went to the client, which the owner does not hear of."""
        return self._progress_at if self.is_plain and self.flow.is_live else 0.0

    def on_data(self, data: bytes) -> None:
        """The path of a token."""
        if self.is_plain and (out := self.flow.plain_text(data)) is not None:
            if out and not self._client.write(out):
                self._wait_for_client()
            now = monotonic()
            if not out and now > self._driver.hold_until and not self.tracker.held.committed:
                self._pass_on(self.flow.commit())
            if now - self._progress_at > self._longest_gap:
                self._longest_gap = now - self._progress_at
            self._progress_at = now
            self.received += len(data)
        else:
            self._read(data, None)

    def _on_body(self, data: bytes, end: Cut | None) -> None:
        data, flow, tracker = self._inflated(data), self.flow, self.tracker
        if end is Cut.EOF and self._inflater is not None and not self._inflater.finished:
            end = Cut.RESET
        if self.recording is not None:
            self.recording.add(data, self._byte_at)
        self._driver.wrote_at = max(self._driver.wrote_at, self.text_at)
        frames = tracker.data_frames
        out = flow.feed(data) if data else b""
        if self._byte_at > self._driver.hold_until and not tracker.held.committed and tracker.verdict is None:
            flow.catch_up()
            out += flow.commit() if tracker.data_frames > frames else b""
        if end is not None:
            out += self._end_flow(end, "")
        self._pass_on(out)

    def _on_cut(self, cut: Cut, detail: str) -> None:
        self._pass_on(self._end_flow(cut, detail))

    def _end_error(self, body: bytes | None) -> None:
        if self.recording is not None and body:
            self.recording.add(body, self._byte_at)
        super()._end_error(body)

    def _end_flow(self, cut: Cut, detail: str) -> bytes:
        if self.recording is not None:
            self.recording.end(cut, monotonic())
        return self.flow.end(cut, detail)

    def _pass_on(self, out: bytes) -> None:
        owner, flow, tracker, record, now = self._driver, self.flow, self.tracker, self.record, self._byte_at
        if tracker.progress != self._seen_progress:
            if self.has_output:
                self._longest_gap = max(self._longest_gap, now - self._progress_at)
            self._seen_progress, self._progress_at = tracker.progress, now
        if tracker.has_output and not self.has_output:
            self.has_output, record.first_output = True, now
            owner.on_output(self)
        verdict = flow.verdict or tracker.verdict
        is_over = verdict is not None and not (tracker.state is State.LINGERING and owner.takes_done())
        has_room = True
        if out or (tracker.held.committed and verdict is None):
            has_room = owner.deliver(self, out, is_over and verdict is not None and verdict.answered)
        if verdict is not None and is_over:
            self.finish(verdict)
            return
        self.is_plain = flow.takes_plain_text and self._inflater is None and self.recording is None
        if not has_room:
            self._wait_for_client()
        elif verdict is not None or tracker.awaits_rest:
            owner.wake_by(self._deadline()[0])
        owner.account()

    def _deadline(self) -> tuple[float, str]:
        policy, tracker = self._policy, self.tracker
        if tracker.verdict is not None:
            return self._progress_at + _WAIT_FOR_DONE, ""
        if tracker.awaits_rest:
            return self._progress_at + policy.terminal_grace, "terminal_grace"
        deadline = (self._progress_at + policy.progress_timeout, "progress_timeout")
        if self._streams or self.flow.source.is_stream:
            deadline = min(deadline, (max(self._byte_at, self._progress_at) + policy.idle_timeout, "idle_timeout"))
            if policy.first_output_timeout and not self.has_output:
                deadline = min(deadline, (self.record.started + policy.first_output_timeout, "first_output_timeout"))
        return deadline

    def _conclude(self, verdict: Verdict) -> Verdict:
        flow, tracker, record = self.flow, self.tracker, self.record
        self._driver.wrote_at, self.is_plain = max(self._driver.wrote_at, self.text_at), False
        flow.abandon(verdict)
        if verdict.reason != Failure.BUG:  # which counts even after a good terminal: the client may not have got that
            verdict = flow.verdict or tracker.verdict or verdict
        record.withheld_calls = tracker.withheld_calls
        record.longest_gap = self._longest_gap if self.has_output else None
        decoder = tracker.decoder
        if self.may_be_accepted and (self.has_output or decoder.report or not recovery.is_refusal(verdict)):
            record.usage = tracker.usage
            record.stated = {key: decoder.root[key] for key in _PRICED_BY if key in decoder.root}
            record.stated["usage"] = decoder.report
        return verdict

    def _evidence(self, now: float) -> dict[str, Any]:
        name = self.tracker.last_event
        name = self._driver.masker.text(name) if _EVENT_NAME.fullmatch(name) else name and "other"
        return super()._evidence(now) | {"frames": self.tracker.data_frames, "last_event": name or None}
