"""Anthropic Messages requests, read and written."""

from collections.abc import Sequence

from relay.model.arguments import as_object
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
from relay.translation.mends import Mends, mended_effort, mended_limit
from relay.translation.schemas import without_root_unions
from relay.translation.tidying import Spelling
from relay.wire.jsonx import Json, as_text, integer, obj, objects, string
from relay.wire.raw_body import RawBody

SPELLING = Spelling(name_length=128, id_pattern="[A-Za-z0-9_-]{1,128}")
_REFUSED = ("container", "mcp_servers")
_CANNOT_BE_OFFERED = ("bash", "text_editor", "computer", "browser", "memory")  # only Claude knows their inputs
_REASONING = ("thinking", "redacted_thinking")
_BILLING = "x-anthropic-billing-header:"  # it changes with every request, so no cache would hit behind it
_DEFAULT_LIMIT = 32_000
_BUDGETS = {"low": 2048, "medium": 8192}
_HIGH_BUDGET = 24_576
_CACHE = {"cache_control": {"type": "ephemeral"}}


def read(body: RawBody) -> Request:
    reading.refuse_any(body, _REFUSED)
    request = Request()
    system = reading.content(body.get("system"), _read_block)
    system = [each.partition("\n")[2] if type(each) is str and each.startswith(_BILLING) else each for each in system]
    request.messages.append(Message("system", system))
    added: list[Json] = []  # tools
    for message in reading.entries(body, "messages"):
        role = message.get("role")
        if role not in ("user", "assistant", "system"):
            raise Untranslatable(f"a message with the role {as_text(role)[:64]}")
        request.messages.append(Message(role, reading.content(message.get("content"), _read_block)))
        if role == "system":
            added += (obj(obj(block.get("tool")).get("definition")) for block in objects(message.get("content")))
    for tool in (*reading.entries(body, "tools"), *filter(None, added)):
        kind = string(tool.get("type")) or "custom"
        if kind.startswith(_CANNOT_BE_OFFERED):
            raise reading.unknown("a tool", kind)
        if kind in ("custom", "function"):
            request.tools.append(reading.function_tool(obj(tool.get("function")) or tool))
        else:
            request.provider_tools.append(kind[:64])
    choice, config = obj(body.get("tool_choice")), obj(body.exact("output_config"))
    reading.read_sampling(request, body)
    request.tool_choice = "required" if choice.get("type") == "any" else string(choice.get("type"))
    request.forced_tool = Tool(string(choice.get("name"))) if choice.get("type") == "tool" else None
    request.one_call_at_a_time = choice.get("disable_parallel_tool_use") is True
    request.limit = reading.limit(body.get("max_tokens"))
    request.stops = reading.strings(body.get("stop_sequences"))
    request.format = reading.read_format(config.get("format") or body.exact("output_format"))
    request.effort = _read_effort(obj(body.get("thinking")), string(config.get("effort")))
    return request


def _read_effort(thinking: Json, effort: str) -> str:
    if thinking.get("type") == "disabled":
        return ""
    if effort or not thinking:
        return effort
    budget = integer(thinking.get("budget_tokens")) or _HIGH_BUDGET
    return "low" if budget < 4096 else "medium" if budget < 16_384 else "high"


def _read_block(block: Json) -> list[Item]:
    kind = block.get("type")
    if kind == "text":
        return [string(block.get("text"))]
    if kind == "tool_use":
        return [PastCall(string(block.get("id")), string(block.get("name")), block.get("input"))]
    if kind == "tool_result":
        content = reading.content(block.get("content"), _read_result_block)
        return [Result(string(block.get("tool_use_id")), content, block.get("is_error") is True)]
    if kind in _REASONING:
        return reading.reasoning(block.get("signature"))
    if kind in ("image", "document"):
        return _read_media(block, obj(block.get("source")))
    if kind == "tool_reference":
        return [f"The tool {string(block.get('tool_name'))} is now available."]
    if kind == "search_result":
        heading = " ".join(reading.strings([block.get("title"), block.get("source")]))
        return [heading, *reading.content(block.get("content"), _read_innermost)]
    if kind in ("tool_addition", "tool_removal"):
        tool = obj(block.get("tool"))
        name = string(obj(tool.get("definition")).get("name") or tool.get("name"))
        return [f"The tool {name} is {'now' if kind == 'tool_addition' else 'no longer'} available."]
    if string(kind).endswith(("_tool_use", "_tool_result")):
        return [reading.provider_step(block)]
    if kind in ("fallback", "mcp_tool_listing"):
        return []
    raise Untranslatable("file_id") if "file_id" in block else reading.unknown("a block", kind)


def _read_result_block(block: Json) -> list[Content]:
    if block.get("type") == "tool_result":
        raise reading.unknown("a block in a result", "tool_result")
    return [each for each in _read_block(block) if isinstance(each, Content)]


def _read_innermost(block: Json) -> list[Item]:
    """The API nests no further, and each level would copy all that is below it."""
    source = obj(block.get("source"))
    if block.get("type") in ("tool_result", "search_result") or source.get("type") in ("text", "content"):
        raise reading.unknown("a nested block", block.get("type"))
    return _read_block(block)


