"""A setting that a model refuses is mended, and only a mend that was needed is remembered."""

import json
import re
import uuid

import pytest

from tests.kit.provider import http_error, json_reply
from tests.kit.streams import TEXT, Read, ask, chunk, frames
from tests.translation.conversations import tool, written

CALLED = [("user", "When?"), ("call", "look_up", {"port": "Bodø"}), ("result", 0, "At six."), ("user", "And then?")]
EFFORT = {"reasoning_effort": "high"}
ADAPTIVE = "adaptive thinking is not supported on this model"


@pytest.fixture
def model_that(relay, provider):
    """A new model that answers `complain(body)` with a 400 unless that is empty. Gives a function to ask it."""

    def model_that(client, spoken, complain, answer=None):
        def reply(asked):
            words = complain(asked.json)
            if isinstance(words, dict):
                return json_reply({"error": words}, 400)
            return http_error(400, message=words) if words else answer or frames(spoken)

        def bodies(text=TEXT, **fields):
            script = provider.script(reply)
            response = ask(relay, client, script, model=model, **fields)
            assert Read.of(response.content).text == text, response.text
            return [asked.json for asked in script.asked]

        model = f"{spoken}-{uuid.uuid4().hex}"
        return bodies

    return model_that


@pytest.mark.parametrize(
    "words",
    [
        "max_tokens is too large. This model supports at most 8,192 completion tokens.",
        "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens",
        "Invalid max_tokens value, the valid range of max_tokens is [1,8192]",
        "`max_tokens` must be less than or equal to `8192`",
        "maxOutputTokens has a supported range from 1 (inclusive) to 8193 (exclusive).",
    ],
)
def test_a_limit_is_lowered_and_none_is_added(model_that, words):
    asks = model_that("responses", "chat", lambda body: body.get("max_tokens", 0) > 8192 and words)
    assert [body["max_tokens"] for body in asks(max_output_tokens=32_000)] == [32_000, 8192]
    assert [body.get("max_tokens") for body in asks()] == [None]


def test_one_refused_effort_does_not_cost_the_others(model_that):
    def complain(body):
        effort = body.get("reasoning", {}).get("effort")
        words = f"Unsupported value: '{effort}' is not supported with this model. Supported values include 'low'."
        return effort in ("xhigh", "minimal") and {"message": words, "param": "reasoning.effort"}

    asks = model_that("chat", "responses", complain)
    asked = ("xhigh", "minimal", "xhigh", "low")
    sent = [[body.get("reasoning", {}).get("effort") for body in asks(reasoning_effort=each)] for each in asked]
    assert sent == [["xhigh", "high"], ["minimal", None], ["high"], ["low"]]
    assert "include" in asks()[0]


def test_an_effort_is_dropped_for_a_model_that_takes_none(model_that):
    words = "Unrecognized request argument supplied: reasoning_effort"
    asks = model_that("responses", "chat", lambda body: "reasoning_effort" in body and words)
    assert [body.get("reasoning_effort") for body in asks(reasoning={"effort": "max"})] == ["max", "high", None]
    assert len(asks(reasoning={"effort": "low"})) == 1


@pytest.mark.parametrize(("limit", "budget"), [(32_000, 24_576), (10_000, 8192), (4096, 2048), (2048, None)])
def test_an_older_claude_gets_a_budget_that_leaves_room_for_the_answer(model_that, limit, budget):
    def complain(body):
        if "output_config" in body:
            return "This model does not support the effort parameter."
        return body.get("thinking", {}).get("type") == "adaptive" and ADAPTIVE

    last = model_that("chat", "messages", complain)(max_tokens=limit, **EFFORT)[-1]
    assert last.get("thinking", {}).get("budget_tokens") == budget


def test_a_refused_signature_costs_that_request_its_reasoning_and_no_later_one_its_thinking(relay, provider):
    def reply(asked):
        if b'"signature"' in asked.body:
            return http_error(400, message="messages.1.content.0: Invalid `signature` in `thinking` block")
        return frames("messages", thought="Two tides.")

    script, fields = provider.script(reply), {"model": "messages-signs", "reasoning": {"effort": "high"}}
    output = Read.of(ask(relay, "responses", script, **fields).content).events[-1]["response"]["output"]
    history = [{"role": "user", "content": "When?"}, *output, {"role": "user", "content": "And then?"}]
    for _ in range(2):
        assert Read.of(ask(relay, "responses", script, input=history, **fields).content).text == TEXT
    assert [b'"signature"' in asked.body for asked in script.asked] == [False, True, False, True, False]
    assert all("thinking" in asked.json and "output_config" in asked.json for asked in script.asked)


def test_stops_that_a_model_refuses_are_applied_by_the_relay(model_that):
    asks = model_that("messages", "chat", lambda body: "stop" in body and "Unsupported parameter: 'stop'")
    assert len(asks("The pump", stop_sequences=[" fails"])) == 2


def test_mistral_gets_its_ids_and_a_message_after_the_results(model_that):
    def complain(body):
        if not re.fullmatch(r"[A-Za-z0-9]{9}", body["messages"][2]["tool_call_id"]):
            return "Tool call id was call_0 but must be a-z, A-Z, 0-9, with a length of 9."
        return body["messages"][3]["role"] == "user" and "Unexpected role 'user' after role 'tool'"

    messages = model_that("messages", "chat", complain)(**written("messages", CALLED))[-1]["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant", "user"]
    assert messages[1]["tool_calls"][0]["id"] == messages[2]["tool_call_id"]


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        ("thinking is enabled but reasoning_content is missing", '"reasoning_content": " "'),
        ("Function call is missing a thought_signature. INVALID_ARGUMENT", "skip_thought_signature_validator"),
    ],
)
def test_missing_reasoning_gets_a_stand_in(model_that, words, wanted):
    asks = model_that("messages", "chat", lambda body: wanted not in json.dumps(body["messages"][1]) and words)
    assert len(asks(**written("messages", CALLED))) == 2


def test_geminis_signature_returns_on_its_call(relay, provider):
    signed = {"extra_content": {"google": {"thought_signature": "c2lnbmVk"}}}
    call = {"index": 0, "id": "", "function": {"name": "look_up", "arguments": "{}"}, **signed}
    script = provider.script([chunk({"tool_calls": [call]}), chunk(reason="stop")], frames("chat"))
    fields = {"model": "chat", "tools": [tool("responses", "look_up")]}
    output = Read.of(ask(relay, "responses", script, **fields).content).events[-1]["response"]["output"]
    result = {"type": "function_call_output", "call_id": output[-1]["call_id"], "output": "At six."}
    ask(relay, "responses", script, input=[{"role": "user", "content": "When?"}, *output, result], **fields)
    assert signed.items() <= script.asked[1].json["messages"][1]["tool_calls"][0].items()


@pytest.mark.parametrize(
    "words",
    [
        "This model's maximum context length is 32768 tokens and your request has {} input tokens.",
        "This model's maximum context length is 32768 tokens. You requested more ({} in the messages).",
        "input length and `max_tokens` exceed context limit: {} + 32000 > 32768",
    ],
)
def test_a_limit_that_does_not_fit_behind_the_input_is_lowered_once_unless_the_agent_should_compact(
    relay, provider, words
):
    for used, limits, status in ((20_000, [32_000, 12_768], 200), (31_000, [32_000], 400)):
        refusal = http_error(400, message=words.format(used))
        script = provider.script(refusal, frames("chat"))
        assert ask(relay, "messages", script, model="chat-small", max_tokens=32_000).status_code == status
        assert [asked.json["max_tokens"] for asked in script.asked] == limits
