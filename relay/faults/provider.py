"""Serves the answers, and spoils them."""

import asyncio
import contextlib
import random
import re
from collections import OrderedDict
from functools import partial
from itertools import pairwise

import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from relay import dialects
from relay.core.verdict import Cut
from relay.evidence.capture import Capture
from relay.faults import answers, orders
from relay.faults.orders import FAULTS, Order
from relay.model.dialect import Dialect
from relay.model.usage import tokens_in
from relay.transports.uvicorn_adapter import ClientConnection
from relay.transports.uvicorn_adapter import Response as RawResponse
from relay.wire import jsonx, sse
from relay.wire.jsonx import Json

_MIXED = [name for name in FAULTS if name not in ("healthy", "stall", "mix")]
_CALL_FAULTS = ("half-call", "bad-call")
_MOST_REMEMBERED = 100_000
_LONGEST_STALL = 3600
_OVERLOADED = {"message": "The model crashed in mid-answer.", "type": "server_error", "param": None, "code": None}
_RESTATES = re.compile(rb"event: response\.(completed|\S+\.done)\n")
_CARRIES_OUTPUT = re.compile(rb'"(content|text|delta|arguments|partial_json)":"[^"]')


def server(host: str, port: int, seed: int | None = None, capture: Capture | None = None) -> uvicorn.Server:
    config = uvicorn.Config(
        Provider(seed) if capture is None else partial(_play_capture, capture),
        host=host,
        port=port,
        http=ClientConnection,
        ws="none",
        interface="asgi3",
        lifespan="off",
        log_level="warning",
        access_log=False,
        backlog=4096,
        timeout_keep_alive=120,
        timeout_graceful_shutdown=1,
    )
    return uvicorn.Server(config)


