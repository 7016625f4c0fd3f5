"""At most one timer for each request, however many frames it has, and none for a request that is soon over."""

import asyncio
from collections.abc import Callable
from math import inf
from time import monotonic

_FIRST_LOOK = 0.05


class Timers:
    """Looks at all new requests together, a moment after they began. Each then says when to look again."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.new: set[DeadlineTimer] = set()
        self._older: set[DeadlineTimer] = set()
        self._is_due = False

    def add(self, timer: DeadlineTimer) -> None:
        self.new.add(timer)
        if not self._is_due:
            self._is_due = True
            self.loop.call_later(_FIRST_LOOK, self._look)

    def _look(self) -> None:
        due, self._older, self.new = self._older, self.new, set()
        self._is_due = bool(self._older)
        if self._is_due:
            self.loop.call_later(_FIRST_LOOK, self._look)
        for timer in due:
            timer.fire()


class DeadlineTimer:
    """It is only ever moved earlier. When it fires too soon, its owner sets it again."""

    __slots__ = ("_at", "_callback", "_handle", "_timers")

    def __init__(self, timers: Timers, callback: Callable[[], None]) -> None:
        self._timers = timers
        self._callback: Callable[[], None] | None = callback
        self._at = -inf  # until the first look
        self._handle: asyncio.TimerHandle | None = None
        timers.add(self)

    def no_later_than(self, at: float) -> None:
        if at < self._at and self._callback:
            if self._handle:
                self._handle.cancel()
            self._at = at
            self._handle = self._timers.loop.call_later(max(0.001, at - monotonic()), self.fire)

    def stop(self) -> None:
        if self._handle:
            self._handle.cancel()
        self._callback = self._handle = None
        self._timers.new.discard(self)

    def fire(self) -> None:
        self._at, self._handle = inf, None
        if self._callback:
            self._callback()
