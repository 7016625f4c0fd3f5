"""The vendors' own SDKs read healthy streams, and raise on each cut."""

from functools import cache

import anthropic
import openai
import pytest

from relay.faults.answers import ANNOUNCEMENT, story
from tests.kit.processes import QUICK, Relay

HI = [{"role": "user", "content": "hi"}]
CUTS = {
    "eof": "adapter_eof",
    "drop": "upstream_reset",
    "reset": "upstream_reset",
    "stall": "upstream_stall_timeout",
    "done": "missing_terminal_event",
    "malformed": "malformed_frame",
    "error": "upstream_error",
    "empty": "adapter_eof",
    "half-call:say=1": "adapter_eof",
    "429": "429",
}


@cache
def oai(relay):
    return openai.OpenAI(base_url=f"{relay.url}/v1", api_key="key", max_retries=0)


@cache
def claude(relay):
    return anthropic.Anthropic(base_url=relay.url, api_key="key", max_retries=0)


def chat_loop(relay, model):
    chunks = oai(relay).chat.completions.create(model=model, messages=HI, stream=True)
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def completions_loop(relay, model):
    return "".join(
        chunk.choices[0].text for chunk in oai(relay).completions.create(model=model, prompt="hi", stream=True)
    )


def responses_loop(relay, model):
    events = oai(relay).responses.create(model=model, input="hi", store=False, stream=True)
    return "".join(event.delta for event in events if event.type == "response.output_text.delta")


def messages_loop(relay, model):
    events = claude(relay).messages.create(model=model, messages=HI, max_tokens=999, stream=True)
    return "".join(getattr(event.delta, "text", "") for event in events if event.type == "content_block_delta")


def chat_helper(relay, model):
    with oai(relay).chat.completions.stream(model=model, messages=HI) as stream:
        message = stream.get_final_completion().choices[0].message
    return message.content + "".join(f" [{call.function.name}]" for call in message.tool_calls or ())


def responses_helper(relay, model):
    with oai(relay).responses.stream(model=model, input="hi", store=False) as stream:
        response = stream.get_final_response()
    return response.output_text + "".join(f" [{item.name}]" for item in response.output if item.type == "function_call")


def messages_helper(relay, model):
    with claude(relay).messages.stream(model=model, messages=HI, max_tokens=999) as stream:
        blocks = stream.get_final_message().content
    return "".join(block.text if block.type == "text" else f" [{block.name}]" for block in blocks)


HELPERS = [chat_helper, responses_helper, messages_helper]
READERS = [chat_loop, completions_loop, responses_loop, messages_loop, *HELPERS]


@pytest.mark.parametrize("read", READERS)
def test_a_healthy_stream_is_read_whole(relay_to_faults, read):
    assert read(relay_to_faults, "healthy") == story(24)


@pytest.mark.parametrize("fault", CUTS)
@pytest.mark.parametrize("read", READERS)
def test_a_cut_raises_and_names_its_cause(relay_to_faults, read, fault):
    with pytest.raises((openai.APIError, anthropic.APIError), match=CUTS[fault]):
        read(relay_to_faults, fault)


@pytest.mark.parametrize("read", [chat_loop, responses_loop, messages_loop, messages_helper])
def test_without_the_relay_the_same_cut_is_silent(faults, read):
    text = read(faults, "eof")
    assert text and story(24).startswith(text) and text != story(24)


@pytest.fixture(scope="module")
def resuming(tmp_path_factory, faults):
    config = {"upstreams": {"a": {"base_url": f"{faults.url}/v1"}}, "policy": {**QUICK, "max_continuations": 3}}
    with Relay(tmp_path_factory.mktemp("relay"), config) as relay:
        yield relay


@pytest.mark.parametrize("read", HELPERS)
def test_stream_helpers_take_a_spliced_stream_for_one_answer(resuming, read):
    assert read(resuming, "drop:first=3,words=200") == story(200)
    assert read(resuming, "half-call:first=1,say=1") == f"{ANNOUNCEMENT} [write_file]"


def test_responses_connect_runs_turns_and_survives_a_cut(relay_to_faults):
    def last_event(model):
        connection.response.create(model=model, input="hi", store=False)
        return next(event for event in connection if event.type in ("response.completed", "response.failed"))

    with oai(relay_to_faults).responses.connect() as connection:
        assert last_event("eof").type == "response.failed"
        assert last_event("empty:first=1").response.output_text == story(24)