class Provider:
    def __init__(self, seed: int | None = None) -> None:
        self._random = random.Random(seed)
        self._failures: OrderedDict[int, int] = OrderedDict()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        dialect = dialects.BY_PATH.get(scope["path"])
        if dialect is None or scope["method"] != "POST":
            return await _without_a_dialect(scope["path"])(scope, receive, send)
        try:
            body = await Request(scope, receive).body()
            request = jsonx.loads_object(body)
            model = jsonx.string(request.get("model"))
            order = orders.parse(model)
        except ClientDisconnect:
            return None
        except ValueError as error:
            return await _error(dialect, 404, "model_not_found", str(error))(scope, receive, send)
        answer, turns = answers.compose(request, order.words, say=order.say, must_call=order.fault in _CALL_FAULTS)
        fault = self._choose(order, hash((dialect.name, model, *turns)), has_call=bool(answer.tool))
        if fault in ("429", "500"):
            code = "rate_limit_exceeded" if fault == "429" else "server_error"
            return await _error(dialect, int(fault), code, f"A fault of type {fault}.")(scope, receive, send)
        streams = bool(request.get("stream"))
        if fault == "bad-call" or (fault == "half-call" and not streams):
            answer.arguments = answer.arguments[: len(answer.arguments) // 2]
        document = answers.document(dialect.name, model, answer, tokens_in(len(body)))
        writes = _stream(dialect, request, document, fault) if streams else _document(document, fault)
        timed = [(order.delay, data) for data in (writes if order.delay else [b"".join(writes)])]
        return await _play(scope, receive, send, timed, fault, streams=streams)

    def _choose(self, order: Order, request: int, *, has_call: bool) -> str:
        if order.first is not None:
            failures = self._failures.pop(request, 0)
            if failures >= order.first:
                return "healthy"  # and the count starts again, so that a test can be run twice
            self._failures[request] = failures + 1
            if len(self._failures) > _MOST_REMEMBERED:
                self._failures.popitem(last=False)
        if order.fault != "mix":
            return order.fault
        if self._random.random() >= order.rate:
            return "healthy"
        return self._random.choice([name for name in _MIXED if has_call or name not in _CALL_FAULTS])


async def _play_capture(capture: Capture, scope: Scope, receive: Receive, send: Send) -> None:
    """The very bytes, at their times, and then the same end."""
    dialect = dialects.BY_PATH.get(scope["path"])
    if dialect is None or dialect.name != capture.dialect:
        return await _error(dialects.CHAT, 404, "not_found_error", f"This capture is of {capture.dialect}.")(
            scope, receive, send
        )
    with contextlib.suppress(ClientDisconnect):
        await Request(scope, receive).body()
    reads = [*capture.timed_reads(), (capture.end_ms, b"")]
    if capture.status >= 300:
        body = b"".join(data for _, data in reads)
        return await Response(body, capture.status, media_type="application/json")(scope, receive, send)
    is_stream = reads[0][1].lstrip()[:1] != b"{"
    writes = [((ms - earlier) / 1000, data) for (earlier, _), (ms, data) in pairwise([(0, b""), *reads])]
    fault = {Cut.RESET: "drop", Cut.STALL: "stall"}.get(capture.end or Cut.EOF, "eof")
    return await _play(scope, receive, send, writes, fault, streams=is_stream)


def _without_a_dialect(path: str) -> Response:
    if path == "/v1/models":
        models = [{"id": name, "object": "model", "created": 0, "owned_by": "relay"} for name in FAULTS]
        return JSONResponse({"object": "list", "data": models})
    if path == "/healthz":
        return Response("ok\n")
    return _error(dialects.CHAT, 404, "not_found_error", f"POST to one of {', '.join(dialects.BY_PATH)}.")


def _error(dialect: Dialect, status: int, code: str, message: str) -> Response:
    return JSONResponse(dialect.error_body({"message": message, "type": code, "param": None, "code": code}), status)


def _stream(dialect: Dialect, request: Json, document: Json, fault: str) -> list[bytes]:
    frames = answers.frames(
        dialect, document, with_usage=bool(jsonx.obj(request.get("stream_options")).get("include_usage"))
    )
    if fault in ("healthy", "bad-call"):
        return frames
    output = [at for at, frame in enumerate(frames) if _CARRIES_OUTPUT.search(frame) and not _RESTATES.search(frame)]
    output = output[:-1] or output or [1]  # the last piece never arrives
    if fault == "half-call":
        output = [at for at in output if b"arguments" in frames[at] or b"partial_json" in frames[at]] or output
    middle = output[0] if fault == "empty" else output[len(output) // 2] + (len(output) > 1)
    tails = {
        "error": [sse.encode({"error": _OVERLOADED})],
        "done": [sse.DONE],
        "malformed": [frames[middle][:-12] + b"\n\n", *frames[middle + 1 :]],
    }
    return frames[:middle] + tails.get(fault, [])


def _document(document: Json, fault: str) -> list[bytes]:
    whole = jsonx.dumps(document)
    if fault in ("healthy", *_CALL_FAULTS):
        return [whole]
    hollow = jsonx.dumps({"id": document["id"], "model": document["model"]})
    bodies = {"error": jsonx.dumps({"error": _OVERLOADED}), "empty": b"", "done": hollow}
    return [bodies.get(fault, whole[: len(whole) // 2])]


async def _play(
    scope: Scope, receive: Receive, send: Send, writes: list[tuple[float, bytes]], fault: str, *, streams: bool
) -> None:
    response = RawResponse(scope, send)
    kind = b"text/event-stream" if streams else b"application/json"
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", kind)]})
    for delay, data in writes:
        await asyncio.sleep(delay)
        if response.connection.lost:
            return
        await send({"type": "http.response.body", "body": data, "more_body": True})
    if fault not in ("drop", "reset", "stall"):
        await send({"type": "http.response.body"})
        return
    if fault != "drop":
        with contextlib.suppress(TimeoutError):  # a reset would discard what the client has not yet read
            await asyncio.wait_for(receive(), _LONGEST_STALL if fault == "stall" else 0.05)
    response.abort(reset=fault == "reset")
