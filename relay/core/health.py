"""A target's health, and its retry budget. The caller brings the time."""

from relay.core.recovery import is_upstream_fault
from relay.core.verdict import Verdict

_FAULTS_TO_COOL = 3
_LONGEST_COOLING = 3600.0
_FLOOR = 20.0
_FLOOR_PER_SECOND = 1.0
_MOST_SAVED = 100.0


class Health:
    __slots__ = ("cools_until", "faults", "last_reason", "probing")

    def __init__(self) -> None:
        self.faults = 0
        self.cools_until: float | None = None  # stays set until a probe succeeds
        self.probing = False
        self.last_reason = ""

    def is_cooling(self, now: float) -> bool:
        return self.cools_until is not None and now < self.cools_until

    def begin(self, now: float, cooldown: float) -> bool:
        """Returns whether this attempt is the probe. The target stays cool for others while that runs."""
        if self.cools_until is None or now < self.cools_until:
            return False
        self.cools_until, self.probing = now + cooldown, True
        return True

    def note_failure(
        self, verdict: Verdict, retry_after: float | None, now: float, cooldown: float, probe: bool
    ) -> None:
        fault = is_upstream_fault(verdict)
        refused = verdict.status in (401, 402, 403, 429)
        if probe:
            self.cools_until, self.probing = now, False  # if this says nothing of the target, the next one probes
        if not (fault or refused):
            return
        self.faults += fault
        self.last_reason = verdict.reason
        if cooldown and (probe or refused or retry_after or self.faults >= _FAULTS_TO_COOL):
            self.cools_until = now + (cooldown if retry_after is None else min(retry_after, _LONGEST_COOLING))


class Budget:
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
