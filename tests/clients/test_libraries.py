"""Each client library reads a healthy stream, gets a retried one whole, and notices a cut."""

import asyncio
import json
import subprocess
from pathlib import Path

import pytest

from relay.faults.answers import story
from tests.clients import python_readers
from tests.kit.processes import clean_environment

pytestmark = pytest.mark.clients

STORY = story(24)
JAVASCRIPT = {"openai_js": "openai", "ai_sdk": "ai"}
FRAMEWORKS = ["langchain", "pydantic_ai", "agents_sdk"]
CLIENTS = [(name, dialect) for name in ("openai_sdk", *FRAMEWORKS, *JAVASCRIPT) for dialect in ("chat", "responses")]


def in_python(name, *arguments):
    async def read():
        text = ""
        try:
            async for piece in getattr(python_readers, name)(*arguments):
                text += piece
        except Exception as error:
            return text, f"{type(error).__name__}: {error}"
        return text, None

    return asyncio.run(read())


def in_javascript(node, name, *arguments):
    command = [node, Path(__file__).with_name("read.js"), JAVASCRIPT[name], *arguments]
    seen = json.loads(subprocess.check_output(command, timeout=120, env=clean_environment()))
    return seen["text"], seen["error"]


@pytest.fixture(params=[*CLIENTS, ("anthropic_sdk", "messages")], ids="-".join)
def ask(request, relay, monkeypatch):
    """Returns the text that the client read, its error, and the request's row."""
    name, dialect = request.param
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    if name in FRAMEWORKS:
        request.getfixturevalue("frameworks")
    node = request.getfixturevalue("node") if name in JAVASCRIPT else None

    def ask(model):
        before = len(relay.rows())
        arguments = (name, relay.url, dialect, model)
        text, error = in_javascript(node, *arguments) if node else in_python(*arguments)
        row = relay.rows(before + 1)[0]
        assert (row["model"], row["dialect"], row["transport"]) == (model, dialect, "sse")
        return text, error, row

    return ask


def test_a_healthy_stream_is_read(ask):
    text, error, row = ask("healthy")
    assert (text, error) == (STORY, None)
    assert [attempt["outcome"] for attempt in row["attempts"]] == ["completed"]


def test_a_stream_cut_before_any_output_arrives_whole(ask):
    text, error, row = ask("empty:first=1")
    assert (text, error) == (STORY, None)
    assert [attempt["outcome"] for attempt in row["attempts"]] == ["truncated", "completed"]


def test_a_cut_is_an_error_that_names_the_request(ask):
    text, error, row = ask("eof")
    assert text and text != STORY and STORY.startswith(text)
    assert row["id"] in (error or "")
    assert (row["outcome"], row["reason"]) == ("truncated", "adapter_eof")
