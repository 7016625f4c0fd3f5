"""The edges of the rules: each case here is the only one that notices some small change to them."""

import json

import pytest

from tests.kit.reading import assert_one_answer
from tests.kit.streams import ARGUMENTS, DONE, TEXT, WITH_TOOLS, Read, chunk, edited, frame, frames, track, until, whole

HI, STOP = chunk({"content": "hi"}), chunk(reason="stop")
each_dialect = pytest.mark.parametrize("dialect", WITH_TOOLS)


def usage(written):
    return frame({"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": written}})


@each_dialect
def test_a_last_frame_without_its_blank_line_counts(dialect):
    stream = frames(dialect)
    last = next(at for at, each in enumerate(stream) if Read.of(each).stop)
    assert track(dialect, *stream[:last], stream[last].rstrip()).verdict.outcome == "completed"


@pytest.mark.parametrize("dialect", ["responses", "messages"])
def test_nothing_but_done_follows_the_terminal(dialect):
    stream = frames(dialect)
    late = [stream[-4], frame({"type": "error", "error": {"message": "Too late."}}), stream[-1]]
    tracked = track(dialect, *stream, *late, DONE)
    assert (tracked.verdict.outcome, tracked.received) == ("completed", b"".join([*stream, DONE]))


def test_only_the_latest_reason_is_held_and_an_error_replaces_it():
    words = [chunk({"content": word}, "stop") for word in "abc"]
    tracked = track("chat", *words, usage(3), frame({"error": {"message": "No."}}))
    assert tracked.released == b"".join(words[:2])


@pytest.mark.parametrize("unknown", [frame({"news": 1}), b"data: 7\n\n"])
def test_an_unknown_chat_frame_is_output_and_passes(unknown):
    assert track("chat", unknown, end=None).released == unknown


def test_signed_reasoning_is_output_even_with_no_text():
    stream = frames("messages")
    hidden = {"type": "content_block_start", "index": 0, "content_block": {"type": "redacted_thinking", "data": "x"}}
    assert track("messages", stream[0], frame(hidden), end=None).released == stream[0] + frame(hidden)


def test_a_chunk_with_an_answer_is_no_error_for_having_a_code_and_a_message():
    wrapped = frame({"code": 7, "message": "Fine.", "choices": [{"index": 0, "delta": {"content": "hi"}}]})
    assert track("chat", wrapped, STOP, DONE).received == wrapped + STOP + DONE


def test_only_the_usage_chunk_is_hidden():
    assert track("chat", HI, STOP, usage(1), DONE, hide_usage=True).received == HI + STOP + DONE


def test_a_long_bill_is_no_loss_where_there_is_an_answer():
    details = {"prompt_tokens": 5, "completion_tokens": 900, "completion_tokens_details": {"reasoning_tokens": 9}}
    assert track("chat", HI, STOP, frame({"choices": [], "usage": details}), DONE).verdict.outcome == "completed"


@pytest.mark.parametrize(("written", "outcome"), [(63, "truncated"), (64, "incomplete")])
def test_a_cut_call_is_at_the_cap_from_the_very_token(written, outcome):
    *stream, _, done = frames("chat", "Hi", ARGUMENTS[:9])
    assert track("chat", *stream, usage(written), done, limit=64).verdict.outcome == outcome


def test_done_without_a_reason_is_not_believed_behind_a_free_form_call():
    custom = chunk({"tool_calls": [{"index": 0, "id": "a", "type": "custom", "custom": {"name": "f", "input": "{}"}}]})
    assert track("chat", custom, DONE).verdict.reason == "missing_terminal_event"


def test_at_a_limit_a_json_messages_last_call_may_only_look_whole():
    tracked = track("messages", json.dumps(whole("messages", "Hi", ARGUMENTS, at_limit=True)).encode(), streams=False)
    assert (Read.of_document("messages", json.loads(tracked.released)).calls, tracked.withheld_calls) == ([], 1)


def test_a_code_is_kept_up_to_128_characters():
    assert track("chat", frame({"error": {"code": "c" * 128}})).verdict.code == "c" * 128


def test_a_bare_failed_terminal_is_a_failure_and_takes_the_words_before_it():
    bare = frame({"type": "response.failed", "response": {}})
    assert track("responses", bare).result == ("failed", "upstream_error")
    before = frame({"type": "error", "code": "insufficient_quota", "message": "No credit."})
    assert track("responses", before, bare).verdict.status == 429


@pytest.mark.parametrize("status", ["queued", "in_progress"])
def test_an_unfinished_response_passes_as_json_and_is_no_stream(status):
    body = json.dumps({"id": "resp_1", "status": status, "output": []}).encode()
    plain = track("responses", body, streams=False)
    assert (plain.result, plain.released) == (("completed", "unverified"), body)
    assert track("responses", body).verdict.outcome == "truncated"


def test_text_that_comes_only_when_it_is_done_is_translated_once():
    stream = frames("responses")
    undivided = edited(stream, lambda event: None if event["type"].endswith(".delta") else event)
    for each in (stream, undivided, undivided[:5]):
        assert Read.of(track("responses", *each, client_dialect="chat").received).text == TEXT


def test_a_refusal_in_a_json_response_keeps_its_words():
    document = whole("responses")
    document["output"][0]["content"] = [{"type": "refusal", "refusal": "No."}]
    assert Read.of(track("responses", json.dumps(document).encode(), client_dialect="messages").received).text == "No."


def test_a_legacy_function_call_folds_as_one():
    pieces = [chunk({"function_call": {"name": "f", "arguments": "{"}}), chunk({"function_call": {"arguments": "}"}})]
    folded = json.loads(track("chat", *pieces, chunk(reason="function_call"), DONE, streams=False).released)
    message = folded["choices"][0]["message"]
    assert (message["function_call"], message.get("tool_calls")) == ({"name": "f", "arguments": "{}"}, None)


def test_a_free_form_call_is_unfolded_with_its_input_events():
    document = whole("responses")
    document["output"] = [{"type": "custom_tool_call", "id": "c", "call_id": "c", "name": "f", "input": "+ {"}]
    events = Read.of(track("responses", json.dumps(document).encode()).received).events
    assert [event["input"] for event in events if event["type"] == "response.custom_tool_call_input.done"] == ["+ {"]


@each_dialect
@pytest.mark.parametrize("client", WITH_TOOLS)
def test_a_continuations_own_reasoning_is_dropped_and_its_text_joins(dialect, client):
    rest = frames(dialect, TEXT, ARGUMENTS, thought="Once more.")
    received = track(dialect, *until(frames(dialect), "below"), rest=rest, client_dialect=client).received
    assert Read.of(received).content == (TEXT, "", [("write_file", json.loads(ARGUMENTS))])
    assert_one_answer(client, received)
