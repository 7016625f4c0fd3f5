"""What more than one dialect has."""

from typing import Annotated, Any

import msgspec

from relay.model.usage import Usage
from relay.wire.jsonx import Json, integer, obj
from relay.wire.raw_body import RawBody

_FEWEST_TOKENS = 16  # room for a seam, and the lowest limit that the Responses API takes

NOT_BLANK = Annotated[str, msgspec.Meta(pattern=r"\S")]  # whitespace in arguments may not be progress


class Tool(msgspec.Struct, gc=False):
    type: Any = None
    execution: Any = None
    environment: Any = None


def shape(fields: dict[str, Any], optional: dict[str, Any], **options: Any) -> Any:
    """A type for msgspec to check a frame against."""
    named: list[Any] = [
        *fields.items(),
        *((name, kind | None if kind else None, None) for name, kind in optional.items()),
    ]
    return msgspec.defstruct("Shape", named, gc=False, **options)


def position_of(index: Any) -> int | None:
    """An index that could be a place in a list, and that a `shape` can name."""
    return index if type(index) is int and 0 <= index < 2**31 else None


def lowered_limit(body: RawBody, key: str, spent: int, least: int = 0) -> Json:
    limit = integer(body.get(key))
    return {} if limit is None else {key: max(min(max(least, _FEWEST_TOKENS), limit), limit - spent)}


def has_format(options: Any) -> bool:
    return obj(options).get("type") not in (None, "text")


def openai_usage(usage: Usage, read: str, written: str) -> Json:
    """The two sides are named differently in each of OpenAI's APIs."""
    return {
        f"{read}_tokens": usage.input_tokens,
        f"{written}_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        f"{read}_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        f"{written}_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
