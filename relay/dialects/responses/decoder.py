"""Reads Responses events into events."""

from collections import defaultdict, deque
from functools import lru_cache
from operator import attrgetter
from typing import Any, Literal

import msgspec

from relay.dialects.shared import NOT_BLANK, position_of, shape
from relay.dialects.usage import UsageReader
from relay.model import answer
from relay.model.answer import Call, Closed, Delta, Detail, Event, Kind, Numbered, Opened, Part, Section, Stop, Stopped
from relay.model.decoder import PlainText
from relay.wire.jsonx import Json, as_text, key_of, obj, objects, string

ADDED, DONE = "response.output_item.added", "response.output_item.done"
ANNOTATION = "response.output_text.annotation.added"
# By a section's type: the name of its events, the field of its text, and the item's list that holds it.
SECTIONS = {
    "output_text": ("output_text", "text", "content"),
    "refusal": ("refusal", "refusal", "content"),
    "reasoning_text": ("reasoning_text", "text", "content"),
    "summary_text": ("reasoning_summary_text", "text", "summary"),
}
# By a call's form: its item's type, the name of its events, and the field of its arguments.
CALLS = {
    "function": ("function_call", "function_call_arguments", "arguments"),
    "custom": ("custom_tool_call", "custom_tool_call_input", "input"),
}
_SECTION_OF_EVENT = {name: section for section, (name, _, _) in SECTIONS.items()}
_FORM_OF_EVENT = {name: form for form, (_, name, _) in CALLS.items()}
_FORM_OF_ITEM = {kind: form for form, (kind, _, _) in CALLS.items()}
_WRAPPERS = ("content_part", "reasoning_part", "reasoning_summary_part")
_OPENINGS = frozenset({"response.created", "response.in_progress", "response.queued"})
_TERMINALS = frozenset({"response.completed", "response.incomplete", "response.failed", "response.done"})
_SILENT = frozenset({"keepalive", "ping", "codex.rate_limits", "response.metadata", "codex.response.metadata"})
_CLIENT_CALLS = frozenset(
    {*_FORM_OF_ITEM, "local_shell_call", "apply_patch_call", "computer_call", "mcp_approval_request"}
)
_KINDS = {"message": Kind.TEXT, "reasoning": Kind.REASONING, "compaction": Kind.OTHER}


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
    return "failed" if name == "done" and status in ("queued", "in_progress") else "completed"


