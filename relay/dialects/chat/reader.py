"""Reads Chat and legacy completion chunks into facts."""

from typing import Any

from relay.core.errors import read_error
from relay.core.facts import CALL, OUTPUT, PING, PROGRESS, REASON, RUNS, TERMINAL, USAGE_ONLY, Call, Reader
from relay.dialects.shared import OpenAIUsage, key_of
from relay.model.usage import Usage
from relay.wire.jsonx import Json, obj, objects

USAGE = OpenAIUsage("prompt", "completion")
HEAD = ("id", "object", "created", "model")
TEXT = frozenset({"content", "reasoning_content", "reasoning", "refusal"})
LABELS = frozenset({"role", "channel", "token_id", "name", "index"})


class ChatReader(Reader):
    done_is_terminal = True
    reason_closes_calls = True

    def __init__(self, choices: int = 1) -> None:
        super().__init__(choices)
        self._usage: Json = {}
        self._has_reason: dict[Any, bool] = {}
        self._with_reason = 0
        self._calls: dict[tuple[Any, ...], Call] = {}

    def read(self, event: Json, body: str = "delta") -> int:
        usage = event.get("usage") or ("x_groq" in event and obj(event["x_groq"]).get("usage"))
        if usage and type(usage) is dict:
            self._usage = usage  # counts are cumulative, so the last one stands
        choices = event.get("choices")
        if not choices or type(choices) is not list:
            if usage:
                return PROGRESS | USAGE_ONLY
            if not event or event.get("type") in ("ping", "keepalive"):
                return PING
            return PROGRESS if "choices" in event else PROGRESS | OUTPUT
        if self.head is None:
            self.head = {key: event[key] for key in HEAD if key in event}
        meaning = PROGRESS
        if self.touched:
            self.touched = []
        for choice in choices:
            if type(choice) is dict:
                meaning |= self._read_choice(choice, body)
        return meaning

    def read_document(self, document: Json) -> int:
        choices = objects(document.get("choices"))
        self.choices = len(choices)
        numbered = [{**choice, "index": index} for index, choice in enumerate(choices)]
        for choice in numbered:
            message = obj(choice.get("message"))
            if calls := objects(message.get("tool_calls")):
                choice["message"] = {**message, "tool_calls": [{**call, "index": n} for n, call in enumerate(calls)]}
        return self.read({**document, "choices": numbered}, "message") | TERMINAL if choices else 0

    def reported_usage(self) -> Usage | None:
        return USAGE.parse(self._usage)

    def _read_choice(self, choice: Json, body: str) -> int:
        index = choice.get("index")
        if type(index) is not int:
            index = 0
        had_reason = self._has_reason.get(index)
        if had_reason is None:
            self._has_reason[index] = self.finished = False
        meaning, wrote = 0, False
        reason = choice.get("finish_reason")
        delta = choice.get(body)
        if type(delta) is not dict:
            delta = {"content": choice.get("text")}
        for key, value in delta.items():
            if not value:
                continue
            if key in TEXT:
                self.characters += len(value) if type(value) is str else 1
                self.ends_in_call, wrote = False, True
                meaning |= OUTPUT
            elif key == "tool_calls":
                for part in objects(value):
                    meaning |= self._read_call(index, part)
            elif key == "function_call":
                meaning |= self._read_call(index, {"index": "legacy", "function": value})
            elif key not in LABELS:
                meaning |= OUTPUT
                self.side_effects |= key == "executed_tools"
                if key == "audio":
                    self.characters += 1
                    wrote, reason = True, reason or ("stop" if obj(value).get("expires_at") else None)
        if meaning & CALL:
            self.ends_in_call = wrote = True
        if reason or "native_finish_reason" in choice or "error" in choice:
            meaning |= self._read_reason(index, choice, reason)
        if had_reason and wrote and not (reason and type(reason) is str):
            self.trailing.add(index)
        return meaning

    def _read_reason(self, index: int, choice: Json, reason: Any) -> int:
        meaning = self.note_reason(choice.get("native_finish_reason"), native=True)
        if choice.get("error"):
            self.failure = read_error(choice)
            meaning |= REASON
        if self.note_reason(reason):
            self._with_reason += not self._has_reason[index]
            self._has_reason[index] = True
            self.trailing.discard(index)
            self.finished = self._with_reason >= max(self.choices, len(self._has_reason))
            meaning |= REASON | (RUNS if self.calls else 0)
        return meaning

    def _read_call(self, choice: int, part: Json) -> int:
        """Calls are told apart by id as well as index, since providers omit or reuse the index."""
        custom = obj(part.get("custom"))
        details = custom or obj(part.get("function"))
        arguments = details.get("input" if custom else "arguments")
        index, call_id, name = key_of(part.get("index")), key_of(part.get("id")), details.get("name")
        call = self._calls.get((choice, index))
        if call_id:
            call = self._calls.get((choice, index, call_id)) or (None if name else call)
        elif name and index is None:
            call = None
        if call is None and (call_id or name or arguments):
            call = self.open_call(index, free_form=bool(custom) or part.get("type") not in (None, "", "function"))
            self._calls[choice, index, call_id] = self._calls[choice, None, call_id] = call
        self.touched.append(call)
        if call is None:
            return 0
        self._calls[choice, index] = self._calls[choice, None] = call
        call.add(arguments)
        return CALL
