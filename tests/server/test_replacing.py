"""`--replace`: an upgrade that drops no request."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest

from tests.kit.processes import Relay, cli, eventually
from tests.kit.sockets import open_socket, turn
from tests.kit.streams import TEXT, Read, ask, frames

GOOD = frames("chat")


def settings(provider, upstream, drain_timeout=25):
    return {"upstreams": {upstream: provider.upstream(upstream)}, "drain_timeout": drain_timeout}


@pytest.mark.slow
def test_replacing_under_load_loses_no_request_and_no_row(tmp_path, provider):
    script, enough = provider.script([*GOOD[:3], 0.02, *GOOD[3:]]), threading.Event()

    def call(url, headers):
        """It never retries."""
        ids = []
        with httpx.Client(base_url=url, timeout=30, trust_env=False) as http:
            while not enough.is_set():
                answer = ask(SimpleNamespace(http=http), "chat", script, headers)
                assert (answer.status_code, Read.of(answer.content).text) == (200, TEXT)
                ids.append(answer.headers["x-relay-request-id"])
        return ids

    with Relay(tmp_path, settings(provider, "a"), "--replace") as first, ThreadPoolExecutor(6) as pool:
        callers = [pool.submit(call, first.url, headers) for headers in [{}, {"connection": "close"}] * 3]
        try:
            eventually(lambda: script.asked)
            with Relay(tmp_path, settings(provider, "b"), "--replace", "--workers", 2, port=first.port) as second:
                assert first.process.wait(30) == 0
                with Relay(tmp_path, settings(provider, "c"), "--replace", port=first.port) as third:
                    assert second.process.wait(30) == 0
                    enough.set()
                    sent = [request_id for caller in callers for request_id in caller.result()]
                    rows = third.rows(at_least=len(sent))
        finally:
            enough.set()
    assert sorted((row["id"], row["outcome"]) for row in rows) == [(each, "completed") for each in sorted(sent)]
    assert set(script.upstreams) == set("abc")


def test_the_replaced_relay_serves_its_connections_past_drain_timeout_and_then_ends(tmp_path, provider):
    release = threading.Event()
    slow, script = provider.script([*GOOD[:3], release, 0.6, *GOOD[3:]]), provider.script(GOOD)
    with (
        Relay(tmp_path, settings(provider, "a", drain_timeout=0.3)) as old,
        ThreadPoolExecutor() as pool,
        open_socket(old, provider.script(frames("responses")).headers) as websocket,
        httpx.Client(base_url=old.url, limits=httpx.Limits(keepalive_expiry=60), trust_env=False) as idle,
    ):
        idle.get("/healthz")
        stream = pool.submit(ask, old, "chat", slow)
        eventually(lambda: slow.asked)
        with Relay(tmp_path, settings(provider, "b"), "--replace", port=old.port):
            eventually(lambda: old.log("replaced"))
            answers = [ask(SimpleNamespace(http=idle), "chat", script) for _ in range(2)]
            assert ([each.headers.get("connection") for each in answers], script.upstreams) == (["close", None], "ab")
            assert Read(turn(websocket)).text == TEXT
            release.set()
            assert Read.of(stream.result().content).text == TEXT
            assert old.process.wait(20) == 0  # though the WebSocket is still open


def test_a_second_relay_by_mistake_or_a_broken_one_leaves_the_first_serving(tmp_path, provider):
    with Relay(tmp_path, settings(provider, "a")) as relay:
        mistake = cli("serve", "--config", relay.config_file, "--port", relay.port)
        assert mistake.returncode == 2 and "Address already in use" in mistake.stderr and "--replace" in mistake.stderr
        relay.write_config({**settings(provider, "a"), "ledger": f"sqlite:///{relay.config_file}"})
        broken = cli("serve", "--config", relay.config_file, "--port", relay.port, "--replace")
        assert broken.returncode == 1 and "not a database" in broken.stderr
        assert ask(relay, "chat", provider.script(GOOD)).status_code == 200 and not relay.log("replaced")


def test_only_a_relay_is_replaced(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        result = cli("serve", "--port", port, "--replace", XDG_DATA_HOME=str(tmp_path))
    assert result.returncode == 2 and result.stderr.startswith(
        f"relay: cannot replace what listens on 127.0.0.1:{port}"
    )
