"""A request's JSON, read one member at a time. What is not looked at is never parsed, and keeps its bytes."""

import codecs
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import chain
from types import GenericAlias
from typing import Any

import msgspec

from relay.wire import big_json, jsonx
from relay.wire.jsonx import LARGE, REFUSED, Json, Verbatim

REMOVED: Any = object()

_decode = msgspec.json.Decoder().decode
_IN_SLICES_ABOVE = 4 * LARGE
_BYTES_PER_CONTAINER, _BYTES_PER_VALUE = 10, 5  # any denser, and even the shapes would take eight times the size


class RawBody:
    __slots__ = ("_members", "_parsed", "data")

    def __init__(self, data: bytes, *, wants_all: bool = False) -> None:
        """Raises ValueError if `data` is not readable JSON, and TypeError if it is not an object.

        With `wants_all`, as for a translation, one of moderate size is parsed at once instead of being scanned first.
        """
        self.data = data
        self._parsed = jsonx.strict_object(data) if wants_all and len(data) <= _IN_SLICES_ABOVE else None
        self._members = _split(data) if self._parsed is None else None

    @property
    def members(self) -> dict[str, Verbatim]:
        if self._members is None:
            self._members = _split(self.data)
        return self._members

    @property
    def by_name(self) -> Json:
        """For its keys alone."""
        return self.members if self._parsed is None else self._parsed

    def get(self, key: str) -> Any:
        """For looking only."""
        if (member := self.by_name.get(key)) is None:
            return None
        if self._parsed is not None:
            if type(member) is str:
                return member
            member = jsonx.dumps(member)  # its fractions are still text
        try:
            return _decode(member) if len(member) < LARGE else _looked_at(member)
        except REFUSED:
            return _looked_at(member)

    def require_sparse(self, keys: Iterable[str]) -> None:
        """Raises TooDense, if these lists could not be taken apart cheaply."""
        for member in filter(None, map(self.members.get, keys)) if len(self.data) > _IN_SLICES_ABOVE else ():
            if big_json.has_more(member, b"{[,", len(self.data) // _BYTES_PER_VALUE):
                raise jsonx.TooDense

    def exact(self, key: str) -> Any:
        member = self.by_name.get(key)
        return member if member is None or self._parsed is not None else jsonx.loads_exact(member)

    def first_byte(self, key: str) -> bytes:
        """It tells a member's type, with nothing parsed."""
        if self._parsed is None or key not in self._parsed:
            return bytes(memoryview(self.by_name.get(key, b""))[:1])
        return b"[" if type(self._parsed[key]) is list else jsonx.dumps(self._parsed[key])[:1]

    def has_any(self, keys: frozenset[str]) -> bool:
        """Whether one of these members is there, and not null."""
        return not keys.isdisjoint(self.by_name) and any(self.get(key) is not None for key in keys)

    def repeats_a_key(self) -> bool:
        """Servers differ in which of two they read, and some ignore case."""
        lost_nothing = len(self.data) <= LARGE and jsonx.dumps(self.members) == self.data  # as SDKs write it
        if lost_nothing and (joined := "".join(self.members)).casefold() == joined:
            return False
        keys = jsonx.keys(self.data)
        return len(set(map(str.casefold, keys))) < len(keys)

    def elements(self, key: str) -> list[Verbatim]:
        return [element for batch in self._batches(key) for element in big_json.elements(batch)]

    def parsed_elements(self, key: str) -> Iterable[Any]:
        if self._parsed is None and len(self.members.get(key, b"")) > _IN_SLICES_ABOVE:
            return map(jsonx.loads_exact, chain.from_iterable(map(big_json.elements, self._batches(key))))
        return value if type(value := self.exact(key)) is list else ()

    def shaped(self, key: str, shape: Any) -> list[Any]:
        """A list's elements, with only the fields that `shape` names. One that does not fit is blank."""
        if key not in self.by_name:
            return []
        if self._parsed is not None:
            with suppress(*REFUSED):
                return msgspec.convert(self._parsed[key], _decoder(shape, True).type)  # type: ignore[no-any-return]
        member = self.members[key]
        if len(member) <= _IN_SLICES_ABOVE:
            return _shaped(member, shape)
        return [element for batch in big_json.batches(member) for element in _shaped(batch, shape)]

    def edited(self, changes: Json) -> bytes:
        """With these members replaced, added or `REMOVED`, in their old order."""
        edited = {key: value for key, value in (self.members | changes).items() if value is not REMOVED}
        size = len(self.data) + sum([len(value) for value in changes.values() if type(value) is Verbatim])
        return big_json.dumps(edited) if size > _IN_SLICES_ABOVE else jsonx.dumps(edited)

    def plus(self, additions: Json) -> bytes:
        """The same as `edited`, but quicker if the members are all new."""
        if not self.by_name or not self.by_name.keys().isdisjoint(additions):
            return self.edited(additions)
        parts = (memoryview(self.data)[: self.data.rindex(b"}")], b",", jsonx.dumps(additions)[1:])
        return big_json.joined(parts) if len(self.data) > _IN_SLICES_ABOVE else b"".join(parts)

    def _batches(self, key: str) -> Iterable[Verbatim]:
        if key not in self.members:
            return ()
        member = self.members[key]
        return big_json.batches(member) if len(member) > _IN_SLICES_ABOVE else (member,)


def _split(data: bytes) -> dict[str, Verbatim]:
    if not data.isascii():
        _require_utf8(data)
    if len(data) <= _IN_SLICES_ABOVE:
        return jsonx.members(data)
    if big_json.has_more(data, b"{[", len(data) // _BYTES_PER_CONTAINER):
        raise jsonx.TooDense
    return big_json.members(data)


def _looked_at(member: Any) -> Any:
    try:
        return jsonx.loads(bytes(member))
    except ValueError:  # too dense, or too deep
        return Verbatim(member)


@cache
def _decoder(shape: Any, listed: bool) -> Any:
    return msgspec.json.Decoder(GenericAlias(list, shape) if listed else shape)


def _shaped(listed: Verbatim, shape: Any) -> list[Any]:
    if len(listed) <= _IN_SLICES_ABOVE:
        try:
            return _decoder(shape, True).decode(listed)  # type: ignore[no-any-return]
        except REFUSED:
            pass
    return [_fitted(element, shape) for element in big_json.elements(listed)]


def _fitted(element: Verbatim, shape: Any) -> Any:
    try:
        try:
            return _decoder(shape, False).decode(element)
        except REFUSED:
            return msgspec.convert(jsonx.loads(bytes(element)), shape)
    except (*REFUSED, ValueError):
        return shape()


def _require_utf8(data: bytes) -> None:
    """msgspec does not check what it skips."""
    decoder, view = codecs.getincrementaldecoder("utf-8")("surrogatepass"), memoryview(data)
    for at in range(0, len(data), 2**14):
        decoder.decode(view[at : at + 2**14])
