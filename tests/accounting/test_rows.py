"""Usage and cost in the row of a running relay."""

import pytest

from tests.kit.processes import QUICK, Relay, eventually
from tests.kit.provider import Reply, http_error, json_reply
from tests.kit.streams import TEXT, ask, chunk, frames, until

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.fixture(scope="module")
def relay(tmp_path_factory, provider):
    config = {
        "upstreams": {"a": provider.upstream()},
        "policy": {**QUICK, "max_continuations": 0},
        "prices": {"m": {"input": 10**6, "output": 0}},
    }
    with Relay(tmp_path_factory.mktemp("relay"), config) as running:
        yield running


def test_the_row_bills_lost_attempts_and_carries_the_trace(relay, provider):
    won = Reply(frames("messages"), headers={"request-id": "req_7"})
    script = provider.script(http_error(500), frames("messages")[:1], won)
    traceparent = f"00-{TRACE}-00f067aa0ba902b7-01"
    row = relay.row(ask(relay, "messages", script, {"traceparent": traceparent}, prompt="PRIVATE"))
    assert [attempt["cost_usd"] for attempt in row["attempts"]] == [None, 12, 12]
    assert (row["cost_usd"], row["usage"]["input_tokens"], row["attempts"][2]["provider_request_id"]) == (
        24,
        12,
        "req_7",
    )
    assert (row["trace_id"], script.asked[0].headers["traceparent"]) == (TRACE, traceparent)
    assert relay.rows(at_least=1, trace_id=TRACE) == [row]
    assert eventually(lambda: [line["trace_id"] for line in relay.log("request") if line["id"] == row["id"]]) == [TRACE]
    assert (
        relay.metric("relay_wasted_cost_usd_total") == 12 and relay.metric("relay_recoveries_total", kind="retry") == 1
    )
    assert not any(text in str(row) + relay.log_file.read_text() for text in ("PRIVATE", TEXT[:12]))


def test_no_label_is_chosen_by_a_client_or_a_provider(relay, provider):
    row = relay.row(ask(relay, "chat", provider.script([chunk({"content": "hi"}, "ODD")]), model="STRANGE"))
    metrics = relay.http.get("/metrics").text
    assert (row["reason"], row["cost_usd"]) == ("ODD", None) and "ODD" not in metrics and "STRANGE" not in metrics
    assert 'reason="upstream_reset",route="*",upstream="a"} 0.0' in metrics


def test_a_cut_answer_is_estimated(relay, provider):
    usage = relay.row(ask(relay, "responses", provider.script(until(frames("responses"), "below")), model="x"))["usage"]
    assert usage["estimated"] and usage["output_tokens"] == 13


def test_a_picture_without_a_price_counts_as_unpriced(relay, provider):
    script = provider.script(json_reply({"data": [{"url": "a.png"}]}))
    row = relay.row(relay.http.post("/v1/images/generations", json={"model": "painter"}, headers=script.headers))
    assert (row["cost_usd"], row["unpriced"]) == (None, 1)
