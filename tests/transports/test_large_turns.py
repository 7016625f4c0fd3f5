"""Turns of many megabytes, which arrive, are reworked and leave in slices."""

import json

import pytest

from tests.kit.processes import QUICK, eventually, route
from tests.kit.sockets import create, open_socket, read_turn
from tests.kit.streams import frames, request

BULK = "tide " * 2**21


@pytest.fixture(scope="module")
def relay(start_shared, provider):
    upstreams = {"a": provider.upstream("a"), "b": provider.upstream("b", websocket=True)}
    routes = [route("posted", "a"), route("socket", "b")]
    return start_shared({"upstreams": upstreams, "routes": routes, "policy": QUICK | {"idle_timeout": 30}})


@pytest.mark.parametrize("model", ["posted", "socket"])
def test_a_large_turn_arrives_whole_and_before_the_small_one_behind_it(relay, provider, model):
    script = provider.script(frames("responses"))
    with open_socket(relay, script.headers) as socket:
        message = json.dumps({"type": "response.create", **request("responses", model, prompt=BULK)})
        socket.send([message[:9], "", message[9:]])
        create(socket, model=model, prompt="next")
        assert [read_turn(socket)[-1]["type"] for _ in range(2)] == ["response.completed"] * 2
    assert [asked.json["input"][-1]["content"] for asked in script.asked] == [BULK, "next"]
    eventually(lambda: relay.metric("relay_held_bytes") == 0)
