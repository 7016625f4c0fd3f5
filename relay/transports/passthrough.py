"""Any other /v1 path: routed, retried and metered as a tracked request is, with its answer passed on unread."""

import re
from time import monotonic
from urllib.parse import quote, unquote_to_bytes

from starlette.types import Receive, Scope, Send

from relay import dialects
from relay.accounting.record import AttemptRecord, Record
from relay.core.recovery import NextAttempt
from relay.core.rejection import Rejection
from relay.core.verdict import PASSED, Outcome, Verdict
from relay.exchange.attempt import Attempt, Outgoing
from relay.exchange.copying_attempt import CopyingAttempt, Meter
from relay.exchange.driver import Driver, Exchange
from relay.exchange.failures import error_response
from relay.exchange.turn import IN_A_THREAD_ABOVE, cleaned, models_in, route_of
from relay.gateway import Gateway
from relay.model.dialect import Dialect
from relay.model.history import ENVELOPE_PREFIX, Flaws
from relay.model.usage import prompt_tokens
from relay.transports.handling import handle_request
from relay.transports.http_client import HttpClient
from relay.transports.other_bodies import read_payload
from relay.transports.payload import Payload
from relay.upstream import headers
from relay.upstream.headers import ClientHeaders
from relay.upstream.routing import Route, Target
from relay.wire import jsonx
from relay.wire.codings import CompressibleBody
from relay.wire.raw_body import RawBody

_STORED = re.compile(  # an id may hold slashes, and a server may ignore case and whatever follows a ; or a space
    r"/(?P<kind>responses|conversations)/(?!compact$|input_tokens$)\s*"
    r"(?P<id>.+?)(?:/(?:cancel|input_items|items)\b.*|[;?#\s\0].*)?",
    re.I | re.S,
)
_COUNTING = {"/messages/count_tokens": "messages", "/responses/input_tokens": "responses"}
_OF_A_DIALECT = {**_COUNTING, "/responses/compact": "responses"}
_LEAVES_NOTHING = re.compile(  # at the provider, so that it is safe to repeat
    r"/(embeddings|moderations|rerank|score|classify|pooling|ocr|(de)?tokenize|images/\w+"
    r"|audio/(speech|transcriptions|translations))"
)
_COSTS_NOTHING = re.compile(r"/(files|(uploads|conversations)(/.*)?|[\w/.=+-]+/cancel)")
_FILES = re.compile(r"/(files|uploads)(/.*)?")  # a model that is named inside a file is only data
_MADE_BY_A_MODEL = re.compile(r"/(messages/batches|videos|fine_tuning/jobs|chat/completions)/.+")  # so on any upstream
_MODEL_IN_QUERY = re.compile(r"(?<![^&])model=[^&]*")
_MOST_MODELS = 64
_LONGEST_PATH = 2048
_LARGEST_CONVERSATION = 2**17  # the object, whose metadata is bounded; not its items
_TAKES_GZIP = re.compile(rb"gzip(?!\s*;\s*q=0(?:\.0*)?\s*(?:,|$))")


async def serve(gateway: Gateway, path: str, model: str, scope: Scope, receive: Receive, send: Send) -> None:
    """`path` is what follows /v1, as the client spelled it. `model` is one that the path names."""
    record = Record("other", "passthrough", "")
    client = HttpClient(scope, send, record.id, gateway.admission)
    exchange = Exchange(gateway, ClientHeaders(scope["headers"]), record, client)
    record.path = exchange.masker.text(f"/v1{path[:1024]}")[:256]
    call = _Call(exchange, client, scope, path)
    await handle_request(exchange, call.dialect, lambda: call.run(model, receive))
    client.finish()


