"""One attempt, run in this process. The only part of the kit that knows the product's insides."""

from dataclasses import dataclass
from functools import partial

from relay import dialects
from relay.core import continuation
from relay.core.errors import client_error
from relay.core.flow import Flow
from relay.core.masking import Masker
from relay.core.sender import Sender
from relay.core.tracker import Rules, Tracker
from relay.core.verdict import Cut, Verdict
from relay.model.usage import Usage
from relay.translation.answers import AnswerTranslator, Restoration
from relay.translation.envelope import Maker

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


def track(dialect, *reads, end="eof", client_dialect=None, streams=True, quick=True, keys=(), rest=None, **rules):
    """`end` is "eof", "reset", "stall", or None while the body goes on. `rules` are fields of the tracker's Rules.

    Without `quick`, plain text takes the same way as any other frame. `rest` is the reads of a continuation, which is
    played if the first answer is cut and can be resumed.
    """
    spoken, client = dialects.BY_NAME[dialect], dialects.BY_NAME[client_dialect or dialect]
    translated = client is not spoken
    rules = {"whole": not streams, "needs_terminal": streams or translated, "prompt_tokens": lambda: 99} | rules
    sender, released = Sender(client, partial(client.encoder, "1", "m", 0, True)), []

    def attempt(reads, *filters):
        tracker = Tracker(spoken, Rules(**rules), Masker(keys))
        translator = AnswerTranslator(spoken, Maker("a", dialect, "m"), Restoration(), "1", lambda: tracker.usage)
        flow = Flow(tracker, sender, [*[translator] * translated, *filters], streams=streams)
        for data in reads:
            if not quick:
                released.extend(map(flow._frame, flow.source.feed(data)))
                continue
            plain = flow.plain_text(data) if flow.takes_plain_text else None
            released.append(flow.feed(data) if plain is None else plain)
        if end:
            released.append(flow.end(_ENDS[end]))
        return tracker, flow.verdict or tracker.verdict

    tracker, verdict = attempt(reads)
    if rest and not verdict.answered and any(released) and continuation.can_resume(shown := sender.encoder.shown):
        _, join = continuation.plan(shown, tracker.usage, None, (), call_had_begun=bool(tracker.calls))
        resumed = attempt(rest, join)[1]
        verdict = resumed if resumed.answered else verdict
    ending = b""
    if streams and verdict and not verdict.answered:
        error = client_error(verdict, "1", client, translated=translated)
        own = None if translated else tracker.failed_terminal
        ending = sender.frames([sender.encoder.failure(error, verdict.provider_code, own, None)])
    return Tracked(verdict, b"".join(released), ending, tracker.usage, tracker.withheld_calls)
