"""List prices are checked against the arithmetic of genai-prices, which the relay does not use."""

import subprocess
import sys
import time
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers
from hypothesis import given, settings
from hypothesis import strategies as st

from relay.accounting.prices import Prices
from relay.accounting.record import AttemptRecord
from relay.config import Config
from relay.dialects.usage import read_usage
from relay.model.usage import Usage

NOW = time.time()
HOSTS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com/v1",
    "azure": "https://acme.openai.azure.com",
    "deepseek": "https://api.deepseek.com",
    "google": "https://generativelanguage.googleapis.com/v1beta/openai",
    "together": "https://api.together.ai/v1",
    "cerebras": "https://api.cerebras.ai/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "local": "http://10.0.0.5:8000/v1",
    "gateway": "https://llm.example.com/v1",
}
TOKENS = {"input_tokens": 10_000, "output_tokens": 1000}
CHAT = {"prompt_tokens": 10_000, "completion_tokens": 1000}
SONNET, OPUS = "claude-sonnet-5", "claude-opus-5"


def prices_with(**settings):
    upstreams = {name: {"base_url": url} for name, url in HOSTS.items()}
    return Prices(Config.model_validate({"upstreams": upstreams, **settings}))


PRICES = prices_with()


def cost(upstream, asked, report, prices=PRICES, counted=None, **fields):
    stated = {"usage": report, **fields}
    attempt = AttemptRecord(upstream, asked, "first", 0, usage=counted or read_usage(report), stated=stated)
    return prices.cost(attempt, NOW)


def listed(provider, model, context=None, **units):
    at = datetime.fromtimestamp(NOW, UTC)
    usage = genai_prices.Usage(**units)
    found = genai_prices.calc_price(
        usage, model, provider_id=provider, genai_request_timestamp=at, price_context=context
    )
    assert found.total_price
    return float(found.total_price)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "deepseek", "google", "together", "cerebras"])
@pytest.mark.parametrize(("read", "tier"), [(1000, "flex"), (900_000, "default"), (5000, "priority")])
def test_every_listed_model(provider, read, tier):
    details = {"cached_tokens": 300, "cache_write_tokens": 200}
    report = {"prompt_tokens": read, "completion_tokens": 50, "prompt_tokens_details": details}
    units = {"input_tokens": read, "cache_read_tokens": 300, "cache_write_tokens": 200, "output_tokens": 50}
    models = next(each for each in providers if each.id == provider).models
    costs = {model.id: dollars for model in models if (dollars := cost(provider, model.id, report, service_tier=tier))}
    assert len(costs) > len(models) / 2
    assert costs == pytest.approx({model: listed(provider, model, {"service_tier": tier}, **units) for model in costs})


@pytest.mark.parametrize(
    ("provider", "model", "report", "units"),
    [
        (
            "openai",
            "gpt-audio",
            {**CHAT, "prompt_tokens_details": {"audio_tokens": 90}, "completion_tokens_details": {"audio_tokens": 9}},
            {**TOKENS, "input_audio_tokens": 90, "output_audio_tokens": 9},
        ),
        (
            "google",
            "gemini-2.5-flash",
            {**CHAT, "prompt_tokens_details": {"audio_tokens": 9000, "cached_tokens": 4000}},
            {**TOKENS, "input_audio_tokens": 9000, "cache_read_tokens": 4000, "cache_audio_read_tokens": 3000},
        ),
        (
            "openai",
            "gpt-image-1.5",
            {**TOKENS, "input_tokens_details": {"image_tokens": 600, "text_tokens": 9400}},
            {**TOKENS, "input_image_tokens": 600, "output_image_tokens": 1000},
        ),
        (
            "openai",
            "gpt-4o-transcribe",
            {**TOKENS, "input_token_details": {"audio_tokens": 9000}},
            {**TOKENS, "input_audio_tokens": 9000},
        ),
        ("openai", "whisper-1", {"type": "duration", "seconds": 90}, {"audio_seconds": 90, "input_audio_seconds": 90}),
        ("openai", "tts-1", {"input_characters": 500}, {"input_characters": 500}),
        ("openai", "text-embedding-3-small", {"prompt_tokens": 80, "total_tokens": 80}, {"input_tokens": 80}),
        (
            "anthropic",
            SONNET,
            {**TOKENS, "cache_creation_input_tokens": 800, "cache_creation": {"ephemeral_1h_input_tokens": 500}},
            {**TOKENS, "input_tokens": 10_800, "cache_write_tokens": 800, "cache_write_1h_tokens": 500},
        ),
        ("anthropic", SONNET, {**TOKENS, "server_tool_use": {"web_search_requests": 5}}, {**TOKENS, "web_searches": 5}),
    ],
)
def test_each_unit_has_its_own_price(provider, model, report, units):
    assert cost(provider, model, report) == pytest.approx(listed(provider, model, **units))


