"""Chat Completions, and the legacy completions that share its chunks."""

from collections.abc import Iterable
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec

from relay.dialects.chat.decoder import ChatDecoder
from relay.dialects.chat.encoder import ChatEncoder, CompletionsEncoder
from relay.dialects.chat.merging import merged
from relay.dialects.shared import Tool, has_format, lowered_limit
from relay.model.answer import Call, Part
from relay.model.dialect import Dialect, RequestFacts, Resumption
from relay.model.history import Cleaner, Entry, Flaws
from relay.wire import sse
from relay.wire.jsonx import Json, integer, obj, objects
from relay.wire.raw_body import RawBody

_SEARCHES = frozenset({"web_search_options", "search_parameters"})
_CONSTRAINTS = frozenset(
    {
        *("audio", "structured_outputs", "json_schema", "grammar"),
        *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
    }
)
_REASONING = ("reasoning_details", "reasoning_content", "reasoning")


class _Function(msgspec.Struct, gc=False):
    arguments: Any = None


class _Call(msgspec.Struct, gc=False):
    function: _Function | None = None


class _Reasoning(msgspec.Struct, gc=False):
    data: Any = None


class _Message(msgspec.Struct, gc=False):
    role: Any = None
    tool_calls: tuple[_Call, ...] | None = None
    function_call: _Function | None = None
    reasoning_details: tuple[_Reasoning, ...] | None = None


class Completions(Dialect):
    name = "completions"
    path = "/completions"
    closing_frame = sse.DONE
    decoder = ChatDecoder
    encoder: type[ChatEncoder] = CompletionsEncoder

    def signed_form(self, part: Part, text: str) -> Json | None:
        if isinstance(part, Call):  # Gemini signs a call
            extra = part.native.get("extra_content")
            return {"extra_content": extra} if extra else None
        said = {part.text_field: text} if text and part.text_field not in ("", "thinking") else {}
        return merged([said, *part.native.get("details", ())]) or None

    def facts(self, body: RawBody) -> RequestFacts:
        limit = integer(body.get("max_completion_tokens") or body.get("max_tokens"))
        facts = RequestFacts(Flaws(), limit, max(1, integer(body.get("n")) or 1))
        facts.lacks_usage = not obj(body.get("stream_options")).get("include_usage")
        if type(prompts := body.get("prompt")) is list and prompts and type(prompts[0]) is not int:
            facts.choices *= len(prompts)
        return facts

    def cleaned(self, history: Iterable[Entry], cleaner: Cleaner) -> list[Any]:
        kept = (_cleaned(entry, cleaner) for entry in history)
        return [message for message in kept if message is not None]

    def resumed(self, body: RawBody, resumption: Resumption) -> Json:
        sent, spent, prefill, instruction = resumption
        changes = lowered_limit(body, "max_tokens", spent) | lowered_limit(body, "max_completion_tokens", spent)
        added: list[Json] = [{"role": "assistant", "content": sent}]
        if prefill is None:
            added.append({"role": "user", "content": instruction})
        elif prefill == "continue_final_message":
            changes |= {"continue_final_message": True, "add_generation_prompt": False}
        elif prefill != "trailing":
            added[0][prefill] = True
        return changes | {"messages": [*body.elements("messages"), *added]}


class Chat(Completions):
    name = "chat"
    path = "/chat/completions"
    encoder = ChatEncoder

    def facts(self, body: RawBody) -> RequestFacts:
        facts, messages = super().facts(body), body.shaped("messages", _Message)
        if notable := [each for each in messages if each.tool_calls or each.function_call or each.reasoning_details]:
            functions = [call.function for each in notable for call in each.tool_calls or ()]
            functions += filter(None, map(attrgetter("function_call"), notable))
            facts.flaws.note_arguments(map(attrgetter("arguments"), filter(None, functions)))
            details = chain.from_iterable(filter(None, map(attrgetter("reasoning_details"), notable)))
            facts.flaws.note_signatures(map(attrgetter("data"), details))
        facts.has_provider_tools = body.has_any(_SEARCHES)
        for tool in body.shaped("tools", Tool):
            facts.has_provider_tools |= tool.type not in (None, "function", "custom")
        is_free = not (facts.choices > 1 or has_format(body.get("response_format")) or body.has_any(_CONSTRAINTS))
        facts.can_resume = is_free and bool(messages) and messages[-1].role != "assistant"
        facts.prefills = ("trailing", "continue_final_message", "prefix", "partial")
        return facts


def _cleaned(entry: Entry, cleaner: Cleaner) -> Any:
    message = dict(entry.fields)
    if message.get("role") in ("tool", "function"):
        return None if cleaner.drops_result(message.get("tool_call_id") or message.get("name")) else entry.raw
    if calls := objects(message.get("tool_calls")):
        message["tool_calls"] = [
            call for call in calls if not cleaner.drops_call(call.get("id"), obj(call.get("function")).get("arguments"))
        ]
        if not message["tool_calls"]:
            del message["tool_calls"]
    if (legacy := obj(message.get("function_call"))) and cleaner.drops_call(
        legacy.get("name"), legacy.get("arguments")
    ):
        del message["function_call"]
    if any(cleaner.drops_reasoning(each.get("data")) for each in objects(message.get("reasoning_details"))):
        message = {key: value for key, value in message.items() if key not in _REASONING}
    if message == entry.fields:
        return entry.raw
    return message if any(map(message.get, ("content", "tool_calls", "function_call", "refusal", "audio"))) else None
