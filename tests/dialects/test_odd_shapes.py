"""Streams that providers really send, which are healthy though they look broken, or the reverse."""

import json

import pytest

from tests.kit.processes import QUICK
from tests.kit.provider import Reply
from tests.kit.streams import (
    ARGUMENTS,
    DONE,
    TEXT,
    WITH_TOOLS,
    Read,
    ask,
    chunk,
    edited,
    frame,
    frames,
    track,
    until,
    whole,
)

HI = chunk({"content": "hi"})
STOP, TOOL_STOP = chunk(reason="stop"), chunk(reason="tool_calls")
each_dialect = pytest.mark.parametrize("dialect", WITH_TOOLS)


def call(arguments, name=None, **where):
    function = {"arguments": arguments, **({"name": name} if name else {})}
    return chunk({"tool_calls": [{**where, "function": function}]})


def usage(written, reasoning=0):
    counts = {"prompt_tokens": 5, "completion_tokens": written}
    return frame({"choices": [], "usage": counts | {"completion_tokens_details": {"reasoning_tokens": reasoning}}})


HEALTHY_CHAT = {
    "a reason on every chunk": [*(chunk({"content": word}, "stop") for word in ("Ebb", " and", " flood")), DONE],
    "a reason before any output": [chunk({"role": "assistant"}, "stop"), HI, DONE],
    "the one choice has another index": [chunk({"content": "hi"}, index=3), chunk(reason="stop", index=3), DONE],
    "the index counts the chunks": [HI, chunk({"content": "!"}, index=1), chunk(reason="stop", index=2), DONE],
    "an empty entry among the calls": [HI, chunk({"tool_calls": [{"index": 0, "function": {}}]}), STOP, DONE],
    "the name comes last": [call('{"a"', index=0, id="x"), call(": 1}", "f", index=0), TOOL_STOP, DONE],
    "a new index on each fragment": [call("{", "f", index=0, id="x"), call("}", index=1, id="x"), TOOL_STOP, DONE],
    "a new id on each fragment": [call("{", "f", index=0, id="x"), call("}", index=0, id="y"), TOOL_STOP, DONE],
    "one index for two calls": [call("{}", "f", index=0, id="x"), call("{}", "g", index=0, id="y"), TOOL_STOP, DONE],
    "one id for two calls": [call("{}", "f", index=0, id="x"), call("{}", "g", index=1, id="x"), TOOL_STOP, DONE],
    "an empty answer": [chunk({"role": "assistant"}), STOP, usage(2), DONE],
    "an empty answer after long thought": [STOP, usage(900, reasoning=890), DONE],
    "a null or empty error": [
        frame({"error": None, "choices": []}),
        frame({"error": {}, "choices": []}),
        HI,
        STOP,
        DONE,
    ],
    "a status that says all is well": [frame({"base_resp": {"status_code": 0}, "choices": []}), HI, STOP, DONE],
}


@pytest.mark.parametrize("habit", HEALTHY_CHAT)
def test_a_healthy_chat_stream_passes_unchanged(habit):
    tracked = track("chat", *HEALTHY_CHAT[habit])
    assert (tracked.verdict.outcome, tracked.received) == ("completed", b"".join(HEALTHY_CHAT[habit]))


@pytest.mark.parametrize("habit", ["a reason on every chunk", "a reason before any output"])
def test_where_a_reason_means_nothing_only_done_ends_the_answer(habit):
    assert track("chat", *HEALTHY_CHAT[habit][:-1]).result == ("truncated", "adapter_eof")


BROKEN_CALLS = {
    "no name": [call("{}", index=0, id="x")],
    "two sets of arguments": [call('{"a": 1}', "f", index=0, id="x"), call('{"a": 2}', index=0)],
    "ends inside a string": [call('{"a": "}', "f", index=0, id="x")],
    "ends behind an escaped quote": [call('{"a": "\\"}', "f", index=0, id="x")],
    "ends inside a list": [call('{"a": [1, 2', "f", index=0, id="x")],
    "one whole and one cut": [call("{}", "f", index=0, id="x"), call("{", "g", index=1, id="y")],
    "announced and never sent": [],
}


