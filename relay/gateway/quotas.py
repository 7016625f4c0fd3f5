"""Holds each client to its models, its rate, its open requests and its budget."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from math import ceil
from typing import Final

from prometheus_client.core import GaugeMetricFamily, Metric

from relay.accounting.prices import Prices
from relay.accounting.record import Record
from relay.config import Client, Config, globs
from relay.core.rejection import Crowded, Rejection
from relay.core.verdict import Outcome
from relay.gateway import side_doors
from relay.gateway.counters import NANO, Claim, Counters, Limit, Refusal
from relay.gateway.reserving import ASSUMED_OUTPUT, RUNNING_THE_MODEL, Reserving
from relay.ledger.spending import Spending
from relay.model.usage import Usage
from relay.telemetry.metrics import family
from relay.upstream.routing import Target
from relay.wire.raw_body import RawBody

_PLENTY: Final = 100  # with this many reservations left, a request is priced later, in a batch, which costs less


class _Limits:
    """A client's settings, in the form that each request needs."""

    def __init__(self, client: Client) -> None:
        self.client, self.models = client, client.models
        self.budget = max(1, round(client.budget.usd * NANO)) if client.budget else 0
        self.per = client.budget.per if client.budget else ""
        self._listed: re.Pattern[str] | None = None

    def lists(self, model: str) -> bool:
        self._listed = self._listed or globs.any_of(self.models or ["*"])  # only now, since clients may be many
        return self._listed.match(model) is not None


class Quotas:
    def __init__(self, spending: Spending, counters: Counters) -> None:
        self.spending = spending
        self._counters = counters
        self._open: dict[Record, str] = {}
        self._uncharged: dict[Record, tuple[str, Claim, int, int]] = {}  # with the tokens in and out that it expects

    def apply(self, config: Config, prices: Prices) -> None:
        self._reserving = Reserving(prices)
        self._limits = {name: _Limits(each) if each.has_limits else None for name, each in config.clients.items()}
        self._budgeted = {name: limits for name, limits in self._limits.items() if limits and limits.budget}
        self.spending.set_wanted(bool(self._budgeted))

    def allows(self, client: str | None, model: str) -> bool:
        limits = self._limits_of(client) if client else None
        return limits is None or limits.lists(model)

    def restricts_models(self, client: str | None) -> bool:
        limits = self._limits_of(client) if client else None
        return limits is not None and bool(limits.models or limits.budget)

    def inspect(self, client: str | None, body: RawBody) -> None:
        """Refuses what a request may ask beside its `model`. Raises ValueError if providers could read it two ways."""
        limits = self._limits_of(client) if client else None
        if limits is None or not (limits.models or limits.budget):
            return
        if body.repeats_a_key():
            raise ValueError("it gives a key twice")
        if side_doors.FIELDS.isdisjoint(body.by_name):
            return
        if limits.models and not all(limits.lists(model) for model in side_doors.other_models(body)):
            message = f"The client {client} may not use a model that this request names as a fallback or in a tool."
            raise Rejection(403, "model_not_allowed", message)
        if limits.budget and side_doors.is_billed_later(body):
            message = f"The client {client} has a budget, and the cost of a background response cannot be counted."
            raise Rejection(403, "model_not_priced", message)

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
        client, claim = record.client, None
        if client is None or (limits := self._limits_of(client)) is None:
            return
        if model and limits.models and not limits.lists(model):
            raise Rejection(403, "model_not_allowed", f"The client {client} may not use the model {record.model!r}.")
        if spends and (limits.models or limits.budget):
            if not model or record.path not in RUNNING_THE_MODEL:
                message = f"The client {client} has limits on models or money, and this request could evade them."
                raise Rejection(
                    403, "model_not_allowed", f"{message} Name one model, in the body, on a path that runs it at once."
                )
            if limits.budget:
                reserve = self._reserving.most_for(record, model, targets, input_tokens, output_limit)
                claim = self._claim(client, limits, reserve)
        if refusal := self._counters.take(client, limits.client, claim, time.monotonic()):
            raise _rejection(client, limits.client, claim, refusal)
        self._open[record] = client
        if claim:
            self._uncharged[record] = client, claim, input_tokens, output_limit or ASSUMED_OUTPUT

    def release(self, record: Record) -> bool:
        """Returns whether `charge` must come at once, because the client's next request may depend on the cost."""
        client = self._open.pop(record, None)
        if client is None:
            return False
        self._counters.give_back(client)
        if record not in self._uncharged:
            return False
        _, claim, input_tokens, output_limit = self._uncharged[record]
        usage = record.attempts[0].usage if len(record.attempts) == 1 else None
        covered = usage and usage.input_tokens <= 2 * input_tokens and usage.output_tokens <= output_limit
        return not covered or claim.in_ledger + _PLENTY * claim.reserve >= claim.budget

    def charge(self, record: Record, price: Callable[[Record], None]) -> None:
        """Prices a finished request, and puts its cost in the place of its reservation."""
        if record not in self._uncharged:
            price(record)
            return
        client, claim, input_tokens, _ = self._uncharged.pop(record)
        # Tracked attempts have their own estimates. Any other is billed too, unless the provider refused it.
        for attempt in record.attempts if record.transport == "passthrough" else ():
            if attempt.usage is None and not (attempt.verdict and attempt.verdict.outcome is Outcome.FAILED):
                attempt.usage = Usage(input_tokens, estimated=True)
        price(record)
        self._counters.settle(client, claim, round(sum([each.cost or 0.0 for each in record.attempts]) * NANO))

    def metrics(self) -> Iterator[Metric]:
        budgets, spent = [], []
        for client, limits in self._budgeted.items():
            period, dollars = self.spending.so_far(client, limits.per)
            budgets.append(((client,), limits.budget / NANO))
            spent.append(((client,), self._counters.spent(client, period, round(dollars * NANO)) / NANO))
        yield family(GaugeMetricFamily, "budget_usd", "A client's budget for a day or a month.", ("client",), budgets)
        yield family(GaugeMetricFamily, "budget_spent_usd", "What all replicas have spent of it.", ("client",), spent)

    def _limits_of(self, client: str) -> _Limits | None:
        try:
            return self._limits[client]
        except KeyError:  # a reload came while its body was being read
            raise Rejection(401, "invalid_api_key", "This key has just been withdrawn.") from None

    def _claim(self, client: str, limits: _Limits, reserve: int) -> Claim:
        period, dollars = self.spending.so_far(client, limits.per)
        budget, in_ledger = limits.budget, round(dollars * NANO)
        if not self.spending.is_current() and self._counters.spent(client, period, in_ledger) < budget:
            message = f"The relay's ledger is down, so it cannot tell what is left of the budget of {client}."
            raise Rejection(503, "budget_unknown", message)
        return Claim(budget, period, in_ledger, min(budget, reserve))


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
    kind = Rejection if refusal.limit is Limit.RATE else Crowded
    return kind(429, "rate_limited", message, headers=[(b"retry-after", b"%d" % wait)])
