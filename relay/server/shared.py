"""Limits that hold over all workers, counted in memory that they share.

What a worker has open is in cells that it alone writes, so that these can be cleared when it dies.
"""

import mmap
import tempfile

from relay.config import ConfigError, Limits
from relay.gateway.admission import Admission, OpenRequest

_FEWEST_ROWS = 2**16  # of clients with limits. Pages that are never written take no memory


def _numbers(count: int) -> memoryview[float]:
    """Zeros, shared with every process that is forked later."""
    return memoryview(mmap.mmap(-1, 8 * count)).cast("d")


class SharedMemory:
    def __init__(self, workers: int, clients: int) -> None:
        self.open, self.sockets, self.held = (_numbers(workers) for _ in range(3))  # by worker
        rows = max(_FEWEST_ROWS, 4 * clients)
        self.names, self.requests, self.requests_at = (_numbers(rows) for _ in range(3))  # by client
        self.spent, self.period_start, self.period_end = (_numbers(rows) for _ in range(3))
        self.client_open, self.reserved = ([_numbers(rows) for _ in range(workers)] for _ in range(2))  # by both
        # The kernel frees a file's lock when its holder is killed, which it does not do for a semaphore.
        try:
            self.lock = tempfile.TemporaryFile()  # noqa: SIM115
        except OSError:
            raise ConfigError("--workers needs a temporary folder that it can write to. Set TMPDIR") from None

    def forget(self, place: int) -> None:
        self.open[place] = self.sockets[place] = self.held[place] = 0
        for column in (self.client_open[place], self.reserved[place]):
            column.cast("B")[:] = bytes(column.nbytes)


class _OpenRequests(set[OpenRequest]):
    def __init__(self, cells: memoryview[float], place: int) -> None:
        self._cells, self._place = cells, place

    def discard(self, request: object) -> None:
        super().discard(request)
        self._cells[self._place] = len(self)


class SharedAdmission(Admission):
    def __init__(self, limits: Limits, memory: SharedMemory, place: int) -> None:
        self._memory, self._place = memory, place
        super().__init__(limits)
        self.open = _OpenRequests(memory.open, place)

    def admit(self, files: int) -> OpenRequest:
        """It claims a place before it looks at the others, so that two workers cannot both take the last."""
        self._memory.open[self._place] = len(self.open) + 1
        try:
            return super().admit(files)
        finally:
            self._memory.open[self._place] = len(self.open)

    @property
    def held(self) -> int:
        return int(self._memory.held[self._place])

    @held.setter
    def held(self, size: int) -> None:
        self._memory.held[self._place] = size

    @property
    def sockets(self) -> int:
        return int(self._memory.sockets[self._place])

    @sockets.setter
    def sockets(self, count: int) -> None:
        self._memory.sockets[self._place] = count

    @property
    def open_elsewhere(self) -> int:  # type: ignore[override]
        return self._of_the_others(self._memory.open)

    @property
    def sockets_elsewhere(self) -> int:  # type: ignore[override]
        return self._of_the_others(self._memory.sockets)

    @property
    def held_elsewhere(self) -> int:  # type: ignore[override]
        return self._of_the_others(self._memory.held)

    def _of_the_others(self, cells: memoryview[float]) -> int:
        return int(sum(cells) - cells[self._place])
