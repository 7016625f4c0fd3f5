"""TLS, proxies, headers and the paths that are passed through."""

import asyncio
import gzip
import hashlib
import socket
import ssl
import time

import httpx
import pytest
import trustme

from tests.kit.processes import QUICK, Relay
from tests.kit.provider import Provider, Reply, http_error, json_reply
from tests.kit.streams import ask, chunk, frames, path, request, without_usage

KEY = "upstream-key-5d41402abc4b2a76"
GOOD = without_usage(frames("chat"))


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """A provider behind TLS, and the file that makes its authority trusted."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    file = tmp_path_factory.mktemp("ca") / "ca.pem"
    authority.cert_pem.write_to_path(file)
    with Provider(context) as running:
        yield running, str(file)


@pytest.fixture(scope="module")
def relay(tmp_path_factory, provider):
    upstream = provider.upstream(api_key=KEY, headers={"X-Team": "core", "X-Secret": "header-secret-0123456789"})
    with Relay(tmp_path_factory.mktemp("relay"), {"upstreams": {"a": upstream}, "policy": QUICK}) as running:
        yield running


def test_https_is_verified(tmp_path, secure):
    provider, trusted = secure
    by_name = {"base_url": provider.upstream()["base_url"].replace("127.0.0.1", "localhost")}
    config = {"upstreams": {"wrong-name": by_name, "a": provider.upstream()}, "policy": QUICK}
    script = provider.script(GOOD)
    with Relay(tmp_path, config) as relay:
        assert "certificate was not trusted" in ask(relay, "chat", script).json()["error"]["message"]
    assert not script.asked
    with Relay(tmp_path, config, SSL_CERT_FILE=trusted) as relay:
        response = ask(relay, "chat", script)
        assert response.content == b"".join(GOOD)
        assert [attempt["reason"] for attempt in relay.row(response)["attempts"]] == ["upstream_unreachable", "stop"]


def test_over_tls_a_break_behind_a_slow_client_loses_nothing(tmp_path, secure):
    provider, trusted = secure
    steps = [chunk({"content": "x" * 12_000_000}), 0.3, chunk({"content": "y" * 200_000}), 0.2, *GOOD]
    script = provider.script(Reply(steps, "drop"))
    with (
        Relay(tmp_path, {"upstreams": {"a": provider.upstream()}}, SSL_CERT_FILE=trusted) as relay,
        relay.http.stream("POST", path("chat"), json=request("chat"), headers=script.headers) as response,
    ):
        time.sleep(1.5)
        assert response.read() == b"".join(step for step in steps if isinstance(step, bytes))


async def test_https_proxy_is_tunnelled_through_unless_no_proxy_says_otherwise(tmp_path, secure):
    provider, trusted = secure
    heads = []

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", provider.server_port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer), return_exceptions=True)

    def through(**environment):
        with Relay(tmp_path, {"upstreams": {"a": provider.upstream()}}, SSL_CERT_FILE=trusted, **environment) as relay:
            script = provider.script(GOOD)
            assert ask(relay, "chat", script).content == b"".join(GOOD)
            assert "proxy-authorization" not in script.asked[0].headers

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as server:
        proxy = f"http://me:pw@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        await asyncio.to_thread(through, HTTPS_PROXY=proxy)
        await asyncio.to_thread(through, HTTPS_PROXY=proxy, NO_PROXY="127.0.0.1")
    (head,) = heads
    assert head.startswith(b"CONNECT 127.0.0.1:") and b"Basic bWU6cHc=" in head


def test_http_proxy_gets_the_whole_address(tmp_path, provider):
    script = provider.script(GOOD)
    config = {"upstreams": {"a": {"base_url": "http://127.0.0.1:1/v1"}}}
    with Relay(tmp_path, config, HTTP_PROXY=provider.url) as relay:
        assert ask(relay, "chat", script).content == b"".join(GOOD)
    assert script.asked[0].path == "http://127.0.0.1:1/v1/chat/completions"


@pytest.mark.parametrize(
    ("dialect", "given", "sent"),
    [
        ("chat", {"x-api-key": "mine"}, {"authorization": f"Bearer {KEY}"}),
        ("messages", {"x-api-key": "mine"}, {"x-api-key": KEY}),
        ("messages", {"authorization": "Bearer mine"}, {"authorization": f"Bearer {KEY}"}),
    ],
)
def test_the_upstream_gets_its_key_where_it_expects_it(relay, provider, dialect, given, sent):
    script = provider.script(frames(dialect))
    ask(relay, dialect, script, {**given, "api-key": "mine", "x-team": "theirs", "connection": "x-hop", "x-hop": "1"})
    headers = script.asked[0].headers
    assert {name: headers[name] for name in headers.keys() & {"authorization", "x-api-key", "api-key", "x-hop"}} == sent
    assert headers["x-team"] == "core"


def test_a_connection_is_kept_when_the_body_ends_just_after_done(relay, provider):
    script = provider.script([*GOOD, 0.05])
    for _ in range(12):
        ask(relay, "chat", script)
        time.sleep(0.08)
    assert len({asked.port for asked in script.asked}) < 6


def test_gzip_that_stops_short_is_a_break(relay, provider):
    packed = gzip.compress(b"".join(GOOD), 0)
    script = provider.script(Reply([packed[: len(packed) // 2]], headers={"content-encoding": "gzip"}))
    assert relay.row(ask(relay, "chat", script))["reason"] == "upstream_reset"


@pytest.mark.parametrize("known_length", [True, False])
def test_other_paths_stream_both_ways(relay, provider, known_length):
    data = hashlib.sha256().digest() * 200_000
    script = provider.script(lambda asked: Reply([asked.body], headers={"content-type": "audio/mpeg"}))
    response = relay.http.post(
        "/v1/files?a=%2F", content=data if known_length else iter([data]), headers=script.headers
    )
    assert (response.content, script.asked[0].path) == (data, "/a/v1/files?a=%2F")
    assert relay.row(response)["outcome"] == "completed"


def test_other_paths_take_any_method_and_mask_errors(relay, provider):
    assert relay.http.head("/v1/files/1", headers=provider.script(json_reply({})).headers).status_code == 200
    leak = http_error(401, message=f"Bad {KEY} or header-secret-0123456789", x_echo=KEY)
    leak.steps, leak.headers["content-encoding"] = [gzip.compress(leak.steps[0])], "gzip"
    response = relay.http.delete("/v1/files/1", headers=provider.script(leak).headers)
    assert (response.status_code, response.json()["error"]["message"]) == (401, "Bad [REDACTED] or [REDACTED]")
    assert response.headers["x-echo"] == "[REDACTED]"


@pytest.mark.parametrize(("end", "reason"), [("drop", "upstream_reset"), ("hang", "upstream_stall_timeout")])
def test_a_cut_download_breaks_the_clients_connection(relay, provider, end, reason):
    with relay.http.stream(
        "GET", "/v1/files/1/content", headers=provider.script(Reply([b"half"], end)).headers
    ) as response:
        with pytest.raises(httpx.TransportError):
            response.read()
        assert relay.row(response)["reason"] == reason


def test_an_odd_slash_is_still_tracked(relay, provider):
    response = relay.http.post(
        "/v1//chat/completions/", json=request("chat"), headers=provider.script(GOOD[:3]).headers
    )
    assert relay.row(response)["reason"] == "adapter_eof"


def test_an_offer_of_h2c_is_declined_and_the_request_served(relay, provider):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAMAAABk"}
    for _ in range(2):
        assert ask(relay, "chat", provider.script(GOOD), offer).content == b"".join(GOOD)


@pytest.mark.parametrize("offer", ["", "connection: upgrade\r\nupgrade: h2c\r\n"], ids=["", "h2c"])
def test_pipelined_requests_are_answered_in_order(relay, provider, offer):
    def one(text, last=""):
        name = provider.script(frames("chat", text)).headers["x-script"]
        head = f"POST {path('chat')} HTTP/1.1\r\nhost: localhost\r\nx-script: {name}\r\ncontent-length: 15\r\n{last}"
        return f'{head}\r\n{{"stream":true}}'.encode()

    with socket.create_connection(("127.0.0.1", relay.port), 10) as connection:
        connection.sendall(one("FIRST", offer) + one("SECOND", "connection: close\r\n"))
        answers = connection.makefile("rb").read()
    assert 0 < answers.index(b"FIRST") < answers.index(b"SECOND") and answers.count(b"[DONE]") == 2


def test_a_key_that_is_echoed_in_a_successful_header_is_masked(relay, provider):
    script = provider.script(Reply(GOOD, headers={"x-echo": KEY}))
    responses = (ask(relay, "chat", script), relay.http.get("/v1/files", headers=script.headers))
    assert [response.headers["x-echo"] for response in responses] == ["[REDACTED]"] * 2


def test_a_response_can_begin_while_its_upload_goes_on(tmp_path):
    head = b"POST /v1/audio HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n"
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        Relay(tmp_path, {"upstreams": {"a": {"base_url": f"http://127.0.0.1:{server.getsockname()[1]}"}}}) as relay,
        socket.create_connection(("127.0.0.1", relay.port), 10) as client,
    ):
        client.sendall(head + b"2\r\nup\r\n")
        with server.accept()[0] as upstream:
            upstream.recv(9999)
            upstream.sendall(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n5\r\ndown\n\r\n")
            assert b"down\n" in iter(client.makefile("rb").readline, b"")
