"""Reads Anthropic Messages events into facts."""

from typing import Any

from relay.core.facts import CALL, OUTPUT, PING, PROGRESS, RUNS, TERMINAL, Call, Reader
from relay.dialects.shared import key_of
from relay.model.usage import Usage, count
from relay.wire.jsonx import Json, obj, objects, string

START, DELTA, STOP = "content_block_start", "content_block_delta", "content_block_stop"
_INERT = ("text", "thinking", "redacted_thinking", "compaction")


def parse_usage(usage: Json) -> Usage:
    cached, written = count(usage.get("cache_read_input_tokens")), count(usage.get("cache_creation_input_tokens"))
    thinking = count(obj(usage.get("output_tokens_details")).get("thinking_tokens"))
    read = count(usage.get("input_tokens")) + cached + written
    return Usage(read, cached, count(usage.get("output_tokens")), thinking, written)


def updated_usage(usage: Json, update: Any) -> Json:
    """Counts are cumulative, so a later one replaces an earlier one."""
    return usage | {key: value for key, value in obj(update).items() if value or key not in usage}


class MessagesReader(Reader):
    def __init__(self, choices: int = 1) -> None:
        super().__init__(choices)
        self._usage: Json = {}
        self._usage_is_final = False
        self._open: dict[Any, Call] = {}
        self._latest: Any = None

    def read(self, event: Json) -> int:
        kind = event.get("type")
        if kind == DELTA:
            return self._read_delta(event)
        if kind == START:
            self.touched = []
            return self._read_block(obj(event.get("content_block")), key_of(event.get("index")))
        if kind == STOP:
            if call := self._open.pop(self._index_of(event), None):
                call.closed, self.touched = True, [call]
            return PROGRESS | CALL | RUNS if call else PROGRESS
        if kind == "message_start":
            return self._read_message(obj(event.get("message")))
        if kind == "message_delta":
            self._usage = updated_usage(self._usage, event.get("usage"))
            self._usage_is_final |= "output_tokens" in obj(event.get("usage"))
            reason = self.note_reason(obj(event.get("delta")).get("stop_reason"))
            if reason:
                self.finished = True
                self.trailing.clear()
            return PROGRESS | reason
        if kind == "message_stop":
            self.finished = True
            return PROGRESS | TERMINAL
        return PING if kind == "ping" or not event else PROGRESS | OUTPUT

    def read_document(self, document: Json) -> int:
        if type(document.get("content")) is not list:
            return 0
        meaning = self._read_message(document)
        self.finished, self._usage_is_final = bool(self.reasons), True
        if document.get("stop_reason") == "max_tokens" and self.touched and (last := self.touched[-1]):
            last.closed = False  # its input is whatever could be parsed of the part that was written
        return meaning | TERMINAL

    def reported_usage(self) -> Usage | None:
        usage = parse_usage(self._usage)
        return usage._replace(estimated=not self._usage_is_final) if any(usage) else None

    def _read_message(self, message: Json) -> int:
        self.head = {"id": message.get("id")}
        self._usage = obj(message.get("usage"))
        self.touched = []
        meaning = PROGRESS | self.note_reason(message.get("stop_reason"))
        for index, block in enumerate(objects(message.get("content"))):
            meaning |= self._read_block(block, index)
            if call := self._open.pop(index, None):
                call.closed = True
                meaning |= RUNS
        return meaning

    def _read_block(self, block: Json, index: Any) -> int:
        kind, self._latest = block.get("type"), index
        if self.finished:
            self.trailing.add(0)
        if kind == "tool_use":
            call = self._open[index] = self.open_call(index)
            call.state(block.get("input"))
            self.touched.append(call)
            return PROGRESS | CALL
        self.touched.append(None)
        self.side_effects |= kind not in _INERT
        text = string(block.get("text") or block.get("thinking"))
        self.characters += len(text)
        return PROGRESS | OUTPUT if text or kind not in ("text", "thinking") else PROGRESS

    def _index_of(self, event: Json) -> Any:
        index = key_of(event.get("index"))
        return self._latest if index is None else index

    def _read_delta(self, event: Json) -> int:
        delta = obj(event.get("delta"))
        if self.finished:
            self.trailing.add(0)
        if self._open and (call := self._open.get(self._index_of(event))):
            call.add(delta.get("partial_json"))
            self.touched = [call]
            return PROGRESS | CALL
        text = delta.get("text") or delta.get("thinking")
        if type(text) is str and text:
            self.characters += len(text)
            return PROGRESS | OUTPUT
        return PROGRESS if delta.get("type") in ("text_delta", "thinking_delta") else PROGRESS | OUTPUT
