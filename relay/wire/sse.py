"""Server-sent events, over bytes. A frame is its original bytes, closing blank line included."""

import re
from itertools import repeat
from operator import add
from typing import Any

from relay.wire import jsonx

BOM = b"\xef\xbb\xbf"
BARE = b"\n"  # no real event can have this name
DONE = b"data: [DONE]\n\n"
COMMENT = b": keep-alive\n"  # no blank line after it: that crashes some older SDKs

# "\n\r" waits for one more byte, which may be the LF of a CRLF. So where reads fall changes nothing.
_BLANK_LINE = re.compile(rb"\n\n|\n\r\n|\n\r(?=[^\n])|\r\r")
_OPENS_JSON = re.compile(rb"\s*+(?:\{|\[\s*+(?:\{|$))")  # an object, or a list of them


class Framer:
    """Cuts reads into whole frames, in linear time however small the reads are."""

    __slots__ = ("pending",)

    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        pending = self.pending
        overlap = 0
        if pending:
            overlap = min(2, len(pending))
            data = bytes(pending[-2:]) + data
        frames = []
        start = 0
        if data.find(b"\r") >= 0:
            for blank in _BLANK_LINE.finditer(data):
                frames.append(data[start : blank.end()])
                start = blank.end()
        else:
            *whole, rest = data.split(b"\n\n")
            frames = [*map(add, whole, repeat(b"\n\n"))]
            start = len(data) - len(rest)
        if overlap:
            del pending[-overlap:]
            if frames:
                frames[0] = b"".join((pending, frames[0]))
                pending.clear()
        if start < len(data):
            pending += data[start:]
        return frames

    def rest(self) -> bytes:
        """What was left when the body ended, closed as a frame."""
        rest = bytes(self.pending).rstrip(b"\r\n")
        self.pending.clear()
        return rest + b"\n\n" if rest else b""


def fields(frame: bytes) -> tuple[bytes, bytes | None]:
    """The event name and the data; None for a frame without any.

    Providers also report errors in two ways outside the standard. A field called `error` comes back under that
    name, and a JSON object between frames under the name `BARE`.
    """
    lines = frame.splitlines()
    count = len(lines)
    if count == 2 and lines[0][:6] == b"data: ":
        return b"", lines[0][6:]
    if count == 3 and lines[0][:7] == b"event: " and lines[1][:6] == b"data: ":
        return lines[0][7:], lines[1][6:]
    name, data, stray = b"", [], list[bytes]()
    for line in lines:
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            data.append(value)
        elif field == b"event":
            name = value
        elif field == b"error":
            return b"error", value
        elif field and (stray or _OPENS_JSON.match(line)):
            stray.append(line)
    if stray:
        return BARE, b"\n".join(stray)
    return name, b"\n".join(data) if data else None


def is_done(data: bytes | None) -> bool:
    return data is not None and data[:1] != b"{" and data.strip() == b"[DONE]"


def encode(event: Any, name: str = "") -> bytes:
    data = b"data: %b\n\n" % jsonx.dumps(event)
    return b"event: %b\n%b" % (name.encode(), data) if name and name.isprintable() else data
