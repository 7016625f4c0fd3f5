"""Keeps credentials out of diagnostics. Linear in the length of the text."""

import html
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from relay.wire import jsonx
from relay.wire.pauses import with_pauses

REDACTED = "[REDACTED]"
_RUN = 12
_HALF_RUN = _RUN // 2
_DUMMY_BELOW = 8
_WORTH_AN_INDEX = 256
_WINDOW, _OVERLAP = 2**16, 2**13  # a long text is read a window at a time, which lets other threads run

Span = tuple[int, int]

# Each shape starts at a word boundary or behind a fixed prefix, so no character is scanned more than a few times.
_KEY_SHAPES = re.compile(
    r"(?<![\w-])(?:"
    r"(?:sk|xai|pplx|csk|nvapi)-[\w-]{8,}|(?:sk|gsk|hf|ghp|github_pat)_\w{20,}|AIza[\w-]{30,}|A[KS]IA[A-Z0-9]{16}"
    r"|eyJ[\w-]++\.[\w-]++\.[\w-]*)",
    re.ASCII,
)
_AFTER_A_LABEL = re.compile(r"(://[^\s:/@]*+:)[^\s/]+(?=@)|([?&](?:api[_-]?key|key|token)=)[\w.~%+-]+", re.I)
_BEARER = re.compile(r"(\bbearer(?:[ \t]++|%20))([\w~+/=-]++(?:\.[\w~+/=-]++)*+)", re.I)
_ESCAPE = r"%(?:25){0,2}[0-9A-Fa-f]{2}|(?<!\\)\\++(?:/|u00[0-9A-Fa-f]{2}|x[0-9A-Fa-f]{2})|&(?:amp;){0,2}#?\w{2,8};"
_CHARACTER = re.compile(f"{_ESCAPE}|.", re.ASCII)
_ESCAPED_WORD = re.compile(rf"(?<![\w+/=.~!$*@-])[\w+/=.~!$*@-]*+(?:(?:{_ESCAPE})[\w+/=.~!$*@-]*+)++", re.ASCII)
_BACKSLASHED = re.compile(r"\\++(?:u00([0-9A-Fa-f]{2})|x([0-9A-Fa-f]{2}))?")

_PLAIN_NAME = re.compile(r"[\w./-]*+")  # a model or an id, as every request has
_PROSE_AFTER_BEARER = frozenset(
    {"auth", "authentication", "authorization", "header", "or", "scheme", "token", "tokens"}
)


