"""What the rules need from a dialect: a decoder, an encoder, and a few facts and edits for its requests."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from relay.model.answer import Part
from relay.model.decoder import Decoder
from relay.model.encoder import Encoder
from relay.model.history import Cleaner, Entry, Flaws
from relay.wire.jsonx import Json
from relay.wire.raw_body import RawBody

Prefill = Literal["trailing", "continue_final_message", "prefix", "partial"]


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
