"""One attempt, run in this process. The only part of the kit that knows the product's insides."""

from dataclasses import dataclass

from relay import dialects
from relay.core.errors import client_error
from relay.core.masking import Masker
from relay.core.tracker import Rules, Tracker
from relay.core.verdict import Cut, Verdict
from relay.model.usage import Usage
from relay.wire import jsonx
from tests.kit.streams import path

_ENDS = {"eof": Cut.EOF, "reset": Cut.RESET, "stall": Cut.STALL}


@dataclass
class Tracked:
    verdict: Verdict | None
    released: bytes  # of the answer: frames, or the JSON if the client asked for no stream
    ending: bytes  # the frame that tells a streaming client of a failure
    usage: Usage
    withheld_calls: int

    @property
    def received(self):
        return self.released + self.ending

    @property
    def result(self):
        return self.verdict.outcome, self.verdict.reason


def track(dialect, *reads, end="eof", client_dialect=None, streams=True, **rules):
    """`end` is "eof", "reset", "stall", or None while the body goes on. `rules` are fields of the tracker's Rules."""
    assert client_dialect in (None, dialect)
    spoken = dialects.BY_PATH[path(dialect)]
    tracker = Tracker(spoken, Rules(**{"whole": not streams, "needs_terminal": streams, **rules}), Masker())
    for data in reads:
        tracker.feed(data)
    if end:
        tracker.end(_ENDS[end])
    verdict, frames, document, ending = tracker.verdict, tracker.holdback.ready, tracker.document, b""
    if not streams:
        frames = [document or jsonx.dumps(spoken.fold(frames))] if verdict and verdict.answered else []
    elif document:
        frames = spoken.unfold(jsonx.loads_exact(document))
    if streams and verdict and not verdict.answered:
        witness = spoken.witness("1", "m")
        witness.note(frames)
        ending = witness.ending(client_error(verdict, "1"), verdict, tracker.failed_terminal, False)
    return Tracked(verdict, b"".join(frames), ending, tracker.reader.usage(99), tracker.withheld_calls)
