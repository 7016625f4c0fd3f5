"""Which target a request goes to next. The rule is in core.recovery; this brings it the time, health and budgets."""

import random
from math import inf
from time import monotonic

from relay.config import Policy
from relay.core import recovery
from relay.core.health import SOONEST_HEDGE, is_about_account
from relay.core.recovery import Allowance, NextAttempt, PastAttempt, TargetState
from relay.core.verdict import Verdict
from relay.upstream.headers import ClientHeaders
from relay.upstream.health import TargetHealth
from relay.upstream.routing import Route, Target


class TargetPicker:
    __slots__ = ("_begun", "_health", "_policy", "_probes", "_unusable", "past", "standings", "targets")

    def __init__(
        self, health: TargetHealth, route: Route, targets: list[Target], client: ClientHeaders, model: str
    ) -> None:
        self._health = health
        self._policy: Policy = route.policy
        if route.weighted:
            targets = sorted(targets, key=lambda each: random.expovariate(each.weight) if each.weight else inf)
        self.targets, self.standings = targets, [health.standing(target, client, model) for target in targets]
        if len(targets) > 1 and route.policy.cooldown:  # a cooling target goes last, and is never refused
            now = monotonic()
            order = sorted(range(len(targets)), key=lambda index: self.standings[index].is_cooling(now))
            self.targets, self.standings = [targets[at] for at in order], [self.standings[at] for at in order]
        self.past: list[PastAttempt] = []
        self._begun: set[int] = set()
        self._unusable: set[int] = set()
        self._probes: dict[int, list[bool]] = {}

    def kind_of(self, index: int) -> str:
        if not self.past:
            return "first"
        return "retry" if index == self.past[-1].target else "failover"

    def pass_over(self, index: int) -> None:
        """That target cannot take this request."""
        self._unusable.add(index)

    def keep_only(self, index: int) -> None:
        self._unusable |= set(range(len(self.targets))) - {index}

    def begin(self, index: int) -> None:
        policy, now, (model, account, _) = self._policy, monotonic(), self.standings[index]
        if model.cools_until is not None or account.cools_until is not None:
            self._probes[index] = [health.begin(now, policy.cooldown) for health in (model, account)]
        if policy.retry_budget is not None and index not in self._begun:
            self._health.budget(self.targets[index], now).earn(policy.retry_budget)
        self._begun.add(index)

    def end(self, index: int, verdict: Verdict, *, was_refused: bool = False, hung: bool = False) -> None:
        """`hung` is for an attempt that was given up while it had been silent for too long."""
        now, (model, account, _) = monotonic(), self.standings[index]
        probes = self._probes.pop(index, (False, False))
        if verdict.answered:
            model.note_answer(now, probes[0])
            account.note_answer(now, probes[1])
            return
        self.past.append(PastAttempt(index, verdict, now, was_refused))
        for health, probe in zip((model, account), probes, strict=True):
            if probe:
                health.end_probe(now)
            if (health is account) == is_about_account(verdict):
                health.note_failure(verdict, now, self._policy.cooldown, probe=probe, hung=hung)
        if was_refused:
            model.note_refusal(now)

    def next(self, resumed_at: int | None = None) -> NextAttempt | None:
        """`resumed_at` is for a continuation: how many attempts came before the first."""
        policy, now, count = self._policy, monotonic(), len(self.targets) - len(self._unusable)
        total = policy.max_attempts and max(policy.max_attempts, count)
        paid = total or max(recovery.ATTEMPTS, count)
        if resumed_at is not None:
            paid, total = policy.max_continuations, total and total + policy.max_continuations
        allowance = Allowance(paid, total, policy.patience, policy.backoff * random.uniform(0.75, 1.25), resumed_at)
        states = [
            TargetState(
                target.retries,
                index not in self._unusable,
                self._has_budget(index, now),
                standing.model.down_since(now),
                standing.model.answered_at,
            )
            for index, (target, standing) in enumerate(zip(self.targets, self.standings, strict=True))
        ]
        step = recovery.next_attempt(self.past, states, allowance, now)
        if step and step.target in self._begun:
            self._spend(step.target, now)  # now, so that requests waiting out a backoff cannot overdraw it
        return step

    def longest_usual_wait(self, index: int, waited: float) -> float:
        """How long this target may be silent before its first output."""
        setting = self._policy.hedge_after
        if setting != "auto":
            return inf if setting is None else float(setting)
        return SOONEST_HEDGE if waited < SOONEST_HEDGE else self.standings[index].model.usual_wait_limit or inf

    def hedge(self, slow: int) -> NextAttempt | None:
        """Another target to race a slow one. That is charged to the slow one's retry budget."""
        now = monotonic()
        others = [index for index in range(len(self.targets)) if index not in self._begun | self._unusable]
        if not (others and self._has_budget(slow, now)):
            return None
        self._spend(slow, now)
        return NextAttempt(others[0])

    def _has_budget(self, index: int, now: float) -> bool:
        return self._policy.retry_budget is None or not self._health.budget(self.targets[index], now).is_spent(now)

    def _spend(self, index: int, now: float) -> None:
        if self._policy.retry_budget is not None:
            self._health.budget(self.targets[index], now).spend()
