"""Puts a request in the order and spelling that the strictest provider takes.

It is a pure function of the history, and looks only backwards, so a later turn only appends to what was sent before.
"""

import hashlib
import re
from dataclasses import dataclass, replace

from relay.model.request import Item, Message, PastCall, Reasoning, Request, Result, Tool, Untranslatable
from relay.translation.answers import Restoration
from relay.translation.envelope import Maker, unseal
from relay.translation.mends import Mends
from relay.wire import jsonx

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
_NO_RESULT = "The call has no result."


@dataclass(frozen=True)
class Spelling:
    name_length: int = 64
    id_length: int = 40
    id_pattern: str = r"[!-~]+"


def tidy(request: Request, spelling: Spelling, maker: Maker, mends: Mends) -> Restoration:
    """Afterwards all that the assistant said between two inputs is one message, and the next begins with a result
    for each of its calls. Returns what is needed to undo the respelling in the answer.
    """
    restoration = Restoration()
    names = _name_tools(request, spelling.name_length, restoration.tools)
    history = _History(spelling, names, None if mends.get("signatures") else maker, restoration)
    for message in request.messages:
        if message.role == "system" and not history.messages and all(type(item) is str for item in message.items):
            request.system += message.items  # type: ignore[arg-type]
        else:
            history.add(message)
    history.answer_open_calls()
    request.system = [text for text in request.system if text.strip()]
    request.messages = [message for message in history.messages if not _says_nothing(message)]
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
        self._is_valid_id = re.compile(spelling.id_pattern if spelling.id_length > 9 else "[A-Za-z0-9]{9}").fullmatch
        self._ids: set[str] = set()  # as they are sent
        self._repeats: dict[str, int] = {}
        self._open: dict[str, list[str]] = {}  # calls without a result: the ids that each of the client's was sent as
        self._results: Message | None = None  # the message that they go in
        self._result_count = 0
        self._signed: dict[str, dict[str, object]] = {}
        self.messages: list[Message] = []

    def add(self, message: Message) -> None:
        role = message.role
        for item in message.items:
            kind = type(item)
            if kind is Result:
                self._add_result(item)  # type: ignore[arg-type]
            elif kind is PastCall:
                self._add_call(item)  # type: ignore[arg-type]
            elif isinstance(item, Reasoning):
                self._add_reasoning(item)
            elif not isinstance(item, str):
                self._append("user", item)  # no dialect takes media from the assistant
            elif item.strip():
                self._append(role, item)

    def answer_open_calls(self) -> None:
        for call_id, sent_as in list(self._open.items()):
            for _ in range(len(sent_as)):
                self._stand_ins[call_id] = Result(call_id, [_NO_RESULT], is_error=True)
                self._add_result(self._stand_ins[call_id])

    def _append(self, role: str, item: Item) -> None:
        messages = self.messages
        if not messages or messages[-1].role != role:
            if role == "assistant":
                self.answer_open_calls()
                self._results = None
            elif self._open and self._results is None:
                self._begin_results()
            if not messages or messages[-1].role != role:
                messages.append(Message(role, []))  # type: ignore[arg-type]
        messages[-1].items.append(item)

    def _begin_results(self) -> Message:
        self._results, self._result_count = Message("user", []), 0
        self.messages.append(self._results)
        return self._results

    def _add_call(self, call: PastCall) -> None:
        given = sent_as = call.id
        self._restoration.used_ids.add(given)
        while sent_as in self._ids or len(sent_as) > self._spelling.id_length or not self._is_valid_id(sent_as):
            self._repeats[given] = repeat = self._repeats.get(given, 0) + 1
            digest = _hash(f"{given}\n{repeat}")
            sent_as = f"call_{digest[:24]}" if self._spelling.id_length > 9 else digest[:9]
        self._ids.add(sent_as)
        if (named := (call.namespace, call.name)) not in self._names:
            self._names[named] = _name(*named, self._spelling.name_length)
        call.id, call.name = sent_as, self._names[named]
        call.signed = self._signed.pop(given, None)
        self._append("assistant", call)
        self._open.setdefault(given, []).append(sent_as)

    def _add_result(self, result: Result) -> None:
        waiting = self._open.get(result.call_id)
        if waiting is None and (stand_in := self._stand_ins.pop(result.call_id, None)):
            stand_in.content, stand_in.is_error = result.content, result.is_error
            return
        if waiting is None:  # its call is gone, so the model can only be told of it
            self.add(Message("user", [f"The result of the call {result.call_id}:", *result.content]))
            return
        if len(waiting) == 1:
            del self._open[result.call_id]
        result.call_id = waiting.pop(0)
        (self._results or self._begin_results()).items.insert(self._result_count, result)
        self._result_count += 1

    def _add_reasoning(self, reasoning: Reasoning) -> None:
        if self._maker and (opened := unseal(reasoning.envelope, self._maker)):
            reasoning.native, call_id = opened
            if call_id:
                self._signed[call_id] = opened[0]
            else:
                self._append("assistant", reasoning)


def _says_nothing(message: Message) -> bool:
    """Providers refuse reasoning without the item that followed it."""
    return all(type(item) is Reasoning for item in message.items)


def _name(namespace: str, name: str, longest: int) -> str:
    whole = f"{namespace}__{name}" if namespace else name
    return whole if 0 < len(whole) <= longest and not _UNSAFE.search(whole) else _hashed(whole, whole, longest)


def _hashed(name: str, whole: str, longest: int) -> str:
    return f"{_UNSAFE.sub('_', name[: longest - 9])}_{_hash(whole)[:8]}"


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
