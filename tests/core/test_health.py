"""Cooling, pace and patience, on a clock that the test holds."""

import pytest

from relay.core.health import Health
from relay.core.recovery import Allowance, PastAttempt, TargetState, next_attempt
from relay.core.verdict import CANCELLED, SHUTDOWN
from tests.kit.streams import chunk, stream_error, track

BUSY = track("chat", stream_error("chat", code="overloaded_error")).verdict


def test_cooling_begins_at_the_third_fault_and_ends_with_the_cooldown():
    health, cooling = Health(), []
    for now in (1, 2, 3):
        health.note_failure(BUSY, now, 30, probe=False, hung=False)
        cooling.append(health.is_cooling(now))
    assert [*cooling, health.is_cooling(32.9), health.is_cooling(33)] == [False, False, True, True, False]


@pytest.mark.parametrize(("slowest", "limit"), [(1, 10), (40, 120)])
def test_a_pace_is_known_after_twenty_answers(slowest, limit):
    health = Health()
    for _ in range(19):
        health.note_wait(0.5)
    assert health.usual_wait_limit is None
    health.note_wait(slowest)
    assert health.usual_wait_limit == limit


def test_an_outage_is_forgotten_after_a_quiet_minute():
    health = Health()
    health.note_refusal(100)
    health.note_refusal(150)
    assert [health.down_since(209), health.down_since(211)] == [100, None]


@pytest.mark.parametrize(("down_since", "asks_again"), [(100, True), (82, True), (80, False)])
def test_a_try_must_begin_within_patience_of_the_outages_start(down_since, asks_again):
    past, allowance = [PastAttempt(0, BUSY, 100, was_refused=True)], Allowance(4, None, patience=20, backoff=1)
    assert bool(next_attempt(past, [TargetState(down_since=down_since)], allowance, now=100)) == asks_again


@pytest.mark.parametrize("verdict", [SHUTDOWN, CANCELLED, track("chat", chunk({"content": "a"}, "length")).verdict])
def test_what_no_upstream_is_to_blame_for_goes_to_no_other(verdict):
    allowance = Allowance(4, None, patience=20, backoff=1)
    assert next_attempt([PastAttempt(0, verdict, 0)], [TargetState()] * 2, allowance, now=0) is None
