"""Writes events as Chat chunks, or as a completion."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from relay.dialects.chat.merging import merged
from relay.dialects.shared import openai_usage
from relay.model.answer import (
    Began,
    Call,
    Closed,
    Delta,
    Detail,
    Ended,
    Event,
    Kind,
    Opened,
    Part,
    Stop,
    Stopped,
    Unknown,
)
from relay.model.encoder import Encoder
from relay.wire import sse
from relay.wire.jsonx import Json, obj

_FIELDS = {Kind.TEXT: "content", Kind.REASONING: "reasoning_content", Kind.REFUSAL: "refusal"}
_REASONS = {Stop.FINISHED: "stop", Stop.CALLS: "tool_calls", Stop.LIMIT: "length", Stop.FILTER: "content_filter"}
_IN_EVERY_CHUNK = ("id", "created", "model", "system_fingerprint", "service_tier")
_NOT_OF_THE_ANSWER = ("choices", "usage", "object", "obfuscation", "p")


class ChatEncoder(Encoder):
    _chunk_object = "chat.completion.chunk"
    _whole_object = "chat.completion"

    def __init__(self, request_id: str, model: str, created: int, wants_usage: bool) -> None:
        super().__init__(request_id, model, created, wants_usage)
        self._unannounced: Call | None = None  # its name waits, to go in one chunk with its first arguments
        self._details: defaultdict[int, list[Json]] = defaultdict(list)  # by choice, once it has been given its role
        self._counts: Counter[tuple[int, Kind]] = Counter()

    def frame(self, payload: Json) -> bytes:
        return sse.encode(payload)

    def encode(self, event: Event) -> Iterator[Json]:
        if (call := self._unannounced) is not None:
            self._unannounced = None
            text = event.text if type(event) is Delta and event.part is call else ""
            yield self._chunk(call.choice, self._call(call, text, index=self._positions[call]))
            if text:
                return
        match event:
            case Delta(part, text):
                yield self.text_payload(part, text)
            case Began():
                yield from self._greet(0)
            case Opened(part):
                yield from self._greet(part.choice)
                counted = self._counts[part.choice, part.kind]
                self._counts[part.choice, part.kind] += 1
                self._positions[part] = part.position if self._following and part.position is not None else counted
                if isinstance(part, Call) and not self._following:
                    self._unannounced = part
            case Closed(part) if part.envelope:
                entry = {"type": "reasoning.encrypted", "data": part.envelope, "index": self._positions[part]}
                yield from self.encode(Detail(part, {"index": 0, "delta": {"reasoning_details": [entry]}}))
            case Detail(_, native) if native:
                yield from self._greet(native["index"])
                self._details[native["index"]].append(native)
                yield self._chunk(native["index"], obj(native.get("delta")), native)
            case Stopped():
                yield from self._greet(event.choice)
                yield self._chunk(event.choice, {}, {"finish_reason": event.reason or _REASONS[event.stop]})
            case Ended():
                usage = self._usage() if self._wants_usage else None
                rest = {key: value for key, value in self._root().items() if key not in _IN_EVERY_CHUNK}
                if usage:
                    yield {**self._head(), **rest, "choices": [], "usage": usage}
                elif rest:  # such as citations
                    yield self._chunk(0, {}) | rest
            case Unknown(native):
                yield native

    def text_payload(self, part: Part, text: str) -> Json:
        if not isinstance(part, Call):
            return self._chunk(part.choice, _text_delta(part, text))
        if part.text_field:
            return self._chunk(part.choice, {part.text_field: {"arguments": text}})
        fragment = {"custom": {"input": text}} if part.form == "custom" else {"function": {"arguments": text}}
        return self._chunk(part.choice, {"tool_calls": [{"index": self._positions[part], **fragment}]})

    def document(self) -> Json:
        shown, choices = self.shown, []
        deltas: defaultdict[int, list[Json]] = defaultdict(list)
        for part in shown.texts:
            if isinstance(part, Call):
                deltas[part.choice].append(self._call(part, shown.text_of(part)))
            elif text := shown.text_of(part):
                deltas[part.choice].append(_text_delta(part, text))
        for index, details in sorted(self._details.items()):
            rest = {key: value for detail in details for key, value in detail.items() if key != "delta"}
            logprobs = merged({"logprobs": detail.get("logprobs")} for detail in details).get("logprobs")
            message = merged([*deltas[index], *(obj(detail.get("delta")) for detail in details)])
            stop = shown.stops.get(index)
            ending = {"logprobs": logprobs, "finish_reason": stop and (stop.reason or _REASONS[stop.stop])}
            choices.append({"index": index, **self._body(message), **rest, **ending})
        usage = {"usage": usage} if (usage := self._usage()) else {}
        return {
            **self._head(),
            **self._root(),
            **_identity(shown.head or {}),
            "object": self._whole_object,
            "choices": choices,
            **usage,
        }

    def no_op(self, held: Json) -> Json | None:
        head = self.shown.head or held
        return self._chunk(0, {}) | _identity(head) if head else None

    def failure(self, error: Json, provider_code: str | None, own: Json | None, incomplete: str | None) -> Json:
        return {"error": error}

    def _body(self, message: Json) -> Json:
        return {"message": {"role": "assistant", "content": None if message else "", **message}}

    def _greet(self, choice: int) -> Iterator[Json]:
        if choice not in self._details:
            self._details[choice] = []
            yield self._chunk(choice, {"role": "assistant", "content": ""})

    def _head(self) -> Json:
        head = {"id": f"chatcmpl-{self._request_id}", "object": self._chunk_object, "created": self._created}
        return {**head, "model": self._model, **_identity(self.shown.head or {})}

    def _root(self) -> Json:
        native = (self.shown.ended and self.shown.ended.native) or {}
        return {key: value for key, value in native.items() if key not in _NOT_OF_THE_ANSWER}

    def _chunk(self, choice: int, delta: Json, rest: Json | None = None) -> Json:
        body = {"index": choice, "delta": delta, "logprobs": None, "finish_reason": None, **(rest or {})}
        return {**self._head(), "choices": [body]}

    def _usage(self) -> Json | None:
        if (ended := self.shown.ended) is None:
            return None
        return openai_usage(ended.usage, "prompt", "completion") if ended.report is None else ended.report

    @staticmethod
    def _call(call: Call, text: str, **index: int) -> Json:
        if call.text_field:
            return {call.text_field: {"name": call.name, "arguments": text}}
        key, field = ("custom", "input") if call.form == "custom" else ("function", "arguments")
        named = {"id": call.id, "type": call.form, key: {"name": call.name, field: text}}
        return {"tool_calls": [{**index, **named, **call.native}]}


class CompletionsEncoder(ChatEncoder):
    _chunk_object = "text_completion"
    _whole_object = "text_completion"

    def _body(self, message: Json) -> Json:
        return {"text": message.get("content") or ""}

    def _chunk(self, choice: int, delta: Json, rest: Json | None = None) -> Json:
        chunk = super()._chunk(choice, delta, rest)
        body = chunk["choices"][0]
        body.update(self._body(body.pop("delta")))
        return chunk


def _identity(head: Json) -> Json:
    return {key: head[key] for key in _IN_EVERY_CHUNK if head.get(key)}


def _text_delta(part: Part, text: str) -> Json:
    if part.text_field == "thinking":
        return {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]}
    return {part.text_field or _FIELDS[part.kind]: text}
