"""What the rules need from a dialect: a decoder, an encoder, and a few facts and edits for its requests."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from relay.model.answer import Answer, Call, Closed, Event, Part
from relay.model.decoder import Decoder
from relay.model.history import Cleaner, Entry, Flaws
from relay.wire import jsonx, sse
from relay.wire.jsonx import Json
from relay.wire.raw_body import RawBody

Prefill = Literal["trailing", "continue_final_message", "prefix", "partial"]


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


@dataclass(slots=True)
class RequestFacts:
    flaws: Flaws  # of its history
    limit: int | None  # on output tokens
    choices: int = 1
    lacks_usage: bool = False  # a stream would come without it, unless the relay asks
    has_provider_tools: bool = False
    can_resume: bool = False  # an answer to it may be continued
    prefills: tuple[Prefill, ...] = ("trailing",)  # under any other style, the seam is verified
    is_stateful: bool = False  # the provider keeps something once it has accepted it
    in_background: bool = False
    previous_id: str = ""  # of the stored answer that it builds on
    conversation_id: str = ""


class Resumption(NamedTuple):
    """How a request has to change, to ask for the rest of an answer."""

    sent: str
    spent: int  # tokens
    prefill: Prefill | None
    instruction: str = ""


class Dialect(ABC):
    name: str
    path: str
    history_key = "messages"
    closing_frame = b""  # added when a stop reason came and this did not
    server_error = "server_error"  # the type of error that its clients retry
    overflow_words = ""  # by which its clients know that the context is full
    stores_answers = False
    rejects_in_stream = False  # its clients act on a 4xx inside a stream, and give up on one outside
    decoder: Callable[[int], Decoder]
    encoder: Callable[[str, str, int, bool], Encoder]

    def error_body(self, error: Json) -> Json:
        return {"error": error}

    def mended_terminal(self, terminal: Json, mask: Callable[[Any], Any]) -> Json:
        """Under the name that fits its status, and with all but the model's output masked."""
        return terminal

    @abstractmethod
    def signed_form(self, part: Part, text: str) -> Json | None:
        """What the provider wants back of a part in later requests, beyond what other dialects can say."""

    @abstractmethod
    def facts(self, body: RawBody) -> RequestFacts: ...

    @abstractmethod
    def cleaned(self, history: Iterable[Entry], cleaner: Cleaner) -> list[Any]:
        """The history without what the cleaner objects to, and what depends on that."""

    @abstractmethod
    def resumed(self, body: RawBody, resumption: Resumption) -> Json:
        """The members to change."""
