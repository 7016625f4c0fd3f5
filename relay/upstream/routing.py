"""Which targets serve a model."""

from collections.abc import Callable
from dataclasses import dataclass

from relay import config, dialects
from relay.config import Config, Policy, globs
from relay.upstream.pool import Pool
from relay.upstream.provider import Upstream


@dataclass(frozen=True, slots=True, eq=False)
class Target:
    upstream: Upstream
    model: str | None = None  # None keeps the client's
    retries: int = 0
    weight: float = 1


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    name: str
    matches: Callable[[str], object]
    targets: list[Target]
    policy: Policy
    weighted: bool = False


class Routing:
    def __init__(self, settings: Config, pool: Pool) -> None:
        self.upstreams = {
            name: Upstream(name, upstream, pool.origin(upstream.base_url))
            for name, upstream in settings.upstreams.items()
        }
        self.default = Route("*", globs.matcher("*"), [*map(Target, self.upstreams.values())], settings.policy)
        self.routes = [self._route(route, settings.policy) for route in settings.routes] or [self.default]
        first = [route.targets[0].upstream for route in self.routes]
        self.translated = {name for name in dialects.BY_NAME if not all(each.speaks(name) for each in first)}
        self.has_routes = bool(settings.routes)
        self.is_trivial = len(self.upstreams) == 1 and not settings.routes

    def route_for(self, model: str) -> Route | None:
        for route in self.routes:
            if route.matches(model):
                return route
        return None

    def only(self, upstream: str, targets: list[Target]) -> list[Target]:
        """For what is stored at one upstream, whether or not it is among these targets."""
        own = [each for each in targets if each.upstream.name == upstream]
        return own or ([Target(self.upstreams[upstream])] if upstream in self.upstreams else targets)

    def _route(self, route: config.Route, policy: Policy) -> Route:
        targets = [
            Target(self.upstreams[each.upstream], each.model, each.retries, each.weight) for each in route.targets
        ]
        weighted = route.strategy == "weighted"
        return Route(route.model, globs.matcher(route.model), targets, policy.under(route.policy), weighted)
