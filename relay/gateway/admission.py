"""How much the relay has taken on, and whether it takes more."""

import asyncio
import contextlib
import resource
from collections.abc import Iterator
from math import inf

from relay.config import Limits
from relay.core.rejection import Rejection
from relay.core.verdict import CANCELLED, Failure, Verdict

_SPARE_FILES = 64
_SMALL = 2**18
_FREE_TO_BEGIN, _TAKEN_BY_WORK = 3, 8  # times the size of a body that is read or rewritten


class Holding:
    """Memory that counts towards `max_held_bytes`."""

    __slots__ = ("_admission", "held")

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self.held = 0

    def hold(self, size: int) -> None:
        """Says how many bytes it now is."""
        if size != self.held:
            self._admission.held += size - self.held
            self.held = size

    @property
    def must_go(self) -> bool:
        """Past the limit, only what is large has to give way. It needs room to be read, too."""
        if self.held <= _SMALL:
            return False
        admission = self._admission
        return admission.lacks(admission.working) or admission.is_crowded(admission.working + 2 * self.held, self)


class OpenRequest(Holding):
    """One admitted request. Whoever must end it early, the client's connection or a shutdown, does so here."""

    __slots__ = ("_files", "_interruption", "_task")

    def __init__(self, admission: Admission, files: int) -> None:
        self._admission, self._files = admission, files
        admission.open.add(self)
        admission.files += files
        self._task = asyncio.current_task()
        self.held = 0
        self._interruption: Verdict | None = None

    def interrupt(self, cause: Verdict = CANCELLED) -> None:
        if self._task is not None and self._interruption is None:
            self._interruption = cause
            self._task.cancel()

    def cause(self, cancellation: asyncio.CancelledError) -> Verdict:
        """Why the task was cancelled. A cancellation from anywhere else goes on its way."""
        if self._interruption is None:
            raise cancellation
        if self._task is not None:
            self._task.uncancel()
        return self._interruption

    def close(self) -> None:
        self.hold(0)
        self._task = None
        self._admission.open.discard(self)
        self._admission.files -= self._files


class Admission:
    open_elsewhere = sockets_elsewhere = held_elsewhere = 0  # in the other workers, which share the limits

    def __init__(self, limits: Limits) -> None:
        self.open: set[OpenRequest] = set()
        self.sockets = 0  # WebSockets
        self.files = 0  # the sockets of the open requests
        self.held = 0
        self._work: list[int] = []  # what each thread takes, beside what its request holds
        self.spooled = 0  # bytes of uploads, on disk
        self.draining = False
        self.limit_to(limits)

    def limit_to(self, limits: Limits) -> None:
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most_files = inf if files == resource.RLIM_INFINITY else files - _SPARE_FILES
        self._most_open = limits.max_open_requests
        self._most_held = limits.max_held_bytes

    def admit(self, files: int) -> OpenRequest:
        """`files` is how many sockets the request needs."""
        self._require_room(len(self.open) + self.open_elsewhere, files)
        return OpenRequest(self, files)

    def require_room_for_a_socket(self) -> None:
        self._require_room(max(self.sockets + self.sockets_elsewhere, len(self.open) + self.open_elsewhere), 2)

    def _require_room(self, already_open: int, files: int) -> None:
        if self.draining:
            raise Rejection(503, Failure.SHUTDOWN.value, "The relay is shutting down.")
        if already_open >= self._most_open or self.files + self.sockets + files > self._most_files:
            limit = "max_open_requests" if already_open >= self._most_open else "its limit on open files"
            raise Rejection(503, "too_many_open_requests", f"The relay has as many requests open as {limit} allows.")
        if self.lacks(0):
            raise too_many_held_bytes()

    @property
    def working(self) -> int:
        """A guess, so it never takes more than half of the room."""
        return min(sum(self._work), self._most_held // 2)

    def lacks(self, more: int) -> bool:
        return self.held + self.held_elsewhere + more > self._most_held

    def is_crowded(self, more: int, own: Holding) -> bool:
        """Not if `own` is nearly all that is held, since waiting would not help it."""
        return self.lacks(more) and self.held + self.held_elsewhere - own.held > own.held // 4

    @contextlib.contextmanager
    def room_to_rework(self, size: int, request: Holding) -> Iterator[None]:
        if self.is_crowded(_FREE_TO_BEGIN * size, request):
            raise too_many_held_bytes()
        self._work.append(_TAKEN_BY_WORK * size)
        try:
            yield
        finally:
            self._work.remove(_TAKEN_BY_WORK * size)


def too_many_held_bytes() -> Rejection:
    return Rejection(503, "too_many_held_bytes", "The relay holds as many bytes as max_held_bytes allows.")
