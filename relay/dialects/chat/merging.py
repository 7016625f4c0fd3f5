"""Adds up Chat deltas as a client does: strings grow, and lists gain entries."""

from collections.abc import Iterable
from typing import Any

from relay.wire.jsonx import Json, obj

_NAMES = frozenset({"role", "id", "type", "name", "format", "channel"})  # repeated in chunks, not continued
_GROWING = ("text", "thinking", "reasoning.text", "reasoning.summary")
_DEEPEST = 8


class _Text(list[str]):
    """A string that is still growing."""


def merged(deltas: Iterable[Json]) -> Json:
    total: Json = {}
    for delta in deltas:
        _merge(total, delta, 0)
    return _joined(total, 0)  # type: ignore[no-any-return]


def _merge(into: Json, delta: Json, depth: int) -> None:
    for key, value in delta.items():
        old = into.get(key)
        if key == "content" and value and old and (type(value) is list) != (type(old) is list):
            into[key] = old = _as_parts(old)  # text beside typed parts becomes a part too
            value = _as_parts(value)
        if depth >= _DEEPEST:
            into[key] = value
        elif type(value) is str and key not in _NAMES:
            into[key] = old = old if type(old) is _Text else _Text()
            old += [value] if value else []
        elif type(value) is dict:
            into[key] = old = obj(old)
            _merge(old, value, depth + 1)
        elif type(value) is list:
            into[key] = old = old if type(old) is list else []
            _extend(old, value, key, depth + 2)
        elif not old:
            into[key] = value


def _extend(into: list[Any], entries: list[Any], key: str, depth: int) -> None:
    for entry in entries:
        last, fields = obj(into[-1]) if into else {}, obj(entry)
        if key == "executed_tools" and last and last.get("arguments") == fields.get("arguments"):
            into[-1] = entry  # sent again with its result
        elif fields.get("type") in _GROWING:
            if (last.get("type"), last.get("index")) != (fields["type"], fields.get("index")):
                into.append({})
            _merge(into[-1], fields, depth)
        else:
            into.append(entry)


def _as_parts(content: Any) -> Any:
    return content if type(content) is list else [{"type": "text", "text": content}]


def _joined(value: Any, depth: int) -> Any:
    if type(value) is _Text:
        return "".join(value)
    if type(value) is dict and depth <= _DEEPEST + 2:
        return {key: _joined(member, depth + 1) for key, member in value.items()}
    return [_joined(member, depth + 1) for member in value] if type(value) is list and depth <= _DEEPEST else value
