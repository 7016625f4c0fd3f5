"""The body of a request that is passed through: read as far as it takes to find the model that it names."""

import re
from collections.abc import AsyncIterator

from starlette.types import Receive

from relay.core.limits import MIB, REQUEST_BYTES, UPLOAD_BYTES
from relay.core.rejection import Rejection
from relay.exchange.driver import Exchange
from relay.exchange.turn import IN_A_THREAD_ABOVE, NAMING_STORED, read_object
from relay.transports import body
from relay.transports.http_client import HttpClient
from relay.transports.payload import JsonPayload, Payload, UnreadPayload, UrlEncodedPayload, bad_form
from relay.wire import jsonx, sse
from relay.wire.codings import is_known_coding
lazy from relay.transports.multipart import MultipartPayload  # few relays ever need its parser

_ALWAYS_HELD = MIB // 16  # so that it can be sent again
_AN_OBJECT = re.compile(rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*+(?:\{|\Z)")  # also in UTF-16, to refuse that


async def read_payload(exchange: Exchange, client: HttpClient, receive: Receive, *, must_route: bool) -> Payload:
    """`must_route` says that what it names decides where it goes, or whether it may. Then none may hide that."""
    headers, length = exchange.headers, body.stated_length(exchange.headers)
    if not (length or b"transfer-encoding" in headers.named):
        return Payload()
    content_type, coding = headers.named.get(b"content-type", b""), headers.named.get(b"content-encoding", b"")
    kind, source = content_type.partition(b";")[0].strip().lower(), body.pieces(exchange, client, receive)
    is_form, is_url_encoded = kind.startswith(b"multipart/"), kind == b"application/x-www-form-urlencoded"
    is_too_large = (length or 0) > (UPLOAD_BYTES if is_form else REQUEST_BYTES)
    if not must_route and (is_too_large or (coding and not (b"json" in kind and is_known_coding(coding)))):
        return UnreadPayload(b"", source, length, coding)
    if is_too_large and is_form:
        raise body.too_large(UPLOAD_BYTES)
    source = body.inflated(source, headers)
    start = await _start_of(source)
    if is_object := bool(_AN_OBJECT.match(start)):
        is_form = is_url_encoded = False
    if is_form:
        return await _form(exchange, content_type, UnreadPayload(start, source, None).pieces(), must_route)
    is_json = is_object or b"json" in kind
    if not (is_json or is_url_encoded or (length or MIB) < _ALWAYS_HELD):
        return UnreadPayload(start, source, None if coding else length)
    data = await body.joined(exchange, source, start, may_stop=not must_route)
    if len(data) > REQUEST_BYTES:
        return UnreadPayload(data, source, None)
    if len(data) > IN_A_THREAD_ABOVE:
        return await exchange.rework(len(data), _held, exchange, data, is_url_encoded, is_json, must_route)
    return _held(exchange, data, is_url_encoded, is_json, must_route)


async def _start_of(source: AsyncIterator[bytes]) -> bytes:
    """Up to the first byte that tells what it is."""
    start = bytearray()
    async for data in source:
        start += data
        if len(start) > _ALWAYS_HELD or (not sse.BOM.startswith(start) and data.strip()):
            break
    return bytes(start)


async def _form(exchange: Exchange, content_type: bytes, source: AsyncIterator[bytes], must_route: bool) -> Payload:
    exchange.open_request.hold(MIB)  # the reads that are on their way to the file
    form = MultipartPayload(exchange.gateway.admission)
    try:
        await form.read(content_type, source, must_route=must_route)
    except BaseException:
        form.close()
        raise
    return form


def _held(exchange: Exchange, data: bytes, is_url_encoded: bool, is_json: bool, must_route: bool) -> Payload:
    try:
        if not is_url_encoded:
            return JsonPayload(read_object(exchange, data, ("requests",)))
        if len(data) > MIB:  # decoding takes up to a hundred times its size
            raise bad_form("it is URL-encoded, and over 1 MiB")
        return UrlEncodedPayload(data)
    except Rejection as rejection:
        might_hide_one = b"model=" in data.lower() if is_url_encoded else is_json and not _names_nothing(data)
        if rejection.verdict.status != 400 or (must_route and might_hide_one):
            raise
        return Payload(data)


def _names_nothing(data: bytes) -> bool:
    """Neither a model nor what a provider stores."""
    names = ("model", "\\u", *NAMING_STORED)
    return not data.strip() or (not any(name.encode() in data for name in names) and jsonx.is_json(data))
