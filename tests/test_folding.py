"""A stream and a JSON answer are two forms of one thing."""

import json

import pytest

from relay.faults.answers import in_pieces
from relay.wire import jsonx
from tests.kit.processes import QUICK, Relay
from tests.kit.provider import json_reply
from tests.kit.streams import ARGUMENTS, DIALECTS, TEXT, Read, ask, chunk, frame, frames, track, whole

CITATION = {"type": "url_citation", "url": "https://example.com", "start_index": 0, "end_index": 3}


def rich(dialect):
    document = whole(dialect, TEXT, ARGUMENTS)
    if dialect == "chat":
        message = document["choices"][0]["message"]
        message |= {"reasoning_content": "Hm.", "annotations": [CITATION], "audio": {"id": "a", "data": "AA"}}
        message["reasoning_details"] = [{"type": "reasoning.text", "text": "Hm.", "signature": "s", "index": 0}]
        document["choices"][0]["logprobs"] = {"content": [{"token": "The", "logprob": -0.25}]}
        refusal = {"role": "assistant", "content": None, "refusal": "No."}
        document["choices"].append({"index": 1, "message": refusal, "logprobs": None, "finish_reason": "stop"})
    elif dialect == "responses":
        document["output"][0]["content"][0]["annotations"] = [CITATION]
        document["output"][0]["content"].append({"type": "refusal", "refusal": "No."})
        summary = [{"type": "summary_text", "text": "Hm, a pump."}]
        reasoning = {"type": "reasoning", "id": "rs", "summary": summary, "encrypted_content": "e"}
        document["output"][:0] = [reasoning, {"type": "web_search_call", "id": "ws", "status": "completed"}]
    elif dialect == "messages":
        document["content"][0]["citations"] = [CITATION]
        document["content"][:0] = [
            {"type": "thinking", "thinking": "Hm, a pump.", "signature": "s"},
            {"type": "redacted_thinking", "data": "e"},
            {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "pump"}},
            {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
        ]
    return document


def folded(dialect, stream):
    return json.loads(jsonx.dumps(DIALECTS[dialect].fold(stream)))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_unfolding_gives_a_healthy_stream_that_folds_back(dialect):
    document = rich(dialect)
    stream = DIALECTS[dialect].unfold(document, split=in_pieces)
    assert track(dialect, *stream, choices=len(document.get("choices", "1")))[1] == b"".join(stream)
    assert folded(dialect, stream) == document


def test_a_terminal_with_empty_output_is_filled_from_the_items():
    document = rich("responses") | {"incomplete_details": None}
    stream = DIALECTS["responses"].unfold(document)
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
    stream = DIALECTS[dialect].unfold(document, split=in_pieces)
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
