"""A client of one dialect on an upstream of another: a reader and a writer for each, over one neutral request."""

from typing import NamedTuple

from relay.model.request import Request, Untranslatable
from relay.translation import chat, messages, responses
from relay.translation.answers import Restoration
from relay.translation.envelope import Maker
from relay.translation.mends import Mends
from relay.translation.tidying import Spelling, tidy
from relay.wire import jsonx
from relay.wire.jsonx import Json
from relay.wire.raw_body import RawBody

_READERS = {"chat": chat.read, "responses": responses.read, "messages": messages.read}
_WRITERS = {
    "chat": (chat.write, chat.SPELLING, chat.MOST_STOPS),
    "responses": (responses.write, responses.SPELLING, 0),
    "messages": (messages.write, messages.SPELLING, None),
}


class Translated(NamedTuple):
    body: bytes
    settings: Json  # its members other than the history and the tools
    restoration: Restoration


def read(dialect: str, body: RawBody) -> Request:
    """Raises Untranslatable."""
    request = _READERS[dialect](body)
    if request.provider_tools and not request.tools:
        raise Untranslatable(f"the tool {request.provider_tools[0]}, which its provider runs")
    return request


def write(request: Request, maker: Maker, mends: Mends, *, streams: bool) -> Translated:
    """`maker` is the target. Raises Untranslatable."""
    writer, spelling, most_stops = _WRITERS[maker.dialect]
    restoration = tidy(request, Spelling(id_length=9) if mends.get("short_ids") else spelling, maker, mends)
    if most_stops is not None:
        request.stops, restoration.stops = request.stops[:most_stops], request.stops[most_stops:]
    if cap := mends.get("limit"):
        request.limit = min(request.limit or cap, cap)
    if "effort" in mends:
        request.effort = mends["effort"] and ("high" if request.effort in ("xhigh", "max") else request.effort)
    written = {"model": maker.model, **writer(request, mends, streams), **({"stream": True} if streams else {})}
    written = {key: value for key, value in written.items() if value is not None and mends.get(key) != "drop"}
    settings = {key: value for key, value in written.items() if key not in ("messages", "input", "tools")}
    return Translated(jsonx.dumps(written), settings, restoration)
