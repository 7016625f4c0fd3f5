"""A tracked request: read once, kept as its bytes and a few facts, and written out for each target."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from urllib.parse import parse_qs

from relay import dialects, translation
from relay.core.limits import MIB
from relay.core.rejection import Rejection
from relay.exchange.driver import Exchange
from relay.model.dialect import Dialect, Prefill, RequestFacts, Resumption
from relay.model.history import Cleaner, Entry, Flaws
from relay.model.request import Untranslatable
from relay.model.usage import prompt_tokens
from relay.translation import Translated
from relay.translation.envelope import Maker
from relay.translation.mends import Mends
from relay.upstream.routing import Route, Target
from relay.wire import big_json, jsonx
from relay.wire.codings import CompressibleBody
from relay.wire.jsonx import Json
from relay.wire.raw_body import RawBody

IN_A_THREAD_ABOVE = MIB  # reading a larger request would keep other streams waiting
_COUNTED_AT_ONCE_ABOVE = 8 * MIB  # while still in that thread
_MODEL_CHARS = 256
_LONGEST_CONVERSATION = 4096  # bytes. It holds only an id
NAMING_STORED = frozenset({"previous_response_id", "conversation"})

Resume = Callable[[Dialect, Collection[Prefill]], Resumption | None]


def read_object(exchange: Exchange, data: bytes, lists: Collection[str] = (), *, wants_all: bool = False) -> RawBody:
    """`lists` are the members whose elements will be looked at."""
    client = exchange.record.client
    try:
        if big_json.is_too_deep(data):
            raise ValueError("it is nested too deeply")
        body = RawBody(data, wants_all=wants_all)
        body.require_sparse(lists)
        exchange.gateway.quotas.inspect(client, body)
        if client and not NAMING_STORED.isdisjoint(body.by_name):
            _require_plain_ids(body)
    except TypeError:
        raise Rejection(400, "invalid_json", "The request must be a JSON object.") from None
    except ValueError as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else str(error)
        raise Rejection(400, "invalid_json", f"The request is not readable JSON: {cause}.") from None
    return body


def _require_plain_ids(body: RawBody) -> None:
    """Or the provider might read an id whose owner was not checked."""
    if body.repeats_a_key():
        raise ValueError("it gives a key twice")
    if len(body.members.get("conversation", b"")) > _LONGEST_CONVERSATION:
        raise ValueError("its conversation is too long")


def _unwritable() -> Rejection:
    return Rejection(400, "invalid_json", "The request is too dense or too deep to rewrite.")


def models_in(query: str) -> list[str]:
    """Some gateways prefer one of these to the body's."""
    return parse_qs(query).get("model", []) if query else []


def route_of(exchange: Exchange, model: str) -> Route:
    """Data never goes to a provider that the routes do not name for its model."""
    record = exchange.record
    record.model = exchange.masker.text(model[: 4 * _MODEL_CHARS])[:_MODEL_CHARS] or None
    route = exchange.gateway.routing.route_for(model)
    if route is None:
        raise Rejection(404, "model_not_found", f"No route of this relay serves the model {record.model!r}.")
    record.route = route.name
    return route


def cleaned(dialect: Dialect, body: RawBody, unwanted: Flaws) -> tuple[RawBody, int]:
    """Also returns how many calls were removed."""
    key, cleaner = dialect.history_key, Cleaner(unwanted)
    history = dialect.cleaned(map(Entry.read, body.elements(key)), cleaner)
    return RawBody(body.edited({key: history})) if history else body, cleaner.removed_calls


@dataclass(slots=True)
class Written:
    """A request as one target gets it."""

    dialect: Dialect
    body: CompressibleBody
    streams: bool
    asks_for_usage: bool = False  # which the client did not
    removed_calls: int = 0
    translated: Translated | None = None


