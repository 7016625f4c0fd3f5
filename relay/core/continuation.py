"""Resuming an answer that was cut after the client had seen part of it."""

from collections.abc import Collection
from dataclasses import replace

from relay.core import reasons
from relay.core.seam import ASKED, PrefilledSeam, Seam, SeamMismatch, VerifiedSeam, ends_with_the_tag
from relay.core.verdict import SEAM_MISMATCH, Verdict
from relay.model.answer import Answer, Began, Closed, Delta, Ended, Event, Kind, Opened, Part, PartEvent, Stopped
from relay.model.dialect import Prefill, Resumption
from relay.model.usage import Usage, tokens_in

_JOINABLE = (Kind.TEXT, Kind.REASONING)


def can_resume(shown: Answer) -> bool:
    """Thinking without its signature would make the provider refuse the client's next turn."""
    is_plain = all(part.kind in _JOINABLE and not part.choice for part in shown.texts)
    last = next(reversed(shown.texts), None)
    unsigned = any(part.awaits_signature and (part is last or not part.finished) for part in shown.open)
    return is_plain and not shown.stops and not unsigned and not ends_with_the_tag(shown.text)


def plan(
    shown: Answer, earlier: Usage, style: Prefill | None, styles: Collection[Prefill], *, call_had_begun: bool
) -> tuple[Resumption | None, Join]:
    """How to ask a target with this prefill `style` for the rest, and the filter for its reply."""
    sent = shown.text
    spent = tokens_in(sum(len(piece) for pieces in shown.texts.values() for piece in pieces))
    last = next((part for part in reversed(shown.texts) if part.kind is Kind.TEXT), None)
    # A reply without the call that had begun would end an agent's turn in silence.
    was_closed = bool(sent and last and (last.text_is_whole or last not in shown.open)) and not call_had_begun
    if style in styles or not sent.strip():
        prefilled = PrefilledSeam(sent, was_closed=was_closed)
        prefilled.settled = not shown.texts
        resumption = Resumption(prefilled.prefill, spent, style) if prefilled.prefill else None
        return resumption, Join(shown, prefilled, earlier)
    verified = VerifiedSeam(sent, was_closed=was_closed, call_had_begun=call_had_begun)
    spent = max(1, spent - tokens_in(ASKED))  # the overlap has to be written again
    return Resumption(sent, spent, None, verified.instruction), Join(shown, verified, earlier)


class Join:
    """Fits a reply's events behind those that the client has.

    Until the seam settles, everything in the reply is dropped: its preamble, its reasoning and the overlap.
    """

    def __init__(self, shown: Answer, seam: Seam, earlier: Usage) -> None:
        self._seam, self._earlier = seam, earlier
        self._has_begun, self._has_output = shown.head is not None, bool(shown.texts)
        self._open = list(shown.open)  # at the client, from earlier attempts
        last = next(reversed(shown.texts), None)
        self._joined = last if last in shown.open and last.kind is Kind.TEXT else None
        self._source: Part | None = None  # the reply's part that goes on in `_joined`
        self._kept: set[Part] = set()
        self._stop: Stopped | None = None
        self._tail = ""  # of the text that the reply has added
        self.verdict: Verdict | None = None

    def passes(self, part: Part) -> Part | None:
        return self._joined if part is self._source else part if part in self._kept else None

    def events(self, events: list[Event]) -> list[Event]:
        out: list[Event] = []
        try:
            for event in events:
                self._take(event, out)
        except SeamMismatch:
            self.verdict = SEAM_MISMATCH
            return []
        return out

    def _take(self, event: Event, out: list[Event]) -> None:
        seam, part = self._seam, event.part if isinstance(event, PartEvent) else None
        if part and self._has_output and part.kind not in (*_JOINABLE, Kind.CALL):
            raise SeamMismatch
        if isinstance(event, Closed | Ended) and isinstance(seam, VerifiedSeam) and ends_with_the_tag(self._tail):
            raise SeamMismatch
        match event:
            case Began() if not self._has_begun:
                self._has_begun = True
                out.append(event)
            case Stopped():
                self._stop = event
            case Ended(usage):
                if not seam.settled:
                    if self._stop and self._stop.stop in reasons.SHORT:
                        raise SeamMismatch
                    self._say(seam.close(by_call=False), out)
                out += [
                    *([self._stop] if self._stop else []),
                    replace(event, usage=usage.plus(self._earlier), report=None, native=None),
                ]
            case Delta(part, text) if not seam.settled and part.kind is Kind.TEXT:
                text = seam.feed(text)
                if seam.settled:
                    self._source = part  # type: ignore[unreachable]
                    self._say(text, out)
            case Delta(part, text) if part is self._source:
                self._say(text, out)
            case Closed(part) if part is self._source:
                self._close_open(out)
            case Opened(part) if seam.settled or part.kind is Kind.CALL:
                if not seam.settled:
                    self._say(seam.close(by_call=True), out)
                self._close_open(out)
                self._kept.add(part)
                out.append(event)
            case _ if part in self._kept:
                out.append(event)

    def _say(self, text: str, out: list[Event]) -> None:
        if not text:
            return
        if self._joined is None:
            self._close_open(out)
            self._joined = Part(Kind.TEXT)
            self._open.append(self._joined)
            out.append(Opened(self._joined))
        self._joined.final, self._joined.text_is_whole = None, False
        self._tail = (self._tail + text)[-ASKED:]
        out.append(Delta(self._joined, text))

    def _close_open(self, out: list[Event]) -> None:
        out += map(Closed, self._open)
        self._open, self._joined = [], None
