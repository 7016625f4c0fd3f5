"""Fits a continuation's events behind those that the client has."""

from dataclasses import dataclass, field
from typing import Any

from relay.core.splice import Boundary, Splice
from relay.dialects.responses.folding import item_key, text_part
from relay.dialects.responses.reader import ADDED, DONE, OPENINGS, PINGS, TERMINALS, TEXT_DELTA, USAGE, is_client_call
from relay.dialects.shared import key_of, named_frame
from relay.wire import jsonx
from relay.wire.jsonx import Json, integer, obj, objects, string

_PART_ADDED, _PART_DONE = "response.content_part.added", "response.content_part.done"
_TEXT_DONE, _ANNOTATION = "response.output_text.done", "response.output_text.annotation.added"

_TEXT_EVENTS = ("response.output_text.", "response.content_part.")


@dataclass
class _Message:
    """The message item that is open at the client."""

    item: Json
    index: int
    step: str = ADDED  # the latest of its events that moved it on
    parts: list[Json] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    length: int = 0
    annotations: list[Json] = field(default_factory=list)

    @property
    def at(self) -> Json:
        return {"item_id": self.item.get("id"), "output_index": self.index, "content_index": len(self.parts)}


class ResponsesSplice(Splice):
    def __init__(self) -> None:
        super().__init__(named_frame)
        self._response: Json = {}
        self._sequence = -1
        self._items: list[Json] = []
        self._count = 0
        self._message: _Message | None = None
        self._others_open = 0
        self.reset()

    @property
    def can_resume(self) -> bool:
        return not self.blocked and not self._others_open  # half a reasoning item cannot be closed

    @property
    def text_is_closed(self) -> bool:
        return self._message is None or self._message.step in (_TEXT_DONE, _PART_DONE)

    def observe(self, event: Json) -> None:
        kind, item, message = string(event.get("type")), obj(event.get("item")), self._message
        if (number := integer(event.get("sequence_number"))) is not None:
            self._sequence = number
        if kind in OPENINGS:
            self._response = self._response or obj(event.get("response"))
        elif kind == ADDED:
            self.has_output = True
            if item.get("type") == "message":
                self.blocked |= message is not None
                self._message = _Message(item, self._count)
            else:
                self._others_open += 1
            self._count += 1
        elif kind == DONE:
            self._observe_finished(item)
        elif "refusal" in kind or (kind == TEXT_DELTA and message is None):
            self.blocked = True
        elif message and not self._others_open:
            self._observe_message(message, kind, event)

    def _observe_finished(self, item: Json) -> None:
        self.keeps(len(jsonx.dumps(item)))
        self._items.append(item)
        self.signed |= bool(item.get("encrypted_content"))
        if item.get("type") == "message" and (message := self._message):
            self._message = None
            if not message.length:
                self.keep_text(_text_in([item]))
        elif self._others_open:
            self._others_open -= 1
        else:
            self.blocked = True  # it was never opened, so the client's positions are unknown

    def _observe_message(self, message: _Message, kind: str, event: Json) -> None:
        if kind == TEXT_DELTA:
            text = string(event.get("delta"))
            self.keep_text(text)
            message.text.append(text)
            message.length += len(text)
            message.step = _PART_ADDED
        elif kind == _ANNOTATION:
            message.annotations.append(obj(event.get("annotation")))
        elif kind in (_PART_ADDED, _TEXT_DONE, _PART_DONE):
            message.step = kind
            if kind == _PART_DONE:
                message.parts.append(obj(event.get("part")))
                message.text, message.annotations = [], []

    def reset(self) -> None:
        self._heard = 0  # characters of the reply's text
        self._at_seam = self.has_output
        self._joining = False  # the reply's current message goes on in the client's
        self._dropped: set[Any] = set()
        self._moved: dict[Any, int] = {}

    def read(self, event: Json) -> tuple[str, Boundary | None]:
        kind, item = string(event.get("type")), obj(event.get("item"))
        text, boundary = "", None
        if kind == TEXT_DELTA:
            text = string(event.get("delta"))
        elif "refusal" in kind or any(part.get("refusal") for part in objects(item.get("content"))):
            boundary = Boundary.UNJOINABLE
        elif kind in TERMINALS:
            boundary = Boundary.OTHER
            text = "" if self._heard else _text_in(objects(obj(event.get("response")).get("output")))
        elif kind in (ADDED, DONE) and item.get("type") not in ("message", "reasoning"):
            boundary = Boundary.CALL if is_client_call(item) else Boundary.OTHER
        elif kind == DONE and not self._heard:
            text = _text_in([item])
        self._heard += len(text)
        return text, boundary

    def skip(self, event: Json) -> None:
        if event.get("type") == ADDED:
            self._dropped.add(item_key(event))

    def carry(self, event: Json, text: str) -> None:
        kind, key = string(event.get("type")), item_key(event)
        is_of_a_message = kind.startswith(_TEXT_EVENTS) or (
            kind == DONE and obj(event.get("item")).get("type") == "message"
        )
        if self._at_seam:
            self._at_seam, self._joining = False, is_of_a_message
            self._say(text)
            text = ""
        elif kind in TERMINALS and not self._moved:
            self._say(text)
        if self._joining and is_of_a_message:
            self._carry_joined(kind, event, text)
        elif kind in TERMINALS:
            self._finish(event)
        elif kind in OPENINGS:
            if not self._response or (not self.has_output and kind != "response.created"):
                self._send({**event, "response": self._response or event.get("response")})
        elif event and kind not in PINGS and (kind == ADDED or key not in self._dropped):
            self._carry_moved(kind, key, event)

    def _carry_moved(self, kind: str, key: Any, event: Json) -> None:
        """An event of an item that comes after the joined text."""
        names_the_open_item = type(key) is not int and bool(self._others_open or (self._message and not self._joining))
        if kind == ADDED or (kind == DONE and key not in self._moved and not names_the_open_item):
            if not self._moved:  # any later message is the reply's own to close
                self._close()
            self._joining = False
            self._dropped.discard(key)
            self._moved[key] = self._count
            self._count += kind == DONE
        elif key is not None and names_the_open_item:
            self._moved.setdefault(key, self._count - 1)
        self._send({**event, "output_index": self._moved[key]} if key in self._moved else event)

    def _carry_joined(self, kind: str, event: Json, text: str) -> None:
        if kind == TEXT_DELTA:
            self._say(text)
        elif kind == DONE:
            self._close()
            self._joining = False
        elif kind == _ANNOTATION and (message := self._message):
            annotation, shift = obj(event.get("annotation")), sum(map(len, message.text)) - self._heard
            for name in ("index", "start_index", "end_index"):
                if (offset := integer(annotation.get(name))) is not None:
                    annotation[name] = max(0, offset + shift)
            self._send({**event, **message.at, "annotation_index": len(message.annotations)})

    def _say(self, text: str) -> None:
        if not text:
            return
        if self._message and self._message.step == _TEXT_DONE:
            self._close()
        if self._message is None:
            item = {"id": f"msg_{self._response.get('id')}_{self._count}", "type": "message", "role": "assistant"}
            self._send(
                {"type": ADDED, "output_index": self._count, "item": {**item, "status": "in_progress", "content": []}}
            )
        message = self._message
        assert message is not None
        if message.step != _PART_ADDED:
            self._send({"type": _PART_ADDED, **message.at, "part": text_part("")})
        self._send({"type": TEXT_DELTA, **message.at, "delta": text, "logprobs": []})

    def _close(self, status: str = "completed") -> None:
        if (message := self._message) is None:
            return
        text = "".join(message.text)
        if message.step == _PART_ADDED:
            self._send({"type": _TEXT_DONE, **message.at, "text": text, "logprobs": []})
        if message.step == _TEXT_DONE:
            self._send({"type": _PART_DONE, **message.at, "part": text_part(text, message.annotations)})
        item = {**message.item, "status": status, "content": message.parts}
        self._send({"type": DONE, "output_index": message.index, "item": item})

    def _finish(self, event: Json) -> None:
        theirs = obj(event.get("response"))
        self._close("incomplete" if theirs.get("status") == "incomplete" else "completed")
        streamed = {key_of(item.get("call_id")) for item in self._items}
        listed = [item for item in objects(theirs.get("output")) if is_client_call(item)]
        output = self._items + [item for item in listed if key_of(item.get("call_id")) not in streamed]
        same: Json = {
            key: self._response[key] for key in ("id", "created_at", "max_output_tokens") if key in self._response
        }
        if "output_text" in theirs:
            same["output_text"] = _text_in(output)
        usage = USAGE.plus(obj(theirs.get("usage")), self.earlier)
        self._send({**event, "response": {**theirs, **same, "output": output, "usage": usage}})

    def _send(self, event: Json) -> None:
        self.emit({**event, "sequence_number": self._sequence + 1})


def _text_in(items: list[Json]) -> str:
    parts = (part for item in items if item.get("type") == "message" for part in objects(item.get("content")))
    return "".join(string(part.get("text")) for part in parts)
