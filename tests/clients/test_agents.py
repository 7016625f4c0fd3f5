"""Codex, Claude Code and opencode each run one shell command, through a relay with default settings."""

import pytest

from tests.clients import agents
from tests.clients.agents import ANNOUNCEMENT, KEY, SPEAKS, Model, Turn
from tests.kit.processes import Relay
from tests.kit.provider import Provider, Reply, http_error
from tests.kit.streams import TEXT, WITH_TOOLS, until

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


@each_agent
def test_an_overloaded_provider_is_sat_out(work, agent):
    busy = [lambda _: http_error(503, "overloaded_error")] * 5
    run, rows = work(agent, Model(*busy, kept_call(), Turn.say), policy={"backoff": 0.02})
    assert_done(run)
    assert saved(rows) == [[("first", "failed"), *[("retry", "failed")] * 4, ("retry", "completed")]]


@each_agent
def test_arguments_that_are_only_wrong_go_back_to_the_model(work, agent):
    def wrong(turn):
        return turn.call("lost", spoil=lambda arguments: f"{arguments[:-1]},}}")

    run, rows = work(agent, Model(wrong, kept_call(), Turn.say))
    assert_done(run)
    assert {row["outcome"] for row in rows} == {"completed"} and not saved(rows)


@each_agent
def test_where_the_relay_cannot_save_a_turn_the_agent_still_can(work, agent):
    run, rows = work(agent, Model(cut_call(ANNOUNCEMENT), kept_call(), Turn.say), policy={"max_continuations": 0})
    assert_done(run)
    assert [row["withheld_calls"] for row in rows if row["outcome"] == "truncated"] == [1]


@pytest.mark.parametrize(
    ("agent", "spoken"), [(agent, spoken) for agent in SPEAKS for spoken in WITH_TOOLS if spoken != SPEAKS[agent]]
)
def test_each_agent_works_on_a_provider_of_another_dialect(work, agent, spoken):
    model = Model(cut_call(), kept_call(ANNOUNCEMENT, thought="It needs a line."), Turn.say)
    run, rows = work(agent, model, speaks=[spoken])
    assert_done(run)
    assert {attempt["dialect"] for row in rows for attempt in row["attempts"]} == {spoken}
    assert b"echo kept" in model.asked[-1].body and b"echo lost" not in model.asked[-1].body


def test_codex_survives_cuts_with_a_websocket_on_both_sides(work):
    model = Model(cut_call(), kept_call(), lambda turn: Reply(until(turn.say(), "below"), "close"), Turn.say)
    run, rows = work("codex-websocket", model, own_retries=False, websocket=True)
    assert_done(run)
    assert saved(rows) == [[("first", "truncated"), (kind, "completed")] for kind in ("retry", "continuation")]
    assert {asked.method for asked in model.asked[:3]} == {"WEBSOCKET"}
    after_the_call = model.asked[2].json
    assert after_the_call["previous_response_id"]
    assert [item["type"] for item in after_the_call["input"]] == ["function_call_output"]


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
