"""One attempt's way from the upstream's bytes to the client's: source, tracker, filters, sender."""

from collections.abc import Callable, Sequence
from typing import Any, Final, Protocol

from relay.core.held import Release
from relay.core.sender import Sender
from relay.core.source import BodySource
from relay.core.tracker import TOO_LARGE, State, Tracker
from relay.core.verdict import Cut, Verdict
from relay.model.answer import Began, Event, Part
from relay.wire.codings import TooLarge
from relay.wire.jsonx import REFUSED

_MOST_PLAIN: Final = 64  # frames of plain text that go past before they are accounted for
_LONGEST_PLAIN: Final = 2048


class Filter(Protocol):
    """Changes an attempt's events on their way to the client."""

    verdict: Verdict | None  # set once it has ended the attempt itself

    def events(self, events: list[Event]) -> list[Event]: ...

    def passes(self, part: Part) -> Part | None:
        """The part under which more text of this one would come out unchanged, if it would."""


class Flow:
    """Most frames are only more text for the open part. `plain_text` knows those by one check in C, and
    each run of them becomes one event later.
    """

    def __init__(self, tracker: Tracker, sender: Sender, filters: Sequence[Filter] = (), *, streams: bool) -> None:
        self.tracker, self._sender, self._filters, self._streams = tracker, sender, filters, streams
        self.source = BodySource()
        self.verdict: Verdict | None = None  # a filter's, which overrides the tracker's
        self.has_sent = False  # anything of its own, through its filters
        self._part: Part | None = None  # that plain text goes to
        self._prefix, self._start = b"\0", 0  # of such a frame, up to its data
        self._decode: Callable[[str], Any] = len
        self._text_of: Callable[[Any], str] = str
        self._write: Callable[[str], bytes] | None = None  # unless the frame's own bytes fit
        self.is_live = False  # plain text goes straight to the client, and not behind what is held
        self._held: list[bytes] = []
        self._texts: list[str] = []
        self._last: Any = None

    @property
    def takes_plain_text(self) -> bool:
        """Whether a read may go straight to `plain_text`."""
        return self._part is not None and not self.source.buffered

    def plain_text(self, frame: bytes) -> bytes | None:
        """What the client gets, or None if these bytes are not exactly one such frame."""
        start, texts = self._start, self._texts
        if not frame.startswith(self._prefix) or frame[frame.find(b"\n", start, _LONGEST_PLAIN) :] != b"\n\n":
            return None
        try:
            last = self._decode(frame[start:].decode())  # of bytes, the fields that it skips would go unchecked
        except REFUSED:
            return None
        if not (text := self._text_of(last)) or len(texts) >= _MOST_PLAIN:
            return None
        texts.append(text)
        self._last = last
        if self.is_live:
            return frame if self._write is None else self._write(text)
        self._held.append(frame)
        return b""

    def feed(self, data: bytes) -> bytes:
        try:
            frames = self.source.feed(data)
        except TooLarge:
            self.abandon(TOO_LARGE)
            return b""
        out, waiting = [], len(self._texts)
        for frame in frames:
            plain = None if self._part is None else self.plain_text(frame)
            out.append(self._frame(frame) if plain is None else plain)
        self.tracker.progress += len(self._texts) > waiting
        return b"".join(out)

    def end(self, cut: Cut, detail: str = "") -> bytes:
        """For a client that asked for no stream, this is its whole document, if it has not had that yet."""
        self.catch_up()
        tracker, out = self.tracker, b""
        if tracker.state is State.CLOSED:
            return out
        if not self.source.is_stream and (body := self.source.document()) is not None:
            return self._send(tracker.document(body, cut, detail), fits=not self._streams)
        if self.source.buffered and (frame := self.source.last_frame()):
            out = self._frame(frame)
        return out + self._send(tracker.end(cut, detail))

    def commit(self) -> bytes:
        """A call may begin in the very first frame. A client of another dialect still gets its preamble."""
        self.catch_up()
        release, root = self.tracker.commit(), self.tracker.decoder.root
        return self._send(release or (Release(None, [Began(root)]) if self._filters and root else None))

    def abandon(self, verdict: Verdict) -> None:
        self.catch_up()
        self.tracker.abandon(verdict)
        self.source.discard()

    def catch_up(self) -> None:
        """Accounts for the plain text that went past. The next frame takes the full way."""
        part, texts = self._part, self._texts
        self._part, self._prefix = None, b"\0"
        if part is not None and texts:
            held, self._held, self._texts = b"".join(self._held), [], []
            events = self.tracker.decoder.after_plain_text(part, "".join(texts), self._last)
            self.tracker.note_plain(events, len(texts), held)
            if not held:
                self._sender.follow(self._filtered(events), may_forget=not self._filters)

    def _frame(self, frame: bytes) -> bytes:
        if self._part is not None:
            self.catch_up()
        release = self.tracker.frame(frame)
        out = b"" if release is None else self._send(release)
        if self.tracker.growing is not None:
            self._expect_plain_text(self.tracker.growing, frame)
        return out

    def _send(self, release: Release | None, *, fits: bool | None = None) -> bytes:
        """`fits` says whether the upstream's bytes are in the form that the client asked for."""
        if release is None:
            return b""
        frames, events = release.frames, release.events
        if frames is not None and not self._filters and (self._streams if fits is None else fits):
            if self._streams:
                self._sender.follow(events)
            return b"" if self._sender.has_ended else b"".join(frames)
        events = self._filtered(events)
        self.has_sent |= bool(events)
        if self._streams:
            return self._sender.encode(events)
        return self._sender.document(events) if events else b""

    def _filtered(self, events: list[Event]) -> list[Event]:
        for each in self._filters:
            events = each.events(events)
            if each.verdict is not None:
                self.verdict = each.verdict
                self.tracker.abandon(each.verdict)
        return events

    def _expect_plain_text(self, part: Part, frame: bytes) -> None:
        tracker = self.tracker
        if tracker.awaits_rest or tracker.verdict is not None or not self._streams:  # a fold needs every field
            return
        self.is_live = not tracker.held.frames
        filters = self._filters if self.is_live else ()
        shown: Part | None = part
        for each in filters:
            shown = shown and each.passes(shown)
        start = frame.find(b"{")
        prefix = frame[:start]
        if shown and prefix.rstrip().endswith(b"data:") and (plain := tracker.decoder.plain_text(part)):
            self._part, self._prefix, self._start, (self._decode, self._text_of) = part, prefix, start, plain
            self._write = self._sender.encoder.text_writer(shown) if filters else None
