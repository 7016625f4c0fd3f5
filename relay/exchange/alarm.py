"""One timer per request, however many frames it has."""

import asyncio
import time
from collections.abc import Callable
from math import inf


class Alarm:
    """It is only ever moved earlier. When it rings too soon, its owner sets it again."""

    __slots__ = ("_at", "_ring", "_timer")

    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring: Callable[[], None] | None = ring
        self._at = inf
        self._timer: asyncio.TimerHandle | None = None

    def no_later_than(self, at: float) -> None:
        if at < self._at and self._ring:
            if self._timer:
                self._timer.cancel()
            self._at = at
            self._timer = asyncio.get_running_loop().call_later(max(0.001, at - time.monotonic()), self._rings)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._ring = self._timer = None

    def _rings(self) -> None:
        self._at, self._timer = inf, None
        if self._ring:
            self._ring()
