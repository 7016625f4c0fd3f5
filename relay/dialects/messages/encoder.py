"""Writes events as Anthropic Messages events, or as a message."""

from collections.abc import Iterator

from relay.dialects.messages.decoder import DELTA, DELTA_TYPES, START, STOP
from relay.model.answer import Began, Call, Closed, Delta, Detail, Ended, Event, Kind, Opened, Part, Stop, Unknown
from relay.model.arguments import as_object
from relay.model.encoder import Encoder
from relay.wire import sse
from relay.wire.jsonx import Json, as_text, obj, objects, string

_REASONS = {Stop.FINISHED: "end_turn", Stop.CALLS: "tool_use", Stop.LIMIT: "max_tokens", Stop.FILTER: "refusal"}


class MessagesEncoder(Encoder):
    def frame(self, payload: Json) -> bytes:
        return sse.encode(payload, string(payload.get("type")))

    def encode(self, event: Event) -> Iterator[Json]:
        match event:
            case Delta(Call() as call, text) if not call.native:  # whole, from a dialect where it need be no object
                yield self.text_payload(call, as_text(as_object(text)))
            case Delta(part, text):
                yield self.text_payload(part, text)
            case Began(native):
                usage = {"input_tokens": 0, **obj(native.get("usage")), "output_tokens": 0}
                blank: Json = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
                yield {"type": "message_start", "message": self._head() | blank}
            case Opened(part):
                block = _block(part, part.native, "")
                emptied: Json = {key: empty for key, empty in (("signature", ""), ("citations", [])) if block.get(key)}
                yield {"type": START, "index": self._place(part), "content_block": block | emptied}
                for citation in objects(block.get("citations")):
                    yield self._delta(part, {"type": "citations_delta", "citation": citation})
            case Detail(part, native) if part and native:
                yield self._delta(part, native)
            case Closed(part):
                if signature := part.envelope or part.native.get("signature"):
                    yield self._delta(part, {"type": "signature_delta", "signature": signature})
                yield {"type": STOP, "index": self._positions[part]}
            case Ended():
                yield from self._close_open_parts()
                yield self._last_delta()
            case Unknown(native):
                yield native

    def text_payload(self, part: Part, text: str) -> Json:
        field = _field(part)
        return self._delta(part, {"type": DELTA_TYPES[field], field: text})

    def document(self) -> Json:
        shown, last = self.shown, self._last_delta()
        content = [_block(part, part.final or {}, shown.text_of(part)) for part in shown.texts]
        updates = {**{key: value for key, value in last.items() if key not in ("type", "delta")}, **last["delta"]}
        head = self._head()
        kept = {key: value for key, value in updates.items() if value is not None or key not in head}
        return {**head, "content": content, **kept}

    def no_op(self, held: Json) -> Json | None:
        return {"type": "ping"}

    def failure(self, error: Json, provider_code: str | None, own: Json | None, incomplete: str | None) -> Json:
        return {"type": "error", "error": error}

    def _head(self) -> Json:
        head = {"id": f"msg_{self._request_id}", "type": "message", "role": "assistant", "model": self._model}
        return head | (self.shown.head or {})

    def _delta(self, part: Part, delta: Json) -> Json:
        return {"type": DELTA, "index": self._positions[part], "delta": delta}

    def _last_delta(self) -> Json:
        stop, ended = self.shown.stops.get(0), self.shown.ended
        assert ended is not None
        native = (stop and stop.native) or {}
        reason = stop and (stop.reason or ("stop_sequence" if stop.sequence else _REASONS[stop.stop]))
        delta = {**obj(native.get("delta")), "stop_reason": reason, "stop_sequence": stop and stop.sequence}
        usage = ended.usage
        counts = ended.report or {
            "input_tokens": max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens),
            "cache_read_input_tokens": usage.cached_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
        }
        return {"type": "message_delta", **native, "delta": delta, "usage": {"output_tokens": 0, **counts}}


def _field(part: Part) -> str:
    return part.text_field or {Kind.CALL: "partial_json", Kind.REASONING: "thinking"}.get(part.kind, "text")


def _block(part: Part, native: Json, text: str) -> Json:
    field = _field(part)
    if isinstance(part, Call):
        return {"type": "tool_use", "id": part.id, "name": part.name, **native, "input": as_object(text)}
    if field == "partial_json":
        return {**native, "input": as_object(text)} if "input" in native or text else native
    signature = {"signature": part.envelope} if field == "thinking" else {}
    return {"type": field, **signature, **native, field: text}
