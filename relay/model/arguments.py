"""A tool call's arguments: whole, only wrong, or cut."""

import json
import re

from relay.wire import jsonx

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+("|\\?\Z)', re.S)  # to its closing quote, or to the end of the text
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()


class Arguments:
    """They come in fragments, and some dialects then restate them whole. Clients differ in which they run."""

    __slots__ = ("_depth", "_open_string", "_scanned", "fragments", "restated")

    def __init__(self, text: str = "") -> None:
        self.fragments = [text] if text else []
        self.restated: set[str] = set()
        self._scanned = self._depth = 0
        self._open_string = ""  # its quote, and a backslash if an escape is open too

    @property
    def text(self) -> str:
        return max(self.restated, key=len) if self.restated else "".join(self.fragments)

    @property
    def in_string(self) -> bool:
        self._scan()
        return bool(self._open_string)

    @property
    def run_out(self) -> bool:
        """Whether the fragments so far end inside a string or an open bracket."""
        return self.in_string or self._depth > 0

    def one_set(self) -> str | None:
        """The arguments, even if they are wrong. None if they are cut, or there are several that differ."""
        return _agreed([_only_set(text) for text in {"".join(self.fragments), *self.restated} if text.strip()])

    def _scan(self) -> None:
        pieces = _STRING.split(self._open_string + "".join(self.fragments[self._scanned :]))
        self._scanned = len(self.fragments)
        self._open_string = '"' + pieces[-2] if len(pieces) > 1 and pieces[-2] != '"' else ""
        outside = "".join(pieces[::2])
        self._depth += outside.count("{") + outside.count("[") - outside.count("}") - outside.count("]")


def are_cut(text: str) -> bool:
    return not jsonx.is_json(text) and Arguments(text).run_out


def are_unreadable(text: str) -> bool:
    if jsonx.is_json(text) or not text:
        return False
    try:
        jsonx.loads(text)
    except ValueError:
        return True
    return False


def as_object(text: str) -> jsonx.Json:
    """For a dialect whose arguments are an object. Wrong ones are wrapped, so that the mistake still shows."""
    try:
        value = jsonx.loads_exact(text) if text.strip() else {}
    except ValueError:
        value = None
    return value if type(value) is dict else {"INVALID_JSON": text}


def _only_set(text: str) -> str | None:
    """Some providers send the arguments twice, or behind a `{}`."""
    if jsonx.is_json(text):
        return text
    if Arguments(text).run_out:
        return None
    sets: list[str | None] = []
    at = 0
    try:
        while (start := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            value, at = _DECODER.raw_decode(text, start)
            if type(value) is not dict:
                return text
            sets += [text[start:at]] if value else []
    except ValueError, RecursionError:
        return text
    return _agreed(sets) if sets else "{}"


def _agreed(sets: list[str | None]) -> str | None:
    if None in sets:
        return None
    first, *others = [text for text in sets if text] or [""]
    return first if all(other == first or as_object(other) == as_object(first) for other in others) else None
