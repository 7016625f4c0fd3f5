"""Prometheus metrics. No label takes a value that a client or a provider can choose freely."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import product

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from relay.accounting.record import Record, Row
from relay.accounting.totals import TOKENS, increments
from relay.core import reasons
from relay.core.verdict import ANSWERED, UNVERIFIED, Cut, Failure, Outcome

_VERDICT_LABELS = ("dialect", "route", "upstream", "outcome", "reason")
_KNOWN_REASONS = reasons.USUAL | reasons.LIMITS | {UNVERIFIED, "warm_up"}
_FROM_ZERO = (
    *((Outcome.TRUNCATED, cut) for cut in Cut),
    *((Outcome.FAILED, failure) for failure in (Failure.UPSTREAM_ERROR, Failure.UNREACHABLE, Failure.BUG)),
)
_USUAL_ENDING = {"chat": "stop", "completions": "stop", "responses": "completed", "messages": "end_turn"}
_OVERLOADED = ("too_many_open_requests", "too_many_held_bytes")
_RECOVERIES = ("retry", "failover", "continuation")
_SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600, 1800)

# name: (help, labels)
_COUNTERS = {
    "requests": ("Requests, by the verdict that the client got.", _VERDICT_LABELS),
    "attempts": ("Attempts, by the verdict on the upstream's answer.", _VERDICT_LABELS),
    "recoveries": (
        "Requests answered after a lost attempt, by the upstream that lost it.",
        ("route", "upstream", "kind"),
    ),
    "withheld_calls": ("Tool calls that were not released.", ("upstream",)),
    "repaired_calls": ("Broken tool calls removed from requests' histories.", ("route",)),
    "tokens": ("Tokens of all attempts. Input includes cached, and output includes reasoning.", ("upstream", "kind")),
    "cost_usd": ("Cost of all attempts whose price is known.", ("upstream",)),
    "wasted_cost_usd": ("Cost of truncated and failed attempts.", ("upstream",)),
    "config_reloads": ("Reloads of the configuration.", ("result",)),
}

Labels = tuple[str, ...]


class Metrics(Collector):
    """Counters are plain tallies, touched only on the event loop, and become metrics when scraped."""

    def __init__(self, live: Callable[[], Iterable[Metric]]) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._live = live
        self._counts: dict[str, dict[Labels, float]] = {name: defaultdict(float) for name in _COUNTERS}
        self._counts["config_reloads"].update({("applied",): 0, ("refused",): 0})
        self._registry = prometheus.CollectorRegistry()
        self._registry.register(self)
        prometheus.ProcessCollector(registry=self._registry)
        self._histograms = [
            prometheus.Histogram(f"relay_{name}_seconds", text, ["upstream"], buckets=_SECONDS, registry=self._registry)
            for name, text in (
                ("request_duration", "From a request's arrival to its verdict."),
                ("first_output", "From a request's arrival to the first output sent to the client."),
                ("longest_gap", "The longest wait between two frames of an attempt, after its first output."),
            )
        ]
        self._timings: dict[str, list[prometheus.Histogram]] = {}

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
        for kind in TOKENS:
            counts["tokens"][upstream, kind.removesuffix("_tokens")] += 0
        for name in ("withheld_calls", "cost_usd", "wasted_cost_usd"):
            counts[name][upstream,] += 0
        counts["repaired_calls"][route,] += 0
        self._timings_of(upstream)

    def observe(self, record: Record, row: Row) -> None:
        counts, route, upstream = self._counts, row.route or "", row.upstream or ""
        counts["requests"][row.dialect, route, upstream, *_verdict_labels(row.outcome, row.reason)] += 1
        if row.repaired_calls:
            counts["repaired_calls"][route,] += row.repaired_calls
        if not row.attempts:
            return
        for attempt, written in zip(record.attempts, row.attempts, strict=True):
            verdict = _verdict_labels(written["outcome"], written["reason"])
            counts["attempts"][row.dialect, route, attempt.upstream, *verdict] += 1
            if attempt.withheld_calls:
                counts["withheld_calls"][attempt.upstream,] += attempt.withheld_calls
            if attempt.longest_gap is not None:
                self._timings_of(attempt.upstream)[2].observe(attempt.longest_gap)
        for name, what, amount in increments(row):
            if what in TOKENS:
                counts["tokens"][name, what.removesuffix("_tokens")] += amount
            elif what == "cost_usd":
                counts["cost_usd"][name,] += amount
            elif what == "wasted_usd":
                counts["wasted_cost_usd"][name,] += amount
            elif what == "saved":
                counts["recoveries"][route, name, row.attempts[-1]["kind"]] += 1
        duration, first_output, _ = self._timings_of(upstream)
        duration.observe((record.ended or record.started) - record.started)
        if record.first_output is not None:
            first_output.observe(record.first_output - record.started)

    def note_reload(self, *, applied: bool) -> None:
        self._counts["config_reloads"]["applied" if applied else "refused",] += 1

    def render(self) -> bytes:
        return prometheus.generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        for name, (text, labels) in _COUNTERS.items():
            yield family(CounterMetricFamily, name, text, labels, self._counts[name].items())
        yield from self._live()

    def _timings_of(self, upstream: str) -> list[prometheus.Histogram]:
        if upstream not in self._timings:
            self._timings[upstream] = [histogram.labels(upstream) for histogram in self._histograms]
        return self._timings[upstream]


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


def _verdict_labels(outcome: str | None, reason: str | None) -> tuple[str, str]:
    """Only the reason of an answer comes from the provider."""
    return outcome or "", "other" if outcome in ANSWERED and reason not in _KNOWN_REASONS else reason or ""
