"""A short run of bench/agents/agent_loop.py."""

import pytest

pytestmark = pytest.mark.clients

TURNS = 40


@pytest.fixture
def measure(frameworks):
    from bench.agents.agent_loop import measure

    return measure


@pytest.mark.parametrize("dialect", ["chat", "responses"])
@pytest.mark.parametrize("framework", ["agents", "pydantic-ai"])
def test_through_the_relay_no_tool_runs_in_part_or_twice(measure, framework, dialect):
    counts = measure(framework, dialect, "relay", TURNS)
    assert counts["attempts lost"] > 0 and counts["finished"] > 0
    assert counts["finished"] + counts["raised"] == TURNS
    assert counts["tool runs"] >= counts["finished"]
    assert counts["partial arguments"] == counts["run twice"] == 0


def test_without_the_relay_the_faults_do_silent_harm(measure):
    assert measure("agents", "chat", "direct", TURNS)["silently partial"] > 0
