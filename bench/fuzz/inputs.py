"""Where the fuzzer starts, the words that it tries, and a mutation that keeps JSON readable."""

import ast
import json
import re
from pathlib import Path

import relay
from relay.wire import sse
from tests.kit import streams

_MARKS = [b"\n\n", b"\r\n", b"\r", b"data: ", b"event: ", b"error: ", b": ", b"\\ud800", b"NaN", sse.BOM, sse.DONE]
_ODD_VALUES = [None, True, False, 0, 1, 2, -1, 429, 10**30, 1.5, float("nan"), "", "\ud800", "{", "{}", [], {}, [{}]]
_ERROR = {"message": "Bearer fuzz-0123456789abcdef", "type": "server_error", "code": "rate_limit_exceeded"}
_LIMITS = {
    b'"finish_reason":"tool_calls"': b'"finish_reason":"length"',
    b'"stop_reason":"tool_use"': b'"stop_reason":"max_tokens"',
    b"response.completed": b"response.incomplete",
}
_FAILURES = [
    {"error": _ERROR},
    {"type": "error", "error": _ERROR},
    {"type": "response.failed", "response": {"status": "failed", "error": _ERROR, "output": []}},
]


def seeds(target):
    for dialect in {"framer": streams.WITH_TOOLS, "chat": ["chat", "completions"]}.get(target, [target]):
        for text, arguments in (("Hi there", None), ("", '{"a":1}'), ("Hi", '{"a":')):
            frames = streams.frames(dialect, text, arguments)
            stream = limited = b"".join(frames)
            for usual, limit in _LIMITS.items():
                limited = limited.replace(usual, limit)
            yield from (stream, limited, stream.replace(b"\n", b"\r\n"), sse.BOM + b": hello\r\r" + stream)
            yield json.dumps(streams.whole(dialect, text, arguments)).encode()
            yield from (b"".join(frames[:-2]) + tail for tail in (b"", sse.DONE, *map(streams.frame, _FAILURES)))


def words(target):
    """The names that the readers know, taken from their source so that the list cannot go stale."""
    root = Path(relay.__file__).parent
    files = [*root.glob(f"dialects/{target}/*.py"), root / "dialects/shared.py"]
    files += [root / f"core/{name}.py" for name in ("errors", "reasons")]
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text())))
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return sorted(text for text in texts if re.fullmatch(r"[a-z_.]{2,60}", text))


def dictionary(known):
    entries = [*_MARKS, *(f'"{word}"'.encode() for word in known)]
    return "".join('"{}"\n'.format("".join(f"\\x{byte:02x}" for byte in entry)) for entry in entries)


def reshaped(body, known, choose):
    """Moves a frame, or changes one field of one. Random bytes seldom get past the JSON parser."""
    frames = body.split(b"\n\n")
    at = choose.randrange(len(frames))
    if choose.random() < 0.2:
        moved = frames[at] if choose.random() < 0.5 else frames.pop(at)
        frames.insert(choose.randint(0, len(frames)), moved)
    else:
        before, brace, rest = frames[at].partition(b"{")
        event = json.loads(brace + rest)
        _change_a_field(event, known, choose)
        frames[at] = before + json.dumps(event, separators=(",", ":")).encode()
    return b"\n\n".join(frames)


def _change_a_field(event, known, choose):
    containers = [event]
    for container in containers:
        members = container.values() if type(container) is dict else container
        containers += [member for member in members if type(member) in (dict, list)]
    odd, word = choose.choice(_ODD_VALUES), choose.choice(known)
    value = choose.choice([odd, odd, word, {word: odd}, [{"type": word}], choose.choice(containers)])
    value, container = json.loads(json.dumps(value)), choose.choice(containers)  # a copy, which makes no cycle
    if type(container) is list:
        container.insert(choose.randint(0, len(container)), value)
    elif not container or choose.random() < 0.4:
        container[choose.choice(known)] = value
    elif choose.random() < 0.2:
        del container[choose.choice(list(container))]
    else:
        container[choose.choice(list(container))] = value
