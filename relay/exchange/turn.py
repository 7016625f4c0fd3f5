"""A tracked request: read once, then kept only as bytes and a few facts."""

from collections.abc import Callable

from relay.accounting.record import Record
from relay.core.dialect import Dialect
from relay.core.masking import Masker
from relay.core.verdict import Rejection
from relay.model.usage import count, prompt_tokens
from relay.upstream.headers import ClientHeaders
from relay.upstream.routing import Routing, Target
from relay.wire import jsonx
from relay.wire.codings import CompressibleBody
from relay.wire.jsonx import Json

_MODEL_CHARS = 256

Change = Callable[[Json], None]


def read_object(body: bytes | str, *, exact: bool = False) -> Json:
    try:
        request = jsonx.loads_exact(body) if exact else jsonx.loads(body)
    except ValueError as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else str(error)
        raise Rejection(400, "invalid_json", f"The request is not readable JSON: {cause}.") from None
    if type(request) is not dict:
        raise Rejection(400, "invalid_json", "The request must be a JSON object.")
    return request


def model_for_the_row(model: str, masker: Masker) -> str | None:
    return masker.text(model[: 4 * _MODEL_CHARS])[:_MODEL_CHARS] or None


class Turn:
    __slots__ = (
        *("body", "caller", "choices", "dialect", "lacks_usage", "masker", "model", "path", "previous_id"),
        *("output_limit", "prefills", "prompt_tokens", "route", "splice", "stateful", "streams"),
    )

    def __init__(
        self,
        dialect: Dialect,
        body: bytes,
        query: bytes,
        caller: ClientHeaders,
        masker: Masker,
        routing: Routing,
        record: Record,
    ) -> None:
        request = read_object(body)
        self.dialect, self.caller, self.masker = dialect, caller, masker
        self.path = dialect.path.encode() + (b"?" + query if query else b"")
        self.model = jsonx.string(request.get("model"))
        self.streams = request.get("stream") not in (None, False, "false")
        record.model = model_for_the_row(self.model, masker)
        if self.streams and record.transport == "json":
            record.transport = "sse"
        route = routing.route_for(self.model)
        if route is None:
            raise Rejection(404, "model_not_found", f"No route of this relay serves the model {record.model!r}.")
        self.route, record.route = route, route.name
        self.choices = dialect.choices(request)
        limits = [count(request.get(name)) for name in ("max_tokens", "max_completion_tokens", "max_output_tokens")]
        self.output_limit = max(limits) * self.choices
        self.stateful = dialect.is_stateful(request)
        self.previous_id = dialect.previous_id(request)
        self.lacks_usage = dialect.lacks_usage(request)
        self.splice = dialect.splice(request) if self.streams and route.policy.max_continuations else None
        self.prefills = dialect.prefills(request) if self.splice else ()
        if route.policy.repair_history and dialect.call_mark in body and dialect.repair(request):
            request = read_object(body, exact=True)
            record.repaired_calls = dialect.repair(request)
            body = jsonx.dumps(request)
        self.body = CompressibleBody(body)
        self.prompt_tokens = prompt_tokens(body)

    def asks_for_usage(self, target: Target) -> bool:
        """Whether the relay asks this target for usage that the client did not ask for."""
        settings = target.upstream.settings
        return self.lacks_usage and (settings.include_usage if self.streams else settings.stream_only)

    def body_for(self, target: Target, change: Change | None = None) -> bytes:
        """The client's own bytes, unless something has to change."""
        renames = target.model not in (None, self.model)
        forces_stream = target.upstream.settings.stream_only and not self.streams
        asks_for_usage = self.asks_for_usage(target)
        if not (renames or forces_stream or asks_for_usage or change):
            return bytes(self.body)
        request = read_object(bytes(self.body), exact=True)
        if renames:
            request["model"] = target.model
        if forces_stream:
            request["stream"] = True
        if asks_for_usage:
            self.dialect.ask_for_usage(request)
        if change:
            change(request)
        return jsonx.dumps(request)