@pytest.mark.parametrize("flaw", BROKEN_CALLS)
def test_a_broken_call_releases_none(flaw):
    tracked = track("chat", HI, *BROKEN_CALLS[flaw], TOOL_STOP, DONE)
    assert (tracked.result, tracked.released) == (("truncated", "incomplete_tool_call"), HI)


@each_dialect
@pytest.mark.parametrize("wrong", ['{"a": 1,}', '{"a": "two\nlines"}', "{'a': 1}", '{"a": tru}', '{"a": "\\d"}'])
def test_arguments_that_are_complete_but_wrong_are_the_models_to_mend(dialect, wrong):
    stream = frames(dialect, "", wrong)
    tracked = track(dialect, *stream)
    assert (tracked.verdict.outcome, tracked.received) == ("completed", b"".join(stream))


@each_dialect
def test_a_call_with_no_name_is_broken_in_every_dialect_and_form(dialect):
    assert track(dialect, *frames(dialect, calls=[("", "{}")])).verdict.reason == "incomplete_tool_call"
    body = json.dumps(whole(dialect, calls=[("", '{"a": 1}')])).encode()
    assert track(dialect, body, streams=False).verdict.reason == "incomplete_tool_call"


def test_message_stop_needs_a_stop_reason_before_it():
    *body, reason, stop = frames("messages")
    assert track("messages", *body, stop).verdict.outcome == "truncated"
    assert track("messages", *body, reason.replace(b'"end_turn"', b"null"), stop).verdict.outcome == "truncated"
    early = body[0].replace(b'"stop_reason":null', b'"stop_reason":"end_turn"')
    assert track("messages", early, *body[1:], stop).result == ("completed", "end_turn")


def test_a_messages_stop_for_a_call_that_never_came():
    stream = [each.replace(b"end_turn", b"tool_use") for each in frames("messages")]
    assert track("messages", *stream).result == ("truncated", "incomplete_tool_call")


def test_a_block_that_the_provider_flags_as_incomplete_is_withheld():
    def flagged(event):
        return (
            event | {"incomplete": True} if (event["type"], event.get("index")) == ("content_block_stop", 1) else event
        )

    tracked = track("messages", *edited(frames("messages", TEXT, ARGUMENTS), flagged))
    assert (Read.of(tracked.received).calls, tracked.withheld_calls) == ([], 1)


@each_dialect
def test_an_empty_answer_that_was_billed_at_length_was_lost(dialect):
    def billed(tokens):
        document = whole(dialect, "")
        document["usage"] = {"completion_tokens" if dialect == "chat" else "output_tokens": tokens}
        return track(dialect, json.dumps(document).encode(), streams=False).verdict.outcome

    assert (billed(100), billed(101)) == ("completed", "truncated")


ODD_ERRORS = {
    "object": frame({"object": "error", "message": "The engine died.", "code": 500}),
    "object, with a type": b'data: {"object": "error", "type": "EngineError", "message": "The engine died."}\n\n',
    "string": frame({"error": "The engine died."}),
    "beside choices": frame({"error": {"message": "The engine died."}, "choices": [{"index": 0, "delta": {}}]}),
    "detail": frame({"detail": "The engine died."}),
    "code and message": frame({"code": "InternalError", "message": "The engine died."}),
    "success": frame({"success": False, "message": "The engine died."}),
    "base_resp": frame({"base_resp": {"status_code": 1013, "status_msg": "The engine died."}}),
    "exception": frame({"modelStreamErrorException": {"message": "The engine died."}}),
    "list": b'data: [{"error": {"message": "The engine died."}}]\n\n',
    "field": b'error: {"message": "The engine died."}\n\n',
    "event name": b'event: error\ndata: {"message": "The engine died."}\n\n',
}


