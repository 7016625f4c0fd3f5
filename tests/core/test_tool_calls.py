"""A call reaches the client whole and confirmed, or not at all."""

import json

import pytest

from tests.kit.reading import assert_one_answer
from tests.kit.streams import ARGUMENTS, DONE, WITH_TOOLS, Read, chunk, edited, frame, frames, track, whole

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
        {"type": "custom_tool_call", "name": "f", "input": "not {json"},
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
    assert track("responses", added, done).released == b""
    assert track("responses", added, done, COMPLETED).released == added + done + COMPLETED
    assert track("responses", added, COMPLETED).verdict.reason == "incomplete_tool_call"


@pytest.mark.parametrize(
    "item",
    [{"type": "web_search_call"}, {"type": "shell_call", "environment": {"type": "container_reference"}}],
    ids=lambda item: item["type"],
)
def test_a_tool_that_the_provider_runs_flows_at_once(item):
    added, _ = item_frames(item)
    assert track("responses", added).released == added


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
    assert track("chat", *calls, chunk(reason="tool_calls"), DONE).verdict.reason == reason


def test_done_with_no_reason_is_believed_only_behind_a_whole_call():
    assert track("chat", call(ARGUMENTS), DONE).verdict.reason == "unverified"
    for doubtful in ([call("")], [call(HALF)], [call(ARGUMENTS), chunk({"content": "and"})]):
        assert track("chat", *doubtful, DONE).verdict.reason == "missing_terminal_event"


def test_a_call_that_is_broken_only_in_the_terminal_is_caught():
    stream = frames("responses", "", ARGUMENTS)
    stream[-1] = stream[-1].replace(b'hello world\\"}', b"hel")
    assert track("responses", *stream).verdict.reason == "incomplete_tool_call"


def test_at_a_limit_later_calls_move_up_and_the_reason_says_length():
    stream = [
        call(HALF, "a", 0),
        call(ARGUMENTS, "b", 1),
        chunk(reason="tool_calls", native_finish_reason="length"),
        DONE,
    ]
    tracked = track("chat", *stream)
    choices = [event["choices"][0] for event in Read.of(tracked.released).events]
    parts = [part for choice in choices for part in choice["delta"].get("tool_calls", ())]
    assert {(part.get("id", "b"), part["index"]) for part in parts} == {("b", 0)}
    assert (choices[-1]["finish_reason"], tracked.verdict.outcome, tracked.withheld_calls) == (
        "length",
        "incomplete",
        1,
    )


@pytest.mark.parametrize("dialect", WITH_TOOLS)
def test_a_document_at_its_limit_loses_only_the_cut_call(dialect):
    tracked = track(dialect, json.dumps(whole(dialect, "Writing.", HALF, at_limit=True)).encode(), streams=False)
    assert (tracked.verdict.outcome, tracked.withheld_calls) == ("incomplete", 1)
    assert Read.of_document(dialect, json.loads(tracked.released)).content == ("Writing.", "", [])


@pytest.mark.parametrize("dialect", WITH_TOOLS)
def test_streamed_calls_flow_but_cannot_be_run_early(dialect):
    stream = frames(dialect, "", ARGUMENTS)
    assert track(dialect, *stream, stream_calls=True).released == b"".join(stream)
    tracked = track(dialect, *frames(dialect, "", HALF), stream_calls=True)
    assert (Read.of(tracked.released).arguments, tracked.verdict.reason) == (HALF, "incomplete_tool_call")
    assert not any(runs in tracked.released for runs in (b".done", b"content_block_stop", b'"tool_calls"}'))


def test_messages_deltas_without_an_index_belong_to_the_latest_block():
    stream = [each.replace(b'delta","index":1,', b'delta",') for each in frames("messages", "Hi", HALF)]
    tracked = track("messages", *stream)
    assert (tracked.verdict.reason, Read.of(tracked.released).arguments) == ("incomplete_tool_call", "")


def test_an_item_that_is_done_but_incomplete_is_not_closed():
    stream = frames("responses", "", ARGUMENTS)
    stream[-2] = stream[-2].replace(b'"completed"', b'"incomplete"')
    tracked = track("responses", *stream[:-1], COMPLETED)
    assert (tracked.verdict.reason, Read.of(tracked.received).calls) == ("incomplete_tool_call", [])


def test_a_withheld_call_does_not_come_back_in_the_upstreams_own_failure():
    def failing(event):
        if event["type"] != "response.completed":
            return event
        failed = event["response"] | {"status": "failed", "error": {"code": "server_error", "message": "It broke."}}
        return event | {"type": "response.failed", "response": failed}

    tracked = track("responses", *edited(frames("responses", "Writing.", ARGUMENTS), failing))
    assert [item["type"] for item in Read.of(tracked.ending).events[0]["response"]["output"]] == ["message"]
    assert b"write_file" not in tracked.received


@pytest.mark.parametrize("dialect", WITH_TOOLS)
@pytest.mark.parametrize("arguments", ["", "{}"])
def test_at_a_limit_a_last_call_with_no_arguments_yet_is_withheld(dialect, arguments):
    calls = [("first", "{}"), ("last", arguments)]
    tracked = track(dialect, *frames(dialect, calls=calls, at_limit=True))
    assert (tracked.verdict.outcome, Read.of(tracked.received).calls) == ("incomplete", [("first", {})])
    assert b'"last"' not in tracked.received
    assert Read.of(track(dialect, *frames(dialect, calls=calls)).received).calls == [("first", {}), ("last", {})]


@pytest.mark.parametrize("dialect", WITH_TOOLS)
def test_no_position_is_skipped_behind_a_removed_call(dialect):
    tracked = track(dialect, *frames(dialect, calls=[("cut", HALF), ("kept", ARGUMENTS)], at_limit=True))
    seen = Read.of(tracked.received)
    assert seen.calls == [("kept", json.loads(ARGUMENTS))]
    positions = {event.get("output_index", event.get("index")) for event in seen.events} - {None}
    assert positions == (set() if dialect == "chat" else {0, 1})
    if dialect != "responses":
        assert_one_answer(dialect, tracked.received)
