"""Turns the events of an upstream's dialect into events that any client's encoder can write."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from relay.core.verdict import Outcome, Verdict
from relay.model import answer
from relay.model.answer import Call, Closed, Delta, Ended, Event, Kind, Opened, Part, Stop, Stopped
from relay.model.arguments import as_object
from relay.model.dialect import Dialect
from relay.model.request import Tool
from relay.model.usage import Usage
from relay.translation.envelope import Maker, seal
from relay.translation.reading import FREE_FORM_FIELD, LEGACY_FORM
from relay.wire.jsonx import as_text, string

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_SHOWN = (Kind.TEXT, Kind.REASONING, Kind.REFUSAL)
_AT_A_STOP_SEQUENCE = Verdict(Outcome.COMPLETED, "stop_sequence")
_OF_THE_ITEM = ("type", "id", "call_id", "status")


@dataclass(slots=True)
class Restoration:
    """What the translation of a request leaves to be done on its answer."""

    tools: dict[str, Tool] = field(default_factory=dict)  # by the name that each was sent under
    used_ids: set[str] = field(default_factory=set)
    stops: list[str] = field(default_factory=list)  # that the target could not take


class AnswerTranslator:
    """One part is open at a time, and each change of kind opens a new one. Calls are held until the verdict, so each
    comes out whole. What has no counterpart is dropped.
    """

    def __init__(
        self, source: Dialect, maker: Maker, restoration: Restoration, request_id: str, usage: Callable[[], Usage]
    ) -> None:
        self._source, self._maker, self._restoration = source, maker, restoration
        self._request_id, self._usage = request_id, usage
        self._theirs: Part | None = None
        self._ours: Part | None = None
        self._reasoning: dict[Part, list[str]] = {}  # that has not been sealed yet
        self._withheld = ""  # text that may be the start of a stop sequence
        self._stop = Stopped(Stop.FINISHED)
        self._has_begun = self._at_stop_sequence = False
        self._calls = 0
        self._has_legacy_call = False
        self.verdict: Verdict | None = None

    def passes(self, part: Part) -> Part | None:
        return self._ours if part is self._theirs and not self._restoration.stops else None

    def events(self, events: list[Event]) -> list[Event]:
        out: list[Event] = []
        for event in events:
            if not self._has_begun:
                model = string(event.native.get("model")) if type(event) is answer.Began else ""
                out.append(answer.Began({"model": model} if model else {}))
                self._has_begun = True
            if type(event) is Ended:
                return out + self._ending(event.usage)
            if not self._at_stop_sequence:
                self._take(event, out)
        if self._at_stop_sequence:
            self.verdict = _AT_A_STOP_SEQUENCE
            out += self._ending(self._usage())
        return out

    def _take(self, event: Event, out: list[Event]) -> None:
        match event:
            case Delta(part, text) if part.kind in _SHOWN:
                if part is not self._theirs:
                    self._open(part, out)
                self._say(part, text, out)
            case answer.Detail(part, text=text) if part and text:
                self._take(Delta(part, text), out)
            case answer.Section(part) if part is self._theirs and part.kind is Kind.REASONING:
                self._say(part, "\n\n", out)
            case Opened(part) if isinstance(part, Call):
                self._close(out)
                self._call(part, out)
            case Opened(part) if part.kind is Kind.REASONING:
                self._reasoning[part] = []
            case Closed(part) if part is self._theirs:
                self._close(out)
            case Closed(part) if part in self._reasoning:
                self._close(out)
            case Stopped() if self._stop.stop in (Stop.FINISHED, Stop.CALLS):
                self._stop = Stopped(event.stop, sequence=event.sequence)

    def _open(self, part: Part, out: list[Event]) -> None:
        self._close(out, but=part)
        self._theirs, self._ours = part, Part(part.kind)
        if part.kind is Kind.REASONING:
            self._reasoning.setdefault(part, [])
            self._ours.envelope = seal(self._maker, None)  # in case it is cut
        out.append(Opened(self._ours))

    def _say(self, part: Part, text: str, out: list[Event]) -> None:
        assert self._ours is not None
        if part.kind is Kind.REASONING:
            self._reasoning[part].append(text)
        elif stops := self._restoration.stops:
            text = self._before_any(stops, self._withheld + text)
        if text:
            out.append(Delta(self._ours, text))

    def _before_any(self, stops: list[str], text: str) -> str:
        if found := [(at, stop) for stop in stops if (at := text.find(stop)) >= 0]:
            at, sequence = min(found)
            self._stop, self._at_stop_sequence, self._withheld = Stopped(Stop.FINISHED, sequence=sequence), True, ""
            return text[:at]
        starts = range(max(0, len(text) - max(map(len, stops)) + 1), len(text))
        at = next((at for at in starts if any(stop.startswith(text[at:]) for stop in stops)), len(text))
        self._withheld = text[at:]
        return text[:at]

    def _close(self, out: list[Event], but: Part | None = None) -> None:
        """Also seals any reasoning that has been signed but had no text."""
        theirs, ours, self._theirs, self._ours = self._theirs, self._ours, None, None
        if theirs is not None and ours is not None:
            if self._withheld:
                out.append(Delta(ours, self._withheld))
                self._withheld = ""
            if theirs in self._reasoning and (envelope := self._envelope(theirs)):
                ours.envelope, ours.signed = envelope, theirs.signed
            out.append(Closed(ours))
        for part in [each for each in self._reasoning if each is not but]:
            if envelope := self._envelope(part):
                out += _bare_reasoning(envelope)

    def _envelope(self, part: Part) -> str:
        native = self._source.signed_form(part, "".join(self._reasoning[part]))
        if native or part.finished:
            del self._reasoning[part]
        return seal(self._maker, native) if native else ""

    def _call(self, theirs: Call, out: list[Event]) -> None:
        if self._has_legacy_call:  # the client can take one, and the model will ask for the rest again
            return
        tool, used = self._restoration.tools.get(theirs.name) or Tool(theirs.name), self._restoration.used_ids
        self._calls += 1
        is_usable = theirs.id not in used and _PORTABLE_ID.fullmatch(theirs.id)  # an agent erases a call that it knows
        call = Call(Kind.CALL, name=tool.name, namespace=tool.namespace, form=tool.form, finished=True)
        call.id = theirs.id if is_usable else f"call_{self._request_id}{self._calls}"
        used.add(call.id)
        text = _arguments(theirs)
        if tool.form == LEGACY_FORM:
            call.form, call.text_field, self._has_legacy_call = "function", LEGACY_FORM, True
        elif tool.form == "custom":
            text = as_text(as_object(text).get(FREE_FORM_FIELD, text))
        call.arguments.fragments.append(text)
        if native := self._source.signed_form(theirs, ""):
            out += _bare_reasoning(seal(self._maker, native, call.id))
        out += (Opened(call), Delta(call, text), Closed(call))

    def _ending(self, usage: Usage) -> list[Event]:
        out: list[Event] = []
        if self._stop.stop in (Stop.FINISHED, Stop.CALLS):
            self._stop.stop = Stop.CALLS if self._calls else Stop.FINISHED
            self._stop.reason = LEGACY_FORM if self._has_legacy_call else ""
        is_in_text = self._ours is not None and self._ours.kind is Kind.TEXT and not self._reasoning
        self._close(out)
        out.insert(len(out) - is_in_text, self._stop)  # text that a limit has cut is then closed as incomplete
        return [*out, Ended(usage)]


def _arguments(call: Call) -> str:
    """Only functions are offered. A call of another form comes out as one too, so that the client learns of it."""
    if call.form == "custom":
        return as_text({FREE_FORM_FIELD: call.arguments.text})
    if call.form != "function" and not call.arguments.text:
        return as_text({key: value for key, value in (call.final or {}).items() if key not in _OF_THE_ITEM})
    text = call.arguments.one_set()
    return text if text and text != "null" else "{}"


def _bare_reasoning(envelope: str) -> list[Event]:
    part = Part(Kind.REASONING, signed=True, envelope=envelope)
    return [Opened(part), Closed(part)]
