"""Wins, failures, cancellations and a shutdown, all at once."""

import contextlib
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from websockets.exceptions import ConnectionClosed

from tests.kit.processes import QUICK, Relay, eventually
from tests.kit.provider import Provider, Reply, http_error
from tests.kit.sockets import create, open_socket, read_turn
from tests.kit.streams import DIALECTS, TEXT, WITH_TOOLS, Read, frames, path, request, stream_error, until

HEDGE_AFTER = 0.03
REQUESTS = 150


def reply(chance, asked):
    """Each waits about as long as the hedge does, so that the two attempts' events fall close together."""
    dialect = next(name for name, where in DIALECTS.items() if asked.path.endswith(where))
    first, *rest = stream = frames(dialect)
    wait, cut = chance.uniform(0, 2.5 * HEDGE_AFTER), until(stream, "below")[1:]
    return chance.choice(
        [
            *[Reply([first, wait, *rest])] * 3,
            Reply([first, wait], "drop"),
            Reply([first, wait, *cut], "drop"),
            Reply([first, wait, stream_error(dialect, code="server_is_overloaded", message="Busy.")]),
            Reply([first], "hang"),
            http_error(chance.choice([400, 429, 503])),
        ]
    )


def over_http(relay, script, dialect, model, leaves_after):
    with (
        contextlib.suppress(httpx.ReadTimeout),
        httpx.Client(timeout=httpx.Timeout(30, read=leaves_after or 30), trust_env=False, verify=False) as http,
    ):
        response = http.post(relay.url + path(dialect), json=request(dialect, model), headers=script.headers)
        return Read.of(response.content) if response.is_success else Read([response.json()])
    return None


def over_a_socket(relay, script, dialect, model, leaves_after):
    with open_socket(relay, script.headers) as socket:
        create(socket, model=model)
        if leaves_after:
            return time.sleep(leaves_after)
        events = read_turn(socket)
        with contextlib.suppress(TimeoutError, ConnectionClosed):
            events.append(json.loads(socket.recv(HEDGE_AFTER)))  # there must be none
        return Read(events)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.slow
def test_always_one_terminal_one_row_and_no_socket_left_open(tmp_path, seed):
    def visit(number):
        chance = random.Random(f"{seed}-{number}")
        script = scripts[number] = provider.script(lambda asked: reply(chance, asked))
        dialect, leaves_after = chance.choice(WITH_TOOLS), chance.choice([0, 0, 0, chance.uniform(0.02, 0.1)])
        transport = over_a_socket if dialect == "responses" and chance.random() < 0.6 else over_http
        return transport(relay, script, dialect, f"m{number}", leaves_after * (number < REQUESTS))

    def sockets_in_use():
        """With the provider's side gone, the relay has no idle connection to keep either."""
        own = psutil.Process(relay.process.pid).net_connections()
        return [each for each in own if each.raddr]

    scripts = {}
    policy = {**QUICK, "hedge_after": HEDGE_AFTER, "idle_timeout": 0.3, "max_continuations": 1}
    with Provider() as provider, ThreadPoolExecutor(12) as pool:
        upstreams = {"a": provider.upstream(websocket=True), "b": provider.upstream("b")}
        config = {"upstreams": upstreams | {"c": provider.upstream("c", speaks=["chat"])}, "policy": policy}
        with Relay(tmp_path, config | {"drain_timeout": HEDGE_AFTER}) as relay:
            seen = list(pool.map(visit, range(REQUESTS)))
            eventually(lambda: all(asked.closed.is_set() for script in scripts.values() for asked in script.asked))
            provider.close_idle_connections()
            eventually(lambda: not sockets_in_use())
            assert (relay.metric("relay_open_requests"), relay.metric("relay_held_bytes")) == (0, 0)
            last = range(REQUESTS, REQUESTS + 12)
            during_shutdown = pool.map(visit, last)
            eventually(lambda: all(number in scripts and scripts[number].asked for number in last))
            relay.process.terminate()
            seen += during_shutdown
            assert relay.process.wait(20) == 0 and "Traceback" not in relay.log_file.read_text()
    with Relay(tmp_path, config) as relay:
        rows = relay.rows()
    by_model = {row["model"]: row for row in rows}
    assert len(by_model) == len(rows)
    for number, read in enumerate(seen):
        row = by_model.get(f"m{number}")
        assert row or not (read or scripts[number].asked), number
        if read:
            assert read.terminals == ["finished" if row["outcome"] == "completed" else "error"], row
            assert read.text == TEXT if row["outcome"] == "completed" else TEXT.startswith(read.text), row
    tried = [attempt for row in rows for attempt in row["attempts"]]
    assert all(attempt["outcome"] for attempt in tried) and "relay_crashed" not in {row["reason"] for row in rows}
    assert {"overtaken", "client_disconnected", "upstream_reset", "upstream_error"} <= {
        each["reason"] for each in tried
    }
    assert {"hedge", "continuation"} <= {attempt["kind"] for attempt in tried}
