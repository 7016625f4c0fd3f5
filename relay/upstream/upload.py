"""A request's body that is sent a piece at a time."""

import asyncio
from collections.abc import AsyncIterator
from typing import Protocol

from relay.wire import big_json


class Upload(Protocol):
    """A body that is not held in memory."""

    length: int | None
    can_repeat: bool

    def pieces(self) -> AsyncIterator[bytes]: ...


async def in_slices(data: bytes) -> AsyncIterator[bytes]:
    for piece in big_json.slices(data):
        yield bytes(piece)
        await asyncio.sleep(0)  # other streams, if the upstream never makes this one wait
