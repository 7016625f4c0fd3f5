"""Puts a request in the order and spelling that the strictest provider takes.

It is a pure function of the history, so a later turn only appends to what was sent before. The one exception is a
result that comes turns after its call: it takes the place of its stand-in.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from relay.model.request import Item, Message, PastCall, Reasoning, Request, Result, Role, Tool, Untranslatable
from relay.translation.answers import Restoration
from relay.translation.envelope import Maker, unseal
from relay.translation.mends import Mends
from relay.translation.writing import drained
from relay.wire import jsonx

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
_NO_RESULT = "The call has no result."


@dataclass(frozen=True)
class Spelling:
    name_length: int = 64
    id_pattern: str = r"[!-~]{1,40}"
    made_up_id: str = "call_{:.24}"  # of a hash


NINE_CHARACTER_IDS = Spelling(id_pattern="[A-Za-z0-9]{9}", made_up_id="{:.9}")


def tidy(request: Request, spelling: Spelling, maker: Maker, mends: Mends) -> Restoration:
    """Afterwards all that the assistant said between two inputs is one message, and the next begins with a result
    for each of its calls. Returns what is needed to undo the respelling in the answer.
    """
    restoration = Restoration()
    names = _name_tools(request, spelling.name_length, restoration.tools)
    history = _History(spelling, names, None if mends.get("signatures") else maker, restoration)
    history.add(drained(request.messages, []))
    history.answer_open_calls()
    request.system = [text for text in request.system if text.strip()] + history.system
    request.messages = [  # providers refuse reasoning without the item that followed it
        message
        for message in history.messages
        if type(message.items[-1]) is not Reasoning or not all(type(item) is Reasoning for item in message.items)
    ]
    return restoration


def _name_tools(request: Request, longest: int, offered: dict[str, Tool]) -> dict[tuple[str, str], str]:
    """Returns what each of the client's namespaces and names is sent as."""
    names: dict[tuple[str, str], str] = {}
    for tool in request.tools:
        name = _name(tool.namespace, tool.name, longest)
        if offered.setdefault(name, tool) != tool:
            whole = jsonx.as_text([tool.namespace, tool.name, tool.schema])
            if whole != jsonx.as_text([offered[name].namespace, offered[name].name, offered[name].schema]):
                offered[name := _hashed(name, whole, longest)] = tool
        names.setdefault((tool.namespace, tool.name), name)
    request.tools = [tool if tool.name == name else replace(tool, name=name) for name, tool in offered.items()]
    if (forced := request.forced_tool) and offered:
        alike = (name for name, tool in offered.items() if tool.name == forced.name)
        request.forced_tool = Tool(names.get((forced.namespace, forced.name)) or next(alike, ""))
        if not request.forced_tool.name:
            raise Untranslatable(f"a tool_choice of {forced.name[:64]}, which is not one of the client's own tools")
    return names


class _History:
    def __init__(
        self, spelling: Spelling, names: dict[tuple[str, str], str], maker: Maker | None, restoration: Restoration
    ) -> None:
        self._spelling, self._names, self._maker, self._restoration = spelling, names, maker, restoration
        self._stand_ins: dict[str, Result] = {}  # for results that had not come when the assistant went on
        self._is_valid_id = re.compile(spelling.id_pattern).fullmatch
        self._ids: set[str] = set()  # as they are sent
        self._repeats: dict[str, int] = {}
        self._open: dict[str, list[str]] = {}  # calls without a result: the ids that each of the client's was sent as
        self._results: Message | None = None  # the message that they go in
        self._result_count = 0
        self._signed: dict[str, dict[str, object]] = {}
        self._role = ""  # of the last message
        self.system: list[str] = []
        self.messages: list[Message] = []

    def add(self, messages: Iterable[Message]) -> None:
        for message in messages:
            for item in message.items:
                if type(item) is PastCall:
                    self._add_call(item)
                elif type(item) is Result:
                    self._add_result(item)
                elif type(item) is Reasoning:
                    self._add_reasoning(item)
                elif type(item) is not str:
                    self._append("user", item)  # no dialect takes media from the assistant
                elif not item or item.isspace():
                    continue
                elif message.role == "system" and not self.messages:
                    self.system.append(item)
                else:
                    self._append(message.role, item)

    def answer_open_calls(self) -> None:
        for call_id, sent_as in list(self._open.items()):
            for _ in range(len(sent_as)):
                self._stand_ins[call_id] = Result(call_id, [_NO_RESULT], is_error=True)
                self._add_result(self._stand_ins[call_id])

    def _append(self, role: Role, item: Item) -> None:
        if role != self._role:
            if role == "assistant":
                if self._open:
                    self.answer_open_calls()
                self._results = None
            elif self._open and self._results is None:
                self._begin_results()
        if role == self._role:
            self.messages[-1].items.append(item)
        else:
            self._role = role
            self.messages.append(Message(role, [item]))

    def _begin_results(self) -> Message:
        self._results, self._result_count, self._role = Message("user", []), 0, "user"
        self.messages.append(self._results)
        return self._results

    def _add_call(self, call: PastCall) -> None:
        given, named = call.id, (call.namespace, call.name)
        self._restoration.used_ids.add(given)
        while call.id in self._ids or not self._is_valid_id(call.id):
            self._repeats[given] = repeat = self._repeats.get(given, 0) + 1
            call.id = self._spelling.made_up_id.format(_hash(f"{given}\n{repeat}"))
        self._ids.add(call.id)
        call.name = self._names.get(named) or self._names.setdefault(named, _name(*named, self._spelling.name_length))
        if self._signed:
            call.signed = self._signed.pop(given, None)
        self._append("assistant", call)
        self._open.setdefault(given, []).append(call.id)

    def _add_result(self, result: Result) -> None:
        if waiting := self._open.get(result.call_id):
            if len(waiting) == 1:
                del self._open[result.call_id]
            result.call_id = waiting.pop(0)
            (self._results or self._begin_results()).items.insert(self._result_count, result)
            self._result_count += 1
        elif stand_in := self._stand_ins.pop(result.call_id, None):
            stand_in.content, stand_in.is_error = result.content, result.is_error
        else:  # its call is gone, so the model can only be told of it
            self.add([Message("user", [f"The result of the call {result.call_id}:", *result.content])])

    def _add_reasoning(self, reasoning: Reasoning) -> None:
        if self._maker and (opened := unseal(reasoning.envelope, self._maker)):
            reasoning.native, call_id = opened
            if call_id:
                self._signed[call_id] = opened[0]
            else:
                self._append("assistant", reasoning)


def _name(namespace: str, name: str, longest: int) -> str:
    whole = f"{namespace}__{name}" if namespace else name
    return whole if 0 < len(whole) <= longest and not _UNSAFE.search(whole) else _hashed(whole, whole, longest)


def _hashed(name: str, whole: str, longest: int) -> str:
    return f"{_UNSAFE.sub('_', name[: longest - 9])}_{_hash(whole)[:8]}"


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
