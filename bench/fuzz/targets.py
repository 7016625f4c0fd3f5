"""What must hold for any bytes that an upstream sends.

An input is two control bytes and a body. The first chooses the rules, the second the ending and where reads fall.
"""

import random
from functools import partial

from relay import dialects
from relay.core.errors import client_error
from relay.core.masking import Masker
from relay.core.tracker import Rules, Tracker
from relay.core.verdict import Cut
from relay.wire import jsonx, sse

CONTROL_BYTES = 2
_ENDINGS = (Cut.EOF, Cut.RESET, Cut.STALL)
_MASKER = Masker(["fuzz-0123456789abcdef", "ten-chars!", "dummy"])


def _reads(body, seed):
    """Mostly long, for speed, with runs of single bytes and a break after half of the line ends."""
    choose, at = random.Random(seed), 0
    while at < len(body):
        end = at + choose.choice((1, 1, 2, 3, 40, 400))
        if choose.random() < 0.5:
            end = min([end, *(found + 1 for mark in b"\r\n" if (found := body.find(mark, at, end)) >= 0)])
        yield body[at:end]
        at = end


def _framed(reads):
    framer = sse.Framer()
    frames = [frame for read in reads for frame in framer.feed(read)]
    return frames, bytes(framer.pending), framer.rest()


def framer(data):
    body = data[CONTROL_BYTES:]
    frames, pending, rest = at_once = _framed([body])
    assert b"".join(frames) + pending == body, "bytes were lost"
    assert rest.rstrip(b"\r\n") == pending.rstrip(b"\r\n"), "the last frame changed"
    assert _framed(_reads(body, data[1])) == at_once, "the frames depend on the reads"
    assert _framed(body[at : at + 1] for at in range(len(body))) == at_once, "the frames depend on the reads"
    for frame in (*frames, rest):
        assert b"" not in frame.lstrip(b"\r\n").splitlines()[:-1], "two frames came as one"
        sse.fields(frame)


def _tracked(dialect, rules, reads, ending):
    tracker, first = Tracker(dialect, rules, _MASKER), None
    for read in reads:
        tracker.feed(read)
        first = first or tracker.verdict
    tracker.end(ending)
    assert tracker.verdict is not None, "no verdict"
    assert first is None or first is tracker.verdict, "the verdict changed"
    return tracker


def _outcome(tracker):
    return {
        "verdict": tracker.verdict,
        "frames": tracker.holdback.ready,
        "document": tracker.document,
        "withheld calls": tracker.withheld_calls,
        "usage": tracker.reader.usage(1),
    }


def _tell_a_client(dialect, tracker, as_incomplete):
    """Everything that an exchange does with what a tracker releases."""
    verdict, frames, document = tracker.verdict, tracker.holdback.ready, tracker.document
    witness = dialect.witness("id", "model")
    witness.note(frames)
    witness.no_op(tracker.reader.head)
    if verdict.answered:
        assert frames or document, "an answer with nothing in it"
        dialect.unfold(jsonx.loads_exact(document or jsonx.dumps(dialect.fold(frames))))
    else:
        assert document is None, "a failed document was released"
        ending = witness.ending(client_error(verdict, "id"), verdict, tracker.failed_terminal, as_incomplete)
        assert _framed([ending])[0] == [ending] and sse.event_in(ending).get("error"), "the ending is not one error"


def _reader(dialect, data):
    whole, stream_calls, trust_done, hide_usage, folds, two, as_incomplete, legacy = (
        bool(data[0] >> bit & 1) for bit in range(8)
    )
    if dialect is dialects.CHAT and legacy:
        dialect = dialects.COMPLETIONS
    rules = Rules(
        choices=dialect.choices({"n": 1 + two}),
        whole=whole or folds,
        stream_calls=stream_calls and not folds,
        trust_done=trust_done,
        hide_usage=hide_usage and not folds,
        needs_terminal=not folds,
    )
    body, ending = data[CONTROL_BYTES:], _ENDINGS[data[1] % len(_ENDINGS)]
    tracker = _tracked(dialect, rules, [body], ending)
    in_pieces = _outcome(_tracked(dialect, rules, _reads(body, data[1]), ending))
    for name, value in _outcome(tracker).items():
        assert value == in_pieces[name], f"the reads changed the {name}"
    _tell_a_client(dialect, tracker, as_incomplete)


TARGETS = {
    "framer": framer,
    **{each.name: partial(_reader, each) for each in (dialects.CHAT, dialects.RESPONSES, dialects.MESSAGES)},
}
