"""A client of one dialect on an upstream of another: a reader and a writer for each, over one neutral request."""

from typing import NamedTuple

from relay.model.request import Request, Untranslatable
from relay.translation import chat, messages, responses
from relay.translation.answers import Restoration
from relay.translation.envelope import Maker
from relay.translation.mends import Mends, mended_limit
from relay.translation.tidying import NINE_CHARACTER_IDS, tidy
from relay.translation.writing import LONG_HISTORY
from relay.wire import big_json, jsonx
from relay.wire.jsonx import Json
from relay.wire.raw_body import RawBody

_READERS = {"chat": chat.read, "responses": responses.read, "messages": messages.read}
_MOST_STOP_CHARS = 2048  # that the relay looks for in every delta
_BULKY = ("system", "instructions", "messages", "input", "tools")
_WRITERS = {"chat": chat, "responses": responses, "messages": messages}


class Translated(NamedTuple):
    body: bytes
    settings: Json  # its members other than the prompt and the tools
    restoration: Restoration


def read(dialect: str, body: RawBody) -> Request:
    """Raises Untranslatable."""
    request = _READERS[dialect](body)
    if request.provider_tools and not request.tools:
        raise Untranslatable(f"the tool {request.provider_tools[0]}, which its provider runs")
    return request


def write(request: Request, maker: Maker, mends: Mends, *, streams: bool) -> Translated:
    """`maker` is the target. Raises Untranslatable."""
    writer = _WRITERS[maker.dialect]
    restoration = tidy(request, NINE_CHARACTER_IDS if mends.get("short_ids") else writer.SPELLING, maker, mends)
    taken = [] if mends.get("own_stops") else writer.stops_taken(request.stops)
    request.stops, restoration.stops = taken, [*set(request.stops).difference(taken)]
    if sum(map(len, restoration.stops)) > _MOST_STOP_CHARS:
        raise Untranslatable(f"stop sequences of more than {_MOST_STOP_CHARS} characters")
    request.limit = request.limit and mended_limit(request.limit, mends)
    dumps = big_json.dumps if len(request.messages) > LONG_HISTORY else jsonx.dumps_prose
    written = {"model": maker.model, **writer.write(request, mends, streams), "stream": streams or None}
    written = {key: value for key, value in written.items() if value is not None and mends.get(key) != "drop"}
    settings = {key: value for key, value in written.items() if key not in _BULKY}
    return Translated(dumps(written), settings, restoration)
