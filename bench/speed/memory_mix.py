"""How much the relay grows when every kind of client that can leave bytes with it does so at once. Linux only."""

import argparse
import asyncio
import contextlib
import gzip
import socket
import struct

import uvloop

from bench.kit import payloads
from bench.kit.measuring import Table, add_picker, fresh_relay, picked, require
from bench.kit.sockets import Client, Upstream, http_reply, http_request, stream_reply
from relay.wire.jsonx import dumps
from tests.kit import streams

MIB = 2**20
_BULK = "x" * 8 * MIB
_UPGRADE = {"connection": "upgrade", "upgrade": "websocket", "sec-websocket-version": 13}
_HANDSHAKE = http_request("/v1/responses", headers=_UPGRADE | {"sec-websocket-key": "A" * 22 + "=="}, method="GET")
_QUIET_SECONDS = 1.5


def _replies():
    """By upstream. The upstream `deaf` takes a connection and reads nothing."""
    frames = payloads.answer("chat", 1)
    return {
        "json": http_reply(dumps(streams.whole("chat", _BULK))),
        "frame": stream_reply([frame.replace(b" w0", _BULK.encode()) for frame in frames]),
        "error": http_reply(b'{"error":{"message":"No."},"x":[%b0]}' % (b"[[]]," * (3 * MIB // 5)), 400),
        "turn": stream_reply(payloads.answer("responses", 1)),
        "quick": stream_reply(frames),
    }


def _frame(first_byte, payload, missing=0):
    return struct.pack("!BBQI", first_byte, 0xFF, len(payload) + missing, 0) + payload  # a mask of zeros


def _clients():
    """What each sends. None of them reads its answer."""

    def post(model, dialect="chat", **fields):
        return http_request(streams.path(dialect), dumps(payloads.request(dialect, model, **fields)))

    def steps(model, *last):
        history = payloads.call_and_result("chat", 1, result="ok") * (8 * MIB // 230)
        return http_request(streams.path("chat"), dumps(payloads.with_history("chat", [*history, *last], model=model)))

    def turn(model):
        return _frame(0x81, dumps({"type": "response.create", **payloads.request("responses", model, prompt=_BULK)}))

    embedding = dumps({"model": "deaf", "input": _BULK})
    form = b'--cut\r\ncontent-disposition: form-data; name="%b"\r\n\r\n%b\r\n'
    upload = form % (b"file", _BULK.encode()) + form % (b"model", b"deaf") + b"--cut--\r\n"
    return {
        "unread JSON answers": [post("json", stream=False)],
        "unread frames": [post("frame")],
        "unread answers on other paths": [http_request("/v1/embeddings", b'{"model":"json"}')],
        "large error bodies": [post("error")],
        "renamed bodies": [post("deaf", prompt=_BULK)],
        "repaired histories": [steps("deaf", *payloads.call_and_result("chat", 2, '{"path":"sr'))],
        "translated histories": [steps("translated")],
        "unfinished bodies": [post("deaf", prompt=_BULK)[:-9]],
        "renamed embeddings": [http_request("/v1/embeddings", embedding)],
        "compressed bodies": [http_request("/v1/embeddings", gzip.compress(embedding), {"content-encoding": "gzip"})],
        "uploads": [http_request("/v1/images/edits", upload, {"content-type": "multipart/form-data; boundary=cut"})],
        "unfinished socket messages": [_HANDSHAKE, _frame(0x81, _BULK.encode(), missing=9)],
        "unfinished socket fragments": [_HANDSHAKE, _frame(0x01, b"{") + _frame(0x00, b" " * 1024) * 8192],
        "waiting socket turns": [_HANDSHAKE, turn("deaf")],
        "finished socket turns": [_HANDSHAKE, turn("turn")],
    }


async def _leave(port, messages, after, stack):
    await asyncio.sleep(after)
    own = socket.socket()
    own.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**14)
    own.connect(("127.0.0.1", port))
    reader, writer = await asyncio.open_connection(sock=own)
    stack.callback(lambda: writer.transport.abort())  # keeps the writer, which would close if it were collected
    with contextlib.suppress(OSError, EOFError, RuntimeError, TimeoutError):  # the relay may refuse it half way
        async with asyncio.timeout(20):
            for message in messages:
                writer.write(message)
                await (reader.readuntil(b"\r\n\r\n") if message is _HANDSHAKE else writer.drain())


async def _growth(clients, limit, spread):
    """In MiB, by the kernel's own mark. The clients start within `spread` seconds."""
    replies = _replies()
    upstream = Upstream(lambda request, transport: transport.write(replies[Upstream.name_in(request)]))
    async with upstream.serving():
        with contextlib.ExitStack() as stack:
            deaf = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
            unread = {"base_url": f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"}
            upstreams = {name: upstream.settings(name) for name in replies}
            upstreams |= {"deaf": unread, "translated": unread | {"speaks": ["messages"]}}
            routes = [{"model": name, "targets": [{"upstream": name, "model": "renamed"}]} for name in upstreams]
            config = {"upstreams": upstreams, "routes": routes, "limits": {"max_held_bytes": limit}, "drain_timeout": 0}
            relay = stack.enter_context(fresh_relay(config))
            healthy = http_request(streams.path("chat"), dumps(payloads.request("chat", "quick")))
            await (await Client.to(relay.port)).ask(healthy)
            idle = relay.megabytes()
            with contextlib.ExitStack() as crowd:
                starts = (spread * number / len(clients) for number in range(len(clients)))
                await asyncio.gather(*(_leave(relay.port, *each, crowd) for each in zip(clients, starts, strict=True)))
                await _until_idle(relay)
            await _until_idle(relay)
            require(relay.metric("relay_held_bytes") == 0, "bytes are still counted after all clients have left")
            require((await (await Client.to(relay.port)).ask(healthy)).status == 200, "it did not recover")
            return (relay.peak_megabytes() - idle) * 10**6 / MIB


async def _until_idle(relay):
    before = -1
    while relay.cpu() - before > 0.05:
        before = relay.cpu()
        await asyncio.sleep(_QUIET_SECONDS)


async def main(limit, each, patterns):
    clients = _clients()
    crowds = {"all kinds": [*clients.values()] * each}
    crowds |= {name: [sent] * 32 for name, sent in clients.items() if patterns and picked(name, patterns)}
    table = Table(f"Growth in MiB, with max_held_bytes at {limit} MiB", "clients", "count", "at once", "over 4 s")
    for name, crowd in crowds.items():
        if picked(name, patterns):
            table.add(name, len(crowd), *[await _growth(crowd, limit * MIB, spread) for spread in (0, 4)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="With -k, the kinds that match are also run alone.")
    parser.add_argument("--limit", type=int, default=96, help="max_held_bytes, in MiB")
    parser.add_argument("--each", type=int, default=6, help="clients of each kind")
    add_picker(parser)
    arguments = parser.parse_args()
    uvloop.run(main(arguments.limit, arguments.each, arguments.k))
