"""Reads Anthropic Messages events into events."""

from functools import lru_cache
from operator import attrgetter
from typing import Any, Literal

import msgspec

from relay.core import reasons
from relay.dialects.shared import NOT_BLANK, position_of, shape
from relay.dialects.usage import UsageReader
from relay.model.answer import Began, Call, Closed, Delta, Detail, Event, Kind, Opened, Part, Stopped, Terminal, Unknown
from relay.model.decoder import PlainText
from relay.wire.jsonx import Json, as_text, key_of, obj, objects, string

START, DELTA, STOP = "content_block_start", "content_block_delta", "content_block_stop"
_TEXT_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
DELTA_TYPES = {field: name for name, field in _TEXT_FIELDS.items()}
_KINDS = {
    "text": Kind.TEXT,
    **dict.fromkeys(("thinking", "redacted_thinking"), Kind.REASONING),
    **dict.fromkeys(("compaction", "fallback"), Kind.OTHER),
}


class MessagesDecoder(UsageReader):
    def __init__(self, choices: int = 1) -> None:
        super().__init__(choices)
        self.usage_is_final = False
        self._began = False
        self._parts: dict[Any, Part] = {}  # by index; under None, the latest
        self._flagged: list[Call] = []

    def frame(self, payload: Json) -> list[Event]:
        kind, index = payload.get("type"), key_of(payload.get("index"))
        if kind == DELTA:
            return self._read_delta(index, obj(payload.get("delta")))
        if kind == START:
            return self._open(obj(payload.get("content_block")), index)
        if kind == STOP:
            return self._close(self._parts.get(index), flagged=bool(payload.get("incomplete")))
        if kind == "message_start":
            return self._read_message(obj(payload.get("message")))
        if kind == "message_delta":
            self.note_usage(payload)
            self.usage_is_final |= "output_tokens" in obj(payload.get("usage"))
            return self._stop(obj(payload.get("delta")), payload)
        if kind == "message_stop":  # a reason in `message_start` counts only now
            return [*self._stop(self.root, None), Terminal()]
        return [] if kind == "ping" or not payload else [Unknown(payload)]

    def document(self, payload: Json) -> list[Event]:
        if type(payload.get("content")) is not list:
            return []
        events, self.usage_is_final = self._read_message(payload), True
        if isinstance(last := self._parts.get(None), Call):
            last.doubtful = True  # at a limit, its input is whatever could be parsed of the part that was written
        return [*events, *self._stop(payload, None), Terminal()]

    def plain_text(self, part: Part) -> PlainText | None:
        return None if part.position is None else _plain_text(part.text_field, part.position)

    def _stop(self, fields: Json, payload: Json | None) -> list[Event]:
        stop = reasons.stop_event(string(fields.get("stop_reason")))
        if stop is None:
            return []
        self.root = {**self.root, "stop_reason": None}
        details = {key: fields[key] for key in ("stop_sequence", "stop_details") if key in fields}
        if isinstance(stop, Stopped):
            stop.native, stop.sequence = payload or {"delta": details}, string(fields.get("stop_sequence")) or None
        return [stop]

    def _read_message(self, message: Json) -> list[Event]:
        self.note_usage(message)
        if self._began:
            return []
        self._began, self.root = True, message
        events: list[Event] = [Began(message)]
        for index, block in enumerate(objects(message.get("content"))):
            events += self._open(block, index)
            events += self._close(self._parts[index], flagged=bool(block.get("incomplete")))
        return events

    def _open(self, block: Json, index: Any) -> list[Event]:
        name = string(block.get("type"))
        part: Part
        if name == "tool_use":
            part = Call(Kind.CALL, id=string(block.get("id")), name=string(block.get("name")))
        else:
            part = Part(_KINDS.get(name, Kind.PROVIDER_TOOL), signed=name == "redacted_thinking")
        part.native, part.final, part.position = block, dict(block), position_of(index)
        part.text_field = name if name in ("text", "thinking") else "partial_json"
        self._parts[index] = self._parts[None] = part
        if name == "thinking":
            part.signed = bool(block.get("signature"))
            part.awaits_signature = not part.signed
        while name == "fallback" and self._flagged:
            self._flagged.pop().withdrawn = True
        given = block.get("input" if part.text_field == "partial_json" else name)
        return [Opened(part), *self._more(part, given and as_text(given))]

    def _close(self, part: Part | None, *, flagged: bool) -> list[Event]:
        if part is None or part.finished:
            return []
        part.finished, part.awaits_signature = True, False
        if flagged and isinstance(part, Call):
            part.flagged = True
            self._flagged.append(part)
        return [Closed(part)]

    def _read_delta(self, index: Any, delta: Json) -> list[Event]:
        name, events = string(delta.get("type")), list[Event]()
        field = _TEXT_FIELDS.get(name) or next((key for key in _TEXT_FIELDS.values() if key in delta), None)
        if index not in self._parts:  # it was never opened
            opened = {"partial_json": "tool_use", "thinking": "thinking"}.get(field or "", "text")
            events = self._open({"type": opened}, index)
        part = self._parts[index]
        if field is not None:
            return events + self._more(part, delta.get(field))
        assert part.final is not None
        for key, value in delta.items():
            if key == "citation":
                part.final["citations"] = [*objects(part.final.get("citations")), value]
            elif key != "type":
                part.final[key] = string(part.final.get(key)) + value if type(value) is str else value
        if delta.get("signature"):
            part.signed, part.awaits_signature = True, False
        adds = any(value for key, value in delta.items() if key != "type")
        return [*events, Detail(part, delta if adds else {}, shows=adds and not isinstance(part, Call))]

    def _more(self, part: Part, text: Any) -> list[Event]:
        if isinstance(part, Call):
            return self.more_arguments(part, text) or [Detail(part, {})]
        return [Delta(part, text)] if text and type(text) is str else []


@lru_cache(256)
def _plain_text(field: str, index: int) -> PlainText:
    literal: Any = Literal
    delta = shape({"type": literal[DELTA_TYPES[field]], field: NOT_BLANK if field == "partial_json" else str}, {})
    decoder = msgspec.json.Decoder(
        shape({"type": literal[DELTA], "index": literal[index], "delta": delta}, {"object": None})
    )
    return PlainText(decoder.decode, attrgetter(f"delta.{field}"))
