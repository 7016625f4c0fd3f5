import itertools

import pytest

from tests.kit.processes import QUICK, Relay, route
from tests.kit.streams import WITH_TOOLS

DIRECTIONS = list(itertools.permutations(WITH_TOOLS, 2))
each_direction = pytest.mark.parametrize(("client", "spoken"), DIRECTIONS)


@pytest.fixture(scope="session")
def relay(tmp_path_factory, provider):
    """The model `messages` is on an upstream that speaks only that, and `chat+messages` has two targets."""
    upstreams = {name: provider.upstream(name, speaks=[name], api_key=f"key-for-{name}") for name in WITH_TOOLS}
    upstreams["other"] = provider.upstream("other", speaks=["messages"])
    routes = [route(f"{first}+{second}", [first, second], max_continuations=1) for first, second in DIRECTIONS]
    routes += [route("chat twice", ["chat"], max_continuations=1)]
    routes += [route(f"{name}*", [name]) for name in upstreams]
    config = {"upstreams": upstreams, "routes": routes, "policy": {**QUICK, "idle_timeout": 20, "max_attempts": 1}}
    with Relay(tmp_path_factory.mktemp("relay"), config) as running:
        yield running
