"""A request's JSON, read one member at a time. What is not looked at is never parsed, and keeps its bytes."""

import codecs
from collections.abc import Iterable
from functools import cache
from typing import Any, TypeVar

import msgspec

from relay.wire import big_json, jsonx
from relay.wire.jsonx import LARGE, REFUSED, Json, Verbatim

REMOVED: Any = object()

Shape = TypeVar("Shape", bound=msgspec.Struct)

_decode = msgspec.json.Decoder().decode
_IN_SLICES_ABOVE = 4 * LARGE
_BYTES_PER_CONTAINER, _BYTES_PER_VALUE = 10, 5  # any denser, and even the shapes would take eight times the size


class RawBody:
    __slots__ = ("data", "members")

    def __init__(self, data: bytes) -> None:
        """Raises ValueError if `data` is not readable JSON, and TypeError if it is not an object."""
        if not data.isascii():
            _require_utf8(data)
        if len(data) > _IN_SLICES_ABOVE and big_json.has_more(data, b"{[", len(data) // _BYTES_PER_CONTAINER):
            raise jsonx.TooDense
        self.data = data
        self.members = big_json.members(data) if len(data) > _IN_SLICES_ABOVE else jsonx.members(data)

    def get(self, key: str) -> Any:
        """For looking only."""
        if key not in self.members:
            return None
        member = self.members[key]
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
        member = self.members.get(key)
        return None if member is None else jsonx.loads_exact(member)

    def first_byte(self, key: str) -> bytes:
        """It tells a member's type, with nothing parsed."""
        return bytes(memoryview(self.members.get(key, b""))[:1])

    def has_any(self, keys: frozenset[str]) -> bool:
        """Whether one of these members is there, and not null."""
        return not keys.isdisjoint(self.members) and any(self.get(key) is not None for key in keys)

    def repeats_a_key(self) -> bool:
        """Servers differ in which of two they read, and some ignore case."""
        lost_nothing = len(self.data) <= LARGE and jsonx.dumps(self.members) == self.data  # as SDKs write it
        keys = self.members if lost_nothing else jsonx.keys(self.data)
        return len(set(map(str.casefold, keys))) < len(keys)

    def elements(self, key: str) -> list[Verbatim]:
        return [element for batch in self._batches(key) for element in big_json.elements(batch)]

    def parsed_elements(self, key: str) -> Iterable[Any]:
        if len(self.members.get(key, b"")) > _IN_SLICES_ABOVE:
            return (jsonx.loads_exact(each) for batch in self._batches(key) for each in big_json.elements(batch))
        return value if type(value := self.exact(key)) is list else ()

    def shaped(self, key: str, shape: type[Shape]) -> list[Shape]:
        """A list's elements, with only the fields that `shape` names. One that does not fit is blank."""
        member = self.members.get(key)
        if member is None:
            return []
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
        if not self.members or not self.members.keys().isdisjoint(additions):
            return self.edited(additions)
        parts = (memoryview(self.data)[: self.data.rindex(b"}")], b",", jsonx.dumps(additions)[1:])
        return big_json.joined(parts) if len(self.data) > _IN_SLICES_ABOVE else b"".join(parts)

    def _batches(self, key: str) -> Iterable[Verbatim]:
        if key not in self.members:
            return ()
        member = self.members[key]
        return big_json.batches(member) if len(member) > _IN_SLICES_ABOVE else (member,)


def _looked_at(member: Verbatim) -> Any:
    try:
        return jsonx.loads(bytes(member))
    except ValueError:  # too dense, or too deep
        return member


@cache
def _decoder(shape: Any, listed: bool) -> Any:
    return msgspec.json.Decoder(list[shape] if listed else shape)


def _shaped(listed: Verbatim, shape: type[Shape]) -> list[Shape]:
    if len(listed) <= _IN_SLICES_ABOVE:
        try:
            return _decoder(shape, True).decode(listed)  # type: ignore[no-any-return]
        except REFUSED:
            pass
    return [_fitted(element, shape) for element in big_json.elements(listed)]


def _fitted(element: Verbatim, shape: type[Shape]) -> Shape:
    try:
        try:
            return _decoder(shape, False).decode(element)  # type: ignore[no-any-return]
        except REFUSED:
            return msgspec.convert(jsonx.loads(bytes(element)), shape)
    except (*REFUSED, ValueError):
        return shape()


def _require_utf8(data: bytes) -> None:
    """msgspec does not check what it skips."""
    decoder, view = codecs.getincrementaldecoder("utf-8")("surrogatepass"), memoryview(data)
    for at in range(0, len(data), 2**14):
        decoder.decode(view[at : at + 2**14])
