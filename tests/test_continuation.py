"""A cut answer is finished with no gap and no repeat, or reported."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relay.core.seam import PrefilledSeam, SeamMismatch, VerifiedSeam
from relay.faults.answers import conversation, in_pieces
from tests.kit.processes import QUICK, Relay
from tests.kit.provider import http_error, json_reply
from tests.kit.streams import ARGUMENTS, DIALECTS, TEXT, WITH_TOOLS, Read, ask, frame, frames, until, whole

STYLES = ("trailing", "continue_final_message", "prefix", "partial")
SENT = TEXT[: TEXT.index(" the vapour")]
each_dialect = pytest.mark.parametrize("dialect", WITH_TOOLS)


@pytest.fixture(scope="module")
def relay(tmp_path_factory, provider):
    upstreams = {name: provider.upstream(name) for name in "ab"} | {
        each: provider.upstream(prefill=each) for each in STYLES
    }
    routes = [{"model": each, "targets": [{"upstream": each}]} for each in STYLES]
    routes += [{"model": "m", "targets": [{"upstream": "a"}, {"upstream": "b"}]}]
    config = {"upstreams": upstreams, "routes": routes, "policy": {**QUICK, "max_continuations": 3}}
    with Relay(tmp_path_factory.mktemp("relay"), config) as running:
        yield running


def assert_one_answer(dialect, content):
    """What a stream helper needs: one id, positions without gaps, and a last snapshot that holds everything."""
    events = Read.of(content).events
    kinds = [event.get("type") for event in events]
    if dialect == "chat":
        assert len({event["id"] for event in events}) == 1
    elif dialect == "messages":
        steps = [
            (event["type"], event["index"]) for event in events if event["type"].endswith(("block_start", "block_stop"))
        ]
        assert steps == [(f"content_block_{step}", n) for n in range(len(steps) // 2) for step in ("start", "stop")]
        assert kinds.count("message_start") == 1
    else:
        output = events[-1]["response"]["output"]
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        assert [event["output_index"] for event in events if event["type"].endswith("item.added")] == list(
            range(len(output))
        )
        assert [event["item"] for event in events if event["type"].endswith("item.done")] == output
        assert "".join(part["text"] for item in output for part in item.get("content", ())) == Read(events).text
        assert kinds.count("response.created") == 1 and events[-1]["response"]["id"] == events[0]["response"]["id"]


@each_dialect
@settings(max_examples=120)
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


def join(seam, *pieces):
    text = "".join(piece if seam.settled else seam.feed(piece) for piece in pieces)
    return text if seam.settled else text + seam.close(by_call=False)


def test_where_several_overlaps_fit_the_one_asked_for_wins():
    assert join(VerifiedSeam("ab" * 50, call_had_begun=False), *"ab" * 23, "!") == "ababab!"


@pytest.mark.parametrize("added", ["", ".", "\n"])
def test_a_reply_that_adds_no_word_can_end_only_a_finished_sentence(added):
    assert join(VerifiedSeam(TEXT, call_had_begun=False), TEXT[-40:], added) == added
    with pytest.raises(SeamMismatch):
        join(VerifiedSeam(SENT, call_had_begun=False), SENT[-40:], added)


def test_the_instructions_tag_is_no_part_of_the_answer():
    assert join(VerifiedSeam(SENT), *SENT[-40:], *"</end> it") == " it"
    assert join(VerifiedSeam(SENT), *SENT[-40:], *"</em>") == "</em>"
    with pytest.raises(SeamMismatch):
        join(VerifiedSeam(SENT), SENT + "</end>")


def test_a_longer_overlap_is_waited_for():
    sent = "The same opening words. Then others. The same opening words."
    assert join(VerifiedSeam(sent, call_had_begun=False), *sent, " End.") == " End."


@pytest.mark.parametrize(
    ("sent", "reply", "new"),
    [
        ("one two ", " three", "three"),
        ("one two ", "three", "three"),
        ("one two\n", "\n\nthree", "\nthree"),
        ("one tw", "one two", "o"),
        ("one tw", "o", "o"),
        ("one tw", "one", "one"),
    ],
)
def test_a_prefill_is_joined_across_whitespace_and_echoes(sent, reply, new):
    assert join(PrefilledSeam(sent), *reply) == new


@pytest.mark.parametrize(
    ("sent", "reply"), [("*", "*bold**"), (f"\n{SENT}", TEXT), (TEXT[:60], TEXT[:30] + " or else")]
)
def test_a_doubtful_echo_is_refused(sent, reply):
    with pytest.raises(SeamMismatch):
        join(PrefilledSeam(sent), reply)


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


def thinking(dialect, thought, text=TEXT, arguments=None):
    document = whole(dialect, text, arguments)
    if dialect == "chat":
        document["choices"][0]["message"]["reasoning_details"] = [
            {"type": "reasoning.text", "text": thought, "signature": "s"}
        ]
    elif dialect == "messages":
        document["content"].insert(0, {"type": "thinking", "thinking": thought, "signature": "s"})
    else:
        summary = [{"type": "summary_text", "text": thought}]
        document["output"].insert(0, {"type": "reasoning", "id": thought, "summary": summary, "encrypted_content": "e"})
    return DIALECTS[dialect].unfold(document, split=in_pieces)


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
    return DIALECTS[dialect].unfold(document)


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
