"""`relay check --probe` against providers with different habits."""

import json
import socket

import pytest
import yaml
from typer.testing import CliRunner

from relay.cli import app
from tests.kit.answers import DONE, frames
from tests.kit.provider import Reply, http_error, json_reply
from tests.kit.streams import chunk

KEY = "Zk3vQ9wLm2Xc8RtY5bNa"
FRESH = "The quick brown fox jumps over the lazy dog."


def dialect_of(asked):
    return next(name for name in ("chat", "responses", "messages") if name in asked.path)


def healthy(asked):
    if asked.method == "GET":
        return json_reply({"data": [{"id": name} for name in ("text-embedding-mini", "gemini-big", "m-mini")]})
    return frames(dialect_of(asked), FRESH)


@pytest.fixture
def probe(provider, tmp_path):
    def run(reply, *flags, routes=({"model": "m", "targets": [{"upstream": "a"}]},), host=None, **settings):
        script = provider.script(reply)
        headers = script.headers | ({"host": host} if host else {})
        config = {"upstreams": {"a": provider.upstream(headers=headers, **settings)}, "routes": list(routes)}
        (tmp_path / "relay.yaml").write_text(json.dumps(config))
        result = CliRunner().invoke(app, ["check", str(tmp_path / "relay.yaml"), "--probe", *flags])
        assert isinstance(result.exception, SystemExit | None), result.exception
        to_add = yaml.safe_load(result.output.partition("Settings to add:")[2])
        result.asked, result.to_add = script.asked, to_add and to_add["upstreams"]["a"]
        return result

    return run


def test_a_healthy_provider_needs_nothing_and_a_fresh_answer_is_no_prefill(probe):
    result = probe(healthy, api_key=KEY)
    assert (result.exit_code, result.to_add) == (0, None)
    assert result.output.count("streams to a proper end; reports usage") == 3 and "no style works" in result.output
    assert result.asked[0].headers["authorization"] == f"Bearer {KEY}" and result.asked[0].json["max_tokens"] == 16


def test_it_prints_the_settings_that_make_an_odd_provider_work(probe):
    def odd(asked):
        if "chat" not in asked.path:
            return http_error(404)
        if "stream_options" in asked.json:
            return http_error(422, message="stream_options: extra inputs are not permitted")
        return [chunk({"content": " lazy dog." if asked.json["messages"][-1].get("prefix") else FRESH}), DONE]

    first = probe(odd)
    assert first.to_add == {"trust_done": True, "include_usage": False, "speaks": ["chat"], "prefill": "prefix"}
    second = probe(odd, **first.to_add)
    assert (first.exit_code, second.exit_code, second.to_add) == (1, 0, None)
    assert "tokens are estimated" in second.output


@pytest.mark.parametrize(
    ("reply", "settings", "words"),
    [
        (http_error(401), {}, "Set api_key"),
        (http_error(404, message="The model `m` does not exist"), {}, "model      refused: The model `m`"),
        (http_error(404, message="Not Found"), {}, "no API answers there"),
        (http_error(429, message="Slow down"), {}, "HTTP 429: Slow down"),
        (Reply(status=307, headers={"location": "/elsewhere"}), {}, "HTTP 307"),
        (lambda asked: frames(dialect_of(asked))[:3], {}, "adapter_eof"),
        (lambda asked: Reply(frames(dialect_of(asked))[:3], "drop"), {}, "upstream_reset"),
        (healthy, {"prefill": "trailing"}, "did not go on from it"),
    ],
)
def test_a_fault_is_named(probe, reply, settings, words):
    result = probe(reply, **settings)
    assert result.exit_code == 1 and words in result.output


def test_an_unreachable_target(probe):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = probe(healthy, base_url=f"http://127.0.0.1:{unused.getsockname()[1]}/v1")
    assert result.exit_code == 1 and "reachable  no" in result.output


def test_a_providers_words_show_no_key_and_cannot_steer_the_terminal(probe):
    result = probe(http_error(401, message=f"Bad key {KEY}\x1b]0;title\x07\nok"), api_key=KEY)
    assert r"refused: Bad key [REDACTED]\x1b]0;title\x07\nok" in result.output and len(result.asked) == 1


def test_a_forwarded_key_is_no_fault(probe):
    assert probe(http_error(401), forward_auth=True).exit_code == 0


def test_without_a_name_it_takes_a_cheap_listed_model(probe):
    assert probe(healthy, routes=()).asked[1].json["model"] == "m-mini"
    assert probe(healthy, "--model", "mine", routes=()).asked[0].json["model"] == "mine"


def test_a_known_host_is_asked_as_the_relay_would_ask_it(probe, provider):
    def azure(asked):
        return http_error(400, message="Use max_completion_tokens") if "max_tokens" in asked.json else healthy(asked)

    url = f"{provider.url}/openai?api-version=2024-10-21"
    result = probe(azure, base_url=url, api_key=KEY, host="acme.openai.azure.com")
    last = result.asked[-1]
    assert (result.exit_code, len(result.asked)) == (0, 3)
    assert last.path == "/openai/deployments/m/chat/completions?api-version=2024-10-21"
    assert (last.headers["host"], last.headers.get("api-key")) == ("acme.openai.azure.com", KEY)
