"""What each client has used of its limits: all the state that quotas have. Money is in billionths of a dollar."""

from collections import defaultdict
from enum import Enum, auto
from math import inf
from typing import NamedTuple

from relay.config import Client
from relay.ledger.spending import Period

NANO = 10**9  # whole numbers, so that reservations cancel exactly and ten dimes make a dollar


class Limit(Enum):
    RATE = auto()
    OPEN = auto()
    SPENT = auto()
    RESERVED = auto()  # some of the budget is left, but open requests may use it up


class Refusal(NamedTuple):
    limit: Limit
    wait: float = 1.0  # seconds


class Claim:
    """What a request asks of a budget."""

    __slots__ = ("budget", "in_ledger", "period", "reserve")

    def __init__(self, budget: int, period: Period, in_ledger: int, reserve: int) -> None:
        self.budget, self.period, self.reserve = budget, period, reserve
        self.in_ledger = in_ledger  # what the ledger has for the period


class _Used:
    __slots__ = ("open", "period", "requests", "requests_at", "reserved", "spent")

    def __init__(self) -> None:
        self.requests, self.requests_at = 0.0, -inf  # a bucket that drains at the client's rate
        self.open = self.reserved = self.spent = 0
        self.period: Period | None = None

    def catch_up(self, period: Period, in_ledger: int) -> int:
        """The ledger lacks our newest rows, and our count lacks other replicas' newest. Neither is ever too high."""
        if period != self.period:
            self.period, self.spent = period, 0
        if in_ledger > self.spent:
            self.spent = in_ledger
        return self.spent


class Counters:
    """Each method is one step that nothing may interleave with. Counts outlive a reload."""

    def __init__(self) -> None:
        self._used: defaultdict[str, _Used] = defaultdict(_Used)

    def take(self, client: str, limits: Client, claim: Claim | None, now: float) -> Refusal | None:
        """Counts a request in. One that is refused uses up nothing."""
        used, requests = self._used[client], 0.0
        if claim and used.catch_up(claim.period, claim.in_ledger) >= claim.budget:
            return Refusal(Limit.SPENT)
        if rate := limits.requests_per_minute:
            requests = max(0.0, min(rate, used.requests) - (now - used.requests_at) * rate / 60) + 1
            if requests > rate:
                return Refusal(Limit.RATE, (requests - rate) * 60 / rate)
        if limits.max_open and used.open >= limits.max_open:
            return Refusal(Limit.OPEN)
        if claim:
            if used.spent + used.reserved >= claim.budget:
                return Refusal(Limit.RESERVED)
            used.reserved += claim.reserve
        used.requests, used.requests_at = requests, now
        used.open += 1
        return None

    def give_back(self, client: str) -> None:
        self._used[client].open -= 1

    def settle(self, client: str, claim: Claim, cost: int) -> None:
        """This must come before the request's row is written, or its cost would count twice."""
        used = self._used[client]
        used.reserved -= claim.reserve
        if claim.period == used.period:
            used.spent += cost

    def spent(self, client: str, period: Period, in_ledger: int) -> int:
        return self._used[client].catch_up(period, in_ledger)
