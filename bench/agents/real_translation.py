"""Holds a two-turn conversation with a real model through each direction of translation, with the official SDKs.

    uv run python -m bench.agents.real_translation http://127.0.0.1:8080/v1 --model m

The server must need no key and speak all three dialects, as llama.cpp does. Each conversation, at temperature 0, is
compared with the same one held directly: the same texts and the same token counts, or the exit status is 1.
"""

import argparse
import sys
import tempfile
from itertools import product

import anthropic
import openai

from tests.kit.processes import Child

SYSTEM = "Answer in one short sentence."
QUESTIONS = ("My name is Zoë and I live in Lisbon. Where do I live?", "And what is my name?")
LIMIT = 60


def chat(url: str, model: str, history: list, stream: bool):
    api = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0).chat.completions
    messages = [{"role": "system", "content": SYSTEM}, *history]
    request = {"model": model, "messages": messages, "temperature": 0, "max_tokens": LIMIT}
    if stream:
        with api.stream(**request, stream_options={"include_usage": True}) as events:
            answer = events.get_final_completion()
    else:
        answer = api.create(**request)
    message = answer.choices[0].message
    history.append(message.to_dict())
    return message.content, answer.usage.prompt_tokens, answer.usage.completion_tokens


def responses(url: str, model: str, history: list, stream: bool):
    api = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0).responses
    request = {"model": model, "instructions": SYSTEM, "input": history, "temperature": 0, "max_output_tokens": LIMIT}
    if stream:
        with api.stream(**request, store=False) as events:
            answer = events.get_final_response()
    else:
        answer = api.create(**request, store=False)
    history += [item.to_dict() for item in answer.output]
    return answer.output_text, answer.usage.input_tokens, answer.usage.output_tokens


def messages(url: str, model: str, history: list, stream: bool):
    api = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0).messages
    request = {"model": model, "system": SYSTEM, "messages": history, "max_tokens": LIMIT}
    if stream:
        with api.stream(**request, extra_body={"temperature": 0}) as events:
            answer = events.get_final_message()
    else:
        answer = api.create(**request, extra_body={"temperature": 0})
    history.append({"role": "assistant", "content": answer.content})
    usage = answer.usage
    read = usage.input_tokens + (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
    return "".join(block.text for block in answer.content), read, usage.output_tokens


CLIENTS = {"chat": chat, "responses": responses, "messages": messages}


def converse(client: str, url: str, model: str, *, stream: bool) -> list[tuple[str, int, int]]:
    """Each answer's text, input tokens and output tokens. Answers go back as the SDK gave them."""
    history, turns = [], []
    for question in QUESTIONS:
        history.append({"role": "user", "content": question})
        turns.append(CLIENTS[client](url, model, history, stream))
    return turns


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="the server's base URL, with its /v1")
    parser.add_argument("--model", default="m")
    options, failures = parser.parse_args(), 0
    direct = converse("chat", options.url.removesuffix("/v1"), options.model, stream=False)
    print(f"Directly: {direct}\n\n| client | upstream | streamed | result |\n|---|---|---|---|")
    for upstream in CLIENTS:
        with tempfile.TemporaryDirectory() as folder:
            serve = ["serve", "--upstream", options.url, "--speaks", upstream]
            with Child(serve, folder, XDG_DATA_HOME=folder) as relay:
                for client, stream in product([name for name in CLIENTS if name != upstream], (True, False)):
                    try:
                        got = converse(client, relay.url, options.model, stream=stream)
                    except (openai.OpenAIError, anthropic.AnthropicError) as error:
                        got = repr(error)
                    failures += got != direct
                    print(f"| {client} | {upstream} | {stream} | {'same' if got == direct else got} |", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
