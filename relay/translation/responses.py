"""Responses requests, read and written."""

from collections.abc import Iterator
from typing import Any

from relay.model.history import is_envelope
from relay.model.request import (
    Content,
    Document,
    Image,
    Item,
    Message,
    PastCall,
    Reasoning,
    Request,
    Result,
    Tool,
    Untranslatable,
)
from relay.translation import reading, writing
from relay.translation.mends import Mends
from relay.translation.tidying import Spelling
from relay.wire.jsonx import Json, as_text, integer, obj, objects, string
from relay.wire.raw_body import RawBody

SPELLING = Spelling(id_length=64)
_REFUSED = ("previous_response_id", "conversation", "prompt", "background", "top_logprobs")
_CANNOT_BE_OFFERED = ("local_shell", "shell", "apply_patch", "computer", "computer_use_preview")
_SEARCH = "tool_search"
_FEWEST_TOKENS = 16


def read(body: RawBody) -> Request:
    reading.refuse_any(body, _REFUSED)
    if "message.output_text.logprobs" in reading.strings(body.get("include")):
        raise Untranslatable("logprobs in include")
    request = Request(system=reading.strings(body.get("instructions")))
    for tool in reading.entries(body, "tools"):
        _read_tool(request, tool)
    if body.first_byte("input") == b'"':
        request.messages.append(Message("user", [body.get("input")]))
    else:
        request.messages += (_read_item(request, item) for item in reading.entries(body, "input"))
    reading.read_tool_choice(request, body.get("tool_choice"))
    reading.read_sampling(request, body)
    request.limit = integer(body.get("max_output_tokens"))
    request.format = reading.read_format(obj(body.exact("text")).get("format"))
    request.effort = string(obj(body.get("reasoning")).get("effort"))
    return request


def _read_tool(request: Request, fields: Json, namespace: str = "") -> list[Tool]:
    kind = fields.get("type") or "function"
    if kind == "namespace" and not namespace:
        members = objects(fields.get("tools"))
        return [tool for each in members for tool in _read_tool(request, each, string(fields.get("name")))]
    if kind == "function":
        tool = reading.function_tool(fields)
    elif kind == "custom":
        tool = reading.free_form_tool(fields)
    elif kind == _SEARCH and fields.get("execution") == "client":
        tool = reading.function_tool({**fields, "name": _SEARCH})
        tool.form = "tool_search_call"
    elif kind in _CANNOT_BE_OFFERED:
        raise reading.unknown("a tool", kind)
    else:
        request.provider_tools.append(as_text(kind)[:64])
        return []
    tool.namespace = namespace
    request.tools.append(tool)
    return [tool]


def _read_item(request: Request, item: Json) -> Message:
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    call_id = string(item.get("call_id"))
    if kind in ("function_call", "custom_tool_call", "tool_search_call"):
        arguments = (
            {reading.FREE_FORM_FIELD: item.get("input")} if kind == "custom_tool_call" else item.get("arguments")
        )
        name = _SEARCH if kind == "tool_search_call" else string(item.get("name"))
        return Message("assistant", [PastCall(call_id, name, arguments, string(item.get("namespace")))])
    if kind in ("function_call_output", "custom_tool_call_output"):
        return Message("user", [Result(call_id, reading.content(item.get("output"), _read_part))])
    if kind in ("message", "agent_message"):
        role = item.get("role") if kind == "message" else "user"
        items = reading.content(item.get("content"), _read_part)
        return Message(
            "system" if role in ("system", "developer") else "assistant" if role == "assistant" else "user", items
        )
    if kind == "reasoning":
        return Message("assistant", reading.reasoning(item.get("encrypted_content")))
    if kind in ("additional_tools", "tool_search_output"):
        tools = [tool for fields in objects(item.get("tools")) for tool in _read_tool(request, fields)]
        names = ", ".join("__".join(filter(None, (tool.namespace, tool.name))) for tool in tools) or "none"
        return Message("user", [Result(call_id, [f"Tools found: {names}"])] if kind == "tool_search_output" else [])
    if kind == "web_search_call":  # its results were never in the history, and the answer that used them is
        return Message("assistant", [])
    raise reading.unknown("an item", kind)


def _read_part(part: Json) -> list[Content]:
    kind = part.get("type")
    if kind in ("input_text", "output_text", "text", "refusal"):
        return [string(part.get("text") or part.get("refusal"))]
    if kind == "input_image":
        if not (url := string(obj(part.get("image_url")).get("url") or part.get("image_url"))):
            raise Untranslatable("file_id")
        return [Image(url)]
    if kind == "input_file":
        return [reading.document(part)]
    if (
        kind == "encrypted_content"
        and not (text := string(part.get(kind))).startswith("gAAAA")
        and not is_envelope(text)
    ):
        return [text]  # an agent's message, which is in plain words unless OpenAI's model wrote it
    raise reading.unknown("a part", kind)


def write(request: Request, mends: Mends, streams: bool) -> Json:
    written: Json = {
        "instructions": "\n\n".join(request.system) or None,
        "input": [item for message in request.messages for item in _items(message)],
        "max_output_tokens": request.limit and max(request.limit, _FEWEST_TOKENS),
        "temperature": request.temperature,
        "top_p": request.top_p,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "text": request.format and {"format": writing.openai_format(request.format)},
    }
    if request.effort:
        summary = {"summary": "auto"} if mends.get("summary", True) and request.effort != "none" else {}
        written["reasoning"] = {"effort": request.effort, **summary}
    if request.tools:
        written["tools"] = [
            {"type": "function", **writing.function(tool), "strict": tool.strict} for tool in request.tools
        ]
        forced = {"type": "function", "name": request.forced_tool.name} if request.forced_tool else None
        written |= writing.openai_tool_settings(request, forced)
    return written


def _items(message: Message) -> Iterator[Json]:
    role = "developer" if message.role == "system" else message.role
    items = list(message.items)
    while type(items[-1]) is Reasoning:  # it is refused without the item that followed it
        items.pop()
    parts: list[Json] = []
    for item in items:
        if isinstance(item, Content):
            parts.append(_write_part(item, "output_text" if role == "assistant" else "input_text"))
            continue
        if parts:
            yield {"type": "message", "role": role, "content": parts}
            parts = []
        yield from _other_item(item)
    if parts:
        yield {"type": "message", "role": role, "content": parts}


def _other_item(item: Item) -> Iterator[Json]:
    if isinstance(item, PastCall):
        yield {
            "type": "function_call",
            "call_id": item.id,
            "name": item.name,
            "arguments": writing.arguments_text(item),
        }
    elif isinstance(item, Result):
        content: list[Any] = writing.result_content(item)
        is_text = all(type(each) is str for each in content)
        output = "\n".join(content) if is_text else [_write_part(each, "input_text") for each in content]
        yield {"type": "function_call_output", "call_id": item.call_id, "output": output}
    elif isinstance(item, Reasoning) and (native := obj(item.native)).get("type") == "reasoning":
        yield {"summary": [], **{key: value for key, value in native.items() if key != "status"}}


def _write_part(content: Content, text_type: str) -> Json:
    if isinstance(content, Image):
        return {"type": "input_image", "image_url": content.url, "detail": "auto"}
    if isinstance(content, Document):
        is_inline = content.url.startswith("data:")
        return {"type": "input_file", **(writing.openai_file(content) if is_inline else {"file_url": content.url})}
    return {"type": text_type, "text": content}
