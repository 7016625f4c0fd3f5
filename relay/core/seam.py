"""Where a second attempt's text joins the text that the client already has. Never a gap, never a repeat."""

from abc import ABC, abstractmethod

ASKED = 40
SHORTEST = 20
_MOST_OWED = 80  # about a sentence. It also bounds the text that is held back
_END_TAG = "</end>"
_MOST_CANDIDATES = 256
_LONGEST_INDENT = 4096


class SeamMismatch(Exception):
    pass


class Seam(ABC):
    """A weak model answers with nothing, or a full stop, and is done. That would make the cut look whole, so such a
    reply is taken only if the provider had closed the text.
    """

    def __init__(self, *, was_closed: bool) -> None:
        self._may_be_over = was_closed
        self.settled = False

    @abstractmethod
    def feed(self, text: str) -> str:
        """Returns the part of the reply that is now known to be new."""

    @abstractmethod
    def close(self, *, by_call: bool) -> str:
        """The reply's opening text is over. Settles, or raises."""


class VerifiedSeam(Seam):
    """The reply must begin with an ending of the sent text.

    A model that repeats more than it was asked to is often only copying: it rounds off the cut sentence and stops. So
    such a reply owes one new character for every two that it repeated unasked.
    """

    def __init__(self, sent: str, *, was_closed: bool = False, call_had_begun: bool = False) -> None:
        super().__init__(was_closed=was_closed)
        self._sent = sent
        self._call_had_begun = call_had_begun
        self._reply: list[str] = []
        self._length = 0
        self._candidates: list[int] | None = None  # the overlaps that the reply could still turn out to have
        self._longest_fit = 0
        self._new: str | None = None  # what has followed the overlap, once that is known
        self._owed = 0

    @property
    def instruction(self) -> str:
        return (
            "Your last message was cut off. Continue it. Begin your reply with the exact characters between the tags "
            "below, which are its end, and go straight on from there. Do not write the tags, and add no comment.\n"
            f"<end>{self._sent[-ASKED:]}{_END_TAG}"
        )

    def feed(self, text: str) -> str:
        self._new = self._past_overlap(text) if self._new is None else self._new + text
        if self._new is None or _may_become_the_tag(self._new):
            return ""
        if self._new.lstrip().startswith(_END_TAG):  # copied from the instruction
            self._new = self._new.lstrip().removeprefix(_END_TAG)
        new = self._new
        self.settled = self._goes_on(new)
        return new if self.settled else ""

    def close(self, *, by_call: bool) -> str:
        reply = "".join(self._reply)
        if self._new is None and self._longest_fit:
            self._new = self._after(self._longest_fit).removeprefix(_END_TAG)
        if self._new is None:
            self.settled = by_call and self._call_had_begun and not reply.strip()
        else:
            self.settled = by_call or self._may_be_over or self._goes_on(self._new)
        if not self.settled:
            raise SeamMismatch
        return self._new or ""

    def _goes_on(self, new: str) -> bool:
        return len(new) >= self._owed and _says_something(new)

    def _after(self, overlap: int) -> str:
        self._owed = min((overlap - ASKED) // 2, _MOST_OWED)
        return "".join(self._reply)[overlap:]

    def _past_overlap(self, text: str) -> str | None:
        sent, known = self._sent, self._length
        self._reply.append(text)
        self._length += len(text)
        if self._candidates is None:
            if self._length < min(SHORTEST, len(sent)):
                return None
            text, known = "".join(self._reply), 0
            self._candidates = self._overlaps_opening_with(text[: min(SHORTEST, len(sent))])
        alive = [size for size in self._candidates if sent.startswith(text[: size - known], len(sent) - size + known)]
        fits = [size for size in alive if size <= self._length]
        if (asked := min(ASKED, len(sent))) in fits:
            return self._after(asked)
        self._longest_fit = max([self._longest_fit, *fits])
        self._candidates = [size for size in alive if size > self._length]
        if self._candidates:
            return None
        if not self._longest_fit:
            raise SeamMismatch
        return self._after(self._longest_fit)

    def _overlaps_opening_with(self, opening: str) -> list[int]:
        sent = self._sent
        sizes = {len(sent)} if sent.startswith(opening) else set()
        end = len(sent)
        while len(sizes) < _MOST_CANDIDATES and (start := sent.rfind(opening, 0, end)) >= 0:
            sizes.add(len(sent) - start)
            end = start + len(opening) - 1
        return list(sizes)


class PrefilledSeam(Seam):
    """The model goes on from a prefill, which some providers echo.

    Trailing whitespace derails or is refused in a prefill, so it is left out there and removed from the reply.
    """

    def __init__(self, sent: str, *, was_closed: bool = False) -> None:
        super().__init__(was_closed=was_closed)
        self.prefill = sent.rstrip()
        self._space = sent[len(self.prefill) :]
        self._echo = self.prefill.lstrip()
        self._new = ""
        self._indent = ""  # the whitespace that the reply opens with
        self._echoed: int | None = 0 if self.prefill else None  # None once an echo is ruled out or over

    def feed(self, text: str) -> str:
        if self._echoed == 0 and len(self._indent) < _LONGEST_INDENT:
            self._indent += text[: len(text) - len(text.lstrip())]
            text = text.lstrip()
        if (echoed := self._echoed) is not None:
            wanted = len(self._echo) - echoed
            if not self._echo.startswith(text[:wanted], echoed):
                text = self._not_an_echo(text)
            elif len(text) < wanted:
                self._echoed = echoed + len(text)
                return ""
            elif self._could_be_said_twice():
                raise SeamMismatch
            else:
                text, self._echoed = text[wanted:], None
        shared = _shared_start(self._space, text)
        self._space = self._space[shared:]
        self._new += text[shared:]
        self.settled = _says_something(self._new)
        return self._new if self.settled else ""

    def close(self, *, by_call: bool) -> str:
        if self._echoed is not None:
            self.feed(self._not_an_echo(""))
        if not (self.settled or by_call or self._may_be_over):
            raise SeamMismatch
        self.settled = True
        return self._new

    def _not_an_echo(self, text: str) -> str:
        reply, self._echoed = self._echo[: self._echoed] + text, None
        if _shared_start(self._echo, reply) >= SHORTEST:
            raise SeamMismatch  # it began again, and then said something else
        return self._indent + reply

    def _could_be_said_twice(self) -> bool:
        """After `*` or `abab`, or behind other whitespace, the same again may be new text as well as an echo."""
        prefill = self.prefill
        if self._indent + self._echo != prefill or (self._space and self._indent.startswith(self._space)):
            return True
        return not self._space and (len(prefill) < 3 or prefill in (prefill * 2)[1:-1])


def ends_with_the_tag(text: str) -> bool:
    """The model has gone from its answer to reciting the instruction."""
    return text.rstrip().endswith(_END_TAG)


def _may_become_the_tag(text: str) -> bool:
    return 0 < len(text.lstrip()) < len(_END_TAG) and _END_TAG.startswith(text.lstrip())


def _says_something(text: str) -> bool:
    return len(text) > ASKED or bool(text.replace(".", "").strip())


def _shared_start(first: str, second: str) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)))
