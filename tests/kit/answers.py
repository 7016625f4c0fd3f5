"""Variations on the transcripts, written without the product, so that the two cannot share a mistake."""

import json
import re
import secrets
from pathlib import Path

TRANSCRIPTS = Path(__file__).parents[1] / "transcripts"
TEXT = "The pump fails when the inlet pressure drops below the vapour pressure of the liquid."
ARGUMENTS = '{"path":"notes.md","body":"hello world"}'
DONE = b"data: [DONE]\n\n"
TAG = "0123456789abcdef"  # in the ids of the plain transcripts


def transcript(name):
    """The frames of transcripts/NAME.sse."""
    return re.findall(rb".+?\n\n", (TRANSCRIPTS / f"{name}.sse").read_bytes(), re.S)


def transcript_document(name):
    """The same answer as the provider gives it without a stream."""
    return json.loads((TRANSCRIPTS / f"{name}.json").read_bytes())


def in_pieces(text):
    return re.findall(r"\s*\S{1,12}|\s+", text)


def dumps(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def whole(dialect, text=TEXT, arguments=None, *, calls=(), thought=None, at_limit=False, tag=None):
    """The plain transcript's JSON answer with other content.

    `calls` are (name, arguments); `arguments` is short for one call of write_file. `thought` is signed reasoning.
    """
    tag = tag or secrets.token_hex(8)
    document = json.loads((TRANSCRIPTS / dialect / "plain.json").read_text().replace(TAG, tag))
    calls = [("write_file", arguments)] if arguments is not None else calls
    numbered = [(f"{tag}{number or ''}", *call) for number, call in enumerate(calls)]
    _FILL[dialect](document, text, numbered, thought, at_limit)
    usage, written = document["usage"], len(in_pieces(text + "".join(given for _, given in calls)))
    usage["completion_tokens" if "completion_tokens" in usage else "output_tokens"] = written
    if "total_tokens" in usage:
        usage["total_tokens"] = 12 + written
    return document


def _fill_completions(document, text, calls, thought, at_limit):
    text += "".join(arguments for _, _, arguments in calls)
    document["choices"][0] |= {"text": text, "finish_reason": "length" if at_limit else "stop"}


def _fill_chat(document, text, calls, thought, at_limit):
    message = {"role": "assistant", "content": text or None}
    if thought:
        message["reasoning_details"] = [{"type": "reasoning.text", "text": thought, "signature": "s", "index": 0}]
    if calls:
        message["tool_calls"] = [
            {"id": f"call_{tag}", "type": "function", "function": {"name": name, "arguments": arguments}}
            for tag, name, arguments in calls
        ]
    reason = "length" if at_limit else "tool_calls" if calls else "stop"
    document["choices"][0] |= {"message": message, "finish_reason": reason}


def _fill_responses(document, text, calls, thought, at_limit):
    message, call = document["output"]
    message["content"][0]["text"] = text
    summary = [{"type": "summary_text", "text": thought}]
    reasoning = {"id": f"rs{document['id'][4:]}", "type": "reasoning", "summary": summary}
    document["output"] = [reasoning | {"encrypted_content": "sealed-by-its-maker"}] * bool(thought)
    document["output"] += [message] * bool(text)
    for tag, name, arguments in calls:
        document["output"].append(
            call | {"id": f"fc_{tag}", "call_id": f"call_{tag}", "name": name, "arguments": arguments}
        )
    if at_limit:
        document |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}


def _fill_messages(document, text, calls, thought, at_limit):
    content = [{"type": "thinking", "thinking": thought, "signature": "signed-by-its-maker"}] * bool(thought)
    content += [{"type": "text", "text": text}] * bool(text)
    for tag, name, arguments in calls:
        try:
            given = json.loads(arguments)
        except ValueError:
            given = arguments  # which streams as it is
        content.append({"type": "tool_use", "id": f"call_{tag}", "name": name, "input": given})
    document |= {"content": content, "stop_reason": "max_tokens" if at_limit else "tool_use" if calls else "end_turn"}


_FILL = {"chat": _fill_chat, "completions": _fill_completions, "responses": _fill_responses, "messages": _fill_messages}


