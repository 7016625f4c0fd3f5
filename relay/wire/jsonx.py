"""JSON that is fast to look at, exact to rewrite, and safe to pick apart."""

import json
from collections import deque
from collections.abc import Iterable
from typing import Any, TypeAlias

import msgspec
import orjson

Json = dict[str, Any]
Verbatim: TypeAlias = msgspec.Raw  # noqa: UP040 - it is called too. JSON text that `dumps` writes as it is
REFUSED = (msgspec.MsgspecError, UnicodeError, RecursionError)  # by msgspec, which is stricter than Python's `json`

LARGE = 2**18  # below this, no shape of JSON takes much memory or time
_FREE_BYTES = 2**23
_MOST_MEMBERS = 4096
_DEEPEST_SPLIT = 6


class TooDense(ValueError):
    def __init__(self) -> None:
        super().__init__("it has too many small values for its size")


def loads(data: bytes | str) -> Any:
    """For looking only. Raises ValueError if Python's `json` cannot read it.

    Big integers come back rounded, and parts that would take many times their size in memory come back `Verbatim`.
    """
    if len(data) > LARGE and type(data) is bytes:
        return _Allowance(data).read(data, 0)
    return _parse(data)


def loads_exact(data: Any) -> Any:
    """For rewriting: `dumps` gives every number back as it was spelled."""
    try:
        return _EXACT.decode(data)
    except REFUSED:
        return _standard(data, _STANDARD_EXACT)


def strict_object(data: bytes) -> Json | None:
    """As `loads_exact`, or None for all but an object in strict JSON that takes a few times its size."""
    if len(data) > LARGE and _parsed_size(data) > 4 * len(data):
        return None
    try:
        value = _EXACT.decode(data)
    except REFUSED:
        return None
    return value if type(value) is dict and len(value) <= _MOST_MEMBERS else None


def loads_unrounded(data: bytes) -> Any:
    """As `loads`, for what will be written out again: integers of any size stay as they are."""
    return _standard(data, _STANDARD) if len(data) <= LARGE else loads(data)


def loads_object(data: bytes | str) -> Json:
    """The object in `data`, or an empty one."""
    try:
        return obj(loads(data))
    except ValueError:
        return {}


def is_json(data: str | bytes) -> bool:
    """Strictly so: without NaN or lone surrogates."""
    return are_all_json((data,))


def are_all_json(texts: Iterable[str | bytes]) -> bool:
    try:
        deque(map(_CHECK.decode, texts), 0)
    except REFUSED:
        return False
    return True


def members(data: bytes) -> dict[str, Verbatim]:
    """An object's members, unparsed. Raises ValueError, or TypeError if `data` is other JSON."""
    try:
        return strict_members(data)
    except REFUSED:
        value = _standard(data, _STANDARD_EXACT)
    if type(value) is not dict:
        raise TypeError
    return {key: Verbatim(dumps(member)) for key, member in value.items()}


def strict_members(data: bytes) -> dict[str, Verbatim]:
    """The same, but it raises one of `REFUSED` for what only Python's `json` reads."""
    try:
        return _split_object(data)
    except msgspec.ValidationError as error:
        raise (TooDense() if len(data) > LARGE and "too many" in str(error) else TypeError()) from None


def keys(data: bytes) -> list[str]:
    """Those of an object that `members` has read, with any repeats."""
    found: list[str] = []
    try:
        _split_object_noting_keys(data, found)
    except REFUSED:
        return [key for key, _ in _standard(data, _STANDARD_PAIRS)]
    return found


def elements(data: Verbatim) -> list[Verbatim]:
    """A list's elements, unparsed. Any other JSON has none."""
    try:
        return _ELEMENTS.decode(data)
    except msgspec.ValidationError:
        return []
    except REFUSED:
        value = _standard(data, _STANDARD_EXACT)
    return [Verbatim(dumps(each)) for each in value] if type(value) is list else []


def dumps(value: Any) -> bytes:
    try:
        return _encode(value)
    except REFUSED:  # a lone surrogate, or deep nesting
        return _dumps_anything(value)


def dumps_prose(value: Any) -> bytes:
    """The same in half the time, for what is mostly long strings. A short result would take 4 KB."""
    try:
        return orjson.dumps(value, default=_as_fragment)
    except orjson.JSONEncodeError:  # also for an integer of more than 64 bits
        return dumps(value)


def obj(value: Any) -> Json:
    return value if type(value) is dict else {}


def objects(value: Any) -> list[Json]:
    return [each for each in value if type(each) is dict] if type(value) is list else []


