"""A request's record while it runs, and the row that it becomes."""

import random
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from relay.core.verdict import Outcome, Verdict
from relay.model.usage import Usage
from relay.wire import jsonx
from relay.wire.jsonx import Json

_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")  # PostgreSQL refuses NUL, and SQLite lone surrogates
_USAGE_FIELDS = ("input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens")


def first_id_at(seconds: float) -> str:
    """Ids sort by time, so the primary key is also the time index."""
    return min(max(0, int(seconds * 1e6)), 2**56 - 1).to_bytes(7).hex()


def new_id(now: float) -> str:
    return first_id_at(now) + random.getrandbits(40).to_bytes(5).hex()


@dataclass(slots=True, eq=False)
class AttemptRecord:
    upstream: str
    model: str | None
    kind: str
    started: float
    verdict: Verdict | None = None
    ended: float | None = None
    first_output: float | None = None
    longest_gap: float | None = None
    usage: Usage | None = None
    cost: float | None = None
    withheld_calls: int = 0
    provider_request_id: str | None = None
    dialect: str | None = None  # that it spoke upstream
    stated: Json | None = None  # the answer's own `model`, `service_tier`, `usage` and `tool_usage`, for its price
    evidence: Json | None = None  # of a cut or a failure; it holds no text

    def to_json(self, request_started: float) -> Json:
        verdict = self.verdict
        return {
            "upstream": self.upstream,
            "model": storable(self.model),
            "kind": self.kind,
            "dialect": self.dialect,
            "outcome": verdict and verdict.outcome.value,
            "reason": verdict and storable(verdict.reason),
            "status": verdict and verdict.status,
            "error": _error(verdict),
            "started_ms": _ms(request_started, self.started),
            "duration_ms": _ms(self.started, self.ended),
            "first_output_ms": _ms(self.started, self.first_output),
            "usage": self.usage and _usage_json(self.usage),
            "cost_usd": self.cost,
            "provider_request_id": self.provider_request_id,
            "evidence": self.evidence,
        }


class Row(NamedTuple):
    """The ledger's columns. An open request has no outcome yet."""

    id: str
    started_ms: int
    client: str | None
    dialect: str
    transport: str
    path: str
    route: str | None
    model: str | None
    upstream: str | None
    outcome: str | None
    reason: str | None
    status: int | None
    provider_status: int | None
    http_status: int | None
    error_code: str | None
    error_message: str | None
    duration_ms: int | None
    first_output_ms: int | None
    withheld_calls: int
    repaired_calls: int
    cost_usd: float | None
    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    estimated: bool | None
    trace_id: str | None
    response_id: str | None
    troubled: bool
    attempts: list[Json]


class Record:
    __slots__ = (
        *("attempts", "client", "dialect", "ended", "first_output", "http_status", "id", "model", "path"),
        *("repaired_calls", "response_id", "route", "started", "started_at", "trace_id", "transport", "upstream"),
        *("has_open_row", "traceparent", "usage", "verdict"),
    )

    def __init__(self, dialect: str, transport: str, path: str) -> None:
        self.started_at = time.time()
        self.started = time.monotonic()
        self.id = new_id(self.started_at)
        self.dialect, self.transport, self.path = dialect, transport, path
        self.client: str | None = None
        self.trace_id: str | None = None
        self.traceparent: bytes | None = None  # the caller's header, if it is valid
        self.route: str | None = None
        self.model: str | None = None
        self.upstream: str | None = None
        self.response_id: str | None = None
        self.attempts: list[AttemptRecord] = []
        self.repaired_calls = 0
        self.usage: Usage | None = None
        self.http_status: int | None = None
        self.first_output: float | None = None
        self.ended: float | None = None
        self.verdict: Verdict | None = None
        self.has_open_row = False

    def begin_attempt(self, upstream: str, model: str | None, kind: str) -> AttemptRecord:
        self.upstream = upstream
        self.attempts.append(AttemptRecord(upstream, model, kind, time.monotonic()))
        return self.attempts[-1]

    @property
    def cost(self) -> float | None:
        """Of all attempts. Unknown as soon as one attempt used tokens at an unknown price."""
        total = None
        for attempt in self.attempts:
            if attempt.cost is not None:
                total = attempt.cost + (total or 0)
            elif attempt.usage:
                return None
        return total

    def to_row(self) -> Row:
        verdict, usage, attempts = self.verdict, self.usage, self.attempts
        error = _error(verdict) or {}
        return Row(
            self.id,
            int(self.started_at * 1000),
            self.client,
            self.dialect,
            self.transport,
            self.path,
            self.route,
            storable(self.model),
            self.upstream,
            verdict.outcome.value if verdict else None,
            storable(verdict.reason) if verdict else None,
            verdict.status if verdict else None,
            verdict.provider_status if verdict else None,
            self.http_status,
            error.get("code"),
            error.get("message"),
            _ms(self.started, self.ended),
            _ms(self.started, self.first_output),
            sum([attempt.withheld_calls for attempt in attempts]),
            self.repaired_calls,
            self.cost,
            usage.input_tokens if usage else None,
            usage.cached_tokens if usage else None,
            usage.output_tokens if usage else None,
            usage.reasoning_tokens if usage else None,
            usage.estimated if usage else None,
            self.trace_id,
            storable(self.response_id),
            len(attempts) > 1 or bool(verdict and verdict.outcome is not Outcome.COMPLETED),
            [attempt.to_json(self.started) for attempt in attempts],
        )


def public(columns: Mapping[Any, Any]) -> Json:
    """A row as users see it."""
    row = {"id": columns["id"], "started_at": rfc3339(columns["started_ms"]), **columns}
    code, message, estimated = row.pop("error_code"), row.pop("error_message"), row.pop("estimated")
    counts = {field: row.pop(field) for field in _USAGE_FIELDS}
    stored = row.pop("attempts")
    attempts = jsonx.loads(stored) if isinstance(stored, str) else stored
    attempts = [each if "evidence" in each else each | {"dialect": None, "evidence": None} for each in attempts]
    used = [each for each in attempts if each["usage"]]
    for private in ("started_ms", "troubled", "instance"):
        row.pop(private, None)
    return row | {
        "error": None if code is None else {"code": code, "message": message},
        "usage": None if estimated is None else {**counts, "estimated": bool(estimated)},
        "cost_estimated": any(each["usage"]["estimated"] and each["cost_usd"] for each in used),
        "unpriced": sum(each["cost_usd"] is None for each in used) if row["outcome"] else 0,
        "attempts": attempts,
    }


def rfc3339(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def storable(text: str | None) -> str | None:
    return text if text is None or text.isprintable() else _UNSTORABLE.sub("\ufffd", text)


def _usage_json(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens,
        "cached_tokens": usage.cached_tokens,
        "output_tokens": usage.output_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
        "estimated": usage.estimated,
    }


def _error(verdict: Verdict | None) -> Json | None:
    if verdict is None or verdict.answered:
        return None
    return {"code": storable(verdict.code), "message": storable(verdict.message)}


def _ms(start: float, end: float | None) -> int | None:
    return None if end is None else round((end - start) * 1000)
