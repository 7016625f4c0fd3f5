"""The answers of a make-believe model, in each dialect."""

import re
import secrets
import time
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

from relay.model.answer import Delta, Ended, Event
from relay.model.dialect import Dialect
from relay.model.usage import Usage
from relay.wire import jsonx
from relay.wire.jsonx import Json, obj, objects, string

_STORY = (
    "The keeper climbed the tower at dusk, trimmed the wick, wound the clockwork, and wrote in the log that every "
    "ship had passed safely. Fog came after midnight, so she rang the bell by hand until a grey morning showed her "
    "the empty sea."
)
ANNOUNCEMENT = "Let me create the file."
_FILE_TOOL = {
    "name": "write_file",
    "parameters": {"properties": {"path": {"type": "string"}, "body": {"type": "string"}}},
}


@dataclass
class Answer:
    text: str = ""
    tool: str = ""
    arguments: str = ""


def story(words: int) -> str:
    return " ".join(islice(cycle(_STORY.split()), words))


def in_pieces(text: str) -> list[str]:
    return re.findall(r"\s*\S{1,12}|\s+", text)


def conversation(request: Json) -> list[tuple[str, str]]:
    """(role, text) for each message, where a tool's result has the role `tool`."""
    given = request.get("messages") or request.get("input") or request.get("prompt")
    turns = [("user", given)] if type(given) is str else []
    for message in objects(given):
        parts = objects(message.get("content"))
        kinds = [string(each.get("type")) for each in (message, *parts)]
        is_result = any(kind == "tool_result" or kind.endswith("_output") for kind in kinds)
        text = string(message.get("content")) or "".join(string(part.get("text")) for part in parts)
        turns.append(("tool" if is_result else string(message.get("role")), text))
    return turns


def compose(request: Json, words: int, *, say: bool, must_call: bool) -> tuple[Answer, list[tuple[str, str]]]:
    """Calls the first function on offer, unless a result has just come back. Goes on if asked to continue.

    Also returns the conversation without the part that asks for a continuation.
    """
    turns = conversation(request)
    said, overlap = "", 0
    if turns and turns[-1][0] == "assistant":
        said = turns.pop()[1]
    elif len(turns) > 1 and (end := re.search(r"<end>(.*)</end>$", turns[-1][1], re.S)):
        said, overlap, turns = turns[-2][1], len(end[1]), turns[:-2]
    tools = [obj(tool.get("function")) or tool for tool in objects(request.get("tools"))]
    tool = next((tool for tool in tools if tool.get("name")), _FILE_TOOL if must_call else None)
    role, prompt = turns[-1] if turns else ("user", "")
    if tool and (must_call or role != "tool"):
        schema = obj(tool.get("parameters") or tool.get("input_schema"))
        arguments = {name: _example(name, obj(each), prompt) for name, each in obj(schema.get("properties")).items()}
        answer = Answer(ANNOUNCEMENT * say, string(tool["name"]), jsonx.dumps(arguments).decode())
    else:
        answer = Answer(story(words))
    if answer.text.startswith(said):
        answer.text = answer.text[len(said) - overlap :]
    return answer, turns


def _example(name: str, schema: Json, prompt: str) -> Any:
    by_type = {"integer": 1, "number": 1, "boolean": False, "array": [], "object": {}}
    return by_type.get(string(schema.get("type")), f"{name} for {prompt[:60]}")


def frames(dialect: Dialect, whole: Json, *, with_usage: bool = True) -> list[bytes]:
    """The stream that a JSON answer amounts to, a word or so in each frame."""
    decoder, encoder = dialect.decoder(1), dialect.encoder("", "", 0, with_usage)
    events: list[Event] = []
    for event in decoder.document(whole):
        events += [Delta(event.part, piece) for piece in in_pieces(event.text)] if type(event) is Delta else [event]
    events.append(Ended(decoder.usage() or Usage(), decoder.report, decoder.root))
    return [*map(encoder.frame, encoder.payloads(events)), *filter(None, [dialect.closing_frame])]


def document(dialect: str, model: str, answer: Answer, input_tokens: int = 12) -> Json:
    tag, now, text = secrets.token_hex(8), int(time.time()), answer.text
    written = len(in_pieces(text + answer.arguments))
    call_id = f"call_{tag}"
    if dialect == "messages":
        arguments = jsonx.loads(answer.arguments) if jsonx.is_json(answer.arguments) else answer.arguments
        content = [{"type": "text", "text": text}] * bool(text)
        content += [{"type": "tool_use", "id": call_id, "name": answer.tool, "input": arguments}] * bool(answer.tool)
        head = {"id": f"msg_{tag}", "type": "message", "role": "assistant", "model": model, "content": content}
        stop = {"stop_reason": "tool_use" if answer.tool else "end_turn", "stop_sequence": None}
        return {**head, **stop, "usage": {"input_tokens": input_tokens, "output_tokens": written}}
    total = {"total_tokens": input_tokens + written}
    if dialect == "responses":
        part = {"type": "output_text", "annotations": [], "logprobs": [], "text": text}
        message = {"id": f"msg_{tag}", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
        call = {"id": f"fc_{tag}", "type": "function_call", "status": "completed", "call_id": call_id}
        call |= {"name": answer.tool, "arguments": answer.arguments}
        details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
        return {
            "id": f"resp_{tag}",
            "object": "response",
            "created_at": now,
            "status": "completed",
            "model": model,
            "error": None,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "output": [message] * bool(text) + [call] * bool(answer.tool),
            "usage": {"input_tokens": input_tokens, "output_tokens": written, **total, **details},
        }
    choice: Json = {"index": 0, "logprobs": None, "finish_reason": "stop"}
    if dialect == "completions":
        choice["text"] = text + answer.arguments
    else:
        choice["message"] = {"role": "assistant", "content": text or None}
        if answer.tool:
            function = {"name": answer.tool, "arguments": answer.arguments}
            choice["message"]["tool_calls"] = [{"id": call_id, "type": "function", "function": function}]
            choice["finish_reason"] = "tool_calls"
    kind = "text_completion" if dialect == "completions" else "chat.completion"
    usage = {"prompt_tokens": input_tokens, "completion_tokens": written, **total}
    return {
        "id": f"chatcmpl-{tag}",
        "object": kind,
        "created": now,
        "model": model,
        "choices": [choice],
        "usage": usage,
    }
