"""What to do after a failed attempt: one pure function of the verdict and the attempts so far."""

from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import NamedTuple

from relay.core.verdict import LOST, Cut, Failure, Outcome, Verdict

LONGEST_WAIT = 10.0
_WONT_PASS = frozenset({"insufficient_quota", "usage_limit_reached", "context_length_exceeded"})
_OUR_OWN = frozenset({Failure.SHUTDOWN, Failure.CRASHED, Failure.BUG})


class Remedy(Enum):
    STOP = auto()
    ELSEWHERE = auto()
    ANYWHERE = auto()


class Try(NamedTuple):
    target: int
    verdict: Verdict
    ended_at: float
    retry_after: float | None = None


class Step(NamedTuple):
    target: int
    wait: float = 0.0


def remedy(verdict: Verdict) -> Remedy:
    if verdict.outcome not in LOST or verdict.reason == Failure.REFUSAL or verdict.reason in _OUR_OWN:
        return Remedy.STOP
    status = verdict.status
    if verdict.reason == Cut.STALL or status in (401, 402, 403, 404, 508) or status < 400:
        return Remedy.ELSEWHERE
    if verdict.provider_code in _WONT_PASS or verdict.provider_type in _WONT_PASS:
        return Remedy.ELSEWHERE
    return Remedy.ANYWHERE if status in (408, 429) or status >= 500 else Remedy.STOP


def is_upstream_fault(verdict: Verdict) -> bool:
    """Whether a verdict counts against the upstream's health."""
    if verdict.outcome is Outcome.TRUNCATED:
        return verdict.reason != Cut.BROKEN_CALL
    blamed = verdict.reason in (Failure.UPSTREAM_ERROR, Failure.UNREACHABLE)
    return blamed and (verdict.status == 408 or verdict.status >= 500)


def next_step(
    tries: Sequence[Try],
    retries: Sequence[int],
    *,
    left: int,
    backoff: float,
    now: float,
    no_repeat: Collection[int] = (),
    only: int | None = None,
) -> Step | None:
    """`retries` has one entry per target, in order of preference, and `left` is how many attempts remain.

    `backoff` already has its jitter. The targets in `no_repeat` have spent their retry budget.
    """
    last = tries[-1]
    if left <= 0 or remedy(last.verdict) is Remedy.STOP:
        return None
    count = len(retries)
    order = [(last.target + step) % count for step in range(1, count + 1)]
    untried = set(order) - {each.target for each in tries}
    streak = next((n for n, each in enumerate(reversed(tries)) if each.target != last.target), len(tries))
    if streak <= retries[last.target] and left > len(untried):  # every target still gets its one try
        order.insert(0, last.target)
    for target in order if only is None else [only]:
        earlier = [each for each in tries if each.target == target]
        if not earlier:
            return Step(target)
        latest = earlier[-1]
        asked = latest.retry_after or 0.0
        if target not in no_repeat and remedy(latest.verdict) is Remedy.ANYWHERE and asked <= LONGEST_WAIT:
            wait = max(asked, min(backoff * 2 ** min(len(earlier) - 1, 32), max(backoff, LONGEST_WAIT)))
            return Step(target, max(0.0, latest.ended_at + wait - now))
    return None
