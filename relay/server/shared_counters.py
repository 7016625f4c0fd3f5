"""Clients' limits that hold over all workers."""

import contextlib
import fcntl
import hashlib
from collections.abc import Iterator

from relay.config import Client
from relay.gateway.counters import Claim, Counters, Refusal
from relay.ledger.spending import Period
from relay.server.shared import SharedMemory


class SharedCounters(Counters):
    """Each step runs under the lock, on a client's counts as they are over all workers."""

    def __init__(self, memory: SharedMemory, place: int) -> None:
        super().__init__()
        self._memory, self._place = memory, place
        self._rows: dict[str, int] = {}

    def take(self, client: str, limits: Client, claim: Claim | None, now: float) -> Refusal | None:
        with self._in_step(client):
            return super().take(client, limits, claim, now)

    def give_back(self, client: str) -> None:
        self._memory.client_open[self._place][self._rows[client]] -= 1  # our own cell, so it needs no lock

    def settle(self, client: str, claim: Claim, cost: int) -> None:
        with self._in_step(client):
            super().settle(client, claim, cost)

    def spent(self, client: str, period: Period, in_ledger: int) -> int:
        with self._in_step(client):
            return super().spent(client, period, in_ledger)

    @contextlib.contextmanager
    def _in_step(self, client: str) -> Iterator[None]:
        memory, used = self._memory, self._used[client]
        fcntl.lockf(memory.lock, fcntl.LOCK_EX)
        try:
            row = self._rows.get(client) or self._find_row(client)
            used.requests, used.requests_at = memory.requests[row], memory.requests_at[row]
            used.spent = int(memory.spent[row])
            used.period = Period(int(memory.period_start[row]), int(memory.period_end[row]))
            used.open = was_open = int(sum([column[row] for column in memory.client_open]))
            used.reserved = was_reserved = int(sum([column[row] for column in memory.reserved]))
            yield
            memory.requests[row], memory.requests_at[row] = used.requests, used.requests_at
            memory.spent[row] = used.spent
            memory.period_start[row], memory.period_end[row] = used.period
            memory.client_open[self._place][row] += used.open - was_open
            memory.reserved[self._place][row] += used.reserved - was_reserved
        finally:
            fcntl.lockf(memory.lock, fcntl.LOCK_UN)

    def _find_row(self, client: str) -> int:
        """A hash table, so that every worker finds the same row, whatever reloads it has seen."""
        names = self._memory.names
        name = 1 + (int.from_bytes(hashlib.blake2b(client.encode(), digest_size=8).digest()) >> 12)  # fits a float
        for step in range(len(names)):
            row = (name + step) % len(names)
            if names[row] in (0, name):
                names[row], self._rows[client] = name, row
                return row
        raise MemoryError("reloads have added more clients than there is room for")
