"""Which frames the client may have yet. Frames leave in the order they came, so a healthy stream keeps its bytes."""

from dataclasses import dataclass
from itertools import chain

from relay.model.answer import Event


@dataclass(slots=True)
class Release:
    frames: list[bytes] | None  # None if a rule has changed the events, so that the bytes no longer fit them
    events: list[Event]


class HeldFrames:
    """Until the commit nothing leaves, so the attempt can be thrown away unseen. After it, all leaves but what
    follows the first frame of a call or the latest stop reason. That waits for the verdict.
    """

    __slots__ = ("_call_at", "_events", "_reason_at", "committed", "frames", "size")

    def __init__(self) -> None:
        self.frames: list[bytes] = []
        self._events: list[list[Event]] = []
        self._call_at: int | None = None
        self._reason_at: int | None = None
        self.committed = False
        self.size = 0

    def add(self, frame: bytes, events: list[Event], *, of_call: bool = False, gives_reason: bool = False) -> None:
        if of_call and self._call_at is None:
            self._call_at = len(self.frames)
        if gives_reason:
            self._reason_at = len(self.frames)
        self.frames.append(frame)
        self._events.append(events)
        self.size += len(frame)

    @property
    def free(self) -> int:
        """How many frames a commit lets go."""
        call_at, reason_at = self._call_at, self._reason_at
        if call_at is None:
            return len(self.frames) if reason_at is None else reason_at
        return call_at if reason_at is None else min(call_at, reason_at)

    def release(self) -> Release | None:
        count = self.free if self.committed else 0
        if not count:
            return None
        if self._call_at is not None:
            self._call_at -= count
        if self._reason_at is not None:
            self._reason_at -= count
        return self.take(count)

    def take(self, count: int | None = None) -> Release:
        frames, events = self.frames[:count], [*chain.from_iterable(self._events[:count])]
        del self.frames[:count], self._events[:count]
        self.size = self.size - sum(map(len, frames)) if self.frames else 0
        return Release(frames, events)
