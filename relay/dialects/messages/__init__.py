"""Anthropic's Messages API."""

from collections.abc import Iterable
from typing import Any

from relay.core.dialect import Dialect, Prefill, Removal, Split, Witness, unsplit
from relay.core.facts import Call, Reader
from relay.core.splice import Splice
from relay.core.verdict import Verdict
from relay.dialects.history import BrokenCalls
from relay.dialects.messages import folding
from relay.dialects.messages.reader import MessagesReader
from relay.dialects.messages.splice import MessagesSplice
from relay.dialects.shared import has_format, lower_limit, named_frame
from relay.wire.jsonx import Json, integer, obj, objects, string

_CLIENT_TOOLS = ("custom", "bash", "text_editor", "computer", "memory")


class MessagesWitness(Witness):
    def note(self, frames: list[bytes]) -> None:
        pass

    def no_op(self, head: Json | None) -> bytes | None:
        return named_frame({"type": "ping"})

    def ending(self, error: Json, verdict: Verdict, own: Json | None, as_incomplete: bool) -> bytes:
        return named_frame({"type": "error", "error": error})


class Messages(Dialect):
    name = "messages"
    path = "/messages"
    call_mark = b"tool_use"
    closing_frame = named_frame({"type": "message_stop"})
    _witness = MessagesWitness()

    def reader(self, choices: int) -> Reader:
        return MessagesReader()

    def witness(self, request_id: str, model: str) -> Witness:
        return self._witness

    def frame(self, event: Json) -> bytes:
        return named_frame(event)

    def error_body(self, error: Json) -> Json:
        return {"type": "error", "error": error}

    def without(self, event: Json, touched: list[Call | None], cut: Removal) -> Json | None:
        message = obj(event.get("message")) or event
        if type(message.get("content")) is list:
            calls = iter(touched)
            message["content"] = [block for block in objects(message["content"]) if next(calls, None) not in cut]
        elif any(call in cut for call in touched):
            return None
        cut.close_gap(event, "index")
        return event

    def fold(self, frames: Iterable[bytes]) -> Json:
        return folding.fold(frames)

    def unfold(self, document: Json, *, usage_frame: bool = True, split: Split = unsplit) -> list[bytes]:
        return folding.unfold(document, split)

    def repair(self, request: Json) -> int:
        messages, broken = request.get("messages"), BrokenCalls()
        if type(messages) is list:
            request["messages"] = [each for each in messages if _survives(obj(each), broken)]
        return broken.count

    def splice(self, request: Json) -> Splice | None:
        messages = objects(request.get("messages"))
        tools = (string(tool.get("type")) or "custom" for tool in objects(request.get("tools")))
        plain = (
            not has_format(obj(request.get("output_config")).get("format") or request.get("output_format"))
            and not request.get("mcp_servers")
            and all(tool.startswith(_CLIENT_TOOLS) for tool in tools)
        )
        return MessagesSplice() if plain and messages and messages[-1].get("role") != "assistant" else None

    def prefills(self, request: Json) -> tuple[Prefill, ...]:
        thinks = obj(request.get("thinking")).get("type") not in (None, "disabled")  # Anthropic refuses both at once
        return () if thinks else ("trailing",)

    def resume(self, request: Json, sent: str, spent: int, prefill: Prefill | None, instruction: str) -> None:
        request["messages"].append({"role": "assistant", "content": sent})
        if prefill is None:
            request["messages"].append({"role": "user", "content": instruction})
        budget = integer(obj(request.get("thinking")).get("budget_tokens")) or 0
        lower_limit(request, "max_tokens", spent, least=budget + 1)


def _survives(message: Json, broken: BrokenCalls) -> bool:
    """An input is an object here, so only one that a client left as raw text can be broken."""
    blocks = message.get("content")
    if type(blocks) is not list:
        return True
    message["content"] = [block for block in blocks if not _is_removed(block, broken)]
    return len(message["content"]) == len(blocks) or any(
        obj(block).get("type") not in ("thinking", "redacted_thinking") for block in message["content"]
    )


def _is_removed(block: Any, broken: BrokenCalls) -> bool:
    kind = obj(block).get("type")
    if kind == "tool_use":
        return broken.is_broken(block.get("id"), block.get("input"))
    return kind == "tool_result" and broken.is_answered_by(block.get("tool_use_id"))
