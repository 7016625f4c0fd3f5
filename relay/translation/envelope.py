"""Carries a provider's signed reasoning through a client of another dialect, so that the relay stores nothing."""

import base64
from typing import NamedTuple

from relay.model.history import ENVELOPE_PREFIX
from relay.wire import jsonx
from relay.wire.jsonx import Json


class Maker(NamedTuple):
    upstream: str
    dialect: str
    model: str


def seal(maker: Maker, native: Json | None, call_id: str = "") -> str:
    """One with nothing in it still marks the reasoning as not of the client's own dialect."""
    return ENVELOPE_PREFIX + base64.b64encode(jsonx.dumps([maker, native, call_id] if native else [])).decode()


def unseal(envelope: str, reader: Maker) -> tuple[Json, str] | None:
    """The original and the call that it belongs to, if any. Only its maker gets them."""
    try:
        maker, native, call_id = jsonx.loads_exact(base64.b64decode(envelope.removeprefix(ENVELOPE_PREFIX)))
    except ValueError, TypeError:
        return None
    return (native, jsonx.string(call_id)) if maker == list(reader) and type(native) is dict else None
