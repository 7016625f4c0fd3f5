"""What to do after a failed attempt: one pure function of the attempts so far and the state of the targets."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from relay.core.verdict import LOST, OUR_OWN, OVERTAKEN, Cause, Cut, Failure, Outcome, Verdict

ATTEMPTS = 4  # that may have cost something
_LONGEST_BACKOFF = 4.0


class RetryScope(Enum):
    STOP = auto()
    ELSEWHERE = auto()
    ANYWHERE = auto()


class PastAttempt(NamedTuple):
    target: int
    verdict: Verdict
    ended_at: float
    was_refused: bool = False  # outright, which cost nothing: no connection, or a stated 429 or 5xx before any output


class TargetState(NamedTuple):
    retries: int = 0
    usable: bool = True  # for this request, now
    may_repeat: bool = True  # its retry budget is not spent
    down_since: float | None = None  # the first failure of its outage
    answered_at: float | None = None  # when it last answered anyone


class NextAttempt(NamedTuple):
    target: int
    wait: float = 0.0


class Allowance(NamedTuple):
    paid: int  # how many attempts may cost something
    total: int | None  # a cap on all
    patience: float
    backoff: float  # with its jitter
    resumed_at: int | None = None  # for a continuation: how many of the past attempts came before the first


def retry_scope(verdict: Verdict) -> RetryScope:
    if verdict.outcome not in LOST or verdict.reason == Failure.REFUSAL or verdict.reason in OUR_OWN:
        return RetryScope.STOP
    status, cause = verdict.status, verdict.cause
    if cause is Cause.INPUT:
        return RetryScope.STOP
    if (
        cause not in (None, Cause.PASSING)
        or verdict.reason == Cut.STALL
        or status in (401, 402, 403, 404, 410, 451, 508)
    ):
        return RetryScope.ELSEWHERE
    if cause is Cause.PASSING or status in (408, 409, 429, 498) or status >= 500:
        return RetryScope.ANYWHERE if verdict.repeatable else RetryScope.ELSEWHERE
    return RetryScope.STOP


def is_upstream_fault(verdict: Verdict) -> bool:
    """Whether a verdict counts against the upstream's health."""
    if verdict.outcome is Outcome.TRUNCATED:
        return verdict.reason != Cut.BROKEN_CALL
    blamed = verdict.reason in (Failure.UPSTREAM_ERROR, Failure.UNREACHABLE)
    return blamed and (verdict.status in (408, 498) or verdict.status >= 500)


def is_refusal(verdict: Verdict) -> bool:
    """Whether this is how a target turns a request away, if it comes before any output."""
    status = verdict.provider_status or 0
    return verdict.reason == Failure.UNREACHABLE or status in (429, 498) or status >= 500


def next_attempt(
    past: Sequence[PastAttempt], targets: Sequence[TargetState], allowance: Allowance, now: float
) -> NextAttempt | None:
    """`targets` are in order of preference.

    Patience belongs to the outage as well as to the request, so that a client's own retries do not multiply it.
    """
    usable = [index for index, target in enumerate(targets) if target.usable]
    if not past or not usable:
        return NextAttempt(usable[0]) if usable else None
    last = past[-1]
    if retry_scope(last.verdict) is RetryScope.STOP:
        return None
    counted = past[allowance.resumed_at or 0 :]
    left = allowance.paid - sum(not _was_free(each, targets[each.target], past[0].ended_at) for each in counted)
    if allowance.total is not None:
        left = min(left, allowance.total - len(counted))
    usable.sort(key=lambda index: (index - last.target - 1) % len(targets))
    untried = [index for index in usable if all(each.target != index for each in past)]
    if left <= 0:
        return None
    repeats = [step for index in usable if (step := _repeat(index, past, targets[index], allowance, now))]
    streak = next((n for n, each in enumerate(reversed(past)) if each.target != last.target), len(past))
    if streak <= targets[last.target].retries and left > len(untried):  # every target still gets its one try
        repeats = [step for step in repeats if step.target == last.target] or repeats
        if repeats and repeats[0].target == last.target:
            return repeats[0]
    if untried:
        return NextAttempt(untried[0])
    if repeats:
        any_named_a_wait = any(each.verdict.retry_after for each in past)
        return min(repeats, key=lambda step: step.wait) if any_named_a_wait else repeats[0]
    latest = {each.target: each.verdict for each in past}
    if overtaken := [index for index in usable if latest[index] is OVERTAKEN]:  # it was only slow
        return NextAttempt(overtaken[0])
    stalled = allowance.resumed_at is not None and last.verdict.reason == Cut.STALL and last.target in usable
    return NextAttempt(last.target) if stalled else None  # there is no other to ask for the rest


def _was_free(attempt: PastAttempt, target: TargetState, since: float) -> bool:
    """A 500 while the target answers others is about this request."""
    answers_others = target.answered_at is not None and target.answered_at > since
    return attempt.was_refused and not (attempt.verdict.status == 500 and answers_others)


def _repeat(
    index: int, past: Sequence[PastAttempt], target: TargetState, allowance: Allowance, now: float
) -> NextAttempt | None:
    earlier = [each for each in past if each.target == index]
    if not (earlier and target.may_repeat):
        return None
    latest = earlier[-1]
    if retry_scope(latest.verdict) is not RetryScope.ANYWHERE:
        return None
    backoff = min(allowance.backoff * 2 ** min(len(earlier) - 1, 32), max(allowance.backoff, _LONGEST_BACKOFF))
    named = latest.verdict.retry_after or 0.0
    begins = max(now, latest.ended_at + max(named, backoff))
    if latest.was_refused:
        since_last_paid = next((at + 1 for at in reversed(range(len(past))) if not past[at].was_refused), 0)
        own = past[min(since_last_paid, len(past) - 1)].ended_at
        if begins > min(own, target.down_since or own) + allowance.patience:
            return None
    return None if named > allowance.patience else NextAttempt(index, begins - now)
