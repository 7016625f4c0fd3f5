"""Usage, cost, and the row."""

import time
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers

from relay.accounting.prices import Prices
from relay.config import Config
from relay.model.usage import Usage, prompt_tokens
from tests.kit.processes import QUICK, Relay, eventually
from tests.kit.provider import Reply, http_error
from tests.kit.streams import TEXT, ask, chunk, frame, frames, track, until

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.mark.parametrize(
    ("dialect", "events", "usage"),
    [
        (
            "chat",
            [
                {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 1}},
                {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5, "prompt_cache_hit_tokens": 4}},
            ],
            Usage(10, 4, 5),
        ),
        ("chat", [{"choices": [], "x_groq": {"usage": {"prompt_tokens": 3, "completion_tokens": 2}}}], Usage(3, 0, 2)),
        (
            "responses",
            [
                {
                    "type": "response.completed",
                    "response": {
                        "usage": {
                            "input_tokens": 9,
                            "output_tokens": 7,
                            "output_tokens_details": {"reasoning_tokens": 6},
                        }
                    },
                }
            ],
            Usage(9, 0, 7, 6),
        ),
        (
            "messages",
            [
                {
                    "type": "message_start",
                    "message": {
                        "usage": {"input_tokens": 2, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 8}
                    },
                },
                {"type": "message_delta", "usage": {"output_tokens": 3}},
                {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 5}},
            ],
            Usage(40, 30, 5, 0, 8),
        ),
        ("chat", [{"choices": [{"delta": {"content": "x" * 40}}]}], Usage(99, 0, 10, estimated=True)),
    ],
)
def test_usage_is_read_or_estimated(dialect, events, usage):
    assert track(dialect, *map(frame, events))[0].reader.usage(99) == usage


def test_an_image_is_not_estimated_by_its_size():
    assert prompt_tokens(b'{"url": "data:image/png;base64,%b"}' % (b"QUJD" * 10**6)) < 3000
    assert prompt_tokens(b"some words " * 10**5) == 275_000


def prices_for(base_url, **settings):
    return Prices(Config.model_validate({"upstreams": {"a": {"base_url": base_url}}, **settings}))


@pytest.mark.parametrize(
    ("provider_id", "base_url"),
    [
        ("openai", "https://api.openai.com/v1"),
        ("anthropic", "https://api.anthropic.com/v1"),
        ("deepseek", "https://api.deepseek.com"),
    ],
)
@pytest.mark.parametrize("read", [1000, 900_000])
def test_cost_agrees_with_the_price_librarys_own_arithmetic(provider_id, base_url, read):
    prices, now, compared = prices_for(base_url), time.time(), 0
    theirs = genai_prices.Usage(input_tokens=read, cache_read_tokens=300, cache_write_tokens=200, output_tokens=50)
    for model in next(each for each in providers if each.id == provider_id).models:
        if (cost := prices.cost("a", model.id, Usage(read, 300, 50, 0, 200), now)) is not None:
            at = datetime.fromtimestamp(now, UTC)
            expected = genai_prices.calc_price(theirs, model.id, provider_id=provider_id, genai_request_timestamp=at)
            assert cost == pytest.approx(float(expected.total_price)), model.id
            compared += 1
    assert compared


def test_configured_prices_win_and_an_unknown_price_is_none():
    prices = prices_for("https://api.openai.com/v1", prices={"gpt-4*": {"input": 2, "output": 10, "cached": 0}})
    usage = Usage(10**6, 500_000, 10**6)
    assert (prices.cost("a", "gpt-4o", usage, 0), prices.cost("a", "nobody-knows", usage, 0)) == (11, None)


@pytest.fixture(scope="module")
def relay(tmp_path_factory, provider):
    config = {"upstreams": {"a": provider.upstream()}, "policy": QUICK, "prices": {"m": {"input": 10**6, "output": 0}}}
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
