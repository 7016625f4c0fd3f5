"""What holds for every stream, however it is split, cut or filled."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relay.core.errors import client_error
from relay.core.verdict import Cut
from relay.wire import jsonx, sse
from tests.kit.processes import QUICK, Relay
from tests.kit.streams import ARGUMENTS, DIALECTS, Read, frames, request, track, whole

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
each_dialect = pytest.mark.parametrize("dialect", DIALECTS)


def sample(dialect):
    return frames(dialect, "Grüße, 世界 \u2028 end", ARGUMENTS)


def told(dialect, tracker, released):
    """What a streaming client gets."""
    if tracker.verdict.answered:
        return released
    witness = DIALECTS[dialect].witness("1", "m")
    witness.note(tracker.holdback.ready)
    return released + witness.ending(
        client_error(tracker.verdict, "1"), tracker.verdict, tracker.failed_terminal, False
    )


@each_dialect
@given(data=st.data())
def test_where_the_reads_fall_changes_nothing(dialect, data):
    stream = sample(dialect)
    for junk in data.draw(st.lists(JUNK, max_size=2)):
        stream.insert(data.draw(st.integers(0, len(stream))), junk)
    body = data.draw(st.sampled_from([b"", sse.BOM])) + b"".join(stream).replace(b"\n", data.draw(NEWLINES))
    body = body[: data.draw(st.just(len(body)) | st.integers(0, len(body)))]
    size = data.draw(st.integers(1, 200))
    at_once, released = track(dialect, body)
    in_pieces, released_in_pieces = track(dialect, *(body[at : at + size] for at in range(0, len(body), size)))
    assert (in_pieces.verdict, released_in_pieces) == (at_once.verdict, released)


@each_dialect
@pytest.mark.parametrize("end", [Cut.EOF, Cut.RESET, Cut.STALL])
def test_cut_at_any_byte_there_is_one_terminal_and_no_early_success(dialect, end):
    stream = sample(dialect)
    body = b"".join(stream)
    marks = (b'"finish_reason":"', b'"stop_reason":"', b"response.completed")
    finish = next(at for at, frame in enumerate(stream) if any(mark in frame for mark in marks))
    finished_at = len(b"".join(stream[: finish + 1])) - 2
    for length in range(len(body) + 1):
        tracker, released = track(dialect, body[:length], end=end)
        seen = Read.of(told(dialect, tracker, released))
        assert seen.terminals == (["finished"] if length >= finished_at else ["error"]), length
        assert tracker.verdict.answered or (body.startswith(released) and not seen.arguments), length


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
@settings(max_examples=300)
@given(data=st.data())
def test_any_json_value_in_any_field_of_a_frame_ends_in_a_verdict(dialect, data):
    events = Read.of(b"".join(sample(dialect))).events
    events[2:2] = data.draw(st.lists(st.sampled_from(optional_fields(dialect)), max_size=2))
    events = json.loads(json.dumps(events))
    spoil(data, events)
    tracker, released = track(dialect, *(b"data: %b\n\n" % json.dumps(event).encode() for event in events))
    assert told(dialect, tracker, released)
    tracker.reader.usage(1)
    if tracker.verdict.answered:
        assert json.loads(jsonx.dumps(DIALECTS[dialect].fold(tracker.holdback.ready))) is not None
    if splice := DIALECTS[dialect].splice(request(dialect)):
        splice.follow(tracker.holdback.ready)
        assert isinstance(splice.text, str)


@each_dialect
@settings(max_examples=200)
@given(data=st.data())
def test_any_json_value_in_any_field_of_a_document_ends_in_a_verdict(dialect, data):
    document = whole(dialect, "hi", ARGUMENTS)
    spoil(data, document)
    tracker, _ = track(dialect, json.dumps(document).encode())
    assert tracker.verdict.answered == (tracker.document is not None)
    if tracker.document:
        assert DIALECTS[dialect].unfold(jsonx.loads_exact(tracker.document))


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
@settings(max_examples=150)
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
    response = rewriting.http.post(f"/v1{DIALECTS[dialect].path}", content=json.dumps(body), headers=script.headers)
    assert rewriting.row(response)["reason"] == "adapter_eof"
    assert script.asked[0].json["model"] == "other"


@given(VALUES)
def test_rewriting_json_keeps_every_value(value):
    text = json.dumps(value)
    assert json.dumps(json.loads(jsonx.dumps(jsonx.loads_exact(text)))) == text


def test_rewriting_json_keeps_numbers_as_they_were_spelled():
    text = b'{"b":1.10,"a":[1e400,-0,123456789012345678901234567890,NaN],"s":"\\ud83d"}'
    assert jsonx.dumps(jsonx.loads_exact(text)) == text
