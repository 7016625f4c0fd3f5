"""Responses requests, read and written."""

from typing import Any

from relay.model.history import is_envelope
from relay.model.request import (
    Content,
    Document,
    Image,
    Message,
    PastCall,
    Reasoning,
    Request,
    Result,
    Tool,
    Untranslatable,
)
from relay.translation import reading, writing
from relay.translation.mends import Mends, mended_effort
from relay.translation.tidying import Spelling
from relay.wire.jsonx import Json, as_text, obj, objects, string
from relay.wire.raw_body import RawBody

SPELLING = Spelling(id_pattern="[!-~]{1,64}")
_REFUSED = ("previous_response_id", "conversation", "prompt", "background", "top_logprobs")
_CANNOT_BE_OFFERED = ("local_shell", "shell", "apply_patch", "computer", "computer_use_preview")
_PROVIDER_STEPS = (
    *("file_search_call", "code_interpreter_call", "mcp_call", "mcp_approval_request", "mcp_approval_response"),
    *("program", "program_output"),
)
_TELL_NOTHING = ("web_search_call", "mcp_list_tools")  # a search's results were never in the history
_SEARCH = "tool_search"
_FEWEST_TOKENS = 16


def read(body: RawBody) -> Request:
    reading.refuse_any(body, _REFUSED)
    if "message.output_text.logprobs" in reading.strings(body.get("include")):
        raise Untranslatable("logprobs in include")
    request = Request(system=reading.strings(body.get("instructions")))
    request.effort = string(obj(body.get("reasoning")).get("effort"))
    for tool in reading.entries(body, "tools"):
        _read_tool(request, tool)
    if body.first_byte("input") == b'"':
        request.messages.append(Message("user", [body.get("input")]))
    else:
        request.messages += (_read_item(request, item) for item in reading.entries(body, "input"))
    reading.read_tool_choice(request, body.get("tool_choice"))
    reading.read_sampling(request, body)
    request.limit = reading.limit(body.get("max_output_tokens"))
    request.format = reading.read_format(obj(body.exact("text")).get("format"))
    return request


def _read_tool(request: Request, fields: Json, namespace: str = "") -> list[Tool]:
    kind = fields.get("type") or "function"
    if kind == "namespace" and not namespace:
        members = objects(fields.get("tools"))
        tools = [tool for each in members for tool in _read_tool(request, each, string(fields.get("name")) or "_")]
        if tools and (about := string(fields.get("description"))):
            tools[0].description = f"{tools[0].description}\n\nOf all {tools[0].namespace} tools: {about}".lstrip()
        return tools
    if kind == "function":
        tool = reading.function_tool(obj(fields.get("function")) or fields)
    elif kind == "custom":
        tool = reading.free_form_tool(fields)
    elif kind == _SEARCH and fields.get("execution") == "client":
        tool = reading.function_tool({**fields, "name": _SEARCH})
        tool.form = "tool_search_call"
    elif kind in _CANNOT_BE_OFFERED and not string(obj(fields.get("environment")).get("type")).startswith("container"):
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
    is_of_client = kind == "tool_search_call" and call_id and item.get("execution") != "server"
    if kind in ("function_call", "custom_tool_call") or is_of_client:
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
        is_result = kind == "tool_search_output" and call_id and item.get("execution") != "server"
        return Message("user", [Result(call_id, [f"Tools found: {names}"])] if is_result else [])
    if kind in _PROVIDER_STEPS:
        return Message("user" if kind == "mcp_approval_response" else "assistant", [reading.provider_step(item)])
    if kind == "configuration_update":
        request.effort = string(obj(item.get("reasoning")).get("effort")) or request.effort
    if kind in _TELL_NOTHING or kind in ("tool_search_call", "configuration_update"):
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


def stops_taken(stops: list[str]) -> list[str]:
    return []


def write(request: Request, mends: Mends, streams: bool) -> Json:
    if not request.messages:  # instructions alone are refused
        request.messages, request.system = [Message("system", [*request.system] or [writing.NOTHING_SAID])], []
    if request.format and request.format.schema is None and not _names_json(request.messages[0]):
        request.messages.insert(0, Message("system", [writing.JSON_ONLY]))
    items: list[Json] = []
    for message in writing.drained(request.messages, items):
        _add_items(items, message)
    written: Json = {
        "instructions": "\n\n".join(request.system) or None,
        "input": items,
        "max_output_tokens": request.limit and max(request.limit, _FEWEST_TOKENS),
        "temperature": request.temperature,
        "top_p": request.top_p,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "text": request.format and {"format": writing.openai_format(request.format)},
    }
    if effort := mended_effort(request.effort, mends):
        summary = {"summary": "auto"} if mends.get("summary", True) and effort != "none" else {}
        written["reasoning"] = {"effort": effort, **summary}
    if request.tools:
        written["tools"] = [
            {"type": "function", **writing.function(tool), "strict": tool.strict} for tool in request.tools
        ]
        forced = {"type": "function", "name": request.forced_tool.name} if request.forced_tool else None
        written |= writing.openai_tool_settings(request, forced)
    return written


def _names_json(message: Message) -> bool:
    """OpenAI demands the word in the input, and does not look in the instructions."""
    return any(type(item) is str and "json" in item.lower() for item in message.items)


def _add_items(written: list[Json], message: Message) -> None:
    role, items = "developer" if message.role == "system" else message.role, message.items
    while type(items[-1]) is Reasoning:  # it is refused without the item that followed it
        items.pop()
    parts: list[Json] = []  # of the last item, if that is a message
    for item in items:
        if type(item) is PastCall:
            arguments, parts = writing.arguments_text(item), []
            written.append({"type": "function_call", "call_id": item.id, "name": item.name, "arguments": arguments})
        elif type(item) is Result:
            output: Any = writing.only_text(content := writing.result_content(item))
            if output is None:
                output = [_write_part(each, "input_text") for each in content]
            written.append({"type": "function_call_output", "call_id": item.call_id, "output": output})
        elif isinstance(item, Content):
            if not parts:
                written.append({"type": "message", "role": role, "content": parts})
            parts.append(_write_part(item, "output_text" if role == "assistant" else "input_text"))
        elif type(item) is Reasoning and _is_sealed(native := obj(item.native)):
            written.append({"summary": [], **{key: value for key, value in native.items() if key != "status"}})
            parts = []


def _is_sealed(native: Json) -> bool:
    return native.get("type") == "reasoning" and bool(native.get("encrypted_content"))


def _write_part(content: Content, text_type: str) -> Json:
    if isinstance(content, Image):
        return {"type": "input_image", "image_url": content.url, "detail": "auto"}
    if isinstance(content, Document):
        is_inline = content.url.startswith("data:")
        return {"type": "input_file", **(writing.openai_file(content) if is_inline else {"file_url": content.url})}
    return {"type": text_type, "text": content}
