"""A multipart form. It is spooled to a file, since the model may be named after the upload."""

import asyncio
import tempfile
from collections.abc import AsyncIterator

from python_multipart.multipart import MultipartParser, parse_options_header

from relay.core.limits import SPOOLED_BYTES, UPLOAD_BYTES
from relay.core.rejection import Rejection
from relay.core.verdict import Failure
from relay.gateway.admission import Admission
from relay.transports.body import too_large
from relay.transports.payload import Names, Payload, bad_form
from relay.upstream.upload import Upload
from relay.wire.codings import CompressibleBody

_PIECE = 2**16
_KEPT_OF_FIELDS = 2**16
_KEPT_OF_A_FILE = 2**12


class _Reader:
    """Finds the model, and keeps the texts that an error might quote. Raises ValueError."""

    def __init__(self, content_type: bytes) -> None:
        self.model: bytes | None = None
        self.model_at = 0
        self.texts = bytearray()
        self.is_whole = False
        self._header, self._field = bytearray(), bytearray()
        self._is_model = self._is_file = False
        self._offset = 0
        boundary = parse_options_header(content_type)[1].get(b"boundary")
        if not boundary:
            raise ValueError("it has no boundary")
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._header.extend(data[start:end]),
                "on_header_value": self._on_header_value,
                "on_header_end": self._on_header_end,
                "on_part_data": self._on_part_data,
                "on_part_end": self._on_part_end,
                "on_end": self._on_end,
            },
        )

    def feed(self, piece: bytes) -> None:
        self._parser.write(piece)
        self._offset += len(piece)

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header.extend(data[start:end] if b"\n" in self._header else b"\n" + data[start:end])

    def _on_header_end(self) -> None:
        key, _, value = bytes(self._header).partition(b"\n")
        if key.lower() == b"content-disposition":
            options = parse_options_header(value)[1]
            self._is_model, self._is_file = options.get(b"name", b"").lower() == b"model", b"filename" in options
        self._header.clear()

    def _on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._is_model and not self._field:
            self.model_at = self._offset + start
        room = (_KEPT_OF_A_FILE if self._is_file else _KEPT_OF_FIELDS) - len(self._field)
        self._field.extend(data[start : min(end, start + room)])

    def _on_part_end(self) -> None:
        if self._is_model:
            if self.model is not None:
                raise ValueError("it names a model twice")
            self.model = bytes(self._field)
        elif len(self.texts) < _KEPT_OF_FIELDS:
            self.texts.extend(self._field + b"\n")
        self._field.clear()
        self._is_model = self._is_file = False

    def _on_end(self) -> None:
        self.is_whole = True


class MultipartPayload(Payload):
    def __init__(self, admission: Admission) -> None:
        super().__init__()
        self._admission = admission
        self._file = tempfile.SpooledTemporaryFile(2 * _PIECE)  # noqa: SIM115 - `close` does
        self._model_at = self._size = 0
        self._sent_model = b""
        self.length: int | None = None

    async def read(self, content_type: bytes, source: AsyncIterator[bytes], *, must_route: bool) -> None:
        """Unless it `must_route`, a form that cannot be read is left for the provider to judge."""
        try:
            await self._read(_Reader(content_type), source)
        except ValueError as error:
            if must_route:
                raise bad_form(str(error) if type(error) is ValueError else "it is not valid multipart") from None
            async for data in source:
                self._spool(data)

    def naming(self, names: Names) -> CompressibleBody | Upload:
        self._sent_model = _encoded(self.model and names.get(self.model, self.model))
        self.length = self._size + len(self._sent_model) - len(_encoded(self.model))
        return self

    async def pieces(self) -> AsyncIterator[bytes]:
        async for piece in self._between(0, self._model_at):
            yield piece
        if self._sent_model:
            yield self._sent_model
        async for piece in self._between(self._model_at + len(_encoded(self.model)), self._size):
            yield piece

    def close(self) -> None:
        self._admission.spooled -= self._size
        self._file.close()

    async def _read(self, reader: _Reader, source: AsyncIterator[bytes]) -> None:
        async for data in source:
            self._spool(data)
            for at in range(0, len(data), _PIECE):
                reader.feed(data[at : at + _PIECE])
                await asyncio.sleep(0)  # other streams, since the parser is slow on some data
        if not reader.is_whole:
            raise ValueError("it is cut short")
        model = reader.model or b""
        self._file.seek(reader.model_at)
        if self._file.read(len(model)) != model or len(model) >= _KEPT_OF_A_FILE:
            raise ValueError("its model is not a name")
        self.model, self._model_at = model.decode(errors="surrogateescape"), reader.model_at
        self.text = CompressibleBody(bytes(reader.texts))

    def _spool(self, data: bytes) -> None:
        self._size += len(data)
        self._admission.spooled += len(data)
        if self._size > UPLOAD_BYTES:
            raise too_large(UPLOAD_BYTES)
        try:
            if self._admission.spooled > SPOOLED_BYTES:
                raise OSError(0, "too many are open")
            self._file.write(data)
        except OSError as error:
            cause = f"The relay cannot spool the upload: {error.strerror}."
            raise Rejection(503, Failure.OVERLOADED.value, cause) from None

    async def _between(self, start: int, end: int) -> AsyncIterator[bytes]:
        for at in range(start, end, 2 * _PIECE):
            self._file.seek(at)
            yield self._file.read(min(2 * _PIECE, end - at))
            await asyncio.sleep(0)  # other streams, if the upstream never makes this one wait


def _encoded(model: str) -> bytes:
    return model.encode(errors="surrogateescape")
