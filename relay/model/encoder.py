"""What the rules need from a writer of one dialect's answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

from relay.model.answer import Answer, Call, Closed, Event, Part
from relay.wire import jsonx, sse
from relay.wire.jsonx import Json


class Encoder(ABC):
    """One for each turn, in the client's dialect. It owns indexes and sequence numbers."""

    def __init__(self, request_id: str, model: str, created: int, wants_usage: bool) -> None:
        self._request_id, self._model, self._created, self._wants_usage = request_id, model, created, wants_usage
        self.shown = Answer()
        self._positions: dict[Part, int] = {}
        self._next_position = 0
        self._following = False

    def follow(self, events: Iterable[Event]) -> None:
        """Takes note of events that reached the client in other bytes than the encoder's."""
        self._following = True
        self.payloads(events)
        self._following = False

    def payloads(self, events: Iterable[Event]) -> list[Json]:
        payloads: list[Json] = []
        for event in events:
            self.shown.apply(event)
            payloads += self.encode(event)
        return payloads

    @abstractmethod
    def encode(self, event: Event) -> Iterable[Json]: ...

    @abstractmethod
    def frame(self, payload: Json) -> bytes: ...

    @abstractmethod
    def document(self) -> Json:
        """The JSON answer that the events so far amount to."""

    @abstractmethod
    def text_payload(self, part: Part, text: str) -> Json: ...

    def text_writer(self, part: Part) -> Callable[[str], bytes]:
        """Makes the frames for more text of an open part, quickly. The caller must `follow` them."""
        template, dumps = self._template(self.text_payload(part, "\0text")), jsonx.dumps
        return lambda text: template % dumps(text)

    @abstractmethod
    def no_op(self, held: Json) -> Json | None:
        """A payload that changes nothing, if the client can take one yet. `held` is a head that it is still to get."""

    @abstractmethod
    def failure(self, error: Json, provider_code: str | None, own: Json | None, incomplete: str | None) -> Json:
        """The payload that ends a failed stream. `own` is the upstream's terminal, or only its response, masked."""

    def interruption(self) -> list[Json]:
        """The reply to a client that has asked for the answer to be dropped, where a dialect has one."""
        return []

    def _template(self, payload: Json) -> bytes:
        before, _, after = (
            sse.encode(payload, payload.get("type", "")).replace(b"%", b"%%").rpartition(b'"\\u0000text"')
        )
        return b"%b%%b%b" % (before, after)

    def _place(self, part: Part) -> int:
        """Clients use indexes as list positions, so they have no gaps."""
        position = part.position if self._following and part.position is not None else self._next_position
        self._positions[part], self._next_position = position, max(self._next_position, position + 1)
        return position

    def _close_open_parts(self) -> list[Json]:
        """A call that is still open was cut, and closing it would make the client run it."""
        return self.payloads([Closed(part) for part in self.shown.open if not isinstance(part, Call)])
