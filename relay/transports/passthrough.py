"""Any other /v1 path: streamed both ways, unread, with a row."""

import asyncio
import re
from time import monotonic
from urllib.parse import unquote_to_bytes

from starlette.types import Receive, Scope, Send

from relay import dialects
from relay.accounting.record import Record
from relay.core.limits import REQUEST_BYTES
from relay.core.verdict import CANCELLED, PASSED, Cut, Rejection, Verdict, truncated
from relay.exchange import dialling
from relay.exchange.failures import failure
from relay.exchange.turn import model_for_the_row, read_object
from relay.gateway import Gateway
from relay.gateway.admission import OpenRequest
from relay.transports import models
from relay.transports.body import pieces, read_whole, stated_length
from relay.transports.handling import handle_request
from relay.transports.http_client import HttpClient
from relay.upstream import headers
from relay.upstream.connection import End, Response
from relay.upstream.headers import ClientHeaders
from relay.upstream.pool import Unreachable
from relay.upstream.routing import Target
from relay.wire import jsonx

_KEPT_FOR_A_REDIAL = 2**20
_STORED_RESPONSE = re.compile(r"/v1/responses/(?!compact$|input_tokens$)([^/]+)")


async def serve(gateway: Gateway, scope: Scope, receive: Receive, send: Send) -> None:
    passage = _Passage(gateway, scope, receive, send)
    await passage.client.drain()
    await handle_request(gateway, passage.caller, passage.record, passage.dialect, passage.client, passage.run)
    await passage.client.finish()


def _escapes(path: bytes) -> bool:
    """Upstreams differ in how often they decode a path and in what they take for a separator."""
    for _ in range(3):
        path = unquote_to_bytes(path)
    return b"%25" in path or any(part.partition(b";")[0].strip() == b".." for part in re.split(rb"[/\\]", path))


