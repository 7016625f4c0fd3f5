"""How much the relay has taken on, and whether it takes more."""

import asyncio
import resource

from relay.config import Limits
from relay.core.verdict import CANCELLED, Failure, Rejection, Verdict

_SPARE_FILES = 64


class Ticket:
    """One admitted request. Whoever must end it early, the client's connection or a shutdown, does so here."""

    __slots__ = ("_held", "_interruption", "_load", "_task")

    def __init__(self, load: "Load") -> None:
        self._load = load
        self._task = asyncio.current_task()
        self._held = 0
        self._interruption: Verdict | None = None

    def hold(self, size: int) -> None:
        """Says how many bytes this request now keeps in memory."""
        self._load.held += size - self._held
        self._held = size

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
        self._load.open.discard(self)


class Load:
    def __init__(self, limits: Limits) -> None:
        self.open: set[Ticket] = set()
        self.sockets = 0
        self.held = 0
        self.draining = False
        self.limit_to(limits)

    def limit_to(self, limits: Limits) -> None:
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        affordable = limits.max_open_requests if files < 0 else max(1, (files - _SPARE_FILES) // 2)
        self.most_open = min(limits.max_open_requests, affordable)  # each request has two sockets
        self._most_held = limits.max_held_bytes

    def admit(self) -> Ticket:
        self.require_room(len(self.open))
        ticket = Ticket(self)
        self.open.add(ticket)
        return ticket

    def require_room(self, already_open: int) -> None:
        if self.draining:
            raise Rejection(503, Failure.SHUTDOWN.value, "The relay is shutting down.")
        if already_open >= self.most_open:
            raise Rejection(503, "too_many_open_requests", f"The relay has {self.most_open} requests open, its limit.")
        self.require_memory()

    def require_memory(self) -> None:
        if self.held > self._most_held:
            raise Rejection(503, "too_many_held_bytes", "The relay holds as many bytes as max_held_bytes allows.")
