"""Token counts, in one convention: input includes cached tokens, and output includes reasoning."""

import re
from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

from relay.wire.pauses import with_pauses

_CHARS_PER_TOKEN = 4
_MOST = 2**31 - 1
_TOKENS_PER_MEDIUM = 1000
_MEDIA = (re.compile(rb';base64,[^"]{256}'), re.compile(rb'"data": ?"[^" ]{256}'))  # each is quick to search for
_SLICE = 2**20  # other threads run between them


class Usage(NamedTuple):
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_tokens: int = 0
    estimated: bool = False

    def plus(self, other: Usage | None) -> Usage:
        if other is None:
            return self
        a, b, c, d, e = (mine + theirs for mine, theirs in zip(self[:5], other[:5], strict=True))
        return Usage(a, b, c, d, e, self.estimated or other.estimated)


def count(value: Any) -> int:
    """A count as a provider gave it, or 0 if it makes no sense."""
    return int(value) if (type(value) is int or type(value) is float) and 0 <= value <= _MOST else 0


def tokens_in(characters: int) -> int:
    return -(-characters // _CHARS_PER_TOKEN)


def prompt_tokens(body: bytes) -> int:
    """A guess from a request's size. Base64 media is not billed by the character."""
    media = [size for pattern in _MEDIA for size in _sizes_of(pattern, body)]
    return tokens_in(max(0, len(body) - sum(media))) + _TOKENS_PER_MEDIUM * len(media)


def _sizes_of(opening: re.Pattern[bytes], body: bytes) -> Iterator[int]:
    at = 0
    for _ in with_pauses(repeat(None)):
        if at >= len(body):
            return
        if found := opening.search(body, at, at + _SLICE + 512):
            at = max(body.find(b'"', found.end()), found.end())
            yield at - found.start()
        else:
            at += _SLICE
