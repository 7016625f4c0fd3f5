"""Anthropic's Messages API."""

from collections.abc import Iterable
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec

from relay.dialects.messages.decoder import MessagesDecoder
from relay.dialects.messages.encoder import MessagesEncoder
from relay.dialects.shared import Tool, has_format, lowered_limit
from relay.model.answer import Part
from relay.model.dialect import Dialect, RequestFacts, Resumption
from relay.model.history import Cleaner, Entry, Flaws
from relay.wire import sse
from relay.wire.jsonx import Json, integer, obj, string
from relay.wire.raw_body import RawBody

_CLIENT_TOOLS = ("custom", "bash", "text_editor", "computer", "memory")
_REASONING = ("thinking", "redacted_thinking")


class _Nothing(msgspec.Struct, gc=False):
    """An object that is skipped."""


class _Block(msgspec.Struct, gc=False):
    input: str | _Nothing | None = None  # an object here, so only one that a client left as text can be broken
    signature: Any = None


class _Message(msgspec.Struct, gc=False):
    role: Any = None
    content: str | tuple[_Block, ...] | None = None


class Messages(Dialect):
    name = "messages"
    path = "/messages"
    closing_frame = sse.encode({"type": "message_stop"}, "message_stop")
    server_error = "api_error"
    overflow_words = "prompt is too long"
    decoder = MessagesDecoder
    encoder = MessagesEncoder

    def error_body(self, error: Json) -> Json:
        return {"type": "error", "error": error}

    def signed_form(self, part: Part, text: str) -> Json | None:
        if not (part.signed and part.final):
            return None
        return {**part.final, "thinking": text} if part.text_field == "thinking" else part.final

    def facts(self, body: RawBody) -> RequestFacts:
        facts, messages = RequestFacts(Flaws(), integer(body.get("max_tokens"))), body.shaped("messages", _Message)
        said = [each.content for each in messages if each.role == "assistant" and type(each.content) is tuple]
        if blocks := list(chain.from_iterable(said)):
            facts.flaws.note_arguments(map(attrgetter("input"), blocks))
            facts.flaws.note_signatures(map(attrgetter("signature"), blocks))
        facts.has_provider_tools = bool(body.get("mcp_servers"))
        for tool in body.shaped("tools", Tool):
            facts.has_provider_tools |= not (string(tool.type) or "custom").startswith(_CLIENT_TOOLS)
        is_free = not has_format(obj(body.get("output_config")).get("format") or body.get("output_format"))
        facts.can_resume = is_free and bool(messages) and messages[-1].role != "assistant"
        if obj(body.get("thinking")).get("type") not in (None, "disabled"):
            facts.prefills = ()  # Anthropic refuses both at once
        return facts

    def cleaned(self, history: Iterable[Entry], cleaner: Cleaner) -> list[Any]:
        kept: list[Any] = []
        for raw, message in history:
            blocks = message["content"] if type(message.get("content")) is list else []
            left = [block for block in blocks if not _is_dropped(obj(block), cleaner)]
            if len(left) == len(blocks):
                kept.append(raw)
            elif any(obj(block).get("type") not in _REASONING for block in left):
                kept.append({**message, "content": left})
        return kept

    def resumed(self, body: RawBody, resumption: Resumption) -> Json:
        added = [{"role": "assistant", "content": resumption.sent}]
        if resumption.prefill is None:
            added.append({"role": "user", "content": resumption.instruction})
        budget = integer(obj(body.get("thinking")).get("budget_tokens")) or 0
        limit = lowered_limit(body, "max_tokens", resumption.spent, least=budget + 1)
        return limit | {"messages": [*body.elements("messages"), *added]}


def _is_dropped(block: Json, cleaner: Cleaner) -> bool:
    kind = block.get("type")
    if kind == "tool_use":
        return cleaner.drops_call(block.get("id"), block.get("input"))
    if kind in _REASONING:
        return cleaner.drops_reasoning(block.get("signature"))
    return kind == "tool_result" and cleaner.drops_result(block.get("tool_use_id"))