class ResponsesDecoder(UsageReader):
    errors_are_final = False

    def __init__(self, choices: int = 1) -> None:
        super().__init__(choices)
        self._began = False
        self._parts: list[Part] = []
        self._by_id: dict[Any, Part] = {}
        self._by_index: dict[tuple[Any, str], Part] = {}  # and by type, since some providers give all one index
        self._has_text: set[Part] = set()
        self._has_distinct_indexes = True

    def frame(self, payload: Json) -> list[Event]:
        kind = string(payload.get("type"))
        if kind in _OPENINGS:
            events = self._read_response(obj(payload.get("response")))
        elif kind in (ADDED, DONE):
            events = self._read_item(obj(payload.get("item")), key_of(payload.get("output_index")), kind == DONE)
        elif kind in _TERMINALS:
            events = self._read_terminal(payload)
        else:
            events = [] if kind in _SILENT or not payload else self._read_inside_item(kind, payload)
        if type(number := payload.get("sequence_number")) is int:
            events.append(Numbered(number))
        return events

    def document(self, payload: Json) -> list[Event]:
        status = payload.get("status")
        if status in ("queued", "in_progress"):
            return self._read_response(payload)
        if status is None and type(payload.get("output")) is not list:
            return []
        events = self._read_terminal({"type": "response.done", "response": payload})
        return events if status else [event for event in events if type(event) is not Stopped]

    def plain_text(self, part: Part) -> PlainText | None:
        if isinstance(part, Call):  # calls may be interleaved, so only where the index alone tells them apart
            is_apart = part.form in CALLS and part.position is not None and self._has_distinct_indexes
            return _plain_text(CALLS[part.form][1], part.position) if is_apart else None
        is_open = part.text_field in SECTIONS and not (part.finished or part.text_is_whole)
        return _plain_text(SECTIONS[part.text_field][0], part.position) if is_open else None

    def after_plain_text(self, part: Part, text: str, last: Any) -> list[Event]:
        events, number = super().after_plain_text(part, text, last), last.sequence_number
        return events if number is None else [*events, Numbered(number)]

    def _read_response(self, response: Json) -> list[Event]:
        self.note_usage(response)
        self.root = response or self.root
        began, self._began = self._began, True
        return [] if began else [answer.Began(response)]

    def _read_terminal(self, terminal: Json) -> list[Event]:
        response, status = obj(terminal.get("response")), status_of(terminal)
        events = self._read_response(response)
        streamed: defaultdict[str, deque[Part]] = defaultdict(deque)
        for part in self._parts:
            streamed[string(part.native.get("type"))].append(part)
        for item in objects(response.get("output")):
            queue = streamed[string(item.get("type"))]
            in_order = queue.popleft() if queue else None
            known = self._known(item) or in_order
            events += self._finish(known, item, listed=True) if known else self._read_item(item, None, True, new=True)
        error = response.get("error") or terminal.get("error")
        if status == "failed":
            return [*events, answer.Failed({"type": "error", "error": error}, terminal)]
        stop = Stopped(Stop.FINISHED, (status == "completed" and string(response.get("status"))) or status)
        if stop.reason in ("queued", "in_progress"):
            stop.reason = status
        if status == "incomplete":
            stop.reason = string(obj(response.get("incomplete_details")).get("reason")) or status
            stop.stop = Stop.FILTER if stop.reason == "content_filter" else Stop.LIMIT
        return [*events, stop, answer.Terminal(terminal["type"] != f"response.{status}", bool(error))]

    def _known(self, item: Json) -> Part | None:
        part = self._by_id.get(key_of(item.get("id"))) or self._by_id.get(key_of(item.get("call_id")))
        return part if part and part.native.get("type") == item.get("type") else None

    def _read_item(self, item: Json, index: Any, closes: bool, *, new: bool = False) -> list[Event]:
        # Some providers change an item's ids in every event, and some send no index.
        by_index = self._by_index.get((index, string(item.get("type")))) if closes else None
        part = next((each for each in (self._known(item), by_index) if each and not each.finished), None)
        if part is None and closes and (again := self._known(item)) and again.final == item and not new:
            return [Detail(again, {}, runs=True)]
        events: list[Event] = []
        if part is None or new:
            part = self._open(item, index, events)
        return events + (self._finish(part, item) if closes else [Detail(part, {})])

    def _open(self, item: Json, index: Any, events: list[Event]) -> Part:
        kind = string(item.get("type"))
        part: Part
        if is_client_call(item):
            form = _FORM_OF_ITEM.get(kind, kind)
            name = string(item.get("name")) if form in CALLS else kind
            part = Call(Kind.CALL, id=string(item.get("call_id")), name=name, form=form)
        else:
            part = Part(_KINDS.get(kind, Kind.PROVIDER_TOOL), awaits_signature=kind == "reasoning")
        part.native, part.position = item, position_of(index)
        self._has_distinct_indexes &= (index, "") not in self._by_index
        self._parts.append(part)
        self._by_index[index, kind] = self._by_index[index, ""] = self._by_index[None, kind] = part
        for name in ("id", "call_id"):
            if key := key_of(item.get(name)):
                self._by_id[key] = part
        events.append(Opened(part))
        return part

    def _finish(self, part: Part, item: Json, *, listed: bool = False) -> list[Event]:
        """`listed` is for the terminal's copy of an item that was streamed."""
        events: list[Event] = []
        was_finished, part.final = part.finished, item
        if isinstance(part, Call):
            part.name, part.id = part.name or string(item.get("name")), part.id or string(item.get("call_id"))
            part.flagged |= item.get("status") == "incomplete"
            events += self._restate(part, item)
            if listed and not was_finished and item.get("status") != "completed":
                return events
        elif part not in self._has_text and not was_finished:  # its text is given only here
            for key in ("summary", "content"):
                for section in objects(item.get(key)) if part.kind in (Kind.TEXT, Kind.REASONING) else ():
                    events += self._section(part, section)
                    notes = objects(section.get("annotations"))
                    events += (Detail(part, {"type": ANNOTATION, "annotation": note}) for note in notes)
                    events.append(Detail(part, {"type": "response.content_part.done", "part": section}))
        part.finished, part.awaits_signature, part.signed = True, False, bool(item.get("encrypted_content"))
        return events if was_finished else [*events, Closed(part)]

    def _restate(self, call: Call, fields: Json) -> list[Event]:
        given = fields.get(CALLS[call.form][2]) if call.form in CALLS else None
        events = [] if call.arguments.fragments or call.finished else self.more_arguments(call, given)
        if given:
            call.arguments.restated.add(as_text(given))
        return [*events, Detail(call, {}, runs=True)]

    def _section(self, part: Part, section: Json) -> list[Event]:
        part.text_field, part.text_is_whole = string(section.get("type")), False
        if part.text_field == "refusal":
            part.kind = Kind.REFUSAL
        part.awaits_signature &= part.text_field != "reasoning_text"  # unlike a summary, it can be sent back as it is
        return [Section(part, section), *self._more_text(part, section.get("text") or section.get("refusal"))]

    def _more_text(self, part: Part, text: Any) -> list[Event]:
        if not text or type(text) is not str:
            return []
        self._has_text.add(part)
        return [Delta(part, text)]

    def _read_inside_item(self, kind: str, payload: Json) -> list[Event]:
        name, _, step = kind.removeprefix("response.").partition(".")
        index, section = key_of(payload.get("output_index")), obj(payload.get("part"))
        section_type = _SECTION_OF_EVENT.get(name) or (string(section.get("type")) if name in _WRAPPERS else "")
        item_type = CALLS[_FORM_OF_EVENT[name]][0] if name in _FORM_OF_EVENT else ""
        if section_type or name in _WRAPPERS:
            item_type = "reasoning" if "reasoning" in name + section_type else "message"
        part = self._by_id.get(key_of(payload.get("item_id")))
        if (part is None or (item_type and part.native.get("type") != item_type)) and (item_type or index is not None):
            part = self._by_index.get((index, item_type))
        events: list[Event] = []
        if part is None and not item_type:
            return [answer.Unknown(payload)]
        part = part or self._open({"id": payload.get("item_id"), "type": item_type}, index, events)
        if isinstance(part, Call):
            if name not in _FORM_OF_EVENT:
                return [Detail(part, payload, runs=step == "done")]
            if step == "delta":
                return events + (self.more_arguments(part, payload.get("delta")) or [Detail(part, {})])
            return events + self._restate(part, payload)
        if name in _WRAPPERS and step == "added":
            return events + self._section(part, section)
        if item_type and step in ("delta", "done") and name not in _WRAPPERS:
            if part.text_field != section_type:
                events += self._section(part, {"type": section_type})
            if step == "delta":
                return events + self._more_text(part, payload.get("delta"))
            if part not in self._has_text:
                events += self._more_text(part, payload.get(SECTIONS[section_type][1]))
            part.text_is_whole = True
        return [*events, Detail(part, payload, shows=not item_type)]


@lru_cache(256)
def _plain_text(name: str, index: int | None) -> PlainText:
    literal: Any = Literal
    required = {"type": literal[f"response.{name}.delta"], "delta": NOT_BLANK if name in _FORM_OF_EVENT else str}
    optional = {"output_index": index is not None and literal[index], "sequence_number": int, "object": None}
    return PlainText(msgspec.json.Decoder(shape(required, optional)).decode, attrgetter("delta"))
