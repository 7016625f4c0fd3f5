"""Runs a capture through the rules again, and says what each frame did."""

from collections.abc import Iterator

from relay import dialects
from relay.core.errors import http_error
from relay.core.masking import Masker
from relay.core.source import BodySource
from relay.core.tracker import TOO_LARGE, Rules, Tracker
from relay.core.verdict import Cut, Verdict
from relay.evidence.capture import Capture
from relay.wire import sse
from relay.wire.codings import TooLarge

_SHOWN_CHARS = 72
_ENDS = {Cut.EOF: "the body ended", Cut.RESET: "the connection broke", Cut.STALL: "the relay stopped waiting"}


def replay(capture: Capture) -> Iterator[str]:
    rules = Rules(choices=capture.choices, limit=capture.limit, trust_done=capture.trust_done)
    tracker, source = Tracker(dialects.BY_NAME[capture.dialect], rules, Masker()), BodySource()
    yield f"A {capture.dialect} answer from {_printable(capture.upstream)}, HTTP {capture.status}"
    if capture.status >= 300:
        body = b"".join(data for _, data in capture.timed_reads())
        yield _shortened(body)
        yield _shown(http_error(capture.status, body, Masker()))
        return
    yield f"{'ms':>8}  {'frame':<10}  data"
    for ms, data in capture.timed_reads():
        try:
            for frame in source.feed(data):
                yield _step(tracker, ms, frame)
        except TooLarge:
            tracker.abandon(TOO_LARGE)
            break
    if not capture.is_whole:
        yield "The later reads did not fit in the capture."
    elif capture.end is not None:
        torn = source.buffered if source.is_stream else 0
        if (document := source.document()) is not None:
            tracker.document(document, capture.end, "")
            yield f"{capture.end_ms:>8}  {'document':<10}  {len(document)} bytes"
        elif last := source.last_frame():
            yield _step(tracker, capture.end_ms, last)
        elif torn:
            yield f"{capture.end_ms:>8}  {'torn':<10}  {torn} bytes of a frame that never ended"
        tracker.end(capture.end)
        yield f"{capture.end_ms:>8}  {_ENDS.get(capture.end, 'the body could not be read')}"
    if (verdict := tracker.verdict) is not None:
        yield _shown(verdict)
    if verdict is None or verdict.reason != capture.reason:
        yield _printable(f"Recorded as: {capture.outcome}, {capture.reason}. {capture.message}")


def _step(tracker: Tracker, ms: int, frame: bytes) -> str:
    was_over, held = tracker.verdict is not None, len(tracker.held.frames)
    released = tracker.frame(frame)
    if tracker.verdict is not None:
        fate = "ignored" if was_over else "ends it"
    else:
        fate = (
            "sent" if released and not tracker.held.frames else "held" if len(tracker.held.frames) > held else "dropped"
        )
    return f"{ms:>8}  {fate:<10}  {_shortened(sse.fields(frame)[1] or frame.strip())}"


def _shown(verdict: Verdict) -> str:
    return _printable(f"Verdict: {verdict.outcome}, {verdict.reason}. {verdict.message}")


def _shortened(data: bytes) -> str:
    text = data.decode(errors="replace")
    if len(text) > 2 * _SHOWN_CHARS:
        text = f"{text[: _SHOWN_CHARS // 2]} ... {text[-_SHOWN_CHARS * 3 // 2 :]}"
    return _printable(text)


def _printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)[1:-1]
