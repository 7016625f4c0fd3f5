"""Compression."""

import zlib
from collections.abc import Iterator
from compression import zstd
from typing import Any

_DECODERS: dict[bytes, Any] = {
    **dict.fromkeys((b"gzip", b"x-gzip", b"deflate"), lambda: zlib.decompressobj(32 + zlib.MAX_WBITS)),
    b"zstd": zstd.ZstdDecompressor,
}
_PIECE = 2**18
_SLICE = 16384  # a decoder copies its unused input at each member's end


class CodingError(ValueError):
    pass


class UnknownCoding(CodingError):
    pass


class TooLarge(CodingError):
    pass


class Inflater:
    """Undoes gzip, deflate or zstd a read at a time, never producing more than is allowed."""

    def __init__(self, coding: bytes) -> None:
        if coding not in _DECODERS:
            raise UnknownCoding("the content-encoding is not gzip, deflate or zstd")
        self._new = _DECODERS[coding]
        self._decoder = self._new()

    @property
    def finished(self) -> bool:
        return bool(self._decoder.eof)

    def feed(self, data: bytes, limit: int) -> bytes:
        return b"".join(self.pieces(data, limit))

    def pieces(self, data: bytes, limit: int) -> Iterator[bytes]:
        """Each is small, however well the data was compressed."""
        for start in range(0, len(data), _SLICE):
            rest, has_more = data[start : start + _SLICE], False
            while rest or has_more:
                if self._decoder.eof:
                    self._decoder = self._new()
                decoder = self._decoder
                try:
                    piece = decoder.decompress(rest, _PIECE)
                except zlib.error, zstd.ZstdError:
                    raise CodingError("the compressed body is corrupt") from None
                limit -= len(piece)
                if limit < 0:
                    raise TooLarge("the body inflates past the limit")
                rest = decoder.unused_data if decoder.eof else getattr(decoder, "unconsumed_tail", b"")
                has_more = len(piece) == _PIECE and not decoder.eof
                yield piece


def is_known_coding(content_encoding: bytes) -> bool:
    return content_encoding.strip().lower() in (b"", b"identity", *_DECODERS)


def inflater_for(content_encoding: bytes | None) -> Inflater | None:
    coding = (content_encoding or b"").strip().lower()
    return None if coding in (b"", b"identity") else Inflater(coding)


class CompressibleBody:
    """Bytes that are seldom needed again, and can be made smaller in the meantime."""

    __slots__ = ("_data", "is_compressed")

    def __init__(self, data: bytes = b"") -> None:
        self._data = data
        self.is_compressed = False

    def __len__(self) -> int:
        return len(self._data)

    def __bytes__(self) -> bytes:
        return zstd.decompress(self._data) if self.is_compressed else self._data

    def compress(self) -> None:
        if not self.is_compressed:
            self._data, self.is_compressed = zstd.compress(self._data, level=-1), True
