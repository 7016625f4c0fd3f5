"""A client's socket is carried over one of the upstream's own."""

import threading

import pytest

from tests.kit.processes import QUICK, Relay, attempts, eventually, route
from tests.kit.provider import Reply, http_error
from tests.kit.sockets import create, open_socket, read_turn, turn
from tests.kit.streams import ARGUMENTS, TEXT, Read, ask, frame, frames, until

KEY = "upstream-key-90b1c5e7d3a2"
BEGUN = until(frames("responses"), "below")


def healthy(_):
    return frames("responses")


def config(provider):
    upstreams = {"a": provider.upstream(websocket=True, api_key=KEY), "b": provider.upstream("b")}
    routes = [route("pair", "ab"), route("resumed", "a", max_continuations=1), route("*", "a")]
    return {"upstreams": upstreams, "routes": routes, "policy": {**QUICK, "idle_timeout": 1}}


@pytest.fixture(scope="module")
def relay(start_shared, provider):
    return start_shared(config(provider))


def follow_up(socket, events, **fields):
    return turn(socket, previous_response_id=events[-1]["response"]["id"], prompt="And then?", **fields)


def context(asked):
    return [item["role"] for item in asked.json["input"]], "previous_response_id" in asked.json


WHOLE, ONLY_NEW = (["user", "assistant", "user"], False), (["user"], True)


def test_turns_share_a_socket_that_lives_as_long_as_the_clients(relay, provider):
    stream = frames("responses", TEXT, ARGUMENTS)
    script = provider.script(stream, healthy)
    with open_socket(relay, script.headers) as socket, open_socket(relay, script.headers) as other:
        events = turn(socket)
        follow_up(socket, events)
        turn(other)
    first, second, others = script.asked
    assert events == Read.of(b"".join(stream)).events
    assert (first.method, first.json["type"], first.headers["authorization"]) == (
        "WEBSOCKET",
        "response.create",
        f"Bearer {KEY}",
    )
    assert first.port == second.port != others.port and context(second) == ONLY_NEW
    assert first.closed.wait(10) and others.closed.wait(10)


def test_a_client_on_http_stays_on_http(relay, provider):
    script = provider.script(healthy)
    assert (Read.of(ask(relay, "responses", script).content).text, script.asked[0].method) == (TEXT, "POST")


@pytest.mark.parametrize("end", ["close", "drop", "hang"])
def test_a_socket_that_ends_in_mid_answer_is_a_cut_and_the_next_turn_gets_a_new_one(relay, provider, end):
    begun = until(frames("responses", TEXT, ARGUMENTS), "function_call_arguments.done")
    script = provider.script(Reply(begun, end), healthy)
    with open_socket(relay, script.headers) as socket:
        seen = Read(turn(socket, model=f"cut-{end}"))
        assert (seen.text, seen.arguments, seen.terminals) == (TEXT, "", ["error"])
        assert Read(turn(socket)).terminals == ["finished"]
    (row,) = relay.rows(1, model=f"cut-{end}")
    assert (row["outcome"], row["withheld_calls"]) == ("truncated", 1)
    assert row["attempts"][0]["evidence"]["frames"] == len(begun)
    assert script.asked[0].port != script.asked[1].port


def test_a_cut_is_continued_on_a_new_socket(relay, provider):
    with open_socket(relay, provider.script(Reply(BEGUN, "drop"), healthy).headers) as socket:
        seen = Read(turn(socket, model="resumed"))
    assert (seen.text, seen.terminals) == (TEXT, ["finished"])


def test_after_a_continued_turn_the_provider_is_told_what_the_client_has(relay, provider):
    script = provider.script(Reply(BEGUN, "drop"), healthy)
    with open_socket(relay, script.headers) as socket:
        follow_up(socket, turn(socket, model="resumed"), model="resumed")
    assert context(script.asked[-1]) == WHOLE


def test_a_socket_that_died_while_idle_costs_no_attempt(relay, provider):
    script = provider.script(Reply(frames("responses"), "drop"), healthy)
    with open_socket(relay, script.headers) as socket:
        events = turn(socket)
        assert script.asked[0].closed.wait(10)
        assert Read(follow_up(socket, events, model="m")).text == TEXT
    assert context(script.asked[1]) == WHOLE
    assert attempts(relay.rows(2, model="m")[0], "outcome") == [("completed",)]


@pytest.mark.parametrize("code", ["websocket_connection_limit_reached", "previous_response_not_found"])
def test_when_the_provider_has_lost_the_thread_the_turn_goes_again_whole(relay, provider, code):
    lost = frame({"type": "error", "status": 400, "error": {"type": "invalid_request_error", "code": code}})
    script = provider.script(healthy, [lost], healthy)
    with open_socket(relay, script.headers) as socket:
        assert Read(follow_up(socket, turn(socket))).text == TEXT
    assert [*map(context, script.asked[1:])] == [ONLY_NEW, WHOLE]


def test_an_error_ends_the_turn_without_waiting_for_the_socket_to_close(relay, provider):
    refusal = frame({"type": "error", "status": 400, "error": {"code": "invalid_value", "message": f"Not {KEY}."}})
    with open_socket(relay, provider.script([refusal], healthy).headers) as socket:
        error = Read(turn(socket)).error
        assert error["code"] == "invalid_value" and "Not [REDACTED]." in error["message"]
        assert Read(turn(socket)).text == TEXT


def test_another_target_gets_the_whole_context_and_so_does_the_first_afterwards(relay, provider):
    script = provider.script(
        healthy, Reply([], "drop"), lambda asked: healthy(asked) if asked.upstream == "b" else Reply([], "drop")
    )
    with open_socket(relay, script.headers) as socket:
        events = follow_up(socket, turn(socket, model="pair"), model="pair")
        assert (script.asked[-1].method, context(script.asked[-1])) == ("POST", WHOLE)
        script.replies = [healthy]
        follow_up(socket, events, model="pair")
    assert context(script.asked[-1]) == (["user", "assistant", "user", "assistant", "user"], False)


def test_a_client_that_leaves_closes_the_upstreams_socket(relay, provider):
    script = provider.script(Reply(BEGUN, "hang"))
    with open_socket(relay, script.headers) as socket:
        create(socket, model="left")
        socket.recv(10)
    assert script.asked[0].closed.wait(10) and relay.rows(1, model="left")[0]["outcome"] == "cancelled"


def test_a_refused_upgrade_falls_back_on_post_and_a_turn_outlives_sigterm(tmp_path, provider):
    go_on = threading.Event()
    refusing, slow = provider.script(healthy), provider.script([*BEGUN, go_on, *frames("responses")[len(BEGUN) :]])
    refusing.upgrade_refusal = http_error(426)
    with Relay(tmp_path, config(provider) | {"policy": {}}) as relay, open_socket(relay, slow.headers) as draining:
        create(draining)
        eventually(lambda: slow.asked)
        with open_socket(relay, refusing.headers) as socket:
            assert Read(follow_up(socket, turn(socket))).text == TEXT
        assert [(asked.method, context(asked)) for asked in refusing.asked][1:] == [("POST", WHOLE)]
        relay.process.terminate()
        threading.Timer(0.3, go_on.set).start()
        assert Read(read_turn(draining)).terminals == ["finished"]
        assert slow.asked[0].closed.wait(10)
