"""Cuts a response's body into frames, or finds that it is one JSON document."""

import re

from relay.core.errors import error_in
from relay.core.limits import FRAME_BYTES
from relay.wire import jsonx, sse
from relay.wire.codings import TooLarge

_SHORT = 8192  # a bare error is looked for only in this many bytes
_END_OF_BARE = re.compile(rb"\n(?:\r?\n|data:|event:)")


class BodySource:
    """The first bytes decide between SSE and JSON, since some providers send no Content-Type."""

    __slots__ = ("_framer", "_is_document", "_start", "is_stream")

    def __init__(self) -> None:
        self._framer = sse.Framer()
        self._start = bytearray()
        self._is_document = self.is_stream = False

    @property
    def buffered(self) -> int:
        return len(self._framer.pending) + len(self._start)

    def feed(self, data: bytes) -> list[bytes]:
        """Raises TooLarge."""
        if not self.is_stream and not (data := self._sniff(data)):
            return []
        frames = self._framer.feed(data)
        if pending := self._framer.pending:
            if len(pending) > FRAME_BYTES:
                raise TooLarge
            if len(pending) < _SHORT and _is_error(pending):  # no blank line may ever follow a bare error
                frames.append(self._framer.rest())
        return frames

    def last_frame(self) -> bytes | None:
        """One that lacks its blank line counts if it parses. A torn one is dropped."""
        frame = self._framer.rest()
        data = sse.fields(frame)[1]
        return frame if data is not None and (sse.is_done(data) or _read(data)) else None

    def document(self) -> bytes | None:
        body, self._start = bytes(self._start), bytearray()
        return body if self._is_document else None

    def discard(self) -> None:
        self._framer.pending.clear()
        self._start.clear()

    def _sniff(self, data: bytes) -> bytes:
        """Returns what is for the framer."""
        start = self._start
        if not start and data[:1] in (b"d", b"e"):
            self.is_stream = True
            return data
        start += data
        if not self._is_document and not sse.BOM.startswith(start):
            first = (data if len(start) > len(data) + 3 else start.removeprefix(sse.BOM)).lstrip()[:1]
            self._is_document = first in (b"{", b"[", b"<")
            self.is_stream = bool(first) and not self._is_document
        if self._is_document and len(start) - len(data) < _SHORT and (end := _END_OF_BARE.search(start, 0, _SHORT)):
            self.is_stream = _is_error(start[: end.start()]) and b'"output"' not in start[: end.start()]  # a response
            self._is_document = not self.is_stream
        if self.is_stream:
            self._start = bytearray()
            return bytes(start).removeprefix(sse.BOM)
        if len(start) > FRAME_BYTES:
            raise TooLarge
        return b""


def _is_error(data: bytearray) -> bool:
    is_closed = data.startswith((b"{", b"[")) and data.rstrip().endswith((b"}", b"]"))
    return is_closed and error_in(_read(bytes(data))) is not None


def _read(data: bytes) -> object:
    """An object or a list, if that is what it is."""
    try:
        value = jsonx.loads(data)
    except ValueError:
        return None
    return value if type(value) in (dict, list) else None
