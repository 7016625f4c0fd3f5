"""What holds for every stream, however it is split, cut or filled."""

import itertools
import json
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relay.wire import jsonx
from tests.kit.processes import QUICK, Relay
from tests.kit.reading import assert_one_answer
from tests.kit.strategies import ANSWERS, pieces_of
from tests.kit.streams import (
    ARGUMENTS,
    DIALECTS,
    DONE,
    WITH_TOOLS,
    Read,
    frame,
    frames,
    path,
    request,
    stream_of,
    track,
    whole,
)

NEWLINES = st.sampled_from([b"\n", b"\r\n", b"\r"])
JUNK = st.sampled_from(
    [b": ping\n\n", b"\n", b"data: null\n\n", b"data: {\n\n", b'{"error":\n"no"}\n', b"data: [DONE]\n\n"]
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=4)
    | st.sampled_from(["\ud800", "error"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "index", "id", "x"]), inner),
    max_leaves=4,
)
TELLING_FIELDS = [
    *("error", "object", "type", "usage", "x_groq", "detail", "success", "base_resp", "choices", "id", "model"),
    *("index", "output_index", "content_index", "item_id", "sequence_number", "finish_reason", "native_finish_reason"),
    *("delta", "text", "content", "reasoning", "refusal", "tool_calls", "logprobs", "citations", "thinking"),
]
TELLING_VALUES = VALUES | st.sampled_from(["stop", 1, 2, {"message": "No."}, {"status_code": 1}, {"input_tokens": 7}])
each_dialect = pytest.mark.parametrize("dialect", DIALECTS)


def sample(dialect):
    return frames(dialect, "Grüße, 世界 \u2028 end", ARGUMENTS)


def assert_one_ending(dialect, tracked):
    """The dialect's own last frame if the answer stands; else one error, and nothing that a client would act on."""
    events = [event for event in Read.of(tracked.received).events if isinstance(event, dict)]
    last = ("response.completed", "response.incomplete", "message_stop")
    failures = (None, "error", "response.failed")  # an event of any other type may have an `error` of its own
    endings = [
        each for each in events if each.get("type") in last or (each.get("type") in failures and each.get("error"))
    ]
    if not tracked.verdict.answered:
        assert endings == [events[-1]] and isinstance(events[-1]["error"]["message"], str)
        assert b"[DONE]" not in tracked.received
    elif dialect in ("chat", "completions"):
        assert not endings and tracked.received.endswith(b"data: [DONE]\n\n")
    else:
        assert endings == [events[-1]] and not events[-1].get("error")


@each_dialect
@settings(max_examples=50)
@given(data=st.data())
def test_where_the_reads_fall_changes_nothing(dialect, data):
    stream = sample(dialect)
    for junk in data.draw(st.lists(JUNK, max_size=2)):
        stream.insert(data.draw(st.integers(0, len(stream))), junk)
    body = data.draw(st.sampled_from([b"", b"\xef\xbb\xbf"])) + b"".join(stream).replace(b"\n", data.draw(NEWLINES))
    body = body[: data.draw(st.just(len(body)) | st.integers(0, len(body)))]
    size = data.draw(st.integers(1, 200))
    assert track(dialect, *(body[at : at + size] for at in range(0, len(body), size))) == track(dialect, body)


@each_dialect
@pytest.mark.parametrize("end", ["eof", "reset", "stall"])
def test_cut_at_any_byte_there_is_one_terminal_and_no_early_success(dialect, end):
    stream = sample(dialect)
    body = b"".join(stream)
    marks = (b'"finish_reason":"', b'"stop_reason":"', b"response.completed")
    finish = next(at for at, frame in enumerate(stream) if any(mark in frame for mark in marks))
    finished_at = len(b"".join(stream[: finish + 1])) - 2
    edges = {at + step for at in itertools.accumulate(map(len, stream)) for step in range(-3, 8)}
    for length in filter(lambda at: at in edges or at % 7 == 0, range(len(body) + 1)):
        tracked = track(dialect, body[:length], end=end)
        seen = Read.of(tracked.received)
        assert seen.terminals == (["finished"] if length >= finished_at else ["error"]), length
        assert tracked.verdict.answered or (body.startswith(tracked.released) and not seen.arguments), length


