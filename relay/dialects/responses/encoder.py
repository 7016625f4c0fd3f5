"""Writes events as Responses events, or as a response object."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from relay.dialects.responses.decoder import ADDED, ANNOTATION, CALLS, DONE, SECTIONS, is_client_call
from relay.dialects.shared import openai_usage
from relay.model import answer
from relay.model.answer import Call, Closed, Delta, Detail, Event, Kind, Opened, Part, Section, Stop
from relay.model.arguments import as_object
from relay.model.encoder import Encoder
from relay.wire import jsonx, sse
from relay.wire.jsonx import Json, obj, objects, string

_SHORT_STOPS = {Stop.LIMIT: "max_output_tokens", Stop.FILTER: "content_filter"}
_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}
_UNSET = ("error", "incomplete_details", "instructions", "metadata", "temperature", "top_p", "usage")


@dataclass
class _Item:
    """An item as the client has it."""

    fields: Json
    lists: dict[str, list[Json]] = field(default_factory=dict)  # its finished sections
    section: Json | None = None  # the open one
    text: list[str] = field(default_factory=list)
    text_is_done: bool = False
    done: Json | None = None  # as it was closed, which the terminal repeats


class ResponsesEncoder(Encoder):
    def __init__(self, request_id: str, model: str, created: int, wants_usage: bool) -> None:
        super().__init__(request_id, model, created, wants_usage)
        self._sequence = -1
        self._items: dict[Part, _Item] = {}

    @property
    def response_id(self) -> str:
        """The last that the client was given."""
        native = (self.shown.ended and self.shown.ended.native) or {}
        return string(native.get("id") or self._response("")["id"])

    def frame(self, payload: Json) -> bytes:
        self._sequence += 1
        return sse.encode({**payload, "sequence_number": self._sequence}, string(payload.get("type")))

    def text_writer(self, part: Part) -> Callable[[str], bytes]:
        template = self._template(self.text_payload(part, "\0text"))[:-3] + b',"sequence_number":%d}\n\n'
        dumps = jsonx.dumps

        def write(text: str) -> bytes:
            self._sequence += 1
            return template % (dumps(text), self._sequence)

        return write

    def encode(self, event: Event) -> Iterator[Json]:
        match event:
            case Delta(part, text):
                item = self._items[part]
                if not isinstance(part, Call) and (item.section is None or item.text_is_done):
                    default = "summary_text" if part.kind is Kind.REASONING else "output_text"
                    yield from self._open_section(part, {"type": default})
                item.text.append(text)
                if not isinstance(part, Call) or part.form in CALLS:
                    yield self.text_payload(part, text)
            case answer.Numbered(sequence) if self._following:
                self._sequence = sequence
            case answer.Began():
                opened = self._response("in_progress", output=[], usage=None, incomplete_details=None)
                yield from ({"type": f"response.{name}", "response": opened} for name in ("created", "in_progress"))
            case Opened(part):
                position = self._place(part)
                self._items[part] = item = _Item(self._opened(part))
                yield {"type": ADDED, "output_index": position, "item": item.fields}
            case Section(part, native) if string(native.get("type")) in SECTIONS:
                yield from self._open_section(part, native)
            case Detail(part, native) if part and native:
                yield from self._detail(part, native)
            case Closed(part):
                yield from self._close_section(part)
                if isinstance(part, Call) and part.form in CALLS:
                    _, name, key = CALLS[part.form]
                    whole = {"name": part.name, key: self.shown.text_of(part)}
                    yield {"type": f"response.{name}.done", **self._at(part), **whole}
                done = self._items[part].done = self._finished(part)
                yield {"type": DONE, "output_index": self._positions[part], "item": done}
            case answer.Ended():
                yield from self._close_open_parts()
                response = self.document()
                name = "incomplete" if response["status"] == "incomplete" else "completed"
                yield {"type": f"response.{name}", "response": response}
            case answer.Unknown(native):
                yield native

    def text_payload(self, part: Part, text: str) -> Json:
        if isinstance(part, Call):
            return {"type": f"response.{CALLS[part.form][1]}.delta", **self._at(part), "delta": text}
        return self._text_event(part, "delta", {"delta": text})

    def document(self) -> Json:
        ended, stop = self.shown.ended, self.shown.stops.get(0)
        assert ended is not None
        usage = openai_usage(ended.usage, "input", "output") if ended.report is None else ended.report or None
        native = ended.native or {}
        listed = {id(item): at for at, item in enumerate(objects(native.get("output")))}
        output = self.finished_items()
        if all(id(item) in listed for item in output):  # one that was not streamed may belong before those that were
            output.sort(key=lambda item: listed[id(item)])
        is_theirs = "id" in native and "output" in native  # which needs nothing made up
        response = (self.shown.head or {}) if is_theirs else self._response("")
        response = response | native | {"status": "completed", "output": output, "usage": usage}
        if stop and stop.stop in _SHORT_STOPS:
            details = {"reason": stop.reason or _SHORT_STOPS[stop.stop]}
            response |= {"status": "incomplete", "incomplete_details": details}
        return response

    def finished_items(self) -> list[Json]:
        return [self._finished(part) for part in self.shown.texts if part not in self.shown.open]

    def no_op(self, held: Json) -> Json | None:
        return None if self.shown.head is None else {"type": "keepalive"}  # it crashes stream helpers any earlier

    def failure(self, error: Json, provider_code: str | None, own: Json | None, incomplete: str | None) -> Json:
        theirs = obj((own or {}).get("response"))
        output = [item for item in objects(theirs.get("output")) if not is_client_call(item)] or self.finished_items()
        stated = obj(theirs.get("error"))
        inner = {
            **stated,
            "code": provider_code or "server_error",
            "message": stated.get("message") or error["message"],
        }
        response = self._response("failed") | theirs | {"output": output, "usage": theirs.get("usage") or None}
        if incomplete is None:
            response |= {"status": "failed", "error": inner}
        else:
            response |= {"status": "incomplete", "error": None, "incomplete_details": {"reason": incomplete}}
        return {**(own or {}), "type": f"response.{response['status']}", "response": response, "error": error}

    def interruption(self) -> list[Json]:
        details = {"reason": "interrupted"}
        response = self._response("incomplete", output=self.finished_items(), usage=None, incomplete_details=details)
        accepted = {"type": "response.interrupt.accepted", "response_id": response["id"]}
        return [accepted, {"type": "response.incomplete", "response": response}]

    def _response(self, status: str, **fields: object) -> Json:
        made_up = {"id": f"resp_{self._request_id}", "object": "response", "created_at": self._created}
        defaults = {"model": self._model, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        return {**made_up, **defaults, **dict.fromkeys(_UNSET), **(self.shown.head or {}), "status": status, **fields}

    def _opened(self, part: Part) -> Json:
        fields: Json
        if isinstance(part, Call) and part.form in CALLS:
            kind, _, key = CALLS[part.form]
            namespace = {"namespace": part.namespace} if part.namespace else {}
            fields = {"type": kind, "call_id": part.id, "name": part.name, **namespace, key: ""}
        elif isinstance(part, Call) and not part.native:
            fields = {"type": part.form, "call_id": part.id, "execution": "client", "arguments": {}}
        elif part.kind is Kind.REASONING:
            fields = {"type": "reasoning", "summary": [], **({"content": []} if part.native.get("content") else {})}
        elif part.kind in (Kind.TEXT, Kind.REFUSAL):
            fields = {"type": "message", "role": "assistant", "content": []}
        else:
            return part.native
        made_up = f"{_ID_PREFIXES.get(fields['type'], 'tsc')}_{self._request_id}_{self._positions[part]}"
        status = {"status": "in_progress"} if part.kind is not Kind.REASONING or "status" in part.native else {}
        return {"id": made_up, **part.native, **fields, **status}

    def _finished(self, part: Part) -> Json:
        if part.final is not None:
            is_bare = isinstance(part, Call) and part.form == "function" and not part.final.get("arguments")
            return part.final | {"arguments": self.shown.text_of(part)} if is_bare else part.final
        item, stop = self._items[part], self.shown.stops.get(0)
        if item.done is not None:
            return item.done
        fields = item.fields | item.lists
        if "status" in fields:
            is_cut = stop and stop.stop in _SHORT_STOPS and part is next(reversed(self.shown.texts))
            fields["status"] = "incomplete" if is_cut and not isinstance(part, Call) else "completed"
        if isinstance(part, Call):
            text = self.shown.text_of(part)
            fields |= {CALLS[part.form][2]: text} if part.form in CALLS else {"arguments": as_object(text)}
        return {**fields, "encrypted_content": part.envelope} if part.envelope else fields

    def _at(self, part: Part) -> Json:
        item = self._items[part]
        at = {"item_id": item.fields.get("id"), "output_index": self._positions[part]}
        if item.section is not None:
            key = SECTIONS[item.section["type"]][2]
            at[f"{key}_index"] = len(item.lists.get(key, ()))
        return at

    def _text_event(self, part: Part, step: str, fields: Json) -> Json:
        name = SECTIONS[obj(self._items[part].section)["type"]][0]
        logprobs: Json = {"logprobs": []} if name == "output_text" else {}
        return {"type": f"response.{name}.{step}", **self._at(part), **fields, **logprobs}

    def _section_event(self, part: Part, step: str, section: Json) -> Json:
        wrapper = "reasoning_summary_part" if section["type"] == "summary_text" else "content_part"
        return {"type": f"response.{wrapper}.{step}", **self._at(part), "part": section}

    def _open_section(self, part: Part, native: Json) -> Iterator[Json]:
        yield from self._close_section(part)
        item, kind = self._items[part], native["type"]
        blank: Json = {"annotations": [], "logprobs": []} if kind == "output_text" else {}
        item.section, item.text, item.text_is_done = {**native, **blank, SECTIONS[kind][1]: ""}, [], False
        yield self._section_event(part, "added", item.section)

    def _end_text(self, part: Part) -> Iterator[Json]:
        item = self._items[part]
        if item.section is not None and not item.text_is_done:
            key, item.text_is_done = SECTIONS[item.section["type"]][1], True
            item.section = {**item.section, key: "".join(item.text)}
            yield self._text_event(part, "done", {key: item.section[key]})

    def _close_section(self, part: Part, native: Json | None = None) -> Iterator[Json]:
        item = self._items[part]
        yield from self._end_text(part)
        if (section := item.section) is not None:
            section = {**section, **(native or {}), "type": section["type"]}
            yield self._section_event(part, "done", section)
            item.lists.setdefault(SECTIONS[section["type"]][2], []).append(section)
            item.section = None

    def _detail(self, part: Part, native: Json) -> Iterator[Json]:
        kind, item = string(native.get("type")), self._items[part]
        if kind.endswith("_part.done"):
            yield from self._close_section(part, obj(native.get("part")))
        elif item.section is not None and kind == f"response.{SECTIONS[item.section['type']][0]}.done":
            yield from self._end_text(part)
        elif item.section is not None and kind == ANNOTATION:
            notes = objects(item.section.get("annotations"))
            item.section = {**item.section, "annotations": [*notes, native.get("annotation")]}
            yield {**native, **self._at(part), "annotation_index": len(notes)}
        else:
            yield {**native, "output_index": self._positions[part]}
