"""Joins later attempts onto the stream that a client is already reading."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum, auto

from relay.core.limits import RESUMABLE_BYTES
from relay.core.seam import Seam, SeamMismatch
from relay.model.usage import Usage
from relay.wire import sse
from relay.wire.jsonx import Json


class Boundary(Enum):
    """What ends a reply's opening text."""

    CALL = auto()
    OTHER = auto()
    UNJOINABLE = auto()  # a refusal, or output that is not text


class Splice(ABC):
    """Follows every frame that the client is sent, and rewrites a continuation's frames to fit behind them.

    Until the seam settles, everything in the reply is dropped: its preamble, its reasoning and the overlap.
    """

    def __init__(self, frame: Callable[[Json], bytes]) -> None:
        self._frame = frame
        self._text: list[str] = []
        self._size = 0
        self._out: list[bytes] = []
        self._seam: Seam | None = None
        self.earlier = Usage()  # of the attempts before the current one
        self.blocked = False  # the client has something that no continuation can follow
        self.signed = False  # it has reasoning that only the same target can read back
        self.has_output = False

    @property
    def text(self) -> str:
        return "".join(self._text)

    @property
    def can_resume(self) -> bool:
        return not self.blocked

    @property
    def text_is_closed(self) -> bool:
        """Whether the provider has ended the last piece of text that the client has."""
        return False

    def follow(self, frames: list[bytes]) -> None:
        """Notes frames that reach the client as they are."""
        for frame in frames:
            if not self.blocked and (event := sse.event_in(frame)):
                self.observe(event)

    def begin(self, seam: Seam, earlier: Usage) -> None:
        self._seam, self.earlier = seam, earlier
        seam.settled = not self.has_output
        self.reset()

    def join(self, frames: list[bytes], *, stopped_short: bool) -> list[bytes]:
        """Raises SeamMismatch. `stopped_short` says that the reply ended at a limit or a filter."""
        seam = self._seam
        assert seam is not None
        for frame in frames:
            event = sse.event_in(frame, exact=True)
            if not event:
                if b"[DONE]" in frame:
                    if not seam.settled:
                        self.carry({}, seam.close(by_call=False))
                    self._out.append(frame)
                continue
            text, boundary = self.read(event)
            if boundary is Boundary.UNJOINABLE and self.has_output:
                self.blocked = seam.settled  # frames that were noted as sent go with this reply
                raise SeamMismatch
            if not seam.settled:
                text = seam.feed(text) if text else ""
                if boundary and not seam.settled:
                    if stopped_short and boundary is not Boundary.CALL:
                        raise SeamMismatch
                    text += seam.close(by_call=boundary is Boundary.CALL)
                if not seam.settled:
                    self.skip(event)
                    continue
            self.carry(event, text)
        out, self._out = self._out, []
        return out

    def emit(self, event: Json) -> None:
        self.observe(event)
        self._out.append(self._frame(event))

    def keep_text(self, text: str) -> None:
        if text:
            self.has_output = True
            if self.keeps(len(text)):
                self._text.append(text)

    def keeps(self, size: int) -> bool:
        self._size += size
        if self._size > RESUMABLE_BYTES:
            self.blocked = True
            self._text.clear()
        return not self.blocked

    @abstractmethod
    def observe(self, event: Json) -> None:
        """Notes an event that the client is sent."""

    @abstractmethod
    def reset(self) -> None:
        """Forgets the previous reply."""

    @abstractmethod
    def read(self, event: Json) -> tuple[str, Boundary | None]:
        """The answer text in an event of the reply, and whether the event ends the opening text."""

    def skip(self, event: Json) -> None:  # noqa: B027
        """Notes an event of the reply that is dropped."""

    @abstractmethod
    def carry(self, event: Json, text: str) -> None:
        """Emits what an event of the reply becomes, with `text` in place of its own."""
