"""Reads Chat and legacy completion chunks into events."""

from functools import cache, lru_cache
from operator import attrgetter, itemgetter
from typing import Any, Literal

import msgspec

from relay.core import reasons
from relay.dialects.shared import NOT_BLANK, position_of, shape
from relay.dialects.usage import UsageReader
from relay.model.answer import Began, Call, Counted, Delta, Detail, Event, Failed, Kind, Opened, Part, Terminal, Unknown
from relay.model.decoder import PlainText
from relay.wire.jsonx import Json, as_text, integer, key_of, obj, objects, string

_KINDS = {  # in the order in which a model writes them
    **dict.fromkeys(("reasoning_content", "reasoning", "reasoning_text"), Kind.REASONING),
    **dict.fromkeys(("reasoning_details", "thinking_blocks", "reasoning_encrypted"), Kind.REASONING),
    "executed_tools": Kind.PROVIDER_TOOL,
    "content": Kind.TEXT,
    "refusal": Kind.REFUSAL,
    **dict.fromkeys(("audio", "images"), Kind.OTHER),
}
_ORDER = {key: at for at, key in enumerate(_KINDS)}
_TEXTS = ("content", "reasoning_content", "reasoning", "reasoning_text", "refusal")
_HAS_VALUE = itemgetter(1)
_LABELS = frozenset({"role", "channel", "token_id", "name", "index"})
_READ_APART = frozenset({"index", "delta", "message", "text", "finish_reason", "usage", "error"})
_OF_THE_CALL = frozenset({"index", "id", "type", "function", "custom"})


class ChatDecoder(UsageReader):
    done_is_terminal = True

    def __init__(self, choices: int = 1) -> None:
        super().__init__(choices)
        self._began = False
        self._current: dict[int, Part] = {}
        self._calls: dict[tuple[int, str, Any], Call] = {}  # by choice and index, id, or as the latest

    def note_usage(self, payload: Json) -> None:
        super().note_usage(payload)
        if "x_groq" in payload:
            super().note_usage(obj(payload["x_groq"]))
            payload["x_groq"] = obj(self.root.get("x_groq")) | obj(payload["x_groq"])  # it comes in two halves

    def frame(self, payload: Json, body: str = "delta") -> list[Event]:
        self.note_usage(payload)
        if "choices" not in payload and "usage" not in payload:
            return [Unknown(payload)] if payload and payload.get("type") not in ("ping", "keepalive") else []
        payload = payload.copy()
        choices = payload.pop("choices", None)  # the rest is kept for as long as the stream lasts
        self.root.update(filter(_HAS_VALUE, payload.items()))
        if not choices or type(choices) is not list:
            return [Counted()] if payload.get("usage") else []
        events: list[Event] = [] if self._began else [Began(payload)]
        self._began = True
        for at, choice in enumerate(choices):
            if type(choice) is dict:
                index = at if body == "message" else self.choices > 1 and integer(choice.get("index"))
                self._read_choice(choice, index or 0, body, events)
        return events

    def document(self, payload: Json) -> list[Event]:
        self.choices = len(objects(payload.get("choices")))
        return [*self.frame(payload, "message"), Terminal()] if self.choices else []

    def plain_text(self, part: Part) -> PlainText | None:
        if self.choices > 1:
            return None
        if self._current.get(0) is part:
            return _plain_text(part.text_field) if part.text_field in _TEXTS else None
        is_latest_call = self._calls.get((0, "index", None)) is part is self._calls.get((0, "index", part.position))
        return _plain_arguments(part.position) if is_latest_call and part.position is not None else None

    def _read_choice(self, choice: Json, index: int, body: str, events: list[Event]) -> None:
        delta = choice.get(body)
        if type(delta) is not dict:  # a message behind deltas only restates them
            whole = None if self._current or self._calls else choice.get("message") or choice.get("delta")
            delta = obj(whole) or {"content": choice.get("text")}
        keys = [key for key, value in delta.items() if value and key not in _LABELS]
        if len(keys) > 1:
            keys.sort(key=lambda key: _ORDER.get(key, len(_ORDER)))
        for key in keys:
            value = delta[key]
            if key == "tool_calls":
                for at, fragment in enumerate(objects(value)):
                    events += self._read_call(index, fragment, at if body == "message" else None)
            elif key == "function_call":
                events += self._read_call(index, {"index": key, "function": value}, None)
            elif key == "content" and type(value) is list:
                self._read_typed_content(index, objects(value), events)
            else:  # Cloudflare sends content that is JSON as its value
                self._read_field(index, key, as_text(value) if key == "content" else value, events)
        reason = string(choice.get("finish_reason"))
        if "audio" in keys and obj(delta["audio"]).get("expires_at"):
            reason = reason or "stop"
        if "usage" in choice:
            self.note_usage(choice)
        rest = {key: choice[key] for key in choice.keys() - _READ_APART if choice[key]}
        if rest:
            events.append(Detail(None, {"index": index, **rest}))
        if choice.get("error"):
            events.append(Failed(choice))
        elif (reason or rest) and (stop := reasons.stop_event(reason, string(rest.get("native_finish_reason")), index)):
            events.append(stop)

    def _part(self, index: int, kind: Kind, events: list[Event]) -> Part:
        part = self._current.get(index)
        if part is None or part.kind is not kind:
            if part is not None:
                part.finished = True
            part = self._current[index] = Part(kind, choice=index)
            events.append(Opened(part))
        return part

    def _read_field(self, index: int, key: str, value: Any, events: list[Event]) -> None:
        part = self._part(index, _KINDS[key], events) if key in _KINDS else None
        if part and key in _TEXTS and type(value) is str and part.text_field in ("", key):
            part.text_field = key
            events.append(Delta(part, value))
            return
        events.append(detail := Detail(part, {"index": index, "delta": {key: value}}, shows=True))
        if part and part.kind is Kind.REASONING and key not in _TEXTS:
            entries = objects(value)
            if not part.text_field:
                detail.text = "".join(string(e.get("text") or e.get("summary") or e.get("thinking")) for e in entries)
            part.native.setdefault("details", []).append({key: value})
            part.signed |= key == "reasoning_encrypted" or any(e.get("signature") or e.get("data") for e in entries)
            signs = key == "thinking_blocks" or any(string(e.get("format")).startswith("anthropic") for e in entries)
            part.awaits_signature = signs and not part.signed

    def _read_typed_content(self, index: int, entries: list[Json], events: list[Event]) -> None:
        """Mistral's content is a list, with its reasoning in it."""
        for entry in entries:
            if entry.get("type") == "text":
                if text := string(entry.get("text")):
                    self._read_field(index, "content", text, events)
            elif entry.get("type") != "thinking":
                events.append(Detail(None, {"index": index, "delta": {"content": [entry]}}, shows=True))
            elif text := "".join(string(each.get("text")) for each in objects(entry.get("thinking"))):
                part = self._part(index, Kind.REASONING, events)
                part.text_field = "thinking"
                events.append(Delta(part, text))

    def _read_call(self, choice: int, fragment: Json, listed_at: int | None) -> list[Event]:
        custom = obj(fragment.get("custom"))
        details = custom or obj(fragment.get("function"))
        arguments, name = details.get("input" if custom else "arguments"), string(details.get("name"))
        index, call_id = key_of(fragment.get("index")), string(fragment.get("id"))
        call = self._call_of(choice, index, call_id, name, arguments) if listed_at is None else None
        events: list[Event] = []
        if call is None:
            if not (name or arguments):
                if call_id and listed_at is None:  # its name may follow
                    self._calls[choice, "named", index] = Call(Kind.CALL, id=call_id)
                return []
            form = "custom" if custom else string(fragment.get("type")) or "function"
            call_id = call_id or self._calls.pop((choice, "named", index), Call(Kind.CALL)).id
            call = Call(Kind.CALL, choice=choice, position=position_of(index), id=call_id, name=name, form=form)
            call.text_field, call.doubtful = "function_call" if index == "function_call" else "", form != "function"
            if earlier := self._current.pop(choice, None):
                earlier.finished = True
            events.append(Opened(call))
        elif name and name != call.name and not call.arguments.fragments:
            call.name += name
        call.name, call.id = call.name or name, call.id or call_id
        if len(fragment) > 2:
            call.native.update({key: value for key, value in fragment.items() if value and key not in _OF_THE_CALL})
        self._calls[choice, "index", index] = self._calls[choice, "index", None] = call
        if call_id:
            self._calls[choice, "id", call_id] = call
        return events + self.more_arguments(call, arguments) or [Detail(call, {})]

    def _call_of(self, choice: int, index: Any, call_id: str, name: str, arguments: Any) -> Call | None:
        """Providers omit or reuse both index and id. A fragment goes on with an unfinished call that shares either."""
        by_id = self._calls.get((choice, "id", call_id))
        by_index = None if call_id and index is None else self._calls.get((choice, "index", index))
        if by_id and by_id is by_index and name in ("", by_id.name):
            return by_id
        for call in filter(None, (by_id, by_index)):
            if not name or not call.name or call.arguments.run_out:
                return call
            if call.arguments.fragments:
                goes_on = call is by_id and index is None and arguments == call.arguments.text  # sent again
            else:
                goes_on = name == call.name and bool(arguments) if call_id or index is None else True
            if goes_on:
                return call
        return None


