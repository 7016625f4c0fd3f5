"""A target's health, its pace and its retry budget. The caller brings the time."""

from collections import deque

from relay.core.recovery import is_upstream_fault
from relay.core.verdict import Cause, Verdict

SOONEST_HEDGE = 10.0

_FAULTS_TO_COOL = 3
_LONGEST_COOLING = 3600.0
_OUTAGE_FORGOTTEN_AFTER = 60.0
_ANSWERS_TO_LEARN, _ANSWERS_REMEMBERED = 20, 100
_FLOOR = 20.0
_FLOOR_PER_SECOND = 1.0
_MOST_SAVED = 100.0


def is_about_account(verdict: Verdict) -> bool:
    """A bad key or spent credit says something of every model. Anything else is about the one that was asked."""
    return verdict.cause in (Cause.KEY, Cause.CREDIT) or verdict.provider_status in (401, 402)


class Health:
    __slots__ = (
        "_down_since",
        "_failed_at",
        "_waits",
        "answered_at",
        "cools_until",
        "faults",
        "last_reason",
        "probing",
    )

    def __init__(self) -> None:
        self.faults = 0
        self.cools_until: float | None = None  # stays set until a probe succeeds
        self.probing = False
        self.last_reason = ""
        self.answered_at: float | None = None
        self._down_since: float | None = None
        self._failed_at = 0.0
        self._waits: deque[float] | None = None

    def is_cooling(self, now: float) -> bool:
        return self.cools_until is not None and now < self.cools_until

    def down_since(self, now: float) -> float | None:
        return self._down_since if now - self._failed_at < _OUTAGE_FORGOTTEN_AFTER else None

    @property
    def usual_wait_limit(self) -> float | None:
        """How long a silence before the first output is still normal, once that is known."""
        waits = self._waits
        return max(SOONEST_HEDGE, 3 * max(waits)) if waits and len(waits) >= _ANSWERS_TO_LEARN else None

    def begin(self, now: float, cooldown: float) -> bool:
        """Returns whether this attempt is the probe. The target stays cool for others while that runs."""
        if self.cools_until is None or now < self.cools_until:
            return False
        self.cools_until, self.probing = now + cooldown, True
        return True

    def note_wait(self, seconds: float) -> None:
        self._waits = self._waits or deque(maxlen=_ANSWERS_REMEMBERED)
        self._waits.append(seconds)

    def note_answer(self, now: float, probe: bool) -> None:
        self.faults, self.answered_at, self._down_since = 0, now, None
        if probe or not self.is_cooling(now):  # an answer that began before the cooling does not end it
            self.cools_until, self.probing = None, False

    def note_refusal(self, now: float) -> None:
        self._down_since, self._failed_at = self.down_since(now) or now, now

    def end_probe(self, now: float) -> None:
        """If the probe has said nothing of the target, the next request probes."""
        self.cools_until, self.probing = now, False

    def note_failure(self, verdict: Verdict, now: float, cooldown: float, *, probe: bool, hung: bool) -> None:
        fault = hung or is_upstream_fault(verdict)
        refused = is_about_account(verdict) or verdict.status in (403, 429)
        if not (fault or refused):
            return
        self.faults += fault
        self.last_reason, wait = verdict.reason, verdict.retry_after
        if cooldown and (probe or refused or wait or self.faults >= _FAULTS_TO_COOL):
            self.cools_until = now + (cooldown if wait is None else min(wait, _LONGEST_COOLING))


class RetryBudget:
    """Each request earns its target a share of a repeat. A floor lets light traffic retry freely."""

    __slots__ = ("_balance", "_refilled_at")

    def __init__(self, now: float) -> None:
        self._balance = _FLOOR
        self._refilled_at = now

    def earn(self, share: float) -> None:
        self._balance = min(_MOST_SAVED, self._balance + share)

    def spend(self) -> None:
        self._balance -= 1

    def is_spent(self, now: float) -> bool:
        if self._balance < _FLOOR:
            self._balance = min(_FLOOR, self._balance + (now - self._refilled_at) * _FLOOR_PER_SECOND)
        self._refilled_at = now
        return self._balance < 1
