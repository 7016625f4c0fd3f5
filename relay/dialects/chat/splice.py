"""Fits a continuation's chunks behind those that the client has."""

from relay.core.splice import Boundary, Splice
from relay.dialects.chat.reader import HEAD, LABELS, USAGE
from relay.wire import sse
from relay.wire.jsonx import Json, obj, objects, string

_REASONING = frozenset({"reasoning", "reasoning_content", "reasoning_details", "reasoning_encrypted"})
_CANNOT_FOLLOW = frozenset({"audio", "refusal", "images", "executed_tools"})


class ChatSplice(Splice):
    def __init__(self) -> None:
        super().__init__(sse.encode)
        self._head: Json = {}
        self._has_role = False
        self._awaits_signature = False
        self._at_seam = False

    @property
    def can_resume(self) -> bool:
        return not self.blocked and not self._awaits_signature

    def observe(self, event: Json) -> None:
        for choice in objects(event.get("choices")):
            self._head = self._head or {key: event[key] for key in HEAD if key in event}
            self.blocked |= bool(choice.get("index"))
            for key, value in obj(choice.get("delta")).items():
                if not value:
                    continue
                self._has_role |= key == "role"
                self.has_output |= key not in LABELS
                self.blocked |= key in _CANNOT_FOLLOW
                if key == "content":
                    self._awaits_signature = False
                    self.keep_text(_text_of(value))
                elif key in ("reasoning_details", "thinking_blocks"):
                    self.signed |= any(part.get("signature") or part.get("data") for part in objects(value))
                    signs = any(string(part.get("format")).startswith("anthropic") for part in objects(value))
                    self._awaits_signature = (signs or key == "thinking_blocks") and not self.signed
                elif key == "reasoning_encrypted":
                    self.signed = True

    def reset(self) -> None:
        self._at_seam = self.has_output

    def read(self, event: Json) -> tuple[str, Boundary | None]:
        choice = _choice(event)
        delta = obj(choice.get("delta"))
        text = _text_of(delta.get("content"))
        if any(map(delta.get, _CANNOT_FOLLOW)):
            return text, Boundary.UNJOINABLE
        if delta.get("tool_calls") or delta.get("function_call"):
            return text, Boundary.CALL
        return text, Boundary.OTHER if choice.get("finish_reason") else None

    def carry(self, event: Json, text: str) -> None:
        if not event:
            event = {"choices": [{"index": 0, "delta": {}, "finish_reason": None}]}
        if choice := _choice(event):
            delta = choice["delta"] = obj(choice.get("delta"))
            if self._has_role:
                delta.pop("role", None)
            if self._at_seam:
                self._at_seam = False
                choice["delta"] = {key: value for key, value in delta.items() if key not in _REASONING}
                choice["delta"]["content"], choice["logprobs"] = text, None
        if usage := obj(event.get("usage")):
            event["usage"] = USAGE.plus(usage, self.earlier)
        self.emit({**event, **self._head})


def _choice(event: Json) -> Json:
    return next(iter(objects(event.get("choices"))), {})


def _text_of(content: object) -> str:
    return string(content) or "".join(string(part.get("text")) for part in objects(content))
