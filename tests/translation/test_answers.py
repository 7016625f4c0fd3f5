"""An answer comes back in the client's dialect, live, and under every rule."""

import json
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kit.answers import transcript
from tests.kit.processes import attempts
from tests.kit.provider import http_error
from tests.kit.reading import assert_one_answer
from tests.kit.sockets import open_socket, turn
from tests.kit.strategies import ANSWERS, pieces_of
from tests.kit.streams import ARGUMENTS, DONE, TEXT, Read, ask, chunk, frames, path, request, stream_of, track, until
from tests.translation.conftest import each_direction

STOPS = {
    "chat": ("stop", "tool_calls", "length"),
    "responses": ("completed", "completed", "max_output_tokens"),
    "messages": ("end_turn", "tool_use", "max_tokens"),
}


@each_direction
@settings(max_examples=25)
@given(answer=ANSWERS, size=st.integers(1, 20))
def test_decoding_and_encoding_keep_the_answer_in_every_form(client, spoken, answer, size):
    document = answer.whole(spoken)
    stream = stream_of(spoken, document, pieces_of(size))
    tokens = Read.of(b"".join(stream)).tokens
    for reads in (stream, [json.dumps(document).encode()]):
        streamed, plain = (track(spoken, *reads, client_dialect=client, streams=each) for each in (True, False))
        assert_one_answer(client, streamed.received)
        for seen in (Read.of(streamed.received), Read.of_document(client, json.loads(plain.released))):
            assert (seen.content, seen.tokens, seen.terminals) == (answer.content, tokens, ["finished"])
            assert seen.stop == STOPS[client][bool(answer.calls)]


@each_direction
@pytest.mark.parametrize("end", ["eof", "reset"])
def test_cut_anywhere_it_never_looks_whole(client, spoken, end):
    stream = frames(spoken, "Ebb and flood", '{"port": "Bodø"}', thought="Two tides.")
    before_the_reason = stream[: next(at for at, each in enumerate(stream) if Read.of(each).stop) + 1]
    for at, last in enumerate(before_the_reason):
        for length in (0, len(last) // 2, len(last) - 3):
            tracked = track(spoken, *stream[:at], last[:length], end=end, client_dialect=client)
            seen = Read.of(tracked.received)
            assert (tracked.verdict.outcome, seen.terminals) == ("truncated", ["error"]), (at, length)
            assert "Ebb and flood".startswith(seen.text) and b"write_file" not in tracked.received
            assert DONE not in tracked.received


@each_direction
def test_a_limit_stays_a_limit_and_loses_its_cut_call(client, spoken):
    tracked = track(spoken, *frames(spoken, TEXT, ARGUMENTS[:20], at_limit=True), client_dialect=client)
    seen = Read.of(tracked.received)
    assert (seen.content, seen.stop, tracked.withheld_calls) == ((TEXT, "", []), STOPS[client][2], 1)
    assert_one_answer(client, tracked.received)


@pytest.mark.parametrize("client", ["responses", "messages"])
def test_interleaved_calls_come_out_one_after_another_and_a_plain_stop_becomes_a_tool_stop(client):
    def fragment(index, arguments, **more):
        return chunk({"tool_calls": [{"index": index, "function": {"arguments": arguments, **more}}]})

    stream = [fragment(0, '{"a"', name="f"), fragment(1, '{"b"', name="g"), fragment(0, ":1}"), fragment(1, ":2}")]
    received = track("chat", *stream, chunk({"content": "Done."}), chunk(reason="stop"), client_dialect=client).received
    seen = Read.of(received)
    assert (seen.content, seen.stop) == (("Done.", "", [("f", {"a": 1}), ("g", {"b": 2})]), STOPS[client][1])
    assert_one_answer(client, received)
    opened = [event.get("content_block") or event.get("item") or {} for event in seen.events]
    ids = {each.get("call_id", each.get("id")) for each in opened if "name" in each}
    assert len(ids) == 2 and all(ids)


@pytest.mark.parametrize(
    ("name", "client", "usage"),
    [
        ("chat/parallel-calls", "messages", {"input_tokens": 286, "cache_read_input_tokens": 1024}),
        ("responses/reasoning-and-call", "messages", {"input_tokens": 152, "cache_read_input_tokens": 2048}),
        ("messages/thinking-and-calls", "chat", {"prompt_tokens": 2216, "cached_tokens": 1900}),
        ("messages/thinking-and-calls", "responses", {"input_tokens": 2216, "cached_tokens": 1900}),
        ("chat/plain", "responses", {"input_tokens": 12, "cached_tokens": 0}),
    ],
)
def test_cached_tokens_count_once(name, client, usage):
    told = json.loads(track(name.split("/")[0], *transcript(name), client_dialect=client, streams=False).released)[
        "usage"
    ]
    assert usage.items() <= (told | told.get("prompt_tokens_details", told.get("input_tokens_details", {}))).items()


@each_direction
def test_text_is_live_and_the_row_names_both_dialects(relay, provider, client, spoken):
    go_on, stream = threading.Event(), frames(spoken)
    begun = until(stream, "pump")
    script = provider.script([*begun, go_on, *stream[len(begun) :]])
    with relay.http.stream(
        "POST", path(client), json=request(client, spoken), headers=script.headers, timeout=5
    ) as response:
        lines = response.iter_lines()
        assert any("pump" in line for line in lines)
        go_on.set()
        rest = Read.of("\n".join(lines).encode())
    row = relay.row(response)
    assert (rest.terminals, row["dialect"], attempts(row, "dialect")) == (["finished"], client, [(spoken,)])
    assert (rest.tokens[1] is None, row["usage"]["estimated"]) == (client == "chat", False)  # Chat did not ask


@pytest.mark.parametrize("spoken", ["chat", "messages"])
def test_a_sockets_turns_are_translated_with_their_context(relay, provider, spoken):
    script = provider.script(frames(spoken))
    with open_socket(relay, script.headers) as socket:
        first = turn(socket, model=spoken)[-1]["response"]["id"]
        second = turn(socket, model=spoken, previous_response_id=first)
    assert Read(second).text == TEXT and second[-1]["response"]["id"] != first
    assert [message["role"] for message in script.asked[1].json["messages"]] == ["user", "assistant", "user"]


@each_direction
def test_an_overflow_is_worded_so_that_the_agent_compacts(relay, provider, client, spoken):
    refusal = http_error(
        400, "context_length_exceeded", "The maximum context length is 8000 tokens. You sent 9000 tokens."
    )
    if spoken == "messages":
        refusal = http_error(400, message="prompt is too long: 9000 tokens > 8000 maximum")
    response = ask(relay, client, provider.script(refusal), model=spoken)
    error = response.json()["error"] if response.is_error else Read.of(response.content).error
    if client == "messages":
        assert response.status_code == 400 and "prompt is too long: 9000 tokens > 8000 maximum" in error["message"]
    else:
        assert error["code"] == "context_length_exceeded"


def test_a_stop_sequence_that_the_provider_cannot_take_is_applied_across_deltas(relay, provider):
    script = provider.script(frames("responses"))
    seen = Read.of(ask(relay, "messages", script, model="responses", stop_sequences=["let press"]).content)
    assert (seen.text, seen.stop, seen.terminals) == ("The pump fails when the in", "stop_sequence", ["finished"])
