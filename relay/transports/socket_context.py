"""What a WebSocket remembers between turns, so that `previous_response_id` works with nothing stored upstream."""

from typing import Any, NamedTuple

from relay.core.limits import REQUEST_BYTES
from relay.core.verdict import Rejection
from relay.dialects.responses import input_items
from relay.gateway.admission import Admission
from relay.wire import jsonx
from relay.wire.jsonx import Json, obj, objects

_MOST_LANES = 32


class Conversation(NamedTuple):
    """Items stay serialised, joined by commas: a tenth of their parsed size, and never parsed again here."""

    items: bytes = b""
    stored_parent: str | None = None  # what came before them, which the upstream keeps

    def plus(self, items: list[Any]) -> "Conversation":
        return self._replace(items=b",".join(filter(None, (self.items, jsonx.dumps(items)[1:-1]))))


class Context:
    """The last response of each lane."""

    def __init__(self, load: Admission) -> None:
        self._load = load
        self._last: dict[str | None, tuple[str, Conversation]] = {}
        self._size = 0

    def expand(self, request: Json) -> Conversation:
        """Puts the whole input into the request, and returns it."""
        previous = jsonx.string(request.get("previous_response_id"))
        known = next((kept for response_id, kept in self._last.values() if response_id == previous), None)
        if known is None:
            if previous and request.get("store") is False:
                message = (
                    "previous_response_id is not this socket's last response, and with store: false no other is kept."
                )
                raise Rejection(400, "previous_response_not_found", message)
            return Conversation(stored_parent=previous or None).plus(input_items(request))
        conversation = known.plus(input_items(request))
        request["input"] = jsonx.Verbatim(b"[%b]" % conversation.items)
        request["previous_response_id"] = conversation.stored_parent
        if conversation.stored_parent is None:
            del request["previous_response_id"]
        return conversation

    def remember(self, lane: str | None, conversation: Conversation, response: Json, *, stored: bool) -> None:
        output = [item for item in objects(response.get("output")) if stored or _can_be_sent_back(item)]
        self._last.pop(lane, None)
        if response_id := jsonx.string(response.get("id")):
            self._last[lane] = (response_id, conversation.plus(output))
        while len(self._last) > _MOST_LANES or sum(len(kept.items) for _, kept in self._last.values()) > REQUEST_BYTES:
            del self._last[next(iter(self._last))]
        self._account()

    def clear(self) -> None:
        self._last.clear()
        self._account()

    def _account(self) -> None:
        size = sum(len(kept.items) for _, kept in self._last.values())
        self._load.held += size - self._size
        self._size = size


def _can_be_sent_back(item: Any) -> bool:
    """Reasoning without its content is only a reference, to something that was not stored."""
    fields = obj(item)
    return fields.get("type") != "reasoning" or bool(fields.get("encrypted_content") or fields.get("content"))