class _Call:
    """What is asked, and where it may go."""

    def __init__(self, exchange: Exchange, client: HttpClient, scope: Scope, path: str) -> None:
        self._exchange, self.client = exchange, client
        self.method: str = scope["method"]
        self.path, self.query = path, scope["query_string"]
        decoded = path.encode("latin-1")
        for _ in range(3):  # upstreams differ in how often they decode a path, and in what they take for a separator
            decoded = unquote_to_bytes(decoded)
        parts = re.split(rb"[/\\]", decoded)
        self._escapes = b"%25" in decoded or any(part.partition(b";")[0].strip() == b".." for part in parts)
        self.plain_path = "/" + b"/".join(part for part in parts if part not in (b"", b".")).decode(errors="replace")
        self.dialect: Dialect = dialects.MESSAGES if self.plain_path.startswith("/messages") else dialects.CHAT
        self.only_reads = self.method in ("GET", "HEAD", "OPTIONS")
        self.spends = self.method == "POST" and not (
            self.plain_path in _COUNTING or _COSTS_NOTHING.fullmatch(self.plain_path)
        )
        self.model = self.described_model = ""
        self.names_in_path = False
        self._other_routes: dict[str, Route] = {}  # of a batch's other models
        self.is_search = False  # for whichever upstream has the thing that it names

    async def run(self, model_in_path: str, receive: Receive) -> Verdict:
        exchange, gateway = self._exchange, self._exchange.gateway
        if self._escapes:
            raise Rejection(400, "invalid_path", "The path would leave the upstream's base_url.")
        is_restricted = gateway.quotas.restricts_models(exchange.record.client)
        if self.method == "GET" and self.plain_path == "/models" and (is_restricted or not gateway.routing.is_trivial):
            from relay.transports import models  # it needs httpx, which is large

            await gateway.admit_client(exchange.record, None, (), spends=False)
            return await models.serve(exchange)
        must_route = (is_restricted or gateway.routing.has_routes) and not _FILES.fullmatch(self.plain_path)
        if exchange.record.client and self.plain_path.lower().startswith("/responses"):
            must_route = True  # it may name another client's response
        payload = await read_payload(exchange, self.client, receive, must_route=must_route)
        try:
            if self.plain_path.startswith("/models/"):
                self.described_model = self.plain_path.removeprefix("/models/")
            in_query = models_in(self.query.decode("latin-1"))
            self.model = model_in_path or payload.model or self.described_model or "".join(in_query[-1:])
            self.names_in_path = bool(model_in_path)
            if len(payload.other_models) > _MOST_MODELS:
                raise Rejection(400, "mixed_routes", "The request names too many models. Split it.")
            self._other_routes = {model: route_of(exchange, model) for model in payload.other_models}
            route = route_of(exchange, self.model) if self.model else gateway.routing.default
            targets = await self._targets(route, payload)
            is_certain = payload.model and {*in_query} <= {self.model}  # otherwise the provider might run another
            model = self.model if is_certain or not self.spends else None
            tokens = await _tokens_in(exchange, payload) if is_restricted else 0
            await gateway.admit_client(exchange.record, model, targets, input_tokens=tokens, spends=self.spends)
            if payload.model and (name := _OF_A_DIALECT.get(self.plain_path)):
                payload.text = await exchange.rework(len(payload.text), _without_envelopes, name, payload.text)
            if not targets:
                return await self._answer_locally(payload)
            self.client.drop_if_idle_for(route.policy.idle_timeout)
            return await Passthrough(exchange, self, payload, route, targets).run()
        finally:
            payload.close()

    def names_at(self, target: Target, payload: Payload) -> dict[str, str]:
        """The models that this target knows by another name than the body's."""
        names = {payload.model: target.model or self.model} if payload.model or self.names_in_path else {}
        for model, route in self._other_routes.items():
            names[model] = next(each.model for each in route.targets if each.upstream is target.upstream) or model
        return {model: name for model, name in names.items() if name != model}

    async def _targets(self, route: Route, payload: Payload) -> list[Target]:
        gateway, client, targets = self._exchange.gateway, self._exchange.record.client, route.targets
        if client and payload.conversation_id:
            await gateway.stored_responses.upstream_of(payload.conversation_id, client)
        stored = _STORED.fullmatch(self.plain_path[:_LONGEST_PATH])
        named = stored["id"] if stored else payload.previous_id
        if named and (client or len(gateway.routing.upstreams) > 1):
            for each in dict.fromkeys((named, named.partition("/")[0])):
                if maker := await gateway.stored_responses.upstream_of(each, client):
                    return gateway.routing.only(maker, targets)
            if stored and stored["kind"] == "responses" and not self.model:
                self.is_search = True
                return targets
        if not (self.model or payload.text) and payload.can_repeat and _MADE_BY_A_MODEL.fullmatch(self.plain_path):
            self.is_search = self.only_reads or self.method == "DELETE" or not self.spends
            return targets if self.is_search else targets[:1]
        for other in self._other_routes.values():
            targets = [each for each in targets if any(each.upstream is theirs.upstream for theirs in other.targets)]
            if not targets:
                raise Rejection(400, "mixed_routes", "No one upstream serves all of this request's models. Split it.")
        if dialect := _OF_A_DIALECT.get(self.plain_path):
            targets = [each for each in targets if each.upstream.speaks(dialect)]
        return targets if self.model else targets[:1]

    async def _answer_locally(self, payload: Payload) -> Verdict:
        """No target speaks the dialect that this path belongs to."""
        if self.plain_path not in _COUNTING:
            raise Rejection(400, "untranslatable", f"No upstream for this model serves /v1{self.plain_path}.")
        count = {"input_tokens": await _tokens_in(self._exchange, payload)}
        kind = {"object": "response.input_tokens"} if self.dialect is not dialects.MESSAGES else {}
        self.client.answer(200, [(b"content-type", b"application/json")], jsonx.dumps(kind | count))
        return PASSED


async def _tokens_in(exchange: Exchange, payload: Payload) -> int:
    text = bytes(payload.text)
    return (
        await exchange.rework(len(text), prompt_tokens, text) if len(text) > IN_A_THREAD_ABOVE else prompt_tokens(text)
    )


