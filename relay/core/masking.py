"""Keeps credentials out of diagnostics. Linear in the length of the text."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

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
_PLAIN_NAME = re.compile(r"[\w./-]*+")  # a model or an id, as every request has
_PROSE_AFTER_BEARER = frozenset(
    {"auth", "authentication", "authorization", "header", "or", "scheme", "token", "tokens"}
)


class Masker:
    """Cheap to make, since every request has one for its client's key."""

    def __init__(self, credentials: Sequence[str] = (), also: "Masker | None" = None) -> None:
        self._credentials = credentials
        self._joined = "\n".join([key for key in credentials if len(key) >= _RUN])
        self._also = also

    def text(self, text: str) -> str:
        spans = self._spans(text) + (self._also._spans(text) if self._also else [])
        if not spans and _PLAIN_NAME.fullmatch(text) and not _KEY_SHAPES.search(text):
            return text
        kept, position = list[str](), 0
        for start, end in sorted(spans):
            if start > position or not kept:
                kept += (text[position:start], REDACTED)
            position = max(position, end)
        text = "".join(kept) + text[position:]
        text = _BEARER.sub(lambda found: found[0] if found[2] in _PROSE_AFTER_BEARER else found[1] + REDACTED, text)
        text = _AFTER_A_LABEL.sub(lambda found: (found[1] or found[2]) + REDACTED, text)
        return _KEY_SHAPES.sub(REDACTED, text)

    def is_quoted_in(self, text: str) -> bool:
        """A quick look for a whole credential, in what is not a diagnostic."""
        quoted = any(key in text for key in self._credentials if len(key) >= _RUN)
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

    def body(self, body: bytes) -> bytes:
        """JSON is masked after decoding, since an escape could hide a key. A clean body keeps its bytes."""
        try:
            value = jsonx.loads_exact(body)
        except ValueError:
            return self.text(body.decode("latin-1")).encode("latin-1")
        masked = jsonx.dumps(self.value(value))
        return body if masked == jsonx.dumps(value) else masked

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
