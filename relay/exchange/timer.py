"""One timer for each request, however many frames it has."""

import asyncio
import time
from collections.abc import Callable
from math import inf


class DeadlineTimer:
    """It is only ever moved earlier. When it fires too soon, its owner sets it again."""

    __slots__ = ("_at", "_callback", "_timer")

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback: Callable[[], None] | None = callback
        self._at = inf
        self._timer: asyncio.TimerHandle | None = None

    def no_later_than(self, at: float) -> None:
        if at < self._at and self._callback:
            if self._timer:
                self._timer.cancel()
            self._at = at
            self._timer = asyncio.get_running_loop().call_later(max(0.001, at - time.monotonic()), self._fire)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._callback = self._timer = None

    def _fire(self) -> None:
        self._at, self._timer = inf, None
        if self._callback:
            self._callback()