def _without_envelopes(dialect: str, text: CompressibleBody) -> CompressibleBody:
    """Reasoning that another dialect's provider made is for that one alone."""
    if ENVELOPE_PREFIX.encode() not in (data := bytes(text)):
        return text
    try:
        return CompressibleBody(cleaned(dialects.BY_NAME[dialect], RawBody(data), Flaws(envelopes=True))[0].data)
    except ValueError, TypeError:  # a form, or too dense to rewrite
        return text


class Passthrough(Driver):
    def __init__(self, exchange: Exchange, call: _Call, payload: Payload, route: Route, targets: list[Target]) -> None:
        super().__init__(exchange, route, targets, payload.text)
        self._call, self._payload = call, payload
        self._conversation: Meter | None = None  # reads the answer that makes one
        is_stateless = call.plain_path in _OF_A_DIALECT or _LEAVES_NOTHING.fullmatch(call.plain_path)
        self._is_safe_to_repeat = bool(call.only_reads or is_stateless)

    def _start_response(self, attempt: Attempt, length: int | None) -> None:
        """`length` is that of a body which replaces the upstream's."""
        sent = headers.returned(attempt.status, attempt.headers, self.masker, same_body=length is None)
        if length is not None:
            sent.append((b"content-length", b"%d" % length))
        named = dict(sent)
        if b"event-stream" in named.get(b"content-type", b""):
            sent = headers.replaced(sent, b"x-accel-buffering", b"no")
        self._call.client.start(attempt.status, sent, has_length=b"content-length" in named)
        self._record.first_output = monotonic()

    async def _attempt(self, index: int, record: AttemptRecord) -> Attempt:
        call, payload, target = self._call, self._payload, self._picker.targets[index]
        model, path = target.model or call.model, call.path
        if call.described_model and model != call.described_model:
            path = f"/models/{quote(model)}"
        query, names = self._headers.query(call.query), call.names_at(target, payload)
        if model != call.model and models_in(query)[-1:] == [call.model]:
            query = _MODEL_IN_QUERY.sub(f"model={quote(model, safe='')}", query)
        if names and len(payload.text) > IN_A_THREAD_ABOVE:
            body = await self._exchange.rework(len(payload.text), payload.naming, names)
        else:
            body = payload.naming(names)
        sent = target.upstream.headers_for(self._headers_for(record), path)
        framing = self._framing(len(body) if isinstance(body, CompressibleBody) else body.length)
        head = target.upstream.request_head(call.method.encode(), path, query, model, sent, framing)
        outgoing = Outgoing(head, body, is_fresh=not (payload.can_repeat and self._is_safe_to_repeat))
        meter = Meter(payload.fields, counts_images=call.plain_path.startswith("/images/")) if call.spends else None
        if call.method == "POST" and call.plain_path == "/conversations" and self._record.client:
            meter = self._conversation = Meter({}, counts_images=False, start_bytes=_LARGEST_CONVERSATION)
        return CopyingAttempt(self, self._start_response, index, target.upstream, record, outgoing, meter)

    def _complete_record(self) -> None:
        super()._complete_record()
        record = self._record
        if self._conversation and record.upstream and (made := self._conversation.id()):
            record.response_id = self.masker.text(made)  # the row is how other replicas know whose it is
            self._gateway.stored_responses.note(record.response_id, record.upstream, record.client)

    def _after_failure(self, attempt: Attempt) -> NextAttempt | None:
        self._told, verdict = attempt, attempt.record.verdict
        if self.client.started or (attempt.sent_at is not None and not self._payload.can_repeat):
            return None
        if self._call.is_search and attempt.status in (400, 401, 403, 404):
            tried = len(self._picker.past)
            return NextAttempt(tried) if tried < len(self._picker.targets) and tried == attempt.index + 1 else None
        was_turned_away = attempt.sent_at is None or (
            verdict is not None and verdict.status in (401, 402, 403, 404, 429)
        )
        return self._next() if self._is_safe_to_repeat or was_turned_away else None

    def _send_failure(self, verdict: Verdict) -> None:
        if self.client.started:
            self.client.abort()
        elif verdict.outcome is not Outcome.CANCELLED:
            theirs = self._told.http_error if self._told and self._told.record.verdict is verdict else None
            self.client.fail(error_response(self._call.dialect, verdict, self._record.id, theirs))

    def _framing(self, length: int | None) -> bytes:
        # An error's body has to be readable here, to be masked.
        takes_gzip = _TAKES_GZIP.search(self._headers.named.get(b"accept-encoding", b""))
        lines = [b"accept-encoding: gzip" if takes_gzip else b"accept-encoding: identity"]
        if length is None:
            lines.append(b"transfer-encoding: chunked")
        elif length or not self._call.only_reads:
            lines.append(b"content-length: %d" % length)
        if self._payload.coding:
            lines.append(b"content-encoding: " + self._payload.coding)
        return b"".join(line + b"\r\n" for line in lines)
