"""Which requests a budget can account for, and the most that one may cost."""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil

from relay.accounting.prices import Prices
from relay.accounting.record import Record
from relay.core.rejection import Rejection
from relay.gateway.counters import NANO
from relay.upstream.routing import Target

ASSUMED_OUTPUT = 16_384  # tokens, for a request that sets no limit
_MOST_TOKENS = 10**9
_LONGEST_MODEL = 256


def _paths(*names: str) -> frozenset[str]:
    return frozenset(f"/v1/{name}{end}" for name in names for end in ("", "/"))


_GENERATING = _paths("chat/completions", "completions", "responses", "responses/compact", "messages")
_DRAWING = _paths("images/generations", "images/edits", "images/variations")
_ONLY_READING = _paths("embeddings", "moderations", "rerank")
_NOT_BILLED_BY_TOKEN = _paths("audio/speech", "audio/transcriptions", "audio/translations", "videos")
# Elsewhere, a `model` in the request does not settle what runs: a batch, for one, takes its models from a file.
RUNNING_THE_MODEL = _GENERATING | _DRAWING | _ONLY_READING | _NOT_BILLED_BY_TOKEN


class Reserving:
    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._ceiling = lru_cache(4096)(self._find_ceiling)

    def most_for(
        self, record: Record, model: str, targets: Sequence[Target], read: int, output_limit: int | None
    ) -> int:
        """One attempt, on the dearest target. Any of them may come to answer, so each needs a price."""
        if record.path in _NOT_BILLED_BY_TOKEN:
            raise _not_priced(record, f"the relay's prices do not cover {record.path}.")
        if record.path in _ONLY_READING:
            written = 0
        elif output_limit and output_limit > 0:
            written = min(output_limit, _MOST_TOKENS)
        else:
            written = ASSUMED_OUTPUT
        read, most = read | ((1 << read.bit_length()) - 1) >> 4, 0  # up by an eighth at most, so that sizes recur
        for target in targets:
            cost = self._ceiling(target.upstream.name, target.model or model[:_LONGEST_MODEL], read, written)
            if cost is None:
                where = f"{target.model or record.model!r} has no price on the upstream {target.upstream.name}"
                raise _not_priced(record, f"the model {where}. Add it to prices in the relay's configuration.")
            if cost > most:
                most = cost
        return most

    def _find_ceiling(self, upstream: str, model: str, read: int, written: int) -> int | None:
        dollars = self._prices.ceiling(upstream, model, read, written)
        return None if dollars is None else ceil(dollars * NANO)


def _not_priced(record: Record, cause: str) -> Rejection:
    return Rejection(403, "model_not_priced", f"The client {record.client} has a budget, and {cause}")
