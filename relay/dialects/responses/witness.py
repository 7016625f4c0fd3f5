"""What a Responses client has seen, and the ending that fits behind it."""

from relay.core.dialect import Witness
from relay.core.limits import HELD_BYTES
from relay.core.verdict import Outcome, Verdict
from relay.dialects.responses.reader import DONE, is_client_call
from relay.dialects.shared import named_frame
from relay.wire import sse
from relay.wire.jsonx import Json, integer, obj, objects


def blank_response(response_id: str, model: str) -> Json:
    defaults = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "output": [], "usage": None}
    return {"id": response_id, "object": "response", "created_at": 0, "model": model, **defaults}


class ResponsesWitness(Witness):
    """Frames are only sorted by a substring here, and parsed if an ending is ever needed."""

    def __init__(self, request_id: str, model: str) -> None:
        self._request_id, self._model = request_id, model
        self._opening = b""
        self._numbered = b""
        self.finished: list[bytes] = []
        self._room = HELD_BYTES

    def note(self, frames: list[bytes]) -> None:
        for frame in frames:
            if b'"sequence_number"' in frame:
                self._numbered = frame
            if b"output_item.done" in frame:
                self._room -= len(frame)
                if self._room > 0:
                    self.finished.append(frame)
            if not self._opening and b'"response"' in frame:
                self._opening = frame

    def finished_items(self) -> list[Json]:
        events = (sse.event_in(frame, exact=True) for frame in self.finished)
        return [obj(event.get("item")) for event in events if event.get("type") == DONE]

    def no_op(self, head: Json | None) -> bytes | None:
        return named_frame({"type": "keepalive"}) if self._opening else None  # it crashes stream helpers any earlier

    def ending(self, error: Json, verdict: Verdict, own: Json | None, as_incomplete: bool) -> bytes:
        last = integer(sse.event_in(self._numbered).get("sequence_number"))
        event: Json = {**(own or {}), "type": "response.failed", "sequence_number": 0 if last is None else last + 1}
        seen = obj(sse.event_in(self._opening, exact=True).get("response"))
        response = {**(seen or blank_response(f"resp_{self._request_id}", self._model)), **obj(event.get("response"))}
        theirs = [item for item in objects(obj(event.get("response")).get("output")) if not is_client_call(item)]
        inner = {"code": verdict.provider_code or "server_error", "message": error["message"]}
        if stated := obj(obj(event.get("response")).get("error")):
            inner = {**stated, "code": inner["code"], "message": stated.get("message") or inner["message"]}
        response |= {"status": "failed", "error": inner, "output": theirs or self.finished_items()}
        response["usage"] = response.get("usage") or None
        if as_incomplete and verdict.outcome is Outcome.TRUNCATED:
            event["type"] = "response.incomplete"
            response |= {"status": "incomplete", "error": None, "incomplete_details": {"reason": verdict.reason}}
        return named_frame({**event, "response": response, "error": error})
