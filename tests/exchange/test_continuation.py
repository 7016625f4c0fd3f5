"""A cut answer is finished with no gap and no repeat, or reported."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kit.answers import transcript
from tests.kit.processes import QUICK, Relay
from tests.kit.provider import http_error, json_reply
from tests.kit.reading import assert_one_answer
from tests.kit.streams import (
    ARGUMENTS,
    TEXT,
    WITH_TOOLS,
    Read,
    ask,
    conversation,
    frame,
    frames,
    stream_of,
    until,
    whole,
)

STYLES = ("trailing", "continue_final_message", "prefix", "partial")
SENT = TEXT[: TEXT.index(" the vapour")]
each_dialect = pytest.mark.parametrize("dialect", WITH_TOOLS)


@pytest.fixture(scope="module")
def relay(tmp_path_factory, provider):
    upstreams = {name: provider.upstream(name) for name in "ab"} | {
        each: provider.upstream(prefill=each) for each in STYLES
    }
    routes = [{"model": each, "targets": [{"upstream": each}]} for each in STYLES]
    routes += [{"model": "streamed-calls", "targets": [{"upstream": "a"}], "policy": {"tool_calls": "stream"}}]
    routes += [{"model": "m", "targets": [{"upstream": "a"}, {"upstream": "b"}]}]
    config = {"upstreams": upstreams, "routes": routes, "policy": {**QUICK, "max_continuations": 3}}
    with Relay(tmp_path_factory.mktemp("relay"), config) as running:
        yield running


@each_dialect
@settings(max_examples=50)
@given(
    answer=st.lists(
        st.sampled_from(["ab", "a", " ", "\n\n", "ha ha ", "世界", "The pump. ", "*"]), min_size=1, max_size=40
    ).map("".join),
    cuts=st.lists(st.floats(0, 1), min_size=1, max_size=3),
    size=st.integers(1, 30),
    manner=st.sampled_from(["obeys", "goes on", "echoes"]),
)
def test_any_answer_cut_anywhere_arrives_exactly_or_as_a_prefix_and_an_error(
    relay, provider, dialect, answer, cuts, size, manner
):
    def reply(asked):
        said = "".join(text for role, text in conversation(asked.json) if role == "assistant")
        start = {"obeys": max(0, len(said) - 40), "goes on": len(said), "echoes": 0}[manner]
        stream = frames(
            dialect, answer[start:], split=lambda text: [text[at : at + size] for at in range(0, len(text), size)]
        )
        body = b"".join(stream)
        return [body[: int(len(body) * cuts.pop())] if cuts else body]

    response = ask(relay, dialect, provider.script(reply), model="m" if manner == "obeys" else "trailing")
    seen = Read.of(response.content)
    if seen.terminals == ["finished"]:
        assert seen.text == answer
        assert_one_answer(dialect, response.content)
    else:
        assert answer.startswith(seen.text) and seen.terminals == ["error"]
        assert manner != "obeys" or not answer[len(seen.text) :].strip(". \n")


@pytest.mark.parametrize(
    ("style", "in_message", "in_request"),
    [
        ("trailing", {}, {}),
        ("prefix", {"prefix": True}, {}),
        ("partial", {"partial": True}, {}),
        ("continue_final_message", {}, {"continue_final_message": True, "add_generation_prompt": False}),
    ],
)
def test_each_prefill_style_asks_as_its_provider_wants(relay, provider, style, in_message, in_request):
    script = provider.script(until(frames("chat"), "below"), frames("chat", TEXT[len(SENT) :]))
    assert Read.of(ask(relay, "chat", script, model=style, max_tokens=100).content).text == TEXT
    first, second = (asked.json for asked in script.asked)
    messages = [*first["messages"], {"role": "assistant", "content": SENT, **in_message}]
    assert second == {**first, "messages": messages, "max_tokens": 100 - 13, **in_request}


def thinking(dialect, thought, arguments=None):
    return frames(dialect, TEXT, arguments, thought=thought)


@each_dialect
def test_after_signed_reasoning_the_same_target_goes_on_and_its_new_reasoning_is_dropped(relay, provider, dialect):
    script = provider.script(
        until(thinking(dialect, "FIRST"), "below"), thinking(dialect, "SECOND", arguments=ARGUMENTS)
    )
    content = ask(relay, dialect, script).content
    assert (Read.of(content).text, Read.of(content).arguments, script.upstreams) == (TEXT, ARGUMENTS, "aa")
    assert b"FIRST" in content and b"SECOND" not in content
    assert_one_answer(dialect, content)


@each_dialect
def test_a_cut_between_reasoning_and_text_asks_again(relay, provider, dialect):
    marker = {"chat": "FIRST", "messages": "signature_delta", "responses": "output_item.done"}[dialect]
    script = provider.script(until(thinking(dialect, "FIRST"), marker), thinking(dialect, "SECOND"))
    content = ask(relay, dialect, script).content
    assert Read.of(content).text == TEXT and b"SECOND" not in content
    assert script.asked[0].body == script.asked[1].body
    assert_one_answer(dialect, content)


@pytest.mark.parametrize("dialect", ["responses", "messages"])
def test_half_a_reasoning_item_cannot_be_closed_so_the_cut_is_reported(relay, provider, dialect):
    script = provider.script(until(thinking(dialect, "Well then"), '" then"'), frames(dialect))
    assert (Read.of(ask(relay, dialect, script).content).terminals, len(script.asked)) == (["error"], 1)


@each_dialect
def test_a_refused_continuation_does_not_hide_the_cut(relay, provider, dialect):
    response = ask(relay, dialect, provider.script(until(frames(dialect), "below"), http_error(400, "no_prefill")))
    row = relay.row(response)
    assert (Read.of(response.content).error["code"], row["reason"], row["upstream"]) == (
        "adapter_eof",
        "adapter_eof",
        "a",
    )
    assert row["attempts"][1]["error"]["code"] == "no_prefill"


@each_dialect
def test_usage_covers_every_attempt_also_when_the_rest_comes_as_json(relay, provider, dialect):
    script = provider.script(until(frames(dialect), "below"), json_reply(whole(dialect)))
    response = ask(relay, dialect, script, stream_options={"include_usage": True})
    row, events = relay.row(response), Read.of(response.content).events
    told = [usage for event in events if (usage := event.get("response", event).get("usage"))][-1]
    written = sum(attempt["usage"]["output_tokens"] for attempt in row["attempts"])
    assert told.get("output_tokens", told.get("completion_tokens")) == row["usage"]["output_tokens"] == written
    assert row["usage"]["estimated"] and Read(events).text == TEXT


@pytest.mark.parametrize(
    ("dialect", "fields"),
    [
        ("chat", {"n": 2}),
        ("chat", {"audio": {"voice": "alloy"}}),
        ("responses", {"text": {"format": {"type": "json_schema"}}}),
        ("responses", {"tools": [{"type": "web_search"}]}),
        ("messages", {"tools": [{"type": "web_search_20250305"}]}),
        ("completions", {}),
    ],
)
def test_what_is_never_continued(relay, provider, dialect, fields):
    script = provider.script(until(frames(dialect), "below"), frames(dialect))
    assert (Read.of(ask(relay, dialect, script, **fields).content).terminals, len(script.asked)) == (["error"], 1)


def test_the_text_that_is_kept_is_bounded(relay, provider):
    script = provider.script(frames("chat", "x" * 5 * 2**20, split=lambda text: [text])[:2])
    assert (Read.of(ask(relay, "chat", script).content).terminals, len(script.asked)) == (["error"], 1)


def refusing(dialect):
    document = whole(dialect, "x")
    if dialect == "chat":
        document["choices"][0]["message"] = {"role": "assistant", "refusal": "No."}
    elif dialect == "responses":
        document["output"][0]["content"] = [{"type": "refusal", "refusal": "No."}]
    else:
        document |= {"content": [], "stop_reason": "refusal"}
    return stream_of(dialect, document)


@each_dialect
def test_a_prefill_that_is_refused_in_words_or_left_empty_does_not_finish_the_cut(relay, provider, dialect):
    for cut_after, reply in (("liquid.", refusing(dialect)), ("below", frames(dialect, ""))):
        script = provider.script(until(frames(dialect), cut_after), reply)
        assert Read.of(ask(relay, dialect, script, model="trailing").content).error["code"] == "adapter_eof"


@pytest.mark.parametrize(
    ("dialect", "closing"), [("responses", "output_item.done"), ("messages", "content_block_stop")]
)
def test_text_that_was_closed_needs_nothing_added(relay, provider, dialect, closing):
    script = provider.script(until(frames(dialect, "42"), closing), frames(dialect, "42"))
    seen = Read.of(ask(relay, dialect, script).content)
    assert (seen.text, seen.terminals) == ("42", ["finished"])


@each_dialect
def test_a_copy_that_soon_stops_leaves_no_trace_in_the_next_continuation(relay, provider, dialect):
    answer = f"{TEXT} Bubbles then form and collapse, which wears the impeller away."
    sent = answer[: answer.index(" and collapse")]
    cut, copy = until(frames(dialect, answer), "form"), frames(dialect, f"{sent} there.")
    response = ask(relay, dialect, provider.script(cut, copy, frames(dialect, answer[len(sent) - 40 :])))
    assert (Read.of(response.content).text, relay.row(response)["attempts"][1]["reason"]) == (answer, "seam_mismatch")
    assert_one_answer(dialect, response.content)


@each_dialect
def test_a_reply_that_ends_by_reciting_the_instruction_ends_in_the_cut(relay, provider, dialect):
    recital = frames(dialect, f"{SENT} the inlet pressure drops below</end>", split=list)
    script = provider.script(until(frames(dialect), "below"), recital, frames(dialect, "drops below</end> More."))
    seen = Read.of(ask(relay, dialect, script).content)
    assert (seen.terminals, seen.error["code"], len(script.asked)) == (["error"], "adapter_eof", 2)


def one_index(events):
    return [event | {"output_index": 0} if "output_index" in event else event for event in events]


def no_index_and_changing_ids(events):
    for number, event in enumerate(events):
        event.pop("output_index", None)
        event.get("item", {})["id"] = event["item_id"] = f"id{number}"
    return events


def text_only_when_done(events):
    return [event for event in events if event.get("output_index") != 0 or event["type"].endswith("item.done")]


@pytest.mark.parametrize("oddity", [one_index, no_index_and_changing_ids, text_only_when_done])
def test_a_reply_whose_items_are_oddly_named_is_still_one_answer(relay, provider, oddity):
    reply = [frame(event) for event in oddity(Read.of(b"".join(frames("responses", TEXT, ARGUMENTS))).events)]
    content = ask(relay, "responses", provider.script(until(frames("responses"), "below"), reply)).content
    assert (Read.of(content).text, Read.of(content).arguments) == (TEXT, ARGUMENTS)
    assert_one_answer("responses", content)


@each_dialect
def test_nothing_is_continued_behind_half_a_streamed_call(relay, provider, dialect):
    stream = frames(dialect, TEXT, ARGUMENTS)
    script = provider.script(until(stream, "path"), stream)
    seen = Read.of(ask(relay, dialect, script, model="streamed-calls").content)
    assert (seen.arguments, seen.terminals, len(script.asked)) == (ARGUMENTS[:12], ["error"], 1)


PROVIDER_TOOLS = {
    "chat": [
        frame({"id": "c", "choices": [{"index": 0, "delta": {"executed_tools": [{"index": 0, "type": "search"}]}}]})
    ],
    "responses": until(transcript("responses/web-search"), "output_item.done"),
    "messages": until(transcript("messages/web-search"), "content_block_stop"),
}


@each_dialect
@pytest.mark.parametrize("stream", [True, False])
def test_a_tool_that_the_provider_ran_is_never_run_again(relay, provider, dialect, stream):
    script = provider.script(PROVIDER_TOOLS[dialect], frames(dialect))
    row = relay.row(ask(relay, dialect, script, stream=stream))
    assert (row["reason"], len(script.asked)) == ("adapter_eof", 1)


def test_nor_is_one_that_ran_in_a_failed_json_answer(relay, provider):
    failed = {"status": "failed", "error": {"code": "x"}, "output": [{"type": "mcp_call"}]}
    script = provider.script(json_reply(failed))
    assert (ask(relay, "responses", script, stream=False).status_code, len(script.asked)) == (502, 1)


def test_a_prefill_that_the_provider_refuses_is_asked_for_again_with_an_instruction(relay, provider):
    refusal = http_error(400, "prefix_beside_tools")
    script = provider.script(until(frames("chat"), "below"), refusal, frames("chat"))
    response = ask(relay, "chat", script, model="prefix")
    assert Read.of(response.content).text == TEXT
    assert [asked.json["messages"][-1]["role"] for asked in script.asked] == ["user", "assistant", "user"]
    assert [attempt["kind"] for attempt in relay.row(response)["attempts"]] == ["first", "continuation"]


@pytest.mark.parametrize(("prompt", "outcome"), [([1, 2], "completed"), (["a", "b"], "truncated")])
def test_each_of_several_prompts_needs_its_reason_but_a_list_of_tokens_is_one(relay, provider, prompt, outcome):
    row = relay.row(ask(relay, "completions", provider.script(frames("completions")), prompt=prompt))
    assert row["outcome"] == outcome
