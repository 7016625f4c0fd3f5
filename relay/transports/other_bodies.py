"""The body of a request that is passed through: read as far as it takes to find the model that it names."""

import tempfile
from collections.abc import AsyncIterator
from urllib.parse import parse_qsl, urlencode

from starlette.types import Receive

from relay.core.limits import MIB, REQUEST_BYTES, UPLOAD_BYTES
from relay.core.verdict import Failure, Rejection
from relay.dialects.responses import conversation_id
from relay.exchange.attempt import Upload
from relay.exchange.driver import Exchange
from relay.exchange.turn import IN_A_THREAD_ABOVE, read_object
from relay.transports import body
from relay.transports.http_client import HttpClient
from relay.wire import jsonx, sse
from relay.wire.codings import CompressibleBody, is_known_coding
from relay.wire.raw_body import RawBody

_PIECE = 2**17
_LONGEST_FIELD = 2**16


class Payload:
    """A body that names no model, and is held whole."""

    model = ""
    previous_id = conversation_id = ""
    coding = b""  # the content-encoding that it still has
    can_repeat = True

    def __init__(self, data: bytes = b"") -> None:
        self.text = CompressibleBody(data)  # what an error might quote
        self.fields: jsonx.Json = {}  # those that its price may depend on

    def naming(self, model: str) -> CompressibleBody | Upload:
        return self.text

    def close(self) -> None:
        pass


class _Json(Payload):
    def __init__(self, exchange: Exchange, data: bytes) -> None:
        super().__init__(data)
        parsed = read_object(exchange, data)
        self.model, self.previous_id = (jsonx.string(parsed.get(key)) for key in ("model", "previous_response_id"))
        self.conversation_id = conversation_id(parsed)
        if "voice" in parsed.members:
            self.fields = {"input_characters": len(jsonx.string(parsed.get("input")))}

    def naming(self, model: str) -> CompressibleBody | Upload:
        return (
            self.text if model == self.model else CompressibleBody(RawBody(bytes(self.text)).edited({"model": model}))
        )


class _UrlEncoded(Payload):
    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self.model = _only([value for name, value in self._pairs() if name.lower() == "model"])

    def naming(self, model: str) -> CompressibleBody | Upload:
        if model == self.model:
            return self.text
        renamed = [(name, model if name.lower() == "model" else value) for name, value in self._pairs()]
        return CompressibleBody(urlencode(renamed, errors="surrogateescape").encode())

    def _pairs(self) -> list[tuple[str, str]]:
        try:
            text = bytes(self.text).decode(errors="surrogateescape")
            return parse_qsl(text, keep_blank_values=True, errors="surrogateescape", max_num_fields=10_000)
        except ValueError:
            raise _bad_form("it has too many fields") from None


class _Unread(Payload):
    """It goes upstream as it arrives, so only once."""

    can_repeat = False

    def __init__(self, start: bytes, rest: AsyncIterator[bytes], length: int | None) -> None:
        super().__init__()
        self._start, self._rest, self.length = start, rest, length

    def naming(self, model: str) -> CompressibleBody | Upload:
        return self

    async def pieces(self) -> AsyncIterator[bytes]:
        if self._start:
            yield self._start
        async for data in self._rest:
            if data:
                yield data


