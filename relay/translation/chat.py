"""Chat requests, read and written."""

from dataclasses import replace
from typing import Any

from relay.dialects.chat.merging import merged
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
    Untranslatable,
)
from relay.translation import reading, writing
from relay.translation.mends import Mends, mended_effort
from relay.translation.tidying import Spelling
from relay.wire.jsonx import Json, as_text, integer, obj, objects, string
from relay.wire.raw_body import RawBody

SPELLING = Spelling()
_REFUSED = ("logprobs", "top_logprobs", "logit_bias", "audio", "web_search_options", "search_parameters")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "reasoning_details", "thinking_blocks")
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


def read(body: RawBody) -> Request:
    reading.refuse_any(body, _REFUSED)
    if (integer(body.get("n")) or 1) > 1:
        raise Untranslatable("n above 1")
    if "audio" in reading.strings(body.get("modalities")):
        raise Untranslatable("audio in modalities")
    request = Request([_read_message(message) for message in reading.entries(body, "messages")])
    for tool in reading.entries(body, "tools"):
        kind = tool.get("type") or "function"
        if kind == "function":
            request.tools.append(reading.function_tool(obj(tool.get("function")) or tool))
        elif kind == "custom":
            request.tools.append(reading.free_form_tool(obj(tool.get("custom"))))
        else:
            request.provider_tools.append(as_text(kind)[:64])
    reading.read_tool_choice(request, body.get("tool_choice") or body.get("function_call"))
    reading.read_sampling(request, body)
    for function in reading.entries(body, "functions"):
        request.tools.append(replace(reading.function_tool(function), form=reading.LEGACY_FORM))
        request.one_call_at_a_time = True  # its answer has room for no more
    request.limit = reading.limit(body.get("max_completion_tokens") or body.get("max_tokens"))
    request.stops = reading.strings(body.get("stop"))
    request.format = reading.read_format(body.exact("response_format"))
    request.effort = string(body.get("reasoning_effort") or obj(body.get("reasoning")).get("effort"))
    return request


def _read_message(message: Json) -> Message:
    role, items = message.get("role"), reading.content(message.get("content"), _read_part)
    if role in ("tool", "function"):
        return Message("user", [Result(string(message.get("tool_call_id") or message.get("name")), items)])
    if role in ("user", "system", "developer"):
        return Message("user" if role == "user" else "system", items)
    if role != "assistant":
        raise Untranslatable(f"a message with the role {as_text(role)[:64]}")
    if message.get("audio"):
        raise Untranslatable("audio")
    if "reasoning_details" in message:
        items[:0] = [
            item for each in objects(message["reasoning_details"]) for item in reading.reasoning(each.get("data"))
        ]
    if refusal := message.get("refusal"):
        items.append(string(refusal))
    for call in objects(message.get("tool_calls")):
        named = obj(call.get("function")) or obj(call.get("custom"))
        arguments = {reading.FREE_FORM_FIELD: named["input"]} if "input" in named else named.get("arguments")
        items.append(PastCall(string(call.get("id")), string(named.get("name")), arguments))
    if legacy := obj(message.get("function_call")):
        items.append(PastCall(string(legacy.get("name")), string(legacy.get("name")), legacy.get("arguments")))
    return Message("assistant", items)


def _read_part(part: Json) -> list[Content]:
    kind = part.get("type")
    if kind in ("text", "refusal"):
        return [string(part.get(kind))]
    if kind == "image_url":
        return [Image(string(obj(part.get(kind)).get("url") or part.get(kind)))]
    if kind == "file":
        return [reading.document(obj(part.get(kind)))]
    if kind in ("thinking", "redacted_thinking"):
        return []
    raise reading.unknown("a part", kind)


def stops_taken(stops: list[str]) -> list[str]:
    return stops[:4]


def write(request: Request, mends: Mends, streams: bool) -> Json:
    messages: list[Json] = [{"role": "system", "content": "\n\n".join(request.system)}] if request.system else []
    request.messages = writing.turns(request.messages)
    for message in writing.drained(request.messages, messages):
        if message.role == "assistant":
            messages.append(_assistant(message.items, mends))
        else:
            _add_inputs(messages, message.items, mends)
    written: Json = {
        "messages": messages or [{"role": "user", "content": writing.NOTHING_SAID}],
        mends.get("limit_key", "max_tokens"): request.limit,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "stop": request.stops or None,
        "reasoning_effort": mended_effort(request.effort, mends) or None,
        "stream_options": {"include_usage": True} if streams else None,
    }
    if request.format:
        fields = writing.openai_format(request.format)
        kind = fields.pop("type")
        written["response_format"] = {"type": kind, **({kind: fields} if fields else {})}
    if request.tools:
        strict = [{"strict": True} if tool.strict else {} for tool in request.tools]
        functions = (writing.function(tool) | each for tool, each in zip(request.tools, strict, strict=True))
        forced = {"type": "function", "function": {"name": request.forced_tool.name}} if request.forced_tool else None
        written |= {"tools": [{"type": "function", "function": each} for each in functions]}
        written |= writing.openai_tool_settings(request, forced)
    return written


def _assistant(items: list[Item], mends: Mends) -> Json:
    texts, calls, reasoning = [], [], []
    for item in items:
        if type(item) is PastCall:
            function = {"name": item.name, "arguments": writing.arguments_text(item)}
            calls.append({"id": item.id, "type": "function", "function": function})
            if item.signed or "thought_signature" in mends:
                calls[-1]["extra_content"] = (item.signed or _UNSIGNED).get("extra_content", {})
        elif type(item) is Reasoning:
            reasoning.append({key: value for key, value in obj(item.native).items() if key in _REASONING_FIELDS})
        elif type(item) is str:
            texts.append(item)
    message: Json = {"role": "assistant", "content": "\n\n".join(texts) or None}
    if reasoning:
        message |= merged(reasoning)
    if calls:
        message["tool_calls"] = calls
    if (mend := mends.get("reasoning_content")) == "add":
        message.setdefault("reasoning_content", " ")
    elif mend == "remove":
        message.pop("reasoning_content", None)
    return message


def _add_inputs(messages: list[Json], items: list[Item], mends: Mends) -> None:
    """A tool message takes only text, so media in results follow them all, as a user's."""
    said: list[Any] = []
    for item in items:
        if type(item) is not Result:
            said.append(item)
            continue
        content = writing.result_content(item)
        if (text := writing.only_text(content)) is None:
            said.append(f"Attached to the result of the call {item.call_id}:")
            said += [each for each in content if type(each) is not str]
            text = "\n".join([each for each in content if type(each) is str]) or "See the attachment."
        messages.append({"role": "tool", "tool_call_id": item.call_id, "content": text})
    if not said:
        return
    if type(items[0]) is Result and mends.get("filler_after_results"):
        messages.append({"role": "assistant", "content": "Noted."})
    is_text = all(type(each) is str for each in said)
    messages.append({"role": "user", "content": "\n\n".join(said) if is_text else [*map(_write_part, said)]})


def _write_part(content: Content) -> Json:
    if isinstance(content, Image):
        return {"type": "image_url", "image_url": {"url": content.url}}
    if isinstance(content, Document):
        if not content.url.startswith("data:"):
            raise Untranslatable("a document given by URL")
        return {"type": "file", "file": writing.openai_file(content)}
    return {"type": "text", "text": content}
