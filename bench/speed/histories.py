"""Huge histories of two shapes, and each way in which the relay may have to rework one."""

import gzip
from dataclasses import replace
from functools import partial

from websockets.frames import Frame, Opcode

from bench.kit import payloads
from bench.kit.sockets import http_request, stream_reply
from bench.speed import workloads
from relay.wire.jsonx import dumps
from tests.kit import streams

_MARK = "high tide"  # once in each step
_SMALL = workloads.SMALL


def _long_messages(dialect, number):
    return [{"role": "user", "content": _MARK + " and so on" * 200}, {"role": "assistant", "content": "so — " * 300}]


def _short_steps(dialect, number):
    return payloads.call_and_result(dialect, number, result=_MARK)


SHAPES = {"long messages": _long_messages, "short steps": _short_steps}


def _body(shape, size, dialect, last=(), **fields):
    steps = size // len(dumps(SHAPES[shape](dialect, 999_999)))
    history = b",".join(dumps(SHAPES[shape](dialect, number))[1:-1] for number in range(steps))
    return dumps(payloads.with_history(dialect, ["HISTORY", *last], **fields)).replace(b'"HISTORY"', history), steps


def _posted(shape, size, dialect="chat", last=(), pack=bytes, headers=None, sign=b"", **settings):
    """`sign` is in the upstream's request only if the relay has done its part."""
    body, steps = _body(shape, size, dialect, last)
    return replace(
        workloads.plain(_SMALL, dialect),
        request=http_request(streams.path(dialect), pack(body), headers),
        is_forwarded=lambda sent: sent.count(_MARK.encode()) == steps and sign in sent and b"call_-1" not in sent,
        **settings,
    )


def _translated(client, spoken, shape, size):
    text = payloads.text(_SMALL.tokens)
    return _posted(
        shape,
        size,
        client,
        replies={"a": stream_reply(payloads.answer(spoken, _SMALL.tokens))},
        is_right=lambda body: streams.Read.of(body).text == text,
        upstream={"speaks": [spoken]},
    )


def _over_a_socket(shape, size):
    body, steps = _body(shape, size, "responses", type="response.create")
    return replace(
        workloads.socket_turn(_SMALL),
        request=Frame(Opcode.TEXT, body).serialize(mask=True),
        first_request=b"",
        is_forwarded=lambda sent: sent.count(_MARK.encode()) == steps,
    )


WAYS = {
    "unchanged": _posted,
    "to a TLS upstream": partial(_posted, tls=True),
    "gzipped": partial(_posted, pack=partial(gzip.compress, compresslevel=1), headers={"content-encoding": "gzip"}),
    "with half a surrogate pair": partial(_posted, last=[{"role": "user", "content": "\ud83d"}], sign=b"\\ud83d"),
    "renamed": partial(_posted, target={"model": "other"}, sign=b'"model":"other"'),
    "repaired": partial(_posted, last=payloads.call_and_result("chat", -1, '{"path":"sr')),
    "translated, chat to messages": partial(_translated, "chat", "messages"),
    "translated, messages to responses": partial(_translated, "messages", "responses"),
    "translated, responses to chat": partial(_translated, "responses", "chat"),
    "over WebSocket": _over_a_socket,
}
