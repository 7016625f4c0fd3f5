"""What is asked, what the upstreams reply, and how to tell that the answer is right."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import permutations
from typing import NamedTuple

from websockets.frames import Frame, Opcode

from bench.kit import payloads
from bench.kit.measuring import MB
from bench.kit.sockets import http_reply, http_request, stream_reply
from relay.wire.jsonx import dumps
from tests.kit import streams


@dataclass
class Workload:
    request: bytes
    replies: dict[str, bytes]  # by upstream, in the order in which they must be asked
    is_right: Callable[[bytes], bool]
    is_forwarded: Callable[[bytes], bool]  # of the body that the last upstream got
    policy: dict = field(default_factory=dict)
    upstream: dict = field(default_factory=dict)
    target: dict = field(default_factory=dict)
    tls: bool = False
    postgres: bool = False
    captures: bool = False
    socket_answer_bytes: int = 0  # over a WebSocket, how much to read for one turn
    first_request: bytes = b""

    def config(self, server):
        return {
            "upstreams": {name: server.settings(name, **self.upstream) for name in self.replies},
            "routes": [{"model": "*", "targets": [{"upstream": name, **self.target} for name in self.replies]}],
            "policy": {"cooldown": 0, **self.policy},  # a failing target must stay first
        }


class Size(NamedTuple):
    history_bytes: int
    tokens: int


def _relayed(dialect, request, frames):
    body = dumps(request)
    whole = b"".join(frames)
    return Workload(http_request(streams.path(dialect), body), {"a": stream_reply(frames)}, whole.__eq__, body.__eq__)


def _reads_as(text):
    def is_right(body):
        read = streams.Read.of(body)
        return read.text == text and read.terminals == ["finished"]

    return is_right


def plain(size, dialect="chat", **fields):
    request = payloads.agent_request(dialect, size.history_bytes, **fields)
    return _relayed(dialect, request, payloads.answer(dialect, size.tokens))


def _plain_with(**changes):
    return lambda size: replace(plain(size), **changes)


def failover(size):
    healthy = plain(size)
    return replace(healthy, replies={"cuts": stream_reply(payloads.answer("chat", 1)[:1]), **healthy.replies})


def continuation(size, dialect="chat"):
    text, sent = payloads.text(size.tokens), payloads.text(size.tokens * 3 // 4)
    cut = streams.until(payloads.answer(dialect, size.tokens), f' {sent.split()[-1]}"')
    rest = streams.frames(dialect, sent[-40:] + text[len(sent) :])
    return replace(
        plain(size, dialect),
        replies={"cuts": stream_reply(cut), "a": stream_reply(rest)},
        is_right=_reads_as(text),
        is_forwarded=lambda body: sent.encode() in body,
        policy={"retry_budget": None},
    )


def folding(size):
    text = payloads.text(size.tokens)
    return replace(
        plain(size, stream=False),
        is_right=lambda body: json.loads(body)["choices"][0]["message"]["content"] == text,
        is_forwarded=lambda body: json.loads(body)["stream"],
        upstream={"stream_only": True},
    )


def unfolding(size):
    text = payloads.text(size.tokens)
    return replace(plain(size), replies={"a": http_reply(dumps(streams.whole("chat", text)))}, is_right=_reads_as(text))


def renamed(size):
    expected = dumps(payloads.agent_request("chat", size.history_bytes, model="other"))
    return replace(plain(size), target={"model": "other"}, is_forwarded=expected.__eq__)


def usage_asked_for(size):
    """The default for a Chat client that does not ask: the request is edited, and one chunk hidden."""
    request = payloads.agent_request("chat", size.history_bytes)
    del request["stream_options"]
    frames = payloads.answer("chat", size.tokens)
    return replace(
        _relayed("chat", request, frames),
        is_right=b"".join(streams.without_usage(frames)).__eq__,
        is_forwarded=lambda body: b'"include_usage":true' in body,
    )


def translated(client, spoken, size):
    results = dumps(payloads.agent_request(client, size.history_bytes)).count(b"def load")
    return replace(
        plain(size, client),
        replies={"a": stream_reply(payloads.answer(spoken, size.tokens))},
        is_right=_reads_as(payloads.text(size.tokens)),
        is_forwarded=lambda body: body.count(b"def load") == results,
        upstream={"speaks": [spoken]},
    )


def translated_image(size):
    workload = image(size)
    return replace(
        workload,
        replies={"a": stream_reply(payloads.answer("messages", SMALL.tokens))},
        is_right=_reads_as(payloads.text(SMALL.tokens)),
        is_forwarded=lambda body: len(body) > size and b'"media_type":"image/png"' in body,
        upstream={"speaks": ["messages"]},
    )


def _create(request):
    return Frame(Opcode.TEXT, dumps({"type": "response.create", **request})).serialize(mask=True)


def socket_turn(size, *, chained=False, upstream_socket=False):
    """A chained turn sends one new message, and the relay adds the context that it keeps."""
    request = payloads.agent_request("responses", size.history_bytes)
    frames = payloads.answer("responses", size.tokens)
    events = b"".join(
        Frame(Opcode.TEXT, frame.partition(b"data: ")[2].strip()).serialize(mask=False) for frame in frames
    )
    follow_up = streams.request(
        "responses", previous_response_id=streams.Read.of(frames[0]).events[0]["response"]["id"]
    )
    context = dumps(request["input"])[:-1]
    return Workload(
        _create(follow_up if chained else request),
        {"a": events if upstream_socket else stream_reply(frames)},
        events.__eq__,
        lambda body: body.startswith(context, body.find(b"[")),
        upstream={"websocket": upstream_socket},
        socket_answer_bytes=len(events),
        first_request=_create(request),
    )


def image(size):
    return _relayed("chat", payloads.image_request(size), payloads.answer("chat", SMALL.tokens))


def _passed_through(method, path, body, answer, kind="application/octet-stream"):
    headers = {"content-type": kind}
    replies = {"a": http_reply(answer, headers=headers)}
    return Workload(http_request(path, body, headers, method), replies, answer.__eq__, body.__eq__)


def upload(size):
    return _passed_through("POST", "/v1/files", payloads.noise(size), b'{"id":"file-1"}')


def download(size):
    return _passed_through("GET", "/v1/files/file-1/content", b"", payloads.noise(size))


def embeddings(inputs):
    return _passed_through("POST", "/v1/embeddings", *map(dumps, payloads.embeddings(inputs)), "application/json")


SMALL = Size(0, 20)
_LONG_HISTORY = {"1 MB history": Size(MB, 20)}
_HUGE_HISTORY = {"10 MB history": Size(10 * MB, 20)}
_SIZES = {"20 tokens": SMALL, **_LONG_HISTORY, "5,000 tokens": Size(0, 5000)}
_FILES = {"10 KB": 10_000, "100 MB": 100 * MB}
whole = _plain_with(policy={"delivery": "whole"})

BASELINE = "plain stream"
# name: (how to build it, its inputs by label). In the Chat dialect unless named.
WORKLOADS = {
    BASELINE: (plain, _SIZES),
    "TLS upstream": (_plain_with(tls=True), _SIZES),
    "PostgreSQL ledger": (_plain_with(postgres=True), _SIZES),
    "usage asked for": (usage_asked_for, _SIZES),
    "renamed model": (renamed, _SIZES),
    "delivery: whole": (whole, _SIZES),
    "failover": (failover, _SIZES),
    "continuation": (continuation, _SIZES),
    "captures, a healthy stream": (_plain_with(captures=True), _SIZES),
    "captures, a continuation": (lambda size: replace(continuation(size), captures=True), _SIZES),
    "folding": (folding, _SIZES),
    "unfolding": (unfolding, _SIZES),
    "Responses stream": (partial(plain, dialect="responses"), _SIZES),
    "Responses continuation": (partial(continuation, dialect="responses"), _SIZES),
    "WebSocket turn": (socket_turn, _SIZES),
    "WebSocket turn, context kept": (partial(socket_turn, chained=True), _LONG_HISTORY),
    "WebSocket turn, upstream's own": (partial(socket_turn, upstream_socket=True), _SIZES),
    "image request": (image, {"100 KB": 100_000, "20 MB": 20 * MB}),
    **{
        f"translation, {client} to {spoken}": (partial(translated, client, spoken), _SIZES | _HUGE_HISTORY)
        for client, spoken in permutations(streams.WITH_TOOLS, 2)
    },
    "translation of an image": (translated_image, {"100 KB": 100_000, "20 MB": 20 * MB}),
    "passthrough upload": (upload, _FILES),
    "passthrough download": (download, _FILES),
    "embeddings": (embeddings, {"1 input": 1, "1,000 inputs": 1000}),
}
