"""Holds each client to its models, its rate, its open requests and its budget."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from math import ceil
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily, Metric

from relay.accounting.prices import Prices
from relay.accounting.record import Record
from relay.config import Budget, Client, Config, globs
from relay.core.verdict import Outcome, Rejection
from relay.gateway.counters import NANO, Claim, Counters, Limit, Refusal
from relay.ledger.spending import Spending, period_at
from relay.model.usage import Usage
from relay.telemetry.metrics import family
from relay.upstream.routing import Target

ASSUMED_OUTPUT = 16_384  # tokens reserved for a request that sets no limit
_MOST_TOKENS = 10**9

# Elsewhere, a `model` in the request does not settle what runs: a batch, for one, takes its models from a file.
_GENERATING = frozenset(
    {"chat/completions", "completions", "responses", "responses/compact", "messages"}
    | {"images/generations", "images/edits", "images/variations"}
)
_ONLY_READING = frozenset({"embeddings", "moderations", "rerank"})
_NOT_BILLED_BY_TOKEN = frozenset({"audio/speech", "audio/transcriptions", "audio/translations", "videos"})
_RUNNING_THE_MODEL = _GENERATING | _ONLY_READING | _NOT_BILLED_BY_TOKEN


class _Admitted(NamedTuple):
    client: str
    claim: Claim | None
    input_tokens: int


class Quotas:
    def __init__(self, spending: Spending, counters: Counters) -> None:
        self.spending = spending
        self.counters = counters
        self._admitted: dict[str, _Admitted] = {}  # by request id

    def apply(self, config: Config, prices: Prices) -> None:
        self._prices = prices
        self._limits = {name: client if client.has_limits else None for name, client in config.clients.items()}
        self._budgets = {name: client.budget for name, client in config.clients.items() if client.budget}
        self._matchers: dict[str, re.Pattern[str]] = {}  # compiled at a client's first request
        self.spending.set_wanted(bool(self._budgets))

    def allows(self, client: str | None, model: str) -> bool:
        if client is None:
            return True
        limits = self._limits_of(client)
        return limits is None or self._is_listed(client, limits, model)

    def admit(
        self,
        record: Record,
        model: str | None,
        targets: Sequence[Target],
        *,
        input_tokens: int = 0,
        output_limit: int | None = None,
        spends: bool = True,
    ) -> None:
        """Raises a Rejection, or counts the request against its client's limits until its record is closed."""
        client = record.client
        if client is None or (limits := self._limits_of(client)) is None:
            return
        if model and not self._is_listed(client, limits, model):
            raise Rejection(403, "model_not_allowed", f"The client {client} may not use the model {record.model!r}.")
        claim = None
        if spends and (limits.models or limits.budget):
            path = record.path.removeprefix("/v1/").rstrip("/")
            if not model or path not in _RUNNING_THE_MODEL:
                message = f"The client {client} has limits on models or money, and this request could evade them."
                raise Rejection(403, "model_not_allowed", f"{message} Name a model, on a path that runs it at once.")
            if limits.budget:
                reserve = self._most_it_can_cost(record, path, model, targets, input_tokens, output_limit)
                claim = self._claim(client, limits.budget, reserve)
        if refusal := self.counters.take(client, limits, claim, time.monotonic()):
            raise _rejection(client, limits, claim, refusal)
        self._admitted[record.id] = _Admitted(client, claim, input_tokens)

    def release(self, record: Record, price: Callable[[Record], None]) -> None:
        """A budget is charged at once, so that its client's next request sees the cost."""
        admitted = self._admitted.pop(record.id, None)
        if admitted is None:
            return
        cost = 0.0
        if admitted.claim:
            for attempt in record.attempts:  # one that the provider did not refuse is billed, whatever we saw of it
                if attempt.usage is None and not (attempt.verdict and attempt.verdict.outcome is Outcome.FAILED):
                    attempt.usage = Usage(admitted.input_tokens, estimated=True)
            price(record)
            cost = sum([attempt.cost or 0.0 for attempt in record.attempts])
        self.counters.give_back(admitted.client, admitted.claim, round(cost * NANO))

    def metrics(self) -> Iterator[Metric]:
        now, budgets, spent = time.time(), [], []
        for client, budget in self._budgets.items():
            period = period_at(budget.per, now)
            budgets.append(((client,), budget.usd))
            in_ledger = round(self.spending.of(client, period) * NANO)
            spent.append(((client,), self.counters.spent(client, period, in_ledger) / NANO))
        yield family(GaugeMetricFamily, "budget_usd", "A client's budget for a day or a month.", ("client",), budgets)
        yield family(GaugeMetricFamily, "budget_spent_usd", "What all replicas have spent of it.", ("client",), spent)

    def _limits_of(self, client: str) -> Client | None:
        try:
            return self._limits[client]
        except KeyError:  # a reload came while its body was being read
            raise Rejection(401, "invalid_api_key", "This key has just been withdrawn.") from None

    def _is_listed(self, client: str, limits: Client, model: str) -> bool:
        if limits.models is None:
            return True
        if client not in self._matchers:
            self._matchers[client] = globs.any_of(limits.models)
        return self._matchers[client].match(model) is not None

    def _most_it_can_cost(
        self, record: Record, path: str, model: str, targets: Sequence[Target], read: int, output_limit: int | None
    ) -> float:
        """One attempt, on the dearest target. Any of them may come to answer, so each needs a price."""
        if path in _NOT_BILLED_BY_TOKEN:
            message = f"The client {record.client} has a budget, and the relay's prices do not cover /v1/{path}."
            raise Rejection(403, "model_not_priced", message)
        written = min(output_limit, _MOST_TOKENS) if output_limit and output_limit > 0 else ASSUMED_OUTPUT
        written, most = 0 if path in _ONLY_READING else written, 0.0
        for target in targets:
            upstream = target.upstream.name
            cost = self._prices.ceiling(upstream, target.model or model, read, written)
            if cost is None:
                message = (
                    f"The client {record.client} has a budget, and the model {target.model or record.model!r} has no "
                    f"price on the upstream {upstream}. Add it to prices in the relay's configuration."
                )
                raise Rejection(403, "model_not_priced", message)
            most = max(most, cost)
        return most

    def _claim(self, client: str, budget: Budget, reserve: float) -> Claim:
        period, whole = period_at(budget.per, time.time()), round(budget.usd * NANO)
        in_ledger = round(self.spending.of(client, period) * NANO)
        if not self.spending.is_current and self.counters.spent(client, period, in_ledger) < whole:
            message = f"The relay's ledger is down, so it cannot tell what is left of the budget of {client}."
            raise Rejection(503, "budget_unknown", message)
        return Claim(whole, period, in_ledger, min(whole, ceil(reserve * NANO)))


def _rejection(client: str, limits: Client, claim: Claim | None, refusal: Refusal) -> Rejection:
    if claim and refusal.limit is Limit.SPENT:
        renewed = datetime.fromtimestamp(claim.period.end * 60, UTC)
        message = f"The client {client} has spent its budget. A new one begins on {renewed:%Y-%m-%d} at 00:00 UTC."
        return Rejection(
            429, "budget_spent", message, code="insufficient_quota", headers=[(b"x-should-retry", b"false")]
        )
    cause = {
        Limit.RATE: f"is over its {limits.requests_per_minute} requests a minute",
        Limit.OPEN: f"has reached its limit of {limits.max_open} open requests",
        Limit.RESERVED: "has open requests that may use up the rest of its budget; a lower output limit reserves less",
    }[refusal.limit]
    wait = ceil(refusal.wait)
    message = f"The client {client} {cause}. Try again in {wait}s."
    return Rejection(429, "rate_limited", message, headers=[(b"retry-after", b"%d" % wait)])
