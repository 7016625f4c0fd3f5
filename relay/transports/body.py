"""Reads a request's body, within the limits on its size and its pace."""

import asyncio
import io
from collections.abc import AsyncIterator
from time import monotonic

from starlette.types import Receive

from relay.core.limits import MIB, REQUEST_BYTES
from relay.core.rejection import Rejection
from relay.exchange.driver import ClientLeft, Exchange
from relay.gateway.admission import too_many_held_bytes
from relay.transports.http_client import HttpClient
from relay.upstream.headers import ClientHeaders
from relay.wire.codings import CodingError, TooLarge, UnknownCoding, inflater_for

_SLOWEST_BYTES_PER_SECOND = 8192


def too_large(limit: int = REQUEST_BYTES) -> Rejection:
    return Rejection(413, "request_too_large", f"The request is over {limit // MIB} MiB.")


def stated_length(headers: ClientHeaders) -> int | None:
    length = headers.named.get(b"content-length")
    return None if length is None else int(length)


async def pieces(exchange: Exchange, client: HttpClient, receive: Receive) -> AsyncIterator[bytes]:
    """Each byte earns the client a little more time to be waited for, up to `request_timeout`."""
    allowance = timeout = exchange.gateway.config.limits.request_timeout
    while True:
        began = monotonic()
        try:
            async with asyncio.timeout(allowance):
                message = await receive()
        except TimeoutError:
            raise Rejection(408, "request_timeout", "The request's body came too slowly.") from None
        if message["type"] == "http.disconnect":
            raise ClientLeft
        if not message["more_body"]:
            client.response.keep_listening()
        if data := message["body"]:
            allowance = min(timeout, allowance - (monotonic() - began) + len(data) / _SLOWEST_BYTES_PER_SECOND)
            yield data
        if not message["more_body"]:
            return


async def inflated(source: AsyncIterator[bytes], headers: ClientHeaders) -> AsyncIterator[bytes]:
    """With the content-encoding undone."""
    size = arrived = 0
    try:
        inflater = inflater_for(headers.named.get(b"content-encoding"))
        async for data in source:
            if inflater is None:
                yield data
                continue
            arrived += len(data)
            if arrived > REQUEST_BYTES:
                raise TooLarge
            for piece in inflater.pieces(data, REQUEST_BYTES - size):
                size += len(piece)
                yield piece
                await asyncio.sleep(0)  # other streams
        if inflater and not inflater.finished:
            raise CodingError("the compressed body is cut short")
    except TooLarge:
        raise too_large() from None
    except CodingError as error:
        status = 415 if isinstance(error, UnknownCoding) else 400
        raise Rejection(status, "invalid_encoding", f"The request cannot be read: {error}.") from None


async def joined(
    exchange: Exchange, source: AsyncIterator[bytes], start: bytes = b"", *, may_stop: bool = False
) -> bytes:
    """With `may_stop`, what has come is returned once it is over the limit, and the rest is left in `source`."""
    if (stated_length(exchange.headers) or 0) > REQUEST_BYTES:
        raise too_large()
    with io.BytesIO(start) as body:  # which grows in place, and gives up its bytes without a copy
        body.seek(len(start))
        async for data in source:
            body.write(data)
            exchange.open_request.hold(body.tell())
            if exchange.open_request.must_go or exchange.gateway.admission.lacks(0):
                raise too_many_held_bytes()
            exchange.open_request.hold(body.tell() + 2 * len(data))  # to others: this read, and the next that waits
            if body.tell() > REQUEST_BYTES:
                if may_stop:
                    break
                raise too_large()
        return body.getvalue()


async def read_whole(exchange: Exchange, client: HttpClient, receive: Receive) -> bytes:
    if b"content-encoding" not in exchange.headers.named and (body := client.response.whole_request_body()) is not None:
        client.response.keep_listening()
        return body
    return await joined(exchange, inflated(pieces(exchange, client, receive), exchange.headers))
