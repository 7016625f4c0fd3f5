"""The only maker of what one turn's client is sent: the upstream's own bytes while they fit, and then an encoder's."""

from collections.abc import Callable

from relay.core.limits import RESUMABLE_BYTES
from relay.model.answer import Delta, Detail, Ended, Event, Section
from relay.model.dialect import Dialect
from relay.model.encoder import Encoder
from relay.wire import jsonx
from relay.wire.jsonx import Json

_BYTES_PER_EVENT = 64


class Sender:
    """A healthy stream never meets an encoder. Its events are only listed, and one catches up with them if needed."""

    __slots__ = ("_dialect", "_encoder", "_make_encoder", "_passed", "forgot_text", "has_ended", "size")

    def __init__(self, dialect: Dialect, make_encoder: Callable[[], Encoder]) -> None:
        self._dialect, self._make_encoder = dialect, make_encoder
        self._encoder: Encoder | None = None
        self._passed: list[Event] = []
        self.size = 0  # of what it remembers
        self.forgot_text = False
        self.has_ended = False  # by a frame of its own

    @property
    def encoder(self) -> Encoder:
        self._encoder = self._encoder or self._make_encoder()
        passed, self._passed = self._passed, []
        self._encoder.follow(passed)
        return self._encoder

    def follow(self, events: list[Event], *, may_forget: bool = True) -> None:
        """Notes events that the client got in other bytes than those of `encode`."""
        self.size += _BYTES_PER_EVENT * len(events)
        for event in events:
            if type(event) is Delta:
                self.size += len(event.text)
        self._passed += events
        if may_forget and (self.forgot_text or self.size > RESUMABLE_BYTES):
            start = len(self._passed) - len(events) if self.forgot_text else 0
            self._passed[start:] = [each for each in self._passed[start:] if type(each) not in (Delta, Section, Detail)]
            self.forgot_text, self.size = True, len(self._passed) * _BYTES_PER_EVENT

    def encode(self, events: list[Event]) -> bytes:
        if self.has_ended or not events:
            return b""
        self.size += sum([len(event.text) for event in events if type(event) is Delta])
        frames = self.frames(self.encoder.payloads(events))
        self.has_ended = type(events[-1]) is Ended
        return frames + self._dialect.closing_frame if self.has_ended else frames

    def document(self, events: list[Event]) -> bytes:
        self.encoder.payloads(events)
        return jsonx.dumps(self.encoder.document())

    def frames(self, payloads: list[Json]) -> bytes:
        return b"".join(map(self.encoder.frame, payloads))
