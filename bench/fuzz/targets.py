"""What must hold for any bytes that an upstream sends, and for any request that is translated.

An input is two control bytes and a body. The first chooses the rules, the second the ending, the client's dialect and
where reads fall.
"""

import json
import random
from functools import partial

from relay import dialects, translation
from relay.model.dialect import Resumption
from relay.model.history import Cleaner, Entry, Flaws
from relay.model.request import Untranslatable
from relay.translation.envelope import Maker
from relay.wire import jsonx, sse
from relay.wire.raw_body import RawBody
from tests.kit.streams import WITH_TOOLS, Read
from tests.kit.tracking import track

CONTROL_BYTES = 2
RESUMED = b": and then\n\n"  # what follows this in a body is the reply to a continuation
_ENDINGS = ("eof", "reset", "stall")
_KEYS = ["fuzz-0123456789abcdef", "ten-chars!", "dummy"]
_MENDS = [
    {"limit": 100},
    {"short_ids": True},
    {"effort": None},
    {"thinking_budget": True},
    {"reasoning_content": "add"},
    {"thought_signature": True},
    {"signatures": True},
]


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


def _answer(dialect, data):
    whole, stream_calls, trust_done, hide_usage, folds, two, translates, legacy = (
        bool(data[0] >> bit & 1) for bit in range(8)
    )
    client = WITH_TOOLS[data[1] // 3 % 3] if translates else dialect
    if dialect == "chat" and legacy:
        dialect = client = "completions"
    is_live = not folds and client == dialect
    body, _, rest = data[CONTROL_BYTES:].partition(RESUMED)
    play = partial(
        track,
        dialect,
        end=_ENDINGS[data[1] % 3],
        client_dialect=client,
        streams=not folds,
        keys=_KEYS,
        rest=[rest] if rest and not (stream_calls or two or dialect == "completions") else None,
        choices=1 + (two and client == dialect and dialect in ("chat", "completions")),
        whole=whole or folds,
        stream_calls=stream_calls and is_live,
        trust_done=trust_done,
        hide_usage=hide_usage and is_live,
    )
    tracked = play(body)
    assert tracked.verdict is not None, "no verdict"
    for cause, other in (("reads", play(*_reads(body, data[1]))), ("quick path", play(body, quick=False))):
        if other.released != tracked.released and not folds and (whole or client != dialect or other.withheld_calls):
            # A run of text that was held is written anew as one delta, so only what the frames add up to is the same.
            ours, theirs = (track(client, each.released, streams=False, quick=False) for each in (tracked, other))
            is_cut_alike = client != dialect and Read.of(tracked.released).text == Read.of(other.released).text
            if ours == theirs and (ours.verdict.answered or is_cut_alike):
                other.released = tracked.released
        for name, value in vars(tracked).items():
            assert value == getattr(other, name), f"the {cause} changed the {name}"
    assert tracked.released or not tracked.verdict.answered, "an answer with nothing in it"
    if folds:
        assert tracked.verdict.answered or not tracked.released, "a failed document was released"
        assert not tracked.released or type(jsonx.loads(tracked.released)) is dict, "the document is no object"
    elif not tracked.verdict.answered:
        ending = tracked.ending
        assert _framed([ending])[0] == [ending] and jsonx.loads(sse.fields(ending)[1])["error"], "no single error"
        assert sse.DONE not in _framed([tracked.released])[0], "a cut stream was closed"


def _request(dialect, data):
    try:
        body = RawBody(data[CONTROL_BYTES:])
    except TypeError, ValueError:
        return
    own, mends = dialects.BY_NAME[dialect], {}
    for bit, mend in enumerate(_MENDS):
        mends |= mend if data[0] >> bit & 1 else {}
    if own.facts(body).can_resume:
        json.loads(body.plus(own.resumed(body, Resumption("So far", 2, "trailing" if data[1] % 2 else None, "Go on."))))
    entries = [Entry(raw, jsonx.obj(jsonx.loads_exact(raw))) for raw in body.elements(own.history_key)]
    json.loads(body.edited({own.history_key: own.cleaned(entries, Cleaner(Flaws(True, True, True, True)))}))

    assert own.facts(RawBody(body.data, wants_all=True)) == own.facts(body), "the facts depend on how it is parsed"

    def translated(into, wants_all=False):
        try:
            request = translation.read(dialect, RawBody(body.data, wants_all=wants_all))
            return translation.write(request, Maker("a", into, "m"), dict(mends), streams=bool(data[1] % 2)).body
        except Untranslatable:
            return None

    for other in WITH_TOOLS:
        if other != dialect and (written := translated(other)):
            assert written == translated(other, wants_all=True), "a translation is not a function of its request"
            assert type(json.loads(written)[dialects.BY_NAME[other].history_key]) is list, "it has no history"


TARGETS = {
    "framer": framer,
    **{dialect: partial(_answer, dialect) for dialect in WITH_TOOLS},
    **{f"{dialect}-request": partial(_request, dialect) for dialect in WITH_TOOLS},
}