def string(value: Any) -> str:
    return value if type(value) is str else ""


def integer(value: Any) -> int | None:
    return value if type(value) is int else None


def as_text(value: Any) -> str:
    """A string as it is, and any other value as JSON."""
    return value if type(value) is str else dumps(value).decode()


def key_of(value: Any) -> Any:
    """An index or an id from outside, made safe to look up."""
    return value if type(value) in (int, str) else None


def _as_fragment(verbatim: Verbatim) -> orjson.Fragment:
    return orjson.Fragment(bytes(verbatim))


def _parse(data: bytes | str) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:  # orjson also refuses NaN, a BOM and lone surrogates
        return _standard(data, _STANDARD)


def _standard(data: Any, decoder: json.JSONDecoder) -> Any:
    if not isinstance(data, str):
        data = bytes(data)
        if len(data) > LARGE and _parsed_size(data) > 7 * len(data) + _FREE_BYTES:
            raise TooDense
        data = data.decode("utf-8-sig", "surrogatepass")
    try:
        return decoder.decode(data)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _parsed_size(data: bytes) -> int:
    return 200 * data.count(b"{") + 80 * data.count(b"[") + 50 * data.count(b",")


class _Allowance:
    """Parses the smallest parts first, for as long as the memory that it allows itself lasts."""

    def __init__(self, data: bytes) -> None:
        self._left = 3 * len(data) + _FREE_BYTES

    def read(self, data: bytes, depth: int) -> Any:
        size = _parsed_size(data) if data.lstrip()[:1] in b"{[" else 0
        if size <= self._left:
            self._left -= size
            return _parse(data)
        try:
            is_list = data.lstrip()[:1] == b"["
            listed = filter(len, msgspec.structs.astuple(_FEW.decode(data))) if is_list else ()
            parts: dict[Any, Any] = dict(enumerate(listed)) if is_list else _split_object(data)
        except REFUSED:
            parts = {}
        if not parts or depth == _DEEPEST_SPLIT:
            return Verbatim(data) if depth else _standard(data, _STANDARD)
        self._left -= 200 * len(parts)
        for key in sorted(parts, key=lambda key: len(parts[key])) if self._left > 0 else ():
            parts[key] = self.read(bytes(parts[key]), depth + 1)
        return list(parts.values()) if is_list else parts


_Key: Any = type("Key", (str,), {})  # a type of our own, so that msgspec shows each key to a hook


def _split_object(data: bytes) -> dict[str, Verbatim]:
    return _MEMBERS.decode(data) if len(data) <= LARGE else _split_object_noting_keys(data, [])


def _split_object_noting_keys(data: bytes, noted: list[str]) -> dict[str, Verbatim]:
    def counted(_: type, key: str) -> Any:
        noted.append(key)
        if len(noted) > _MOST_MEMBERS:
            raise ValueError("too many members")
        return _Key(key)

    found = msgspec.json.decode(data, type=dict[_Key, Verbatim], dec_hook=counted)
    return {str(key): member for key, member in found.items()}


def _dumps_anything(root: Any) -> bytes:
    """Iterative, so that whatever could be read can be written."""
    out: list[bytes] = []
    stack = [root]
    while stack:
        value = stack.pop()
        if type(value) in (bytes, Verbatim):
            out.append(value)
        elif type(value) is dict and value:
            stack.append(b"}")
            for key, member in reversed(value.items()):
                stack += (member, b":", key, b",")
            stack[-1] = b"{"
        elif type(value) is list and value:
            stack.append(b"]")
            for member in reversed(value):
                stack += (member, b",")
            stack[-1] = b"["
        else:
            out.append(json.dumps(value).encode())
    return b"".join(out)


_encode = msgspec.json.Encoder().encode
_CHECK = msgspec.json.Decoder(Verbatim)
_EXACT = msgspec.json.Decoder(float_hook=Verbatim)
_MEMBERS = msgspec.json.Decoder(dict[str, Verbatim])
_ELEMENTS = msgspec.json.Decoder(list[Verbatim])
_FEW = msgspec.json.Decoder(  # a list that is refused as soon as it turns out to be long
    msgspec.defstruct(
        "Few", [(f"at{n}", Verbatim, Verbatim()) for n in range(256)], array_like=True, forbid_unknown_fields=True
    )
)
_STANDARD = json.JSONDecoder()
_STANDARD_PAIRS = json.JSONDecoder(object_pairs_hook=list)
_STANDARD_EXACT = json.JSONDecoder(
    parse_float=Verbatim, parse_constant=Verbatim, parse_int=lambda text: Verbatim(text) if text == "-0" else int(text)
)
