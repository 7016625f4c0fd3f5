"""Follows the README and the task pages. Each test names all of a page's blocks, so a new block needs a step here.

The README's agents run in tests/clients/test_manual.py, and its demo in tests/faults/test_demo.py.
"""

import json
import re
import shlex
from pathlib import Path

import pytest

from relay.faults.answers import story
from tests.kit.manual import ROOT, Terminal, blocks, commands
from tests.kit.processes import eventually
from tests.kit.provider import Provider, http_error
from tests.kit.streams import TEXT, frames, path, request

pytestmark = pytest.mark.slow
OPENAI, ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com/v1"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text_of(stream):
    events = [json.loads(line[6:]) for line in stream.splitlines() if line.startswith("data: {")]
    return "".join(choice["delta"].get("content") or "" for event in events for choice in event.get("choices", ()))


def wait_for_rows(relay, count):
    def written():
        return sum(bool(row["outcome"]) for row in relay.http.get("/relay/requests").json()["data"]) >= count

    eventually(written)


def test_the_readme(faults):
    start, _demo, _claude_code, _codex = blocks("README.md")
    serve, tests = commands(start)
    assert tests.partition("#")[0].strip() in (ROOT / ".ci/run").read_text().splitlines()
    with Terminal({OPENAI: f"{faults.url}/v1"}) as terminal:
        terminal.type(serve.replace("serve", f"serve --upstream {OPENAI}", 1))
        response = terminal.servers["serve"].http.post(path("chat"), json=request("chat", "drop:first=1"))
    assert text_of(response.text) == story(24)


def test_clients(faults):
    serve, claude_code, codex, opencode, exports, python = blocks("docs/clients.md")
    for block, name in ((claude_code, "claude-code.sh"), (codex, "codex.toml"), (opencode, "opencode.json")):
        assert block == (ROOT / "tests/clients/setup" / name).read_text()  # which the real agents are run with
    with Terminal({OPENAI: f"{faults.url}/v1"}, OPENAI_API_KEY="unused") as terminal:
        terminal.type(serve + exports)
        program = "".join(python.replace("my-model", model) for model in ("healthy", "done"))
        printed = terminal.run(f"python -c {shlex.quote(program)}")
    assert printed.startswith(story(24))
    assert printed.count("The answer is not whole: missing_terminal_event") == 1


def test_backup():
    settings, check, serve, ask = blocks("docs/backup.md")
    down, seen = set(), []

    def answer(asked):
        dialect = asked.path.rpartition("/")[2].replace("completions", "chat")
        seen.append((asked.upstream, dialect, asked.json["model"]))
        if b"quick brown fox" in asked.body:  # the probe's prefill
            return frames(dialect, " lazy dog.")
        return http_error(503) if asked.upstream in down else frames(dialect)

    keys = {"OPENAI_API_KEY": "first-key", "ANTHROPIC_API_KEY": "second-key"}
    with Provider() as mock, Terminal({OPENAI: f"{mock.url}/a/v1", ANTHROPIC: f"{mock.url}/b/v1"}, **keys) as terminal:
        mock.script_for_all(answer)
        terminal.save(settings)
        (probed,) = terminal.type(check)
        assert "gpt-5" in probed and "claude-sonnet-4-5" in probed
        terminal.type(serve)
        down.add("a")
        seen.clear()
        curl, listing = commands(ask)
        stream = terminal.run(curl)
        wait_for_rows(terminal.servers["serve"], 1)
        assert "openai: upstream_error" in terminal.run(listing)
    assert seen == [("a", "responses", "gpt-5"), ("b", "messages", "claude-sonnet-4-5")]
    assert "event: response.completed" in stream and TEXT in stream


def test_cuts(faults):
    report, ticket, look, settings, replay, serve_capture = blocks("docs/cuts.md")
    with Terminal({OPENAI: f"{faults.url}/v1"}) as terminal:
        terminal.save(settings)
        terminal.type("relay serve --config relay.yaml")
        relay, asked = terminal.servers["serve"], request("chat", "eof:first=1")
        terminal.swaps["ID"] = relay.http.post(path("chat"), json=asked).headers["x-relay-request-id"]
        wait_for_rows(relay, 1)
        table, text, listing, details = terminal.type(report + ticket + look)
        heading, line = table.splitlines()[:2]
        figures = dict(zip(heading.split(), line.split(), strict=True))
        assert (figures["UPSTREAM"], figures["CUT%"], figures["SEEN%"]) == ("main", "50.0%", "0.0%")
        assert "adapter_eof" in text and "Pattern" in text
        assert terminal.swaps["ID"] in listing and "Final silence" in details

        eventually(lambda: [file for file in Path("captures").glob("*") if file.stat().st_size])
        replayed, shown = terminal.type(replay)[0].splitlines(), replay.splitlines()[1:]
        assert (replayed[:2], replayed[-1]) == (shown[:2], shown[-1])
        terminal.type(serve_capture)
        again = terminal.servers["faults"].http.post(path("chat"), json=asked).text
    assert text_of(again).split() == story(24).split()[:12] and "[DONE]" not in again


def test_teams(provider):
    make_key, settings, serve, report = blocks("docs/teams.md")
    keys = {name: f"value-of-{name}" for name in ("OPENAI_API_KEY", "RELAY_ADMIN_KEY", "LAPTOP_KEY")}
    script = provider.script(frames("chat"))
    with Terminal({OPENAI: f"{provider.url}/a/v1", "0.0.0.0": "127.0.0.1"}, **keys) as terminal:
        key, digest = re.findall(r"sk-relay-\w+|sha256:\w+", terminal.type(make_key)[0])
        terminal.save(settings.replace("sha256:cecd75...", digest))
        terminal.type(serve)
        http, headers = terminal.servers["serve"].http, {"authorization": f"Bearer {key}", **script.headers}
        answers = [http.post(path("chat"), json=request("chat", m), headers=headers) for m in ("gpt-5", "gpt-5-mini")]
        assert [answer.status_code for answer in answers] == [403, 200]
        eventually(lambda: re.search(r"support-bot +gpt-5-mini +1 .*support-bot +\$50", terminal.run(report), re.S))


def test_faults():
    (steps,) = blocks("docs/faults.md")
    with Terminal({}) as terminal:
        *_, relayed, direct = terminal.type(steps)
    assert text_of(relayed) == story(24)
    assert text_of(direct).split() == story(24).split()[:12]
