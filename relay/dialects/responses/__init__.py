"""The Responses API."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

import msgspec

from relay.dialects.responses.decoder import ResponsesDecoder, status_of
from relay.dialects.responses.encoder import ResponsesEncoder
from relay.dialects.shared import Tool, has_format, lowered_limit
from relay.model.answer import Part
from relay.model.dialect import Dialect, RequestFacts, Resumption
from relay.model.history import Cleaner, Entry, Flaws
from relay.wire.jsonx import Json, integer, obj, string
from relay.wire.raw_body import RawBody

_SAID_BY_THE_CLIENT = ("instructions", "tools")  # no diagnostic, and they can be huge
_CLIENT_TOOLS = ("function", "custom", "namespace", "local_shell", "apply_patch", "computer", "computer_use_preview")


class _Item(msgspec.Struct, gc=False):
    role: Any = None
    arguments: Any = None
    encrypted_content: Any = None


def input_items(body: RawBody) -> list[Any]:
    if body.first_byte("input") == b'"':
        return [{"type": "message", "role": "user", "content": body.members["input"]}]
    return body.elements("input")


class Responses(Dialect):
    name = "responses"
    path = "/responses"
    history_key = "input"
    stores_answers = rejects_in_stream = True
    decoder = ResponsesDecoder
    encoder = ResponsesEncoder

    def mended_terminal(self, terminal: Json, mask: Callable[[Any], Any]) -> Json:
        response = obj(terminal.get("response"))
        said = {key: response[key] for key in _SAID_BY_THE_CLIENT if key in response}
        unmasked = {**said, "output": response.get("output") or []}
        rest = response | dict.fromkeys(unmasked)
        mended = mask({**terminal, "type": f"response.{status_of(terminal)}", "response": rest})
        return {**mended, "response": mended["response"] | unmasked}

    def signed_form(self, part: Part, text: str) -> Json | None:
        return part.final if part.signed else None

    def facts(self, body: RawBody) -> RequestFacts:
        facts, items = RequestFacts(Flaws(), integer(body.get("max_output_tokens"))), body.shaped("input", _Item)
        facts.flaws.note_arguments(filter(None, map(attrgetter("arguments"), items)))
        facts.flaws.note_signatures(map(attrgetter("encrypted_content"), items))
        facts.in_background = bool(body.get("background"))
        facts.conversation_id = conversation_id(body)
        facts.is_stateful = facts.in_background or bool(facts.conversation_id)
        facts.previous_id = string(body.get("previous_response_id"))
        facts.has_provider_tools = not all(map(_is_client_tool, body.shaped("tools", Tool)))
        is_free = body.get("store") is False and not has_format(obj(body.get("text")).get("format"))
        facts.can_resume = is_free and not (items and items[-1].role == "assistant")
        return facts

    def cleaned(self, history: Iterable[Entry], cleaner: Cleaner) -> list[Any]:
        kept: list[Any] = []
        reasoning = 0  # how many of the last items are reasoning
        lost_a_call = False
        for raw, item in history:
            kind = string(item.get("type"))
            if kind == "function_call" and cleaner.drops_call(item.get("call_id"), item.get("arguments")):
                lost_a_call = True
                continue
            if lost_a_call and not (item.get("role") == "assistant" or kind.endswith("_call")):
                del kept[len(kept) - reasoning :]  # it led to nothing that is left
                reasoning = 0
            lost_a_call = False
            if kind == "reasoning" and cleaner.drops_reasoning(item.get("encrypted_content")):
                continue
            if not (kind == "function_call_output" and cleaner.drops_result(item.get("call_id"))):
                kept.append(raw)
                reasoning = reasoning + 1 if kind == "reasoning" else 0
        return kept[: len(kept) - reasoning] if lost_a_call else kept

    def resumed(self, body: RawBody, resumption: Resumption) -> Json:
        added = [_message("assistant", "output_text", resumption.sent)]
        if resumption.prefill is None:
            added.append(_message("user", "input_text", resumption.instruction))
        return lowered_limit(body, "max_output_tokens", resumption.spent) | {"input": [*input_items(body), *added]}


def _message(role: str, kind: str, text: str) -> Json:
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}


def _is_client_tool(tool: Tool) -> bool:
    if tool.type == "shell":
        return obj(tool.environment).get("type") in (None, "local")
    return tool.type in _CLIENT_TOOLS or tool.execution == "client"


def conversation_id(body: RawBody) -> str:
    named = body.get("conversation")
    return string(named.get("id") if type(named) is dict else named)
