"""Memory stays within its limit whatever holds it, and the relay's own trouble is never held against an upstream."""

import contextlib
import json
import re
import resource
import socket
import struct
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.kit.processes import QUICK, Relay, eventually
from tests.kit.provider import Reply, http_error, json_reply
from tests.kit.streams import TEXT, Read, ask, frames, path, request, whole

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MIB = 2**20
LIMIT = 32 * MIB
BULK = "x" * 4 * MIB
CROWD = 30  # which would hold four times the limit


@contextlib.contextmanager
def growing_less_than(relay, most):
    """By the kernel's own mark, which misses no short peak."""

    def memory(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{relay.process.pid}/status").read_text())[1]) * 1024

    Path(f"/proc/{relay.process.pid}/clear_refs").write_text("5")
    before = memory("VmRSS")
    yield
    assert (memory("VmHWM") - before) // MIB < most // MIB


def start(folder, provider, **settings):
    routes = [{"model": "*", "targets": [{"upstream": "a", "model": "renamed"}]}]
    policy = {**QUICK, "idle_timeout": 30, "max_attempts": 1}
    return Relay(folder, {"upstreams": {"a": provider.upstream()}, "routes": routes, "policy": policy, **settings})


def connect(relay, data):
    """A client that sends this much, and reads nothing."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(1)
    connection.connect(("127.0.0.1", relay.port))
    with contextlib.suppress(OSError):  # the relay may refuse it half way
        connection.sendall(data)
    return connection


def posting(where, script, body):
    body = json.dumps(body)
    head = f"POST {where} HTTP/1.1\r\nhost: localhost\r\nx-script: {script.headers['x-script']}\r\n"
    return f"{head}content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()


def on_a_socket(relay, script, message, missing=0):
    upgrade = "upgrade: websocket\r\nconnection: upgrade\r\nsec-websocket-version: 13\r\n"
    upgrade += f"sec-websocket-key: {'A' * 22}==\r\nx-script: {script.headers['x-script']}\r\n"
    connection = connect(relay, f"GET /v1/responses HTTP/1.1\r\nhost: localhost\r\n{upgrade}\r\n".encode())
    with contextlib.suppress(OSError):
        connection.recv(4096)
        connection.sendall(struct.pack("!BBQI", 0x81, 0xFF, len(message) + missing, 0) + message)
    return connection


def holders(relay, provider):
    """Each opens one connection that leaves a few megabytes with the relay."""
    unread = provider.script(json_reply(whole("chat", "") | {"padding": BULK * 2}))
    waiting, answered = provider.script(Reply([], "hang")), provider.script(frames("responses"))
    big_turn = json.dumps({"type": "response.create", **request("responses", prompt=BULK)}).encode()
    return {
        "unread answers": lambda: connect(relay, posting(path("chat"), unread, request("chat", stream=False))),
        "renamed bodies": lambda: connect(relay, posting(path("chat"), waiting, request("chat", prompt=BULK))),
        "other paths' bodies": lambda: connect(
            relay, posting("/v1/embeddings", waiting, {"model": "m", "input": BULK})
        ),
        "unfinished bodies": lambda: connect(relay, posting(path("chat"), waiting, request("chat", prompt=BULK))[:-9]),
        "unfinished messages": lambda: on_a_socket(relay, waiting, big_turn, missing=9),
        "finished turns": lambda: on_a_socket(relay, answered, big_turn),
    }


KINDS = ["unread answers", "renamed bodies", "other paths' bodies", "unfinished bodies"]
KINDS += ["unfinished messages", "finished turns"]


@pytest.mark.parametrize("kinds", [*([kind] for kind in KINDS), KINDS], ids=[*KINDS, "all at once"])
@pytest.mark.slow
def test_whatever_waits_in_memory_counts_towards_the_limit(tmp_path, provider, kinds):
    with start(tmp_path, provider, limits={"max_held_bytes": LIMIT}) as relay:
        relay.row(ask(relay, "chat", provider.script(frames("chat"))))
        opening = holders(relay, provider)
        with growing_less_than(relay, 2 * LIMIT), contextlib.ExitStack() as crowd:
            for number in range(CROWD):
                crowd.enter_context(opening[kinds[number % len(kinds)]]())
                time.sleep(0.02)
        eventually(lambda: relay.metric("relay_held_bytes") == 0)
        assert Read.of(ask(relay, "chat", provider.script(frames("chat"))).content).text == TEXT


@pytest.fixture(scope="module")
def relay(tmp_path_factory, provider):
    with start(tmp_path_factory.mktemp("relay"), provider) as running:
        running.row(ask(running, "chat", provider.script(frames("chat"))))
        yield running


CONFETTI = b"[%b[]]" % (b"[]," * MIB)  # 3 MiB, which takes some 70 as Python's lists


@pytest.mark.parametrize("where", ["request", "error body", "answer", "frame"])
def test_json_of_tiny_values_costs_no_more_than_eight_times_its_size(relay, provider, where):
    def padded(value):
        return json.dumps({**value, "padding": "PAD"}).encode().replace(b'"PAD"', CONFETTI)

    reply = {
        "request": http_error(400),
        "error body": json_reply(padded({"error": {"message": "No."}}), 400),
        "answer": json_reply(padded(whole("chat"))),
        "frame": [b"data: %b\n\n" % padded({"choices": []}), *frames("chat")],
    }[where]
    body = padded(request("chat")) if where == "request" else json.dumps(request("chat", stream=where == "frame"))
    with growing_less_than(relay, 10 * len(CONFETTI)):
        relay.row(relay.http.post(path("chat"), content=body, headers=provider.script(reply).headers))


def test_a_long_history_of_ordinary_messages_is_served(relay, provider):
    history = [{"role": role, "content": "And the tide?"} for role in ("user", "assistant")] * 250_000
    script = provider.script(frames("chat"))
    with growing_less_than(relay, 8 * 22 * MIB):
        assert Read.of(ask(relay, "chat", script, messages=history).content).text == TEXT
    assert script.asked[0].json["messages"] == history


def test_a_large_upload_is_not_held_in_memory(relay, provider):
    script = provider.script(json_reply({"text": "ok"}))
    files = [("file", ("a.wav", b"\0" * 48 * MIB)), ("model", (None, "m"))]
    with growing_less_than(relay, 16 * MIB):
        assert relay.http.post("/v1/audio/transcriptions", files=files, headers=script.headers).status_code == 200
    assert len(script.asked[0].body) > 48 * MIB


@pytest.mark.parametrize("where", ["/v1/chat/completions", "/v1/embeddings"])
def test_running_out_of_files_is_a_503_that_cools_nothing(tmp_path, provider, where):
    release = threading.Event()
    config = {"upstreams": {name: provider.upstream(name) for name in "ab"}}
    with Relay(tmp_path, config) as relay, ThreadPoolExecutor() as pool:
        script = provider.script(Reply([release, *frames("chat")], "drop"))
        holding = pool.submit(ask, relay, "chat", script)
        eventually(lambda: script.asked)
        relay.http.get("/healthz")  # a second connection, which is kept
        process = psutil.Process(relay.process.pid)
        usual = process.rlimit(resource.RLIMIT_NOFILE)
        process.rlimit(resource.RLIMIT_NOFILE, (3, usual[1]))
        refused = [relay.http.post(where, json=request("chat"), headers=script.headers) for _ in range(4)]
        process.rlimit(resource.RLIMIT_NOFILE, usual)
        release.set()
        assert [response.status_code for response in refused] == [503] * 4
        assert {each["state"] for each in relay.http.get("/relay/upstreams").json()["data"]} == {"healthy"}
        assert Read.of(holding.result().content).text == TEXT
        ask(relay, "chat", script)
        assert script.upstreams == "aa"
