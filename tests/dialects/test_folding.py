"""A stream and a JSON answer are two forms of one thing."""

import json

import pytest

from tests.kit.answers import transcript, transcript_document
from tests.kit.processes import QUICK, Relay
from tests.kit.provider import json_reply
from tests.kit.streams import DIALECTS, TEXT, Read, ask, chunk, frame, frames, stream_of, track, whole


def folded(dialect, stream):
    return json.loads(track(dialect, *stream, streams=False).released)


def test_a_terminal_with_empty_output_is_filled_from_the_items():
    document = transcript_document("responses/reasoning-and-call")
    stream = transcript("responses/reasoning-and-call")
    stream[-1] = frame({"type": "response.completed", "response": {**document, "output": []}})
    assert folded("responses", stream) == document


def test_typed_parts_and_plain_text_fold_into_one_list():
    thinking = [
        chunk({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]}) for text in "ab"
    ]
    message = folded("chat", [*thinking, chunk({"content": "c"}), chunk({"content": "d"}, "stop")])["choices"][0][
        "message"
    ]
    assert message["content"] == [
        {"type": "thinking", "thinking": [{"type": "text", "text": "ab"}]},
        {"type": "text", "text": "cd"},
    ]


@pytest.fixture(scope="module")
def relay(tmp_path_factory, provider):
    config = {"upstreams": {"a": provider.upstream(stream_only=True, include_usage=True)}, "policy": QUICK}
    with Relay(tmp_path_factory.mktemp("relay"), config) as running:
        yield running


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_stream_only_upstream_is_asked_for_a_stream_and_its_cut_is_retried(relay, provider, dialect):
    document = whole(dialect)
    stream = stream_of(dialect, document)
    script = provider.script(stream[:8], stream)
    response = ask(relay, dialect, script, stream=False)
    assert (response.json(), response.headers["content-type"]) == (document, "application/json")
    assert [asked.json["stream"] for asked in script.asked] == [True, True]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_json_answer_to_a_streamed_request_is_unfolded(relay, provider, dialect):
    seen = Read.of(ask(relay, dialect, provider.script(json_reply(whole(dialect)))).content)
    assert (seen.text, seen.terminals) == (TEXT, ["finished"])


def test_usage_that_only_the_relay_asked_for_is_hidden(relay, provider):
    stream = frames("chat")
    script = provider.script(stream)
    response = ask(relay, "chat", script)
    assert script.asked[0].json["stream_options"] == {"include_usage": True}
    assert response.content == b"".join([*stream[:-2], stream[-1]])
    assert relay.row(response)["usage"]["estimated"] is False
    assert ask(relay, "chat", script, stream_options={"include_usage": True}).content == b"".join(stream)
