"""Prometheus metrics. No label takes a value that a client or a provider can choose freely."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, product

from prometheus_client import ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from relay.accounting.record import AttemptRecord, Record, Row
from relay.accounting.totals import OVERTAKEN, TOKENS, increments, recovery
from relay.core import reasons
from relay.core.verdict import ANSWERED, UNVERIFIED, Cut, Failure, Outcome

_VERDICT_LABELS = ("dialect", "route", "upstream", "outcome", "reason")
_KNOWN_REASONS = reasons.USUAL | reasons.LIMITS | {UNVERIFIED, "warm_up"}
_WATCHED_FAILURES = (Failure.UPSTREAM_ERROR, Failure.UNREACHABLE, Failure.OVERLOADED, Failure.BUG)
_FROM_ZERO = (
    *((Outcome.TRUNCATED, cut) for cut in Cut),
    *((Outcome.FAILED, failure) for failure in _WATCHED_FAILURES),
)
_USUAL_ENDING = {"chat": "stop", "completions": "stop", "responses": "completed", "messages": "end_turn"}
_OVERLOADED = ("too_many_open_requests", "too_many_held_bytes")
_RECOVERIES = ("retry", "failover", "hedge", "continuation")
_SECONDS = [0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0]

# name: (help, labels)
_COUNTERS = {
    "requests": ("Requests, by the verdict that the client got.", _VERDICT_LABELS),
    "attempts": ("Attempts, by the verdict on the upstream's answer.", _VERDICT_LABELS),
    "recoveries": (
        "Requests answered after a cut or an error, by the upstream that had it.",
        ("route", "upstream", "kind"),
    ),
    "hedges": ("Attempts raced against a slow one, by the upstream that was added.", ("route", "upstream", "result")),
    "translated_attempts": ("Attempts sent in another dialect than the client's.", ("upstream", "from", "to")),
    "withheld_calls": ("Tool calls that were not released.", ("upstream",)),
    "repaired_calls": ("Broken tool calls removed from requests' histories.", ("route",)),
    "tokens": ("Tokens of all attempts. Input includes cached, and output includes reasoning.", ("upstream", "kind")),
    "estimated_tokens": ("Input and output tokens that the relay had to estimate.", ("upstream",)),
    "unpriced_tokens": ("Input and output tokens whose price is not known.", ("upstream",)),
    "cost_usd": ("Cost of all attempts whose price is known.", ("upstream",)),
    "estimated_cost_usd": ("Cost of attempts whose tokens are estimated.", ("upstream",)),
    "wasted_cost_usd": ("Cost of truncated, failed and overtaken attempts.", ("upstream",)),
    "config_reloads": ("Reloads of the configuration.", ("result",)),
}
_HISTOGRAMS = {
    "request_duration": "From a request's arrival to its verdict.",
    "first_output": "From a request's arrival to the first output sent to the client.",
    "longest_gap": "The longest wait between two frames of an attempt, after its first output.",
}
# The ledger's totals that are also counters. total: (counter, labels after the upstream)
_FROM_TOTALS = {
    **{name: ("tokens", (name.removesuffix("_tokens"),)) for name in TOKENS},
    "cost_usd": ("cost_usd", ()),
    "wasted_usd": ("wasted_cost_usd", ()),
}

Labels = tuple[str, ...]


class _Histogram:
    __slots__ = ("counts", "sum")

    def __init__(self) -> None:
        self.counts = [0] * (len(_SECONDS) + 1)
        self.sum = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(_SECONDS, seconds)] += 1
        self.sum += seconds


class Metrics:
    """Plain tallies, touched only on the event loop, which become metrics when they are collected."""

    def __init__(self, live: Callable[[], Iterable[Metric]]) -> None:
        self._live = live
        self._process = ProcessCollector(registry=None)
        self._counts: dict[str, dict[Labels, float]] = {name: defaultdict(float) for name in _COUNTERS}
        self._counts["config_reloads"].update({("applied",): 0, ("refused",): 0})
        self._totals: dict[tuple[str, str], float] = defaultdict(float)
        self._timings: dict[str, dict[str, _Histogram]] = {name: defaultdict(_Histogram) for name in _HISTOGRAMS}

    def start_at_zero(self, route: str, upstream: str) -> None:
        """A rate cannot see the step from no series to 1."""
        counts = self._counts
        for name, (dialect, usual) in product(("requests", "attempts"), _USUAL_ENDING.items()):
            for outcome, reason in ((Outcome.COMPLETED, usual), *_FROM_ZERO):
                counts[name][dialect, route, upstream, outcome, reason] += 0
        for dialect, reason in product(_USUAL_ENDING, _OVERLOADED):
            counts["requests"][dialect, "", "", Outcome.REJECTED, reason] += 0
        for kind in _RECOVERIES:
            counts["recoveries"][route, upstream, kind] += 0
        for result in ("won", "lost"):
            counts["hedges"][route, upstream, result] += 0
        for name in ("withheld_calls", "estimated_tokens", "unpriced_tokens", "estimated_cost_usd"):
            counts[name][upstream,] += 0
        counts["repaired_calls"][route,] += 0
        for total in _FROM_TOTALS:
            self._totals[upstream, total] += 0
        for histograms in self._timings.values():
            histograms.setdefault(upstream, _Histogram())

    def observe(self, record: Record, row: Row) -> None:
        counts, route, upstream = self._counts, row.route or "", row.upstream or ""
        counts["requests"][_verdict_labels(row.dialect, route, upstream, row.outcome, row.reason)] += 1
        if row.repaired_calls:
            counts["repaired_calls"][route,] += row.repaired_calls
        if not record.attempts:
            return
        for attempt in record.attempts:
            self._observe_attempt(attempt, row.dialect, route)
        totals = self._totals
        for name, total, amount in increments(row):
            if total in _FROM_TOTALS:
                totals[name, total] += amount
            elif total == "saved" and (rescue := recovery(row)):
                counts["recoveries"][route, name, rescue[1]["kind"]] += 1
        self._timings["request_duration"][upstream].add((record.ended or record.started) - record.started)
        if record.first_output is not None:
            self._timings["first_output"][upstream].add(record.first_output - record.started)

    def note_reload(self, *, applied: bool) -> None:
        self._counts["config_reloads"]["applied" if applied else "refused",] += 1

    def collect(self) -> Iterator[Metric]:
        for (upstream, total), amount in self._totals.items():
            counter, more_labels = _FROM_TOTALS[total]
            self._counts[counter][upstream, *more_labels] = amount
        for name, (text, labels) in _COUNTERS.items():
            yield family(CounterMetricFamily, name, text, labels, self._counts[name].items())
        bounds = [*map(str, _SECONDS), "+Inf"]
        for name, text in _HISTOGRAMS.items():
            metric = HistogramMetricFamily(f"relay_{name}_seconds", text, labels=["upstream"])
            for upstream, seen in self._timings[name].items():
                metric.add_metric([upstream], [*zip(bounds, accumulate(seen.counts), strict=True)], seen.sum)
            yield metric
        yield from self._live()
        yield from self._process.collect()

    def _observe_attempt(self, attempt: AttemptRecord, dialect: str, route: str) -> None:
        counts, upstream, verdict, usage = self._counts, attempt.upstream, attempt.verdict, attempt.usage
        outcome, reason = (verdict.outcome, verdict.reason) if verdict else (None, None)
        counts["attempts"][_verdict_labels(dialect, route, upstream, outcome, reason)] += 1
        if attempt.kind == "hedge":
            won = reason != OVERTAKEN and (outcome in ANSWERED or attempt.first_output is not None)
            counts["hedges"][route, upstream, "won" if won else "lost"] += 1
        if attempt.dialect and attempt.dialect != dialect:
            counts["translated_attempts"][upstream, dialect, attempt.dialect] += 1
        if attempt.withheld_calls:
            counts["withheld_calls"][upstream,] += attempt.withheld_calls
        if attempt.longest_gap is not None:
            self._timings["longest_gap"][upstream].add(attempt.longest_gap)
        if usage and usage.estimated:
            counts["estimated_tokens"][upstream,] += usage.input_tokens + usage.output_tokens
            counts["estimated_cost_usd"][upstream,] += attempt.cost or 0
        if usage and attempt.cost is None:
            counts["unpriced_tokens"][upstream,] += usage.input_tokens + usage.output_tokens


def family(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    text: str,
    labels: Labels,
    samples: Iterable[tuple[Labels, float]],
) -> Metric:
    metric = kind(f"relay_{name}", text, labels=labels)
    for values, amount in samples:
        metric.add_metric([*map(str, values)], amount)
    return metric


def gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"relay_{name}", text, value)


def _verdict_labels(dialect: str, route: str, upstream: str, outcome: str | None, reason: str | None) -> Labels:
    """Only the reason of an answer comes from the provider."""
    if reason not in _KNOWN_REASONS and outcome in ANSWERED:
        reason = "other"
    return dialect, route, upstream, outcome or "", reason or ""
