"""Keeps a request out of the rows and logs when an error quotes it."""

import json
import re
from collections.abc import Sequence
from typing import Any

from relay.core.limits import MIB

LEFT_OUT = "[request]"

_ECHOES = frozenset({"input", "input_value", "body", "request", "failed_generation"})
_ECHO_BEGINS = re.compile(r"""\\*["'](?:input|body|request|messages)\\*["']: ?(?=[\[{"'\\])|\binput_value=""")
_CAUSE = re.compile(r"""["']msg["']: ?["']([^"'\\]{1,200})""")  # which may stand behind the input
_NAME = re.compile(r"\W*[\w./:\[\]-]{0,40}\W*", re.ASCII)  # of a model or a field, which a diagnostic needs
_WINDOW, _STRIDE = 12, 4
_DEEPEST = 6


def without_inputs(value: Any, depth: int = 0) -> Any:
    """Validation errors carry the value that they refused."""
    if type(value) is dict and depth < _DEEPEST:
        return {key: without_inputs(member, depth + 1) for key, member in value.items() if key not in _ECHOES}
    if type(value) is list and depth < _DEEPEST:
        return [without_inputs(member, depth + 1) for member in value[:16]]
    return value if type(value) in (str, int, float, bool) else None


def before_input(message: str) -> str:
    """The same, for such an error that has been turned into text."""
    found = _ECHO_BEGINS.search(message)
    if not found:
        return message
    causes = _CAUSE.findall(message, found.end())
    return " ".join([message[: found.end()] + LEFT_OUT, *causes[-1:]])


def without_quotes_of(sent: Sequence[bytes], message: str) -> str:
    """Takes out each run of words that was also sent."""
    places = [(data, at) for data in sent for at in range(0, len(data), MIB)]  # other threads run between them

    def is_quoted(text: str) -> bool:
        forms = {json.dumps(text, ensure_ascii=only)[1:-1] for only in (True, False)} | {text}
        for form in (each.encode(errors="replace") for each in forms):
            for number, (data, at) in enumerate(places):
                if data.find(form, at, at + MIB + len(form)) >= 0:
                    places.insert(0, places.pop(number))  # the next words will be there too
                    return True
        return False

    kept, done, at = list[str](), 0, 0
    while at + _WINDOW <= len(message):
        if not is_quoted(message[at : at + _WINDOW]):
            at += _STRIDE
            continue
        start, end = at, at + _WINDOW
        while start > done and at - start < _STRIDE and is_quoted(message[start - 1 : start - 1 + _WINDOW]):
            start -= 1
        for step in (_STRIDE * 2, 1):
            while end + step <= len(message) and is_quoted(message[end + step - _WINDOW : end + step]):
                end += step
        if not _NAME.fullmatch(message[start:end]):
            kept += (message[done:start], LEFT_OUT)
            done = end
        at = end
    return "".join(kept) + message[done:]
