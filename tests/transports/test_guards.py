"""Bad input, strangers and overload."""

import gzip
import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import InvalidStatus

from relay.wire.codings import zstd
from tests.conftest import require
from tests.kit.processes import QUICK, Relay, eventually, free_port
from tests.kit.provider import Reply
from tests.kit.sockets import create, open_socket, turn
from tests.kit.streams import ask, chunk, frames, path, request, without_usage

GOOD = without_usage(frames("chat"))
BODY = json.dumps(request("chat", stream_options={"include_usage": True})).encode()
HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n"


@pytest.fixture
def start(tmp_path, provider):
    def start(policy=None, **settings):
        return Relay(tmp_path, {"upstreams": {"a": provider.upstream()}, "policy": QUICK | (policy or {}), **settings})

    return start


@pytest.fixture(scope="module")
def relay(tmp_path_factory, provider):
    config = {"upstreams": {"a": provider.upstream()}, "policy": {"idle_timeout": 1}, "limits": {"request_timeout": 1}}
    with Relay(tmp_path_factory.mktemp("relay"), config) as running:
        yield running


def send_raw(relay, data):
    connection = socket.create_connection(("127.0.0.1", relay.port), 20)
    connection.sendall(data)
    return connection


@pytest.mark.parametrize(
    ("coding", "body"),
    [("zstd", zstd.compress(BODY)), ("gzip", gzip.compress(BODY[:9]) + gzip.compress(BODY[9:])), ("identity", BODY)],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_compressed_request_is_undone(relay, provider, coding, body):
    script = provider.script(GOOD)
    relay.http.post(path("chat"), content=body, headers={**script.headers, "content-encoding": coding})
    assert script.asked[0].body == BODY and "content-encoding" not in script.asked[0].headers


@pytest.mark.parametrize(
    ("body", "headers", "status", "reason"),
    [
        (lambda: b"", {}, 400, "invalid_json"),
        (lambda: b'{"a": "\xff"}', {}, 400, "invalid_json"),
        (lambda: zstd.compress(b" " * 2**27), {"content-encoding": "zstd"}, 413, "request_too_large"),
        (lambda: iter([b" " * 2**20] * 65), {}, 413, "request_too_large"),
        (lambda: zstd.compress(BODY)[:-4], {"content-encoding": "zstd"}, 400, "invalid_encoding"),
        (lambda: BODY, {"content-encoding": "gzip"}, 400, "invalid_encoding"),
        (lambda: BODY, {"content-encoding": "br"}, 415, "invalid_encoding"),
        (lambda: BODY, {"origin": "null"}, 403, "foreign_origin"),
        (lambda: BODY, {"sec-fetch-site": "cross-site"}, 403, "foreign_origin"),
        (lambda: BODY, {"host": "127.0.0.1.example.com"}, 403, "foreign_host"),
    ],
)
def test_a_refusal_has_the_dialects_shape_and_a_row(relay, provider, body, headers, status, reason):
    script = provider.script(GOOD)
    response = relay.http.post(path("messages"), content=body(), headers=script.headers | headers)
    assert (response.status_code, response.json()["type"], response.json()["error"]["code"]) == (
        status,
        "error",
        reason,
    )
    row = relay.row(response)
    assert (row["outcome"], row["reason"], row["http_status"], script.asked) == ("rejected", reason, status, [])


def test_a_page_on_this_machine_may_call_but_another_site_may_not_open_a_socket(relay, provider):
    assert ask(relay, "chat", provider.script(GOOD), {"origin": "http://localhost:3000"}).status_code == 200
    with pytest.raises(InvalidStatus, match="403"):
        open_socket(relay, {"origin": "https://example.com"})
    assert relay.http.get("/relay/requests", headers={"host": "example.com"}).status_code == 403


def test_a_stated_length_over_the_limit_is_refused_unread(relay):
    with send_raw(relay, HEAD + b"content-length: 70000000\r\n\r\n") as connection:
        assert connection.recv(99).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("escape", ["../x", "a/%2E%2e/%2e./x", "%252e%252e/x", "..%5cx", "..;/x", "a%2f..%2f..%2fx"])
def test_a_path_cannot_leave_the_base_url(relay, escape):
    with send_raw(relay, f"GET /v1/{escape} HTTP/1.1\r\nhost: localhost\r\n\r\n".encode()) as connection:
        assert connection.recv(99).startswith(b"HTTP/1.1 400")


def test_a_client_that_sends_too_slowly_is_dropped(relay):
    silent, in_head, in_body = (send_raw(relay, data) for data in (b"", HEAD, HEAD + b"content-length: 9\r\n\r\n{"))
    with silent, in_head, in_body:
        assert in_body.makefile("rb").read().startswith(b"HTTP/1.1 408")
        assert silent.recv(9) == in_head.recv(9) == b""
    assert relay.rows(at_least=1, reason="request_timeout")


def test_endless_headers_are_refused(relay):
    with send_raw(relay, HEAD + b"x: " + b"x" * 300_000) as connection:
        assert connection.recv(99).startswith(b"HTTP/1.1 400")


def test_a_client_that_takes_nothing_is_dropped_and_its_upstream_closed(relay, provider):
    megabyte = b'data: {"type":"response.output_text.delta","delta":"%b"}\n\n' % (b"x" * 2**20)
    over_http, over_socket = (provider.script(Reply([megabyte] * 100, "hang")) for _ in range(2))
    body = request("responses", "stuck")
    with (
        relay.http.stream("POST", path("responses"), json=body, headers=over_http.headers),
        open_socket(relay, over_socket.headers) as stuck,
    ):
        create(stuck, model="stuck")
        rows = relay.rows(at_least=2, model="stuck")
        stuck.socket.close()
    assert [row["outcome"] for row in rows] == ["cancelled"] * 2
    assert over_http.asked[0].closed.wait(10) and over_socket.asked[0].closed.wait(10)


def test_leaving_after_a_large_request_still_cancels(relay, provider):
    script = provider.script(Reply(GOOD[:3], "hang"))
    with relay.http.stream(
        "POST", path("chat"), json=request("chat", prompt="x" * 200_000), headers=script.headers
    ) as response:
        pass
    assert relay.row(response)["outcome"] == "cancelled"


def test_a_relay_that_points_at_itself_says_so(tmp_path):
    port = free_port()
    with Relay(tmp_path, {"upstreams": {"a": {"base_url": f"http://127.0.0.1:{port}/v1"}}}, port=port) as relay:
        response = relay.http.post(path("chat"), content=BODY)
        assert (response.status_code, response.json()["error"]["code"]) == (508, "loop_detected")
        assert relay.http.get("/v1/models").status_code == 508
        assert len(relay.rows(at_least=4)) == 4


def test_client_and_admin_keys(start, provider):
    with start(clients={"app": "app-key-0123456789"}, admin_key="admin-key-0123456789") as relay:
        script = provider.script(GOOD)
        for headers in ({"x-api-key": "app-key-0123456789"}, {"authorization": "bearer app-key-0123456789"}):
            assert (
                relay.row(ask(relay, "chat", script, {**headers, "origin": "https://example.com"}))["client"] == "app"
            )
        for headers in ({}, {"x-api-key": "app-key-012345678"}, relay.admin):
            assert ask(relay, "chat", script, headers).status_code == 401
        assert relay.http.get("/relay/upstreams", headers={"x-api-key": "app-key-0123456789"}).status_code == 401
        assert relay.http.get("/relay/upstreams", auth=("any", "admin-key-0123456789")).status_code == 200
        assert len(script.asked) == 2 and "app-key" not in str(script.asked)


@pytest.mark.parametrize(
    ("limits", "code"),
    [({"max_open_requests": 1}, "too_many_open_requests"), ({"max_held_bytes": 10**5}, "too_many_held_bytes")],
)
def test_past_a_limit_new_requests_wait_and_open_ones_go_on(start, provider, limits, code):
    release = threading.Event()
    held = chunk({"content": "x" * 110_000})
    script = provider.script([held, release, *GOOD], GOOD)
    with (
        start({"delivery": "whole", "idle_timeout": 20}, limits=limits) as relay,
        ThreadPoolExecutor() as pool,
        open_socket(relay) as open_before,
    ):
        first = pool.submit(ask, relay, "chat", script)
        eventually(lambda: relay.metric("relay_held_bytes") > 10**5)
        refused = ask(relay, "chat", script)
        assert (refused.status_code, refused.headers["retry-after"], refused.json()["error"]["code"]) == (
            503,
            "1",
            code,
        )
        assert turn(open_before)[0]["error"]["code"] == code
        release.set()
        assert first.result().content == held + b"".join(GOOD)
        assert ask(relay, "chat", script).status_code == 200


def test_an_answer_that_alone_takes_the_relay_past_its_limit_gives_way(start, provider):
    script = provider.script(Reply([chunk({"content": "x" * 2**20})], "hang"), GOOD)
    with start({"delivery": "whole", "idle_timeout": 20}, limits={"max_held_bytes": 10**5}) as relay:
        assert [ask(relay, "chat", script).status_code for _ in range(2)] == [503, 200]
        assert relay.http.get("/relay/upstreams").json()["data"][0]["last_failure"] is None


def test_a_flood_of_refusals_is_counted_but_not_stored(start, provider):
    with start() as relay:
        for _ in range(1500):
            relay.http.post(path("chat"), content=b"{")
        real = relay.row(ask(relay, "chat", provider.script(GOOD)))
        dropped = relay.metric("relay_ledger_dropped_rows_total", cause="refusal_flood")
        assert dropped > 400 and relay.metric("relay_requests_total", outcome="rejected") == 1500
        rows = relay.rows(at_least=1501 - dropped)
        assert (len(rows), rows[0]["id"]) == (1501 - dropped, real["id"])


def test_the_soft_limit_on_open_files_is_raised(tmp_path, provider):
    lowered = ["sh", "-c", 'ulimit -S -n 256 && exec "$@"', "sh", sys.executable, "-m", "relay"]
    with Relay(tmp_path, {"upstreams": {"a": provider.upstream()}}, command=lowered) as relay:
        if sys.platform != "linux":
            pytest.skip("process metrics need /proc")
        assert relay.metric("process_max_fds") > 256


IN_A_NAMESPACE = """
import sys, pytest
from tests.kit.processes import Relay

folder, everywhere = sys.argv[1], ("--host", "0.0.0.0")
keyed = {"upstreams": {"a": {"base_url": "http://127.0.0.1:1/v1", "api_key": "upstream-key-0123456789"}}}
with pytest.raises(AssertionError, match="anyone who can reach 0.0.0.0"), Relay(folder, keyed, *everywhere):
    pass
with Relay(folder, {**keyed, "clients": {"app": "k"}}, *everywhere) as relay:
    assert [relay.http.get(path).status_code for path in ("/relay/", "/relay/requests", "/metrics")] == [403, 403, 200]
unkeyed = {"upstreams": {"a": {"base_url": "http://127.0.0.1:1/v1"}}, "admin_key": "k", "policy": {"patience": 0}}
with Relay(folder, unkeyed, *everywhere) as relay:
    assert relay.http.get("/relay/requests", headers=relay.admin).status_code == 200
    assert relay.http.get("/v1/models", headers={"host": "relay:8787"}).status_code == 502
    assert relay.http.get("/v1/models", headers={"origin": "https://example.com"}).status_code == 403
"""


def test_the_rules_for_a_non_loopback_address(tmp_path, pytestconfig):
    """In a network namespace that has only loopback, so that listening everywhere exposes nothing."""
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    require(shutil.which("unshare") and subprocess.run([*isolated, "true"]).returncode == 0, "a working unshare")
    subprocess.run([*isolated, sys.executable, "-c", IN_A_NAMESPACE, tmp_path], cwd=pytestconfig.rootpath, check=True)


def test_a_client_that_reads_slowly_is_kept(relay, provider):
    script = provider.script([*[chunk({"content": "x" * 100_000})] * 100, *GOOD])
    with relay.http.stream("POST", path("chat"), json=request("chat"), headers=script.headers) as response:
        for number, data in enumerate(response.iter_raw(32768)):
            time.sleep(0.05 if number < 60 else 0)
            last = data
    assert last.endswith(b"[DONE]\n\n")


@pytest.mark.parametrize(
    ("member", "status"),
    [
        (b"[" * 1000 + b"]" * 1000, 400),
        (b'{"a":[' * 3000 + b"]}" * 3000, 400),
        (b"[" * 200_000 + b"]" * 200_000, 400),
        (b"[" * 500 + b"]" * 500, 200),
        (b'"\\"%b"' % (b"]" * 5000), 200),
    ],
    ids=["lists", "mixed", "huge", "readable", "only text"],
)
def test_a_request_that_is_nested_too_deeply_is_not_sent(relay, provider, member, status):
    script = provider.script(frames("chat"))
    response = relay.http.post(path("chat"), content=b'%b,"x":%b}' % (BODY[:-1], member), headers=script.headers)
    assert (response.status_code, len(script.asked)) == (status, status == 200)


def test_what_can_be_scanned_but_not_rewritten_is_a_bad_request(relay, provider):
    script, deep = provider.script(frames("chat")), b"[ " * 100_000 + b"] " * 100_000
    cut_call = b'{"role":"assistant","tool_calls":[{"function":{"arguments":"{"}}],"x":%b}' % deep
    for members in (b'"stream_options":{"x":%b}' % deep, b'"messages":[%b]' % cut_call):
        response = relay.http.post(path("chat"), content=b'{"stream":true,%b}' % members, headers=script.headers)
        assert (response.status_code, response.json()["error"]["code"], script.asked) == (400, "invalid_json", [])