def test_speed_and_searches():
    fast = listed("anthropic", OPUS, {"speed": "fast"}, **TOKENS)
    assert cost("anthropic", OPUS, {**TOKENS, "speed": "fast"}) == pytest.approx(fast)
    searched = cost("openai", "gpt-5", TOKENS, tool_usage={"web_search": {"num_requests": 2}})
    assert searched == pytest.approx(listed("openai", "gpt-5", **TOKENS, web_searches=2))


def test_each_round_is_priced_by_its_own_model():
    other = {"input_tokens": 60_000, "output_tokens": 500}
    sonnet, opus = listed("anthropic", SONNET, **TOKENS), listed("anthropic", OPUS, **other)
    compacted = {**TOKENS, "iterations": [{"type": "compaction", **other}, {"type": "message", **TOKENS}]}
    advised = {**TOKENS, "iterations": [{"type": "advisor_message", "model": OPUS, **other}]}
    hops = [{"type": "message", "model": OPUS, **other}, {"type": "fallback_message", "model": SONNET, **TOKENS}]
    assert cost("anthropic", SONNET, compacted) == pytest.approx(sonnet + listed("anthropic", SONNET, **other))
    assert cost("anthropic", SONNET, advised) == pytest.approx(sonnet + opus)
    assert cost("anthropic", OPUS, {**TOKENS, "iterations": hops}) == pytest.approx(sonnet + opus)


def test_the_answers_model_is_priced_or_else_the_one_asked_for():
    mini = pytest.approx(listed("azure", "gpt-5-mini", **TOKENS))
    assert cost("azure", "gpt-5", CHAT, model="gpt-5-mini-2025-08-07") == mini
    assert cost("azure", "gpt-5-mini", CHAT, model="internal-name") == mini
    assert cost("gateway", "gpt-5-mini", CHAT) == mini


@pytest.mark.parametrize(
    ("stated", "dollars"),
    [
        ({"cost": 0.07, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.06}}, 0.07),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.06}}, 0.07),
        ({"cost": 0, "is_byok": False}, 0),
        ({"cost": {"total_cost": 0.07}}, 0.07),
        ({"cost_in_usd_ticks": 700_000_000}, 0.07),
        ({"cost": 0, "is_byok": True}, None),
        ({"cost_in_usd_ticks": 0}, None),
        ({"cost": 0}, None),
        ({"cost": -1}, None),
        ({"cost": float("inf")}, None),
    ],
)
def test_a_stated_cost_is_believed_where_it_says_something(stated, dollars):
    assert cost("local", "m", {**CHAT, **stated}) == pytest.approx(dollars)


def test_a_cut_answer_costs_more_than_it_had_stated():
    counted = Usage(10_000, 0, 1000, estimated=True)
    dollars = cost("openai", "gpt-5", {"prompt_tokens": 10_000, "cost": 1e-6}, counted=counted)
    assert dollars == pytest.approx(listed("openai", "gpt-5", **TOKENS))


def test_configured_prices_win():
    prices = prices_with(prices={"gpt-4*": {"input": 2, "output": 10, "cached": 0}, "free": {"input": 0, "output": 0}})
    report = {"prompt_tokens": 10**6, "cached_tokens": 500_000, "completion_tokens": 10**6, "cost": 99}
    assert cost("openai", "gpt-4o", report, prices) == cost("azure", "prod", report, prices, model="gpt-4o") == 11
    assert cost("local", "free", report, prices) == 0


def test_an_unknown_cost_is_none():
    assert cost("openai", "nobody-knows", CHAT) is None
    assert cost("local", "gpt-oss-20b", CHAT) is None
    assert cost("openai", "whisper-1", CHAT) is None
    assert cost("openai", "gpt-5", {"images": 2}) is None


def test_the_ceiling_for_budgets():
    assert PRICES.ceiling("openai", "gpt-5", 10_000, 1000) == pytest.approx(listed("openai", "gpt-5", **TOKENS))
    assert PRICES.ceiling("openrouter", "new/model", 10**6, 10**6) == 90
    assert PRICES.ceiling("openai", "whisper-1", 10, 10) == 0
    assert PRICES.ceiling("openai", "nobody-knows", 10, 10) is PRICES.ceiling("local", "gpt-5", 10, 10) is None


FIELDS = """prompt_tokens input_tokens output_tokens total_tokens cost total_cost is_byok cost_details iterations type
prompt_tokens_details output_tokens_details audio_tokens image_tokens cached_tokens cached_tokens_details seconds speed
cache_creation cache_creation_input_tokens server_tool_use cost_in_usd_ticks input_characters service_tier model"""
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["compaction", "fallback_message"])


def objects_of(values):
    return st.dictionaries(st.sampled_from(FIELDS.split()), values)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(objects_of(st.recursive(LEAVES, lambda inner: st.lists(inner) | objects_of(inner), max_leaves=6)))
def test_no_usage_object_breaks_the_arithmetic(report):
    assert 0 <= (cost("openai", "gpt-audio", report) or 0) < float("inf")


def test_the_price_list_is_not_read_at_the_start():
    program = """if True:
        import sys
        from relay.accounting.prices import Prices
        from relay.config import for_upstream
        Prices(for_upstream("https://api.openai.com/v1"))
        print("genai_prices" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
