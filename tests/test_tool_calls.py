"""A call reaches the client whole and confirmed, or not at all; a broken one leaves the history."""

import json

import pytest

from tests.kit.streams import ARGUMENTS, DIALECTS, DONE, WITH_TOOLS, Read, chunk, frame, frames, track, whole

HALF = ARGUMENTS[:20]


def call(arguments, call_id="a", index=0, name="f"):
    part = {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}
    return chunk({"tool_calls": [{key: value for key, value in part.items() if value is not None}]})


def item_frames(item):
    return [
        frame({"type": f"response.output_item.{step}", "output_index": 0, "item": item}) for step in ("added", "done")
    ]


COMPLETED = frame({"type": "response.completed", "response": {"status": "completed", "output": []}})


@pytest.mark.parametrize(
    "item",
    [
        {"type": "custom_tool_call", "input": "not {json"},
        {"type": "shell_call", "environment": {"type": "local"}},
        {"type": "local_shell_call"},
        {"type": "apply_patch_call"},
        {"type": "computer_call"},
        {"type": "tool_search_call", "execution": "client", "arguments": {}},
    ],
    ids=lambda item: item["type"],
)
def test_every_kind_of_client_call_waits_for_the_terminal_and_must_be_closed(item):
    added, done = item_frames({"id": "1", **item})
    assert track("responses", added, done)[1] == b""
    assert track("responses", added, done, COMPLETED)[1] == added + done + COMPLETED
    assert track("responses", added, COMPLETED)[0].verdict.reason == "incomplete_tool_call"


@pytest.mark.parametrize(
    "item",
    [{"type": "web_search_call"}, {"type": "shell_call", "environment": {"type": "container_reference"}}],
    ids=lambda item: item["type"],
)
def test_a_tool_that_the_provider_runs_flows_at_once(item):
    added, _ = item_frames(item)
    tracker, released = track("responses", added)
    assert released == added and tracker.reader.side_effects


@pytest.mark.parametrize(
    ("calls", "reason"),
    [
        ([call("{}", "a", None), call("{}", "b", None)], "tool_calls"),
        ([call("{}", None, None), call("{}", None, None)], "tool_calls"),
        ([call("{", "a"), call("}", "changes", name=None)], "tool_calls"),
        ([call("{", "a", 0), call("{", "b", 1), call("}", None, 0, None), call("}", None, 1, None)], "tool_calls"),
        ([call(HALF, "a"), call("{}", "b")], "incomplete_tool_call"),
        ([chunk({"function_call": {"name": "f", "arguments": HALF}})], "incomplete_tool_call"),
        ([chunk({"tool_calls": [{"id": "a", "type": "custom", "custom": {"name": "f", "input": "{"}}]})], "tool_calls"),
    ],
)
def test_chat_calls_are_told_apart(calls, reason):
    assert track("chat", *calls, chunk(reason="tool_calls"), DONE)[0].verdict.reason == reason


def test_done_with_no_reason_is_believed_only_behind_a_whole_call():
    assert track("chat", call(ARGUMENTS), DONE)[0].verdict.reason == "unverified"
    for doubtful in ([call("")], [call(HALF)], [call(ARGUMENTS), chunk({"content": "and"})]):
        assert track("chat", *doubtful, DONE)[0].verdict.reason == "missing_terminal_event"


def test_a_call_that_is_broken_only_in_the_terminal_is_caught():
    stream = frames("responses", "", ARGUMENTS)
    stream[-1] = stream[-1].replace(b'hello world\\"}', b"hel")
    assert track("responses", *stream)[0].verdict.reason == "incomplete_tool_call"


def test_at_a_limit_later_calls_move_up_and_the_reason_says_length():
    stream = [call(HALF, "a", 0), call("{}", "b", 1), chunk(reason="tool_calls", native_finish_reason="length"), DONE]
    tracker, released = track("chat", *stream)
    choices = [event["choices"][0] for event in Read.of(released).events]
    parts = [part for choice in choices for part in choice["delta"].get("tool_calls", ())]
    assert [(part["id"], part["index"]) for part in parts] == [("b", 0)]
    assert (choices[-1]["finish_reason"], tracker.verdict.outcome, tracker.withheld_calls) == (
        "length",
        "incomplete",
        1,
    )


@pytest.mark.parametrize("dialect", WITH_TOOLS)
def test_a_document_at_its_limit_loses_only_the_cut_call(dialect):
    document = whole(dialect, "Writing.", HALF)
    if dialect == "chat":
        document["choices"][0]["finish_reason"] = "length"
    document |= {"responses": {"status": "incomplete"}, "messages": {"stop_reason": "max_tokens"}}.get(dialect, {})
    tracker, _ = track(dialect, json.dumps(document).encode())
    assert tracker.verdict.outcome == "incomplete"
    assert b"Writing." in tracker.document and b"write_file" not in tracker.document


@pytest.mark.parametrize("dialect", WITH_TOOLS)
def test_streamed_calls_flow_but_cannot_be_run_early(dialect):
    stream = frames(dialect, "", ARGUMENTS)
    assert track(dialect, *stream, stream_calls=True)[1] == b"".join(stream)
    tracker, released = track(dialect, *frames(dialect, "", HALF), stream_calls=True)
    assert (Read.of(released).arguments, tracker.verdict.reason) == (HALF, "incomplete_tool_call")
    assert not any(runs in released for runs in (b".done", b"content_block_stop", b'"tool_calls"}'))


def test_chat_history_keeps_what_is_sound_even_under_a_reused_id():
    def turn(arguments, content=None):
        calls = [{"id": "0", "function": {"arguments": arguments}}]
        return [{"role": "assistant", "content": content, "tool_calls": calls}, {"role": "tool", "tool_call_id": "0"}]

    legacy = [
        {"role": "assistant", "function_call": {"name": "f", "arguments": "{"}},
        {"role": "function", "name": "f"},
    ]
    request = {"messages": [*turn("{}"), *turn("{", "Sure."), *turn(""), *turn("{"), *legacy]}
    assert DIALECTS["chat"].repair(request) == 3
    assert request["messages"] == [*turn("{}"), {"role": "assistant", "content": "Sure."}, *turn("")]


def test_responses_history_loses_only_the_reasoning_that_is_left_dangling():
    def turn(name, *arguments):
        calls = [{"type": "function_call", "call_id": f"{name}{text}", "arguments": text} for text in arguments]
        outputs = [{"type": "function_call_output", "call_id": each["call_id"]} for each in calls]
        return [{"type": "reasoning", "id": name}, *calls, *outputs]

    request = {"input": [*turn("a", "{"), *turn("b", "{", "{}"), *turn("c", "[")]}
    assert DIALECTS["responses"].repair(request) == 3
    assert request["input"] == turn("b", "{}")


def test_messages_deltas_without_an_index_belong_to_the_latest_block():
    stream = [each.replace(b'delta","index":1,', b'delta",') for each in frames("messages", "Hi", HALF)]
    tracker, released = track("messages", *stream)
    assert (tracker.verdict.reason, Read.of(released).arguments) == ("incomplete_tool_call", "")
