"""Messages events to a message, and back."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from relay.core.dialect import Split
from relay.dialects.messages.reader import DELTA, START, STOP
from relay.dialects.shared import key_of, named_frame
from relay.wire import jsonx, sse
from relay.wire.jsonx import Json, obj, objects, string


def fold(frames: Iterable[bytes]) -> Json:
    message: Json = {"content": []}
    blocks: dict[Any, tuple[Json, dict[str, list[str]]]] = {}
    started = []
    for frame in frames:
        event = sse.event_in(frame, exact=True)
        kind, index = event.get("type"), key_of(event.get("index"))
        if kind == "message_start":
            message |= obj(event.get("message"))
        elif kind == START:
            blocks[index] = (obj(event.get("content_block")), defaultdict(list))
            started.append(blocks[index])
        elif kind == DELTA:
            if index not in blocks:
                blocks[index] = ({"type": "text"}, defaultdict(list))
                started.append(blocks[index])
            _add_delta(*blocks[index], obj(event.get("delta")))
        elif kind == "message_delta":
            counts = {key: value for key, value in obj(event.get("usage")).items() if value is not None}
            usage = obj(message.get("usage")) | counts
            others = {key: value for key, value in event.items() if key not in ("type", "delta")}
            updates = {**others, **obj(event.get("delta")), "usage": usage}
            message |= {key: value for key, value in updates.items() if value is not None or key not in message}
    return {**message, "content": objects(message["content"]) + [_finished(*each) for each in started]}


def _add_delta(block: Json, texts: dict[str, list[str]], delta: Json) -> None:
    for key, value in delta.items():
        if key == "citation":
            block["citations"] = block["citations"] if type(block.get("citations")) is list else []
            block["citations"].append(value)
        elif key != "type" and type(value) is str:
            texts[key].append(value)
        elif key != "type":
            block[key] = value


def _finished(block: Json, texts: dict[str, list[str]]) -> Json:
    if arguments := "".join(texts.pop("partial_json", ())):
        with contextlib.suppress(ValueError):  # a provider-side call that a limit cut short
            block["input"] = jsonx.loads_exact(arguments)
    return block | {key: string(block.get(key)) + "".join(parts) for key, parts in texts.items()}


def unfold(message: Json, split: Split) -> list[bytes]:
    stop = {key: message.get(key) for key in ("stop_reason", "stop_sequence")}
    usage = obj(message.get("usage"))
    opened = {**message, "content": [], **dict.fromkeys(stop), "usage": {**usage, "output_tokens": 0}}
    events: list[Json] = [{"type": "message_start", "message": opened}]
    for index, block in enumerate(objects(message.get("content"))):
        events += _block_events(block, index, split)
    events += [
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 0, **usage}},
        {"type": "message_stop"},
    ]
    return [named_frame(event) for event in events]


def _block_events(block: Json, index: int, split: Split) -> Iterator[Json]:
    kind, opened = block.get("type"), dict(block)
    deltas: list[Json] = []
    if kind in ("text", "thinking"):
        opened[kind] = ""
        if block.get("citations"):
            opened["citations"] = []
            deltas += [{"type": "citations_delta", "citation": each} for each in objects(block["citations"])]
        deltas += [{"type": f"{kind}_delta", kind: text} for text in split(string(block.get(kind)))]
        if block.get("signature"):
            opened["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
    elif block.get("input"):
        opened["input"] = {}
        arguments = string(block["input"]) or jsonx.dumps(block["input"]).decode()
        deltas += [{"type": "input_json_delta", "partial_json": text} for text in split(arguments)]
    yield {"type": START, "index": index, "content_block": opened}
    yield from ({"type": DELTA, "index": index, "delta": delta} for delta in deltas)
    yield {"type": STOP, "index": index}