@pytest.mark.parametrize("dialect", WITH_TOOLS)
@settings(max_examples=40)
@given(answer=ANSWERS, size=st.integers(1, 20))
def test_both_forms_of_an_answer_hold_the_same_text_calls_and_usage(dialect, answer, size):
    document = answer.whole(dialect)
    body, stream = json.dumps(document).encode(), stream_of(dialect, document, pieces_of(size))
    folded, unfolded = track(dialect, *stream, streams=False), track(dialect, body)
    tokens = Read.of(b"".join(stream)).tokens
    for seen in (Read.of_document(dialect, json.loads(folded.released)), Read.of(unfolded.received)):
        assert (seen.content, seen.tokens, seen.terminals) == (answer.content, tokens, ["finished"])
    assert (folded.result, folded.usage) == (unfolded.result, unfolded.usage)
    assert (folded.usage.input_tokens, folded.usage.output_tokens) == tokens
    assert_one_answer(dialect, unfolded.received)


@pytest.mark.parametrize(("dialect", "client"), list(itertools.product(WITH_TOOLS, repeat=2)))
@settings(max_examples=50)
@given(data=st.data())
def test_the_quick_path_for_tokens_equals_the_full_one(dialect, client, data):
    """One token's frame has a field that might matter, or is out of place."""
    events = Read.of(b"".join(frames(dialect, "a b c d e f", ARGUMENTS, thought="g h i", tag="1"))).events
    token = next(event for event in events if Read([event]).text == " d")
    holders = [token, *(holder[key] for holder, key in places(token) if isinstance(holder[key], dict))]
    data.draw(st.sampled_from(holders))[data.draw(st.sampled_from(TELLING_FIELDS))] = data.draw(TELLING_VALUES)
    events.insert(data.draw(st.integers(0, len(events))), token)
    stream = [*map(frame, events), *[DONE] * (dialect == "chat")][: data.draw(st.just(99) | st.integers(1, 30))]
    for streams in (True, False):
        play = partial(track, dialect, *stream, client_dialect=client, streams=streams)
        quick, full = play(), play(quick=False)
        if streams and client != dialect:  # a run of text that was held is written as one delta
            quick.released, full.released = (Read.of(each.released).content for each in (quick, full))
            quick.ending, full.ending = (Read.of(each.ending).terminals for each in (quick, full))
        assert quick == full


@pytest.mark.parametrize("dialect", WITH_TOOLS)
def test_a_token_with_bytes_that_are_no_text_is_a_cut_whichever_field_has_them(dialect):
    stream = [each.replace(b'" d"', b'" d", "note": "\xf1"') for each in frames(dialect, "a b c d e f")]
    assert track(dialect, *stream).result == ("truncated", "malformed_frame")


def places(value):
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        yield value, key
        yield from places(member)


def spoil(data, value):
    for _ in range(data.draw(st.integers(1, 3))):
        container, key = data.draw(st.sampled_from(list(places(value))))
        container[key] = data.draw(VALUES)


def optional_fields(dialect):
    """Events with the fields that a plain answer leaves out."""
    if dialect == "messages":
        block = {"type": "thinking", "thinking": "a", "signature": "s", "citations": [{}]}
        return [
            {"type": "content_block_start", "index": 5, "content_block": block},
            {"type": "content_block_delta", "index": 5, "delta": {"type": "citations_delta", "citation": {}}},
        ]
    if dialect == "responses":
        item = {"type": "shell_call", "id": "s", "environment": {"type": "local"}, "execution": "client"}
        return [
            {"type": "response.output_item.done", "output_index": 7, "item": item},
            {"type": "error", "error": {"code": "x", "status": 500, "message": "m"}},
            {"type": "response.failed", "response": {"error": {"code": "x"}, "output": [item]}},
        ]
    delta = {
        "audio": {"data": "a", "expires_at": 0},
        "reasoning_details": [{"type": "reasoning.text", "text": "a", "index": 0}],
        "function_call": {"name": "f", "arguments": "{}"},
        "content": [{"type": "text", "text": "a"}],
        "executed_tools": [{"index": 0}],
    }
    choice = {"delta": delta, "native_finish_reason": "length", "logprobs": {"content": [{}]}}
    return [{"choices": [choice], "x_groq": {"usage": {"prompt_tokens": 1}}}]


