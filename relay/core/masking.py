"""Keeps credentials out of diagnostics. Linear in the length of the text."""

import html
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from relay.wire import jsonx

REDACTED = "[REDACTED]"
_RUN = 12
_HALF_RUN = _RUN // 2
_DUMMY_BELOW = 8
_WORTH_AN_INDEX = 256

# Each shape starts at a word boundary or behind a fixed prefix, so no character is scanned more than a few times.
_KEY_SHAPES = re.compile(
    r"(?<![\w-])(?:"
    r"(?:sk|xai|pplx|csk|nvapi)-[\w-]{8,}|(?:sk|gsk|hf|ghp|github_pat)_\w{20,}|AIza[\w-]{30,}|A[KS]IA[A-Z0-9]{16}"
    r"|eyJ[\w-]++\.[\w-]++\.[\w-]*)",
    re.ASCII,
)
_AFTER_A_LABEL = re.compile(r"(://[^\s:/@]*+:)[^\s/]+(?=@)|([?&](?:api[_-]?key|key|token)=)[\w.~%+-]+", re.I)
_BEARER = re.compile(r"(\bbearer(?:[ \t]++|%20))([\w~+/=-]++(?:\.[\w~+/=-]++)*+)", re.I)
_ESCAPE = r"%[0-9A-Fa-f]{2}|\\++(?:/|u00[0-9A-Fa-f]{2}|x[0-9A-Fa-f]{2})|&(?:amp;)*+#?\w{2,8};"
_ESCAPED_WORD = re.compile(rf"(?<![\w+/=.~!$*@-])[\w+/=.~!$*@-]*+(?:(?:{_ESCAPE})[\w+/=.~!$*@-]*+)++", re.ASCII)
_BACKSLASHED = re.compile(r"\\++(?:u00([0-9A-Fa-f]{2})|x([0-9A-Fa-f]{2}))?")
_JSON_ESCAPE = re.compile(r"\\[bfnrt]")
_PLAIN_NAME = re.compile(r"[\w./-]*+")  # a model or an id, as every request has
_PROSE_AFTER_BEARER = frozenset(
    {"auth", "authentication", "authorization", "header", "or", "scheme", "token", "tokens"}
)


class Masker:
    """Cheap to make, since every request has one for its client's key."""

    def __init__(self, credentials: Sequence[str] = (), also: "Masker | None" = None) -> None:
        self._credentials = credentials
        self._long = [key for key in credentials if len(key) >= _RUN]
        self._joined = "\n".join(self._long)
        self._also = also

    def text(self, text: str) -> str:
        kept, position = list[str](), 0
        for start, end in self.secrets_in(text):
            if start > position or not kept:
                kept += (text[position:start], REDACTED)
            position = max(position, end)
        return "".join(kept) + text[position:] if kept else text

    def secrets_in(self, text: str) -> list[tuple[int, int]]:
        """Where they are, in order. The spans may overlap."""
        spans = self._keys_in(text)
        if not _PLAIN_NAME.fullmatch(text):
            spans += (found.span() for found in _ESCAPED_WORD.finditer(text) if self._keys_in(_unescaped(found[0])))
            spans += (found.span(2) for found in _BEARER.finditer(text) if found[2] not in _PROSE_AFTER_BEARER)
            spans += ((found.end(1 if found[1] else 2), found.end()) for found in _AFTER_A_LABEL.finditer(text))
        return sorted(spans)

    def is_quoted_in(self, text: str) -> bool:
        """A quick look for a whole credential, in what is not a diagnostic."""
        quoted = any(map(text.__contains__, self._long))
        return quoted or (self._also is not None and self._also.is_quoted_in(text))

    def value(self, root: Any) -> Any:
        """A copy of a JSON value with every string masked."""
        box = [root]
        stack: list[Any] = [box]
        while stack:
            container = stack.pop()
            for key, member in container.items() if type(container) is dict else enumerate(container):
                if type(member) is str:
                    container[key] = self.text(member)
                elif type(member) is dict:
                    container[key] = {self.text(name): each for name, each in member.items()}
                    stack.append(container[key])
                elif type(member) is list:
                    container[key] = list(member)
                    stack.append(container[key])
        return box[0]

    def body(self, body: bytes) -> bytes | None:
        """JSON is masked after decoding, since an escape could hide a key. A clean body keeps its bytes.

        None for a large one with a secret in it, which would take too much memory to decode.
        """
        if len(body) > jsonx.LARGE:
            return None if self.secrets_in(_JSON_ESCAPE.sub(" ", body.decode("latin-1"))) else body
        try:
            value = jsonx.loads_exact(body)
        except ValueError:
            return self.text(body.decode("latin-1")).encode("latin-1")
        masked = jsonx.dumps(self.value(value))
        return body if masked == jsonx.dumps(value) else masked

    def _keys_in(self, text: str) -> list[tuple[int, int]]:
        spans = self._spans(text) + (self._also._spans(text) if self._also else [])
        return spans + [found.span() for found in _KEY_SHAPES.finditer(text)]

    def _spans(self, text: str) -> list[tuple[int, int]]:
        spans: list[tuple[int, int]] = []
        for key in self._credentials:
            if len(key) < _RUN and key and key in text:
                label = "(?i:bearer) " if len(key) < _DUMMY_BELOW else ""
                spans += (found.span(1) for found in re.finditer(f"{label}({re.escape(key)})", text))
        runs, halves = (self._joined, self._joined) if len(text) < _WORTH_AN_INDEX else self._index
        # Any run of 12 covers a whole aligned piece of 6, so most of the text costs one lookup per 6 characters.
        for piece in range(0, len(text) - _HALF_RUN + 1, _HALF_RUN) if runs else ():
            if text[piece : piece + _HALF_RUN] in halves:
                starts = range(max(0, piece - _HALF_RUN + 1), min(piece, len(text) - _RUN) + 1)
                spans += [(start, start + _RUN) for start in starts if text[start : start + _RUN] in runs]
        return spans

    @cached_property
    def _index(self) -> tuple[set[str], set[str]]:
        def windows(size: int) -> set[str]:
            return {self._joined[at : at + size] for at in range(len(self._joined) - size + 1)}

        return windows(_RUN), windows(_HALF_RUN)


def _unescaped(word: str) -> str:
    """As in a URL, JSON or HTML, each of which may be inside another."""
    for _ in range(3):
        word = html.unescape(unquote(word))
        word = _BACKSLASHED.sub(lambda found: chr(int(code, 16)) if (code := found[1] or found[2]) else "", word)
    return word
