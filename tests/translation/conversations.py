"""A conversation as a list of plain steps, written into a request and read back out of one without the product.

A step is ("system" | "user" | "assistant", text), ("image" | "pdf", base64), ("call", name, arguments) or
("result", the number of its call, text).
"""

import json
import re

from hypothesis import strategies as st

from tests.kit.strategies import CALLS, WORDS

SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}}
PICTURE, PAPER = "iVBORw0KGgo=", "JVBERi0xLjQ="
_URLS = {"image": "data:image/png;base64,", "pdf": "data:application/pdf;base64,"}

_question = st.tuples(WORDS, st.lists(st.sampled_from([("image", PICTURE), ("pdf", PAPER)]), max_size=2))
_round = st.tuples(WORDS, st.booleans(), st.lists(st.tuples(CALLS, WORDS), max_size=3), _question)


@st.composite
def conversations(draw):
    """The steps that a client sends at each turn. Each holds the one before."""
    text, media = draw(_question)
    steps = [("system", draw(WORDS))] * draw(st.booleans()) + [("user", text), *media]
    turns = [steps]
    for said, speaks, calls, (text, media) in draw(st.lists(_round, max_size=3)):
        made = sum(step[0] == "call" for step in steps)
        steps = steps + [("assistant", said)] * (speaks or not calls) + [("call", *call) for call, _ in calls]
        steps += [("result", made + number, result) for number, (_, result) in enumerate(calls)]
        steps += [("user", text), *media] * (not calls or bool(media))
        turns.append(steps)
    return turns


def tool(dialect, name):
    if dialect == "messages":
        return {"name": name, "description": "Does it.", "input_schema": SCHEMA}
    function = {"name": name, "description": "Does it.", "parameters": SCHEMA}
    return {"type": "function", **({"function": function} if dialect == "chat" else function)}


def written(dialect, steps):
    """The fields of a request that hold these steps."""
    system = [step[1] for step in steps if step[0] == "system"]
    history, calls = [], 0

    def add(role, part):
        if not history or history[-1].get("role") != role:
            history.append({"role": role, "content": []})
        history[-1]["content"].append(part)

    for kind, *values in steps[len(system) :]:
        if kind == "call":
            name, arguments, call_id, calls = *values, f"call_{calls}", calls + 1
            function = {"name": name, "arguments": json.dumps(arguments)}
            if dialect == "messages":
                add("assistant", {"type": "tool_use", "id": call_id, "name": name, "input": arguments})
            elif dialect == "responses":
                history.append({"type": "function_call", "call_id": call_id, **function})
            else:
                history += [{"role": "assistant", "content": None}] * (history[-1]["role"] != "assistant")
                history[-1].setdefault("tool_calls", []).append(
                    {"id": call_id, "type": "function", "function": function}
                )
        elif kind == "result":
            call_id, text = f"call_{values[0]}", values[1]
            if dialect == "messages":
                add("user", {"type": "tool_result", "tool_use_id": call_id, "content": text})
            elif dialect == "responses":
                history.append({"type": "function_call_output", "call_id": call_id, "output": text})
            else:
                history.append({"role": "tool", "tool_call_id": call_id, "content": text})
        else:
            add("assistant" if kind == "assistant" else "user", part(dialect, kind, values[0]))
    fields = {"tools": [tool(dialect, name) for name in ("look_up", "write_file")]}
    if dialect == "chat":
        return fields | {"messages": [{"role": "system", "content": text} for text in system] + history}
    leading, holder = ("system", "messages") if dialect == "messages" else ("instructions", "input")
    return fields | {holder: history} | {leading: text for text in system}  # noqa: B035 (there is one at most)


def part(dialect, kind, value):
    if kind not in _URLS:
        own = "output_text" if kind == "assistant" else "input_text"
        return {"type": own if dialect == "responses" else "text", "text": value}
    url = _URLS[kind] + value
    source = {"type": "base64", "media_type": url[5 : url.index(";")], "data": value}
    return {
        ("chat", "image"): {"type": "image_url", "image_url": {"url": url}},
        ("chat", "pdf"): {"type": "file", "file": {"filename": "a.pdf", "file_data": url}},
        ("responses", "image"): {"type": "input_image", "image_url": url},
        ("responses", "pdf"): {"type": "input_file", "filename": "a.pdf", "file_data": url},
        ("messages", "image"): {"type": "image", "source": source},
        ("messages", "pdf"): {"type": "document", "source": source},
    }[dialect, kind]


def steps_in(body):
    """Fails on what a strict provider would refuse: an unknown part, a bad id, or a result that comes late."""
    steps, ids = [], []

    def call(call_id, name, arguments):
        assert re.fullmatch(r"[\w-]{1,40}", call_id, re.ASCII) and call_id not in ids, call_id
        assert re.fullmatch(r"[\w-]+", name, re.ASCII) and len(name) <= (128 if isinstance(arguments, dict) else 64)
        ids.append(call_id)
        steps.append(("call", name, json.loads(arguments) if isinstance(arguments, str) else arguments))

    def result(call_id, content):
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        steps.append(("result", ids.index(call_id), "".join(each.get("text", "") for each in parts)))
        read("user", [each for each in parts if "text" not in each])

    def read(role, content):
        for each in [{"type": "text", "text": content}] if isinstance(content, str) else content or ():
            if each["type"] in ("text", "input_text", "output_text"):
                assert each["text"].strip() and (each["type"] != "input_text" or role != "assistant")
                steps.append((role, each["text"]))
            elif each["type"] == "tool_use":
                call(each["id"], each["name"], each["input"])
            elif each["type"] == "tool_result":
                result(each["tool_use_id"], each.get("content", ""))
            elif each["type"] not in ("thinking", "redacted_thinking"):
                kind, data = ("image", PICTURE) if "image" in each["type"] else ("pdf", PAPER)
                assert each.get("source", {}).get("data") == data or _URLS[kind] + data in str(each)
                steps.append((kind, data))

    read("system", body.get("system") or body.get("instructions"))
    for item in body.get("messages") or body["input"]:
        if item.get("type") == "function_call":
            call(item["call_id"], item["name"], item["arguments"])
        elif item.get("type") == "function_call_output" or item.get("role") == "tool":
            result(item.get("call_id") or item["tool_call_id"], item.get("output", item.get("content")))
        elif item.get("type") != "reasoning":
            read(item["role"], item["content"])
            for each in item.get("tool_calls") or ():
                call(each["id"], each["function"]["name"], each["function"]["arguments"])
    waiting = 0
    for kind, *_ in steps:
        waiting += (kind == "call") - (kind == "result")
        assert not waiting or kind != "user", "a user's text stands between a call and its result"
    return steps
