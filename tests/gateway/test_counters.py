"""The arithmetic of limits, with the clock in hand."""

from relay.config import Client
from relay.gateway.counters import Claim, Counters, Limit, Refusal
from relay.ledger.spending import Period

MONDAY, TUESDAY = Period(0, 1440), Period(1440, 2880)
ANYONE = Client(keys=["k"])


def test_a_minutes_requests_may_come_at_once_and_then_at_the_rate():
    counters, limits = Counters(), Client(keys=["k"], requests_per_minute=6)
    assert [counters.take("a", limits, None, 0) for _ in range(8)] == [None] * 6 + [Refusal(Limit.RATE, 10)] * 2
    admitted = [second for second in range(1, 45) if counters.take("a", limits, None, second) is None]
    assert admitted == [10, 20, 30, 40]
    assert sum(counters.take("a", limits, None, 3600) is None for _ in range(20)) == 6


def test_a_cost_counts_once_whether_or_not_the_ledger_has_it():
    counters, claim = Counters(), Claim(100, MONDAY, in_ledger=10, reserve=50)
    assert counters.take("a", ANYONE, claim, 0) is None
    counters.settle("a", claim, 30)
    assert [counters.spent("a", MONDAY, in_ledger) for in_ledger in (10, 40, 95, 0)] == [40, 40, 95, 95]


def test_a_new_day_starts_from_nothing_and_a_request_counts_in_the_day_it_began():
    counters, late = Counters(), Claim(100, MONDAY, in_ledger=99, reserve=50)
    assert counters.take("a", ANYONE, late, 0) is None
    assert counters.take("a", ANYONE, late, 0) == Refusal(Limit.RESERVED)
    assert counters.take("a", ANYONE, Claim(100, TUESDAY, 0, 50), 0) is None
    counters.settle("a", late, 50)
    assert counters.spent("a", TUESDAY, 0) == 0
