"""Settings that are well formed, and still cannot do what their writer meant."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from relay.config import globs
from relay.config.hosts import Host
from relay.config.model import Config, Price, Upstream

_CHAT = "/chat/completions"
_ENDPOINT = re.compile(
    r"(?<!/deployments)/(chat/completions|completions|responses|messages|embeddings|moderations)$"
    r"|/(audio/(speech|transcriptions|translations)|images/(generations|edits))$"
    r"|(?<=/v1)/(v1|chat|models)$"  # elsewhere these can be a prefix
)
_ONLY_UNDER_V1 = ("api.openai.com", "api.anthropic.com")  # Anthropic's SDKs take their base URL without it


def mistakes(config: Config) -> Iterator[str]:
    """Each names its key, and says what to write."""
    for name, upstream in config.upstreams.items():
        yield from (f"upstreams.{name}.{mistake}" for mistake in _in_upstream(upstream))
    yield from _in_prices(config.prices)
    yield from _in_routes(config)
    for name, client in config.clients.items():
        if client.budget and config.retention_days and config.retention_days < client.budget.most_days:
            yield (
                f"retention_days: write {client.budget.most_days} or more. The budget of {name} is read from the "
                "ledger, and would forget what is deleted"
            )
            break


def _in_upstream(upstream: Upstream) -> Iterator[str]:
    host = Host(upstream)  # it knows the providers, such as Azure, whose URLs may name one call
    prefix = host.request_target(_CHAT, "", "model").partition("?")[0].removesuffix(_CHAT)
    if endpoint := _ENDPOINT.search(prefix):
        yield f"base_url: take {endpoint[0]} off the end. The relay adds what follows /v1 in each request"
    if not prefix and urlsplit(upstream.base_url).hostname in _ONLY_UNDER_V1:
        yield "base_url: add /v1 at the end"
    if upstream.websocket and "responses" not in host.speaks:
        yield "websocket: only Responses goes over WebSocket. Add responses to speaks, or remove this"
    yield from _in_prices(upstream.prices)


def _in_prices(prices: Mapping[str, Price]) -> Iterator[str]:
    patterns = [*filter(globs.is_glob, prices)]  # a plain name wins wherever it stands
    for earlier, later in globs.hidden(patterns):
        yield f"prices: {patterns[later]} is never used, since {patterns[earlier]} comes first and matches. Move it up"


def _in_routes(config: Config) -> Iterator[str]:
    for earlier, later in globs.hidden([route.model for route in config.routes]):
        yield (
            f"routes[{later}]: it is never used, since routes[{earlier}] comes first and matches all its models. "
            "Move it up, or add its targets to that route"
        )
    for r, route in enumerate(config.routes):
        for t, target in enumerate(route.targets):
            at = f"routes[{r}].targets[{t}]"
            if target.upstream not in config.upstreams:
                yield f"{at}.upstream: write one of {', '.join(config.upstreams)}"
            if target.model and globs.is_glob(target.model):
                yield f"{at}.model: write the one name that the upstream is to get, or remove it to keep the client's"
