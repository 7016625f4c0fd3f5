"""Each Python client, streaming one answer with its own retries off. The optional ones are imported late."""

import anthropic
import openai

KEY = "unused"
PROMPT = "Tell me a story."
MESSAGES = [{"role": "user", "content": PROMPT}]


def _openai(url):
    return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)


async def openai_sdk(url, dialect, model):
    async with _openai(url) as client:
        if dialect == "chat":
            async for chunk in await client.chat.completions.create(model=model, messages=MESSAGES, stream=True):
                yield "".join(choice.delta.content or "" for choice in chunk.choices)
        else:
            async for event in await client.responses.create(model=model, input=PROMPT, stream=True):
                if event.type == "response.output_text.delta":
                    yield event.delta


async def anthropic_sdk(url, dialect, model):
    async with (
        anthropic.AsyncAnthropic(base_url=url, api_key=KEY, max_retries=0) as client,
        client.messages.stream(model=model, max_tokens=1000, messages=MESSAGES) as stream,
    ):
        async for text in stream.text_stream:
            yield text


async def langchain(url, dialect, model):
    from langchain_openai import ChatOpenAI

    settings = {"base_url": f"{url}/v1", "api_key": KEY, "max_retries": 0}
    async with openai.DefaultAsyncHttpxClient() as http:  # its own is shared, and would outlive this event loop
        chat = ChatOpenAI(model=model, use_responses_api=dialect == "responses", http_async_client=http, **settings)
        async for chunk in chat.astream(PROMPT):
            yield chunk.text


async def pydantic_ai(url, dialect, model):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    kind = OpenAIChatModel if dialect == "chat" else OpenAIResponsesModel
    async with _openai(url) as client:
        agent = Agent(kind(model, provider=OpenAIProvider(openai_client=client)))
        async with agent.run_stream(PROMPT) as run:
            async for text in run.stream_text(delta=True, debounce_by=None):
                yield text


async def agents_sdk(url, dialect, model):
    from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, set_tracing_disabled

    set_tracing_disabled(True)
    kind = OpenAIChatCompletionsModel if dialect == "chat" else OpenAIResponsesModel
    async with _openai(url) as client:
        run = Runner.run_streamed(Agent(name="writer", model=kind(model, client)), PROMPT)
        async for event in run.stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                yield event.data.delta
