"""Endings and errors, as transcripts."""

import json

import pytest

from tests.kit.streams import DONE, Read, chunk, frame, frames, track, until

HI = chunk({"content": "hi"})


def verdict_on(dialect, *reads, **options):
    return track(dialect, *reads, **options).result


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        ([HI, chunk(reason="stop")], ("completed", "stop")),
        ([HI, chunk(reason="eos"), DONE], ("completed", "eos")),
        ([HI, chunk(reason=""), DONE], ("truncated", "missing_terminal_event")),
        ([HI, chunk(reason="stop"), HI], ("truncated", "adapter_eof")),
        ([HI, chunk(reason="stop"), HI, DONE], ("completed", "stop")),
        ([HI, chunk(reason="stop"), chunk({"content": "!"}, "stop")], ("truncated", "adapter_eof")),
        ([HI, chunk(reason="stop", native_finish_reason="MAX_TOKENS")], ("incomplete", "MAX_TOKENS")),
        ([HI, chunk(reason="insufficient_system_resource"), DONE], ("failed", "upstream_error")),
        ([chunk({"audio": {"data": "AA"}}), chunk({"audio": {"expires_at": 1}})], ("completed", "stop")),
        ([HI, chunk(reason="stop"), b"data: {\n\n", DONE], ("truncated", "malformed_frame")),
        ([HI, b"event: ping\ndata: 12:00\n\n", chunk(reason="stop")], ("completed", "stop")),
        ([HI, b'{"choices": []}\n\n', chunk(reason="stop")], ("truncated", "malformed_frame")),
        ([HI, b"event: error\ndata: out of memory\n\n"], ("failed", "upstream_error")),
        ([HI, frame({"choices": [], "x_groq": {"error": "over capacity"}})], ("failed", "upstream_error")),
        ([b'{"error": {"code": "invalid_prompt"}}\n\n', DONE], ("failed", "policy_refusal")),
        ([HI, chunk(reason="stop", error={"message": "It broke."}), DONE], ("failed", "upstream_error")),
        ([b"<html>"], ("truncated", "malformed_frame")),
    ],
)
def test_chat_endings(stream, expected):
    assert verdict_on("chat", *stream) == expected


def test_every_choice_that_was_asked_for_needs_its_reason():
    stream = [HI, chunk({"content": "x"}, index=1), chunk(reason="stop")]
    assert verdict_on("chat", *stream, DONE, choices=2) == ("truncated", "missing_terminal_event")
    assert verdict_on("chat", *stream, chunk(reason="length", index=1), choices=2) == ("incomplete", "length")


def test_a_missing_closing_frame_is_added():
    for dialect in ("chat", "completions", "messages"):
        stream = frames(dialect)
        assert track(dialect, *stream[:-1], end="reset").released == b"".join(stream)


def test_done_without_a_reason_names_trust_done_and_needs_output():
    assert "trust_done" in track("chat", HI, DONE).verdict.message
    assert verdict_on("chat", HI, DONE, trust_done=True) == ("completed", "unverified")
    assert verdict_on("chat", chunk({"role": "assistant"}), DONE, trust_done=True)[0] == "truncated"


def test_an_error_replaces_the_stop_reason_before_it():
    stream = frames("messages")
    tracked = track("messages", *stream[:-1], frame({"type": "error", "error": {"type": "overloaded_error"}}))
    assert (tracked.verdict.status, tracked.released) == (503, b"".join(stream[:-2]))


@pytest.mark.parametrize(
    ("status", "name", "outcome"),
    [("completed", "response.completed", "completed"), ("incomplete", "response.incomplete", "incomplete")],
)
def test_response_done_is_renamed_by_its_status(status, name, outcome):
    tracked = track("responses", frame({"type": "response.done", "response": {"status": status}}))
    assert (tracked.verdict.outcome, Read.of(tracked.released).events[0]["type"]) == (outcome, name)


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
    verdict = track("chat", frame({"error": error})).verdict
    assert (verdict.provider_status, verdict.status) == (status, status or 502)


def test_long_messages_are_cut_and_long_codes_dropped():
    verdict = track("chat", frame({"error": {"message": "m" * 999, "code": "c" * 129, "type": "t"}})).verdict
    assert (verdict.message, verdict.code) == ("m" * 512, "t")


def test_a_preamble_is_held_and_unknown_events_are_output():
    preamble = until(frames("responses"), "content_part.added")
    assert track("responses", *preamble).released == b""
    assert track("responses", *preamble, frame({"type": "new.kind"})).released.startswith(b"".join(preamble))


def test_holding_is_bounded():
    megabyte = chunk({"content": "x" * 2**20})
    tracked = track("chat", *[megabyte] * 65, chunk(reason="stop"), whole=True)
    assert (tracked.verdict.reason, tracked.released) == ("malformed_frame", b"")


def test_a_document_that_arrived_whole_survives_the_break_behind_it():
    body = json.dumps({"choices": [{"message": {"content": "hi"}}]}).encode()
    assert verdict_on("chat", body, end="reset", streams=False) == ("completed", "unverified")
    assert verdict_on("chat", body[:-1], end="reset") == ("truncated", "upstream_reset")


def test_a_bare_error_is_noticed_at_the_start_and_without_a_blank_line():
    bare = b'{"error": {"message": "no"}}'
    assert track("chat", bare + b"\n\n", end=None).verdict.outcome == "failed"
    assert verdict_on("chat", HI + bare, end="stall") == ("failed", "upstream_error")
    assert verdict_on("responses", bare + b"\n\n", *frames("responses"))[0] == "completed"
    assert verdict_on("responses", bare + b"\n", *frames("responses"))[1] == "malformed_frame"


def test_a_failed_document_still_tells_of_its_usage():
    failed = {"status": "failed", "error": {"code": "x"}, "output": [], "usage": {"input_tokens": 5}}
    assert track("responses", json.dumps(failed).encode()).usage.input_tokens == 5


def test_an_error_beside_an_answer_is_masked_and_the_answer_is_not():
    key = "sk-abcdefgh12345678"
    response = {"status": "incomplete", "error": {"message": key}, "output": [{"type": "message", "content": key}]}
    (event,) = Read.of(track("responses", frame({"type": "response.incomplete", "response": response})).released).events
    assert event["response"] == {**response, "error": {"message": "[REDACTED]"}}
