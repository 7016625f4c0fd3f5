"""Where holding, racing, resuming and sockets meet."""

import pytest

from tests.kit.processes import QUICK, route
from tests.kit.provider import Reply, http_error
from tests.kit.reading import assert_one_answer
from tests.kit.sockets import open_socket, turn
from tests.kit.streams import (
    ARGUMENTS,
    TEXT,
    WITH_TOOLS,
    Read,
    ask,
    frame,
    frames,
    stream_error,
    stream_of,
    until,
    whole,
)


@pytest.fixture(scope="module")
def relay(start_shared, provider):
    upstreams = {name: provider.upstream(name) for name in "ab"}
    upstreams |= {"c": provider.upstream("c", speaks=["chat"]), "w": provider.upstream("w", websocket=True)}
    routes = [
        route("held", "c", keepalive=0.05, hold_timeout=0.05),
        route("raced", "ab", hedge_after=0.1),
        route("resumed", "a", max_continuations=1),
        route("impatient", "a", progress_timeout=0.5),
        route("alone", "a", max_attempts=1, keepalive=0.05, delivery="whole"),
        route("socket", "w"),
        route("*", "ab"),
    ]
    return start_shared({"upstreams": upstreams, "routes": routes, "policy": QUICK})


@pytest.mark.parametrize("dialect", WITH_TOOLS)
def test_a_call_in_the_very_first_frame_is_not_held_in_silence(relay, provider, dialect):
    _, first, second, *rest = frames("chat", "", ARGUMENTS)
    content = ask(relay, dialect, provider.script([first, 0.15, second, 0.4, *rest]), model="held").content
    assert content.partition(b"write_file")[0].count(b"data:") > 3
    assert Read.of(content).arguments == ARGUMENTS
    if dialect != "responses":  # whose keep-alives have no number
        assert_one_answer(dialect, content)


def test_an_overtaken_target_is_asked_again_when_no_other_is_left(relay, provider):
    lost = [*until(frames("chat", "", ARGUMENTS), "write_file"), stream_error("chat", code="insufficient_quota")]
    script = provider.script(Reply(frames("chat")[:1], "hang"), lost, frames("chat"))
    assert Read.of(ask(relay, "chat", script, model="raced").content).text == TEXT
    assert script.upstreams == "aba"


@pytest.mark.parametrize(
    ("dialect", "stop", "calls"), [("chat", b'"stop"', b'"tool_calls"'), ("messages", b"end_turn", b"tool_use")]
)
def test_a_call_that_was_only_announced_has_to_come_in_the_continuation(relay, provider, dialect, stop, calls):
    announced = [each.replace(stop, calls) for each in frames(dialect)]
    with_it = ask(relay, dialect, provider.script(announced, frames(dialect, "", ARGUMENTS)), model="resumed")
    without = ask(relay, dialect, provider.script(announced, frames(dialect, TEXT[-40:])), model="resumed")
    assert Read.of(with_it.content).arguments == ARGUMENTS
    assert Read.of(without.content).error["code"] == "incomplete_tool_call"


def test_a_cut_in_reasoning_that_needs_no_signature_is_resumed(relay, provider):
    thought = {"id": "rs_1", "type": "reasoning", "content": [{"type": "reasoning_text", "text": "Let me think."}]}
    cut = until(stream_of("responses", whole("responses") | {"output": [thought]}), "reasoning_text.delta")
    content = ask(relay, "responses", provider.script(cut, frames("responses")), model="resumed").content
    assert Read.of(content).text == TEXT
    assert_one_answer("responses", content)


def test_a_continuation_may_give_a_further_message_all_at_once(relay, provider):
    document = whole("responses", TEXT[20:])
    document["output"] += whole("responses", " That is all.")["output"]
    reply = [each for each in stream_of("responses", document) if b'"output_index":1' not in each or b"item." in each]
    content = ask(
        relay, "responses", provider.script(until(frames("responses"), "below"), reply), model="resumed"
    ).content
    assert (Read.of(content).text, Read.of(content).terminals) == (f"{TEXT} That is all.", ["finished"])


