"""JSON of many megabytes, handled a slice at a time.

One call into a JSON library holds Python's lock to its end, and no other stream moves until then, even if the call is
in a thread.
"""

import io
import re
from collections.abc import Iterable, Iterator
from typing import Any

from relay.wire import jsonx
from relay.wire.jsonx import LARGE, REFUSED, Json, Verbatim

_BATCH_BYTES = 2**16
_BATCH_ELEMENTS = 64
_BETWEEN_OBJECTS = re.compile(rb"\}\s*+(,)\s*+\{")
_KEY = re.compile(rb'(?:\xef\xbb\xbf)?\s*+[{,]\s*+("(?:[^"\\]|\\.)*+")\s*+:\s*+')
_SEPARATOR = re.compile(rb"\s*+[\[,]\s*+")
_RUN, _SAMPLED_RUN = re.compile(rb"(?<![\]}])[\]}]{1000}"), re.compile(rb"[\]}]" * 8)
_STAND_INS = {b"\\ud": b"\\u0", b"\\uD": b"\\u0", b"NaN": b"0.0", b"Infinity": b"11111111"}


def slices(data: bytes | memoryview | Verbatim) -> Iterator[memoryview]:
    view = memoryview(data)
    return (view[at : at + LARGE] for at in range(0, len(view), LARGE))


def joined(parts: Iterable[bytes | memoryview | Verbatim]) -> bytes:
    out = io.BytesIO()
    for part in parts:
        for piece in slices(part):
            out.write(piece)
    return out.getvalue()


def has_more(data: bytes | Verbatim, marks: bytes, most: int) -> bool:
    """Whether these bytes stand more than `most` times outside the strings."""

    def count(texts: Iterable[bytes]) -> int:
        return sum(len(text) - len(text.translate(None, marks)) for text in texts)

    return count(map(bytes, slices(data))) > most and count(_outside_strings(data)) > most


def is_too_deep(data: bytes) -> bool:
    """Whether a thousand levels close in a row. A parser goes as deep as its stack lets it, which differs by machine.

    Any such run shows in a sample of the bytes, so most texts need no closer look.
    """
    return bool(_SAMPLED_RUN.search(data[::125])) and any(map(_RUN.search, _outside_strings(data)))


def members(data: bytes) -> dict[str, Verbatim]:
    """As `jsonx.members`, which would parse all of a history for the sake of one half of a surrogate pair."""
    try:
        return jsonx.strict_members(data)
    except REFUSED:
        return _lenient_members(data) or jsonx.members(data)


def batches(listed: Verbatim) -> Iterator[Verbatim]:
    """A list as shorter lists. A guess at where an element ends is right if what comes before it is a whole list."""
    view, start, size = memoryview(listed), 1, _BATCH_BYTES
    if bytes(view[:1]) != b"[":
        return
    while start + size < len(view):
        found = _BETWEEN_OBJECTS.search(view, start + size, start + size + LARGE)
        if found is None:
            size += LARGE
        elif _is_readable(batch := joined((b"[", view[start : found.start(1)], b"]"))):
            yield Verbatim(batch)
            start, size = found.end(1), _BATCH_BYTES
        else:
            size = (found.end() - start) * 9 // 8  # so that wrong guesses cost no more than a few readings in all
    yield Verbatim(joined((b"[", view[start:]))) if start > 1 else listed


def elements(listed: Verbatim) -> list[Verbatim]:
    """As `jsonx.elements`, which may refuse to parse a large list that only Python's `json` reads."""
    if len(listed) <= LARGE or jsonx.is_json(data := bytes(listed)):
        return jsonx.elements(listed)
    found, at = [], 0
    for element in jsonx.elements(Verbatim(_with_stand_ins(data))):
        separator = _SEPARATOR.match(data, at)
        assert separator is not None
        at = separator.end() + len(element)
        found.append(Verbatim(data[separator.end() : at]))
    return found


def dumps(document: Json) -> bytes:
    return joined(_written(document)) if document else b"{}"


def _outside_strings(data: bytes | Verbatim) -> Iterator[bytes]:
    quotes, escape = 0, b""
    for piece in slices(data):
        text = (escape + piece).replace(b"\\\\", b"").replace(b'\\"', b"")
        parts, escape = text.split(b'"'), b"\\" if text.endswith(b"\\") else b""
        yield b"".join(parts[quotes % 2 :: 2])
        quotes += len(parts) - 1


def _written(document: Json) -> Iterator[bytes | Verbatim]:
    for number, (key, value) in enumerate(document.items()):
        yield (b"," if number else b"{") + jsonx.dumps(key) + b":"
        if type(value) is list and value:
            yield from _written_list(value)
        else:
            yield value if type(value) is Verbatim else jsonx.dumps(value)
    yield b"}"


def _written_list(elements: list[Any]) -> Iterator[Any]:
    for at in range(0, len(elements), _BATCH_ELEMENTS):
        yield b"," if at else b"["
        yield memoryview(jsonx.dumps(elements[at : at + _BATCH_ELEMENTS]))[1:-1]
    yield b"]"


def _is_readable(data: bytes) -> bool:
    return jsonx.is_json(data) or (any(odd in data for odd in _STAND_INS) and jsonx.is_json(_with_stand_ins(data)))


def _with_stand_ins(data: bytes) -> bytes:
    """What only Python's `json` reads is replaced by text of the same length, so everything keeps its place."""
    copy = io.BytesIO()
    for at in range(0, len(data), LARGE):
        copy.seek(at)
        piece = copy.read(8)  # the last slice reached this far, and may have changed it
        piece += data[at + len(piece) : at + LARGE + 8]
        for odd, stand_in in _STAND_INS.items():
            piece = piece.replace(odd, stand_in)
        copy.seek(at)
        copy.write(b"   " + piece[3:] if not at and piece.startswith(b"\xef\xbb\xbf") else piece)
    return copy.getvalue()


def _lenient_members(data: bytes) -> dict[str, Verbatim]:
    """Empty if it cannot tell."""
    stand_in, found, at = _with_stand_ins(data), dict[str, Verbatim](), 0
    try:
        sizes = [*map(len, jsonx.strict_members(stand_in).values())]
    except REFUSED:
        return {}
    if len(sizes) != len(jsonx.keys(stand_in)):
        return {}
    for size in sizes:
        key = _KEY.match(data, at)
        assert key is not None
        at = key.end() + size
        found[jsonx.loads(key[1])] = Verbatim(memoryview(data)[key.end() : at])
    return found
