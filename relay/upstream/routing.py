"""Which targets serve a model."""

from collections.abc import Callable
from dataclasses import dataclass

from relay import config
from relay.config import Config, Policy, globs
from relay.upstream.headers import VIA, ClientHeaders
from relay.upstream.pool import Origin, Pool


@dataclass(frozen=True, slots=True, eq=False)
class Upstream:
    name: str
    settings: config.Upstream
    origin: Origin

    def request_head(self, method: bytes, path: bytes, caller: ClientHeaders, framing: bytes) -> bytes:
        """`path` is what follows /v1, query included. `framing` is the header lines that describe the body."""
        origin, settings = self.origin, self.settings
        host = settings.headers["host"].encode() if "host" in settings.headers else origin.host
        start = b"%b %b%b HTTP/1.1\r\nhost: %b\r\n%b" % (method, origin.prefix, path, host, origin.proxy_header)
        return b"".join((start, *caller.lines_for(settings, path), b"via: ", VIA, b"\r\n", framing, b"\r\n"))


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
        self.is_trivial = len(self.upstreams) == 1 and not settings.routes

    def route_for(self, model: str) -> Route | None:
        for route in self.routes:
            if route.matches(model):
                return route
        return None

    def _route(self, route: config.Route, policy: Policy) -> Route:
        targets = [
            Target(self.upstreams[each.upstream], each.model, each.retries, each.weight) for each in route.targets
        ]
        weighted = route.strategy == "weighted"
        return Route(route.model, globs.matcher(route.model), targets, policy.under(route.policy), weighted)
