"""What the rules need from a dialect."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import Literal

from relay.core.facts import Call, Reader
from relay.core.splice import Splice
from relay.core.verdict import Verdict
from relay.wire.jsonx import Json

Prefill = Literal["trailing", "continue_final_message", "prefix", "partial"]
Split = Callable[[str], Iterable[str]]


def unsplit(text: str) -> list[str]:
    return [text] if text else []


class Witness(ABC):
    """Remembers just enough of what a client was sent to write the relay's own frames for it."""

    @abstractmethod
    def note(self, frames: list[bytes]) -> None: ...

    @abstractmethod
    def no_op(self, head: Json | None) -> bytes | None:
        """A data frame that changes nothing, if the client can take one yet."""

    @abstractmethod
    def ending(self, error: Json, verdict: Verdict, own: Json | None, as_incomplete: bool) -> bytes:
        """The one frame that ends a failed stream. `own` is the upstream's failed terminal, masked."""


class Dialect(ABC):
    name: str
    path: str
    call_mark = b"arguments"  # a request without these bytes has no call to repair
    closing_frame = b""  # added when a stop reason came and this did not

    @abstractmethod
    def reader(self, choices: int) -> Reader: ...

    @abstractmethod
    def witness(self, request_id: str, model: str) -> Witness: ...

    @abstractmethod
    def frame(self, event: Json) -> bytes: ...

    def error_body(self, error: Json) -> Json:
        return {"error": error}

    # Answers

    @abstractmethod
    def without(self, event: Json, touched: list[Call | None], cut: "Removal") -> Json | None:
        """An event or a document with the cut calls taken out. None if nothing of it is left."""

    def renamed(self, terminal: Json) -> Json:
        return terminal

    @abstractmethod
    def fold(self, frames: Iterable[bytes]) -> Json:
        """The JSON answer that a finished stream amounts to."""

    @abstractmethod
    def unfold(self, document: Json, *, usage_frame: bool = True, split: Split = unsplit) -> list[bytes]:
        """The stream that a JSON answer amounts to."""

    # Requests

    def choices(self, request: Json) -> int:
        return 1

    def is_stateful(self, request: Json) -> bool:
        """Whether the provider keeps something once it has accepted this request."""
        return False

    def previous_id(self, request: Json) -> str:
        """The stored answer that this request builds on."""
        return ""

    def stored_id(self, head: Json) -> str:
        """The id under which the provider can be asked for this answer later."""
        return ""

    def lacks_usage(self, request: Json) -> bool:
        """Whether a stream would come without usage, unless `ask_for_usage` changes the request."""
        return False

    def ask_for_usage(self, request: Json) -> None:  # noqa: B027
        pass

    def repair(self, request: Json) -> int:
        """Removes earlier calls with unusable arguments, and what depends on them. Returns how many."""
        return 0

    def splice(self, request: Json) -> Splice | None:
        """None if an answer to this request can never be continued."""
        return None

    def prefills(self, request: Json) -> tuple[Prefill, ...]:
        """The styles that this request can be resumed with. Under any other, the seam is verified."""
        return ("trailing",)

    def resume(self, request: Json, sent: str, spent: int, prefill: Prefill | None, instruction: str) -> None:
        """Adds the text sent so far to a request, and takes `spent` tokens off its limit."""
        raise NotImplementedError


class Removal:
    """The calls that a limit cut short."""

    def __init__(self, calls: Iterable[Call]) -> None:
        self._calls = set(calls)
        self._positions = sorted(call.position for call in self._calls if type(call.position) is int)

    def __contains__(self, call: Call | None) -> bool:
        return call in self._calls

    def close_gap(self, holder: Json, key: str) -> None:
        """Stream helpers use indexes as list positions, so what follows a removed call moves up."""
        if type(holder.get(key)) is int:
            holder[key] -= bisect_left(self._positions, holder[key])
