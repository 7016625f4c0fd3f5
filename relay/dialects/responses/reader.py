"""Reads Responses events into facts."""

from typing import Any

from relay.core.errors import read_error
from relay.core.facts import CALL, DIAGNOSTIC, MISNAMED, OUTPUT, PING, PROGRESS, RUNS, TERMINAL, Call, Reader
from relay.dialects.shared import OpenAIUsage, key_of
from relay.model.usage import Usage
from relay.wire.jsonx import Json, obj, objects, string

USAGE = OpenAIUsage("input", "output")
OPENINGS = frozenset({"response.created", "response.in_progress", "response.queued"})
TERMINALS = frozenset({"response.completed", "response.incomplete", "response.failed", "response.done"})
PINGS = frozenset({"keepalive", "ping"})
ADDED, DONE = "response.output_item.added", "response.output_item.done"
TEXT_DELTA = "response.output_text.delta"

_TEXT_DELTAS = frozenset(
    {TEXT_DELTA, "response.refusal.delta", "response.reasoning_text.delta", "response.reasoning_summary_text.delta"}
)
_PARTS = frozenset(
    f"response.{name}.{step}"
    for name in (
        *("content_part", "output_text", "refusal"),
        *("reasoning_part", "reasoning_text", "reasoning_summary_part", "reasoning_summary_text"),
    )
    for step in ("added", "done")
)
_CALL_EVENTS = ("function_call_arguments", "custom_tool_call_input")
_CLIENT_CALLS = frozenset(
    {
        "function_call",
        "custom_tool_call",
        "local_shell_call",
        "apply_patch_call",
        "computer_call",
        "mcp_approval_request",
    }
)
_INERT = frozenset({"message", "reasoning", "compaction"})


def is_client_call(item: Json) -> bool:
    kind = string(item.get("type"))
    if kind == "shell_call":
        return not string(obj(item.get("environment")).get("type")).startswith("container")
    return kind in _CLIENT_CALLS or (item.get("execution") == "client" and kind.endswith("_call"))


def status_of(terminal: Json) -> str:
    """A status that is worse than the event's name wins over it."""
    name = string(terminal.get("type")).removeprefix("response.")
    status = obj(terminal.get("response")).get("status")
    if name == "failed" or status in ("failed", "cancelled"):
        return "failed"
    if name == "incomplete" or status == "incomplete":
        return "incomplete"
    return "failed" if name == "done" and status not in (None, "completed") else "completed"


class ResponsesReader(Reader):
    errors_are_final = False

    def __init__(self, choices: int = 1) -> None:
        super().__init__(choices)
        self._usage: Json = {}
        self._by_id: dict[Any, Call] = {}
        self._by_index: dict[Any, Call] = {}

    def read(self, event: Json) -> int:
        kind = event.get("type")
        if type(kind) is not str:
            return PROGRESS | OUTPUT if event else PING
        if kind in _TEXT_DELTAS:
            delta = event.get("delta")
            if not delta:
                return PROGRESS
            self.characters += len(delta) if type(delta) is str else 0
            return PROGRESS | OUTPUT
        if kind in _PARTS:
            return PROGRESS | OUTPUT if _has_text(obj(event.get("part")) or event) else PROGRESS
        if kind in (ADDED, DONE):
            return self._read_item(obj(event.get("item")), key_of(event.get("output_index")), closes=kind == DONE)
        if kind in OPENINGS:
            self._read_response(obj(event.get("response")))
            return PROGRESS
        if kind in TERMINALS:
            return self._read_terminal(event) | (MISNAMED if kind == "response.done" else 0)
        return PING if kind in PINGS else self._read_other(kind, event)

    def read_document(self, document: Json) -> int:
        status = document.get("status")
        if status in ("queued", "in_progress"):
            self._read_response(document)
            return PROGRESS
        if status is None and type(document.get("output")) is not list:
            return 0
        meaning = self._read_terminal({"type": "response.done", "response": document})
        self.finished = status is not None
        items = objects(document.get("output"))
        self.characters = sum(len(string(part.get("text"))) for item in items for part in objects(item.get("content")))
        return meaning

    def reported_usage(self) -> Usage | None:
        return USAGE.parse(self._usage)

    def _read_response(self, response: Json) -> None:
        self.head = {"id": response.get("id")}
        self._usage = obj(response.get("usage")) or self._usage

    def _read_terminal(self, event: Json) -> int:
        response = obj(event.get("response"))
        self._read_response(response)
        status = status_of(event)
        if status == "failed":
            self.failure = read_error({"error": response.get("error") or event.get("error")}, typed=True)
        self.stopped_short = status == "incomplete"
        reason = obj(response.get("incomplete_details")).get("reason") if self.stopped_short else None
        self.note_reason(string(reason) or status)
        self.finished = True
        streamed = iter(list(self.calls))
        self.touched = []
        for position, item in enumerate(objects(response.get("output"))):
            call = None
            if is_client_call(item):
                in_order = next(streamed, None)
                call = self._known(item) or in_order
                if call is None:
                    call = self._open(item, position)
                    call.closed = True
                call.closed = item.get("status") != "incomplete" and (call.closed or item.get("status") == "completed")
                call.state(item.get("arguments"))
            elif string(item.get("type")) not in _INERT:
                self.side_effects = True
            self.touched.append(call)
        meaning = PROGRESS | TERMINAL | (DIAGNOSTIC if response.get("error") or event.get("error") else 0)
        return meaning | (CALL | RUNS if any(self.touched) else 0)

    def _read_item(self, item: Json, index: Any, *, closes: bool) -> int:
        if not is_client_call(item):
            kind = string(item.get("type"))
            self.side_effects |= kind not in _INERT
            self._by_index.pop(index, None)
            parts = objects(item.get("content")) + objects(item.get("summary"))
            shows = kind not in ("message", "reasoning") or any(map(_has_text, parts))
            return PROGRESS | OUTPUT if shows or (closes and item.get("encrypted_content")) else PROGRESS
        # Some providers change an item's ids in every event, and some send no index.
        candidates = (self._known(item), self._by_index.get(index) if closes else None)
        call = next((each for each in candidates if each and not each.closed), None) or self._open(item, index)
        self.touched = [call]
        if not closes:
            return PROGRESS | CALL
        call.state(item.get("arguments"))
        call.closed = item.get("status") != "incomplete"
        return PROGRESS | CALL | RUNS

    def _read_other(self, kind: str, event: Json) -> int:
        name, _, step = kind.removeprefix("response.").partition(".")
        index = key_of(event.get("output_index"))
        call = self._by_id.get(key_of(event.get("item_id")))
        if call is None and (index is not None or name in _CALL_EVENTS):
            call = self._by_index.get(index)
        if call is None and name in _CALL_EVENTS:
            call = self._open({"id": event.get("item_id"), "type": name.rpartition("_")[0]}, index)
        if call is None:
            return PROGRESS | OUTPUT
        self.touched = [call]
        if step == "delta":
            call.add(event.get("delta"))
            return PROGRESS | CALL
        call.state(event.get("arguments"))
        return PROGRESS | CALL | (RUNS if step == "done" else 0)

    def _known(self, item: Json) -> Call | None:
        return self._by_id.get(key_of(item.get("id"))) or self._by_id.get(key_of(item.get("call_id")))

    def _open(self, item: Json, index: Any) -> Call:
        call = self._by_index[index] = self.open_call(index, free_form=item.get("type") != "function_call")
        for name in ("id", "call_id"):
            if key := key_of(item.get(name)):
                self._by_id[key] = call
        return call


def _has_text(part: Json) -> bool:
    return bool(part.get("text") or part.get("refusal"))