@cache
def _plain_text(field: str) -> PlainText:
    return _plain_delta(field, str, field)


@lru_cache(256)
def _plain_arguments(index: int) -> PlainText:
    literal: Any = Literal
    function = shape({"arguments": NOT_BLANK}, {"name": Literal[""]})
    unnamed: Json = {"id": Literal[""], "type": Literal["", "function"]}
    fragment = shape({"index": literal[index], "function": function}, unnamed, forbid_unknown_fields=True)
    return _plain_delta("tool_calls", _list_of_one(fragment), "tool_calls.only.function.arguments")


def _plain_delta(field: str, kind: Any, path_to_text: str) -> PlainText:
    empty: Json = dict.fromkeys(_TEXTS, Literal[""]) | dict.fromkeys(("tool_calls", "reasoning_details"), tuple[()])
    del empty[field]
    labels = {"role": str, "channel": str, "function_call": None}
    delta = shape({field: kind}, empty | labels, forbid_unknown_fields=True)
    silent: Json = dict.fromkeys(("logprobs", "usage", "error", "native_finish_reason"))
    choice = shape({"delta": delta}, {**silent, "finish_reason": Literal[""]})
    root: Json = {**dict.fromkeys(("usage", "error", "x_groq", "type")), "object": Literal["chat.completion.chunk"]}
    decoder = msgspec.json.Decoder(shape({"choices": _list_of_one(choice)}, root))
    return PlainText(decoder.decode, attrgetter(f"choices.only.delta.{path_to_text}"))


def _list_of_one(kind: Any) -> Any:
    return shape({"only": kind}, {}, array_like=True, forbid_unknown_fields=True)
