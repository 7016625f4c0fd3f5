"""Chat chunks to a completion, and back."""

from collections.abc import Iterable
from typing import Any

from relay.core.dialect import Split
from relay.dialects.chat.reader import HEAD, ChatReader
from relay.dialects.shared import key_of
from relay.wire import sse
from relay.wire.jsonx import Json, obj, objects, string

_NAMES = frozenset({"role", "id", "type", "name", "format", "channel"})  # repeated in chunks, not continued
_PADDING = ("obfuscation", "p")


class _Text(list[str]):
    """A string that is still growing."""


def fold(frames: Iterable[bytes], *, legacy: bool) -> Json:
    document: Json = {}
    previous: Json = {}
    choices: dict[Any, _Choice] = {}
    reader = ChatReader()
    for frame in frames:
        event = sse.event_in(frame, exact=True)
        if not ("choices" in event or "usage" in event):
            continue
        if b"_call" in frame:
            reader.read(event)  # it tells the calls apart
        calls, parts = iter(reader.touched), objects(event.pop("choices", None))
        for key in _PADDING:
            event.pop(key, None)
        if event != previous:
            _keep_latest(document, previous := event)
        for choice in parts:
            index = key_of(choice.get("index")) or 0
            (choices.get(index) or choices.setdefault(index, _Choice(index))).add(choice, calls, legacy)
    if not document.get("usage") and (usage := obj(document.get("x_groq")).get("usage")):
        document["usage"] = usage
    ordered = sorted(choices.values(), key=lambda choice: choice.index if type(choice.index) is int else 0)
    kind = "text_completion" if legacy else "chat.completion"
    return {**document, "object": kind, "choices": [choice.finished(legacy) for choice in ordered]}


class _Choice:
    def __init__(self, index: Any) -> None:
        self.index = index
        self._fields: Json = {"finish_reason": None, "logprobs": None}
        self._message: Json = {"role": "assistant", "content": None}
        self._calls: dict[Any, Json] = {}

    def add(self, choice: Json, calls: Any, legacy: bool) -> None:
        _keep_latest(self._fields, choice, ("index", "delta", "message", "text", "logprobs"))
        if logprobs := choice.get("logprobs"):
            _merge(self._fields, {"logprobs": logprobs})
        for key, value in ({"content": choice.get("text")} if legacy else obj(choice.get("delta"))).items():
            if type(value) is str and value and type(text := self._message.get(key)) is _Text:
                text.append(value)
            elif key == "tool_calls":
                for part in objects(value):
                    if call := next(calls, None):
                        part.pop("index", None)
                        _merge(self._calls.setdefault(call, {}), part)
            elif key == "function_call" and value:
                if next(calls, None):
                    _merge(self._message, {key: value})
            elif key not in ("token_id", "index"):
                _merge(self._message, {key: value})

    def finished(self, legacy: bool) -> Json:
        message = _joined(self._message)
        if legacy:
            return {"index": self.index, "text": message["content"] or "", **_joined(self._fields)}
        if self._calls:
            message["content"] = message["content"] or None
            message["tool_calls"] = [_joined(call) for call in self._calls.values()]
            for call in message["tool_calls"]:
                call["type"] = call.get("type") or ("custom" if call.get("custom") else "function")
                function = obj(call.get("function"))
                function["arguments"] = function.get("arguments") or ""
        return {"index": self.index, "message": message, **_joined(self._fields)}


def _keep_latest(into: Json, fields: Json, but: Iterable[str] = ()) -> None:
    for key, value in fields.items():
        if key in but or (key in into and not value) or (key in HEAD and into.get(key)):
            continue
        into[key] = obj(into.get(key)) | value if type(value) is dict else value


def _merge(into: Json, delta: Json) -> None:
    for key, value in delta.items():
        old = into.get(key)
        if key == "content" and value and old and (type(value) is list) != (type(old) is list):
            into[key] = old = _as_parts(old)  # text beside typed parts becomes a part too
            value = _as_parts(value)
        if type(value) is str and key not in _NAMES:
            if type(old) is _Text:
                old += [value] if value else []
            elif value or not old:
                into[key] = _Text([value] if value else [])
        elif type(value) is dict:
            into[key] = old = obj(old)
            _merge(old, value)
        elif type(value) is list and (value or not old):
            into[key] = old = old if type(old) is list else []
            _extend(old, value, key)
        elif not old and (value is not None or key not in into):
            into[key] = value


def _extend(into: list[Any], entries: list[Any], key: str) -> None:
    for entry in entries:
        if key == "executed_tools" and into and obj(into[-1]).get("arguments") == obj(entry).get("arguments"):
            into[-1] = entry  # sent again with its result
        elif into and _continues(obj(into[-1]), obj(entry)):
            _merge(into[-1], entry)
        elif type(entry) is dict and _continues(entry, entry):
            into.append({})
            _merge(into[-1], entry)
        else:
            into.append(entry)


def _continues(last: Json, entry: Json) -> bool:
    grows = entry.get("type") in ("text", "thinking", "reasoning.text", "reasoning.summary")
    return grows and (last.get("type"), last.get("index")) == (entry.get("type"), entry.get("index"))


def _as_parts(content: Any) -> Any:
    return content if type(content) is list else [{"type": "text", "text": content}]


def _joined(value: Any) -> Any:
    if type(value) is _Text:
        return "".join(value)
    if type(value) is dict:
        return {key: _joined(member) for key, member in value.items()}
    return [_joined(member) for member in value] if type(value) is list else value


def unfold(document: Json, *, legacy: bool, usage_frame: bool, split: Split) -> list[bytes]:
    head = {key: value for key, value in document.items() if key not in ("choices", "usage")}
    head["object"] = "text_completion" if legacy else "chat.completion.chunk"
    chunks: list[Json] = []
    for index, choice in enumerate(objects(document.get("choices"))):
        if legacy:
            bodies: list[Json] = [{"text": text} for text in (*split(string(choice.get("text"))), "")]
        else:
            bodies = [{"delta": delta} for delta in (*_deltas(obj(choice.get("message")), split), {})]
        parts = [{"index": index, **body, "logprobs": None, "finish_reason": None} for body in bodies]
        parts[-1] |= {key: value for key, value in choice.items() if key not in ("index", "message", "text", "delta")}
        chunks += [{**head, "choices": [part]} for part in parts]
    if usage_frame and document.get("usage"):
        chunks.append({**head, "choices": [], "usage": document["usage"]})
    return [*map(sse.encode, chunks), sse.DONE]


def _deltas(message: Json, split: Split) -> Iterable[Json]:
    content = message.get("content")
    yield {"role": message.get("role") or "assistant", "content": "" if type(content) is str else None}
    others = {key: value for key, value in message.items() if value and key not in ("role", "content", "tool_calls")}
    if others:
        yield others
    for text in split(content) if type(content) is str else [content] if content else []:
        yield {"content": text}
    for index, call in enumerate(objects(message.get("tool_calls"))):
        function = obj(call.get("function"))
        arguments = string(function.get("arguments"))
        opened = {**call, "function": {**function, "arguments": ""}} if arguments else call
        yield {"tool_calls": [{**opened, "index": index}]}
        for text in split(arguments):
            yield {"tool_calls": [{"index": index, "function": {"arguments": text}}]}
