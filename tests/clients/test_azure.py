"""The vendors' Azure clients in front of the relay, and a mock of each of Azure's URL forms behind it."""

import anthropic
import openai
import pytest

from tests.kit.answers import TEXT, frames
from tests.kit.processes import QUICK, Relay
from tests.kit.provider import json_reply

DATED = "api-version=2024-10-21"
OURS, THEIRS = "the-key-that-clients-have", "the-key-that-azure-has"
HI = [{"role": "user", "content": "hi"}]

# Each model has an upstream of its own: its host, and the path of its base_url.
UPSTREAMS = {
    "v1": ("acme.openai.azure.com", "/openai/v1"),
    "dated": ("acme.openai.azure.com", f"?{DATED}"),
    "fixed": ("acme.cognitiveservices.azure.com", f"/openai/deployments/prod?{DATED}"),
    "claude": ("acme.services.ai.azure.com", "/anthropic/v1"),
    "plain": ("api.openai.com", "/v1"),
}


@pytest.fixture(scope="module")
def relay(tmp_path_factory, provider):
    config = {
        "upstreams": {
            name: {"base_url": provider.url + path, "api_key": THEIRS, "headers": {"host": host}}
            for name, (host, path) in UPSTREAMS.items()
        },
        "routes": [{"model": name, "targets": [{"upstream": name}]} for name in UPSTREAMS],
        "clients": {"app": OURS},
        "policy": QUICK,
    }
    with Relay(tmp_path_factory.mktemp("relay"), config) as running:
        yield running


@pytest.fixture(params=["AzureOpenAI", "OpenAI"])
def client(request, relay):
    if request.param == "OpenAI":  # as Azure's documents have it for /openai/v1
        made = openai.OpenAI(base_url=f"{relay.url}/openai/v1/", api_key=OURS, max_retries=0)
    else:
        made = openai.AzureOpenAI(azure_endpoint=relay.url, api_version="2025-03-01-preview", api_key=OURS)
    with made:
        yield made


def received(script):
    (asked,) = script.asked
    keys = {name: asked.headers[name] for name in ("authorization", "api-key", "x-api-key") if name in asked.headers}
    return asked.path, keys


@pytest.mark.parametrize(
    ("model", "path"),
    [
        ("v1", "/openai/v1/chat/completions"),
        ("dated", f"/openai/deployments/dated/chat/completions?{DATED}"),
        ("fixed", f"/openai/deployments/prod/chat/completions?{DATED}"),
        ("plain", "/v1/chat/completions"),
    ],
)
def test_chat(client, provider, model, path):
    script = provider.script(frames("chat"))
    stream = client.chat.completions.create(model=model, messages=HI, stream=True, extra_headers=script.headers)
    assert "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices) == TEXT
    assert received(script) == (
        path,
        {"authorization": f"Bearer {THEIRS}"} if model == "plain" else {"api-key": THEIRS},
    )


@pytest.mark.parametrize(("model", "path"), [("v1", "/openai/v1/responses"), ("dated", f"/openai/responses?{DATED}")])
def test_responses(client, provider, model, path):
    script = provider.script(frames("responses"))
    with client.responses.stream(model=model, input="hi", extra_headers=script.headers) as stream:
        assert stream.get_final_response().output_text == TEXT
    assert received(script) == (path, {"api-key": THEIRS})


@pytest.mark.parametrize(
    ("model", "path"), [("v1", "/openai/v1/embeddings"), ("dated", f"/openai/deployments/dated/embeddings?{DATED}")]
)
def test_embeddings(client, provider, model, path):
    script = provider.script(json_reply({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 1}}))
    assert client.embeddings.create(model=model, input="hi", extra_headers=script.headers).data[0].embedding == [0.5]
    assert received(script) == (path, {"api-key": THEIRS})


def test_a_deployments_embeddings_are_priced_as_their_model(relay, provider):
    answer = {
        "data": [{"embedding": [0.5] * 10**4}],
        "model": "text-embedding-3-small",
        "usage": {"prompt_tokens": 10**6},
    }
    headers = {"api-key": OURS, **provider.script(json_reply(answer)).headers}
    row = relay.row(relay.http.post("/v1/embeddings", json={"model": "dated", "input": "hi"}, headers=headers))
    assert row["cost_usd"] == 0.02


def test_transcription(client, provider):
    script = provider.script(json_reply({"text": "hi"}))
    assert client.audio.transcriptions.create(model="dated", file=b"RIFF", extra_headers=script.headers).text == "hi"
    assert received(script) == (f"/openai/deployments/dated/audio/transcriptions?{DATED}", {"api-key": THEIRS})


@pytest.mark.parametrize("body", [{}, {"model": "gpt-4o"}])
def test_the_deployment_in_the_path_is_the_model(relay, provider, body):
    script = provider.script(frames("chat"))
    answer = relay.http.post(
        f"/openai/deployments/v1/chat/completions?{DATED}",
        json={"messages": HI, "stream": True, **body},
        headers={"api-key": OURS, **script.headers},
    )
    assert answer.status_code == 200
    assert (script.asked[0].path, script.asked[0].json["model"]) == ("/openai/v1/chat/completions", "v1")


@pytest.mark.parametrize("suffix", ["", "/anthropic"])
def test_anthropics_foundry_client(relay, provider, suffix):
    script = provider.script(frames("messages"))
    with (
        anthropic.AnthropicFoundry(base_url=relay.url + suffix, api_key=OURS, max_retries=0) as client,
        client.messages.stream(model="claude", messages=HI, max_tokens=99, extra_headers=script.headers) as stream,
    ):
        assert stream.get_final_text() == TEXT
    assert received(script) == ("/anthropic/v1/messages", {"x-api-key": THEIRS})
