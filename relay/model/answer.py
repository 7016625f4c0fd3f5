"""An answer as parts and events. `native` is always what a provider wrote, which only its own dialect can take back."""

from dataclasses import dataclass, field
from enum import Enum, auto

from relay.model.arguments import Arguments
from relay.model.usage import Usage
from relay.wire.jsonx import Json


class Kind(Enum):
    TEXT = auto()
    REASONING = auto()
    REFUSAL = auto()
    CALL = auto()  # of a tool that the client would run
    PROVIDER_TOOL = auto()  # it has side effects
    OTHER = auto()


class Stop(Enum):
    FINISHED = auto()
    CALLS = auto()
    LIMIT = auto()
    FILTER = auto()


@dataclass(slots=True, eq=False)
class Part:
    """A block, an item or a run of deltas. Only a decoder decides which part a frame belongs to."""

    kind: Kind
    native: Json = field(default_factory=dict)  # as it was opened
    final: Json | None = None  # as it was finished
    choice: int = 0
    position: int | None = None  # the index that the provider gave it
    text_field: str = ""  # the name under which its text came, where a dialect has several
    finished: bool = False  # the provider has said that no more of it follows
    text_is_whole: bool = False  # it has said so of the text, though not yet of the part
    signed: bool = False  # reasoning that only its maker can read back
    awaits_signature: bool = False  # reasoning that a provider would refuse as it stands
    envelope: str = ""  # reasoning of another dialect, for the client to carry


@dataclass(slots=True, eq=False)
class Call(Part):
    id: str = ""
    name: str = ""
    namespace: str = ""
    form: str = "function"  # any other has free-form input
    arguments: Arguments = field(default_factory=Arguments)
    doubtful: bool = False  # a limit may have cut it without a trace
    flagged: bool = False  # the provider says that it is unusable
    withdrawn: bool = False  # and has gone on without it


@dataclass(slots=True)
class Began:
    native: Json


@dataclass(slots=True)
class Opened:
    part: Part


@dataclass(slots=True)
class Delta:
    part: Part
    text: str


@dataclass(slots=True)
class Section:
    """A new paragraph of a part."""

    part: Part
    native: Json


@dataclass(slots=True)
class Detail:
    """What the model has no word for: a signature, a citation, log probabilities, a provider-side tool's progress."""

    part: Part | None
    native: Json
    shows: bool = False  # it counts as output
    runs: bool = False  # a client may run the call on seeing it
    text: str = ""  # reasoning in it that has come in no other form


@dataclass(slots=True)
class Closed:
    part: Part


@dataclass(slots=True)
class Stopped:
    stop: Stop
    reason: str = ""  # the provider's word for it
    choice: int = 0
    native: Json | None = None
    cause: str = ""  # the word that decided `stop`, if a gateway passed on another beside its own
    sequence: str | None = None  # the stop sequence that was met


@dataclass(slots=True)
class Failed:
    """A reason or a terminal that is itself a report of failure."""

    report: Json
    terminal: Json | None = None


@dataclass(slots=True)
class Terminal:
    """The dialect's last frame."""

    misnamed: bool = False  # its name does not fit its status
    has_error: bool = False  # beside its answer, so it needs masking


@dataclass(slots=True)
class Ended:
    """The tracker's word that the answer is whole."""

    usage: Usage
    report: Json | None = None  # the provider's own usage object. None: write one from `usage`
    native: Json | None = None


@dataclass(slots=True)
class Counted:
    """A frame of nothing but usage."""


@dataclass(slots=True)
class Numbered:
    sequence: int


@dataclass(slots=True)
class Unknown:
    native: Json


PartEvent = Opened | Delta | Section | Detail | Closed
Event = Began | PartEvent | Stopped | Failed | Terminal | Ended | Counted | Numbered | Unknown


class Answer:
    """What events add up to."""

    def __init__(self) -> None:
        self.head: Json | None = None
        self.texts: dict[Part, list[str]] = {}  # every part, in order
        self.open: dict[Part, None] = {}
        self.stops: dict[int, Stopped] = {}
        self.ended: Ended | None = None

    def apply(self, event: Event) -> None:
        match event:
            case Delta(part, text):
                self.texts[part].append(text)
            case Opened(part):
                self.texts[part], self.open[part] = [], None
            case Closed(part):
                self.open.pop(part, None)
            case Began(native):
                self.head = native
            case Stopped():
                self.stops[event.choice] = event
            case Ended():
                self.ended = event

    def text_of(self, part: Part) -> str:
        if isinstance(part, Call) and part.form == "function":
            return part.arguments.one_set() or "".join(self.texts[part])
        return "".join(self.texts[part])

    @property
    def text(self) -> str:
        return "".join(piece for part, pieces in self.texts.items() if part.kind is Kind.TEXT for piece in pieces)
