"""What is remembered about upstreams between requests. It outlives a reload of the configuration."""

from typing import Any, NamedTuple

from relay.core.health import Health, RetryBudget
from relay.upstream.headers import ClientHeaders
from relay.upstream.routing import Routing, Target
from relay.wire.jsonx import Json

_MOST_REMEMBERED = 10_000  # clients choose the models' names, and may bring the keys


class Standing(NamedTuple):
    """One model of one upstream, under one key."""

    model: Health
    account: Health  # shared by all models under that key
    mends: dict[str, Any]  # to requests, which the model has turned out to need

    def is_cooling(self, now: float) -> bool:
        return self.model.is_cooling(now) or self.account.is_cooling(now)


class TargetHealth:
    def __init__(self) -> None:
        self._standings: dict[tuple[str, bytes, str], Standing] = {}
        self._accounts: dict[tuple[str, bytes], Health] = {}
        self._budgets: dict[tuple[str, str | None], RetryBudget] = {}

    def standing(self, target: Target, client: ClientHeaders, model: str) -> Standing:
        """A key that a reload has replaced is another key, and so starts healthy."""
        key = (target.upstream.name, target.upstream.account(client), target.model or model)
        if (standing := self._standings.get(key)) is None:
            account = self._accounts.get(key[:2]) or remember(self._accounts, key[:2], Health(), _MOST_REMEMBERED)
            standing = remember(self._standings, key, Standing(Health(), account, {}), _MOST_REMEMBERED)
        return standing

    def budget(self, target: Target, now: float) -> RetryBudget:
        key = (target.upstream.name, target.model)
        return self._budgets.get(key) or self._budgets.setdefault(key, RetryBudget(now))

    def describe(self, routing: Routing, now: float) -> list[Json]:
        """Each target's health: the worst over its models, and over the keys that clients bring."""
        targets: dict[tuple[str, str | None], list[str]] = {}
        for route in routing.routes:
            for target in route.targets:
                targets.setdefault((target.upstream.name, target.model), []).append(route.name)
        unwell = [
            (key, health)
            for key, standing in self._standings.items()
            for health in standing[:2]
            if (health.faults or health.cools_until) and (upstream := routing.upstreams.get(key[0]))
            if key[1].startswith(upstream.identity)
        ]
        described = []
        for (name, model), routes in targets.items():
            own = [(key, health) for key, health in unwell if key[0] == name and model in (None, key[2])]
            worst = max(
                (each for _, each in own), key=lambda each: (each.cools_until or 0, each.faults), default=Health()
            )
            cooling, budget = [key for key, health in own if health.is_cooling(now)], self._budgets.get((name, model))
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
                    "cooling_keys": len({key[1] for key in cooling}),
                    "cooling_models": sorted({key[2] for key in cooling})[:20],
                    "faults_in_a_row": worst.faults,
                    "last_failure": worst.last_reason or None,
                    "retry_budget_spent": bool(budget and budget.is_spent(now)),
                }
            )
        return described


def remember[K, V](table: dict[K, V], key: K, value: V, most: int) -> V:
    """Past `most` entries, the older half goes."""
    if len(table) >= most:
        for old in list(table)[: most // 2]:
            del table[old]
    table[key] = value
    return value
