"""Fits a continuation's events behind those that the client has."""

from typing import Any

from relay.core.splice import Boundary, Splice
from relay.dialects.messages.reader import DELTA, START, STOP, parse_usage, updated_usage
from relay.dialects.shared import key_of, named_frame
from relay.wire.jsonx import Json, obj, string


class MessagesSplice(Splice):
    def __init__(self) -> None:
        super().__init__(named_frame)
        self._started = False
        self._count = 0
        self._open: Any = None  # the type of the block that is open at the client
        self._has_signature = False
        self.reset()

    @property
    def can_resume(self) -> bool:
        """Thinking without its signature would make the provider refuse the client's next turn."""
        return not self.blocked and (self._open in (None, "text") or self._has_signature)

    @property
    def text_is_closed(self) -> bool:
        return bool(self._open != "text")

    def observe(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "message_start":
            self._started = True
            self.blocked |= bool(obj(event.get("message")).get("content"))
        elif kind == START:
            block = obj(event.get("content_block"))
            self.blocked |= self._open is not None or event.get("index") != self._count
            self._open, self._count, self.has_output = block.get("type") or "unknown", self._count + 1, True
            self._has_signature = self._open == "redacted_thinking"
            self.signed |= self._has_signature
            self.keep_text(string(block.get("text")))
        elif kind == DELTA:
            delta = obj(event.get("delta"))
            self.blocked |= self._open is None
            self.keep_text(string(delta.get("text")))
            if delta.get("signature"):
                self.signed = self._has_signature = True
        elif kind == STOP:
            self._open = None

    def reset(self) -> None:
        self._at_seam = self.has_output
        self._joined: set[Any] = set()  # the reply's block that goes on in the client's
        self._moved: dict[Any, int] = {}
        self._usage: Json = {}

    def read(self, event: Json) -> tuple[str, Boundary | None]:
        kind = event.get("type")
        if kind == "message_start":
            self._usage = obj(obj(event.get("message")).get("usage"))
        elif kind == DELTA:
            return string(obj(event.get("delta")).get("text")), None
        elif kind == START:
            block = obj(event.get("content_block"))
            if block.get("type") in ("text", "thinking", "redacted_thinking"):
                return string(block.get("text")), None
            return "", Boundary.CALL if block.get("type") == "tool_use" else Boundary.OTHER
        return "", Boundary.OTHER if kind in ("message_delta", "message_stop") else None

    def carry(self, event: Json, text: str) -> None:
        kind, index = event.get("type"), key_of(event.get("index"))
        if self._at_seam:
            self._at_seam = False
            self._say(text)
            if kind == DELTA or obj(event.get("content_block")).get("type") == "text":
                self._joined = {index}
                return
        if kind in (DELTA, STOP) and index in self._joined:
            self._carry_joined(event, text)
        elif kind == START:
            self._close()
            self._moved[index] = self._count
            self.emit({**event, "index": self._count})
        elif kind in (DELTA, STOP):
            if index in self._moved:
                self.emit({**event, "index": self._moved[index]})
        elif kind == "message_delta":
            self._close()
            self.emit({**event, "usage": self._summed(event.get("usage"))})
        elif kind == "message_stop":
            self._close()
            self.emit(event)
        elif event and not (kind == "message_start" and self._started):
            self.emit(event)

    def _carry_joined(self, event: Json, text: str) -> None:
        if event["type"] == STOP:
            self._close()
        elif text:
            self._say(text)
        elif self._open == "text":
            self.emit({**event, "index": self._count - 1})

    def _say(self, text: str) -> None:
        if not text:
            return
        if self._open != "text":
            self._close()
            self.emit({"type": START, "index": self._count, "content_block": {"type": "text", "text": ""}})
        self.emit({"type": DELTA, "index": self._count - 1, "delta": {"type": "text_delta", "text": text}})

    def _close(self) -> None:
        if self._open is not None:
            self.emit({"type": STOP, "index": self._count - 1})

    def _summed(self, update: Any) -> Json:
        self._usage = updated_usage(self._usage, update)
        total = parse_usage(self._usage).plus(self.earlier)
        return {
            **obj(update),
            "input_tokens": total.input_tokens - total.cached_tokens - total.cache_write_tokens,
            "cache_read_input_tokens": total.cached_tokens,
            "cache_creation_input_tokens": total.cache_write_tokens,
            "output_tokens": total.output_tokens,
        }
