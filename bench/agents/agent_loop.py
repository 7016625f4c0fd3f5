"""Runs an agent that writes a file against `relay faults`, directly and through a relay, and counts the harm.

    uv run --group clients python -m bench.agents.agent_loop

A turn is one run of the agent: the model calls the tool, reads its result, and answers in words.
"""

import argparse
import asyncio
import logging
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import agents
import pydantic_ai
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from relay.faults import answers, orders
from tests.kit import processes

MODEL = "mix:rate=0.3"
WHOLE_ANSWER = answers.story(orders.parse(MODEL).words)
POLICIES = {"direct": None, "relay": {}, "relay, whole": {"delivery": "whole"}}
CLIENT_COLUMNS = ("finished", "raised", "silently partial", "tool runs", "partial arguments", "run twice")
COLUMNS = (*CLIENT_COLUMNS, "attempts lost")


async def with_agents(client: AsyncOpenAI, dialect: str, tool: Callable, prompt: str) -> str:
    agents.set_tracing_disabled(True)
    kind = agents.OpenAIChatCompletionsModel if dialect == "chat" else agents.OpenAIResponsesModel
    agent = agents.Agent(name="writer", model=kind(MODEL, client), tools=[agents.function_tool(tool)])
    run = agents.Runner.run_streamed(agent, prompt)
    async for _ in run.stream_events():
        pass
    return run.final_output


async def with_pydantic_ai(client: AsyncOpenAI, dialect: str, tool: Callable, prompt: str) -> str:
    kind = OpenAIChatModel if dialect == "chat" else OpenAIResponsesModel
    agent = pydantic_ai.Agent(kind(MODEL, provider=OpenAIProvider(openai_client=client)), tools=[tool])
    return (await agent.run(prompt, event_stream_handler=_read_to_the_end)).output


async def _read_to_the_end(_context, events) -> None:
    """Having a handler is what makes pydantic-ai stream every request of a run."""
    async for _ in events:
        pass


FRAMEWORKS = {"agents": with_agents, "pydantic-ai": with_pydantic_ai}


async def one_turn(framework: str, client: AsyncOpenAI, dialect: str, prompt: str, folder: Path) -> Counter:
    runs = []

    def write_file(path: str = "untitled", body: str = "") -> str:
        """Write a file."""
        runs.append((path, body))
        (folder / Path(path).name).write_text(body)
        return "Written."

    intended = (f"path for {prompt}", f"body for {prompt}")  # how `relay faults` fills in string arguments
    try:
        answer = await FRAMEWORKS[framework](client, dialect, write_file, prompt)
    except Exception:
        ending = "raised"
    else:
        ending = "finished" if answer == WHOLE_ANSWER and intended in runs else "silently partial"
    partial = sum(run != intended for run in runs)
    return Counter({ending: 1, "tool runs": len(runs), "partial arguments": partial, "run twice": int(len(runs) > 1)})


async def all_turns(framework: str, dialect: str, url: str, turns: int, folder: Path) -> Counter:
    """The SDK keeps its default retries, as in an application."""
    counts = Counter(dict.fromkeys(CLIENT_COLUMNS, 0))
    async with AsyncOpenAI(base_url=f"{url}/v1", api_key="unused") as client:
        for number in range(turns):
            counts.update(await one_turn(framework, client, dialect, f"note {number}", folder))
    return counts


def measure(framework: str, dialect: str, path: str, turns: int, seed: int = 1) -> Counter:
    """One turn at a time against a new provider, so that the seed decides every fault."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(processes.faults(folder, seed))
        if (policy := POLICIES[path]) is not None:
            config = {"upstreams": {"faults": {"base_url": f"{server.url}/v1"}}, "policy": policy}
            server = stack.enter_context(processes.Relay(folder, config))
        counts = asyncio.run(all_turns(framework, dialect, server.url, turns, folder))
        if policy is not None:
            attempts = server.metric("relay_attempts_total")
            counts["attempts lost"] = int(attempts - server.metric("relay_attempts_total", outcome="completed"))
        return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--frameworks", nargs="+", choices=FRAMEWORKS, default=list(FRAMEWORKS))
    parser.add_argument("--dialects", nargs="+", choices=["chat", "responses"], default=["chat", "responses"])
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    logging.disable()  # the frameworks log each fault
    print("| framework | dialect | path |", " | ".join(COLUMNS), "|\n" + "|---" * (len(COLUMNS) + 3) + "|")
    for framework in options.frameworks:
        for dialect in options.dialects:
            for path in POLICIES:
                counts = measure(framework, dialect, path, options.turns, options.seed)
                cells = " | ".join(str(counts.get(name, "-")) for name in COLUMNS)
                print(f"| {framework} | {dialect} | {path} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
