"""What the writers of requests share."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from relay.model.request import Content, Document, Format, Message, PastCall, Request, Result, Tool
from relay.wire.jsonx import Json, Verbatim, dumps, dumps_prose, obj
from relay.wire.pauses import with_pauses

LONG_HISTORY = 2048  # messages
_PACKED_AT_ONCE = 32
JSON_ONLY = "Answer with one JSON object, and nothing else."
NOTHING_SAID = "."  # providers demand one message


def drained(messages: list[Message], written: list[Any]) -> Iterable[Message]:
    """The messages, for a loop that adds to `written`.

    A long history would take ten times its size as objects, and stall all streams while they were freed. So each
    message is let go, and all but the end of `written` becomes text, as the loop goes on.
    """
    return messages if len(messages) <= LONG_HISTORY else _drained(messages, written)


def _drained(messages: list[Message], written: list[Any]) -> Iterator[Message]:
    messages.reverse()
    packed = 0
    for _ in with_pauses(range(len(messages))):
        yield messages.pop()
        if len(written) - packed > _PACKED_AT_ONCE:
            written[packed:-2] = [Verbatim(dumps(written[packed:-2])[1:-1])]
            packed += 1


def turns(messages: list[Message]) -> list[Message]:
    """For a dialect that takes system text only at the start. Later, it stays in place as a user's."""
    joined: list[Message] = []
    was_assistant = None
    for message in messages:
        if (is_assistant := message.role == "assistant") is was_assistant:
            joined[-1].items += message.items
        else:
            joined.append(message)
        was_assistant = is_assistant
    return joined


def arguments_text(call: PastCall) -> str:
    given = call.arguments or "{}"
    return given if type(given) is str else dumps_prose(given).decode()


def result_content(result: Result) -> list[Content]:
    """For a dialect that cannot mark a result as an error."""
    if not result.is_error:
        return result.content
    first, *rest = result.content or [""]
    return [f"Error: {first}", *rest] if type(first) is str else ["Error: ", first, *rest]


def only_text(content: list[Any]) -> str | None:
    """None if there are media in it."""
    try:
        return "\n".join(content)
    except TypeError:
        return None


def object_schema(tool: Tool) -> Json:
    schema = obj(tool.schema)
    return (
        schema
        if schema.get("type") == "object" and "properties" in schema
        else {"properties": {}, **schema, "type": "object"}
    )


def function(tool: Tool) -> Json:
    described = {"description": tool.description} if tool.description else {}
    return {"name": tool.name, **described, "parameters": object_schema(tool)}


def openai_tool_settings(request: Request, forced: Json | None) -> Json:
    choice = request.tool_choice if request.tool_choice in ("auto", "none", "required") else None
    return {"tool_choice": forced or choice, "parallel_tool_calls": False if request.one_call_at_a_time else None}


def openai_format(wanted: Format) -> Json:
    if wanted.schema is None:
        return {"type": "json_object"}
    name = re.sub(r"[^A-Za-z0-9_-]", "_", wanted.name)[:64] or "answer"
    described = {"description": wanted.description} if wanted.description else {}
    return {"type": "json_schema", "name": name, **described, "schema": wanted.schema, "strict": wanted.strict}


def openai_file(document: Document) -> Json:
    return {"filename": document.filename or "document.pdf", "file_data": document.url}
