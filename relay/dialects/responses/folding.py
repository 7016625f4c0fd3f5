"""Responses events to a response object, and back."""

from collections.abc import Iterable, Iterator
from typing import Any

from relay.core.dialect import Split
from relay.dialects.responses.reader import ADDED, DONE, TERMINALS, TEXT_DELTA
from relay.dialects.shared import key_of, named_frame
from relay.wire import sse
from relay.wire.jsonx import Json, obj, objects, string

# A part's type: the name of its events, and the field that holds its text.
_PARTS = {
    "output_text": ("output_text", "text"),
    "refusal": ("refusal", "refusal"),
    "reasoning_text": ("reasoning_text", "text"),
    "summary_text": ("reasoning_summary_text", "text"),
}
_CALLS = {
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}


def item_key(event: Json) -> Any:
    """Some providers send no index, and some change an item's id in every event."""
    index = key_of(event.get("output_index"))
    return key_of(event.get("item_id") or obj(event.get("item")).get("id")) if index is None else index


def text_part(text: str, annotations: Iterable[Json] = ()) -> Json:
    return {"type": "output_text", "annotations": list(annotations), "logprobs": [], "text": text}


def fold(frames: Iterable[bytes]) -> Json:
    frames = list(frames)
    events = (sse.event_in(frame, exact=True) for frame in reversed(frames))
    terminal = next((event for event in events if string(event.get("type")) in TERMINALS), {})
    response = obj(terminal.get("response"))
    if response.get("output"):
        return response
    opened: Json = {}
    items: dict[Any, Json] = {}
    unclosed: dict[Any, list[str]] = {}
    for frame in frames:
        event = sse.event_in(frame, exact=True)
        kind, key = event.get("type"), item_key(event)
        opened = opened or obj(event.get("response"))
        if kind in (ADDED, DONE):
            items[key] = obj(event.get("item"))
            unclosed.pop(key, None)
        elif kind == TEXT_DELTA:
            items.setdefault(key, {"id": event.get("item_id"), "type": "message", "role": "assistant"})
            unclosed.setdefault(key, []).append(string(event.get("delta")))
    for key, texts in unclosed.items():
        items[key] |= {"status": response.get("status"), "content": [text_part("".join(texts))]}
    return {**opened, **response, "output": list(items.values())}


def unfold(response: Json, split: Split) -> list[bytes]:
    opened: Json = {**response, "status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    events: list[Json] = [{"type": f"response.{name}", "response": opened} for name in ("created", "in_progress")]
    for index, item in enumerate(objects(response.get("output"))):
        events += _item_events(item, index, split)
    status = "incomplete" if response.get("status") == "incomplete" else "completed"
    events.append({"type": f"response.{status}", "response": response})
    return [named_frame({**event, "sequence_number": number}) for number, event in enumerate(events)]


def _item_events(item: Json, index: int, split: Split) -> Iterator[Json]:
    at = {"item_id": item.get("id"), "output_index": index}
    kind = string(item.get("type"))
    lists = [key for key in ("summary", "content") if kind in ("message", "reasoning") and item.get(key)]
    opened = {**item, **{key: [] for key in lists}, **({"status": "in_progress"} if "status" in item else {})}
    name, field = _CALLS.get(kind, ("", ""))
    yield {"type": ADDED, "output_index": index, "item": {**opened, field: ""} if field else opened}
    if field:
        yield from _text_events(name, field, string(item.get(field)), at, split)
    for key in lists:
        for position, part in enumerate(objects(item[key])):
            yield from _part_events(part, key, {**at, f"{key}_index": position}, split)
    yield {"type": DONE, "output_index": index, "item": item}


def _part_events(part: Json, key: str, at: Json, split: Split) -> Iterator[Json]:
    wrapper = "response.reasoning_summary_part" if key == "summary" else "response.content_part"
    name, field = _PARTS.get(string(part.get("type")), ("", ""))
    emptied: Json = {field: "", **{key: [] for key in ("annotations", "logprobs") if key in part}} if field else {}
    yield {"type": f"{wrapper}.added", **at, "part": {**part, **emptied}}
    if field:
        is_answer = name == "output_text"
        *deltas, done = _text_events(name, field, string(part.get(field)), at, split)
        yield from ({**delta, "logprobs": []} if is_answer else delta for delta in deltas)
        for position, annotation in enumerate(objects(part.get("annotations"))):
            yield {
                "type": "response.output_text.annotation.added",
                **at,
                "annotation_index": position,
                "annotation": annotation,
            }
        yield {**done, "logprobs": part.get("logprobs") or []} if is_answer else done
    yield {"type": f"{wrapper}.done", **at, "part": part}


def _text_events(name: str, field: str, text: str, at: Json, split: Split) -> Iterator[Json]:
    for piece in split(text):
        yield {"type": f"response.{name}.delta", **at, "delta": piece}
    yield {"type": f"response.{name}.done", **at, field: text}
