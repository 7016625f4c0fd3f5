"""Chat Completions, and the legacy completions that share its chunks."""

from collections.abc import Iterable
from typing import Any

from relay.core import reasons
from relay.core.dialect import Dialect, Prefill, Removal, Split, Witness, unsplit
from relay.core.facts import Call, Reader
from relay.core.splice import Splice
from relay.core.verdict import Verdict
from relay.dialects.chat import folding
from relay.dialects.chat.reader import ChatReader
from relay.dialects.chat.splice import ChatSplice
from relay.dialects.history import BrokenCalls
from relay.dialects.shared import has_format, lower_limit
from relay.wire import sse
from relay.wire.jsonx import Json, integer, obj, objects, string

_NEVER_CONTINUED_WITH = (
    *("audio", "web_search_options", "search_parameters", "structured_outputs", "json_schema", "grammar"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
)


class ChatWitness(Witness):
    def __init__(self, empty: Json) -> None:
        self._empty = empty

    def note(self, frames: list[bytes]) -> None:
        pass

    def no_op(self, head: Json | None) -> bytes | None:
        choice = {"index": 0, **self._empty, "finish_reason": None}
        return None if head is None else sse.encode({**head, "choices": [choice]})

    def ending(self, error: Json, verdict: Verdict, own: Json | None, as_incomplete: bool) -> bytes:
        return sse.encode({"error": error})


class Completions(Dialect):
    name = "completions"
    path = "/completions"
    closing_frame = sse.DONE
    _legacy = True
    _witness = ChatWitness({"text": ""})

    def reader(self, choices: int) -> Reader:
        return ChatReader(choices)

    def witness(self, request_id: str, model: str) -> Witness:
        return self._witness

    def frame(self, event: Json) -> bytes:
        return sse.encode(event)

    def without(self, event: Json, touched: list[Call | None], cut: Removal) -> Json | None:
        calls = iter(touched)
        for choice in objects(event.get("choices")):
            body = obj(choice.get("delta")) or obj(choice.get("message"))
            for key, value in list(body.items()):
                if key == "tool_calls" and value:
                    body[key] = [part for part in objects(value) if next(calls, None) not in cut]
                    for part in body[key]:
                        cut.close_gap(part, "index")
                    if not body[key]:
                        del body[key]
                elif key == "function_call" and value and next(calls, None) in cut:
                    del body[key]
            reason = string(choice.get("finish_reason"))
            if reason and not reasons.first_of(reasons.LIMITS, [reason]) and _was_limited(choice):
                choice["finish_reason"] = "length"
        return event

    def fold(self, frames: Iterable[bytes]) -> Json:
        return folding.fold(frames, legacy=self._legacy)

    def unfold(self, document: Json, *, usage_frame: bool = True, split: Split = unsplit) -> list[bytes]:
        return folding.unfold(document, legacy=self._legacy, usage_frame=usage_frame, split=split)

    def choices(self, request: Json) -> int:
        prompts = request.get("prompt") if self._legacy else None
        batch = len(prompts) if type(prompts) is list and prompts and type(prompts[0]) is not int else 1
        return max(1, integer(request.get("n")) or 1) * batch

    def lacks_usage(self, request: Json) -> bool:
        return not obj(request.get("stream_options")).get("include_usage")

    def ask_for_usage(self, request: Json) -> None:
        request["stream_options"] = {**obj(request.get("stream_options")), "include_usage": True}


class Chat(Completions):
    name = "chat"
    path = "/chat/completions"
    _legacy = False
    _witness = ChatWitness({"delta": {}})

    def repair(self, request: Json) -> int:
        messages, broken = request.get("messages"), BrokenCalls()
        if type(messages) is list:
            request["messages"] = [each for each in messages if type(each) is not dict or _survives(each, broken)]
        return broken.count

    def splice(self, request: Json) -> Splice | None:
        messages = objects(request.get("messages"))
        plain = (
            self.choices(request) == 1
            and not has_format(request.get("response_format"))
            and all(request.get(key) is None for key in _NEVER_CONTINUED_WITH)
            and all(tool.get("type") in (None, "function", "custom") for tool in objects(request.get("tools")))
        )
        return ChatSplice() if plain and messages and messages[-1].get("role") != "assistant" else None

    def prefills(self, request: Json) -> tuple[Prefill, ...]:
        return ("trailing", "continue_final_message", "prefix", "partial")

    def resume(self, request: Json, sent: str, spent: int, prefill: Prefill | None, instruction: str) -> None:
        message: Json = {"role": "assistant", "content": sent}
        request["messages"].append(message)
        if prefill is None:
            request["messages"].append({"role": "user", "content": instruction})
        elif prefill == "continue_final_message":
            request |= {"continue_final_message": True, "add_generation_prompt": False}
        elif prefill != "trailing":
            message[prefill] = True
        lower_limit(request, "max_tokens", spent)
        lower_limit(request, "max_completion_tokens", spent)


def _was_limited(choice: Json) -> bool:
    """With several choices, one that ended in plain text keeps its reason."""
    return choice["finish_reason"] != "stop" or bool(choice.get("native_finish_reason"))


def _survives(message: Json, broken: BrokenCalls) -> bool:
    """Takes the broken calls out of a message, and says whether it is still worth sending."""
    role = message.get("role")
    if role == "tool":
        return not broken.is_answered_by(message.get("tool_call_id"))
    if role == "function":
        return not broken.is_answered_by(message.get("name"))
    before = broken.count
    if type(calls := message.get("tool_calls")) is list:
        kept = [call for call in calls if not broken.is_broken(obj(call).get("id"), _arguments(call))]
        if kept:
            message["tool_calls"] = kept
        elif calls:
            del message["tool_calls"]
    if (legacy := obj(message.get("function_call"))) and broken.is_broken(legacy.get("name"), legacy.get("arguments")):
        del message["function_call"]
    return broken.count == before or any(map(message.get, ("content", "tool_calls", "refusal", "audio")))


def _arguments(call: Any) -> Any:
    return obj(obj(call).get("function")).get("arguments")
