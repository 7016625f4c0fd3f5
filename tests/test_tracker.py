"""Endings and errors, as transcripts."""

import json

import pytest

from relay.core import limits
from relay.core.masking import Masker
from relay.core.tracker import Rules, Tracker
from relay.core.verdict import Cut
from tests.kit.streams import DIALECTS, DONE, Read, chunk, frame, frames, track, until

HI = chunk({"content": "hi"})


def verdict_on(dialect, *reads, **options):
    verdict = track(dialect, *reads, **options)[0].verdict
    return verdict.outcome, verdict.reason


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        ([HI, chunk(reason="stop")], ("completed", "stop")),
        ([HI, chunk(reason="eos"), DONE], ("completed", "eos")),
        ([HI, chunk(reason=""), DONE], ("truncated", "missing_terminal_event")),
        ([HI, chunk(reason="stop"), HI], ("truncated", "adapter_eof")),
        ([HI, chunk(reason="stop"), HI, DONE], ("completed", "stop")),
        ([HI, chunk(reason="stop"), chunk({"content": "!"}, "stop")], ("completed", "stop")),
        ([HI, chunk(reason="stop", native_finish_reason="MAX_TOKENS")], ("incomplete", "MAX_TOKENS")),
        ([HI, chunk(reason="insufficient_system_resource"), DONE], ("failed", "upstream_error")),
        ([chunk({"audio": {"data": "AA"}}), chunk({"audio": {"expires_at": 1}})], ("completed", "stop")),
        ([HI, chunk({"content": "x"}, index=1), chunk(reason="stop"), DONE], ("truncated", "missing_terminal_event")),
        ([HI, chunk(reason="stop"), b"data: {\n\n", DONE], ("truncated", "malformed_frame")),
        ([HI, b"event: ping\ndata: 12:00\n\n", chunk(reason="stop")], ("completed", "stop")),
        ([HI, b'{"choices": []}\n\n', chunk(reason="stop")], ("truncated", "malformed_frame")),
        ([HI, b"event: error\ndata: out of memory\n\n"], ("failed", "upstream_error")),
        ([HI, frame({"choices": [], "x_groq": {"error": "over capacity"}})], ("failed", "upstream_error")),
        ([b'{"error": {"code": "invalid_prompt"}}\n\n', DONE], ("failed", "policy_refusal")),
        ([b"<html>"], ("truncated", "malformed_frame")),
    ],
)
def test_chat_endings(stream, expected):
    assert verdict_on("chat", *stream) == expected


def test_a_missing_closing_frame_is_added():
    for dialect in ("chat", "completions", "messages"):
        stream = frames(dialect)
        assert track(dialect, *stream[:-1], end=Cut.RESET)[1] == b"".join(stream)


def test_done_without_a_reason_names_trust_done_and_needs_output():
    assert "trust_done" in track("chat", HI, DONE)[0].verdict.message
    assert verdict_on("chat", HI, DONE, trust_done=True) == ("completed", "unverified")
    assert verdict_on("chat", chunk({"role": "assistant"}), DONE, trust_done=True)[0] == "truncated"


def test_an_error_replaces_the_stop_reason_before_it():
    stream = frames("messages")
    tracker, released = track("messages", *stream[:-1], frame({"type": "error", "error": {"type": "overloaded_error"}}))
    assert (tracker.verdict.status, released) == (503, b"".join(stream[:-2]))


@pytest.mark.parametrize(
    ("status", "name", "outcome"),
    [("completed", "response.completed", "completed"), ("incomplete", "response.incomplete", "incomplete")],
)
def test_response_done_is_renamed_by_its_status(status, name, outcome):
    tracker, released = track("responses", frame({"type": "response.done", "response": {"status": status}}))
    assert (tracker.verdict.outcome, Read.of(released).events[0]["type"]) == (outcome, name)


@pytest.mark.parametrize(
    ("error", "status"),
    [
        ({"status_code": 408}, 408),
        ({"code": "503"}, 503),
        ({"code": 200}, None),
        ({"code": "odd", "type": "permission_error"}, 403),
        ({"code": "invalid_api_key", "type": "invalid_request_error"}, 401),
    ],
)
def test_the_status_that_a_provider_stated(error, status):
    verdict = track("chat", frame({"error": error}))[0].verdict
    assert (verdict.provider_status, verdict.status) == (status, status or 502)


def test_long_messages_are_cut_and_long_codes_dropped():
    verdict = track("chat", frame({"error": {"message": "m" * 999, "code": "c" * 129, "type": "t"}}))[0].verdict
    assert (verdict.message, verdict.code) == ("m" * 512, "t")


def test_a_preamble_is_held_and_unknown_events_are_output():
    preamble = until(frames("responses"), "content_part.added")
    assert track("responses", *preamble)[1] == b""
    assert track("responses", *preamble, frame({"type": "new.kind"}))[1].startswith(b"".join(preamble))


def test_holding_is_bounded():
    megabyte = chunk({"content": "x" * limits.MIB})
    tracker, released = track("chat", *[megabyte] * 65, chunk(reason="stop"), whole=True)
    assert (tracker.verdict.reason, released, tracker.buffered) == ("malformed_frame", b"", 0)


def test_a_document_that_arrived_whole_survives_the_break_behind_it():
    body = json.dumps({"choices": [{"message": {"content": "hi"}}]}).encode()
    assert verdict_on("chat", body, end=Cut.RESET) == ("completed", "unverified")
    assert verdict_on("chat", body[:-1], end=Cut.RESET) == ("truncated", "upstream_reset")


def test_a_bare_error_is_noticed_at_the_start_and_without_a_blank_line():
    bare = b'{"error": {"message": "no"}}'
    at_the_start, unclosed = (Tracker(DIALECTS["chat"], Rules(), Masker()) for _ in range(2))
    at_the_start.feed(bare + b"\n\n")
    unclosed.feed(HI + bare)
    assert at_the_start.verdict.outcome == "failed" and unclosed.awaits_rest
    assert verdict_on("responses", bare + b"\n\n", *frames("responses"))[0] == "completed"
    assert verdict_on("responses", bare + b"\n", *frames("responses"))[1] == "malformed_frame"


def test_a_failed_document_still_tells_of_its_tools_and_usage():
    failed = {
        "status": "failed",
        "error": {"code": "x"},
        "output": [{"type": "mcp_call"}],
        "usage": {"input_tokens": 5},
    }
    reader = track("responses", json.dumps(failed).encode())[0].reader
    assert reader.side_effects and reader.usage(0).input_tokens == 5


def test_an_error_beside_an_answer_is_masked_and_the_answer_is_not():
    key = "sk-abcdefgh12345678"
    response = {"status": "incomplete", "error": {"message": key}, "output": [{"type": "message", "content": key}]}
    (event,) = Read.of(track("responses", frame({"type": "response.incomplete", "response": response}))[1]).events
    assert event["response"] == {**response, "error": {"message": "[REDACTED]"}}
