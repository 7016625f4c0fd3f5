"""Which target a request goes to next. The rule is in core.recovery; this brings it the time, health and budgets."""

import random
from time import monotonic

from relay.core.recovery import Step, Try, next_step
from relay.core.verdict import Verdict
from relay.exchange.turn import Turn
from relay.upstream.health import TargetHealth
from relay.upstream.routing import Target, Upstream


class Plan:
    __slots__ = ("_current", "_fleet", "_probe", "_tries", "_turn", "targets")

    def __init__(self, turn: Turn, fleet: TargetHealth, only: Upstream | None) -> None:
        self._turn, self._fleet = turn, fleet
        self.targets = fleet.order(turn.route, turn.caller, monotonic())
        if only is not None:
            self.targets = [each for each in self.targets if each.upstream.name == only.name] or [Target(only)]
        self._tries: list[Try] = []
        self._current = 0
        self._probe = False

    @property
    def attempts_left(self) -> int:
        return max(self._turn.route.policy.max_attempts or 4, len(self.targets)) - len(self._tries)

    def kind_of(self, step: Step) -> str:
        if not self._tries:
            return "first"
        return "retry" if step.target == self._tries[-1].target else "failover"

    def begin(self, step: Step) -> Target:
        target, policy, now = self.targets[step.target], self._turn.route.policy, monotonic()
        self._current = step.target
        self._probe = self._fleet.begin(target, self._turn.caller, now, policy.cooldown)
        if policy.retry_budget is not None and not self._has_tried(step.target):
            self._fleet.budget(target, now).earn(policy.retry_budget)
        return target

    def end(self, verdict: Verdict, retry_after: float | None) -> None:
        now, turn = monotonic(), self._turn
        self._tries.append(Try(self._current, verdict, now, retry_after))
        target = self.targets[self._current]
        self._fleet.note(target, turn.caller, verdict, retry_after, now, turn.route.policy.cooldown, self._probe)

    def next(self, left: int, only: int | None = None) -> Step | None:
        policy, now = self._turn.route.policy, monotonic()
        budgets = [] if policy.retry_budget is None else [self._fleet.budget(each, now) for each in self.targets]
        step = next_step(
            self._tries,
            [target.retries for target in self.targets],
            left=left,
            backoff=policy.backoff * random.uniform(0.75, 1.25),
            now=now,
            no_repeat={index for index, budget in enumerate(budgets) if budget.is_spent(now)},
            only=only,
        )
        if step and budgets and self._has_tried(step.target):
            budgets[step.target].spend()  # now, so that requests waiting out a backoff cannot overdraw it
        return step

    def _has_tried(self, target: int) -> bool:
        return any(each.target == target for each in self._tries)
