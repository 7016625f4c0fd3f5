"""Getting a response's head from an upstream, and reading one that is an error. Passthrough shares both."""

import asyncio
import contextlib
from typing import NamedTuple

from relay.core import errors
from relay.core.limits import ERROR_BODY_BYTES
from relay.core.masking import Masker
from relay.core.verdict import Failure, Verdict, failed
from relay.upstream import headers
from relay.upstream.connection import End, Headers, Response
from relay.wire.codings import CodingError, inflater_for


class HttpError(NamedTuple):
    """An upstream's own error, masked. `body` is None if it did not arrive whole."""

    status: int
    headers: Headers
    body: bytes | None


def unreachable(upstream: str, cause: object) -> Verdict:
    return failed(Failure.UNREACHABLE, 502, f"The upstream {upstream} could not be reached: {cause}.")


def hung_up(upstream: str, response: Response) -> Verdict:
    return unreachable(upstream, "it did not answer in HTTP" if response.heard else "it closed the connection")


def is_stale(response: Response) -> bool:
    """A pooled connection that the upstream had already given up."""
    return response.reused and response.end is not None and not response.heard


async def read_body(response: Response, limit: int, patience: float) -> bytes | None:
    """The whole body, decoded. None if it is cut, late, corrupt or over the limit."""
    body = bytearray(response.take())
    with contextlib.suppress(TimeoutError, CodingError):
        async with asyncio.timeout(patience):
            while response.end is None and len(body) <= limit:
                await response.wait()
                body += response.take()
        if response.end is End.WHOLE and len(body) <= limit:
            inflater = inflater_for(response.header(b"content-encoding"))
            return inflater.feed(bytes(body), limit) if inflater else bytes(body)
    return None


async def read_error(response: Response, patience: float, masker: Masker) -> tuple[Verdict, HttpError]:
    body = await read_body(response, ERROR_BODY_BYTES, max(patience, 1))
    verdict = errors.http_error(response.status, body or b"", masker)
    masked = None if body is None else masker.body(body)
    return verdict, HttpError(response.status, headers.returned(response, masker), masked)