@each_dialect
@settings(max_examples=120)
@given(data=st.data())
def test_any_json_value_in_any_field_of_a_frame_ends_in_a_verdict(dialect, data):
    events = Read.of(b"".join(sample(dialect))).events
    events[2:2] = data.draw(st.lists(st.sampled_from(optional_fields(dialect)), max_size=2))
    events = json.loads(json.dumps(events))
    spoil(data, events)
    stream = [b"data: %b\n\n" % json.dumps(event).encode() for event in events]
    streamed, folded = track(dialect, *stream), track(dialect, *stream, streams=False)
    assert_one_ending(dialect, streamed)
    assert (folded.result, folded.usage) == (streamed.result, streamed.usage)
    assert isinstance(json.loads(folded.released), dict) if folded.verdict.answered else folded.released == b""


@each_dialect
@settings(max_examples=120)
@given(data=st.data())
def test_any_json_value_in_any_field_of_a_document_ends_in_a_verdict(dialect, data):
    document = whole(dialect, "hi", ARGUMENTS)
    spoil(data, document)
    body = json.dumps(document).encode()
    plain, unfolded = track(dialect, body, streams=False), track(dialect, body)
    assert_one_ending(dialect, unfolded)
    assert bool(plain.released) == plain.verdict.answered
    assert plain.verdict.outcome != "completed" or plain.released == body


@pytest.fixture(scope="module")
def rewriting(tmp_path_factory, provider):
    """A relay that changes every request, and then continues its answer."""
    config = {
        "upstreams": {"a": provider.upstream(include_usage=True, stream_only=True)},
        "routes": [{"model": "*", "targets": [{"upstream": "a", "model": "other"}]}],
        "policy": {**QUICK, "max_continuations": 1, "max_attempts": 1},
    }
    with Relay(tmp_path_factory.mktemp("relay"), config) as relay:
        yield relay


@each_dialect
@settings(max_examples=40)
@given(data=st.data())
def test_any_json_value_in_any_field_of_a_request_is_forwarded(rewriting, provider, dialect, data):
    call = {"id": "1", "call_id": "1", "type": "function_call", "arguments": "{", "function": {"arguments": "{"}}
    history = [
        {"role": "assistant", "tool_calls": [call], "function_call": {"name": "f", "arguments": "{"}},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "input": "{"}]},
        call,
        {"role": "tool", "tool_call_id": "1", "type": "function_call_output", "call_id": "1"},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1"}, {"type": "text"}]},
    ]
    options = {"n": 1, "tools": [{"type": "function"}], "stream_options": {}, "thinking": {"budget_tokens": 1}}
    body = json.loads(json.dumps(request(dialect, messages=history, input=history, max_tokens=99, **options)))
    spoil(data, body)
    script = provider.script(frames(dialect)[:6])
    response = rewriting.http.post(path(dialect), content=json.dumps(body), headers=script.headers)
    assert rewriting.row(response)["reason"] == "adapter_eof"
    assert script.asked[0].json["model"] == "other"


@given(VALUES)
def test_rewriting_json_keeps_every_value(value):
    text = json.dumps(value)
    assert json.dumps(json.loads(jsonx.dumps(jsonx.loads_exact(text)))) == text


def test_rewriting_json_keeps_numbers_as_they_were_spelled():
    text = b'{"b":1.10,"a":[1e400,-0,123456789012345678901234567890,NaN],"s":"\\ud83d"}'
    assert jsonx.dumps(jsonx.loads_exact(text)) == text
