"""The Codex CLI runs a shell tool while the provider cuts the call."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from string import Template

import pytest

from tests.clients.conftest import NODE_MODULES
from tests.kit import streams
from tests.kit.processes import QUICK, Relay
from tests.kit.provider import Reply

pytestmark = pytest.mark.clients

CONFIG = Template(Path(__file__).with_name("codex.toml").read_text())
ANNOUNCEMENT = "Let me add that to the notes."
CLOSING_WORDS = streams.frames("responses")


def call(line, text=""):
    """It appends, so that a second run would show."""
    return streams.frames("responses", text, calls=[("exec_command", json.dumps({"cmd": f"echo {line} >> notes.txt"}))])


def cut_in_the_arguments(frames):
    return Reply(streams.until(frames, "function_call_arguments.delta"), end="drop")


@dataclass
class Run:
    process: subprocess.CompletedProcess
    notes: str | None

    @property
    def events(self):
        return [json.loads(line) for line in self.process.stdout.splitlines()]

    @property
    def said(self):
        items = [event["item"] for event in self.events if event["type"] == "item.completed"]
        return [item["text"] for item in items if item["type"] == "agent_message"]


@pytest.fixture
def codex(node, tmp_path):
    def run(url, script, transport):
        home, work = tmp_path / "home", tmp_path / "work"
        home.mkdir()
        work.mkdir()
        websockets = json.dumps(transport == "websocket")
        settings = CONFIG.substitute(url=url, websockets=websockets, script=script.headers["x-script"])
        (home / "config.toml").write_text(settings)
        process = subprocess.run(
            [
                node,
                NODE_MODULES / ".bin/codex",
                "exec",
                "--strict-config",
                "--skip-git-repo-check",
                "--json",
                "Note it.",
            ],
            cwd=work,
            env={"PATH": os.environ["PATH"], "HOME": str(home), "CODEX_HOME": str(home), "RELAY_KEY": "unused"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        notes = work / "notes.txt"
        return Run(process, notes.read_text() if notes.exists() else None)

    return run


@pytest.fixture(params=["sse", "websocket"])
def transport(request):
    return request.param


def relay_to(provider, folder, **policy):
    return Relay(folder, {"upstreams": {"a": provider.upstream()}, "policy": {**QUICK, "idle_timeout": 30, **policy}})


def turns(relay, count, transport):
    """The rows of turns that went upstream, oldest first. A socket's warm-up has a row as well."""
    rows = relay.rows(count + (transport == "websocket"))
    return [row for row in reversed(rows) if row["attempts"]]


def attempts(row):
    return [(attempt["kind"], attempt["outcome"]) for attempt in row["attempts"]]


@pytest.mark.parametrize("cut", ["in the arguments", "after the finished item"])
def test_a_cut_call_is_retried_and_runs_once(codex, provider, tmp_path, transport, cut):
    lost = call("lost")
    first = cut_in_the_arguments(lost) if cut == "in the arguments" else streams.until(lost, "output_item.done")
    script = provider.script(first, call("kept"), CLOSING_WORDS)
    with relay_to(provider, tmp_path) as relay:
        run = codex(relay.url, script, transport)
        assert run.process.returncode == 0, run.process
        rows = turns(relay, 2, transport)
    assert [row["transport"] for row in rows] == [transport] * 2
    assert (run.notes, run.said) == ("kept\n", [streams.TEXT])
    assert list(map(attempts, rows)) == [[("first", "truncated"), ("retry", "completed")], [("first", "completed")]]
    kinds = [item.get("type") for item in script.asked[-1].json["input"]]
    assert kinds[-3:] == ["message", "function_call", "function_call_output"]


def test_a_call_cut_after_its_announcement_is_continued(codex, provider, tmp_path, transport):
    first = cut_in_the_arguments(call("lost", ANNOUNCEMENT))
    script = provider.script(first, call("kept", ANNOUNCEMENT), CLOSING_WORDS)
    with relay_to(provider, tmp_path, max_continuations=1) as relay:
        run = codex(relay.url, script, transport)
        assert run.process.returncode == 0, run.process
        rows = turns(relay, 2, transport)
    assert [row["transport"] for row in rows] == [transport] * 2
    assert (run.notes, run.said) == ("kept\n", [ANNOUNCEMENT, streams.TEXT])
    assert attempts(rows[0]) == [("first", "truncated"), ("continuation", "completed")]


def test_a_cut_that_cannot_be_retried_fails_the_turn_and_runs_nothing(codex, provider, tmp_path, transport):
    script = provider.script(call("lost", ANNOUNCEMENT)[:-1])
    with relay_to(provider, tmp_path) as relay:
        run = codex(relay.url, script, transport)
        # After a failure on a socket Codex tries once more over HTTP, even with its retries off.
        tried = ["websocket", "sse"] if transport == "websocket" else ["sse"]
        rows = turns(relay, len(tried), transport)
    assert [row["transport"] for row in rows] == tried
    assert run.process.returncode != 0
    assert run.notes is None
    assert run.events[-1]["type"] == "turn.failed"
    assert rows[-1]["id"] in run.events[-1]["error"]["message"]
    assert {(row["outcome"], row["withheld_calls"]) for row in rows} == {("truncated", 1)}


def test_without_the_relay_the_same_cut_fails_the_task(codex, provider):
    script = provider.script(cut_in_the_arguments(call("lost")), call("kept"), CLOSING_WORDS)
    run = codex(f"{provider.url}/a", script, "sse")
    assert run.process.returncode != 0
    assert (run.notes, len(script.asked)) == (None, 1)
