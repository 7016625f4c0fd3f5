"""What a frame means, in terms that hold for every dialect."""

from abc import ABC, abstractmethod
from typing import Any

from relay.core.errors import ProviderError
from relay.model.usage import Usage, tokens_in
from relay.wire import jsonx
from relay.wire.jsonx import Json

# A frame's meaning is a set of these bits. Plain integers, because this is the per-token path.
PING = 1  # a data frame that only shows life
PROGRESS = 2  # any other data frame; alone, it is preamble
OUTPUT = 4  # something that the client can show, or that had side effects
CALL = 8  # part of a call that the client would run
RUNS = 16  # the frame on which a client runs that call
REASON = 32  # gives a stop reason
TERMINAL = 64  # the dialect's last frame
MISNAMED = 128  # a terminal under a name that clients do not know
USAGE_ONLY = 256
DIAGNOSTIC = 512  # a terminal that has an error beside its answer

_MOST_REASONS = 32


def usable_arguments(arguments: str) -> bool:
    return not arguments or jsonx.is_json(arguments)


class Call:
    """A tool call that the client would run."""

    __slots__ = ("closed", "fragments", "free_form", "position", "statements")

    def __init__(self, position: Any, *, free_form: bool = False) -> None:
        self.position = position  # where the dialect lists it, for closing the gap when it is removed
        self.free_form = free_form
        self.closed = False
        self.fragments: list[str] = []
        self.statements: set[str] = set()

    def add(self, fragment: Any) -> None:
        if fragment:
            self.fragments.append(_as_text(fragment))

    def state(self, arguments: Any) -> None:
        """Notes the arguments given all at once. Clients differ in which version they run, so each must be whole."""
        if arguments:
            self.statements.add(_as_text(arguments))

    @property
    def begun(self) -> bool:
        return bool(self.fragments or self.statements)

    @property
    def readable(self) -> bool:
        return self.free_form or all(map(usable_arguments, {"".join(self.fragments), *self.statements}))


class Reader(ABC):
    """Reads one attempt's events into facts. It decides nothing, and no JSON value makes it raise."""

    done_is_terminal = False  # `[DONE]` is this dialect's last frame
    reason_closes_calls = False  # its calls have no closing frame of their own
    errors_are_final = True  # no genuine terminal can follow an error

    def __init__(self, choices: int = 1) -> None:
        self.choices = choices
        self.head: Json | None = None  # the fields that name this answer
        self.calls: list[Call] = []
        self.touched: list[Call | None] = []  # the calls in the latest CALL frame, in its order
        self.reasons: list[str] = []
        self.native_reasons: list[str] = []
        self.finished = False  # every choice has a reason
        self.trailing: set[Any] = set()  # the choices with text after their reason
        self.ends_in_call = False
        self.stopped_short = False  # the terminal says so, whatever its reason
        self.failure: ProviderError | None = None  # reported by a terminal, or beside a reason
        self.side_effects = False  # a provider-side tool has run
        self.characters = 0

    @abstractmethod
    def read(self, event: Json) -> int:
        """Returns the frame's meaning."""

    @abstractmethod
    def read_document(self, document: Json) -> int:
        """Reads a whole JSON answer as one frame. Returns 0 if it holds no answer."""

    @abstractmethod
    def reported_usage(self) -> Usage | None: ...

    def usage(self, prompt_tokens: int) -> Usage:
        """The provider's counts, with estimates for what it left out."""
        usage = self.reported_usage() or Usage(prompt_tokens, estimated=True)
        if not usage.estimated:
            return usage
        written = self.characters + sum(len(text) for call in self.calls for text in call.fragments or call.statements)
        return usage._replace(output_tokens=max(usage.output_tokens, tokens_in(written)))

    def open_call(self, position: Any, *, free_form: bool = False) -> Call:
        self.calls.append(Call(position, free_form=free_form))
        return self.calls[-1]

    def note_reason(self, reason: Any, *, native: bool = False) -> int:
        if not reason or type(reason) is not str:
            return 0
        reasons = self.native_reasons if native else self.reasons
        if reason not in reasons and len(reasons) < _MOST_REASONS:
            reasons.append(reason)
        return REASON


def _as_text(arguments: Any) -> str:
    return arguments if type(arguments) is str else jsonx.dumps(arguments).decode()
