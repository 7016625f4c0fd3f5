"""JSON that is fast to look at, exact to rewrite, and safe to pick apart."""

import json
from typing import Any

import orjson

Json = dict[str, Any]
Verbatim = orjson.Fragment


def loads(data: bytes | str) -> Any:
    """For looking only: big integers come back rounded. Raises ValueError if Python's `json` cannot read it."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:  # orjson also refuses NaN, a BOM and lone surrogates
        return _standard(data, _PLAIN)


def loads_exact(data: bytes | str) -> Any:
    """For rewriting: `dumps` gives every number back as it was spelled."""
    if type(data) is bytes and b'": ' not in data[:32]:
        try:
            value = orjson.loads(data)
            if orjson.dumps(value) == data:  # compact JSON, as most is, proves that nothing was lost
                return value
        except (orjson.JSONDecodeError, orjson.JSONEncodeError):
            pass
    return _standard(data, _EXACT)


def loads_object(data: bytes | str) -> Json:
    """The object in `data`, or an empty one."""
    try:
        return obj(loads(data))
    except ValueError:
        return {}


def is_json(data: str) -> bool:
    try:
        loads(data)
    except ValueError:
        return False
    return True


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:  # a lone surrogate, or deep nesting
        return _dumps_anything(value)


def obj(value: Any) -> Json:
    return value if type(value) is dict else {}


def objects(value: Any) -> list[Json]:
    return [each for each in value if type(each) is dict] if type(value) is list else []


def string(value: Any) -> str:
    return value if type(value) is str else ""


def integer(value: Any) -> int | None:
    return value if type(value) is int else None


def _standard(data: bytes | str, decoder: json.JSONDecoder) -> Any:
    try:
        return decoder.decode(data if isinstance(data, str) else data.decode("utf-8-sig", "surrogatepass"))
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _integer(digits: str) -> Any:
    return int(digits) if len(digits) < 19 and digits != "-0" else Verbatim(digits)


_PLAIN = json.JSONDecoder()
_EXACT = json.JSONDecoder(parse_float=Verbatim, parse_int=_integer, parse_constant=Verbatim)


def _dumps_anything(root: Any) -> bytes:
    """Iterative, so that whatever could be read can be written."""
    out: list[bytes] = []
    stack = [root]
    while stack:
        value = stack.pop()
        if type(value) is bytes:
            out.append(value)
        elif type(value) is dict and value:
            stack.append(b"}")
            for key, member in reversed(value.items()):
                stack += (member, b":", key, b",")
            stack[-1] = b"{"
        elif type(value) is list and value:
            stack.append(b"]")
            for member in reversed(value):
                stack += (member, b",")
            stack[-1] = b"["
        else:
            out.append(orjson.dumps(value) if type(value) is Verbatim else json.dumps(value).encode())
    return b"".join(out)
