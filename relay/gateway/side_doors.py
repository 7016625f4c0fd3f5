"""Ways in which a request can run another model than its `model`, or run up a cost that its answer does not show."""

from typing import Any

import msgspec

from relay.wire import jsonx
from relay.wire.raw_body import RawBody

_FALLBACKS = ("models", "fallbacks")  # OpenRouter's, and Anthropic's and LiteLLM's
_OF_AN_IMAGE = ("transparent", "opaque", "auto")  # the other meaning of `background`
FIELDS = frozenset({*_FALLBACKS, "tools", "background"})
_Tool = msgspec.defstruct("Tool", [("model", object, None)])  # an advisor's, or an image generator's


def other_models(body: RawBody) -> list[str]:
    """An entry that is not understood gives an empty name."""
    named: list[Any] = []
    for field in _FALLBACKS:
        entries = body.get(field) or []
        for entry in entries if type(entries) is list else [entries]:
            named.append(entry.get("model") if type(entry) is dict else entry)
    named += [tool.model for tool in body.shaped("tools", _Tool) if tool.model is not None]
    return [jsonx.string(name) for name in named]


def is_billed_later(body: RawBody) -> bool:
    """A response in the background goes on at the provider, whether or not anyone comes back for its usage."""
    background = body.get("background")
    return bool(background) and background not in _OF_AN_IMAGE