def test_usage_again_and_again_is_no_progress(relay, provider):
    stream = frames("chat")
    script = provider.script([*until(stream, "below"), *[stream[-2], 0.1] * 50])
    assert Read.of(ask(relay, "chat", script, model="impatient").content).error["code"] == "upstream_stall_timeout"


def test_keepalives_do_not_prolong_the_wait_after_an_error(relay, provider):
    stream = frames("responses")
    alive = [frame({"type": "keepalive", "sequence_number": 50}), 0.1] * 30
    script = provider.script([*until(stream, "below"), frame({"type": "error", "code": "odd"}), *alive, stream[-1]])
    assert Read.of(ask(relay, "responses", script).content).error["code"] == "odd"


def test_an_ending_lists_no_item_that_the_client_has_not_seen(relay, provider):
    first, *rest = frames("responses", TEXT, '{"path": "a')
    (ending,) = Read.of(ask(relay, "responses", provider.script([first, 0.3, *rest]), model="alone").content).events
    assert (ending["type"], ending["response"]["output"]) == ("response.failed", [])


@pytest.mark.parametrize(
    "error",
    [
        {"code": "permission_error"},
        {"code": "data_residency_mismatch"},
        {"message": "Context length exceeded."},
        {"message": "Invalid API key."},
        {"message": "The model 'm' was not found."},
        {"message": "This is not available in your region."},
    ],
)
def test_a_400_about_the_target_moves_on(relay, provider, error):
    script = provider.script(http_error(400, **error))
    assert (ask(relay, "chat", script).status_code, script.upstreams) == (400, "ab")


def test_more_than_a_minutes_tokens_moves_on_from_inside_a_stream_too(relay, provider):
    script = provider.script([stream_error("chat", code="rate_limit_exceeded", status_code=413)])
    assert (ask(relay, "chat", script).status_code, script.upstreams) == (413, "ab")


def test_wrong_calls_that_leave_after_a_failover_are_counted(relay, provider):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a": 1,}'}}
    history = [{"role": "user", "content": "hi"}, {"role": "assistant", "tool_calls": [call]}]
    script = provider.script(http_error(503), http_error(400), frames("chat"))
    assert relay.row(ask(relay, "chat", script, messages=history))["repaired_calls"] == 1


def test_what_follows_a_terminal_on_an_upstreams_socket_is_not_the_next_answer(relay, provider):
    first, second = frames("responses", "One"), frames("responses", "Two")
    script = provider.script([*first, first[-1]], second)
    with open_socket(relay, script.headers) as socket:
        turn(socket, model="socket")
        relay.rows(1, model="socket")
        assert turn(socket, model="socket") == Read.of(b"".join(second)).events
    assert script.asked[0].port == script.asked[1].port


@pytest.mark.parametrize("code", ["previous_response_not_found", "websocket_connection_limit_reached"])
def test_a_socket_that_gives_up_behind_a_preamble_is_replaced(relay, provider, code):
    refusal = [frame({"type": "codex.rate_limits"}), frame({"type": "error", "status": 400, "error": {"code": code}})]
    script = provider.script(frames("responses"), refusal, frames("responses"))
    with open_socket(relay, script.headers) as socket:
        previous = turn(socket, model="socket")[-1]["response"]["id"]
        assert turn(socket, model="socket", previous_response_id=previous)[-1]["type"] == "response.completed"
    assert len(script.asked[-1].json["input"]) == 3


def test_a_stateful_turn_is_not_sent_again_when_its_socket_closes(relay, provider):
    script = provider.script(frames("responses"), Reply([], "close"), frames("responses"))
    with open_socket(relay, script.headers) as socket:
        turn(socket, model="socket")
        assert turn(socket, model="socket", conversation="conv_1")[-1]["type"] == "error"
    assert len(script.asked) == 2
