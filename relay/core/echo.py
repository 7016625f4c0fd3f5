"""Keeps a request out of the rows and logs when an error quotes it."""

import json
import re
from typing import Any

from relay.core.limits import MIB

LEFT_OUT = "[request]"

_ECHOES = frozenset({"input", "input_value", "body", "request", "failed_generation"})
_ECHO_BEGINS = re.compile(r"""\\*["'](?:input|body|request|messages)\\*["']: ?(?=[\[{"'\\])|\binput_value=""")
_QUOTED = re.compile(r"""(["'`]).{12,}?(?:\1|$)""", re.S)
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
    return message[: found.end()] + LEFT_OUT if found else message


def without_quotes_of(request: bytes, message: str) -> str:
    """Takes out each run of words that the request has too."""
    if len(request) > MIB:  # too long to search, so whatever stands in quotes goes
        request, message = request[: MIB // 2] + request[-MIB // 2 :], _QUOTED.sub(LEFT_OUT, message)

    def is_quoted(text: str) -> bool:
        forms = {json.dumps(text, ensure_ascii=only)[1:-1] for only in (True, False)} | {text}
        return any(form.encode(errors="replace") in request for form in forms)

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
