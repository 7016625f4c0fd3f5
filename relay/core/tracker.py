"""One attempt's body goes in; the frames that the client may have, and one verdict, come out.

Each frame is parsed once. Its meaning moves the tracker, and its original bytes go to the holdback. The end of the
body, a break and a timeout are inputs like any other. The first verdict stands, and later input is discarded.

    SNIFFING -> DOCUMENT ----------------------------------------> CLOSED
             -> STREAM -> (a terminal other than [DONE]) LINGERING -> CLOSED
"""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from relay.core import reasons
from relay.core.dialect import Dialect, Removal
from relay.core.errors import ProviderError, error_in, shorten
from relay.core.facts import DIAGNOSTIC, MISNAMED, OUTPUT, PING, PROGRESS, REASON, TERMINAL, USAGE_ONLY, Call
from relay.core.holdback import FINAL, Holdback
from relay.core.limits import CODE_CHARS, FRAME_BYTES, HELD_BYTES, MESSAGE_CHARS, MIB
from relay.core.masking import Masker
from relay.core.verdict import UNVERIFIED, Cut, Outcome, Verdict, truncated
from relay.wire import jsonx, sse
from relay.wire.jsonx import Json

_PLAIN = PROGRESS | OUTPUT
_SHORT = 8192  # a bare error is looked for only in this many bytes
_END_OF_BARE = re.compile(rb"\n(?:\r?\n|data:|event:)")
_TRUST_DONE = "It sent [DONE] with no finish reason. If it ends healthy streams so, set trust_done on the upstream."


class State(Enum):
    SNIFFING = auto()  # the first bytes decide between SSE and JSON
    DOCUMENT = auto()
    STREAM = auto()
    LINGERING = auto()  # the verdict is in; a [DONE] may still be appended
    CLOSED = auto()


@dataclass(slots=True)
class Rules:
    choices: int = 1
    whole: bool = False
    stream_calls: bool = False
    trust_done: bool = False
    hide_usage: bool = False
    needs_terminal: bool = True  # the client reads a stream, so an answer that is still queued is no answer