class _Multipart(Payload):
    """Spooled to a file, since the model may be named after the upload."""

    def __init__(self) -> None:
        super().__init__()
        self._file = tempfile.SpooledTemporaryFile(_PIECE)  # noqa: SIM115 - `close` does
        self._model_at = self._size = 0
        self._sent_model = b""
        self.length: int | None = None

    async def read(self, content_type: bytes, source: AsyncIterator[bytes]) -> None:
        from python_multipart.multipart import MultipartParser, parse_options_header

        header, field, texts, models = bytearray(), bytearray(), bytearray(), list[str]()
        name, is_file, piece = b"", False, b""

        def on_header_end() -> None:
            nonlocal name, is_file
            key, _, value = bytes(header).partition(b"\n")
            if key.lower() == b"content-disposition":
                options = parse_options_header(value)[1]
                name, is_file = options.get(b"name", b"").lower(), b"filename" in options
            header.clear()

        def on_header_value(data: bytes, start: int, end: int) -> None:
            header.extend(data[start:end] if b"\n" in header else b"\n" + data[start:end])

        def on_part_data(data: bytes, start: int, end: int) -> None:
            if name == b"model" and not field:
                self._model_at = self._size + start
            if (name == b"model" or not is_file) and len(field) < _LONGEST_FIELD:
                field.extend(data[start:end])

        def on_part_end() -> None:
            nonlocal name, is_file
            if name == b"model":
                models.append(field.decode(errors="surrogateescape"))
            elif len(texts) < _LONGEST_FIELD:
                texts.extend(field + b"\n")
            field.clear()
            name, is_file = b"", False

        try:
            parser = MultipartParser(
                parse_options_header(content_type)[1][b"boundary"],
                {
                    "on_header_field": lambda data, start, end: header.extend(data[start:end]),
                    "on_header_value": on_header_value,
                    "on_header_end": on_header_end,
                    "on_part_data": on_part_data,
                    "on_part_end": on_part_end,
                },
            )
            async for piece in source:
                parser.write(piece)
                self._size += self._file.write(piece)
                if self._size > UPLOAD_BYTES:
                    raise body.too_large(UPLOAD_BYTES)
        except (KeyError, ValueError):
            raise _bad_form("it is not valid multipart") from None
        except OSError as error:
            raise Rejection(
                503, Failure.OVERLOADED.value, f"The relay cannot spool the upload: {error.strerror}."
            ) from None
        self.model, self.text = _only(models), CompressibleBody(bytes(texts))
        self._file.seek(self._model_at)
        if self._file.read(len(_encoded(self.model))) != _encoded(self.model):
            raise _bad_form("its model is not a name")

    def naming(self, model: str) -> CompressibleBody | Upload:
        self._sent_model = _encoded(model)
        self.length = self._size + len(self._sent_model) - len(_encoded(self.model))
        return self

    async def pieces(self) -> AsyncIterator[bytes]:
        for start, end in ((0, self._model_at), (self._model_at + len(_encoded(self.model)), self._size)):
            for at in range(start, end, _PIECE):
                self._file.seek(at)
                yield self._file.read(min(_PIECE, end - at))
            if end == self._model_at and self._sent_model:
                yield self._sent_model

    def close(self) -> None:
        self._file.close()


async def read_payload(exchange: Exchange, client: HttpClient, receive: Receive, *, must_route: bool) -> Payload:
    """`must_route` says that the model decides where it goes, or whether it may. Then none that hides it is taken."""
    headers, length = exchange.headers, body.stated_length(exchange.headers)
    if not (length or b"transfer-encoding" in headers.named):
        return Payload()
    content_type, coding = headers.named.get(b"content-type", b""), headers.named.get(b"content-encoding", b"")
    kind, source = content_type.partition(b";")[0].strip().lower(), body.pieces(exchange, client, receive)
    is_form = kind == b"multipart/form-data"
    if not must_route and (not is_known_coding(coding) or (length or 0) > (UPLOAD_BYTES if is_form else REQUEST_BYTES)):
        unread = _Unread(b"", source, length)
        unread.coding = coding
        return unread
    source, start = body.inflated(source, headers), b""
    async for data in source:
        start += data
        if len(start) > MIB or (not sse.BOM.startswith(start) and data.strip()):
            break
    looks_like_json = start.removeprefix(sse.BOM).lstrip()[:1] in b"{"
    if is_form and not looks_like_json:
        form = _Multipart()
        await form.read(content_type, _Unread(start, source, None).pieces())
        return form
    is_url_encoded = kind == b"application/x-www-form-urlencoded"
    if not (looks_like_json or is_url_encoded or b"json" in kind or coding or (length or MIB) < MIB // 16):
        return _Unread(start, source, length)
    data = await body.joined(exchange, source, start)
    if is_url_encoded and not looks_like_json:
        return _UrlEncoded(data)
    try:
        if len(data) > IN_A_THREAD_ABOVE:
            return await exchange.rework(len(data), _Json, exchange, data)
        return _Json(exchange, data)
    except Rejection as rejection:
        if rejection.verdict.status == 503 or (must_route and data.strip() and (looks_like_json or b"json" in kind)):
            raise
        return Payload(data)


def _only(models: list[str]) -> str:
    if len(models) > 1:
        raise _bad_form("it names a model twice")
    return models[0] if models else ""


def _encoded(model: str) -> bytes:
    return model.encode(errors="surrogateescape")


def _bad_form(cause: str) -> Rejection:
    return Rejection(400, "invalid_form", f"The request's form cannot be read: {cause}.")
