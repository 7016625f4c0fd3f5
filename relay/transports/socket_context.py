"""What a WebSocket remembers between turns, so that `previous_response_id` works with nothing stored upstream."""

from typing import Any, NamedTuple

from relay.core.limits import REQUEST_BYTES
from relay.core.rejection import Rejection
from relay.dialects.responses import input_items
from relay.gateway.admission import Holding
from relay.wire import big_json, jsonx
from relay.wire.jsonx import Json
from relay.wire.raw_body import RawBody

_MOST_STREAM_IDS = 32


class Conversation(NamedTuple):
    """Items stay serialised, joined by commas: a tenth of their parsed size, and never parsed again here."""

    items: tuple[bytes, ...] = ()  # as each turn added them, so that a new turn copies none
    stored_parent: str | None = None  # what came before them, which the upstream keeps
    upstream: str | None = None  # that has stored some of them, and alone can read those

    @property
    def size(self) -> int:
        return sum(map(len, self.items))

    def plus(self, items: bytes) -> Conversation:
        return self._replace(items=(*self.items, items)) if items else self

    def as_list(self) -> jsonx.Verbatim:
        separated = [part for items in self.items for part in (b",", items)][1:]
        return jsonx.Verbatim(b"".join([b"[", *separated, b"]"]))


def serialised(items: list[Any]) -> bytes:
    return jsonx.dumps(items)[1:-1]


def input_of(event: RawBody) -> bytes:
    if event.first_byte("input") == b"[":
        return big_json.joined([memoryview(event.members["input"])[1:-1]]).strip()
    return serialised(input_items(event))


class Context:
    """The last response under each stream id."""

    def __init__(self, holding: Holding) -> None:
        self._holding = holding
        self._last: dict[str | None, tuple[str, Conversation]] = {}

    def before(self, previous_id: str, *, stores: bool) -> Conversation:
        known = next((kept for response_id, kept in self._last.values() if response_id == previous_id), None)
        if known is None and previous_id and not stores:
            message = "previous_response_id is not this socket's last response, and with store: false no other is kept."
            raise Rejection(400, "previous_response_not_found", message)
        return known or Conversation(stored_parent=previous_id or None)

    def remember(self, stream_id: str | None, response_id: str, conversation: Conversation, output: list[Json]) -> None:
        usable = [item for item in output if conversation.upstream or _can_be_sent_back(item)]
        self._last.pop(stream_id, None)
        self._last[stream_id] = (response_id, conversation.plus(serialised(usable)))
        while len(self._last) > _MOST_STREAM_IDS or self._size() > REQUEST_BYTES:
            del self._last[next(iter(self._last))]
        self._holding.hold(self._size())

    def clear(self) -> None:
        self._last.clear()
        self._holding.hold(0)

    def _size(self) -> int:
        return sum(kept.size for _, kept in self._last.values())


def _can_be_sent_back(item: Json) -> bool:
    """Reasoning without its content is only a reference, to something that was not stored."""
    return item.get("type") != "reasoning" or bool(item.get("encrypted_content") or item.get("content"))
