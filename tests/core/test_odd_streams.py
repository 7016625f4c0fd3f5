"""Rules that were once kept in one dialect or one form, and not in another."""

import json

import pytest

from tests.kit.answers import ARGUMENTS, DONE, TEXT, frames, whole
from tests.kit.streams import WITH_TOOLS, Read, chunk, edited, frame, track, until

FORMS = pytest.mark.parametrize("streams", [True, False])


def folded(dialect, *reads):
    return json.loads(track(dialect, *reads, streams=False).released)


@FORMS
@pytest.mark.parametrize("dialect", WITH_TOOLS)
def test_a_call_that_had_not_begun_at_the_cap_is_withheld_whatever_the_reason(dialect, streams):
    stream = frames(dialect, TEXT, "{}")
    written = Read.of(b"".join(stream)).tokens[1]
    at_the_cap = track(dialect, *stream, streams=streams, limit=written)
    assert at_the_cap.result == ("incomplete", "length") and b"write_file" not in at_the_cap.received
    assert track(dialect, *stream, streams=streams, limit=written + 1).verdict.outcome == "completed"


def test_an_empty_message_that_lacks_only_its_last_event_gets_it():
    stream = frames("messages", "")
    assert track("messages", *stream[:-1]).received == b"".join(stream)


@pytest.mark.parametrize("dialect", WITH_TOOLS)
@pytest.mark.parametrize(
    ("error", "status"),
    [
        (b'data: {"type": "BadRequestError", "code": 400, "message": "boom"}\n\n', 400),
        (b'data: {"type": "about:blank", "status": 503, "detail": "boom"}\n\n', 503),
        (b'[{"error": {"code": 429, "message": "boom"}}]\n\n', 429),
        (json.dumps([{"error": {"code": 429, "message": "boom"}}], indent=1).encode(), 429),
    ],
)
def test_a_flat_error_with_a_type_and_a_bare_list_of_errors_are_errors(dialect, error, status):
    tracked = track(dialect, *until(frames(dialect), "below"), error)
    assert (tracked.verdict.provider_status, tracked.verdict.message) == (status, "boom")
    assert b"boom" not in tracked.released


def test_an_unknown_event_with_a_code_and_a_message_is_no_error():
    stream = frames("responses")
    stream.insert(3, frame({"type": "response.warning", "code": "slow", "message": "This may take a while."}))
    assert track("responses", *stream).received == b"".join(stream)


def test_an_errors_type_comes_before_its_wording():
    error = frame({"error": {"type": "rate_limit_error", "message": "Mind the maximum context length."}})
    assert track("chat", error).verdict.status == 429


def test_an_empty_signature_commits_nothing():
    opening = until(frames("messages", thought="Hm."), "content_block_start")
    empty = frame({"type": "content_block_delta", "index": 0, "delta": {"type": "signature_delta", "signature": ""}})
    assert track("messages", *opening, empty).released == b""


def test_a_whole_completion_in_one_frame_folds_to_itself():
    document = whole("chat", TEXT, ARGUMENTS)
    assert folded("chat", frame(document), DONE)["choices"] == document["choices"]


def test_a_message_that_restates_the_deltas_adds_nothing():
    last = frame({"choices": [{"index": 0, "message": {"content": "Hi"}, "finish_reason": "stop"}]})
    assert folded("chat", chunk({"content": "Hi"}), last, DONE)["choices"][0]["message"]["content"] == "Hi"


def test_an_empty_answer_folds_to_empty_text():
    message = folded("chat", chunk({"role": "assistant", "content": ""}), chunk({}, "length"), DONE)["choices"][0]
    assert message["message"]["content"] == ""


def test_fields_that_come_late_or_in_halves_are_folded():
    first = {"service_tier": None, "x_groq": {"seed": 1}, "choices": [{"delta": {"content": "Hi"}}]}
    last = {"service_tier": "flex", "x_groq": {"id": "req"}, "choices": [{"finish_reason": "stop"}]}
    document = folded("chat", frame(first), frame(last), DONE)
    assert (document["service_tier"], document["x_groq"]) == ("flex", {"seed": 1, "id": "req"})


def test_an_item_that_only_the_terminal_has_keeps_its_place():
    stream = frames("responses", thought="Hm.")
    unstreamed = edited(stream, lambda event: event if event.get("output_index") != 0 else None)
    assert [item["type"] for item in folded("responses", *unstreamed)["output"]] == ["reasoning", "message"]


def test_a_call_whose_snapshots_have_no_arguments_folds_with_its_deltas():
    spelled = json.dumps(ARGUMENTS).encode()
    stream = [each.replace(b'"arguments":' + spelled, b'"arguments":""') for each in frames("responses", "", ARGUMENTS)]
    assert folded("responses", *stream)["output"][0]["arguments"] == ARGUMENTS


def test_a_huge_integer_survives_unfolding():
    document = whole("messages", "", '{"n": 123456789012345678901234567890}')
    seen = Read.of(track("messages", json.dumps(document).encode()).received)
    assert seen.calls == [("write_file", {"n": 123456789012345678901234567890})]


def test_a_response_may_have_a_field_of_any_name():
    document = whole("responses") | {"self": 1}
    assert Read.of(track("responses", json.dumps(document).encode()).received).events[-1]["response"] == document


@pytest.mark.parametrize("dialect", WITH_TOOLS)
def test_an_index_may_be_any_number(dialect):
    stream = [each.replace(b'index":0', b'index":%d' % 2**63) for each in frames(dialect, "", ARGUMENTS)]
    assert track(dialect, *stream).received == b"".join(stream)