@each_dialect
@pytest.mark.parametrize("shape", ODD_ERRORS)
def test_an_error_in_any_shape_is_reported_and_not_forwarded(dialect, shape):
    begun = until(frames(dialect), "below")
    tracked = track(dialect, *begun, ODD_ERRORS[shape])
    assert (tracked.result, tracked.released) == (("failed", "upstream_error"), b"".join(begun))
    assert "The engine died." in Read.of(tracked.ending).error["message"]


@pytest.mark.parametrize(
    ("reason", "native", "outcome"),
    [
        ("repetition", None, "incomplete"),
        ("content_filter: PROHIBITED_CONTENT", None, "incomplete"),
        ("stop", "max_tokens", "incomplete"),
        ("MALFORMED_FUNCTION_CALL", None, "failed"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", None, "failed"),
        ("stop", "MALFORMED_FUNCTION_CALL", "failed"),
        ("abort", None, "failed"),
        ("stop", "network_error", "failed"),
        ("slack_water", None, "completed"),
    ],
)
def test_finish_reasons(reason, native, outcome):
    assert track("chat", HI, chunk(reason=reason, native_finish_reason=native), DONE).verdict.outcome == outcome


@pytest.mark.parametrize(("reason", "calls"), [("server_timeout", 1), ("schema_enforcement_failed", 0)])
def test_messages_reasons_that_are_no_success(reason, calls):
    stream = frames("messages", TEXT, ARGUMENTS)
    stream[-2] = stream[-2].replace(b"tool_use", reason.encode())
    tracked = track("messages", *stream)
    assert (tracked.result, len(Read.of(tracked.received).calls)) == (("incomplete", reason), calls)


@pytest.mark.parametrize("kind", ["codex.rate_limits", "response.metadata", "codex.response.metadata"])
def test_metadata_commits_nothing(kind):
    assert track("responses", *frames("responses")[:2], frame({"type": kind})).released == b""


def test_another_gateways_report_of_a_cut_is_that_cut():
    ending = {"type": "response.incomplete", "response": {"incomplete_details": {"reason": "upstream_stall_timeout"}}}
    assert track("responses", frame(ending)).result == ("truncated", "upstream_stall_timeout")


@pytest.fixture(scope="module")
def relay(start_shared, provider):
    policy = {**QUICK, "progress_timeout": 0.5, "terminal_grace": 0.15, "max_attempts": 1}
    return start_shared({"upstreams": {"a": provider.upstream()}, "policy": policy})


def test_an_answer_with_a_reason_on_every_chunk_outlives_the_grace(relay, provider):
    first, second, third, done = HEALTHY_CHAT["a reason on every chunk"]
    script = provider.script([first, second, 0.3, third, done])
    assert Read.of(ask(relay, "chat", script).content).text == "Ebb and flood"


@pytest.mark.parametrize(
    ("dialect", "begun", "filler"),
    [
        ("chat", [HI], chunk({"content": ""})),
        ("chat", [HI], chunk({"role": "assistant"})),
        ("chat", [call('{"a": 1', "f", index=0, id="x")], call("\n ", index=0)),
        ("responses", until(frames("responses"), "below"), frames("responses")[1]),
        ("messages", until(frames("messages"), "below"), frames("messages")[2].replace(b"The", b"")),
    ],
    ids=["empty delta", "role", "whitespace in arguments", "in_progress", "empty text"],
)
def test_frames_that_add_nothing_are_no_progress(relay, provider, dialect, begun, filler):
    script = provider.script(Reply([*begun, *[filler, 0.05] * 200]))
    assert relay.row(ask(relay, dialect, script))["reason"] == "upstream_stall_timeout"


def test_a_call_cut_at_the_requests_cap_is_a_limit_whatever_the_reason_says(relay, provider):
    script = provider.script([HI, call('{"a": "b', "f", index=0, id="x"), TOOL_STOP, usage(64), DONE])
    response = ask(relay, "chat", script, max_tokens=64)
    seen = Read.of(response.content)
    assert (seen.stop, seen.arguments, relay.row(response)["outcome"]) == ("length", "", "incomplete")
    assert relay.row(ask(relay, "chat", script, max_tokens=640))["reason"] == "incomplete_tool_call"
