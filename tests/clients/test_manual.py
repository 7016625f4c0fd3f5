"""The manual's set-ups that need a real client."""

import os
import shlex

import pytest

from relay.faults.answers import story
from tests.clients.agents import HERE, PROGRAMS, Model, Turn
from tests.kit.manual import Terminal, blocks, commands
from tests.kit.provider import Provider
from tests.kit.streams import TEXT

pytestmark = [pytest.mark.clients, pytest.mark.usefixtures("node", "offline")]

PYTHON = {
    "anthropic": """import anthropic
messages = [{"role": "user", "content": "Hello"}]
print(anthropic.Anthropic().messages.create(model="healthy", max_tokens=99, messages=messages).content[0].text)""",
    "langchain": """from langchain_openai import ChatOpenAI
print(ChatOpenAI(model="healthy").invoke("Hello").text)""",
    "pydantic-ai": """from pydantic_ai import Agent
print(Agent("openai:healthy").run_sync("Hello").output)""",
    "agents": """from agents import Agent, Runner, set_tracing_disabled
set_tracing_disabled(True)
print(Runner.run_sync(Agent(name="writer", model="healthy"), "Hello").final_output)""",
}
JAVASCRIPT = {
    "openai": """import OpenAI from "openai";
console.log((await new OpenAI().responses.create({ model: "healthy", input: "Hello" })).output_text)""",
    "ai": """import { openai } from "@ai-sdk/openai"; import { generateText } from "ai";
console.log((await generateText({ model: openai("healthy"), prompt: "Hello" })).text)""",
}


@pytest.mark.parametrize(
    ("agent", "unattended", "spoken"),
    [
        ("claude", "-p 'Note it.' --allowedTools Bash", "/chat/completions"),
        ("codex", "exec --skip-git-repo-check 'Note it.'", "/messages"),
    ],
)
def test_the_readmes_agents_run_on_another_provider(tmp_path, monkeypatch, agent, unattended, spoken):
    monkeypatch.chdir(tmp_path)
    (block,) = [block for block in blocks("README.md", "sh") if commands(block)[-1].startswith(agent)]
    (home := tmp_path / "home").mkdir()
    (home / "config.toml").write_text((HERE / "codex-offline.toml").read_text())
    model = Model(lambda turn: turn.call("kept"), Turn.say)
    environment = {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", "HOME": str(home), "CODEX_HOME": str(home)}
    environment |= {"ANTHROPIC_API_KEY": "a-key", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    with Provider() as provider:
        provider.script_for_all(model)
        swaps = {
            "http://127.0.0.1:8000": provider.url,
            "https://api.anthropic.com/v1": f"{provider.url}/v1 --speaks messages",  # as its host name says
        }
        with Terminal(swaps, **environment) as terminal:
            printed = terminal.type(f"{block.rstrip()} {unattended}")[-1]
    assert TEXT in printed and (tmp_path / "notes.txt").read_text() == "kept\n"
    assert {asked.path for asked in model.asked} == {f"/v1{spoken}"}


def test_each_library_reads_its_base_url_from_the_environment(tmp_path, monkeypatch, faults, frameworks):
    monkeypatch.chdir(tmp_path)
    serve, *_, exports = blocks("docs/clients.md", "sh")
    programs = [f"python -c {shlex.quote(code)}" for code in PYTHON.values()]
    programs += [f"cd {HERE}; node --input-type=module -e {shlex.quote(code)}" for code in JAVASCRIPT.values()]
    keys = {"OPENAI_API_KEY": "unused", "ANTHROPIC_API_KEY": "unused"}
    with Terminal({"https://api.openai.com": faults.url}, **keys) as terminal:
        terminal.type(serve + exports)
        for program in programs:
            assert story(24) in terminal.run(program), program
