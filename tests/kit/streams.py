"""Requests and single frames in each dialect. Whole answers and their reader can be imported from here too."""

import json

from tests.kit.answers import ARGUMENTS, DONE, TEXT, frames, in_pieces, stream_of, whole
from tests.kit.reading import Read

__all__ = ["ARGUMENTS", "DONE", "TEXT", "Read", "frames", "in_pieces", "stream_of", "whole"]

DIALECTS = {
    "chat": "/v1/chat/completions",
    "completions": "/v1/completions",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
}
WITH_TOOLS = ["chat", "responses", "messages"]


def path(dialect):
    return DIALECTS[dialect]


def request(dialect, model="m", prompt="hi", **fields):
    turns = [{"role": "user", "content": prompt}]
    own = {
        "chat": {"messages": turns},
        "completions": {"prompt": prompt},
        "responses": {"input": turns, "store": False},
        "messages": {"messages": turns, "max_tokens": 1000},
    }
    return {"model": model, "stream": True, **own[dialect], **fields}


def conversation(body):
    """The role and the text of each message in a request."""

    def text(content):
        return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())

    return [
        (each["role"], text(each.get("content"))) for each in body.get("messages") or body["input"] if "role" in each
    ]


def ask(relay, dialect, script, headers=None, **fields):
    return relay.http.post(
        path(dialect), json=request(dialect, **fields), headers={**script.headers, **(headers or {})}
    )


def until(stream, marker):
    """The frames up to the first that holds the marker, that one included."""
    return stream[: next(at for at, frame in enumerate(stream) if marker.encode() in frame) + 1]


def without_usage(stream):
    """A Chat stream as a client gets it that did not ask for usage."""
    return [each for each in stream if b'"choices":[]' not in each]


def frame(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode(errors="replace")


def chunk(delta=None, reason=None, index=0, **more):
    return frame({"id": "c", "choices": [{"index": index, "delta": delta or {}, "finish_reason": reason, **more}]})


def stream_error(dialect, **error):
    """The frame in which a provider of this dialect reports an error."""
    if dialect == "responses":
        return frame({"type": "response.failed", "response": {"id": "resp_1", "status": "failed", "error": error}})
    return frame({"type": "error", "error": error} if dialect == "messages" else {"error": error})


def edited(stream, edit):
    """The stream with each event replaced by `edit(event)`, or dropped where that gives None."""
    events = filter(None, map(edit, Read.of(b"".join(stream)).events))
    return [*map(frame, events), *[DONE] * (stream[-1] == DONE)]


def track(*arguments, **options):
    """See tracking.py, which is imported late because it alone loads the product."""
    from tests.kit import tracking

    return tracking.track(*arguments, **options)