def _read_media(block: Json, source: Json) -> list[Item]:
    kind, notes = source.get("type"), reading.strings(block.get("context"))
    if kind in ("text", "content"):
        given = source.get("data") or source.get("content")
        return [*reading.strings(block.get("title")), *notes, *reading.content(given, _read_innermost)]
    if kind not in ("base64", "url"):
        raise Untranslatable("file_id") if kind == "file" else reading.unknown("a source", kind)
    url = string(source.get("url")) or f"data:{string(source.get('media_type'))};base64,{string(source.get('data'))}"
    title = string(block.get("title"))
    name = title if title.endswith(".pdf") or not title else f"{title}.pdf"
    return [*notes, Image(url) if block["type"] == "image" else Document(url, name)]


def stops_taken(stops: list[str]) -> list[str]:
    return [stop for stop in stops if stop.strip()]


def write(request: Request, mends: Mends, streams: bool) -> Json:
    system: list[Json] = [{"type": "text", "text": text} for text in request.system]
    config: Json = {}
    if request.format and request.format.schema is None:
        system.append({"type": "text", "text": writing.JSON_ONLY})
    elif request.format:
        config["format"] = {"type": "json_schema", "schema": request.format.schema}
    messages: list[Json] = []
    request.messages = writing.turns(request.messages)
    for turn in writing.drained(request.messages, messages):
        if blocks := _blocks(turn.items):
            messages.append({"role": "assistant" if turn.role == "assistant" else "user", "content": blocks})
    if not messages:  # one is required
        messages, system = [{"role": "user", "content": system or [{"type": "text", "text": writing.NOTHING_SAID}]}], []
    last = messages[-1]["content"]
    if messages[-1]["role"] == "assistant" and last[-1]["type"] == "text":
        last[-1]["text"] = last[-1]["text"].rstrip()
    for marked in (system, last):
        if marked and marked[-1]["type"] not in _REASONING:
            marked[-1] = {**marked[-1], **_CACHE}
    limit = mended_limit(request.limit or _DEFAULT_LIMIT, mends)
    written: Json = {"system": system or None, "messages": messages, "max_tokens": limit}
    thinking = _thinking(request, mends, limit, config)
    if thinking is None and request.temperature is not None:
        written["temperature"] = max(0, min(request.temperature, 1))
    elif thinking is None:
        written["top_p"] = request.top_p
    if request.tools:
        written |= {"tools": [*map(_tool, request.tools)], "tool_choice": _tool_choice(request)}
    return written | {"thinking": thinking, "output_config": config or None, "stop_sequences": request.stops or None}


def _thinking(request: Request, mends: Mends, limit: int, config: Json) -> Json | None:
    effort = "low" if request.effort == "minimal" else request.effort
    if effort in ("", "none"):
        return None
    is_forced = bool(request.tools) and (request.forced_tool is not None or request.tool_choice == "required")
    may_think = not (is_forced or "no_thinking" in mends or "thinking" in mends)
    if not mends.get("thinking_budget"):
        if effort := mended_effort(effort, mends):
            config["effort"] = effort
        return {"type": "adaptive", "display": "summarized"} if may_think else None
    most = min(_BUDGETS.get(effort, _HIGH_BUDGET), limit - 1)
    budget = max((each for each in (*_BUDGETS.values(), _HIGH_BUDGET) if each <= most), default=0)
    return {"type": "enabled", "budget_tokens": budget} if may_think and budget else None


def _tool(tool: Tool) -> Json:
    fields = writing.function(tool)
    fields["input_schema"] = without_root_unions(fields.pop("parameters"))
    return fields


def _tool_choice(request: Request) -> Json | None:
    if request.tool_choice == "none":
        return {"type": "none"}
    choice: Json = {"type": "any" if request.tool_choice == "required" else "auto"}
    if request.forced_tool:
        choice = {"type": "tool", "name": request.forced_tool.name}
    if request.one_call_at_a_time:
        choice["disable_parallel_tool_use"] = True
    return choice if request.tool_choice or len(choice) > 1 else None


def _blocks(items: Sequence[Item]) -> list[Json]:
    blocks: list[Json] = []
    for item in items:
        if type(item) is str:
            if item and not item.isspace():
                blocks.append({"type": "text", "text": item})
        elif type(item) is PastCall:
            arguments = item.arguments
            if type(arguments) is not dict:
                arguments = {} if arguments == "null" else as_object(writing.arguments_text(item))
            blocks.append({"type": "tool_use", "id": item.id, "name": item.name, "input": arguments})
        elif type(item) is Result:
            blocks.append({"type": "tool_result", "tool_use_id": item.call_id, "content": _blocks(item.content) or ""})
            if item.is_error:
                blocks[-1]["is_error"] = True
        elif type(item) is Reasoning:
            if (native := obj(item.native)).get("type") in _REASONING:
                blocks.append(native)
        elif isinstance(item, Image | Document):
            blocks.append({"type": "image" if type(item) is Image else "document", "source": _source(item.url)})
    return blocks


def _source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    head, _, data = url.partition(",")
    media_type = head[5:].partition(";")[0]
    if not head.endswith(";base64"):
        raise Untranslatable("a data URL that is not base64")
    return {"type": "base64", "media_type": "image/jpeg" if media_type == "image/jpg" else media_type, "data": data}
