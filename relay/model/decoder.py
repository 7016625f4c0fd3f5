"""What the rules need from a reader of one dialect's answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from relay.model.answer import Call, Delta, Event, Part
from relay.model.usage import Usage
from relay.wire import jsonx
from relay.wire.jsonx import Json


class PlainText(NamedTuple):
    """Reads a frame's data if it is only more text for one part. `decode` refuses any other."""

    decode: Callable[[str], Any]
    text_of: Callable[[Any], str]


class Decoder(ABC):
    """One for each attempt. It knows providers' habits and decides nothing, and no JSON value makes it raise."""

    done_is_terminal = False  # `[DONE]` is this dialect's last frame, and its calls have no closing frame
    errors_are_final = True  # no genuine terminal can follow an error

    def __init__(self, choices: int = 1) -> None:
        self.choices = choices
        self.root: Json = {}  # the answer's own fields, such as its id and its model
        self.report: Json = {}  # its usage object
        self.usage_is_final = True

    @abstractmethod
    def frame(self, payload: Json) -> list[Event]: ...

    @abstractmethod
    def document(self, payload: Json) -> list[Event]:
        """Empty if it holds no answer. Without a `Terminal` if the answer is still to be made."""

    @abstractmethod
    def note_usage(self, payload: Json) -> None: ...

    @abstractmethod
    def usage(self) -> Usage | None: ...

    @abstractmethod
    def plain_text(self, part: Part) -> PlainText | None: ...

    def after_plain_text(self, part: Part, text: str, last: Any) -> list[Event]:
        """The events that a run of such frames amounts to. `last` is what `decode` made of the last one."""
        return self.more_arguments(part, text) if isinstance(part, Call) else [Delta(part, text)]

    @staticmethod
    def more_arguments(call: Call, fragment: Any) -> list[Event]:
        if not fragment:
            return []
        call.arguments.fragments.append(text := jsonx.as_text(fragment))
        return [Delta(call, text)]
