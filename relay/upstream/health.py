"""What is remembered about upstreams between requests. It outlives a reload of the configuration."""

import hashlib
import random
from collections import OrderedDict
from typing import TypeVar

from relay.core.health import Budget, Health
from relay.core.verdict import Verdict
from relay.upstream.headers import ClientHeaders
from relay.upstream.routing import Route, Routing, Target
from relay.wire.jsonx import Json

_MOST_AILING = 10_000
_MOST_RESPONSES = 5_000  # the ledger knows the older ones

Key = tuple[str, str | None, bytes]
K = TypeVar("K")
V = TypeVar("V")


class TargetHealth:
    def __init__(self) -> None:
        self._ailing: OrderedDict[Key, Health] = OrderedDict()  # a healthy target has no entry
        self._budgets: dict[tuple[str, str | None], Budget] = {}
        self._makers: OrderedDict[str, str] = OrderedDict()

    def order(self, route: Route, caller: ClientHeaders, now: float) -> list[Target]:
        """A cooling target goes last, and is never refused."""
        targets = route.targets
        if len(targets) == 1:
            return targets
        if route.weighted:
            targets = sorted(targets, key=lambda each: random.expovariate(each.weight) if each.weight else float("inf"))
        if self._ailing and route.policy.cooldown:
            targets = sorted(targets, key=lambda each: self._is_cooling(each, caller, now))
        return targets

    def begin(self, target: Target, caller: ClientHeaders, now: float, cooldown: float) -> bool:
        """Returns whether this attempt is the target's probe."""
        health = self._ailing.get(_key(target, caller)) if self._ailing else None
        return health is not None and health.begin(now, cooldown)

    def note(
        self,
        target: Target,
        caller: ClientHeaders,
        verdict: Verdict,
        retry_after: float | None,
        now: float,
        cooldown: float,
        probe: bool,
    ) -> None:
        if verdict.answered and not self._ailing:
            return
        key = _key(target, caller)
        health = self._ailing.pop(key, None) or Health()
        if not verdict.answered:
            health.note_failure(verdict, retry_after, now, cooldown, probe)
        elif probe or not health.is_cooling(now):
            return
        else:
            health.faults = 0  # an answer that began before the cooling does not end it
        if health.faults or health.cools_until is not None:
            _remember(self._ailing, key, health, _MOST_AILING)

    def budget(self, target: Target, now: float) -> Budget:
        key = (target.upstream.name, target.model)
        return self._budgets.get(key) or self._budgets.setdefault(key, Budget(now))

    def note_maker(self, response_id: str, upstream: str) -> None:
        _remember(self._makers, response_id, upstream, _MOST_RESPONSES)

    def maker_of(self, response_id: str) -> str | None:
        return self._makers.get(response_id)

    def describe(self, routing: Routing, now: float) -> list[Json]:
        """Each target's health. Where clients bring their own keys, it is the worst over those keys."""
        targets: dict[tuple[str, str | None], list[str]] = {}
        for route in routing.routes:
            for target in route.targets:
                targets.setdefault((target.upstream.name, target.model), []).append(route.name)
        described = []
        for (name, model), routes in targets.items():
            ailing = [health for key, health in self._ailing.items() if key[:2] == (name, model)]
            worst = max(ailing, key=lambda health: (health.cools_until or 0, health.faults), default=Health())
            cooling = worst.is_cooling(now)
            budget = self._budgets.get((name, model))
            state = (
                "healthy" if worst.cools_until is None else "cooling" if cooling and not worst.probing else "probing"
            )
            described.append(
                {
                    "upstream": name,
                    "model": model,
                    "routes": routes,
                    "state": state,
                    "cooling_seconds": round((worst.cools_until or 0) - now, 1) if state == "cooling" else 0,
                    "cooling_keys": sum(health.is_cooling(now) for health in ailing),
                    "faults_in_a_row": worst.faults,
                    "last_failure": worst.last_reason or None,
                    "retry_budget_spent": bool(budget and budget.is_spent(now)),
                }
            )
        return described

    def _is_cooling(self, target: Target, caller: ClientHeaders, now: float) -> bool:
        health = self._ailing.get(_key(target, caller))
        return health is not None and health.is_cooling(now)


def _key(target: Target, caller: ClientHeaders) -> Key:
    """Failures under a forwarded key say nothing about other keys."""
    forwarded = target.upstream.settings.forward_auth
    return target.upstream.name, target.model, hashlib.sha256(b" ".join(caller.keys)).digest() if forwarded else b""


def _remember(table: OrderedDict[K, V], key: K, value: V, most: int) -> None:
    table[key] = value
    if len(table) > most:
        table.popitem(last=False)
