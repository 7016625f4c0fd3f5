"""Where the fuzzer starts, the words that it tries, and a mutation that keeps JSON readable."""

import ast
import json
import re
from pathlib import Path

import relay
from bench.fuzz.targets import RESUMED
from relay.wire import sse
from tests.kit import streams
from tests.kit.answers import TRANSCRIPTS
from tests.translation import conversations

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


_STEPS = [
    *(("system", "Be brief."), ("user", "When?"), ("image", conversations.PICTURE), ("pdf", conversations.PAPER)),
    *(("assistant", "Looking."), ("call", "look_up", {"port": "a"}), ("result", 0, "At six."), ("user", "Thanks.")),
]
_SETTINGS = {
    "chat": {
        "stop": ["a"],
        "reasoning_effort": "low",
        "tool_choice": "auto",
        "response_format": {"type": "json_object"},
    },
    "responses": {
        "reasoning": {"effort": "low"},
        "text": {"format": {"type": "json_schema", "schema": conversations.SCHEMA}},
        "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "c", "format": {}}]}],
    },
    "messages": {"thinking": {"type": "enabled", "budget_tokens": 2000}, "tool_choice": {"type": "any"}, "top_p": 1},
}


def seeds(target):
    return _requests(target.removesuffix("-request")) if target.endswith("-request") else _answers(target)


def _requests(dialect):
    """The last gives back a translated answer, with the envelope of its reasoning."""
    request = streams.request(dialect, **conversations.written(dialect, _STEPS))
    spoken = "chat" if dialect == "messages" else "messages"
    said = streams.track(spoken, *streams.frames(spoken, "Hi", thought="Hm"), client_dialect=dialect, streams=False)
    answer = json.loads(said.released)
    history = answer.get("output") or [answer["choices"][0]["message"] if dialect == "chat" else answer]
    replayed = streams.request(dialect, input=history, messages=history)
    return (json.dumps(each).encode() for each in (request, request | _SETTINGS[dialect], replayed))


def _answers(target):
    for dialect in {"framer": streams.WITH_TOOLS, "chat": ["chat", "completions"]}.get(target, [target]):
        yield from (file.read_bytes() for file in sorted(TRANSCRIPTS.glob(f"{dialect}/*")))
        resumed = streams.frames(dialect, "Hi there you", '{"a":1}', thought="Hm")
        yield b"".join([*streams.until(resumed, "there"), RESUMED, *resumed])
        for text, arguments in (("Hi there", None), ("", '{"a":1}'), ("Hi", '{"a":')):
            frames = streams.frames(dialect, text, arguments)
            stream = limited = b"".join(frames)
            for usual, limit in _LIMITS.items():
                limited = limited.replace(usual, limit)
            yield from (stream, limited, stream.replace(b"\n", b"\r\n"), sse.BOM + b": hello\r\r" + stream)
            yield json.dumps(streams.whole(dialect, text, arguments)).encode()
            yield from (b"".join(frames[:-2]) + tail for tail in (b"", sse.DONE, *map(streams.frame, _FAILURES)))


def words(target):
    """The names that the code under test knows, taken from their source so that the list cannot go stale."""
    root = Path(relay.__file__).parent
    dialect = target.removesuffix("-request")
    if target == dialect:
        files = [*root.glob(f"dialects/{dialect}/*.py"), root / "dialects/shared.py", root / "dialects/usage.py"]
        files += [root / f"core/{name}.py" for name in ("errors", "error_table", "reasons")]
    else:
        files = [root / f"dialects/{dialect}/__init__.py", *root.glob("translation/*.py")]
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