class Tracker:
    def __init__(self, dialect: Dialect, rules: Rules, masker: Masker) -> None:
        self._dialect = dialect
        self._rules = rules
        self._masker = masker
        self._framer = sse.Framer()
        self._start = bytearray()
        self._evidence: ProviderError | None = None
        self.state = State.SNIFFING
        self.reader = dialect.reader(rules.choices)
        self.holdback = Holdback(whole=rules.whole, stream_calls=rules.stream_calls)
        self.awaits_rest = False  # after a stop reason or a bare error, only a short wait is due
        self.verdict: Verdict | None = None
        self.document: bytes | None = None  # the answer, if it came as JSON
        self.failed_terminal: Json | None = None  # the upstream's own, masked
        self.withheld_calls = 0

    @property
    def buffered(self) -> int:
        return self.holdback.size + len(self._framer.pending) + len(self._start)

    def feed(self, data: bytes) -> int:
        """Returns the meanings of the frames that this read completed."""
        if self.state is not State.STREAM and not (data := self._before_or_after_stream(data)):
            return 0
        seen = 0
        for frame in self._framer.feed(data):
            seen |= self._on_frame(frame)
        if pending := self._framer.pending:
            if len(pending) > FRAME_BYTES:
                self._too_large()
            elif len(pending) < _SHORT and pending.startswith(b"{") and _is_error(pending):
                self.awaits_rest = True  # no blank line may ever follow a bare error
                seen |= PROGRESS
        return seen

    def end(self, cut: Cut, detail: str = "") -> None:
        """The body is over: it ended (EOF), broke (RESET), or is no longer waited for."""
        if self.state is State.DOCUMENT:
            self._on_document(cut, detail)
        elif self.state is not State.CLOSED and _counts_unclosed(rest := self._framer.rest()):
            self._on_frame(rest)
        if self.verdict is None:
            if self.reader.finished and not self.reader.trailing and cut is not Cut.MALFORMED:
                self._settle(self._dialect.closing_frame)
            else:
                self._cut(cut, detail)
        self.state = State.CLOSED

    def abandon(self, verdict: Verdict) -> None:
        """Ends the attempt for a cause that is not the upstream's."""
        if self.verdict is None:
            self._lose(verdict)
        self.state = State.CLOSED

    def _before_or_after_stream(self, data: bytes) -> bytes:
        """Returns what is left for the framer."""
        if self.state in (State.LINGERING, State.CLOSED):
            return data if self.state is State.LINGERING else b""
        self._start += data
        if self.state is State.SNIFFING and not sse.BOM.startswith(self._start):
            first = (data if len(self._start) > len(data) + 3 else self._start.removeprefix(sse.BOM)).lstrip()[:1]
            if first:
                self.state = State.DOCUMENT if first in b"{[<" else State.STREAM
        if self.state is State.DOCUMENT and len(self._start) - len(data) < _SHORT and _opens_with_error(self._start):
            self.state = State.STREAM
        if self.state is State.STREAM:
            data, self._start = bytes(self._start).removeprefix(sse.BOM), bytearray()
            return data
        if len(self._start) > FRAME_BYTES:
            self._too_large()
        return b""

    def _on_frame(self, frame: bytes) -> int:
        name, data = sse.fields(frame)
        if self.verdict is not None:
            if self.state is State.LINGERING and _is_done(data):
                self.holdback.ready.append(frame)
                self.state = State.CLOSED
            return 0
        if len(frame) > FRAME_BYTES:
            return self._too_large()
        if not data or data[:2] == b"[D":
            return self._on_other(frame, name, data, None)
        try:
            event = jsonx.loads(data)
        except ValueError:
            return self._on_other(frame, name, data, None)
        if type(event) is not dict:
            return self._on_other(frame, name, data, event)
        if error := error_in(event, name):
            self._on_error(error)
            if name == sse.BARE and self.verdict is None and b"\ndata:" in frame:
                self._cut(Cut.MALFORMED, "A bare error ran into the frame behind it.")
            return PROGRESS
        if name == sse.BARE:
            return self._cut(Cut.MALFORMED, "A JSON object came outside any frame.")
        meaning = self.reader.read(event)
        if meaning == _PLAIN and self.holdback.flowing and not self.awaits_rest:
            self.holdback.ready.append(frame)
        else:
            self._on_event(frame, meaning)
        return meaning

    def _on_other(self, frame: bytes, name: bytes, data: bytes | None, value: Any) -> int:
        """A frame that holds no JSON object. `value` is what it holds, if it is readable."""
        if name == b"error":
            return self._on_error(ProviderError(jsonx.string(value) or (data or b"").decode(errors="replace")))
        if data is None:
            self._hold(frame, 0)
        elif value is not None:
            self._hold(frame, _PLAIN)
            return _PLAIN
        elif _is_done(data):
            self._on_done(frame)
        elif data.strip() not in (b"", b"null") and name not in (b"ping", b"keepalive"):
            self._cut(Cut.MALFORMED, "A frame was not JSON.")
        return 0

    def _on_event(self, frame: bytes, meaning: int) -> None:
        reader = self.reader
        if meaning & (REASON | TERMINAL) and self._reports_failure(frame):
            return
        if meaning & DIAGNOSTIC:
            frame = self._dialect.frame(self._masked_terminal(sse.event_in(frame, exact=True)))
        if meaning & MISNAMED:
            frame = self._dialect.frame(self._dialect.renamed(sse.event_in(frame, exact=True)))
        if not (meaning & USAGE_ONLY and self._rules.hide_usage):
            self._hold(frame, meaning | FINAL if reader.finished else meaning)
        if meaning & TERMINAL:
            self._settle()
        elif not meaning & PING:
            self.awaits_rest = reader.finished and not reader.trailing

    def _hold(self, frame: bytes, meaning: int) -> None:
        self.holdback.add(frame, meaning, self.reader.touched)
        if self.holdback.size > HELD_BYTES:
            self._cut(Cut.MALFORMED, f"More than {HELD_BYTES // MIB} MiB had to be held back.")

    def _on_error(self, error: ProviderError) -> int:
        if error.outranks(self._evidence):
            self._evidence = error
            if self.reader.errors_are_final or error.is_refusal:
                self._lose(error.verdict(self._masker))
        self.awaits_rest = True
        return PROGRESS

    def _reports_failure(self, frame: bytes | None) -> bool:
        """Ends the attempt if its reason or its terminal is itself a report of failure."""
        reader = self.reader
        if reader.failure:
            if frame and not reader.errors_are_final:
                self.failed_terminal = self._masked_terminal(sse.event_in(frame, exact=True))
            says_nothing = not (reader.failure.message or reader.failure.code)
            self._lose((self._evidence if says_nothing and self._evidence else reader.failure).verdict(self._masker))
        elif reader.stopped_short:
            if cut := reasons.first_of(reasons.GATEWAY_CUTS, reader.reasons):
                self._lose(truncated(Cut(cut.lower()), "A gateway in front of it reported this."))
        elif reason := reasons.first_of(reasons.ERRORS, reader.reasons + reader.native_reasons):
            self._lose(ProviderError(f"The upstream stopped with the reason {reason!r}.").verdict(self._masker))
        return self.verdict is not None

    def _masked_terminal(self, terminal: Json) -> Json:
        response = jsonx.obj(terminal.get("response"))
        output, response["output"] = response.get("output"), None  # model output is never masked
        masked: Json = self._masker.value(terminal)
        jsonx.obj(masked.get("response"))["output"] = output
        return masked

    def _on_done(self, frame: bytes) -> None:
        reader = self.reader
        if not reader.done_is_terminal:
            if reader.finished:
                self._settle(self._dialect.closing_frame, frame)
            else:
                self._cut(Cut.NO_TERMINAL)
        elif reader.finished:
            self._settle(frame)
        elif self._is_whole_without_reason():
            self._settle(frame, verified=False)
        else:
            self._cut(Cut.NO_TERMINAL, _TRUST_DONE)
        self.state = State.CLOSED

    def _is_whole_without_reason(self) -> bool:
        calls = self.reader.calls
        if not all(call.readable for call in calls):
            return False
        if self._rules.trust_done and (calls or self.reader.characters):
            return True
        return self.reader.ends_in_call and calls[-1].begun and not calls[-1].free_form and self._rules.choices == 1

    def _on_document(self, cut: Cut, detail: str) -> None:
        body, self._start = bytes(self._start), bytearray()
        try:
            value = jsonx.loads(body)
        except ValueError:
            self._cut(*((Cut.MALFORMED, "The body was not JSON.") if cut is Cut.EOF else (cut, detail)))
            return
        document = jsonx.obj(value)
        meaning = self.reader.read_document(document)  # a failed answer has usage and side effects too
        if error := error_in(document):
            self._lose(error.verdict(self._masker))
            return
        if self._reports_failure(None):
            return
        if not meaning or (self._rules.needs_terminal and not meaning & TERMINAL):
            self._cut(Cut.NO_TERMINAL, "The JSON body held no finished answer.")
        elif (removal := self._judge(verified=self.reader.finished)) is not None:
            self.document = jsonx.dumps(self._dialect.without(jsonx.loads_exact(body), self.reader.touched, removal))
        elif self.verdict and self.verdict.answered:
            self.document = body

    def _settle(self, *closing: bytes, verified: bool = True) -> None:
        """The provider has finished. Releases what was held, if every call is whole."""
        if self.verdict is not None:
            return
        removal = self._judge(verified=verified)
        if self.state is State.CLOSED:
            return
        touched = self.holdback.touched
        frames = self.holdback.take()
        if removal is not None:
            trimmed = (self._without(frame, touched.get(at, []), removal) for at, frame in enumerate(frames))
            frames = [frame for frame in trimmed if frame]
        self.holdback.ready += (*frames, *filter(None, closing))
        self.state = State.LINGERING

    def _judge(self, *, verified: bool) -> Removal | None:
        """Gives the verdict on an answer that the provider has ended. Returns the calls to take out of it, if any."""
        reader = self.reader
        limit = reasons.first_of(reasons.LIMITS, reader.reasons + reader.native_reasons)
        reason = limit or (reader.reasons[-1] if verified and reader.reasons else UNVERIFIED)
        if reason not in reasons.USUAL:
            reason = self._masker.text(reason[:MESSAGE_CHARS])[:CODE_CHARS]
        broken = [call for call in reader.calls if not ((call.closed or reader.reason_closes_calls) and call.readable)]
        if not (limit or reader.stopped_short):
            if broken:
                self._lose(truncated(Cut.BROKEN_CALL))
            else:
                self.verdict = Verdict(Outcome.COMPLETED, reason)
            return None
        if reader.calls and self._is_doubtful_at_limit(last := reader.calls[-1]) and last not in broken[-1:]:
            broken.append(last)
        self.verdict = Verdict(Outcome.INCOMPLETE, reason)
        self.withheld_calls = len(broken)
        return Removal(broken) if broken else None

    def _is_doubtful_at_limit(self, last: Call) -> bool:
        return self.reader.reason_closes_calls if last.free_form else not last.begun

    def _without(self, frame: bytes, touched: list[Call | None], removal: Removal) -> bytes:
        if not (event := sse.event_in(frame, exact=True)):
            return frame
        before = jsonx.dumps(event)
        trimmed = self._dialect.without(event, touched, removal)
        if trimmed is None:
            return b""
        return frame if jsonx.dumps(trimmed) == before else self._dialect.frame(trimmed)

    def _too_large(self) -> int:
        self._framer.pending.clear()
        self._start.clear()
        self.abandon(truncated(Cut.MALFORMED, f"A frame was over {FRAME_BYTES // MIB} MiB."))
        return 0

    def _cut(self, cut: Cut, detail: str = "") -> int:
        """The answer is over without a terminal. An error that came before usually says why."""
        error = self._evidence
        if error is None:
            self._lose(truncated(cut, detail))
        elif error.status or cut not in (Cut.RESET, Cut.MALFORMED):
            self._lose(error.verdict(self._masker))
        else:
            verdict = truncated(cut, f"Before that it said: {shorten(self._masker, error.message)}")
            self._lose(replace(verdict, message=verdict.message[:MESSAGE_CHARS]))
        return 0

    def _lose(self, verdict: Verdict) -> None:
        self.verdict, self.state = verdict, State.CLOSED
        self.withheld_calls = len(self.reader.calls)
        self.holdback.take()


def _is_done(data: bytes | None) -> bool:
    return data is not None and data.strip() == b"[DONE]"


def _is_error(data: bytearray) -> bool:
    return data.rstrip().endswith(b"}") and error_in(jsonx.loads_object(bytes(data))) is not None


def _opens_with_error(start: bytearray) -> bool:
    """A body that looked like JSON can be a stream with a bare error in front."""
    end = _END_OF_BARE.search(start, 0, _SHORT)
    return end is not None and _is_error(start[: end.start()])


def _counts_unclosed(frame: bytes) -> bool:
    """A last frame that lacks its blank line counts if it parses. A torn one is dropped."""
    data = sse.fields(frame)[1]
    return data is not None and (_is_done(data) or bool(jsonx.loads_object(data)))
