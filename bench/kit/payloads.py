"""Requests and answers of a chosen size."""

import base64
import json
import random

from relay.wire.jsonx import dumps
from tests.kit import streams

_RESULT = 'def load(path):\n    with open(path, "rb") as file:\n        return parse(file.read())  # naïve\n' * 10


def text(tokens):
    return "".join(f" w{number}" for number in range(tokens))


def answer(dialect, tokens):
    """Its frames, with one for each token."""
    return streams.frames(dialect, text(tokens))


def request(dialect, model="m", **fields):
    """In Chat it asks for usage itself, so that the relay changes neither it nor its answer."""
    asks = dialect in ("chat", "completions") and fields.get("stream", True)
    return streams.request(dialect, model, **({"stream_options": {"include_usage": True}} if asks else {}) | fields)


def noise(size):
    return random.Random(size).randbytes(size)


def call_and_result(dialect, number, arguments='{"path":"src/load.py"}', result=_RESULT):
    call_id, function = f"call_{number}", {"name": "read_file", "arguments": arguments}
    if dialect == "responses":
        return [
            {"type": "function_call", "call_id": call_id, **function},
            {"type": "function_call_output", "call_id": call_id, "output": result},
        ]
    if dialect == "messages":
        given = json.loads(arguments) if arguments.endswith("}") else arguments
        return [
            {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": "f", "input": given}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]},
        ]
    return [
        {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]


def with_history(dialect, history, **fields):
    body = request(dialect, **fields)
    body["input" if dialect == "responses" else "messages"][:0] = history
    return body


def agent_request(dialect, size, **fields):
    """About `size` bytes of calls and their results."""
    calls = range(size // len(dumps(call_and_result(dialect, 0))))
    return with_history(dialect, [item for number in calls for item in call_and_result(dialect, number)], **fields)


def image_request(size):
    url = f"data:image/png;base64,{base64.b64encode(noise(size * 3 // 4)).decode()}"
    return request("chat", prompt=[{"type": "image_url", "image_url": {"url": url}}])


def embeddings(inputs):
    """A request and its answer."""
    choose = random.Random(inputs)
    vector = [round(choose.gauss(0, 0.03), 9) for _ in range(1536)]
    data = [{"object": "embedding", "index": index, "embedding": vector} for index in range(inputs)]
    return {"model": "m", "input": [text(100)] * inputs}, {"object": "list", "model": "m", "data": data}