class Masker:
    """Cheap to make, since every request has one for its client's key."""

    def __init__(self, credentials: Sequence[str] = (), also: Masker | None = None) -> None:
        self._credentials = credentials
        self._long = [key for key in credentials if len(key) >= _RUN]
        self._joined = joined = "\n".join(self._long)
        if "+" in joined:
            self._joined += "\n" + joined.replace("+", " ")  # as a server that decodes a form has it
        self._also = also
        self._index: tuple[set[str], set[str]] | None = None

    def text(self, text: str) -> str:
        return _redacted(text, self.secrets_in(text))

    def credentials(self, text: str) -> str:
        """Only those that are known, so that a signed link keeps working."""
        return _redacted(text, sorted([*self._known_in(text), *_escaped(text, self._known_in)]))

    def secrets_in(self, text: str) -> Iterable[Span]:
        """Where they are, in order. The spans may overlap."""
        if len(text) > _WINDOW + _OVERLAP:
            return self._secrets_by_window(text)
        spans = self._keys_in(text)
        if not _PLAIN_NAME.fullmatch(text):
            spans += _escaped(text, self._keys_in)
            spans += (found.span(2) for found in _BEARER.finditer(text) if found[2] not in _PROSE_AFTER_BEARER)
            spans += ((found.end(1 if found[1] else 2), found.end()) for found in _AFTER_A_LABEL.finditer(text))
        return sorted(spans)

    def _secrets_by_window(self, text: str) -> Iterator[Span]:
        for at in with_pauses(range(0, len(text), _WINDOW)):
            spans = self.secrets_in(text[at : at + _WINDOW + _OVERLAP])
            yield from ((at + start, at + end) for start, end in spans if start < _WINDOW)

    def is_quoted_in(self, text: str) -> bool:
        """A quick look for a whole credential, in what is not a diagnostic."""
        quoted = any(key in text for key in self._long)
        return quoted or (self._also is not None and self._also.is_quoted_in(text))

    def value(self, root: Any) -> Any:
        """A copy of a JSON value with every string masked. A huge one is cut, since this cannot wait for a thread."""
        box = [root]
        stack: list[Any] = [box]
        while stack:
            container = stack.pop()
            for key, member in with_pauses(container.items() if type(container) is dict else enumerate(container)):
                if type(member) is str:
                    masked = self.text(member[: jsonx.LARGE])
                    container[key] = masked if len(member) <= jsonx.LARGE else masked[:-_OVERLAP]
                elif type(member) is dict:
                    container[key] = {self.text(name): each for name, each in member.items()}
                    stack.append(container[key])
                elif type(member) is list:
                    container[key] = list(member)
                    stack.append(container[key])
        return box[0]

    def body(self, body: bytes) -> bytes | None:
        """JSON is masked after decoding, since an escape could hide a key. A clean body keeps its bytes.

        A large one would take too much memory to decode, and is masked as text. None if that has broken its JSON.
        """
        if len(body) > jsonx.LARGE:
            text = body.decode("latin-1")
            spans = self.secrets_in(_without_json_escapes(text))
            masked = _redacted(text, spans).encode("latin-1")
            return None if masked != body and jsonx.is_json(body) and not jsonx.is_json(masked) else masked
        try:
            value = jsonx.loads_exact(body)
        except ValueError:
            return self.text(body.decode("latin-1")).encode("latin-1")
        masked = jsonx.dumps(self.value(value))
        return body if masked == jsonx.dumps(value) else masked

    def _keys_in(self, text: str) -> list[Span]:
        return self._known_in(text) + [found.span() for found in _KEY_SHAPES.finditer(text)]

    def _known_in(self, text: str) -> list[Span]:
        return self._spans(text) + (self._also._spans(text) if self._also else [])

    def _spans(self, text: str) -> list[Span]:
        spans: list[Span] = []
        for key in self._credentials:
            if len(key) < _RUN and key and key in text:
                label = "(?i:bearer) " if len(key) < _DUMMY_BELOW else ""
                spans += (found.span(1) for found in re.finditer(f"{label}({re.escape(key)})", text))
        runs, halves = (self._joined, self._joined) if len(text) < _WORTH_AN_INDEX else self._indexed()
        # Any run of 12 covers a whole aligned piece of 6, so most of the text costs one lookup per 6 characters.
        for piece in range(0, len(text) - _HALF_RUN + 1, _HALF_RUN) if runs else ():
            if text[piece : piece + _HALF_RUN] in halves:
                starts = range(max(0, piece - _HALF_RUN + 1), min(piece, len(text) - _RUN) + 1)
                spans += [(start, start + _RUN) for start in starts if text[start : start + _RUN] in runs]
        return spans

    def _indexed(self) -> tuple[set[str], set[str]]:
        def windows(size: int) -> set[str]:
            return {self._joined[at : at + size] for at in range(len(self._joined) - size + 1)}

        self._index = self._index or (windows(_RUN), windows(_HALF_RUN))
        return self._index


def _redacted(text: str, spans: Iterable[Span]) -> str:
    kept, position = list[str](), 0
    for start, end in spans:
        if start > position or not kept:
            kept += (text[position:start], REDACTED)
        position = max(position, end)
    return "".join(kept) + text[position:] if kept else text


def _without_json_escapes(text: str) -> str:
    """Or the letter of a line break would be taken for the start of the next word. Everything keeps its place."""
    for letter in "bfnrt":
        text = text.replace(f"\\{letter}", "  ")
    return text


def _escaped(text: str, keys_in: Callable[[str], list[Span]]) -> Iterator[Span]:
    """Keys in words that have escapes. If it is not clear where in its word one stands, the whole word goes."""
    for word in _ESCAPED_WORD.finditer(text):
        if len(word[0]) <= _DUMMY_BELOW or not keys_in(plain := _unescaped(word[0])):
            continue
        starts = [found.start() for found in _CHARACTER.finditer(text, *word.span())] + [word.end()]
        if len(starts) == len(plain) + 1:
            yield from ((starts[start], starts[end]) for start, end in keys_in(plain))
        else:
            yield word.span()


def _unescaped(word: str) -> str:
    """As in a URL, JSON or HTML, each of which may be inside another."""
    for _ in range(3):
        word = html.unescape(unquote(word))
        word = _BACKSLASHED.sub(lambda found: chr(int(code, 16)) if (code := found[1] or found[2]) else "", word)
    return word
