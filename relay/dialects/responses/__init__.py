"""The Responses API."""

from collections.abc import Iterable
from typing import Any

from relay.core.dialect import Dialect, Prefill, Removal, Split, unsplit
from relay.core.facts import Call, Reader
from relay.core.splice import Splice
from relay.dialects.history import BrokenCalls
from relay.dialects.responses import folding
from relay.dialects.responses.reader import ResponsesReader, status_of
from relay.dialects.responses.splice import ResponsesSplice
from relay.dialects.responses.witness import ResponsesWitness
from relay.dialects.shared import has_format, lower_limit, named_frame
from relay.wire.jsonx import Json, obj, objects, string

_CLIENT_TOOLS = ("function", "custom", "namespace", "local_shell", "apply_patch", "computer", "computer_use_preview")


def input_items(request: Json) -> list[Any]:
    given = request.get("input")
    if type(given) is str:
        return [{"type": "message", "role": "user", "content": given}]
    return given if type(given) is list else []


class Responses(Dialect):
    name = "responses"
    path = "/responses"

    def reader(self, choices: int) -> Reader:
        return ResponsesReader()

    def witness(self, request_id: str, model: str) -> ResponsesWitness:
        return ResponsesWitness(request_id, model)

    def frame(self, event: Json) -> bytes:
        return named_frame(event)

    def without(self, event: Json, touched: list[Call | None], cut: Removal) -> Json | None:
        response = obj(event.get("response")) or event
        if type(response.get("output")) is list:
            calls = iter(touched)
            response["output"] = [item for item in objects(response["output"]) if next(calls, None) not in cut]
        elif any(call in cut for call in touched):
            return None
        cut.close_gap(event, "output_index")
        return event

    def renamed(self, terminal: Json) -> Json:
        return {**terminal, "type": f"response.{status_of(terminal)}"}

    def fold(self, frames: Iterable[bytes]) -> Json:
        return folding.fold(frames)

    def unfold(self, document: Json, *, usage_frame: bool = True, split: Split = unsplit) -> list[bytes]:
        return folding.unfold(document, split)

    def is_stateful(self, request: Json) -> bool:
        return bool(request.get("background") or request.get("conversation"))

    def previous_id(self, request: Json) -> str:
        return string(request.get("previous_response_id"))

    def stored_id(self, head: Json) -> str:
        return string(head.get("id"))

    def repair(self, request: Json) -> int:
        if type(request.get("input")) is not list:
            return 0
        broken, kept = BrokenCalls(), list[Any]()
        after_removal = False
        for item in request["input"]:
            fields = obj(item)
            kind = fields.get("type")
            if kind == "function_call" and broken.is_broken(fields.get("call_id"), fields.get("arguments")):
                after_removal = True
                continue
            if after_removal and not _is_the_models(fields):
                _drop_dangling_reasoning(kept)
            after_removal = False
            if not (kind == "function_call_output" and broken.is_answered_by(fields.get("call_id"))):
                kept.append(item)
        if after_removal:
            _drop_dangling_reasoning(kept)
        request["input"] = kept
        return broken.count

    def splice(self, request: Json) -> Splice | None:
        items = objects(input_items(request))
        plain = (
            request.get("store") is False
            and not self.is_stateful(request)
            and not has_format(obj(request.get("text")).get("format"))
            and all(map(_is_client_tool, objects(request.get("tools"))))
        )
        return ResponsesSplice() if plain and not (items and items[-1].get("role") == "assistant") else None

    def resume(self, request: Json, sent: str, spent: int, prefill: Prefill | None, instruction: str) -> None:
        said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": sent}]}
        request["input"] = [*input_items(request), said]
        if prefill is None:
            asked = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": instruction}]}
            request["input"].append(asked)
        lower_limit(request, "max_output_tokens", spent)


def _is_client_tool(tool: Json) -> bool:
    if tool.get("type") == "shell":
        return obj(tool.get("environment")).get("type") in (None, "local")
    return tool.get("type") in _CLIENT_TOOLS or tool.get("execution") == "client"


def _is_the_models(item: Json) -> bool:
    """Whether an item can be what a reasoning item led to."""
    return item.get("role") == "assistant" or string(item.get("type")).endswith("_call")


def _drop_dangling_reasoning(items: list[Any]) -> None:
    while items and obj(items[-1]).get("type") == "reasoning":
        items.pop()
