"""Resuming an answer that was cut after the client had seen part of it."""

from functools import partial

from relay.core.seam import ASKED, PrefilledSeam, VerifiedSeam
from relay.core.splice import Splice
from relay.core.verdict import Cut, Outcome, Verdict
from relay.exchange.attempt import Attempt
from relay.exchange.turn import Change, Turn
from relay.model.usage import Usage, tokens_in
from relay.upstream.routing import Target


class Continuation:
    def __init__(self, turn: Turn, splice: Splice) -> None:
        self._turn, self._splice = turn, splice
        self._call_had_begun = self._was_closed = False
        self._contributed = True  # the current attempt has sent something
        self._characters = 0
        self.left = turn.route.policy.max_continuations
        self.only: int | None = None  # the one target that can go on
        self.usage = Usage()

    def allows_another(self, attempt: Attempt, target: int) -> bool:
        """Takes in how the latest attempt ended."""
        tracker, splice = attempt.tracker, self._splice
        reader = tracker.reader
        self.usage = self.usage.plus(attempt.record.usage)
        if self._contributed:
            self._call_had_begun = bool(reader.calls)
            self._was_closed = splice.text_is_closed or bool(reader.calls) or reader.finished
            self._characters += reader.characters
            if splice.signed and self.only is None:
                self.only = target
            may_be_whole = tracker.verdict is not None and tracker.verdict.reason == Cut.NO_TERMINAL
            if may_be_whole or tracker.holdback.calls_left:
                return False
        return splice.can_resume and not reader.side_effects

    def begin(self, target: Target) -> Change | None:
        """Returns how the request has to change for this target."""
        turn, sent, style = self._turn, self._splice.text, target.upstream.settings.prefill
        self.left -= 1
        self._contributed = False
        resume, spent = turn.dialect.resume, tokens_in(self._characters)
        if style in turn.prefills or not sent.strip():
            prefilled = PrefilledSeam(sent, was_closed=self._was_closed)
            self._splice.begin(prefilled, self.usage)
            if not prefilled.prefill:
                return None
            return partial(resume, sent=prefilled.prefill, spent=spent, prefill=style, instruction="")
        verified = VerifiedSeam(sent, was_closed=self._was_closed, call_had_begun=self._call_had_begun)
        self._splice.begin(verified, self.usage)
        spent = max(1, spent - tokens_in(ASKED))  # the overlap has to be written again
        return partial(resume, sent=sent, spent=spent, prefill=None, instruction=verified.instruction)

    def join(self, frames: list[bytes], verdict: Verdict | None) -> list[bytes]:
        frames = self._splice.join(frames, stopped_short=verdict is not None and verdict.outcome is Outcome.INCOMPLETE)
        self._contributed = self._contributed or bool(frames)
        return frames
