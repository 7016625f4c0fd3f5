"""Requests and answers in each dialect, and what a client makes of them."""

import json
from dataclasses import dataclass

from relay import dialects
from relay.core.masking import Masker
from relay.core.tracker import Rules, Tracker
from relay.core.verdict import Cut
from relay.faults.answers import Answer, document, in_pieces

DIALECTS = {each.name: each for each in dialects.BY_PATH.values()}
WITH_TOOLS = ["chat", "responses", "messages"]
TEXT = "The pump fails when the inlet pressure drops below the vapour pressure of the liquid."
ARGUMENTS = '{"path":"notes.md","body":"hello world"}'
DONE = b"data: [DONE]\n\n"


def path(dialect):
    return f"/v1{DIALECTS[dialect].path}"


def request(dialect, model="m", prompt="hi", **fields):
    turns = [{"role": "user", "content": prompt}]
    own = {
        "chat": {"messages": turns},
        "completions": {"prompt": prompt},
        "responses": {"input": turns, "store": False},
        "messages": {"messages": turns, "max_tokens": 1000},
    }
    return {"model": model, "stream": True, **own[dialect], **fields}


def whole(dialect, text=TEXT, arguments=None):
    """A JSON answer."""
    return document(dialect, "m", Answer(text, "" if arguments is None else "write_file", arguments or ""))


def frames(dialect, text=TEXT, arguments=None, split=in_pieces):
    return DIALECTS[dialect].unfold(whole(dialect, text, arguments), split=split)


def until(stream, marker):
    """The frames up to the first that holds the marker, that one included."""
    return stream[: next(at for at, frame in enumerate(stream) if marker.encode() in frame) + 1]


def frame(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


@dataclass
class Read:
    """Independent of the relay's own readers."""

    events: list

    @classmethod
    def of(cls, body):
        lines = (line[5:].strip() for line in body.split(b"\n") if line.startswith(b"data:"))
        return cls([json.loads(line) for line in lines if line != b"[DONE]"])

    @property
    def _choices(self):
        return [choice for event in self.events for choice in event.get("choices", ())]

    def _deltas(self, kind):
        return [event["delta"] for event in self.events if event.get("type") == kind]

    @property
    def text(self):
        pieces = [choice.get("text") or choice.get("delta", {}).get("content") or "" for choice in self._choices]
        pieces += self._deltas("response.output_text.delta")
        return "".join(pieces + [delta.get("text", "") for delta in self._deltas("content_block_delta")])

    @property
    def arguments(self):
        calls = [call for choice in self._choices for call in choice.get("delta", {}).get("tool_calls") or ()]
        pieces = [call["function"].get("arguments", "") for call in calls]
        pieces += self._deltas("response.function_call_arguments.delta")
        return "".join(pieces + [delta.get("partial_json", "") for delta in self._deltas("content_block_delta")])

    @property
    def terminals(self):
        found = []
        for event in self.events:
            if event.get("error"):
                found.append("error")
            elif event.get("type") in ("response.completed", "response.incomplete", "message_stop") or any(
                choice.get("finish_reason") for choice in event.get("choices", ())
            ):
                found.append("finished")
        return found

    @property
    def error(self):
        return self.events[-1]["error"]


def ask(relay, dialect, script, headers=None, **fields):
    return relay.http.post(
        path(dialect), json=request(dialect, **fields), headers={**script.headers, **(headers or {})}
    )


def track(dialect, *reads, end=Cut.EOF, **rules):
    """Runs reads through a tracker. Returns it, and the bytes that it released."""
    tracker = Tracker(DIALECTS[dialect], Rules(**rules), Masker())
    for data in reads:
        tracker.feed(data)
    tracker.end(end)
    return tracker, b"".join(tracker.holdback.ready)


def chunk(delta=None, reason=None, index=0, **more):
    return frame({"id": "c", "choices": [{"index": index, "delta": delta or {}, "finish_reason": reason, **more}]})
