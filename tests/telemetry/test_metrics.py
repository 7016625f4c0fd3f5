"""What finished records add to /metrics."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from relay.accounting.record import Record
from relay.core.verdict import Cut, Outcome, Verdict, truncated
from relay.model.usage import Usage
from relay.telemetry.exposition import Merged
from relay.telemetry.metrics import Metrics, gauge

DONE = Verdict(Outcome.COMPLETED, "stop")
OVERTAKEN = Verdict(Outcome.CANCELLED, "overtaken", 499)


def observed(*attempts, verdict=DONE, seconds=1.0, live=()):
    """Each attempt is (upstream, kind, verdict, other fields)."""
    record, metrics = Record("chat", "sse", "/v1/chat/completions"), Metrics(lambda: live)
    for upstream, kind, its_verdict, fields in attempts:
        attempt = record.begin_attempt(upstream, "m", kind)
        for name, value in {"verdict": its_verdict, **fields}.items():
            setattr(attempt, name, value)
    record.route, record.verdict, record.started, record.ended = "r", verdict, 0.0, seconds
    metrics.observe(record, record.to_row())
    return list(metrics.collect())


def series(name, *workers):
    """By the labels' values, in the order of their names."""
    families = text_string_to_metric_families(Merged(workers).text().decode())
    samples = [sample for family in families for sample in family.samples if sample.name == f"relay_{name}"]
    return {" ".join(value for _, value in sorted(each.labels.items())): each.value for each in samples}


@pytest.mark.parametrize(
    ("first", "hedge", "hedges", "recoveries"),
    [
        (truncated(Cut.STALL), DONE, {"won r b": 1}, {"hedge r a": 1}),
        (OVERTAKEN, DONE, {"won r b": 1}, {}),
        (DONE, OVERTAKEN, {"lost r b": 1}, {}),
    ],
)
def test_a_hedge_is_a_recovery_only_if_it_answers_for_one_that_broke(first, hedge, hedges, recoveries):
    metrics = observed(("a", "first", first, {}), ("b", "hedge", hedge, {}))
    assert (series("hedges_total", metrics), series("recoveries_total", metrics)) == (hedges, recoveries)


def test_translated_estimated_and_unpriced_attempts_are_told_apart():
    metrics = observed(
        ("a", "first", truncated(Cut.EOF), {"dialect": "chat", "usage": Usage(10, 0, 2, estimated=True), "cost": 0.5}),
        ("b", "failover", DONE, {"dialect": "messages", "usage": Usage(20, 5, 7)}),
    )
    assert series("translated_attempts_total", metrics) == {"chat messages b": 1}
    assert series("estimated_tokens_total", metrics) == {"a": 12}
    assert series("estimated_cost_usd_total", metrics) == series("wasted_cost_usd_total", metrics) == {"a": 0.5}
    assert series("unpriced_tokens_total", metrics) == {"b": 27}
    tokens = {labels: count for labels, count in series("tokens_total", metrics).items() if count}
    assert tokens == {"input a": 10, "output a": 2, "input b": 20, "cached b": 5, "output b": 7}


def test_a_provider_cannot_choose_a_label():
    odd = Verdict(Outcome.COMPLETED, "whatever it likes")
    metrics = observed(("a", "first", odd, {}), verdict=odd)
    assert series("requests_total", metrics) == series("attempts_total", metrics) == {"chat completed other r a": 1}


def test_histograms_add_up_over_workers_and_each_gauge_by_its_own_rule():
    def worker(seconds, up):
        live = [gauge("ledger_up", "", up), gauge("open_requests", "", 3), gauge("budget_usd", "", 50)]
        return observed(("a", "first", DONE, {}), seconds=seconds, live=live)

    both = worker(1.0, 1), worker(5000.0, 0)
    buckets = series("request_duration_seconds_bucket", *both)
    assert [buckets[f"{bound} a"] for bound in ("0.5", "1.0", "1800.0", "+Inf")] == [0, 1, 1, 2]
    assert series("request_duration_seconds_sum", *both) == {"a": 5001}
    assert [series(name, *both)[""] for name in ("ledger_up", "open_requests", "budget_usd")] == [0, 6, 50]