def frames(dialect, text=TEXT, arguments=None, split=in_pieces, **more):
    return stream_of(dialect, whole(dialect, text, arguments, **more), split)


def stream_of(dialect, document, split=in_pieces):
    """The frames in which a provider would send this JSON answer."""
    if dialect in ("chat", "completions"):
        return [*(f"data: {dumps(chunk)}\n\n".encode() for chunk in _chunks(document, split)), DONE]
    if dialect == "messages":
        events = _message_events(document, split)
    else:
        events = (event | {"sequence_number": at} for at, event in enumerate(_response_events(document, split)))
    return [f"event: {event['type']}\ndata: {dumps(event)}\n\n".encode() for event in events]


def _chunks(document, split):
    head = {key: value for key, value in document.items() if key not in ("choices", "usage")}
    if head.get("object") == "chat.completion":
        head["object"] = "chat.completion.chunk"
    for choice in document["choices"]:
        if "message" in choice:
            pieces = [*({"delta": delta} for delta in _deltas(choice["message"], split)), {"delta": {}}]
        else:
            pieces = [{"text": piece} for piece in [*split(choice["text"]), ""]]
        for piece in pieces:
            reason = choice["finish_reason"] if piece is pieces[-1] else None
            yield head | {"choices": [{"index": choice["index"], **piece, "logprobs": None, "finish_reason": reason}]}
    if "usage" in document:
        yield head | {"choices": [], "usage": document["usage"]}


def _deltas(message, split):
    yield {"role": "assistant", "content": ""}
    if "reasoning_details" in message:
        yield {"reasoning_details": message["reasoning_details"]}
    for field in ("reasoning_content", "content", "refusal"):
        if message.get(field):
            yield from ({field: piece} for piece in split(message[field]))
    for index, call in enumerate(message.get("tool_calls") or ()):
        yield {"tool_calls": [call | {"function": call["function"] | {"arguments": ""}, "index": index}]}
        for piece in split(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _message_events(document, split):
    usage, stop = document["usage"], {key: document.get(key) for key in ("stop_reason", "stop_sequence")}
    opening = document | {"content": [], **dict.fromkeys(stop), "usage": usage | {"output_tokens": 0}}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(document["content"]):
        empty, deltas = {}, []
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": piece} for piece in split(block["text"])]
        elif block["type"] == "thinking":
            empty = {"thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in split(block["thinking"])]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        elif "input" in block:
            given = block["input"] if isinstance(block["input"], str) else dumps(block["input"])
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": each} for each in split(given)]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": stop, "usage": usage}
    yield {"type": "message_stop"}


def _response_events(document, split):
    opening = document | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield from ({"type": f"response.{step}", "response": opening} for step in ("created", "in_progress"))
    for index, item in enumerate(document["output"]):
        empty = {key: type(item[key])() for key in ("content", "summary", "arguments", "input") if key in item}
        empty |= {"status": "in_progress"} if "status" in item else {}
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        yield from _item_events(item, {"item_id": item.get("id"), "output_index": index}, split)
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{document['status']}", "response": document}


def _item_events(item, place, split):
    def growing(kind, place, field, text, **more):
        yield from ({"type": f"response.{kind}.delta", **place, "delta": piece, **more} for piece in split(text))
        yield {"type": f"response.{kind}.done", **place, field: text, **more}

    for holder, wrapper in (("content", "content_part"), ("summary", "reasoning_summary_part")):
        for number, part in enumerate(item.get(holder) or ()):
            inside, field = place | {f"{holder}_index": number}, "refusal" if "refusal" in part else "text"
            kind = "reasoning_summary_text" if holder == "summary" else part["type"]
            yield {"type": f"response.{wrapper}.added", **inside, "part": part | {field: ""}}
            yield from growing(kind, inside, field, part[field], **({"logprobs": []} if kind == "output_text" else {}))
            yield {"type": f"response.{wrapper}.done", **inside, "part": part}
    if item["type"] == "function_call":
        yield from growing("function_call_arguments", place, "arguments", item["arguments"])
    elif item["type"] == "custom_tool_call":
        yield from growing("custom_tool_call_input", place, "input", item["input"])
