"""The vendors' SDKs hold a conversation, with reasoning and parallel calls, with a provider of another dialect."""

import json
from functools import cache

import anthropic
import openai
import pytest

from tests.kit.provider import Reply, http_error, json_reply
from tests.kit.streams import TEXT, frames, stream_of, until, whole
from tests.translation.conftest import each_direction
from tests.translation.conversations import steps_in, tool

QUESTION = {"role": "user", "content": "When is high tide?"}
CALLS = [("look_up", {"port": "Bodø"}), ("look_up", {"port": "Vardø"})]


@cache
def sdks(url):
    """Making one takes longer than a test."""
    settings = {"api_key": "key", "max_retries": 0}
    return openai.OpenAI(base_url=f"{url}/v1", **settings), anthropic.Anthropic(base_url=url, **settings)


class Chat:
    """Each `say` adds the answer and its calls' results to the history, and returns its text and calls."""

    def __init__(self, relay, script, model, streams=True):
        self.openai, self.anthropic = (each.with_options(default_headers=script.headers) for each in sdks(relay.url))
        self.history, self.model, self.streams = [QUESTION], model, streams

    def say(self):
        api = self.openai.chat.completions
        fields = {"model": self.model, "messages": self.history, "extra_body": {"tools": [tool("chat", "look_up")]}}
        if self.streams:
            with api.stream(**fields) as stream:
                message = stream.get_final_completion().choices[0].message
        else:
            message = api.create(**fields).choices[0].message
        calls = message.tool_calls or ()
        self.history += [
            message.to_dict(),
            *({"role": "tool", "tool_call_id": each.id, "content": "Six."} for each in calls),
        ]
        return message.content, [(each.function.name, json.loads(each.function.arguments)) for each in calls]


class Responses(Chat):
    def say(self):
        api = self.openai.responses
        fields = {"model": self.model, "input": self.history, "store": False, "tools": [tool("responses", "look_up")]}
        if self.streams:
            with api.stream(**fields) as stream:
                response = stream.get_final_response()
        else:
            response = api.create(**fields)
        calls = [item for item in response.output if item.type == "function_call"]
        self.history += [item.to_dict(warnings=False) for item in response.output]
        self.history += [{"type": "function_call_output", "call_id": each.call_id, "output": "Six."} for each in calls]
        return response.output_text, [(each.name, json.loads(each.arguments)) for each in calls]


class Messages(Chat):
    def say(self):
        api = self.anthropic.messages
        fields = {
            "model": self.model,
            "messages": self.history,
            "max_tokens": 999,
            "tools": [tool("messages", "look_up")],
        }
        if self.streams:
            with api.stream(**fields) as stream:
                blocks = stream.get_final_message().content
        else:
            blocks = api.create(**fields).content
        calls = [block for block in blocks if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": each.id, "content": "Six."} for each in calls]
        self.history += [{"role": "assistant", "content": [block.to_dict() for block in blocks]}]
        self.history += [{"role": "user", "content": results}] * bool(results)
        return "".join(block.text for block in blocks if block.type == "text"), [
            (each.name, each.input) for each in calls
        ]


CLIENTS = {"chat": Chat, "responses": Responses, "messages": Messages}


def calling(spoken):
    return whole(spoken, "Looking.", calls=[(name, json.dumps(given)) for name, given in CALLS], thought="Two ports.")


def in_kind(spoken, document):
    return lambda asked: stream_of(spoken, document) if asked.json.get("stream") else json_reply(document)


@each_direction
@pytest.mark.parametrize("streams", [True, False], ids=["stream", "json"])
def test_a_tool_loop_runs_and_signed_reasoning_returns_to_its_maker(relay, provider, client, spoken, streams):
    document = calling(spoken)
    script = provider.script(in_kind(spoken, document), in_kind(spoken, whole(spoken)))
    sdk = CLIENTS[client](relay, script, spoken, streams)
    assert [sdk.say(), sdk.say()] == [("Looking.", CALLS), (TEXT, [])]
    second = script.asked[1].json
    said = [("assistant", "Looking."), *(("call", *call) for call in CALLS)]
    assert steps_in(second) == [("user", QUESTION["content"]), *said, ("result", 0, "Six."), ("result", 1, "Six.")]
    if spoken == "messages":
        assert second["messages"][1]["content"][0] == document["content"][0]
    elif spoken == "responses":
        assert second["input"][1]["encrypted_content"] == document["output"][0]["encrypted_content"]
    else:
        assert second["messages"][1]["reasoning_details"] == document["choices"][0]["message"]["reasoning_details"]


@pytest.mark.parametrize("client", ["chat", "responses"])
@pytest.mark.parametrize("stranger", ["other", "chat", "responses"])
def test_and_to_no_one_else_even_in_the_clients_own_dialect(relay, provider, client, stranger):
    script = provider.script(stream_of("messages", calling("messages")), frames(stranger.replace("other", "messages")))
    sdk = CLIENTS[client](relay, script, "messages")
    sdk.say()
    sdk.model = stranger
    assert sdk.say() == (TEXT, [])
    body = script.asked[1].body
    assert not any(
        trace in body for trace in (b"signed-by", b'"signature"', b'"encrypted_content":', b'reasoning.encrypted"')
    )
    assert len(steps_in(script.asked[1].json)) == 6


@each_direction
def test_a_cut_raises_and_an_error_keeps_its_class_words_and_wait(relay, provider, client, spoken):
    library = anthropic if client == "messages" else openai
    script = provider.script(
        Reply(until(frames(spoken), "below"), "drop"), http_error(429, None, "Not so fast.", retry_after="40")
    )
    sdk = CLIENTS[client](relay, script, f"{spoken}-limited-{client}")
    with pytest.raises(library.APIError, match="upstream_reset"):
        sdk.say()
    with pytest.raises(library.RateLimitError, match="Not so fast") as raised:
        sdk.say()
    response = raised.value.response
    kind = response.json()["error"]["type" if client == "messages" else "code"]
    assert (response.headers["retry-after"], kind) == (
        "40",
        "rate_limit_error" if client == "messages" else "rate_limit_exceeded",
    )


@each_direction
def test_one_vendor_finishes_what_another_cut(relay, provider, client, spoken):
    for first, second in ((client, spoken), (spoken, client)):
        script = provider.script(until(frames(first), "below"), frames(second, TEXT, '{"port": "Bodø"}'))
        assert CLIENTS[client](relay, script, f"{first}+{second}").say() == (TEXT, [("write_file", {"port": "Bodø"})])
        assert [asked.upstream for asked in script.asked] == [first, second]
