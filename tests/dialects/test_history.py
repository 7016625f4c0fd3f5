"""A call that was cut leaves the history, with everything that depends on it."""

import pytest

from tests.kit.provider import http_error
from tests.kit.streams import ask, frames


@pytest.fixture
def repaired(relay_to_provider, provider):
    """The history that the provider got, and how many calls the row says were removed."""

    def repaired(dialect, history):
        field, script = "input" if dialect == "responses" else "messages", provider.script(frames(dialect))
        row = relay_to_provider.row(ask(relay_to_provider, dialect, script, **{field: history}))
        return script.asked[0].json[field], row["repaired_calls"]

    return repaired


def chat_turn(arguments, content=None):
    calls = [{"id": "0", "function": {"arguments": arguments}}]
    return [{"role": "assistant", "content": content, "tool_calls": calls}, {"role": "tool", "tool_call_id": "0"}]


def responses_turn(name, *arguments):
    calls = [{"type": "function_call", "call_id": f"{name}{text}", "arguments": text} for text in arguments]
    outputs = [{"type": "function_call_output", "call_id": each["call_id"]} for each in calls]
    return [{"type": "reasoning", "id": name}, *calls, *outputs]


def messages_turn(**inputs):
    calls = [{"type": "tool_use", "id": name, "name": "f", "input": given} for name, given in inputs.items()]
    results = [{"type": "tool_result", "tool_use_id": name, "content": "ok"} for name in inputs]
    return [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]


def test_chat_keeps_what_is_sound_even_under_a_reused_id(repaired):
    legacy = [
        {"role": "assistant", "function_call": {"name": "f", "arguments": "{"}},
        {"role": "function", "name": "f"},
    ]
    history = [*chat_turn("{}"), *chat_turn("{", "Sure."), *chat_turn(""), *chat_turn("{"), *legacy]
    kept = [*chat_turn("{}"), {"role": "assistant", "content": "Sure."}, *chat_turn("")]
    assert repaired("chat", history) == (kept, 3)


def test_responses_loses_only_the_reasoning_that_is_left_dangling(repaired):
    history = [*responses_turn("a", "{"), *responses_turn("b", "{", "{}"), *responses_turn("c", "[")]
    assert repaired("responses", history) == (responses_turn("b", "{}"), 3)


def test_reasoning_that_lost_its_call_does_not_stay_before_a_users_words(repaired):
    reasoning, call, _ = responses_turn("a", "{")
    question = {"role": "user", "content": "Well?"}
    assert repaired("responses", [question, reasoning, call, question]) == ([question, question], 1)


def test_messages_loses_the_result_with_its_call(repaired):
    history = [*messages_turn(cut='{"a": "b', sound={"a": 1}), *messages_turn(alone="{")]
    assert repaired("messages", history) == (messages_turn(sound={"a": 1}), 2)


WRONG = {
    "chat": ("messages", chat_turn("{'port': 1}")),
    "responses": ("input", responses_turn("a", '{"port": 1,}')),
}


@pytest.mark.parametrize("dialect", WRONG)
def test_a_call_that_is_only_wrong_stays_until_the_provider_objects(repaired, relay_to_provider, provider, dialect):
    field, wrong = WRONG[dialect]
    question = {"role": "user", "content": "When is high tide?"}
    assert repaired(dialect, [question, *wrong]) == ([question, *wrong], 0)
    script = provider.script(http_error(400, message="Arguments must be JSON."), frames(dialect))
    row = relay_to_provider.row(ask(relay_to_provider, dialect, script, **{field: [question, *wrong]}))
    assert (script.upstreams, script.asked[1].json[field]) == ("aa", [question])
    assert (row["outcome"], row["repaired_calls"]) == ("completed", 1)


def test_it_is_sent_without_them_only_once(relay_to_provider, provider):
    script = provider.script(http_error(400))
    response = ask(relay_to_provider, "chat", script, messages=WRONG["chat"][1])
    assert (response.status_code, len(script.asked)) == (400, 2)
