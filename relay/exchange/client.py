"""What the driver needs from the client's side of a transport."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from relay.upstream.connection import Headers
from relay.wire.jsonx import Json


class ErrorResponse(NamedTuple):
    """A failure that can still be told in place of an answer."""

    status: int
    headers: Headers
    body: bytes
    error: Json


class ClientWriter(ABC):
    """Writes never wait. A driver that finds the client congested stops reading the upstream until it drains."""

    takes_done = False  # a [DONE] that follows the terminal is worth a short wait
    status: int | None = None  # the HTTP status that it got
    started = False  # a failure can no longer replace the answer, only end it

    @abstractmethod
    def start_stream(self, headers: Headers) -> None:
        """Comes before the first write."""

    @abstractmethod
    def write(self, data: bytes, last: bool = False) -> bool:
        """Returns whether it can take more at once."""

    @abstractmethod
    def send_keepalive(self, no_op: bytes | None) -> None:
        """Sends the frame or, without one, whatever the transport has that commits nothing."""

    @abstractmethod
    def when_drained(self, callback: Callable[[], None]) -> None: ...

    @abstractmethod
    def fail(self, response: ErrorResponse) -> None: ...

    @abstractmethod
    def abort(self) -> None:
        """Breaks the connection, when no ending can be written that the client would notice."""

    @abstractmethod
    def watch(self, on_lost: Callable[[], None] | None) -> None:
        """Says whom to call if the client leaves."""

    def answer(self, status: int, headers: Headers, document: bytes) -> None:
        """The whole answer to a request that asked for no stream."""
        raise NotImplementedError
