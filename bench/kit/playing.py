"""Plays one workload against a fresh relay, a request at a time, and checks every answer."""

import asyncio
import contextlib
import ssl
import tempfile
from time import perf_counter

import trustme

from bench.kit.measuring import fresh_relay, require
from bench.kit.sockets import Client, Upstream, http_request
from tests.kit.postgres import Postgres

_PATIENCE = 120
_UPGRADE = {
    "connection": "upgrade",
    "upgrade": "websocket",
    "sec-websocket-version": 13,
    "sec-websocket-key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


class Player:
    def __init__(self, workload):
        self._workload = workload
        self._asked = []
        self._known_right = None
        self.played = 0

    @contextlib.asynccontextmanager
    async def ready(self, adjust=lambda config: None):
        workload, environment, tls = self._workload, {}, None
        async with contextlib.AsyncExitStack() as stack:
            if workload.tls:
                authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                authority.issue_cert("127.0.0.1").configure_cert(tls)
                environment["SSL_CERT_FILE"] = stack.enter_context(authority.cert_pem.tempfile())
            config = workload.config(await stack.enter_async_context(Upstream(self._reply).serving(tls=tls)))
            if workload.postgres:
                config["ledger"] = stack.enter_context(Postgres()).new_database()
            if workload.captures:
                config["captures"] = stack.enter_context(tempfile.TemporaryDirectory())
            adjust(config)
            self.relay = stack.enter_context(fresh_relay(config, **environment))
            connect = _socket(self.relay.port, workload.socket_answer_bytes) if workload.socket_answer_bytes else None
            self._ask = await stack.enter_async_context(connect or _http(self.relay.port))
            yield self

    async def play(self):
        """Returns the seconds from the request's first byte to the answer's last."""
        workload = self._workload
        request = workload.request if self.played else workload.first_request or workload.request
        self._asked.clear()
        async with asyncio.timeout(_PATIENCE):
            began = perf_counter()
            pieces = await self._ask(request)
            seconds = perf_counter() - began
        self.played += 1
        body = b"".join(pieces)
        require(body == self._known_right or workload.is_right(body), f"a wrong answer, ending in {body[-300:]}")
        self._known_right = body
        require([*map(Upstream.name_in, self._asked)] == [*workload.replies], "other upstreams were asked")
        require(workload.is_forwarded(self._asked[-1].body), "the upstream got a wrong request")
        return seconds

    def _reply(self, request, transport):
        self._asked.append(request)
        transport.write(self._workload.replies[Upstream.name_in(request)])


@contextlib.asynccontextmanager
async def _http(port):
    async def ask(request):
        response = await client.ask(request)
        require(response.complete and response.status == 200, f"HTTP {response.status}, or a body that broke off")
        return response.pieces

    client = await Client.to(port)
    with contextlib.closing(client.transport):
        yield ask


@contextlib.asynccontextmanager
async def _socket(port, answer_bytes):
    async def ask(message):
        writer.write(message)
        return [await reader.readexactly(answer_bytes)]

    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.closing(writer):
        writer.write(http_request("/v1/responses", headers=_UPGRADE, method="GET"))
        require(b" 101 " in await reader.readuntil(b"\r\n\r\n"), "the WebSocket was refused")
        yield ask
