"""Reads a request's body, within the limits on its size and its pace."""

import asyncio
from collections.abc import AsyncIterator
from time import monotonic

import anyio.to_thread
from starlette.types import Receive

from relay.core.limits import MIB, REQUEST_BYTES
from relay.core.verdict import Rejection
from relay.gateway import Gateway
from relay.gateway.admission import OpenRequest
from relay.transports.handling import ClientLeft
from relay.transports.http_client import HttpClient
from relay.upstream.headers import ClientHeaders
from relay.wire.codings import CodingError, TooLarge, UnknownCoding, inflater_for

_SLOWEST_BYTES_PER_SECOND = 8192


def too_large() -> Rejection:
    return Rejection(413, "request_too_large", f"The request is over {REQUEST_BYTES // MIB} MiB.")


def stated_length(caller: ClientHeaders) -> int | None:
    length = caller.named.get(b"content-length")
    return None if length is None else int(length)


async def pieces(receive: Receive, patience: float) -> AsyncIterator[bytes]:
    """Each byte earns the client a little more time to be waited for, up to `patience`."""
    allowance = patience
    while True:
        began = monotonic()
        try:
            async with asyncio.timeout(allowance):
                message = await receive()
        except TimeoutError:
            raise Rejection(408, "request_timeout", "The request's body came too slowly.") from None
        if message["type"] == "http.disconnect":
            raise ClientLeft
        if data := message["body"]:
            allowance = min(patience, allowance - (monotonic() - began) + len(data) / _SLOWEST_BYTES_PER_SECOND)
            yield data
        if not message["more_body"]:
            return


async def read_whole(
    gateway: Gateway, ticket: OpenRequest, caller: ClientHeaders, client: HttpClient, receive: Receive
) -> bytes:
    """The body with its content-encoding undone."""
    if (stated_length(caller) or 0) > REQUEST_BYTES:
        raise too_large()
    coding = caller.named.get(b"content-encoding")
    if coding is None and client.has_whole_request:
        body: bytes = (await receive()).get("body", b"")
    else:
        try:
            body = await _read_pieces(gateway, ticket, coding, receive)
        except TooLarge:
            raise too_large() from None
        except CodingError as error:
            status = 415 if isinstance(error, UnknownCoding) else 400
            raise Rejection(status, "invalid_encoding", f"The request cannot be read: {error}.") from None
    client.keep_listening()
    return body


async def _read_pieces(gateway: Gateway, ticket: OpenRequest, coding: bytes | None, receive: Receive) -> bytes:
    inflater, parts, size, arrived = inflater_for(coding), bytearray(), 0, 0
    async for data in pieces(receive, gateway.config.limits.request_timeout):
        arrived += len(data)
        if arrived > REQUEST_BYTES:
            raise TooLarge
        parts += await anyio.to_thread.run_sync(inflater.feed, data, REQUEST_BYTES - size) if inflater else data
        size = len(parts)
        gateway.admission.require_memory()
        ticket.hold(size)
    if inflater and not inflater.finished:
        raise CodingError("the compressed body is cut short")
    return bytes(parts)
