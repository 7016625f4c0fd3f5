"""Cuts a client's large WebSocket frames into fragments, on their way to the parser.

The parser would gather a whole frame, copy it twice while all streams wait, and keep it until the next one came.
"""

import struct

_FRAGMENT = 2**16  # a multiple of the mask's four bytes, so that each fragment can use the same mask
_FINAL, _MASKED, _LONG = 0x80, 0x80, 127


class Fragmenter:
    def __init__(self, largest: int) -> None:
        """A frame over `largest` is left as it is, for the parser to refuse at once."""
        self._largest = largest
        self._head = b""  # the start of a frame's head, whose rest has not come
        self._passing = 0  # bytes of the frame or fragment that has begun
        self._uncut = 0  # bytes of a large frame after those
        self._kind = self._final = 0
        self._mask = b""

    def feed(self, data: bytes) -> bytes:
        data, self._head = self._head + data, b""
        out, at = list[bytes](), 0
        while at < len(data):
            if self._passing:
                out.append(data[at : at + self._passing])
                at, self._passing = at + len(out[-1]), self._passing - len(out[-1])
            elif self._uncut:
                out.append(self._next_fragment())
            elif len(head := data[at : at + 14]) < 2 or len(head) < (size := _head_size(head[1])):
                self._head = head
                break
            else:
                out.append(self._begin(head[:size]))
                at += size
        return b"".join(out)

    def _begin(self, head: bytes) -> bytes:
        code = head[1] & _LONG
        length = code if code < _LONG - 1 else int.from_bytes(head[2 : 10 if code == _LONG else 4])
        if not (head[1] & _MASKED and _FRAGMENT < length <= self._largest):
            self._passing = length
            return head
        self._uncut, self._kind, self._final, self._mask = length, head[0] & ~_FINAL, head[0] & _FINAL, head[-4:]
        return b""

    def _next_fragment(self) -> bytes:
        self._passing = min(self._uncut, _FRAGMENT)
        self._uncut -= self._passing
        first, self._kind = self._kind | (0 if self._uncut else self._final), 0
        return struct.pack("!BBQ4s", first, _MASKED | _LONG, self._passing, self._mask)


def _head_size(second_byte: int) -> int:
    return 2 + {_LONG - 1: 2, _LONG: 8}.get(second_byte & _LONG, 0) + (4 if second_byte & _MASKED else 0)
