"""What the relay works out from a base_url."""

import pytest
from pydantic import ValidationError

from relay.config import Upstream
from relay.config.hosts import Host

AZURE = "https://acme.openai.azure.com"
DATED = "api-version=2024-10-21"
CHAT = "/chat/completions"


def host(base_url, **settings):
    return Host(Upstream.model_validate({"base_url": base_url, **settings}))


@pytest.mark.parametrize(
    ("base_url", "asked", "target"),
    [
        ("http://localhost:8000/v1/", f"{CHAT}?a=1&{DATED}", f"/v1{CHAT}?a=1&{DATED}"),
        ("https://api.openai.com/v1", f"{CHAT}?a=1&{DATED}", f"/v1{CHAT}?a=1"),
        ("https://api.deepseek.com", CHAT, CHAT),
        ("https://api.deepseek.com", "/messages?beta=true", "/anthropic/v1/messages?beta=true"),
        ("https://api.deepseek.com/beta", "/messages/count_tokens", "/anthropic/v1/messages/count_tokens"),
        ("https://api.deepseek.com/anthropic/v1", "/messages", "/anthropic/v1/messages"),
        ("https://acme.services.ai.azure.com/anthropic/", "/messages", "/anthropic/v1/messages"),
        ("https://api.moonshot.ai/v1", "/messages", "/anthropic/v1/messages"),
        ("https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "/messages", "/apps/anthropic/v1/messages"),
        (AZURE, CHAT, f"/openai/v1{CHAT}"),
        (f"{AZURE}/openai/v1/", f"{CHAT}?{DATED}", f"/openai/v1{CHAT}"),
        (f"{AZURE}/openai/v1?api-version=preview", "/responses", "/openai/v1/responses?api-version=preview"),
        (f"{AZURE}/?{DATED}", CHAT, f"/openai/deployments/m{CHAT}?{DATED}"),
        (f"{AZURE}/openai?{DATED}", "/responses?api-version=2023-01-01&a=1", f"/openai/responses?{DATED}&a=1"),
        (f"{AZURE}/openai/deployments/prod?{DATED}", "/embeddings", f"/openai/deployments/prod/embeddings?{DATED}"),
        (f"{AZURE}/openai/deployments/prod?{DATED}", "/models", f"/openai/models?{DATED}"),
        (f"{AZURE}/openai/deployments/prod", f"{CHAT}?{DATED}", f"/openai/deployments/prod{CHAT}?{DATED}"),
        (f"{AZURE}/openai/deployments/prod", "/responses", "/openai/responses?api-version=2025-04-01-preview"),
        (f"{AZURE}/openai/deployments/prod{CHAT}?{DATED}", CHAT, f"/openai/deployments/prod{CHAT}?{DATED}"),
        (f"https://apim.example.com/ai/openai?{DATED}", CHAT, f"/ai/openai/deployments/m{CHAT}?{DATED}"),
        ("https://acme.services.ai.azure.com/anthropic/v1", "/messages", "/anthropic/v1/messages"),
        (f"https://acme.services.ai.azure.com/models?{DATED}", CHAT, f"/models{CHAT}?{DATED}"),
    ],
)
def test_where_a_request_goes(base_url, asked, target):
    path, _, query = asked.partition("?")
    assert host(base_url).request_target(path, query, "m") == target


@pytest.mark.parametrize(
    ("model", "segment"),
    [("a/../b?c#d \r\n", "/deployments/a%2F..%2Fb%3Fc%23d%20%0D%0A"), ("\ud800", "/deployments/%3F"), ("..", "")],
)
def test_a_model_name_stays_one_segment_of_the_path(model, segment):
    assert host(f"{AZURE}?{DATED}").request_target(CHAT, "", model) == f"/openai{segment}{CHAT}?{DATED}"


@pytest.mark.parametrize("tail", ["?key=secret", f"?{DATED}&key=secret", "?", "#", "?api-version="])
def test_no_other_query_is_accepted(tail):
    with pytest.raises(ValidationError, match="api-version=VERSION"):
        host(AZURE + tail)


@pytest.mark.parametrize(
    ("base_url", "key", "path", "header"),
    [
        ("https://api.openai.com/v1", "k", CHAT, None),
        (AZURE, "k", CHAT, "api-key"),
        (AZURE, "eyJ0.e30.x", CHAT, None),
        ("https://acme.services.ai.azure.com/anthropic/v1", "k", "/messages", "x-api-key"),
        ("https://api.anthropic.com/v1", "k", "/models", "x-api-key"),
        ("https://api.anthropic.com/v1", "k", CHAT, None),
        ("https://api.anthropic.com/v1", "sk-ant-oat01-x", "/messages", None),
    ],
)
def test_where_the_key_goes(base_url, key, path, header):
    assert host(base_url).key_header(path, key.encode()) == header


def test_a_host_is_known_by_the_name_that_it_is_sent():
    assert host("http://127.0.0.1:1/v1", headers={"Host": "API.mistral.ai:443"}).speaks == ("chat",)
    assert host("https://api.mistral.ai.example.com/v1").speaks == ("chat", "responses", "messages")
    assert host("https://api.moonshot.ai/anthropic/v1").speaks == ("messages",)


def test_settings_win_over_the_table():
    url = "https://api.mistral.ai/v1"
    plain, told = host(url), host(url, speaks=["responses"], include_usage=True, prefill="trailing")
    assert (plain.asks_for_usage, plain.prefill("chat", "mistral-large-latest")) == (False, "prefix")
    assert (told.asks_for_usage, told.prefill("chat", "mistral-large-latest")) == (True, "trailing")
    assert told.speaks == ("responses",)


def test_prefill_is_on_only_for_models_known_to_go_on():
    anthropic = host("https://api.anthropic.com/v1")
    assert anthropic.prefill("messages", "claude-sonnet-4-5-20250929") == "trailing"
    assert not any(anthropic.prefill("messages", model) for model in ("claude-sonnet-4-6", "claude-opus-5", "new"))
    assert anthropic.prefill("chat", "claude-sonnet-4-5") is None


def test_private_hosts():
    private = ("localhost", "[::1]:80", "10.1.2.3", "100.64.0.1", "vllm:8000", "llm.ns.svc.cluster.local", "a.internal")
    assert all(host(f"http://{name}/v1").is_private for name in private)
    assert not any(host(f"http://{name}/v1").is_private for name in ("gateway.example.com", "8.8.8.8"))
