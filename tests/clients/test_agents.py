"""Codex, Claude Code and opencode each run one shell command, through a relay with default settings."""

import pytest

from tests.clients import agents
from tests.clients.agents import ANNOUNCEMENT, KEY, SPEAKS, Model, Turn
from tests.kit.processes import Relay
from tests.kit.provider import Provider, Reply
from tests.kit.streams import TEXT, until

pytestmark = [pytest.mark.clients, pytest.mark.usefixtures("node", "offline")]
each_agent = pytest.mark.parametrize("agent", SPEAKS)


@pytest.fixture
def work(tmp_path):
    """Returns the agent's run, and the rows of its requests that went upstream, oldest first."""

    def work(agent, model, *, policy=None, own_retries=True, **upstream):
        with Provider() as provider:
            provider.script_for_all(model)
            config = {"upstreams": {"a": provider.upstream(**upstream)}, "clients": {"agent": KEY}}
            with Relay(tmp_path, config | {"policy": policy or {}}) as relay:
                run = agents.run(agent, relay.url, tmp_path, own_retries=own_retries)
                rows = relay.rows(relay.metric("relay_requests_total"))
        return run, [row for row in reversed(rows) if row["attempts"]]

    return work


def assert_done(run):
    assert (run.status, run.notes) == (0, "kept\n"), run.output
    assert TEXT in run.output


def saved(rows):
    """How each request that took several attempts went."""
    return [[(each["kind"], each["outcome"]) for each in row["attempts"]] for row in rows if row["attempts"][1:]]


def cut_call(text=""):
    return lambda turn: Reply(until(turn.call("lost", text), "echo"), "drop")


def kept_call(text="", **more):
    return lambda turn: turn.call("kept", text, **more)


@each_agent
def test_a_cut_call_is_retried_and_runs_once(work, agent):
    run, rows = work(agent, Model(cut_call(), kept_call(), Turn.say))
    assert_done(run)
    assert saved(rows) == [[("first", "truncated"), ("retry", "completed")]]
    assert (rows[-1]["client"], rows[-1]["dialect"]) == ("agent", SPEAKS[agent])
    assert rows[-1]["transport"] == ("websocket" if agent == "codex-websocket" else "sse")


@each_agent
def test_a_call_cut_after_its_announcement_and_an_answer_cut_in_its_text_are_continued(work, agent):
    model = Model(cut_call(ANNOUNCEMENT), kept_call(ANNOUNCEMENT), lambda turn: until(turn.say(), "below"), Turn.say)
    run, rows = work(agent, model)
    assert_done(run)
    assert saved(rows) == [[("first", "truncated"), ("continuation", "completed")]] * 2
    assert model.asked[2].body.count(ANNOUNCEMENT.encode()) == 1


@pytest.mark.parametrize("agent", ["codex", "codex-websocket"])
def test_codex_does_not_run_a_finished_item_of_a_cut_response(work, agent):
    model = Model(lambda turn: turn.call("lost", ANNOUNCEMENT)[:-1])
    run, rows = work(agent, model, policy={"max_continuations": 0}, own_retries=False)
    # After a failure on a socket Codex tries once more over HTTP, even with its retries off.
    assert [row["transport"] for row in rows] == (["sse"] if agent == "codex" else ["websocket", "sse"])
    assert (run.status, run.notes) == (1, None)
    assert rows[-1]["id"] in run.output
    assert {(row["outcome"], row["withheld_calls"]) for row in rows} == {("truncated", 1)}


def test_without_the_relay_codex_runs_it(tmp_path):
    with Provider() as provider:
        provider.script_for_all(Model(lambda turn: turn.call("lost")[:-1], kept_call(), Turn.say))
        assert agents.run("codex", f"{provider.url}/a", tmp_path).notes == "lost\nkept\n"
