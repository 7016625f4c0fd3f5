"""Keeps credentials out of diagnostics. Linear in the length of the text."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from relay.wire import jsonx

REDACTED = "[REDACTED]"
_RUN = 12
_HALF_RUN = _RUN // 2
_DUMMY_BELOW = 8

# Each shape starts at a word boundary or behind a fixed prefix, so no character is scanned more than a few times.
_KEY_SHAPES = re.compile(
    r"(?<![\w-])(?:"
    r"(?:sk|xai|pplx|csk|nvapi)-[\w-]{8,}|(?:sk|gsk|hf|ghp|github_pat)_\w{20,}|AIza[\w-]{30,}|A[KS]IA[A-Z0-9]{16}"
    r"|eyJ[\w-]++\.[\w-]++\.[\w-]*)",
    re.ASCII,
)
_AFTER_A_LABEL = re.compile(r"(://[^\s:/@]*+:)[^\s/]+(?=@)|([?&](?:api[_-]?key|key|token)=)[\w.~%+-]+", re.I)
_BEARER = re.compile(r"(\bbearer(?:[ \t]++|%20))([\w~+/=-]++(?:\.[\w~+/=-]++)*+)", re.I)
_PROSE_AFTER_BEARER = frozenset({"auth", "authentication", "authorization", "header", "scheme", "token", "tokens"})


class Masker:
    """Cheap to make: nothing is computed until a text needs masking."""

    def __init__(self, credentials: Iterable[str] = (), also: "Masker | None" = None) -> None:
        self._credentials = credentials
        self._also = also

    def text(self, text: str) -> str:
        spans = self._spans(text) + (self._also._spans(text) if self._also else [])
        kept, position = list[str](), 0
        for start, end in sorted(spans):
            if start > position or not kept:
                kept += (text[position:start], REDACTED)
            position = max(position, end)
        text = "".join(kept) + text[position:]
        text = _BEARER.sub(lambda found: found[0] if found[2] in _PROSE_AFTER_BEARER else found[1] + REDACTED, text)
        text = _AFTER_A_LABEL.sub(lambda found: (found[1] or found[2]) + REDACTED, text)
        return _KEY_SHAPES.sub(REDACTED, text)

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
        spans = [found.span(1) for pattern in self._short for found in pattern.finditer(text)]
        runs, halves = self._runs
        # Any run of 12 covers a whole aligned piece of 6, so most of the text costs one lookup per 6 characters.
        for piece in range(0, len(text), _HALF_RUN) if runs else ():
            if text[piece : piece + _HALF_RUN] in halves:
                starts = range(max(0, piece - _HALF_RUN + 1), piece + 1)
                spans += [(start, start + _RUN) for start in starts if text[start : start + _RUN] in runs]
        return spans

    @cached_property
    def _runs(self) -> tuple[set[str], set[str]]:
        def windows(size: int) -> set[str]:
            keys = (key for key in self._credentials if len(key) >= _RUN)
            return {key[at : at + size] for key in keys for at in range(len(key) - size + 1)}

        return windows(_RUN), windows(_HALF_RUN)

    @cached_property
    def _short(self) -> list[re.Pattern[str]]:
        return [
            re.compile(rf"(?i:bearer) ({re.escape(key)})(?!\w)" if len(key) < _DUMMY_BELOW else f"({re.escape(key)})")
            for key in self._credentials
            if 0 < len(key) < _RUN
        ]