class Turn:
    __slots__ = ("_parsed", "_tokens", "body", "cut_calls", "dialect", "facts", "model", "query", "route", "streams")

    def __init__(self, exchange: Exchange, dialect: Dialect, data: bytes, query: bytes, model: str = "") -> None:
        """`model` is one that the path names."""
        record, may_translate = exchange.record, dialect.name in exchange.gateway.routing.translated
        body = read_object(exchange, data, (dialect.history_key, "tools"), wants_all=may_translate)
        self.dialect, self.query = dialect, exchange.headers.query(query)
        self.model = jsonx.string(body.get("model"))
        is_renamed, self.model = model not in ("", self.model), model or self.model
        self.streams = body.get("stream") not in (None, False, "false")
        if self.streams and record.transport == "json":
            record.transport = "sse"
        self.route = route_of(exchange, self.model)
        try:
            if is_renamed:
                body = RawBody(body.edited({"model": model}))
            self.facts: RequestFacts = dialect.facts(body)
            if self.facts.flaws.cut_calls and self.route.policy.repair_history:
                body, record.repaired_calls = cleaned(dialect, body, Flaws(cut_calls=True))
        except ValueError, RecursionError:
            raise _unwritable() from None
        self.body, self.cut_calls = CompressibleBody(body.data), record.repaired_calls
        self._parsed: RawBody | None = body  # for the first attempt
        self._tokens = prompt_tokens(body.data) if len(data) > _COUNTED_AT_ONCE_ABOVE else 0

    def prompt_tokens(self) -> int:
        return self._tokens or prompt_tokens(bytes(self.body))

    def write(self, target: Target, mends: Mends, resume: Resume | None) -> Written:
        """The client's own bytes, unless something has to change. Raises a Rejection."""
        try:
            return self._written(target, mends, resume)
        except ValueError, RecursionError:
            raise _unwritable() from None

    def _written(self, target: Target, mends: Mends, resume: Resume | None) -> Written:
        body, self._parsed = self._parsed or RawBody(bytes(self.body)), None
        upstream, removed = target.upstream, 0
        is_native = upstream.speaks(self.dialect.name)
        unwanted = Flaws(False, "wrong_calls" in mends, is_native and self.facts.flaws.envelopes, "signatures" in mends)
        if unwanted.wrong_calls or unwanted.envelopes or unwanted.signatures:
            body, removed = cleaned(self.dialect, body, unwanted)
        streams = self.streams or upstream.settings.stream_only
        written = Written(self.dialect, self.body, streams, removed_calls=removed)
        changes: Json = {}
        if is_native:
            changes = self._changes(body, target, mends, written)
        else:
            written.dialect = dialects.BY_NAME[upstream.host.speaks[0]]
            written.translated = self._translated(body, target, written, mends)
            written.asks_for_usage = "stream_options" in written.translated.settings
            if resume is None:
                written.body = CompressibleBody(written.translated.body)
                return written
            body = RawBody(written.translated.body)
        if resume is not None:
            styles = (self.facts if is_native else written.dialect.facts(body)).prefills
            if resumption := resume(written.dialect, styles):
                changes |= written.dialect.resumed(body, resumption)
        if changes or not is_native or removed or unwanted.envelopes or unwanted.signatures:
            written.body = CompressibleBody(body.plus(changes) if changes else body.data)
        return written

    def _changes(self, body: RawBody, target: Target, mends: Mends, written: Written) -> Json:
        changes: Json = {}
        if target.model not in (None, self.model):
            changes["model"] = target.model
        if written.streams and not self.streams:
            changes["stream"] = True
        wants_usage = target.upstream.host.asks_for_usage or not self.streams
        if written.streams and self.facts.lacks_usage and wants_usage and "stream_options" not in mends:
            changes["stream_options"] = {**jsonx.obj(body.exact("stream_options")), "include_usage": True}
            written.asks_for_usage = True
        return changes

    def _translated(self, body: RawBody, target: Target, written: Written, mends: Mends) -> Translated:
        upstream = target.upstream
        if not upstream.host.asks_for_usage:
            mends = {**mends, "stream_options": "drop"}
        try:
            request = translation.read(self.dialect.name, body)
            maker = Maker(upstream.name, written.dialect.name, target.model or self.model)
            return translation.write(request, maker, mends, streams=written.streams)
        except Untranslatable as refused:
            message = (
                f"The upstream {upstream.name} speaks {written.dialect.name}, into which the relay cannot translate"
            )
            raise Rejection(400, "untranslatable", f"{message} {refused}.") from None
