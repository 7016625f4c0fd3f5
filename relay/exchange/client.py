"""What the driver needs from a transport."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from relay.upstream.connection import Headers
from relay.wire.jsonx import Json


class Failed(NamedTuple):
    """A failure that can still be told in place of an answer."""

    status: int
    headers: Headers
    body: bytes
    error: Json


class Client(ABC):
    """Writes never wait. A driver that finds the client congested stops reading the upstream until it drains."""

    takes_done = False  # a [DONE] that follows the terminal is worth a short wait
    status: int | None = None  # the HTTP status that it got
    started = False  # a failure can no longer replace the answer, only end it

    @abstractmethod
    def write(self, frames: list[bytes]) -> bool:
        """Returns whether it can take more at once."""

    @abstractmethod
    def start(self, headers: Headers) -> None:
        """Comes before the first write."""

    @abstractmethod
    def show_life(self, no_op: bytes | None) -> None:
        """Sends the frame or, without one, whatever the transport has that commits nothing."""

    @abstractmethod
    async def drain(self) -> None: ...

    @abstractmethod
    def fail(self, failed: Failed) -> None: ...

    @abstractmethod
    def abort(self) -> None:
        """Breaks the connection, when no ending can be written that the client would notice."""

    @abstractmethod
    def watch(self, on_lost: Callable[[], None] | None) -> None:
        """Says whom to call if the client leaves."""

    def answer(self, status: int, headers: Headers, document: bytes) -> None:
        """The whole answer to a request that asked for no stream."""
        raise NotImplementedError
