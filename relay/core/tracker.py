"""One attempt's frames go in; those that the client may have, and one verdict, come out.

Each frame is parsed once. Its events move the tracker, and its bytes are held beside them. The end of the body, a
break and a timeout are inputs like any other. The first verdict stands, and later input is discarded.

    READING -> (a terminal other than [DONE]) LINGERING -> CLOSED
            ---------------------------------------------> CLOSED
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Final

from relay.core import calls, reasons
from relay.core.errors import ProviderError, error_in, error_in_words, read_error, shorten
from relay.core.held import HeldFrames, Release
from relay.core.limits import CODE_CHARS, FRAME_BYTES, HELD_BYTES, MESSAGE_CHARS, MIB
from relay.core.masking import Masker
from relay.core.verdict import UNVERIFIED, Cut, Outcome, Verdict, truncated
from relay.model import answer
from relay.model.answer import Call, Closed, Delta, Detail, Event, Kind, Opened, Part, Stop, Stopped
from relay.model.dialect import Dialect
from relay.model.usage import Usage, tokens_in
from relay.wire import jsonx, sse
from relay.wire.jsonx import Json

TOO_LARGE = truncated(Cut.MALFORMED, f"A frame was over {FRAME_BYTES // MIB} MiB.")
_TRUST_DONE = "It sent [DONE] with no finish reason. If it ends healthy streams so, set trust_done on the upstream."
_SHOWN_BY_THEIR_TEXT = (Kind.TEXT, Kind.REASONING, Kind.REFUSAL)
_OPENING_BRACE: Final = ord("{")
_COMPLETED = {reason: Verdict(Outcome.COMPLETED, reason) for reason in reasons.USUAL}
_BILLED_FOR_NOTHING = 100  # tokens


class State(Enum):
    READING = auto()
    LINGERING = auto()  # the verdict is in; a [DONE] may still be appended
    CLOSED = auto()


@dataclass(slots=True)
class Rules:
    choices: int = 1
    limit: int | None = None  # the request's cap on output tokens
    whole: bool = False  # hold all output to the terminal
    commit_at_once: bool = False
    stream_calls: bool = False
    trust_done: bool = False
    hide_usage: bool = False
    needs_terminal: bool = True  # an answer that is still queued is no answer
    keeps_text: bool = False  # all of it stays in memory, so it counts as held
    prompt_tokens: Callable[[], int] = int  # an estimate, for when the provider gives no count


class Tracker:
    def __init__(self, dialect: Dialect, rules: Rules, masker: Masker) -> None:
        self._dialect, self._rules, self._masker = dialect, rules, masker
        self._error: ProviderError | None = None
        self._stops: dict[int, Stopped] = {}
        self._short_stops: dict[int, Stopped] = {}
        self._reasons_are_doubtful = False  # output has followed one, or none came before it
        self._last_output: Part | None = None
        self._has_answer = False  # output other than reasoning
        self._usage: Usage | None = None
        self._preamble = 0  # frames before the first output
        self.decoder = dialect.decoder(rules.choices)
        self.held = HeldFrames()
        self.state = State.READING
        self.verdict: Verdict | None = None
        self.calls: list[Call] = []
        self.characters = 0
        self.kept = 0  # bytes that stay in memory beside the held frames
        self.progress = 0  # counts the frames that added something
        self.data_frames = 0
        self.last_event = ""
        self.growing: Part | None = None  # the part that the last frame gave more text to
        self.has_output = self.side_effects = False
        self.awaits_rest = False  # after a stop reason or a bare error, only a short wait is due
        self.failed_terminal: Json | None = None  # the upstream's own, masked
        self.withheld_calls = 0

    @property
    def usage(self) -> Usage:
        """The provider's counts, with estimates for what it left out."""
        if self._usage is not None:
            return self._usage
        usage = self.decoder.usage()
        if usage is None or not self.decoder.usage_is_final:
            usage = usage or Usage(self._rules.prompt_tokens())
            written = tokens_in(self.characters + sum(len(call.arguments.text) for call in self.calls))
            usage = usage._replace(output_tokens=max(usage.output_tokens, written), estimated=True)
        if self.verdict is not None:
            self._usage = usage
        return usage

    def frame(self, frame: bytes) -> Release | None:
        name, data = sse.fields(frame)
        self.data_frames += data is not None
        self.growing = None
        if self.verdict is not None:
            if self.state is State.LINGERING and sse.is_done(data):
                self.state = State.CLOSED
                return Release([frame], [])
            return None
        if len(frame) > FRAME_BYTES:
            return self._lose(TOO_LARGE)
        if data and data[0] != _OPENING_BRACE and sse.is_done(data):
            return self._on_done(frame)
        try:
            payload = jsonx.loads(data) if data else None
        except ValueError:
            payload = None
        if error := error_in(payload, name) or (name == b"error" and error_in_words(payload, data)):
            self.decoder.note_usage(jsonx.obj(payload))
            return self._on_error(error, ran_on=name == sse.BARE and b"\ndata:" in frame)
        if name == sse.BARE:
            return self._cut(Cut.MALFORMED, "A JSON object came outside any frame.")
        if type(payload) is dict:
            self.last_event = jsonx.string(payload.get("type") or payload.get("object")) or "data"
            return self._on_events(frame, self.decoder.frame(payload))
        if payload is None and data is not None:
            is_empty = data.strip() in (b"", b"null") or name in (b"ping", b"keepalive")
            return None if is_empty else self._cut(Cut.MALFORMED, "A frame was not JSON.")
        self.has_output |= payload is not None
        return self._on_events(frame, [])

    def document(self, body: bytes, cut: Cut, detail: str) -> Release | None:
        """A JSON answer is a stream of one frame. `cut` is how its body ended."""
        try:
            payload = jsonx.loads_unrounded(body) if self._rules.needs_terminal else jsonx.loads(body)
        except ValueError:
            return self._cut(*((Cut.MALFORMED, "The body was not JSON.") if cut is Cut.EOF else (cut, detail)))
        self.data_frames, self.last_event = 1, "document"
        events = self.decoder.document(jsonx.obj(payload))
        self.held.add(body, events)
        for event in events:  # a failed answer has usage and side effects too
            self._note(event)
        if error := error_in(payload):
            self.decoder.note_usage(jsonx.obj(payload))
            return self._lose(error.verdict(self._masker))
        if self.verdict is not None:
            self.failed_terminal = None
            return None
        if not events or (self._rules.needs_terminal and type(events[-1]) is not answer.Terminal):
            return self._cut(Cut.NO_TERMINAL, "The JSON body held no finished answer.")
        release, self.state = self._settle(verified=len(self._stops) >= self.decoder.choices), State.CLOSED
        return release

    def end(self, cut: Cut, detail: str = "") -> Release | None:
        """The body is over: it ended (EOF), broke (RESET), or is no longer waited for."""
        release = None
        if self.verdict is None:
            if self._is_finished and not self._reasons_are_doubtful and cut is not Cut.MALFORMED:
                release = self._settle(self._dialect.closing_frame)
            else:
                self._cut(cut, detail)
        self.state = State.CLOSED
        return release

    def abandon(self, verdict: Verdict) -> None:
        """Ends the attempt for a cause that is not in its frames."""
        if self.verdict is None:
            self._lose(verdict)
        self.state = State.CLOSED

    def commit(self) -> Release | None:
        self.held.committed = True
        return self.held.release()

    def note_plain(self, events: list[Event], count: int, held: bytes) -> None:
        """For `count` frames of only more text, which went straight to the client unless they are `held`."""
        self.data_frames += count
        if held:
            self._on_events(held, events)
        else:
            self._note(events[0])
            self._is_within_limit()

    @property
    def _is_finished(self) -> bool:
        return len(self._stops) >= self._rules.choices

    def _on_events(self, frame: bytes, events: list[Event]) -> Release | None:
        of_call = gives_reason = False
        terminal, progress = None, self.progress
        for event in events:
            kind = type(event)
            if kind is answer.Terminal:
                terminal = event
                self.progress += 1
            elif kind is not answer.Numbered:
                of_call |= self._note(event)
                if kind is Stopped:
                    gives_reason = self._is_finished
                elif kind is Opened or kind is Closed:
                    self.kept += len(frame)
                elif kind is answer.Counted and self._rules.hide_usage:
                    return None
        if self.verdict is not None:
            return None
        if isinstance(terminal, answer.Terminal) and (terminal.misnamed or terminal.has_error):
            mended = self._dialect.mended_terminal(jsonx.loads_exact(sse.fields(frame)[1]), self._masker.value)
            frame = sse.encode(mended, mended["type"])
            self.decoder.root = mended["response"]
        held = self.held
        if held.committed and not (held.frames or of_call or gives_reason or terminal or self.awaits_rest):
            return Release([frame], events) if self._is_within_limit() else None
        held.add(frame, events, of_call=of_call, gives_reason=gives_reason)
        self._preamble += not self.has_output
        if terminal is not None:
            return self._settle() if self._is_finished else self._cut(Cut.NO_TERMINAL)
        if not self._is_within_limit():
            return None
        if self.progress != progress:
            self.awaits_rest = self._is_finished and not self._reasons_are_doubtful
        if not held.committed and not self._rules.whole:
            held.committed = held.free > self._preamble or (self._rules.commit_at_once and bool(events))
        return held.release()

    def _note(self, event: Event) -> bool:
        """Returns whether its frame has to wait, as part of a call."""
        if type(event) is Delta:
            part, text = event.part, event.text
            self.growing = part
            if type(part) is not Call:
                self._note_output(part)
                self.characters += len(text)
                self.kept += len(text) if self._rules.keeps_text else 0
                return False
            if not text.isspace() or part.arguments.in_string:
                self._note_output(part)
            self.kept += len(text)
            return not self._rules.stream_calls
        if type(event) is Opened:
            return self._note_opened(event.part)
        if type(event) is Stopped:
            self._note_stop(event)
            return bool(self.calls)
        if type(event) is Detail:
            if event.shows:
                self._note_output(event.part)
            self.progress += bool(event.part and event.native)
            return type(event.part) is Call and (event.runs or not self._rules.stream_calls)
        self.progress += type(event) not in (answer.Section, answer.Counted)
        if type(event) is Closed:
            self.has_output |= event.part.signed
            return type(event.part) is Call
        if type(event) is answer.Failed:
            self._note_failure(event)
        elif type(event) is answer.Unknown:
            self.has_output = self._has_answer = True
        return False

    def _note_opened(self, part: Part) -> bool:
        self.progress += 1
        if part.signed or part.kind not in _SHOWN_BY_THEIR_TEXT:
            self._note_output(part)
            self.side_effects |= part.kind is Kind.PROVIDER_TOOL
        if type(part) is not Call:
            return False
        self.calls.append(part)
        return not self._rules.stream_calls

    def _note_output(self, part: Part | None) -> None:
        self.progress += 1
        self.has_output = True
        if part is not None:
            self._last_output = part
            self._has_answer |= part.kind is not Kind.REASONING
            self._reasons_are_doubtful |= part.choice in self._stops

    def _note_stop(self, stop: Stopped) -> None:
        self.progress += stop.choice not in self._stops
        self._stops[stop.choice] = stop
        self._reasons_are_doubtful |= self.decoder.done_is_terminal and not self.has_output
        if stop.stop in reasons.SHORT:
            self._short_stops[stop.choice] = stop
            if stop.reason in reasons.GATEWAY_CUTS:
                self._lose(truncated(Cut(stop.reason), "A gateway in front of it reported this."))

    def _note_failure(self, failure: answer.Failed) -> None:
        if failure.terminal is not None:
            self.failed_terminal = self._dialect.mended_terminal(failure.terminal, self._masker.value)
        error = read_error(failure.report)
        self._lose((self._error if self._error and not (error.message or error.code) else error).verdict(self._masker))

    def _is_within_limit(self) -> bool:
        if self.kept + self.held.size > HELD_BYTES and self.verdict is None:
            self._cut(Cut.MALFORMED, f"More than {HELD_BYTES // MIB} MiB had to be held back.")
        return self.verdict is None

    def _on_error(self, error: ProviderError, *, ran_on: bool) -> Release | None:
        self.progress += 1
        self.awaits_rest, self.last_event = True, "error"
        if error.outranks(self._error):
            self._error = error
            if self.decoder.errors_are_final or error.is_refusal:
                return self._lose(error.verdict(self._masker))
        return self._cut(Cut.MALFORMED, "A bare error ran into the frame behind it.") if ran_on else None

    def _on_done(self, frame: bytes) -> Release | None:
        self.last_event, release = "[DONE]", None
        if self._is_finished:
            release = self._settle(*([] if self.decoder.done_is_terminal else [self._dialect.closing_frame]), frame)
        elif not self.decoder.done_is_terminal:
            self._cut(Cut.NO_TERMINAL)
        elif self._is_whole_without_reason():
            release = self._settle(frame, verified=False)
        else:
            self._cut(Cut.NO_TERMINAL, _TRUST_DONE)
        self.state = State.CLOSED
        return release

    def _is_whole_without_reason(self) -> bool:
        for call in self.calls:
            call.finished = True
        if not all(map(calls.is_whole, self.calls)):
            return False
        if self._rules.trust_done and self._last_output:
            return True
        last = self._last_output
        is_call = isinstance(last, Call) and last.form == "function" and self._rules.choices == 1
        return is_call and jsonx.is_json(self.calls[-1].arguments.one_set() or "")

    def _settle(self, *closing: bytes, verified: bool = True) -> Release | None:
        """The provider has finished. Releases what was held, if every call is whole."""
        removed = self._judge_calls() if self.calls else set()
        if self.verdict is None:
            self._judge(removed, verified)
        if self.verdict is None or not self.verdict.answered:
            return None
        held = self.held.take()
        frames, events = held.frames, held.events
        events.append(answer.Ended(self.usage, self.decoder.report, self.decoder.root))
        self.state, self.withheld_calls, self.held.committed = State.LINGERING, len(removed), True
        if removed:
            return Release(None, calls.without(events, removed, self._short_stops))
        return Release([*(frames or ()), *filter(None, closing)], events)

    def _judge_calls(self) -> set[Call]:
        """Returns those to take out of the answer."""
        for call in self.calls:
            call.finished |= self.decoder.done_is_terminal
        broken = {call for call in self.calls if not (call.withdrawn or calls.is_whole(call))}
        if not self._short_stops and self._reached_cap():
            cut = broken | {call for call in self.calls[-1:] if not calls.has_begun(call)}
            self._short_stops = {call.choice: Stopped(Stop.LIMIT, "length", call.choice) for call in cut}
        removed = calls.cut_by_limit(self.calls, self._short_stops)
        if broken - removed:
            self._lose(truncated(Cut.BROKEN_CALL))
        return removed | {call for call in self.calls if call.withdrawn}

    def _reached_cap(self) -> bool:
        usage, limit = self.decoder.usage(), self._rules.limit
        return bool(usage and limit and usage.output_tokens >= limit)

    def _judge(self, removed: set[Call], verified: bool) -> None:
        if self._short_stops:
            short = next(iter(self._short_stops.values()))
            self.verdict = Verdict(Outcome.INCOMPLETE, self._shown_reason(short.cause or short.reason))
            return
        stops = self._stops.values()
        announcing = {stop.choice for stop in stops if stop.stop is Stop.CALLS}
        if announcing and not self.side_effects and announcing - {call.choice for call in {*self.calls} - removed}:
            self._lose(truncated(Cut.BROKEN_CALL, "It announced a call that did not come."))
        elif not self._has_answer and verified and (lost := self._tokens_billed_for_nothing()) > _BILLED_FOR_NOTHING:
            self._lose(truncated(Cut.MALFORMED, f"It billed {lost} tokens of output, and sent none."))
        else:
            reason = self._shown_reason(next(reversed(stops)).reason) if verified and stops else UNVERIFIED
            self.verdict = _COMPLETED.get(reason) or Verdict(Outcome.COMPLETED, reason)

    def _tokens_billed_for_nothing(self) -> int:
        usage = self.decoder.usage()
        if usage is None or (self.has_output and not usage.reasoning_tokens):  # it does not say what was reasoning
            return 0
        return usage.output_tokens - usage.reasoning_tokens

    def _shown_reason(self, reason: str) -> str:
        return reason if reason in reasons.USUAL else shorten(self._masker, reason)[:CODE_CHARS]

    def _cut(self, cut: Cut, detail: str = "") -> Release | None:
        """The answer is over without a terminal. An error that came before usually says why."""
        error = self._error
        if error is None:
            return self._lose(truncated(cut, detail))
        if error.status or cut not in (Cut.RESET, Cut.MALFORMED):
            return self._lose(error.verdict(self._masker))
        verdict = truncated(cut, f"Before that it said: {shorten(self._masker, error.message)}")
        return self._lose(replace(verdict, message=verdict.message[:MESSAGE_CHARS], quotes_provider=True))

    def _lose(self, verdict: Verdict) -> Release | None:
        """Nothing more is released."""
        self.verdict, self.state = self.verdict or verdict, State.CLOSED
        self.withheld_calls = len(self.calls)
        self.held.take()
        return None