class _Passage:
    def __init__(self, gateway: Gateway, scope: Scope, receive: Receive, send: Send) -> None:
        self._gateway, self._scope, self._receive = gateway, scope, receive
        self.caller = ClientHeaders(scope["headers"])
        self._masker = self.caller.masker(gateway.masker)
        self.record = Record(
            "other", "passthrough", self._masker.text(scope["raw_path"][:1024].decode("latin-1"))[:256]
        )
        self.client = HttpClient(scope, send, self.record.id)
        self.dialect = dialects.MESSAGES if scope["path"].startswith("/v1/messages") else dialects.CHAT
        self._policy = gateway.config.policy
        self._body: bytes | None = None  # None while it is the client's to stream
        self._response: Response | None = None
        self._upload: asyncio.Task[Exception | None] | None = None

    async def run(self, ticket: OpenRequest) -> Verdict:
        gateway, scope = self._gateway, self._scope
        if _escapes(scope["raw_path"]) or not scope["raw_path"].startswith(b"/v1/"):
            raise Rejection(400, "invalid_path", "The path would leave the upstream's base_url.")
        if not gateway.routing.is_trivial and scope["method"] == "GET" and scope["path"].rstrip("/") == "/v1/models":
            return await models.serve(gateway, self.caller, self._masker, self.record, self.client)
        targets, searching = await self._choose(ticket)
        body = self._body or b""
        model = jsonx.string(jsonx.loads_object(body).get("model")) if self.record.client else ""
        self.record.model = self.record.model or model_for_the_row(model, self._masker)
        spends = scope["method"] not in ("GET", "HEAD", "DELETE")
        gateway.quotas.admit(self.record, model or None, targets, input_tokens=len(body) // 4, spends=spends)
        gateway.request_log.open(self.record)
        for number, target in enumerate(targets, 1):
            verdict = await self._try(ticket, target, last=number == len(targets), searching=searching)
            if self.client.started:
                break
        return verdict

    async def _choose(self, ticket: OpenRequest) -> tuple[list[Target], bool]:
        """The targets in order, and whether to ask each until one knows the thing asked for."""
        gateway, caller, routing = self._gateway, self.caller, self._gateway.routing
        length = stated_length(caller) if b"transfer-encoding" not in caller.named else REQUEST_BYTES + 1
        routable = not routing.is_trivial and b"json" in caller.named.get(b"content-type", b"")
        kept_up_to = 0 if b"content-encoding" in caller.named else REQUEST_BYTES if routable else _KEPT_FOR_A_REDIAL
        if not length:
            self._body = b""
        elif length <= kept_up_to:
            self._body = await read_whole(gateway, ticket, caller, self.client, self._receive)
            ticket.hold(len(self._body))
        if len(routing.upstreams) > 1 and (stored := _STORED_RESPONSE.match(self._scope["path"])):
            maker = await gateway.maker_of(stored[1])
            return ([Target(maker)], False) if maker else (routing.default.targets, self._body is not None)
        if routable and self._body and (model := jsonx.string(jsonx.loads_object(self._body).get("model"))):
            self.record.model = model_for_the_row(model, self._masker)
            if route := routing.route_for(model):
                self.record.route, self._policy = route.name, route.policy
                return gateway.health.order(route, caller, monotonic()), False
        return routing.default.targets[:1], False

    async def _try(self, ticket: OpenRequest, target: Target, *, last: bool, searching: bool) -> Verdict:
        """Tells the client, unless another target should be asked: one that was not reached, or has no such id."""
        record, name = self.record, target.upstream.name
        attempt = record.begin_attempt(name, target.model or record.model, "failover" if record.attempts else "first")
        verdict, theirs, move_on = CANCELLED, None, False
        try:
            response = await self._ask(target)
            attempt.provider_request_id = headers.provider_request_id(response, self._masker)
            if not response.status:
                verdict = dialling.hung_up(name, response)
            elif response.status < 400:
                verdict = await self._pass_on(response)
            else:
                verdict, theirs = await dialling.read_error(response, self._policy.terminal_grace, self._masker)
                move_on = searching and response.status in (400, 401, 403, 404)
        except Unreachable as cause:
            verdict, move_on = dialling.unreachable(name, cause), True
        except TimeoutError:
            verdict = truncated(Cut.STALL)
        except asyncio.CancelledError as cancellation:
            verdict = ticket.cause(cancellation)
            raise
        finally:
            attempt.verdict, attempt.ended = verdict, monotonic()
            if self._upload is not None:
                self._upload.cancel()
            if self._response is not None:
                self._response.close()
        if self.client.started:
            if not verdict.answered:
                self.client.abort()
        elif last or not move_on:
            self.client.fail(failure(self.dialect, verdict, record.id, theirs))
        return verdict

    async def _ask(self, target: Target) -> Response:
        scope, upstream, policy, body = self._scope, target.upstream, self._policy, self._body
        if body and target.model:
            body = jsonx.dumps(read_object(body, exact=True) | {"model": target.model})
        method, query = scope["method"].encode(), scope["query_string"]
        path = scope["raw_path"][3:] + (b"?" + query if query else b"")
        head = upstream.request_head(method, path, self.caller, self._framing(body))
        fresh = body is None  # a streamed body cannot be sent again
        while True:
            response = self._response = await self._gateway.pool.open(
                upstream.origin, policy.connect_timeout, bodiless=method == b"HEAD", fresh=fresh
            )
            if body is None:
                self._upload = asyncio.create_task(self._send_upload(response, head))
            else:
                response.send(head, body)
            while not (response.status or response.end):
                await self._wait(response, policy.progress_timeout)
            if not dialling.is_stale(response):
                return response
            response.close()
            fresh = True

    async def _send_upload(self, response: Response, head: bytes) -> Exception | None:
        """Runs beside the reading of the response, which may begin before the upload ends."""
        body = pieces(self._receive, self._gateway.config.limits.request_timeout)
        try:
            await response.upload(head, body, self._policy.idle_timeout, chunked=stated_length(self.caller) is None)
            self.client.keep_listening()
        except Exception as error:
            return error
        finally:
            response.wake()
        return None

    async def _wait(self, response: Response, patience: float) -> None:
        upload = self._upload
        if upload is not None and upload.done() and (error := upload.result()):
            raise error
        async with asyncio.timeout(patience if upload is None or upload.done() else None):  # an upload has its own
            await response.wait()

    def _framing(self, body: bytes | None) -> bytes:
        named = self.caller.named
        # An error's body has to be readable here, to be masked.
        takes_gzip = re.search(rb"gzip(?!\s*;\s*q=0(?:\.0*)?\s*(?:,|$))", named.get(b"accept-encoding", b""))
        lines = [b"accept-encoding: gzip" if takes_gzip else b"accept-encoding: identity"]
        length = stated_length(self.caller) if body is None else len(body)
        if length is None:
            lines.append(b"transfer-encoding: chunked")
        elif length or self._scope["method"] not in ("GET", "HEAD"):
            lines.append(b"content-length: %d" % length)
        if coding := named.get(b"content-encoding"):
            lines.append(b"content-encoding: " + coding)
        return b"".join(line + b"\r\n" for line in lines)

    async def _pass_on(self, response: Response) -> Verdict:
        sent = headers.returned(response, self._masker, same_body=True)
        if b"event-stream" in (response.header(b"content-type") or b""):
            sent = headers.replaced(sent, b"x-accel-buffering", b"no")
        self.client.be_patient_for(self._policy.idle_timeout)
        self.client.send_head(response.status, sent)
        self.record.first_output = self.record.attempts[-1].first_output = monotonic()
        self._body = b""
        while True:
            if data := response.take():
                await self.client.send_body(data)
            elif response.end is not None:
                return PASSED if response.end is End.WHOLE else truncated(Cut.RESET)
            else:
                await self._wait(response, self._policy.idle_timeout)
