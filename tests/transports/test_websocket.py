import json
import threading

import pytest
from websockets.exceptions import InvalidStatus

from tests.kit.processes import QUICK, Relay, eventually
from tests.kit.provider import Reply
from tests.kit.sockets import create, open_socket, read_turn, turn
from tests.kit.streams import TEXT, Read, frame, frames, until

KEY = {"authorization": "Bearer app-key-0123456789"}


@pytest.fixture(scope="module")
def relay(tmp_path_factory, provider):
    config = {
        "upstreams": {"a": provider.upstream(api_key="upstream-key-0123456789")},
        "policy": {**QUICK, "idle_timeout": 20, "max_continuations": 1},
        "clients": {"app": "app-key-0123456789"},
    }
    with Relay(tmp_path_factory.mktemp("relay"), config) as running:
        yield running


def test_the_handshake_needs_a_key_and_the_right_path(relay):
    for headers, path, status in ((None, "/v1/responses", 401), (KEY, "/v1/realtime", 426)):
        with pytest.raises(InvalidStatus) as refused:
            open_socket(relay, headers, path)
        response = refused.value.response
        assert response.status_code == status and json.loads(response.body)["error"]["message"]
        assert relay.row(response)["outcome"] == "rejected"


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("{", "invalid_json"),
        (b"\xff", "invalid_json"),
        ("[]", "invalid_json"),
        ('{"type": "response.steer", "input": "stop"}', "unsupported_event"),
        ('{"type": "response.content_part_buffer.create"}', "unsupported_event"),
        pytest.param('{"x": "%s"}' % ("x" * 2**26), "request_too_large", id="too-large"),
    ],
)
def test_what_cannot_be_honoured_gets_an_error_and_the_socket_goes_on(relay, provider, message, code):
    with open_socket(relay, KEY | provider.script(frames("responses")).headers) as socket:
        socket.send(message)
        (error,) = read_turn(socket)
        assert (error["type"], error["error"]["code"], error["status"] // 100) == ("error", code, 4)
        assert Read(turn(socket)).text == TEXT


def test_context_is_expanded_even_when_the_terminal_lists_no_output(relay, provider):
    stream = frames("responses")
    stream[-1] = frame(
        {"type": "response.completed", "response": {"id": "resp_1", "status": "completed", "output": []}}
    )
    script = provider.script(stream)
    with open_socket(relay, KEY | script.headers) as socket:
        warm = turn(socket, generate=False, input="first")[-1]["response"]["id"]
        turn(socket, previous_response_id=warm, input=[])
        turn(socket, previous_response_id="resp_1", input="second")
        assert turn(socket, previous_response_id=warm)[0]["error"]["code"] == "previous_response_not_found"
    sent = script.asked[-1]
    assert [item["role"] for item in sent.json["input"]] == ["user", "assistant", "user"]
    assert not {"type", "previous_response_id"} & sent.json.keys()
    assert (sent.headers["content-type"], "sec-websocket-key" in sent.headers) == ("application/json", False)
    eventually(lambda: relay.metric("relay_held_bytes") == 0)


def test_a_stored_response_from_elsewhere_stays_the_root_of_the_context(relay, provider):
    script = provider.script(frames("responses"))
    with open_socket(relay, KEY | script.headers) as socket:
        last = turn(socket, previous_response_id="resp_stored", store=True)[-1]["response"]["id"]
        turn(socket, previous_response_id=last, store=True)
    assert (script.asked[1].json["previous_response_id"], len(script.asked[1].json["input"])) == ("resp_stored", 3)


def test_lanes_run_side_by_side_and_each_in_order(relay, provider):
    release = threading.Event()
    script = provider.script(
        lambda asked: [*[release] * (asked.json["model"] == "slow"), *frames("responses", asked.json["model"])]
    )
    with open_socket(relay, KEY | script.headers) as socket:
        for lane, model in (("a", "slow"), ("a", "queued"), ("b", "other")):
            create(socket, stream_id=lane, model=model)
        turns = [read_turn(socket)]
        release.set()
        turns += [read_turn(socket), read_turn(socket)]
    seen = [(Read(events).text, {event["stream_id"] for event in events}) for events in turns]
    assert seen == [("other", {"b"}), ("slow", {"a"}), ("queued", {"a"})]


def test_closing_the_socket_cancels_its_turns_and_their_number_is_bounded(relay, provider):
    script = provider.script(Reply([], "hang"))
    with open_socket(relay, KEY | script.headers) as socket:
        for _ in range(33):
            create(socket, model="abandoned")
        assert read_turn(socket)[0]["error"]["code"] == "too_many_turns"
        eventually(lambda: script.asked)
    assert script.asked[0].closed.wait(10) and len(script.asked) == 1
    rows = relay.rows(at_least=32, transport="websocket", outcome="cancelled")
    assert (len(rows), rows[0]["client"]) == (32, "app")


def test_a_cut_turn_is_continued(relay, provider):
    script = provider.script(until(frames("responses"), "below"), frames("responses"))
    with open_socket(relay, KEY | script.headers) as socket:
        events = turn(socket)
    assert (Read(events).text, [event["sequence_number"] for event in events]) == (TEXT, list(range(len(events))))
